"""Copy and rearrange the rows of a user's X or y, preserving its container type."""

import copy
from typing import Any

import numpy as np
import pandas as pd

_JITTER_WEIGHT = 0.1


def copy_rows(data: Any, rows: np.ndarray | None) -> Any:
    """Return a copy of `data[rows]`, or of all of `data` for None. A pandas index stays in its own order."""
    if rows is None:
        return copy.deepcopy(data)
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.iloc[rows].set_axis(data.index[: len(rows)].copy(deep=True))
    if isinstance(data, list | tuple):
        return type(data)(copy.deepcopy(data[row]) for row in rows)
    if hasattr(data, "tocsr"):
        return data.tocsr()[rows].asformat(data.format)
    return data[rows]


def jitter_rows(X: Any, original_X: Any) -> None:
    """Move the floating-point values of `X` toward `original_X` in place, so that no two rows are equal."""
    if isinstance(X, pd.DataFrame):
        for dtype in (np.float32, np.float64):
            columns = np.flatnonzero(X.dtypes == dtype)
            if len(columns):
                X.iloc[:, columns] = _interpolate_values(
                    X.iloc[:, columns].to_numpy(), original_X.iloc[:, columns].to_numpy()
                )
    elif isinstance(X, np.ndarray) and X.dtype.kind == "f":
        X[...] = _interpolate_values(X, original_X)


def _interpolate_values(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    interpolated = (1 - _JITTER_WEIGHT) * start + _JITTER_WEIGHT * np.nan_to_num(end)
    return np.where(np.isfinite(end), interpolated, start)
