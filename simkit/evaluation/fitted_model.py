"""Fit the final model to all rows of the user's data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from simkit.core.input_validation import as_table, encode_features
from simkit.core.learner import Fits, Request, require_finite_numbers
from simkit.core.losses import PredictionType, predict_class
from simkit.core.splits import Splits
from simkit.cube.layout import make_model_axis
from simkit.estimators.base import Problem
from simkit.estimators.validation import validate_problem
from simkit.evaluation.estimation import AUC_CLASSES_HINT, accelerate_problem, as_problem
from simkit.exceptions import DataError, SettingError
from simkit.utils.warning_summary import group_fit_warnings


@dataclass(frozen=True, repr=False, eq=False)
class Fitted:
    """A learner fitted to one dataset. For a path, results have a column for each candidate."""

    _problem: Problem
    acceleration: list[dict[str, str]]
    """For each scikit-learn model in the learner, the path that it took and the reason."""

    def __repr__(self) -> str:
        suffix = "" if self.chosen is None else f", which chose {self.chosen!r}"
        return f"<{self._problem.learner} fitted to {self._problem.batch.n} rows{suffix}>"

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted class labels; None in regression."""
        return self._problem.batch.classes

    @property
    def chosen(self) -> Any:
        """The `model` label of the candidate that `Tuned` selected; None if the learner is not tuned."""
        with np.errstate(all="ignore"):
            selection = self._problem.learner.select_candidate(self._problem.batch, self._problem.loss)
        if selection is None:
            return None
        path, candidate_indices = selection
        model_axis, _ = make_model_axis(path)
        return model_axis.labels[candidate_indices[0]]

    @property
    def coef(self) -> np.ndarray:
        """The intercept, then a slope for each column, of a linear model; for each class if multinomial."""
        if not self._problem.learner.traits.link:
            raise AttributeError(f"{self._problem.learner} is not linear in X, so it has no coefficients.")
        return self._extract_result(self._fit_all_rows(Request(self._problem.loss, coef=True)).coef)

    def predict(self, X: Any) -> np.ndarray:
        """Predict values in regression, and class labels in classification.

        Parameters
        ----------
        X : array, list or data frame
            New rows, with the columns of the training data.

        Returns
        -------
        ndarray of shape (rows,), or (rows, candidates) for a path
        """
        batch = self._problem.batch
        if batch.classes is None:
            return self._predict_output(X, "value")
        return batch.labels(predict_class(self._predict_output(X, "label"), batch.n_classes > 2))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each of `classes`.

        Parameters
        ----------
        X : array, list or data frame
            New rows, with the columns of the training data.

        Returns
        -------
        ndarray of shape (rows, classes), or (rows, candidates, classes) for a path
        """
        if self.classes is None or not self._problem.learner.traits.probabilities:
            raise SettingError(f"{self._problem.learner} does not predict probabilities here. Use predict.")
        probabilities = self._predict_output(X, "probability")
        if len(self.classes) > 2:
            return probabilities
        return np.stack([1 - probabilities, probabilities], -1)

    def _predict_output(self, X: Any, output: PredictionType) -> np.ndarray:
        batch, loss, table = self._problem.batch, self._problem.loss, as_table(X)
        if np.ndim(X) == 1 and len(table) == batch.p > 1:
            raise DataError(
                "X has one axis, which means one column. For one row, pass X[[0]] or X.iloc[[0]]."
            )
        if isinstance(table, pd.DataFrame) and batch.schema and batch.schema.is_frame:
            if missing := [name for name in batch.schema.names if name not in table]:
                raise DataError(f"X lacks the column {missing[0]!r}, which the model was fitted with.")
            table = table if list(table) == batch.schema.names else table[batch.schema.names]
        if table.shape[1] != batch.p:
            raise DataError(f"The model was fitted to {batch.p} columns, but X has {table.shape[1]}.")
        points, schema = encode_features(table, batch.schema)
        points = points[None]
        if schema is not None and batch.schema is None:
            schema.require_numbers("A model that was fitted to an array of numbers")
        if not self._problem.learner.traits.raw_input:
            require_finite_numbers(replace(batch, X=points), self._problem.learner)
        return self._extract_result(self._fit_all_rows(Request(loss, new=points, output=output)).at_new)

    def _fit_all_rows(self, request: Request) -> Fits:
        batch = self._problem.batch
        with np.errstate(all="ignore"):
            return self._problem.learner.fit(batch, Splits.whole(batch, predict=False), request)

    def _extract_result(self, array: np.ndarray | None) -> np.ndarray:
        """Reduce (1, 1, rows, M) to (rows, M) for a path, and otherwise to (rows,)."""
        assert array is not None
        model_axis, _ = make_model_axis(self._problem.learner)
        return array[0, 0] if model_axis.is_dimension else array[0, 0, :, 0]


@group_fit_warnings()
def fit(
    X: Any,
    y: Any,
    learner: Any,
    *,
    loss: Any = None,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    seed: int = 0,
    accelerate: bool = True,
) -> Fitted:
    """Fit the learner to all rows.

    Parameters
    ----------
    X, y, learner, sample_weight, accelerate
        As in `estimate`.
    loss, groups, time, seed
        As in `estimate`. They apply to any tuning inside the learner.

    Returns
    -------
    Fitted
        The model, with `predict`, `predict_proba`, `coef`, `classes` and `chosen`.

    Examples
    --------
    >>> import simkit as sk
    >>> x = np.arange(8.0)
    >>> model = fit(x, x**2, sk.Tuned(sk.Polynomial([0, 1, 2]), by=sk.LeaveOneOut()))
    >>> model.chosen, model.predict([10]).round(6)
    (2, array([100.]))
    """
    problem = as_problem(X, y, learner, loss, groups, time, seed, sample_weight)
    validate_problem(problem, {})
    problem, records = accelerate_problem(problem, accelerate)
    # The model refits on each call, so it must not alias arrays that the caller may modify.
    batch = replace(problem.batch, X=problem.batch.X.copy(), y=problem.batch.y.copy())
    model = Fitted(problem.with_batch(batch), records.get("acceleration", []))
    with np.errstate(all="ignore"):
        selection = problem.learner.select_candidate(batch, problem.loss)
    if selection is not None and selection[1][0] < 0:
        hint = f" {AUC_CLASSES_HINT}" if problem.loss.per_pair else ""
        raise SettingError(
            f"{problem.learner} has no estimate to choose by: `by` returned NaN for all candidates.{hint}"
        )
    model._fit_all_rows(Request(problem.loss, new=batch.X[:, :1]))  # Raise errors now, not in `predict`.
    return model
