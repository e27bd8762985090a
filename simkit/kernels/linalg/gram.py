"""Centered Gram matrices of training sets, and their Cholesky factors.

A row is [x, y, 1], padded to width w, so one product holds X'X, X'y and the column sums. `fits` (F,) holds
flat fit indices b * S + s. Only the upper triangle of a Gram matrix is defined.
"""

from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.single_matrix import ZERO, factor_upper_cholesky, fill_vector, multiply_strip
from simkit.kernels.sampling.row_indices import count_rows, count_training_rows
from simkit.kernels.simd.vector import (
    LANES,
    REGISTER_LANES,
    allocate_aligned,
    broadcast,
    load_masked,
    load_vector,
    store_vector,
)

BLOCK_ROWS = 64
# Both are fractions of a column's sum of squares. A downdate that leaves less has cancelled too many digits.
_MIN_REMAINING_FRACTION = 1 / 16
_MIN_RELATIVE_PIVOT = 1e-4


class TrainingSets(NamedTuple):
    """A batch and its splits. A `train` of width 0 means the complement of `test`."""

    X: np.ndarray  # (B, n, p)
    y: np.ndarray  # (B, n)
    test: np.ndarray  # (B, S, T)
    train: np.ndarray  # (B, S, m)


class FullGrams(NamedTuple):
    """A cache of each dataset's Gram matrix over all rows, filled on first use."""

    grams: np.ndarray  # (B, w, w)
    centers: np.ndarray  # (B, 2, w)
    is_computed: np.ndarray  # (B,)

    @classmethod
    def allocate(cls, B: int, w: int) -> FullGrams:
        return cls(allocate_aligned(B, w, w, allocate=np.empty), allocate_aligned(B, 2, w), np.zeros(B, bool))


class GramWorkspace(NamedTuple):
    rows: np.ndarray  # (n,)
    counts: np.ndarray  # (n,)
    block: np.ndarray  # (BLOCK_ROWS, w)
    center: np.ndarray  # (2, w)

    @classmethod
    def allocate(cls, n: int, w: int) -> GramWorkspace:
        buffer = allocate_aligned(BLOCK_ROWS + 2, w)
        return cls(np.empty(n, np.int32), np.empty(n, np.int32), buffer[:BLOCK_ROWS], buffer[BLOCK_ROWS:])


@inline_kernel
def list_distinct_training_rows(
    test: np.ndarray, train: np.ndarray, rows: np.ndarray, counts: np.ndarray
) -> int:
    """Write one fit's distinct training rows and their multiplicities to `rows` and `counts` (n,).

    Return the number of distinct rows.
    """
    count_training_rows(test, train, counts)
    size = 0
    for i in range(len(counts)):
        rows[size], counts[size] = i, counts[i]
        size += counts[size] > 0
    return size


@inline_kernel
def _compute_center(
    X: np.ndarray, y: np.ndarray, rows: np.ndarray, counts: np.ndarray, center: np.ndarray
) -> None:
    """Write the weighted mean of [X, y] to `center` (2, w) as two terms: the first row, and the mean offset.

    Subtracting the terms in turn centers a constant column to exactly zero.
    """
    p, first = X.shape[1], rows[0]
    fill_vector(center[0], 0.0)
    fill_vector(center[1], 0.0)
    for j in range(p):
        center[0, j] = X[first, j]
    size = y_sum = 0.0
    for t in range(len(rows)):
        i, count = np.uintp(rows[t]), float(counts[t])
        for j in range(0, p, LANES):
            offset = load_masked(X, (i, j), p - j) - load_vector(center, (0, j))
            store_vector(center, (1, j), load_vector(center, (1, j)) + count * offset)
        y_sum += count * (y[i] - y[first])
        size += count
    center[0, p], center[1, p] = y[first], y_sum
    for j in range(p + 1):
        center[1, j] /= size


@inline_kernel
def _gather_centered_rows(
    X: np.ndarray, y: np.ndarray, rows: np.ndarray, counts: np.ndarray, center: np.ndarray, out: np.ndarray
) -> None:
    """Write the centered rows [x, y, 1], times sqrt(counts), to `out`. Empty `counts` means weights of 1."""
    p = X.shape[1]
    for t in range(len(rows)):
        i = np.uintp(rows[t])
        weight = np.sqrt(counts[t]) if len(counts) else 1.0
        for j in range(0, p, LANES):
            offset = load_masked(X, (i, j), p - j) - load_vector(center, (0, j)) - load_vector(center, (1, j))
            store_vector(out, (t, j), offset * weight)
        out[t, p] = (y[i] - center[0, p] - center[1, p]) * weight
        out[t, p + 1] = weight


