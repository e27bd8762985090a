"""`evaluate_learners`: from a raw table to scores with intervals and baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from simkit.advisor import arguments
from simkit.advisor.baselines import compute_baselines
from simkit.advisor.calibration import measure_calibration
from simkit.advisor.designs import choose_design
from simkit.advisor.problems import FeatureTable
from simkit.advisor.result import Difference, Evaluation, Score
from simkit.advisor.runner import EvaluationPlan, run_plan
from simkit.advisor.safeguards import IDENTIFIER, Safeguards, choose_safeguards
from simkit.advisor.scoring import Predictions, Scorer
from simkit.advisor.winner import select_winner
from simkit.core.batch import Batch
from simkit.core.input_validation import as_batch, as_column
from simkit.core.metrics import Metric
from simkit.estimators.sampling_units import compute_dense_ranks
from simkit.estimators.validation import require_class_members
from simkit.exceptions import SettingError
from simkit.utils.validation import validate_number
from simkit.utils.warning_summary import group_fit_warnings

_MAX_LABEL_LIKE_VALUES = 10  # a numeric target with so few distinct values may hold class labels


@group_fit_warnings()
def evaluate_learners(
    X: Any,
    y: Any,
    learners: Any = None,
    *,
    metrics: str | Sequence[str] | None = None,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    seed: int = 0,
    positive_label: Any = None,
    features: Sequence[Any] | None = None,
    assume_independent: bool = False,
    gap: int = 0,
    horizon: int | None = None,
    window: int | None = None,
    loss: Any = None,
    max_fits: int | None = None,
    advise: bool = False,
    reps: int | None = None,
    n_jobs: int = -1,
    progress: bool | None = None,
    accelerate: bool = True,
) -> Evaluation:
    """Cross-validate learners on the same splits of a table, with an interval and a baseline for each score.

    Identifiers and functions of y are excluded first. Repeated subjects and duplicate rows stay in one fold,
    and a target that is autocorrelated along a date column is split by time.

    Parameters
    ----------
    X, y : arrays, lists or data frames
        X may hold text, dates and missing values.
    learners : str, learner, or a list or dict of them, optional
        A name is "ridge", "least-squares", "lasso", "logistic", "neighbors", "forest" or "boosting". The
        default is ridge for a quantity and logistic for class labels.
    metrics : str or sequence of str, optional
        scikit-learn's names, such as "roc_auc" or "f1". The first selects the best learner.
    groups, time, sample_weight : one value for each row, optional
        With `groups` the scores are for new groups, and with `time` for new periods, also of known groups.
    seed : int
    positive_label : optional
        The class that precision, recall and F1 refer to. The default is the later of two in sorted order.
    features : sequence of column names, optional
        The columns to use, none of which is excluded. The others are only checked for subjects and dates.
    assume_independent : bool
        Do not group or order the rows by what the data checks find.
    gap, horizon, window : int, optional
        With `time`, as in `ForwardChaining`.
    loss : str or function, optional
        The loss under which the estimators are compared for the first learner, as in `estimate`.
    max_fits : int, optional
        The maximum number of fits for each estimator in that comparison. The scores do not depend on it.
    advise : bool
        Also rank those estimators by their error on `reps` samples of the table.
    reps : int, optional
    n_jobs : int
        The number of workers for `advise` and for "forest"; -1 is one for each core.
    progress : bool, optional
        Show a progress bar. By default, on a terminal, in a notebook, or if the run is predicted to be long.
    accelerate : bool
        As in `simulate`.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> x = np.linspace(-1, 1, 100)
    >>> result = evaluate_learners(x, np.sin(9 * x), ["ridge", "neighbors"], metrics="r2")
    >>> result.winner.learner
    'neighbors'
    """
    frame = arguments.as_named_frame(X)
    feature_names = arguments.resolve_features(features, frame)
    chosen_learners = {} if learners is None else arguments.resolve_learners(learners)
    chosen_metrics = arguments.resolve_metrics(metrics)
    if max_fits is not None:
        max_fits = validate_number("max_fits", max_fits, 1, integer=True)
    if advise and (time is not None or sample_weight is not None):
        conflict = "break their order in time" if time is not None else "ignore their weights"
        raise SettingError(f"advise=True samples rows at random, which would {conflict}.")

    target = as_column("y", y, len(frame))
    task = arguments.infer_evaluation_task(y, target, chosen_learners, loss, chosen_metrics)
    # This batch holds everything but the features, whose encoding depends on the learner.
    batch = as_batch(pd.Series(0.0, frame.index), y, task, groups, time, seed, sample_weight)
    require_class_members(batch)
    positive = arguments.resolve_positive_class(positive_label, batch.classes)
    for metric in chosen_metrics:
        metric.check_classes(batch.n_classes if positive is None else 2, "metrics")
    default_name = "logistic" if batch.n_classes else "ridge"

    safeguards = choose_safeguards(
        frame,
        batch.y[0],
        is_classification=bool(batch.n_classes),
        features=feature_names,
        groups=None if batch.groups is None else batch.groups[0],
        time=None if batch.time is None else batch.time[0],
        assume_independent=assume_independent,
    )
    given_batch = replace(batch, is_user_data=True)
    batch = _apply_safeguards(given_batch, safeguards)
    table = FeatureTable(X, frame, feature_names or list(frame.columns), tuple(safeguards.excluded))
    plan = EvaluationPlan(
        learners=chosen_learners or {default_name: default_name},
        metrics=chosen_metrics,
        loss=loss,
        positive=1 if positive is None else positive,
        table=table,
        batch=batch,
        given_batch=given_batch,
        design=choose_design(batch, gap, horizon, window, is_time_given=time is not None),
        changes_splits=safeguards.changes_splits,
        max_fits=max_fits,
        n_jobs=n_jobs,
        accelerate=accelerate,
    )
    run = run_plan(plan, progress)

    notes, ranking = list(_iter_notes(batch)), None
    if advise and batch.time is not None:
        notes.append("The estimators were not ranked, because random samples would break the order in time.")
    elif advise:
        from simkit.advisor.ranking import rank_estimators  # imports xarray, which nothing else here needs

        ranking = rank_estimators(
            table.get_input(next(iter(plan.learners.values()))),
            y,
            run.first_learner,
            task=task,
            loss=loss,
            groups=safeguards.groups,
            seed=seed,
            reps=reps,
            max_fits=max_fits,
            n_jobs=n_jobs,
            accelerate=accelerate,
        )

    scorer, predictions = run.scorer, run.predictions
    row_labels = {name: frame[name] for name, reason in safeguards.excluded.items() if reason == IDENTIFIER}
    row_labels |= {name: frame[name] for name in (safeguards.subject_column, safeguards.date_column) if name}
    given_columns = {"group": groups, "time": time, "weight": sample_weight}
    row_labels |= {name: values for name, values in given_columns.items() if values is not None}
    return Evaluation(
        target_name=str(getattr(y, "name", None) or "y"),
        descriptions=run.descriptions,
        named_labels=[label for label, learner in plan.learners.items() if isinstance(learner, str)],
        metrics=run.metrics,
        positive_label=None if positive is None else batch.labels(np.array([positive])).tolist()[0],
        seed=seed,
        table=table,
        safeguards=safeguards,
        scorer=scorer,
        row_labels=row_labels,
        out_of_fold=predictions,
        score_records=list(_iter_scores(scorer, run.metrics, predictions)),
        difference_records=list(_iter_differences(scorer, run.metrics, predictions)),
        winner=select_winner(scorer, run.metrics[0], predictions) if len(predictions) > 1 else None,
        calibration_records=[
            record
            for label, value in predictions.items()
            for record in measure_calibration(scorer, label, value)
        ],
        alternatives=run.alternatives,
        risk=run.risk,
        ranking=ranking,
        notes=notes,
    )


def _apply_safeguards(batch: Batch, safeguards: Safeguards) -> Batch:
    groups, time = safeguards.groups, safeguards.time
    return replace(
        batch,
        groups=None if groups is None else groups.astype(np.int64)[None],
        time=None if time is None else compute_dense_ranks(time).astype(np.float64)[None],
    )


def _iter_scores(
    scorer: Scorer, metrics: list[Metric], predictions: dict[str, Predictions]
) -> Iterator[Score]:
    baselines = compute_baselines(scorer, metrics)
    for label, learner_predictions in predictions.items():
        for metric, values in zip(metrics, baselines, strict=True):
            interval = scorer.compute_score(metric, learner_predictions).transform_values(metric.to_reported)
            yield Score(label, metric, interval, *map(metric.to_reported, values))


def _iter_differences(
    scorer: Scorer, metrics: list[Metric], predictions: dict[str, Predictions]
) -> Iterator[Difference]:
    for metric in metrics:
        for a, b in combinations(predictions, 2):
            interval = scorer.compute_difference(metric, predictions[a], predictions[b])
            is_negated = metric.to_reported(1) < metric.to_reported(0)
            yield Difference(metric, a, b, interval.transform_values(np.negative) if is_negated else interval)


def _iter_notes(batch: Batch) -> Iterator[str]:
    if batch.classes is None and (value_count := len(np.unique(batch.y))) <= _MAX_LABEL_LIKE_VALUES:
        yield (
            f"The target's {value_count} values were taken as quantities. To take them as class labels, "
            "choose a metric for labels, such as accuracy."
        )
