from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial import Legendre
from numpy.polynomial.legendre import legvander
from scipy.linalg import solve_triangular
from sklearn.linear_model import Ridge
from support.learner_cases import (
    assert_fits_are_independent_for_all_splits,
    iter_fit_rows,
    make_batch,
    make_splits_by_name,
)

from simkit.core.learner import Request
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.learners.linear.polynomial import Polynomial

NEW_POINTS = np.linspace(-1, 1, 5)[None, :, None]


def draw_data(B, n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (B, n))
    return x[..., None], np.sin(np.pi * x) + 0.3 * rng.normal(size=(B, n))


def assert_agrees_with_refits(X, y, degrees, new=NEW_POINTS):
    batch = make_batch(X, y)
    for name, splits in make_splits_by_name(batch).items():
        splits = splits[:, :20]
        fits = Polynomial(degrees).fit(batch, splits, Request(None, new, dof=True))
        without_new = Polynomial(degrees).fit(batch, splits, Request(None, dof=True))
        np.testing.assert_array_equal(without_new.held_out[splits.test >= 0], fits.held_out[splits.test >= 0])
        np.testing.assert_array_equal(without_new.dof, fits.dof)
        for b, s, train, test in iter_fit_rows(batch, splits):
            x = batch.X[b, :, 0]
            for m, degree in enumerate(degrees):
                d = min(degree + 1, len(set(x[train])))
                model = Legendre.fit(x[train], batch.y[b, train], d - 1, domain=[x.min() - 0.1, x.max()])
                expected = model(np.append(x[test], new[b % len(new)]))
                actual = np.append(fits.held_out[b, s, : len(test), m], fits.at_new[b, s, :, m])
                assert abs(actual - expected).max() <= 1e-9 * (1 + abs(expected).max()), (name, b, s, degree)
                assert fits.dof[b, s, 0, m] == fits.vc[b, s, 0, m] == d


@pytest.mark.parametrize(("B", "n"), [(9, 31), (2, 203)])
def test_polynomial_matches_refits_for_all_splits(B, n):
    assert_agrees_with_refits(*draw_data(B, n), [4, 0, 1])


def test_polynomial_predicts_many_new_points_per_dataset():
    assert_agrees_with_refits(*draw_data(2, 20), [2], new=draw_data(2, 600, seed=1)[0])


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.sampled_from([4, 7, 12, 150]), st.integers(1, 6), st.integers(0, 2**32))
def test_polynomial_interpolates_when_degree_exceeds_distinct_inputs(n, level_count, seed):
    rng = np.random.default_rng(seed)
    assert_agrees_with_refits(
        rng.integers(level_count, size=(1, n, 1)), rng.normal(size=(1, n)), [0, 2, 5, 30]
    )


def predict_with_decimals(x, y, degree, points):
    """Solve the normal equations in powers of x, with 150 digits."""
    decimal = np.vectorize(Decimal, otypes=[object])
    with localcontext(prec=150):
        A, V = (np.array([[v**k for k in range(degree + 1)] for v in decimal(a)]) for a in (x, points))
        system = A.T @ np.c_[A, decimal(y)]
        for j in range(len(system)):
            row = system[j] / system[j, j]
            system -= np.outer(system[:, j], row)
            system[j] = row
        return (V @ system[:, -1]).astype(float)


