import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from support.interval_cases import ALPHAS, compute_refit_losses, list_splits, make_problem
from support.monte_carlo import assert_mean

import simkit as sk
from simkit.estimators.bootstrap.estimator import compute_632_plus_estimate
from simkit.estimators.bootstrap.no_information_error import compute_no_information_error
from simkit.evaluation.estimation import as_problem


@pytest.mark.parametrize("grouped", [False, True])
def test_bootstrap_kinds_match_formulas(grouped):
    problem = make_problem(grouped)
    X, y, rows = problem.batch.X[0], problem.batch.y[0], np.arange(problem.batch.n)
    trains = [train for _, train in list_splits(sk.Bootstrap(resamples=6), problem.batch)]
    losses = np.array([compute_refit_losses(X, y, train, rows) for train in trains])
    training_losses = compute_refit_losses(X, y, rows, rows)
    omitting_resamples = [[s for s, train in enumerate(trains) if i not in train] for i in rows]
    err, oob = (
        training_losses.mean(0),
        np.mean([losses[s, i].mean(0) for i, s in enumerate(omitting_resamples) if s], 0),
    )
    fitted = np.column_stack([sk.fit(X, y, sk.Ridge(alpha)).predict(X) for alpha in ALPHAS])
    gamma = ((y[:, None, None] - fitted) ** 2).mean((0, 1))
    assert (err < oob).all() and (oob < gamma).all()
    weight = 0.632 / (1 - 0.368 * (oob - err) / (gamma - err))
    expected = {
        "naive": losses.mean((0, 1)),
        "oob": oob,
        ".632": 0.368 * err + 0.632 * oob,
        ".632+": (1 - weight) * err + weight * oob,
        "optimism": err + np.mean([L.mean(0) - L[t].mean(0) for L, t in zip(losses, trains, strict=True)], 0),
    }
    for kind, value in expected.items():
        np.testing.assert_allclose(sk.Bootstrap(kind, 6).estimate(problem).value[0], value, err_msg=kind)


def test_bootstrap_resamples_entire_groups_uniformly():
    batch = make_problem(grouped=True).batch
    groups, group_copy_counts = batch.groups[0], []
    for test, train in list_splits(sk.Bootstrap(resamples=400), batch):
        copies = np.bincount(train, minlength=batch.n)
        group_copy_counts.append(copies[np.unique(groups, return_index=True)[1]])
        assert (copies == group_copy_counts[-1][groups]).all() and group_copy_counts[
            -1
        ].sum() == groups.max() + 1
        assert test.tolist() == np.flatnonzero(copies == 0).tolist()
    assert_mean(np.transpose(group_copy_counts), 1)


@settings(derandomize=True, deadline=None)
@given(*[st.floats(0, 1e6)] * 3)
def test_632_plus_is_between_training_and_out_of_bag_error(err, oob, gamma):
    value = compute_632_plus_estimate(*np.array([[err], [oob], [gamma]]))[0]
    assert min(err, oob) * (1 - 1e-12) - 1e-300 <= value <= max(err, oob) * (1 + 1e-12) + 1e-300


@pytest.mark.parametrize("loss", ["squared", "absolute", lambda y, p: abs(y - p) ** 1.5, "zero_one"])
def test_no_information_error_equals_mean_over_all_pairs(loss):
    X = np.random.default_rng(0).normal(size=(30, 2))
    y = np.digitize(X.sum(1), [-1, 1]) if loss == "zero_one" else X.sum(1) + 100
    problem = as_problem(
        X, y, sk.NearestNeighbors(3), "zero_one" if loss == "zero_one" else loss, None, None, 0
    )
    fitted = problem.whole.held_out[0, 0, :, 0]
    fitted = fitted.argmax(1) if loss == "zero_one" else fitted
    np.testing.assert_allclose(
        compute_no_information_error(problem), problem.loss(y.repeat(30), np.tile(fitted, 30)).mean()
    )


@pytest.mark.parametrize("loss", ["absolute", lambda y, p: (y - p) ** 2])
def test_bootstrap_memory_is_linear_in_row_count(loss):
    x = np.random.default_rng(0).normal(size=50_000)
    sk.estimate(x[:50], x[:50] ** 3, sk.LeastSquares(), sk.Bootstrap(resamples=2), loss=loss)
    tracemalloc.start()
    sk.estimate(x, x**3, sk.LeastSquares(), sk.Bootstrap(resamples=2), loss=loss)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * x.nbytes


def test_bootstrap_auc_optimism_matches_sklearn():
    X = np.random.default_rng(0).normal(size=(60, 4))
    y, rows = 1 * (X[:, 0] + np.sin(9 * X[:, 1]) > 0), np.arange(60)
    problem, estimator = as_problem(X, y, sk.Logistic(1), "auc", None, None, 0), sk.Bootstrap("optimism", 4)

    def compute_aucs(train):
        scores = LogisticRegression(tol=1e-10).fit(X[train], y[train]).decision_function(X)
        return roc_auc_score(y[train], scores[train]), roc_auc_score(y, scores)

    optimism = np.mean(
        [np.subtract(*compute_aucs(train)) for _, train in list_splits(estimator, problem.batch)]
    )
    np.testing.assert_allclose(estimator.estimate(problem).value, 1 - compute_aucs(rows)[0] + optimism)


class LeakCounter(RegressorMixin, BaseEstimator):
    """Count predictions, and those at training rows. Column 0 is the row index."""

    prediction_count, leak_count = 0, 0

    def __init__(self, shift=0):
        self.shift = shift

    def fit(self, X, y):
        self.rows_ = X[:, 0]
        return self

    def predict(self, X):
        LeakCounter.prediction_count += len(X)
        LeakCounter.leak_count += np.isin(X[X[:, 0] > 0, 0], self.rows_).sum()  # row 0 also fills padding
        return np.full(len(X), float(self.shift))


@pytest.mark.parametrize(
    "learner",
    [
        sk.Tuned(sk.Path(LeakCounter(), shift=[0, 1]), by=sk.KFold(3)),
        sk.Tuned(sk.Path(LeakCounter(), shift=[0, 1]), by=sk.LeaveOneOut()),
        sk.Tuned(sk.Path(LeakCounter(), shift=[0, 1]), by=sk.Bootstrap("oob", 3)),
        GridSearchCV(LeakCounter(), {"shift": [0, 1]}, cv=3),
    ],
)
def test_bootstrap_duplicate_rows_do_not_leak_into_tuning(learner):
    LeakCounter.prediction_count = LeakCounter.leak_count = 0
    sk.estimate(np.arange(20.0), np.sin(np.arange(20)), learner, sk.Bootstrap("oob", 3))
    assert LeakCounter.prediction_count > 60 and LeakCounter.leak_count == 0
