"""The folds of an evaluation: sets of test rows, each with the fits that predicted them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simkit.leakage.tracing.events import Evaluation, Fit, Key, Prediction, RowIds, Trace


def is_in(row_ids: RowIds | None, other: RowIds | None) -> NDArray[np.bool_]:
    """Return which of `row_ids` are in `other`. None stands for unknown rows."""
    if row_ids is None or other is None:
        return np.zeros(0 if row_ids is None else len(row_ids), dtype=bool)
    return pd.Index(row_ids).isin(other)


def hash_row_set(row_ids: RowIds | None) -> int:
    return 0 if row_ids is None else int(pd.util.hash_array(row_ids).sum())


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows at `positions` of an evaluation. Out-of-fold predictions have several folds."""

    evaluation: Evaluation
    positions: NDArray[np.intp]
    row_ids: RowIds
    predictions: list[Prediction]

    @property
    def fits(self) -> list[Fit]:
        return [prediction.fit for prediction in self.predictions if prediction.fit]

    @property
    def training_ids(self) -> RowIds:
        row_ids = [fit.features.row_ids for fit in self.fits if fit.features.row_ids is not None]
        return np.concat(row_ids) if row_ids else np.zeros(0, dtype=np.int64)

    @property
    def lineage(self) -> frozenset[Key]:
        inputs = [fit.features for fit in self.fits] + [item.features for item in self.predictions]
        return self.evaluation.lineage.union(*(model_input.lineage for model_input in inputs))

    def find_leaking_steps(self, trace: Trace, keys: frozenset[Key] | None = None) -> list[Fit]:
        """Return the fits among `keys`, by default all that computed the features, that saw test rows."""
        if keys is None:
            inputs = [fit.features for fit in self.fits] + [item.features for item in self.predictions]
            keys = frozenset().union(*(model_input.steps for model_input in inputs))
        keys -= {fit.key for fit in self.fits}
        steps = [fit for key, fit in trace.fits.items() if key in keys] if keys else []
        return [step for step in steps if is_in(self.row_ids, step.features.row_ids).any()]


@cache
def list_folds(evaluation: Evaluation) -> list[Fold]:
    row_ids = np.zeros(0, dtype=np.int64) if evaluation.row_ids is None else evaluation.row_ids
    by_rows: dict[int, list[Prediction]] = {}
    for prediction in evaluation.predictions:
        by_rows.setdefault(hash_row_set(prediction.features.row_ids), []).append(prediction)
    folds = []
    for predictions in by_rows.values():
        positions = np.flatnonzero(is_in(row_ids, predictions[0].features.row_ids))
        if len(positions):
            folds.append(Fold(evaluation, positions, row_ids[positions], predictions))
    if not folds and evaluation.predictions:  # the predictions were copied into a table with other IDs
        predicted_ids = evaluation.predictions[-1].features.row_ids
        row_ids = row_ids if predicted_ids is None else predicted_ids
    return folds or [
        Fold(evaluation, np.arange(len(evaluation.y_true)), row_ids, evaluation.predictions[-1:])
    ]


def find_fold(trace: Trace, fold: Fold) -> Fold | None:
    """Return the fold of another run that has the evaluation and the test rows of `fold`."""
    evaluation = next(item for item in trace.evaluations if item.key == fold.evaluation.key)
    return next((item for item in list_folds(evaluation) if np.array_equal(item.row_ids, fold.row_ids)), None)
