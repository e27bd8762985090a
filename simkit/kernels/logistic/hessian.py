"""The Hessian of the penalized log loss, H = Z' diag(weights) Z + alpha diag(0, 1, ..., 1), and its inverse.

A `factor` represents H^-1 = W' diag(scale) W, for a unit lower triangular W. It is (C + 1, 2 C + 3 LANES),
where C is q rounded up to LANES. Its first q rows are [U | W], the result of Gaussian elimination on [H | I],
and its last row is scale = 1 / diag(U).
"""

import numpy as np

from simkit.kernels.compiler import inline_kernel
from simkit.kernels.logistic.gradient import TILE, round_up
from simkit.kernels.simd.functions import sum_vectors
from simkit.kernels.simd.vector import LANES, allocate_vectors, broadcast, load_vector, store_vector

_BLOCK_VECTORS = 32  # vectors of rows that stay in cache while every tile of H reads them


def allocate_factor(q: int) -> np.ndarray:
    """Allocate a `factor` for q coefficients."""
    C = round_up(q, LANES)
    return allocate_vectors(C + 1, 2 * C // LANES + 3).reshape(C + 1, -1)


def allocate_tiles(q: int) -> np.ndarray:
    """Allocate H as a square array of flattened TILE x TILE blocks."""
    tile_count = round_up(q, TILE) // TILE
    return allocate_vectors(tile_count, tile_count, 2).reshape(tile_count, tile_count, TILE * TILE)


@inline_kernel
def _load_columns(Z: np.ndarray, v: int, j: int) -> tuple:
    """Load columns j to j + TILE of row vector v."""
    return (
        load_vector(Z, (v, j, 0)),
        load_vector(Z, (v, j + 1, 0)),
        load_vector(Z, (v, j + 2, 0)),
        load_vector(Z, (v, j + 3, 0)),
    )


@inline_kernel
def _add_products(sums: tuple, a: float, b: tuple) -> tuple:
    """Return sums + a b, for tuples of TILE vectors."""
    return sums[0] + a * b[0], sums[1] + a * b[1], sums[2] + a * b[2], sums[3] + a * b[3]


@inline_kernel
def _compute_hessian_tiles(Z: np.ndarray, weights: np.ndarray, n: int, tiles: np.ndarray) -> None:
    """Fill the upper triangle of `tiles` with Z' diag(weights) Z, over the first n rows."""
    zero, V = broadcast(0.0), (n + LANES - 1) // LANES
    for start in range(0, V, _BLOCK_VECTORS):
        for j in range(len(tiles)):
            for k in range(j, len(tiles)):
                a = b = c = d = (zero, zero, zero, zero)
                for v in range(start, min(start + _BLOCK_VECTORS, V)):
                    weight = load_vector(weights, (v * LANES,))
                    left, right = _load_columns(Z, v, j * TILE), _load_columns(Z, v, k * TILE)
                    a = _add_products(a, weight * left[0], right)
                    b = _add_products(b, weight * left[1], right)
                    c = _add_products(c, weight * left[2], right)
                    d = _add_products(d, weight * left[3], right)
                upper = load_vector(tiles, (j, k, 0)) if start else zero
                lower = load_vector(tiles, (j, k, LANES)) if start else zero
                store_vector(tiles, (j, k, 0), sum_vectors(a, b) + upper)
                store_vector(tiles, (j, k, LANES), sum_vectors(c, d) + lower)


@inline_kernel
def factor_hessian(
    Z: np.ndarray, weights: np.ndarray, n: int, q: int, alpha: float, tiles: np.ndarray, factor: np.ndarray
) -> float:
    """Fill `factor`. Returns the minimum of U[i, i] / H[i, i], or 0 if a pivot is not positive."""
    _compute_hessian_tiles(Z, weights, n, tiles)
    C, min_pivot = len(factor) - 1, 1.0
    for i in range(q):
        for j in range(i // LANES * LANES, C + i + 1, LANES):
            store_vector(factor, (i, j), broadcast(0.0))
        for k in range(i // TILE, len(tiles)):
            for j in range(TILE):
                factor[i, k * TILE + j] = tiles[i // TILE, k, i % TILE * TILE + j]
        factor[i, i] += alpha if i else 0.0
        factor[i, C + i] = 1.0
    for i in range(np.uint64(q)):
        diagonal = factor[i, i]
        for j in range(np.int64(i) // LANES * LANES, C + np.int64(i) + 1, 4 * LANES):
            a, b = load_vector(factor, (i, j)), load_vector(factor, (i, j + LANES))
            c, d = load_vector(factor, (i, j + 2 * LANES)), load_vector(factor, (i, j + 3 * LANES))
            for k in range(i):
                multiplier = factor[k, i] * factor[C, k]
                a -= multiplier * load_vector(factor, (k, j))
                b -= multiplier * load_vector(factor, (k, j + LANES))
                c -= multiplier * load_vector(factor, (k, j + 2 * LANES))
                d -= multiplier * load_vector(factor, (k, j + 3 * LANES))
            store_vector(factor, (i, j), a)
            store_vector(factor, (i, j + LANES), b)
            store_vector(factor, (i, j + 2 * LANES), c)
            store_vector(factor, (i, j + 3 * LANES), d)
        if not factor[i, i] > 0:
            return 0.0
        factor[C, i], min_pivot = 1 / factor[i, i], min(min_pivot, factor[i, i] / diagonal)
    return min_pivot


@inline_kernel
def _load_rows(factor: np.ndarray, i: int, j: int) -> tuple:
    """Load the vectors at column j of rows i to i + TILE."""
    return (
        load_vector(factor, (i, j)),
        load_vector(factor, (i + 1, j)),
        load_vector(factor, (i + 2, j)),
        load_vector(factor, (i + 3, j)),
    )


@inline_kernel
def solve_hessian(factor: np.ndarray, q: int, rhs: np.ndarray, out: np.ndarray) -> None:
    """Compute out (C,) = H^-1 rhs."""
    C, zero = len(factor) - 1, broadcast(0.0)
    for i in range(0, C, LANES):
        first = second = (zero, zero, zero, zero)
        for j in range(0, i + 1, LANES):
            first = _add_products(first, load_vector(rhs, (j,)), _load_rows(factor, i, C + j))
            second = _add_products(second, load_vector(rhs, (j,)), _load_rows(factor, i + TILE, C + j))
        store_vector(out, (i,), sum_vectors(first, second) * load_vector(factor, (C, i)))
    for j in range(0, C, LANES):
        even = odd = zero
        for i in range(j, q, 2):
            even += out[i] * load_vector(factor, (i, C + j))
            odd += out[i + 1] * load_vector(factor, (i + 1, C + j))
        store_vector(out, (j,), even + odd)


@inline_kernel
def compute_hat_trace(factor: np.ndarray, q: int, alpha: float) -> float:
    """Return tr(H^-1 Z' diag(weights) Z) = q - alpha sum((H^-1)[j, j] for j > 0)."""
    C, slope_trace = len(factor) - 1, 0.0
    for i in range(q):
        for j in range(1, i + 1):
            slope_trace += factor[i, C + j] * factor[i, C + j] * factor[C, i]
    return q - alpha * slope_trace
