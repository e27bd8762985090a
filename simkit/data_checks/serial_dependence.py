"""Test the target for autocorrelation, and find a date column along which it is autocorrelated."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from simkit.data_checks.dataset import AuditDataset
from simkit.data_checks.ranked_columns import RankedColumns

# The chi-squared approximation understates the p-value for short series and rare classes.
_SIGNIFICANCE_LEVEL = 0.001
_MIN_AUTOCORRELATION = 0.1
_MAX_LAG = 10
_MIN_ROWS_PER_LAG = 5

_PERIOD_NAME_PATTERN = re.compile(r"(?i)date|datetime|timestamp|time|day|week|month|quarter|year|period|t")
_BIRTH_NAME_PATTERN = re.compile(r"(?i)birth|born|(^|[\W_])dob($|[\W_])")  # an age, not a time of observation
_MIN_DATE_COUNT = 6
_MIN_NUMBERED_PERIOD_COUNT = 25  # more than the hours of a day or the months of a year
_MAX_MISSING_DATE_FRACTION = 0.2


class Autocorrelation(NamedTuple):
    """The autocorrelation of largest magnitude, its lag, and the Ljung-Box p-value over all lags."""

    value: float
    lag: int
    p_value: float


def detect_autocorrelation(series: np.ndarray, *, positive_only: bool = False) -> Autocorrelation | None:
    """Apply the Ljung-Box test. Return None unless the autocorrelation is significant and not small.

    `positive_only` also requires a lag whose autocorrelation is significantly positive on its own.
    """
    n = len(series)
    lags = np.arange(1, min(_MAX_LAG, n // _MIN_ROWS_PER_LAG) + 1)
    if not len(lags) or not np.ptp(series):
        return None
    series = series - series.mean()
    values = np.array([series[lag:] @ series[:-lag] for lag in lags]) / (series @ series)
    magnitudes, min_z_score = (values, 3) if positive_only else (np.abs(values), 2)
    peak_index = int(magnitudes.argmax())
    p_value = special.chdtrc(len(lags), n * (n + 2) * (values**2 / (n - lags)).sum())
    min_magnitude = max(_MIN_AUTOCORRELATION, min_z_score / np.sqrt(n))  # the standard error is 1 / sqrt(n)
    if magnitudes[peak_index] < min_magnitude or p_value >= _SIGNIFICANCE_LEVEL:
        return None
    return Autocorrelation(values[peak_index], peak_index + 1, p_value)


def find_date_columns(frame: pd.DataFrame, columns: RankedColumns) -> np.ndarray:
    """Return a mask (p,) of the dates, and of the numbers that are named and laid out as periods."""
    is_date = np.array([dtype.kind == "M" for dtype in frame.dtypes])
    for index, name in enumerate(columns.names):
        if is_date[index] or not _PERIOD_NAME_PATTERN.fullmatch(name):
            continue
        values = frame.iloc[:, index]
        if values.dtype.kind in "iuf" and columns.level_counts[index] >= _MIN_NUMBERED_PERIOD_COUNT:
            is_balanced = not (values % 1).any() and values.value_counts().nunique() == 1
            is_date[index] = is_balanced or values.is_monotonic_increasing or values.is_monotonic_decreasing
    return is_date


def find_autocorrelated_date(
    data: AuditDataset,
    columns: RankedColumns,
    is_date: np.ndarray,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[int, Autocorrelation] | None:
    """Return the index of the date column along which y is most autocorrelated, or None.

    With `groups`, similar targets within a group are not evidence, because splits keep the groups intact.
    """
    series = data.binary_target.astype(float) if data.classes else data.ranked_target
    shuffled_rows = rng.permutation(data.n)  # so that row order does not break ties between dates
    samples = [(series, shuffled_rows)]
    if groups is not None:
        group_means = np.bincount(groups, series) / np.bincount(groups)
        one_row_per_group = shuffled_rows[np.sort(np.unique(groups[shuffled_rows], return_index=True)[1])]
        samples = [((series - group_means[groups]).round(12), shuffled_rows), (series, one_row_per_group)]
    candidates = []
    is_usable = is_date & (columns.level_counts >= _MIN_DATE_COUNT)
    for index in np.flatnonzero(is_usable):
        is_missing = columns.is_missing[index]
        if is_missing.mean() > _MAX_MISSING_DATE_FRACTION or _BIRTH_NAME_PATTERN.search(columns.names[index]):
            continue
        for values, rows in samples:
            rows = rows[~is_missing[rows]]
            rows = rows[columns.ranks[index, rows].argsort(kind="stable")]
            # Shuffled folds leak if rows that are close in time have similar targets.
            if result := detect_autocorrelation(values[rows], positive_only=True):
                candidates.append((int(index), result))
    return max(candidates, key=lambda candidate: candidate[1].value, default=None)
