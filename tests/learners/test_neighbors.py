from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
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
from simkit.kernels.neighbors import search
from simkit.learners.neighbors import NearestNeighbors
from simkit.solvers import neighbors

LOSS = Loss("squared", lambda y, prediction: (y - prediction) ** 2)


def predict_by_sorting(X, y, train, points, ks):
    train = np.sort(train)
    order = ((points[:, None] - X[train]) ** 2).sum(2).argsort(1, kind="stable")
    return y[train][order].cumsum(1)[:, np.subtract(ks, 1)] / ks


def assert_matches_sorting(batch, ks, new):
    for name, splits in make_splits_by_name(batch).items():
        fits = NearestNeighbors(ks).fit(batch, splits, Request(LOSS, new, dof=True))
        for b, s, train, test in list(iter_fit_rows(batch, splits))[:: 1 + len(splits) // 40]:
            X, y = batch.X[b], batch.y[b]
            expected = predict_by_sorting(X, y, train, np.concatenate([X[test], new[b % len(new)]]), ks)
            actual = np.concatenate([fits.held_out[b, s, : len(test)], fits.at_new[b, s]])
            np.testing.assert_allclose(actual, expected, atol=1e-12, err_msg=name)
            np.testing.assert_array_equal(fits.dof[b, s, 0], len(train) / np.array(ks))


FEATURE_GENERATORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "mean 1e6": lambda rng, shape: rng.normal(size=shape) + 1e6,
    "mean 1e5": lambda rng, shape: rng.normal(size=shape) + 1e5,  # inner products misorder some rows
    "many ties": lambda rng, shape: rng.integers(3, size=shape),
    "all equal": lambda rng, shape: np.ones(shape),
    "near ties": lambda rng, shape: rng.integers(9, size=shape) * [1, 2**22, 1],
    "trend": lambda rng, shape: rng.normal(size=shape) + np.arange(shape[1])[:, None],
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FEATURE_GENERATORS)
@pytest.mark.parametrize(("n", "ks"), [(21, [5, 1, 2]), (150, [1]), (150, [30, 7])])
def test_neighbors_match_stable_sort(kind, n, ks):
    rng = np.random.default_rng(0)
    batch = make_batch(FEATURE_GENERATORS[kind](rng, (2, n, 3)), rng.normal(size=(2, n)))
    assert_matches_sorting(batch, ks, 1.0 * FEATURE_GENERATORS[kind](rng, (1 + len(ks) % 2, 11, 3)))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(4, 90), st.integers(1, 12), st.integers(2, 50), st.floats(0, 1))
def test_neighbors_match_stable_sort_for_random_shapes(n, p, levels, k_fraction):
    rng = np.random.default_rng(n)
    batch = make_batch(rng.integers(levels, size=(1, n, p)), rng.normal(size=(1, n)))
    assert_matches_sorting(
        batch, [max(1, int(n // 4 * k_fraction))], 1.0 * rng.integers(levels, size=(1, 3, p))
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", FEATURE_GENERATORS)
@pytest.mark.parametrize(("n", "ks"), [(21, [4]), (333, [1, 12])])
def test_neighbors_tree_search_matches_stable_sort(monkeypatch, kind, n, ks):
    monkeypatch.setattr(search, "_should_use_tree", lambda n, p, query_count, depth: True)
    rng = np.random.default_rng(1)
    batch = make_batch(FEATURE_GENERATORS[kind](rng, (2, n, 3)), rng.normal(size=(2, n)))
    assert_matches_sorting(batch, ks, 1.0 * FEATURE_GENERATORS[kind](rng, (1, 35, 3)))


def test_neighbors_are_independent_of_memory_budget(monkeypatch):
    monkeypatch.setattr(neighbors, "_MAX_RANKING_ELEMENTS", 100)
    rng = np.random.default_rng(2)
    batch = make_batch(rng.normal(size=(3, 40, 2)), rng.normal(size=(3, 40)))
    assert_matches_sorting(batch, [1, 6], rng.normal(size=(3, 19, 2)))


@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_neighbors_match_sklearn(class_count):
    rng = np.random.default_rng(3)
    X, y = (
        rng.normal(size=(60, 5)),
        rng.integers(class_count, size=60) if class_count else rng.normal(size=60),
    )
    batch = replace(make_batch(X[None], y[None]), classes=np.arange(class_count) if class_count else None)
    splits = make_splits_by_name(batch)["3 folds"]
    held_out = NearestNeighbors(4).fit(batch, splits, Request(LOSS)).held_out
    for _, s, train, test in iter_fit_rows(batch, splits):
        model = (KNeighborsClassifier if class_count else KNeighborsRegressor)(4).fit(X[train], y[train])
        expected = model.predict_proba(X[test]) if class_count else model.predict(X[test])
        np.testing.assert_allclose(held_out[0, s, :, 0], expected[:, 1] if class_count == 2 else expected)


def test_neighbors_count_repeated_rows_with_multiplicity():
    batch = make_batch([[[0], [1], [2]]], [[0, 1, 100]])
    splits = Splits(np.zeros((1, 1, 1), np.int32), np.array([[[2] + [1] * 19]], np.int32))
    held_out = NearestNeighbors([12, 19, 20]).fit(batch, splits, Request(LOSS)).held_out
    assert held_out.ravel().tolist() == [1, 1, 119 / 20]


def test_neighbors_tied_vote_is_exactly_one_half():
    batch = make_batch(np.arange(98)[None, :, None], np.arange(98)[None] % 2)
    assert (NearestNeighbors(98).fit(batch, Splits.whole(batch), Request(LOSS)).held_out == 0.5).all()


def test_neighbors_fit_is_independent_of_other_fits():
    rng = np.random.default_rng(4)
    batch = make_batch(rng.normal(size=(3, 70, 4)), rng.normal(size=(3, 70)))
    assert_fits_are_independent_for_all_splits(
        NearestNeighbors([1, 9]), batch, Request(LOSS, rng.normal(size=(1, 5, 4)))
    )


def test_neighbors_reject_k_out_of_range():
    batch = make_batch(np.zeros((1, 8, 1)), np.zeros((1, 8)))
    with pytest.raises(SettingError, match=r"k=9\) needs at least 9 training rows, got 8"):
        NearestNeighbors([1, 9]).check(batch, LOSS)
    with pytest.raises(SettingError, match="got 7"):
        NearestNeighbors(8).fit(batch, Splits.leave_one_out(batch), Request(LOSS))
    with pytest.raises(SettingError, match="at least 1; got 0"):
        NearestNeighbors(0)
