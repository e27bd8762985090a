"""Compare column names, and locate the header among the first rows of a CSV file or a worksheet."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from simkit.tabular.type_inference import MISSING_VALUE_MARKERS
from simkit.utils.formatting import format_list

SAMPLE_ROW_COUNT = 200  # the rows from which the header, the delimiter and the numeric columns are detected
_NUMERIC_FIELD_PATTERN = re.compile(r"[-+.,:/ ]*[0-9][-+.,:/ 0-9eE]*")  # includes numeric dates
_MIN_NUMERIC_FRACTION = 0.8  # of the fields of a numeric column
_MIN_NUMBERED_COLUMNS = 3  # fewer consecutive integers in a row may be data

type Row = Sequence[object]


class TableStart(NamedTuple):
    """The index of a table's first row, and whether that row is a header."""

    row_index: int
    has_header: bool

    @property
    def data_index(self) -> int:
        return self.row_index + self.has_header


def normalize_name(name: object) -> str:
    """Return `name` in Unicode NFC, without byte-order marks or redundant whitespace."""
    return unicodedata.normalize("NFC", " ".join(str(name).replace("\ufeff", "").split()))


def casefold_name(name: object) -> str:
    """Return the key under which column names are compared without regard to letter case."""
    return normalize_name(name).casefold()


def count_nonempty_fields(row: Row) -> int:
    return sum(map(bool, map(str.strip, map(str, row))))


def contains_name(row: Row, name: str) -> bool:
    key = casefold_name(name)
    # Searching the joined row first avoids normalizing each field of a wide table.
    return key in casefold_name("\0".join(map(str, row))) and key in map(casefold_name, row)


def find_table_start(rows: Sequence[Row], target: str) -> TableStart:
    """Locate the header that contains `target`, or else the first row with over half of the fields."""
    counts = list(map(count_nonempty_fields, rows))
    first_index = next(index for index, count in enumerate(counts) if count > max(counts) / 2)
    if _is_data_row(rows, first_index, target):
        return TableStart(first_index, has_header=False)
    candidates = [index for index, row in enumerate(rows) if counts[index] > 1 and contains_name(row, target)]
    if candidates:
        # A header has one field fewer than the data if it does not name the index column.
        min_count = max(counts[index] for index in candidates) - 1
        index = next(index for index in candidates if counts[index] >= min_count)
        if not _is_data_row(rows, index, target):
            return TableStart(index, has_header=True)
    return TableStart(first_index, has_header=True)


def get_column_names(rows: Sequence[Row], start: TableStart) -> list[str]:
    """Return the fields of the header, or else the column numbers from 1."""
    row = rows[start.row_index]
    return list(map(str, row if start.has_header else range(1, len(row) + 1)))


def record_table_start(rows: Sequence[Row], start: TableStart, notes: list[str]) -> None:
    """Append a note to `notes` if there are nonempty rows above the table, or if it has no header."""
    row_numbers = [str(index + 1) for index in range(start.row_index) if count_nonempty_fields(rows[index])]
    if row_numbers:
        notes.append(f"Left out the text above the header: row {format_list(row_numbers)}.")
    if not start.has_header:
        notes.append(f"Row {start.row_index + 1} holds data, so the columns were numbered from 1.")


def _is_data_row(rows: Sequence[Row], index: int, target: str) -> bool:
    """Return whether the fields of rows[index] are of the same kinds as those below it."""
    row = [str(field).strip() for field in rows[index]]
    later_rows = [other for other in rows[index + 1 :] if len(other) == len(row) and other != rows[index]]
    if not later_rows or _has_numbered_columns(row):
        return False
    is_column_number = target.isdecimal() and int(target) <= len(row)
    has_numeric_column, recurring_count = False, 0
    for column_index, field in enumerate(row):
        values = [str(other[column_index]).strip() for other in later_rows]
        if casefold_name(field) == casefold_name(target) and not is_column_number and field not in values:
            return False
        recurring_count += field in values
        values = [value for value in values if not _is_missing(value)]
        if sum(map(bool, map(_NUMERIC_FIELD_PATTERN.fullmatch, values))) > _MIN_NUMERIC_FRACTION * len(
            values
        ):
            if _NUMERIC_FIELD_PATTERN.fullmatch(field):
                has_numeric_column = True
            elif not _is_missing(field):
                return False
    if not is_column_number and count_nonempty_fields(row) < len(row):  # it may be a title, such as a date
        return False
    return has_numeric_column or recurring_count > len(row) / 2


def _is_missing(field: str) -> bool:
    return field in MISSING_VALUE_MARKERS or field == "?"


def _has_numbered_columns(row: Sequence[str]) -> bool:
    """Return whether `row` is 0, 1, 2, ... or 1, 2, 3, ..., as pandas writes for an array."""
    names = row[1:] if row[:1] == [""] else row
    return len(names) >= _MIN_NUMBERED_COLUMNS and any(
        all(name == str(number) for number, name in enumerate(names, first)) for first in (0, 1)
    )
