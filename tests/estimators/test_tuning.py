"""Tests of `Tuned` and `Contaminated`: agreement with scikit-learn, and leakage."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import make_pipeline

import simkit as sk
from simkit.core.learner import Request
from simkit.core.splits import Splits
from simkit.evaluation.estimation import as_problem

RNG = np.random.default_rng(0)
X = RNG.normal(size=(36, 12))
Y = X[:, 0] + 2 * RNG.normal(size=36)
ALPHAS, MSE = [0.1, 3, 10, 30, 100, 1000], "neg_mean_squared_error"
FOLDS = sk.KFold(3, shuffle=False)


def make_screening_pipeline(model):
    return make_pipeline(SelectKBest(f_regression, k=3), model)


def make_grid_search():
    grid = {"selectkbest__k": [2, 6], "ridge__alpha": ALPHAS[:4]}
    return ms.GridSearchCV(make_screening_pipeline(Ridge()), grid, cv=3, scoring=MSE)


def compute_cv_error(model, features=X):
    return -ms.cross_val_score(model, features, Y, cv=3, scoring=MSE).mean()


def compute_estimates(learner, estimators, **options):
    return sk.estimate(X, Y, learner, estimators, **options).estimate.values


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [sk.Tuned(sk.Screen([2, 6], sk.Ridge(ALPHAS[:4])), by=FOLDS), make_grid_search()],
    ids=["built-in", "search"],
)
def test_nested_and_contaminated_cv_match_sklearn(learner):
    best = make_grid_search().fit(X, Y).best_estimator_
    expected = [compute_cv_error(make_grid_search()), compute_cv_error(best[-1], best[0].transform(X))]
    assert compute_estimates(learner, [FOLDS, sk.Contaminated(FOLDS)]) == pytest.approx(expected, rel=1e-9)
    assert sk.fit(X, Y, learner).predict(X[:4]) == pytest.approx(best.predict(X[:4]), rel=1e-9)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_nested_ridge_on_wide_data_matches_sklearn(offset):
    wide = np.hstack([X, np.random.default_rng(1).normal(size=(36, 90))]) + offset
    wide[5] = wide[4]
    actual = sk.estimate(wide, Y, sk.Tuned(sk.Ridge(ALPHAS), by=FOLDS), FOLDS).estimate.item()
    expected = compute_cv_error(ms.GridSearchCV(Ridge(), {"alpha": ALPHAS}, cv=3, scoring=MSE), wide)
    assert actual == pytest.approx(expected, rel=1e-8)


def test_contaminated_fixes_penalty_of_ridge_cv():
    expected = compute_cv_error(Ridge(RidgeCV(ALPHAS).fit(X, Y).alpha_))
    assert compute_estimates(RidgeCV(ALPHAS), sk.Contaminated(FOLDS)) == pytest.approx(expected)


def test_contaminated_tuning_equals_minimum_cv_error():
    contaminated = sk.Contaminated(sk.KFold(4))
    assert (
        compute_estimates(sk.Screen(4, sk.Tuned(sk.Ridge(ALPHAS), sk.KFold(4))), contaminated)
        == compute_estimates(sk.Screen(4, sk.Ridge(ALPHAS)), contaminated).min()
    )


@pytest.mark.parametrize("learner", [sk.Ridge(1), Ridge()], ids=repr)
def test_contaminated_equals_estimator_without_preprocessing(learner):
    assert np.equal(*compute_estimates(learner, [sk.KFold(5), sk.Contaminated(sk.KFold(5))]))


def test_tuned_one_standard_error_rule_matches_sklearn():
    folds = np.array([-ms.cross_val_score(Ridge(a), X, Y + X[:, 0], cv=6, scoring=MSE) for a in ALPHAS])
    means = folds.mean(1)
    is_within_one_se = means <= means.min() + folds[means.argmin()].std(ddof=1) / np.sqrt(6)
    path, by = sk.Ridge(ALPHAS), sk.KFold(6, shuffle=False)
    chosen = [sk.fit(X, Y + X[:, 0], sk.Tuned(path, by, rule)).chosen for rule in ("min", "1se")]
    assert chosen == [ALPHAS[means.argmin()], np.array(ALPHAS)[is_within_one_se].max()]
    assert chosen[0] < chosen[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        sk.Screen(2, sk.LeastSquares()),
        sk.Tuned(sk.Ridge(ALPHAS), sk.KFold(3)),
        sk.Tuned(sk.Screen([2, 5], sk.NearestNeighbors([1, 4])), sk.LeaveOneOut()),
        sk.Screen(5, sk.Tuned(sk.Lasso([0.01, 0.1]), sk.Holdout())),
        make_screening_pipeline(Ridge()),
        make_grid_search(),
    ],
    ids=lambda learner: repr(learner)[:30],
)
def test_held_out_label_affects_prediction_only_when_contaminated(learner):
    def predict_first_row(label, contaminated):
        problem = as_problem(X, np.append(label, Y[1:]), learner, None, None, None, 0)
        splits = next(FOLDS.splits(problem.batch))[:, :1]
        request = Request(problem.loss, contaminated=contaminated)
        return problem.learner.fit(problem.batch, splits, request).held_out[0, 0, 0, 0]

    clean, leaked = ([predict_first_row(label, flag) for label in (-40, Y[0], 40)] for flag in (False, True))
    assert np.ptp(clean) < 1e-12
    assert np.ptp(leaked) > 1e-3


class GroupLeakDetector(RegressorMixin, BaseEstimator):
    """Assert that no group is both fitted and predicted. Column 0 is the group."""

    call_count = 0

    def __init__(self, level=0):
        self.level = level

    def fit(self, X, y):
        self.training_groups_ = set(X[:, 0])
        return self

    def predict(self, X):
        GroupLeakDetector.call_count += 1
        assert not self.training_groups_ & set(X[:, 0])
        return np.full(len(X), self.level)


@pytest.mark.parametrize(
    "learner",
    [
        sk.Tuned(sk.Path(GroupLeakDetector(), level=[0, 1]), by=sk.KFold(2)),
        sk.Tuned(sk.Path(GroupLeakDetector(), level=[0, 1]), by=ms.KFold(2)),
        ms.GridSearchCV(GroupLeakDetector(), {"level": [0, 1]}, cv=2, error_score="raise"),
        make_pipeline(
            ms.GridSearchCV(GroupLeakDetector(), {"level": [0, 1]}, cv=ms.GroupKFold(2), error_score="raise")
        ),
    ],
    ids=["tuned", "splitter", "search", "pipeline"],
)
def test_tuned_inner_splits_respect_groups(learner):
    groups, GroupLeakDetector.call_count = np.arange(12) % 4, 0
    sk.estimate(groups, Y[:12], learner, sk.KFold(2), groups=groups)
    assert GroupLeakDetector.call_count >= 2 * (2 * 2 + 1)


@pytest.mark.parametrize("p", [3, 12])
def test_tuned_leave_one_out_on_bootstrap_matches_refits(p):
    learners = {"built-in": sk.Ridge(ALPHAS), "refitted": sk.Path(Ridge(), alpha=ALPHAS)}
    tuned = {name: sk.Tuned(path, sk.LeaveOneOut()) for name, path in learners.items()}
    [[actual, refitted]] = sk.estimate(X[:11, :p], Y[:11], tuned, sk.Bootstrap("oob", 8)).estimate.values
    assert actual == pytest.approx(refitted, rel=1e-9)


@pytest.mark.parametrize("has_copies", [False, True])
@pytest.mark.parametrize(
    ("n", "p", "loss"),
    [(12, 10, "squared"), (21, 1, "absolute"), (75, 9, "squared"), (15, 15, "absolute"), (47, 50, "squared")],
)
def test_ridge_tuning_solver_matches_refits(n, p, loss, has_copies):
    rng = np.random.default_rng(n)
    features, alphas = rng.normal(size=(n, p)) + 10, np.logspace(-1, 2, 11)
    targets, rows = features[:, :5].sum(1) + rng.normal(size=n), np.arange(n)
    learner = sk.Tuned(sk.Ridge(alphas), sk.LeaveOneOut())
    problem = as_problem(features, targets, learner, loss, None, None, 0)
    if has_copies:
        splits = Splits.from_lists([[(rng.integers(n, size=n), rows[:3]) for _ in range(3)]], n)
    else:
        splits = next(sk.KFold(4).splits(problem.batch))
    fits = learner.fit(problem.batch, splits, Request(problem.loss, coef=True, dof=True))

    def fit_path(train):
        A = features[train] - features[train].mean(0)
        systems = A.T @ A + alphas[:, None, None] * np.eye(p)
        slopes = np.linalg.solve(systems, A.T @ (targets[train] - targets[train].mean()))
        return np.c_[targets[train].mean() - slopes @ features[train].mean(0), slopes], A.T @ A, systems

    for s in range(len(splits)):
        test, train = splits.rows_of(0, s, n)
        errors = np.array(
            [fit_path(train[train != i])[0] @ np.r_[1, features[i]] - targets[i] for i in train]
        )
        best = (abs(errors) ** (2 if loss == "squared" else 1)).sum(0).argmin()
        coef, gram, systems = fit_path(train)
        assert fits.coef[0, s, :, 0] == pytest.approx(coef[best], rel=1e-8)
        assert fits.held_out[0, s, : len(test), 0] == pytest.approx(
            coef[best, 0] + features[test] @ coef[best, 1:]
        )
        assert fits.dof[0, s].item() == pytest.approx(1 + np.trace(np.linalg.solve(systems[best], gram)))


def test_ridge_tuning_on_ill_conditioned_columns_matches_sklearn():
    scaled = X * np.logspace(0, 5, X.shape[1])
    actual = sk.estimate(scaled, Y, sk.Tuned(sk.Ridge(ALPHAS), sk.LeaveOneOut()), FOLDS).estimate.item()
    assert actual == pytest.approx(compute_cv_error(RidgeCV(ALPHAS, gcv_mode="svd"), scaled), rel=1e-7)
