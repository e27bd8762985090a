"""The result of `evaluate_learners`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from simkit.advisor.applicable_estimators import EstimatorResults
from simkit.advisor.calibration import Calibration
from simkit.advisor.problems import FeatureTable
from simkit.advisor.safeguards import Safeguards
from simkit.advisor.scoring import Interval, Predictions, Scorer
from simkit.advisor.winner import Winner
from simkit.core.metrics import Metric
from simkit.report.page import Page

if TYPE_CHECKING:
    from simkit.advisor.ranking import EstimatorRanking


class Score(NamedTuple):
    """`baseline` is the score of the last value in a forecast, and otherwise `constant_baseline`."""

    learner: str
    metric: Metric
    interval: Interval
    baseline: float
    constant_baseline: float


class Difference(NamedTuple):
    """The score of learner `a` minus that of `b`."""

    metric: Metric
    a: str
    b: str
    interval: Interval


class Alternative(NamedTuple):
    """The first learner's first metric and risk under other splits, which answer another `question`."""

    label: str
    question: str
    score: Interval
    risk: float


class RiskEstimates(NamedTuple):
    """The first learner's risk under the loss: the main estimate with its interval, and all estimators'."""

    loss_name: str
    metric: Metric
    interval: Interval
    results: EstimatorResults
    max_fits: int


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate_learners`. Print it for a summary.

    Its tables are the data frames `scores`, `differences`, `calibration` and `predictions`. A bound is NaN if
    no interval applies, and infinite if the errors are too heavy-tailed for it.

    Attributes
    ----------
    question : str
        What the scores are for: "new rows", "new groups", "new periods" or "new groups in new periods".
    features : list of str
        The columns that the learners used.
    excluded : dict of str to str
        The reason for each column that the data checks excluded.
    positive_label : object or None
    notes : list of str
    """

    target_name: str
    descriptions: dict[str, str]
    named_labels: list[str]
    metrics: list[Metric]
    positive_label: Any
    seed: int
    table: FeatureTable
    safeguards: Safeguards
    scorer: Scorer
    row_labels: dict[str, Any]
    out_of_fold: dict[str, Predictions]
    score_records: list[Score]
    difference_records: list[Difference]
    winner: Winner | None
    calibration_records: list[Calibration]
    alternatives: list[Alternative]
    risk: RiskEstimates
    ranking: EstimatorRanking | None
    notes: list[str]

    @property
    def question(self) -> str:
        return self.scorer.design.question

    @property
    def features(self) -> list[str]:
        return self.table.used_names

    @property
    def excluded(self) -> dict[str, str]:
        return self.safeguards.excluded

    @property
    def scores(self) -> pd.DataFrame:
        """One row for each learner and metric: its `value`, the 95% bounds, and the baselines' scores."""
        rows = [
            (s.learner, s.metric.name, *s.interval, s.baseline, s.constant_baseline)
            for s in self.score_records
        ]
        return pd.DataFrame(
            rows, columns=["learner", "metric", *Interval._fields, "baseline", "constant_baseline"]
        )

    @property
    def differences(self) -> pd.DataFrame:
        """One row for each metric and pair of learners: the `value` of `a` minus that of `b`, with bounds."""
        rows = [(d.metric.name, d.a, d.b, *d.interval) for d in self.difference_records]
        return pd.DataFrame(rows, columns=["metric", "a", "b", *Interval._fields])

    @property
    def calibration(self) -> pd.DataFrame:
        """The calibration intercept (ideally 0) and slope (ideally 1) of each learner, with bounds."""
        columns = [
            f"{name}{suffix}" for name in ("intercept", "slope") for suffix in ("", "_lower", "_upper")
        ]
        rows = [(c.learner, c.label, *c.intercept, *c.slope) for c in self.calibration_records]
        return pd.DataFrame(rows, columns=["learner", "label", *columns])

    @property
    def predictions(self) -> pd.DataFrame:
        """The out-of-fold predictions of the tested rows, under the index of X."""
        rows, batch = self.scorer.rows, self.scorer.batch
        columns = {"fold": next(iter(self.out_of_fold.values())).main.folds + 1}
        columns |= {name: np.asarray(values)[rows] for name, values in self.row_labels.items()}
        columns["observed"] = batch.labels(self.scorer.y)
        for learner, (main, _) in self.out_of_fold.items():
            if batch.classes is None:
                columns[f"{learner} predicted"] = main.predictions["value"]
                continue
            columns[f"{learner} predicted"] = batch.classes[main.predictions["label"].argmax(1)]
            if (probabilities := main.predictions.get("probability")) is not None:
                columns |= {
                    f"{learner} P({label})": probabilities[:, j] for j, label in enumerate(batch.classes)
                }
        return pd.DataFrame(columns, self.table.frame.index[rows])

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `simkit estimate --json` prints."""
        from simkit.advisor.presentation.serialization import serialize_evaluation

        return serialize_evaluation(self)

    def write_report(self, path: str | os.PathLike[str]) -> Path:
        """Write an HTML report, with figures and a methods paragraph.

        Parameters
        ----------
        path : path-like
            The file to create or replace.

        Returns
        -------
        Path
        """
        from simkit.advisor.presentation.report import build_report

        return build_report(self).write(path)

    def _build_summary(self) -> Page:
        from simkit.advisor.presentation.summary import build_summary

        return build_summary(self)

    def __repr__(self) -> str:
        return str(self._build_summary())

    def _repr_html_(self) -> str:
        return self._build_summary()._repr_html_()
