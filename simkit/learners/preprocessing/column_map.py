"""Transformers whose output columns each depend on one input column.

Any chain or concatenation of them is one `ColumnMap`, so no intermediate copy of X is made.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import get_column_indices
from simkit.core.splits import Splits
from simkit.core.transformer import FitIndex, FittedTransformer, Transformer
from simkit.exceptions import DataError
from simkit.kernels.preprocessing.column_map import (
    FACTOR,
    FILL,
    SHIFT,
    SOURCE,
    apply_maps,
    summarize_maps,
)

MISSING_CATEGORY = np.inf  # the fill and the category of an indicator of NaN, which equals nothing
_PADDING = np.array([-1, np.nan, np.nan, 0, 1])[:, None]  # an identity column, but for its source


def is_finite(X: np.ndarray) -> bool:
    """Return whether all of X is finite and can be squared. BLAS reads it faster than a NumPy reduction."""
    return bool(np.isfinite(np.vdot(X, X)))


class ColumnSummary(NamedTuple):
    """Statistics (B, S, q) of a map's unscaled values on each training set, without NaN."""

    counts: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray


@dataclass(frozen=True, eq=False)
class ColumnMap(FittedTransformer):
    """`tables` (B, S, FIELD_COUNT, q), in the layout that `kernels.preprocessing.column_map` describes.

    `is_undefined` (B, S) marks the fits that have no result.
    """

    tables: np.ndarray
    is_undefined: np.ndarray

    @classmethod
    def make_identity(cls, batch: Batch, splits: Splits) -> ColumnMap:
        tables = np.empty((len(batch), len(splits), len(_PADDING), batch.p))
        tables[:] = np.vstack([np.arange(batch.p), _PADDING[1:].repeat(batch.p, 1)])
        return cls(tables, np.zeros(tables.shape[:2], bool))

    @classmethod
    def concatenate_maps(cls, maps: Sequence[ColumnMap]) -> ColumnMap:
        tables = np.concatenate([column_map.tables for column_map in maps], axis=3)
        joined = cls(tables, np.logical_or.reduce([column_map.is_undefined for column_map in maps]))
        return joined.select_columns(joined.is_used)

    def __getitem__(self, field: int) -> np.ndarray:
        return self.tables[:, :, field]

    @cached_property
    def is_used(self) -> np.ndarray:
        """Which columns (B, S, q) are not padding."""
        return self[SOURCE] >= 0

    @cached_property
    def widths(self) -> np.ndarray:
        return np.where(self.is_undefined, 0, np.count_nonzero(self.is_used, axis=2))

    @property
    def signatures(self) -> np.ndarray | None:
        if (self[SHIFT] != 0).any():
            return None
        return self.tables.reshape(*self.tables.shape[:2], -1).view(np.int64)

    def replace_fields(self, values_by_field: dict[int, Any]) -> ColumnMap:
        tables = self.tables.copy()
        for field, values in values_by_field.items():
            tables[:, :, field] = values
        return ColumnMap(tables, self.is_undefined)

    def mark_undefined(self, is_undefined: np.ndarray) -> ColumnMap:
        return ColumnMap(self.tables, self.is_undefined | is_undefined)

    def select_columns(self, is_selected: np.ndarray) -> ColumnMap:
        """Keep the columns in the mask `is_selected` (B, S, q), in order."""
        is_selected = is_selected & self.is_used
        if is_selected.all():
            return self
        widths = np.count_nonzero(is_selected, axis=2)
        tables = np.empty((*self.tables.shape[:3], widths.max()))
        tables[:] = _PADDING
        is_used = np.arange(tables.shape[3]) < widths[..., None]
        for field in range(len(_PADDING)):
            tables[:, :, field][is_used] = self[field][is_selected]
        return ColumnMap(tables, self.is_undefined)

    def summarize_columns(self, batch: Batch, splits: Splits) -> ColumnSummary:
        is_complete = np.isfinite(batch.column_squares).all(1)
        return ColumnSummary(*summarize_maps(batch.X, is_complete, *splits.arrays, self.tables))

    def transform(self, X: np.ndarray, fits: FitIndex) -> np.ndarray:
        return apply_maps(X, fits[0], self.tables[fits], int(self.widths[fits[0][0], fits[1][0]]))

    def transform_with_padding(self, X: np.ndarray, fits: FitIndex) -> np.ndarray:
        """Transform by `fits` of any widths, to (G, N, q). The values in padding columns are arbitrary."""
        return apply_maps(X, fits[0], self.tables[fits], self.tables.shape[3])

    def map_coefficients(self, coef: np.ndarray, fits: FitIndex, p: int) -> np.ndarray:
        tables = self.tables[fits][..., : coef.shape[2] - 1]
        slopes = coef[:, :, 1:] * tables[:, None, FACTOR, :, None]
        mapped = np.zeros((*coef.shape[:2], 1 + p, coef.shape[3]))
        mapped[:, :, 0] = coef[:, :, 0]
        for j in range(tables.shape[2]):  # one column at a time, because sources can repeat
            mapped[:, :, 0] -= slopes[:, :, j] * tables[:, SHIFT, j, None, None]
            mapped[np.arange(len(coef)), :, 1 + tables[:, SOURCE, j].astype(np.intp)] += slopes[:, :, j]
        return mapped

    def reject_non_finite(self, batch: Batch, new: np.ndarray | None, allow_missing: bool) -> ColumnMap:
        """Mark the fits that read infinity from X or `new`, or that output NaN without `allow_missing`."""
        column_map, datasets = self, np.arange(len(batch))[:, None, None]
        for X in [batch.X] if new is None else [batch.X, new]:
            if not is_finite(batch.column_squares if X is batch.X else X):
                index = datasets % len(X), self[SOURCE].astype(np.intp)
                is_invalid = np.isinf(X).any(1)[index] | np.isnan(self[SHIFT])
                if not allow_missing:
                    is_invalid |= np.isnan(X).any(1)[index] & np.isnan(self[FILL])
                column_map = column_map.mark_undefined((is_invalid & self.is_used).any(2))
        return column_map

    def require_numbers(self, batch: Batch, allow_missing: bool) -> None:
        """Raise DataError if the first fit's output would hold codes of text, infinity or missing values."""
        sources, fills, categories = self.tables[0, 0, :3, : np.count_nonzero(self.is_used[0, 0])]
        for column, fill, category in zip(sources.astype(int), fills, categories, strict=True):
            if np.isnan(category) and batch.schema is not None and column in batch.schema.levels:
                problem = "holds text or dates, which the pipeline does not encode"
            elif np.isfinite(batch.column_squares[0, column]):
                continue
            elif np.isinf(batch.X[0, :, column]).any():
                problem = "holds infinity"
            elif np.isnan(fill) and not allow_missing and np.isnan(batch.X[0, :, column]).any():
                problem = "holds NaN, which the pipeline does not impute"
            else:
                continue
            raise DataError(f"Column {batch.get_column_name(column)!r} of X {problem}.")


