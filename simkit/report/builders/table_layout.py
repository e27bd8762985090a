"""Arrange the summaries of a Dataset as the rows and columns of a table."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import xarray as xr

from simkit.cube import accessors
from simkit.utils.formatting import format_labels, format_with_error

type HeadingFormatter = Callable[[dict[str, int], str], str]
"""Formats the heading of a group of rows, from its `isel` indexers and its formatted labels."""

_MAX_LABEL_COLUMNS = 2


def arrange_rows(
    summaries: xr.Dataset, columns: dict[str, str], format_heading: HeadingFormatter | None = None
) -> tuple[list[str], list[Any]]:
    """Return the `columns` and `rows` of a `Table`. `columns` maps variable names to headers.

    If `estimator` varies, or more than `_MAX_LABEL_COLUMNS` dimensions do, the last one labels the rows and
    the others form group headings. Otherwise each dimension gets a label column.
    """
    variables = summaries[list(columns)]
    sizes = dict(variables.sizes)
    dims = sorted(accessors.list_varying_dims(variables), key=lambda dim: dim == "estimator")
    if not dims and "estimator" in summaries.coords and summaries.estimator.size == 1:
        dims = ["estimator"]
    is_grouped = "estimator" in dims or len(dims) > _MAX_LABEL_COLUMNS
    group_dims, row_dims = (dims[:-1], dims[-1:]) if is_grouped else ([], dims)
    cell_count = math.prod(sizes.values())

    def flatten_variable(name: str) -> list[Any]:
        if name not in summaries:
            return [None] * cell_count
        values = summaries[name].variable.set_dims(sizes)
        return list(values.transpose(*(dim for dim in dims if dim in sizes), ...).values.ravel())

    def make_column(name: str) -> list[Any]:
        pairs = zip(flatten_variable(name), flatten_variable(f"{name}_mcse"), strict=True)
        return [make_entry(name, value, mcse) for value, mcse in pairs]

    has_heavy_tails = has_nonzero_flag(summaries, "heavy_tailed", sizes)
    heavy_tail_flags = flatten_variable("heavy_tailed") if has_heavy_tails else [False] * cell_count
    records = zip(heavy_tail_flags, *map(make_column, columns), strict=True)
    labels_by_dim = [format_labels(accessors.get_labels(summaries, dim)) for dim in row_dims]
    rows: list[Any] = []
    for indexers, group_label in accessors.iter_cells(summaries, group_dims):
        heading = format_heading(indexers, group_label) if format_heading and is_grouped else group_label
        if heading:
            rows.append(heading)
        for indices in np.ndindex(*map(len, labels_by_dim)):
            is_heavy_tailed, *entries = next(records)
            row_labels = [labels[i] for labels, i in zip(labels_by_dim, indices, strict=True)] or [""]
            if is_heavy_tailed:
                row_labels[-1] = f"{row_labels[-1]} †".lstrip()
            rows.append([*row_labels, *entries])
    if not row_dims and not rows[0][0]:  # a single row with an empty label
        return list(columns.values()), [rows[0][1:]]
    headers = [
        "Estimator" if dim == "estimator" else accessors.get_dim_title(summaries, dim) for dim in row_dims
    ]
    return [*(headers or [""]), *columns.values()], rows


def has_nonzero_flag(summaries: xr.Dataset, name: str, dims: Iterable[Hashable]) -> bool:
    """Return whether the variable `name` exists, has only dimensions in `dims`, and is nonzero anywhere."""
    return name in summaries and set(summaries[name].dims) <= set(dims) and bool(summaries[name].any())


def make_entry(name: str, value: Any, mcse: float | None) -> Any:
    if name in accessors.PROPORTION_SUMMARIES and not isinstance(value, str):
        return format_with_error(value, math.nan if mcse is None else mcse, percent=True)
    if name in accessors.MEDIAN_SUMMARIES.values():
        return float(f"{value:.3g}")
    return value if mcse is None else (value, mcse)
