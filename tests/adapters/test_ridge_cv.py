"""RidgeCV's leave-one-out leaves out whole groups, and all copies of a row."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge, RidgeClassifier, RidgeClassifierCV, RidgeCV
from sklearn.metrics import accuracy_score

import simkit as sk
from simkit.adapters.sklearn.ridge_cv import leave_units_out

ALPHAS = np.logspace(-1, 3, 9)


def refit_without_each_unit(model, X, y, units, weights):
    predictions = np.empty((len(y), 1))
    for unit in np.unique(units):
        fitted = clone(model).fit(X[units != unit], y[units != unit], weights[units != unit])
        predict = fitted.decision_function if is_classifier(model) else fitted.predict
        predictions[units == unit, 0] = predict(X[units == unit])
    return predictions[:, 0]


@pytest.mark.parametrize(("p", "unit_count", "fit_intercept"), [(3, 4, True), (8, 12, False), (50, 9, True)])
@pytest.mark.parametrize("convert", [np.array, csr_array])
def test_selected_penalty_matches_refits(p, unit_count, fit_intercept, convert):
    rng = np.random.default_rng(p)
    units, weights = rng.integers(unit_count, size=36), rng.integers(4, size=36) * 1.0
    X = rng.normal(size=(unit_count, p))[units] + rng.normal(size=(36, p))
    y = 0.5 * X[:, 0] + rng.normal(size=unit_count)[units]
    ridges = [Ridge(alpha, fit_intercept=fit_intercept) for alpha in ALPHAS]
    residuals = np.array([y - refit_without_each_unit(ridge, X, y, units, weights) for ridge in ridges])
    for scoring, losses in [(None, residuals**2), ("neg_mean_absolute_error", np.abs(residuals))]:
        model = RidgeCV(ALPHAS, fit_intercept=fit_intercept, scoring=scoring)
        leave_units_out(model, units)
        assert clone(model).fit(convert(X), y, weights).alpha_ == ALPHAS[np.argmin(losses @ weights)]


def test_classifier_penalty_matches_refits():
    rng = np.random.default_rng(0)
    units, X = np.arange(40) // 5, rng.normal(size=(40, 10))
    signs = np.where(X[:, 0] + rng.normal(size=40) > 0, 1, -1)
    scores = [refit_without_each_unit(RidgeClassifier(a), X, signs, units, np.ones(40)) for a in ALPHAS]
    losses = {
        None: [np.mean((signs - score) ** 2) for score in scores],
        "accuracy": [-accuracy_score(signs, np.sign(score)) for score in scores],
    }
    for scoring, expected in losses.items():
        model = RidgeClassifierCV(ALPHAS, scoring=scoring)
        leave_units_out(model, units)
        assert model.fit(X, np.where(signs > 0, "yes", "no")).alpha_ == ALPHAS[np.argmin(expected)]


@pytest.mark.parametrize("groups", [None, np.arange(30), np.arange(30) // 3], ids=["none", "single", "three"])
def test_estimates_match_tuning_by_leave_one_out(groups):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30, 6))
    learners = [RidgeCV(ALPHAS), sk.Tuned(sk.Ridge(ALPHAS), by=sk.LeaveOneOut())]
    estimators = [sk.KFold(3), sk.Bootstrap("oob", 5)]
    result = sk.estimate(X, X[:, 0] + rng.normal(size=30), learners, estimators, groups=groups).estimate
    np.testing.assert_allclose(result[:, 0], result[:, 1])
