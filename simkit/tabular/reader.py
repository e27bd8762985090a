"""`sk.read_table`: read a file into X, y and other roles, and record what is excluded."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from simkit.exceptions import DataError, SettingError, TableFormatError
from simkit.tabular.data_rows import find_data_rows
from simkit.tabular.file_formats import load_frame
from simkit.tabular.header import casefold_name, normalize_name
from simkit.tabular.type_inference import (
    convert_to_text,
    convert_typed_column,
    detect_decimal_mark,
    infer_column_type,
    is_text,
    narrow_dtype,
    normalize_text,
)
from simkit.utils.formatting import format_count, format_list
from simkit.utils.validation import format_suggestion

_CANONICAL_INTEGER_PATTERN = "(0|-?[1-9][0-9]{0,14})([.]0)?"  # no leading zeros, and exact as a float
# The names that pandas, R and Arrow give to a saved index.
_INDEX_NAME_PATTERN = re.compile(r"(?i)index|level_0|row[._ ]?(names?|number|id)|__index_level_\d+__|[.]{3}1")
_DEFAULT_NAME_PATTERN = re.compile(r"X([.]\d)?|V1|Column1")  # an index only if it counts the rows
# pandas is slow on many single-column blocks. Consolidating them takes a copy, which only wide frames need.
_MAX_UNCONSOLIDATED_COLUMNS = 100


@dataclass(frozen=True, eq=False, repr=False)
class TableData:
    """The columns of a table, by role. Print it to see its shape and notes.

    Attributes
    ----------
    X : DataFrame
        Numbers, booleans, dates and text. Missing values stay missing, and nothing is encoded.
    y : Series
        Numbers, booleans or text, with no missing values.
    groups, time, weights : ndarray or None
        With no missing values. `time` holds numbers or dates, and the rows are sorted by it.
    row_numbers : ndarray
        Each row's number in the file, as the notes and errors count them.
    notes : list of str
        What was excluded, reordered or assumed.
    """

    X: pd.DataFrame
    y: pd.Series
    groups: np.ndarray | None
    time: np.ndarray | None
    weights: np.ndarray | None
    row_numbers: np.ndarray
    notes: list[str]

    def __repr__(self) -> str:
        shape = f"{format_count(len(self.y), 'row')} and {format_count(self.X.shape[1], 'feature')}"
        return "\n- ".join([f"A table of {shape}, with the target {self.y.name!r}.", *self.notes])


def read_table(
    path: str | PathLike[str],
    target: str | int,
    features: Sequence[str | int] | None = None,
    groups: str | int | None = None,
    time: str | int | None = None,
    *,
    weights: str | int | None = None,
    encoding: str | None = None,
) -> TableData:
    """Read a delimited text, Excel, Parquet, Stata or ARFF file, as the commands do.

    Parameters
    ----------
    path : str or path
    target : str or int
        The name of the column to predict, in any letter case. Without a header, columns are numbered from 1.
    features : sequence of str or int, optional
        By default, all other columns except a saved index. An item may be a comma-separated list of names.
    groups, time, weights : str or int, optional
        The columns that hold each row's group, time and nonnegative weight.
    encoding : str, optional
        The encoding of a text file. By default it is detected.

    Returns
    -------
    TableData
        With the attributes `X`, `y`, `groups`, `time`, `weights` and `notes`. Rows that lack a target, group,
        time or weight are excluded, and `notes` lists all exclusions.

    Raises
    ------
    SettingError
        If the file cannot be read or is ambiguous, a column is unknown, or its values do not suit its role.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "patients.csv")
    ...     _ = path.write_text("mass;outcome\\n71,4 kg;yes\\n80,5 kg;no\\n")
    ...     table = read_table(path, "outcome")
    >>> table.X["mass"].tolist(), table.y.tolist()
    ([71.4, 80.5], ['yes', 'no'])
    """
    notes: list[str] = []
    arguments = {"target": str(target), "groups": groups, "time": time, "weights": weights}
    requested_roles = {role: str(name) for role, name in arguments.items() if name is not None}
    features = [features] if isinstance(features, str | int) else features
    requested_features = [] if features is None else list(map(str, features))
    frame, delimiter = load_frame(
        Path(path).expanduser(), requested_roles, requested_features, encoding, notes
    )
    frame = _normalize_header(frame, notes)
    roles = {role: _find_column(name, frame.columns) for role, name in requested_roles.items()}
    if len(set(roles.values())) < len(roles):
        raise SettingError(
            f"The {format_list(roles)} need different columns; got {format_list(map(repr, roles.values()))}."
        )
    feature_names = _select_features(frame.columns, requested_features, roles, notes)

    columns = {name: _normalize_column(column) for name, column in frame.items()}
    is_data = find_data_rows(columns, roles["target"], notes)
    if not is_data.all():
        columns = {name: column[is_data].infer_objects() for name, column in columns.items()}
    has_text = any(map(is_text, columns.values()))
    decimal_mark = detect_decimal_mark(columns.values(), delimiter) if has_text else None

    def convert_column(column: pd.Series) -> pd.Series:
        if column.dtype.kind != "O":
            return column
        column = convert_typed_column(column)  # a spreadsheet column has one type only without its footnotes
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = normalize_text(column.astype("str"))
            if column.name not in map(roles.get, ("groups", "time", "weights")):
                return column  # declared categories stay text, even 1, 2 and 3
        if not is_text(column):
            return column
        if column.name == roles.get("groups"):
            return _convert_group_labels(column, notes)
        return infer_column_type(column, decimal_mark, delimiter, notes)

    # Drop rows without a target before converting the features, so that a row of units cannot make them text.
    role_columns = {name: convert_column(columns[name]) for name in roles.values()}
    rows = _select_complete_rows(role_columns, roles, notes)
    columns = {name: narrow_dtype(convert_column(_take_rows(columns[name], rows))) for name in feature_names}
    if not requested_features:
        feature_names = _exclude_index_columns(columns, notes)
    columns |= {name: narrow_dtype(_take_rows(column, rows)) for name, column in role_columns.items()}

    X = _build_feature_frame(columns, feature_names, notes)
    if X.empty:
        raise DataError(f"{path} has no column with values to predict {target!r} from.")
    y = columns[roles["target"]]
    _validate_target(y)
    if "weights" in roles:
        _validate_weights(columns[roles["weights"]])
    for name in feature_names:  # codes may differ in case on purpose, so this is not an error
        if labels := _find_near_duplicate_labels(columns[name]):
            notes.append(
                f"Column {name!r} has similar values that were not merged: {format_list(map(repr, labels))}."
            )
    return TableData(
        X,
        y.reset_index(drop=True),
        groups=columns[roles["groups"]].to_numpy() if "groups" in roles else None,
        time=columns[roles["time"]].to_numpy() if "time" in roles else None,
        weights=columns[roles["weights"]].to_numpy(float) if "weights" in roles else None,
        row_numbers=y.index.to_numpy(),
        notes=notes,
    )


def _normalize_column(column: pd.Series) -> pd.Series:
    column = convert_typed_column(column)
    return normalize_text(column) if is_text(column) else column


def _take_rows(column: pd.Series, rows: np.ndarray | None) -> pd.Series:
    return column if rows is None else column.iloc[rows]


def _exclude_index_columns(features: dict[str, pd.Series], notes: list[str]) -> list[str]:
    """Return the names of `features`, without the leading columns that are a saved row index."""
    names = list(features)
    while len(names) > 1 and _is_index_column(features[names[0]]):
        notes.append(f"Left out the index {names.pop(0)!r}. To use it, name it among the features.")
    return names


def _is_index_column(column: pd.Series) -> bool:
    if _INDEX_NAME_PATTERN.fullmatch(str(column.name)):
        return column.dtype.kind in "iO" and column.is_unique
    if _DEFAULT_NAME_PATTERN.fullmatch(str(column.name)) and column.dtype.kind == "i":
        # The difference from the row number is constant, even if rows were dropped or sorted.
        return column.min() <= 1 and (column - column.index).nunique() == 1
    return False


def _normalize_header(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Normalize the column names, require them to be unique, and drop the columns that have none."""
    names = list(map(normalize_name, frame.columns))
    unnamed_indices = [index for index, name in enumerate(names) if not name or name.startswith("Unnamed: ")]
    nonempty_numbers = [
        str(index + 1) for index in unnamed_indices if frame.iloc[:, index].replace("", None).count()
    ]
    if nonempty_numbers:
        notes.append(f"Left out column {format_list(nonempty_numbers)}, which has no name.")
    if repeated_names := [repr(name) for name, count in Counter(names).items() if name and count > 1]:
        raise TableFormatError(
            f"The header names {format_list(repeated_names)} more than once. Give each column a unique name."
        )
    frame = frame.set_axis(names, axis=1)
    return frame.drop(columns=[names[index] for index in unnamed_indices]) if unnamed_indices else frame


