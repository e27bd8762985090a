"""Dense linear algebra on LANES small problems at once, one in each lane.

A table is a float64 array (B * (n + 1), width), whose width is a multiple of LANES. It stores each dataset as
one row of zeros and then its n rows, so that the padding index -1 of a row list reads zeros.

A tile is a 2-D array of vectors. The functions operate on 4 x 4 blocks, so they read and write padding rows
and columns: allocate tiles with `allocate_tile`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from simkit.kernels.compiler import inline_kernel
from simkit.kernels.simd.blocks import (
    add_product_4x4,
    add_product_lower_4x4,
    read_rows,
    subtract_product_4x1,
    subtract_product_4x4,
    write_rows,
)
from simkit.kernels.simd.vector import LANES, allocate_aligned, allocate_vectors, broadcast, minimum, sqrt

_L1_TILE_VECTORS = 384  # 24 KiB
# The Gram matrix of a wider tile exceeds the L1 cache, so such a tile has a fixed number of rows.
_MAX_L1_TILE_WIDTH, _WIDE_TILE_ROW_COUNT = 24, 48


def round_up_to_lanes(size: int) -> int:
    return -(-size // LANES) * LANES


def allocate_table(rows: int, columns: int, allocate: Callable[[int], np.ndarray] = np.zeros) -> np.ndarray:
    """Allocate an array (rows, columns rounded up to LANES) whose rows start on cache lines."""
    return allocate_aligned(rows, round_up_to_lanes(columns), allocate=allocate)


def view_datasets(table: np.ndarray, n: int) -> np.ndarray:
    """View `table` without its rows of zeros, as (B, n, width)."""
    return table.reshape(-1, n + 1, table.shape[1])[:, 1:]


def allocate_row_buffer(width: int) -> np.ndarray:
    """Allocate table row indices (row_count, LANES) for a tile of `width` columns that fits the L1 cache."""
    is_narrow = width <= _MAX_L1_TILE_WIDTH
    row_count = _L1_TILE_VECTORS // round_up_to_lanes(width) if is_narrow else _WIDE_TILE_ROW_COUNT
    return np.empty((row_count, LANES), np.int64)


def allocate_tile(rows: int, columns: int) -> np.ndarray:
    """Allocate a padded tile, to pass to `view_vectors`. Its odd width avoids cache set conflicts."""
    return allocate_vectors(round_up_to_lanes(rows) + 4, round_up_to_lanes(columns) + 1)


@inline_kernel
def gather_rows(table: np.ndarray, rows: np.ndarray, row_count: int, width: int, tile: Any) -> None:
    """Copy `table[rows[i, lane], j]` to each lane of `tile[i, j]`, for i < `row_count` and j < `width`."""
    for i in range(row_count):
        read_rows(table, rows, i, width, tile, i * tile.shape[1], 1)


@inline_kernel
def gather_rows_transposed(
    table: np.ndarray, rows: np.ndarray, row_count: int, width: int, tile: Any
) -> None:
    """Copy `table[rows[i, lane], j]` to each lane of `tile[j, i]`, for i < `row_count` and j < `width`."""
    for i in range(row_count):
        read_rows(table, rows, i, width, tile, i, tile.shape[1])


@inline_kernel
def scatter_rows(table: np.ndarray, rows: np.ndarray, row_count: int, width: int, tile: Any) -> None:
    """Copy each lane of `tile[i, j]` to `table[rows[i, lane], j]`, for i < `row_count` and j < `width`."""
    for i in range(row_count):
        write_rows(table, rows, i, width, tile, i * tile.shape[1], 1)


@inline_kernel
def clear_lower_triangle(gram: Any, size: int) -> None:
    """Zero the lower triangle of `gram[:size, :size]`."""
    for i in range(size):
        for j in range(i + 1):
            gram[i, j] = broadcast(0.0)


@inline_kernel
def accumulate_gram(tile: Any, size: int, depth: int, gram: Any) -> None:
    """Add `A @ A.T` to the lower triangle of `gram`, where A is `tile[:size, :depth]`."""
    for i in range(0, size, 4):
        for j in range(0, i, 4):
            add_product_4x4(gram, i, j, tile, tile, 0, depth)
        add_product_lower_4x4(gram, i, i, tile, tile, 0, depth)


@inline_kernel
def forward_substitute(tile: Any, row_count: int, factor: Any, size: int, is_upper: bool) -> None:
    """Multiply `tile[:row_count, :size]` in place by inv(L).T, for a `factor` L from `factor_cholesky`.

    `is_upper` declares that the tile is upper triangular, which saves two thirds of the operations.
    """
    for panel in range(0, size, 4):
        row_stop = min(row_count, panel + 4) if is_upper else row_count
        for i in range(0, row_stop, 4):
            subtract_product_4x4(tile, i, panel, tile, factor, i if is_upper else 0, panel)
        for j in range(panel, min(panel + 4, size)):
            scale = factor[j, j]
            for i in range(0, row_stop, 4):
                subtract_product_4x1(tile, i, j, tile, factor, panel, j)
                for k in range(4):
                    tile[i + k, j] *= scale


@inline_kernel
def factor_cholesky(gram: Any, size: int) -> Any:
    """Factor the lower triangle of `gram[:size, :size]` in place as L L.T. Return the minimum pivot.

    The diagonal stores 1 / L[j, j]. Row `size` is a right-hand side b, which becomes inv(L) b. A matrix that
    is not positive definite gives NaN or infinity.
    """
    min_pivot, scale = broadcast(np.inf), broadcast(0.0)
    for j in range(size):
        panel = j & ~3
        for i in range(j, size + 1 if j == panel else 0, 4):
            subtract_product_4x4(gram, i, j, gram, gram, 0, j)
        for i in range(j, size + 1, 4):
            subtract_product_4x1(gram, i, j, gram, gram, panel, j)
            if i == j:
                min_pivot = minimum(min_pivot, gram[j, j])
                scale = 1.0 / sqrt(gram[j, j])
            for k in range(4):
                gram[i + k, j] *= scale
        gram[j, j] = scale
    return min_pivot


@inline_kernel
def back_substitute(tile: Any, row: int, factor: Any, size: int) -> None:
    """Multiply `tile[row, :size]` in place by inv(L), for a `factor` L from `factor_cholesky`."""
    for j in range(size - 1, -1, -1):
        u = tile[row, j] * factor[j, j]
        tile[row, j] = u
        for k in range(j):
            tile[row, k] -= u * factor[j, k]


@inline_kernel
def compute_squared_norm(tile: Any, row: int, size: int) -> Any:
    """Compute the squared norm of `tile[row, :size]`, plus 1e-300 so that it can be a divisor."""
    total = broadcast(1e-300)
    for j in range(size):
        total += tile[row, j] * tile[row, j]
    return total


@inline_kernel
def solve_positive_definite(gram: Any, size: int) -> Any:
    """Solve G u = b, where `gram` holds the lower triangle of G and, in row `size`, b. u overwrites b.

    Return an upper bound on the smallest eigenvalue of G: the minimum of the pivots and u.b / u.u.
    """
    min_pivot = factor_cholesky(gram, size)
    quadratic_form = compute_squared_norm(gram, size, size)
    back_substitute(gram, size, gram, size)
    return minimum(min_pivot, quadratic_form / compute_squared_norm(gram, size, size))


@inline_kernel
def invert_cholesky_factor(gram: Any, size: int, inverse: Any) -> None:
    """Write inv(L).T to `inverse[:size, :size]`, for a `gram` that `factor_cholesky` has factored."""
    for i in range(size):
        for j in range(size):
            inverse[i, j] = broadcast(1.0 if i == j else 0.0)
    forward_substitute(inverse, size, gram, size, True)
