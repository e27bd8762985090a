"""Apply risk estimators to the user's data."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from simkit.core.input_validation import as_batch
from simkit.cube.layout import Axis, assemble_dataset, make_attributes, make_model_axis
from simkit.estimators.base import Problem
from simkit.estimators.validation import (
    as_estimators,
    infer_task,
    require_class_members,
    resolve_loss,
    validate_problem,
)
from simkit.exceptions import DataError
from simkit.learners.conversion import as_learner
from simkit.translation.acceleration import accelerate_learner
from simkit.utils.warning_summary import group_fit_warnings

AUC_CLASSES_HINT = (
    "AUC needs both classes in a held-out set: use KFold(k, stratify=True) with a small k, or LeaveOneOut()."
)
_ESTIMATE_FIELDS = {"estimate": "value", "lower": "lower", "upper": "upper"}  # By output variable.


@group_fit_warnings()
def estimate(
    X: Any,
    y: Any,
    learner: Any,
    estimators: Any,
    *,
    loss: Any = None,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    seed: int = 0,
    accelerate: bool = True,
) -> xr.Dataset:
    """Estimate the risk of a learner on one dataset, with each of the estimators.

    Parameters
    ----------
    X, y : arrays, lists or data frames
        A scikit-learn model receives X in the type given here, including text and missing values.
    learner, estimators, loss, seed, accelerate
        As in `simulate`.
    groups, time : one value for each row, optional
        No split divides a group. With `time`, every split must train on earlier rows only, as
        `ForwardChaining` does. Any other split is refused, inside the learner too, except for the
        cross-fitting of `TargetEncoder` and of stacking, which stays within each training set.
    sample_weight : one number for each row, optional
        Nonnegative weights for the fits and the scores, as in scikit-learn. Intervals treat them as sampling
        weights, not as counts of rows. A learner or an estimator that cannot use them is refused.

    Returns
    -------
    xarray.Dataset
        `estimate` along `estimator`, and `model` for a path; `lower` and `upper` if there are intervals.

    Examples
    --------
    >>> import simkit as sk
    >>> result = estimate([1, 2, 3, 4, 5], [1, 3, 2, 5, 4], sk.LeastSquares(), [sk.LeaveOneOut(), sk.GCV()])
    >>> result.estimate.values.round(5)
    array([1.81148, 2.     ])
    """
    estimators = as_estimators(estimators)
    problem = as_problem(X, y, learner, loss, groups, time, seed, sample_weight)
    require_class_members(problem.batch)
    notes = validate_problem(problem, estimators)
    problem, acceleration = accelerate_problem(problem, accelerate)
    with np.errstate(all="ignore"):
        results = {
            label: estimator.estimate(replace(problem, label=str(label)))
            for label, estimator in estimators.items()
        }
    for label, result in results.items():
        if not problem.loss.per_row and np.isnan(result.value).all():
            source = f"{label}, or of the tuning inside it," if problem.learner.traits.searches else label
            if problem.loss.per_pair:
                raise DataError(f"No held-out set of {source} has both classes. {AUC_CLASSES_HINT}")
            raise DataError(
                f"The {problem.loss.name} loss is undefined on every held-out set of {source.rstrip(',')}. "
                "Hold out more rows in each split."
            )
    missing = np.full((1, problem.n_candidates), np.nan)
    variables = {}
    for name, field in _ESTIMATE_FIELDS.items():
        arrays = [getattr(result, field) for result in results.values()]
        if any(array is not None for array in arrays):
            values = np.concatenate([missing if array is None else array for array in arrays])
            variables[name] = (("estimator", "model"), values)
    models, parameters = make_model_axis(problem.learner)
    settings = {
        "learner": repr(problem.learner),
        "estimators": {str(label): repr(estimator) for label, estimator in estimators.items()},
        "p": problem.batch.p,
    }
    axes = [Axis("estimator", list(estimators)), models, Axis("n", [problem.batch.n], is_dimension=False)]
    attrs = make_attributes(
        "estimate", problem.loss.name, seed, settings=settings, notes=notes, **acceleration
    )
    return assemble_dataset(dict(variables), axes, parameters, attrs)


def as_problem(
    X: Any, y: Any, learner: Any, loss: Any, groups: Any, time: Any, seed: int, sample_weight: Any = None
) -> Problem:
    """Validate the arguments of `estimate`, and convert them to a problem with one dataset."""
    learner = as_learner(learner)
    batch = as_batch(X, y, infer_task(learner, loss), groups, time, seed, sample_weight)
    batch = replace(batch, is_user_data=True)
    return Problem(batch, learner, resolve_loss(loss, learner, batch))


def accelerate_problem(problem: Problem, accelerate: bool) -> tuple[Problem, dict[str, Any]]:
    """Translate the scikit-learn models of a validated problem. Also return the record for its result."""
    learner, records = accelerate_learner(problem.learner, problem.batch, problem.loss, accelerate)
    return replace(problem, learner=learner), {"acceleration": records} if records else {}
