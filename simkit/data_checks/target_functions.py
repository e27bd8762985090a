"""Find the columns of X that are an exact function of y: a copy, a recoding, a change of units or bins."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from simkit.data_checks.dataset import AuditDataset
from simkit.data_checks.ranked_columns import MAX_CHUNK_ELEMENTS, RankedColumns
from simkit.utils.chunking import iter_slices

_SIGNIFICANCE_LEVEL = 1e-5  # after Bonferroni correction over the columns
# A feature whose signal is 30 times its noise explains 0.9989 of the variance.
_MIN_NOISY_COPY_R_SQUARED = 0.9995


def find_target_functions(data: AuditDataset, columns: RankedColumns, rows: np.ndarray) -> np.ndarray:
    """Return a mask (p,) of the columns that are a function of y in `rows`, apart from missing values.

    In regression the function must be monotonic, because any column is a function of a y without ties.
    """
    order = rows[data.ranked_target[rows].argsort()]
    target, p = data.ranked_target[order], len(columns.names)
    is_function = np.zeros(p, bool)
    for chunk in iter_slices(p, MAX_CHUNK_ELEMENTS // len(rows)):
        values = np.where(columns.is_missing[chunk][:, order], np.nan, columns.ranks[chunk][:, order])
        for index in np.flatnonzero(_has_no_violation(values, target, bool(data.classes))):
            # The vectorized test skipped the pairs of rows that have a missing value between them.
            is_present = ~np.isnan(values[index])
            present_values = values[index, is_present]
            is_function[chunk.start + index] = _has_no_violation(
                present_values, target[is_present], bool(data.classes)
            ) and _compute_log_p_value(present_values) < math.log(_SIGNIFICANCE_LEVEL / p)
    return is_function


def find_target_indicators(data: AuditDataset, columns: RankedColumns, rows: np.ndarray) -> np.ndarray:
    """Return a mask (p,) of the columns for which y determines whether a row has their most frequent value.

    Missing counts as a value. Examples are a date of death, and a refund that is 0 unless there is a return.
    """
    is_indicator = np.zeros(len(columns.names), bool)
    for index in np.flatnonzero((columns.level_counts > 1) & (columns.level_counts < data.n)):
        values, counts = np.unique(columns.ranks[index], return_counts=True)
        is_mode = columns.ranks[index, None] == values[counts.argmax()]
        names = columns.names[:1]
        indicator = replace(columns, names=names, ranks=is_mode * 1.0, is_missing=np.zeros_like(is_mode))
        is_indicator[index] = find_target_functions(data, indicator, rows)[0]
    return is_indicator


def find_noisy_copies(data: AuditDataset) -> np.ndarray:
    """Return a mask (p,) of the columns of the data frame `data.X` that are y plus negligible noise."""
    is_copy = np.zeros(data.X.shape[1], bool)
    for index in np.flatnonzero([dtype.kind == "f" for dtype in data.X.dtypes]):
        values = data.X.iloc[:, index].to_numpy(float, na_value=np.nan)
        is_present = np.isfinite(values)
        if 2 * is_present.sum() < data.n:
            continue
        values, target = values[is_present], data.target[is_present]
        with np.errstate(all="ignore"):
            fitted = (np.bincount(target, values) / np.bincount(target))[target] if data.classes else target
            values, fitted = values - values.mean(), fitted - fitted.mean()
            r_squared = (values @ fitted) ** 2 / (values @ values) / (fitted @ fitted)
        is_copy[index] = r_squared >= _MIN_NOISY_COPY_R_SQUARED
    return is_copy


def _has_no_violation(values: np.ndarray, sorted_target: np.ndarray, is_classification: bool) -> np.ndarray:
    """Return whether all adjacent pairs of `values`, along the last axis, fit a function of the target."""
    steps = np.diff(values)
    is_constant_in_ties = ~((np.abs(steps) > 0) & (np.diff(sorted_target) == 0)).any(-1)
    is_monotonic = ~((steps > 0).any(-1) & (steps < 0).any(-1))
    return is_constant_in_ties & (is_monotonic | is_classification)


def _compute_log_p_value(values: np.ndarray) -> float:
    """Return the log probability that a permutation of `values` has this order or the reverse."""
    counts = np.unique(values, return_counts=True)[1]
    return math.log(2) + special.gammaln(counts + 1).sum() - special.gammaln(len(values) + 1)
