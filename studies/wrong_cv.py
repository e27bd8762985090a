"""What does cross-validation report if the predictors were screened on all the rows first?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

import simkit as sk

ESTIMATOR_LABELS = ["wrong", "right"]


class WrongCV(sk.Study):
    n: int = sk.setting(50, "rows in each dataset", low=4)
    p: int = sk.setting(5000, "predictors, all of them noise", low=1, high=10**6)
    keep: int = sk.setting(100, "predictors kept by screening", low=1)
    k: int = sk.setting(5, "folds", low=2)
    signed: bool = sk.setting(False, "screen by the correlation itself, not by its size")
    neighbors: list[int] = sk.setting(
        [1, 3, 5, 9], "the numbers of neighbors that the recipe tunes over", low=1
    )
    reps = 1000

    wrong_way, right_way = ("wrong",), ("right",)
    glossary_terms = ("cross-validation", "fold", "predictor", "screening", "leakage", "tuning")
    explanation = """
        Among thousands of random predictors, some agree with the labels by chance. Screening on all rows
        finds the ones that agree on all rows, including the rows that cross-validation later holds out. The
        held-out labels have then helped to build the model, so the model predicts them well. On new rows the
        chance agreement is gone.

        The remedy is to treat screening as part of fitting. Repeat every step that looks at the labels inside
        each fold, on the training rows only.
    """

    def setup(self) -> str:
        return (
            f"{self.n} rows of {self.p:,} normal predictors, with labels that are coin flips. Keep the "
            f"{self.keep} most correlated with the label and classify by the nearest neighbor. The wrong "
            f"way screens once and then runs {self.k}-fold CV; the right way screens inside each fold."
        )

    def run(self) -> None:
        noise, folds = sk.PureNoise(self.p), sk.KFold(self.k)
        estimators = {"wrong": sk.Contaminated(folds), "right": folds}
        self.simulate(noise, sk.Screen(self.keep, sk.NearestNeighbors(1), self.signed), estimators, n=self.n)
        tuned = sk.Screen(self.keep, sk.Tuned(sk.NearestNeighbors(self.neighbors), by=folds), self.signed)
        self.simulate(noise, tuned, estimators, n=self.n, name="recipe", reps=(self.reps + 1) // 2)
        self.store("correlations", self.simulate_held_out_correlations(min(self.reps, 100)))

    def simulate_held_out_correlations(self, reps: int) -> xr.Dataset:
        """Correlate each kept predictor with one fold's labels, signed by its screening correlation."""
        rng = np.random.default_rng(self.seed)
        fold_size = max(2, self.n // self.k)
        samples = []
        for _ in range(reps):
            X, y = rng.standard_normal((self.n, self.p)), rng.integers(2, size=self.n)
            y[:2] = y[-2:] = 0, 1  # a correlation needs both labels, in the fold and outside it
            screening_scores = np.array(
                [compute_correlations(X, y), compute_correlations(X[fold_size:], y[fold_size:])]
            )
            kept = np.argsort(-(screening_scores if self.signed else abs(screening_scores)))[:, : self.keep]
            direction = 1 if self.signed else np.sign(np.take_along_axis(screening_scores, kept, 1))
            samples.append(compute_correlations(X[:fold_size], y[:fold_size])[kept] * direction)
        return xr.Dataset(
            {"correlation": (("rep", "estimator", "kept"), np.array(samples))},
            {"estimator": ESTIMATOR_LABELS},
        )

    def finding(self, data: sk.Data) -> str:
        wrong, right = (sk.measure(data["cube"], "estimate", estimator=label) for label in ESTIMATOR_LABELS)
        return (
            f"No classifier can beat 50% error on these data. Screening first reports {wrong:%}, and "
            f"screening inside each fold reports {right:%}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        error, recipe = (sk.measure(data[name], "estimate") for name in ("cube", "recipe"))
        correlation = sk.measure(data["correlations"].correlation.mean("kept"))
        yield sk.Claim(
            "Screening before CV makes pure noise look predictable.",
            error.sel(estimator="wrong"),
            "reported error",
            below=0.4,
            published="0.03 over 50 datasets (ESL 7.10.2, which does not say if the screening is signed)",
            takeaway="Choosing predictors before cross-validation makes pure noise look predictable.",
        )
        yield sk.Claim(
            "Screening inside each fold is unbiased.",
            error.sel(estimator="right"),
            "reported error",
            near=0.5,
            within=0.025,
        )
        yield sk.Claim(
            "Predictors screened on all rows are clearly correlated with the held-out labels.",
            correlation.sel(estimator="wrong"),
            "mean correlation in the direction that screening saw",
            above=0.2,
            published="about 0.3 (ESL 7.10.2)",
        )
        yield sk.Claim(
            "Predictors screened inside the fold are not correlated with its held-out labels.",
            correlation.sel(estimator="right"),
            "mean correlation in the direction that screening saw",
            near=0,
            within=0.04,
            published="about 0 (ESL 7.10.2)",
        )
        yield sk.Claim(
            "It is honest to screen, tune by CV and report that CV error.",
            recipe.sel(estimator="wrong"),
            "reported error",
            near=0.5,
            within=0.035,
            expect="fails",
            correction="The screening has already seen the held-out labels.",
        )
        yield sk.Claim(
            "It is honest to screen and tune inside each fold of an outer CV.",
            recipe.sel(estimator="right"),
            "reported error",
            near=0.5,
            within=0.035,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        estimates = sk.measure(data["cube"], "estimate")
        risk = sk.measure(data["cube"], "true_risk")
        yield (
            "The error rate, with screening before CV (wrong) and inside each fold (right).",
            {"Reported by CV": estimates, "True": risk},
        )
        yield "Screening and the nearest neighbor.", data["cube"]
        yield "The whole recipe, which also tunes the number of neighbors by CV.", data["recipe"]

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        errors, kept = sk.plot.panels(2)
        bin_count = min(self.n, 50)
        for ax, values, edges, true_value in [
            (errors, data["cube"].estimate, (np.arange(bin_count + 2) - 0.5) / bin_count, 0.5),
            (kept, data["correlations"].correlation, np.linspace(-1.001, 1.001, 41), 0),
        ]:
            for label in ESTIMATOR_LABELS:
                sample = values.sel(estimator=label).values.ravel()
                percentages = 100 * np.histogram(sample, edges)[0] / sample.size
                ax.stairs(
                    percentages,
                    edges,
                    fill=True,
                    alpha=0.7,
                    color=sk.plot.color(label),
                    label=f"The {label} way",
                )
            ax.axvline(true_value, color=sk.plot.TRUTH, linestyle="--", label="Truth")
        errors.set(title="What CV reports", xlabel="Error rate", ylabel="Datasets (%)")
        kept.set(
            title="The predictors that were kept",
            xlabel="Correlation with the held-out labels",
            ylabel="Kept predictors (%)",
        )
        kept.set_xticks([-1, -0.5, 0, 0.5, 1])
        sk.plot.legend(errors)
        yield (
            "Left: the error that CV reports, over many datasets of pure noise. Right: each kept predictor's "
            "correlation with the labels of one held-out fold, in the direction that screening saw.",
            kept,
        )


def compute_correlations(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    X, y = X - X.mean(0), y - y.mean()
    return y @ X / np.sqrt((y @ y) * np.einsum("ij,ij->j", X, X))
