"""Leave-one-out from the factors of the fit to all rows: a prediction is y - residual / (1 - leverage).

With z = W (x - mean), the leverage is 1/n + z' inv(T + shift I) z. In the dual, x is the unit vector of the
row, and the same two forms give the residual and 1 - leverage, each divided by alpha.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.single_matrix import ZERO, multiply_strip
from simkit.kernels.ridge.path import MULTIPLIER, RECIPROCAL, SOLUTION, factor_tridiagonal
from simkit.kernels.simd.transpose import load_transposed_block
from simkit.kernels.simd.vector import (
    LANES,
    REGISTER_LANES,
    allocate_aligned,
    any_lane,
    broadcast,
    extract_lane,
    load_masked,
    load_vector,
    store_masked,
    store_vector,
    where,
)

_BLOCK_ROWS = 4 * LANES


class HeldOutSets(NamedTuple):
    X: np.ndarray  # (B, n, p)
    y: np.ndarray  # (B, n)
    test: np.ndarray  # (B, S, T)
    sizes: np.ndarray  # (B, S), the size of each test set, or 0 to skip the fit


class FullFits(NamedTuple):
    """The factors (see factorization.py) of the fits to all rows of F datasets, at M consecutive penalties.

    M = 1 means a Cholesky factorization, whose W is triangular.
    """

    datasets: np.ndarray  # (F,)
    bases: np.ndarray  # (F, w, w)
    bands: np.ndarray  # (F, 3, w)
    centers: np.ndarray  # (F, w), the means of [X, y], or W 1/n in the dual
    shifts: np.ndarray  # (padded M,)
    min_pivots: np.ndarray  # (F, M), a prediction is NaN unless 1 - leverage exceeds this
    first_candidate: int  # the index of the first penalty on the last axis of the output


class RowWorkspace(NamedTuple):
    """A block of fits that each hold out one row."""

    recurrence: np.ndarray  # see path.py
    centered_rows: np.ndarray  # (w, _BLOCK_ROWS)
    Z: np.ndarray  # (w, _BLOCK_ROWS)
    targets: np.ndarray  # (_BLOCK_ROWS,), like the remaining fields
    copy_counts: np.ndarray
    split_indices: np.ndarray
    rows: np.ndarray

    @classmethod
    def allocate(cls, w: int, shift_count: int) -> RowWorkspace:
        centered_rows, Z = allocate_aligned(2, w, _BLOCK_ROWS)
        targets, copy_counts = np.zeros((2, _BLOCK_ROWS))
        split_indices, rows = np.empty((2, _BLOCK_ROWS), np.int64)
        recurrence = allocate_aligned(4, w, shift_count)
        return cls(recurrence, centered_rows, Z, targets, copy_counts, split_indices, rows)


@inline_kernel
def transform_rows(
    X: np.ndarray,
    rows: np.ndarray,
    center: np.ndarray,
    W: np.ndarray,
    is_triangular: bool,
    centered_rows: np.ndarray,
    Z: np.ndarray,
) -> None:
    """Write the z of `rows[t]` to column t of Z, or zeros if that entry is padding.

    `centered_rows` is a workspace with the shape of Z. In the dual, `center` is W 1/n.
    """
    n, p = X.shape
    if n <= p:
        for t in range(len(rows)):
            for j in range(n):
                Z[j, t] = W[j, np.uintp(rows[t])] - center[j] if rows[t] >= 0 else 0.0
        return
    for t in range(0, len(rows), LANES):
        for j in range(0, p, LANES):
            for a in range(LANES):
                i = rows[t + a]
                store_vector(
                    Z,
                    (a, t),
                    load_masked(X, (i, j), p - j) - load_vector(center, (j,)) if i >= 0 else broadcast(0.0),
                )
            columns = load_transposed_block(Z, ZERO, t)
            for a in range(LANES):
                store_vector(centered_rows, (j + a, t), columns[a])
        for j in range(0, p, REGISTER_LANES):
            stop = min(j + REGISTER_LANES, p) if is_triangular else p
            transformed = multiply_strip(W.T, j, centered_rows, t, ZERO, stop)
            for a in range(REGISTER_LANES):
                store_vector(Z, (j + a, t), transformed[a])


@inline_kernel
def compute_path_forms(Z: np.ndarray, order: int, recurrence: np.ndarray, t: int, m: int) -> tuple[Any, ...]:
    """Return z' inv(T + shift I) z and z' solution, for `Z[:, t : t + 2]` and the penalties from m on.

    Two rows hide the latency of the recurrence, and their six vectors fit in AVX2's registers.
    """
    u0 = u1 = h0 = h1 = f0 = f1 = broadcast(0.0)
    t = max(t, 0)
    for j in range(order):
        multiplier = load_vector(recurrence, (MULTIPLIER, j, m))
        u0, u1 = Z[j, t] - multiplier * u0, Z[j, t + 1] - multiplier * u1
        solution = load_vector(recurrence, (SOLUTION, j, m))
        f0, f1 = f0 + u0 * solution, f1 + u1 * solution
        reciprocal = load_vector(recurrence, (RECIPROCAL, j, m))
        h0, h1 = h0 + u0 * reciprocal * u0, h1 + u1 * reciprocal * u1
    return h0, f0, h1, f1


@inline_kernel
def _compute_row_forms(Z: np.ndarray, order: int, recurrence: np.ndarray, t: int) -> tuple[Any, Any]:
    """Return z'z and z' solution for `Z[:, t : t + LANES]`, at one penalty, where T + shift I = I."""
    quadratic_form = fitted = broadcast(0.0)
    for j in range(order):
        z = load_vector(Z, (j, t))
        quadratic_form, fitted = quadratic_form + z * z, fitted + z * recurrence[SOLUTION, j, 0]
    return quadratic_form, fitted


@inline_kernel
def _predict_left_out(
    quadratic_form: Any,
    fitted: Any,
    target: Any,
    copy_count: Any,
    y_mean: float,
    intercept_leverage: float,
    min_pivot: Any,
) -> Any:
    """Return y - residual / (1 - leverage), or NaN. `intercept_leverage` is 1 / n, or 0 in the dual."""
    pivot, residual = quadratic_form, fitted
    if intercept_leverage:
        pivot, residual = 1 - copy_count * (intercept_leverage + quadratic_form), target - y_mean - fitted
    return where(pivot > min_pivot, target - residual / pivot, np.nan)


@inline_kernel
def _predict_path_rows(
    workspace: RowWorkspace,
    count: int,
    order: int,
    y_mean: float,
    intercept_leverage: float,
    min_pivots: np.ndarray,
    first_candidate: int,
    out: np.ndarray,
) -> bool:
    """Write `count` rows of `workspace` to `out[:, 0]` (S, all candidates), with penalties in the lanes.

    Return False only if no prediction is NaN.
    """
    recurrence, _, Z, targets, copy_counts, split_indices, _ = workspace
    M, checksum = len(min_pivots), broadcast(0.0)
    for m in range(0, M, LANES):
        min_pivot = load_masked(min_pivots, (m,), M - m)
        for t in range(0, count, 2):
            forms = compute_path_forms(Z, order, recurrence, t, m)
            for a in range(2):
                if t + a < count:
                    i = np.uintp(t + a)
                    target, copy_count = broadcast(targets[i]), broadcast(copy_counts[i])
                    predictions = _predict_left_out(
                        forms[2 * a],
                        forms[2 * a + 1],
                        target,
                        copy_count,
                        y_mean,
                        intercept_leverage,
                        min_pivot,
                    )
                    store_masked(out, (split_indices[i], 0, first_candidate + m), M - m, predictions)
                    checksum += predictions
    return any_lane(~(checksum == checksum))


@kernel
def predict_left_out_rows(
    data: HeldOutSets, full: FullFits, workspace: RowWorkspace, out: np.ndarray
) -> bool:
    """Fill `out` (B, S, T, all candidates) for test sets of one distinct row. Return whether any is NaN.

    The number of copies multiplies the leverage. In the dual it must be 1.
    """
    X, y, test, sizes = data
    datasets, bases, bands, centers, shifts, min_pivots, first_candidate = full
    recurrence, centered_rows, Z, targets, copy_counts, split_indices, rows = workspace
    n, p, M = X.shape[1], X.shape[2], min_pivots.shape[1]
    order, has_nan = min(n, p), False
    for f in range(len(datasets)):
        b, count = datasets[f], 0
        y_mean, intercept_leverage = (centers[f, p], 1 / n) if n > p else (0.0, 0.0)
        factor_tridiagonal(bands[f], order, shifts, recurrence)
        for s in range(test.shape[1]):
            # Collect fits until the block is full or the dataset ends.
            if sizes[b, s]:
                split_indices[count], rows[count] = s, test[b, s, 0]
                targets[count], copy_counts[count] = y[b, rows[count]], sizes[b, s]
                count += 1
            if count == 0 or (count < _BLOCK_ROWS and s + 1 < test.shape[1]):
                continue
            for t in range(count, _BLOCK_ROWS):
                rows[t] = -1
            transform_rows(
                X[b], rows[: count + -count % LANES], centers[f], bases[f], M == 1, centered_rows, Z
            )
            if M == 1:  # the lanes hold rows
                min_pivot = broadcast(min_pivots[f, 0])
                for t in range(0, count, LANES):
                    quadratic_form, fitted = _compute_row_forms(Z, order, recurrence, t)
                    target, copy_count = load_vector(targets, (t,)), load_vector(copy_counts, (t,))
                    predictions = _predict_left_out(
                        quadratic_form, fitted, target, copy_count, y_mean, intercept_leverage, min_pivot
                    )
                    for lane in range(min(LANES, count - t)):
                        out[b, split_indices[t + lane], 0, first_candidate] = extract_lane(predictions, lane)
                        has_nan |= np.isnan(extract_lane(predictions, lane))
            else:
                has_nan |= _predict_path_rows(
                    workspace,
                    count,
                    order,
                    y_mean,
                    intercept_leverage,
                    min_pivots[f],
                    first_candidate,
                    out[b],
                )
            for t in range(count if out.shape[2] > 1 else 0):
                split = split_indices[t]
                for copy in range(1, sizes[b, split]):
                    for m in range(0, M, LANES):
                        predictions = load_masked(out, (b, split, 0, first_candidate + m), M - m)
                        store_masked(out, (b, split, copy, first_candidate + m), M - m, predictions)
            count = 0
    return has_nan
