"""Render sections for a terminal. Text is wrapped in `rich.text.Text`, so it is never parsed as markup."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.text import Text

from simkit.report.sections import (
    Bullets,
    Claim,
    Command,
    Definitions,
    Figure,
    Heading,
    Lead,
    Link,
    Section,
    Table,
)
from simkit.utils.formatting import escape_control_characters

_TONE_COLORS = {"neutral": "", "good": "green", "bad": "red", "unsure": "yellow"}
_PLAIN_TEXT_WIDTH = 100
_MIN_VERDICT_WIDTH = 11
_WRAPPED_TEXT_WIDTH = 12
_COLUMN_PADDING = 2


def render_page(title: str, subtitle: str, sections: Sequence[Section]) -> RenderableType:
    """Render a page for `Console.print`, without figures and the headings that they leave empty."""
    header_styles = {title: "bold", subtitle: "dim"}
    blocks: list[RenderableType] = [_make_text(text, style) for text, style in header_styles.items() if text]
    text_sections = [section for section in sections if not isinstance(section, Figure)]
    previous = None
    for section, following in pairwise([*text_sections, Heading("")]):
        if isinstance(section, Heading) and isinstance(following, Heading):
            continue
        continues_list = isinstance(section, Claim | Link) and type(previous) is type(section)
        if blocks and not continues_list and not isinstance(previous, Heading):
            blocks.append(Text())
        blocks.append(render_section(section))
        previous = section
    return Group(*blocks)


def render_section(section: Section) -> RenderableType:
    """Render one section for `rich.console.Console.print`."""
    match section:
        case Lead():
            return _make_text(section.text, f"bold {_TONE_COLORS[section.tone]}")
        case Heading():
            return _make_text(section.text, "bold underline")
        case Bullets():
            return Group(*(_make_hanging_indent(Text("-"), 2, _make_text(item)) for item in section.items))
        case Definitions():
            return render_section(Bullets([f"{term}: {definition}" for term, definition in section.items]))
        case Command():
            return _make_text(section.text, "cyan")
        case Claim():
            verdict = _make_text(section.verdict, f"bold {_TONE_COLORS[section.tone]}")
            body = Group(_make_text(section.text), *(_make_text(detail, "dim") for detail in section.details))
            indent = max(_MIN_VERDICT_WIDTH, verdict.cell_len + _COLUMN_PADDING)
            return _make_hanging_indent(verdict, indent, body)
        case Link():
            return _make_text(f"{section.text}: {section.path}")
        case Figure():
            return _make_text(section.caption)
        case Table():
            return _TableRenderable(section)
    return _make_text(section.text)


def format_plain_text(renderable: RenderableType) -> str:
    """Format `renderable` at a fixed width and without color, independently of the terminal."""
    buffer = io.StringIO()
    console = Console(
        file=buffer, width=_PLAIN_TEXT_WIDTH, color_system=None, force_jupyter=False, legacy_windows=False
    )
    console.print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _make_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style, overflow="fold")


def _make_hanging_indent(marker: Text, indent: int, body: RenderableType) -> rich.table.Table:
    grid = rich.table.Table.grid()
    grid.add_column(width=indent)
    grid.add_column(overflow="fold")
    grid.add_row(marker, body)
    return grid


@dataclass(frozen=True)
class _TableRenderable:
    """One rich table for each group of rows, with shared column widths, because rich has no column spans."""

    table: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        table, groups = self.table, self.table.groups
        widths = _compute_column_widths(table, [row for _, rows in groups for row in rows], options.max_width)
        if table.caption:
            yield _make_text(table.caption)
        for group_index, (heading, rows) in enumerate(groups):
            if group_index or table.caption:
                yield Text()
            if heading:
                yield _make_text(heading, "bold")
            grid = rich.table.Table(
                box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
            )
            for column, width, is_numeric in zip(table.columns, widths, table.numeric, strict=True):
                grid.add_column(
                    _make_text(column),
                    width=width,
                    justify="right" if is_numeric else "left",
                    overflow="fold",
                )
            for row in rows:
                grid.add_row(*map(_make_text, row))
            yield grid
        if table.notes:
            yield Text()
        yield from (_make_text(note, "dim") for note in table.notes)


def _compute_max_width(texts: Iterable[str]) -> int:
    return max((cell_len(escape_control_characters(text)) for text in texts), default=1)


def _compute_column_widths(table: Table, rows: list[list[str]], max_width: int) -> list[int]:
    """Shrink the widest columns until the table fits: wrap headers first, then text, and numbers last."""
    widths, wrapped_header_widths, wrapped_text_widths = [], [], []
    for j, (header, is_numeric) in enumerate(zip(table.columns, table.numeric, strict=True)):
        body_width = _compute_max_width(row[j] for row in rows)
        widths.append(max(body_width, _compute_max_width([header]), 1))
        width = max(body_width, _compute_max_width(header.split()))
        wrapped_header_widths.append(width)
        wrapped_text_widths.append(width if is_numeric else min(width, _WRAPPED_TEXT_WIDTH))
    excess = sum(widths) + _COLUMN_PADDING * (len(widths) - 1) - max_width
    for min_widths in (wrapped_header_widths, wrapped_text_widths, [1] * len(widths)):
        while excess > 0 and (shrinkable := [j for j, width in enumerate(widths) if width > min_widths[j]]):
            widths[max(shrinkable, key=widths.__getitem__)] -= 1
            excess -= 1
    return widths