def predict_by_qr(x, y, degree, points):
    A, V = (legvander((2 * a - x.min() - x.max()) / np.ptp(x), degree) for a in (x, points))
    Q, R = np.linalg.qr(A)
    return V @ solve_triangular(R, Q.T @ y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "degree", "transform"),
    [
        (60, 15, lambda u: 150 + 100 * u),
        (40, 15, lambda u: np.linspace(50, 250, len(u))),
        (20, 10, lambda u: u),
        (24, 19, lambda u: u),
        (30, 5, lambda u: 1e6 + u),
        (30, 5, lambda u: 1e200 * u),
        (30, 6, lambda u: np.append(u[1:], 40)),
        (140, 12, lambda u: np.exp(4 * u)),
        (140, 10, lambda u: u),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_polynomial_is_as_accurate_as_qr_when_ill_conditioned(n, degree, transform, seed):
    X, y = draw_data(1, n, seed)
    x, y = np.sort(transform(X[0, :, 0])), y[0]
    batch, errors = make_batch(x[None, :, None], y[None]), []
    by_name = make_splits_by_name(batch)
    extreme_folds = Splits.from_folds(
        np.select([np.arange(n) < 3, np.arange(n) >= 0.9 * n], [0, 1], -1)[None], 2
    )
    for splits in (
        by_name["whole"],
        by_name["leave-one-out"][:, [0, 1, n // 2, -2, -1]],
        by_name["9 folds"][:, :3],
        extreme_folds,
    ):
        held_out = Polynomial(degree).fit(batch, splits, Request(None)).held_out
        for _, s, train, test in iter_fit_rows(batch, splits):
            expected, qr = (
                solve(x[train], y[train], degree, x[test]) for solve in (predict_with_decimals, predict_by_qr)
            )
            results = np.array([held_out[0, s, : len(test), 0], qr])
            errors.append((abs(results - expected) / (1 + abs(expected))).max(1))
    simkit_error, qr = np.max(errors, axis=0)
    assert simkit_error <= max(3 * qr, 1e-12)


@pytest.mark.parametrize("transform", [lambda u: u, lambda u: 150 + 100 * u, lambda u: np.round(1.8 * u)])
def test_polynomial_penalty_matches_ridge_on_legendre_features(transform):
    X, y = draw_data(2, 12)
    X[1, 0] = 1.5
    batch, learner = make_batch(transform(X), y), Polynomial([6, 0, 2], alpha=[0.5, 0, 1e-3])
    for splits in make_splits_by_name(batch).values():
        fits = learner.fit(batch, splits, Request(None, transform(NEW_POINTS), dof=True))
        unpenalized = Polynomial([6, 0, 2]).fit(batch, splits, Request(None, transform(NEW_POINTS)))
        np.testing.assert_array_equal(fits.at_new[..., 1::3], unpenalized.at_new)
        np.testing.assert_array_equal(fits.at_new[..., 3], unpenalized.at_new[..., 1])
        for b, s, train, test in iter_fit_rows(batch, splits):
            x = batch.X[b, :, 0]
            low, high = (-1, 1) if abs(x[train]).max() <= 1 else (x[train].min(), x[train].max())
            for m in 0, 8:
                degree, alpha = learner.candidates.parameters[m].values()
                A, V = (
                    legvander((2 * a - low - high) / (high - low or 2), degree)[:, 1:]
                    for a in (x[train], np.append(x[test], transform(NEW_POINTS)))
                )
                actual = np.append(fits.held_out[b, s, : len(test), m], fits.at_new[b, s, :, m])
                np.testing.assert_allclose(actual, Ridge(alpha).fit(A, y[b, train]).predict(V), rtol=1e-8)
                squares = np.linalg.svdvals(A - A.mean(0)) ** 2
                assert fits.dof[b, s, 0, m] == pytest.approx(1 + (squares / (squares + alpha)).sum())


@pytest.mark.parametrize(("n", "alpha"), [(20, 0), (150, 0), (20, 0.1)])
def test_polynomial_fit_is_independent_of_other_fits(n, alpha):
    X, y = draw_data(11, n)
    X[2], X[5], X[7] = np.round(2 * X[2]), np.exp(5 * X[5]), 0.3
    assert_fits_are_independent_for_all_splits(
        Polynomial([1, 10], alpha), make_batch(X, y), Request(None, NEW_POINTS, dof=True)
    )


def test_polynomial_fit_ignores_extreme_held_out_row():
    X, y = draw_data(1, 20)
    splits = Splits(np.array([[[0, 1]]], np.int32))
    before = Polynomial(12).fit(make_batch(X, y), splits, Request(None)).held_out
    X[0, 0], y[0, 0] = 1e100, 1e100
    assert Polynomial(12).fit(make_batch(X, y), splits, Request(None)).held_out[0, 0, 1] == before[0, 0, 1]


@pytest.mark.parametrize("settings", [(-1,), (2.5,), ([],), ([1, 1],), (10**6,), (2, -1)])
def test_polynomial_rejects_invalid_settings(settings):
    with pytest.raises(SettingError, match="Polynomial's"):
        Polynomial(*settings)
