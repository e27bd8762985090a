"""Split labeled values into series, and draw them as lines with bands or as points with error bars."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

from simkit.cube import accessors
from simkit.cube.accessors import LabeledData
from simkit.exceptions import SettingError
from simkit.plot import theme
from simkit.plot.scales import Scale, configure_numeric_x_axis
from simkit.utils.formatting import format_labels, format_number
from simkit.utils.validation import validate_choice

MAX_ROWS = 40
_MAX_SERIES = 24
_MAX_CATEGORY_TICKS = 8
_MAX_MARKERS_PER_LINE = 16


@dataclass(frozen=True)
class Series:
    """Values along one dimension, with error bounds and matplotlib line properties.

    All arrays have the length of that dimension. Heavy-tailed values get hollow markers and no error bar.
    """

    label: str
    style: dict[str, Any]
    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    is_heavy_tailed: np.ndarray


def choose_x_dim(data: LabeledData) -> str | None:
    """Choose the x axis's dimension. Prefer numeric ones, then any but `estimator`, then the longest."""
    dims = accessors.list_varying_dims(data)
    if not dims:
        return "estimator" if "estimator" in data.coords else None
    return max(dims, key=lambda dim: (accessors.is_numeric(data, dim), dim != "estimator", data.sizes[dim]))


def resolve_x_dim(values: xr.DataArray, x: str | None) -> str | None:
    """Validate `x` as a dimension or scalar coordinate of `values`, or choose one if it is None."""
    if x is None:
        return choose_x_dim(values)
    scalar_coords = [name for name in values.coords if values[name].ndim == 0]
    return str(validate_choice("dimension", x, [*values.dims, *scalar_coords]))


def list_series_dims(values: xr.DataArray, x: str | None) -> list[str]:
    """List the dimensions whose cells become separate series, with `estimator` first."""
    return sorted(accessors.list_varying_dims(values, x), key=lambda dim: dim != "estimator")


