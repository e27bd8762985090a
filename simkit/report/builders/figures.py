"""Choose and draw the default figures for each kind of result, whatever its dimensions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from simkit import plot
from simkit.cube import accessors
from simkit.plot.scales import MAX_MAGNITUDE
from simkit.plot.series import choose_x_dim
from simkit.report.sections import Figure
from simkit.utils.formatting import format_list

_MAX_ESTIMATORS = 12
_MAX_SWEEPS = 3
_MAX_GENERIC_FIGURES = 6
_MAX_SCATTER_ESTIMATORS = 2
_ERROR_BAR_NOTE = "Bands and bars reach two Monte Carlo standard errors each way."

type _Plots = Iterator[tuple[str, Axes, str]]
"""The file stem, axes and caption of each figure."""


class _Sweep(NamedTuple):
    """A slice of a result in which only `estimator` and `x` vary."""

    data: xr.Dataset
    x: str | None
    name_suffix: str
    caption_suffix: str


def build_figures(result: xr.Dataset, kind: str) -> list[Figure]:
    """Draw the figures for a result of `kind`, or one for each summary if `kind` is ""."""
    estimator_count = result.sizes.get("estimator", 0)
    note, color_source = "", result
    if estimator_count > _MAX_ESTIMATORS:
        note = f" {_MAX_ESTIMATORS} of the {estimator_count} estimators are shown."
        result = result.isel(estimator=accessors.make_evenly_spaced_indices(estimator_count, _MAX_ESTIMATORS))
        color_source = result.drop_attrs()  # reserve no colors for the omitted estimators
    with plot.together(color_source):
        plots = _PLOTTER_BY_KIND.get(kind, _plot_each_summary)(result)
        return [Figure.of(ax, caption + note, name=name) for name, ax, caption in plots]


def _choose_reference_cell(values: xr.DataArray) -> dict[str, int]:
    """Return indexers for the middle of each dimension, and for the model with the lowest value there."""
    dims = accessors.list_varying_dims(values, "estimator")
    indexers = {dim: values.sizes[dim] // 2 for dim in dims if dim != "model"}
    if "model" in dims:
        path = values.isel(indexers).fillna(np.inf)
        indexers["model"] = int(path.min([dim for dim in path.dims if dim != "model"]).argmin("model"))
    return indexers


def _slice_at_cell(
    result: xr.Dataset, indexers: dict[str, int], free_dim: str | None = None
) -> tuple[xr.Dataset, str]:
    """Apply `indexers` except along `free_dim`. Also return a caption suffix such as ", at n = 50"."""
    fixed = {dim: index for dim, index in indexers.items() if dim != free_dim}
    cell_label = ", ".join(accessors.format_dim_labels(result, dim)[index] for dim, index in fixed.items())
    return result.isel(fixed), f", at {cell_label}" if cell_label else ""


def _iter_sweeps(result: xr.Dataset, values: xr.DataArray) -> Iterator[_Sweep]:
    """Yield slices through the reference cell of `values`: numeric dimensions first, the longest first."""
    indexers = _choose_reference_cell(values)
    dims = sorted(indexers, key=lambda dim: (not accessors.is_numeric(values, dim), -values.sizes[dim]))
    for dim in dims[:_MAX_SWEEPS]:
        data, location = _slice_at_cell(result, indexers, dim)
        yield _Sweep(data, dim, f"-by-{dim}", f" by {accessors.get_dim_title(result, dim)}{location}")
    if not dims:
        yield _Sweep(result, None, "", "")


def _plot_simulation(cube: xr.Dataset) -> _Plots:
    for data, x, suffix, location in _iter_sweeps(cube, cube.expected_risk):
        if "coverage" in cube:
            caption = f"How often each interval covers the true risk{location}. {_ERROR_BAR_NOTE}"
            yield f"coverage{suffix}", plot.coverage(data, x=x), caption
        if x:
            caption = f"The true risk and each estimator's mean{location}. {_ERROR_BAR_NOTE}"
            yield f"risk{suffix}", plot.risk(data, x=x), caption
        caption = f"Bias{location}. Below zero, an estimator is too optimistic. {_ERROR_BAR_NOTE}"
        yield f"bias{suffix}", plot.bias(data, x=x), caption
        caption = f"RMSE{location}: the typical distance from an estimate to its own true risk."
        yield f"rmse{suffix}", plot.rmse(data, x=x), caption
    if accessors.has_replicates(cube):
        yield from _plot_replicates(cube)


def _plot_replicates(cube: xr.Dataset) -> _Plots:
    cell, location = _slice_at_cell(cube, _choose_reference_cell(cube.expected_risk))
    yield (
        "spread",
        plot.spread(cell),
        f"Estimates over the datasets{location}. Boxes hold the middle half, and whiskers the middle 90%.",
    )
    risks = accessors.load_first_replicates(cell.true_risk).fillna(0).clip(max=MAX_MAGNITUDE)
    if np.ptp(risks.values) > 0:
        if "estimator" in cell.dims:
            lowest_rmse_indices = np.argsort(cell.rmse.values.ravel())[:_MAX_SCATTER_ESTIMATORS]
            cell = cell.isel(estimator=np.sort(lowest_rmse_indices))
        labels = format_list(accessors.format_dim_labels(cell, "estimator"))
        caption = f"Estimate against true risk in single datasets, for {labels}{location}."
        yield "scatter", plot.scatter(cell), caption


def _plot_selection(result: xr.Dataset) -> _Plots:
    if "model" in result.dims:
        data, location = _slice_at_cell(result, _choose_reference_cell(result.regret))
        yield "choices", plot.choices(data), f"How often each model is chosen{location}. {_ERROR_BAR_NOTE}"
    for data, x, suffix, location in _iter_sweeps(result, result.regret):
        caption = f"Regret{location}: the chosen model's risk minus the best one's."
        yield f"regret{suffix}", plot.regret(data, x=x), caption
        caption = f"Optimism{location}: the chosen model's risk minus its estimate."
        yield f"optimism{suffix}", plot.summary(data, "optimism", x=x), caption


def _plot_contrast(result: xr.Dataset) -> _Plots:
    a, b = result.attrs["a"], result.attrs["b"]
    for data, x, suffix, location in _iter_sweeps(result, result.rmse):
        caption = f"The RMSE of {a} minus that of {b}{location}. {_ERROR_BAR_NOTE}"
        yield f"rmse{suffix}", plot.rmse(data, x=x), caption
        caption = f"How often {a} is closer than {b} to the true risk{location}."
        yield f"win-rate{suffix}", plot.summary(data, "win_rate", x=x), caption


def _plot_decomposition(result: xr.Dataset) -> _Plots:
    for data, x, suffix, location in _iter_sweeps(result, result.risk):
        caption = f"The risk and its three parts{location}. {_ERROR_BAR_NOTE}"
        yield f"decomposition{suffix}", plot.decomposition(data, x=x), caption


def _plot_estimate(result: xr.Dataset) -> _Plots:
    interval_note = ", with its interval where it has one" if "lower" in result else ""
    for data, x, suffix, location in _iter_sweeps(result, result.estimate):
        caption = f"What each estimator says{location}{interval_note}."
        yield f"estimates{suffix}", plot.estimates(data, x=x), caption


def _plot_comparison(result: xr.Dataset) -> _Plots:
    caption = "The difference in risk, with its interval. Below zero, a is better."
    yield "difference", plot.estimates(result), caption


def _plot_each_summary(result: xr.Dataset) -> _Plots:
    summaries = accessors.load_summaries(result)
    names = [str(name) for name in summaries.data_vars if f"{name}_mcse" in summaries]
    for name in names[:_MAX_GENERIC_FIGURES]:
        x = choose_x_dim(summaries[name])
        data, location = _slice_at_cell(summaries, _choose_reference_cell(summaries[name]), x)
        caption = f"{accessors.format_summary_title(name)}{location}. {_ERROR_BAR_NOTE}"
        yield name, plot.summary(data, name, x=x), caption


_PLOTTER_BY_KIND = {
    "simulation": _plot_simulation,
    "selection": _plot_selection,
    "contrast": _plot_contrast,
    "decomposition": _plot_decomposition,
    "estimate": _plot_estimate,
    "comparison": _plot_comparison,
}
