"""Confine a fit to the rows that an intervention allows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simkit.leakage.tracing.events import Fit, RowIds
from simkit.leakage.tracing.runtime.provenance import ProvenanceStore
from simkit.leakage.tracing.tables import (
    Table,
    count_rows,
    find_positions,
    is_table,
    stack_rows,
    take_rows,
)


def _is_data(value: Any) -> bool:
    return is_table(value) or (
        isinstance(value, list) and bool(value) and not isinstance(value[0], tuple) and not is_table(value[0])
    )


def restrict_rows(store: ProvenanceStore, values: Sequence[Any], allowed: RowIds) -> list[Any]:
    """Keep the `allowed` rows of each table, in that order. Tables of one length lose the same rows."""
    positions_by_count: dict[int, np.ndarray] = {}
    restricted = []
    for value in values:
        provenance = store.get_provenance(value)
        if (
            provenance
            and provenance.row_ids is not None
            and len(provenance.row_ids) not in positions_by_count
        ):
            ranks = find_positions(allowed, provenance.row_ids)
            positions_by_count[len(ranks)] = np.argsort(ranks, kind="stable")[(ranks < 0).sum() :]
        if _is_data(value) and (positions := positions_by_count.get(count_rows(value))) is not None:
            value = take_rows(value, positions)
            if provenance and provenance.row_ids is not None:
                store.set_provenance(value, replace(provenance, row_ids=provenance.row_ids[positions]))
        elif type(value) in (list, tuple):
            value = type(value)(restrict_rows(store, value, allowed))
        restricted.append(value)
    return restricted


def transform_all_rows(
    store: ProvenanceStore,
    transform: Callable[[Table], Table],
    features: Table,
    fit: Fit,
    fitted_output: Table,
) -> Table:
    """Return the output for all rows. TargetEncoder's `fit_transform` differs from its `transform`."""
    with store.session.suspend_recording():
        output = transform(features)
    row_ids, fitted_ids = store.get_row_ids(features), fit.features.row_ids
    assert row_ids is not None and fitted_ids is not None
    positions = find_positions(fitted_ids, row_ids)
    order = np.where(positions >= 0, positions, len(fitted_ids) + np.arange(len(row_ids)))
    return take_rows(stack_rows(fitted_output, output), order)
