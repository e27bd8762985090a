"""Convert sections to and from the records of report.json."""

from typing import Any

from simkit.report.sections import (
    Bullets,
    Claim,
    Command,
    Definitions,
    Figure,
    Heading,
    Lead,
    Link,
    Paragraph,
    Section,
    Table,
)

# The stored format: each section's `kind`, and its keys in the order of the constructor's arguments.
_SECTION_FORMATS: dict[str, tuple[type[Section], tuple[str, ...]]] = {
    "lead": (Lead, ("text", "tone")),
    "heading": (Heading, ("text",)),
    "paragraph": (Paragraph, ("text",)),
    "bullets": (Bullets, ("items",)),
    "definitions": (Definitions, ("items",)),
    "command": (Command, ("text",)),
    "claim": (Claim, ("text", "verdict", "measured", "published", "note", "tone")),
    "link": (Link, ("text", "path", "note")),
    "table": (Table, ("columns", "rows", "caption", "notes")),
    "figure": (Figure, ("svg", "caption", "alt", "name", "inches")),
}


def get_section_kind(section: Section) -> str:
    """Return the `kind` that identifies the class of `section` in report.json and in the HTML template."""
    return next(kind for kind, (cls, _) in _SECTION_FORMATS.items() if isinstance(section, cls))


def serialize_section(section: Section) -> dict[str, Any]:
    """Return the stored fields of `section`, without its `kind`."""
    _, keys = _SECTION_FORMATS[get_section_kind(section)]
    return {key: getattr(section, key) for key in keys}


def deserialize_section(record: dict[str, Any]) -> Section:
    """Construct a section from its `kind` and its stored fields."""
    cls, keys = _SECTION_FORMATS[record["kind"]]
    return cls(*(record[key] for key in keys))
