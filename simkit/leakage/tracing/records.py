"""The request for a traced audit, and its result. Uses only the standard library."""

import site
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

type Verdict = Literal["leak", "none found", "inconclusive"]
type FindingKind = Literal["test labels", "overlap", "choice", "groups", "time", "test features"]

DEFAULT_MAX_RERUNS = 50
DEFAULT_TIMEOUT_SECONDS = 600.0
PROGRESS_PREFIX = "simkit run: "
_LIBRARY_DIRECTORIES = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(site.__file__).parent),
    str(Path(__file__).parents[2]),
)


@cache
def is_library_file(path: str) -> bool:
    """Return whether `path` belongs to Python, to an installed package or to simkit."""
    if path.startswith("<frozen"):
        return True
    parents = Path(path).parents
    return "site-packages" in Path(path).parts or any(Path(root) in parents for root in _LIBRARY_DIRECTORIES)


@dataclass(frozen=True)
class Location:
    """A line of source code. In a notebook, `cell` counts all cells from 1 and `line` is within the cell."""

    file: str
    line: int
    cell: int | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"file": self.file, "line": self.line} | ({} if self.cell is None else {"cell": self.cell})

    def __str__(self) -> str:
        cell = "" if self.cell is None else f"cell {self.cell}:"
        return f"{Path(self.file).name}:{cell}{self.line}"


@dataclass(frozen=True)
class TracedFinding:
    """A leak or a warning. `effect` is the reported score minus the corrected score, if that was measured."""

    kind: FindingKind
    title: str
    evidence: str
    remedy: str
    location: Location
    effect: float | None = None

    @property
    def severity(self) -> Literal["leak", "warning"]:
        return "warning" if self.kind == "test features" else "leak"


@dataclass(frozen=True)
class TracedScore:
    """A score that the program computes. The folds scored on one line are one score, with their mean.

    Attributes
    ----------
    role : "test", "validation" or "training"
        Only test scores are audited. A validation score is followed by a test score on other rows.
    corrected : float or None
        The score without the leaks. It equals `reported` for a test score without findings.
    correction : str or None
        How `corrected` was obtained, or why it is missing.
    positive_label, is_weighted
        The metric's `pos_label`, and whether it received a `sample_weight`.
    """

    metric: str
    location: Location
    reported: float
    role: Literal["test", "validation", "training"]
    corrected: float | None = None
    correction: str | None = None
    positive_label: str | None = None
    is_weighted: bool = False

    @property
    def file(self) -> str:
        return self.location.file

    @property
    def line(self) -> int:
        return self.location.line

    @property
    def cell(self) -> int | None:
        return self.location.cell

    def to_dict(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            **self.location.to_dict(),
            "reported": self.reported,
            "corrected": self.corrected,
            "correction": self.correction,
            "role": self.role,
            "positive_label": self.positive_label,
            "is_weighted": self.is_weighted,
        }


@dataclass(frozen=True)
class TraceResult:
    """The outcome of a traced audit. `run_count` includes the first, unaltered run."""

    verdict: Verdict
    findings: tuple[TracedFinding, ...]
    scores: tuple[TracedScore, ...]
    not_checked: tuple[str, ...]
    run_count: int


@dataclass(frozen=True)
class Script:
    """A `.py` or `.ipynb` file, with its command-line arguments."""

    path: Path
    args: tuple[str, ...] = ()


@dataclass(frozen=True)
class FunctionCall:
    """A function `(X, y) -> score`.

    Attributes
    ----------
    payload : bytes
        The function, its positional and keyword arguments, and the functions that it refers to, pickled.
    sources : dict
        The source text of the files that define those functions.
    columns : dict
        The group and the time of each row.
    """

    payload: bytes
    location: Location
    sources: dict[str, str]
    columns: dict[str, Any]


@dataclass(frozen=True)
class TraceRequest:
    """What to audit. `groups` and `time` are column names; `timeout` is in seconds for each run.

    `seed` seeds the generators that the program leaves unseeded.
    """

    program: Script | FunctionCall
    groups: str | None
    time: str | None
    max_reruns: int
    timeout: float
    seed: int = 0