@inline_kernel
def _compute_gram(
    X: np.ndarray,
    y: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    center: np.ndarray,
    block: np.ndarray,
    G: np.ndarray,
) -> None:
    """Write Z'Z to G (w, w), for the rows Z from `_gather_centered_rows`. `block` is (BLOCK_ROWS, w)."""
    for start in range(0, max(len(rows), 1), BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, len(rows))
        _gather_centered_rows(X, y, rows[start:stop], counts[start:stop], center, block)
        for i in range(0, len(G), REGISTER_LANES):
            for j in range(i - i % LANES, len(G), LANES):
                products = multiply_strip(block, i, block, j, ZERO, stop - start)
                for a in range(REGISTER_LANES):
                    store_vector(
                        G, (i + a, j), products[a] + (load_vector(G, (i + a, j)) if start else broadcast(0.0))
                    )


@inline_kernel
def _recenter_gram(G: np.ndarray, p: int, center: np.ndarray, mean: np.ndarray) -> None:
    """Recenter G from `center` to the mean of its m rows, as G - s s' / m with column sums s. Fill `mean`."""
    reciprocal_count = 1 / G[p + 1, p + 1]
    fill_vector(mean, 0.0)
    for i in range(p + 1):
        mean[i] = G[i, p + 1] * reciprocal_count
    for i in range(p + 1):
        column_sum = G[i, p + 1]
        for j in range(i - i % LANES, p + 1, LANES):
            store_vector(G, (i, j), load_vector(G, (i, j)) - column_sum * load_vector(mean, (j,)))
    for j in range(0, p + 1, LANES):
        store_vector(
            mean, (j,), load_vector(mean, (j,)) + load_vector(center, (1, j)) + load_vector(center, (0, j))
        )


@kernel
def compute_training_grams(
    data: TrainingSets,
    fits: np.ndarray,
    full: FullGrams,
    workspace: GramWorkspace,
    grams: np.ndarray,
    means: np.ndarray,
) -> None:
    """Fill the centered `grams` (F, w, w) and the `means` (F, w) of the training sets of `fits`.

    The Gram matrix of a complement is that of the full dataset minus that of the test rows, unless the test
    set is the larger one or the subtraction cancels too many digits.
    """
    X, y, test, train = data
    rows, counts, block, training_center = workspace
    n, p = X.shape[1:]
    for f in range(len(fits)):
        b, s = divmod(fits[f], test.shape[1])
        G, test_rows = grams[f], test[b, s, : count_rows(test[b, s])]
        use_downdate = train.shape[2] == 0 and 2 * len(test_rows) <= n
        if use_downdate:
            full_gram, center = full.grams[b], full.centers[b]
            if not full.is_computed[b]:
                list_distinct_training_rows(test_rows[:0], test_rows[:0], rows, counts)
                _compute_center(X[b], y[b], rows, counts, center)
                _compute_gram(X[b], y[b], rows, counts[:0], center, block, full_gram)
                full.is_computed[b] = True
            _compute_gram(X[b], y[b], test_rows, counts[:0], center, block, G)
            for i in range(p + 2):
                for j in range(i - i % LANES, len(G), LANES):
                    store_vector(G, (i, j), load_vector(full_gram, (i, j)) - load_vector(G, (i, j)))
            _recenter_gram(G, p, center, means[f])
            for j in range(p + 1):
                use_downdate &= G[j, j] >= _MIN_REMAINING_FRACTION * full_gram[j, j]
        if not use_downdate:
            size = list_distinct_training_rows(test_rows, train[b, s], rows, counts)
            _compute_center(X[b], y[b], rows[:size], counts, training_center)
            _compute_gram(X[b], y[b], rows[:size], counts, training_center, block, G)
            _recenter_gram(G, p, training_center, means[f])


@kernel
def gather_centered_training_rows(
    data: TrainingSets,
    fits: np.ndarray,
    workspace: GramWorkspace,
    out: np.ndarray,
    means: np.ndarray,
    row_counts: np.ndarray,
) -> None:
    """Write each fit's distinct training rows, centered and weighted, to the first rows of `out` (F, n, w).

    Also fill `means` (F, w) and `row_counts` (F,).
    """
    X, y, test, train = data
    rows, counts, _, center = workspace
    for f in range(len(fits)):
        b, s = divmod(fits[f], test.shape[1])
        size = row_counts[f] = list_distinct_training_rows(test[b, s], train[b, s], rows, counts)
        _compute_center(X[b], y[b], rows[:size], counts, center)
        _gather_centered_rows(X[b], y[b], rows[:size], counts, center, out[f])
        for j in range(means.shape[1]):
            means[f, j] = center[0, j] + center[1, j]


@kernel
def factor_grams(
    grams: np.ndarray, column_count: int, factors: np.ndarray, is_ill_conditioned: np.ndarray
) -> None:
    """Write the Cholesky `factors` of `grams` (F, w, w), and flag those with a nearly dependent column."""
    for f in range(len(grams)):
        factor_upper_cholesky(grams[f], np.float64(0), column_count, factors[f])
        is_ill_conditioned[f] = False
        for j in range(column_count):
            is_ill_conditioned[f] |= (
                not factors[f, j, j] * factors[f, j, j] >= _MIN_RELATIVE_PIVOT * grams[f, j, j]
            )
