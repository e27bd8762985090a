"""Plot individual replicates. At most the first 2,000 are read, so a cube may stay on disk."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from simkit.cube import accessors
from simkit.exceptions import SettingError
from simkit.plot import theme
from simkit.plot.facets import add_facets
from simkit.plot.scales import MAX_MAGNITUDE, MIN_MAGNITUDE, Scale, pool_values, set_axis_scale
from simkit.plot.series import (
    MAX_ROWS,
    add_off_scale_legend_entry,
    draw_off_scale_marker,
    draw_reference_line,
    set_row_labels,
)
from simkit.utils.validation import validate_choice

_BOX_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_BOX_HALF_HEIGHT = 0.28
_MAX_SCATTER_POINTS = 900
_MIN_POINTS_PER_ESTIMATOR = 100
_LOG_SCALE_RISK_RATIO = 10  # of the 95% quantile to the 5% quantile
_OUTLIER_IQR_MULTIPLE = 4


@add_facets
def spread(cube: xr.Dataset, of: str = "estimate", *, ax: Axes | None = None) -> Axes:
    """Draw a box plot over the replicates for each estimator.

    A box spans the quartiles and marks the median. Its whiskers span the 5% and 95% quantiles.

    Parameters
    ----------
    cube : Dataset
        A result of `simulate`.
    of : {"estimate", "error"}
        The estimates beside the true risk, or the estimates minus the true risk.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    is_error = validate_choice("quantity", of, ["estimate", "error"]) == "error"
    _validate_has_replicates(cube)
    labels, colors, samples = zip(*_collect_box_samples(cube, is_error), strict=True)
    quantiles = np.array([_compute_box_quantiles(sample) for sample in samples])
    min_magnitude = Scale.from_values(quantiles[:, 3] - quantiles[:, 1]).median_magnitude if is_error else 0
    scale = Scale.from_values(quantiles, min_magnitude)
    if ax is None:
        ax = theme.panels(size=(theme.FIGURE_WIDTH, min(1.3 + 0.42 * len(labels), theme.MAX_FIGURE_HEIGHT)))
    with theme.style():
        scale.apply_to_axis(ax, "x")
        for row, color in enumerate(colors):
            _draw_box(ax, row, quantiles[row], color, scale)
        set_row_labels(ax, list(labels))
        if is_error:
            draw_reference_line(ax, "x", 0)
        title = f"{'Estimate minus true risk' if is_error else 'Risk'} ({accessors.format_loss(cube)})"
        ax.set_xlabel(theme.literal(title + scale.label_suffix, theme.LABEL_WIDTH))
        theme.legend(ax)
    return ax


