"""Alter the labels or the features of some rows of a table."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from simkit.leakage.tracing.events import LabelChange, RowIds, locate_rows
from simkit.leakage.tracing.tables import Table, are_equivalent, convert_to_frame, count_rows

_MAX_CATEGORY_COUNT = 10  # a column with fewer values is categorical, whatever its type
_SHIFT_RANGE = (0.5, 3)  # in multiples of the column's range


def make_writable(table: Table) -> Table:
    """Return `table`, or a copy if altering it would fail or would write to a mapped file."""
    base = table
    while isinstance(base, np.ndarray) and not isinstance(base, np.memmap):
        base = base.base
    is_protected = isinstance(table, np.ndarray) and (
        isinstance(base, np.memmap) or not table.flags.writeable
    )
    return np.array(table) if is_protected else table


def _copy_rows(table: Table, column: int | None, rows: NDArray[np.intp], donors: NDArray[np.intp]) -> None:
    if isinstance(table, list):
        for row, value in zip(rows, [table[donor] for donor in donors], strict=True):
            table[row] = value
    elif isinstance(table, pd.DataFrame):
        order = np.arange(len(table))
        order[rows] = donors
        for index in range(table.shape[1]) if column is None else [column]:
            table.isetitem(index, table.iloc[:, index].array.take(order))
    elif isinstance(table, pd.Series):
        table.iloc[rows] = table.array.take(donors)
    else:
        if column is not None and table.ndim > 1:
            table = table[:, column]
        elif column is not None and getattr(table.dtype, "names", None):
            table = table[table.dtype.names[column]]
        table[rows] = table[donors]


def _keeps_category_order(column: pd.Series, rows: NDArray[np.intp], donors: NDArray[np.intp]) -> np.ndarray:
    """Return which `rows` can take their donor's value without moving the first occurrence of a value."""
    codes = pd.factorize(column)[0]
    return column.duplicated().to_numpy()[rows] & (codes[donors] <= np.maximum.accumulate(codes)[rows])


def change_labels(table: Table, row_ids: RowIds, column: int | None, change: LabelChange) -> None:
    """Apply `change` in place to `column` of `table`, or to all columns."""
    rows, donors = locate_rows(row_ids, change.row_ids), locate_rows(row_ids, change.donor_ids)
    is_present = (rows >= 0) & (donors >= 0)
    rows, donors = rows[is_present], donors[is_present]
    if change.keeps_class_order:
        is_allowed = _keeps_category_order(convert_to_frame(table).iloc[:, column or 0], rows, donors)
        rows, donors = rows[is_allowed], donors[is_allowed]
    _copy_rows(table, column, rows, donors)


def change_label_copies(
    tables: Iterable[tuple[Table, RowIds]], labels: np.ndarray, change: LabelChange
) -> None:
    """Apply `change` to each column that recodes `labels`, the labels of `change.row_ids`."""
    for table, row_ids in tables:
        rows = locate_rows(row_ids, change.row_ids)
        if sparse.issparse(table) or (rows < 0).any() or make_writable(table) is not table:
            continue
        # A view of a column that was just altered no longer matches, so it is not altered twice.
        for index, (_, column) in enumerate(convert_to_frame(table).iloc[rows].items()):
            if are_equivalent(labels, column.to_numpy()):
                change_labels(table, row_ids, index, change)


def _change_float_columns(
    table: Table, rows: NDArray[np.intp], donors: NDArray[np.intp], excluded: set[int], should_shift: bool
) -> set[int]:
    """Change the plainly continuous columns of a float matrix at once, and return their indices."""
    if not isinstance(table, np.ndarray) or table.ndim != 2 or table.dtype.kind != "f":
        return set()
    ranges = np.ptp(table, axis=0)
    has_distinct_head = (np.diff(np.sort(table[: _MAX_CATEGORY_COUNT + 1], axis=0), axis=0) > 0).all(axis=0)
    is_continuous = has_distinct_head & np.isfinite(ranges) & (table[0] % 1 != 0)
    is_continuous[list(excluded)] = False
    columns = np.flatnonzero(is_continuous)
    values = table[np.ix_(donors, columns)]
    if should_shift:
        values += np.random.default_rng(0).uniform(*_SHIFT_RANGE, values.shape) * ranges[columns]
    table[np.ix_(rows, columns)] = values
    return set(columns.tolist())


def change_features(table: Table, rows: NDArray[np.intp], excluded: set[int], should_shift: bool) -> None:
    """Replace the values of `rows` in place by those of other rows, except in the `excluded` columns.

    Missing values, the set of categories and the order of their first occurrences stay, so that one-hot
    and ordinal encodings are unaffected. With `should_shift`, continuous values leave the column's range.
    """
    if not isinstance(table, np.ndarray | pd.DataFrame | pd.Series):
        return
    generator = np.random.default_rng(0)
    other_rows = np.setdiff1d(np.arange(count_rows(table)), rows, assume_unique=True)
    donors = generator.choice(other_rows if len(other_rows) else rows, len(rows))
    frame = convert_to_frame(table)
    for index in sorted(
        set(range(frame.shape[1]))
        - excluded
        - _change_float_columns(table, rows, donors, excluded, should_shift)
    ):
        column = frame.iloc[:, index]
        if column.dtype.kind in "mMc":
            continue
        is_first = ~column.duplicated().to_numpy()
        is_present = column.notna().to_numpy()
        is_numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"
        values = column.to_numpy(copy=True) if is_numeric else column.array.copy()
        is_continuous = is_numeric and (is_first.mean() > 0.5 or (values[is_present] % 1 != 0).any())
        is_continuous = is_continuous and is_first.sum() > _MAX_CATEGORY_COUNT
        is_changed = is_present[rows] & is_present[donors]
        if not is_continuous:
            # A value that no other row has, such as a subject's ID, is a key.
            is_changed &= (
                _keeps_category_order(column, rows, donors)
                & column.iloc[rows].isin(column.iloc[donors]).to_numpy()
            )
        changed_rows = rows[is_changed]
        values[changed_rows] = values[donors[is_changed]]
        if is_continuous and should_shift:
            shifts = generator.uniform(*_SHIFT_RANGE, len(changed_rows)) * np.ptp(values[np.isfinite(values)])
            values[changed_rows] += shifts.astype(values.dtype)
        if isinstance(table, pd.DataFrame):
            table.isetitem(index, values)
        elif isinstance(table, pd.Series):
            table.iloc[:] = values
        elif not table.dtype.names:
            column_key: Any = np.unravel_index(index, table.shape[1:]) if table.ndim > 1 else ()
            table[:, *column_key] = values
