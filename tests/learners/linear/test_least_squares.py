from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import solve_triangular
from sklearn.linear_model import LinearRegression
from support.learner_cases import (
    assert_fits_are_independent_for_all_splits,
    iter_fit_rows,
    make_batch,
    make_splits_by_name,
)

from simkit.core.batch import Batch
from simkit.core.learner import Request
from simkit.core.schema import Schema
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.learners.linear.least_squares import LeastSquares

FULL_REQUEST = Request(None, coef=True, dof=True)


def draw_data(B, n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(B, n, p))
    return X, 3 + X[..., :3].sum(2) + rng.normal(size=(B, n))


def fit_by_svd(X, y, intercept):
    means, y_mean = intercept * X.mean(0), intercept * y.mean()
    U, s, Vt = np.linalg.svd(X - means, full_matrices=False)
    is_within_rank = s > 1e-11
    slopes = Vt[is_within_rank].T @ (U[:, is_within_rank].T @ (y - y_mean) / s[is_within_rank])
    return np.append(y_mean - means @ slopes, slopes), is_within_rank.sum() + intercept


def assert_agrees_with_refits(X, y, intercept=True, max_splits=None):
    batch = make_batch(X, y)
    for name, splits in make_splits_by_name(batch).items():
        splits = splits[:, :max_splits]
        fits = LeastSquares(intercept=intercept).fit(batch, splits, FULL_REQUEST)
        for b, s, train, test in iter_fit_rows(batch, splits):
            coef, rank = fit_by_svd(batch.X[b, train], batch.y[b, train], intercept)
            predicted = coef[0] + batch.X[b, test] @ coef[1:]
            for actual, expected in (
                (fits.coef[b, s, :, 0], coef),
                (fits.held_out[b, s, : len(test), 0], predicted),
            ):
                assert np.linalg.norm(actual - expected) <= 1e-9 * (1 + np.linalg.norm(expected)), (
                    name,
                    b,
                    s,
                )
            assert fits.dof[b, s] == fits.vc[b, s] == rank, (name, b, s)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "shape",
    [
        (9, 41, 6),
        (2, 100, 20),
        (3, 30, 7),
        (3, 20, 1),
        (2, 12, 0),
        (9, 22, 18),
        (9, 16, 15),
        (9, 16, 16),
        (3, 13, 70),
    ],
)
def test_least_squares_matches_refits_for_all_splits(shape, intercept):
    assert_agrees_with_refits(*draw_data(*shape), intercept)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 700, 257), (1, 30_000, 9), (1, 401, 5), (1, 135, 300)])
@pytest.mark.parametrize("defect", [None, "correlated", "duplicate"])
def test_least_squares_matches_refits_on_large_datasets(shape, defect):
    X, y = draw_data(*shape)
    if defect:
        X[..., 1] = X[..., 0] + (0.01 * X[..., 1] if defect == "correlated" else 0)
    batch = make_batch(X, y)
    for splits in make_splits_by_name(batch).values():
        splits = splits[:, -1:]
        fits = LeastSquares().fit(batch, splits, FULL_REQUEST)
        for _, _, train, test in iter_fit_rows(batch, splits):
            coef, rank = fit_by_svd(X[0, train], y[0, train], True)
            np.testing.assert_allclose(fits.coef.ravel(), coef, rtol=1e-8, atol=1e-9)
            np.testing.assert_allclose(
                fits.held_out.ravel()[: len(test)], coef[0] + X[0, test] @ coef[1:], atol=1e-8
            )
            assert fits.dof.item() == rank


def draw_degenerate_data(n, p):
    """Draw one dataset with each kind of degeneracy, and one with none."""
    X, y = draw_data(8, n, p)
    X[0, :, 1] = X[0, :, 0]
    X[1, :, 2] = 0.1
    X[2, :, 2] = np.arange(n) == 5  # row 5 has leverage 1
    X[3, :, :3] = np.eye(3)[np.arange(n) % 3]  # dummies that add up to the intercept
    X[4, :, 3] = 2 * X[4, :, 0] - 7 * X[4, :, 1]
    X[5, 1] = X[5, 0]
    X[6] = 0
    return X, y


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(24, 5), (10, 25)])
def test_least_squares_returns_minimum_norm_when_rank_deficient(shape, intercept):
    assert_agrees_with_refits(*draw_degenerate_data(*shape), intercept)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(4, 14), st.integers(1, 12), st.booleans(), st.integers(0, 2**32))
