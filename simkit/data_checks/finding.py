"""The result type of the data checks and of the leakage test."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Finding:
    """A leak that the reruns confirmed, or a warning.

    Attributes
    ----------
    kind : str
        A stable key for programs, such as "labels" or "duplicates".
    title, evidence, remedy : str
    columns : tuple of str
        The columns of X that it concerns.
    severity : "leak" or "warning"
    voids_score : bool
        Whether it is a warning about `columns` that rules out the verdict "none found".
    """

    kind: str
    title: str
    evidence: str
    remedy: str
    columns: tuple[str, ...] = ()
    severity: Literal["leak", "warning"] = "warning"
    voids_score: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "title": self.title,
            "evidence": self.evidence,
            "remedy": self.remedy,
            "columns": self.columns,
            "severity": self.severity,
            "voids_score": self.voids_score,
        }
