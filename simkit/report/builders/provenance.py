"""Describe how a result was computed, and which of its replicates are missing."""

from typing import Any

import xarray as xr

from simkit.cube import accessors
from simkit.cube.failures import format_failure
from simkit.report.sections import Command, Heading, Paragraph, Section, Table
from simkit.utils.formatting import format_list, truncate_text

_FUNCTION_BY_KIND = {
    "simulation": "simulate",
    "decomposition": "decompose",
    "estimate": "estimate",
    "comparison": "compare",
}
_DECOMPOSE_PARAMETERS = ("distribution", "learner", "n", "reps", "seed")
_MAX_ROWS_PER_SETTING = 24
_MAX_SETTING_LENGTH = 2000
_MAX_VERSIONS = 20
_MAX_FAILURES = 5
_MAX_FAILURE_LENGTH = 400


def build_reproduction_sections(result: xr.Dataset, command: str = "") -> list[Section]:
    """Build sections with `command`, or else the result's settings, and with the library versions."""
    sections: list[Section] = []
    if command:
        sections.append(Command(command))
    elif rows := _build_setting_rows(result):
        function_name = _FUNCTION_BY_KIND.get(accessors.get_kind(result), "simulate")
        sections.append(Table(["Setting", "Value"], rows, f"The settings of the call to sk.{function_name}."))
    if versions := accessors.read_json_attribute(result, "versions", {}):
        libraries = (f"{name} {version}" for name, version in versions.items())
        sections.append(Paragraph(f"Made with {format_list(libraries, _MAX_VERSIONS)}."))
    return [Heading("To reproduce"), *sections] if sections else []


def _build_setting_rows(result: xr.Dataset) -> list[list[str]]:
    settings = accessors.read_json_attribute(result, "settings", {})
    settings |= {
        name: result.attrs[name] for name in ("reps", "precision", "loss", "seed") if name in result.attrs
    }
    settings["true risk by"] = format_list(accessors.read_json_attribute(result, "risk_methods", []))
    if accessors.get_kind(result) == "decomposition":
        settings = {name: value for name, value in settings.items() if name in _DECOMPOSE_PARAMETERS}
    settings["run by"] = {
        record["learner"]: f"scikit-learn. {record['reason']}" if record["reason"] else "simkit's own solver"
        for record in accessors.read_json_attribute(result, "acceleration", [])
    }
    rows = []
    for name, value in settings.items():
        lines = _format_setting_lines(value)
        if len(lines) > _MAX_ROWS_PER_SETTING:
            lines[_MAX_ROWS_PER_SETTING:] = [f"and {len(lines) - _MAX_ROWS_PER_SETTING} more"]
        rows += [
            [name if index == 0 else "", truncate_text(line, _MAX_SETTING_LENGTH)]
            for index, line in enumerate(lines)
            if line
        ]
    return rows


def _format_setting_lines(value: object) -> list[str]:
    if isinstance(value, dict):
        return [str(call) if label == call else f"{label}: {call}" for label, call in value.items()]
    if isinstance(value, list):
        return value if all(isinstance(item, str) for item in value) else [", ".join(map(str, value))]
    return [str(value)]


def format_estimator_notes(result: xr.Dataset) -> list[str]:
    """Format the stored notes of the estimators that are in `result`. Equal notes are merged."""
    if "estimator" in result.coords:
        labels = set(map(str, accessors.get_labels(result, "estimator")))
    else:  # a contrast
        labels = {str(result.attrs[side]) for side in "ab" if side in result.attrs}
    labels_by_note: dict[str, list[str]] = {}
    for label, note in accessors.read_json_attribute(result, "notes", {}).items():
        if note and label in labels:
            labels_by_note.setdefault(note, []).append(label)
    return [f"{format_list(note_labels)}: {note}" for note, note_labels in labels_by_note.items()]


def format_run_warnings(result: xr.Dataset) -> list[str]:
    """Report an unfinished run, a `precision` that was not reached, and failed replicates."""
    sentences, attrs = [], result.attrs
    if not attrs.get("complete", 1):
        sentences.append(
            f"This run is unfinished: it has {attrs['reps']:,} of {attrs['reps_requested']:,} replicates."
        )
    elif not attrs.get("precision_reached", 1):
        sentences.append(
            f"The run stopped at {attrs['reps']:,} replicates, short of the precision {attrs['precision']:g}."
        )
    if "failed" in result and (max_failure_count := int(result.failed.max())):
        total = f" of {attrs['reps']:,}" if "reps" in attrs else ""
        sentences.append(
            f"Some replicates failed (up to {max_failure_count:,}{total} in a cell). "
            "The summaries are over the others, which may not be typical."
        )
    return sentences


def format_failure_causes(result: xr.Dataset) -> list[str]:
    """Format the most frequent failures, skipping those in cells that a selection has removed."""

    def is_selected(dim: str, label: Any) -> bool:
        if label is None or dim not in result.coords:
            return True
        return str(label) in map(str, accessors.get_labels(result, dim))

    failures = [
        failure
        for failure in accessors.read_json_attribute(result, "failures", [])
        if is_selected("estimator", failure["estimator"])
        and all(is_selected(dim, label) for dim, label in failure["where"].items())
    ]
    failures.sort(key=lambda failure: -failure["count"])
    lines = [
        truncate_text(format_failure(failure, result.attrs["reps"]), _MAX_FAILURE_LENGTH)
        for failure in failures[:_MAX_FAILURES]
    ]
    if omitted_count := len(failures) - len(lines):
        lines.append(f'attrs["failures"] has {omitted_count} more, and the tracebacks.')
    return lines
