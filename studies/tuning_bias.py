"""Is the least cross-validation error over a tuning grid an honest estimate, and what is?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

import simkit as sk

ESTIMATOR_LABELS = ["least CV error", "nested CV", "BBC-CV"]


class TuningBias(sk.Study):
    n: int = sk.setting(40, "rows in each dataset", low=20)
    p: int = sk.setting(1000, "predictors (Varma and Simon have 6,000)", low=1, high=10**6)
    keep: list[int] = sk.setting([1, 3, 10, 30, 100], "how many predictors screening may keep", low=1)
    neighbors: list[int] = sk.setting([1, 3, 5, 9], "the numbers of neighbors to try", low=1)
    k: int = sk.setting(5, "folds, inner and outer", low=2)
    reps = 600

    wrong_way = ("least CV error",)
    right_way = ("nested CV", "BBC-CV")
    glossary_terms = (
        "tuning",
        "cross-validation",
        "selection bias",
        "nested cross-validation",
        "screening",
        "true risk",
        "bias",
    )
    explanation = """
        Each candidate's CV error is a fair estimate of its own risk, with a random error. Tuning keeps the
        smallest of these estimates, and the minimum of many noisy numbers is below their mean. No fold leaks:
        the bias comes from the choice alone.

        Nested CV scores the whole procedure, tuning included, on outer folds that had no part in the choice.
        Bootstrap bias-corrected CV (BBC-CV) avoids the extra fits. It resamples the stored held-out
        predictions, chooses a candidate on each resample, and scores it on the omitted rows.
    """

    def setup(self) -> str:
        return (
            f"{self.n} rows of {self.p:,} normal predictors. The labels are coin flips, or else follow the "
            f"first predictor. {self.k}-fold CV tunes how many predictors to keep and how many neighbors "
            f"vote, over {len(self.keep) * len(self.neighbors)} pairs, with screening inside each fold. This "
            "is in the manner of Varma and Simon (2006), who tuned other classifiers."
        )

    def run(self) -> None:
        folds, path = sk.KFold(self.k), sk.Screen(self.keep, sk.NearestNeighbors(self.neighbors))
        estimators = dict(
            zip(ESTIMATOR_LABELS, [LeastError(), folds, sk.BiasCorrected(folds, resamples=200)], strict=True)
        )
        distributions = {
            "noise": sk.PureNoise(self.p),
            "signal": sk.LogisticGaussian(3 * np.eye(1, self.p)[0]),
        }
        self.simulate(distributions, sk.Tuned(path, by=folds), estimators, n=self.n, test_size=100)

    def finding(self, data: sk.Data) -> str:
        minimum, nested, corrected = (
            sk.measure(data["cube"], "estimate", distribution="noise", estimator=label)
            for label in ESTIMATOR_LABELS
        )
        return (
            f"On noise, where the truth is 50%, the least CV error is {minimum:%}. Nested CV reports "
            f"{nested:%}, and BBC-CV {corrected:%}."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        cube: xr.Dataset = data["cube"]
        noise = sk.measure(cube, "estimate", distribution="noise")
        yield sk.Claim(
            "The least CV error makes noise look predictable, though every fold was honest.",
            noise.sel(estimator="least CV error"),
            "reported error",
            below=0.45,
            published="0.38 to 0.42 for their classifiers and grids (Varma and Simon 2006, second-hand)",
            takeaway="The best CV error of a tuning grid is too optimistic, even if no fold leaks.",
        )
        yield sk.Claim(
            "Nested CV is unbiased on noise.",
            noise.sel(estimator="nested CV"),
            "reported error",
            near=0.5,
            within=0.035,
            published="0.54 (Varma and Simon 2006, second-hand); exactly equal classes would raise ours too",
            takeaway="Nested CV is not misled by noise.",
        )
        yield sk.Claim(
            "On noise, BBC-CV comes within 5 points of the truth, without the nested loop.",
            noise.sel(estimator="BBC-CV"),
            "reported error",
            near=0.5,
            within=0.05,
        )
        yield sk.Claim(
            "With a real signal, nested CV errs on the safe side, since it trains on fewer rows.",
            sk.measure(cube, "bias", distribution="signal", estimator="nested CV"),
            "bias",
            above=0,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        columns = {"Reported": "estimate", "True": "true_risk", "Bias": "bias", "RMSE": "rmse"}
        yield "Error rates.", {title: sk.measure(data["cube"], name) for title, name in columns.items()}
        yield "", data["cube"]

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        titles = {"noise": "Pure noise", "signal": "One real predictor"}
        for ax, (case, title) in zip(sk.plot.panels(2, sharex=True), titles.items(), strict=True):
            sk.plot.spread(data["cube"].sel(distribution=case), ax=ax).set(title=title)
        yield (
            "What each method reports for the tuned classifier, beside its true risk. A box covers the "
            "middle half of the datasets.",
            ax,
        )


class LeastError(sk.Estimator):
    """The minimum of a tuned learner's tuning scores, which is the score of the selected candidate."""

    def estimate(self, problem: sk.Problem) -> sk.Estimate:
        tuned = problem.learner
        assert isinstance(tuned, sk.Tuned)
        scores = tuned.by.estimate(sk.Problem(problem.batch, tuned.learner, problem.loss)).value
        return sk.Estimate(scores.min(1, keepdims=True))
