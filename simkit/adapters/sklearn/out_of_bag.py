"""Read the out-of-bag predictions of scikit-learn's bagged models."""

import warnings
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from simkit.adapters.base import RowSubset
from simkit.adapters.sklearn.cloning import format_model
from simkit.adapters.sklearn.learner import Path
from simkit.core.batch import Batch
from simkit.core.learner import Learner
from simkit.exceptions import SettingError
from simkit.utils.global_random_state import restore_global_generators


def list_bagged_models(learner: Learner) -> list[Any]:
    """Return the model of each candidate, or raise SettingError unless all have out-of-bag predictions."""
    models = learner._models if isinstance(learner, Path) else [learner]
    for model in models:
        if isinstance(model, Pipeline):
            raise SettingError(
                f"OutOfBag cannot evaluate {format_model(model)}: a pipeline fits its transformers to the "
                "out-of-bag rows too. Use KFold, or put the pipeline inside a bagging model."
            )
        if not hasattr(model, "oob_score"):
            raise SettingError(
                "OutOfBag needs a bagged scikit-learn model, such as RandomForestRegressor or "
                f"BaggingClassifier; got {format_model(model)}. Use KFold."
            )
        if not getattr(model, "bootstrap", False):
            raise SettingError(f"OutOfBag needs bootstrap=True; got {format_model(model)}.")
    return models


def predict_out_of_bag(model: Any, batch: Batch, index: int) -> np.ndarray:
    """Fit `model` to the dataset at `index`, and predict each row by the members that did not train on it.

    Returns (n,), or (n, classes) for more than two classes, with NaN where there is no such member.
    """
    path = Path(model)
    path.estimator.set_params(oob_score=True, warm_start=False)
    with restore_global_generators(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
        predictor: Any = path._fit_seeded(RowSubset.from_dataset(batch, index), 0, False, False)
    fitted = predictor.model
    if predictor.classes is None:
        predictions = np.array(fitted.oob_prediction_, np.float64)
        is_missing = predictions == 0  # scikit-learn's placeholder, which may also be a true prediction
        for rows in fitted.estimators_samples_ if is_missing.any() else ():
            is_missing &= np.bincount(rows, minlength=batch.n) > 0
        return np.where(is_missing, np.nan, predictions)
    probabilities = np.zeros((batch.n, batch.n_classes))
    probabilities[:, np.searchsorted(predictor.classes, fitted.classes_)] = fitted.oob_decision_function_
    probabilities[~(probabilities.sum(1) > 0)] = np.nan  # the placeholder is 0 or NaN
    return probabilities if batch.n_classes > 2 else probabilities[:, 1]
