"""Detect the delimiter, header and numeric columns of delimited text from a sample."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from simkit.exceptions import TableFormatError
from simkit.tabular.header import (
    SAMPLE_ROW_COUNT,
    TableStart,
    casefold_name,
    contains_name,
    count_nonempty_fields,
    find_table_start,
    get_column_names,
    record_table_start,
)
from simkit.tabular.type_inference import MISSING_VALUE_MARKERS

WHITESPACE_DELIMITER = " "  # any run of spaces and tabs
_CHARACTER_DELIMITERS = "\t;|,"
# The sample ends after this many characters, unless it has too few lines by then.
_SAMPLE_CHARACTERS = 1 << 18
_MIN_SAMPLE_LINES = 20


class CsvLayout(NamedTuple):
    """The parameters for parsing delimited text.

    Attributes
    ----------
    delimiter : str
    data_index : int
        The number of rows above the data.
    column_names : list of str
        One for each column; empty if the header does not name it.
    is_numeric : list of bool
        For each column, whether every sampled field can be parsed as a float without ambiguity.
    """

    delimiter: str
    data_index: int
    column_names: list[str]
    is_numeric: list[bool]


def detect_csv_layout(
    lines: io.TextIOBase, path: Path, target: str, text_columns: Sequence[str], notes: list[str]
) -> CsvLayout:
    """Detect the layout of the table that has the column `target`. `text_columns` are never numeric."""
    sample = "".join([*islice(lines, _MIN_SAMPLE_LINES), lines.read(_SAMPLE_CHARACTERS), lines.readline()])
    if not sample.strip():
        raise TableFormatError(f"{path} is empty.")
    delimiter, rows, start = _detect_delimiter(sample, target)
    record_table_start(rows, start, notes)

    header = get_column_names(rows, start)
    data_rows = [row for row in rows[start.data_index :] if count_nonempty_fields(row) > 1]
    if not data_rows:
        raise TableFormatError(
            f"{path} needs a header and rows of at least two fields, "
            "separated by commas, semicolons, tabs, spaces or |."
        )
    column_count = Counter(map(len, data_rows)).most_common(1)[0][0]
    data_rows = [row for row in data_rows if len(row) == column_count]
    if _has_row_names(header, data_rows, delimiter, sample):
        header = ["", *header]
    has_extra_names = count_nonempty_fields(header[column_count:]) > 0
    if has_extra_names or any(count_nonempty_fields(row[len(header) :]) for row in data_rows):
        raise TableFormatError(
            f"The header in row {start.row_index + 1} has {len(header)} fields, but the rows below have "
            f"{column_count}. Name every column, and quote fields that contain {delimiter!r}."
        )
    column_names = [header[index] if index < len(header) else "" for index in range(column_count)]
    text_names = set(map(casefold_name, text_columns))
    is_numeric = [
        casefold_name(name) not in text_names and _are_unambiguous_numbers(fields, delimiter)
        for name, fields in zip(column_names, zip(*data_rows, strict=True), strict=True)
    ]
    return CsvLayout(delimiter, start.data_index, column_names, is_numeric)


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == WHITESPACE_DELIMITER:  # R escapes a quote in a field with a backslash
        lines = (line.replace("\t", " ").replace('\\"', '""').strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == WHITESPACE_DELIMITER)


def _detect_delimiter(sample: str, target: str) -> tuple[str, list[list[str]], TableStart]:
    """Return the best delimiter, the first rows split by it, and the start of the table.

    The criteria, in order: several columns, a header that contains `target`, the most rows as long as the
    header, and the earliest header.
    """
    # With the wrong delimiter, a row is a single field, which may exceed the csv module's limit.
    csv.field_size_limit(max(csv.field_size_limit(), len(sample)))
    candidates = []
    for delimiter in [*filter(sample.__contains__, _CHARACTER_DELIMITERS), WHITESPACE_DELIMITER]:
        rows = list(islice(split_rows(io.StringIO(sample), delimiter), SAMPLE_ROW_COUNT))
        if not any(map(count_nonempty_fields, rows)):
            continue
        start = find_table_start(rows, target)
        header = get_column_names(rows, start)
        is_plausible = len(header) > 1
        if delimiter == WHITESPACE_DELIMITER:  # "a, b" is separated by commas
            is_plausible &= not any(field.endswith(tuple(",;|")) for field in rows[start.row_index])
        row_counts = Counter(map(len, rows))
        matching_row_count = max(row_counts[len(header)], row_counts[len(header) + 1])  # with row names
        score = (is_plausible, contains_name(header, target), matching_row_count, -start.row_index)
        candidates.append((score, delimiter, rows, start))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _has_row_names(header: list[str], rows: list[list[str]], delimiter: str, sample: str) -> bool:
    """Return whether each row starts with a name that has no header field, as R's `write.table` writes."""
    names = [row[0] for row in rows]
    if len(rows[0]) != len(header) + 1 or len(set(names)) < len(names) or not any(row[-1] for row in rows):
        return False
    # An unquoted field that contains the delimiter, such as a decimal comma, also makes a row longer.
    is_counter = names == [str(number) for number in range(1, len(names) + 1)]
    return is_counter or delimiter == "\t" or f'\n"{names[0]}"{delimiter}' in sample


def _are_unambiguous_numbers(fields: Iterable[str], delimiter: str) -> bool:
    """Return whether all `fields` are missing, or numbers whose values do not depend on the decimal mark."""
    numerals = set(fields) - MISSING_VALUE_MARKERS
    try:
        list(map(float, numerals))
    except ValueError:
        return False
    # 1.234 may have a thousands separator.
    return delimiter in (",", WHITESPACE_DELIMITER) or all(text.strip()[-4:-3] != "." for text in numerals)
