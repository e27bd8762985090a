"""Render sections as a self-contained HTML document, from the template page.html."""

import base64
from collections.abc import Sequence
from functools import cache
from html import escape
from pathlib import Path

import jinja2

from simkit.report.sections import Section
from simkit.report.serialization import get_section_kind
from simkit.utils.formatting import escape_control_characters


def render_document(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    """Render a document with its styles and figures inline, and all text escaped."""
    return _load_template().render(title=title, subtitle=subtitle, sections=sections)


def render_iframe(title: str, document: str) -> str:
    """Wrap `document` in a sandboxed iframe, which isolates its styles from those of a notebook."""
    attributes = 'sandbox style="width:100%;height:36rem;border:0;resize:vertical"'
    return f'<iframe title="{escape(title)}" {attributes} srcdoc="{escape(document)}"></iframe>'


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_control_characters(value) if isinstance(value, str) else value,
    )
    environment.filters["kind"] = get_section_kind
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    return environment.get_template("page.html")
