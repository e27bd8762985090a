"""Write out-of-fold predictions as a CSV file, in which a spreadsheet takes no text for a formula."""

from pathlib import Path
from typing import Any

import pandas as pd

from simkit.exceptions import StorageError
from simkit.utils.atomic_write import write_atomically

_FIRST_COLUMNS = ["row", "fold"]
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def validate_predictions_path(path: Path) -> None:
    """Raise StorageError unless `path` is new, or holds the predictions of an earlier run."""
    if path.suffix.lower() != ".csv":
        raise StorageError(f"predictions={str(path)!r} must end in .csv.")
    if not path.exists() or not path.stat().st_size:
        return
    try:
        first_columns = list(pd.read_csv(path, nrows=0).columns[:2])
    except ValueError:
        first_columns = []
    if first_columns != _FIRST_COLUMNS:
        raise StorageError(
            f"predictions={str(path)!r} exists, and is not a file of predictions. Choose another name."
        )


def write_predictions(predictions: pd.DataFrame, path: Path) -> Path:
    """Write `Evaluation.predictions`, with its index as the column `row`."""
    table = predictions.reset_index(names=_FIRST_COLUMNS[0], allow_duplicates=True)
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(index, table.iloc[:, index].map(_quote_formula))
    text = table.rename(columns=_quote_formula).to_csv(index=False)
    # Excel needs a byte order mark to read other characters than ASCII.
    return write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def _quote_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value
