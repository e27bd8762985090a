"""Build the learners that are accepted by name.

Each imputes, encodes and standardizes inside each fold, and tunes its penalty there, so that its result
depends neither on the units of a column nor on whether a cell is missing.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Learner, TaskType
from simkit.core.losses import as_loss
from simkit.estimators.base import Estimate, Estimator, Problem
from simkit.estimators.cross_validation import KFold, LeaveOneOut
from simkit.estimators.forward_chaining import ForwardChaining
from simkit.estimators.sampling_units import compute_dense_ranks, count_units
from simkit.estimators.tuning import Tuned
from simkit.exceptions import SettingError
from simkit.learners.forest import Forest
from simkit.learners.linear.lasso import Lasso
from simkit.learners.linear.least_squares import LeastSquares
from simkit.learners.linear.logistic import Logistic
from simkit.learners.linear.ridge import Ridge
from simkit.learners.neighbors import NearestNeighbors
from simkit.learners.preprocessing.column_map import ByColumn, Chain
from simkit.learners.preprocessing.encoding import OneHot
from simkit.learners.preprocessing.imputation import Impute
from simkit.learners.preprocessing.pipeline import Pipeline
from simkit.learners.preprocessing.scaling import Standardize
from simkit.utils.validation import validate_choice

TASK_BY_NAME: dict[str, TaskType | None] = {
    **dict.fromkeys(["ridge", "least-squares", "lasso"], "regression"),
    "logistic": "classification",
    **dict.fromkeys(["neighbors", "forest", "boosting"]),
}
MAX_CATEGORIES = 50
RIDGE_PENALTIES = np.logspace(-3, 5, 17)
LOGISTIC_PENALTIES = np.logspace(-2, 3, 6)
_LASSO_PENALTIES = np.logspace(-3, 0, 13)  # times the standard deviation of y
_NEIGHBOR_COUNTS = (1, 3, 5, 10, 20, 50)
_MIN_ROWS_PER_NEIGHBOR = 5  # leaves k rows in the smallest inner training set
_FOREST_DESCRIPTION = "a random forest of 100 trees"
_INNER_FOLD_COUNT = 5
_INNER_BLOCK_COUNT = 3


class NamedLearner(NamedTuple):
    learner: Learner
    description: str


@component
class InnerValidation(Estimator):
    """Score a path under the loss `loss_name`, on splits that respect the training set's groups and time.

    The loss is fixed, so that the models do not depend on which metrics are reported.
    """

    loss_name: str

    supports_sample_weight = True

    def estimate(self, problem: Problem) -> Estimate:
        batch, resampling = problem.batch, self.choose_resampling(problem.batch, problem.learner)
        if resampling is None:  # nothing can be held out, so prefer the middle of the path
            distances = np.abs(np.arange(problem.n_candidates) - problem.n_candidates // 2)
            return Estimate(np.tile(distances * 1.0, (len(batch), 1)))
        return resampling.estimate(replace(problem, loss=as_loss(self.loss_name, batch.classes)))

    @staticmethod
    def choose_resampling(batch: Batch, learner: Learner) -> KFold | LeaveOneOut | ForwardChaining | None:
        if batch.time is not None:
            k = min(_INNER_BLOCK_COUNT, compute_dense_ranks(batch.time).max(1).min())
            return ForwardChaining(k, ignore_groups=True) if k else None
        k = min(_INNER_FOLD_COUNT, count_units(batch, ignore_groups=False).min())
        if k < 2:
            return None
        if isinstance(learner, Ridge) and batch.units is None:
            return LeaveOneOut()
        return KFold(k, stratify=bool(batch.n_classes))


def normalize_learner_name(name: str) -> str:
    return validate_choice("learner", name.lower().replace("_", "-"), TASK_BY_NAME)


def convert_to_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert dates and durations to days, numbers to floats, and infinity to NaN. Nothing is fitted.

    Text that differs in every row is dropped, because its indicators would be 0 in every held-out row.
    """
    converted: dict[object, Any] = {}
    for name, column in frame.items():
        if column.dtype.kind == "M":
            column = column - pd.Timestamp("2000-01-01", tz=column.dt.tz)
        if column.dtype.kind == "m":
            column = column / pd.Timedelta(days=1)
        if column.dtype.kind in "biuf":
            values = column.to_numpy(np.float64, na_value=np.nan)
            converted[name] = np.where(np.isinf(values), np.nan, values)
        elif not column.is_unique:
            converted[name] = column.array
    return pd.DataFrame(converted or {"constant": 0.0}, frame.index)


def make_named_learner(name: str, batch: Batch, min_train_size: int, thread_count: int = 1) -> NamedLearner:
    """Build the learner `name` for `batch`, whose X comes from `convert_to_numbers`."""
    if TASK_BY_NAME[name] == "regression" and batch.n_classes > 2:
        raise SettingError(
            f"learners={name!r} predicts a number, but y has {batch.n_classes} classes. Use logistic."
        )
    model, description = _make_model(name, batch, min_train_size, thread_count)
    text_columns = () if batch.schema is None else tuple(sorted(batch.schema.levels))
    numeric_columns = tuple(sorted(set(range(batch.p)) - set(text_columns)))
    prepare_numbers = Chain((Impute("median"), Standardize()))
    encode_text = OneHot(MAX_CATEGORIES, drop="if_binary")
    transformer = ByColumn(((prepare_numbers, numeric_columns), (encode_text, text_columns)))
    return NamedLearner(Pipeline(transformer, model), description)


def _make_model(name: str, batch: Batch, min_train_size: int, thread_count: int) -> tuple[Any, str]:
    # A penalty competes with the nonzero eigenvalues of X'WX, which grow with the weights and with p > n.
    mean_weight = 1 if batch.sample_weight is None else batch.sample_weight.mean()
    penalty_scale = mean_weight * max(1, batch.p / batch.n)
    by_squared_error = InnerValidation("squared")
    match name:
        case "least-squares":
            return LeastSquares(), "least-squares regression"
        case "ridge":
            model = Tuned(Ridge(penalty_scale * RIDGE_PENALTIES), by_squared_error)
            return model, "ridge regression, with the penalty tuned inside each fold"
        case "lasso":
            model = Tuned(Lasso((batch.y.std() or 1) * _LASSO_PENALTIES), by_squared_error)
            return model, "the lasso, with the penalty tuned inside each fold"
        case "logistic":
            model = Tuned(Logistic(penalty_scale * LOGISTIC_PENALTIES), InnerValidation("log"))
            return model, "logistic regression, with an L2 penalty tuned inside each fold"
        case "neighbors":
            ks = [k for k in _NEIGHBOR_COUNTS if k == 1 or k * _MIN_ROWS_PER_NEIGHBOR <= min_train_size]
            model = Tuned(NearestNeighbors(ks), InnerValidation("brier" if batch.n_classes else "squared"))
            return model, "k nearest neighbors, with k tuned inside each fold"
        case "forest" if batch.sample_weight is None:
            forest = Forest("gini", max_features="sqrt") if batch.n_classes else Forest("squared_error")
            return replace(forest, thread_count=thread_count), _FOREST_DESCRIPTION
    from sklearn import ensemble

    kind = "Classifier" if batch.n_classes else "Regressor"
    if name == "forest":
        return getattr(ensemble, f"RandomForest{kind}")(), _FOREST_DESCRIPTION
    description = f"gradient boosting (scikit-learn's HistGradientBoosting{kind}, with its defaults)"
    return getattr(ensemble, f"HistGradientBoosting{kind}")(), description
