"""`Claim`: a statement with a statistical test on a `Measure`, and the `Verdict` of that test."""

import math
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from simkit.cube.accessors import locate_cell
from simkit.exceptions import SettingError
from simkit.study.measures import UNRELIABILITY_REASONS, Measure, convert_to_measure
from simkit.utils.formatting import format_with_error
from simkit.utils.validation import validate_choice

Outcome = Literal["holds", "fails", "undecided"]

_MISCONCEPTION_LABELS = {"holds": "holds here", "fails": "refuted", "undecided": "undecided"}

_MIN_DECISIVE_MARGIN = 3.0
"""The distance from a limit, in standard errors, at which a value counts as being on one side of it."""


class _CellStatus(IntEnum):
    """The position of one cell relative to a claim's limits, from the least favorable to the most."""

    OUTSIDE = 0
    UNRELIABLE = 1
    BORDERLINE = 2
    INSIDE = 3


@dataclass(frozen=True)
class Verdict:
    """The result of testing a claim.

    For a claim about several cells, `value`, `mcse`, `margin` and `where` describe the cell that decides the
    outcome, and `measured` describes them all.

    Attributes
    ----------
    claim, quantity, published, takeaway, correction : str
        As given to `Claim`.
    outcome, expected : {"holds", "fails", "undecided"}
        The actual outcome, and the claim's `expect`.
    value, mcse : float
        The measured value and its Monte Carlo standard error.
    test : str
        The limits, as text.
    margin : float
        The distance to the nearer limit in standard errors: positive inside the limits, negative outside.
    where : str
        The labels of the cell, if there are several cells.
    reason : str
        Why the outcome is "undecided"; otherwise "".
    values : str
        The measured value as text or, if there are several cells, the lowest and the highest.
    cell_counts : str
        How many cells pass the test, as text, if there are several.
    """

    claim: str
    outcome: Outcome
    expected: str
    quantity: str
    value: float
    mcse: float
    test: str
    margin: float
    where: str
    reason: str
    published: str
    takeaway: str = ""
    correction: str = ""
    values: str = ""
    cell_counts: str = ""

    @property
    def as_expected(self) -> bool:
        """Whether `outcome` equals `expected`."""
        return self.outcome == self.expected

    @property
    def is_misconception(self) -> bool:
        """Whether the claim is expected to fail."""
        return self.expected == "fails"

    @property
    def label(self) -> str:
        """The outcome as reports show it. A misconception is "refuted", "holds here" or "undecided"."""
        return _MISCONCEPTION_LABELS[self.outcome] if self.is_misconception else self.outcome

    @property
    def statement(self) -> str:
        """The claim as reports show it. A misconception is quoted and, if refuted, corrected."""
        if not self.is_misconception:
            return self.claim
        if self.outcome == "holds":
            return f"Usually a misconception, but true with these settings: “{self.claim}”"
        return f"Misconception: “{self.claim}” {self.correction if self.as_expected else ''}".strip()

    @property
    def measured(self) -> str:
        """The values and the test as text, as in `bias 0.002 ± 0.001; test: within 0.01 of 0`."""
        test = f"{self.test} ({self.cell_counts})" if self.cell_counts else self.test
        return f"{self.quantity} {self.values}; test: {test}".strip()

    def to_dict(self) -> dict[str, Any]:
        """Convert to an entry of `claims` in `simkit run --json`."""
        return {
            "claim": self.claim,
            "outcome": self.outcome,
            "expected": self.expected,
            "quantity": self.quantity,
            "value": self.value,
            "mcse": self.mcse,
            "test": self.test,
            "margin": self.margin,
            "where": self.where,
            "reason": self.reason,
            "published": self.published,
            "measured": self.measured,
        }


