"""How often does an interval around a cross-validation error miss the true risk?"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

import simkit as sk

SOURCE = "Bates, Hastie and Tibshirani 2023, second-hand"
PUBLISHED = {1: [0.18, 0.08], 2: [0.14, 0.05]}  # miss rates (naive, Bates) for each `signal`
SUMMARIES = ["coverage", "coverage_expected", "miss_below", "miss_above", "width"]


class Coverage(sk.Study):
    n: int = sk.setting(100, "rows in each dataset", low=20)
    p: int = sk.setting(
        20, "predictors, of which only the first matters (the paper's script has 10)", low=1, high=10**6
    )
    k: int = sk.setting(10, "folds", low=3)
    repeats: int = sk.setting(10, "repeats in Bates's interval (the paper has 200)", low=1)
    signal: float = sk.setting(1.0, "the slope of the log-odds (the paper has 1 and 2)", low=0)
    level: float = sk.setting(0.9, "the intervals' nominal coverage", low=0.5, high=0.999)
    reps = 3000

    wrong_way = ("naive",)
    right_way = ("Bates",)
    glossary_terms = ("true risk", "expected risk", "cross-validation", "confidence interval", "coverage")
    explanation = """
        The naive interval treats the n held-out losses as independent, and computes the standard error of
        their mean in the usual way. They are not independent: each row is scored once, but also helps to
        train the models that score the other rows. The true risk also changes from one dataset to another,
        and the CV error does not follow it. The naive interval allows for neither, so it is too narrow.

        Bates's interval uses nested CV to measure how far the CV error typically is from the risk, and widens
        itself to match. The corrected t interval enlarges the variance by a formula for overlapping training
        sets. The conservative z interval estimates the variance from half-size datasets, which overstates it.
    """

    def setup(self) -> str:
        return (
            f"{self.n} rows of {self.p} normal predictors, of which the first matters. Logistic regression "
            f"is scored by its error rate, and least squares by squared error. Each {100 * self.level:g}% "
            f"interval should miss the risk of the fitted model {100 - 100 * self.level:.3g}% of the time. "
            "To save time, least squares runs on a third of the datasets, and conservative z in logistic "
            "regression on a tenth."
        )

    def run(self) -> None:
        fast_intervals = {
            "naive": sk.WaldInterval(sk.KFold(self.k), self.level),
            "Bates": sk.BatesInterval(self.k, self.repeats, self.level),
            "corrected t": sk.CorrectedT(level=self.level),
        }
        slow_intervals = {"conservative z": sk.ConservativeZ(level=self.level)}
        beta = np.eye(1, self.p)[0]
        classification = sk.LogisticGaussian(self.signal * beta)
        self.simulate(classification, sk.Logistic(), fast_intervals, n=self.n)
        self.simulate(
            classification,
            sk.Logistic(),
            slow_intervals,
            n=self.n,
            name="slow",
            reps=math.ceil(self.reps / 10),
        )
        regression, regression_reps = sk.LinearGaussian(beta), math.ceil(self.reps / 3)
        self.simulate(
            regression,
            sk.LeastSquares(),
            fast_intervals | slow_intervals,
            n=self.n,
            name="linear",
            reps=regression_reps,
        )

    def finding(self, data: sk.Data) -> str:
        naive, bates = (
            measure_miss_rate(data["cube"], estimator="naive"),
            measure_miss_rate(data["cube"], estimator="Bates"),
        )
        return (
            f"In logistic regression, the naive {100 * self.level:g}% interval misses the true risk in "
            f"{naive:%} of datasets, and Bates's interval in {bates:%}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        cube, nominal_miss_rate, quantity = data["cube"], 1 - self.level, "proportion of misses"
        yield sk.Claim(
            "In logistic regression, the naive interval misses clearly more often than it should.",
            measure_miss_rate(cube, estimator="naive"),
            quantity,
            above=nominal_miss_rate + 0.02,
            published=f"0.18 ({SOURCE})",
            takeaway="The usual error bar on a cross-validation error is too narrow.",
        )
        yield sk.Claim(
            "There, Bates's interval misses at most 2 points more often than it should.",
            measure_miss_rate(cube, estimator="Bates"),
            quantity,
            below=nominal_miss_rate + 0.02,
            published=f"0.08, with 200 repeats ({SOURCE})",
            takeaway="Bates's interval misses about as rarely as it should.",
        )
        yield sk.Claim(
            "Bates's interval is over 10% wider than the naive one.",
            sk.measure(cube, "width", estimator="Bates") / sk.measure(cube, "width", estimator="naive"),
            "width over the naive width",
            above=1.1,
        )
        yield sk.Claim(
            "In least squares, the naive interval misses at most 2 points more often than it should.",
            measure_miss_rate(data["linear"], estimator="naive"),
            quantity,
            below=nominal_miss_rate + 0.02,
            expect="fails",
            correction="The interval is too narrow there too.",
        )
        yield sk.Claim(
            "In least squares, the conservative z interval misses less often than it is allowed to.",
            measure_miss_rate(data["linear"], estimator="conservative z"),
            quantity,
            below=nominal_miss_rate,
        )

    def get_published_miss_rates(self) -> xr.DataArray | None:
        """Return the paper's miss rates, or None if it has none for these settings."""
        if (self.n, self.p, self.k, self.level) != (100, 20, 10, 0.9) or self.signal not in PUBLISHED:
            return None
        return xr.DataArray(PUBLISHED[int(self.signal)], {"estimator": ["naive", "Bates"]})

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        cases = {"Logistic regression": concatenate_logistic_summaries(data), "Least squares": data["linear"]}
        caption = "The proportion of datasets in which the interval misses the true risk."
        columns: dict[str, Any] = {case: measure_miss_rate(cube) for case, cube in cases.items()}
        if (published := self.get_published_miss_rates()) is not None:
            columns["Published, logistic"] = published
            caption += (
                f" Published: {SOURCE}. Bates's interval has {self.repeats} repeats here and 200 there, and "
                "their code corrects its center by more than the formula that we follow."
            )
        yield caption, columns
        titles = ["Covers the risk", "Covers the expected risk", "Risk below it", "Risk above it", "Width"]
        for case, cube in cases.items():
            yield (
                f"{case}.",
                {title: sk.measure(cube, name) for title, name in zip(titles, SUMMARIES, strict=True)},
            )

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        yield self.plot_intervals(data["cube"])
        left, right = sk.plot.panels(2, sharex=True)
        sk.plot.coverage(concatenate_logistic_summaries(data), ax=left).set(title="Logistic regression")
        sk.plot.coverage(data["linear"], ax=right).set(title="Least squares")
        if (published := self.get_published_miss_rates()) is not None:
            left.plot(1 - published, [0.25, 1.25], "x", color=sk.plot.TRUTH, label="Published")
            sk.plot.legend(left)
        yield "How often each interval covers the true risk.", left

    def plot_intervals(self, cube: xr.Dataset) -> tuple[str, Any]:
        order = (cube.estimate.sel(estimator="naive") - cube.true_risk).values.argsort()
        step = math.ceil(len(order) / 60)
        subset = cube.isel(rep=order[step // 2 :: step])
        for ax, label in zip(sk.plot.panels(2, sharey=True), ["naive", "Bates"], strict=True):
            intervals = subset.sel(estimator=label)
            lower, upper = intervals.lower - intervals.true_risk, intervals.upper - intervals.true_risk
            colors = np.where((lower > 0) | (upper < 0), sk.plot.color(label), "#c4c9ce")
            ax.vlines(np.arange(1, len(lower) + 1), lower, upper, colors=colors, linewidth=2)
            ax.axhline(0, color=sk.plot.TRUTH, linestyle="--")
            ax.set(title=f"{label.capitalize()} interval", xlabel="Dataset, by CV error minus the risk")
            ax.set(ylabel="Interval minus the true risk")
        return (
            f"Each bar is the {100 * self.level:g}% interval from one of {len(lower)} representative "
            "datasets, in logistic regression. It is colored if it misses the true risk, the dashed line.",
            ax,
        )


def concatenate_logistic_summaries(data: sk.Data) -> xr.Dataset:
    """Combine the summaries of the four intervals for logistic regression."""
    names = [*SUMMARIES, *(f"{name}_mcse" for name in SUMMARIES), "failed", "heavy_tailed"]
    return xr.concat([data["cube"][names], data["slow"][names]], "estimator")


def measure_miss_rate(cube: xr.Dataset, **labels: str) -> sk.Measure:
    return 1 - sk.measure(cube, "coverage", **labels)
