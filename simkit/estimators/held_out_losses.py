"""Sums and variances of held-out losses by sampling unit, for the bootstrap and the intervals."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.estimators.base import Estimator, Problem, RunningMean
from simkit.estimators.contaminated import Contaminated
from simkit.estimators.cross_validation import Resampling
from simkit.estimators.sampling_units import get_unit_indices
from simkit.exceptions import SettingError
from simkit.kernels.scoring import loss_sums, unit_losses

MOMENT_COUNT = 6  # The length of the first axis in `unit_losses.compute_unit_moments`.


def unwrap_resampling(wrapper: Estimator, estimator: Estimator) -> Resampling:
    """Return the `Resampling` that defines the splits of `estimator`, or raise an error naming `wrapper`."""
    while isinstance(estimator, Contaminated):
        estimator = estimator.estimator
    if not isinstance(estimator, Resampling):
        raise SettingError(
            f"{type(wrapper).__name__} needs held-out losses, which estimator={estimator} does not have. "
            "Wrap KFold, Holdout, LeaveOneOut or a scikit-learn splitter."
        )
    return estimator


def apply_contamination(estimator: Estimator, problem: Problem) -> Problem:
    """Return `problem`, marked as contaminated if `estimator` is `Contaminated`."""
    return replace(problem, contaminated=True) if isinstance(estimator, Contaminated) else problem


def require_two_test_units(wrapper: Estimator, resampling: Resampling, batch: Batch) -> None:
    """Raise SettingError, naming `wrapper`, if the splits of the first dataset test only one unit."""
    batch = batch[:1]
    units = get_unit_indices(batch, resampling.ignore_groups)[0]
    extreme_units = set()
    for chunk in resampling.splits(batch):
        test_units = units[chunk.test[chunk.test >= 0]]
        if test_units.size:
            extreme_units |= {test_units.min(), test_units.max()}
        if len(extreme_units) > 1:
            return
    raise SettingError(
        f"{wrapper} holds out only one row or group, so the variance is undefined. Hold out at least two."
    )


def compute_split_risk(problem: Problem, splits: Iterable[Splits]) -> np.ndarray | None:
    """Compute the mean true risk of the models that `splits` train, (B, M), if `problem` requests it."""
    return problem.score(splits).split_risk if problem.split_risk else None


def iter_kernel_inputs(
    problem: Problem, splits: Iterable[Splits]
) -> Iterator[tuple[Splits, int, np.ndarray]]:
    """Fit the splits, and yield each chunk with a kernel's loss code and its input (B, S, T, M).

    The input is the predictions if kernels implement the loss, and otherwise the precomputed losses.
    """
    loss, y = problem.loss, problem.batch.y
    for chunk, predictions in problem.predictions(splits):
        if loss.kernel is None or predictions.ndim > 4:
            yield chunk, loss_sums.PRECOMPUTED, loss.compute_row_losses(y, chunk.test, predictions)
        else:
            yield chunk, loss.kernel, np.ascontiguousarray(predictions)


def sum_unit_losses(
    problem: Problem, splits: Iterable[Splits], units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum (B, n, M) and the number (B, n) of the held-out losses of each of `units` (B, n)."""
    sums = np.zeros((*units.shape, problem.n_candidates))
    counts = np.zeros(units.shape, np.int64)
    y = problem.batch.y
    for chunk, loss_code, values in iter_kernel_inputs(problem, splits):
        unit_losses.accumulate_unit_losses(loss_code, y, chunk.test, values, units, sums, counts)
    return sums, counts


def compute_variance_of_mean(moments: np.ndarray, unit_counts: np.ndarray) -> np.ndarray:
    """Estimate the variance of a mean loss over `unit_counts` independent units.

    A unit has w held-out rows with total loss L. `moments` holds the sums over units of 1, w, w^2, L, L w
    and L^2, and may be averaged over fits. The mean m = sum(L)/sum(w) is a ratio estimator, with variance
    mean((L - m w)^2)/(mean(w)^2 (unit_counts - 1)). For w = 1 that is var(L)/unit_counts.
    """
    count, w, w_squared, L, L_w, L_squared = moments
    mean = L / w
    scatter = np.maximum(L_squared - 2 * mean * L_w + mean**2 * w_squared, 0)
    return scatter * count / w**2 / np.where(unit_counts > 1, unit_counts - 1, np.nan)


class HeldOutMoments:
    """Accumulate the mean held-out loss, and its variance under the assumption of independent units."""

    def __init__(self, problem: Problem, ignore_groups: bool) -> None:
        batch = problem.batch
        self._problem = problem
        self._units = get_unit_indices(batch, ignore_groups)
        self._weights = np.ones(batch.y.shape) if batch.sample_weight is None else batch.sample_weight
        self._scratch = np.zeros((batch.n, 2))
        self._is_test_row = np.zeros((len(batch), batch.n + 1), bool)  # The last column absorbs padding.
        self._moments = [RunningMean(problem) for _ in range(MOMENT_COUNT)]
        self.losses = RunningMean(problem)

    def add_splits(self, splits: Splits) -> np.ndarray:
        """Fit the splits, accumulate their losses, and return the moments of each fit, (6, B, S, M)."""
        chunk_moments = []
        for chunk, losses in self._problem.row_losses(splits):
            moments = np.empty((MOMENT_COUNT, *chunk.test.shape[:2], losses.shape[3]))
            unit_losses.compute_unit_moments(
                losses, chunk.test, self._units, self._weights, self._scratch, moments
            )
            chunk_moments.append(moments)
        moments = np.concatenate(chunk_moments, 2)
        row_counts = np.ascontiguousarray(moments[1, ..., 0])
        self.losses.add_sums(moments[3], row_counts)
        for running_mean, moment in zip(self._moments, moments, strict=True):
            running_mean.add_sums(moment, np.sign(row_counts))
        if not self._is_test_row[:, :-1].all():
            np.put_along_axis(self._is_test_row, splits.test.reshape(len(row_counts), -1), True, 1)
        return moments

    @property
    def unit_counts(self) -> np.ndarray:
        """The number of distinct units that were held out, (B, 1)."""
        is_test_unit = np.zeros(self._is_test_row.shape, bool)
        is_counted = self._is_test_row[:, :-1] & (self._weights > 0)
        np.put_along_axis(is_test_unit, np.where(is_counted, self._units, -1), True, 1)
        return is_test_unit[:, :-1].sum(1, keepdims=True)

    @property
    def variance(self) -> np.ndarray:
        """The variance of `losses.mean`, (B, M)."""
        return compute_variance_of_mean(np.stack([moment.mean for moment in self._moments]), self.unit_counts)
