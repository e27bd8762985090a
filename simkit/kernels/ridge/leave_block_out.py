"""Leave out a block of rows, from the factors of the fit to all rows: the errors are inv(I - H) residuals.

H = U U' is their block of the hat matrix, with one row of U for each (see leave_one_out.py, also for the
dual). The lanes hold the penalties of a path or, at one penalty, fits, of which the smaller are padded with
zero rows.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.batched import accumulate_gram, clear_lower_triangle
from simkit.kernels.linalg.single_matrix import ZERO
from simkit.kernels.ridge.factorization import OFF_DIAGONAL, RIGHT_HAND_SIDE
from simkit.kernels.ridge.leave_one_out import FullFits, HeldOutSets, transform_rows
from simkit.kernels.ridge.path import MULTIPLIER, RECIPROCAL, SOLUTION, factor_tridiagonal
from simkit.kernels.simd.vector import (
    LANES,
    allocate_aligned,
    allocate_vectors,
    any_lane,
    broadcast,
    load_masked,
    load_vector,
    sqrt,
    store_masked,
    store_vector,
    view_vectors,
    where,
)

_PADDING_ROWS = 4  # after the largest block: the solution, and the rows that 4 x 4 blocks read beyond it
_SQRT_RECIPROCAL = RECIPROCAL  # the row of `recurrence` that `_rescale_recurrence` overwrites


class BlockSystem(NamedTuple):
    """The system (I - H) errors = residuals. The last axis of each array is LANES."""

    U: np.ndarray  # (t, w + 1, LANES), where t is the largest block size plus _PADDING_ROWS
    H: np.ndarray  # (t, t, LANES)
    targets: np.ndarray  # (t, LANES), y at the test rows, and then the predictions
    row_mask: np.ndarray  # (t, LANES), 0 at padding and otherwise 1
    errors: np.ndarray  # (t, LANES)


class BlockWorkspace(NamedTuple):
    system: BlockSystem
    recurrence: np.ndarray  # see path.py
    Z: np.ndarray  # (t // LANES + 2, w, LANES). Z[0] is the workspace of `transform_rows`.
    split_indices: np.ndarray  # (LANES,)
    rows: np.ndarray  # (LANES,)

    @classmethod
    def allocate(cls, w: int, shift_count: int, max_size: int) -> BlockWorkspace:
        t = max_size + _PADDING_ROWS
        system = BlockSystem(allocate_vectors(t, w + 1), allocate_vectors(t, t), *allocate_vectors(3, t))
        recurrence, Z = allocate_aligned(4, w, shift_count), allocate_vectors(t // LANES + 2, w)
        return cls(system, recurrence, Z, *np.empty((2, LANES), np.int64))


@inline_kernel
def _load_four(A: np.ndarray, i: int, j: int) -> tuple[Any, ...]:
    """Load the vectors `A[i : i + 4, j]`."""
    return (
        load_vector(A, (i, j, 0)),
        load_vector(A, (i + 1, j, 0)),
        load_vector(A, (i + 2, j, 0)),
        load_vector(A, (i + 3, j, 0)),
    )


@inline_kernel
def _add_multiples(sums: tuple[Any, ...], x: Any, vectors: tuple[Any, ...]) -> tuple[Any, ...]:
    return (
        sums[0] + x * vectors[0],
        sums[1] + x * vectors[1],
        sums[2] + x * vectors[2],
        sums[3] + x * vectors[3],
    )


@inline_kernel
def _store_four(A: np.ndarray, i: int, j: int, vectors: tuple[Any, ...]) -> None:
    store_vector(A, (i, j, 0), vectors[0])
    store_vector(A, (i + 1, j, 0), vectors[1])
    store_vector(A, (i + 2, j, 0), vectors[2])
    store_vector(A, (i + 3, j, 0), vectors[3])


@inline_kernel
def _predict_block(system: BlockSystem, size: int, n: int, p: int, y_mean: float, min_pivot: Any) -> bool:
    """Replace `system.targets` by predictions. If a pivot is at most `min_pivot`, write NaN and return True.

    Row `size` of U is the solution of the fit to all rows, so its products are the fitted values.
    """
    U, H, targets, row_mask, errors = system
    clear_lower_triangle(view_vectors(H), size + 1)
    accumulate_gram(view_vectors(U), size + 1, min(n, p), view_vectors(H))
    sign, intercept_leverage = (-1.0, 1 / n) if n > p else (1.0, 0.0)
    for a in range(size):
        mask = load_vector(row_mask, (a, 0))
        for b in range(a + 1):
            store_vector(H, (a, b, 0), sign * load_vector(H, (a, b, 0)) - intercept_leverage * mask)
        store_vector(H, (a, a, 0), load_vector(H, (a, a, 0)) + (broadcast(1.0) if n > p else 1 - mask))
        if n > p:
            centered_y = (load_vector(targets, (a, 0)) - y_mean) * mask
            store_vector(H, (size, a, 0), centered_y - load_vector(H, (size, a, 0)))
    for k in range(size):  # factor as L D L', with L' stored above the diagonal
        for a in range(k, size + 1, 4):
            column = _load_four(H, a, k)
            for j in range(k):
                column = _add_multiples(column, -load_vector(H, (j, k, 0)), _load_four(H, a, j))
            _store_four(H, a, k, column)
        pivot = load_vector(H, (k, k, 0))
        reciprocal = where(pivot > min_pivot, 1 / pivot, np.nan)
        for a in range(k + 1, size + 1):
            store_vector(H, (k, a, 0), load_vector(H, (a, k, 0)) * reciprocal)
    for k in range(size - 1, -1, -1):
        error = load_vector(H, (k, size, 0))
        for a in range(size - 1, k, -1):
            error -= load_vector(H, (k, a, 0)) * load_vector(errors, (a, 0))
        store_vector(errors, (k, 0), error)
        store_vector(targets, (k, 0), load_vector(targets, (k, 0)) - error)
    return any_lane(~(abs(load_vector(errors, (0, 0))) >= 0))


@kernel
def predict_blocks_for_one_penalty(
    data: HeldOutSets, full: FullFits, workspace: BlockWorkspace, out: np.ndarray
) -> bool:
    """Fill `out` (B, S, T, all candidates) for test sets of at least 2 rows. Return whether any is NaN.

    The lanes hold fits. T = I, so a row of U is z.
    """
    X, y, test, sizes = data
    datasets, bases, bands, centers, _, min_pivots, first_candidate = full
    system, _, Z, split_indices, rows = workspace
    n, p = X.shape[1:]
    U, order, has_nan = system.U, min(n, p), False
    for f in range(len(datasets)):
        b, count, size = datasets[f], 0, ZERO
        for s in range(test.shape[1]):
            # Collect fits until the lanes are full or the dataset ends.
            if sizes[b, s] > 1:
                split_indices[count], size = s, max(size, sizes[b, s])
                count += 1
            if count == 0 or (count < LANES and s + 1 < test.shape[1]):
                continue
            for a in range(size):
                for i in range(LANES):
                    row = rows[i] = test[b, split_indices[i], a] if i < count else -1
                    system.targets[a, i], system.row_mask[a, i] = y[b, row], row >= 0
                transform_rows(X[b], rows, centers[f], bases[f], np.bool_(True), Z[0], U[a])
            for j in range(order):
                store_vector(U, (size, j, 0), broadcast(bands[f, RIGHT_HAND_SIDE, j]))
            has_nan |= _predict_block(system, size, n, p, centers[f, order], broadcast(min_pivots[f, 0]))
            for i in range(count):
                for a in range(size):
                    out[b, split_indices[i], a, first_candidate] = system.targets[a, i]
            count, size = 0, ZERO
    return has_nan


@inline_kernel
def _rescale_recurrence(bands: np.ndarray, order: int, M: int, recurrence: np.ndarray) -> None:
    """Rescale `recurrence`, so that u[j] = z[j] / sqrt(D[j]) - multiplier[j] u[j - 1]."""
    for j in range(order):
        for m in range(0, M, LANES):
            scale = sqrt(load_vector(recurrence, (RECIPROCAL, j, m)))
            previous = load_vector(recurrence, (_SQRT_RECIPROCAL, j - 1, m)) if j else scale
            store_vector(recurrence, (MULTIPLIER, j, m), bands[OFF_DIAGONAL, j] * previous * scale)
            store_vector(recurrence, (SOLUTION, j, m), load_vector(recurrence, (SOLUTION, j, m)) / scale)
            store_vector(recurrence, (_SQRT_RECIPROCAL, j, m), scale)


@inline_kernel
def _fill_path_rows(
    Z: np.ndarray, size: int, order: int, recurrence: np.ndarray, m: int, U: np.ndarray
) -> None:
    """Write u = inv(L sqrt(D)) z to `U[:size]`, and the solution to `U[size]`, for panel m."""
    for a in range(0, size, 4):
        z, i = Z[1 + a // LANES], a % LANES
        u = broadcast(0.0), broadcast(0.0), broadcast(0.0), broadcast(0.0)
        for j in range(order):
            scale = load_vector(recurrence, (_SQRT_RECIPROCAL, j, m))
            scaled = z[j, i] * scale, z[j, i + 1] * scale, z[j, i + 2] * scale, z[j, i + 3] * scale
            u = _add_multiples(scaled, -load_vector(recurrence, (MULTIPLIER, j, m)), u)
            _store_four(U, a, j, u)
    for j in range(order):
        store_vector(U, (size, j, 0), load_vector(recurrence, (SOLUTION, j, m)))


@kernel
def predict_blocks_for_path(
    data: HeldOutSets, full: FullFits, workspace: BlockWorkspace, out: np.ndarray
) -> bool:
    """Fill `out` like `predict_blocks_for_one_penalty`, with penalties in the lanes."""
    X, y, test, sizes = data
    datasets, bases, bands, centers, shifts, min_pivots, first_candidate = full
    system, recurrence, Z, _, rows = workspace
    n, p, M = X.shape[1], X.shape[2], min_pivots.shape[1]
    order, has_nan = min(n, p), False
    for f in range(len(datasets)):
        b = datasets[f]
        factor_tridiagonal(bands[f], order, shifts, recurrence)
        _rescale_recurrence(bands[f], order, M, recurrence)
        for s in range(test.shape[1]):
            size = sizes[b, s]
            if size < 2:
                continue
            for start in range(0, size, LANES):
                for i in range(LANES):
                    rows[i] = test[b, s, start + i] if start + i < size else -1
                transform_rows(X[b], rows, centers[f], bases[f], M == 1, Z[0], Z[1 + start // LANES])
            for m in range(0, M, LANES):
                _fill_path_rows(Z, size, order, recurrence, m, system.U)
                for a in range(size):
                    store_vector(system.targets, (a, 0), broadcast(y[b, test[b, s, a]]))
                    store_vector(system.row_mask, (a, 0), broadcast(1.0))
                min_pivot = load_masked(min_pivots, (f, m), M - m)
                has_nan |= _predict_block(system, size, n, p, centers[f, order], min_pivot)
                for a in range(size):
                    predictions = load_vector(system.targets, (a, 0))
                    store_masked(out, (b, s, a, first_candidate + m), M - m, predictions)
    return has_nan
