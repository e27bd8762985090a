"""Fit each split once, and collect every type of prediction that the metrics need."""

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass

import numpy as np

from simkit.adapters.base import Predictor, RefitLearner, RowSubset
from simkit.advisor.cost_model import estimate_fit_seconds
from simkit.core.learner import Request
from simkit.core.losses import PredictionType
from simkit.core.metrics import expand_class_axis
from simkit.core.splits import Splits
from simkit.estimators.base import Problem
from simkit.estimators.cross_validation import Resampling
from simkit.estimators.tuning import Tuned
from simkit.exceptions import DataError, UserCodeError
from simkit.execution.progress import ProgressBar

_SECONDS_PER_PROGRESS_UPDATE = 0.5


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """The held-out predictions of the m rows that were tested.

    Attributes
    ----------
    rows, folds : int ndarray of shape (m,)
        The ascending row indices, and the index of the split that tested each.
    predictions : dict of str to ndarray
        By prediction type: (m,) in regression, and (m, classes) in classification.
    final_rates : ndarray of shape (classes,), optional
        The fraction of all rows that the model fitted to all rows assigns to each class.
    """

    rows: np.ndarray
    folds: np.ndarray
    predictions: dict[PredictionType, np.ndarray]
    final_rates: np.ndarray | None = None


def predict_out_of_fold(
    problem: Problem, resampling: Resampling, needs: Collection[PredictionType], progress: ProgressBar
) -> OutOfFold:
    """Fit the splits of `resampling`, which must test each row of the one dataset at most once."""
    batch = problem.batch
    outputs = {need: _choose_output(problem, need) for need in needs}
    chunk_size = max(1, int(_SECONDS_PER_PROGRESS_UPDATE / estimate_fit_seconds(problem)))
    fold_rows, fold_predictions = [], []
    for splits in resampling.splits(batch):
        for chunk in splits.chunks(1, budget=chunk_size):
            fold_rows += [test[test >= 0] for test in chunk.test[0]]
            fold_predictions += _predict_splits(problem, chunk, set(outputs.values()))
            progress.add_completed(len(chunk))
    if not fold_rows:
        raise DataError(f"{resampling} finds no rows that it can predict from earlier rows of other groups.")
    rows = np.concatenate(fold_rows)
    order = rows.argsort()
    folds = np.repeat(np.arange(len(fold_rows)), list(map(len, fold_rows)))
    predictions = {}
    for need, output in outputs.items():
        values = np.concatenate([fold[output] for fold in fold_predictions])[order]
        if np.isnan(values).any():
            raise UserCodeError(f"The learner {problem.label} predicted NaN for held-out rows.")
        predictions[need] = expand_class_axis(values, batch.n_classes)
    return OutOfFold(rows[order], folds[order], predictions)


def compute_final_rates(problem: Problem) -> np.ndarray:
    """Fit all rows, and return the fraction of them that the model assigns to each class."""
    batch, output = problem.batch, _choose_output(problem, "label")
    predictions = _predict_splits(problem, Splits.whole(batch), {output})[0][output]
    labels = expand_class_axis(predictions, batch.n_classes).argmax(1)
    return np.bincount(labels, minlength=batch.n_classes) / batch.n


def _choose_output(problem: Problem, need: PredictionType) -> PredictionType:
    """Prefer probabilities, from which the other types follow. A user's model may have its own threshold."""
    model = problem.learner.learner if isinstance(problem.learner, Tuned) else problem.learner
    has_own_labels = need == "label" and isinstance(model, RefitLearner)
    if problem.batch.n_classes and problem.learner.traits.probabilities and not has_own_labels:
        return "probability"
    return need


def _predict_splits(
    problem: Problem, splits: Splits, outputs: set[PredictionType]
) -> list[dict[PredictionType, np.ndarray]]:
    batch, learner = problem.batch, problem.learner
    if isinstance(learner, RefitLearner) and len(outputs) > 1:
        learner = _reuse_fits(learner)
    held_out = {
        output: learner.fit(batch, splits, Request(problem.loss, output=output)).held_out[0, :, :, 0]
        for output in outputs
    }
    return [
        {output: values[index, test >= 0] for output, values in held_out.items()}
        for index, test in enumerate(splits.test[0])
    ]


def _reuse_fits(learner: RefitLearner) -> RefitLearner:
    """Return a copy of `learner` that keeps its fitted models, so that all prediction types share one fit."""
    predictors: dict[int, Predictor] = {}

    def fit_once(training_set: RowSubset, candidate: int, contaminated: bool) -> Predictor:
        if training_set.key not in predictors:
            predictors[training_set.key] = learner.fit_candidate(training_set, candidate, contaminated)
        return predictors[training_set.key]

    reusing_learner = copy(learner)
    vars(reusing_learner)["fit_candidate"] = fit_once
    return reusing_learner
