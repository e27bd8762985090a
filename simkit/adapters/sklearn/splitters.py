"""Apply a scikit-learn splitter so that its splits respect groups and time."""

import warnings
from typing import Any

import numpy as np

from simkit.exceptions import SettingError
from simkit.utils.representation import format_value

_SplitList = list[tuple[np.ndarray, np.ndarray]]


def split_rows(
    splitter: Any, X: Any, y: np.ndarray, units: np.ndarray | None, time: np.ndarray | None
) -> _SplitList:
    """List the (train, test) rows of `splitter`. If it would separate a unit's rows, it splits the units."""
    if type(splitter).__name__ == "TimeSeriesSplit":
        return _split_by_time(splitter, y, units, np.arange(len(y)) if time is None else time)
    if units is None:
        return list(splitter.split(X, y))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored|The least populated class")
        pairs = list(splitter.split(X, y, units))
        if not any(np.isin(units[test], units[train]).any() for train, test in pairs):
            return pairs
        _, first_rows, codes = np.unique(units, return_index=True, return_inverse=True)
        try:
            return _split_by_code(splitter, y, codes, np.sort(first_rows))
        except (ValueError, IndexError) as error:
            raise SettingError(
                f"{format_value(splitter)} cannot split the {len(first_rows)} groups as units ({error}) "
                "Use fewer splits, or a splitter that takes groups."
            ) from error


def _split_by_code(
    splitter: Any, y: np.ndarray, codes: np.ndarray, representative_rows: np.ndarray
) -> _SplitList:
    """Split `representative_rows`, one for each code, and expand each to all rows with its code."""

    def expand_to_rows(indices: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(codes, codes[representative_rows[indices]]))

    return [
        (expand_to_rows(train), expand_to_rows(test))
        for train, test in splitter.split(representative_rows, y[representative_rows])
    ]


def _split_by_time(splitter: Any, y: np.ndarray, units: np.ndarray | None, time: np.ndarray) -> _SplitList:
    """Split as `ForwardChaining` does: equal times stay together, and test groups are not trained on."""
    _, first_rows, time_codes = np.unique(time, return_index=True, return_inverse=True)
    pairs = _split_by_code(splitter, y, time_codes, first_rows)
    if units is not None:
        pairs = [(train[~np.isin(units[train], units[test])], test) for train, test in pairs]
    if not all(len(train) for train, _ in pairs):
        raise SettingError(
            f"{format_value(splitter)} finds no past rows outside the groups that it predicts. To forecast "
            "groups that are already known, omit the groups argument."
        )
    return pairs
