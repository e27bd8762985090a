import tracemalloc
from fractions import Fraction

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

import simkit as sk
from simkit.core.learner import Request
from simkit.core.losses import LOSSES
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.learners.linear.ridge import Ridge
from simkit.solvers.ridge import svd

ALPHAS = (1.0, 1e-9, 300.0, 0.0, 0.01, 7.0, 1e6, 0.2, 40.0)
HELD_OUT_REQUEST = Request(LOSSES["squared"])


def assert_matches_refits(alphas, batch, splits, tolerance=1e-8):
    """Compare every output with an SVD of each training set."""
    fits = fit_with_all_outputs(Ridge(alphas), batch, splits)
    for index, X, y, X_test in iter_fit_data(batch, splits):
        Xc = center_columns(X)
        U, values, Vt = np.linalg.svd(Xc, full_matrices=False)
        is_within_rank = values > 1e-13 * values[0]
        values, projections = (
            values[is_within_rank, None],
            U[:, is_within_rank].T @ center_columns(y)[:, None],
        )
        slopes = Vt[is_within_rank].T @ (values * projections / (values**2 + alphas))
        scale = abs(slopes).max(0) + 1e-6
        np.testing.assert_allclose(fits.coef[index][1:] / scale, slopes / scale, atol=tolerance)
        np.testing.assert_allclose(
            fits.dof[index][0], 1 + (values**2 / (values**2 + alphas)).sum(0), tolerance
        )
        for actual, points in (
            (fits.held_out[index][: len(X_test)], X_test),
            (fits.at_new[index], batch.X[index[0], :3]),
        ):
            expected = y.mean() + (points - X.mean(0)) @ slopes
            np.testing.assert_allclose(actual, expected, atol=tolerance * abs(expected).max(initial=10))


def predict_exactly(X, y, alpha, point):
    """Predict by Gauss-Jordan elimination in rational arithmetic."""
    rational = np.frompyfunc(Fraction, 1, 1)
    X, y, point = rational(X), rational(y), rational(point)
    mean, y_mean = X.sum(0) / len(y), y.sum() / len(y)
    system = (X - mean).T @ np.c_[X - mean, y - y_mean]
    for k in range(len(system)):
        system[k, k] += Fraction(alpha)
    for k in range(len(system)):
        row = system[k] / system[k, k]
        system -= np.outer(system[:, k], row)
        system[k] = row
    return (y_mean + (point - mean) @ system[:, -1]).astype(float)


def predict_by_qr(X, y, alpha, points):
    Q, R = np.linalg.qr(np.r_[center_columns(X), np.sqrt(alpha) * np.eye(X.shape[1])])
    return y.mean() + (points - X.mean(0)) @ np.linalg.solve(R, center_columns(y) @ Q[: len(y)])


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(37, 11), (13, 12), (12, 12), (13, 40)])
@pytest.mark.parametrize("kind", DATA_KINDS)
def test_ridge_matches_refits_for_all_splits(kind, shape):
    batch = draw_batch(kind, *shape, datasets=1)
    for form in SPLIT_FORMS:
        for alphas in (ALPHAS, (0.5,), (0.0, 2.0)):
            assert_matches_refits(alphas, batch, make_splits(form, batch))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(300, 127), (70, 200), (500, 410), (1100, 8)])
def test_ridge_matches_refits_on_large_datasets(shape):
    batch, alphas = draw_batch("correlated", *shape, datasets=1), np.logspace(-1, 3, 17)
    for path in (alphas, alphas[:1]):
        assert_matches_refits(path, batch, make_splits("ragged", batch)[:, :2])


@pytest.mark.parametrize("n", [60, 4200])
def test_ridge_leave_one_out_path_with_mixed_column_scales(n):
    batch, alphas = draw_batch("scaled", n, 6, datasets=1), np.logspace(-2, 3, 11)
    left_out = Ridge(alphas).fit(batch, Splits.leave_one_out(batch), HELD_OUT_REQUEST).held_out[0, :, 0]
    for row in (0, 33, n - 1):
        X, y = np.delete(batch.X[0], row, 0), np.delete(batch.y[0], row)
        np.testing.assert_allclose(
            left_out[row], [predict_by_qr(X, y, a, batch.X[0, row]) for a in alphas], 1e-10
        )


