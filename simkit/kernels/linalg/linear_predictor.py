"""Evaluate linear predictors from coefficients (B, S, 1 + p, M), intercept first."""

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.simd.vector import HAS_AVX512, LANES, broadcast, load_masked, store_masked, sum_lanes

_PANELS_PER_PASS = 2 if HAS_AVX512 else 1


@inline_kernel
def _get_row_index(rows: np.ndarray, t: int, size: int) -> np.uint64:
    """Return `rows[t]`, or `t` if `rows` is empty. Clip `t` below `size`, and map padding to row 0."""
    t = min(t, size - 1)
    return np.uint64(max(rows[np.uint64(t)], 0) if len(rows) else t)


@inline_kernel
def _predict_path(coef: np.ndarray, X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (T, M) from `coef` (1 + p, M), with one candidate in each lane.

    Four rows times _PANELS_PER_PASS panels fill eight registers, which hides the latency of each addition.
    """
    T, M = out.shape
    for t in range(0, T, 4):
        a, b, c, d = (
            _get_row_index(rows, t, T),
            _get_row_index(rows, t + 1, T),
            _get_row_index(rows, t + 2, T),
            _get_row_index(rows, t + 3, T),
        )
        for m in range(0, M, _PANELS_PER_PASS * LANES):
            k = m + LANES
            a0 = b0 = c0 = d0 = load_masked(coef, (0, m), M - m)
            a1 = b1 = c1 = d1 = load_masked(coef, (0, k), M - k)
            for j in range(X.shape[1]):
                u, v = load_masked(coef, (j + 1, m), M - m), load_masked(coef, (j + 1, k), M - k)
                a0, b0, c0, d0 = a0 + X[a, j] * u, b0 + X[b, j] * u, c0 + X[c, j] * u, d0 + X[d, j] * u
                a1, b1, c1, d1 = a1 + X[a, j] * v, b1 + X[b, j] * v, c1 + X[c, j] * v, d1 + X[d, j] * v
            first, second = (a0, b0, c0, d0), (a1, b1, c1, d1)
            for i in range(min(4, T - t)):
                store_masked(out, (t + i, m), M - m, first[i])
                if HAS_AVX512:  # otherwise the compiler removes the second panel
                    store_masked(out, (t + i, k), M - k, second[i])


@inline_kernel
def _predict_single_candidate(coef: np.ndarray, X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (T, 1) from `coef` (1 + p, 1), whose slopes are contiguous, with one column in each lane."""
    p = X.shape[1]
    for t in range(len(out)):
        i, products = _get_row_index(rows, t, len(out)), broadcast(0.0)
        for j in range(0, p, LANES):
            products += load_masked(X, (i, j), p - j) * load_masked(coef, (j + 1, 0), p - j)
        out[t, 0] = coef[0, 0] + sum_lanes(products)


@kernel
def _predict_fits(coef: np.ndarray, X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (B, S, T, M) at `rows` (B, S, T) of X, or at all rows of X if `rows` is (B, S, 0)."""
    for b in range(out.shape[0]):
        for s in range(out.shape[1]):
            if coef.shape[3] > 1:
                _predict_path(coef[b, s], X[b % len(X)], rows[b, s], out[b, s])
            else:
                _predict_single_candidate(coef[b, s], X[b % len(X)], rows[b, s], out[b, s])


def predict_rows(coef: np.ndarray, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return each fit's linear predictor (B, S, T, M) at its `rows` (B, S, T) of X (B, n, p)."""
    out = np.empty((*rows.shape, coef.shape[3]))
    _predict_fits(np.ascontiguousarray(coef), X, rows, out)
    return out


def predict_points(coef: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return each fit's linear predictor (B, S, N, M) at `points` (B or 1, N, p)."""
    out = np.empty((*coef.shape[:2], points.shape[1], coef.shape[3]))
    _predict_fits(np.ascontiguousarray(coef), points, np.empty((*coef.shape[:2], 0), np.int32), out)
    return out
