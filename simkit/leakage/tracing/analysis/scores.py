"""Group evaluations into scores, and decide the role of each and whether it was chosen."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from simkit.leakage.tracing.analysis.causes import Cause
from simkit.leakage.tracing.analysis.folds import Fold, hash_row_set, is_in, list_folds
from simkit.leakage.tracing.events import Evaluation, Key, Trace
from simkit.leakage.tracing.metrics import is_greater_better
from simkit.leakage.tracing.records import Location

_MAX_NAMED_SETS = 3  # one model that is scored on more sets of rows is being resampled


@dataclass(eq=False)
class Choice:
    """Candidates whose scores were compared. `evaluation_count` is that at the last comparison."""

    location: Location
    candidates: list[list[Evaluation]]
    evaluation_count: int

    @property
    def winner(self) -> list[Evaluation]:
        sign = 1 if is_greater_better(self.candidates[0][0].metric) else -1
        return max(self.candidates, key=lambda candidate: sign * np.mean([item.value for item in candidate]))


@dataclass(eq=False)
class Score:
    """The evaluations of one line. With `is_candidate`, they are the candidates of `choice`."""

    location: Location
    evaluations: list[Evaluation]
    role: Literal["test", "validation", "training"] = "test"
    choice: Choice | None = None
    is_candidate: bool = False
    causes: list[Cause] = field(default_factory=list)

    def add_cause(self, cause: Cause) -> None:
        """Add `cause`, unless its step is known. A leak replaces a warning about the same step."""
        known = [
            item for item in self.causes if cause.step_site is not None and item.step_site == cause.step_site
        ]
        if not known or (cause.is_leak and not known[0].is_leak):
            self.causes = [item for item in self.causes if item not in known] + [cause]

    @cached_property
    def folds(self) -> list[Fold]:
        return [fold for evaluation in self.evaluations for fold in list_folds(evaluation)]

    @property
    def reported(self) -> float:
        if search := self.evaluations[0].search:
            return search.value
        winner = self.choice.winner if self.choice and self.is_candidate else []
        return float(
            np.mean(
                [item.value for item in (winner if set(winner) & set(self.evaluations) else self.evaluations)]
            )
        )


def _get_fit_keys(evaluation: Evaluation) -> frozenset[Key]:
    return frozenset(prediction.fit.key for prediction in evaluation.predictions if prediction.fit)


def _select_evaluations(trace: Trace) -> list[Evaluation]:
    """Drop implied metrics beside explicit ones, and metrics of training rows that involve no model."""

    def identify_predictions(evaluation: Evaluation) -> tuple[frozenset[Key], int]:
        return _get_fit_keys(evaluation), hash_row_set(evaluation.row_ids)

    scored = {identify_predictions(item) for item in trace.evaluations if not item.metric.is_implied}
    folds = [list_folds(item)[0] for item in trace.evaluations if item.predictions][:20]
    selected = []
    for evaluation in trace.evaluations:
        if evaluation.metric.is_implied:
            if identify_predictions(evaluation) in scored:
                continue
            scored.add(identify_predictions(evaluation))
        is_exploration = not evaluation.predictions and all(
            is_in(evaluation.row_ids, fold.training_ids).any() for fold in folds
        )
        if not (folds and is_exploration):
            selected.append(evaluation)
    return selected


def _find_training_evaluations(evaluations: list[Evaluation]) -> set[Evaluation]:
    """Return the in-sample evaluations that stand beside a held-out one."""
    folds = {evaluation: list_folds(evaluation)[0] for evaluation in evaluations}
    in_sample = {item for item, fold in folds.items() if is_in(fold.row_ids, fold.training_ids).any()}
    complete = {item for item in in_sample if is_in(folds[item].training_ids, folds[item].row_ids).all()}
    held_out_fits = {_get_fit_keys(item) for item in evaluations if item not in in_sample}
    training = {item for item in in_sample if _get_fit_keys(item) in held_out_fits}
    if len(complete) < len(evaluations):
        training |= complete
    # The training rows of a hand-written model are unknown. They are the larger of two sets of rows.
    unknown = [item for item in evaluations if not folds[item].fits]
    smallest = min((folds[item].row_ids for item in unknown), key=len, default=np.zeros(0, dtype=np.int64))
    return training | {item for item in unknown if len(folds[item].row_ids) > 1.5 * len(smallest)}


def _hash_candidate_rows(candidate: list[Evaluation]) -> frozenset[int]:
    return frozenset(hash_row_set(evaluation.row_ids) for evaluation in candidate)


def _find_choices(trace: Trace, held_out: set[Evaluation]) -> list[Choice]:
    chains: list[tuple[int, dict[frozenset[int], None], int]] = []
    for comparison in trace.comparisons:  # `score > best` in a loop is one choice
        candidates = dict.fromkeys(comparison.candidates)
        for chain in [item for item in chains if item[0] == comparison.site and item[1].keys() & candidates]:
            chains.remove(chain)
            candidates = chain[1] | candidates
        chains.append((comparison.site, candidates, comparison.evaluation_count))
    choices = []
    for site, indices, evaluation_count in chains:
        groups = [[trace.evaluations[index] for index in sorted(candidate)] for candidate in indices]
        groups = [group for group in groups if held_out.issuperset(group)]
        if len(groups) < 2:
            continue
        first, second = groups[0][0], groups[1][0]
        if len(set(map(_hash_candidate_rows, groups))) == 1:
            is_choice = first.metric.name == second.metric.name or first.key.site == second.key.site
        else:
            # Scores on other rows are candidates if the split is what varies. Folds and ranges are summaries.
            names = {
                trace.sites[other].name for other, others, _ in chains if others.keys() == indices.keys()
            }
            is_range = all(any(word in name for name in names) for word in ("min", "max"))
            is_repeated_split = first.call_path == second.call_path and any(
                is_in(first.row_ids, item.row_ids).any() for group in groups[1:] for item in group
            )
            is_choice = is_repeated_split and not is_range and _get_fit_keys(first) != _get_fit_keys(second)
        if is_choice:
            choices.append(Choice(trace.sites[site].location, groups, evaluation_count))
    return choices


def _split_repetitions(evaluations: list[Evaluation]) -> list[list[Evaluation]]:
    """Split the evaluations of one line where they are not folds: other models, or one model's other sets."""
    prediction_count = len({id(prediction) for item in evaluations for prediction in item.predictions})
    has_one_model = len(set(map(_get_fit_keys, evaluations))) == 1
    if has_one_model and prediction_count == len(evaluations) <= _MAX_NAMED_SETS:
        return [[evaluation] for evaluation in evaluations]
    groups: list[dict[int, Evaluation]] = [{}]
    for evaluation in evaluations:
        rows = hash_row_set(evaluation.row_ids)
        if rows in groups[-1]:
            groups.append({})
        groups[-1][rows] = evaluation
    return [list(group.values()) for group in groups]


