"""Plot a value over two dimensions."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh

from simkit.cube import accessors
from simkit.exceptions import SettingError
from simkit.plot import theme
from simkit.plot.facets import add_facets
from simkit.plot.scales import MAX_MAGNITUDE, pool_values
from simkit.plot.summaries import format_value_title, load_summary
from simkit.utils.formatting import format_labels, format_number
from simkit.utils.validation import validate_choice

_MAX_ANNOTATED_CELLS = 80
_MAX_ANNOTATED_COLUMNS = 8
_MAX_VECTOR_CELLS = 2000  # a larger grid is rasterized, and has no daggers
_MAX_TICKS = {"x": 8, "y": 14}
_MAX_UNROTATED_CHARACTERS = 36
_LUMINANCE_WEIGHTS = (0.3, 0.6, 0.1)


@add_facets
def heatmap(
    result: xr.Dataset | xr.DataArray,
    name: str | None = None,
    *,
    x: str | None = None,
    center: float | None = None,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a summary of a result, or any DataArray, over its two dimensions.

    A dagger marks a heavy-tailed cell, which shows its median if the summary has one.

    Parameters
    ----------
    result : Dataset or DataArray
    name : str, optional
        The summary of a Dataset. For a DataArray, the title of the color bar.
    x : str, optional
        The horizontal dimension. By default a numeric one.
    center : float, optional
        The midpoint of a diverging color map. By default 0, if the values have both signs.
    limits : (float, float), optional
        The range of the color map. By default it excludes outliers, which the color bar's arrows indicate.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    is_heavy_tailed = None
    if isinstance(result, xr.Dataset):
        values, title = load_summary(result, str(name)), format_value_title(result, str(name))
        has_flags = "heavy_tailed" in result and result.heavy_tailed.dims == values.dims
        if has_flags and name not in accessors.PROPORTION_SUMMARIES:
            is_heavy_tailed = result.heavy_tailed.astype(bool)
            medians = result.get(accessors.MEDIAN_SUMMARIES.get(str(name)), values)
            values = values.where(~is_heavy_tailed, medians)
    else:
        values, title = result, name or accessors.SUMMARY_TITLES.get(str(result.name), str(result.name or ""))
    x, y = _resolve_dims(values, x)
    shape = values.sizes[y], values.sizes[x]
    grid = values.transpose(y, x, ...).values.reshape(shape).astype(float)
    has_dagger = np.zeros(shape, bool)
    if is_heavy_tailed is not None:
        has_dagger = is_heavy_tailed.transpose(y, x, ...).values.reshape(shape)
    pooled = np.concatenate(pool_values(grid)[0])
    norm = _make_color_norm(pooled, center, limits)
    exceeds_min, exceeds_max = bool((pooled < norm.vmin).any()), bool((pooled > norm.vmax).any())
    extend = ("both" if exceeds_max else "min") if exceeds_min else ("max" if exceeds_max else "neither")
    ax = theme.panels() if ax is None else ax
    with theme.style():
        mesh = ax.pcolormesh(
            grid.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE),
            norm=norm,
            cmap="RdBu_r" if isinstance(norm, colors.TwoSlopeNorm) else "viridis",
            rasterized=grid.size > _MAX_VECTOR_CELLS,
        )
        mesh.set_edgecolor("face")
        ax.figure.colorbar(mesh, ax=ax, extend=extend).set_label(theme.literal(title, theme.Y_LABEL_WIDTH))
        _label_axis(ax, "x", values, x)
        _label_axis(ax, "y", values, y)
        if not accessors.is_numeric(values, y):
            ax.invert_yaxis()
        ax.grid(False)
        _annotate_cells(ax, mesh, grid, has_dagger)
        if has_dagger.any():
            suffix = ": median" if name in accessors.MEDIAN_SUMMARIES else ""
            ax.set_xlabel(f"{ax.get_xlabel()}\n† heavy-tailed{suffix}")
    return ax


def _resolve_dims(values: xr.DataArray, x: str | None) -> tuple[str, str]:
    """Return the horizontal and the vertical dimension."""
    dims = [str(dim) for dim in values.dims] if values.ndim == 2 else accessors.list_varying_dims(values)
    if len(dims) != 2 or "rep" in values.dims:
        raise SettingError(f"A heat map needs two dimensions; got {list(values.dims)}. Select with .sel.")
    x = validate_choice(
        "dimension", x or max(reversed(dims), key=lambda dim: accessors.is_numeric(values, dim)), dims
    )
    return x, dims[1] if x == dims[0] else dims[0]


def _label_axis(ax: Axes, axis: str, values: xr.DataArray, dim: str) -> None:
    labels = [theme.literal(text, 20) for text in format_labels(accessors.get_labels(values, dim))]
    ticks = np.arange(0, len(labels), math.ceil(len(labels) / _MAX_TICKS[axis]))
    text_properties: dict[str, Any] = {}
    if axis == "x" and len(ticks) * max(map(len, labels)) > _MAX_UNROTATED_CHARACTERS:
        text_properties = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axis_artist = ax.xaxis if axis == "x" else ax.yaxis
    axis_artist.set_ticks(ticks + 0.5, [labels[i] for i in ticks], **text_properties)
    axis_artist.set_label_text(theme.literal(accessors.get_dim_title(values, dim)))


def _annotate_cells(ax: Axes, mesh: QuadMesh, grid: np.ndarray, has_dagger: np.ndarray) -> None:
    """Write the daggers, and the values of a small grid, in a color that contrasts with each cell."""
    if grid.size > _MAX_VECTOR_CELLS:
        return
    shows_values = grid.size <= _MAX_ANNOTATED_CELLS and grid.shape[1] <= _MAX_ANNOTATED_COLUMNS
    for i, j in np.argwhere(has_dagger | shows_values):
        luminance = np.dot(mesh.cmap(mesh.norm(grid[i, j]))[:3], _LUMINANCE_WEIGHTS)
        color = "w" if luminance < 0.5 and not np.isnan(grid[i, j]) else "k"
        text = format_number(grid[i, j], 2) if shows_values else ""
        if has_dagger[i, j]:
            text += "†"
        ax.text(j + 0.5, i + 0.5, text, ha="center", va="center", fontsize=8.5, color=color)


def _make_color_norm(
    grid: np.ndarray, center: float | None, limits: tuple[float, float] | None
) -> colors.Normalize:
    """Make a norm that is a `TwoSlopeNorm` if the colors should diverge from `center`."""
    finite = grid[abs(grid) < MAX_MAGNITUDE]
    low, high = 0.0, 1.0
    if finite.size:
        q20, q80 = np.quantile(finite, [0.2, 0.8], method="nearest")
        inliers = finite[abs(finite - (q20 + q80) / 2) <= (4 * (q80 - q20) or np.inf)]
        low, high = inliers.min(), inliers.max()
    low, high = limits or (low, high)
    if center is None and low < 0 < high:
        center = 0
    if center is not None and not limits:
        half_range = max(abs(low - center), abs(high - center)) or 1
        low, high = center - half_range, center + half_range
    if center is not None and low < center < high:
        return colors.TwoSlopeNorm(center, low, high)
    return colors.Normalize(low, high)