def _find_column(name: str, column_names: pd.Index) -> str:
    """Return the column name that equals `name`, or else the only one that equals it in another case."""
    if name in column_names:
        return name
    matches = [other for other in column_names if casefold_name(other) == casefold_name(name)]
    if len(matches) > 1:
        raise SettingError(
            f"{name!r} matches the columns {format_list(map(repr, matches))}. Give the exact name."
        )
    if not matches:
        raise SettingError(f"The table has no column {name!r}. {format_suggestion(name, column_names)}")
    return matches[0]


def _select_features(
    column_names: pd.Index, features: Sequence[str], roles: dict[str, str], notes: list[str]
) -> list[str]:
    """Return the column names that `features` refers to. By default, return all that have no role."""
    available_names = [name for name in column_names if name not in roles.values()]
    if not features:
        return available_names
    requested_names = []
    for item in features:
        requested_names += [item] if item in column_names else item.split(",")
    selected_names = dict.fromkeys(_find_column(name, column_names) for name in requested_names if name)
    for role, name in roles.items():
        if name in selected_names:
            raise SettingError(f"{name!r} is the {role} column, so it cannot also be a feature.")
    if unused_names := [repr(name) for name in available_names if name not in selected_names]:
        notes.append(f"Left out the columns that are not features: {format_list(unused_names)}.")
    return list(selected_names)


