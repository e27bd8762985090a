"""Find the rows of a table that hold no data: empty rows, repeated headers, comments and totals."""

import numpy as np
import pandas as pd

from simkit.tabular.type_inference import is_text
from simkit.utils.formatting import format_list

_TOTAL_LABEL_PATTERN = r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?"
_MIN_ROWS_WITH_TOTAL = 4  # with fewer values, the last may equal the sum of the others by chance
_MIN_SUMMED_COLUMNS = 2
_TOTAL_RELATIVE_TOLERANCE = 1e-4


def find_data_rows(columns: dict[str, pd.Series], target: str, notes: list[str]) -> np.ndarray:
    """Return a mask that excludes empty rows, repeated headers, comments and a final row of totals."""
    row_numbers = columns[target].index
    value_counts = sum(pd.notna(column.array).astype(np.int32) for column in columns.values())
    is_header = np.ones(len(row_numbers), bool)
    for name, column in columns.items():
        is_header &= column.isin([name]).to_numpy() if is_text(column) else False
        if not is_header.any():
            break
    is_comment = (value_counts == 1) & columns[target].isna().to_numpy() & (len(columns) > 2)
    is_data = (value_counts > 0) & ~is_header & ~is_comment
    is_total = np.zeros(len(row_numbers), bool)
    data_rows = np.flatnonzero(is_data)
    if len(data_rows) >= _MIN_ROWS_WITH_TOTAL:
        is_total[data_rows[-1]] = _is_last_row_total(columns, data_rows)
    # Empty rows at the end of the file need no note.
    is_interior = np.arange(len(row_numbers)) < np.flatnonzero(np.r_[True, value_counts])[-1]
    for description, mask in {
        "empty rows": (value_counts == 0) & is_interior,
        "repeats of the header": is_header,
        "rows with a single value": is_comment,
        "the totals": is_total,
    }.items():
        if mask.any():
            notes.append(f"Left out {description}: row {format_list(map(str, row_numbers[mask]))}.")
    return is_data & ~is_total


def _is_last_row_total(columns: dict[str, pd.Series], rows: np.ndarray) -> bool:
    """Return whether the last of `rows` is labeled as a total, or holds the sum of each numeric column."""
    summed_column_count, has_mismatch = 0, False
    for column in columns.values():
        if is_text(column):
            label = column.iloc[rows[-1:]].astype("str")
            if label.str.fullmatch(_TOTAL_LABEL_PATTERN).all() and column.isin(label).sum() == 1:
                return True
        elif not has_mismatch and column.dtype.kind in "iuf":
            values = column.to_numpy(float, na_value=np.nan)[rows]
            if np.isfinite(values[-1]) and np.count_nonzero(values) >= _MIN_ROWS_WITH_TOTAL:
                has_mismatch = not np.isclose(np.nansum(values[:-1]), values[-1], _TOTAL_RELATIVE_TOLERANCE)
                summed_column_count += 1
    return not has_mismatch and summed_column_count >= _MIN_SUMMED_COLUMNS
