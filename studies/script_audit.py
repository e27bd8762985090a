"""How often does the audit of a script find its leak, its line and its corrected score?"""

import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from simkit_studies.audit_power import compute_pooled_rate
from simkit_studies.script_corpus import ScriptCase, load_cases
from simkit_studies.script_corpus.datasets import write_datasets

import simkit as sk

RATE_DESCRIPTIONS = {
    "found": "leaks found",
    "located": "leaks found at the right line",
    "exact": "corrected scores of library steps that equal the twin's",
    "false_alarm": "clean scripts with a finding",
    "inconclusive": "clean scripts that are inconclusive",
}
SCORE_NAMES = ["reported", "corrected", "twin", "clean_runs"]


def audit_case(case: ScriptCase, seed: int) -> dict[str, float]:
    """Audit the clean version of `case` and, if it has one, the leaky version."""
    options: dict[str, Any] = {"groups": case.options.get("groups"), "time": case.options.get("time")}
    with tempfile.TemporaryDirectory() as name, chdir(name):
        write_datasets(Path(name), seed)
        twin = sk.audit_script(case.write_files(Path(name), is_leaky=False)[0], progress=False, **options)
        row: dict[str, float] = {
            "false_alarm": bool(twin.findings),
            "inconclusive": twin.verdict == "inconclusive",
            "clean_runs": twin.calls,
        }
        if case.kind is None:
            return row
        path, expected_location = case.write_files(Path(name), is_leaky=True)
        leaky = sk.audit_script(path, progress=False, **options)
    findings = [finding.to_dict() for finding in leaky.findings if finding.kind == case.kind]
    locations = [(Path(finding["file"]).name, finding.get("cell"), finding["line"]) for finding in findings]
    score, twin_score = (
        [item for item in audit.scores if item.role == "test"][-1] for audit in (leaky, twin)
    )
    corrected = np.nan if score.corrected is None else score.corrected
    row |= {"found": bool(findings), "located": expected_location in locations}
    row |= {"reported": score.reported, "corrected": corrected, "twin": twin_score.reported}
    if "exact" in case.options:
        row["exact"] = abs(corrected - twin_score.reported) < 1e-9
    return row


class ScriptAudit(sk.Study):
    stride: int = sk.setting(15, "audit one in this many cases; 1 audits all", low=1)

    glossary_terms = ("audit", "leakage", "power", "false positive rate")
    explanation = """
        The audit runs a script and records which rows reach each step that learns from data. If a row that is
        later scored reaches such a step, the audit reports that line. Where it can, it repeats the step
        without those rows to compute a corrected score.

        Each leaky script here has a twin in which only the leak is removed, so the twin's score is what the
        corrected score should equal. By default only a sample of the scripts is audited, which supports only
        weak claims. Set stride=1 to audit them all.
    """

    def setup(self) -> str:
        return (
            f"One in {self.stride} cases of a corpus of small scripts is audited, on simulated data. A case "
            "is a leaky script with a twin that differs only by the leak, or a clean script that resembles "
            "a leak. The corpus is model-labelled."
        )

    def run(self) -> None:
        cases = [case for case in load_cases().values() if case.is_available]
        cases = sorted(cases, key=lambda case: case.kind is None)[:: self.stride]
        rows = [audit_case(case, self.seed) for case in cases]
        variables = {
            name: ("case", [float(row.get(name, np.nan)) for row in rows])
            for name in (*RATE_DESCRIPTIONS, *SCORE_NAMES)
        }
        self.store("cases", xr.Dataset(variables, {"case": [case.name for case in cases]}))

    def finding(self, data: sk.Data) -> str:
        counts = {
            name: f"{data['cases'][name].sum():.0f} of {data['cases'][name].count():d}"
            for name in RATE_DESCRIPTIONS
        }
        return (
            f"The audit found {counts['found']} leaks, {counts['located']} at the right line, and had a "
            f"finding for {counts['false_alarm']} clean scripts."
        )

    def claims(self, data: sk.Data) -> Iterator[sk.Claim]:
        # A sample of the cases can support only weaker bounds.
        located, false_alarm = (0.9, 0.05) if self.stride == 1 else (0.2, 0.8)
        rates = {
            name: compute_pooled_rate(data["cases"][name].dropna("case"))
            for name in ("located", "false_alarm")
        }
        yield sk.Claim(
            f"Over {located:.0%} of the leaks are found at their line.",
            rates["located"],
            "rate",
            above=located,
            takeaway="The audit can trace a leak to the line that causes it.",
        )
        yield sk.Claim(
            f"Under {false_alarm:.0%} of the clean scripts get a finding.",
            rates["false_alarm"],
            "rate",
            below=false_alarm,
        )

    def tables(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        table = data["cases"].to_dataframe()
        totals = table[list(RATE_DESCRIPTIONS)].agg(["sum", "count"]).T.astype(int)
        yield "Totals.", totals.rename(index=RATE_DESCRIPTIONS, columns={"sum": "scripts", "count": "of"})
        yield "Each case.", table[["located", "false_alarm", *SCORE_NAMES]].round(3)

    def figures(self, data: sk.Data) -> Iterator[tuple[str, Any]]:
        cases = data["cases"].where(abs(data["cases"].twin) <= 1)
        axes = sk.plot.panels()
        axes.scatter(cases.twin, cases.reported, color=sk.plot.WRONG, marker="x", label="Reported")
        axes.scatter(cases.twin, cases.corrected, color=sk.plot.RIGHT, label="Corrected")
        axes.axline((0.5, 0.5), slope=1, linestyle=":", color=sk.plot.GUIDE)
        axes.set(xlabel="Score of the clean twin", ylabel="Score of the leaky script")
        sk.plot.legend(axes)
        yield (
            "The reported and the corrected score of each leaky script whose twin scores between -1 and 1. "
            "A point on the dotted line equals the score without the leak.",
            axes,
        )