def test_least_squares_matches_refits_on_binary_features(n, p, intercept, seed):
    rng = np.random.default_rng(seed)
    assert_agrees_with_refits(rng.integers(2, size=(2, n, p)), rng.integers(5, size=(2, n)), intercept)


@pytest.mark.parametrize("shape", [(30, 4), (8, 20)])
def test_least_squares_matches_sklearn_at_new_points(shape):
    X, y = draw_data(2, *shape)
    X[1, :, 1] = X[1, :, 0]
    batch, new = make_batch(X, y), draw_data(1, 5, shape[1], seed=1)[0]
    splits = make_splits_by_name(batch)["3 folds"]
    fits = LeastSquares([3, 0, 1]).fit(batch, splits, Request(None, new, coef=True))
    assert not fits.coef[:, :, 3].any()
    for b, s, train, _ in iter_fit_rows(batch, splits):
        model = LinearRegression().fit(X[b][train][:, [3, 0, 1]], y[b, train])
        np.testing.assert_allclose(fits.at_new[b, s, :, 0], model.predict(new[0][:, [3, 0, 1]]))


@pytest.mark.parametrize("shape", [(24, 5), (301, 5), (16, 12), (10, 25)])
def test_least_squares_fit_is_independent_of_other_fits(shape):
    X, y = (
        np.concatenate(pair)
        for pair in zip(draw_degenerate_data(*shape), draw_data(3, *shape, seed=1), strict=True)
    )
    assert_fits_are_independent_for_all_splits(LeastSquares(), make_batch(X, y), FULL_REQUEST)


def solve_exactly(A, b):
    system = np.c_[A, b]
    for j in range(len(system)):
        row = system[j] / system[j, j]
        system -= np.outer(system[:, j], row)
        system[j] = row
    return system[:, -1]


def fit_exactly(X, y, points):
    """Return predictions and slopes from the normal equations, in rational arithmetic."""
    X, y, points = map(np.vectorize(Fraction, otypes=[object]), (X, y, points))
    A, b = X - X.mean(0), y - y.mean()
    is_wide = len(X) <= X.shape[1]
    slopes = A[1:].T @ solve_exactly(A[1:] @ A[1:].T, b[1:]) if is_wide else solve_exactly(A.T @ A, A.T @ b)
    return (y.mean() + (points - X.mean(0)) @ slopes).astype(float), slopes.astype(float)


def fit_by_qr(X, y, points):
    if len(X) <= X.shape[1]:
        Q, R = np.linalg.qr((X[1:] - X[0]).T)
        slopes = Q @ solve_triangular(R.T, y[1:] - y[0], lower=True)
        return y[0] + (points - X[0]) @ slopes, slopes
    Q, R = np.linalg.qr(np.c_[np.ones(len(X)), X])
    coef = solve_triangular(R, Q.T @ y)
    return coef[0] + points @ coef[1:], coef[1:]


def make_ill_conditioned_data(name, shape):
    (X,), (y,) = draw_data(1, *shape)
    if name == "Longley":
        from statsmodels.datasets import longley

        data = longley.load()
        return data.exog.to_numpy(), data.endog.to_numpy()
    if name == "mean 1e6":
        return X + 1e6, y + 1e6
    if name == "scales":
        return X * [1e-9, 1, 1e9, 1e200], y
    if name == "a few large columns":
        return X * np.where(np.arange(shape[1]) < 2, 1e5, 1), y
    if name.startswith("close rows"):
        X[-1] = X[-2] + float(name.split()[-1]) * X[-1]  # not row 0, which fit_by_qr would subtract exactly
        return X, y
    if name == "outlier":
        X[3] *= 1e6
        return X, y
    if name == "powers":
        return np.linspace(50, 250, 32)[:, None] ** np.arange(1, 7), y
    X[:, 1] = X[:, 0] + float(name.split()[-1]) * X[:, 1]
    return X, X.sum(1) + 1e-9 * y if name.startswith("close fit") else y


