import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import log_softmax
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import Lasso
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.preprocessing import scale

import simkit as sk
from simkit.core.splits import list_unit_rows
from simkit.solvers.newton_leave_out import predict_lasso

APPROXIMATE = sk.ApproximateLeaveOneOut()


def make_data(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, 3 * X[:, 0] - 2 * X[:, 1] + rng.normal(size=n)


def compute_approximate_and_exact(X, y, learner, **options):
    return sk.estimate(X, y, learner, [APPROXIMATE, sk.LeaveOneOut()], **options).estimate.values


@pytest.mark.parametrize("groups", [np.arange(60), np.arange(60) // 2, np.sqrt(np.arange(60)).astype(int)])
def test_lasso_matches_refits_while_signs_are_stable(groups):
    X, y = make_data(60, 3)
    model = Lasso(0.6, tol=1e-12)
    expected = np.mean((cross_val_predict(model, X, y, groups=groups, cv=LeaveOneGroupOut()) - y) ** 2)
    actual = sk.estimate(X + 1e4, y, sk.Lasso(0.6), APPROXIMATE, groups=groups).estimate.item()
    assert actual == pytest.approx(expected, 1e-8)


def test_lasso_path_is_close_to_exact():
    X, y = load_diabetes(return_X_y=True)
    approximate, exact = compute_approximate_and_exact(X, y, sk.Lasso(np.geomspace(3, 0.003, 7)))
    np.testing.assert_allclose(approximate, exact, 0.005)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [None, np.arange(200) // 4], ids=["rows", "groups"])
@pytest.mark.parametrize("p", [5, 300])
def test_logistic_is_close_to_exact(p, groups):
    X, y = make_data(200, p)
    labels = y + 2 * np.random.default_rng(1).normal(size=200) > 1
    approximate, exact = compute_approximate_and_exact(
        X, labels, sk.Logistic([10, 100]), loss="log", groups=groups
    )
    np.testing.assert_allclose(approximate, exact, 0.01)


def test_multinomial_is_close_to_exact():
    X, y = load_wine(return_X_y=True)
    approximate, exact = compute_approximate_and_exact(scale(X[:, :5]), y, sk.Logistic([1, 30]), loss="log")
    np.testing.assert_allclose(approximate, exact, 0.01)


def test_unpenalized_multinomial_matches_newton_step_of_statsmodels():
    X, y = load_wine(return_X_y=True)
    design = sm.add_constant(X[:, 1:4])
    parameters, losses = sm.MNLogit(y, design).fit(disp=0).params.ravel("F"), []
    for row in range(len(y)):
        model = sm.MNLogit(np.delete(y, row), np.delete(design, row, 0))
        step = np.linalg.solve(model.hessian(parameters), model.score(parameters))
        losses.append(-log_softmax(np.r_[0, (parameters - step).reshape(2, -1) @ design[row]])[y[row]])
    actual = sk.estimate(X[:, 1:4], y, sk.Logistic(), APPROXIMATE, loss="log").estimate.item()
    assert actual == pytest.approx(np.mean(losses), 1e-6)


def test_rows_with_high_leverage_are_refitted():
    X, y = make_data(40, 2)
    X, y[0] = np.c_[X, np.arange(40) == 0], 50
    np.testing.assert_allclose(*compute_approximate_and_exact(X, y, sk.Lasso([0, 0.01])))
    np.testing.assert_allclose(*compute_approximate_and_exact(*make_data(12, 30), sk.Lasso(1e-5)))


def test_weight_acts_as_copies_of_row():
    (X, y), counts = make_data(30, 3), np.arange(30) % 3 + 1
    rows = np.arange(30).repeat(counts)
    coef, alphas = sk.fit(X[rows], y[rows], sk.Lasso([0.2])).coef, np.array([0.2])
    weighted = predict_lasso(X, y, 1.0 * counts, list_unit_rows(np.arange(30)), coef, alphas)
    copied = predict_lasso(X[rows], y[rows], np.ones(60), list_unit_rows(rows), coef, alphas)
    np.testing.assert_allclose(weighted[rows], copied)


@pytest.mark.parametrize("rule", ["min", "1se"])
def test_tuned_matches_exact_tuning_inside_bootstrap(rule):
    X, y = make_data(80, 2)
    learners = {"lasso": sk.Lasso([1, 0.3, 0.01]), "ridge": sk.Ridge([100, 30])}
    approximate, exact = (
        sk.estimate(X, y, sk.Tuned(learners, by, rule), [sk.KFold(3), sk.Bootstrap("oob", 5)]).estimate.values
        for by in (APPROXIMATE, sk.LeaveOneOut())
    )
    np.testing.assert_allclose(approximate, exact)


def test_degenerate_training_sets_give_finite_estimates():
    learner = sk.Tuned(sk.Logistic([0, 1]), APPROXIMATE)
    cube = sk.simulate(sk.LogisticGaussian([9, 0], 0, -9), learner, sk.KFold(2), n=12, reps=30, n_jobs=1)
    assert np.isfinite(cube.estimate).all()
    X, labels = make_data(14, 2)[0], np.r_[np.arange(12) % 2, 2, 2]
    assert np.isfinite(sk.estimate(X, labels, learner, sk.KFold(2, 5), loss="log").estimate)


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (sk.Screen(1, sk.Logistic(1)), {}, "supports Lasso, Logistic"),
        (sk.Logistic(1), {"loss": "auc"}, "loss for each row"),
        (sk.Logistic(1), {"time": np.arange(30)}, "ignores time"),
    ],
)
def test_unsupported_problem_is_refused(learner, options, message):
    X, y = make_data(30, 2)
    with pytest.raises(sk.SettingError, match=message):
        sk.estimate(X, y > 0, learner, APPROXIMATE, **options)
