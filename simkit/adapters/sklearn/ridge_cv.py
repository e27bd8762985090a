"""Turn the leave-one-out of `RidgeCV` into leave-one-group-out, in closed form.

Without it, the other rows of a group, or the copies of a row in a bootstrap resample, would stay in the
training set, and the smallest penalty would win.
"""

from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.metrics import check_scoring
from sklearn.model_selection import PredefinedSplit
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import check_array, compute_sample_weight

from simkit.core.splits import list_unit_rows
from simkit.exceptions import SettingError


class _LeaveUnitOut:
    """Selects the penalty with `cv.test_fold` as each row's unit, and then fits that penalty alone."""

    alphas: Any
    cv: Any
    scoring: Any

    def fit(self, X: Any, y: Any, sample_weight: np.ndarray | None = None) -> Self:
        self.alphas = [_select_alpha(self, X, np.asarray(y), sample_weight)]
        self.cv = self.scoring = None
        return super().fit(X, y, sample_weight=sample_weight)  # type: ignore[misc]


class _UnitRidgeCV(_LeaveUnitOut, RidgeCV):
    pass


class _UnitRidgeClassifierCV(_LeaveUnitOut, RidgeClassifierCV):
    pass


_SUBCLASS_BY_CLASS = {RidgeCV: _UnitRidgeCV, RidgeClassifierCV: _UnitRidgeClassifierCV}


def uses_ridge_leave_one_out(model: Any) -> bool:
    return isinstance(model, RidgeCV | RidgeClassifierCV) and model.cv is None


def leave_units_out(model: Any, units: np.ndarray) -> None:
    """Modify the unfitted `model` in place, so that it holds out the rows of each of `units` together."""
    _, codes = np.unique(units, return_inverse=True)
    if codes.max() == len(codes) - 1 or np.size(model.alphas) == 1:
        return
    if not codes.any():
        raise SettingError(f"{type(model).__name__} needs at least 2 groups to select its penalty; got 1.")
    model.cv = PredefinedSplit(codes)
    # A change of class survives `clone` in an enclosing model. A user's subclass refits these splits.
    model.__class__ = _SUBCLASS_BY_CLASS.get(type(model), type(model))


def _select_alpha(model: Any, X: Any, y: np.ndarray, sample_weight: np.ndarray | None) -> float:
    """Return the first penalty with the best score over all held-out rows, as `RidgeCV` does."""
    weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
    targets = y.reshape(len(y), -1)
    if isinstance(model, RidgeClassifierCV):
        targets = LabelBinarizer(neg_label=-1).fit_transform(y)
        weights = weights * compute_sample_weight(model.class_weight, y)
    is_kept = weights > 0
    X = check_array(X, accept_sparse="csr", dtype=np.float64)[is_kept]
    y, targets, weights, units = y[is_kept], targets[is_kept], weights[is_kept], model.cv.test_fold[is_kept]
    scores = []
    for residuals in _iter_held_out_residuals(model, X, targets, weights, units):
        if model.scoring is None:
            scores.append(-weights @ (residuals**2).sum(1))
        else:
            scores.append(_score_predictions(model, targets - residuals, y, weights, sample_weight is None))
    return model.alphas[np.nanargmax(scores)]


def _iter_held_out_residuals(
    model: Any, X: Any, targets: np.ndarray, weights: np.ndarray, units: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the residuals (n, outputs) of each penalty, each row's from the fit without its unit.

    With the hat matrix H = V V' and the residuals r of the fit to all rows, those of unit g are
    (I - V_g V_g')^-1 r_g.
    """
    if issparse(X) and X.shape[1] > X.shape[0]:  # any X with the same X X' has the same hat matrix
        eigenvalues, eigenvectors = np.linalg.eigh((X @ X.T).toarray())
        X = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    X, roots = X.toarray() if issparse(X) else X, np.sqrt(weights)[:, None]
    if model.fit_intercept:
        X = X - np.average(X, axis=0, weights=weights)
    U, singular_values, _ = np.linalg.svd(roots * X, full_matrices=False)
    intercept_column = model.fit_intercept * roots / np.sqrt(weights.sum())
    blocks = list_unit_rows(units)
    for alpha in model.alphas:
        V = np.hstack([intercept_column, U * singular_values / np.sqrt(singular_values**2 + alpha)])
        residuals = roots * targets - V @ (V.T @ (roots * targets))
        for rows in blocks:  # (units, size)
            V_g, r_g = V[rows], residuals[rows]
            if rows.shape[1] <= V.shape[1]:
                residuals[rows] = np.linalg.solve(np.eye(rows.shape[1]) - V_g @ V_g.mT, r_g)
            else:  # the Woodbury identity gives a smaller system
                residuals[rows] += V_g @ np.linalg.solve(np.eye(V.shape[1]) - V_g.mT @ V_g, V_g.mT @ r_g)
        yield residuals / roots


def _score_predictions(
    model: Any, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray, is_unweighted: bool
) -> float:
    """Apply `model.scoring` to held-out `predictions`, through a copy of `model` that returns its input."""
    identity, output_count = copy(model), predictions.shape[1]
    if isinstance(model, RidgeClassifierCV):
        identity.class_weight = identity.cv = identity.scoring = None
        RidgeClassifierCV.fit(identity, predictions, y)  # sets the class labels
    identity.coef_, identity.intercept_ = np.eye(output_count).squeeze(axis=0 if output_count == 1 else ()), 0
    arguments = {} if is_unweighted else {"sample_weight": weights}
    return check_scoring(identity, model.scoring)(identity, predictions, y, **arguments)
