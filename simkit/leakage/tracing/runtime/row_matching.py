"""Find the rows of an operand from which the rows of a result came."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simkit.leakage.tracing.tables import (
    PANDAS_TYPES,
    Table,
    convert_to_frame,
    count_columns,
    find_positions,
    hash_rows,
    take_rows,
)

type Positions = NDArray[np.intp]

_SAMPLE_SIZE = 64


def apply_key(table: Table, indexer: str, key: Any, values: np.ndarray) -> np.ndarray | None:
    """Index `values`, one for each row of `table`, as `table[key]` indexes rows. Return None for one row."""
    if isinstance(table, pd.DataFrame) and not indexer:
        is_mask = np.ndim(key) == 1 and pd.api.types.is_bool_dtype(np.asarray(key))
        if not (isinstance(key, slice) or is_mask or callable(key)):
            return values
    if isinstance(key, tuple):
        key = key[0] if key else Ellipsis
    if key is Ellipsis or (isinstance(key, slice) and key == slice(None)):
        return values
    if callable(key):
        key = key(table)
    if isinstance(table, PANDAS_TYPES) and indexer != "iloc":
        series = pd.Series(values, index=table.index)
        selected = series.loc[key] if indexer == "loc" else series[key]
        return selected.to_numpy() if isinstance(selected, pd.Series) else None
    if isinstance(key, str):  # a field of a structured array
        return values
    if key is None or np.isscalar(key):
        return None
    if np.ndim(key) > 1:
        key = np.asarray(key)
        return values[key[:, 0]] if key.shape[1] == 1 and key.dtype.kind in "iu" else None
    return values[key]


def has_default_index(table: Table) -> bool:
    return table.index.equals(pd.RangeIndex(len(table)))


def _select_common_columns(result: Table, operand: Table) -> tuple[Table, Table] | None:
    if isinstance(result, pd.DataFrame) and isinstance(operand, pd.DataFrame):
        if result.columns.equals(operand.columns):
            return result, operand
        common = operand.columns.intersection(result.columns)
        return (result[common], operand[common]) if len(common) else None
    return (result, operand) if count_columns(result) == count_columns(operand) else None


def match_by_index(result: Table, operand: Table, *, compare_values: bool) -> Positions | None:
    """Match rows by pandas index. With `compare_values`, reject an index that was reset or aggregated."""
    if not (
        isinstance(result, PANDAS_TYPES) and isinstance(operand, PANDAS_TYPES) and operand.index.is_unique
    ):
        return None
    index = result.index
    if index.nlevels == operand.index.nlevels + 1:  # `groupby.apply` prepends the group
        index = index.droplevel(0)
    if index.nlevels != operand.index.nlevels:
        return None
    positions = operand.index.get_indexer(index)
    if (positions < 0).any():
        return None
    if compare_values:
        sample = np.linspace(0, len(result) - 1, min(_SAMPLE_SIZE, len(result))).astype(int)
        pair = _select_common_columns(result.iloc[sample], operand.iloc[positions[sample]])
        if pair is None or (hash_rows(pair[0]) != hash_rows(pair[1])).any():
            return None
    return positions


def match_by_content(result: Table, operand: Table) -> Positions | None:
    """Match rows by their values in the common columns. Equal rows are matched in order."""
    pair = _select_common_columns(result, operand)
    if pair is None:
        return None
    result_hashes, operand_hashes = pd.Series(hash_rows(pair[0])), pd.Series(hash_rows(pair[1]))
    positions = find_positions(operand_hashes.to_numpy(), result_hashes.to_numpy())
    if (positions < 0).any():
        return None
    if operand_hashes.is_unique:
        return positions
    if count_columns(pair[1]) == 1:
        return None  # one column with repeated values does not identify rows
    result_keys, operand_keys = (
        hashes.to_numpy() + hashes.groupby(hashes).cumcount().to_numpy(np.uint64)
        for hashes in (result_hashes, operand_hashes)
    )
    ordered_positions = find_positions(operand_keys, result_keys)
    return np.where(ordered_positions >= 0, ordered_positions, positions)


def repeat_selection(result: Table, operand: Table, positions: Positions) -> Table | None:
    """Return the rows of `operand` at `positions`, with the columns and the index style of `result`."""
    selected = take_rows(operand, positions)
    if isinstance(operand, pd.DataFrame) and isinstance(result, PANDAS_TYPES):
        names = convert_to_frame(result).columns
        if not names.isin(operand.columns).all():
            return None
        selected = selected[names if result.ndim == 2 else names[0]]
    if type(selected) is not type(result) or count_columns(selected) != count_columns(result):
        return None
    if isinstance(result, PANDAS_TYPES) and has_default_index(result):
        return selected.reset_index(drop=True)
    return selected
