"""What do shuffled folds report when the rows are not independent?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from scipy.signal import lfilter

import simkit as sk

SHUFFLED = "shuffled folds"
VALID_CV = {"clustered": "grouped folds", "series": "forward chaining"}
TAKEAWAYS = {
    "clustered": "Shuffled folds are misleading if the rows come in clusters.",
    "series": "A time series must not be shuffled into folds.",
}


class NotIID(sk.Study):
    n: int = sk.setting(200, "rows in each dataset", low=10)
    p: int = sk.setting(5, "predictors", low=1, high=10**6)
    group_size: int = sk.setting(10, "rows in each cluster", low=1)
    dependence: list[float] = sk.setting(
        [0.3, 0.6, 0.9], "correlations within a cluster, or between steps; 0 is always run", low=0, high=0.999
    )
    k: int = sk.setting(10, "folds", low=2)
    reps = 5000

    wrong_way = (SHUFFLED,)
    right_way = tuple(VALID_CV.values())
    glossary_terms = ("i.i.d.", "true risk", "cross-validation", "fold", "bias", "leakage", "correlation")
    explanation = """
        Cross-validation is fair only if the held-out rows are as new to the model as future rows will be.
        Rows from one patient, or from neighboring days, resemble each other. Shuffling puts some of them in
        the training folds and the rest in the held-out fold, so the model is tested on near copies of rows
        that it has seen.

        The remedy is to split as the model will be used. Grouped folds hold out whole clusters. Forward
        chaining trains on the past and tests on the period that follows. Its early models have few rows, so
        it tends to overstate the risk.
    """

    def setup(self) -> str:
        return (
            f"Least squares on {self.n} rows of {self.p} predictors. In clusters of {self.group_size} rows, "
            "the risk is that on new clusters. In a time series, it is that on the future. Inputs and "
            "noise are both correlated."
        )

    def run(self) -> None:
        beta, correlations = [1] + [0] * (self.p - 1), sorted({0.0, *self.dependence})
        clusters = sk.grid(
            lambda dependence: sk.Clustered(beta, 1, self.group_size, dependence), dependence=correlations
        )
        series = sk.grid(lambda dependence: sk.Autoregressive(beta, phi=dependence), dependence=correlations)
        for name, distribution, valid_cv in (
            ("clustered", clusters, sk.KFold(self.k)),
            ("series", series, sk.ForwardChaining(self.k)),
        ):
            estimators = {
                SHUFFLED: sk.KFold(self.k, ignore_groups=True),
                VALID_CV[name]: valid_cv,
            }
            self.simulate(distribution, sk.LeastSquares(), estimators, n=self.n, name=name)

    def finding(self, data: sk.Data) -> str:
        biases = {name: measure_relative_bias(cube).isel(dependence=-1) for name, cube in data.items()}
        clustered, series = biases["clustered"], biases["series"]
        return (
            f"At a correlation of {self.dependence[-1]:g}, the bias of shuffled folds is "
            f"{clustered.sel(estimator=SHUFFLED):+.0%} of the risk on clusters and "
            f"{series.sel(estimator=SHUFFLED):+.0%} on a time series. That of grouped folds is "
            f"{clustered.sel(estimator=VALID_CV['clustered']):+.0%}, and that of forward chaining "
            f"{series.sel(estimator=VALID_CV['series']):+.0%}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        max_dependence, unbiased_limits = self.dependence[-1], dict[str, Any](near=0, within=0.05)
        for name, adjective in ("clustered", "clustered"), ("series", "autocorrelated"):
            bias, valid_cv = measure_relative_bias(data[name]), VALID_CV[name]
            shuffled = bias.sel(estimator=SHUFFLED)
            if name == "clustered":
                sentence = "Shuffled folds are nearly unbiased on independent rows."
                yield sk.Claim(sentence, shuffled.sel(dependence=0), "bias / risk", **unbiased_limits)
            sentence = (
                f"Shuffled folds are nearly unbiased on {adjective} rows, at a correlation of "
                f"{max_dependence:g}."
            )
            yield sk.Claim(
                sentence,
                shuffled.sel(dependence=max_dependence),
                "bias / risk",
                expect="fails",
                takeaway=TAKEAWAYS[name],
                correction="The held-out rows resemble the training rows.",
                **unbiased_limits,
            )
            yield sk.Claim(
                f"With {valid_cv}, the bias never falls below -5% of the risk on {adjective} rows.",
                bias.sel(estimator=valid_cv),
                "bias / risk",
                above=-0.05,
            )
        yield sk.Claim(
            "Forward chaining overstates the risk, even on independent rows.",
            sk.measure(data["series"], "bias", estimator=VALID_CV["series"]),
            "bias",
            above=0,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        cubes = [cube.assign_coords(estimator=[SHUFFLED, "honest"]) for cube in data.values()]
        combined = xr.concat(cubes, xr.DataArray(list(data), dims="rows"), data_vars="all", join="inner")
        means = sk.measure(combined, "estimate")
        columns = {
            "True risk": sk.measure(combined, "true_risk"),
            "Shuffled folds": means.sel(estimator=SHUFFLED),
            "Grouped or forward": means.sel(estimator="honest"),
        }
        yield "The true risk and the mean of each estimate, in squared loss.", columns

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        (shuffled, forward), (clustered, series) = sk.plot.panels(2, 2, height_ratios=[2, 3])
        rng, phi, time = np.random.default_rng(self.seed), self.dependence[-1], np.arange(self.n)
        noise = lfilter([np.sqrt(1 - phi**2)], [1, -phi], rng.standard_normal(self.n))
        held_out_count = self.n // self.k
        for ax, title, color, is_held_out in [
            (shuffled, "One shuffled fold", sk.plot.WRONG, rng.permutation(time) < held_out_count),
            (forward, "One forward fold", sk.plot.RIGHT, time >= self.n - held_out_count),
        ]:
            ax.plot(time[~is_held_out], noise[~is_held_out], ".", color=sk.plot.GUIDE, label="Training row")
            ax.plot(time[is_held_out], noise[is_held_out], "o", color=color)
            ax.set(title=title, xlabel="Time", ylabel="Noise")
        sk.plot.risk(data["clustered"], ax=clustered).set(
            title="Clusters", xlabel="Correlation within a cluster"
        )
        sk.plot.risk(data["series"], ax=series).set(title="A time series", xlabel="Correlation between steps")
        yield (
            f"Top: a time series with a correlation of {phi:g} between steps; held-out rows are colored. "
            "Bottom: the true risk and the mean of each estimate, as the rows grow more dependent.",
            series,
        )


def measure_relative_bias(cube: xr.Dataset) -> sk.Measure:
    return sk.measure(cube, "bias") / sk.measure(cube, "expected_risk")
