"""The sections of a page. They hold plain text and numbers, never markup, and are serializable as JSON."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any
from urllib.parse import quote

from simkit.exceptions import SettingError
from simkit.utils.formatting import format_number, format_with_error
from simkit.utils.validation import validate_choice

_TONES = ("neutral", "good", "bad", "unsure")
_TONE_BY_VERDICT = {"holds": "good", "fails": "bad", "undecided": "unsure"}
# Output of `format_with_error`, such as "0.12 ± 0.04" or "90%".
_FORMATTED_NUMBER = re.compile(r"[-(\d.%e+]+ ± [\d.%)e+-]+|-?[\d.]+%")


@dataclass(frozen=True)
class Lead:
    """A highlighted paragraph that states the main finding.

    Parameters
    ----------
    text : str
    tone : {"neutral", "good", "bad", "unsure"}
        Selects the color.
    """

    text: str
    tone: str = "neutral"

    def __post_init__(self) -> None:
        validate_choice("tone", self.tone, _TONES)


@dataclass(frozen=True)
class Heading:
    """A heading for the sections that follow it."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """A paragraph of plain text."""

    text: str


@dataclass(frozen=True)
class Bullets:
    """A bulleted list."""

    items: Sequence[str]


@dataclass(frozen=True)
class Definitions:
    """A list of pairs, each a term and its definition."""

    items: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Command:
    """A shell command or code, shown with its line breaks."""

    text: str


@dataclass(frozen=True)
class Claim:
    """A statement with its verdict.

    Parameters
    ----------
    text : str
    verdict : str
        Usually "holds", "fails" or "undecided".
    measured, published, note : str, optional
        Details that are shown below `text`.
    tone : {"neutral", "good", "bad", "unsure"}, optional
        Selects the color. By default it follows from the three usual verdicts, and is otherwise neutral.
    """

    text: str
    verdict: str
    measured: str = ""
    published: str = ""
    note: str = ""
    tone: str = ""

    def __post_init__(self) -> None:
        tone = validate_choice("tone", self.tone or _TONE_BY_VERDICT.get(self.verdict, "neutral"), _TONES)
        object.__setattr__(self, "tone", tone)

    @property
    def details(self) -> list[str]:
        """The non-empty details, each with its prefix."""
        text_by_prefix = {"Measured: ": self.measured, "Published: ": self.published, "": self.note}
        return [prefix + text for prefix, text in text_by_prefix.items() if text]


@dataclass(frozen=True)
class Link:
    """A link from an index page to another file.

    Parameters
    ----------
    text : str
    path : str
        The target file, relative to the page.
    note : str, optional
        A description that is shown below the link.
    """

    text: str
    path: str
    note: str = ""

    @property
    def href(self) -> str:
        """`path` as a relative URL. The prefix and the quoting prevent it from naming a URL scheme."""
        return "./" + quote(self.path)


@dataclass(frozen=True)
class Table:
    """A table with named columns.

    Parameters
    ----------
    columns : sequence of str
        The headers.
    rows : sequence
        Each row has one cell for each column: a string, a number, None, or a pair (value, Monte Carlo
        standard error). A row that is a single string is a heading for the rows that follow it.
    caption : str, optional
    notes : sequence of str, optional
        Paragraphs that are shown below the table.
    """

    columns: Sequence[str]
    rows: Sequence[Any]
    caption: str = ""
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        rows = [
            row if isinstance(row, str) else [_normalize_entry(entry) for entry in row] for row in self.rows
        ]
        for row in rows:
            if not isinstance(row, str) and len(row) != len(self.columns):
                raise SettingError(
                    f"A row needs a cell for each of the {len(self.columns)} columns; got {row}."
                )
        object.__setattr__(self, "rows", rows)
        object.__setattr__(self, "columns", [str(column) for column in self.columns])
        object.__setattr__(self, "notes", list(self.notes))

    @cached_property
    def numeric(self) -> list[bool]:
        """Whether each column contains numbers, and is therefore right-aligned."""
        rows = [row for row in self.rows if not isinstance(row, str)]
        return [
            any(isinstance(row[j], Real | list) or _FORMATTED_NUMBER.fullmatch(str(row[j])) for row in rows)
            for j in range(len(self.columns))
        ]

    @property
    def groups(self) -> list[tuple[str, list[list[str]]]]:
        """Each heading ("" if there is none) with its formatted rows."""
        groups: list[tuple[str, list[list[str]]]] = []
        for row in self.rows:
            if isinstance(row, str) or not groups:
                groups.append((row if isinstance(row, str) else "", []))
            if not isinstance(row, str):
                groups[-1][1].append([_format_entry(entry) for entry in row])
        return groups


def _normalize_entry(entry: Any) -> Any:
    """Convert a table entry to JSON types. A (value, standard error) pair becomes a list."""
    if isinstance(entry, tuple | list):
        value, mcse = entry
        return [float(value), float(mcse)]
    entry = entry.item() if hasattr(entry, "item") else entry
    return entry if entry is None or type(entry) in (int, float) else str(entry)


def _format_entry(entry: Any) -> str:
    if isinstance(entry, list):
        return format_with_error(*entry)
    return format_number(entry) if isinstance(entry, Real) else entry or ""


@dataclass(frozen=True)
class Figure:
    """A figure rendered as SVG. Construct one with `Figure.of`."""

    svg: str = field(repr=False)
    caption: str
    alt: str
    name: str = "figure"
    inches: float = 6.4
    drawing: Any = field(default=None, repr=False, compare=False)
    """The matplotlib figure, for export as PDF or PNG. It is not serialized."""

    @classmethod
    def of(cls, drawn: Any, caption: str, alt: str = "", name: str = "figure") -> Figure:
        """Render a matplotlib figure as a section.

        Parameters
        ----------
        drawn : matplotlib Figure, Axes or array of Axes
        caption : str
        alt : str, optional
            Alternative text for screen readers. By default it lists the axis labels and the series.
        name : str, optional
            The file stem for `Page.export_figures`.

        Returns
        -------
        Figure
        """
        from simkit.plot.export import describe_figure, get_root_figure, render_figure

        drawing = get_root_figure(drawn)
        svg = render_figure(drawing, "svg").decode()
        return cls(
            svg, caption, alt or describe_figure(drawing), name, float(drawing.get_figwidth()), drawing
        )


Section = Lead | Heading | Paragraph | Bullets | Definitions | Command | Claim | Link | Table | Figure
