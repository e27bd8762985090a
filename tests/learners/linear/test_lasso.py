import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import linear_model
from support.learner_cases import (
    DATA_KINDS,
    SPLIT_FORMS,
    assert_fits_are_independent,
    center_columns,
    draw_batch,
    fit_with_all_outputs,
    iter_fit_data,
    make_batch,
    make_splits,
)

from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.learners.linear.lasso import Lasso

ALPHAS = (0.1, 50.0, 0.003, 0.7, 0.02)


def assert_optimal(X, y, alphas, coef, tolerance=1e-9):
    """Assert the subgradient conditions, which are necessary and sufficient for a minimum."""
    Xc, yc, slopes = center_columns(X), center_columns(y), coef[1:]
    gradient = Xc.T @ (yc[:, None] - Xc @ slopes) / len(y)
    excess = np.where(slopes == 0, abs(gradient) - alphas, abs(gradient - np.sign(slopes) * alphas))
    assert (excess <= tolerance * Xc.std(0)[:, None] * yc.std()).all()
    np.testing.assert_allclose(coef[0], y.mean() - X.mean(0) @ slopes, rtol=1e-9, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(41, 11), (14, 12), (13, 40)])
@pytest.mark.parametrize("kind", DATA_KINDS)
def test_lasso_satisfies_optimality_conditions(kind, shape):
    batch, alphas = draw_batch(kind, *shape), (*ALPHAS, 0.0)
    for form in SPLIT_FORMS:
        splits = make_splits(form, batch)
        fits = fit_with_all_outputs(Lasso(alphas), batch, splits)
        for index, X, y, _ in iter_fit_data(batch, splits):
            assert_optimal(X, y, np.array(alphas), fits.coef[index])
            np.testing.assert_array_equal(fits.dof[index][0], 1 + (fits.coef[index][1:] != 0).sum(0))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(41, 11), (21, 40)])
@pytest.mark.parametrize("kind", ["plain", "correlated", "duplicate", "constant", "offset"])
def test_lasso_matches_sklearn(kind, shape):
    batch = draw_batch(kind, *shape, datasets=1)
    splits = make_splits("folds", batch)
    fits = fit_with_all_outputs(Lasso(ALPHAS), batch, splits)
    for index, X, y, X_test in iter_fit_data(batch, splits):
        for m, alpha in enumerate(ALPHAS):
            model = linear_model.Lasso(alpha, tol=1e-12, max_iter=10**6).fit(X, y)
            np.testing.assert_allclose(
                fits.held_out[index][: len(X_test), m], model.predict(X_test), 1e-8, 1e-8
            )
            if kind != "duplicate":
                np.testing.assert_allclose(fits.coef[index][1:, m], model.coef_, atol=1e-8)
                assert fits.dof[index][0, m] == 1 + np.count_nonzero(model.coef_)


def test_lasso_soft_thresholds_tied_orthogonal_columns():
    X = np.array([[a, b, c] for a in (-1, 1) for b in (-1, 1) for c in (-1, 1)])
    batch = make_batch(X, 5 + X @ [2, -2, 1])
    fits = fit_with_all_outputs(Lasso([2, 1, 0.5]), batch, Splits.whole(batch))
    np.testing.assert_allclose(fits.coef[0, 0].T, [[5, 0, 0, 0], [5, 1, -1, 0], [5, 1.5, -1.5, 0.5]])
    assert fits.dof.ravel().tolist() == [1, 3, 4]


@pytest.mark.parametrize("shape", [(41, 11), (13, 40)])
def test_lasso_selects_first_of_identical_columns(shape):
    batch = draw_batch("duplicate", *shape, datasets=20)
    coef = fit_with_all_outputs(Lasso(ALPHAS), batch, make_splits("folds", batch)).coef
    assert coef[:, :, 1].any() and not coef[:, :, 3].any()


@pytest.mark.parametrize("shape", [(300, 140), (70, 300)])
def test_lasso_is_optimal_on_long_paths(shape):
    batch, alphas = draw_batch("correlated", *shape, datasets=1), np.logspace(0, -5, 12)
    assert_optimal(batch.X[0], batch.y[0], alphas, Lasso(alphas).fit_full_coefficients(batch)[0, 0], 1e-11)


def test_lasso_is_optimal_on_raw_powers():
    x = np.linspace(0, 1, 60)
    X, y, alphas = x[:, None] ** np.arange(1, 13), np.sin(9 * x), np.logspace(-1, -9, 9)
    assert_optimal(X, y, alphas, Lasso(alphas).fit_full_coefficients(make_batch(X, y))[0, 0], 1e-10)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(1, 12), st.integers(1, 20), st.integers(2, 3), st.integers(0, 2**32))
def test_lasso_is_optimal_on_integer_data_with_ties(n, p, levels, seed):
    rng, alphas = np.random.default_rng(seed), np.array([0.5, 0.25, 0.1, 0.01, 0])
    batch = make_batch(rng.integers(levels, size=(8, n, p)), rng.integers(levels, size=(8, n)))
    for X, y, coef in zip(batch.X, batch.y, Lasso(alphas).fit_full_coefficients(batch), strict=True):
        assert_optimal(X, y, alphas, coef[0])


@pytest.mark.parametrize("form", SPLIT_FORMS)
@pytest.mark.parametrize("shape", [(21, 9), (10, 14)])
def test_lasso_fit_is_independent_of_other_fits(shape, form):
    batch = draw_batch("leverage", *shape)
    assert_fits_are_independent(Lasso(ALPHAS), batch, make_splits(form, batch))


def test_lasso_rejects_negative_penalty():
    with pytest.raises(SettingError, match="at least 0; got -1"):
        Lasso([1, -1])
