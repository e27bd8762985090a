"""Bootstrap bias-corrected cross-validation (Tsamardinos, Greasidou and Borboudakis 2018)."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from simkit.core.component import component
from simkit.estimators.adapters import EstimatorLike, as_estimator
from simkit.estimators.base import MAX_REPEATS, Estimate, Estimator, Problem
from simkit.estimators.held_out_losses import (
    apply_contamination,
    require_two_test_units,
    sum_unit_losses,
    unwrap_resampling,
)
from simkit.estimators.intervals.base import IntervalEstimator
from simkit.estimators.sampling_units import count_units, get_unit_indices
from simkit.estimators.tuning import Tuned
from simkit.exceptions import SettingError
from simkit.kernels.sampling.random_keys import derive_keys
from simkit.kernels.scoring.bias_correction import score_bootstrap_selections


@component
class BiasCorrected(IntervalEstimator):
    """BBC-CV: the risk of a `Tuned` learner from one cross-validation of its path, without nesting.

    It resamples the rows, or groups, of the matrix of out-of-fold losses, selects the best candidate on
    each resample, and scores it on the omitted rows. The estimate is the mean of those scores, and the
    bounds are their percentiles.

    Parameters
    ----------
    estimator : Resampling or scikit-learn splitter
        Produces the out-of-fold losses. It replaces the learner's `by`, so the two should be similar.
    resamples : int
        The number of bootstrap resamples.
    level : float
        The nominal coverage probability.

    Examples
    --------
    >>> from simkit import KFold
    >>> BiasCorrected(KFold(5))
    BiasCorrected(KFold(k=5))
    """

    estimator: Estimator
    resamples: int = 1000
    level: float = 0.95

    supports_comparison = False  # It scores the candidates of each learner, not paired predictions.

    if TYPE_CHECKING:

        def __init__(self, estimator: EstimatorLike, resamples: int = 1000, level: float = 0.95) -> None: ...

    def __post_init__(self) -> None:
        self._set_field("estimator", as_estimator(self.estimator))
        unwrap_resampling(self, self.estimator)
        self._validate_number("resamples", 1, MAX_REPEATS, integer=True)
        super().__post_init__()

    def _list_path_problems(self, problem: Problem) -> list[Problem]:
        """List a problem for the untuned path of each `Tuned` member of the learner."""
        path_problems = []
        for learner in problem.learner.members:
            if not isinstance(learner, Tuned):
                raise SettingError(
                    f"{self} corrects for tuning, so it needs a Tuned learner; got {learner}. Pass "
                    "Tuned(path, by=KFold(10)) with every other step inside it, or use KFold alone."
                )
            if learner.rule != "min":
                raise SettingError(
                    f"{self} assumes rule='min', but the learner has rule={learner.rule!r}. "
                    "Use KFold alone, which is nested cross-validation."
                )
            path_problem = replace(problem, learner=learner.learner)
            path_problems.append(apply_contamination(self.estimator, path_problem))
        return path_problems

    def check(self, problem: Problem) -> None:
        problem.require_row_losses(self)
        for path_problem in self._list_path_problems(problem):
            self.estimator.check(path_problem)
        require_two_test_units(self, unwrap_resampling(self, self.estimator), problem.batch)

    def estimate(self, problem: Problem) -> Estimate:
        scores = np.stack([self._score_resamples(path) for path in self._list_path_problems(problem)], 1)
        lower, upper = np.quantile(scores, [(1 - self.level) / 2, (1 + self.level) / 2], axis=2)
        unit_counts = count_units(problem.batch, unwrap_resampling(self, self.estimator).ignore_groups)
        return self.attach_bounds(problem, Estimate(scores.mean(2)), lower, upper, unit_counts)

    def describe_method(self, problem: Problem) -> str:
        return "percentiles over the resamples."

    def note(self, problem: Problem) -> str:
        return (
            "The out-of-bag loss of the best candidate on a resample of the losses of "
            f"{self.estimator}. {super().note(problem)}"
        )

    def _score_resamples(self, problem: Problem) -> np.ndarray:
        """Return the out-of-bag loss of the candidate that each resample selects, (B, resamples)."""
        batch, resampling = problem.batch, unwrap_resampling(self, self.estimator)
        units = get_unit_indices(batch, resampling.ignore_groups)
        sums, counts = sum_unit_losses(problem, resampling.splits(batch), units)
        tested_first = np.arange(len(batch))[:, None], np.argsort(counts == 0, axis=1, kind="stable")
        keys = derive_keys(batch.keys, "BiasCorrected", range(self.resamples))
        scores = np.empty(keys.shape)
        score_bootstrap_selections(
            keys,
            sums[tested_first].take(problem.learner.candidates.simplest_first, axis=2),
            counts[tested_first],
            (counts > 0).sum(1),
            np.zeros(batch.n, np.int32),
            np.empty(problem.n_candidates),
            scores,
        )
        return scores
