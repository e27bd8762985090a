"""Define the style that all figures share, and assign a color to each estimator."""

import json
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simkit.utils.formatting import escape_control_characters, format_label, truncate_text
from simkit.utils.validation import validate_number

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255", "#999933")
"""The estimators' palette: six colors by Okabe and Ito, then three by Paul Tol. Both are colorblind-safe."""
TRUTH = "#1c2229"
"""The color of the true risk, which no estimator has."""
GUIDE = "#7a838c"
"""The color of reference lines."""
RIGHT = COLOURS[0]
"""The color of a valid procedure in every study: blue."""
WRONG = COLOURS[1]
"""The color of an invalid procedure in every study: vermilion."""

HEAVY_TAILED_LABEL = "Heavy-tailed"
OFF_SCALE_LABEL = "Off the scale or infinite"
# In inches.
FIGURE_WIDTH = 6.4
MAX_FIGURE_HEIGHT = 12
# In characters.
LABEL_WIDTH = 44
Y_LABEL_WIDTH = 36

_MARKERS = "osD^vPX"
_LINESTYLES = ("-", "--", ":", "-.")
_MAX_PANELS_PER_SIDE = 100
_FIGURE_GID = "simkit"  # identifies the figures that `panels` created

# The palette without RIGHT and WRONG. The two colors that resemble them come last.
_NEUTRAL_COLORS = tuple(COLOURS[index] for index in (2, 3, 6, 8, 7, 4, 5))


@dataclass(frozen=True)
class _Palette:
    """The estimator labels in order of first use, and those that are drawn in WRONG and in RIGHT."""

    labels: list[str]
    labels_by_reserved_color: dict[str, list[str]]

    def get_style(self, label: str) -> dict[str, Any]:
        """Return the line properties of `label`, and append it to `labels` if it is new."""
        if label not in self.labels:
            self.labels.append(label)
        marker = get_marker(self.labels.index(label))
        other_labels = self.labels
        for reserved_color, labels in self.labels_by_reserved_color.items():
            if label in labels:
                linestyle = get_linestyle(labels.index(label))
                return {"color": reserved_color, "marker": marker, "linestyle": linestyle}
            other_labels = [other for other in other_labels if other not in labels]
        colors = _NEUTRAL_COLORS if self.labels_by_reserved_color else COLOURS
        cycle, color_index = divmod(other_labels.index(label), len(colors))
        return {"color": colors[color_index], "marker": marker, "linestyle": get_linestyle(cycle)}


_shared_palette: ContextVar[_Palette | None] = ContextVar("palette", default=None)  # None outside `together`


