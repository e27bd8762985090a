"""Operations on tables: arrays, data frames, series, sparse matrices and lists, with rows on axis 0."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

type Table = Any

PANDAS_TYPES = (pd.DataFrame, pd.Series)
# Sums of permuted rows differ by rounding, also in float32.
_RELATIVE_TOLERANCE = 1e-6
_CHUNK_VALUES = 2**18


def is_table(value: object) -> bool:
    """Return whether `value` is an array type with at least one axis. Lists are not included."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, (*PANDAS_TYPES, pd.Categorical)) or sparse.issparse(value)


def count_rows(table: Table) -> int:
    return len(table) if isinstance(table, list | tuple) else table.shape[0]


def count_columns(table: Table) -> int:
    return 1 if isinstance(table, list | tuple) else int(np.prod(table.shape[1:]))


def take_rows(table: Table, positions: NDArray[np.intp]) -> Table:
    if isinstance(table, PANDAS_TYPES):
        return table.iloc[positions]
    if isinstance(table, list | tuple):
        return [table[position] for position in positions]
    return table.tocsr()[positions] if sparse.issparse(table) else table[positions]


def stack_rows(first: Table, second: Table) -> Table:
    if isinstance(first, PANDAS_TYPES):
        return pd.concat([first, second])
    return sparse.vstack([first, second]).tocsr() if sparse.issparse(first) else np.concat([first, second])


def convert_to_frame(table: Table) -> pd.DataFrame:
    """Return a dense table as a data frame, without a copy where possible."""
    if isinstance(table, PANDAS_TYPES):
        return pd.DataFrame(table)
    if isinstance(table, list | tuple) and table and isinstance(table[0], str):
        table = np.array(table, dtype=object)  # a fixed-width array would pad each text to the longest
    array = np.asarray(table)
    if array.dtype.names:
        return pd.DataFrame(array)
    dtype = object if array.dtype.kind in "OUS" else None
    return pd.DataFrame(array.reshape(len(array), count_columns(array)), dtype=dtype, copy=False)


def find_positions(values: np.ndarray, queries: np.ndarray) -> NDArray[np.intp]:
    """Return the first position of each of `queries` in `values`, or -1."""
    index = pd.Index(values)
    if index.is_unique:
        return index.get_indexer(queries)
    first_positions = np.flatnonzero(~index.duplicated())
    return np.append(first_positions, -1)[index[first_positions].get_indexer(queries)]


def _encode_column(column: pd.Series) -> NDArray[np.float64]:
    if pd.api.types.is_numeric_dtype(column) and column.dtype.kind != "c":
        return column.to_numpy(dtype=float, na_value=np.nan)
    return pd.util.hash_array(column.astype(str).to_numpy(dtype=object, na_value="")) / 2.0**64


def _iter_numeric_chunks(table: Table) -> Iterator[tuple[slice, NDArray[np.float64]]]:
    """Yield the rows in chunks of finite floats. Text is replaced by its hash."""
    is_numeric = isinstance(table, np.ndarray) and table.dtype.kind in "biuf"
    data: Table = np.asarray(table) if is_numeric else convert_to_frame(table).infer_objects()
    if not is_numeric:
        is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in data.dtypes)
    column_count = count_columns(data)
    step = max(1, _CHUNK_VALUES // max(1, column_count))
    for start in range(0, len(data), step):
        rows = slice(start, start + step)
        chunk: Table = data[rows] if isinstance(data, np.ndarray) else data.iloc[rows]
        if is_numeric:
            values = np.asarray(chunk, dtype=float).reshape(len(chunk), column_count)
        else:
            values = np.column_stack([_encode_column(column) for _, column in chunk.items()])
        yield rows, values if np.isfinite(values).all() else np.nan_to_num(values, True, np.pi, np.e, -np.e)


@lru_cache(maxsize=4)
def _make_weights(count: int) -> NDArray[np.float64]:
    return np.random.default_rng(0).normal(size=count)


def compute_checksum(table: Table, row_mask: NDArray[np.bool_] | None = None) -> NDArray[np.float64]:
    """Return, in shape (2, columns), a randomly weighted sum and the norm of each column.

    Unlike hashes, checksums can be compared with a tolerance for rounding.
    """
    weights = _make_weights(count_rows(table))
    if row_mask is not None:
        weights = weights * row_mask
    if sparse.issparse(table):
        return np.array([table.T @ weights, np.sqrt(table.astype(float).power(2).T @ weights**2)])
    sums = np.zeros((2, convert_to_frame(take_rows(table, np.arange(min(1, len(weights))))).shape[1]))
    for rows, values in _iter_numeric_chunks(table):
        sums[0] += weights[rows] @ values
        sums[1] += weights[rows] ** 2 @ values**2
    return np.array([sums[0], np.sqrt(sums[1])])


def count_changed_columns(first: NDArray[np.float64] | None, second: NDArray[np.float64] | None) -> int:
    """Return the number of columns in which two checksums differ by more than rounding."""
    if first is None or second is None:
        return 0
    if first.shape != second.shape:
        return max(first.shape[1], second.shape[1])
    return int((np.abs(first - second) > _RELATIVE_TOLERANCE * first[1]).any(axis=0).sum())


def hash_rows(table: Table) -> NDArray[np.uint64]:
    """Return a hash of each row."""
    if sparse.issparse(table):
        table = table @ _make_weights(table.shape[1])
    hashes = np.zeros(count_rows(table), dtype=np.uint64)
    for rows, values in _iter_numeric_chunks(table):
        hashes[rows] = _mix_bits(values) @ _make_multipliers(values.shape[1])
    return hashes


def _mix_bits(values: NDArray[np.float64]) -> NDArray[np.uint64]:
    bits = (values + 0.0).view(np.uint64)  # the addition normalizes -0.0
    return bits ^ (bits >> np.uint64(37))


def _make_multipliers(count: int) -> NDArray[np.uint64]:
    return _make_weights(count).view(np.uint64) | np.uint64(1)


def find_changed_rows(first: np.ndarray, second: np.ndarray) -> NDArray[np.bool_]:
    """Return which rows of two arrays differ by more than rounding."""
    if first.shape != second.shape:
        return np.ones(len(first), dtype=bool)
    if first.dtype.kind == second.dtype.kind == "f":
        scale = np.abs(first[np.isfinite(first)]).max(initial=0)
        is_changed = ~np.isclose(first, second, rtol=0, atol=_RELATIVE_TOLERANCE * scale, equal_nan=True)
    else:
        is_changed = first != second
    return is_changed.reshape(len(first), -1).any(axis=1)


def is_function_of(values: np.ndarray, argument: np.ndarray) -> bool:
    """Return whether the 1-D `values` are a lookup or a monotone function of `argument`."""
    is_present = ~(pd.isna(values) | pd.isna(argument))
    values, argument = values[is_present], argument[is_present]
    value_codes, distinct_values = pd.factorize(values)
    argument_codes, distinct_arguments = pd.factorize(argument)
    pair_count = len(pd.unique(argument_codes * len(distinct_values) + value_codes))
    if not len(values) or pair_count > len(distinct_arguments):
        return False
    if len(distinct_arguments) <= len(values) / 2:
        return True
    if values.dtype.kind not in "biuf" or argument.dtype.kind not in "biuf":
        return bool((values == argument).all())
    differences = np.diff(values[np.argsort(argument)].astype(float))
    return bool((differences >= 0).all() or (differences <= 0).all())


def are_equivalent(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether each of two 1-D arrays is a recoding of the other."""
    return is_function_of(first, second) and is_function_of(second, first)
