"""Replace each column by indicators of the values in its training rows."""

from typing import Literal

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.kernels.preprocessing.column_map import CATEGORY, FACTOR, FILL, SHIFT, SOURCE
from simkit.learners.preprocessing.column_map import MISSING_CATEGORY, ColumnMap, ColumnwiseTransformer
from simkit.learners.preprocessing.value_counts import count_values, make_sort_keys


@component
class OneHot(ColumnwiseTransformer):
    """One-hot encode every column, with its categories in sorted order and NaN as the last.

    Only the `max_categories` most frequent categories of a column get an indicator, and the smallest wins a
    tie. Any other value is encoded as zeros. `drop` omits the first indicator of each column, or of each
    column with two categories. With `reject_unknown`, a fit is undefined if it must encode a value that its
    training rows lack.
    """

    max_categories: int | None = None
    drop: Literal["first", "if_binary"] | None = None
    reject_unknown: bool = False

    @property
    def is_linear(self) -> bool:
        return False

    def update_map(
        self, inputs: ColumnMap, batch: Batch, splits: Splits, new: np.ndarray | None
    ) -> ColumnMap:
        if not np.isnan(inputs[CATEGORY]).all():
            raise SettingError("OneHot cannot encode indicator columns.")
        # All fits must have the same columns. One that lacks a column of another is undefined.
        sources = inputs[SOURCE].reshape(len(batch) * len(splits), -1)
        widest = sources[np.argmax((sources >= 0).sum(1))]
        inputs = inputs.replace_fields({SOURCE: widest}).mark_undefined((inputs[SOURCE] != widest).any(2))
        if not inputs.tables.size:
            return inputs
        columns = range(inputs.tables.shape[3])
        return ColumnMap.concatenate_maps(
            [self._encode_column(inputs, j, batch, splits, new) for j in columns]
        )

    def _encode_column(
        self, inputs: ColumnMap, j: int, batch: Batch, splits: Splits, new: np.ndarray | None
    ) -> ColumnMap:
        column = int(inputs[SOURCE][0, 0, j])
        fill = np.nan_to_num(inputs[FILL][..., j, None], nan=MISSING_CATEGORY)
        categories, counts = _count_categories(batch, splits, column, fill)
        is_undefined = inputs.is_undefined
        if self.reject_unknown:
            is_undefined = is_undefined | _has_unknown_values(
                batch, splits, new, column, fill, categories, counts
            )
        if self.max_categories is not None and counts.shape[2] > self.max_categories:
            kept = np.sort(np.argsort(-counts, kind="stable")[..., : self.max_categories])
            categories, counts = (np.take_along_axis(array, kept, 2) for array in (categories, counts))
        is_kept = counts > 0
        if self.drop is not None:
            ranks = is_kept.cumsum(2)
            is_kept &= (ranks > 1) | ((ranks[..., -1:] != 2) & (self.drop == "if_binary"))
        indicators = ColumnMap(inputs.tables[..., j, None].repeat(counts.shape[2], 3), is_undefined)
        fields = {FILL: fill, CATEGORY: categories, SHIFT: 0, FACTOR: 1}
        return indicators.replace_fields(fields).select_columns(is_kept)


def _count_categories(
    batch: Batch, splits: Splits, column: int, fill: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted values (B, S, K) of `column` after NaN becomes `fill` (B, S, 1), and their counts."""
    values, counts = count_values(batch, splits, column)
    categories = values[:, None].repeat(len(splits), 1)
    is_fill = categories == fill
    counts += is_fill * counts[..., -1:]
    counts[..., -1:] *= ~is_fill.any(2, keepdims=True)
    categories[..., -1:] = fill
    if not (counts[..., -1:] * np.isfinite(fill)).any():
        return categories, counts
    order = np.argsort(make_sort_keys(batch, column, categories), kind="stable")
    return np.take_along_axis(categories, order, 2), np.take_along_axis(counts, order, 2)


def _has_unknown_values(
    batch: Batch,
    splits: Splits,
    new: np.ndarray | None,
    column: int,
    fill: np.ndarray,
    categories: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    """Return which fits (B, S) have a test row or a `new` point whose value is not in their training rows."""
    test_values = batch.X[np.arange(len(batch))[:, None, None], splits.test, column]
    point_sets: list[tuple[np.ndarray, np.ndarray]] = [(test_values, splits.test < 0)]
    if new is not None:
        point_sets.append((new[:, None, :, column], np.array(False)))
    has_unknown = np.zeros(counts.shape[:2], bool)
    for values, is_padding in point_sets:
        values = np.where(np.isnan(values), fill, values)
        is_known = np.zeros(values.shape, bool) | is_padding
        for k in range(counts.shape[2]):
            is_known |= (values == categories[..., k, None]) & (counts[..., k, None] > 0)
        has_unknown |= ~is_known.all(2)
    return has_unknown
