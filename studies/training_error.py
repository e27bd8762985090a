"""What does the training error say about the risk, as a model grows more complex?"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

import simkit as sk


class TrainingError(sk.Study):
    n: int = sk.setting(50, "rows in each dataset", low=2)
    p: int = sk.setting(30, "predictors, whose coefficients are 1, 1/2, 1/3, ...", low=1, high=10**6)
    noise: float = sk.setting(1.0, "the standard deviation of the noise", low=0, strict=True)
    penalties: int = sk.setting(20, "lasso penalties, from 1 down to 0.003", low=3, high=200)
    reps = 2000

    wrong_way = ("Training error",)
    glossary_terms = (
        "training error",
        "true risk",
        "expected risk",
        "overfitting",
        "regularization",
        "regret",
    )
    explanation = """
        A smaller penalty lets the lasso use more predictors and larger coefficients, so it can always fit the
        training rows at least as well. At first the added freedom captures real effects, and the risk falls
        too. Later it mostly captures noise, which does not recur in new rows, and the risk rises.

        The training error cannot tell these two stages apart, because it rewards fitting noise as much as
        fitting signal. Choosing a model needs an estimate from rows that the model has not seen, or a penalty
        for complexity.
    """

    def setup(self) -> str:
        return (
            f"The lasso at {self.penalties} penalties, on {self.n} rows of {self.p} normal predictors whose "
            "coefficients are 1, 1/2, 1/3 and so on. This follows ESL Figure 7.1, which gives no "
            "distribution."
        )

    def run(self) -> None:
        distribution = sk.LinearGaussian(1 / np.arange(1, self.p + 1), self.noise)
        path = sk.Lasso(np.geomspace(1, 0.003, self.penalties))
        self.simulate(distribution, path, {"Training error": sk.TrainingError()}, n=self.n)

    def finding(self, data: sk.Data) -> str:
        cube = data["cube"].squeeze("estimator")
        best, last = cube.isel(model=find_lowest_risk_index(cube)), cube.isel(model=-1)
        return (
            f"At the smallest penalty the training error is {sk.measure(last, 'estimate')} and the risk is "
            f"{sk.measure(last, 'true_risk')}. The risk is least, {sk.measure(best, 'true_risk')}, at a "
            f"penalty of {float(best.model):.2g}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        cube = data["cube"].squeeze("estimator")
        risk = cube.true_risk
        best = risk.isel(model=find_lowest_risk_index(cube), drop=True)
        yield sk.Claim(
            "The training error falls at every step toward a more complex model.",
            sk.measure(cube.estimate.diff("model")),
            "change",
            below=0,
            takeaway="The training error keeps falling as a model grows more complex.",
        )
        yield sk.Claim(
            "The training error is below the risk, on average.", sk.measure(cube, "bias"), "bias", below=0
        )
        yield sk.Claim(
            "The expected risk is U-shaped: both ends of the path are over 10% above its lowest point.",
            sk.measure(risk.isel(model=[0, -1])) / sk.measure(best),
            "ratio",
            above=1.1,
            takeaway="The true risk falls and then rises again.",
        )
        yield sk.Claim(
            "The risk of the most complex model varies more between datasets than that of the best.",
            sk.measure(abs(risk - risk.mean("rep")).isel(model=-1) - abs(best - best.mean())),
            "difference in mean deviation",
            above=0,
        )
        selection = sk.selection(data["cube"])
        yield sk.Claim(
            "The least training error picks a model whose risk is within 10% of the best.",
            sk.measure(selection, "regret") / sk.measure(best),
            "regret / best risk",
            below=0.1,
            expect="fails",
            correction="It picks the most complex model.",
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        cube = data["cube"].squeeze("estimator")
        columns = {
            "Training error": sk.measure(cube, "estimate"),
            "Expected risk": sk.measure(cube, "true_risk"),
        }
        step = math.ceil(self.penalties / 8)
        subset = {
            title: values.isel(model=slice((self.penalties - 1) % step, None, step))
            for title, values in columns.items()
        }
        yield "Mean squared error at some of the lasso penalties.", subset
        yield "Mean squared error at every penalty.", columns

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        ax = sk.plot.risk(data["cube"], x="model", replicates=60)
        ax.invert_xaxis()
        ax.set(xlabel="Lasso penalty (more complex to the right)", ylabel="Mean squared error")
        yield (
            "Training error and true risk along the path. Faint lines are single datasets; bold ones are "
            "means.",
            ax,
        )


def find_lowest_risk_index(cube: xr.Dataset) -> int:
    return int(np.argmin(cube.expected_risk.values))
