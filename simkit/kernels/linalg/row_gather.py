"""Read the rows that fits list from a table (see batched.py), with one fit in each lane.

`row_lists` is (B * S, T), padded with -1. `lane_fits` holds at most LANES flat fit indices b * S + s.
"""

from typing import Any

import numpy as np

from simkit.kernels.compiler import inline_kernel
from simkit.kernels.linalg.batched import accumulate_gram, clear_lower_triangle, gather_rows_transposed
from simkit.kernels.simd.vector import LANES


@inline_kernel
def list_rows(row_list: np.ndarray, is_complement: bool, out: np.ndarray) -> int:
    """Fill `out` with the rows in `row_list`, or their complement, and then zeros. Return the row count."""
    size = 0
    if not is_complement:
        for t in range(len(out)):
            out[t] = max(row_list[t], 0)
            size += row_list[t] >= 0
        return size
    for i in range(len(out)):
        out[i] = 1
    for row in row_list:
        if row >= 0:
            out[row] = 0
    for i in range(len(out)):
        is_training_row = out[i]
        out[np.uint64(size)] = i
        size += is_training_row
    for i in range(size, len(out)):
        out[i] = 0
    return size


@inline_kernel
def find_max_list_length(row_lists: np.ndarray, lane_fits: np.ndarray) -> int:
    """Return the length of the longest row list among `lane_fits`."""
    size = 0
    for lane in range(len(lane_fits)):
        while size < row_lists.shape[1] and row_lists[lane_fits[lane], size] >= 0:
            size += 1
    return size


@inline_kernel
def locate_table_rows(
    row_lists: np.ndarray,
    lane_fits: np.ndarray,
    S: int,
    n: int,
    start: int,
    count: int,
    table_rows: np.ndarray,
) -> None:
    """Fill `table_rows[:count]` with the table row indices of `row_lists[lane_fits, start : start + count]`.

    Unused lanes repeat the last fit.
    """
    for lane in range(LANES):
        fit = lane_fits[min(lane, len(lane_fits) - 1)]
        dataset_offset = fit // S * (n + 1) + 1
        for i in range(count):
            table_rows[i, lane] = dataset_offset + row_lists[np.uint64(fit), np.uint64(start + i)]


@inline_kernel
def compute_listed_gram(
    table: np.ndarray,
    row_lists: np.ndarray,
    lane_fits: np.ndarray,
    S: int,
    n: int,
    width: int,
    table_rows: np.ndarray,
    tile: Any,
    gram: Any,
) -> None:
    """Write the lower triangle of A.T A to `gram`, where A is the first `width` columns of the listed rows.

    `table_rows` (row_count, LANES) and `tile` (width, row_count) are workspaces.
    """
    clear_lower_triangle(gram, width)
    size = find_max_list_length(row_lists, lane_fits)
    for start in range(0, size, len(table_rows)):
        count = min(len(table_rows), size - start)
        locate_table_rows(row_lists, lane_fits, S, n, start, count, table_rows)
        gather_rows_transposed(table, table_rows, count, width, tile)
        accumulate_gram(tile, width, count, gram)
