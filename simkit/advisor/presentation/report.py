"""Build the HTML report: what a paper needs to state, show and reproduce an evaluation."""

import platform
from importlib.metadata import version

import numpy as np

from simkit import __version__
from simkit.advisor.presentation.figures import build_figures
from simkit.advisor.presentation.methods import describe_methods
from simkit.advisor.presentation.number_formats import format_interval
from simkit.advisor.presentation.sections import (
    build_answer,
    build_estimator_table,
    build_ranking_sections,
    format_title,
    list_counts,
)
from simkit.advisor.result import Evaluation
from simkit.report.page import Page
from simkit.report.sections import Bullets, Command, Heading, Paragraph, Section, Table
from simkit.utils.formatting import format_list

_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "numba")
_MAX_LISTED_FEATURES = 200


def build_report(result: Evaluation, source: str = "", command: str = "") -> Page:
    """Build the page for a table from the file named `source`, which the shell `command` evaluated."""
    interval_figure, *diagnostic_figures = build_figures(result)
    sections = [*build_answer(result, bool(command)), interval_figure]
    sections += [Heading("Discrimination and calibration" if result.scorer.batch.n_classes else "Residuals")]
    sections += diagnostic_figures
    if result.calibration_records:
        sections.append(_build_calibration_table(result))
    sections += [Heading("Data"), *_build_data_sections(result)]
    sections += [Heading("Methods"), Paragraph(describe_methods(result))]
    if result.scorer.design.interval is not None:
        sections.append(Paragraph(result.scorer.design.interval_note))
    estimates, notes, skipped = result.risk.results
    footnotes = [f"{label}: {notes[label]}" for label in estimates if notes.get(label)]
    footnotes += [f"Not run, {label}: {reason}" for label, reason in skipped.items()]
    sections += [Heading("Other estimators"), build_estimator_table(result, footnotes)]
    sections += build_ranking_sections(result.ranking)
    versions = [f"simkit {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {version(name)}" for name in _LIBRARIES]
    sections += [Heading("Reproduce"), *[Command(command)] * bool(command)]
    sections.append(Paragraph(f"Seed {result.seed}; {', '.join(versions)}."))
    return Page(format_title(result, source), sections, "; ".join(list_counts(result)))


def _build_calibration_table(result: Evaluation) -> Table:
    records = result.calibration_records
    rows = [
        [c.learner, str(c.label), format_interval(c.slope), format_interval(c.intercept)] for c in records
    ]
    notes = [
        "A slope below 1 means that the probabilities are too extreme, and above 1 too moderate. An "
        "intercept above 0 means that they are too low on average."
    ]
    if any(np.isnan(record.slope.value) for record in records):
        notes.append(
            "n/a: the probabilities separate the classes, or are constant, so the slope is undefined."
        )
    columns = ["Learner", "Class", "Slope (ideally 1)", "Intercept (ideally 0)"]
    return Table(columns, rows, "Calibration, with 95% intervals", notes)


def _build_data_sections(result: Evaluation) -> list[Section]:
    batch, frame = result.scorer.batch, result.table.frame
    counts = {"Rows": batch.n, "Rows tested": len(result.scorer.rows)}
    if batch.groups is not None:
        counts["Groups"] = int(batch.groups.max()) + 1
    if batch.time is not None:
        counts["Time steps"] = int(batch.time.max()) + 1
    for index, label in enumerate([] if batch.classes is None else batch.classes.tolist()):
        name = "Events: rows" if label == result.positive_label else "Rows"
        counts[f"{name} of class {label!r}"] = int((batch.y == index).sum())
    counts["Rows with a missing feature"] = frame[result.features].isna().any(axis=1).sum()
    features = format_list(result.features, _MAX_LISTED_FEATURES)
    exclusions = [f"{name} ({reason})" for name, reason in result.excluded.items()]
    findings = [f"{item.title}. {item.evidence} {item.remedy}" for item in result.safeguards.findings]
    remarks = [*result.safeguards.actions, *findings] or [
        "The checks changed nothing, and raised no warning."
    ]
    return [
        Table(["Count", "Number"], [[name, int(count)] for name, count in counts.items()]),
        Paragraph(f"Features used ({len(result.features):,}): {features}."),
        Paragraph(f"Features excluded: {format_list(exclusions, _MAX_LISTED_FEATURES) or 'none'}."),
        *[Bullets(result.notes)] * bool(result.notes),
        Heading("Data checks"),
        Bullets(remarks),
    ]