def split_into_series(
    result: LabeledData,
    x: str | None,
    values: xr.DataArray,
    lower: xr.DataArray | float,
    upper: xr.DataArray | float,
    is_heavy_tailed: xr.DataArray | bool = False,
) -> list[Series]:
    """Make one series along `x` for each cell of the other dimensions. `result` has labels and colors."""
    series_dims = list_series_dims(values, x)
    series_count = math.prod(values.sizes[dim] for dim in series_dims)
    if series_count > _MAX_SERIES:
        raise SettingError(
            f"A chart can show at most {_MAX_SERIES} series; {' x '.join(series_dims)} gives {series_count}. "
            f"Select some with .sel({series_dims[-1]}=...), or use plot.heatmap."
        )
    sizes = dict(values.sizes)
    dim_order = [*series_dims, *(dim for dim in values.dims if dim not in series_dims)]
    arrays = [
        xr.DataArray(array).variable.set_dims(sizes).transpose(*dim_order).values.reshape(series_count, -1)
        for array in (values, lower, upper, is_heavy_tailed)
    ]
    is_single_estimator = x != "estimator" and "estimator" in values.coords and not series_dims
    has_estimator_colors = "estimator" in series_dims or is_single_estimator
    estimators = accessors.get_labels(values, "estimator") if has_estimator_colors else []
    all_series = []
    for index, (_, label) in enumerate(accessors.iter_cells(result, series_dims)):
        if has_estimator_colors:
            estimator_index, cell_index = divmod(index, series_count // len(estimators))
            style = theme.get_estimator_style(estimators[estimator_index], result)
            label = label or accessors.format_dim_labels(values, "estimator")[estimator_index]
            if series_count > len(estimators):
                style |= {
                    "linestyle": theme.get_linestyle(cell_index),
                    "marker": theme.get_marker(cell_index),
                }
        else:
            style = theme.get_sequential_style(index, series_count)
        all_series.append(Series(label, style, *(array[index] for array in arrays)))
    return all_series


def draw_series(
    ax: Axes | None,
    result: LabeledData,
    x: str | None,
    all_series: list[Series],
    title: str,
    min_magnitude: float = 0,
    shows_medians: bool = False,
) -> tuple[Axes, str]:
    """Draw lines if `x` is numeric or long, and otherwise one row of points for each label.

    `title` labels the value axis, `min_magnitude` is as in `Scale.from_values`, and `shows_medians` says
    that heavy-tailed values are medians. Return the axes, and the value axis: "x" or "y".
    """
    scale = Scale.from_values([series.values for series in all_series], min_magnitude)
    length = all_series[0].values.size
    use_lines = x is not None and length > 1 and (accessors.is_numeric(result, x) or length > MAX_ROWS)
    value_axis = "y" if use_lines else "x"
    if ax is None:
        legend_height = 0.3 if len(all_series) > 1 else 0
        rows_height = min(1.6 + length * (0.3 + 0.09 * len(all_series)), theme.MAX_FIGURE_HEIGHT)
        ax = theme.panels(size=(theme.FIGURE_WIDTH, 4.1 if use_lines else rows_height + legend_height))
    with theme.style():
        scale.apply_to_axis(ax, value_axis)
        if x is not None and use_lines:
            _draw_lines(ax, configure_x_axis(ax, result, x), all_series, scale)
            ax.set_ylabel(theme.literal(title + scale.label_suffix, theme.Y_LABEL_WIDTH))
        else:
            _draw_point_rows(ax, result, x, all_series, scale)
            ax.set_xlabel(theme.literal(title + scale.label_suffix, theme.LABEL_WIDTH))
        if any(series.is_heavy_tailed.any() for series in all_series):
            label = f"{theme.HEAVY_TAILED_LABEL}: {'median' if shows_medians else 'unreliable'}"
            ax.plot([], [], "o", color=theme.GUIDE, mfc="white", label=label)
        if any(scale.is_off_scale(series.values).any() for series in all_series):
            add_off_scale_legend_entry(ax)
        theme.legend(ax)
    return ax, value_axis


def configure_x_axis(ax: Axes, result: LabeledData, x: str) -> np.ndarray:
    """Set the label and ticks of the x axis for the dimension `x`. Return the position of each label."""
    coordinates = result[x].values
    ax.set_xlabel(theme.literal(accessors.get_dim_title(result, x)))
    if accessors.is_numeric(result, x):
        configure_numeric_x_axis(ax, coordinates)
        return coordinates
    ticks = np.arange(0, coordinates.size, math.ceil(coordinates.size / _MAX_CATEGORY_TICKS))
    labels = [theme.literal(text, 24) for text in format_labels(coordinates[ticks].tolist())]
    ax.set_xticks(ticks, labels, rotation=35, ha="right", rotation_mode="anchor", fontsize=8.5)
    return np.arange(coordinates.size)


def set_row_labels(ax: Axes, labels: list[str]) -> None:
    """Label the y positions 0, 1, ... from the top down."""
    ax.set_yticks(range(len(labels)), [theme.literal(label, 28) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.grid(False, axis="y")


def draw_reference_line(ax: Axes, axis: str, value: float, label: str = "") -> None:
    """Draw a line at `value` on `axis`, and extend the limits so that the frame does not hide it."""
    ax.update_datalim([(value, value)], updatex=axis == "x", updatey=axis == "y")
    ax.autoscale_view()
    draw_line = ax.axhline if axis == "y" else ax.axvline
    draw_line(
        value, color=theme.GUIDE, linewidth=1.1, linestyle="--" if label else "-", zorder=1.6, label=label
    )


def draw_off_scale_marker(ax: Axes, row_position: float, is_positive: bool, color: Any) -> None:
    """Draw a star on the right edge of a row if `is_positive`, and otherwise on the left edge."""
    transform = ax.get_yaxis_transform()
    ax.plot(is_positive, row_position, "*", color=color, markersize=9, transform=transform, clip_on=False)


def add_off_scale_legend_entry(ax: Axes) -> None:
    ax.plot([], [], "*", color=theme.GUIDE, markersize=9, label=theme.OFF_SCALE_LABEL)


def _mask_series(series: Series, scale: Scale) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the values, lower bounds and upper bounds, with NaN for those that are not drawn."""
    values = scale.mask_off_scale(series.values)
    has_no_bounds = series.is_heavy_tailed | np.isnan(values)
    lower = np.where(has_no_bounds, np.nan, scale.mask_off_scale(series.lower))
    upper = np.where(has_no_bounds, np.nan, scale.mask_off_scale(series.upper))
    if scale.kind == "log":  # a bound near or below 0 would stretch the axis
        lower = np.maximum(lower, values / 10)
    return values, lower, upper


def _draw_lines(ax: Axes, positions: np.ndarray, all_series: list[Series], scale: Scale) -> None:
    order = np.argsort(positions)
    x = positions[order]
    ax.update_datalim(np.c_[x, x], updatey=False)  # include positions at which every value is masked
    marker_step = math.ceil(x.size / _MAX_MARKERS_PER_LINE)
    for index, series in enumerate(all_series):
        values, lower, upper = (array[order] for array in _mask_series(series, scale))
        color, is_heavy_tailed = series.style["color"], series.is_heavy_tailed[order]
        label = theme.literal(series.label, theme.LABEL_WIDTH)
        ax.plot(x, values, label=label, markevery=marker_step, **series.style)
        ax.fill_between(x, lower, upper, color=color, alpha=0.2, linewidth=0)
        if is_heavy_tailed.any():
            marker_style: dict[str, Any] = series.style | {
                "linestyle": "none",
                "marker": series.style["marker"] or "o",
            }
            marker_size = 6 if marker_step == 1 else 4
            ax.plot(
                x[is_heavy_tailed],
                values[is_heavy_tailed],
                mfc="white",
                markersize=marker_size,
                **marker_style,
            )
        is_off_scale = scale.is_off_scale(series.values[order])
        if is_off_scale.any():
            offset_inches = (index - (len(all_series) - 1) / 2) * 0.05
            transform = ax.get_xaxis_transform() + ScaledTranslation(
                offset_inches, 0, ax.figure.dpi_scale_trans
            )
            is_positive = series.values[order][is_off_scale] > 0
            ax.plot(
                x[is_off_scale],
                is_positive,
                "*",
                color=color,
                transform=transform,
                clip_on=False,
                markersize=9,
            )


def _draw_point_rows(
    ax: Axes, result: LabeledData, x: str | None, all_series: list[Series], scale: Scale
) -> None:
    row_labels = accessors.format_dim_labels(result, x) if x else [""]
    series_offset = min(0.2, 0.75 / len(all_series))
    is_colored_by_row = x == "estimator" and len(all_series) == 1
    for index, series in enumerate(all_series):
        values, lower, upper = _mask_series(series, scale)
        y = np.arange(len(row_labels)) + (index - (len(all_series) - 1) / 2) * series_offset
        if is_colored_by_row:
            estimators = accessors.get_labels(result, "estimator")
            styles = [theme.get_estimator_style(estimator, result) for estimator in estimators]
        else:
            styles = [series.style] * len(row_labels)
        ax.hlines(y, lower, upper, colors=[style["color"] for style in styles], linewidth=2)
        if not is_colored_by_row:
            legend_style: dict[str, Any] = series.style | {
                "linestyle": "none",
                "marker": series.style["marker"] or "|",
            }
            ax.plot(
                [], [], label=theme.literal(series.label, theme.LABEL_WIDTH), markersize=7, **legend_style
            )
        for i, style in enumerate(styles):
            color = style["color"]
            face_color = "white" if series.is_heavy_tailed[i] else color
            ax.plot(values[i], y[i], marker=style["marker"] or "|", color=color, mfc=face_color, markersize=7)
            if scale.is_off_scale(series.values[i]):
                _annotate_off_scale_value(ax, y[i], series.values[i], color)
    if len(all_series) > 1:
        for row in range(1, len(row_labels), 2):
            ax.axhspan(row - 0.5, row + 0.5, color="#f3f5f7", linewidth=0, zorder=0)
    set_row_labels(ax, row_labels)


def _annotate_off_scale_value(ax: Axes, y: float, value: float, color: Any) -> None:
    draw_off_scale_marker(ax, y, value > 0, color)
    x, alignment = (0.98, "right") if value > 0 else (0.02, "left")
    transform = ax.get_yaxis_transform()
    ax.text(x, y, format_number(value, 2), transform=transform, ha=alignment, va="center", fontsize=8.5)
