"""Resolve and validate a combination of learner, loss and estimators."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simkit.core.batch import Batch
from simkit.core.input_validation import validate_magnitudes
from simkit.core.learner import Learner, TaskType
from simkit.core.losses import LOSSES, Loss, as_loss
from simkit.core.metric_loss import convert_metric_name
from simkit.distributions.base import Distribution
from simkit.estimators.adapters import as_estimator
from simkit.estimators.base import Estimator, Problem
from simkit.exceptions import DataError
from simkit.utils.validation import label_components


def as_estimators(estimators: object) -> dict[Any, Estimator]:
    """Convert one estimator, a list or a mapping to a dict from label to `Estimator`."""
    if isinstance(estimators, Mapping):
        labeled = label_components("estimator", estimators)
        return {label: as_estimator(value) for label, value in labeled.items()}
    values = estimators if isinstance(estimators, list | tuple) else [estimators]
    return label_components("estimator", [as_estimator(value) for value in values])


def validate_problem(problem: Problem, estimators: dict[Any, Estimator]) -> dict[str, str]:
    """Raise SettingError if data, loss, learner and estimators are incompatible. Return notes by label."""
    accepts_raw_input = all(member.traits.raw_input for member in problem.learner.members)
    validate_magnitudes(problem.batch, features=not accepts_raw_input, simulated=problem.truth is not None)
    problem.loss.check(problem.batch)
    problem.learner.check(problem.batch, problem.loss)
    for estimator in estimators.values():
        problem.require_weight_support(estimator)
        estimator.check(problem)
    return {str(label): note for label, estimator in estimators.items() if (note := estimator.note(problem))}


def require_class_members(batch: Batch) -> None:
    """Raise DataError unless there are two classes, and each has a row for training and one for testing."""
    if batch.classes is None:
        return
    labels = batch.classes.tolist()
    counts = np.bincount(batch.y[0].astype(np.intp), minlength=batch.n_classes)
    if np.count_nonzero(counts) < 2:
        raise DataError(f"y holds only the class {labels[counts.argmax()]!r}; classification needs two.")
    if singletons := [label for label, count in zip(labels, counts, strict=True) if count == 1]:
        others = f" (as do {len(singletons) - 1} more)" if len(singletons) > 1 else ""
        raise DataError(
            f"Class {singletons[0]!r} has only one member{others}, so no model can be both trained and "
            "tested on it. Drop it or merge it with another class. If y is a quantity, pass it as real "
            "numbers, with a learner for regression."
        )


def infer_task(learner: Learner, loss: Any) -> TaskType | None:
    """Infer the task from the loss or else the learner, for data that have no distribution to declare it."""
    if loss == "log" and learner.traits.likelihood:
        loss = learner.traits.likelihood
    if isinstance(loss := convert_metric_name(loss), str):
        loss = LOSSES[loss]
    if not isinstance(loss, Loss):
        return learner.traits.task
    if loss.needs in ("label", "probability", "score"):
        return "classification"
    return learner.traits.task or "numeric"


def resolve_loss(loss: Any, learner: Learner, data: Batch | Distribution) -> Loss:
    """Convert the `loss` argument to a `Loss`, given the learner's likelihood and the classes of `data`."""
    return as_loss(convert_metric_name(loss), data.classes, learner.traits.likelihood)