def _follows_choice(evaluation: Evaluation, choice: Choice) -> bool:
    """Return whether `evaluation` scores the winner of `choice` on rows that took part in it."""
    winner = choice.winner
    if not any(is_in(evaluation.row_ids, item.row_ids).any() for item in winner):
        return False
    if any(np.array_equal(evaluation.y_pred, item.y_pred) for item in winner):
        return True

    def get_configurations(item: Evaluation) -> frozenset[str]:
        return frozenset(fit.configuration for fit in list_folds(item)[0].fits)

    varies = len({get_configurations(candidate[0]) for candidate in choice.candidates}) > 1
    return varies and get_configurations(evaluation) == get_configurations(winner[0])


def _is_validation_for(score: Score, outer: Score, is_later: bool) -> bool:
    """Return whether `outer` tests the work behind `score` on rows that this work did not use."""
    return all(
        any(
            not is_in(test.row_ids, np.concat([fold.row_ids, fold.training_ids])).any()
            and is_in(fold.training_ids, test.training_ids).any()
            and (is_later or is_in(fold.row_ids, test.training_ids).all())
            for test in (*outer.folds[:10], outer.folds[-1])
        )
        for fold in (score.folds[0], score.folds[-1])
    )


def collect_scores(trace: Trace) -> list[Score]:
    """Return the scores of a run, in order of their first evaluation."""
    order = {evaluation: index for index, evaluation in enumerate(trace.evaluations)}
    evaluations = _select_evaluations(trace)
    training = _find_training_evaluations(evaluations)
    choices = _find_choices(trace, set(evaluations) - training)
    choice_of = {item: choice for choice in choices for candidate in choice.candidates for item in candidate}

    by_line: dict[tuple[Any, ...], list[Evaluation]] = defaultdict(list)
    for item in evaluations:
        by_line[item.key.site, item.call_path, item.metric.name, item in training].append(item)
    scores = []
    for line_evaluations in by_line.values():
        first = line_evaluations[0]
        location = trace.sites[first.key.site].location
        if choice := next((choice_of[item] for item in line_evaluations if item in choice_of), None):
            scores.append(Score(location, line_evaluations, choice=choice, is_candidate=True))
            continue
        for group in _split_repetitions(line_evaluations):
            score = Score(location, group, "training" if first in training else "test")
            earlier = [choice for choice in choices if choice.evaluation_count <= order[group[0]]]
            if earlier and score.role == "test" and _follows_choice(group[0], earlier[-1]):
                score.choice = earlier[-1]
            scores.append(score)

    test_scores: dict[frozenset[int], Score] = {}
    for score in sorted(scores, key=lambda item: (item.is_candidate, -order[item.evaluations[-1]])):
        if score.role == "test" and any(
            _is_validation_for(
                score, outer, score.is_candidate or order[outer.evaluations[-1]] > order[score.evaluations[0]]
            )
            for outer in test_scores.values()
        ):
            score.role = "validation"
        elif score.role == "test":
            test_scores.setdefault(_hash_candidate_rows(score.evaluations), score)
    for score in (score for score in scores if score.role == "test"):  # cross-validation after the test score
        outers = [outer for outer in test_scores.values() if outer.role == "test"]
        if any(_is_validation_for(score, outer, is_later=False) for outer in outers):
            score.role = "validation"
    return sorted(scores, key=lambda score: order[score.evaluations[0]])
