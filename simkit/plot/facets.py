"""Repeat a plot in a grid of panels, one for each label of one or two dimensions."""

import inspect
import itertools
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, cast, overload

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simkit.cube import accessors
from simkit.exceptions import SettingError
from simkit.plot import theme
from simkit.plot.scales import share_scale
from simkit.utils.validation import validate_choice

_MAX_PANELS = 64
_PANEL_WIDTH, _PANEL_HEIGHT = 3.1, 2.7  # inches
_PARAMETER_DOCS = """\
col, row : str, optional
    Dimensions to spread over the columns and rows of a grid of panels with shared axes, as in xarray.
    The result is then an array of Axes, of shape (rows, columns).
"""


class FacetedPlot[**P](Protocol):
    """A plot function that also takes `col` and `row`."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Axes: ...
    @overload
    def __call__(self, *args: Any, col: str | None = None, row: str | None = None, **kwargs: Any) -> Any: ...


def add_facets[**P](plot: Callable[P, Axes]) -> FacetedPlot[P]:
    """Add the parameters `col` and `row` to a function that draws its xarray arguments on `ax`."""
    signature = inspect.signature(plot)

    @wraps(plot)
    def plot_with_facets(*args: Any, col: str | None = None, row: str | None = None, **kwargs: Any) -> Any:
        if col is None and row is None:
            return plot(*args, **kwargs)
        return _draw_facets(plot, signature.bind(*args, **kwargs).arguments, row, col)

    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in ("col", "row")]
    parameters = [*signature.parameters.values(), *added]
    vars(plot_with_facets)["__signature__"] = signature.replace(parameters=parameters)
    plot_with_facets.__doc__ = re.sub("(?m)^(?=ax : )", _PARAMETER_DOCS, plot.__doc__ or "")
    return cast(FacetedPlot[P], plot_with_facets)


def _draw_facets(
    plot: Callable[..., Axes], arguments: dict[str, Any], row: str | None, col: str | None
) -> np.ndarray:
    data = next(iter(arguments.values()))
    _validate_facets(data, arguments, row, col)
    row_cells, column_cells = (list(accessors.iter_cells(data, [dim] if dim else [])) for dim in (row, col))
    cells = list(itertools.product(row_cells, column_cells))
    if len(cells) > _MAX_PANELS:
        raise SettingError(
            f"row={row!r} and col={col!r} give {len(cells)} panels; the limit is {_MAX_PANELS}. "
            "Select some labels with .sel."
        )

    def draw_panel(ax: Axes, indexers: dict[str, int]) -> None:
        selected = {
            name: value.isel(indexers, missing_dims="ignore")
            for name, value in arguments.items()
            if isinstance(value, xr.Dataset | xr.DataArray)
        }
        plot(**arguments | selected | {"ax": ax})

    size = max(theme.FIGURE_WIDTH, 1 + _PANEL_WIDTH * len(column_cells)), 1 + _PANEL_HEIGHT * len(row_cells)
    with share_scale() as shared_scale:
        # A first pass, off screen, collects the values of all panels, from which one scale is chosen.
        for (row_indexers, _), (column_indexers, _) in cells:
            draw_panel(Figure().subplots(), row_indexers | column_indexers)
        shared_scale.is_collecting = False
        axes = theme.panels(len(column_cells), len(row_cells), size=size, squeeze=False)
        for ax, ((row_indexers, row_label), (column_indexers, column_label)) in zip(
            axes.flat, cells, strict=True
        ):
            draw_panel(ax, row_indexers | column_indexers)
            title = theme.literal(", ".join(filter(None, [row_label, column_label])), 32)
            with theme.style():
                ax.set_title(title, loc="center", fontsize=10)
    _share_axes(axes)
    return axes


def _validate_facets(data: Any, arguments: dict[str, Any], row: str | None, col: str | None) -> None:
    if arguments.get("ax") is not None:
        raise SettingError("col= and row= create their own panels, so they cannot be combined with ax=.")
    dims = [dim for dim in (row, col) if dim is not None]
    for dim in dims:
        validate_choice("dimension", dim, [name for name in data.dims if name != "rep"])
    if row == col or arguments.get("x") in dims:
        raise SettingError(
            f"x, row and col must be different dimensions; got x={arguments.get('x')!r}, "
            f"row={row!r} and col={col!r}."
        )


def _share_axes(axes: np.ndarray) -> None:
    """Give all panels the union of their limits, and keep only the outer labels and one color bar."""
    first, figure = axes.flat[0], axes.flat[0].figure
    for axis in "xy":
        limits = np.array([getattr(ax, f"get_{axis}lim")() for ax in axes.flat])
        is_inverted = limits[0, 0] > limits[0, 1]
        for ax in axes.flat[1:]:
            getattr(ax, f"share{axis}")(first)
        getattr(first, f"set_{axis}lim")(sorted([limits.min(), limits.max()], reverse=bool(is_inverted)))
    for ax in axes.flat:
        ax.label_outer()
    color_bars = [artist.colorbar for ax in axes.flat for artist in ax.collections if artist.colorbar]
    if color_bars:
        mappable, extend, label = color_bars[0].mappable, color_bars[0].extend, color_bars[0].ax.get_ylabel()
        for color_bar in color_bars:
            color_bar.remove()
        with theme.style():
            figure.colorbar(mappable, ax=axes, extend=extend, label=label)
