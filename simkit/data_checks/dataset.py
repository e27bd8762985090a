"""Validate the data of an audit, and hold them in the user's own types and in encoded form."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from simkit.core.input_validation import Y_LIMIT, as_column, encode_order, find_classes, validate_magnitude
from simkit.data_checks.ranked_columns import RankedColumns, compute_midranks, rank_columns
from simkit.exceptions import DataError

MIN_ROW_COUNT = 10
_MAX_DENSIFIED_ELEMENTS = 20_000_000
_SPARSE_SUBSET_COLUMNS = 20


class AuditDataset:
    """Validated X, y, groups and time. With `is_classification=None`, the task is inferred from y.

    Attributes
    ----------
    X, y, groups, time
        The arguments, unchanged.
    n : int
        The number of rows.
    target : ndarray of shape (n,)
        Class indices, or the values of y in regression.
    classes : list
        The sorted class labels; empty in regression.
    group_codes : ndarray of shape (n,) or None
        Group indices, in order of first appearance.
    rows_by_time : ndarray of shape (n,) or None
        Row indices, sorted by group and then by time. None without `time`.
    """

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None,
        time: ArrayLike | None,
        is_classification: bool | None,
    ) -> None:
        if not isinstance(X, list | tuple) and not getattr(X, "shape", ()):
            raise DataError(f"X must be an array, a data frame or a list of rows; got {type(X).__name__}.")
        self.X, self.y, self.groups, self.time = X, y, groups, time
        self.n = len(X) if isinstance(X, list | tuple) else X.shape[0]
        labels = pd.Series(as_column("y", y, self.n))
        if self.n < MIN_ROW_COUNT:
            raise DataError(f"The audit needs at least {MIN_ROW_COUNT} rows; got {self.n}.")
        self.target, self.classes = _encode_target(labels, is_classification)
        self.group_codes = None if groups is None else pd.factorize(as_column("groups", groups, self.n))[0]
        if self.group_codes is not None and not self.group_codes.any():
            raise DataError("groups has a single value, so the rows cannot be split by group. Omit groups.")
        self.rows_by_time = None
        if time is not None:
            sort_keys = [encode_order("time", time, self.n)]
            if self.group_codes is not None:
                sort_keys.append(self.group_codes)
            self.rows_by_time = np.lexsort(sort_keys)

    @property
    def is_column_subset(self) -> bool:
        """Whether X is a sparse matrix too large to densify, so that `columns` holds only a few columns."""
        return hasattr(self.X, "toarray") and math.prod(self.X.shape) > _MAX_DENSIFIED_ELEMENTS

    @cached_property
    def columns(self) -> RankedColumns | None:
        """The ranks of X, or None if X has no columns."""
        if not math.prod(getattr(self.X, "shape", (1,))):
            return None
        if not self.is_column_subset:
            return rank_columns(self.X, self.n)
        # A copy of y is among the columns that are most correlated with it.
        X, centered_target = self.X.tocsc().astype(float), self.target - self.target.mean()
        sums_of_squares = np.ravel(X.power(2).sum(0)) - np.ravel(X.sum(0)) ** 2 / self.n
        explained = (X.T @ centered_target) ** 2 / np.maximum(sums_of_squares, np.finfo(float).eps)
        indices = np.argsort(-explained)[:_SPARSE_SUBSET_COLUMNS]
        return replace(rank_columns(X[:, indices], self.n), names=list(map(str, indices)))

    @cached_property
    def ranked_target(self) -> np.ndarray:
        """The mid-ranks of y in regression, and the class indices in classification."""
        return self.target if self.classes else compute_midranks(self.target)

    @cached_property
    def binary_target(self) -> np.ndarray:
        """An indicator of the majority class or, in regression, of one side of the median."""
        if self.classes:
            return self.target == np.bincount(self.target).argmax()
        return self.ranked_target > 0.5 if self.ranked_target.max() > 0.5 else self.ranked_target < 0.5

    def select_columns(self, indices: np.ndarray) -> AuditDataset:
        """Return the dataset with these columns of the data frame X, without ranking them again."""
        subset, columns = copy.copy(self), self.columns
        assert columns is not None
        arrays = {name: value[indices] for name, value in vars(columns).items() if name != "names"}
        subset.X = self.X.iloc[:, indices]
        subset.columns = RankedColumns([columns.names[index] for index in indices], **arrays)
        return subset

    def compute_target_agreement(self, first_rows: np.ndarray, second_rows: np.ndarray) -> np.ndarray:
        """Return 1 - observed / expected disagreement of y in pairs of rows, along the last axis.

        It is 1 if y is equal in every pair, and 0 in expectation for random pairs. Disagreement is the
        fraction of unequal labels (as in Scott's pi), or the mean squared difference of ranks.
        """
        differences = self.ranked_target[first_rows] - self.ranked_target[second_rows]
        if self.classes:
            proportions = np.bincount(self.target) / self.n
            return 1 - (differences != 0).mean(-1) / (1 - proportions @ proportions)
        return 1 - (differences**2).mean(-1) / (2 * self.ranked_target.var())


def _encode_target(y: pd.Series, is_classification: bool | None) -> tuple[np.ndarray, list[Any]]:
    """Return the class indices and the class labels, or the values as floats and an empty list."""
    codes, values = pd.factorize(y, sort=True)
    is_numeric = y.dtype.kind in "biuf"
    if len(values) < 2:
        raise DataError(f"y is {values.tolist()[0]!r} in every row, so there is nothing to predict.")
    if is_numeric and not np.isfinite(values.to_numpy(float)).all():
        raise DataError("y must be finite in every row.")
    if is_classification is None:
        is_classification = find_classes(y.to_numpy(), None) is not None
    if is_classification:
        if len(values) > len(y) / 2:
            raise DataError(
                f"y has {len(values)} distinct values in {len(y)} rows, too many for class labels. "
                "For a numeric target, use a regression metric such as 'r2'."
            )
        return codes, values.tolist()
    if not is_numeric:
        raise DataError(
            f"The metric is for regression, but y holds {values[0]!r}. Use one such as 'accuracy'."
        )
    validate_magnitude("y", y.to_numpy(float), Y_LIMIT)
    return y.to_numpy(float), []
