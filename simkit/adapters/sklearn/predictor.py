"""Get predictions from a fitted scikit-learn model, and validate them."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from simkit.adapters.base import Predictor, RowSubset
from simkit.adapters.sklearn.steps import apply_transformers
from simkit.core.losses import PredictionType
from simkit.exceptions import UserCodeError

_PROBABILITY_TOLERANCE = 1e-4  # float32 probabilities sum to 1 only to about this


@dataclass(frozen=True, eq=False)
class SklearnPredictor(Predictor):
    """A fitted model, after two lists of fitted transformers. All candidates have the same shared list.

    `classes` are those of the dataset, or None for a regressor. `y` is the training target.
    """

    model: Any
    shared_transformers: list[Any]
    transformers: list[Any]
    classes: np.ndarray | None
    y: np.ndarray

    @property
    def coef(self) -> np.ndarray:
        return np.append(self.model.intercept_, self.model.coef_)

    def predict(self, subset: RowSubset, needs: PredictionType) -> np.ndarray:
        model, classes, row_count = self.model, self.classes, len(subset.rows)
        X = apply_transformers(self.transformers, self._apply_shared_transformers(subset))
        if classes is None:
            return self._call_model("predict", X, row_count)
        has_scores = needs == "score" and hasattr(model, "decision_function")
        if has_scores and len(classes) == len(self._get_classes()) == 2:
            return self._call_model("decision_function", X, row_count)
        if needs != "label" and hasattr(model, "predict_proba"):
            probabilities = self._predict_probabilities(X, row_count, classes)
        else:
            probabilities = self._predict_indicators(X, row_count, classes)
        return probabilities[:, 1] if len(classes) == 2 else probabilities

    def _apply_shared_transformers(self, subset: RowSubset) -> Any:
        if not (shared := self.shared_transformers):
            return subset.decode_features()
        # The copy protects the cached output from a later step that works in place.
        return deepcopy(
            subset.cached(id(shared), lambda: apply_transformers(shared, subset.decode_features()))
        )

    def _get_classes(self) -> np.ndarray:
        """Return the classes that the model was trained on, in the order of its probabilities."""
        return self.model.classes_ if hasattr(self.model, "classes_") else np.unique(self.y)

    def _call_model(self, method: str, X: Any, row_count: int) -> np.ndarray:
        values = np.asarray(getattr(self.model, method)(X))
        if values.size != row_count:
            self._raise_invalid_output(method, f"one value for each of the {row_count} rows", values.shape)
        return values.reshape(row_count)

    def _predict_indicators(self, X: Any, row_count: int, classes: np.ndarray) -> np.ndarray:
        """Return (rows, classes), with 1 at each predicted label, and NaN for a row predicted as NaN."""
        labels = self._call_model("predict", X, row_count)
        indicators = (labels[:, None] == classes).astype(np.float64)
        is_unknown = ~indicators.any(1)
        if is_unknown.any():
            is_nan = labels != labels
            if (is_invalid := is_unknown & ~is_nan).any():
                expected = f"class labels, which are {classes.tolist()}"
                self._raise_invalid_output("predict", expected, labels[is_invalid].tolist()[0])
            indicators[is_nan] = np.nan
        return indicators

    def _predict_probabilities(self, X: Any, row_count: int, classes: np.ndarray) -> np.ndarray:
        values = np.asarray(self.model.predict_proba(X), np.float64)
        has_all_classes = not hasattr(self.model, "classes_") and values.shape == (row_count, len(classes))
        columns = np.searchsorted(classes, classes if has_all_classes else self._get_classes())
        if values.shape != (row_count, len(columns)):
            self._raise_invalid_output("predict_proba", f"shape {(row_count, len(columns))}", values.shape)
        is_invalid = (np.abs(values.sum(1) - 1) > _PROBABILITY_TOLERANCE) | (values.min(1) < 0)
        if is_invalid.any():
            expected = "probabilities that sum to 1 in each row"
            self._raise_invalid_output("predict_proba", expected, values[is_invalid][0].tolist())
        probabilities = np.zeros((row_count, len(classes)))
        probabilities[:, columns] = values
        return probabilities

    def _raise_invalid_output(self, method: str, expected: str, actual: Any) -> None:
        raise UserCodeError(f"{type(self.model).__name__}.{method} must return {expected}; got {actual!r}.")
