"""Apply column maps, and summarize their inputs over training sets, with one output column in each lane.

A map is a table (FIELD_COUNT, q). Output column j starts as column `SOURCE` of X. NaN becomes `FILL`. Unless
`CATEGORY` is NaN, the value becomes the indicator of equality with it. That is the *unscaled* value v, and
the output is (v - `SHIFT`) * `FACTOR`. A `SOURCE` of -1 pads the end of the table.
"""

from typing import Any

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.row_gather import list_rows
from simkit.kernels.preprocessing.derived_columns import allocate_output
from simkit.kernels.simd.vector import (
    LANES,
    broadcast,
    load_masked,
    load_vector,
    store_masked,
    store_vector,
    where,
)

SOURCE, FILL, CATEGORY, SHIFT, FACTOR = range(5)
FIELD_COUNT = 5
_BLOCK_ROWS = 128
_BLOCK_INDICES = np.arange(_BLOCK_ROWS, dtype=np.int32)
_COUNT, _CENTER, _SUM, _SQUARES, _MIN, _MAX = range(6)


@inline_kernel
def _classify_panel(table: np.ndarray, j: int, lane_count: int) -> tuple[bool, bool]:
    """Return whether the columns from j have consecutive sources, and whether none has a fill or category."""
    is_contiguous, is_plain = table[SOURCE, j] >= 0, True
    for lane in range(lane_count):
        is_contiguous &= table[SOURCE, j + lane] == table[SOURCE, j] + lane
        is_plain &= np.isnan(table[FILL, j + lane]) & np.isnan(table[CATEGORY, j + lane])
    return is_contiguous, is_plain


@inline_kernel
def _gather_panel(
    X: np.ndarray, rows: np.ndarray, table: np.ndarray, j: int, lane_count: int, block: np.ndarray
) -> None:
    """Write the unscaled values of the `lane_count` output columns from j, at `rows`, to `block`."""
    first, (is_contiguous, is_plain) = int(table[SOURCE, j]), _classify_panel(table, j, lane_count)
    if is_contiguous:
        for t in range(len(rows)):
            store_vector(block, (t, 0), load_masked(X, (np.uintp(rows[t]), first), lane_count))
    else:
        for lane in range(lane_count):
            source = np.uintp(max(table[SOURCE, j + lane], 0.0))
            for t in range(len(rows)):
                block[t, lane] = X[np.uintp(rows[t]), source]
    if not is_plain:
        fill, category = (
            load_masked(table, (FILL, j), lane_count),
            load_masked(table, (CATEGORY, j), lane_count),
        )
        for t in range(len(rows)):
            value = load_vector(block, (t, 0))
            value = where(_is_number(value), value, fill)
            indicator = where(value == category, broadcast(1.0), 0.0)
            store_vector(block, (t, 0), where(_is_number(category), indicator, value))


@inline_kernel
def _is_number(vector: Any) -> Any:
    return vector == vector