@pytest.mark.parametrize("shape", [(43, 9), (17, 30)])
def test_ridge_matches_sklearn(shape):
    batch, alphas = draw_batch("correlated", *shape, datasets=1), [0.01, 30, 1, 5]
    X, y = batch.X[0], batch.y[0]
    coef = fit_with_all_outputs(Ridge(alphas), batch, Splits.whole(batch)).coef[0, 0]
    for m, alpha in enumerate(alphas):
        model = linear_model.Ridge(alpha).fit(X, y)
        np.testing.assert_allclose(coef[:, m], np.r_[model.intercept_, model.coef_], 1e-9)
    search = linear_model.RidgeCV(alphas, store_cv_results=True).fit(X, y)
    left_out = Ridge(alphas).fit(batch, Splits.leave_one_out(batch), HELD_OUT_REQUEST).held_out[0, :, 0]
    np.testing.assert_allclose((left_out - y[:, None]) ** 2, search.cv_results_, 1e-8)


def test_ridge_leave_one_out_on_four_integer_points():
    batch = make_batch([[0, 0], [0, 1], [1, 0], [1, 1]], [0, -1, 1, 3])
    left_out = (
        Ridge([0.001, 0.1, 1, 10]).fit(batch, Splits.leave_one_out(batch), HELD_OUT_REQUEST).held_out[0, :, 0]
    )
    errors = ((left_out - batch.y.T) ** 2).mean(0)
    np.testing.assert_allclose(errors, [8.964169, 6.597633, 3.875, 3.838710], atol=5e-7)


def make_ill_conditioned_data(name):
    rng = np.random.default_rng(0)
    if name == "longley":
        from statsmodels.datasets import longley

        data = longley.load()
        return data.exog.to_numpy(), data.endog.to_numpy()
    if name == "powers":
        x = np.linspace(50, 250, 21)
        return x[:, None] ** np.arange(1, 8), np.sin(x / 30)
    X, y = rng.standard_normal((17, 6)), rng.standard_normal(17)
    if name == "outlier":
        X[3, 1] = 1e9
    else:
        X[:, 2] = X[:, 0] + 1e-6 * X[:, 2]
    return X * (10.0 ** np.array([0, 17, 3, -3, 9, 0]) if name == "units" else 1), y


@pytest.mark.slow
@pytest.mark.parametrize("name", ["longley", "powers", "outlier", "near-duplicate", "units"])
def test_ridge_is_as_accurate_as_qr_when_ill_conditioned(name):
    batch, alphas = make_batch(*make_ill_conditioned_data(name)), (0.0, 1e-10, 1.0)
    for splits in (make_splits("folds", batch), make_splits("leave-one-out", batch)):
        held_out, simkit_errors, qr_errors = (
            Ridge(alphas).fit(batch, splits, HELD_OUT_REQUEST).held_out,
            [],
            [],
        )
        for index, X, y, points in iter_fit_data(batch, splits):
            exact = np.transpose([predict_exactly(X, y, alpha, points) for alpha in alphas])
            qr_predictions = np.transpose([predict_by_qr(X, y, alpha, points) for alpha in alphas])
            scale = np.maximum(abs(exact), y.std())
            simkit_errors.append(abs(held_out[index][: len(points)] - exact) / scale)
            qr_errors.append(abs(qr_predictions - exact) / scale)
        assert (np.vstack(simkit_errors).max(0) <= 10 * np.vstack(qr_errors).max(0) + 1e-13).all()


def test_ridge_is_accurate_with_many_mixed_column_scales():
    batch = draw_batch("plain", 120, 40, datasets=1)
    X, y = batch.X[0].copy(), batch.y[0]
    X[:, 2] = X[:, 0] + 1e-4 * X[:, 2]
    X *= 10 ** np.random.default_rng(0).uniform(0, 16, 40)
    fitted = Ridge(1e-8).fit(make_batch(X, y), Splits.whole(batch), HELD_OUT_REQUEST).held_out.ravel()
    np.testing.assert_allclose(fitted, predict_by_qr(X, y, 1e-8, X), atol=1e-9)


