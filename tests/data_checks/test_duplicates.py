import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import rankdata

from simkit.data_checks.dataset import AuditDataset
from simkit.data_checks.duplicates import find_duplicates
from simkit.data_checks.ranked_columns import compute_midranks


def find_duplicate_codes(X, y):
    return find_duplicates(AuditDataset(X, y, None, None, None), np.random.default_rng(0))


CHANCE_REPEAT_GENERATORS = {
    "one column": lambda rng, n: rng.normal(size=(n, 1)),
    "rounded": lambda rng, n: (rng.normal(size=(n, 1)) + 0.02 * rng.normal(size=(n, 4))).round(2),
    "powers": lambda rng, n: rng.normal(size=(n, 1)).round(2) ** np.arange(1, 6),
    "other units": lambda rng, n: rng.integers(100, size=(n, 1)) * [1, 2.54, -3],
    "binary": lambda rng, n: rng.integers(2, size=(n, 10)),
    "sparse": lambda rng, n: rng.random((n, 60)) < 0.03,
    "survey": lambda rng, n: (rng.normal(size=(n, 1)) + 0.3 * rng.normal(size=(n, 20))).round(),
    "one-hot": lambda rng, n: np.hstack(np.eye(10)[rng.integers(10, size=(3, n))]),
    "mostly zero": lambda rng, n: rng.lognormal(size=(n, 5)) * (rng.random((n, 5)) < 0.3),
    "random walk": lambda rng, n: rng.normal(size=(n, 5)).cumsum(0),
    "tight classes": lambda rng, n: 20 * rng.normal(size=(4, 9))[np.arange(n) % 4] + rng.normal(size=(n, 9)),
}


@pytest.mark.parametrize("n", [40, 200, 700])
@pytest.mark.parametrize("name", CHANCE_REPEAT_GENERATORS)
def test_find_duplicates_ignores_chance_repeats_when_x_determines_y(name, n):
    rng = np.random.default_rng(n)
    X = CHANCE_REPEAT_GENERATORS[name](rng, n)
    assert find_duplicate_codes(X, X @ rng.normal(size=X.shape[1])) is None


@pytest.mark.parametrize(
    ("n", "p", "jitter"), [(50, 3, 0), (100, 5, 0.01), (60, 2000, 0.2), (1500, 10, 0.02)]
)
def test_find_duplicates_links_rows_only_to_their_originals(n, p, jitter):
    rng = np.random.default_rng(0)
    original_rows = rng.permutation(2 * n) // 2
    X = rng.normal(size=(n, p))[original_rows] + jitter * rng.normal(size=(2 * n, p))
    codes = find_duplicate_codes(X, original_rows % 2)
    assert len(set(codes)) < 1.1 * n
    assert len(set(zip(codes, original_rows, strict=True))) <= 1.02 * len(set(codes))


def test_find_duplicates_handles_row_numbers_text_and_missing_values():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(50, 5))).assign(site=rng.choice(["a", "b", None], 50))
    X = X.mask(rng.random(X.shape) < 0.05).iloc[np.r_[:50, :5]].assign(row=np.arange(55))
    codes = find_duplicate_codes(X, X.index % 2)
    assert len(set(codes)) == 50 and np.array_equal(codes[50:], codes[:5])


def test_find_duplicates_links_repeated_documents():
    original_rows = np.r_[:40, :6]
    codes = find_duplicate_codes([f"letter {i}" for i in original_rows], original_rows % 2)
    assert len(set(codes)) == 40 and np.array_equal(codes[40:], codes[:6])


def test_find_duplicates_ignores_equal_rows_with_independent_targets():
    rng = np.random.default_rng(0)
    assert find_duplicate_codes(rng.normal(size=(100, 5)).repeat(2, axis=0), rng.normal(size=200)) is None


@settings(derandomize=True, deadline=None, max_examples=50)
@given(arrays(float, (3, 7), elements=st.sampled_from([-1, 0, 0.5, 2, np.nan])))
def test_compute_midranks_matches_scipy_with_nan_last(values):
    assert compute_midranks(values) == pytest.approx(
        (rankdata(np.nan_to_num(values, nan=9), axis=1) - 0.5) / 7
    )
