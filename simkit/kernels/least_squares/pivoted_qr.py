"""Least squares of any shape and rank, one fit at a time, by Gram-Schmidt with column pivoting.

Modified Gram-Schmidt on [X, y] is backward stable, like Householder QR (Bjorck and Paige, 1992). Each column
is compared with its own rounding error, so the rank does not depend on units. The lanes hold columns.
"""

from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.simd.vector import (
    LANES,
    broadcast,
    load_masked,
    load_vector,
    maximum,
    store_vector,
    sum_lanes,
    where,
)

_EPSILON = 2.0**-52
_BLOCK_ROWS = 16
# The rows of `Workspace.statistics`. _NOISE is the squared norm below which a column is rounding error.
_MEAN, _SCALE, _NOISE, _SQUARES = range(4)


class Workspace(NamedTuple):
    """`width` is p + 1, or d + 1 if a basis is requested.

    Rows of A, `statistics` and R are padded to LANES.
    """

    A: np.ndarray  # (m, width). Unused for a basis, which is computed in its own rows of Z.
    statistics: np.ndarray  # (4, width)
    Q: np.ndarray  # (1, m), or (max_rank, m) for a basis
    R: np.ndarray  # (max_rank, width), or (max_rank, width + max_rank) for a basis
    pivots: np.ndarray  # (max_rank,)


class Results(NamedTuple):
    """Unless `Z` is empty, it and `transform` get the basis of cholesky_qr.py without the intercept."""

    held_out: np.ndarray  # (F, T)
    coef: np.ndarray  # (F, 1 + p)
    ranks: np.ndarray  # (F,), without the intercept
    Z: np.ndarray
    transform: np.ndarray  # (F, 1 + p, d), zero on entry


@inline_kernel
def _standardize_columns(A: np.ndarray, m: int, p: int, intercept: bool, statistics: np.ndarray) -> None:
    """Center and scale the columns of `A[:m]`, and fill their `statistics`."""
    row_weight = intercept / m
    for j in range(0, A.shape[1], LANES):
        mean = mean_correction = scale = squares = broadcast(0.0)
        for i in range(m):
            mean += row_weight * load_vector(A, (i, j))
        for i in range(m):
            deviation = load_vector(A, (i, j)) - mean
            mean_correction += row_weight * deviation
            scale = maximum(scale, abs(deviation))
        scale = where(scale > 1e-300, scale, 1.0)
        reciprocal = 1.0 / scale
        for i in range(m):
            value = (load_vector(A, (i, j)) - mean - mean_correction) * reciprocal
            squares += value * value
            store_vector(A, (i, j), value)
        offset = mean * reciprocal
        store_vector(statistics, (_MEAN, j), mean + mean_correction)
        store_vector(statistics, (_SCALE, j), scale)
        store_vector(statistics, (_SQUARES, j), squares)
        store_vector(
            statistics, (_NOISE, j), (4 * _EPSILON) ** 2 * ((m + p) ** 2 * squares + m * offset * offset)
        )


@inline_kernel
def _factor_with_pivoting(
    A: np.ndarray,
    m: int,
    p: int,
    max_rank: int,
    statistics: np.ndarray,
    Q: np.ndarray,
    R: np.ndarray,
    pivots: np.ndarray,
) -> int:
    """Factor A = Q.T R + remainder, leave the remainder in A, and return the rank.

    A `Q` with one row stores only the last direction.
    """
    for rank in range(max_rank):
        max_ratio, pivot = 1.0, -1
        for j in range(p):
            if statistics[_SQUARES, j] > max_ratio * statistics[_NOISE, j]:
                max_ratio, pivot = statistics[_SQUARES, j] / statistics[_NOISE, j], j
        if pivot < 0:
            return rank
        pivots[rank], k = pivot, min(rank, len(Q) - 1)
        reciprocal = 1 / np.sqrt(statistics[_SQUARES, pivot])
        for i in range(m):
            Q[k, i] = A[i, pivot] * reciprocal
        for j in range(0, R.shape[1], LANES):
            store_vector(R, (rank, j), broadcast(0.0))
            if j < A.shape[1]:
                store_vector(statistics, (_SQUARES, j), broadcast(0.0))
        # A block of rows stays in the cache from one panel to the next.
        for start in range(0, m, _BLOCK_ROWS):
            for j in range(0, A.shape[1], LANES):
                projection = broadcast(0.0)
                for i in range(start, min(start + _BLOCK_ROWS, m)):
                    projection += Q[k, i] * load_vector(A, (i, j))
                store_vector(R, (rank, j), load_vector(R, (rank, j)) + projection)
        for start in range(0, m, _BLOCK_ROWS):
            for j in range(0, A.shape[1], LANES):
                projection, squares = load_vector(R, (rank, j)), broadcast(0.0)
                for i in range(start, min(start + _BLOCK_ROWS, m)):
                    value = load_vector(A, (i, j)) - Q[k, i] * projection
                    squares += value * value
                    store_vector(A, (i, j), value)
                store_vector(statistics, (_SQUARES, j), load_vector(statistics, (_SQUARES, j)) + squares)
        for earlier in range(rank):
            R[rank, pivots[earlier]] = 0.0
        statistics[_NOISE, pivot] = np.inf
    return max_rank


