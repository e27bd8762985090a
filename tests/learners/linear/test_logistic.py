from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from support.learner_cases import (
    assert_fits_are_independent_for_all_splits,
    iter_fit_rows,
    make_batch,
    make_splits_by_name,
)

from simkit.core.learner import Request
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.learners.linear.logistic import Logistic

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FULL_REQUEST = Request(Loss("brier", lambda y, prediction: (y - prediction) ** 2), coef=True, dof=True)


def draw_logistic_batch(B, n, p, seed=0, rho=0.0, signal=1.0):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - rho) * rng.normal(size=(B, n, p)) + np.sqrt(rho) * rng.normal(size=(B, n, 1))
    return make_batch(X, rng.random((B, n)) < expit(signal * X[..., 0]))


def fit_all_rows(X, y, alpha=0):
    batch = make_batch(X[None], y[None])
    return Logistic(alpha).fit(batch, Splits.whole(batch), FULL_REQUEST).map(lambda a: a[0, 0, :, 0])


def fit_reference_newton(X, y, penalties):
    """Run damped Newton steps to working precision. Returns the coefficients and the hat trace."""
    Z, P = np.insert(X, 0, 1, axis=1) * (2 * y - 1)[:, None], np.diag(np.r_[0, penalties * np.ones(len(X.T))])
    beta = np.zeros(len(P))

    def compute_objective(beta):
        return np.logaddexp(0, -Z @ beta).sum() + beta @ P @ beta / 2

    for _ in range(300):
        information = Z.T * (expit(Z @ beta) * expit(-Z @ beta)) @ Z
        step = np.linalg.solve(information + P, Z.T @ expit(-Z @ beta) - P @ beta)
        if abs(Z @ step).max() < 1e-10:
            break
        while compute_objective(beta + step) > compute_objective(beta) * (1 + 1e-12):
            step /= 2
        beta += step
    return beta, np.linalg.solve(information + P, information).trace()


def is_separable(X, y):
    Z = np.insert(X, 0, 1, axis=1) * (2 * y - 1)[:, None]
    return linprog(-Z.sum(0), -Z, np.zeros(len(Z)), bounds=(-1, 1)).fun < -1e-7


