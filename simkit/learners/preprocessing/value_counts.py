"""Count the distinct values of one column in each training set."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.preprocessing.column_map import count_codes


def count_values(batch: Batch, splits: Splits, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each dataset's sorted distinct values (B, K + 1) in `column`, and their counts (B, S, K + 1).

    Text sorts by its values, not by its codes. The last entry is for NaN.
    """
    codes, first_rows = batch.cached((count_values, column), lambda: _factorize_column(batch, column))
    counts = np.zeros((len(batch), len(splits), first_rows.shape[1]), np.int32)
    count_codes(codes, *splits.arrays, counts)
    values = np.take_along_axis(batch.X[:, :, column], np.maximum(first_rows, 0), axis=1)
    values[first_rows < 0] = np.nan
    return values, counts


def get_levels(batch: Batch, column: int) -> np.ndarray | None:
    """Return the values that the codes in `column` stand for, or None if it holds numbers."""
    levels = None if batch.schema is None else batch.schema.levels.get(column)
    return None if levels is None else levels.to_numpy(object)


def encode_text(levels: np.ndarray, text: str) -> float:
    """Return the code of `text`. One that is not in `levels` gets -1 - (the number of levels before it)."""
    matches = np.flatnonzero(levels == text)
    return float(matches[0] if len(matches) else -1 - sum(str(level) < text for level in levels))


def make_sort_keys(batch: Batch, column: int, values: np.ndarray) -> np.ndarray:
    """Return floats that sort as the numbers, or the text, that `values` of `column` represent."""
    if (levels := get_levels(batch, column)) is None:
        return values
    try:
        order = np.argsort(levels)
    except TypeError:  # a mix of text and numbers
        order = np.argsort(levels.astype(str))
    keys, is_code = np.where(values < 0, -1.5 - values, values), (values >= 0) & (values < len(levels))
    keys[is_code] = np.argsort(order)[values[is_code].astype(np.intp)]
    return keys


def _factorize_column(batch: Batch, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's rank (B, n) among the distinct values, and a row (B, K + 1) of each rank, or -1."""
    keys = make_sort_keys(batch, column, np.ascontiguousarray(batch.X[:, :, column]))
    order, datasets = np.argsort(keys), np.arange(len(batch))[:, None]
    sorted_keys = keys[datasets, order]
    ranks = np.zeros(order.shape, np.int32)
    np.cumsum(sorted_keys[:, 1:] > sorted_keys[:, :-1], axis=1, out=ranks[:, 1:])
    missing_rank = ranks[:, -1].max() + 1
    ranks[np.isnan(sorted_keys)] = missing_rank
    codes, first_rows = np.empty_like(ranks), np.full((len(batch), missing_rank + 1), -1, np.int32)
    codes[datasets, order], first_rows[datasets, ranks] = ranks, order
    return codes, first_rows
