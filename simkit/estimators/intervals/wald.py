"""The Wald interval, which treats held-out losses as independent."""

from typing import TYPE_CHECKING

import numpy as np

from simkit.core.component import component
from simkit.estimators.adapters import EstimatorLike, as_estimator
from simkit.estimators.base import Estimate, Estimator, Problem
from simkit.estimators.held_out_losses import (
    MOMENT_COUNT,
    HeldOutMoments,
    apply_contamination,
    compute_split_risk,
    require_two_test_units,
    unwrap_resampling,
)
from simkit.estimators.intervals.base import IntervalEstimator, compute_variance_dof


@component
class WaldInterval(IntervalEstimator):
    """The naive interval: the estimate +- z sd(losses) / sqrt(number of distinct held-out rows).

    For a holdout it covers the risk of the model trained without that set. For cross-validation it is
    too narrow on small data, because training sets overlap (Bayle et al. 2020 give its limit). With
    groups, the variance is taken over groups, and z is a quantile of Student's t.

    Parameters
    ----------
    estimator : Resampling or scikit-learn splitter
        Defines the splits, such as `KFold` or `Holdout`.
    level : float
        The nominal coverage probability.

    Examples
    --------
    >>> from simkit import KFold
    >>> WaldInterval(KFold(5), level=0.9)
    WaldInterval(KFold(k=5), level=0.9)
    """

    estimator: Estimator
    level: float = 0.95

    if TYPE_CHECKING:

        def __init__(self, estimator: EstimatorLike, level: float = 0.95) -> None: ...

    supports_sample_weight = True

    def __post_init__(self) -> None:
        self._set_field("estimator", as_estimator(self.estimator))
        unwrap_resampling(self, self.estimator)
        super().__post_init__()

    def check(self, problem: Problem) -> None:
        problem.require_row_losses(self)
        self.estimator.check(problem)
        require_two_test_units(self, unwrap_resampling(self, self.estimator), problem.batch)

    def estimate(self, problem: Problem) -> Estimate:
        batch, resampling = problem.batch, unwrap_resampling(self, self.estimator)
        problem = apply_contamination(self.estimator, problem)
        moments = HeldOutMoments(problem, resampling.ignore_groups)
        for splits in resampling.splits(batch):
            for chunk in splits.chunks(MOMENT_COUNT * problem.n_candidates):
                moments.add_splits(chunk)
        estimate = Estimate(
            moments.losses.mean,
            standard_error=moments.losses.standard_error,
            split_risk=compute_split_risk(problem, resampling.splits(batch)),
        )
        unit_counts = moments.unit_counts
        z = self.compute_critical_value(compute_variance_dof(batch, unit_counts, resampling.ignore_groups))
        return self.attach_symmetric_bounds(problem, estimate, z * np.sqrt(moments.variance), unit_counts)

    def describe_method(self, problem: Problem) -> str:
        return "the standard error of held-out losses taken as independent, which is too small on small data."