@kernel
def _apply_maps(
    X: np.ndarray,
    datasets: np.ndarray,
    tables: np.ndarray,
    rows: np.ndarray,
    block: np.ndarray,
    out: np.ndarray,
) -> None:
    n, width = out.shape[1:]
    for g in range(len(out)):
        table, inputs = tables[g], X[datasets[g] % len(X)]
        for start in range(0, n, _BLOCK_ROWS):
            count = min(_BLOCK_ROWS, n - start)
            for t in range(count):
                rows[t] = start + t
            for j in range((width - 1) // LANES * LANES, -1, -LANES):  # see `allocate_output`
                lane_count = min(LANES, width - j)
                shift = load_masked(table, (SHIFT, j), lane_count)
                factor = load_masked(table, (FACTOR, j), lane_count)
                is_contiguous, is_plain = _classify_panel(table, j, lane_count)
                if is_contiguous and is_plain:
                    first = int(table[SOURCE, j])
                    for i in range(start, start + count):
                        store_vector(
                            out, (g, i, j), (load_masked(inputs, (i, first), lane_count) - shift) * factor
                        )
                    continue
                _gather_panel(inputs, rows[:count], table, j, lane_count, block)
                for t in range(count):
                    store_vector(out, (g, start + t, j), (load_vector(block, (t, 0)) - shift) * factor)


def apply_maps(X: np.ndarray, datasets: np.ndarray, tables: np.ndarray, width: int) -> np.ndarray:
    """Map `datasets` (G,) of X (B or 1, n, p) by `tables` (G, FIELD_COUNT, q) to an array (G, n, width)."""
    out = allocate_output(len(datasets), X.shape[1], width)
    workspace = np.empty(_BLOCK_ROWS, np.int32), np.zeros((_BLOCK_ROWS, LANES))
    _apply_maps(np.ascontiguousarray(X), np.ascontiguousarray(datasets), tables, *workspace, out)
    return out


@inline_kernel
def _accumulate_panel(
    X: np.ndarray,
    rows: np.ndarray,
    first: int,
    lane_count: int,
    is_complete: bool,
    totals: np.ndarray,
    j: int,
) -> None:
    """Add `X[rows, first : first + lane_count]` to the `totals` of the columns from j, skipping NaN.

    Sums are centered on the column's first value, so a constant column has a variance of exactly 0.
    """
    count, center = load_vector(totals, (_COUNT, j)), load_vector(totals, (_CENTER, j))
    total, squares = load_vector(totals, (_SUM, j)), load_vector(totals, (_SQUARES, j))
    low, high = load_vector(totals, (_MIN, j)), load_vector(totals, (_MAX, j))
    if is_complete:
        center = where(count > 0.0, center, load_masked(X, (np.uintp(rows[0]), first), lane_count))
        count += len(rows)
    for t in range(len(rows)):
        value = load_masked(X, (np.uintp(rows[t]), first), lane_count)
        if is_complete:
            offset = value - center
        else:
            center = where(count > 0.0, center, value)
            offset = where(_is_number(value), value - center, 0.0)
            count += where(_is_number(value), broadcast(1.0), 0.0)
        total += offset
        squares += offset * offset
        low, high = where(value < low, value, low), where(value > high, value, high)
    fields = count, center, total, squares, low, high
    for field in range(len(fields)):
        store_vector(totals, (field, j), fields[field])


@kernel
def _summarize_maps(
    X: np.ndarray,
    is_complete: np.ndarray,
    row_lists: np.ndarray,
    is_complement: bool,
    tables: np.ndarray,
    rows: np.ndarray,
    block: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    width = tables.shape[3]
    for b in range(tables.shape[0]):
        for s in range(tables.shape[1]):
            size = list_rows(row_lists[b, s], is_complement, rows)
            for j in range(totals.shape[1]):
                totals[_COUNT, j] = totals[_SUM, j] = totals[_SQUARES, j] = 0.0
                totals[_MIN, j], totals[_MAX, j] = np.inf, -np.inf
            for start in range(0, size, _BLOCK_ROWS):
                block_rows = rows[start : min(start + _BLOCK_ROWS, size)]
                for j in range(0, width, LANES):
                    table, lane_count = tables[b, s], min(LANES, width - j)
                    is_contiguous, is_plain = _classify_panel(table, j, lane_count)
                    if is_contiguous and is_plain and is_complete[b]:
                        _accumulate_panel(
                            X[b], block_rows, int(table[SOURCE, j]), lane_count, True, totals, j
                        )
                    else:
                        _gather_panel(X[b], block_rows, table, j, lane_count, block)
                        _accumulate_panel(
                            block, _BLOCK_INDICES[: len(block_rows)], 0, LANES, False, totals, j
                        )
            for j in range(0, width, LANES):
                count = load_vector(totals, (_COUNT, j))
                offset = load_vector(totals, (_SUM, j)) / count
                variance = load_vector(totals, (_SQUARES, j)) / count - offset * offset
                fields = (
                    count,
                    load_vector(totals, (_CENTER, j)) + offset,
                    where(variance < 0.0, 0.0, variance),
                    load_vector(totals, (_MIN, j)),
                    load_vector(totals, (_MAX, j)),
                )
                for field in range(len(fields)):
                    store_masked(out, (field, b, s, j), width - j, fields[field])


def summarize_maps(
    X: np.ndarray, is_complete: np.ndarray, test: np.ndarray, train: np.ndarray, tables: np.ndarray
) -> np.ndarray:
    """Summarize the unscaled values of `tables` (B, S, FIELD_COUNT, q) over each training set, without NaN.

    `is_complete` (B,) marks datasets without NaN.
    Returns (5, B, S, q): the count, mean, variance (divided by the count), minimum and maximum.
    """
    is_complement, q = train.shape[2] == 0, tables.shape[3]
    out = np.empty((5, *tables.shape[:2], q))
    rows = np.empty(X.shape[1] if is_complement else train.shape[2], np.int32)
    workspace = rows, np.zeros((_BLOCK_ROWS, LANES)), np.zeros((6, q + -q % LANES))
    _summarize_maps(X, is_complete, test if is_complement else train, is_complement, tables, *workspace, out)
    return out


@kernel
def count_codes(codes: np.ndarray, test: np.ndarray, train: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (B, S, K), which starts as zeros, with each training set's histogram of `codes` (B, n)."""
    is_complement = train.shape[2] == 0
    for b in range(out.shape[0]):
        if is_complement:
            for code in codes[b]:
                out[b, 0, code] += 1
            for s in range(1, out.shape[1]):
                for code in range(out.shape[2]):
                    out[b, s, code] = out[b, 0, code]
        for s in range(out.shape[1]):
            for row in test[b, s] if is_complement else train[b, s]:
                if row >= 0:
                    out[b, s, codes[b, row]] += -1 if is_complement else 1
