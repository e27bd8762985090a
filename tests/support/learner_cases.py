"""Datasets, splits and assertions for tests that compare a learner's fast paths with refits."""

from dataclasses import replace

import numpy as np

from simkit.core.batch import Batch
from simkit.core.learner import Fits, Learner, Request
from simkit.core.losses import LOSSES
from simkit.core.splits import Splits

DATA_KINDS = [
    "plain",
    "correlated",
    "duplicate",
    "constant",
    "leverage",
    "integer",
    "offset",
    "scaled",
    "one-hot",
]
SPLIT_FORMS = ["whole", "folds", "leave-one-out", "bootstrap", "prefixes", "ragged", "groups"]


def make_batch(X: np.ndarray, y: np.ndarray) -> Batch:
    X, y = (np.array(a, float, order="C", ndmin=ndim) for a, ndim in ((X, 3), (y, 2)))
    return Batch(X, y, np.arange(len(X), dtype=np.uint64))


def draw_batch(kind: str, n: int, p: int, datasets: int = 2, seed: int = 0) -> Batch:
    """Draw datasets of at least 4 columns, with the numerical difficulty `kind`, one of DATA_KINDS."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((datasets, n, p))
    if kind == "correlated":
        for j in range(1, p):
            X[..., j] = 0.9 * X[..., j - 1] + np.sqrt(0.19) * X[..., j]
    elif kind == "duplicate":
        X[..., 2] = X[..., 0]
    elif kind == "constant":
        X[..., 1] = 0.1
    elif kind == "leverage":
        X[..., 1] = np.arange(n) == 3
    elif kind == "integer":
        X = np.round(X)
    elif kind == "one-hot":
        X[..., :3] = rng.integers(3, size=(datasets, n, 1)) == np.arange(3)
    y = X[..., :4] @ [2, -1, 1, 0.5] + rng.standard_normal((datasets, n)) + 3
    if kind == "offset":
        X = X + 1e6
    elif kind == "scaled":
        X = X * np.logspace(-1, 4, p)
    return make_batch(X, np.round(y) if kind == "integer" else y)


def make_splits(form: str, batch: Batch, seed: int = 0) -> Splits:
    """Make splits of one of SPLIT_FORMS."""
    rng, B, n = np.random.default_rng(seed), len(batch), batch.n
    if form == "whole":
        return Splits.whole(batch)
    if form == "leave-one-out":
        return Splits.leave_one_out(batch)
    if form == "bootstrap":
        return Splits(
            np.tile(np.arange(n, dtype=np.int32), (B, 3, 1)), rng.integers(n, size=(B, 3, n), dtype=np.int32)
        )
    if form == "prefixes":
        ends = np.tile(np.array([1, n // 2, n - 2])[:, None], (B, 1, 1))
        return Splits.from_masks(np.arange(n) < ends, np.arange(n) >= ends)
    if form == "groups":  # many small groups of unequal size
        return Splits.from_folds(rng.integers(n // 2, size=(B, n)), n // 2)
    # Ragged folds have 1, 2, 0 and n - 5 rows.
    labels = np.arange(n) % 4 if form == "folds" else np.r_[0, 1, 1, np.full(n - 5, 3), -1, -1]
    return Splits.from_folds(rng.permuted(np.tile(labels, (B, 1)), axis=1), 4)


def make_splits_by_name(batch, seed=0):
    """Make every form of splits, each with a different permutation for each dataset."""
    rng, B, n = np.random.default_rng(seed), len(batch), batch.n
    order = rng.permuted(np.tile(np.arange(n), (B, 1)), axis=1)
    ends = np.linspace(0, n, 5).astype(int)[:, None]
    rows = np.broadcast_to(np.arange(n), (B, 3, n))
    # Folds of 1, 0, 3 and about 0.6 n rows. The remaining rows are never held out.
    ragged = np.select([order < 1, order < min(4, n - 1), order < n * 0.6], [0, 2, 3], -1)
    return {
        "whole": Splits.whole(batch),
        "leave-one-out": Splits.leave_one_out(batch),
        "3 folds": Splits.from_folds(order % 3, 3),
        "9 folds": Splits.from_folds(order % 9, 9),
        "ragged folds": Splits.from_folds(ragged, 4),
        "bootstrap": Splits(
            rows.astype(np.int32, order="C"), rng.integers(n, size=(B, 3, n), dtype=np.int32)
        ),
        "prefixes": Splits.from_masks(rows < ends[1:4], (rows >= ends[1:4]) & (rows < ends[2:])),
    }


def iter_fit_rows(batch, splits):
    """Yield the dataset index, split index, training rows and test rows of each fit."""
    train = splits.train_rows(batch.n)
    for b, s in np.ndindex(splits.test.shape[:2]):
        yield b, s, train[b, s][train[b, s] >= 0], splits.test[b, s][splits.test[b, s] >= 0]


def iter_fit_data(batch, splits):
    """Yield the index (b, s), training X, training y and test X of each fit."""
    for b, s, train, test in iter_fit_rows(batch, splits):
        yield (b, s), batch.X[b, train], batch.y[b, train], batch.X[b, test]


def center_columns(values: np.ndarray) -> np.ndarray:
    shifted = values - values[0]
    return shifted - shifted.mean(0)


def make_full_request(batch: Batch) -> Request:
    """Request every output, with the first three rows as new points."""
    return Request(LOSSES["squared"], batch.X[:, :3].copy(), coef=True, dof=True)


def fit_with_all_outputs(learner: Learner, batch: Batch, splits: Splits) -> Fits:
    return learner.fit(batch, splits, make_full_request(batch))


def _set_padding(rows, padding):
    """Give the row list (1, 1, T) of one fit exactly `padding` trailing entries of -1."""
    return None if rows is None else np.pad(rows[rows >= 0], (0, padding), constant_values=-1)[None, None]


def assert_fits_are_independent(learner, batch, splits, request=None, padding=0, stride=1):
    """Assert that every `stride`-th fit is bitwise independent of other fits, padding and other outputs."""
    request = request or make_full_request(batch)
    batched = learner.fit(batch, splits, request)
    for b, s, _, test in list(iter_fit_rows(batch, splits))[::stride]:
        single = splits[b : b + 1, s : s + 1]
        if not splits.is_whole:
            single = Splits(_set_padding(single.test, padding), _set_padding(single.train, padding))
        new = request.new if request.new is None or len(request.new) == 1 else request.new[b : b + 1]
        for single_request in replace(request, new=new), replace(request, new=None, coef=False, dof=False):
            for field, actual in learner.fit(batch[b : b + 1], single, single_request).items():
                size = len(test) if field == "held_out" else None
                expected = getattr(batched, field)[b, s, :size]
                np.testing.assert_array_equal(actual[0, 0, :size], expected, f"{field} of fit {b, s}")


def assert_fits_are_independent_for_all_splits(learner, batch, request):
    """Run `assert_fits_are_independent`, with extra padding, on about 24 fits of each form of splits."""
    for splits in make_splits_by_name(batch).values():
        stride = 1 + len(batch) * len(splits) // 24
        assert_fits_are_independent(learner, batch, splits, request, padding=3, stride=stride)
