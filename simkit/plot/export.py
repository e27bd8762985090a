"""Render a matplotlib figure to bytes, and generate its alternative text."""

import io
import warnings
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from simkit.exceptions import SettingError
from simkit.plot.theme import style
from simkit.utils.formatting import format_list
from simkit.utils.ownership import FIGURE_CREATOR

# Timestamps are omitted, so that the same figure gives the same bytes.
_METADATA_BY_FORMAT: dict[str, Any] = {
    "svg": {"Date": None},
    "pdf": {"CreationDate": None, "Creator": FIGURE_CREATOR},
    "png": {"Software": FIGURE_CREATOR},
}
_MAX_DESCRIBED_SERIES = 10


def get_root_figure(artists: object) -> Figure:
    """Return the top-level figure of a figure, an Axes, or an array of Axes."""
    artist = np.ravel(np.array(artists, object))[0]
    if not hasattr(artist, "get_figure"):
        raise SettingError(f"A figure must be a matplotlib figure or axes; got {artists!r}.")
    return artist.get_figure(root=True)


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Render `figure` as "svg", "pdf" or "png"."""
    labeled_axes = [ax for ax in figure.axes if ax.get_legend_handles_labels()[1]]
    if labeled_axes and all(ax.get_legend() for ax in labeled_axes):
        figure.legends.clear()  # the caller's legends replace the shared one
    buffer = io.BytesIO()
    with style(), warnings.catch_warnings():
        if file_format == "svg":  # the browser draws the text, and has more fonts
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format=file_format, metadata=_METADATA_BY_FORMAT[file_format])
    return buffer.getvalue()


def describe_figure(figure: Figure) -> str:
    """Generate alternative text from the title, axis labels and series labels of each panel."""
    sentences = []
    for ax in figure.axes:
        if ax.get_label() == "<colorbar>":
            continue
        axis_labels = " against ".join(filter(None, [ax.get_ylabel(), ax.get_xlabel()]))
        sentence = f"chart of {axis_labels or 'results'}"
        if title := ax.get_title("left") or ax.get_title():
            sentence = f"{title}: {sentence}"
        if series_labels := format_list(ax.get_legend_handles_labels()[1], _MAX_DESCRIBED_SERIES):
            sentence += f", for {series_labels}"
        sentences.append(f"{sentence[0].upper()}{sentence[1:]}.")
    return " ".join(sentences).replace(r"\$", "$").replace("\n", " ")
