"""Convert a column to numbers, booleans, dates or text, and raise an error if it is ambiguous."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from simkit.exceptions import TableFormatError
from simkit.tabular.date_parsing import DATE_PATTERN, DURATION_PATTERN, parse_dates, parse_seconds
from simkit.tabular.number_parsing import (
    MAX_EXACT_INTEGER,
    NUMBER_PATTERNS,
    format_first_value,
    match_numbers,
    parse_numbers,
    split_units,
)

# These mean a missing value in a column of any type.
MISSING_VALUE_MARKERS = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "null"])
# These mean a missing value among numbers, booleans or dates. In a text column they may be categories.
_MISSING_VALUE_PATTERN = (
    "(?i)none|na|n/a|n[.]a[.]|nan|nat|null|missing|[\\\\]N|[-.?\u2013\u2014]+|#[a-z/0]+[!?]"
)
_DECIMAL_MARK_SAMPLE_ROWS = 1000
# A column of numbers and text is a numeric column with errors, and not a categorical one, if it has more
# distinct numbers than the first limit, and at least the second limit for each distinct text value.
_MAX_NUMERIC_CATEGORIES = 10
_MIN_NUMBERS_PER_TEXT_VALUE = 4


def is_text(column: pd.Series) -> bool:
    return column.dtype == object or isinstance(column.dtype, pd.StringDtype)


def normalize_text(column: pd.Series) -> pd.Series:
    """Return `column` with its strings stripped and in Unicode NFC, and with NaN for empty strings."""
    if column.dtype == object:
        strings = _select_strings(column)
        column = column.mask(column.index.isin(strings.index), normalize_text(strings).astype(object))
        return column.infer_objects() if column.notna().any() else column.astype(float)
    if not column.str.isascii().all():
        column = column.str.normalize("NFC").str.replace("\u00a0", " ")
    column = column.str.strip()
    return column.mask(column == "")


def detect_decimal_mark(columns: Iterable[pd.Series], delimiter: str) -> str | None:
    """Return the decimal mark that the unambiguous numbers use, or None if they use both marks or none."""
    marks = set()
    for column in columns:
        if is_text(column):
            strings = _select_strings(column.head(_DECIMAL_MARK_SAMPLE_ROWS))
            if not strings.str.contains("[.,][0-9]").any():
                continue
            strings = split_units(strings)[0]
            matches_point, matches_comma = (strings.str.fullmatch(NUMBER_PATTERNS[mark]) for mark in ".,")
            if len(strings) and (matches_point | matches_comma).mean() > 0.5:
                if (matches_point & ~matches_comma).any():
                    marks.add(".")
                if (matches_comma & ~matches_point).any():
                    marks.add(",")
        elif delimiter and column.dtype == float:  # the CSV parser reads decimal points only
            fractional_parts = np.modf(column.to_numpy()[:_DECIMAL_MARK_SAMPLE_ROWS])[0]
            if np.nansum(np.abs(fractional_parts)):
                marks.add(".")
    return marks.pop() if len(marks) == 1 else None


def convert_typed_column(column: pd.Series) -> pd.Series:
    """Convert the decimals, dates, times and durations of a binary format to floats and datetime64."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if pd.api.types.is_string_dtype(column.cat.categories):
            return column
        column = column.astype(object).infer_objects()
    if column.dtype == object:
        kind = pd.api.types.infer_dtype(column)
        if kind == "decimal":  # as text, they get the same checks for large integers as in a CSV file
            has_fraction = any(value % 1 for value in column.dropna())
            return (
                column.astype(float) if has_fraction else column.map("{:.0f}".format, "ignore").astype("str")
            )
        if kind == "date":
            return pd.to_datetime(column)
        if kind in ("time", "timedelta"):
            return column.astype("str")
        if kind == "bytes":
            return column.str.decode("utf-8", "backslashreplace")
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    return column.dt.total_seconds() if column.dtype.kind == "m" else column


def infer_column_type(
    column: pd.Series, decimal_mark: str | None, delimiter: str, notes: list[str]
) -> pd.Series:
    """Convert a column from `normalize_text` to numbers, booleans or dates if all values allow it."""
    if column.dtype == object:
        if nested_rows := [row for row, value in column.items() if pd.api.types.is_list_like(value)]:
            raise TableFormatError(
                f"Column {column.name!r} holds a list or a record in row {nested_rows[0]}. Expand it into "
                "columns, or leave it out."
            )
        return _parse_values(column, decimal_mark, delimiter, notes)
    # Parse each distinct value once. It keeps the row number of its first occurrence, for messages.
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    first_positions = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    values = _parse_values(column.iloc[first_positions], decimal_mark, delimiter, notes)
    return values.iloc[codes].set_axis(column.index)


