"""Format a table as CSV, Markdown or LaTeX, with its text escaped for that format."""

import csv
import io
import math
import re
from collections.abc import Iterable
from typing import Any

from simkit.report.sections import Table
from simkit.utils.formatting import escape_control_characters

_FORMULA_PREFIXES = ("=", "+", "-", "@")
# Inline markup characters, and the punctuation that turns a URL into an automatic link.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]|$~#]|(?<=\w):(?=//)|(?<=www)\.")
_MINUS_SIGN = re.compile(r"(?<![\w}])-(?=\d|inf)")
_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # else arguments of a preceding \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "²": r"$^2$",
    "†": r"\dag{}",
    "\n": " ",
}


def format_csv(table: Table) -> str:
    """Format unrounded values, with standard errors in `NAME_mcse` columns and headings in `group`."""
    data_rows = [row for row in table.rows if not isinstance(row, str)]
    has_mcse = [any(isinstance(row[j], list) for row in data_rows) for j in range(len(table.columns))]
    has_headings = len(data_rows) < len(table.rows)
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")

    def write_row(heading: str, cells: list[Any]) -> None:
        fields: list[Any] = [heading] if has_headings else []
        for cell, is_pair in zip(cells, has_mcse, strict=True):
            if isinstance(cell, list):
                fields += cell
            else:
                fields += [cell, None] if is_pair else [cell]
        writer.writerow(map(_escape_csv_field, fields))

    headers = zip(table.columns, has_mcse, strict=True)
    write_row("group", [[name, f"{name}_mcse"] if is_pair else name for name, is_pair in headers])
    heading = ""
    for row in table.rows:
        if isinstance(row, str):
            heading = row
        else:
            write_row(heading, row)
    return buffer.getvalue()


def _escape_csv_field(field: str | float | None) -> str | float | None:
    if not isinstance(field, str):
        return None if field is None or math.isnan(field) else field
    text = escape_control_characters(field)
    # A leading apostrophe stops a spreadsheet from evaluating the field as a formula.
    return "'" + text if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def escape_markdown(text: str) -> str:
    """Escape `text` so that Markdown renders it literally, on one line."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_control_characters(text).replace("\n", " "))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def format_markdown(table: Table) -> str:
    """Format a pipe table between its caption and its notes."""

    def format_row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [
        format_row(map(escape_markdown, table.columns)),
        format_row("--:" if is_numeric else ":--" for is_numeric in table.numeric),
    ]
    padding = [""] * (len(table.columns) - 1)
    for heading, rows in table.groups:
        if heading:
            lines.append(format_row([f"**{escape_markdown(heading.strip())}**", *padding]))
        lines += [format_row(map(escape_markdown, row)) for row in rows]
    blocks = [escape_markdown(table.caption), "\n".join(lines), *map(escape_markdown, table.notes)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escape_latex(text: str) -> str:
    escaped = escape_control_characters(text).translate(str.maketrans(_LATEX_ESCAPES))
    return re.sub(r"-(?=-)", "-{}", escaped)  # "--" would become a dash


def format_latex(table: Table, label: str = "") -> str:
    """Format a `longtable` with `booktabs` rules. It repeats its header after each page break."""

    def format_row(cells: Iterable[str]) -> str:
        escaped = (
            _MINUS_SIGN.sub("$-$", _escape_latex(cell)) if is_numeric else _escape_latex(cell)
            for cell, is_numeric in zip(cells, table.numeric, strict=True)
        )
        return " & ".join(escaped) + r" \\"

    alignments = "".join("r" if is_numeric else "l" for is_numeric in table.numeric)
    header = [r"\toprule", format_row(table.columns), r"\midrule"]
    lines = [
        r"% \usepackage{booktabs, longtable}",
        r"\begingroup\small",
        rf"\begin{{longtable}}{{{alignments}}}",
    ]
    if table.caption or label:
        reference = rf"\label{{{label}}}" if label else ""
        lines.append(rf"\caption{{{_escape_latex(table.caption)}}}{reference} \\")
    lines += [*header, r"\endfirsthead", *header, r"\endhead", r"\bottomrule", r"\endfoot"]
    for index, (heading, rows) in enumerate(table.groups):
        if index:
            lines.append(r"\addlinespace")
        if heading:  # the asterisk forbids a page break below the heading
            lines.append(
                rf"\multicolumn{{{len(alignments)}}}{{l}}{{\textbf{{{_escape_latex(heading)}}}}} \\*"
            )
        lines += map(format_row, rows)
    lines.append(r"\end{longtable}")
    if table.notes:
        notes = " ".join(map(_escape_latex, table.notes))
        lines.append(rf"\vspace{{-\medskipamount}}\noindent\footnotesize {notes}\par\medskip")
    return "\n".join([*lines, r"\endgroup", ""])
