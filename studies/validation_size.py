"""How many rows should a validation set have?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

import simkit as sk


class ValidationSize(sk.Study):
    n: int = sk.setting(100, "rows in each dataset", low=10)
    p: int = sk.setting(10, "predictors", low=1, high=10**6)
    shares: list[float] = sk.setting(
        [0.03, 0.06, 0.1, 0.3, 0.4, 0.5, 0.6, 0.7],
        "fractions of the rows held out; a fifth is always run",
        low=0,
        high=1,
        strict=True,
    )
    reps = 20_000

    glossary_terms = ("validation set", "holdout", "true risk", "bias", "RMSE")
    explanation = """
        Each row can either train the model or validate it. With few validation rows, the validation error is
        a mean of few losses, and varies widely. With many, it is precise, but it describes a model trained on
        the few remaining rows, which is worse than the final model trained on all of them.

        The total error is least between these extremes, and changes slowly there. Whatever the size, retrain
        on all rows once validation is done.
    """

    @property
    def sizes(self) -> list[int]:
        return sorted({max(1, round(fraction * self.n)) for fraction in [*self.shares, 0.2]})

    @property
    def default_size(self) -> int:
        return round(0.2 * self.n)

    def setup(self) -> str:
        return (
            f"Least squares on {self.p} normal predictors. K of the {self.n} rows are held out for "
            "validation. The validated model is trained on the rest, and the final model on all rows. "
            "LFD calls them g- and g."
        )

    def run(self) -> None:
        holdouts = {size: sk.Holdout(size) for size in self.sizes}
        self.simulate(
            sk.LinearGaussian([0.5] * self.p), sk.LeastSquares(), holdouts, n=self.n, split_risk=True
        )

    def finding(self, data: sk.Data) -> str:
        cube = get_cube_by_size(data)
        rmse, best = sk.measure(cube, "rmse"), int(cube.K[np.argmin(cube.rmse.values)])
        return (
            f"Of the sizes tried, {best} of {self.n} rows estimate the final model's risk best, with an RMSE "
            f"of {rmse.sel(K=best)}. With a fifth held out, the RMSE is {rmse.sel(K=self.default_size)}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        cube = get_cube_by_size(data)
        error, rmse = cube.estimate - cube.split_risk, sk.measure(cube, "rmse")
        yield sk.Claim(
            "The validation error is unbiased for the risk of the validated model.",
            sk.measure(error / cube.split_risk),
            "relative error",
            near=0,
            within=0.06,
        )
        yield sk.Claim(
            "Its variance is that of one loss divided by K.",
            # Given g-, a residual is normal, so one squared loss has a variance of twice the risk squared.
            sk.measure(cube.K * error**2 / (2 * cube.split_risk**2)),
            "measured / formula",
            near=1,
            within=0.2,
        )
        yield sk.Claim(
            "Each larger validation set leaves a worse validated model.",
            sk.measure(cube.split_risk.diff("K")),
            "change in risk",
            above=0,
        )
        best = rmse.isel(K=int(np.argmin(cube.rmse.values)))
        yield sk.Claim(
            "At the smallest and at the largest K, the RMSE is over 1.5 times that at the best K.",
            rmse.isel(K=[0, -1]) / best,
            "ratio",
            above=1.5,
            takeaway="A validation set can be too small or too large.",
        )
        yield sk.Claim(
            "Holding out a fifth gives an RMSE within 40% of the best K's.",
            rmse.sel(K=self.default_size) / best,
            "ratio",
            below=1.4,
            takeaway="A fifth of the rows is a reasonable compromise.",
        )
        yield sk.Claim(
            "Retraining on all rows lowers the risk, on average.",
            sk.measure(cube.split_risk - cube.true_risk),
            "gain",
            above=0,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        cube = get_cube_by_size(data)
        columns = {
            "Validation error": "estimate",
            "Risk, validated model": "split_risk",
            "Bias": "bias",
            "RMSE": "rmse",
        }
        yield (
            "Squared loss, with K validation rows. Bias and RMSE are against the final model's risk.",
            {title: sk.measure(cube, name) for title, name in columns.items()},
        )

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        cube, (errors, rmse), color = get_cube_by_size(data), sk.plot.panels(2), sk.plot.COLOURS[2]
        low, high = cube.estimate.quantile([0.1, 0.9], "rep")
        errors.fill_between(cube.K, low, high, color=color, alpha=0.2, label="Validation error, middle 80%")
        errors.plot(
            cube.K, cube.split_risk.mean("rep"), "o-", color=color, label="Risk of the validated model"
        )
        errors.axhline(cube.expected_risk, color=sk.plot.TRUTH, label="Risk of the final model")
        errors.set(title="What validation reports", ylabel="Mean squared error")
        rmse.errorbar(cube.K, cube.rmse, 2 * cube.rmse_mcse, marker="s", color=color)
        rmse.set(title="Distance from the final model's risk", ylabel="RMSE", ylim=(0, None))
        for ax in errors, rmse:
            ax.axvline(self.default_size, color=sk.plot.GUIDE, linestyle=":", label="K = n/5")
            ax.set_xlabel("K, the rows held out")
        sk.plot.legend(errors)
        yield (
            "The validation error and the risks of both models, against the size of the validation set.",
            errors,
        )


def get_cube_by_size(data: sk.Data) -> xr.Dataset:
    return data["cube"].rename(estimator="K")
