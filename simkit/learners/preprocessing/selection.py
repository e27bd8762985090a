"""Select columns by statistics of the training rows. A fit is undefined if rounding error would decide."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.kernels.preprocessing.column_map import CATEGORY, FACTOR, FILL, SHIFT, SOURCE
from simkit.kernels.screening.correlation import compute_correlation_scores, count_max_terms
from simkit.learners.preprocessing.column_map import ColumnMap, ColumnwiseTransformer
from simkit.utils.chunking import iter_slices

_MAX_CHUNK_ELEMENTS = 2**20
# Bounds the rounding error of a squared correlation from raw sums, relative to 1 + mean^2 / variance.
_CORRELATION_TOLERANCE = 1e-12
_VARIANCE_TOLERANCE = 1e-9


def compute_association_scores(
    X: np.ndarray, y: np.ndarray, splits: Splits, class_count: int, signed: bool = False
) -> np.ndarray:
    """Return scores (B, S, p) that increase with each column's correlation or F statistic.

    For m training rows they are m^2 var(y) r^2, or with more than two classes m times the between-class
    fraction of the variance. A constant column gets minus infinity.
    """
    if class_count <= 2:
        return compute_correlation_scores(X, y, *splits.arrays, signed)
    row_lists = splits.test if splits.train is None else splits.train
    labels = np.where(row_lists < 0, -1, y[np.arange(len(y))[:, None, None], row_lists])
    between_class = np.zeros((len(y), len(splits), X.shape[2]))
    for label in range(class_count):
        class_sizes = (labels == label).sum(2, keepdims=True)
        if splits.train is None:
            class_sizes = (y == label).sum(1)[:, None, None] - class_sizes
        scores = compute_correlation_scores(X, (y == label).astype(float), *splits.arrays, signed=False)
        between_class += scores / np.maximum(class_sizes, 1)
    return between_class


@component
class SelectByFTest(ColumnwiseTransformer):
    """Keep the `count` columns with the largest F statistic, for class labels if `is_anova`."""

    count: int
    is_anova: bool

    def check(self, batch: Batch) -> None:
        if self.is_anova and not batch.n_classes:
            raise SettingError("f_classif treats each value of a numeric target as a class.")
        if not self.is_anova and batch.n_classes > 2:
            raise SettingError("f_regression treats class labels as numbers.")

    def update_map(
        self, inputs: ColumnMap, batch: Batch, splits: Splits, new: np.ndarray | None
    ) -> ColumnMap:
        if self.count >= inputs.tables.shape[3]:
            return inputs
        summary, sizes = inputs.summarize_columns(batch, splits), splits.train_sizes(batch.n)[..., None]
        # A column of zeros has no statistic. Any other constant column's statistic is rounding error.
        is_zero = (summary.variance == 0) & (summary.mean == 0) & (inputs[SHIFT] == 0)
        errors = _CORRELATION_TOLERANCE * (1 + (summary.mean - inputs[SHIFT]) ** 2 / summary.variance)
        errors[is_zero | ~inputs.is_used] = _CORRELATION_TOLERANCE
        fractions = np.maximum(_compute_explained_fractions(inputs, batch, splits), 0)
        fractions[~inputs.is_used] = -1
        threshold = np.partition(fractions, -self.count)[..., -self.count, None]
        is_selected = fractions >= threshold
        lowest_selected = np.where(is_selected, fractions - errors, np.inf).min(2)
        highest_rejected = np.where(is_selected, -np.inf, fractions + errors).max(2)
        is_certain = (lowest_selected > highest_rejected) & (is_selected.sum(2) == self.count)
        is_certain &= (fractions + errors < 1).all(2) & (sizes[..., 0] > max(2, batch.n_classes))
        is_certain |= inputs.widths <= self.count
        is_selected &= is_certain[..., None]
        return inputs.mark_undefined(~is_certain).select_columns(is_selected)


def _compute_explained_fractions(inputs: ColumnMap, batch: Batch, splits: Splits) -> np.ndarray:
    """Return the fraction (B, S, q) of each output column's variance that y explains."""
    sizes = splits.train_sizes(batch.n)[..., None]
    if np.isnan(inputs[FILL]).all() and np.isnan(inputs[CATEGORY]).all():  # scaling changes no correlation
        values_per_dataset = len(splits) * (batch.p + count_max_terms(batch.n, *splits.arrays))
        scores = np.concatenate(
            [
                compute_association_scores(batch.X[b], batch.y[b], splits[b, :], batch.n_classes)
                for b in iter_slices(len(batch), _MAX_CHUNK_ELEMENTS // values_per_dataset)
            ]
        )
        scores = np.take_along_axis(scores, inputs[SOURCE].astype(np.intp), 2)
    else:
        scores, flat_splits = np.empty(inputs.is_used.shape), splits.flatten_fits()
        unscaled = inputs.replace_fields({SHIFT: 0, FACTOR: 1})
        for chunk in iter_slices(len(flat_splits.test), _MAX_CHUNK_ELEMENTS // (batch.n * scores.shape[2])):
            fits = np.divmod(np.arange(chunk.start, chunk.stop), len(splits))
            X = unscaled.transform_with_padding(batch.X, fits)
            scores[fits] = compute_association_scores(
                X, batch.y[fits[0]], flat_splits[chunk, :], batch.n_classes
            )[:, 0]
    if batch.n_classes > 2:
        return scores / sizes
    # The correlation of y with itself is 1.
    return scores / compute_correlation_scores(batch.y[..., None], batch.y, *splits.arrays, False).clip(0)


@component
class SelectByVariance(ColumnwiseTransformer):
    """Keep the columns whose variance exceeds `threshold`."""

    threshold: float = 0.0

    def update_map(
        self, inputs: ColumnMap, batch: Batch, splits: Splits, new: np.ndarray | None
    ) -> ColumnMap:
        summary = inputs.summarize_columns(batch, splits)
        if self.threshold == 0:
            is_selected = summary.maximum > summary.minimum
            # scikit-learn recognizes a constant by its range, which a missing value makes NaN.
            is_ambiguous = ~is_selected & (summary.counts < splits.train_sizes(batch.n)[..., None])
        else:
            variance = summary.variance * inputs[FACTOR] ** 2
            is_selected = variance > self.threshold
            is_ambiguous = abs(variance - self.threshold) < _VARIANCE_TOLERANCE * self.threshold
        is_undefined = (is_ambiguous & inputs.is_used).any(2) | ~(is_selected & inputs.is_used).any(2)
        return inputs.mark_undefined(is_undefined).select_columns(is_selected)