TALL_CASES = [
    "Longley",
    "mean 1e6",
    "scales",
    "outlier",
    "powers",
    "close fit 1e-6",
    "collinear 0.05",
    "collinear 1e-4",
    "collinear 1e-9",
]
WIDE_CASES = ["mean 1e6", "a few large columns", "close rows 1e-3", "close rows 1e-8"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape"), [*product(TALL_CASES, [(32, 4)]), *product(WIDE_CASES, [(9, 14), (10, 8)])]
)
def test_least_squares_is_as_accurate_as_qr_when_ill_conditioned(name, shape):
    X, y = make_ill_conditioned_data(name, shape)
    batch, errors = make_batch(X[None], y[None]), []
    by_name = make_splits_by_name(batch) | {
        "in order": Splits.from_folds(np.arange(len(y))[None] * 4 // len(y), 4)
    }
    for form in "whole", "leave-one-out", "3 folds", "9 folds", "in order", "bootstrap":
        splits = by_name[form][:, :5]
        fits = LeastSquares().fit(batch, splits, FULL_REQUEST)
        for _, s, train, test in iter_fit_rows(batch, splits):
            train = np.unique(train) if len(set(train)) <= X.shape[1] + 1 else train
            simkit_result = fits.held_out[0, s, : len(test), 0], fits.coef[0, s, 1:, 0]
            exact_result, qr = (solve(X[train], y[train], X[test]) for solve in (fit_exactly, fit_by_qr))
            normalizers = (
                1 / max(abs(y).max(), abs(exact_result[0]).max()),
                np.ptp(X, axis=0) / abs(np.ptp(X, axis=0) * exact_result[1]).max(),
            )
            errors.append(
                [
                    [abs((result[i] - exact_result[i]) * normalizers[i]).max() for i in (0, 1)]
                    for result in (simkit_result, qr)
                ]
            )
    simkit_result, qr = np.max(errors, axis=0)
    assert (simkit_result <= np.maximum(3 * qr, 1e-12)).all()


def test_least_squares_rank_is_independent_of_column_scales():
    (X,), (y,) = draw_data(1, 30, 3)
    unscaled_coef = fit_by_svd(X, y, True)[0]
    scaled = np.c_[1e8 * X[:, 0], 1e-8 * X[:, 1], 3e8 * X[:, 0], X[:, 2], np.full(30, 1e6 + 0.1)]
    batch = make_batch(scaled[None], y[None])
    fits = LeastSquares().fit(batch, Splits.whole(batch), FULL_REQUEST)
    expected = [
        unscaled_coef[0],
        1e-9 * unscaled_coef[1],
        1e8 * unscaled_coef[2],
        3e-9 * unscaled_coef[1],
        unscaled_coef[3],
        0,
    ]
    np.testing.assert_allclose(fits.coef.ravel(), expected, rtol=1e-10)
    assert fits.dof.item() == 4


def test_least_squares_selects_columns_by_name():
    X, y = draw_data(1, 12, 3)
    schema = Schema.from_table(
        pd.DataFrame(X[0], columns=["age", "height", "weight"]), is_frame=True, is_column=False
    )
    batch = Batch(X, y, np.zeros(1, np.uint64), schema=schema)
    by_name, by_index = (
        LeastSquares(c).fit(batch, Splits.whole(batch), FULL_REQUEST) for c in (["weight", 0], [2, 0])
    )
    np.testing.assert_array_equal(by_name.coef, by_index.coef)
    with pytest.raises(SettingError, match="Did you mean 'height'"):
        LeastSquares(["heigth"]).fit(batch, Splits.whole(batch), FULL_REQUEST)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": 2}, "must be a list"),
        ({"columns": "age"}, "must be a list"),
        ({"columns": [-1]}, "at least 0; got -1"),
        ({"columns": [True, False]}, "integer"),
        ({"columns": [1, 1]}, "must not repeat"),
        ({"columns": [3]}, "X has 3"),
        ({"columns": ["age"]}, "no names"),
        ({"intercept": "no"}, "True or False"),
    ],
)
def test_least_squares_rejects_invalid_settings(settings, message):
    batch = make_batch(*draw_data(1, 12, 3))
    with pytest.raises(SettingError, match=message):
        LeastSquares(**settings).fit(batch, Splits.whole(batch), FULL_REQUEST)
