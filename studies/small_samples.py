"""How far from the true accuracy is a cross-validated accuracy, when there are few rows?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr
from sklearn.svm import LinearSVC

import simkit as sk

MODEL_NAMES = {"cube": "LinearSVC", "ridge": "Ridge classifier"}
PUBLISHED_SD = "0.114, 0.061 and 0.035 for LinearSVC at n = 30, 100 and 300 (Varoquaux 2018, recomputed)"


class SmallSamples(sk.Study):
    n: list[int] = sk.setting([30, 100, 300], "rows in each dataset, for the ridge classifier", low=20)
    svm_n: list[int] = sk.setting([30], "the same for LinearSVC (Varoquaux has 30,100,300)", low=20)
    p: int = sk.setting(300, "predictors", low=1, high=2000)
    shift: float = sk.setting(1 / 15, "each predictor's class means are minus and plus this", low=0)
    reps = 800

    glossary_terms = (
        "leave-one-out cross-validation",
        "standard deviation",
        "confidence interval",
        "coverage",
    )
    explanation = """
        A cross-validated accuracy is the fraction of n predictions that were correct. Like the fraction of
        heads in n coin flips, it varies by chance, and four times as many rows are needed to halve that
        variation. More folds or more repeats cannot remove it, because they reuse the same n rows.

        The usual error bar treats the n predictions as independent. They are not: each row is in the training
        set of every other prediction, so a dataset whose classes happen to be well separated makes many of
        them correct at once. The estimate therefore varies more than the error bar says.
    """

    def setup(self) -> str:
        return (
            f"Labels are coin flips, and each of {self.p} normal predictors has class means of "
            f"±{self.shift:.3g}. Leave-one-out CV estimates the accuracy of LinearSVC, whose true accuracy "
            "is measured on 10,000 new rows, as in Varoquaux (2018). It runs a fifth of the replicates. A "
            "ridge classifier, which is much faster and is not in that paper, shows the effect of n."
        )

    def run(self) -> None:
        classes, estimators = TwoGaussians(self.p, self.shift), {"LOOCV": sk.LeaveOneOut()}
        svm_reps = (self.reps + 4) // 5
        self.simulate(classes, LinearSVC(), estimators, n=self.svm_n, reps=svm_reps, test_size=10_000)
        self.simulate(classes, sk.Ridge(self.p), estimators, n=self.n, loss="zero_one", name="ridge")

    def finding(self, data: sk.Data) -> str:
        cube = data["cube"].isel(n=0)
        low, high = 100 * compute_errors(cube).quantile([0.05, 0.95]).values
        return (
            f"With {self.svm_n[0]} rows, LinearSVC's true accuracy averages {1 - cube.true_risk.mean():.0%}. "
            f"In 9 of 10 datasets, the estimate minus the truth is between {low:+.0f} and {high:+.0f} points."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        svm, ridge = data["cube"].isel(n=[0]), data["ridge"]
        yield sk.Claim(
            f"With {self.svm_n[0]} rows, LinearSVC's CV accuracy has a typical error of over 8 points.",
            measure_spread(svm),
            "standard deviation of the estimate minus the truth",
            above=0.08,
            published=PUBLISHED_SD,
            takeaway=f"With {self.svm_n[0]} rows, a cross-validated accuracy is imprecise: its error has "
            "a standard deviation of over 8 percentage points.",
        )
        yield sk.Claim(
            "The error shrinks as the dataset grows.",
            measure_spread(ridge).diff("n"),
            "change in that standard deviation, for the ridge classifier",
            below=0,
        )
        yield sk.Claim(
            "Averaged over datasets, the estimate is within 3 points of the truth.",
            sk.measure(compute_errors(ridge)),
            "estimate minus truth, for the ridge classifier",
            near=0,
            within=0.03,
        )
        yield sk.Claim(
            "The standard error over folds gives a 90% interval that holds the truth 90% of the time.",
            measure_coverage(ridge),
            "coverage, for the ridge classifier",
            above=0.88,
            expect="fails",
            correction="The interval is too narrow, because the folds have training rows in common.",
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        for name, model in MODEL_NAMES.items():
            cube = data[name]
            columns = {"true accuracy": sk.measure(1 - cube.true_risk), "sd of error": measure_spread(cube)}
            yield f"{model}.", columns | {"coverage of 90% interval": measure_coverage(cube)}

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        for ax, (name, model) in zip(sk.plot.panels(2, sharex=True), MODEL_NAMES.items(), strict=True):
            errors = 100 * compute_errors(data[name]).transpose("rep", "n")
            style = {"tick_labels": errors.n.values, "medianprops": {"color": sk.plot.GUIDE}}
            ax.boxplot(errors, whis=(5, 95), orientation="horizontal", showfliers=False, **style)
            ax.axvline(0, color=sk.plot.TRUTH, linestyle="--")
            ax.set(title=model, xlabel="CV minus true accuracy (points)", ylabel="Rows")
        yield "The error of a CV accuracy. A box holds half of the datasets, and its whiskers 90%.", ax


def compute_errors(cube: xr.Dataset) -> xr.DataArray:
    """Return the estimated accuracy minus the true accuracy."""
    return cube.true_risk - cube.estimate.sel(estimator="LOOCV", drop=True)


def measure_spread(cube: xr.Dataset) -> sk.Measure:
    """Measure the standard deviation of the errors, with the delta method's standard error."""
    errors = compute_errors(cube)
    variance = sk.measure((errors - errors.mean("rep")) ** 2)
    return sk.Measure(variance.value**0.5, variance.mcse / (2 * variance.value**0.5), variance.doubt)


def measure_coverage(cube: xr.Dataset) -> sk.Measure:
    """Measure how often the estimate is within 1.645 standard errors, over folds, of the truth."""
    estimate = cube.estimate.sel(estimator="LOOCV", drop=True)
    return sk.measure(abs(compute_errors(cube)) <= 1.645 * (estimate * (1 - estimate) / (cube.n - 1)) ** 0.5)


@dataclass(frozen=True)
class TwoGaussians(sk.Distribution):
    """Fair labels, and `p` independent normal columns whose class means are -`shift` and `shift`."""

    p: int
    shift: float
    classes = np.arange(2)

    @property
    def width(self) -> int:
        return self.p

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> sk.Sample:
        y = rng.integers(2, size=(reps, n)).astype(float)
        X = rng.standard_normal((reps, n, self.p))
        X += self.shift * (2 * y[..., None] - 1)
        return sk.Sample(X, y)

    def linear_risk(self, link: str, loss: sk.Loss) -> Any:
        def compute_error_rate(coef: np.ndarray, batch: sk.Batch) -> np.ndarray:
            offset, slopes = coef[..., 0] - (0.5 if link == "identity" else 0), coef[..., 1:]
            margin, scale = self.shift * slopes.sum(-1), np.linalg.norm(slopes, axis=-1) + 1e-300
            return (ndtr((offset - margin) / scale) + ndtr((-offset - margin) / scale)) / 2

        return compute_error_rate if loss.name == "zero_one" else None
