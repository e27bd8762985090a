"""`Page`: a titled list of sections that renders as HTML or terminal text, and is stored as JSON.

Renderers are imported on first use, so that this module does not load jinja2, rich or matplotlib.
"""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simkit.exceptions import SettingError, StorageError
from simkit.report.sections import Figure, Section
from simkit.report.serialization import deserialize_section, get_section_kind, serialize_section
from simkit.utils.atomic_write import write_atomically
from simkit.utils.ownership import FIGURE_CREATOR, require_replaceable
from simkit.utils.validation import validate_choice

if TYPE_CHECKING:
    from rich.console import RenderableType

JSON_FILE_NAME = "report.json"
HTML_FILE_NAME = "report.html"
_FIGURE_FORMATS = ("svg", "pdf", "png")
_FORMAT_VERSION = 1
_MAX_FILE_STEM_LENGTH = 80


@dataclass(frozen=True)
class Page:
    """A report: a title and its sections. `str(page)` is plain text, and a rich console prints it in color.

    Parameters
    ----------
    title : str
    sections : sequence of sections
        Instances of the classes in `simkit.report.sections`, in display order.
    subtitle : str, optional

    Examples
    --------
    >>> from simkit.report.sections import Claim
    >>> print(Page("Wrong CV", [Claim("It is biased.", "holds", measured="-0.49 ± 0.01")]))
    Wrong CV
    <BLANKLINE>
    holds      It is biased.
               Measured: -0.49 ± 0.01
    """

    title: str
    sections: Sequence[Section]
    subtitle: str = ""

    def html(self) -> str:
        """Render the page as HTML.

        Returns
        -------
        str
            A document that needs no other file, no script and no network.
        """
        from simkit.report.renderers.html import render_document

        return render_document(self.title, self.subtitle, self.sections)

    def write(self, path: str | os.PathLike[str]) -> Path:
        """Write the page as an HTML file.

        Parameters
        ----------
        path : path-like
            The file to create. It replaces an earlier report from simkit, and no other file.

        Returns
        -------
        Path
            The written file.
        """
        require_replaceable(path)
        return write_atomically(path, self.html().encode())

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write report.html, and the report.json from which it can be rebuilt.

        Parameters
        ----------
        folder : path-like
            The output directory. It is created if necessary.

        Returns
        -------
        Path
            The path of report.html.
        """
        require_replaceable(Path(folder, JSON_FILE_NAME), Path(folder, HTML_FILE_NAME))
        write_atomically(Path(folder, JSON_FILE_NAME), json.dumps(self.to_dict()).encode())
        return self.write(Path(folder, HTML_FILE_NAME))

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Page:
        """Read a page that `save` wrote.

        Parameters
        ----------
        folder : path-like
            The directory that contains report.json.

        Returns
        -------
        Page
        """
        path = Path(folder, JSON_FILE_NAME)
        try:
            return cls.from_dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise StorageError(f"Cannot read {path} as a stored report: {error}") from error

    def to_dict(self) -> dict[str, Any]:
        """Convert the page to the content of report.json."""
        return {
            "format_version": _FORMAT_VERSION,
            "title": self.title,
            "subtitle": self.subtitle,
            "sections": [
                {"kind": get_section_kind(section)} | serialize_section(section) for section in self.sections
            ],
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Page:
        """Construct a page from `stored`, a result of `to_dict`."""
        if stored["format_version"] > _FORMAT_VERSION:
            raise StorageError(f"The page has format {stored['format_version']}. Upgrade simkit to read it.")
        sections = [deserialize_section(record) for record in stored["sections"]]
        return cls(stored["title"], sections, stored["subtitle"])

    @property
    def figures(self) -> list[Figure]:
        """The sections that are figures."""
        return [section for section in self.sections if isinstance(section, Figure)]

    def export_figures(
        self, folder: str | os.PathLike[str], formats: str | Iterable[str] = "svg"
    ) -> list[Path]:
        """Write each figure to a file that is named after `Figure.name`.

        Parameters
        ----------
        folder : path-like
            The output directory.
        formats : str or iterable of str
            Any of "svg", "pdf" and "png".

        Returns
        -------
        list of Path
            The written files.
        """
        contents: dict[str, bytes] = {}
        for file_format in dict.fromkeys([formats] if isinstance(formats, str) else formats):
            validate_choice("figure format", file_format, _FIGURE_FORMATS)
            for figure in self.figures:
                stem = re.sub(r"[^\w-]+", "-", figure.name.lower())[:_MAX_FILE_STEM_LENGTH]
                while f"{stem}.{file_format}" in contents:
                    stem += "_"
                contents[f"{stem}.{file_format}"] = _encode_figure(figure, file_format)
        require_replaceable(*(Path(folder, name) for name in contents))
        return [write_atomically(Path(folder, name), content) for name, content in contents.items()]

    def __rich__(self) -> RenderableType:
        from simkit.report.renderers.terminal import render_page

        return render_page(self.title, self.subtitle, self.sections)

    def __str__(self) -> str:
        from simkit.report.renderers.terminal import format_plain_text

        return format_plain_text(self.__rich__())

    def _repr_html_(self) -> str:
        from simkit.report.renderers.html import render_iframe

        return render_iframe(self.title, self.html())


def _encode_figure(figure: Figure, file_format: str) -> bytes:
    if file_format == "svg":
        return f"{figure.svg}<!-- {FIGURE_CREATOR} -->\n".encode()
    if figure.drawing is None:
        raise SettingError(
            f"A stored report keeps its figures as SVG. Run the study again to export {file_format}."
        )
    from simkit.plot.export import render_figure

    return render_figure(figure.drawing, file_format)
