"""How far are holdout, cross-validation, AIC and BIC from the true risk?"""

from collections.abc import Iterator
from typing import Any

import xarray as xr

import simkit as sk

ALL, SCREENED = "all predictors", "screened"


class Estimators(sk.Study):
    n: list[int] = sk.setting([50, 100, 200], "rows in each dataset", low=2)
    p: int = sk.setting(20, "predictors", low=1, high=10**6)
    signals: int = sk.setting(3, "predictors that matter", low=0)
    slope: float = sk.setting(0.5, "the coefficient of each one that matters")
    noise: float = sk.setting(1.0, "the standard deviation of the noise", low=0, strict=True)
    rho: float = sk.setting(0.0, "the correlation of neighboring predictors", low=-1, high=1, strict=True)
    keep: int = sk.setting(5, "predictors kept by screening", low=1)
    reps = 5000

    wrong_way = ("wrong CV",)
    right_way = ("10-fold",)
    glossary_terms = (
        "true risk",
        "estimator",
        "bias",
        "RMSE",
        "holdout",
        "cross-validation",
        "leave-one-out cross-validation",
        "AIC",
        "BIC",
        "screening",
        "in-sample error",
        "correlation",
    )
    explanation = """
        An estimate can be wrong in two ways: on average, which is bias, and at random from one dataset to the
        next. A holdout scores only a few rows, so its random error is large. Cross-validation scores every
        row once. Both train on fewer rows than the final model, which makes them a little too high;
        leave-one-out omits one row, so it has almost no bias.

        AIC and BIC hold out nothing. They add a penalty to the training error. AIC's penalty aims at the
        in-sample error, which is below the risk on new inputs when there are few rows for each predictor.
        BIC's larger penalty is meant for choosing a model, and not for estimating its risk. Neither penalty
        counts the search that screening makes. "Wrong CV" screens on all rows before it splits them, so the
        held-out rows have already influenced the model.
    """

    def setup(self) -> str:
        return (
            f"A linear model in which {self.signals} of {self.p} normal predictors have a slope of "
            f"{self.slope:g}, fitted by least squares on all of them and on the {self.keep} most correlated "
            "with y."
        )

    def run(self) -> None:
        if self.signals > self.p:
            raise sk.SettingError(f"signals={self.signals} must be at most p={self.p}.")
        beta = [self.slope] * self.signals + [0] * (self.p - self.signals)
        learners = {ALL: sk.LeastSquares(), SCREENED: sk.Screen(self.keep, sk.LeastSquares())}
        estimators = {
            "holdout": sk.Holdout(0.2),
            "5-fold": sk.KFold(5),
            "10-fold": sk.KFold(10),
            "LOOCV": sk.LeaveOneOut(),
            "AIC": sk.AIC(),
            "BIC": sk.BIC(),
            "wrong CV": sk.Contaminated(sk.KFold(10)),
        }
        self.simulate(sk.LinearGaussian(beta, self.noise, self.rho), learners, estimators, n=self.n)

    def finding(self, data: sk.Data) -> str:
        cell = data["cube"].sel(n=self.n[0], model=SCREENED)
        rmse = sk.measure(cell, "rmse")
        return (
            f"With {self.n[0]} rows and screening, the true risk averages "
            f"{sk.measure(cell, 'expected_risk'):.3g}. 10-fold CV is typically off by "
            f"{rmse.sel(estimator='10-fold'):.2g}, and a holdout by {rmse.sel(estimator='holdout'):.2g}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        cube = data["cube"]
        bias = sk.measure(cube, "bias")
        relative_bias = bias / sk.measure(cube, "expected_risk")
        yield sk.Claim(
            "LOOCV is nearly unbiased.",
            relative_bias.sel(estimator="LOOCV"),
            "bias / risk",
            near=0,
            within=0.06,
        )
        yield sk.Claim(
            "5-fold CV reports a higher error than LOOCV, on average.",
            sk.measure(sk.contrast(cube, "5-fold", "LOOCV"), "bias"),
            "difference",
            above=0,
        )
        yield sk.Claim(
            "A single holdout is further from the truth than 10-fold CV.",
            sk.measure(sk.contrast(cube, "holdout", "10-fold"), "rmse"),
            "difference in RMSE",
            above=0,
            takeaway="Cross-validation estimates the true risk more accurately than a single holdout.",
        )
        yield sk.Claim(
            "Screening before CV makes the error look too low.",
            bias.sel(estimator="wrong CV", model=SCREENED),
            "bias",
            below=0,
            takeaway="CV is too optimistic if the predictors are chosen before the rows are split.",
        )
        yield sk.Claim(
            "AIC is nearly unbiased for the risk on new inputs.",
            relative_bias.sel(estimator="AIC"),
            "bias / risk",
            near=0,
            within=0.06,
            expect="fails",
            correction="It estimates the error at the training inputs, and ignores screening.",
        )
        yield sk.Claim(
            "BIC overstates the risk of least squares on all predictors.",
            bias.sel(estimator="BIC", model=ALL),
            "bias",
            above=0,
        )
        yield sk.Claim(
            "10-fold CV follows the risk of the fitted model closely.",
            sk.measure(cube, "correlation", estimator="10-fold"),
            "correlation",
            above=0.5,
            expect="fails",
            correction="It is right on average, but not dataset by dataset.",
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        for title, cube in split_by_learner(data["cube"]).items():
            yield f"{title}.", cube

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        cube = data["cube"]
        yield (
            f"Estimates and the true risk over datasets of {self.n[0]} rows, after screening. "
            "A box covers the middle half, and its whiskers the middle 90%. A good estimator's box is "
            "narrow, and lines up with that of the true risk.",
            sk.plot.spread(cube.sel(n=self.n[0], model=SCREENED)),
        )
        for plot_summary, name in (sk.plot.bias, "Bias"), (sk.plot.rmse, "Root mean squared error"):
            axes = sk.plot.panels(2)
            for ax, (title, subset) in zip(axes, split_by_learner(cube).items(), strict=True):
                plot_summary(subset, ax=ax).set_title(title)
            yield f"{name} of each estimator, against the number of rows.", axes


def split_by_learner(cube: xr.Dataset) -> dict[str, xr.Dataset]:
    """Select each learner's results. Without screening nothing is contaminated, so wrong CV is dropped."""
    return {
        "Screened predictors": cube.sel(model=SCREENED),
        "All predictors": cube.sel(model=ALL).drop_sel(estimator="wrong CV"),
    }
