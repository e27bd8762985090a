"""Attach row IDs and history to the program's values, and apply interventions as the values appear."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from simkit.leakage.tracing.events import Key, RowIds, ValueChecksum, locate_rows, make_row_ids
from simkit.leakage.tracing.runtime.alterations import (
    change_features,
    change_label_copies,
    change_labels,
    make_writable,
)
from simkit.leakage.tracing.runtime.label_origin import LabelOriginFinder
from simkit.leakage.tracing.runtime.row_matching import repeat_selection
from simkit.leakage.tracing.runtime.session import Session
from simkit.leakage.tracing.tables import (
    Table,
    compute_checksum,
    convert_to_frame,
    count_columns,
    count_rows,
    find_positions,
    is_table,
)

# Lineage holds only the first values of each expression, so that long loops take linear time.
MAX_OCCURRENCES = 100
_MAX_LISTS = 64  # lists cannot be referenced weakly


@dataclass(frozen=True, slots=True)
class Provenance:
    """The history of a value. `lineage`, `steps` and `split_site` are as in `ModelInput`.

    Attributes
    ----------
    predictions : frozenset of int
        The indices of the predictions from which the value was computed.
    is_loaded : bool
        Whether the rows come from a file or a dataset, as opposed to a random generator.
    table : Table or None
        For an intermediate object such as a `GroupBy`, the table behind it.
    """

    row_ids: RowIds | None = None
    lineage: frozenset[Key] = frozenset()
    steps: frozenset[Key] = frozenset()
    predictions: frozenset[int] = frozenset()
    is_loaded: bool = False
    split_site: int | None = None
    table: Table | None = None


def merge_provenances(parents: Sequence[Provenance], row_ids: RowIds | None) -> Provenance:
    """Return the provenance of rows `row_ids`, computed row by row from `parents`."""
    return Provenance(
        row_ids,
        frozenset().union(*(parent.lineage for parent in parents)),
        frozenset().union(*(parent.steps for parent in parents)),
        frozenset().union(*(parent.predictions for parent in parents)),
        any(parent.is_loaded for parent in parents),
        next((parent.split_site for parent in parents if parent.split_site is not None), None),
    )


class ProvenanceStore:
    """The provenance of each live value. `column_names` are the group and time columns to collect."""

    def __init__(self, session: Session, column_names: Sequence[str]) -> None:
        self.session = session
        self.label_origins = LabelOriginFinder()
        self.last_split: tuple[int, tuple[Any, ...]] = (0, ())  # the site and the indices of a splitter
        self._column_names = column_names
        self._entries: dict[int, tuple[Any, Provenance]] = {}
        self._lists: dict[int, Any] = {}
        self._original_labels: np.ndarray | None = None

    def get_provenance(self, value: object) -> Provenance | None:
        entry = self._entries.get(id(value))
        if entry is None:
            return None
        provenance = entry[1]
        if provenance.row_ids is None or provenance.table is not None:
            return provenance
        return provenance if count_rows(value) == len(provenance.row_ids) else None

    def get_row_ids(self, value: object) -> RowIds | None:
        provenance = self.get_provenance(value)
        return None if provenance is None else provenance.row_ids

    def set_provenance(self, value: object, provenance: Provenance) -> None:
        identity = id(value)
        if isinstance(value, list | tuple):
            self._lists.pop(identity, None)
            self._lists[identity] = value
            self._entries[identity] = (lambda: value, provenance)
            if len(self._lists) > _MAX_LISTS:
                oldest = next(iter(self._lists))
                del self._entries[oldest], self._lists[oldest]
        else:
            reference = weakref.ref(value, lambda _: self._entries.pop(identity, None))
            self._entries[identity] = (reference, provenance)

    def require_provenance(self, table: Table) -> Provenance:
        """Return the provenance of a library's input, which becomes a source if its rows are unknown."""
        provenance = self.get_provenance(table) or Provenance()
        if provenance.row_ids is None and (is_table(table) or isinstance(table, list | tuple)):
            self.add_source(table, replace(provenance, is_loaded=True))
        return self.get_provenance(table) or provenance

    def add_source(self, table: Table, provenance: Provenance) -> Table:
        """Give the rows of `table` new IDs. Return the value that the program must use in its place."""
        key = self.session.make_key("value")
        if key.occurrence < MAX_OCCURRENCES:
            self.session.trace.sources[key] = count_rows(table)
        change = self.session.intervention.features
        if change and key in change.row_numbers and not isinstance(table, pd.Categorical):
            table = make_writable(table)
            names = convert_to_frame(table).columns if isinstance(table, pd.DataFrame) else []
            excluded = {index for index, name in enumerate(names) if name in self._column_names}
            origin = change.label_origin
            if origin and origin.key == key:
                excluded |= set(range(count_columns(table))) if origin.column is None else {origin.column}
            change_features(table, change.row_numbers[key], excluded, change.should_shift)
        return self._add_value(
            key, table, replace(provenance, row_ids=make_row_ids(key, count_rows(table))), True
        )

    def add_derived(self, table: Table, provenance: Provenance, *, is_stacked: bool = False) -> Table:
        """Register a value with known rows. Return the value that the program must use in its place."""
        key = self.session.make_key("value")
        if is_stacked and key.occurrence < MAX_OCCURRENCES and provenance.row_ids is not None:
            self.session.trace.selections[key] = provenance.row_ids
        return self._add_value(key, table, provenance, is_stacked)

    def add_selection(
        self, table: Table, operand: Table, provenance: Provenance, operand_ids: RowIds, indices: Any = None
    ) -> Table:
        """Register rows selected from `operand`. A rerun selects the rows that the first run selected."""
        key = self.session.make_key("value")
        row_ids = provenance.row_ids
        assert row_ids is not None
        if key.occurrence < MAX_OCCURRENCES:
            self.session.trace.selections[key] = row_ids
        expected = self.session.intervention.selections.get(key)
        if expected is not None and not np.array_equal(expected, row_ids):
            positions = find_positions(operand_ids, expected)
            if (positions >= 0).all() and (same := repeat_selection(table, operand, positions)) is not None:
                table, row_ids = same, expected
        splitter_site, splitter_indices = self.last_split
        split_site = splitter_site if any(indices is item for item in splitter_indices) else key.site
        if len(row_ids) == len(operand_ids):
            split_site = provenance.split_site  # type: ignore[assignment]
        return self._add_value(key, table, replace(provenance, row_ids=row_ids, split_site=split_site), False)

    def _add_value(self, key: Key, table: Table, provenance: Provenance, may_hold_labels: bool) -> Table:
        row_ids = provenance.row_ids
        assert row_ids is not None
        if key.occurrence < MAX_OCCURRENCES:
            provenance = replace(provenance, lineage=provenance.lineage | {key})
            if self.session.is_baseline and (may_hold_labels or count_columns(table) == 1):
                self.label_origins.add_sample(key, table, row_ids, provenance.is_loaded)
        if self.session.is_baseline and isinstance(table, pd.DataFrame):
            self._collect_columns(table, row_ids)
        intervention = self.session.intervention
        change = intervention.labels
        if change and change.origin.key == key:
            table = make_writable(table)
            if change.after is None:
                change_labels(table, row_ids, change.origin.column, change)
            else:
                column = convert_to_frame(table).iloc[:, change.origin.column or 0]
                self._original_labels = column.to_numpy()[locate_rows(row_ids, change.row_ids)]
        self.set_provenance(table, provenance)
        if change and change.after == key and self._original_labels is not None:
            change_label_copies(self._list_live_tables(), self._original_labels, change)
        if key in intervention.watched and intervention.watched_rows is not None:
            is_test = pd.Index(row_ids).isin(intervention.watched_rows)
            test, other = (
                compute_checksum(table, mask) if mask.any() else None for mask in (is_test, ~is_test)
            )
            self.session.trace.checksums[key] = ValueChecksum(test, other, provenance.steps)
        return table

    def _list_live_tables(self) -> list[tuple[Table, RowIds]]:
        values = [reference() for reference, _ in list(self._entries.values())]
        pairs = [(value, self.get_row_ids(value)) for value in values if is_table(value)]
        return [(value, row_ids) for value, row_ids in pairs if row_ids is not None]

    def _collect_columns(self, frame: pd.DataFrame, row_ids: RowIds) -> None:
        """Keep the first value of each row. Prefer the program's parsing of dates to the text."""
        columns = self.session.trace.columns
        for name in self._column_names:
            if name not in frame.columns and name not in frame.index.names:
                continue
            values = frame[name] if name in frame.columns else frame.index.get_level_values(name)
            if values.ndim > 1:
                continue
            series = pd.Series(values.array, index=row_ids)
            known = columns.get(name)
            if known is None or (series.dtype.kind == "M" and known.dtype.kind != "M"):
                columns[name] = series[~series.index.duplicated()].copy()
            elif not (is_known := series.index.isin(known.index)).all():
                series = series[~is_known & ~series.index.duplicated()]
                if (series.dtype.kind == "M") == (known.dtype.kind == "M"):
                    columns[name] = pd.concat([known, series])
