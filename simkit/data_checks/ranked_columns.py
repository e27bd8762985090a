"""Convert the columns of X to ranks, so that the checks are independent of units, outliers and dtypes."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simkit.utils.chunking import iter_slices

MAX_CHUNK_ELEMENTS = 2**20
_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|index|idx|key|no|nr)$|^id[\W_])|[a-z]I[Dd]$"
)
# A text column, or one named like an ID, is an identifier if it has this many distinct values, and
# at most this many rows for each value.
_MIN_IDENTIFIER_LEVELS = 10
_MAX_ROWS_PER_IDENTIFIER = 20
# Distinct integers are a row counter if they increase, or if their range is below this multiple of n.
_MAX_COUNTER_RANGE_RATIO = 3
_MIN_FREE_TEXT_WORDS = 5  # in the median value; a person's name has fewer
_FREE_TEXT_SAMPLE_ROWS = 100


@dataclass(frozen=True)
class RankedColumns:
    """The columns of X as mid-ranks.

    Attributes
    ----------
    names : list of str
    ranks : ndarray of shape (p, n)
        In (0, 1).
    is_missing : ndarray of shape (p, n)
    level_counts : ndarray of shape (p,)
        The number of distinct values.
    is_identifier : ndarray of shape (p,)
        Whether the column appears to identify a row or a subject.
    is_free_text : ndarray of shape (p,)
        Whether it holds sentences. Their values are as distinct as identifiers, but are meant as features.
    """

    names: list[str]
    ranks: np.ndarray
    is_missing: np.ndarray
    level_counts: np.ndarray
    is_identifier: np.ndarray
    is_free_text: np.ndarray


def compute_midranks(values: np.ndarray) -> np.ndarray:
    """Return (mid-rank - 1/2) / n along the last axis. NaNs are tied, and rank above all other values."""
    n = values.shape[-1]
    order = values.argsort(axis=-1)
    sorted_values = np.take_along_axis(values, order, -1)
    is_run_start = np.ones(values.shape, bool)
    is_run_start[..., 1:] = (sorted_values[..., 1:] != sorted_values[..., :-1]) & ~np.isnan(
        sorted_values[..., :-1]
    )
    run_starts = np.flatnonzero(is_run_start)
    run_lengths = np.diff(run_starts, append=is_run_start.size)
    sorted_ranks = np.repeat((run_starts % n + run_lengths / 2) / n, run_lengths).reshape(values.shape)
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, sorted_ranks, -1)
    return ranks


def rank_columns(X: Any, n: int) -> RankedColumns:
    """Rank each column of an array, data frame, sparse matrix or list of `n` rows."""
    frame = _as_frame(X, n).infer_objects()
    p = frame.shape[1]
    dtype_kinds = np.array([dtype.kind for dtype in frame.dtypes])
    is_numeric = np.isin(dtype_kinds, list("biuf"))
    ranks, level_counts, is_counter = np.empty((p, n)), np.empty(p, int), np.zeros(p, bool)
    is_missing = np.empty((p, n), bool)
    for chunk in iter_slices(p, MAX_CHUNK_ELEMENTS // n):
        if is_numeric[chunk].all():
            values = np.ascontiguousarray(frame.iloc[:, chunk].to_numpy(float, na_value=np.nan).T)
        else:
            values = np.array([_encode_column(column) for _, column in frame.iloc[:, chunk].items()])
        ranks[chunk], is_missing[chunk] = compute_midranks(values), np.isnan(values)
        level_counts[chunk] = np.count_nonzero(np.diff(np.sort(ranks[chunk])), axis=1) + 1
        with np.errstate(invalid="ignore"):
            is_sequential = (np.ptp(values, axis=1) < _MAX_COUNTER_RANGE_RATIO * n) | (
                np.diff(values) > 0
            ).all(1)
        is_counter[chunk] = (values == np.rint(values)).all(1) & is_sequential & (level_counts[chunk] == n)
    names = list(map(str, frame.columns))
    has_identifier_name = np.array([bool(_IDENTIFIER_NAME_PATTERN.search(name)) for name in names])
    is_text = ~is_numeric & ~np.isin(dtype_kinds, list("Mm"))
    has_many_levels = level_counts >= max(_MIN_IDENTIFIER_LEVELS, n / _MAX_ROWS_PER_IDENTIFIER)
    is_identifier = (is_counter & is_numeric) | ((has_identifier_name | is_text) & has_many_levels)
    is_free_text = is_text & is_identifier
    for index in np.flatnonzero(is_free_text):
        sample = frame.iloc[:, index].dropna().head(_FREE_TEXT_SAMPLE_ROWS)
        is_free_text[index] = np.median([len(str(text).split()) for text in sample]) >= _MIN_FREE_TEXT_WORDS
    return RankedColumns(names, ranks, is_missing, level_counts, is_identifier, is_free_text)


def _as_frame(X: Any, n: int) -> pd.DataFrame:
    if hasattr(X, "toarray"):
        X = X.toarray()
    elif hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame):
        return X
    return pd.DataFrame(X.reshape(n, -1) if isinstance(X, np.ndarray) else X, copy=False)


def _encode_column(column: pd.Series) -> np.ndarray:
    """Return floats in the same order as the values of `column`."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    codes = pd.factorize(column if column.dtype.kind in "Mm" else column.astype("str"), sort=True)[0]
    return np.where(codes < 0, np.nan, codes)
