"""Parse delimited text into a data frame whose index is the 1-based row number."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from simkit.exceptions import TableFormatError
from simkit.tabular.csv_detection import WHITESPACE_DELIMITER, CsvLayout, split_rows
from simkit.tabular.header import count_nonempty_fields
from simkit.tabular.number_parsing import MAX_EXACT_INTEGER
from simkit.tabular.type_inference import MISSING_VALUE_MARKERS
from simkit.utils.formatting import format_list

_CSV_BLOCK_BYTES = 1 << 23  # pyarrow needs each row to fit in a block


def open_text(content: bytes) -> io.TextIOWrapper:
    """Return the UTF-8 `content` as a stream with universal newlines."""
    return io.TextIOWrapper(io.BytesIO(content), "utf-8")


def parse_csv(content: bytes, layout: CsvLayout, path: Path, notes: list[str]) -> pd.DataFrame:
    """Parse the UTF-8 `content`. Columns that are not numeric in `layout`, or in later rows, are text."""
    if layout.delimiter == WHITESPACE_DELIMITER:  # pyarrow needs a single character between fields
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=" ").writerows(split_rows(open_text(content), layout.delimiter))
        content = buffer.getvalue().encode()
    try:
        frame, ragged_rows = _parse_rows(content, layout)
    except pa.ArrowInvalid:  # a column that is numeric in the sample has text in a later row
        layout = layout._replace(is_numeric=[False for _ in layout.is_numeric])
        frame, ragged_rows = _parse_rows(content, layout)
    if large_integer_names := _find_large_integer_columns(frame):  # as floats, they may have been rounded
        is_numeric = np.array(layout.is_numeric) & ~frame.columns.isin(large_integer_names)
        layout = layout._replace(is_numeric=is_numeric.tolist())
        frame, ragged_rows = _parse_rows(content, layout)
    _validate_ragged_rows(ragged_rows, layout.delimiter, notes)
    row_numbers = np.arange(len(frame) + len(ragged_rows)) + layout.data_index + 1
    frame.index = np.setdiff1d(row_numbers, [row.number for row in ragged_rows], assume_unique=True)
    _validate_quoting(frame, layout, path)
    return frame.set_axis(layout.column_names, axis=1)


def _find_large_integer_columns(frame: pd.DataFrame) -> list[str]:
    maxima = frame.select_dtypes(float).abs().max()
    return maxima.index[maxima.between(MAX_EXACT_INTEGER, np.inf, "left")].tolist()


def _parse_rows(content: bytes, layout: CsvLayout) -> tuple[pd.DataFrame, list[pyarrow.csv.InvalidRow]]:
    """Return the table, with its columns named by position, and the rows with another number of fields."""
    ragged_rows = []

    def skip_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged_rows.append(row)
        return "skip"

    column_types = {
        str(index): pa.float64() if is_numeric else pa.string()
        for index, is_numeric in enumerate(layout.is_numeric)
    }
    with pa.BufferReader(content) as file:
        table = pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                use_threads=False,  # with threads, ragged rows have no row numbers
                block_size=_CSV_BLOCK_BYTES,
                skip_rows_after_names=layout.data_index,
                column_names=list(column_types),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=column_types, null_values=sorted(MISSING_VALUE_MARKERS)),
        )
    frame = table.to_pandas(self_destruct=True)
    pa.default_memory_pool().release_unused()
    return frame, ragged_rows


def _validate_ragged_rows(rows: list[pyarrow.csv.InvalidRow], delimiter: str, notes: list[str]) -> None:
    """Raise if a ragged row holds data. Comments and single fields, such as footnotes, only get a note."""
    comment_row_numbers = []
    for row in rows:
        field_count = count_nonempty_fields(next(csv.reader([row.text], delimiter=delimiter)))
        if field_count > 1 and not row.text.startswith("#"):
            raise TableFormatError(
                f"Row {row.number} has {row.actual_columns} fields, but the table has {row.expected_columns} "
                f"columns: {row.text[:60]!r}. Complete the row, and quote fields that contain {delimiter!r}."
            )
        if field_count:
            comment_row_numbers.append(str(row.number))
    if comment_row_numbers:
        notes.append(f"Left out text that is not part of the table: row {format_list(comment_row_numbers)}.")


def _validate_quoting(frame: pd.DataFrame, layout: CsvLayout, path: Path) -> None:
    """Raise if the second line of a multiline field has as many fields as a row: a quote is not closed."""
    column_count = len(layout.is_numeric)
    if column_count <= 2 or layout.delimiter == WHITESPACE_DELIMITER:  # ordinary text has such lines
        return
    for name in frame.columns[~np.array(layout.is_numeric)]:
        column = frame[name]
        for row_number, field in column[column.str.contains("\n", regex=False)].items():
            if field.split("\n")[1].count(layout.delimiter) == column_count - 1:
                raise TableFormatError(
                    f"Unterminated quoted field in {path}, row {row_number}. Add the closing quote."
                )
