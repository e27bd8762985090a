"""Convert between a user's table and the float array that a batch holds."""

from dataclasses import dataclass, field
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from simkit.exceptions import DataError

_MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this


@dataclass(eq=False)
class Schema:
    """Encodes non-numeric values as codes, and restores the table for a user's model.

    The codes only transport values to the model's own preprocessing. Nothing is fitted to them.

    Attributes
    ----------
    dtypes : Series
        The original dtypes, indexed by column name.
    is_frame : bool
        Whether the user passed a data frame or a series.
    is_column : bool
        Whether the user passed one-dimensional text, the form that vectorizers need.
    levels : dict of int to Index
        For each encoded column, its values in the order of their codes. `encode` appends new values.
    empty_frame : data frame or None
        For a library other than pandas, such as Polars: the user's frame without its rows.
    """

    dtypes: pd.Series
    is_frame: bool
    is_column: bool
    levels: dict[int, pd.Index] = field(default_factory=dict)
    empty_frame: Any = None

    @classmethod
    def from_table(cls, table: pd.DataFrame, is_frame: bool, is_column: bool) -> Schema:
        """Make the schema of `table`, with no levels recorded yet."""
        encoded_columns = [j for j, dtype in enumerate(table.dtypes) if not _is_numeric(table, j, dtype)]
        levels = {j: pd.Index([], dtype=object) for j in encoded_columns}
        return cls(table.dtypes, is_frame, is_column and bool(levels), levels)

    @property
    def names(self) -> list[Any]:
        return list(self.dtypes.index)

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """Convert `table` to floats (n, p), with NaN for missing values."""
        if not self.levels:
            return np.require(table.to_numpy(np.float64, na_value=np.nan), requirements=["C", "W"])
        X = np.empty(table.shape)
        for j in range(table.shape[1]):
            column = table.iloc[:, j]
            if j in self.levels:
                observed = pd.Index(column.dropna().unique(), dtype=object)
                new_levels = observed[self.levels[j].get_indexer(observed) < 0]
                self.levels[j] = pd.Index([*self.levels[j], *new_levels], dtype=object)
                X[:, j] = np.where(column.isna(), np.nan, self.levels[j].get_indexer(column.astype(object)))
            else:
                X[:, j] = column.to_numpy(np.float64, na_value=np.nan)
        return X

    def decode(self, X: np.ndarray) -> Any:
        """Convert encoded rows (m, p) to the type that the user passed."""
        table = pd.DataFrame(X, copy=True)
        for j, levels in self.levels.items():
            values = np.append(levels.to_numpy(object), np.nan)
            table[j] = pd.Series(values[np.nan_to_num(X[:, j], nan=-1).astype(int)], dtype=object)
        dtypes = {
            j: self._widen_dtype(j, dtype, X[:, j])
            for j, dtype in enumerate(self.dtypes)
            if dtype != np.float64
        }
        # The copy merges the columns of each dtype into one block, from which rows are taken faster.
        table = (table.astype(dtypes).copy() if dtypes else table).set_axis(self.dtypes.index, axis=1)
        if self.empty_frame is not None:
            return self._convert_from_pandas(table)
        restored = table.iloc[:, 0] if self.is_column else table
        return restored if self.is_frame else restored.to_numpy()

    def take_rows(self, table: Any, rows: np.ndarray) -> Any:
        """Return a copy of the `rows` of a decoded `table`, indexed from 0."""
        if self.empty_frame is not None:
            return nw.from_native(table, allow_series=True)[rows].to_native()
        if not self.is_frame:
            return table[rows]
        subset = table.take(rows)
        subset.index = pd.RangeIndex(len(rows))
        return subset

    def _convert_from_pandas(self, table: pd.DataFrame) -> Any:
        original = nw.from_native(self.empty_frame, eager_only=True)
        frame = nw.from_arrow(nw.from_native(table).to_arrow(), backend=original.implementation)
        # pandas has no dates and no enums. Numbers keep the dtype that `_widen_dtype` chose.
        casts = [
            nw.col(name).cast(dtype)
            for name, dtype in original.schema.items()
            if not dtype.is_numeric() and frame.schema[name] != dtype
        ]
        frame = frame.with_columns(casts) if casts else frame
        return (frame[:, 0] if self.is_column else frame).to_native()

    def _widen_dtype(self, j: int, original: Any, values: np.ndarray) -> Any:
        """Return the dtype `original` of column `j`, widened if it cannot represent `values`."""
        if isinstance(original, pd.CategoricalDtype):
            new_levels = [level for level in self.levels[j] if level not in original.categories]
            return (
                pd.CategoricalDtype([*original.categories, *new_levels], original.ordered)
                if new_levels
                else original
            )
        if j in self.levels:
            return object if original.kind in "iu" and np.isnan(values).any() else original
        numpy_dtype = getattr(original, "numpy_dtype", original)
        values = values if numpy_dtype is original else values[~np.isnan(values)]  # nullable dtypes hold NaN
        with np.errstate(invalid="ignore", over="ignore"):
            return (
                original
                if original.kind == "f" or (values.astype(numpy_dtype) == values).all()
                else np.float64
            )

    def require_numbers(self, learner: object) -> None:
        """Raise if a column is encoded, because `learner` would treat its codes as quantities."""
        if not self.levels:
            return
        name, dtype = self.names[min(self.levels)], self.dtypes.iloc[min(self.levels)]
        if dtype.kind in "iu":
            raise DataError(
                f"Column {name!r} of X holds integers too large for float64 to represent exactly. Drop it "
                "if it is an identifier, or accept the rounding with astype(float)."
            )
        raise DataError(
            f"{learner} needs numbers, but column {name!r} of X holds {dtype} values. Use a scikit-learn "
            "pipeline that encodes it, so that the encoding is fitted inside each fold."
        )


def _is_numeric(table: pd.DataFrame, j: int, dtype: Any) -> bool:
    if dtype.kind in "iu":
        return not (table.iloc[:, j].abs() > _MAX_EXACT_INTEGER).any()
    return dtype.kind in "fb"
