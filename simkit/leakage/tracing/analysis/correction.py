"""Estimate what a score would be without its leaks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from simkit.leakage.tracing.analysis.causes import Cause, Method
from simkit.leakage.tracing.analysis.folds import Fold, find_fold, hash_row_set, list_folds
from simkit.leakage.tracing.analysis.interventions import (
    mask_features,
    mask_labels,
    repeat_splits,
    restrict_steps,
)
from simkit.leakage.tracing.analysis.row_checks import RowChecker
from simkit.leakage.tracing.analysis.runner import RerunError, Runner
from simkit.leakage.tracing.analysis.scores import Score
from simkit.leakage.tracing.events import Evaluation, Intervention, Key, RowIds, Trace
from simkit.leakage.tracing.metrics import compute_metric, is_greater_better

_SPLIT_MODES: dict[Method, Literal["time", "groups", "copies"]] = {
    Method.SPLIT_TIME: "time",
    Method.SPLIT_GROUPS: "groups",
    Method.SPLIT_COPIES: "copies",
}
_HALVING_METHODS = {Method.CROSS_FIT_STOPPING, Method.MASK_HALF_LABELS, Method.MASK_HALF_FEATURES}
_MIN_TRAINING_FRACTION = 0.2
_MAX_CHOICE_EVALUATIONS = 2000


def _split_in_half(count: int, seed: int = 0) -> list[np.ndarray]:
    return np.array_split(np.random.default_rng(seed).permutation(count), 2)


def _cross_fit_choice(candidates: list[list[Evaluation]], reported: Evaluation) -> float:
    """Return the mean score, by the metric of `reported`, of choosing on some rows and scoring on others."""
    metric = candidates[0][0].metric
    sign = 1 if is_greater_better(metric) else -1
    if len(candidates[0]) > 1 and len(set(map(len, candidates))) == 1:  # leave one fold out
        values = np.array([[evaluation.value for evaluation in candidate] for candidate in candidates])
        choices = np.argmax(sign * (values.sum(axis=1, keepdims=True) - values), axis=0)
        chosen = [candidates[choice][index] for index, choice in enumerate(choices)]
        if reported.metric.name == metric.name:
            return float(np.mean([item.value for item in chosen]))
        return float(np.mean([compute_metric(reported.metric, item.y_true, item.y_pred) for item in chosen]))
    evaluations = [candidate[0] for candidate in candidates]
    scores = []
    for seed in range(max(1, min(20, _MAX_CHOICE_EVALUATIONS // (2 * len(evaluations))))):
        halves = _split_in_half(len(evaluations[0].y_true), seed)
        for choosing, scoring in (halves, halves[::-1]):
            values = np.array(
                [compute_metric(metric, item.y_true, item.y_pred, choosing) for item in evaluations]
            )
            if not np.isnan(values).all():
                best = evaluations[np.nanargmax(sign * values)]
                scores.append(compute_metric(reported.metric, best.y_true, best.y_pred, scoring))
    return float(np.nanmean(scores)) if scores else np.nan


class Correction:
    """Remove `causes` from `scores`, which have the same causes and the same test rows.

    `labels_after` is the value after which a simulation's labels can be masked.
    """

    def __init__(
        self,
        runner: Runner,
        checker: RowChecker,
        scores: list[Score],
        causes: list[Cause],
        labels_after: Key | None,
    ) -> None:
        self._runner, self._checker, self._scores, self._causes = runner, checker, scores, causes
        self._methods = {cause.method for cause in causes}
        self._labels_after = labels_after
        self._origin = scores[0].evaluations[0].label_origin
        self._purpose = f"correcting {scores[0].location}"

    def compute_scores(self) -> list[float]:
        """Return the corrected value of each score, or NaN if its metric cannot be recomputed."""
        if Method.NONE in self._methods:
            raise RerunError("the feature must be removed from the script")
        keys = {item.key for score in self._scores for item in score.evaluations}
        keys |= {
            item.key
            for score in self._scores
            if score.choice
            for candidate in score.choice.candidates
            for item in candidate
        }
        base, trace = self._change_splits(keys)
        evaluations = self._correct_folds(
            base, trace, [item for item in trace.evaluations if item.key in keys]
        )
        return [self._summarize_score(score, evaluations) for score in self._scores]

    def _summarize_score(self, score: Score, evaluations: dict[Key, Evaluation]) -> float:
        own = [evaluations[item.key] for item in score.evaluations]
        if score.choice is None:
            return float(np.mean([item.value for item in own]))
        candidates = [[evaluations[item.key] for item in candidate] for candidate in score.choice.candidates]
        if Method.CROSS_FIT_CHOICE in self._methods:
            return _cross_fit_choice(candidates, own[0])
        return float(
            np.mean(
                [
                    compute_metric(own[0].metric, item.y_true, item.y_pred)
                    for candidate in candidates
                    for item in candidate
                ]
            )
        )

    def _change_splits(self, keys: set[Key]) -> tuple[Intervention, Trace]:
        """Make the corrections that give the folds other rows or models, and return that run."""
        baseline = self._runner.baseline
        sampler_sites = {cause.step_site for cause in self._causes if cause.method is Method.DEFER_SAMPLER}
        method = next((method for method in _SPLIT_MODES if method in self._methods), None)
        searches = (
            [score.evaluations[0].search for score in self._scores]
            if Method.NEST_SEARCH in self._methods
            else []
        )
        base = Intervention(
            stop_after=keys,
            deferred_samplers={key for key in baseline.fits if key.site in sampler_sites},
            split_mode=None if method is None else _SPLIT_MODES[method],
            split_units=None if method is None else self._checker.units.get(method),
            nested_searches={search.fit.key for search in searches if search},
        )
        is_changed = sampler_sites or method or searches
        return base, self._runner.rerun_program(base, self._purpose) if is_changed else baseline

    def _restrict_models(self, trace: Trace, fold: Fold) -> dict[Key, RowIds]:
        """Return the valid training rows of each model that still has invalid ones."""
        allowed_rows = {}
        for fit in fold.fits:
            row_ids = fit.features.row_ids
            assert row_ids is not None
            is_invalid = np.zeros(len(row_ids), dtype=bool)
            for method in self._methods & {Method.DROP_TEST_ROWS, *_SPLIT_MODES}:
                is_invalid |= self._checker.find_invalid_rows(method, row_ids, fold.row_ids)
            if 1 - is_invalid.mean() < _MIN_TRAINING_FRACTION:
                raise RerunError("too few valid training rows remain; the script needs another split")
            if is_invalid.any():
                # The order of the rows matters to randomized models, so use the script's own training set.
                valid_ids = row_ids[~is_invalid]
                same_sets = (
                    ids
                    for ids in trace.selections.values()
                    if len(ids) == len(valid_ids) and hash_row_set(ids) == hash_row_set(valid_ids)
                )
                allowed_rows[fit.key] = next(same_sets, valid_ids)
        return allowed_rows

    def _plan_reruns(
        self, base: Intervention, trace: Trace, folds: list[Fold]
    ) -> Iterator[tuple[Intervention, np.ndarray]]:
        """Yield the reruns for folds with the same rows, each with the positions that it scores."""
        fold, methods = folds[0], self._methods
        allowed_rows: dict[Key, RowIds] = {}
        for item in folds:
            allowed_rows |= restrict_steps(trace, item, self._causes) | self._restrict_models(trace, item)
        intervention = replace(repeat_splits(base, trace, folds), allowed_rows=allowed_rows)
        positions = np.arange(len(fold.positions))
        if Method.MASK_LABELS in methods:
            intervention.labels = mask_labels(fold, self._origin, positions, self._labels_after)
        if not methods & _HALVING_METHODS:
            if allowed_rows or intervention.labels:
                yield intervention, positions
            return
        halves = _split_in_half(len(positions))
        for scored, other in (halves, halves[::-1]):
            half = replace(intervention, allowed_rows=dict(allowed_rows))
            if Method.MASK_HALF_LABELS in methods and not half.labels:
                half.labels = mask_labels(fold, self._origin, scored, self._labels_after)
            if Method.MASK_HALF_FEATURES in methods:
                half.features = mask_features(
                    trace, fold, fold.row_ids[other], self._origin, should_shift=False
                )
            if Method.CROSS_FIT_STOPPING in methods:
                for fit in (fit for item in folds for fit in item.fits):
                    half.allowed_rows[fit.key] = np.concat(
                        [allowed_rows.get(fit.key, fold.training_ids), fold.row_ids[other]]
                    )
            yield half, scored

    def _correct_folds(
        self, base: Intervention, trace: Trace, evaluations: list[Evaluation]
    ) -> dict[Key, Evaluation]:
        """Return the evaluations, with the predictions of each fold taken from its own reruns."""
        folds_by_rows: dict[bytes, list[Fold]] = defaultdict(list)
        for fold in (fold for evaluation in evaluations for fold in list_folds(evaluation)):
            folds_by_rows[fold.row_ids.tobytes()].append(fold)
        plans = [
            (folds, *plan)
            for folds in folds_by_rows.values()
            for plan in self._plan_reruns(base, trace, folds)
        ]
        if plans:
            self._runner.require_reruns(len(plans))
        corrected = {item.key: replace(item, y_pred=item.y_pred.copy()) for item in evaluations}
        stale_keys = set()
        for folds, intervention, scored in plans:
            rerun = self._runner.rerun_program(intervention, self._purpose)
            if not all(
                key in rerun.fits and rerun.fits[key].was_restricted for key in intervention.allowed_rows
            ):
                raise RerunError("the fit could not be confined to the training rows")
            for fold in folds:
                match, evaluation = find_fold(rerun, fold), corrected[fold.evaluation.key]
                if match is None:
                    raise RerunError("a rerun selected other rows")
                evaluation.y_pred[fold.positions[scored]] = match.evaluation.y_pred[match.positions[scored]]
                evaluation.value = match.evaluation.value
                if intervention.labels or len(scored) < len(evaluation.y_true):
                    stale_keys.add(evaluation.key)
        for evaluation in (corrected[key] for key in stale_keys):
            evaluation.value = compute_metric(evaluation.metric, evaluation.y_true, evaluation.y_pred)
        return corrected