@pytest.mark.parametrize("shape", [(40, 9), (12, 40)])
def test_ridge_refits_only_ill_conditioned_fits(shape, monkeypatch):
    refitted, refit = [], svd.refit_paths
    monkeypatch.setattr(
        svd, "refit_paths", lambda *args: (len(args[1]) > 1 and refitted.extend(args[2])) or refit(*args)
    )
    X, y = (getattr(draw_batch("plain", *shape), name) for name in "Xy")
    if shape[0] > shape[1]:
        X[1, :, 1] = np.arange(shape[0]) == 0  # constant in the fold that holds row 0 out
    else:
        X[1, 1:4] = X[1, 1]  # a repeated row in the folds that train on these
    batch = make_batch(X, y)
    Ridge(ALPHAS).fit(
        batch, Splits.from_folds(np.tile(np.arange(shape[0]) * 3 // shape[0], (2, 1)), 3), HELD_OUT_REQUEST
    )
    assert refitted == ([3] if shape[0] > shape[1] else [4, 5])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(2, 11), st.integers(1, 11), st.integers(0, 2**32))
def test_ridge_matches_refits_on_binary_features(n, p, seed):
    rng = np.random.default_rng(seed)
    batch = make_batch(rng.integers(2, size=(2, n, p)), rng.integers(3, size=(2, n)))
    assert_matches_refits(ALPHAS, batch, Splits.leave_one_out(batch))


@pytest.mark.parametrize("form", SPLIT_FORMS)
@pytest.mark.parametrize("shape", [(19, 9), (10, 14)])
@pytest.mark.parametrize("alphas", [ALPHAS, 0.0, 1.0])
def test_ridge_fit_is_independent_of_other_fits(alphas, shape, form):
    well_conditioned, ill_conditioned = (
        draw_batch("plain", *shape, datasets=1),
        draw_batch("leverage", *shape, datasets=1, seed=1),
    )
    batch = make_batch(
        np.r_[ill_conditioned.X, well_conditioned.X], np.r_[ill_conditioned.y, well_conditioned.y]
    )
    assert_fits_are_independent(Ridge(alphas), batch, make_splits(form, batch))


@pytest.mark.parametrize("shape", [(19, 9), (10, 14)])
def test_ridge_full_fit_is_unchanged_by_leave_one_out(shape):
    batch, ridge = draw_batch("duplicate", *shape), Ridge(ALPHAS)
    first = fit_with_all_outputs(ridge, batch[:], Splits.whole(batch))
    ridge.fit(batch, Splits.leave_one_out(batch), HELD_OUT_REQUEST)
    for name, array in fit_with_all_outputs(ridge, batch, Splits.whole(batch)).items():
        np.testing.assert_array_equal(array, getattr(first, name))


@pytest.mark.parametrize("kind", ["plain", "duplicate"])
def test_ridge_peak_memory_is_below_twice_the_data(kind):
    batch, ridge = draw_batch(kind, 40_000, 20, datasets=1), Ridge([0, 1, 10])
    ridge.fit(batch[:], Splits.leave_one_out(batch), HELD_OUT_REQUEST)  # compiles
    tracemalloc.start()
    for form in ("folds", "leave-one-out"):
        ridge.fit(batch, make_splits(form, batch), HELD_OUT_REQUEST)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * batch.X.nbytes


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_ridge_is_equivariant_under_extreme_scaling(unit):
    batch, alphas = draw_batch("plain", 30, 5), np.array([0, 0.1, 1, 10])
    scaled, splits = make_batch(batch.X * unit, batch.y * unit), make_splits("ragged", batch)
    actual = fit_with_all_outputs(Ridge(alphas * unit**2), scaled, splits).at_new / unit
    np.testing.assert_allclose(actual, fit_with_all_outputs(Ridge(alphas), batch, splits).at_new, 1e-9)


def test_ridge_rejects_negative_alpha():
    with pytest.raises(SettingError, match="at least 0; got -1"):
        Ridge(-1)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_ridge_matches_refits_on_tall_one_hot_data(offset):
    """One category lies in a single fold, which must therefore be refitted, and one column is constant."""
    rng, n, alphas = np.random.default_rng(0), 2500, [0, 1e-7, 1e-3, 1, 100]
    category = np.append([4, 4], rng.integers(4, size=n - 2))
    X = np.column_stack([rng.normal(size=(n, 3)) * [1, 1e3, 1e-2] + offset, np.eye(5)[category], np.ones(n)])
    y = X[:, 0] - offset + category + rng.normal(size=n)
    expected = np.zeros(len(alphas))
    for test in np.split(np.arange(n), 5):
        train = np.delete(np.arange(n), test)
        Z = X - X[0]
        Z -= Z[train].mean(0)
        for m, alpha in enumerate(alphas):
            stacked = np.vstack([Z[train], np.sqrt(alpha) * np.eye(9)])
            slopes = np.linalg.lstsq(stacked, np.append(y[train] - y[train].mean(), np.zeros(9)), 1e-12)[0]
            expected[m] += ((y[test] - y[train].mean() - Z[test] @ slopes) ** 2).sum() / n
    actual = sk.estimate(X, y, sk.Ridge(alphas), sk.KFold(5, shuffle=False)).estimate.values[0]
    np.testing.assert_allclose(actual, expected, rtol=1e-8)
