"""Does cross-validation estimate the risk of a ridge regression better than the training error does?"""

from collections.abc import Iterator
from typing import Any

import simkit as sk


class MyStudy(sk.Study):
    # A default fixes the setting's type. Change one with: simkit run FILE --set n=20,40 --set alpha=1
    n: list[int] = sk.setting([25, 50, 100], "rows in each dataset", low=2)
    p: int = sk.setting(10, "predictors", low=1)
    alpha: float = sk.setting(5.0, "the ridge penalty", low=0)
    reps = 2000

    wrong_way = ("training error",)
    right_way = ("10-fold",)
    glossary_terms = ("true risk", "training error", "cross-validation", "bias", "correlation")
    explanation = """
        A model is fitted to make its training error small, so it also fits some of the noise in its training
        rows. New rows have other noise, and the model does worse on them. Cross-validation scores each row
        with a model that has not seen it.
    """

    def setup(self) -> str:
        return f"Ridge regression with a penalty of {self.alpha:g}, on {self.p} normal predictors."

    def run(self) -> None:
        estimators = {"training error": sk.TrainingError(), "10-fold": sk.KFold(10)}
        self.simulate(sk.LinearGaussian([0.5] * self.p), sk.Ridge(self.alpha), estimators, n=self.n)

    def finding(self, data: sk.Data) -> str:
        # Measured numbers only. A conclusion goes in a claim's `takeaway`, shown if the run supports it.
        bias = sk.measure(data["cube"], "bias", n=self.n[0])
        return (
            f"With {self.n[0]} rows, the bias of the training error is "
            f"{bias.sel(estimator='training error')} and that of 10-fold cross-validation is "
            f"{bias.sel(estimator='10-fold')}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        # This measure has a value for each n, so the claim must hold at every n.
        bias = sk.measure(data["cube"], "bias", estimator="training error")
        yield sk.Claim(
            "The training error is too low on average.",
            bias,
            "bias",
            below=0,
            takeaway="The training error makes the model look better than it is.",
        )
        # A claim that is expected to fail is a misconception, and the report shows it as one.
        yield sk.Claim(
            "Cross-validation follows the risk of the fitted model closely.",
            sk.measure(data["cube"], "correlation", estimator="10-fold"),
            "correlation",
            above=0.5,
            expect="fails",
            correction="It says little about whether this dataset gave a better model than usual.",
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        # The terminal shows the first table.
        bias = sk.measure(data["cube"], "bias")
        yield (
            "The bias of each estimator.",
            {label: bias.sel(estimator=label) for label in ("training error", "10-fold")},
        )
        yield "", data["cube"]

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        # The report opens with the first figure.
        yield (
            "The true risk and the mean of each estimate, against the number of rows.",
            sk.plot.risk(data["cube"]),
        )
