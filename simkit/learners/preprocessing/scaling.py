"""Shift and scale each column by statistics of the training rows. Missing values stay missing."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.kernels.preprocessing.column_map import FACTOR, SHIFT
from simkit.learners.preprocessing.column_map import ColumnMap, ColumnwiseTransformer

_EPSILON = np.finfo(float).eps


def is_constant(counts: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return whether each variance is within the rounding error of its mean: scikit-learn's criterion."""
    return ~(variance > (counts * mean * _EPSILON) ** 2)


@component
class Standardize(ColumnwiseTransformer):
    """Subtract the mean, and divide by the standard deviation unless the column is constant."""

    center: bool = True
    scale: bool = True

    def update_map(
        self, inputs: ColumnMap, batch: Batch, splits: Splits, new: np.ndarray | None
    ) -> ColumnMap:
        counts, mean, variance, _, _ = inputs.summarize_columns(batch, splits)
        fields = {SHIFT: mean} if self.center else {}
        if self.scale:
            is_unscaled = is_constant(counts, mean - inputs[SHIFT], variance)
            fields[FACTOR] = np.where(is_unscaled, inputs[FACTOR], 1 / np.sqrt(variance))
        return inputs.replace_fields(fields)


@component
class ScaleToRange(ColumnwiseTransformer):
    """Map the minimum to `low` and the maximum to `high`. A constant column counts as having range 1."""

    low: float = 0.0
    high: float = 1.0

    def update_map(
        self, inputs: ColumnMap, batch: Batch, splits: Splits, new: np.ndarray | None
    ) -> ColumnMap:
        summary = inputs.summarize_columns(batch, splits)
        ranges = (summary.maximum - summary.minimum) * inputs[FACTOR]
        factor = inputs[FACTOR] * (self.high - self.low) / np.where(ranges < 10 * _EPSILON, 1, ranges)
        return inputs.replace_fields({SHIFT: summary.minimum - self.low / factor, FACTOR: factor})
