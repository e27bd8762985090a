"""Build a table of one summary, with the labels of one dimension as its columns."""

import xarray as xr

from simkit.cube import accessors
from simkit.exceptions import SettingError
from simkit.report.builders.table_layout import make_entry
from simkit.report.sections import Table
from simkit.utils.formatting import format_labels, format_with_error
from simkit.utils.validation import validate_choice


def build_pivot_table(result: object, values: str | None, columns: str | None, is_rounded: bool) -> Table:
    """Tabulate the summary `values`: a column for each label of `columns`, and a row for each other cell.

    Without `is_rounded`, entries stay numbers, so that proportions and heavy tails get no marks.
    """
    result = getattr(result, "cube", result)  # a study's main result
    if not isinstance(result, xr.Dataset):
        raise SettingError(f"values= and columns= need a Dataset; got a {type(result).__name__}.")
    summaries = accessors.load_summaries(result)
    if values is None:
        raise SettingError(f"columns={columns!r} needs values=, the summary to show, such as 'rmse'.")
    summary = summaries[validate_choice("summary", values, list(summaries.data_vars))]
    if columns is not None:
        validate_choice("dimension", columns, summary.dims)
    mcse = summaries.get(f"{values}_mcse")
    is_heavy_tailed = xr.zeros_like(summary, bool)
    if is_rounded and mcse is not None and "heavy_tailed" in summaries:
        flags = summaries.heavy_tailed.astype(bool) & (values not in accessors.PROPORTION_SUMMARIES)
        is_heavy_tailed = flags.all([dim for dim in flags.dims if dim not in summary.dims])

    def make_cell(indexers: dict[str, int]) -> object:
        def select(array: xr.DataArray) -> float:
            return array.isel(indexers, missing_dims="ignore").item()

        value, error = select(summary), None if mcse is None else select(mcse)
        if select(is_heavy_tailed):
            return f"{format_with_error(value, error)} †"
        if is_rounded:
            return make_entry(values, value, error)
        return value if error is None else (value, error)

    row_dims = accessors.list_varying_dims(summary, columns)
    column_cells = list(accessors.iter_cells(summary, [columns] if columns else []))
    row_labels = {dim: accessors.get_labels(summary, dim) for dim in row_dims}
    if is_rounded:
        row_labels = {dim: format_labels(labels) for dim, labels in row_labels.items()}
    rows = [
        [
            *(row_labels[dim][index] for dim, index in row_indexers.items()),
            *(make_cell(row_indexers | column_indexers) for column_indexers, _ in column_cells),
        ]
        for row_indexers, _ in accessors.iter_cells(summary, row_dims)
    ]
    title = accessors.format_summary_title(values)
    headers = [accessors.get_dim_title(summary, dim) for dim in row_dims]
    headers += [label or title for _, label in column_cells]
    caption = ", ".join(filter(None, [title, accessors.format_loss(result)])) + "."
    notes = [] if mcse is None else ["± is one Monte Carlo standard error."]
    if is_heavy_tailed.any():
        notes.append("† Heavy-tailed: a few replicates dominate the mean.")
    return Table(headers, rows, caption, notes)
