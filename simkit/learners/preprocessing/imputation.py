"""Replace missing values by a statistic of the training rows."""

from typing import Literal

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.exceptions import DataError
from simkit.kernels.preprocessing.column_map import CATEGORY, FACTOR, FILL, SHIFT, SOURCE
from simkit.learners.preprocessing.column_map import (
    MISSING_CATEGORY,
    ColumnMap,
    ColumnwiseTransformer,
    is_finite,
)
from simkit.learners.preprocessing.value_counts import count_values, encode_text, get_levels
from simkit.utils.validation import validate_choice

_MAX_SORTED_ROWS = 2**16  # above this n, the cached ranks of each column would take as much memory as X


@component
class Impute(ColumnwiseTransformer):
    """Replace NaN in each column. The smallest value wins a tie for the most frequent.

    `value` is the constant: by default 0 for numbers, and "missing_value" for text. A column without any
    value in a training set is dropped if `drop_empty` is true, and otherwise filled with 0 or the constant.
    `add_indicator` appends an indicator of NaN for each column that has one in the training set.
    """

    strategy: Literal["mean", "median", "most_frequent", "constant"] = "mean"
    value: float | str | None = None
    drop_empty: bool = False
    add_indicator: bool = False

    def __post_init__(self) -> None:
        validate_choice("strategy", self.strategy, ["mean", "median", "most_frequent", "constant"])

    @property
    def is_linear(self) -> bool:
        return not self.add_indicator

    def update_map(
        self, inputs: ColumnMap, batch: Batch, splits: Splits, new: np.ndarray | None
    ) -> ColumnMap:
        is_incomplete = np.isnan(batch.column_squares).any(0)
        if new is not None and not is_finite(new):
            is_incomplete |= np.isnan(new).any((0, 1))
        sources = inputs[SOURCE].astype(np.intp)
        needs_fill = is_incomplete[sources] & np.isnan(inputs[FILL]) & inputs.is_used
        if not needs_fill.any():
            return inputs
        summary = inputs.summarize_columns(batch, splits)
        fills = summary.mean
        for column in np.unique(sources[needs_fill]):
            self._check_column_type(batch, column)
            if self.strategy != "mean":
                np.copyto(fills, self._compute_fill(inputs, batch, splits, column), where=sources == column)
        is_empty = summary.counts == 0
        if self.strategy != "constant":
            fills = np.where(is_empty, 0.0, fills)
        # Scaling before imputation has no statistics for an empty column.
        outputs = inputs.mark_undefined((is_empty & (inputs[SHIFT] != 0) & (not self.drop_empty)).any(2))
        outputs = outputs.replace_fields({FILL: np.where(needs_fill, fills, inputs[FILL])})
        outputs = outputs.select_columns(~is_empty) if self.drop_empty else outputs
        if not self.add_indicator:
            return outputs
        indicators = inputs.replace_fields(
            {FILL: MISSING_CATEGORY, CATEGORY: MISSING_CATEGORY, SHIFT: 0, FACTOR: 1}
        )
        has_missing = summary.counts < splits.train_sizes(batch.n)[..., None]
        return ColumnMap.concatenate_maps([outputs, indicators.select_columns(has_missing)])

    def _check_column_type(self, batch: Batch, column: int) -> None:
        levels = get_levels(batch, column)
        if levels is None:
            is_supported = self.strategy != "constant" or not isinstance(self.value, str)
        elif self.strategy == "constant":
            is_supported = all(
                isinstance(value, str) for value in [*levels, "" if self.value is None else self.value]
            )
        else:
            is_supported = self.strategy == "most_frequent"
        if not is_supported:
            raise DataError(
                f"Column {batch.get_column_name(column)!r} of X has a type that {self} cannot fill."
            )

    def _compute_fill(self, inputs: ColumnMap, batch: Batch, splits: Splits, column: int) -> np.ndarray:
        """Return the unscaled replacement for NaN in `column` of X, which broadcasts to (B, S, q)."""
        if self.strategy == "constant":
            if (levels := get_levels(batch, column)) is not None:
                return np.array(
                    encode_text(levels, "missing_value" if self.value is None else str(self.value))
                )
            return inputs[SHIFT] + float(self.value or 0) / inputs[FACTOR]
        if self.strategy == "median" and batch.n > _MAX_SORTED_ROWS:
            return _select_medians(batch, splits, column)
        values, counts = count_values(batch, splits, column)
        counts, datasets = counts[..., :-1], np.arange(len(batch))[:, None]
        if self.strategy == "most_frequent":
            return values[datasets, counts.argmax(2)][..., None]
        cumulative = counts.cumsum(2, np.int32)
        totals = cumulative[..., -1:]
        lower, upper = ((cumulative > rank).argmax(2) for rank in ((totals - 1) // 2, totals // 2))
        return ((values[datasets, lower] + values[datasets, upper]) / 2)[..., None]


def _select_medians(batch: Batch, splits: Splits, column: int) -> np.ndarray:
    """Return each training set's median (B, S, 1) of `column`, one fit at a time."""
    medians = np.full((len(batch), len(splits), 1), np.nan)
    for b, s in np.ndindex(medians.shape[:2]):
        values = batch.X[b, splits.rows_of(b, s, batch.n)[1], column]
        if len(values := values[~np.isnan(values)]):
            medians[b, s] = np.median(values, overwrite_input=True)
    return medians
