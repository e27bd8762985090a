"""Resolve the arguments of `evaluate_learners`: the learners, task, metrics and positive class."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simkit.advisor.named_learners import TASK_BY_NAME, normalize_learner_name
from simkit.core.input_validation import as_table, find_classes
from simkit.core.learner import Learner, TaskType
from simkit.core.losses import Loss
from simkit.core.metric_formulas import MeanLoss
from simkit.core.metric_loss import MetricLoss
from simkit.core.metrics import METRICS, Metric, get_metric
from simkit.estimators.validation import infer_task
from simkit.exceptions import DataError, SettingError
from simkit.learners.conversion import as_learner
from simkit.learners.neighbors import NearestNeighbors
from simkit.utils.formatting import format_list
from simkit.utils.validation import label_components, validate_choice

MAX_LEARNER_COUNT = 50
_MAX_INTEGER_CLASSES = 30  # a metric for labels makes an integer target labels, up to this many values
_REGRESSION_METRICS = ("root_mean_squared_error", "mean_absolute_error", "r2")
_BINARY_METRICS = ("roc_auc", "accuracy", "f1", "brier_score")
_MULTICLASS_METRICS = ("accuracy", "balanced_accuracy", "roc_auc", "brier_score")


def as_named_frame(X: Any) -> pd.DataFrame:
    """Convert X to a data frame whose column names are distinct strings."""
    frame = pd.DataFrame(as_table(X)).infer_objects().rename(columns=str)
    if frame.columns.has_duplicates:
        raise DataError(f"X has more than one column named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame


def resolve_features(features: Sequence[Any] | None, frame: pd.DataFrame) -> list[str] | None:
    if features is None:
        return None
    names = dict.fromkeys([features] if isinstance(features, str) else map(str, features))
    if not names:
        raise SettingError(f"features must name at least one column; got {features!r}.")
    return [validate_choice("feature", name, frame.columns) for name in names]


def resolve_learners(learners: Any) -> dict[str, str | Learner]:
    """Return each learner, or its normalized name, by label. A name is labeled as it was typed."""
    if not isinstance(learners, Mapping):
        values = learners if isinstance(learners, list | tuple) else [learners]
        labels = [
            value if isinstance(value, str) else next(iter(label_components("learner", [value])))
            for value in values
        ]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise SettingError(f"learners={repeated[0]!r} is given more than once.")
        learners = dict(zip(labels, values, strict=True))
    if not 0 < len(learners) <= MAX_LEARNER_COUNT:
        raise SettingError(f"learners must hold 1 to {MAX_LEARNER_COUNT} learners; got {len(learners)}.")
    resolved: dict[str, str | Learner] = {}
    for label, value in learners.items():
        resolved[str(label)] = learner = (
            normalize_learner_name(value) if isinstance(value, str) else as_learner(value)
        )
        if isinstance(learner, Learner) and len(learner.candidates) > 1:
            raise SettingError(f"{learner} is a path of models. Wrap it in Tuned to choose one.")
    return resolved


def resolve_metrics(metrics: str | Sequence[str] | None) -> list[Metric]:
    names = dict.fromkeys([metrics] if isinstance(metrics, str) else metrics or [])
    if "auc" in names:
        raise SettingError("metrics='auc' is ambiguous. Use roc_auc for the AUC, or loss='auc' for 1 - AUC.")
    return [get_metric(name) for name in names]


def infer_evaluation_task(
    y: Any, target: np.ndarray, learners: dict[str, str | Learner], loss: Any, metrics: list[Metric]
) -> TaskType:
    """Decide whether `target`, the values of the user's `y`, is class labels or a quantity."""
    tasks = [
        TASK_BY_NAME[learner] if isinstance(learner, str) else infer_task(learner, loss)
        for learner in learners.values()
    ]
    if not learners or any(isinstance(learner, str) for learner in learners.values()):
        tasks.append(infer_task(NearestNeighbors(1), loss))  # the task that the loss alone implies
    has_few_integers = target.dtype.kind in "biuf" and (
        not (target % 1).any() and len(np.unique(target)) <= _MAX_INTEGER_CLASSES
    )
    if has_few_integers and any(metric.is_classification for metric in metrics):
        tasks.append("classification")
    if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype) and "regression" not in tasks:
        tasks.append("classification")
    task = next((task for task in ("classification", "regression", "numeric") if task in tasks), None)
    return "regression" if find_classes(target, task) is None else "classification"


def resolve_positive_class(positive_label: Any, classes: np.ndarray | None) -> int | None:
    """Return the index of the positive class, or None if there is none. Text may name a number."""
    if positive_label is None:
        return 1 if classes is not None and len(classes) == 2 else None
    if classes is None:
        raise SettingError(
            f"positive_label={positive_label!r} needs class labels, but the target is a quantity."
        )
    labels = classes.tolist()
    candidates = [positive_label]
    with suppress(TypeError, ValueError):
        candidates.append(float(positive_label))
    matches = [index for index, label in enumerate(labels) if label in candidates] or [
        index for index, label in enumerate(labels) if str(label).casefold() == str(positive_label).casefold()
    ]
    if not matches:
        raise SettingError(
            f"positive_label={positive_label!r} is not a class of the target, which has "
            f"{format_list(map(repr, labels))}."
        )
    return matches[0]


def choose_default_metrics(
    class_count: int, loss_metric: Metric | None, has_probabilities: bool
) -> list[Metric]:
    """Return the usual metrics for the task, after the one that corresponds to a loss that the user chose."""
    names = {0: _REGRESSION_METRICS, 2: _BINARY_METRICS}.get(class_count, _MULTICLASS_METRICS)
    unavailable = (
        () if has_probabilities else ("probability", "score") if class_count > 2 else ("probability",)
    )
    metrics = [METRICS[name] for name in names if METRICS[name].needs not in unavailable]
    if loss_metric is None or loss_metric.is_classification != bool(class_count):
        return metrics
    if loss_metric.scoring_name in METRICS and loss_metric.needs != "density":
        loss_metric = METRICS[loss_metric.scoring_name.removeprefix("neg_")]
    return [loss_metric, *(metric for metric in metrics if metric.scoring_name != loss_metric.scoring_name)]


def convert_loss_to_metric(loss: Loss) -> Metric:
    """Return the metric whose reported value is the risk under `loss`."""
    if isinstance(loss, MetricLoss):
        metric = METRICS[loss.metric.scoring_name.removeprefix("neg_")]
        return metric if metric.is_error else replace(metric, title=f"1 - {metric.title}", sign=-1, offset=1)
    if loss.name in METRICS and loss.needs != "density":
        return METRICS[loss.name]
    title, name = "Log loss" if loss.needs == "density" else loss.name, loss.name
    return Metric(
        title, loss.needs, MeanLoss(loss), -math.inf, math.inf, scoring_name=f"neg_{name}", name=name, sign=-1
    )