def _convert_group_labels(column: pd.Series, notes: list[str]) -> pd.Series:
    """Merge labels that may be spellings of one group, such as 7 and 007. Keep integers as integers.

    Merging two distinct groups only keeps them in one fold, whereas splitting one group would leak.
    """
    column = convert_to_text(column)
    labels = column.dropna().drop_duplicates()
    keys = _normalize_labels(labels).str.replace(r"^\+?0*([0-9]+?)([.]0*)?$", r"\1", regex=True)
    if (is_merged := keys.duplicated(keep=False)).any():
        spellings = labels[keys[is_merged].sort_values(kind="stable").index]
        notes.append(
            f"Merged the spellings of a group in {column.name!r}: {format_list(map(repr, spellings))}."
        )
        column = column.map(labels.groupby(keys).transform("first").set_axis(labels))
    return column.astype(float) if labels.str.fullmatch(_CANONICAL_INTEGER_PATTERN).all() else column


def _select_complete_rows(
    columns: dict[str, pd.Series], roles: dict[str, str], notes: list[str]
) -> np.ndarray | None:
    """Return the positions of the rows that have a value for every role, sorted by time; None for all."""
    is_complete = np.ones(len(columns[roles["target"]]), bool)
    for name in roles.values():
        is_missing = columns[name].isna().to_numpy() & is_complete
        if is_missing.any():
            notes.append(
                f"Left out {is_missing.sum()} of {len(is_missing)} rows for having no {name!r}: "
                f"row {format_list(map(str, columns[name].index[is_missing]))}."
            )
        is_complete &= ~is_missing
    if not is_complete.any():
        raise DataError(f"No row has a value in {format_list(map(repr, roles.values()))}.")
    rows = np.flatnonzero(is_complete)
    if "time" in roles:
        time = columns[roles["time"]].iloc[rows]
        if time.dtype.kind not in "iufMm":
            raise DataError(
                f"The time column {time.name!r} needs numbers or dates such as 2024-12-31 in every row; "
                f"it starts with {time.iloc[0]!r}."
            )
        if not time.is_monotonic_increasing:
            notes.append(f"Put the rows in order of {time.name!r}.")
            return rows[time.argsort(kind="stable").to_numpy()]
    return None if is_complete.all() else rows


def _build_feature_frame(columns: dict[str, pd.Series], names: list[str], notes: list[str]) -> pd.DataFrame:
    """Return the columns `names` as a frame with a default index, without those that are empty."""
    empty_names = [name for name in names if pd.isna(columns[name].array).all()]
    if empty_names:
        notes.append(f"Left out the empty column {format_list(map(repr, empty_names))}.")
    X = pd.DataFrame(
        {name: columns[name].array for name in names}, copy=len(names) > _MAX_UNCONSOLIDATED_COLUMNS
    )
    return X.drop(columns=empty_names) if empty_names else X


def _validate_target(y: pd.Series) -> None:
    if y.dtype.kind in "Mm":
        raise DataError(f"The target {y.name!r} holds dates or times. It needs numbers or class labels.")
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise DataError(f"The target {y.name!r} is infinite in row {y.index[np.isinf(y)][0]}.")
    if labels := _find_near_duplicate_labels(y):
        raise DataError(
            f"The target {y.name!r} spells one label in several ways: {format_list(map(repr, labels))}. "
            "Use one spelling."
        )


def _validate_weights(weights: pd.Series) -> None:
    if weights.dtype.kind not in "iuf":
        raise DataError(f"The weights {weights.name!r} must be numbers; they start with {weights.iloc[0]!r}.")
    if (is_invalid := (weights < 0) | np.isinf(weights)).any():
        raise DataError(
            f"The weights {weights.name!r} must be finite and nonnegative; row {is_invalid.idxmax()} holds "
            f"{weights[is_invalid].iloc[0]}."
        )


def _normalize_labels(labels: pd.Series) -> pd.Series:
    """Remove differences of letter case, width, spacing and a final period."""
    is_ascii = labels.str.isascii().all()
    labels = labels.str.lower() if is_ascii else labels.str.normalize("NFKC").str.casefold()
    return labels.str.replace(r"\s+", " ", regex=True).str.rstrip(".")


def _find_near_duplicate_labels(column: pd.Series) -> list[str]:
    """Return the values that are equal to another after `_normalize_labels`."""
    if not is_text(column):
        return []
    values = column.dropna().drop_duplicates()
    keys = _normalize_labels(values)
    return values[keys[keys.duplicated(keep=False)].sort_values(kind="stable").index].tolist()
