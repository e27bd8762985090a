"""The leave-one-out loss within each fit's own training rows, along a path of penalties.

It uses the formulas of leave_one_out.py, but stores no predictions and needs no copy of the training sets.
"""

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.gram import GramWorkspace, TrainingSets, list_distinct_training_rows
from simkit.kernels.linalg.single_matrix import compute_dot, fill_vector
from simkit.kernels.ridge.leave_one_out import FullFits, RowWorkspace, compute_path_forms, transform_rows
from simkit.kernels.ridge.path import factor_tridiagonal
from simkit.kernels.scoring.loss_sums import compute_loss
from simkit.kernels.simd.vector import LANES, load_masked, load_vector, store_vector, where


@inline_kernel
def _compute_dual_center(W: np.ndarray, counts: np.ndarray, training_size: int, out: np.ndarray) -> None:
    """Fill `out` (2, w) with the row weights v = sqrt(counts), and with W v / v'v."""
    fill_vector(out[0], 0.0)
    for i in range(len(counts)):
        out[0, i] = np.sqrt(counts[i])
    for j in range(len(counts)):
        out[1, j] = compute_dot(W[j], out[0], len(counts)) / training_size


@inline_kernel
def _transform_dual_rows(W: np.ndarray, order: int, center: np.ndarray, start: int, Z: np.ndarray) -> None:
    """Write z times the weight of each row from `start` on to Z. That factor unweights the errors."""
    for t in range(0, min(Z.shape[1], order - start), LANES):
        weights = load_vector(center, (0, start + t))
        for j in range(order):
            store_vector(Z, (j, t), weights * (load_vector(W, (j, start + t)) - weights * center[1, j]))


@kernel
def sum_left_out_losses(
    loss_kind: int,
    data: TrainingSets,
    factors: FullFits,
    row_lists: GramWorkspace,
    workspace: RowWorkspace,
    sums: np.ndarray,
) -> None:
    """Add to `sums` (F, padded M) each fit's loss at its training rows, or NaN where that is inaccurate.

    Each row is left out with all its copies. The `datasets` of `factors` are flat fit indices b * S + s.
    """
    X, y, test, train = data
    fits, bases, bands, means, shifts, min_pivots, _ = factors
    distinct_rows, counts, _, dual_center = row_lists
    recurrence, centered_rows, Z, residuals, copy_counts, _, rows = workspace
    p, M, is_dual = X.shape[2], min_pivots.shape[1], X.shape[1] <= X.shape[2]
    for f in range(len(fits)):
        b, s = divmod(fits[f], test.shape[1])
        distinct_count = list_distinct_training_rows(test[b, s], train[b, s], distinct_rows, counts)
        order, training_size = distinct_count if is_dual else p, 0
        for i in range(distinct_count):
            training_size += counts[i]
        factor_tridiagonal(bands[f], order, shifts, recurrence)
        if is_dual:
            _compute_dual_center(bases[f], counts[:order], training_size, dual_center)
        for start in range(0, distinct_count, len(rows)):
            count = min(len(rows), distinct_count - start)
            for t in range(len(rows)):
                rows[t] = -1
            for t in range(count):
                rows[t], copy_counts[t] = distinct_rows[start + t], counts[start + t]
                residuals[t] = y[b, rows[t]] - means[f, order]
            if is_dual:
                _transform_dual_rows(bases[f], order, dual_center, start, Z)
            else:
                padded_rows = rows[: count + -count % LANES]
                transform_rows(X[b], padded_rows, means[f], bases[f], np.bool_(False), centered_rows, Z)
            for m in range(0, M, LANES):
                total, min_pivot = load_vector(sums, (f, m)), load_masked(min_pivots, (f, m), M - m)
                for t in range(0, count, 2):
                    forms = compute_path_forms(Z, order, recurrence, t, m)
                    for a in range(2):
                        pivot, residual, row = forms[2 * a], forms[2 * a + 1], np.uintp(t + a)
                        if not is_dual:
                            pivot = 1 - copy_counts[row] * (1 / training_size + pivot)
                            residual = residuals[row] - residual
                        if t + a < count:
                            error = where(pivot > min_pivot, residual / pivot, np.nan)
                            total += copy_counts[row] * compute_loss(loss_kind, 0.0, error)
                store_vector(sums, (f, m), total)
