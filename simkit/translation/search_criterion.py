"""Select a candidate as GridSearchCV does: the first with the best unweighted mean of its scores."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.losses import LOSSES
from simkit.core.splits import Splits
from simkit.estimators.adapters import Splitter
from simkit.estimators.base import Estimate, Estimator, Problem
from simkit.estimators.cross_validation import LeaveOneOut
from simkit.exceptions import SettingError
from simkit.translation.translated_learner import TranslatedLearner

LOSS_BY_SCORING = {
    "r2": "squared",
    "neg_mean_squared_error": "squared",
    "neg_root_mean_squared_error": "squared",
    "neg_mean_absolute_error": "absolute",
    "accuracy": "zero_one",
    "neg_log_loss": "log",
    "roc_auc": "auc",
}
_TIE_TOLERANCE = 1e-10  # relative to the magnitude of the best mean score
# With more rows, neighboring penalties tie routinely, but only because their fits are nearly identical.
_MAX_TIE_CHECK_ROWS = 10_000


@component
class SearchCriterion(Estimator):
    """0 for the candidate that scikit-learn selects and 1 for the others, or NaN if the choice is uncertain.

    `splitter` is a scikit-learn splitter, or None for the mean loss of leave-one-out over all rows.
    """

    splitter: Any
    scoring: str

    def check(self, problem: Problem) -> None:
        loss = LOSSES[LOSS_BY_SCORING[self.scoring]]
        if loss.needs == "value" and problem.learner.traits.task == "classification":
            raise SettingError(f"scoring={self.scoring!r} has no translation for a classifier.")
        if loss.needs != "value" and problem.learner.traits.task != "classification":
            raise SettingError(f"scoring={self.scoring!r} has no translation for a regressor.")
        loss.check(problem.batch)
        learner = problem.learner
        (learner.fast if isinstance(learner, TranslatedLearner) else learner).check(problem.batch, loss)

    def estimate(self, problem: Problem) -> Estimate:
        batch = problem.batch
        try:
            scores = self._score_splits(replace(problem, loss=LOSSES[LOSS_BY_SCORING[self.scoring]]))
        except ValueError:  # scikit-learn's own search decides what a failed split or fit means
            if len(batch) == 1:
                return Estimate(np.full((1, problem.n_candidates), np.nan))
            halves = slice(len(batch) // 2), slice(len(batch) // 2, None)
            return Estimate(
                np.concatenate([self.estimate(problem.with_batch(batch[b])).value for b in halves])
            )
        means, datasets = scores.mean(2), np.arange(len(batch))
        best = means.argmax(1)
        best_means = means[datasets, best, None]
        is_uncertain = np.isnan(means)
        # Accuracies, and therefore their ties, are reproduced exactly.
        if self.scoring != "accuracy" and batch.n <= _MAX_TIE_CHECK_ROWS:
            is_close = best_means - means <= _TIE_TOLERANCE * np.maximum(
                abs(best_means), self.scoring == "r2"
            )
            is_uncertain |= is_close & (scores != scores[datasets, best, None]).any(2)
        is_rejected = np.arange(problem.n_candidates) != best[:, None]
        return Estimate(np.where(is_uncertain.any(1, keepdims=True), np.nan, is_rejected))

    def _score_splits(self, problem: Problem) -> np.ndarray:
        """Return scores (B, M, S), with the splits contiguous so that their mean rounds as scikit-learn's."""
        if self.splitter is None:
            return -LeaveOneOut().estimate(problem).value[..., None]
        batch, chunk_scores = problem.batch, []
        for splits, predictions in problem.predictions(self._iter_splits(batch)):
            sums, counts = problem.loss.sum_by_split(batch.y, splits.test, predictions)
            chunk_scores.append(self._convert_losses(sums, counts[..., None], batch, splits))
        return np.ascontiguousarray(np.concatenate(chunk_scores, axis=1).swapaxes(1, 2))

    def _convert_losses(
        self, sums: np.ndarray, counts: np.ndarray, batch: Batch, splits: Splits
    ) -> np.ndarray:
        """Convert each split's total loss (B, S, M) to its score, or NaN in a special case."""
        if not counts.all():
            raise ValueError("A test set is empty, or lacks a class.")
        if self.scoring == "accuracy":
            return (counts - sums) / counts
        if self.scoring == "neg_root_mean_squared_error":
            return -np.sqrt(sums / counts)
        if self.scoring not in ("r2", "neg_log_loss"):
            return -sums / counts
        is_test_row = splits.test >= 0
        y = batch.y[np.arange(len(batch))[:, None, None], splits.test]
        if self.scoring != "r2":
            has_class = [
                ((y == label) & is_test_row).any(2, keepdims=True) for label in range(batch.n_classes)
            ]
            return np.where(np.all(has_class, axis=0), -sums / counts, np.nan)
        offsets = (y - y[..., :1]) * is_test_row
        deviations = (offsets - offsets.sum(2, keepdims=True) / counts) * is_test_row
        totals = np.einsum("bst,bst->bs", deviations, deviations)[..., None]
        return 1 - sums / np.where(totals > 0, totals, np.nan)

    def _iter_splits(self, batch: Batch) -> Iterator[Splits]:
        """Yield the splitter's splits, without calling it for each dataset where that is avoidable."""
        splitter = self.splitter
        if (
            batch.units is None
            and type(splitter) is KFold
            and (not splitter.shuffle or splitter.random_state is not None)
        ):
            labels = np.empty(batch.n, np.int32)
            for fold, (_, test) in enumerate(splitter.split(labels)):
                labels[test] = fold
            yield Splits(Splits.from_folds(labels[None], splitter.n_splits).test.repeat(len(batch), 0))
        elif batch.units is None and type(splitter) is StratifiedKFold and not splitter.shuffle:
            yield Splits.from_folds(_assign_stratified_folds(batch, splitter.n_splits), splitter.n_splits)
        else:
            yield from Splitter(splitter).splits(batch)


def _assign_stratified_folds(batch: Batch, k: int) -> np.ndarray:
    """Return each row's fold (B, n) under `StratifiedKFold(k)`.

    It deals the rows to the folds in turn, one class after another in order of appearance. The rows of each
    class then take that class's folds in increasing order.
    """
    labels, datasets = batch.y.astype(np.intp), np.arange(len(batch))[:, None]
    is_member = labels[:, None] == np.arange(batch.n_classes)[:, None]
    if (is_member.sum(2).max(1) < k).any():
        raise ValueError(f"Every class has fewer than {k} rows.")
    first_rows = is_member.argmax(2)[datasets, labels]
    order, folds = np.argsort(first_rows, kind="stable"), np.empty(labels.shape, np.int32)
    folds[datasets, order] = np.sort(first_rows[datasets, order] * k + np.arange(batch.n) % k) % k
    return folds
