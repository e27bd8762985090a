"""How do the training error and the risk approach each other as the data grow?"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import simkit as sk

TRAINING = "Training error"


class LearningCurves(sk.Study):
    p: int = sk.setting(9, "predictors; the VC dimension h is p + 1", low=1, high=10**6)
    ratios: list[int] = sk.setting(
        [3, 5, 10, 20, 50], "the sizes n, as multiples of h; 10 is always run", low=2
    )
    noise: float = sk.setting(1.0, "the standard deviation of the noise in regression", low=0, strict=True)
    signal: float = sk.setting(2.0, "the standard deviation of the true log odds in classification", low=0)
    reps = 2000

    wrong_way = (TRAINING,)
    glossary_terms = ("learning curve", "training error", "true risk", "expected risk", "noise")
    explanation = """
        With few rows, a model can fit much of their noise. Its training error is low, and its risk is high.
        With more rows, the same number of parameters can fit a smaller fraction of the noise, so the training
        error rises and the risk falls. Both approach the risk of the best model of that form.

        The VC dimension h measures a model's flexibility; for a linear model it is the number of parameters,
        d. The VC bound adds to the training error a margin that is large enough for every distribution, so
        for a typical one it is far too large. The rule of thumb of ten rows for each parameter comes from
        experience, and not from the bound.
    """

    @property
    def h(self) -> int:
        """The VC dimension of a linear model with an intercept."""
        return self.p + 1

    def setup(self) -> str:
        return f"Linear and logistic regression on {self.p} normal predictors, so that d = h = {self.h}."

    def run(self) -> None:
        sizes, unit_beta = (
            [ratio * self.h for ratio in sorted({*self.ratios, 10})],
            np.full(self.p, self.p**-0.5),
        )
        training = {TRAINING: sk.TrainingError()}
        self.simulate(
            sk.LinearGaussian(unit_beta, self.noise), sk.LeastSquares(), training, n=sizes, name="linear"
        )
        estimators = training | {"VC bound": sk.VCBound(0.05)}
        self.simulate(
            sk.LogisticGaussian(self.signal * unit_beta), sk.Logistic(), estimators, n=sizes, name="logistic"
        )

    def finding(self, data: sk.Data) -> str:
        cell = data["logistic"].sel(n=10 * self.h)
        training, bound = (sk.measure(cell, "estimate", estimator=name) for name in (TRAINING, "VC bound"))
        return (
            f"With n = 10 h = {10 * self.h} rows, logistic regression has a training error of {training:%} "
            f"and a risk of {sk.measure(cell, 'expected_risk'):%}. The VC bound on that risk is {bound:.0%}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        linear, logistic = data["linear"], data["logistic"]
        for name, cube in ("linear", linear), ("logistic", logistic):
            risk = sk.measure(cube, "expected_risk")
            yield sk.Claim(
                f"The risk of {name} regression falls as n grows.", risk.diff("n"), "change", below=0
            )
        yield sk.Claim(
            "In logistic regression, the risk minus the training error shrinks as n grows.",
            -sk.measure(logistic, "bias", estimator=TRAINING).diff("n"),
            "change",
            below=0,
            takeaway="As the data grow, the training error and the true risk approach each other.",
        )
        yield sk.Claim(
            "The training error of linear regression is s² (1 - d/n) on average, for noise variance s².",
            sk.measure(linear, "estimate") / self.noise**2 - (1 - self.h / linear.n),
            "(measured - formula) / s²",
            near=0,
            within=0.05,
        )
        bound = logistic.estimate.sel(estimator="VC bound")
        yield sk.Claim(
            "The VC bound lies above the risk in at least 95% of datasets.",
            sk.measure(bound > logistic.true_risk),
            "proportion",
            above=0.95,
        )
        yield sk.Claim(
            "At n = 10 h, the VC bound promises something better than guessing.",
            sk.measure(bound, n=10 * self.h),
            "mean bound",
            below=0.5,
            expect="fails",
            correction="The bound is valid, but too loose to be useful at this size.",
        )
        yield sk.Claim(
            "At n = 10 h, the training error is on average less than 10 points below the risk.",
            -sk.measure(logistic, "bias", estimator=TRAINING, n=10 * self.h),
            "risk minus training error",
            below=0.1,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        columns = {}
        for name in "linear", "logistic":
            columns[f"Training error, {name}"] = sk.measure(data[name], "estimate", estimator=TRAINING)
            columns[f"Risk, {name}"] = sk.measure(data[name], "expected_risk")
        columns["VC bound"] = sk.measure(data["logistic"], "estimate", estimator="VC bound")
        yield "Squared loss for linear regression, and zero-one loss for logistic regression.", columns

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        axes, bound_ax = sk.plot.panels(2), sk.plot.risk(data["logistic"])
        for ax, name in zip(axes, ["linear", "logistic"], strict=True):
            sk.plot.risk(data[name].sel(estimator=[TRAINING]), ax=ax).set_title(
                f"{name.capitalize()} regression"
            )
        for ax in *axes, bound_ax:
            ax.axvline(10 * self.h, color=sk.plot.GUIDE, linestyle=":", label="n = 10 h")
            sk.plot.legend(ax)
        yield "Learning curves: the mean training error and the risk, against the number of rows.", axes
        yield "The same for logistic regression, with the VC bound. An error rate cannot exceed 1.", bound_ax
