"""Find test rows that are copies of training rows, as opposed to rows that are equal by chance."""

import numpy as np
import pandas as pd
from scipy import sparse

from simkit.leakage.tracing.events import RowIds
from simkit.leakage.tracing.tables import Table, convert_to_frame, find_positions, hash_rows

_MIN_COPY_COUNT = 3
_MIN_COPY_FRACTION = 0.02
_MIN_LABEL_AGREEMENT = 0.95
_MAX_CHANCE_FRACTION = 0.005
_MIN_DISTINCT_VALUES = 12
_MIN_DISTINCT_RATIO = 0.9


def _has_high_resolution(features: Table, hashes: np.ndarray) -> bool:
    """Return whether equal rows are unlikely by chance: the rows differ even without their finest column."""
    distinct_count = len(pd.unique(hashes))
    if distinct_count >= (1 - _MAX_CHANCE_FRACTION) * len(hashes):
        return True
    if sparse.issparse(features):
        return len(np.unique(features.data)) >= _MIN_DISTINCT_VALUES
    frame = convert_to_frame(features)
    value_counts = frame.nunique().to_numpy()
    if value_counts.max() < _MIN_DISTINCT_VALUES:
        return False
    if frame.shape[1] == 1:  # texts are copies, and numbers are rounded
        return not pd.api.types.is_numeric_dtype(frame.iloc[:, 0])
    remaining = frame.iloc[:, np.arange(frame.shape[1]) != value_counts.argmax()]
    return len(pd.unique(hash_rows(remaining))) >= _MIN_DISTINCT_RATIO * distinct_count


class TrainingRows:
    """The hashes and the labels of the rows of one fit."""

    def __init__(self, features: Table, labels: Table, row_ids: RowIds) -> None:
        self.hashes = hash_rows(features)
        self.row_ids = row_ids
        self._label_hashes = hash_rows(labels)
        self._has_high_resolution = _has_high_resolution(features, self.hashes)

    def count_copies(self, hashes: np.ndarray, labels: np.ndarray, row_ids: RowIds) -> int:
        """Return the number of test rows that repeat another training row, or 0 if chance explains them."""
        positions = find_positions(self.hashes, hashes)
        is_copy = (positions >= 0) & (self.row_ids[positions] != row_ids)
        count = int(is_copy.sum())
        if not self._has_high_resolution or count < max(_MIN_COPY_COUNT, _MIN_COPY_FRACTION * len(hashes)):
            return 0
        agreement = np.mean(self._label_hashes[positions[is_copy]] == hash_rows(labels[is_copy]))
        return count if agreement >= _MIN_LABEL_AGREEMENT else 0
