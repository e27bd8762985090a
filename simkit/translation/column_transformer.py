"""The equivalent of scikit-learn's ColumnTransformer, whose columns are resolved for each batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.core.transformer import FittedTransformer, Transformer
from simkit.exceptions import SettingError
from simkit.kernels.preprocessing.column_map import CATEGORY
from simkit.learners.preprocessing.column_map import ByColumn, ColumnMap, ColumnwiseTransformer
from simkit.learners.preprocessing.composition import Composition, FittedConcatenation

SPARSE_REASON = "OneHotEncoder returns a sparse matrix, for which the next step uses another algorithm."
# Past both limits, a dense copy takes more time or memory than scikit-learn's sparse matrix.
_MAX_EXPANSION, _MAX_DENSE_OPERATIONS = 3, 10**8


@dataclass(frozen=True, eq=False)
class Branch:
    """`stages` in order, applied to a scikit-learn column specification. None selects the remaining columns.

    No stages drop the columns. The first stage is columnwise. `is_sparse` describes scikit-learn's output.
    """

    stages: tuple[Transformer, ...]
    columns: Any
    is_sparse: bool = False


@component
class BranchTransformer(Transformer):
    """Concatenate the outputs of `branches`.

    A fit is undefined if scikit-learn would return it as a sparse matrix, with a density below `min_density`.
    """

    branches: tuple[Branch, ...]
    min_density: float = 0.0

    @property
    def is_linear(self) -> bool:
        return self._is_columnwise and all(
            branch.stages[0].is_linear for branch in self.branches if branch.stages
        )

    @property
    def accepts_raw_input(self) -> bool:
        return True

    @property
    def _is_columnwise(self) -> bool:
        return all(len(branch.stages) <= 1 for branch in self.branches)

    def check(self, batch: Batch) -> None:
        for branch, selection in self._resolve_branches(batch):
            for stage in branch.stages:
                stage.check(batch)
            if not self._is_columnwise:
                fitted = selection.fit(batch, Splits.whole(batch, predict=False))
                fitted.require_numbers(batch, allow_missing=False)
        if any(branch.is_sparse for branch in self.branches):
            width = int(self.fit(batch, Splits.whole(batch, predict=False)).widths[0, 0])
            if self.min_density and not width:
                raise SettingError(SPARSE_REASON)
            if width > _MAX_EXPANSION * batch.p and batch.n * width**2 > _MAX_DENSE_OPERATIONS:
                raise SettingError(
                    f"scikit-learn's sparse matrix is more efficient for {width:,} encoded columns."
                )

    def fit(self, batch: Batch, splits: Splits, new: np.ndarray | None = None) -> FittedTransformer:
        branches, outputs = self._resolve_branches(batch), []
        for branch, selection in branches:
            transformer: Transformer = selection
            for stage in branch.stages[1:]:
                transformer = Composition(transformer, stage)
            outputs.append(transformer.fit(batch, splits, new))
        is_sparse: Any = np.zeros((len(batch), len(splits)), bool)
        if self.min_density and any(branch.is_sparse for branch, _ in branches):
            nonzero_counts = sum(
                _count_nonzero(output, batch, splits) if branch.is_sparse else output.widths
                for output, (branch, _) in zip(outputs, branches, strict=True)
            )
            # The margin covers rounding error in a density that equals the threshold.
            is_sparse = nonzero_counts < (self.min_density + 1e-12) * sum(output.widths for output in outputs)
        maps = [output for output in outputs if isinstance(output, ColumnMap)]
        if len(maps) == len(outputs):
            return ColumnMap.concatenate_maps(maps).mark_undefined(is_sparse)
        return FittedConcatenation(
            [
                output.reject_non_finite(batch, new, allow_missing=False).mark_undefined(is_sparse)
                if isinstance(output, ColumnMap)
                else output
                for output in outputs
            ]
        )

    def _resolve_branches(self, batch: Batch) -> list[tuple[Branch, ByColumn]]:
        """List the branches that have an output, each with its first stage applied to its columns."""

        def resolve_columns() -> list[tuple[Branch, ByColumn]]:
            resolved, remaining = [], set(range(batch.p))
            for branch in self.branches:
                columns = sorted(remaining) if branch.columns is None else _get_indices(branch.columns, batch)
                remaining -= set(columns)
                if columns and branch.stages:
                    first = branch.stages[0]
                    assert isinstance(first, ColumnwiseTransformer)
                    resolved.append((branch, ByColumn(((first, tuple(columns)),))))
            if not resolved:
                raise SettingError("The ColumnTransformer selects no columns.")
            return resolved

        return batch.cached((self, "branches"), resolve_columns)


def _count_nonzero(output: FittedTransformer, batch: Batch, splits: Splits) -> np.ndarray:
    """Return the mean number of nonzero entries (B, S) in a training row of one-hot encoded columns."""
    assert isinstance(output, ColumnMap)
    return np.where(np.isnan(output[CATEGORY]), 0, output.summarize_columns(batch, splits).mean).sum(2)


def _get_indices(columns: Any, batch: Batch) -> list[int]:
    """Resolve a list of names or positions, a mask, a slice or a `make_column_selector` to positions."""
    is_frame = batch.schema is not None and batch.schema.is_frame
    positions = pd.Series(range(batch.p), batch.schema.names if batch.schema and is_frame else None)
    try:
        columns = columns(batch.decode(batch.X[0, :1])) if callable(columns) else columns
        labels = [columns.start, columns.stop] if isinstance(columns, slice) else (columns := list(columns))
        has_names = any(isinstance(label, str) for label in labels)
        if has_names and not is_frame:
            raise KeyError("X has no column names")
        return (positions.loc if has_names else positions.iloc)[columns].tolist()
    except (LookupError, TypeError, ValueError) as error:
        raise SettingError(f"The ColumnTransformer's columns {columns!r} are not valid: {error}") from error
