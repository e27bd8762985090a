"""The base class of interval estimators, and the critical values and bounds that they have in common."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from simkit.core.batch import Batch
from simkit.core.losses import LOSSES, Loss
from simkit.core.metric_loss import MetricLoss
from simkit.estimators.base import Estimate, Estimator, Problem
from simkit.estimators.sampling_units import count_effective_rows


class HypothesisTest(NamedTuple):
    """A two-sided test that the risk, or the difference in risk, is 0. The arrays are (B, M)."""

    name: str
    statistic: np.ndarray
    p_value: np.ndarray


class IntervalEstimator(Estimator):
    """Base class of estimators whose `Estimate` has `lower` and `upper` bounds.

    A subclass is a dataclass that declares `level` among its own fields, which fixes its position in the
    constructor.

    Attributes
    ----------
    level : float
        The nominal coverage probability.
    supports_comparison : bool
        Whether `compare` can apply the estimator to the differences between two learners' losses.
    assumes_independent_rows : bool
        Whether the bounds ignore the dependence between rows that are close in time.
    """

    level: float
    supports_comparison: ClassVar[bool] = True
    assumes_independent_rows: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._validate_number("level", 0, 1, strict=True)

    @abstractmethod
    def describe_method(self, problem: Problem) -> str:
        """Describe how the bounds are computed, as the text that follows "95% interval:" in the note."""

    def note(self, problem: Problem) -> str:
        note = f"{100 * self.level:g}% interval: {self.describe_method(problem)}"
        ignores_time = problem.batch.time is not None and self.assumes_independent_rows
        return f"{note} It takes no account of the order in time." if ignores_time else note

    def compute_test(self, problem: Problem) -> HypothesisTest | None:
        """Compute the test that `compare` reports with the interval, if the method has one."""
        return None

    def compute_critical_value(self, dof: np.ndarray | float) -> np.ndarray:
        """Compute the two-sided quantile of Student's t for `level`; that of the normal if `dof` is inf."""
        from scipy.special import stdtrit

        return stdtrit(dof, (1 + self.level) / 2)

    def attach_bounds(
        self,
        problem: Problem,
        estimate: Estimate,
        lower: np.ndarray,
        upper: np.ndarray,
        unit_counts: np.ndarray,
    ) -> Estimate:
        """Return `estimate` with the bounds (B, M), all clipped to the range of the loss.

        An observed error rate of 0 or 1 has zero sample variance, so the interval of a rate is widened to
        at least the exact binomial interval of that outcome in `unit_counts` (B, 1) trials.
        """
        loss = problem.loss
        if is_error_rate(loss):
            probability = compute_min_success_probability(problem, unit_counts, self.level)
            lower, upper = np.minimum(lower, probability), np.maximum(upper, 1 - probability)
        min_loss = 0 if loss in LOSSES.values() or isinstance(loss, MetricLoss) else -np.inf
        max_loss = 1 if is_error_rate(loss) else np.inf
        value, lower, upper = (np.clip(array, min_loss, max_loss) for array in (estimate.value, lower, upper))
        return replace(estimate, value=value, lower=lower, upper=upper)

    def attach_symmetric_bounds(
        self, problem: Problem, estimate: Estimate, half_width: np.ndarray, unit_counts: np.ndarray
    ) -> Estimate:
        """Call `attach_bounds` with `estimate.value` +- `half_width`."""
        lower, upper = estimate.value - half_width, estimate.value + half_width
        return self.attach_bounds(problem, estimate, lower, upper, unit_counts)


def is_error_rate(loss: Loss) -> bool:
    """Return whether the risk is a rate in [0, 1]: the zero-one loss, 1 - AUC, or a loss such as 1 - F1."""
    if isinstance(loss, MetricLoss):
        return (loss.metric.low, loss.metric.high) == (0, 1)
    return loss in (LOSSES["zero_one"], LOSSES["auc"])


def compute_min_success_probability(problem: Problem, unit_counts: np.ndarray, level: float) -> np.ndarray:
    """Compute the Clopper-Pearson lower bound when all N trials succeed, ((1 - level)/2)^(1/N), as (B, 1).

    N is `unit_counts`. Under the AUC, F1 and similar metrics it is at most the size of the rarest class.
    """
    trial_counts, y = unit_counts, problem.batch.y
    if problem.needs_stratification:
        class_counts = (y[..., None] == np.arange(problem.batch.n_classes)).sum(1)
        trial_counts = np.minimum(unit_counts, class_counts.min(1, keepdims=True))
    if problem.batch.sample_weight is not None:
        trial_counts = np.minimum(trial_counts, count_effective_rows(problem.batch, np.ones(y.shape, bool)))
    return ((1 - level) / 2) ** (1 / trial_counts)


def compute_variance_dof(batch: Batch, unit_counts: np.ndarray, ignore_groups: bool) -> np.ndarray | float:
    """Compute the degrees of freedom of a variance over units: inf for rows, and count - 1 for groups."""
    return np.inf if batch.groups is None or ignore_groups else unit_counts - 1