class ColumnwiseTransformer(Transformer):
    """A transformer that updates a `ColumnMap`."""

    @property
    def is_linear(self) -> bool:
        return True

    @property
    def accepts_raw_input(self) -> bool:
        return True

    def fit(self, batch: Batch, splits: Splits, new: np.ndarray | None = None) -> ColumnMap:
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.update_map(ColumnMap.make_identity(batch, splits), batch, splits, new)

    @abstractmethod
    def update_map(
        self, inputs: ColumnMap, batch: Batch, splits: Splits, new: np.ndarray | None
    ) -> ColumnMap:
        """Fit to the output of `inputs`, and return the composition. See `Transformer.fit`."""


@component
class Chain(ColumnwiseTransformer):
    """Apply `steps` in order. No steps pass the columns through."""

    steps: tuple[ColumnwiseTransformer, ...] = ()

    @property
    def is_linear(self) -> bool:
        return all(step.is_linear for step in self.steps)

    def check(self, batch: Batch) -> None:
        for step in self.steps:
            step.check(batch)

    def update_map(
        self, inputs: ColumnMap, batch: Batch, splits: Splits, new: np.ndarray | None
    ) -> ColumnMap:
        for step in self.steps:
            inputs = step.update_map(inputs, batch, splits, new)
        return inputs


@component
class ByColumn(ColumnwiseTransformer):
    """Concatenate the outputs of `branches`: pairs of a transformer and the columns of X that it receives.

    Columns are indices or names, and the others are dropped. It must be the first step of a chain.
    """

    branches: tuple[tuple[ColumnwiseTransformer, tuple[Any, ...]], ...]

    @property
    def is_linear(self) -> bool:
        return all(transformer.is_linear for transformer, columns in self.branches if len(columns))

    def check(self, batch: Batch) -> None:
        for transformer, _ in self.branches:
            transformer.check(batch)

    def update_map(
        self, inputs: ColumnMap, batch: Batch, splits: Splits, new: np.ndarray | None
    ) -> ColumnMap:
        outputs = [ColumnMap(inputs.tables[..., :0], inputs.is_undefined)]
        for transformer, columns in self.branches:
            if len(columns):
                tables = inputs.tables.take(get_column_indices(columns, batch, self), axis=3)
                outputs.append(
                    transformer.update_map(ColumnMap(tables, inputs.is_undefined), batch, splits, new)
                )
        return ColumnMap.concatenate_maps(outputs)