def _parse_values(column: pd.Series, decimal_mark: str | None, delimiter: str, notes: list[str]) -> pd.Series:
    strings = _select_strings(column)
    typed_values = (
        column.dropna().drop(strings.index).infer_objects() if column.dtype == object else strings[:0]
    )
    strings = strings[~strings.str.fullmatch(_MISSING_VALUE_PATTERN)]
    is_boolean = strings.str.lower().isin(["true", "false"])
    has_digits = strings.str.contains("[0-9]|^[-+]?[iI]nf").any()
    if typed_values.empty and not has_digits and (strings.empty or not is_boolean.all()):
        return convert_to_text(column)
    numerals, units = split_units(strings)
    is_number = match_numbers(numerals)
    if (
        is_number.all()
        and (typed_values.empty or typed_values.dtype.kind in "iuf")
        and _has_numeric_meaning(strings, numerals, units)
    ):
        values = parse_numbers(column, strings, decimal_mark, delimiter).reindex(column.index)
        values = values if typed_values.empty else values.astype(float).fillna(typed_values.astype(float))
        if units.str.contains("[A-Za-z]").any():
            notes.append(f"Read column {column.name!r} as numbers, without the unit {units.iloc[0]!r}.")
    elif is_boolean.all() and (typed_values.empty or typed_values.dtype == bool):
        values = (strings.str.lower() == "true").astype(float)
        values = values.reindex(column.index).fillna(typed_values.astype(float))
        values = values if values.hasnans else values.astype(bool)
    elif typed_values.dtype.kind == "M" or (typed_values.empty and strings.str.fullmatch(DATE_PATTERN).all()):
        values = typed_values if strings.empty else parse_dates(column, strings)
        if not strings.empty and not typed_values.empty:
            values = pd.concat([typed_values, values])
        values = values.reindex(column.index)
    elif typed_values.empty and strings.str.fullmatch(DURATION_PATTERN).all():
        values = parse_seconds(strings).reindex(column.index)
    else:
        if not _has_numeric_meaning(strings, numerals, units):
            is_number &= ~strings.index.isin(units.index)
        number_count = strings[is_number].nunique() + typed_values.nunique()
        _validate_mixed_column(column, strings[~is_number], number_count, notes)
        values = convert_to_text(column)
    return values.rename(column.name)


def convert_to_text(column: pd.Series) -> pd.Series:
    """Return `column` as strings, with NaN for `MISSING_VALUE_MARKERS`."""
    return column.astype("str").mask(column.isin(MISSING_VALUE_MARKERS))


def narrow_dtype(column: pd.Series) -> pd.Series:
    """Convert numbers to int64 or float64 if that is exact, so that every format gives the same dtypes."""
    if isinstance(column.dtype, pd.Int64Dtype | pd.UInt64Dtype):
        if not column.hasnans:
            return column.astype(column.dtype.numpy_dtype)
        return column if (column.abs() >= MAX_EXACT_INTEGER).any() else column.astype(float)
    if column.dtype == float:
        values = column.to_numpy()
        if (values == np.rint(values)).all() and (np.abs(values) < MAX_EXACT_INTEGER).all():
            return column.astype(np.int64)
    return column


def _select_strings(column: pd.Series) -> pd.Series:
    """Return the values that are strings. A spreadsheet column can also hold typed numbers and dates."""
    if column.dtype == object:
        column = column[[isinstance(value, str) for value in column]]
    return column.dropna().astype("str")


def _has_numeric_meaning(strings: pd.Series, numerals: pd.Series, units: pd.Series) -> bool:
    """Return whether numbers with these `units` are quantities, and not codes such as 1A and 1B."""
    if units.nunique() <= 1:
        # A few letters among bare numbers, as in 1, 2, 2b, 3, are not a unit.
        return units.empty or 2 * len(units) > len(strings) or not units.str.fullmatch("[A-Za-z]+").any()
    is_measurement = strings[units.index].str.contains("[0-9][.,][0-9]|[0-9] ").any()
    has_many_numbers = numerals.nunique() > max(_MAX_NUMERIC_CATEGORIES, 2 * units.nunique())
    return (is_measurement and has_many_numbers) or units.str.fullmatch("[%$€£¥]").all()


def _validate_mixed_column(column: pd.Series, text: pd.Series, number_count: int, notes: list[str]) -> None:
    """Raise if a few `text` values would make a column with `number_count` distinct numbers categorical."""
    text = text[~text.isin(MISSING_VALUE_MARKERS)]
    if text.empty or not number_count:
        return
    location = format_first_value(column, text.index)
    if (
        number_count > _MAX_NUMERIC_CATEGORIES
        and number_count >= _MIN_NUMBERS_PER_TEXT_VALUE * text.nunique()
    ):
        raise TableFormatError(f"{location}, among numbers. Correct the value, or leave the column out.")
    notes.append(f"{location}, among numbers, so the column was read as text.")
