"""Load a file of any supported format into a data frame whose index is the 1-based row number."""

import csv
import struct
from collections.abc import Sequence
from pathlib import Path

import chardet
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from simkit.exceptions import SettingError, TableFormatError
from simkit.tabular.arff import parse_arff
from simkit.tabular.csv_detection import detect_csv_layout
from simkit.tabular.csv_parser import open_text, parse_csv
from simkit.tabular.header import (
    SAMPLE_ROW_COUNT,
    contains_name,
    count_nonempty_fields,
    find_table_start,
    get_column_names,
    record_table_start,
)
from simkit.utils.formatting import format_list

_SPREADSHEET_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET_SUFFIXES = {".parquet", ".pq"}
_UNSUPPORTED_FORMATS = {
    "SPSS": (".sav", ".zsav", ".por"),
    "SAS": (".sas7bdat", ".xpt"),
    "R data": (".rds", ".rda", ".rdata"),
    "MATLAB": (".mat",),
    "NumPy": (".npy", ".npz"),
    "pickle": (".pkl", ".pickle"),
    "HDF5 or netCDF": (".h5", ".hdf5", ".nc"),
    "Arrow": (".feather", ".arrow"),
    "SQLite": (".sqlite", ".sqlite3", ".db"),
    "JSON": (".json", ".jsonl", ".ndjson"),
    "XML or HTML": (".xml", ".html", ".htm"),
    "Apple Numbers": (".numbers",),
    "compressed": (".zip", ".gz", ".bz2", ".xz", ".zst", ".7z"),
}
_SUPPORTED_FORMATS = "Save the table as .csv, .xlsx, .parquet, .dta or .arff, without compression."


def load_frame(
    path: Path, roles: dict[str, str], features: Sequence[str], encoding: str | None, notes: list[str]
) -> tuple[pd.DataFrame, str]:
    """Return the rows of the table, and the delimiter ("" in binary formats).

    `roles` maps "target" and other roles to column names. In delimited text, columns of unambiguous numbers
    are parsed as floats, except for the groups and the time. Everything that is skipped is added to `notes`.
    """
    suffix, target = path.suffix.lower(), roles["target"]
    text_columns = [roles[role] for role in ("groups", "time") if role in roles]
    requested_names = [*roles.values(), *features, *",".join(features).split(",")]
    try:
        path.stat()  # raises an OSError that has a `strerror` if the file does not exist
        for format_name, suffixes in _UNSUPPORTED_FORMATS.items():
            if suffix in suffixes:
                raise TableFormatError(
                    f"Cannot read {path}: {format_name} files are not supported. {_SUPPORTED_FORMATS}"
                )
        if suffix in _PARQUET_SUFFIXES:
            return _number_rows(_load_parquet(path, requested_names, notes)), ""
        if suffix == ".dta":
            return _number_rows(pd.read_stata(path, preserve_dtypes=False)), ""
        if suffix in _SPREADSHEET_SUFFIXES:
            return _load_spreadsheet(path, target, notes), ""
        content = _read_as_utf8(path, encoding, notes)
        if suffix == ".arff":
            return parse_arff(open_text(content), path), ","
        layout = detect_csv_layout(open_text(content), path, target, text_columns, notes)
        return parse_csv(content, layout, path, notes), layout.delimiter
    except SettingError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        csv.Error,
        struct.error,
        pa.ArrowException,
        CalamineError,
    ) as error:
        raise TableFormatError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _read_as_utf8(path: Path, encoding: str | None, notes: list[str]) -> bytes:
    content = path.read_bytes()
    if encoding is None:
        detection = chardet.detect(
            content,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            max_bytes=len(content) + 1,
            prefer_superset=False,
        )
        encoding = detection["encoding"]
        if encoding is None:
            raise TableFormatError(f"{path} is not text but {detection['mime_type']}. {_SUPPORTED_FORMATS}")
        if not encoding.lower().startswith(("ascii", "utf")):
            notes.append(
                f"The file is not UTF-8 and was read as {encoding}. If text looks wrong, save as UTF-8."
            )
    return content.decode(encoding).encode()


def _number_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1))


def _load_parquet(path: Path, requested_names: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """Load the columns, and those levels of a stored pandas index that are among `requested_names`."""
    import pyarrow.parquet

    # As floats, which pandas uses for integers with nulls, large identifiers would merge.
    nullable_dtypes = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    frame = pyarrow.parquet.read_table(path).to_pandas(types_mapper=nullable_dtypes.get)
    level_names = [name for name in frame.index.names if name not in (None, *frame)]
    kept_names = [name for name in level_names if contains_name(requested_names, str(name))]
    if dropped_names := [repr(name) for name in level_names if name not in kept_names]:
        notes.append(f"Left out the index {format_list(dropped_names)}.")
    return frame.reset_index(kept_names)


def _load_spreadsheet(path: Path, target: str, notes: list[str]) -> pd.DataFrame:
    """Load the sheet whose header contains `target`, or else the first nonempty sheet."""
    sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    samples = {name: sheet.head(SAMPLE_ROW_COUNT).to_numpy().tolist() for name, sheet in sheets.items()}
    samples = {name: rows for name, rows in samples.items() if any(map(count_nonempty_fields, rows))}
    if not samples:
        raise TableFormatError(f"{path} is empty.")
    matching_sheets = [
        name
        for name, rows in samples.items()
        if contains_name(get_column_names(rows, find_table_start(rows, target)), target)
    ]
    if len(matching_sheets) > 1:
        raise TableFormatError(
            f"The sheets {format_list(map(repr, matching_sheets))} all have a column {target!r}. "
            "Save one of them as a separate file."
        )
    sheet_name = (matching_sheets or list(samples))[0]
    if other_sheets := [repr(name) for name in samples if name != sheet_name]:
        notes.append(f"Read the sheet {sheet_name!r} and left out {format_list(other_sheets)}.")
    rows = samples[sheet_name]
    start = find_table_start(rows, target)
    record_table_start(rows, start, notes)
    frame = sheets[sheet_name].iloc[start.data_index :].set_axis(get_column_names(rows, start), axis=1)
    return frame.set_axis(frame.index + 1)
