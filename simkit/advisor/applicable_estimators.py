"""Select the error estimators that apply to a dataset and a budget of fits, and run them side by side."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simkit.advisor.cost_model import count_encoded_columns, has_closed_form_leave_one_out
from simkit.core.batch import Batch
from simkit.estimators.base import Estimator, Problem
from simkit.estimators.bootstrap.estimator import Bootstrap
from simkit.estimators.criteria import AIC, BIC, GCV, Criterion, TrainingError
from simkit.estimators.cross_validation import Holdout, KFold, LeaveOneOut, MonteCarloCV
from simkit.estimators.forward_chaining import ForwardChaining
from simkit.estimators.validation import validate_problem
from simkit.exceptions import SettingError
from simkit.execution.progress import ProgressBar
from simkit.utils.exception_summary import summarize_exception

FIT_LIMIT_PREFIX = "It takes"  # starts the reason for skipping an estimator that needs too many fits


class EstimatorSelection(NamedTuple):
    """The estimators to run with their numbers of fits, and why each other one is skipped, by label."""

    estimators: dict[str, Estimator]
    fit_counts: dict[str, int]
    skipped: dict[str, str]


class EstimatorResults(NamedTuple):
    """The estimates, the estimators' notes, and the reason why each other one did not run, by label."""

    estimates: dict[str, float]
    notes: dict[str, str]
    skipped: dict[str, str]


def select_estimators_within_budget(
    problem: Problem,
    max_fits: int,
    completed_labels: Collection[str] = (),
    chaining: ForwardChaining | None = None,
) -> EstimatorSelection:
    """Select the estimators that apply to `problem` and need at most `max_fits` fits each.

    Without `completed_labels`, the first applicable estimator is selected even if it exceeds `max_fits`.
    `chaining` is the main estimator for data with time.
    """
    selection = EstimatorSelection({}, {}, {})
    for label, (estimator, fit_count) in _list_candidate_estimators(problem, chaining).items():
        if label in completed_labels:
            continue
        if fit_count > max_fits and (selection.estimators or completed_labels):
            selection.skipped[label] = (
                f"{FIT_LIMIT_PREFIX} {fit_count:,} fits, and the limit is {max_fits:,}."
            )
            continue
        try:
            validate_problem(problem, {label: estimator})
        except SettingError as error:
            selection.skipped[label] = str(error)
        else:
            selection.estimators[label], selection.fit_counts[label] = estimator, fit_count
    return selection


def run_estimators(
    problem: Problem, selection: EstimatorSelection, progress: ProgressBar
) -> EstimatorResults:
    """Run the selected estimators. One that fails, or has no finite result, is recorded as skipped."""
    results = EstimatorResults({}, {}, dict(selection.skipped))
    for label, estimator in selection.estimators.items():
        try:
            with np.errstate(all="ignore"):
                value = estimator.estimate(replace(problem, label=label)).value.item()
        except Exception as error:  # a user's model can raise anything, as on a resample that lacks a class
            results.skipped[label] = f"It failed. {summarize_exception(error)}"
        else:
            # A criterion scales its penalty by the training error, so it is 0 whenever that is.
            if math.isfinite(value) and (value or not isinstance(estimator, Criterion)):
                results.estimates[label], results.notes[label] = value, estimator.note(problem)
            else:
                results.skipped[label] = "It is undefined for these data."
        progress.add_completed(selection.fit_counts[label])
    return results


def _list_candidate_estimators(
    problem: Problem, chaining: ForwardChaining | None
) -> dict[str, tuple[Estimator, int]]:
    """Return each estimator and its number of fits by label, in order of preference."""
    batch = problem.batch
    if chaining is not None:
        last_half = replace(chaining, k=1, horizon=None)
        return {"last half": (last_half, 1), "training error": (TrainingError(), 1)}
    stratify = bool(batch.n_classes)
    candidates: dict[str, tuple[Estimator, int]] = {
        "10-fold CV": (KFold(10, stratify=stratify), 10),
        "5-fold CV": (KFold(5, stratify=stratify), 5),
        "leave-one-out": (LeaveOneOut(), _count_leave_one_out_fits(problem)),
        "holdout": (Holdout(0.2), 1),
        "Monte Carlo CV": (MonteCarloCV(0.2, 50), 50),
        "bootstrap .632+": (Bootstrap(), 200),
        "training error": (TrainingError(), 1),
    }
    # The criteria assume independent, unweighted rows, and are far too low with few rows for each column.
    has_enough_rows = batch.n >= 2 * count_encoded_columns(problem.learner, batch)
    if (
        problem.learner.traits.dof
        and batch.groups is None
        and batch.sample_weight is None
        and has_enough_rows
    ):
        criteria: dict[str, Criterion] = {"AIC": AIC(), "BIC": BIC(), "GCV": GCV()}
        candidates |= {
            label: (criterion, 1)
            for label, criterion in criteria.items()
            if problem.loss.name in criterion.supported_losses
        }
    return candidates


def _count_groups(batch: Batch) -> int | None:
    return None if batch.groups is None else int(batch.groups.max()) + 1


def _count_leave_one_out_fits(problem: Problem) -> int:
    unit_count = _count_groups(problem.batch) or problem.batch.n
    if problem.loss.per_pair:  # the AUC holds out pairs, with one unit from each class
        return unit_count**2 // 4
    return 1 if has_closed_form_leave_one_out(problem.learner) else unit_count
