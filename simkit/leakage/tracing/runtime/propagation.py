"""Infer the provenance of an expression's result from that of its operands.

The rules depend on the shapes of the values. Subscripts are exact. A result with as many rows as an operand
keeps its rows, unless the function reorders them. Other results are matched by index or by content, and a
table that matches nothing is a new source.
"""

import os
import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simkit.leakage.tracing.events import Key, RowIds, Site, make_row_ids
from simkit.leakage.tracing.runtime.provenance import Provenance, ProvenanceStore, merge_provenances
from simkit.leakage.tracing.runtime.row_matching import (
    apply_key,
    has_default_index,
    match_by_content,
    match_by_index,
)
from simkit.leakage.tracing.tables import PANDAS_TYPES, Table, count_columns, count_rows, is_table

FIT_ATTRIBUTE = "_simkit_fit"  # set on estimators, so that the key of their fit survives copying and pickling
_MIN_SOURCE_ROWS = 8
_MAX_CONTAINER_SIZE = 1000
_LOADER = re.compile("read|load|fetch|make_|genfromtxt|fromfile|to_pandas|from_records")
_WRITER = re.compile("to_(csv|parquet|pickle|feather|excel|json|hdf)|save|savetxt|dump")
_STACKING = {"concat", "concatenate", "vstack", "hstack", "append", "r_"}
_REORDERING = re.compile(
    "sample|sort.*|merge.*|join|permutation|shuffle|take|reindex|flip(ud)?|choice|nlargest"
)
_NUMPY_SELECTIONS = {"delete", "take", "repeat", "split", "array_split", "vsplit"}
_INTERMEDIATE_TYPE = re.compile(
    "GroupBy|Rolling|Expanding|ExponentialMovingWindow|Methods|Properties|Accessor"
)
_UNLEARNED_ATTRIBUTES = {"classes_", "feature_names_in_"}


class _Operand(NamedTuple):
    table: Table
    row_ids: RowIds
    provenance: Provenance


def _flatten(values: list[Any]) -> list[Any]:
    """Add the items of small containers, such as the tables passed to `concat`."""
    flattened = []
    for value in values:
        flattened.append(value)
        if type(value) in (list, tuple, dict) and len(value) <= _MAX_CONTAINER_SIZE:
            flattened.extend(value.values() if isinstance(value, dict) else value)
    return flattened


def _list_paths(values: list[Any]) -> list[str]:
    """Return the first operand that can be a path, if there is one."""
    return [os.path.abspath(value) for value in values if isinstance(value, str | os.PathLike)][:1]


def _choose_primary(operands: list[_Operand], result: Table) -> _Operand:
    """Return the operand whose IDs describe the rows best."""
    if all(operand.row_ids is operands[0].row_ids for operand in operands):
        return operands[0]

    def rank_operand(operand: _Operand) -> tuple[bool, ...]:
        is_pandas = isinstance(result, PANDAS_TYPES) and isinstance(operand.table, PANDAS_TYPES)
        return (
            operand.provenance.is_loaded,
            is_pandas and operand.table.index.equals(result.index),
            pd.Index(operand.row_ids).is_unique,
            count_columns(operand.table) > 1,
        )

    return max(operands, key=rank_operand)


