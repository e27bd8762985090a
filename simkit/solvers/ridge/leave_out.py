"""Predict small test sets of ridge regression from the fit to all rows and its hat matrix."""

from functools import partial

import numpy as np

from simkit.core.batch import Batch
from simkit.kernels.ridge.leave_block_out import (
    BlockWorkspace,
    predict_blocks_for_one_penalty,
    predict_blocks_for_path,
)
from simkit.kernels.ridge.leave_one_out import FullFits, HeldOutSets, RowWorkspace, predict_left_out_rows
from simkit.kernels.sampling.row_indices import count_copies
from simkit.kernels.simd.vector import LANES
from simkit.solvers.gram import make_full_training_split
from simkit.solvers.ridge import svd
from simkit.solvers.ridge.gram import (
    MAX_CONDITION_NUMBER,
    Factors,
    Paths,
    find_flagged_rows,
    is_dual,
    should_tridiagonalize,
    solve_paths,
)

# On tall data, one SVD for the path is faster than more than _MAX_PASSES Cholesky passes over the rows.
_MIN_TALL_ROWS, _MAX_PASSES = 1000, 8


def should_downdate(batch: Batch, alphas: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return, for each test set size in `sizes`, whether a downdate is faster than solving a new system."""
    r, t = min(batch.n, batch.p), np.arange(sizes.max(initial=0) + 1.0)
    if should_tridiagonalize(batch, alphas):  # the cost models are fitted to timings
        panel_count = -(-len(alphas) // LANES)
        downdate_nanoseconds = panel_count * (t * r * (t + 8) / 8 + 3.5 * t**2)
        solve_nanoseconds = r**3 / 10 + 70 * r + panel_count * r * (r / 4 + 8)
        is_faster = downdate_nanoseconds < solve_nanoseconds
    else:
        is_faster = t <= 15 + r / 2
    return (is_faster & (t > 0) & (2 * t <= batch.n) | (t == 1))[sizes]


def predict_by_downdating(
    batch: Batch,
    alphas: np.ndarray,
    full_paths: list[Paths],
    test: np.ndarray,
    sizes: np.ndarray,
    out: np.ndarray,
) -> bool:
    """Fill `out` (B, S, T, M) for the fits whose `sizes` (B, S) are positive, with NaN where inaccurate.

    Return False only if there is no such NaN. Penalties at which the tridiagonal system is ill-conditioned
    use a Cholesky factorization or, if that fails too, an SVD.
    """
    has_nan, predict_from_factors = False, partial(_predict_from_factors, batch, test, sizes, out)
    for paths in full_paths:
        for factors in paths.factors:
            has_nan |= predict_from_factors(paths.fits, factors)
        is_ill_conditioned = paths.is_ill_conditioned
        if should_tridiagonalize(batch, alphas):
            is_retried = ~(paths.factors[0].conditions <= MAX_CONDITION_NUMBER) & ~is_ill_conditioned
            if batch.n > _MIN_TALL_ROWS:  # one SVD serves all penalties of a fit
                uses_svd = is_ill_conditioned.any(1) | (is_retried.sum(1) > _MAX_PASSES)
                is_ill_conditioned = is_ill_conditioned | is_retried & uses_svd[:, None]
                is_retried &= ~is_ill_conditioned
            for m in find_flagged_rows(is_retried.T):
                datasets, full_split = paths.fits[is_retried[:, m]], make_full_training_split(batch)
                for retried in solve_paths(batch, full_split, datasets, alphas[m : m + 1]):
                    predict_from_factors(retried.fits, retried.factors[0]._replace(first_candidate=int(m)))
        for f in find_flagged_rows(is_ill_conditioned):
            b = paths.fits[f]
            if len(single_row_splits := np.flatnonzero(sizes[b] == 1)):
                predictions = svd.predict_leave_one_out(batch, b, test[b, single_row_splits, 0], alphas)
                out[b, single_row_splits, 0] = np.where(
                    is_ill_conditioned[f], predictions, out[b, single_row_splits, 0]
                )
    return has_nan


def _predict_from_factors(
    batch: Batch, test: np.ndarray, sizes: np.ndarray, out: np.ndarray, datasets: np.ndarray, factors: Factors
) -> bool:
    """Predict test sets of one distinct row by leverages, and the others as blocks.

    Return whether any is NaN.
    """
    row_sizes = np.where(sizes == 1, sizes, 0)
    if batch.rows is not None and not is_dual(batch):  # a bootstrap sample may hold copies of one row
        count_copies(test, batch.rows, sizes, row_sizes)
    block_sizes = sizes - row_sizes
    full = make_full_fits(batch, datasets, factors)
    w, shift_count, has_nan = full.bases.shape[1], len(full.shifts), False
    if row_sizes[datasets].any():
        data = HeldOutSets(batch.X, batch.y, test, row_sizes)
        has_nan |= predict_left_out_rows(data, full, RowWorkspace.allocate(w, shift_count), out)
    if (max_size := block_sizes[datasets].max()) > 1:
        data = HeldOutSets(batch.X, batch.y, test, block_sizes)
        predict = predict_blocks_for_one_penalty if full.min_pivots.shape[1] == 1 else predict_blocks_for_path
        has_nan |= predict(data, full, BlockWorkspace.allocate(w, shift_count, max_size), out)
    return has_nan


def make_full_fits(batch: Batch, datasets: np.ndarray, factors: Factors) -> FullFits:
    """Convert `factors` to the argument of the leave-out kernels, with the limits on their pivots."""
    bases, bands, centers, shifts, conditions, first_candidate = factors
    if is_dual(batch):  # 1 - leverage is computed directly, without cancellation
        with np.errstate(invalid="ignore", over="ignore"):
            centers = bases[:, :, : batch.n].mean(2)
        min_pivots = np.zeros(conditions.shape)
    else:  # errors grow as condition / (1 - leverage)
        min_pivots = np.maximum(conditions, 10) / (10 * MAX_CONDITION_NUMBER)
    min_pivots[~(conditions <= MAX_CONDITION_NUMBER)] = np.inf
    return FullFits(datasets, bases, bands, centers, shifts, min_pivots, first_candidate)
