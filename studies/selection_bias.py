"""Is the validation error still honest after it has been used to choose a model?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

import simkit as sk

VALIDATION, TEST = "Validation error", "Test error"


class SelectionBias(sk.Study):
    n: int = sk.setting(50, "rows in each dataset", low=4)
    size: int = sk.setting(15, "rows in the validation set, and in the test set", low=1)
    p: int = sk.setting(15, "predictors for the lasso", low=1, high=10**6)
    models: list[int] = sk.setting(
        [1, 4, 16, 64], "M, the numbers of useless rules to choose from", low=1, high=1000
    )
    reps = 8000

    wrong_way = (VALIDATION, "Training error")
    right_way = (TEST,)
    glossary_terms = ("selection bias", "validation set", "true risk", "training error", "overfitting")
    explanation = """
        For one fixed model, the validation error is as likely to be too high as too low. Choosing the model
        with the lowest validation error changes that: among many models, the winner tends to be one whose
        error was low by chance. The more candidates and the fewer validation rows, the larger the effect. In
        this study, "optimism" is the true risk minus the reported error.

        Rows that were used to choose a model have become training data, whatever they are called. A test set
        gives a fair score only if it is used once, after the choice.
    """

    def setup(self) -> str:
        return (
            f"{self.size} of {self.n} rows validate, and {self.size} fresh rows test. They judge a lasso "
            f"path on {self.p} predictors, and then M rules that each predict a coin flip from one column "
            "of noise. Each risk is that of the model as trained, without the validation rows."
        )

    def run(self) -> None:
        estimators = {
            "Training error": sk.TrainingError(),
            VALIDATION: sk.Holdout(self.size),
            TEST: sk.TestSet(self.size),
        }
        distribution, path = (
            sk.LinearGaussian(0.5 / np.arange(1, self.p + 1)),
            sk.Lasso(np.geomspace(1, 0.003, 12)),
        )
        self.simulate(distribution, path, estimators, n=self.n, split_risk=True, name="lasso")
        rules = {column + 1: sk.LeastSquares([column]) for column in range(self.models[-1])}
        held_out = {name: estimators[name] for name in (VALIDATION, TEST)}
        self.simulate(
            sk.PureNoise(len(rules)), rules, held_out, n=self.n, name="rules", reps=(self.reps + 3) // 4
        )
        holdouts = {size: sk.Holdout(size) for size in (5, 10, 15)}
        target = sk.Legendre(3, noise=0.4**0.5)
        self.simulate(
            target, sk.Polynomial([2, 5]), holdouts, n=35, split_risk=True, name="lfd", reps=4 * self.reps
        )

    def compute_min_errors(self, data: sk.Data) -> xr.DataArray:
        """Compute the minimum error among the first M rules, for each M."""
        errors = data["rules"].estimate
        min_errors = [errors.isel(model=slice(count)).min("model") for count in self.models]
        return xr.concat(min_errors, xr.DataArray(self.models, dims="M"))

    def compute_winner_errors(self, data: sk.Data) -> xr.DataArray:
        """Compute both errors of the rule with the lowest validation error among the first M, for each M."""
        subsets = [data["rules"].estimate.isel(model=slice(count)) for count in self.models]
        winners = [
            select_at_minimum(errors, errors.sel(estimator=VALIDATION, drop=True)) for errors in subsets
        ]
        return xr.concat(winners, xr.DataArray(self.models, dims="M"))

    def finding(self, data: sk.Data) -> str:
        winner = sk.measure(self.compute_winner_errors(data), M=self.models[-1])
        return (
            f"Every useless rule has a risk of 50%. The best of {self.models[-1]} has a validation error of "
            f"{winner.sel(estimator=VALIDATION):%}, and an error of "
            f"{winner.sel(estimator=TEST):%} on fresh rows."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        min_errors, optimism = self.compute_min_errors(data), compute_selection_optimism(data["lasso"])
        yield sk.Claim(
            "The validation error of the chosen lasso is below its risk.",
            sk.measure(optimism, estimator=VALIDATION),
            "optimism",
            above=0,
        )
        yield sk.Claim(
            "Its training error is more optimistic than its validation error.",
            sk.measure(optimism.sel(estimator="Training error") - optimism.sel(estimator=VALIDATION)),
            "difference",
            above=0,
        )
        yield sk.Claim(
            "Its test error, which had no part in the choice, is unbiased.",
            sk.measure(optimism, estimator=TEST),
            "optimism",
            near=0,
            within=0.06,
        )
        absolute_error = abs(data["lasso"].estimate.sel(estimator=TEST) - data["lasso"].true_risk)
        yield sk.Claim(
            "The test error of the most complex lasso is noisier than that of the one with the least risk.",
            sk.measure(
                absolute_error.isel(model=-1)
                - absolute_error.isel(model=int(np.argmin(data["lasso"].expected_risk.values)))
            ),
            "difference in mean absolute error",
            above=0,
        )
        yield sk.Claim(
            "Each rise in the number of rules lowers the best validation error by more than 2 points.",
            sk.measure(min_errors.diff("M"), estimator=VALIDATION),
            "change",
            below=-0.02,
            takeaway="The more models you compare on a validation set, the better the winner looks, even "
            "if all are useless.",
        )
        yield sk.Claim(
            "A test set stays honest when it is reused to pick the best rule.",
            sk.measure(min_errors, estimator=TEST),
            "best test error",
            near=0.5,
            within=0.03,
            expect="fails",
            correction="Once it is used to choose, it is a validation set.",
        )
        # The risk of degree 5 is heavy-tailed. A cap can only lower its mean, so the test is conservative.
        estimate, risk = select_lfd_model(data["lfd"])
        yield sk.Claim(
            "In LFD's choice between degrees 2 and 5 on 5 rows, the validation error is below the risk.",
            sk.measure(risk.clip(max=3) - estimate, K=5),
            "optimism with the risk capped at 3",
            above=0,
            published="about 0.097 with no cap (LFD Figure 4.10, whose set-up is inferred)",
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        winner = self.compute_winner_errors(data)
        yield (
            "The error rates of the best of M useless rules, chosen by validation error.",
            {label: sk.measure(winner, estimator=label) for label in (VALIDATION, TEST)},
        )
        optimism = sk.measure(compute_selection_optimism(data["lasso"]))
        yield "Risk minus each error, for the lasso that the validation set chose.", {"Optimism": optimism}
        estimate, risk = map(sk.measure, select_lfd_model(data["lfd"]))
        yield (
            "LFD Figure 4.10: degree 2 or 5, on K of 35 rows.",
            {VALIDATION: estimate, "Risk of the choice": risk},
        )

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        example, means = sk.plot.panels(2, sharey=True)
        winner_errors = self.compute_winner_errors(data)
        distances = abs(winner_errors - winner_errors.mean("rep")).isel(M=-1).sum("estimator")
        errors = data["rules"].estimate.isel(distances.argmin(["rep"]))  # the most typical dataset
        validation = errors.sel(estimator=VALIDATION)
        winner = validation.idxmin("model")
        example.plot(errors.model, validation, ".", color=sk.plot.GUIDE, label="Validation error of a rule")
        for label, marker in (VALIDATION, "s"), (TEST, "D"):
            error = errors.sel(estimator=label, model=winner)
            example.plot(winner, error, marker, color=sk.plot.color(label), markersize=8)
        sk.plot.band(winner_errors.rename("Error rate"), x="M", ax=means)
        for ax in example, means:
            ax.axhline(0.5, color=sk.plot.TRUTH, label="True risk")
        example.set(title="A typical dataset", xlabel="Rule", ylabel="Error rate", ylim=(0, 1))
        means.set(title="The winner, on average", xlabel="Rules compared, M")
        sk.plot.legend(means)
        yield (
            "Left: the validation errors of rules that only guess, with the winner's two errors in color. "
            "Right: the winner's mean errors, as more rules are compared.",
            means,
        )
        lfd = sk.plot.panels()
        estimate, risk = select_lfd_model(data["lfd"])
        sk.plot.band(estimate, label=VALIDATION, color=sk.plot.color(VALIDATION), ax=lfd)
        sk.plot.band(risk, label="Risk of the choice", color=sk.plot.TRUTH, ax=lfd)
        lfd.set(
            title="Degree 2 or 5 (LFD Figure 4.10)",
            xlabel="K, the validation rows",
            ylabel="Mean squared error",
        )
        yield (
            "The error of the chosen model on the rows that chose it, and its true risk. Degree 5 can have a "
            "huge risk, so the upper band is imprecise.",
            lfd,
        )
        ax = sk.plot.band(compute_selection_optimism(data["lasso"]).rename("Risk minus reported error"))
        ax.axvline(0, color=sk.plot.GUIDE)
        yield "The optimism of three errors of the lasso that the validation set chose.", ax


def select_at_minimum(values: xr.DataArray, validation: xr.DataArray) -> xr.DataArray:
    """Select `values` at the model with the lowest validation error in each replicate."""
    return values.isel(model=validation.fillna(np.inf).argmin("model")).drop_vars("model")


def compute_selection_optimism(cube: xr.Dataset) -> xr.DataArray:
    """Compute the selected model's risk minus each estimator's estimate of it."""
    return select_at_minimum(
        cube.split_risk - cube.estimate, cube.estimate.sel(estimator=VALIDATION, drop=True)
    )


def select_lfd_model(cube: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the validation error and the risk of the selected model, for each validation size K."""
    cube = cube.rename(estimator="K")
    return select_at_minimum(cube.estimate, cube.estimate), select_at_minimum(cube.split_risk, cube.estimate)
