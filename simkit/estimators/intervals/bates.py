"""The nested cross-validation interval of Bates, Hastie and Tibshirani (2023)."""

from dataclasses import field

import numpy as np

from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.estimators.base import MAX_REPEATS, Estimate, Problem, RunningMean
from simkit.estimators.cross_validation import KFold
from simkit.estimators.held_out_losses import (
    HeldOutMoments,
    compute_split_risk,
    compute_variance_of_mean,
    iter_kernel_inputs,
)
from simkit.estimators.intervals.base import IntervalEstimator, compute_variance_dof, is_error_rate
from simkit.estimators.sampling_units import count_units
from simkit.exceptions import SettingError
from simkit.kernels.scoring.unit_losses import accumulate_pair_losses, list_pairs
from simkit.utils.chunking import iter_slices

_MAX_FOLD_COUNT = 1000
_MAX_CHUNK_ELEMENTS = 2**20


@component
class BatesInterval(IntervalEstimator):
    """An interval from the mean squared error of cross-validation, estimated by an outer cross-validation.

    For each fold, e_in are the losses of cross-validation on the other folds, and e_out those on the fold.
    With a = (mean e_in - mean e_out)^2 and b the variance of mean e_out, the squared standard error is
    (k - 1)/k (mean a - mean b), clipped between the naive one and k times it. With cv the estimate of
    `KFold`, the center is mean e_in - (1 + (k - 2)/k) (mean e_in - cv). The zero-one loss uses the arcsine
    scale.

    Its target is the risk of the model fitted to these rows. It takes k (k + 1)/2 fits for each repeat.
    With groups, variances are taken over groups.

    Parameters
    ----------
    k, repeats, ignore_groups
        As in `KFold`.
    level : float
        The nominal coverage probability.

    Examples
    --------
    >>> BatesInterval(repeats=50, level=0.9)
    BatesInterval(k=10, repeats=50, level=0.9)
    """

    k: int = 10
    repeats: int = 200
    level: float = 0.95
    ignore_groups: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self._validate_number("k", 3, _MAX_FOLD_COUNT, integer=True)
        self._validate_number("repeats", 1, MAX_REPEATS, integer=True)
        super().__post_init__()

    @property
    def _resampling(self) -> KFold:
        return KFold(self.k, self.repeats, ignore_groups=self.ignore_groups)

    def check(self, problem: Problem) -> None:
        problem.require_row_losses(self)
        batch = problem.batch[:1]
        if (unit_count := count_units(batch, self.ignore_groups).item()) < 2 * self.k:
            noun = "rows" if unit_count == batch.n else "groups"
            raise SettingError(
                f"{self} needs at least {2 * self.k} {noun}, two for each fold; got {unit_count}. "
                "Lower k or use CorrectedT()."
            )
        fold_labels = next(self._resampling.iter_fold_labels(batch))[:, 0]
        two_largest_folds = np.bincount(fold_labels[0]).argsort()[-2:]
        inner_split = Splits.from_folds(np.isin(fold_labels, two_largest_folds) - 1, 1)
        problem.with_batch(batch).check_training(inner_split, self)

    def estimate(self, problem: Problem) -> Estimate:
        batch, k = problem.batch, self.k
        outer = HeldOutMoments(problem, self.ignore_groups)
        e_in, a_minus_b = RunningMean(problem), RunningMean(problem)
        repeats_per_chunk = _MAX_CHUNK_ELEMENTS // (len(batch) * k * problem.n_candidates)
        for fold_labels in self._resampling.iter_fold_labels(batch):
            for repeats in iter_slices(fold_labels.shape[1], repeats_per_chunk):
                folds = Splits.from_folds(fold_labels[:, repeats], k)
                moments = outer.add_splits(folds)
                fold_unit_counts, fold_sizes, _, e_out_sums = moments[:4]
                e_in_sums = self._sum_inner_losses(problem, folds, fold_sizes[..., 0].astype(np.int64))
                a = (e_in_sums / (batch.n - fold_sizes) - e_out_sums / fold_sizes) ** 2
                b = compute_variance_of_mean(moments, fold_unit_counts)
                e_in.add_sums(e_in_sums, batch.n - fold_sizes[..., 0])
                a_minus_b.add_sums(a - b, np.ones(a.shape[:2]))
        cv, naive_variance, unit_counts = outer.losses.mean, outer.variance, outer.unit_counts
        variance = np.clip((k - 1) / k * a_minus_b.mean, naive_variance, k * naive_variance)
        center = e_in.mean - (1 + (k - 2) / k) * (e_in.mean - cv)
        estimate = Estimate(center, split_risk=compute_split_risk(problem, self._resampling.splits(batch)))
        z = self.compute_critical_value(compute_variance_dof(batch, unit_counts, self.ignore_groups))
        if not is_error_rate(problem.loss):
            return self.attach_symmetric_bounds(problem, estimate, z * np.sqrt(variance), unit_counts)
        # By the delta method, var(arcsin(sqrt(p))) = var(p)/(4 p (1 - p)).
        angle = np.arcsin(np.sqrt(np.clip(center, 0, 1)))
        half_width = z * np.sqrt(variance / np.where(naive_variance > 0, 4 * cv * (1 - cv), 1))
        lower, upper = (np.sin(np.clip(angle + sign * half_width, 0, np.pi / 2)) ** 2 for sign in (-1, 1))
        return self.attach_bounds(problem, estimate, lower, upper, unit_counts)

    def describe_method(self, problem: Problem) -> str:
        scale = ", on the arcsine scale" if is_error_rate(problem.loss) else ""
        return (
            f"from the error of cross-validation within each fold's training rows{scale} (Bates, Hastie and "
            "Tibshirani). The center is extrapolated to all rows."
        )

    def _sum_inner_losses(self, problem: Problem, folds: Splits, fold_sizes: np.ndarray) -> np.ndarray:
        """Sum e_in for each outer fold, (B, S, M), given `fold_sizes` (B, S).

        The fit without folds i and j is an inner fit of both, so each pair i < j is fitted once.
        """
        B, S, T = folds.test.shape
        y = problem.batch.y
        pairs_in_repeat = np.stack(np.triu_indices(self.k, 1), 1)
        pair_count = S // self.k * len(pairs_in_repeat)
        max_test_size = min(2 * T, int(np.sort(fold_sizes.reshape(-1, self.k))[:, -2:].sum(1).max()))
        sums = np.zeros((B, S, problem.n_candidates))
        for block in iter_slices(pair_count, _MAX_CHUNK_ELEMENTS // (B * max_test_size)):
            repeat, pair_index = np.divmod(np.arange(block.start, block.stop), len(pairs_in_repeat))
            pairs = self.k * repeat[:, None] + pairs_in_repeat[pair_index]
            test = np.empty((B, len(pairs), max_test_size), np.int32)
            list_pairs(folds.test, fold_sizes, pairs, test)
            for chunk, loss_code, values in iter_kernel_inputs(problem, [Splits(test)]):
                accumulate_pair_losses(loss_code, y, chunk.test, values, fold_sizes, pairs, sums)
                pairs = pairs[len(chunk) :]
        return sums