@inline_kernel
def _subtract_row(R: np.ndarray, target: int, source: int, multiple: float) -> None:
    for j in range(0, R.shape[1], LANES):
        store_vector(R, (target, j), load_vector(R, (target, j)) - multiple * load_vector(R, (source, j)))


@inline_kernel
def _scale_row(R: np.ndarray, target: int, multiple: float) -> None:
    for j in range(0, R.shape[1], LANES):
        store_vector(R, (target, j), multiple * load_vector(R, (target, j)))


@inline_kernel
def _compute_row_dot(R: np.ndarray, a: int, b: int, p: int) -> float:
    products = broadcast(0.0)
    for j in range(0, p, LANES):
        products += load_masked(R, (a, j), p - j) * load_masked(R, (b, j), p - j)
    return sum_lanes(products)


@inline_kernel
def _orthonormalize_rows(
    R: np.ndarray, rank: int, p: int, pivots: np.ndarray, statistics: np.ndarray
) -> None:
    """Apply row operations to R = [C, b], in the original units, until C has orthonormal rows.

    The minimum-norm solution is then C.T b, for each right-hand side b.
    """
    for k in range(rank - 1, -1, -1):
        _scale_row(R, k, 1 / R[k, pivots[k]])
        R[k, pivots[k]] = 1.0
        for above in range(k):
            _subtract_row(R, above, k, R[above, pivots[k]])
    for k in range(rank):
        reciprocal = 1 / statistics[_SCALE, pivots[k]]
        _scale_row(R, k, reciprocal)
        for j in range(p + 1):
            # Rounding error must not couple a small-scale column to dependent large-scale columns.
            is_noise = j < p and j != pivots[k] and abs(R[k, j]) < 64 * _EPSILON * reciprocal
            R[k, j] = 0.0 if is_noise else R[k, j] * statistics[_SCALE, j]
        for _ in range(2 if rank < p else 0):
            old_squared_norm = _compute_row_dot(R, k, k, p)
            for above in range(k):
                _subtract_row(R, k, above, _compute_row_dot(R, k, above, p))
            new_squared_norm = _compute_row_dot(R, k, k, p)
            _scale_row(R, k, 1 / np.sqrt(new_squared_norm))
            if new_squared_norm > 0.01 * old_squared_norm:
                break


@kernel
def fit_pivoted_qr(
    X: np.ndarray,
    y: np.ndarray,
    intercept: bool,
    datasets: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    workspace: Workspace,
    results: Results,
) -> None:
    """Fit each f to the rows `train[f]` of dataset `datasets[f]`, and predict the rows `test[f]`."""
    n, p = X.shape[1:]
    _, statistics, Q, R, pivots = workspace
    held_out, coef, ranks, Z, transform = results
    for f in range(len(datasets)):
        b, m = datasets[f], 0
        A = Z[b * (n + 1) + 1 : (b + 1) * (n + 1)] if len(Z) else workspace.A
        while m < train.shape[1] and train[f, m] >= 0:
            for j in range(0, A.shape[1], LANES):
                store_vector(A, (m, j), load_masked(X, (b, train[f, m], j), p - j))
            A[m, p] = y[b, train[f, m]]
            m += 1
        _standardize_columns(A, m, p, intercept, statistics)
        rank = ranks[f] = _factor_with_pivoting(A, m, p, min(m - intercept, p), statistics, Q, R, pivots)
        for k in range(rank if len(Z) else 0):
            R[k, p + 1 + k] = 1.0
        _orthonormalize_rows(R, rank, p, pivots, statistics)
        coef[f, 0] = statistics[_MEAN, p]
        for j in range(p):
            slope = 0.0
            for k in range(rank):
                slope += R[k, j] * R[k, p]
            coef[f, 1 + j] = slope
            coef[f, 0] -= slope * statistics[_MEAN, j]
        for t in range(test.shape[1]):
            products = broadcast(0.0)
            for j in range(0, p, LANES):
                x = load_masked(X, (b, max(test[f, t], 0), j), p - j) - load_vector(statistics, (_MEAN, j))
                products += x * load_masked(coef, (f, 1 + j), p - j)
            held_out[f, t] = statistics[_MEAN, p] + sum_lanes(products)
        if len(Z):
            for i in range(n):
                residual = A[i, p] * statistics[_SCALE, p]
                for k in range(A.shape[1]):
                    A[i, k] = Q[k, i] if k < rank else 0.0
                A[i, transform.shape[2]] = residual
            for j in range(p):
                for k in range(rank):
                    if R[k, j] != 0:
                        for c in range(rank):
                            transform[f, 1 + j, c] += R[k, j] * R[k, p + 1 + c]
                for c in range(rank):
                    transform[f, 0, c] -= statistics[_MEAN, j] * transform[f, 1 + j, c]
