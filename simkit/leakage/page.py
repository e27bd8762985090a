"""Build the report page of an audit, and format its numbers."""

import math
from typing import TYPE_CHECKING

from simkit.leakage.tracing.records import TracedScore
from simkit.report.page import Page
from simkit.report.sections import Bullets, Claim, Heading, Lead, Section, Table
from simkit.utils.formatting import format_count, format_list, format_number

if TYPE_CHECKING:
    from simkit.leakage.result import Audit, Gain

_SCORE_DIGITS = 3
_MAX_SCORE_ROWS = 30
_ROUNDING_TOLERANCE = 1e-15  # a smaller difference of scores is shown as 0


def format_score(value: float | None) -> str:
    if value is None:
        return "n/a"
    return format_number(0 if abs(value) < _ROUNDING_TOLERANCE else value, _SCORE_DIGITS)


def format_gain(gain: Gain | None) -> str:
    """Format `gain`, with its confidence interval if that is finite."""
    if gain is None or not math.isfinite(gain.lower):
        return format_score(gain)
    return f"{format_score(gain)} ({format_score(gain.lower)} to {format_score(gain.upper)})"


def build_audit_page(audit: Audit) -> Page:
    """Build the report: the verdict, the findings, the scores, the reruns, and what was not checked."""
    is_clean = audit.verdict == "none found" and not audit.findings
    sections: list[Section] = [
        Lead(_format_summary(audit), "bad" if audit.leaks else "good" if is_clean else "unsure")
    ]
    sections += [
        Claim(
            f"{finding.location}  {finding.title}." if hasattr(finding, "location") else f"{finding.title}.",
            finding.severity,
            finding.evidence,
            note=f"Remedy: {finding.remedy}",
            tone="bad" if finding.severity == "leak" else "unsure",
        )
        for finding in sorted(audit.findings, key=lambda item: (item.severity, not hasattr(item, "location")))
    ]
    if audit.scores:
        sections.append(_build_score_table(audit))
    if audit.reruns:
        sections.append(_build_rerun_table(audit))
    for heading, items in (("Reading the file", audit.notes), ("Not checked", audit.not_checked)):
        if items:
            sections += [Heading(heading), Bullets(items)]
    return Page("Validation audit", sections)


def _format_script_summary(audit: Audit) -> str:
    summary = f"Verdict: {audit.verdict}."
    if audit.verdict == "inconclusive":
        return f"{summary} Not checked: {audit.not_checked[0]}"
    if audit.findings and not audit.leaks:
        summary += f" {format_count(len(audit.findings), 'warning')}."
    return summary + _format_correction(audit)


def _format_correction(audit: Audit) -> str:
    """Describe the last score that was corrected, if there is one."""
    scores = [score for score in audit.scores if score.correction and score.corrected is not None]
    if not scores:
        return ""
    score = scores[-1]
    reported, corrected = format_score(score.reported), format_score(score.corrected)
    return f" At {score.location}, {score.metric}: reported {reported}, corrected {corrected}."


def _format_metric(score: TracedScore) -> str:
    details = [] if score.positive_label is None else [f"positive label {score.positive_label}"]
    details += ["weighted"] if score.is_weighted else []
    return f"{score.metric} ({', '.join(details)})" if details else score.metric


def _build_score_table(audit: Audit) -> Table:
    scores = audit.scores
    if len(scores) > _MAX_SCORE_ROWS:
        scores = tuple(score for score in scores if score.role == "test")[-_MAX_SCORE_ROWS:]
    rows = [
        [
            str(score.location),
            _format_metric(score),
            score.role,
            format_score(score.reported),
            format_score(score.corrected),
        ]
        for score in scores
    ]
    notes = dict.fromkeys(f"{score.location}: {score.correction}." for score in scores if score.correction)
    caption = (
        "Scores"
        if scores is audit.scores
        else f"Scores ({len(scores)} of {len(audit.scores)}; the JSON has all)"
    )
    return Table(["Line", "Metric", "Rows", "Reported", "Corrected"], rows, caption, list(notes))


def _format_summary(audit: Audit) -> str:
    if audit.metric is None and audit.calls:
        return _format_script_summary(audit)
    if audit.metric is None:
        warning_count = format_count(len(audit.findings), "warning") if audit.findings else "No warnings"
        return f"{warning_count} about the data. Without a procedure to rerun, the verdict is inconclusive."
    summary = f"Verdict: {audit.verdict}. The procedure reports {audit.metric} {format_score(audit.score)}."
    voiding_names = [repr(name) for item in audit.findings if item.voids_score for name in item.columns]
    if voiding_names and not audit.leaks:
        summary += (
            f" That score is void unless {format_list(voiding_names)} is a valid feature. If so, "
            "set allow_columns (--allow-column)."
        )
    if audit.leaks and (correction := _format_correction(audit)):
        return summary + correction  # readers would mistake the excess for the size of the correction
    if audit.null_gain is not None:
        summary += (
            " On random labels, its excess over the baseline (the best expected score without a leak) is "
            f"{format_gain(audit.null_gain)}."
        )
    if audit.detectable_gain is not None:
        summary += f" The audit has 95% power to detect an excess of {format_score(audit.detectable_gain)}."
    return summary


def _build_rerun_table(audit: Audit) -> Table:
    rows = [
        [
            rerun.null,
            rerun.calls,
            format_score(rerun.score),
            format_score(rerun.baseline),
            format_gain(rerun.gain),
        ]
        for rerun in audit.reruns
    ]
    return Table(
        ["Labels", "Calls", "Score", "Baseline", "Excess"], rows, f"Reruns ({audit.calls} calls in all)"
    )
