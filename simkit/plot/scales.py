"""Choose axis scales and ticks that are robust to outliers."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from simkit.utils.formatting import format_labels, format_number

MIN_MAGNITUDE = 1e-20
"""Smaller values are treated as floating-point error around 0."""
MAX_MAGNITUDE = 1e100
"""Larger values are treated as infinite, so that axis arithmetic cannot overflow."""

# Multiples of the median magnitude.
_OFF_SCALE_RATIO = 1000
_LOG_RATIO = 8
_SYMLOG_RATIO = 20

_LOG_RANGE = 100  # positive values whose maximum over minimum is larger always get a log scale
_MIN_GEOMETRIC_RANGE = 8
_MAX_SYMLOG_TICKS = 6


@dataclass
class SharedScale:
    """The values of all panels of one figure, with each panel's `min_magnitude`."""

    values: list[np.ndarray] = field(default_factory=list)
    min_magnitudes: list[float] = field(default_factory=list)
    is_collecting: bool = True


_shared_scale: ContextVar[SharedScale | None] = ContextVar("shared_scale", default=None)


@contextmanager
def share_scale() -> Iterator[SharedScale]:
    """Choose scales from the pooled values of all plots within a `with` block."""
    shared = SharedScale()
    with _shared_scale.set(shared):
        yield shared


def pool_values(values: ArrayLike, min_magnitude: float = 0) -> tuple[list[np.ndarray], float]:
    """Return each panel's flat values, and the largest `min_magnitude`. Without `share_scale`, one panel."""
    shared = _shared_scale.get() or SharedScale()
    if shared.is_collecting:
        shared.values.append(np.ravel(values).astype(float))
        shared.min_magnitudes.append(min_magnitude)
    return shared.values, max(shared.min_magnitudes)


@dataclass(frozen=True)
class Scale:
    """The scale of a value axis: "linear", "log" or "symlog". Magnitudes above `limit` are off the scale."""

    kind: str
    median_magnitude: float
    limit: float

    @classmethod
    def from_values(cls, values: ArrayLike, min_magnitude: float = 0) -> Scale:
        """Choose a scale for `values`.

        Differences below `min_magnitude` need not be visible; for a bias, it is a tenth of the risk.
        A nonzero `min_magnitude` rules out a log scale.
        """
        panels, min_magnitude = pool_values(values, min_magnitude)
        flat = np.concatenate(panels)
        if not (median := _compute_median_magnitude(flat)):
            return cls("linear", 1, MAX_MAGNITUDE)
        median = max(median, min_magnitude)
        # A value is off the scale only if it is an outlier in every panel.
        limit = _OFF_SCALE_RATIO * max(median, *map(_compute_median_magnitude, panels))
        visible = flat[abs(flat) <= limit]
        minimum, maximum = visible.min(), abs(visible).max()
        allows_log = not min_magnitude and minimum > MIN_MAGNITUDE
        if allows_log and maximum > min(_LOG_RATIO * median, _LOG_RANGE * minimum):
            return cls("log", median, limit)
        return cls("symlog" if maximum > _SYMLOG_RATIO * median else "linear", median, limit)

    @property
    def label_suffix(self) -> str:
        return "" if self.kind == "linear" else f", {self.kind} scale"

    def is_off_scale(self, values: np.ndarray) -> np.ndarray:
        return abs(values) > self.limit

    def mask_off_scale(self, values: np.ndarray) -> np.ndarray:
        """Replace the values that are off the scale with NaN."""
        return np.where(self.is_off_scale(values), np.nan, values)

    def apply_to_axis(self, ax: Axes, axis: str) -> None:
        if self.kind == "log":
            set_axis_scale(ax, axis, "log")
        elif self.kind == "symlog":
            set_axis_scale(ax, axis, "symlog", linthresh=10.0 ** round(math.log10(self.median_magnitude)))


def _compute_median_magnitude(values: np.ndarray) -> float:
    """Compute the lower median of the magnitudes that are neither 0 nor infinite; 0 if there are none."""
    magnitudes = np.sort(abs(values[(abs(values) > MIN_MAGNITUDE) & (abs(values) < MAX_MAGNITUDE)]))
    return magnitudes[(magnitudes.size - 1) // 2] if magnitudes.size else 0


class _LogLocator(ticker.Locator):
    """Ticks at powers of 10; in a narrower range also at 2 and 5 times them, or at equal steps."""

    def __call__(self) -> Any:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        if high < 5 * low:
            return [tick for tick in ticker.MaxNLocator(5).tick_values(low, high) if tick > 0]
        multiples = (1, 2, 5) if high < 150 * low else (1,)
        return ticker.LogLocator(subs=multiples, numticks=7).tick_values(low, high)


class _SymlogLocator(ticker.Locator):
    """Ticks at 0, and at evenly spaced powers of 10 outside the linear range."""

    def __init__(self, linear_threshold: float) -> None:
        self.min_exponent = np.ceil(np.log10(linear_threshold))

    def __call__(self) -> Any:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        positive, negative = (
            np.arange(self.min_exponent, np.log10(max(end, 1e-300))) for end in (high, -low)
        )
        step = max(1, math.ceil((positive.size + negative.size) / _MAX_SYMLOG_TICKS))
        kept = slice(step - 1, None, step)
        return np.concatenate([-(10 ** negative[kept][::-1]), [0], 10 ** positive[kept]])


def set_axis_scale(ax: Axes, axis: str, kind: str, **options: float) -> None:
    """Set a "log" or "symlog" scale with decimal tick labels, which render faster than mathtext powers."""
    getattr(ax, f"set_{axis}scale")(kind, **options)
    axis_artist = getattr(ax, f"{axis}axis")
    axis_artist.set_major_locator(_LogLocator() if kind == "log" else _SymlogLocator(options["linthresh"]))
    axis_artist.set_major_formatter(lambda value, _: format_number(value).replace("-", "\N{MINUS SIGN}"))
    axis_artist.set_minor_locator(ticker.NullLocator())


def configure_numeric_x_axis(ax: Axes, coordinates: np.ndarray) -> None:
    """Set the scale and ticks for `coordinates`: logarithmic if their spacing is nearer to geometric."""
    unique = np.unique(coordinates).astype(float)
    positive = unique[unique > 0]
    is_geometric = False
    if unique[0] >= 0 and positive.size > 2 and positive[-1] >= _MIN_GEOMETRIC_RANGE * positive[0]:
        steps, log_steps = np.diff(positive), np.diff(np.log(positive))
        is_geometric = bool(log_steps.std() / log_steps.mean() < steps.std() / steps.mean())
    if is_geometric and unique[0] > 0:
        set_axis_scale(ax, "x", "log")
    elif is_geometric:
        set_axis_scale(ax, "x", "symlog", linthresh=positive[0], linscale=0.5)
    elif (unique % 1 == 0).all():
        ax.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    # Put a tick at each coordinate, if the labels would not overlap.
    distances = np.diff(ax.xaxis.get_transform().transform(unique))
    labels = format_labels(np.unique(coordinates).tolist())
    label_width_fraction = max(0.08, 0.025 * max(map(len, labels)))
    if unique.size == 1 or distances.min() > distances.sum() * label_width_fraction:
        ax.set_xticks(unique, labels)


def set_percent_ticks(ax: Axes, axis: str) -> None:
    """Format the tick labels of `axis` ("x" or "y") as percentages."""
    getattr(ax, f"{axis}axis").set_major_formatter(lambda value, _: f"{round(100 * value, 6) + 0.0:g}%")
