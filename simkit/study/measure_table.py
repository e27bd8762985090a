"""Build a table with one column for each `Measure`, and one row for each cell."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from simkit.cube.accessors import get_dim_title
from simkit.report.sections import Table
from simkit.study.measures import UNRELIABILITY_REASONS, Measure, convert_to_measure
from simkit.utils.formatting import format_labels, format_number

_FOOTNOTE_SYMBOLS = ("", "†", "‡", "*")  # one for each of UNRELIABILITY_REASONS


def build_measure_table(columns: Mapping[str, Any], caption: str) -> Table:
    """Outer-join the measures on their labels. A footnote symbol replaces an unreliable standard error."""
    measures = {header: convert_to_measure(column) for header, column in columns.items()}
    indexes: dict[Hashable, pd.Index] = {}
    dim_titles: dict[Hashable, str] = {}
    for measure in measures.values():
        for dim in measure.value.dims:
            index = measure.value.get_index(dim)
            indexes[dim] = indexes.get(dim, index).append(index).unique()
            dim_titles.setdefault(dim, get_dim_title(measure.value, str(dim)))
    labels_by_dim = [format_labels(index.tolist()) for index in indexes.values()]
    rows: list[list[Any]] = [list(labels) for labels in product(*labels_by_dim)]
    reason_codes: set[int] = set()
    for measure in measures.values():
        for row, (value, mcse, reason_code) in zip(rows, _iter_aligned_cells(measure, indexes), strict=True):
            if reason_code:
                reason_codes.add(int(reason_code))
                row.append(format_number(value, 3) + _FOOTNOTE_SYMBOLS[int(reason_code)])
            else:
                row.append((value, mcse) if mcse else value)
    has_mcse = any(isinstance(entry, tuple) for row in rows for entry in row)
    notes = ["± is one Monte Carlo standard error."] if has_mcse else []
    notes += [
        f"{_FOOTNOTE_SYMBOLS[code]} No error bar: {UNRELIABILITY_REASONS[code]}."
        for code in sorted(reason_codes)
    ]
    return Table([*dim_titles.values(), *measures], rows, caption, notes)


def _iter_aligned_cells(measure: Measure, indexes: dict[Hashable, pd.Index]) -> Iterator[tuple[float, ...]]:
    """Yield (value, mcse, doubt) for each cell of `indexes` in C order; a missing label gives NaN."""
    sizes = {dim: len(index) for dim, index in indexes.items()}
    own_indexes = {dim: indexes[dim] for dim in measure.value.dims}
    arrays = (
        array.reindex(own_indexes, fill_value=fill_value).variable.set_dims(sizes).values.ravel().tolist()
        for array, fill_value in ((measure.value, np.nan), (measure.mcse, 0), (measure.doubt, 0))
    )
    return zip(*arrays, strict=True)
