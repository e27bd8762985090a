"""`StudyResult`: the Datasets of a study's run, and the verdicts and report that are computed from them."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import xarray as xr

from simkit.report.builders.provenance import build_reproduction_sections, format_run_warnings
from simkit.report.page import Page
from simkit.report.sections import Definitions, Figure, Heading, Lead, Paragraph, Section, Table
from simkit.report.serialization import serialize_section
from simkit.report.table_api import build_main_table
from simkit.study.base import COMMON_SETTINGS, Study
from simkit.study.claims import Outcome, Verdict
from simkit.study.glossary import get_definitions
from simkit.study.measure_table import build_measure_table
from simkit.study.presentation import (
    build_claim_section,
    format_outcome_counts,
    format_takeaway,
    truncate_table,
)
from simkit.study.settings import format_setting
from simkit.utils.formatting import format_count, format_list

_COMMON_TERMS = ("replicate", "Monte Carlo standard error")
# The singular and the plural.
_VERBS_BY_OUTCOME: dict[Outcome, tuple[str, str]] = {
    "holds": ("holds", "hold"),
    "fails": ("fails", "fail"),
    "undecided": ("is undecided", "are undecided"),
}


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult:
    """The result of `run_study`. It prints as a summary, and shows as its report in a notebook.

    Attributes
    ----------
    study : Study
        The study, with the settings of this run.
    data : dict of str to Dataset
        The stored Datasets, by name.
    output_directory : Path or None
    precision : float or None
    """

    study: Study
    data: dict[str, xr.Dataset]
    output_directory: Path | None
    precision: float | None

    @property
    def cube(self) -> xr.Dataset:
        """The Dataset named `cube`, or else the first."""
        return self.data["cube"] if "cube" in self.data else next(iter(self.data.values()))

    @cached_property
    def claims(self) -> list[Verdict]:
        """The verdict of each claim. Published values are kept only at the default settings."""
        verdicts = [claim.verdict for claim in self.study.claims(self.data)]
        has_default_settings = set(self.study.changed) <= set(COMMON_SETTINGS)
        return verdicts if has_default_settings else [replace(verdict, published="") for verdict in verdicts]

    @cached_property
    def takeaway(self) -> str:
        """The report's opening: the conclusions that the verdicts support, then the study's finding."""
        text = f"{format_takeaway(self.claims)} {self.study.finding(self.data)}".strip()
        return text or format_outcome_counts(self.claims)

    @cached_property
    def finding(self) -> str:
        """The study's finding, followed by the count of each outcome."""
        counts = Counter(verdict.outcome for verdict in self.claims)
        clauses = [
            f"{counts[key]} {verbs[counts[key] > 1]}"
            for key, verbs in _VERBS_BY_OUTCOME.items()
            if counts[key]
        ]
        count_sentence = (
            f"Of {format_count(len(self.claims), 'claim')}, {format_list(clauses)}." if clauses else ""
        )
        return f"{self.study.finding(self.data)} {count_sentence}".strip()

    @property
    def command(self) -> str:
        """The command that repeats this run; "" for a study that has no file of its own."""
        if not self.study.target:
            return ""
        arguments = ["simkit", "run", self.study.target]
        for name, value in self.study.changed.items():
            arguments += (
                [f"--{name}", str(value)]
                if name in COMMON_SETTINGS
                else ["--set", f"{name}={format_setting(value)}"]
            )
        if self.precision is not None:
            arguments += ["--precision", str(self.precision)]
        return shlex.join(arguments)

    @cached_property
    def tables(self) -> list[Table]:
        """The tables that `Study.tables` yields."""
        return [
            (build_measure_table if isinstance(source, dict) else build_main_table)(source, caption)
            for caption, source in self.study.tables(self.data)
        ]

    def table(self) -> Table:
        """Return the study's first table or, if it has none, a table of its claims."""
        rows = [[verdict.statement, verdict.label, verdict.measured] for verdict in self.claims]
        return self.tables[0] if self.tables else Table(["claim", "outcome", "measured"], rows)

    @cached_property
    def figures(self) -> list[Figure]:
        """The figures that `Study.figures` yields, rendered on first access."""
        from simkit.plot import together

        with together(*self.data.values(), wrong=self.study.wrong_way, right=self.study.right_way):
            return [
                Figure.of(axes, caption, name=f"{self.study.name}-{number}")
                for number, (caption, axes) in enumerate(self.study.figures(self.data), 1)
            ]

    def summary(self) -> Page:
        """Build one screen for a terminal: the takeaway, the first table and the claims."""
        verdicts = sorted(self.claims, key=lambda verdict: verdict.is_misconception)
        return Page(
            self.study.question,
            [
                *self._build_opening_sections(),
                *map(truncate_table, self.tables[:1]),
                *(build_claim_section(verdict, show_details=False) for verdict in verdicts),
            ],
        )

    def page(self) -> Page:
        """Build the full report."""
        definitions = get_definitions([*self.study.glossary_terms, *_COMMON_TERMS])
        sections_by_heading: dict[str, list[Any]] = {
            "The experiment": _split_paragraphs(self.study.setup()),
            "Why it happens": _split_paragraphs(self.study.explanation),
            "Terms": [Definitions(list(definitions.items()))],
            "Misconceptions": [build_claim_section(v) for v in self.claims if v.is_misconception],
            "Claims": [build_claim_section(v) for v in self.claims if not v.is_misconception],
            "More figures": self.figures[1:],
            "Tables": self.tables,
        }
        sections: list[Section] = [*self._build_opening_sections(), *self.figures[:1]]
        for heading, items in sections_by_heading.items():
            if items:
                sections += [Heading(heading), *items]
        settings = [
            [key, format_setting(self.study.settings[key]), declaration.help]
            for key, declaration in self.study.declared().items()
        ]
        sections += [Heading("Settings"), Table(["setting", "value", "meaning"], settings)]
        sections += build_reproduction_sections(self.cube, self.command)
        return Page(self.study.question, sections, f"simkit study: {self.study.name}")

    def save(self) -> Path:
        """Write the report to `output_directory`, and return the path of report.html."""
        assert self.output_directory is not None
        return self.page().save(self.output_directory)

    def to_dict(self) -> dict[str, Any]:
        """Convert to the output of `simkit run --json`, which has no figures or replicates."""
        return {
            "study": self.study.name,
            "question": self.study.question,
            "settings": self.study.settings,
            "command": self.command,
            "folder": self.output_directory and str(self.output_directory),
            "takeaway": self.takeaway,
            "finding": self.finding,
            "claims": [verdict.to_dict() for verdict in self.claims],
            "tables": [serialize_section(table) for table in self.tables],
        }

    def _build_opening_sections(self) -> list[Section]:
        run_warnings = dict.fromkeys(
            text for dataset in self.data.values() for text in format_run_warnings(dataset)
        )
        return [*([Lead(self.takeaway)] if self.takeaway else []), *map(Paragraph, run_warnings)]

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.page()._repr_html_()


def _split_paragraphs(text: str) -> list[Paragraph]:
    return [Paragraph(" ".join(block.split())) for block in re.split(r"\n\s*\n", text) if block.strip()]
