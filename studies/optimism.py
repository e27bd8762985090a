"""By how much is the training error too low, and does the textbook correction fix it?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

import simkit as sk

DESIGNS = {"fixed": "Fixed X: new labels only", "random": "Random X: new inputs too"}


class Optimism(sk.Study):
    n: int = sk.setting(40, "rows in each dataset", low=3, high=2000)
    p: int = sk.setting(12, "predictors", low=1, high=10**6)
    noise: float = sk.setting(1.0, "s, the standard deviation of the noise", low=0, strict=True)
    alpha: list[float] = sk.setting([3.0, 10.0, 30.0, 100.0, 300.0], "ridge penalties", low=0, strict=True)
    reps = 20_000

    wrong_way = ("training error",)
    right_way = ("training error + 2 s² tr(P)/n",)
    glossary_terms = ("training error", "true risk", "in-sample error", "optimism", "noise", "regularization")
    explanation = """
        Fitting pulls each prediction toward its own label, noise included. The stronger that pull, the more
        the training error understates the error on new labels. For a linear fit, the predictions are P y for
        a matrix P, and the total pull is the sum of its diagonal, tr(P). For least squares, tr(P) is the
        number of parameters, d. A ridge penalty makes it smaller.

        With noise variance s², the optimism is exactly 2 s² tr(P)/n. That formula assumes that the model is
        tested at the inputs that it was trained on ("fixed X"). At new inputs ("random X") the model must
        also extrapolate, which adds an error that the formula omits.
    """

    def setup(self) -> str:
        return (
            f"Least squares (penalty 0) and ridge regression on {self.n} rows of {self.p} predictors. The "
            "fitted values are P y, the noise variance is s², and every error is a mean over rows."
        )

    def run(self) -> None:
        if self.n < self.p + 2:
            raise sk.SettingError(
                f"Least squares on p={self.p} needs at least {self.p + 2} rows; got n={self.n}."
            )
        X, beta = np.random.default_rng(self.seed).standard_normal((self.n, self.p)), np.full(self.p, 0.3)
        designs = {
            "fixed": sk.FixedDesign(X, beta, self.noise),
            "random": sk.LinearGaussian(beta, self.noise),
        }
        estimators = {
            "training error": sk.TrainingError(),
            "training error + 2 s² tr(P)/n": sk.AIC(noise=self.noise),
            "fresh labels": sk.TestSet(self.n),
        }
        penalties = [0, *self.alpha]
        self.simulate(designs, sk.Ridge(penalties), estimators, n=self.n)
        # Exact values for the fixed design, from the hat matrix P of each penalty.
        Z, mean = X - X.mean(0), X @ beta
        hat_matrices = [
            1 / self.n + Z @ np.linalg.solve(Z.T @ Z + alpha * np.eye(self.p), Z.T) for alpha in penalties
        ]
        model_error = [
            (np.sum((P @ mean - mean) ** 2) + self.noise**2 * np.sum(P * P)) / self.n for P in hat_matrices
        ]
        theory = {
            "trace": ("model", [np.trace(P) for P in hat_matrices]),
            "model_error": ("model", model_error),
        }
        self.store("theory", xr.Dataset(theory, {"model": penalties}))

    def compute_optimism(self, data: sk.Data) -> tuple[sk.Measure, xr.DataArray]:
        """Return risk minus training error: as measured, and by the formula 2 s² tr(P)/n."""
        measured = -sk.measure(data["cube"], "bias", estimator="training error")
        return measured, 2 * self.noise**2 * data["theory"].trace / self.n

    def finding(self, data: sk.Data) -> str:
        measured, formula = (values.sel(model=0) for values in self.compute_optimism(data))
        return (
            f"For least squares the formula 2 s² tr(P)/n gives {float(formula):.3g}. Risk minus training "
            f"error is {measured.sel(distribution='fixed')} at the same inputs, and "
            f"{measured.sel(distribution='random')} at new ones."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        measured, formula = self.compute_optimism(data)
        residual, zero_limits = (measured - formula) / self.noise**2, dict[str, Any](near=0, within=0.04)
        fixed, quantity = residual.sel(distribution="fixed"), "(measured - formula) / s²"
        yield sk.Claim(
            "With fixed X, the risk of least squares is its mean training error plus 2 s² d/n.",
            fixed.sel(model=0),
            quantity,
            takeaway="The textbook correction makes the training error right for new labels at the same "
            "inputs.",
            **zero_limits,
        )
        yield sk.Claim(
            "With fixed X, the risk of ridge is its mean training error plus 2 s² tr(P)/n.",
            fixed.sel(model=self.alpha),
            quantity,
            **zero_limits,
        )
        test_error = sk.measure(data["cube"], "estimate", distribution="fixed", estimator="fresh labels")
        yield sk.Claim(
            "The error on fresh labels is the model error plus the noise variance.",
            (test_error - data["theory"].model_error) / self.noise**2 - 1,
            quantity,
            **zero_limits,
        )
        yield sk.Claim(
            "With random X, adding 2 s² d/n is enough for least squares.",
            residual.sel(distribution="random", model=0),
            quantity,
            expect="fails",
            takeaway="For new inputs, the correction is not enough.",
            correction="The formula covers new labels only.",
            **zero_limits,
        )
        if self.n > self.p + 2:
            risk = sk.measure(data["cube"], "expected_risk", distribution="random", model=0)
            yield sk.Claim(
                "With random normal X, the risk of least squares is s² (1 + 1/n)(n - 2)/(n - p - 2).",
                risk / self.noise**2 - (1 + 1 / self.n) * (self.n - 2) / (self.n - self.p - 2),
                quantity,
                **zero_limits,
            )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        measured, formula = self.compute_optimism(data)
        columns = {"tr(P)": data["theory"].trace, "2 s² tr(P)/n": formula}
        columns |= {f"Optimism, {name} X": measured.sel(distribution=name) for name in DESIGNS}
        yield (
            "Risk minus training error at each penalty. tr(P) is that of the fixed design.",
            columns,
        )

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        axes = sk.plot.panels(2, sharey=True)
        cube = data["cube"].drop_sel(estimator="fresh labels")
        for ax, (name, title) in zip(axes, DESIGNS.items(), strict=True):
            sk.plot.risk(cube.sel(distribution=name), x="model", ax=ax)
            ax.set(title=title, xlabel="Ridge penalty", ylabel="Mean squared error")
        yield "The true risk, and the mean training error with and without its correction.", axes
