"""The default intervals, which apply the formulas in `bounds` to out-of-fold row terms."""

from dataclasses import field, replace
from typing import NamedTuple

import numpy as np

from simkit.core.component import component
from simkit.core.losses import LOSSES
from simkit.core.metric_loss import MetricLoss
from simkit.estimators.base import MAX_REPEATS, Estimate, Problem, RunningMean
from simkit.estimators.cross_validation import KFold, Resampling
from simkit.estimators.forward_chaining import ForwardChaining
from simkit.estimators.held_out_losses import compute_split_risk
from simkit.estimators.intervals.base import IntervalEstimator, is_error_rate
from simkit.estimators.intervals.bounds import (
    TIME_BLOCK_COUNT,
    Scale,
    compute_stability_bounds,
    compute_time_block_bounds,
)
from simkit.estimators.sampling_units import count_effective_rows, get_cluster_indices
from simkit.exceptions import SettingError
from simkit.utils.representation import format_value


@component
class StabilityInterval(IntervalEstimator):
    """An interval around `KFold(k)` for the risk of the model fitted to all rows, from 1.5 k fits.

    A second cross-validation, with half as many folds, measures how much each row's loss depends on the
    training set. That variance is added to the variance between rows, or between groups. The bounds allow
    for skewed losses, and `upper` is infinite if a few rows make up most of an unbounded loss. A metric such
    as F1 or R2 is computed once on the predictions of all folds, whereas `KFold` averages it over folds.

    Parameters
    ----------
    k : int
        The number of folds, at least 4. They are stratified under the AUC, F1 and similar metrics.
    level : float
        The nominal coverage probability.
    ignore_groups : bool
        As in `KFold`.

    Examples
    --------
    >>> StabilityInterval(level=0.9)
    StabilityInterval(k=10, level=0.9)
    """

    k: int = 10
    level: float = 0.95
    ignore_groups: bool = field(default=False, kw_only=True)

    supports_sample_weight = True

    def __post_init__(self) -> None:
        self._validate_number("k", 4, MAX_REPEATS, integer=True)
        super().__post_init__()

    def _list_resamplings(self, problem: Problem) -> list[KFold]:
        stratify = problem.needs_stratification
        return [KFold(k, stratify=stratify, ignore_groups=self.ignore_groups) for k in (self.k, self.k // 2)]

    def check(self, problem: Problem) -> None:
        for resampling in self._list_resamplings(problem):
            resampling.check(problem)

    def estimate(self, problem: Problem) -> Estimate:
        fine_folds, coarse_folds = self._list_resamplings(problem)
        fine = _cross_validate(problem, fine_folds)
        coarse = _cross_validate(replace(problem, split_risk=False), coarse_folds)
        clusters = get_cluster_indices(problem.batch, self.ignore_groups)
        scale, factor = _get_scale(problem)
        lower, upper = compute_stability_bounds(
            fine.estimate.value / factor,
            fine.terms / factor,
            coarse.terms / factor,
            scale,
            groups=None if clusters is None else clusters[:, None],
            k=self.k,
            level=self.level,
            trial_count=fine.trial_counts,
            residuals=fine.residuals,
        )
        return replace(fine.estimate, lower=factor * lower, upper=factor * upper)

    def describe_method(self, problem: Problem) -> str:
        return (
            f"from the variance of the held-out losses, and from their change between {self.k} and "
            f"{self.k // 2} folds. The upper bound is infinite if a few rows make up most of the loss."
        )


@component
class TimeBlockInterval(IntervalEstimator):
    """A t interval around `ForwardChaining`, for the long-run risk on future rows.

    It divides the tested time steps into 5 consecutive blocks, and treats only the blocks as independent
    (the method of batch means). Each block must therefore be longer than the dependence between losses.
    A metric such as F1 or R2 is computed once on the predictions of all folds.

    Parameters
    ----------
    estimator : ForwardChaining
    level : float
        The nominal coverage probability.

    Examples
    --------
    >>> TimeBlockInterval(ForwardChaining(3, gap=1))
    TimeBlockInterval(ForwardChaining(k=3, gap=1))
    """

    estimator: ForwardChaining
    level: float = 0.95

    assumes_independent_rows = False
    supports_sample_weight = True

    def __post_init__(self) -> None:
        if not isinstance(self.estimator, ForwardChaining):
            raise SettingError(
                f"TimeBlockInterval's estimator must be ForwardChaining; got {format_value(self.estimator)}."
            )
        super().__post_init__()

    def check(self, problem: Problem) -> None:
        self.estimator.check(problem)
        if self.estimator.count_test_steps(problem.batch) < 2:
            raise SettingError(f"{self} tests one time step, so the variance is undefined. Raise k.")

    def estimate(self, problem: Problem) -> Estimate:
        result = _cross_validate(problem, self.estimator)
        scale, factor = _get_scale(problem)
        steps = self.estimator.compute_time_steps(problem.batch)
        bounds = [
            compute_time_block_bounds(
                result.estimate.value[b] / factor,
                result.terms[b][:, is_tested] / factor,
                steps[b, is_tested],
                scale,
                level=self.level,
                trial_count=result.trial_counts[b],
                residuals=None if result.residuals is None else result.residuals[b][:, is_tested],
            )
            for b, is_tested in enumerate(result.is_tested)
        ]
        lower, upper = factor * np.stack(bounds, 1)
        return replace(result.estimate, lower=lower, upper=upper)

    def describe_method(self, problem: Problem) -> str:
        return f"from the variance between {TIME_BLOCK_COUNT} consecutive blocks of the tested time steps."


class _OutOfFoldResult(NamedTuple):
    estimate: Estimate
    terms: np.ndarray  # (B, M, n)
    residuals: np.ndarray | None  # (B, M, n), under the squared loss
    is_tested: np.ndarray  # (B, n)
    trial_counts: np.ndarray  # (B, 1): the tested rows, or those of the rarest class


def _cross_validate(problem: Problem, resampling: Resampling) -> _OutOfFoldResult:
    """Fit the splits of `resampling`, which must test each row at most once."""
    batch, losses = problem.batch, RunningMean(problem)
    datasets = np.arange(len(batch))[:, None, None]
    is_tested, predictions = np.zeros((len(batch), batch.n + 1), bool), None  # The last row absorbs padding.
    for chunk, chunk_predictions in problem.predictions(resampling.splits(batch)):
        losses.add_losses(chunk.test, chunk_predictions)
        if predictions is None:
            predictions = np.zeros((*is_tested.shape, *chunk_predictions.shape[3:]))
        is_tested[datasets, chunk.test], predictions[datasets, chunk.test] = True, chunk_predictions
    assert predictions is not None
    is_tested = is_tested[:, :-1]
    terms = problem.compute_row_terms(is_tested, predictions[:, :-1])
    trial_counts = count_effective_rows(batch, is_tested)
    if problem.needs_stratification:
        class_counts = [
            count_effective_rows(batch, is_tested & (batch.y == c)) for c in range(batch.n_classes)
        ]
        trial_counts = np.min(class_counts, 0)
    split_risk = compute_split_risk(problem, resampling.splits(batch))
    value = losses.mean
    if not problem.loss.per_row and not problem.loss.per_pair:
        # A metric such as R2 is biased on one small fold, so pool the folds. NaN marks a failed fit.
        value = np.where(np.isnan(value), np.nan, terms.mean(1, where=is_tested[..., None]))
    estimate = Estimate(value, standard_error=losses.standard_error, split_risk=split_risk)
    is_squared = problem.loss == LOSSES["squared"]
    residuals = np.ascontiguousarray(batch.y[:, None] - predictions[:, :-1].mT) if is_squared else None
    if residuals is not None and batch.sample_weight is not None:
        residuals *= np.sqrt(batch.sample_weight)[:, None]
    return _OutOfFoldResult(estimate, np.ascontiguousarray(terms.mT), residuals, is_tested, trial_counts)


def _get_scale(problem: Problem) -> tuple[Scale, float]:
    """Return the scale of the loss, and the divisor that maps the loss onto that scale."""
    loss = problem.loss
    if isinstance(loss, MetricLoss):
        width = loss.metric.high - loss.metric.low
        return ("unit", width) if width < np.inf else ("positive", 1)
    if loss == LOSSES["brier"]:
        return "unit", 2 if problem.batch.n_classes > 2 else 1
    if is_error_rate(loss):
        return "unit", 1
    return "positive" if loss in LOSSES.values() else "real", 1
