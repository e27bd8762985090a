"""Dense linear algebra on one matrix, with adjacent columns in the lanes.

Rows are zero-padded to `get_padded_width`, a multiple of LANES, so that no loop needs a scalar remainder.
"""

from typing import Any

import numpy as np

from simkit.kernels.compiler import inline_kernel
from simkit.kernels.simd.vector import (
    HAS_AVX512,
    LANES,
    REGISTER_LANES,
    broadcast,
    load_vector,
    store_vector,
    sum_lanes,
    where,
)

ZERO: Any = np.intp(0)  # for arguments: numba compiles another specialization for a literal 0
LANE_INDICES = np.arange(float(LANES))


def get_padded_width(column_count: int) -> int:
    """Round up to a multiple of LANES, and to an odd multiple in long rows, to avoid cache set conflicts."""
    panel_count = -(-column_count // LANES)
    return LANES * (panel_count | 1 if panel_count >= 16 else panel_count)


@inline_kernel
def fill_vector(vector: np.ndarray, value: float) -> None:
    for j in range(0, len(vector), LANES):
        store_vector(vector, (j,), broadcast(value))


@inline_kernel
def compute_dot(a: np.ndarray, b: np.ndarray, size: int) -> float:
    """Compute the dot product over the panels that contain the first `size` entries."""
    result = broadcast(0.0)
    for j in range(0, size, LANES):
        result += load_vector(a, (j,)) * load_vector(b, (j,))
    return sum_lanes(result)


@inline_kernel
def combine_rows(weights: np.ndarray, A: np.ndarray, row_count: int, j: int) -> Any:
    """Return `weights[:row_count] @ A[:row_count, j : j + LANES]` as a vector."""
    a = b = c = d = broadcast(0.0)
    for i in range(0, row_count - 3, 4):
        a += weights[np.uintp(i)] * load_vector(A, (i, j))
        b += weights[np.uintp(i + 1)] * load_vector(A, (i + 1, j))
        c += weights[np.uintp(i + 2)] * load_vector(A, (i + 2, j))
        d += weights[np.uintp(i + 3)] * load_vector(A, (i + 3, j))
    for i in range(row_count & ~3, row_count):
        a += weights[np.uintp(i)] * load_vector(A, (i, j))
    return (a + b) + (c + d)


@inline_kernel
def apply_householder(v: np.ndarray, scale: float, A: np.ndarray, row_count: int, column_count: int) -> None:
    """Multiply `A[:row_count, :column_count]` in place, from the left, by I - scale v v'."""
    for j in range(0, column_count, LANES):
        projection = scale * combine_rows(v, A, row_count, j)
        for i in range(row_count):
            store_vector(A, (i, j), load_vector(A, (i, j)) - v[i] * projection)


@inline_kernel
def multiply_strip(A: np.ndarray, i: int, B: np.ndarray, j: int, start: int, stop: int) -> tuple[Any, ...]:
    """Return the rows of `A[start:stop, i : i + REGISTER_LANES].T @ B[start:stop, j : j + LANES]`."""
    a = b = c = d = e = f = g = h = broadcast(0.0)
    i = max(i, 0)  # lets LLVM remove the checks for negative indices
    for k in range(max(start, 0), stop):
        panel = load_vector(B, (k, j))
        a += A[k, i] * panel
        b += A[k, i + 1] * panel
        c += A[k, i + 2] * panel
        d += A[k, i + 3] * panel
        if HAS_AVX512:
            e += A[k, i + 4] * panel
            f += A[k, i + 5] * panel
            g += A[k, i + 6] * panel
            h += A[k, i + 7] * panel
    if HAS_AVX512:
        return a, b, c, d, e, f, g, h
    return a, b, c, d


@inline_kernel
def multiply_tile(A: np.ndarray, i: int, B: np.ndarray, j: int, start: int, stop: int) -> tuple[Any, ...]:
    """Return the LANES rows of `A[start:stop, i : i + LANES].T @ B[start:stop, j : j + LANES]`."""
    rows = multiply_strip(A, i, B, j, start, stop)
    if HAS_AVX512:
        return rows
    return rows + multiply_strip(A, i + REGISTER_LANES, B, j, start, stop)


@inline_kernel
def factor_upper_cholesky(G: np.ndarray, shift: float, order: int, U: np.ndarray) -> None:
    """Write `order` rows of the upper triangular U with U'U = G + shift I, from G's upper triangle.

    Column `order` is a right-hand side, which becomes inv(U') G[:order, order]. A pivot that is not positive
    gives a row of zeros. Panels left of the diagonal are not written.
    """
    for i in range(0, order, LANES):
        for j in range(i, order + 1, LANES):
            products = multiply_tile(U, i, U, j, ZERO, i)
            for a in range(LANES):
                store_vector(U, (i + a, j), load_vector(G, (i + a, j)) - products[a])
        stop = min(i + LANES, order)
        for k in range(i, stop):
            pivot = U[k, k] + shift
            scale = 1 / np.sqrt(pivot) if pivot > 0 else 0.0
            for j in range(i, order + 1, LANES):
                offset = load_vector(LANE_INDICES, (0,)) + (j - k)
                row = where(offset > 0, load_vector(U, (k, j)), where(offset == 0, pivot, 0.0)) * scale
                store_vector(U, (k, j), row)
                for later_row in range(k + 1, stop):
                    store_vector(U, (later_row, j), load_vector(U, (later_row, j)) - U[k, later_row] * row)


@inline_kernel
def invert_transpose(U: np.ndarray, order: int, W: np.ndarray) -> None:
    """Write the lower triangular inv(U[:order, :order].T) to W.

    Panels right of the diagonal are unchanged.
    """
    for i in range(0, order, LANES):
        for j in range(0, i + 1, LANES):
            products = multiply_tile(U, i, W, j, j, i)
            for a in range(LANES):
                identity = where(load_vector(LANE_INDICES, (0,)) == i + a - j, 1.0, 0.0)
                store_vector(W, (i + a, j), identity - products[a])
        stop = min(i + LANES, order)
        for k in range(i, stop):
            scale = 1 / U[k, k]
            for j in range(0, i + 1, LANES):
                row = load_vector(W, (k, j)) * scale
                store_vector(W, (k, j), row)
                for later_row in range(k + 1, stop):
                    store_vector(W, (later_row, j), load_vector(W, (later_row, j)) - U[k, later_row] * row)
