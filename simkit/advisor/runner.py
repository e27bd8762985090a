"""Make all the fits of an evaluation: each learner's, the alternative splits' and the other estimators'."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from simkit.advisor.applicable_estimators import (
    EstimatorResults,
    run_estimators,
    select_estimators_within_budget,
)
from simkit.advisor.arguments import choose_default_metrics, convert_loss_to_metric
from simkit.advisor.cost_model import count_fits_within, estimate_fit_seconds
from simkit.advisor.designs import NEW_PERIODS, Design, hold_out_groups, make_fold_design
from simkit.advisor.out_of_fold import compute_final_rates, predict_out_of_fold
from simkit.advisor.problems import FeatureTable, make_problem
from simkit.advisor.result import Alternative, RiskEstimates
from simkit.advisor.scoring import Predictions, Scorer
from simkit.core.batch import Batch
from simkit.core.learner import Learner
from simkit.core.losses import PredictionType
from simkit.core.metrics import Metric
from simkit.estimators.base import Problem
from simkit.estimators.forward_chaining import ForwardChaining
from simkit.exceptions import RunError, SettingError, UserCodeError
from simkit.execution.progress import ProgressBar
from simkit.utils.exception_summary import summarize_exception

NAIVE_QUESTION = "naive"
_SECONDS_PER_ESTIMATOR = 1  # sets the default of `max_fits`
_LONG_RUN_SECONDS = 20  # a longer run logs its progress even without a terminal


@dataclass(frozen=True, eq=False)
class EvaluationPlan:
    """What to fit. `batch` and `table` are safeguarded, and `given_batch` has the user's groups and time.

    Empty `metrics` select the defaults. `positive` is the index of the positive class.
    """

    learners: dict[str, str | Learner]
    metrics: list[Metric]
    loss: Any
    positive: int
    table: FeatureTable
    batch: Batch
    given_batch: Batch
    design: Design
    changes_splits: bool
    max_fits: int | None
    n_jobs: int
    accelerate: bool


class EvaluationRun(NamedTuple):
    metrics: list[Metric]
    descriptions: dict[str, str]
    first_learner: Learner
    scorer: Scorer
    predictions: dict[str, Predictions]
    alternatives: list[Alternative]
    risk: RiskEstimates


class _Variant(NamedTuple):
    """Other splits, and for the naive figure other columns, for the first learner. They may change no fit."""

    label: str
    design: Design
    batch: Batch
    table: FeatureTable
    has_main_fits: bool = False


def run_plan(plan: EvaluationPlan, show_progress: bool | None) -> EvaluationRun:
    design, problems, descriptions = plan.design, {}, {}
    for label, learner in plan.learners.items():
        problems[label], descriptions[label] = make_problem(
            label, learner, plan.table, plan.batch, design, plan.loss, plan.n_jobs, plan.accelerate
        )
    first = next(iter(problems.values()))
    loss_metric = convert_loss_to_metric(first.loss)
    metrics = plan.metrics or choose_default_metrics(
        plan.batch.n_classes,
        None if plan.loss is None else loss_metric,
        all(problem.learner.traits.probabilities for problem in problems.values()),
    )
    needs = {label: _list_needs(problem, metrics, loss_metric) for label, problem in problems.items()}

    max_fits = plan.max_fits or count_fits_within(_SECONDS_PER_ESTIMATOR, first)
    coarse_label = None if design.coarse_resampling is None else f"{design.coarse_resampling.k}-fold CV"
    chaining = design.resampling if isinstance(design.resampling, ForwardChaining) else None
    selection = select_estimators_within_budget(first, max_fits, [design.label, coarse_label or ""], chaining)
    variants = list(_iter_variants(plan))
    fit_counts = dict.fromkeys(problems, design.count_fits(plan.batch))
    fit_counts[first.label] += sum(selection.fit_counts.values())
    fit_counts[first.label] += sum(
        variant.design.count_fits(variant.batch) for variant in variants if not variant.has_main_fits
    )
    seconds = sum(count * estimate_fit_seconds(problems[label]) for label, count in fit_counts.items())
    if show_progress is None and seconds > _LONG_RUN_SECONDS:
        show_progress = True

    with ProgressBar("fits", show_progress) as progress:
        progress.set_total(sum(fit_counts.values()))
        predictions = {
            label: _predict_design(problem, design, needs[label], progress)
            for label, problem in problems.items()
        }
        first_predictions = predictions[first.label]
        scorer = Scorer(plan.batch, design, first_predictions.main.rows, plan.positive)
        alternatives, skipped = [], {}
        for variant in variants:
            try:
                variant_predictions = first_predictions
                if not variant.has_main_fits:
                    variant_predictions = _predict_variant(plan, variant, needs[first.label], progress)
            except SettingError as error:
                skipped[variant.label] = str(error)
            else:
                alternatives.append(
                    _score_variant(plan, variant, variant_predictions, metrics[0], loss_metric)
                )
        others = run_estimators(first, selection, progress)

    interval = scorer.compute_score(loss_metric, first_predictions).transform_values(loss_metric.to_reported)
    estimates = {design.label: interval.value} | {item.label: item.risk for item in alternatives}
    if coarse_label:
        coarse_value = scorer.compute_value(
            loss_metric, first_predictions.coarse.predictions[loss_metric.needs]
        )
        estimates[coarse_label] = loss_metric.to_reported(coarse_value)
    results = EstimatorResults(estimates | others.estimates, others.notes, skipped | others.skipped)
    risk = RiskEstimates(first.loss.name, loss_metric, interval, results, max_fits)
    return EvaluationRun(metrics, descriptions, first.learner, scorer, predictions, alternatives, risk)


def _list_needs(problem: Problem, metrics: list[Metric], loss_metric: Metric) -> set[PredictionType]:
    """Return the prediction types for the metrics, the calibration and the table of predictions."""
    needs = {metric.needs for metric in (*metrics, loss_metric)}
    class_count = problem.batch.n_classes
    if not class_count:
        return needs | {"value"}
    if problem.learner.traits.probabilities:
        return needs | {"label", "probability"}
    for metric in metrics:
        if metric.needs == "probability" or (metric.needs == "score" and class_count > 2):
            raise SettingError(
                f"metrics={metric.name!r} needs probabilities, which {problem.label} does not predict."
            )
    return needs | {"label"}


def _iter_variants(plan: EvaluationPlan) -> Iterator[_Variant]:
    batch, given_batch = plan.batch, plan.given_batch
    if plan.table.excluded or (plan.changes_splits and given_batch.time is None):
        design = plan.design if given_batch.time is not None else make_fold_design(given_batch)
        design = replace(design, question=NAIVE_QUESTION, coarse_resampling=None, interval=None)
        table, learner = replace(plan.table, excluded=()), next(iter(plan.learners.values()))
        has_main_splits = given_batch.time is not None or not plan.changes_splits
        has_main_columns = not plan.table.excluded or (
            isinstance(learner, str) and table.for_named_learners.shape == plan.table.for_named_learners.shape
        )
        yield _Variant(
            f"naive {design.label}", design, given_batch, table, has_main_splits and has_main_columns
        )
    if batch.groups is not None and batch.groups.any() and plan.design.question == NEW_PERIODS:
        unordered_batch = replace(batch, time=None)
        design = make_fold_design(unordered_batch)
        yield _Variant(f"{design.label} by group", design, unordered_batch, plan.table)
        yield _Variant(f"{plan.design.label} by group", hold_out_groups(plan.design), batch, plan.table)


def _predict_variant(
    plan: EvaluationPlan, variant: _Variant, needs: set[PredictionType], progress: ProgressBar
) -> Predictions:
    label, learner = next(iter(plan.learners.items()))
    problem, _ = make_problem(
        label, learner, variant.table, variant.batch, variant.design, plan.loss, plan.n_jobs, plan.accelerate
    )
    return _predict_design(problem, variant.design, needs, progress)


def _score_variant(
    plan: EvaluationPlan, variant: _Variant, predictions: Predictions, metric: Metric, loss_metric: Metric
) -> Alternative:
    scorer = Scorer(variant.batch, variant.design, predictions.main.rows, plan.positive)
    score, risk = (
        scorer.compute_score(m, predictions).transform_values(m.to_reported) for m in (metric, loss_metric)
    )
    return Alternative(variant.label, variant.design.question, score, risk.value)


def _predict_design(
    problem: Problem, design: Design, needs: set[PredictionType], progress: ProgressBar
) -> Predictions:
    with _wrap_learner_errors(problem.label):
        main = predict_out_of_fold(problem, design.resampling, needs, progress)
        if design.coarse_resampling is None:
            return Predictions(main, main)
        if "label" in needs and design.interval is not None:
            main = replace(main, final_rates=compute_final_rates(problem))
        return Predictions(main, predict_out_of_fold(problem, design.coarse_resampling, needs, progress))


@contextmanager
def _wrap_learner_errors(label: str) -> Iterator[None]:
    try:
        yield
    except SettingError, RunError, MemoryError:
        raise
    except Exception as error:
        raise UserCodeError(
            f"The learner {label} failed on your data. {summarize_exception(error)}"
        ) from error
