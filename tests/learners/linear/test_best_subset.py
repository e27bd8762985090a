from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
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

from simkit.core.losses import LOSSES
from simkit.exceptions import SettingError
from simkit.learners.linear.best_subset import BestSubset


def fit_all_subsets(X, y, max_size):
    """Return the slopes (p, 1 + max_size) from a QR fit to every subset, in tie-breaking order."""
    Xc, yc, p = center_columns(X), center_columns(y), X.shape[1]
    slopes, best_norm = np.zeros((p, 1 + max_size)), np.linalg.norm(yc)
    tie_tolerance = 1e-10 * best_norm
    for size in range(1, min(max_size, len(y) - 1) + 1):
        subsets = np.array(list(combinations(range(p), size)))
        columns = Xc[:, subsets].transpose(1, 0, 2)
        Q, R = np.linalg.qr(columns)
        is_independent = (abs(R.diagonal(0, 1, 2)) > 1e-9 * np.linalg.norm(columns, axis=1)).all(1)
        norms = np.where(is_independent, np.linalg.norm(yc - np.matvec(Q, yc @ Q), axis=1), np.inf)
        if norms.min() < best_norm - tie_tolerance:
            best_norm, i = norms.min(), np.argmax(norms <= norms.min() + tie_tolerance)
            slopes[:, size:] = 0
            slopes[subsets[i], size:] = np.linalg.solve(R[i], yc @ Q[i])[:, None]
    return slopes


def assert_matches_brute_force(batch, splits, max_size, tolerance=1e-8):
    sizes = np.random.default_rng(0).permutation(max_size + 1)
    fits = fit_with_all_outputs(BestSubset(sizes), batch, splits)
    assert (fits.dof == sizes + 1).all()
    for index, X, y, X_test in iter_fit_data(batch, splits):
        slopes = fit_all_subsets(X, y, max_size)[:, sizes]
        np.testing.assert_array_equal(fits.coef[index][1:] != 0, slopes != 0)
        np.testing.assert_allclose(fits.coef[index][1:], slopes, tolerance, 1e-12)
        expected = y.mean() + (X_test - X.mean(0)) @ slopes
        np.testing.assert_allclose(fits.held_out[index][: len(X_test)], expected, tolerance, 10 * tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(23, 8), (9, 7), (7, 9)])
@pytest.mark.parametrize("kind", DATA_KINDS)
def test_best_subset_matches_brute_force(kind, shape):
    batch = draw_batch(kind, *shape, datasets=1)
    for form in SPLIT_FORMS:
        assert_matches_brute_force(batch, make_splits(form, batch), shape[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "p", "max_size"), [(40, 14, 14), (60, 22, 4), (20, 35, 3), (25, 150, 2), (9, 900, 1)]
)
@pytest.mark.parametrize("kind", ["plain", "correlated", "duplicate", "one-hot"])
def test_best_subset_matches_brute_force_with_pruning(kind, n, p, max_size):
    batch = draw_batch(kind, n, p)
    batch = make_batch(batch.X, [batch.y[0], np.random.default_rng(1).standard_normal(n)])
    assert_matches_brute_force(batch, make_splits("whole", batch), max_size)


def test_best_subset_matches_brute_force_on_raw_powers():
    x = np.linspace(50, 250, 40)
    y = np.sin(x / 20) + 0.01 * np.random.default_rng(0).standard_normal(40)
    batch = make_batch(x[:, None] ** np.arange(1, 10), y)
    assert_matches_brute_force(batch, make_splits("whole", batch), 9, tolerance=1e-6)


def test_best_subset_selects_small_slope_with_dominant_slope():
    X = draw_batch("plain", 90, 40, datasets=1).X[0]
    y = 1e7 * X[:, 7] + X[:, 30] + 0.3 * np.random.default_rng(1).standard_normal(90)
    coef = BestSubset([2, 40]).fit_full_coefficients(make_batch(X, y))[0, 0, 1:]
    assert np.flatnonzero(coef[:, 0]).tolist() == [7, 30]


def test_best_subset_adds_no_columns_after_perfect_fit():
    X = draw_batch("plain", 120, 50, datasets=1).X[0]
    coef = BestSubset([3, 50]).fit_full_coefficients(make_batch(X, 1 + X[:, [4, 9, 33]].sum(1)))[0, 0]
    np.testing.assert_allclose(coef.T, [np.isin(np.arange(51), [0, 5, 10, 34])] * 2, 1e-12)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_best_subset_is_scale_invariant(scale):
    batch, learner = draw_batch("plain", 30, 6), BestSubset(range(7))
    actual = learner.fit_full_coefficients(make_batch(batch.X * scale, batch.y * scale))
    np.testing.assert_allclose(actual[:, :, 1:], learner.fit_full_coefficients(batch)[:, :, 1:], 1e-9)


def test_best_subset_size_zero_predicts_mean():
    batch = draw_batch("plain", 10, 4)
    fits = fit_with_all_outputs(BestSubset(0), batch, make_splits("whole", batch))
    np.testing.assert_allclose(fits.held_out[:, 0, :, 0], np.tile(batch.y.mean(1)[:, None], 10))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(1, 14), st.integers(1, 8), st.integers(2, 3), st.integers(0, 2**32))
def test_best_subset_breaks_ties_on_integer_data(n, p, levels, seed):
    rng = np.random.default_rng(seed)
    batch = make_batch(rng.integers(levels, size=(3, n, p)), rng.integers(levels, size=(3, n)))
    assert_matches_brute_force(batch, make_splits("whole", batch), p)


@pytest.mark.parametrize("form", SPLIT_FORMS)
@pytest.mark.parametrize("shape", [(31, 15), (8, 10)])
def test_best_subset_fit_is_independent_of_other_fits(shape, form):
    batch = draw_batch("leverage", *shape)
    assert_fits_are_independent(BestSubset(range(7)), batch, make_splits(form, batch))


@pytest.mark.parametrize(
    ("size", "n", "p", "message"),
    [
        (range(201), 500, 200, r"about 10\^60 subsets.*at most 5, .*Screen"),
        (40, 30, 40, "size 40 of 40 columns, on 30 distinct rows"),
        (51, 500, 51, "size 51 of 51 columns"),
        ([2, 6], 30, 5, "at most the number of columns, 5; got 6"),
    ],
)
def test_best_subset_rejects_infeasible_search(size, n, p, message):
    with pytest.raises(SettingError, match=message):
        BestSubset(size).check(draw_batch("plain", n, p), LOSSES["squared"])


def test_best_subset_feasibility_counts_distinct_rows():
    resample = draw_batch("plain", 60, 45).subsets(np.arange(1), np.arange(60)[None] // 2)
    with pytest.raises(SettingError, match="on 30 distinct rows"):
        BestSubset(45).check(resample, LOSSES["squared"])


@pytest.mark.parametrize(("size", "n", "p"), [(3, 50, 2000), (5, 50, 200), (50, 60, 50), (25, 12, 25)])
def test_best_subset_accepts_feasible_search(size, n, p):
    assert BestSubset(size).check(draw_batch("plain", n, p), LOSSES["squared"]) is None