@dataclass(frozen=True, eq=False)
class Claim:
    """A statement that holds if `measured` is inside the limits by three standard errors in every cell.

    It fails if any cell is outside the limits by three standard errors. Otherwise it is undecided, as it
    is if a standard error is unreliable or `measured` is empty.

    Parameters
    ----------
    sentence : str
        The statement, as the report shows it.
    measured : Measure, number or DataArray
        A number or a DataArray is treated as exact.
    quantity : str
        A short name for `measured`.
    above, below : float, optional
        The lower limit, the upper limit, or both.
    near, within : float, optional
        An equivalence test: the limits are `near - within` and `near + within`.
    expect : {"holds", "fails"}
        The expected outcome at the study's default settings. "fails" marks a misconception, and reports
        present it as one.
    published : str
        A published value and its source. It is shown only at the study's default settings.
    takeaway : str
        A conclusion in plain words. It opens the report if the claim has its expected outcome; otherwise the
        report opens with the actual outcome.
    correction : str
        For a misconception: what is true instead. It is shown only if the misconception is refuted.

    Examples
    --------
    >>> from simkit import Measure
    >>> Claim("It is unbiased.", Measure(0.002, 0.001), "bias", near=0, within=0.01).outcome
    'holds'
    >>> Claim("It is unbiased.", Measure(0.002, 0.1), "bias", near=0, within=0.01).outcome
    'undecided'
    """

    sentence: str
    measured: Any
    quantity: str = ""
    _: KW_ONLY
    above: float | None = None
    below: float | None = None
    near: float | None = None
    within: float | None = None
    expect: str = "holds"
    published: str = ""
    takeaway: str = ""
    correction: str = ""

    def __post_init__(self) -> None:
        validate_choice("expected outcome", self.expect, ["holds", "fails"])
        has_limits = self.above is not None or self.below is not None
        if (self.near is None) != (self.within is None) or has_limits == (self.near is not None):
            raise SettingError(f"The claim {self.sentence!r} needs above or below, or else near and within.")

    @property
    def limits(self) -> tuple[float, float]:
        """The lower and the upper limit; a missing one is infinite."""
        if self.near is not None and self.within is not None:
            return self.near - self.within, self.near + self.within
        return -math.inf if self.above is None else self.above, math.inf if self.below is None else self.below

    @property
    def outcome(self) -> Outcome:
        """The outcome of the test: "holds", "fails" or "undecided"."""
        return self.verdict.outcome

    def _format_test(self) -> str:
        if self.near is not None:
            return f"within {self.within:.3g} of {self.near:.4g}"
        sides = {"above": self.above, "below": self.below}
        return " and ".join(f"{side} {limit:.4g}" for side, limit in sides.items() if limit is not None)

    @cached_property
    def verdict(self) -> Verdict:
        """The outcome, with the measured values."""
        measured = convert_to_measure(self.measured)
        make_verdict = partial(
            Verdict,
            claim=self.sentence,
            expected=self.expect,
            quantity=self.quantity,
            test=self._format_test(),
            published=str(self.published),
            takeaway=self.takeaway,
            correction=self.correction,
        )
        if not measured.value.size:
            reason = "these settings leave nothing to compare"
            return make_verdict(
                outcome="undecided",
                value=math.nan,
                mcse=math.nan,
                margin=math.nan,
                where="",
                reason=reason,
                values="n/a",
            )
        values, mcse, reason_codes = (
            array.values.ravel() for array in (measured.value, measured.mcse, measured.doubt)
        )
        lower, upper = self.limits
        with np.errstate(all="ignore"):
            distances = np.minimum(values - lower, upper - values)  # to the nearer limit; negative outside
            margins = np.where(distances == 0, 0, distances / mcse)
        is_reliable = (reason_codes == 0) & np.isfinite(values) & np.isfinite(mcse)
        statuses = np.select(
            [~is_reliable, margins <= -_MIN_DECISIVE_MARGIN, margins < _MIN_DECISIVE_MARGIN],
            [_CellStatus.UNRELIABLE, _CellStatus.OUTSIDE, _CellStatus.BORDERLINE],
            _CellStatus.INSIDE,
        )
        worst = int(np.lexsort((distances, margins, statuses))[0])
        outcome: Outcome
        match statuses[worst]:
            case _CellStatus.OUTSIDE:
                outcome, reason = "fails", ""
            case _CellStatus.UNRELIABLE:
                outcome = "undecided"
                reason = UNRELIABILITY_REASONS[int(reason_codes[worst])] or "it has no finite value"
            case _CellStatus.BORDERLINE:
                outcome, reason = "undecided", "too close to call"
            case _:
                outcome, reason = "holds", ""
        _, cell_label = locate_cell(measured.value, worst)
        return make_verdict(
            outcome=outcome,
            value=float(values[worst]),
            mcse=float(mcse[worst]),
            margin=float(margins[worst]),
            where=f"{cell_label}; worst of {values.size}" if cell_label else "",
            reason=reason,
            values=_format_value_range(measured),
            cell_counts=_format_cell_counts(statuses),
        )


def _format_value_range(measured: Measure) -> str:
    """Format the lowest and the highest value with their cells, since one cell misrepresents the others."""
    values, mcse = measured.value.values.ravel(), measured.mcse.values.ravel()
    indices = [0] if np.isnan(values).all() else [int(np.nanargmin(values)), int(np.nanargmax(values))]
    if indices[0] == indices[-1]:
        return format_with_error(values[indices[0]], mcse[indices[0]])
    low, high = (
        f"{format_with_error(values[i], mcse[i])} ({locate_cell(measured.value, i)[1]})" for i in indices
    )
    return f"from {low} to {high}"


def _format_cell_counts(statuses: np.ndarray) -> str:
    if statuses.size == 1:
        return ""
    passed_count, failed_count = (
        int((statuses == status).sum()) for status in (_CellStatus.INSIDE, _CellStatus.OUTSIDE)
    )
    counts = {"met": passed_count, "not met": failed_count}
    counts["undecided"] = statuses.size - passed_count - failed_count
    clauses = [f"{name} in {count}" for name, count in counts.items() if count]
    return f"{', '.join(clauses)} of {statuses.size} cases"
