"""Does cross-validation estimate the risk of your model, or the mean risk over all training sets?"""

from collections.abc import Iterator
from typing import Any

import xarray as xr
from simkit_studies._esl_scenarios import FEATURE_COUNT, make_scenario

import simkit as sk


class ConditionalError(sk.Study):
    n: int = sk.setting(80, "rows in each dataset", low=30)
    k: int = sk.setting(10, "folds", low=2)
    test_size: int = sk.setting(2000, "fresh rows that measure each fitted model's risk", low=100)
    reps = 800

    glossary_terms = (
        "true risk",
        "expected risk",
        "cross-validation",
        "leave-one-out cross-validation",
        "correlation",
        "bias",
        "RMSE",
    )
    explanation = """
        Some datasets give a better model than others. To tell which kind yours is, an estimate would need
        information that the dataset does not contain: how it differs from the distribution that it came from.

        CV has only the same rows that fitted the model. If those rows happen to show a misleading pattern,
        the model learns it and the held-out rows confirm it. The CV error is then low just when the true risk
        is high. So CV is right on average, as an estimate of how well the learner does with this many rows,
        but it does not follow the risk of one fitted model.
    """

    def setup(self) -> str:
        return (
            f"{self.n} rows of {FEATURE_COUNT} uniform predictors; y is 1 if the first ten sum to more than "
            "5. Best subset regression of every size is scored by squared error, as in ESL Figures 7.14 and "
            "7.15. The conditional risk is the true risk of one fitted model; the expected risk is its "
            "mean."
        )

    def run(self) -> None:
        estimators = {f"{self.k}-fold CV": sk.KFold(self.k), "leave-one-out": sk.LeaveOneOut()}
        distribution, path = make_scenario("subsets")
        self.simulate(distribution, path, estimators, n=self.n, loss="squared", test_size=self.test_size)

    def finding(self, data: sk.Data) -> str:
        cube = data["cube"].sel(estimator="leave-one-out")
        risk, bias = (
            sk.measure(values.mean("model")) for values in (cube.true_risk, cube.estimate - cube.true_risk)
        )
        return (
            f"Averaged over the subset sizes, the expected risk is {risk} and leave-one-out has a bias of "
            f"{bias}. Its correlation with the conditional risk is {measure_mean_correlation(cube)}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        cube = data["cube"]
        relative_bias = sk.measure(cube, "bias") / sk.measure(cube, "expected_risk")
        yield sk.Claim(
            "Leave-one-out is about unbiased for the expected risk, at every subset size.",
            relative_bias.sel(estimator="leave-one-out"),
            "bias over the expected risk",
            near=0,
            within=0.1,
            published="about unbiased (ESL Figure 7.14)",
        )
        yield sk.Claim(
            f"{self.k}-fold CV, which trains on fewer rows, is a little higher than leave-one-out.",
            sk.measure((cube.estimate.isel(estimator=0) - cube.estimate.isel(estimator=1)).mean("model")),
            "difference, averaged over the sizes",
            above=0,
            below=0.02,
        )
        yield sk.Claim(
            "A dataset with a higher CV error gives a model with a higher risk.",
            measure_mean_correlation(cube),
            "correlation, averaged over the sizes",
            above=0.1,
            expect="fails",
            published="mostly negative (ESL Figure 7.15)",
            correction="CV cannot tell whether your dataset gave a better model than usual.",
        )
        # The conditional risk includes test-set noise, so add noise of equal variance to the expected risk.
        noisy_expected_risk = cube.expected_risk + cube.true_risk_variance**0.5 * (1 - 2 * (cube.rep % 2))
        distance_difference = abs(cube.estimate - cube.true_risk) - abs(cube.estimate - noisy_expected_risk)
        yield sk.Claim(
            "CV is closer to the expected risk than to the risk of the fitted model.",
            sk.measure(distance_difference.mean("model")),
            "distance from the conditional risk, minus that from the expected risk",
            above=0,
            published="closer to the expected risk (ESL Figure 7.14)",
            takeaway="Cross-validation estimates how well the learner does on average, more than how "
            "good your fitted model is.",
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        cube = data["cube"].sel(model=[1, 5, 10, 15, 20])
        columns = {
            "Bias": "bias",
            "RMSE against the expected risk": "rmse_expected",
            "RMSE against the conditional risk": "rmse",
            "Correlation": "correlation",
        }
        yield (
            "By subset size, in squared loss.",
            {title: sk.measure(cube, name) for title, name in columns.items()},
        )

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        cube = data["cube"]
        for ax, size in zip(sk.plot.panels(3), [1, 5, 10], strict=True):
            sk.plot.scatter(cube.sel(model=size, estimator=["leave-one-out"]), ax=ax)
            ax.set(title=f"Subset size {size}")
            ax.locator_params(axis="x", nbins=4)
        yield (
            "Each point is one dataset: its leave-one-out error against the true risk of its own model. An "
            "estimate that followed that risk would lie along the line (ESL Figure 7.15).",
            ax,
        )
        means, correlations = sk.plot.panels(2)
        sk.plot.risk(cube, ax=means).set(title="On average", xlabel="Subset size")
        sk.plot.summary(cube, "correlation", ax=correlations)
        correlations.set(title="Dataset by dataset", xlabel="Subset size")
        yield (
            "Left: mean CV and the expected risk. Right: its correlation with the conditional risk.",
            means,
        )


def measure_mean_correlation(cube: xr.Dataset) -> sk.Measure:
    """Measure each estimate's correlation with the conditional risk, averaged over the subset sizes."""
    z_estimate, z_risk = (
        (values - values.mean("rep")) / values.std("rep") for values in (cube.estimate, cube.true_risk)
    )
    r = (z_estimate * z_risk).mean("rep")
    # The second term has mean 0. It adds the sampling error of both standard deviations to the MCSE.
    return sk.measure((z_estimate * z_risk - r * (z_estimate**2 + z_risk**2 - 2) / 2).mean("model"))