@cache
def _load_rc_params() -> dict[Any, Any]:
    rc_params = matplotlib.rc_params_from_file(
        Path(__file__).with_name("simkit.mplstyle"), use_default_template=False
    )
    return {**rc_params, "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLOURS)}


@contextmanager
def style() -> Iterator[None]:
    """Apply simkit's matplotlib settings within a `with` block."""
    with matplotlib.rc_context(_load_rc_params()):
        yield


@contextmanager
def together(
    *results: object, wrong: Sequence[str] | None = None, right: Sequence[str] | None = None
) -> Iterator[None]:
    """Draw the figures of one report within a `with` block.

    Figures are created outside pyplot and in simkit's style, and each estimator label keeps one color.

    Parameters
    ----------
    *results : Dataset
        Their estimators get the first colors of the palette, in order.
    wrong, right : sequence of str, optional
        The labels to draw in `WRONG` and in `RIGHT`. If either is given, no other label gets these colors.
    """
    labels = dict.fromkeys(label for result in results for label in _list_estimator_labels(result))
    reserved = {
        reserved_color: [names] if isinstance(names, str) else list(names or ())
        for reserved_color, names in ((WRONG, wrong), (RIGHT, right))
    }
    token = _shared_palette.set(_Palette(list(labels), {} if wrong is None and right is None else reserved))
    try:
        with style():
            yield
    finally:
        _shared_palette.reset(token)


def _list_estimator_labels(result: Any) -> list[str]:
    """List all estimators of the original run, so that selecting some of them changes no color."""
    stored_labels = json.loads(getattr(result, "attrs", {}).get("settings", "{}")).get("estimators", {})
    coordinate_labels = (
        result["estimator"].values.ravel().tolist() if "estimator" in getattr(result, "coords", ()) else []
    )
    return list(dict.fromkeys(map(str, [*stored_labels, *coordinate_labels])))


def color(estimator: object, result: object = None) -> str:
    """Return the color of an estimator.

    Parameters
    ----------
    estimator : str
        The estimator's label.
    result : Dataset, optional
        The result that contains it. Not needed inside `together`.

    Returns
    -------
    str
        A hexadecimal color from `COLOURS`.
    """
    return str(get_estimator_style(estimator, result)["color"])


def get_marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def get_linestyle(index: int) -> str:
    return _LINESTYLES[index % len(_LINESTYLES)]


def get_estimator_style(estimator: object, result: object) -> dict[str, Any]:
    """Return an estimator's line properties. The marker distinguishes estimators in grayscale too."""
    palette = _shared_palette.get() or _Palette(_list_estimator_labels(result), {})
    return palette.get_style(str(estimator))


def get_sequential_style(index: int, count: int) -> dict[str, Any]:
    """Return line properties for one of `count` series that are not estimators, from another color map."""
    line_color = matplotlib.colormaps["viridis"](0.8 * index / (count - 1)) if count > 1 else TRUTH
    return {"color": line_color, "marker": get_marker(index), "linestyle": "-"}


def literal(text: object, width: int = 60) -> str:
    """Escape a label so that matplotlib neither parses it as mathtext nor omits it from a legend.

    Parameters
    ----------
    text : str or number
    width : int
        The line length in characters. Text longer than three lines is truncated.

    Returns
    -------
    str
    """
    escaped = truncate_text(escape_control_characters(format_label(text)), 3 * width)
    if len(escaped) > width:
        escaped = textwrap.fill(escaped, width)
    escaped = escaped.replace("$", r"\$")
    return " " + escaped if escaped.startswith("_") else escaped  # legends omit labels that start with "_"


def panels(
    columns: int = 1, rows: int = 1, *, size: tuple[float, float] | None = None, **options: Any
) -> Any:
    """Create a figure in simkit's style, whose axes share one legend.

    Parameters
    ----------
    columns, rows : int
    size : (float, float), optional
        The figure's width and height in inches.
    **options
        Passed to `Figure.subplots`, such as `sharey`.

    Returns
    -------
    Axes or array of Axes
    """
    for name, count in ("columns", columns), ("rows", rows):
        validate_number(name, count, 1, _MAX_PANELS_PER_SIDE, integer=True)
    size = size or (FIGURE_WIDTH if columns == 1 else min(4.4 * columns, 10.5), 1 + 3.1 * rows)
    with style():
        if _shared_palette.get() is None:
            from matplotlib import pyplot  # notebooks and pyplot.show() display only pyplot's figures

            figure = pyplot.figure(figsize=size)
        else:
            figure = Figure(figsize=size)
        figure.set_gid(_FIGURE_GID)
        return figure.subplots(rows, columns, **options)


def legend(ax: Axes) -> None:
    """Add a legend of the labeled series.

    Parameters
    ----------
    ax : Axes
        If `panels` created it, one legend below the figure covers all panels. Otherwise it goes inside `ax`.
    """
    figure = ax.get_figure(root=True)
    assert figure is not None
    is_shared = figure.get_gid() == _FIGURE_GID
    handle_by_label: dict[str, Any] = {}
    for panel in figure.axes if is_shared else [ax]:
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True):
            handle_by_label.setdefault(label, handle)
    if not handle_by_label:
        return
    labels = sorted(
        handle_by_label, key=lambda label: label.startswith((HEAVY_TAILED_LABEL, OFF_SCALE_LABEL))
    )
    handles = [handle_by_label[label] for label in labels]
    with style():
        if not is_shared:
            ax.legend(handles, labels)
            return
        width, height = figure.get_figwidth(), figure.get_figheight()
        for previous in figure.legends:
            height -= _compute_extra_height([text.get_text() for text in previous.get_texts()], width)
        figure.legends.clear()
        figure.legend(handles, labels, loc="outside lower center", ncols=_count_legend_columns(labels, width))
        figure.set_figheight(height + _compute_extra_height(labels, width))


def _compute_extra_height(labels: list[str], figure_width: float) -> float:
    """Compute the inches to add to a figure so that a legend of over two lines does not shrink the axes."""
    line_count = sum(label.count("\n") + 1 for label in labels) / _count_legend_columns(labels, figure_width)
    return 0.2 * max(line_count - 2, 0)


def _count_legend_columns(labels: list[str], figure_width: float) -> int:
    """Return the column count that gives the fewest rows within `figure_width` inches."""
    label_widths = [0.6 + 0.078 * max(map(len, label.split("\n"))) for label in labels]  # handle and text
    for row_count in range(1, len(labels)):
        columns = np.array_split(label_widths, math.ceil(len(labels) / row_count))
        if sum(column.max() for column in columns) <= figure_width:
            return len(columns)
    return 1
