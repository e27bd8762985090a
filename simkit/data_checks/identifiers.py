"""Decide which columns identify a row or a subject, on evidence strong enough to exclude them.

`RankedColumns.is_identifier` only selects candidates for the audit's tests. It also matches features such as
a city or `uv_index`.
"""

import re

import numpy as np
import pandas as pd

from simkit.data_checks.dataset import AuditDataset
from simkit.data_checks.ranked_columns import RankedColumns

_SUBJECT_NAME_PATTERN = re.compile(
    r"(?i)(subject|patient|participant|person|individual|respondent|customer|client|user|student|employee"
    r"|speaker|animal|household|case|record|row|sample)[\W_]?(id|no|nr|num|number|code|key|name)?|mrn|pid"
)
_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|guid)$|^id[\W_]|^(index|idx|key)$)|[a-z]I[Dd]$"
)
_SERIAL_NAME_PATTERN = re.compile(r"(?i)(^|[\W_])(no|nr|number|key|serial)$")
_CODE_PATTERN = r"[A-Za-z]+[\W_]?\d+"  # such as P001
_MIN_SUBJECT_COUNT = 5
_MIN_LEVEL_COUNT = 10
_MAX_ROWS_PER_LEVEL = 20
# Integers are codes if their range is below this multiple of their number. With fewer rows than
# _MIN_COUNTER_ROWS, a quantity such as age can be that dense, and distinct in every row, by chance.
_MAX_RANGE_RATIO = 3
_MIN_COUNTER_ROWS = 30
# The disagreement between the rows of one level, relative to that between rows of different levels.
_MAX_TARGET_DISAGREEMENT = 0.05
_MAX_FEATURE_DISAGREEMENT = 0.25
_MAX_NAMED_DISAGREEMENT = 0.5  # for either, if the column is named like an identifier
_MIN_EXPECTED_DISAGREEMENTS = 10
_MIN_COMPARED_FEATURES, _MAX_COMPARED_FEATURES = 3, 20
_MAX_SAMPLE_ROWS = 20_000


def find_identifiers(data: AuditDataset, columns: RankedColumns, rng: np.random.Generator) -> np.ndarray:
    """Return a mask (p,) of the identifiers. `data.X` must be a data frame."""
    is_identifier = np.zeros(len(columns.names), bool)
    for index in np.flatnonzero((columns.level_counts >= _MIN_SUBJECT_COUNT) & ~columns.is_free_text):
        is_identifier[index] = _is_identifier(data, columns, int(index), rng)
    return is_identifier


def _is_identifier(data: AuditDataset, columns: RankedColumns, index: int, rng: np.random.Generator) -> bool:
    name, level_count = columns.names[index], columns.level_counts[index]
    values = data.X.iloc[:, index]
    is_numeric = values.dtype.kind in "iuf"
    if values.dtype.kind in "bMm":
        return False
    if is_numeric:
        values = values.to_numpy(float, na_value=np.nan)
        values = values[np.isfinite(values)]
        if not len(values) or (values % 1).any():
            return False
    if _SUBJECT_NAME_PATTERN.fullmatch(name):
        return True
    if level_count < _MIN_LEVEL_COUNT:
        return False
    is_named = bool(_IDENTIFIER_NAME_PATTERN.search(name))
    has_small_levels = level_count * _MAX_ROWS_PER_LEVEL >= data.n
    if is_named and has_small_levels:
        return True
    if is_numeric:
        is_dense = np.ptp(values) < _MAX_RANGE_RATIO * level_count
        if level_count == data.n:
            return bool(_SERIAL_NAME_PATTERN.search(name)) or (is_dense and data.n >= _MIN_COUNTER_ROWS)
        if not (is_dense or is_named):
            return False
    elif 2 * level_count > values.count() or (has_small_levels and _has_code_format(values)):
        return True
    return _has_subject_structure(data, columns, index, is_named, rng)


def _has_code_format(values: pd.Series) -> bool:
    return bool(values.dropna().drop_duplicates().astype("str").str.fullmatch(_CODE_PATTERN).all())


def _has_subject_structure(
    data: AuditDataset, columns: RankedColumns, index: int, is_named: bool, rng: np.random.Generator
) -> bool:
    """Return whether the rows of a level have equal targets or similar features, and adjacent levels do not.

    The second condition separates a code from a quantity, whose adjacent values are also similar.
    """
    rows = rng.permutation(np.flatnonzero(~columns.is_missing[index]))[:_MAX_SAMPLE_ROWS]
    rows = rows[columns.ranks[index, rows].argsort(kind="stable")]
    levels = columns.ranks[index, rows]
    next_starts = levels.searchsorted(levels, "right")
    is_same, has_next = levels[1:] == levels[:-1], next_starts < len(rows)
    if is_same.sum() < _MIN_EXPECTED_DISAGREEMENTS or not has_next.any():
        return False
    same_pairs = rows[1:][is_same], rows[:-1][is_same]
    adjacent_pairs = rows[has_next], rows[next_starts[has_next]]

    within, adjacent = (1 - data.compute_target_agreement(*pairs) for pairs in (same_pairs, adjacent_pairs))
    minority_rate = 1 - np.unique(data.target, return_counts=True)[1].max() / data.n
    if (
        within < (_MAX_NAMED_DISAGREEMENT if is_named else _MAX_TARGET_DISAGREEMENT)
        and (is_named or adjacent > 0.5)
        and minority_rate * is_same.sum() >= _MIN_EXPECTED_DISAGREEMENTS
    ):
        return True
    features = np.setdiff1d(np.flatnonzero(columns.level_counts > 2), index)[:_MAX_COMPARED_FEATURES]
    if len(features) < _MIN_COMPARED_FEATURES:
        return False
    within, adjacent = (
        ((columns.ranks[np.ix_(features, first)] - columns.ranks[np.ix_(features, second)]) ** 2).mean(1)
        for first, second in (same_pairs, adjacent_pairs)
    )
    max_ratio = _MAX_NAMED_DISAGREEMENT if is_named else _MAX_FEATURE_DISAGREEMENT
    return bool(np.mean(within < max_ratio * adjacent) > 0.5)


def encode_subjects(columns: RankedColumns, index: int) -> np.ndarray:
    """Return consecutive codes (n,) for the values of a column. Each missing value gets its own code."""
    n = columns.ranks.shape[1]
    return pd.factorize(np.where(columns.is_missing[index], np.arange(2, n + 2), columns.ranks[index]))[0]
