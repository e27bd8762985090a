"""Rerun a procedure under each null model, and record its scores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from simkit.exceptions import UserCodeError
from simkit.leakage.null_test.null_models import NullDraw, NullModel
from simkit.leakage.null_test.procedure_runner import CallOutcome, ProcedureRunner
from simkit.leakage.null_test.sequential_test import (
    FALSE_POSITIVE_RATE,
    SequentialTTest,
    run_sequential_tests,
)

# Separates the audit's random streams from one that the user may have drawn X from with the same seed.
_AUDIT_SPAWN_KEY = 0xA0D17
_RESERVED_CALLS = 2  # one on the real labels, and one with an empty y
# A null model and its control divide the calls, so each has more power with a shorter boundary.
_CONTROLLED_BUDGET_PERCENT = 60

# A leak is attributed to a null model's structure unless independent rows show this fraction of its gain.
ATTRIBUTION_GAIN_FRACTION = 0.5
_ATTRIBUTION_STANDARD_ERRORS = 2  # within this distance of the threshold, attribution gets more calls
_MAX_ATTRIBUTION_CALLS = 8
_MAX_CALLS_FOR_LARGE_LEAK = 20  # a leak that is confirmed in fewer calls stays within this total

# A procedure ignores y if its score with an empty y is within both limits of its score with the real y.
_MAX_EMPTY_Y_STANDARD_DEVIATIONS = 5
_MAX_EMPTY_Y_GAIN_FRACTION = 0.5


def make_rng(seed: int, *spawn_key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_AUDIT_SPAWN_KEY, *spawn_key)))


def make_procedure_seed(seed: int) -> int:
    """Return the seed of the global generators in the call on the real labels."""
    return int(make_rng(seed).integers(2**32))


@dataclass(eq=False)
class Trial:
    """The reruns under one null model.

    Attributes
    ----------
    scores, chance_scores : list of float
        For each successful call, the score of the procedure and that of the best constant.
    first_failure : str
        The error message of the first failed call.
    control : Trial or None
        The reruns under `null_model.make_control()`.
    """

    null_model: NullModel
    test: SequentialTTest
    control: Trial | None = None
    scores: list[float] = field(default_factory=list)
    chance_scores: list[float] = field(default_factory=list)
    first_failure: str = ""

    @property
    def gain_over_chance(self) -> float:
        return fmean(self.scores) - fmean(self.chance_scores)

    def record_outcome(self, draw: NullDraw, outcome: CallOutcome) -> None:
        if outcome.failure:
            self.test.failure_count += 1
            self.first_failure = self.first_failure or outcome.failure
        else:
            self.scores.append(outcome.score)
            self.chance_scores.append(self.null_model.compute_chance_score(draw, outcome.fold_count))
            self.test.gains.append(outcome.score - self.null_model.compute_baseline(draw, outcome.fold_count))


def iter_trials_with_controls(trials: list[Trial]) -> Iterator[Trial]:
    for trial in trials:
        yield trial
        if trial.control:
            yield trial.control


def run_trials(
    runner: ProcedureRunner, null_models: list[NullModel], seed: int, max_calls: int
) -> tuple[CallOutcome, list[Trial]]:
    """Return the outcome on the real labels, and one trial for each null model."""
    real_seed = make_procedure_seed(seed)
    real_outcome = runner.run_on_real_labels(real_seed)
    call_budget = max_calls - _RESERVED_CALLS
    trials = [
        _make_trial(model, FALSE_POSITIVE_RATE / len(null_models), call_budget) for model in null_models
    ]
    trial_by_test = {trial.test: trial for trial in iter_trials_with_controls(trials)}

    def run_batch(tests: list[SequentialTTest]) -> None:
        tasks = []
        for call_index, test in enumerate(tests, start=runner.call_count):
            rng = make_rng(seed, 1, call_index)
            tasks.append((trial_by_test[test].null_model.draw_dataset(rng), int(rng.integers(2**32))))
        for test, (draw, _), outcome in zip(tests, tasks, runner.run_on_draws(tasks), strict=True):
            trial_by_test[test].record_outcome(draw, outcome)

    run_sequential_tests([trial.test for trial in trials], run_batch, call_budget)
    if _is_attribution_uncertain(trials):
        call_limit = _MAX_CALLS_FOR_LARGE_LEAK if runner.call_count < _MAX_CALLS_FOR_LARGE_LEAK else max_calls
        remaining_calls = call_limit - runner.call_count - 1  # one is reserved for the empty y
        run_batch([trials[0].test] * min(_MAX_ATTRIBUTION_CALLS, remaining_calls))
    if _is_ignoring_labels(runner, real_outcome.score, trials, real_seed):
        raise UserCodeError(
            "The procedure ignores the y that it is given: its score stays at about "
            f"{null_models[0].metric.to_reported(real_outcome.score):.4g} for any labels. It must fit and "
            "score with its own arguments, not with global variables, a column of X or a cached result."
        )
    return real_outcome, trials


def _make_trial(null_model: NullModel, alpha: float, call_budget: int) -> Trial:
    effect_size, control = null_model.compute_effect_size(), None
    if control_model := null_model.make_control():
        call_budget = call_budget * _CONTROLLED_BUDGET_PERCENT // 100
        control = Trial(control_model, SequentialTTest(effect_size, alpha, call_budget))
    control_test = control.test if control else None
    test = SequentialTTest(effect_size, alpha, call_budget, control_test, null_model.is_decisive)
    return Trial(null_model, test, control)


def _is_attribution_uncertain(trials: list[Trial]) -> bool:
    """Return whether independent rows had too few calls to tell if a confirmed leak needs structure."""
    independent = trials[0].test
    thresholds = [
        ATTRIBUTION_GAIN_FRACTION * trial.gain_over_chance for trial in trials if trial.test.is_confirmed
    ]
    tolerance = _ATTRIBUTION_STANDARD_ERRORS * independent.standard_error
    return not independent.is_confirmed and any(
        abs(independent.mean - threshold) < tolerance for threshold in thresholds
    )


def _is_ignoring_labels(runner: ProcedureRunner, real_score: float, trials: list[Trial], seed: int) -> bool:
    """Return whether the score does not depend on y. If necessary, call the procedure with an empty y.

    A constant score is not sufficient: memorizing y always scores 1, and a constant's AUC is always 0.5.
    """
    scores = [score for trial in trials for score in trial.scores]
    is_constant = bool(scores) and np.allclose(scores, real_score, rtol=1e-12, atol=0)
    confirmed_test = next((trial.test for trial in trials if trial.test.is_confirmed), None)
    if not is_constant and confirmed_test is None:
        return False
    is_perfect = math.isclose(real_score, trials[0].null_model.metric.best, abs_tol=1e-6)
    if is_constant and confirmed_test and not is_perfect:
        return True
    outcome = runner.run_without_labels(seed)
    if outcome.failure:
        return False
    if outcome.score == real_score:
        return True
    # Unseeded folds change the score a little. A fallback score after an error would be near the baseline.
    return confirmed_test is not None and abs(outcome.score - real_score) < min(
        _MAX_EMPTY_Y_STANDARD_DEVIATIONS * confirmed_test.standard_deviation,
        _MAX_EMPTY_Y_GAIN_FRACTION * confirmed_test.mean,
    )
