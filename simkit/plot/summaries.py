"""Plot the summaries of a result, with bands or bars of two Monte Carlo standard errors each way."""

from dataclasses import replace

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from simkit.cube import accessors
from simkit.cube.accessors import LabeledData
from simkit.exceptions import SettingError
from simkit.plot import theme
from simkit.plot.facets import add_facets
from simkit.plot.scales import set_percent_ticks
from simkit.plot.series import (
    Series,
    configure_x_axis,
    draw_reference_line,
    draw_series,
    list_series_dims,
    resolve_x_dim,
    split_into_series,
)
from simkit.utils.formatting import format_labels
from simkit.utils.validation import validate_choice

_BAND_STANDARD_ERRORS = 2
_SIGNED_SUMMARIES = {"bias", "optimism", "median_error", "difference"}
_UNITLESS_SUMMARIES = {"correlation", "failed", *accessors.PROPORTION_SUMMARIES}
_DECOMPOSITION_COLORS = {
    "bias_squared": "#44AA99",
    "variance": "#AA4499",
    "noise": theme.GUIDE,
    "risk": theme.TRUTH,
}
_MAX_BAR_GROUPS = 12
_MAX_BARS = 48


@add_facets
def band(
    values: xr.DataArray,
    mcse: xr.DataArray | None = None,
    *,
    x: str | None = None,
    label: str | None = None,
    color: ColorType | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot any DataArray with a band of two standard errors each way.

    Parameters
    ----------
    values : DataArray
        Its `name` labels the value axis. If it has a `rep` dimension, the mean is plotted.
    mcse : DataArray, optional
        The standard errors of values that have no `rep` dimension.
    x : str, optional
        The dimension to plot along; the others become series. By default the longest numeric one.
    label : str, optional
        The legend entry, or its prefix if there are several series.
    color : matplotlib color, optional
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    title = str(values.name or "")
    if "rep" in values.dims:
        values, mcse = values.mean("rep"), values.std("rep", ddof=1) / np.sqrt(values.count("rep"))
    x = resolve_x_dim(values, x)
    all_series = _make_series_with_bands(values, x, values, np.nan if mcse is None else mcse)
    if label is not None:
        all_series = [
            replace(series, label=f"{label}, {series.label}" if len(all_series) > 1 else label)
            for series in all_series
        ]
    if color is not None:
        all_series = [replace(series, style=series.style | {"color": color}) for series in all_series]
    return draw_series(ax, values, x, all_series, accessors.SUMMARY_TITLES.get(title, title))[0]


@add_facets
def summary(result: xr.Dataset, name: str, *, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot a summary with two Monte Carlo standard errors each way.

    A numeric `x` gives lines with bands. Any other, such as `estimator`, gives points with error bars.
    Heavy-tailed cells have hollow markers, and show their median if the summary has one.

    Parameters
    ----------
    result : Dataset
    name : str
        A variable without a `rep` dimension, such as "bias".
    x : str, optional
        The dimension to plot along; the others become series. By default the longest numeric one.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    values = load_summary(result, name)
    x = resolve_x_dim(values, x)
    is_proportion = name in accessors.PROPORTION_SUMMARIES
    is_heavy_tailed = xr.DataArray(False)
    if "heavy_tailed" in result and not is_proportion and f"{name}_mcse" in result:
        flags = result.heavy_tailed.astype(bool)
        is_heavy_tailed = flags.all([dim for dim in flags.dims if dim not in values.dims])
    has_median = accessors.MEDIAN_SUMMARIES.get(name, "") in result
    if has_median:
        values = values.where(~is_heavy_tailed, result[accessors.MEDIAN_SUMMARIES[name]])
    is_signed = name in _SIGNED_SUMMARIES or _is_difference(result, name)
    if name in _UNITLESS_SUMMARIES:
        min_magnitude = 1.0
    else:
        min_magnitude = _compute_median_risk(result) / 10 if is_signed else 0
    all_series = _make_series_with_bands(
        result, x, values, result.get(f"{name}_mcse", np.nan), is_heavy_tailed
    )
    if is_proportion:
        all_series = [_clip_to_unit_interval(series) for series in all_series]
    title = format_value_title(result, name)
    ax, value_axis = draw_series(ax, result, x, all_series, title, min_magnitude, has_median)
    if is_signed or name == "correlation":
        draw_reference_line(ax, value_axis, 0)
    if name == "win_rate":
        draw_reference_line(ax, value_axis, 0.5)
    if is_proportion:
        set_percent_ticks(ax, value_axis)
    return ax


@add_facets
def bias(cube: xr.Dataset, *, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each estimator's bias with `summary`.

    Parameters
    ----------
    cube : Dataset
        A result of `simulate`.
    x : str, optional
        The dimension to plot along; the others become series. By default the longest numeric one.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    return summary(cube, "bias", x=x, ax=ax)


@add_facets
def variance(cube: xr.Dataset, *, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each estimator's variance with `summary`.

    Parameters
    ----------
    cube : Dataset
        A result of `simulate`.
    x : str, optional
        The dimension to plot along; the others become series. By default the longest numeric one.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    return summary(cube, "variance", x=x, ax=ax)


@add_facets
def rmse(cube: xr.Dataset, *, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each estimator's root mean squared error with `summary`.

    Parameters
    ----------
    cube : Dataset
        A result of `simulate`.
    x : str, optional
        The dimension to plot along; the others become series. By default the longest numeric one.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    return summary(cube, "rmse", x=x, ax=ax)


@add_facets
def regret(selection: xr.Dataset, *, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each estimator's regret with `summary`.

    Parameters
    ----------
    selection : Dataset
        A result of `selection`.
    x : str, optional
        The dimension to plot along; the others become series. By default the longest numeric one.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    return summary(selection, "regret", x=x, ax=ax)


@add_facets
def coverage(
    cube: xr.Dataset, *, x: str | None = None, name: str = "coverage", ax: Axes | None = None
) -> Axes:
    """Plot the coverage of each interval estimator beside its nominal level.

    Parameters
    ----------
    cube : Dataset
        A result of `simulate`.
    x : str, optional
        The dimension to plot along; the others become series. By default the longest numeric one.
    name : {"coverage", "coverage_expected"}
        Coverage of each replicate's true risk, or of the expected risk.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    validate_choice("kind of coverage", name, ["coverage", "coverage_expected"])
    _validate_summary_name(cube, name)
    ax = summary(accessors.select_interval_estimators(cube), name, x=x, ax=ax)
    for level in sorted({level for level in accessors.get_interval_levels(cube).values() if level}):
        draw_reference_line(ax, "y" if ax.get_ylabel() else "x", level, f"Nominal {100 * level:g}%")
    theme.legend(ax)
    return ax


@add_facets
def risk(cube: xr.Dataset, *, x: str | None = None, replicates: int = 0, ax: Axes | None = None) -> Axes:
    """Plot the mean true risk and each estimator's mean. In a heavy-tailed cell, all curves show medians.

    Parameters
    ----------
    cube : Dataset
        A result of `simulate`.
    x : str, optional
        The dimension to plot along; the others become series. By default the longest numeric one.
    replicates : int
        The number of individual replicates to add as translucent lines.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    risks = load_summary(cube, "expected_risk")
    x = resolve_x_dim(cube.bias if x or not accessors.list_varying_dims(risks) else risks, x)
    successful_reps = cube.attrs.get("reps", cube.sizes.get("rep", 1)) - cube.failed
    means = cube.bias + risks
    mcse = np.sqrt(cube.variance / (successful_reps - 1).where(successful_reps > 1))
    is_heavy_tailed = cube.heavy_tailed.astype(bool)
    if "estimator" in is_heavy_tailed.dims:
        is_heavy_tailed = is_heavy_tailed.any("estimator")
    has_replicates = accessors.has_replicates(cube)
    if has_replicates and (is_heavy_tailed.any() or cube.failed.any()):
        estimate_samples = accessors.load_first_replicates(cube.estimate)
        risk_samples = accessors.load_first_replicates(cube.true_risk)
        # With failures, `bias` and `expected_risk` average different replicates, so their sum is no mean.
        means = means.where(cube.failed == 0, estimate_samples.mean("rep"))
        mcse = mcse.where(cube.failed == 0, np.sqrt(cube.variance / estimate_samples.count("rep")))
        means = means.where(~is_heavy_tailed, accessors.compute_median(estimate_samples))
        risks = risks.where(~is_heavy_tailed, accessors.compute_median(risk_samples))
    title = f"Risk ({accessors.format_loss(cube)})"
    all_series = _make_series_with_bands(cube, x, means, mcse, is_heavy_tailed)
    if x == "estimator" and risks.size == 1:
        ax, value_axis = draw_series(ax, cube, x, all_series, title, shows_medians=has_replicates)
        draw_line = ax.axhline if value_axis == "y" else ax.axvline
        draw_line(risks.item(), color=theme.TRUTH, label="True risk", zorder=1.6)
        theme.legend(ax)
        return ax
    if x == "estimator":
        risks = risks.broadcast_like(cube.estimator)
    risk_series = _make_series_with_bands(cube, x, risks, cube.expected_risk_mcse, is_heavy_tailed)
    for index, series in enumerate(risk_series):
        label = f"True risk, {series.label}" if len(risk_series) > 1 else "True risk"
        style = {
            "color": theme.TRUTH,
            "marker": "",
            "linestyle": theme.get_linestyle(index),
            "linewidth": 2.6,
        }
        all_series.append(replace(series, label=label, style=style))
    ax, value_axis = draw_series(ax, cube, x, all_series, title, shows_medians=has_replicates)
    if replicates and x and value_axis == "y":
        _draw_replicate_lines(ax, cube.isel(rep=slice(replicates)), x, all_series)
    return ax


@add_facets
def decomposition(result: xr.Dataset, *, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot a learner's risk and its components: squared bias, variance and noise.

    Parameters
    ----------
    result : Dataset
        A result of `decompose`.
    x : str, optional
        The dimension to plot along; the others become series. By default the longest numeric one.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    x = resolve_x_dim(load_summary(result, "bias_squared"), x)
    is_heavy_tailed = result.get("heavy_tailed", False)
    median_risk = _compute_median_risk(result)
    if not accessors.list_varying_dims(result.risk):  # a single cell: one row for each component
        coords = {"component": [accessors.format_summary_title(name) for name in _DECOMPOSITION_COLORS]}
        values = xr.DataArray([result[name].values.item() for name in _DECOMPOSITION_COLORS], coords)
        mcse = xr.DataArray([result[f"{name}_mcse"].values.item() for name in _DECOMPOSITION_COLORS], coords)
        all_series = _make_series_with_bands(values, "component", values, mcse, bool(is_heavy_tailed))
        return draw_series(ax, values, "component", all_series, "Squared error", median_risk)[0]
    all_series = []
    for marker, (name, color) in zip("sD^o", _DECOMPOSITION_COLORS.items(), strict=True):
        values = load_summary(result, name).broadcast_like(result.risk)
        flags = False if name == "noise" else is_heavy_tailed
        for index, series in enumerate(
            _make_series_with_bands(result, x, values, result[f"{name}_mcse"], flags)
        ):
            label = ", ".join(filter(None, [accessors.format_summary_title(name), series.label]))
            style = {"color": color, "marker": marker, "linestyle": theme.get_linestyle(index)}
            all_series.append(replace(series, label=label, style=style))
    return draw_series(ax, result, x, all_series, "Squared error", median_risk / 2)[0]


@add_facets
def estimates(result: xr.Dataset, *, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each estimator's estimate for one dataset, with its interval if it has one.

    Parameters
    ----------
    result : Dataset
        A result of `estimate`. For a result of `compare`, the difference between the learners is plotted.
    x : str, optional
        The dimension to plot along; the others become series. By default the longest numeric one.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    loss = accessors.format_loss(result)
    if "difference" in result:
        all_series = split_into_series(result, "estimator", result.difference, result.lower, result.upper)
        ax, _ = draw_series(ax, result, "estimator", all_series, f"Risk of a minus risk of b ({loss})")
        draw_reference_line(ax, "x", 0)
        return ax
    values = load_summary(result, "estimate")
    x = resolve_x_dim(values, x)
    all_series = split_into_series(
        result, x, values, result.get("lower", np.nan), result.get("upper", np.nan)
    )
    return draw_series(ax, result, x, all_series, f"Estimated risk ({loss})")[0]


@add_facets
def choices(selection: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot how often each estimator selects each model: as bars if they fit, and otherwise with `summary`.

    Parameters
    ----------
    selection : Dataset
        A result of `selection`, with its `model` dimension.
    ax : Axes, optional
        By default, new axes.

    Returns
    -------
    Axes
    """
    values = load_summary(selection, "frequency")
    if "model" not in values.dims:
        raise SettingError("plot.choices needs the `model` dimension. Do not select a single model.")
    all_series = _make_series_with_bands(selection, "model", values, selection.frequency_mcse)
    model_count = values.sizes["model"]
    if (
        model_count > _MAX_BAR_GROUPS
        or model_count * len(all_series) > _MAX_BARS
        or not accessors.is_numeric(values, "model")
        or len(accessors.list_varying_dims(values)) > 2
    ):
        return summary(selection, "frequency", x="model", ax=ax)
    ax = theme.panels() if ax is None else ax
    bar_width = 0.8 / len(all_series)
    order = np.argsort(values.model.values)
    with theme.style():
        for index, series in enumerate(map(_clip_to_unit_interval, all_series)):
            centers = np.arange(model_count) + (index - (len(all_series) - 1) / 2) * bar_width
            label = theme.literal(series.label, theme.LABEL_WIDTH)
            ax.bar(centers, series.values[order], bar_width, color=series.style["color"], label=label)
            ax.vlines(centers, series.lower[order], series.upper[order], color=theme.TRUTH, linewidth=0.8)
        tick_labels = format_labels(values.model.values[order].tolist())
        is_crowded = model_count * max(map(len, tick_labels)) > 40
        ax.set_xticks(range(model_count), tick_labels, rotation=45 if is_crowded else 0)
        ax.set_xlabel(theme.literal(f"Chosen {accessors.get_dim_title(selection, 'model')}"))
        ax.set_ylabel(accessors.format_summary_title("frequency"))
        ax.grid(False, axis="x")
        set_percent_ticks(ax, "y")
        theme.legend(ax)
    return ax


def load_summary(result: xr.Dataset, name: str) -> xr.DataArray:
    """Load the variable `name`, which must have no `rep` dimension."""
    _validate_summary_name(result, name)
    return result[name].compute()


def format_value_title(result: xr.Dataset, name: str) -> str:
    """Format the axis label of the summary `name`, with the loss as its unit."""
    title, loss = accessors.format_summary_title(name), accessors.format_loss(result)
    if _is_difference(result, name):
        is_acronym = title[:3].isupper()
        title = f"Difference in {title if is_acronym else title.lower()}"
    return f"{title} ({loss})" if loss and name not in _UNITLESS_SUMMARIES else title


def _validate_summary_name(result: xr.Dataset, name: str) -> None:
    names = [str(key) for key, values in result.data_vars.items() if "rep" not in values.dims]
    validate_choice("summary", name, names)


def _is_difference(result: xr.Dataset, name: str) -> bool:
    return accessors.get_kind(result) == "contrast" and name != "win_rate"


def _make_series_with_bands(
    result: LabeledData,
    x: str | None,
    values: xr.DataArray,
    mcse: xr.DataArray | float,
    is_heavy_tailed: xr.DataArray | bool = False,
) -> list[Series]:
    half_width = _BAND_STANDARD_ERRORS * mcse
    with np.errstate(invalid="ignore"):
        return split_into_series(result, x, values, values - half_width, values + half_width, is_heavy_tailed)


def _clip_to_unit_interval(series: Series) -> Series:
    return replace(series, lower=series.lower.clip(0), upper=series.upper.clip(max=1))


def _compute_median_risk(result: xr.Dataset) -> float:
    """Compute the median of the finite risks over all cells. The result is always positive."""
    risks = np.ravel(
        next((result[name] for name in ("expected_risk", "chosen_risk", "risk") if name in result), 0)
    )
    risks = np.sort(abs(risks[np.isfinite(risks)]))
    return max(risks[(risks.size - 1) // 2] if risks.size else 0, 1e-18)


def _draw_replicate_lines(ax: Axes, cube: xr.Dataset, x: str, all_series: list[Series]) -> None:
    """Draw every replicate of `cube`. `all_series` has the series of `estimate`, then of `true_risk`."""
    samples = []  # one array of shape (x, rep) for each series
    for variable in (cube.estimate, cube.true_risk):
        values = variable.compute().transpose(*list_series_dims(variable, x), ..., x, "rep").values
        samples += list(values.reshape(-1, *values.shape[-2:]))
    positions = configure_x_axis(ax, cube, x)
    order = np.argsort(positions)
    y_min, y_max = ax.get_ylim()
    for series, sample in zip(all_series, samples, strict=True):
        ax.plot(
            positions[order],
            sample[order],
            color=series.style["color"],
            alpha=0.16,
            linewidth=0.6,
            zorder=1.7,
        )
        # Extend the limits toward the replicates, but by at most half, so that the means stay readable.
        if (finite := sample[np.isfinite(sample)]).size:
            low, high = np.quantile(finite, [0.02, 0.98])
            y_min, y_max = min(y_min, max(low, y_min / 2)), max(y_max, min(high, y_max * 1.5))
    ax.set_ylim(y_min, y_max)
