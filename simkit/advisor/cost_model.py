"""Predict the duration of a fit from the learner's type and the shape of X, to an order of magnitude.

Nothing is timed, so the budgets derived from the prediction, and the output, are reproducible.
"""

import math
from typing import Any

from simkit.advisor.named_learners import InnerValidation
from simkit.core.batch import Batch
from simkit.estimators.base import Problem
from simkit.estimators.cross_validation import LeaveOneOut
from simkit.estimators.tuning import Tuned
from simkit.learners.forest import Forest
from simkit.learners.linear.lasso import Lasso
from simkit.learners.linear.least_squares import LeastSquares
from simkit.learners.linear.logistic import Logistic
from simkit.learners.linear.ridge import Ridge
from simkit.learners.neighbors import NearestNeighbors
from simkit.learners.preprocessing.pipeline import Pipeline
from simkit.translation.translated_learner import TranslatedLearner

_SLOW_SKLEARN_PACKAGES = {"ensemble", "gaussian_process", "neural_network", "svm"}
_INNER_FOLD_COUNT = 5
_DEFAULT_GRID_SIZE = 10  # for a search without `param_grid` or `n_iter`, such as LassoCV
_SKLEARN_STEP_OVERHEAD_SECONDS = 2.5e-3
_SOLVES_PER_OTHER_FIT = 20  # least-squares solves, for a learner of unknown cost


def has_closed_form_leave_one_out(learner: object) -> bool:
    """Return whether leave-one-out cross-validation costs `learner` about one fit."""
    return isinstance(learner, LeastSquares | Ridge)


def count_encoded_columns(learner: object, batch: Batch) -> int:
    """Return the number of columns that the final model of `learner` receives."""
    if not isinstance(learner, Pipeline):
        return batch.p
    return batch.cached((learner.transformer, "width"), lambda: learner.transform_first_dataset(batch).p)


def estimate_fit_seconds(problem: Problem) -> float:
    """Return the predicted duration of one fit to all rows, its preprocessing and tuning included."""
    learner, batch = problem.learner, problem.batch
    return _estimate_learner_seconds(learner, batch, count_encoded_columns(learner, batch))


def count_fits_within(seconds: float, problem: Problem) -> int:
    """Return the number of fits that takes about `seconds`, to two significant digits."""
    return max(1, int(float(f"{seconds / estimate_fit_seconds(problem):.2g}")))


def _estimate_learner_seconds(learner: Any, batch: Batch, p: int) -> float:
    n, class_count, path_length = batch.n, batch.n_classes, len(learner.candidates)
    # A fixed overhead, one pass over X, and the Gram matrix.
    solve_seconds = 1e-4 + n * p * (1e-8 + 1e-10 * min(n, p))
    match learner:
        case Pipeline():
            return 2e-4 + 1e-8 * n * p + _estimate_learner_seconds(learner.learner, batch, p)
        case Tuned():
            by: Any = learner.by
            by = by.choose_resampling(batch, learner.learner) if isinstance(by, InnerValidation) else by
            inner_fit_count = getattr(by, "k", _INNER_FOLD_COUNT) * getattr(by, "repeats", 1)
            if isinstance(by, LeaveOneOut):
                inner_fit_count = 1 if has_closed_form_leave_one_out(learner.learner) else n
            return (1 + inner_fit_count) * _estimate_learner_seconds(learner.learner, batch, p)
        case TranslatedLearner():
            return _estimate_learner_seconds(learner.fast, batch, p)
        case LeastSquares() | Ridge():
            return solve_seconds
        case Lasso():
            return solve_seconds + 2e-8 * p * min(n, p) ** 2
        case Logistic() if class_count > 2:
            return path_length * (1e-4 + 3e-8 * n * (p + 1) * class_count)
        case Logistic():
            return path_length * solve_seconds
        case Forest():
            compared_count = p if learner.max_features is None else p**0.5
            return learner.tree_count * (1e-5 + 3e-9 * n * math.log2(n) * (compared_count + class_count))
        case NearestNeighbors():
            return 1e-4 + n * n * (1e-9 + 1e-10 * p) / 5
    if hasattr(learner, "estimator"):  # a Path; an isinstance check would import scikit-learn
        return _estimate_sklearn_seconds(learner.estimator, n * p, class_count) * path_length
    return _SOLVES_PER_OTHER_FIT * solve_seconds


def _estimate_sklearn_seconds(model: Any, element_count: int, class_count: int) -> float:
    """Return the slowest step plus every step's overhead, times the fits of the largest parameter search."""
    from sklearn.model_selection import ParameterGrid

    from simkit.adapters.sklearn.cloning import list_nested_estimators

    steps = [step for step in list_nested_estimators(model) if hasattr(step, "fit")]
    fit_count = 1
    for step in steps:
        if hasattr(step, "cv"):
            has_grid = hasattr(step, "param_grid")
            grid_size = len(ParameterGrid(step.param_grid)) if has_grid else _DEFAULT_GRID_SIZE
            fit_count = max(fit_count, _INNER_FOLD_COUNT * getattr(step, "n_iter", grid_size))
    max_step_seconds = max((_estimate_step_seconds(step, element_count) for step in steps), default=0)
    if class_count > 2 and any("Boost" in type(step).__name__ for step in steps):
        max_step_seconds *= class_count  # one tree for each class
    return fit_count * (_SKLEARN_STEP_OVERHEAD_SECONDS * len(steps) + max_step_seconds)


def _estimate_step_seconds(step: object, element_count: int) -> float:
    """Return a fixed cost plus a cost for each element of X, by the package that defines `step`."""
    library, package, *_ = f"{type(step).__module__}.".split(".")
    if tree_count := getattr(step, "n_estimators", None):
        return tree_count * (1e-3 + 2e-7 * element_count)
    if library != "sklearn" or package in _SLOW_SKLEARN_PACKAGES:
        return 0.04 + 3e-6 * element_count
    return element_count * (1e-6 if package in ("neighbors", "tree") else 2e-7)