def assert_matches_newton(batch, alphas, stride=1):
    for name, splits in make_splits_by_name(batch).items():
        fits = Logistic(alphas).fit(batch, splits, FULL_REQUEST)
        for b, s, train, test in list(iter_fit_rows(batch, splits))[::stride]:
            X, y = batch.X[b] - batch.X[b].mean(0), batch.y[b]
            for m, alpha in enumerate(alphas if np.ptp(y[train]) else []):
                needs_min_penalty = alpha == 0 and is_separable(X[train], y[train])
                beta, dof = fit_reference_newton(
                    X[train], y[train], alpha + needs_min_penalty * 1e-10 * len(train) * X[train].var(0)
                )
                actual = fits.held_out[b, s, : len(test), m]
                np.testing.assert_allclose(actual, expit(beta[0] + X[test] @ beta[1:]), 0, 1e-8, err_msg=name)
                rank = np.linalg.matrix_rank(np.insert(X[train], 0, 1, axis=1))
                assert fits.dof[b, s, 0, m] == pytest.approx(dof if alpha else rank)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "p", "options"),
    [(60, 3, {}), (100, 20, {"signal": 2}), (300, 8, {"rho": 0.99}), (20, 50, {}), (16, 2, {"signal": 4})],
)
def test_logistic_matches_reference_newton(n, p, options):
    assert_matches_newton(draw_logistic_batch(2, n, p, **options), [0.01, 0, 5], stride=1 + n // 40)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(8, 70), st.integers(1, 26), st.floats(-4, 3), st.floats(0, 8))
def test_logistic_matches_reference_newton_for_random_shapes(n, p, log_alpha, signal):
    assert_matches_newton(draw_logistic_batch(1, n, p, seed=n + p, signal=signal), [10**log_alpha], stride=3)


def test_logistic_handles_large_means_mixed_scales_and_heavy_tails():
    batch = draw_logistic_batch(1, 80, 4)
    X = batch.X * [1, 1e-4, 1e5, 1] + [1e6, 0, 0, 0]
    X[..., 3] = np.random.default_rng(1).standard_cauchy(80) ** 2
    assert_matches_newton(replace(batch, X=X), [0, 1], stride=2)


@pytest.mark.parametrize("alpha", [0, 1])
def test_logistic_ignores_correctly_classified_outlier(alpha):
    """The outlier must not be mistaken for separation or, by shifting the mean, for collinearity."""
    batch = draw_logistic_batch(1, 80, 2)
    X, y = np.insert(batch.X[0], 5, [1e10, 0], axis=0), np.insert(batch.y[0], 5, 1)
    expected = fit_all_rows(batch.X[0], batch.y[0], alpha).coef
    np.testing.assert_allclose(fit_all_rows(X, y, alpha).coef, expected, atol=1e-8)


def test_logistic_on_raw_powers_matches_orthogonal_basis():
    rng = np.random.default_rng(2)
    x = rng.uniform(50, 250, 200)
    y = rng.random(200) < expit(np.sin(x / 30))
    raw, orthogonal = (
        x[:, None] ** np.arange(1, 11),
        np.polynomial.legendre.legvander(x / 100 - 1.5, 10)[:, 1:],
    )
    np.testing.assert_allclose(fit_all_rows(raw, y).held_out, fit_all_rows(orthogonal, y).held_out, atol=1e-6)


def test_logistic_penalizes_large_duplicate_columns():
    batch = draw_logistic_batch(1, 80, 1)
    x, y = batch.X[0] * 1e7, batch.y[0]
    np.testing.assert_allclose(
        fit_all_rows(np.c_[x, x], y, 2).held_out, fit_all_rows(x, y, 1).held_out, atol=1e-8
    )


@pytest.mark.parametrize("alpha", [0.1, 10])
def test_logistic_matches_sklearn(alpha):
    batch = draw_logistic_batch(1, 80, 5)
    model = LogisticRegression(alpha=alpha, solver="newton-cholesky", tol=1e-12).fit(batch.X[0], batch.y[0])
    expected = np.r_[model.intercept_, model.coef_[0]]
    np.testing.assert_allclose(fit_all_rows(batch.X[0], batch.y[0], alpha).coef, expected, atol=1e-8)


def test_logistic_without_penalty_matches_statsmodels():
    batch = draw_logistic_batch(1, 80, 5)
    fits = fit_all_rows(batch.X[0], batch.y[0])
    model = sm.Logit(batch.y[0], sm.add_constant(batch.X[0])).fit(disp=False)
    np.testing.assert_allclose(fits.coef, model.params, atol=1e-8)
    assert fits.dof == fits.vc == 6


def test_logistic_handles_duplicate_and_constant_columns():
    batch = draw_logistic_batch(1, 80, 2)
    X, y = batch.X[0], batch.y[0]
    baseline, padded = fit_all_rows(X, y), fit_all_rows(np.c_[X, X[:, 0], np.full(80, 0.1)], y)
    np.testing.assert_allclose(padded.held_out, baseline.held_out, atol=1e-8)
    intercept, first, second = baseline.coef
    np.testing.assert_allclose(padded.coef, [intercept, first / 2, second, first / 2, 0], atol=1e-6)
    assert padded.dof == 3


def test_logistic_quasi_separation_does_not_affect_other_rows():
    batch = draw_logistic_batch(1, 80, 2)
    X, y, rare = batch.X[0], batch.y[0].copy(), np.arange(80) < 4
    y[rare] = 1
    held_out = fit_all_rows(np.c_[X, rare], y).held_out
    np.testing.assert_allclose(held_out[~rare], fit_all_rows(X[~rare], y[~rare]).held_out, atol=1e-8)
    np.testing.assert_allclose(held_out[rare], 1, atol=1e-7)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("p", [1, 9])
def test_logistic_predicts_probability_one_for_single_class(alpha, label, p):
    batch = replace(draw_logistic_batch(1, 6, p), y=np.array([[1 - label] + [label] * 5], float))
    fits = Logistic(alpha).fit(batch, Splits.leave_one_out(batch), FULL_REQUEST)
    assert fits.held_out[0, 0, 0, 0] == pytest.approx(label, abs=1e-15)
    assert not fits.coef[0, 0, 1:].any()
    assert fits.dof[0, 0] == 1


def test_logistic_ignores_column_constant_on_training_rows():
    batch = draw_logistic_batch(1, 60, 3)
    batch.X[0, :, 2], batch.y[0, :3] = np.arange(60) < 3, [1, 1, 0]
    fits = Logistic().fit(batch, Splits(np.arange(3, dtype=np.int32)[None, None]), FULL_REQUEST)
    assert fits.coef[0, 0, 3, 0] == 0


@pytest.mark.parametrize("label", [0, 1])
def test_logistic_tie_is_independent_of_held_out_label(label):
    batch = make_batch([[[0]] * 7 + [[1]] * 5], [[label, 0, 0, 0, 1, 1, 1, 0, 0, 1, 1, 1]])
    assert Logistic().fit(batch, Splits.leave_one_out(batch), FULL_REQUEST).held_out[0, 0, 0, 0] == 0.5


@pytest.mark.parametrize(("n", "p"), [(45, 6), (14, 30), (150, 9)])
def test_logistic_fit_is_independent_of_other_fits(n, p):
    assert_fits_are_independent_for_all_splits(
        Logistic([0, 1]), draw_logistic_batch(3, n, p, signal=2), FULL_REQUEST
    )


def test_logistic_rejects_negative_penalty():
    with pytest.raises(SettingError, match="at least 0; got -1"):
        Logistic([1, -1])


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("n", [25, 200])
@pytest.mark.parametrize(("low", "degree"), [(-1, 6), (0, 7), (0.5, 6), (0.5, 8), (25, 8)])
def test_logistic_ill_conditioned_fit_matches_refit(alpha, n, low, degree):
    """Use nearly separable raw powers, for which a warm start could affect the result."""
    rng = np.random.default_rng(degree)
    u = rng.random((8, n))
    x = low + 2 * max(abs(low), 1) * u
    batch = make_batch(
        x[..., None] ** np.arange(1, degree + 1), rng.random(u.shape) < expit(20 * np.sin(10 * u - 5))
    )
    for name in ("9 folds", "bootstrap"):
        splits = make_splits_by_name(batch)[name]
        held_out = Logistic(alpha).fit(batch, splits, FULL_REQUEST).held_out
        for b, s, train, test in iter_fit_rows(batch, splits):
            training_set = make_batch(batch.X[b, train][None], batch.y[b, train][None])
            request = replace(FULL_REQUEST, new=batch.X[b, test][None])
            expected = Logistic(alpha).fit(training_set, Splits.whole(training_set), request).at_new[0, 0]
            np.testing.assert_allclose(held_out[b, s, : len(test)], expected, rtol=0, atol=1e-8)