class Propagator:
    """Register the results of expressions in `store`."""

    def __init__(self, store: ProvenanceStore) -> None:
        self._store = store
        self._grouped: _Operand | None = None  # the table of the latest `groupby`
        self._written: dict[str, Provenance] = {}  # by path

    def _resolve_operands(self, site: Site, values: list[Any]) -> tuple[list[_Operand], frozenset[Key]]:
        """Return the operands that have rows, and the fits on which any operand depends."""
        operands = []
        steps: frozenset[Key] = frozenset()
        for value in _flatten(values):
            provenance = self._store.get_provenance(value) or self._identify_group(value)
            if provenance:
                steps |= provenance.steps
                if provenance.row_ids is not None:
                    table = value if provenance.table is None else provenance.table
                    operands.append(_Operand(table, provenance.row_ids, provenance))
            elif hasattr(type(value), "fit") and site.name not in _UNLEARNED_ATTRIBUTES:
                fit_key = getattr(value, "__dict__", {}).get(FIT_ATTRIBUTE)
                steps |= {fit_key} if fit_key else set()
        return operands, steps

    def _identify_group(self, value: Any) -> Provenance | None:
        """Register a group that pandas passed to a loop or to a callback."""
        if self._grouped is None or not isinstance(value, PANDAS_TYPES) or not len(value):
            return None
        table = self._grouped.table
        if isinstance(value, pd.Series) and isinstance(table, pd.DataFrame):
            if value.name not in table.columns or value.index is table.columns:
                return None
            table = table[value.name]
        positions = match_by_index(value, table, compare_values=True)
        if positions is not None:
            self._store.set_provenance(
                value, merge_provenances([self._grouped.provenance], self._grouped.row_ids[positions])
            )
        return self._store.get_provenance(value)

    def observe_write(self, site: Site, values: list[Any]) -> None:
        """Remember a table that is written to a file, which the program may read back."""
        if _WRITER.fullmatch(site.name) and (operands := self._resolve_operands(site, values)[0]):
            self._written |= dict.fromkeys(_list_paths(values), operands[0].provenance)

    def propagate_result(self, site: Site, result: Any, values: list[Any]) -> Any:
        """Register `result`, and return the value that the program must use in its place."""
        if self._store.get_provenance(result):
            return result
        if is_table(result):
            return self._propagate_table(site, result, values)
        if type(result) in (tuple, list) and 0 < len(result) <= _MAX_CONTAINER_SIZE and is_table(result[0]):
            return self._propagate_tables(site, result, values) if site.kind == "call" else result
        if isinstance(result, pd.Index | list):
            operands, steps = self._resolve_operands(site, values)
            if isinstance(result, list) and any(len(operand.row_ids) == len(result) for operand in operands):
                return self._propagate_table(site, result, values)
            if site.kind == "subscript" and isinstance(values[0], list) and isinstance(values[-1], slice):
                return self._propagate_table(site, result, values) if operands else result
            if steps:
                self._store.set_provenance(result, Provenance(steps=steps))
        elif _is_intermediate(result) and (operands := self._resolve_operands(site, values)[0]):
            self._store.set_provenance(result, replace(operands[0].provenance, table=operands[0].table))
            if site.name == "groupby":
                self._grouped = operands[0]
        return result

    def _propagate_tables(self, site: Site, results: Any, values: list[Any]) -> Any:
        row_ids = self._select_like_numpy(site, results[0], values)
        if isinstance(row_ids, list):
            parents = [self._store.require_provenance(values[1])]
            items = [
                self._store.add_selection(
                    item, values[1], merge_provenances(parents, ids), np.concat(row_ids)
                )
                for item, ids in zip(results, row_ids, strict=True)
            ]
        else:
            items = [
                self.propagate_result(site, item, values) if is_table(item) else item for item in results
            ]
        return results if all(a is b for a, b in zip(items, results, strict=True)) else type(results)(items)

    def _select_like_numpy(self, site: Site, result: Table, values: list[Any]) -> Any:
        """Apply a call such as `np.delete(X, rows, axis=0)` to the row IDs of X."""
        if site.name not in _NUMPY_SELECTIONS or len(values) < 3 or values[0] is not np:
            return None
        row_ids = self._store.get_row_ids(values[1])
        if row_ids is None or np.shape(values[1])[1:] != result.shape[1:]:
            return None
        return (
            np.array_split(row_ids, values[2])
            if "split" in site.name
            else getattr(np, site.name)(row_ids, values[2])
        )

    def _propagate_table(self, site: Site, result: Table, values: list[Any]) -> Table:
        store, row_count = self._store, count_rows(result)
        has_integer_key = site.kind == "subscript" and isinstance(values[-1], int | np.integer)
        if has_integer_key and (isinstance(values[0], np.ndarray) or site.name in ("loc", "iloc")):
            return result  # one row
        operands, steps = self._resolve_operands(site, values)

        def derive_provenance(parents: list[_Operand], row_ids: RowIds) -> Provenance:
            return replace(merge_provenances([parent.provenance for parent in parents], row_ids), steps=steps)

        if site.kind == "subscript" and operands and operands[0].table is values[0]:
            base, key = operands[0], values[-1]
            row_ids = apply_key(base.table, site.name if "loc" in site.name else "", key, base.row_ids)
            is_lookup = not base.provenance.is_loaded and count_columns(result) == 1 and len(operands) > 1
            if row_ids is base.row_ids and len(row_ids) == row_count:
                return store.add_derived(result, derive_provenance([base], row_ids))
            if (
                row_ids is not None
                and len(row_ids) == row_count
                and not (is_lookup and row_count > 2 * len(base.row_ids))
            ):
                indices = key[0] if isinstance(key, tuple) else key
                return store.add_selection(
                    result, base.table, derive_provenance([base], row_ids), base.row_ids, indices
                )
            operands = operands[1:]
        if site.name in _STACKING and (row_ids := self._stack_row_ids(result, values)) is not None:
            return store.add_derived(result, derive_provenance(operands, row_ids), is_stacked=True)
        if operands and (row_ids := self._select_like_numpy(site, result, values)) is not None:
            return store.add_selection(
                result, values[1], derive_provenance(operands[:1], row_ids), operands[0].row_ids
            )

        aligned = [operand for operand in operands if len(operand.row_ids) == row_count]
        if not aligned or _REORDERING.fullmatch(site.name):
            for operand in operands[:2] if row_count else []:
                positions = match_by_index(result, operand.table, compare_values=True)
                if positions is None:
                    positions = match_by_content(result, operand.table)
                if positions is not None:
                    provenance = derive_provenance([operand, *aligned], operand.row_ids[positions])
                    return store.add_selection(result, operand.table, provenance, operand.row_ids)
        else:
            primary = _choose_primary(aligned, result)
            provenance = derive_provenance([primary, *aligned], self._align_row_ids(site, result, primary))
            # Columns that are added to a frame may serve only a plot.
            frames = [operand for operand in aligned if isinstance(operand.table, pd.DataFrame)]
            if len(aligned) > 1 and frames and count_columns(result) > count_columns(frames[0].table):
                provenance = replace(provenance, steps=frames[0].provenance.steps)
            return store.add_derived(result, provenance)

        for path in _list_paths(values) if _LOADER.search(site.name) else []:
            written = self._written.get(path)
            if written and written.row_ids is not None and len(written.row_ids) == row_count:
                return store.add_derived(result, written)
        if row_count < _MIN_SOURCE_ROWS:
            if steps:
                store.set_provenance(result, Provenance(steps=steps))
            return result
        is_loaded = any(operand.provenance.is_loaded for operand in operands) or bool(
            _LOADER.search(site.name)
        )
        is_loaded |= site.kind in ("attribute", "subscript") and not operands and site.name not in _STACKING
        return store.add_source(result, Provenance(steps=steps, is_loaded=is_loaded))

    @staticmethod
    def _align_row_ids(site: Site, result: Table, operand: _Operand) -> RowIds:
        """Return the IDs of a result with the rows of `operand`, which pandas may have aligned by index."""
        is_pandas = isinstance(result, PANDAS_TYPES) and isinstance(operand.table, PANDAS_TYPES)
        if (
            not is_pandas
            or result.index.equals(operand.table.index)
            or site.name in ("set_index", "DataFrame", "Series")
        ):
            return operand.row_ids
        if site.name == "reset_index":
            return operand.row_ids
        positions = match_by_index(result, operand.table, compare_values=has_default_index(result))
        return operand.row_ids if positions is None else operand.row_ids[positions]

    def _stack_row_ids(self, result: Table, values: list[Any]) -> RowIds | None:
        parts = [
            item
            for value in values
            for item in (
                _flatten([value])[1:]
                if not self._store.get_provenance(value) and _holds_tables(value)
                else [value]
            )
            if is_table(item) or (isinstance(item, list) and len(item) >= _MIN_SOURCE_ROWS)
        ]
        if len(parts) < 2 or sum(map(count_rows, parts)) != count_rows(result):
            return None
        part_ids = [self._store.get_row_ids(part) for part in parts]
        return np.concat(
            [
                make_row_ids(self._store.session.make_key("value"), count_rows(part)) if ids is None else ids
                for part, ids in zip(parts, part_ids, strict=True)
            ]
        )

    def propagate_in_place(self, site: Site, table: Table, previous: Table, values: list[Any]) -> None:
        """Register `table`, which a call has changed from `previous`."""
        self._store.set_provenance(table, Provenance())
        result = self._propagate_table(site, table, [previous, *(v for v in values if v is not table)])
        if result is not table:
            if isinstance(table, PANDAS_TYPES):
                table._update_inplace(result)
            else:
                table[...] = result
            self._store.set_provenance(table, self._store.require_provenance(result))

    def propagate_assignment(self, site: Site, table: Table, values: list[Any]) -> None:
        """Register `table` after `table[key] = value` or `table += value`."""
        own = self._store.get_provenance(table)
        operands, steps = self._resolve_operands(site, values[:1])
        if own is None or own.row_ids is None:
            if operands and len(operands[0].row_ids) == count_rows(table):
                self._store.add_derived(table, operands[0].provenance)
            return
        row_ids = own.row_ids
        if (
            operands
            and len(values) == 2
            and operands[0].provenance.predictions
            and count_columns(table) == count_columns(values[0])
        ):
            positions = apply_key(table, site.name, values[1], np.arange(len(row_ids)))
            if positions is not None and len(positions) == len(operands[0].row_ids):
                row_ids = row_ids.copy()  # out-of-fold predictions take the IDs of their rows
                row_ids[positions] = operands[0].row_ids
        # A rerun must not repeat the selection in `X[y == 1] = f(X[y == 1])`, so it stays out of the lineage.
        parents = [
            operand.provenance
            if len(operand.row_ids) == len(row_ids)
            else replace(operand.provenance, lineage=frozenset())
            for operand in operands
        ]
        provenance = merge_provenances([own, *parents], row_ids)
        steps = own.steps if isinstance(table, pd.DataFrame) else own.steps | steps
        self._store.add_derived(table, replace(provenance, steps=steps))


def _holds_tables(value: Any) -> bool:
    return type(value) in (list, tuple, dict) and any(map(is_table, _flatten([value])))


def _is_intermediate(value: Any) -> bool:
    kind = type(value)
    return kind.__module__.startswith("pandas") and bool(_INTERMEDIATE_TYPE.search(kind.__name__))
