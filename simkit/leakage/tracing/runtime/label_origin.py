"""Find where the labels entered the program, from samples of the values in their lineage."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from simkit.leakage.tracing.events import Key, LabelOrigin, RowIds, locate_rows
from simkit.leakage.tracing.tables import (
    Table,
    are_equivalent,
    convert_to_frame,
    count_columns,
    is_function_of,
    take_rows,
)

_SAMPLE_BITS = 12  # a sample has at most 2**12 rows
_MAX_COLUMNS = 100_000


class _Sample(NamedTuple):
    order: int
    table: Table
    row_ids: RowIds
    stride: int
    is_loaded: bool


def _find_label_column(frame: pd.DataFrame, labels: np.ndarray, name: object) -> int | None:
    """Return the index of the column that equals the labels or, failing that, that they recode."""
    named = [index for index, column in enumerate(frame.columns) if name is not None and column == name]
    if named and are_equivalent(labels, frame.iloc[:, named[0]].to_numpy()):
        return named[0]
    is_present = pd.notna(labels)
    is_equal = frame[is_present].astype(object).eq(labels[is_present].astype(object), axis=0).all().to_numpy()
    return int(np.flatnonzero(is_equal)[-1]) if is_equal.any() else None


class LabelOriginFinder:
    """Keep samples of sources and of single columns, and search them for the labels."""

    def __init__(self) -> None:
        self._samples: dict[Key, _Sample] = {}
        self._origins: dict[frozenset[Key], LabelOrigin | None] = {}

    def add_sample(self, key: Key, table: Table, row_ids: RowIds, is_loaded: bool) -> None:
        if sparse.issparse(table) or count_columns(table) > _MAX_COLUMNS or getattr(table, "ndim", 1) > 2:
            return
        # Sampling by ID with a power of two gives all samples common rows.
        stride = 1 << max(0, len(row_ids).bit_length() - _SAMPLE_BITS)
        positions = np.flatnonzero(row_ids & (stride - 1) == 0)
        sample = take_rows(table, positions)
        if isinstance(sample, pd.Series | pd.DataFrame):
            sample = sample.copy()
        self._samples[key] = _Sample(len(self._samples), sample, row_ids[positions], stride, is_loaded)

    def find_origin(self, labels: Table, row_ids: RowIds, lineage: frozenset[Key]) -> LabelOrigin | None:
        if lineage not in self._origins:
            self._origins[lineage] = self._search_lineage(convert_to_frame(labels), row_ids, lineage)
        return self._origins[lineage]

    def _search_lineage(
        self, labels: pd.DataFrame, row_ids: RowIds, lineage: frozenset[Key]
    ) -> LabelOrigin | None:
        """Step back to each earlier value of which the labels are a function, until a table holds them."""
        keys = sorted(lineage & self._samples.keys(), key=lambda key: -self._samples[key].order)
        tables = [key for key in keys if count_columns(self._samples[key].table) > 1]
        current = labels.iloc[:, 0]
        origin = table_origin = None
        for key in keys:
            sample = self._samples[key]
            if key in tables or (aligned := self._align_rows(sample, current, row_ids)) is None:
                continue
            values, frame = aligned
            # A generated variable of which the labels are a function can also be a feature.
            if (is_function_of if sample.is_loaded else are_equivalent)(values, frame.iloc[:, 0].to_numpy()):
                origin = LabelOrigin(key, None, sample.is_loaded)
                current, row_ids = convert_to_frame(sample.table).iloc[:, 0], sample.row_ids
                table_origin = self._search_tables(tables, current, row_ids)
                if table_origin and table_origin.is_loaded:
                    return table_origin
        if (
            table_origin
            and origin
            and self._samples[table_origin.key].order < self._samples[origin.key].order
        ):
            return table_origin
        if origin is None and labels.shape[1] > 1:  # several targets, in a table of their own or not
            matching = [key for key in tables if count_columns(self._samples[key].table) == labels.shape[1]]
            if matching:
                return LabelOrigin(matching[-1], None, self._samples[matching[-1]].is_loaded)
            return self._search_tables(tables, current, row_ids)
        return origin

    def _search_tables(self, keys: list[Key], labels: pd.Series, row_ids: RowIds) -> LabelOrigin | None:
        for key in reversed(keys):
            if aligned := self._align_rows(self._samples[key], labels, row_ids):
                column = _find_label_column(aligned[1], aligned[0], labels.name or None)
                if column is not None:
                    return LabelOrigin(key, column, self._samples[key].is_loaded)
        return None

    @staticmethod
    def _align_rows(
        sample: _Sample, labels: pd.Series, row_ids: RowIds
    ) -> tuple[np.ndarray, pd.DataFrame] | None:
        """Return the labels and the sample on their common rows, or None if the sample lacks some rows."""
        is_sampled = row_ids & (sample.stride - 1) == 0
        positions = locate_rows(sample.row_ids, row_ids[is_sampled])
        if not len(positions) or (positions < 0).any():
            return None
        return labels.to_numpy()[is_sampled], convert_to_frame(sample.table).iloc[positions]
