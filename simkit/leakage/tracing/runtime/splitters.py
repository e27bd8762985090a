"""Carry row IDs through scikit-learn's splits, repeat the splits in reruns, or replace them by valid ones."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import (
    BaseCrossValidator,
    BaseShuffleSplit,
    GroupKFold,
    GroupShuffleSplit,
    RepeatedKFold,
    RepeatedStratifiedKFold,
    TimeSeriesSplit,
)

from simkit.leakage.tracing.events import RowIds
from simkit.leakage.tracing.runtime.estimators import EstimatorRecorder
from simkit.leakage.tracing.runtime.patching import Function, Patcher, wrap_function
from simkit.leakage.tracing.runtime.provenance import ProvenanceStore
from simkit.leakage.tracing.tables import Table, count_rows

type Split = tuple[np.ndarray, np.ndarray]


def _split_units(splitter: Any, splits: list[Split], units: np.ndarray, y: Any, mode: str) -> Iterator[Split]:
    """Yield splits like `splits` that keep each unit on one side. `units` are codes from 0, in order."""
    _, first_rows = np.unique(units, return_index=True)
    test_fraction = round(len(splits[0][1]) / len(units), 2)
    is_holdout = len(splits) == 1 or isinstance(splitter, BaseShuffleSplit)
    if mode == "groups":
        seed = getattr(splitter, "random_state", None) or 0
        replacement = (
            GroupShuffleSplit(len(splits), test_size=test_fraction, random_state=seed)
            if is_holdout
            else GroupKFold(len(splits))
        )
        yield from replacement.split(units, groups=units)
    elif mode == "time":
        test_size = int(np.ceil(test_fraction * len(first_rows)))
        holdout = np.split(np.arange(len(first_rows)), [-test_size])
        for train, test in (
            [holdout] * len(splits) if is_holdout else TimeSeriesSplit(len(splits)).split(first_rows)
        ):
            yield np.flatnonzero(np.isin(units, train)), np.flatnonzero(np.isin(units, test))
    else:
        splitter = copy(splitter)
        if isinstance(splitter, BaseShuffleSplit):
            splitter.test_size, splitter.train_size = test_fraction, None
        for train, test in splitter.split(first_rows, None if y is None else np.asarray(y)[first_rows]):
            yield np.flatnonzero(np.isin(units, train)), first_rows[test]


class SplitRecorder:
    """Wrap the splitters and the row indexing of scikit-learn."""

    def __init__(self, store: ProvenanceStore, estimators: EstimatorRecorder) -> None:
        self._store, self._session, self._estimators = store, store.session, estimators

    def install_patches(self, patcher: Patcher) -> None:
        patcher.add_patch("sklearn.utils._indexing:_safe_indexing", self._index_rows)
        patcher.add_patch("sklearn.utils.validation:indexable", self._make_indexable)
        patcher.add_patch("sklearn.model_selection._split:train_test_split", self._split_arrays)
        pending = [BaseCrossValidator, BaseShuffleSplit, RepeatedKFold, RepeatedStratifiedKFold]
        owners = set()
        while pending:
            splitter_class = pending.pop()
            owners |= {owner for owner in splitter_class.__mro__ if "split" in vars(owner)}
            pending += splitter_class.__subclasses__()
        for owner in owners:
            owner.split = wrap_function(owner.split, self._handle_split)

    def _index_rows(self, function: Function, X: Table, indices: Any, *, axis: int = 0) -> Table:
        if not self._session.is_recording or axis or indices is None or np.isscalar(indices):
            return function(X, indices, axis=axis)
        provenance = self._store.require_provenance(X)
        result = function(X, indices)
        if provenance.row_ids is None:
            return result
        selected = replace(provenance, row_ids=provenance.row_ids[indices])
        return self._store.add_selection(result, X, selected, provenance.row_ids)

    def _make_indexable(self, function: Function, *tables: Any) -> list[Any]:
        results = function(*tables)
        if self._session.is_recording:
            for table, result in zip(tables, results, strict=True):
                if result is not table and (provenance := self._store.get_provenance(table)):
                    self._store.set_provenance(result, provenance)
        return results

    def _split_arrays(self, function: Function, *arrays: Table, **options: Any) -> list[Table]:
        parts = function(*arrays, **options)
        if self._session.is_recording and len(parts) == 4:
            parts[0], parts[2] = self._estimators.samplers.resample_deferred(parts[0], parts[2])
        return parts

    def _handle_split(
        self, function: Function, splitter: Any, X: Table = None, y: Any = None, groups: Any = None
    ) -> Iterator[Split]:
        session = self._session
        if not session.is_recording:
            splits, collected = function(splitter, X, y, groups), self._estimators.inner_splits
            if collected is None or collected or session.thread.depth > 1:
                return splits
            with session.suspend_recording():
                collected += splits
            return iter(collected)
        key = session.make_key("split")
        session.trace.split_inputs[key] = copy(y), copy(groups)
        original = session.intervention.split_inputs.get(key, (y, groups))
        if X is not None and all(value is None or len(value) == count_rows(X) for value in original):
            y, groups = original  # stratification by altered labels would select other rows
        with session.suspend_recording():
            splits = function(splitter, X, y, groups)
            mode, row_ids = session.intervention.split_mode, self._store.get_row_ids(X)
            if mode and row_ids is not None:
                splits = _split_units(splitter, list(splits), self._encode_units(row_ids, mode), y, mode)
        return self._iter_splits(iter(splits), key.site)

    def _encode_units(self, row_ids: RowIds, mode: str) -> np.ndarray:
        units = self._session.intervention.split_units
        values = pd.Series(row_ids) if units is None else units.reindex(row_ids)
        codes, distinct = pd.factorize(values, sort=mode != "copies")
        codes[codes < 0] = len(distinct) + pd.factorize(row_ids[codes < 0])[0]
        return codes

    def _iter_splits(self, splits: Iterator[Split], site: int) -> Iterator[Split]:
        while True:
            with self._session.suspend_recording():
                split = next(splits, None)
            if split is None:
                return
            self._store.last_split = site, split
            yield split