@add_facets
def scatter(cube: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot each replicate's estimate against its true risk. A perfect estimator lies on the diagonal.

    Parameters
    ----------
    cube : Dataset
        A result of `simulate`, in which no dimension but `estimator` and `rep` has several labels.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    _validate_has_replicates(cube)
    if dims := accessors.list_varying_dims(cube.estimate, "estimator"):
        raise SettingError(f"plot.scatter shows one cell. Select it with .sel({dims[0]}=...).")
    estimators = accessors.get_labels(cube, "estimator")
    subset = cube.isel(rep=slice(max(_MAX_SCATTER_POINTS // len(estimators), _MIN_POINTS_PER_ESTIMATOR)))
    risks = accessors.load_first_replicates(subset.true_risk).values.ravel()
    estimates = accessors.load_first_replicates(subset.estimate).values.reshape(len(estimators), -1)
    panels, _ = pool_values(np.vstack([risks, estimates]))
    all_values = np.hstack([values.reshape(1 + len(estimators), -1) for values in panels])
    low_risk, *_, high_risk = _compute_box_quantiles(all_values[0])
    is_positive = (all_values[~np.isnan(all_values)] > MIN_MAGNITUDE).all()
    use_log = bool(is_positive and high_risk > _LOG_SCALE_RISK_RATIO * low_risk)
    (x_min, x_max), (y_min, y_max) = (
        np.exp(_compute_axis_limits(np.log(values))) if use_log else _compute_axis_limits(values)
        for values in (all_values[0], all_values)
    )
    ax = theme.panels(size=(theme.FIGURE_WIDTH, 4.6)) if ax is None else ax
    with theme.style():
        title = f"True risk ({accessors.format_loss(cube)})"
        if use_log:
            set_axis_scale(ax, "x", "log")
            set_axis_scale(ax, "y", "log")
            title += ", log scales"
        labels = accessors.format_dim_labels(cube, "estimator")
        for estimator, label, values in zip(estimators, labels, estimates, strict=True):
            style: dict[str, Any] = theme.get_estimator_style(estimator, cube)
            style |= {"linestyle": "none", "markeredgewidth": 0}
            ax.plot(
                risks,
                values,
                alpha=0.55,
                markersize=4.5,
                label=theme.literal(label, theme.LABEL_WIDTH),
                **style,
            )
        ax.plot(
            [x_min, x_max], [x_min, x_max], color=theme.TRUTH, linewidth=1.3, label="Estimate = true risk"
        )
        hidden_count = ((risks < x_min) | (risks > x_max) | (estimates < y_min) | (estimates > y_max)).sum()
        note = f"\n{hidden_count} of {estimates.size} points are off the scale" if hidden_count else ""
        ax.set(
            xlim=(x_min, x_max), ylim=(y_min, y_max), xlabel=theme.literal(title) + note, ylabel="Estimate"
        )
        theme.legend(ax)
    return ax


def _validate_has_replicates(cube: xr.Dataset) -> None:
    if not accessors.has_replicates(cube):
        raise SettingError(
            "This figure needs a cube from simulate, with `estimate` and `true_risk` along 'rep'."
        )


def _collect_box_samples(cube: xr.Dataset, is_error: bool) -> list[tuple[str, str, np.ndarray]]:
    """Return the label, color and per-replicate values of each box."""
    dims = sorted(accessors.list_varying_dims(cube.estimate, "estimator"), key=lambda dim: dim == "model")
    estimators = accessors.get_labels(cube, "estimator")
    boxes_per_cell = len(estimators) if is_error else len(estimators) + 1
    box_count = math.prod(cube.sizes[dim] for dim in dims) * boxes_per_cell
    if box_count > MAX_ROWS:
        raise SettingError(
            f"A chart can show at most {MAX_ROWS} boxes; got {box_count}. Select some with .sel."
        )
    labels = accessors.format_dim_labels(cube, "estimator")
    estimates = accessors.load_first_replicates(cube.estimate)
    risks = accessors.load_first_replicates(cube.true_risk)
    boxes = []
    for indexers, cell_label in accessors.iter_cells(cube, dims):
        suffix = f", {cell_label}" if cell_label else ""
        cell_risks = risks.isel(indexers).values.ravel()
        samples = estimates.isel(indexers).values.reshape(len(estimators), -1)
        if is_error:
            with np.errstate(invalid="ignore"):
                samples = samples - cell_risks
        else:
            boxes.append((f"True risk{suffix}", theme.TRUTH, cell_risks))
        for estimator, label, sample in zip(estimators, labels, samples, strict=True):
            boxes.append((label + suffix, theme.color(estimator, cube), sample))
    return boxes


def _compute_box_quantiles(values: np.ndarray) -> np.ndarray:
    values = values[~np.isnan(values)]
    if not values.size:
        return np.full(len(_BOX_QUANTILES), np.nan)
    return np.quantile(values, _BOX_QUANTILES, method="nearest")


def _draw_box(ax: Axes, row: int, quantiles: np.ndarray, color: str, scale: Scale) -> None:
    if scale.is_off_scale(quantiles).any():
        draw_off_scale_marker(ax, row, quantiles[-1] > scale.limit, color)
        add_off_scale_legend_entry(ax)
    if scale.is_off_scale(quantiles[2]):
        quantiles = np.full_like(quantiles, np.nan)
    quantiles = quantiles.clip(-scale.limit, scale.limit)
    _, lower_quartile, median, upper_quartile, _ = quantiles
    edges = row - _BOX_HALF_HEIGHT, row + _BOX_HALF_HEIGHT
    ax.plot(quantiles, [row] * len(quantiles), color=color, linewidth=1.4)
    ax.fill_between(
        [lower_quartile, upper_quartile], *edges, facecolor=(color, 0.35), edgecolor=color, zorder=2
    )
    ax.plot([median, median], edges, color=color, linewidth=2.6, solid_capstyle="butt")


def _compute_axis_limits(values: np.ndarray) -> tuple[float, float]:
    """Compute limits with a 5% margin that include all but the outliers of each row of `values`."""
    inliers = []
    for row in np.atleast_2d(values):
        finite = row[abs(row) < MAX_MAGNITUDE]
        if finite.size:
            q1, q3 = np.quantile(finite, [0.25, 0.75])
            fence = _OUTLIER_IQR_MULTIPLE * (q3 - q1)
            inliers.append(finite[(q1 - fence <= finite) & (finite <= q3 + fence)])
    low, high = (min(map(np.min, inliers)), max(map(np.max, inliers))) if inliers else (0, 1)
    margin = 0.05 * (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1)
    return low - margin, high + margin
