"""The result types of `sk.audit` and `sk.audit_script`."""

import math
from dataclasses import dataclass
from typing import Any

from simkit.data_checks.finding import Finding
from simkit.leakage.page import build_audit_page
from simkit.leakage.tracing.records import Location, TracedFinding, TracedScore, Verdict
from simkit.report.page import Page


class Gain(float):
    """The mean excess of a score over its baseline, in the metric's units.

    Positive means better, for a loss too.

    Attributes
    ----------
    lower, upper : float
        A confidence interval of at least 96%, corrected for early stopping. It is infinite below six reruns.
    """

    lower: float
    upper: float

    def __new__(cls, value: float, lower: float = -math.inf, upper: float = math.inf) -> Gain:
        gain = super().__new__(cls, value)
        gain.lower, gain.upper = float(lower), float(upper)
        return gain

    @property
    def interval(self) -> tuple[float, float]:
        return self.lower, self.upper


@dataclass(frozen=True)
class Rerun:
    """The calls under one null model.

    Attributes
    ----------
    null : str
        A description of the random labels.
    calls, failed : int
        The number of calls, and of those that returned no score.
    score, baseline : float or None
        The mean reported score, and the best expected score without a leak.
    gain : Gain or None
        The excess of `score` over `baseline`.
    noise : float or None
        The standard deviation of one call's excess.
    """

    null: str
    calls: int
    failed: int
    score: float | None = None
    baseline: float | None = None
    gain: Gain | None = None
    noise: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "null": self.null,
            "calls": self.calls,
            "failed": self.failed,
            "score": self.score,
            "baseline": self.baseline,
            "noise": self.noise,
            **_serialize_gain("gain", self.gain),
        }


def _serialize_gain(key: str, gain: Gain | None) -> dict[str, Any]:
    value, interval = (None, None) if gain is None else (float(gain), gain.interval)
    return {key: value, f"{key}_interval": interval}


@dataclass(frozen=True, kw_only=True)
class LocatedFinding(Finding):
    """A finding with the line that causes it.

    Attributes
    ----------
    file, line, cell
        In a notebook, `cell` counts all cells from 1, and `line` is within the cell.
    effect : float or None
        By how much correcting the score's findings of this severity lowers it, if that was measured.
    """

    file: str
    line: int
    cell: int | None
    effect: float | None

    @classmethod
    def from_traced(cls, finding: TracedFinding) -> LocatedFinding:
        location = finding.location
        return cls(
            finding.kind,
            finding.title,
            finding.evidence,
            finding.remedy,
            severity=finding.severity,
            file=location.file,
            line=location.line,
            cell=location.cell,
            effect=finding.effect,
        )

    @property
    def location(self) -> Location:
        return Location(self.file, self.line, self.cell)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), **self.location.to_dict(), "effect": self.effect}


@dataclass(frozen=True, repr=False)
class Audit:
    """The result of `sk.audit` or `sk.audit_script`.

    Print it, show it in a notebook, or write it with `sk.report(result, path)`.

    Attributes
    ----------
    verdict : "leak", "none found" or "inconclusive"
        "none found" means that the tests ran, and that no finding voids the score.
    leaks : bool
        Whether the verdict is "leak". Use `assert_no_leak` to fail on an inconclusive audit too.
    findings : tuple of Finding
        Each has a `kind`, a `severity`, a `title`, its `evidence` and a `remedy`. Those that tracing found
        also have a `file`, a `line` and a `cell`.
    scores : tuple of TracedScore
        Each score that the code computes: its `metric` and `line`, and its `reported` and `corrected` value.
    not_checked : tuple of str
        What the verdict does not cover.
    metric, score : str, float
        What the procedure reported on the real labels.
    null_gain : float
        The mean excess of the score over the baseline on random labels, with the confidence bounds `.lower`
        and `.upper`. The baseline is the best expected score without a leak. The optimism of `score` can be
        smaller or larger. None if no rerun returned a score.
    detectable_gain : float
        The smallest `null_gain` that this audit had 95% power to detect.
    calls : int
        The number of runs of the script, or of calls of the procedure apart from tracing.
    reruns : tuple of Rerun
        The score, baseline and excess under each null model.
    notes : tuple of str
        What was excluded or assumed in reading a file.
    """

    verdict: Verdict
    findings: tuple[Finding, ...]
    not_checked: tuple[str, ...]
    metric: str | None = None
    score: float | None = None
    null_gain: Gain | None = None
    detectable_gain: float | None = None
    calls: int = 0
    reruns: tuple[Rerun, ...] = ()
    notes: tuple[str, ...] = ()
    scores: tuple[TracedScore, ...] = ()

    @property
    def leaks(self) -> bool:
        return self.verdict == "leak"

    def assert_no_leak(self, *, strict: bool = False) -> None:
        """Fail a test unless the verdict is "none found".

        Parameters
        ----------
        strict : bool
            Also fail on warnings.

        Raises
        ------
        AssertionError
            If the verdict is "leak" or "inconclusive". The message is the report, with the findings.
        """
        __tracebackhide__ = True  # pytest then shows the caller's line
        if self.verdict != "none found":
            raise AssertionError(f"The audit's verdict is {self.verdict!r}, not 'none found'.\n\n{self}")
        if strict and self.findings:
            raise AssertionError(f"The audit has warnings, and strict=True.\n\n{self}")

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `simkit audit --json` prints."""
        return {
            "verdict": self.verdict,
            "leaks": self.leaks,
            "findings": tuple(finding.to_dict() for finding in self.findings),
            "scores": tuple(score.to_dict() for score in self.scores),
            "not_checked": self.not_checked,
            "metric": self.metric,
            "score": self.score,
            **_serialize_gain("null_gain", self.null_gain),
            "detectable_gain": self.detectable_gain,
            "calls": self.calls,
            "reruns": tuple(rerun.to_dict() for rerun in self.reruns),
            "notes": self.notes,
        }

    def page(self) -> Page:
        """Return the report, for a terminal, a notebook or an HTML file."""
        return build_audit_page(self)

    def __repr__(self) -> str:
        return str(self.page())

    def __rich__(self) -> Any:
        return self.page().__rich__()

    def _repr_html_(self) -> str:
        return self.page()._repr_html_()
