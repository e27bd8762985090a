"""The correlation of each column with y on each fit's training rows, with columns in SIMD lanes.

Sums run over the training rows and never subtract held-out rows, so not even their rounding depends on a
held-out label. Values are shifted by the first training row. That bounds cancellation, makes a constant
column exactly 0, and keeps integers exact.

A fit that holds out a few of n rows would still cost O(n). It instead takes the ranges between those rows
from a segment tree, in which node i is the sum of nodes 2 i and 2 i + 1, and a leaf sums a block of rows.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.row_gather import list_rows
from simkit.kernels.linalg.single_matrix import ZERO
from simkit.kernels.simd.vector import (
    HAS_AVX512,
    LANES,
    allocate_vectors,
    broadcast,
    load_masked,
    load_vector,
    store_masked,
    store_vector,
    where,
)

_BLOCK_VECTORS = 4 if HAS_AVX512 else 1  # vectors of columns that are summed in one pass over the rows
_SUM_COUNT = 3 * _BLOCK_VECTORS + 2  # x, x^2 and xy for each of those vectors, then y and y^2
_MIN_ROWS_PER_RANGE = 20  # the segment tree is faster above this mean length of a range of training rows
_SQUARED_COVARIANCE_TOLERANCE = 1e-26  # relative; smaller values become 0, so that uncorrelated columns tie


class _SummationPlan(NamedTuple):
    """The terms of the sums of one dataset's S fits, in compressed sparse row format."""

    rows: np.ndarray  # fit s adds rows[row_offsets[s]:row_offsets[s + 1]]
    row_offsets: np.ndarray  # (S + 1,)
    nodes: np.ndarray  # and the tree nodes nodes[node_offsets[s]:node_offsets[s + 1]]
    node_offsets: np.ndarray  # (S + 1,)
    train_sizes: np.ndarray  # (S,)
    origins: np.ndarray  # (S,): the row that is subtracted from all others

    @classmethod
    def allocate(cls, S: int, term_count: int) -> _SummationPlan:
        rows, nodes = np.empty((2, term_count), np.int32)
        row_offsets, node_offsets, train_sizes, origins = np.zeros((4, S + 1), np.int64)
        return cls(rows, row_offsets, nodes, node_offsets, train_sizes[:S], origins[:S])


def _choose_leaf_size(n: int) -> int:
    """Return the number of rows in a leaf, which limits the tree to about 2^15 leaves."""
    return max(8, n >> 15)


def count_max_terms(n: int, test: np.ndarray, train: np.ndarray) -> int:
    """Return an upper bound on the number of rows, and of tree nodes, in the sums of one fit."""
    range_count = test.shape[2] + 1
    if train.size or _MIN_ROWS_PER_RANGE * range_count >= n:
        return train.shape[2] or n
    return min(n, 2 * range_count * max(_choose_leaf_size(n), n.bit_length()))


@inline_kernel
def _plan_range(plan: _SummationPlan, s: int, start: int, stop: int, leaf_size: int, leaf_count: int) -> None:
    """Add rows `start` to `stop` to fit s: complete leaves as tree nodes, and the rest one by one."""
    left, right = (start + leaf_size - 1) // leaf_size, stop // leaf_size
    if left >= right:
        left = right = 0
    i = start
    while i < stop:
        if left * leaf_size <= i < right * leaf_size:
            i = right * leaf_size
        else:
            plan.rows[plan.row_offsets[s + 1]] = i
            plan.row_offsets[s + 1] += 1
            i += 1
    left, right = left + leaf_count, right + leaf_count
    while left < right:
        plan.nodes[plan.node_offsets[s + 1]] = left
        plan.node_offsets[s + 1] += left % 2
        plan.nodes[plan.node_offsets[s + 1]] = right - 1
        plan.node_offsets[s + 1] += right % 2
        left, right = (left + 1) // 2, right // 2


@inline_kernel
def _plan_sums(test: np.ndarray, train: np.ndarray, n: int, leaf_size: int, plan: _SummationPlan) -> bool:
    """Fill `plan` for one dataset. Returns whether a fit uses the tree, which needs `test` (S, T) sorted."""
    uses_tree = False
    for s in range(len(test)):
        plan.row_offsets[s + 1], plan.node_offsets[s + 1] = plan.row_offsets[s], plan.node_offsets[s]
        offset, test_size = plan.row_offsets[s], 0 if train.size else test.shape[1]
        while test_size and test[s, test_size - 1] < 0:
            test_size -= 1
        if train.size or _MIN_ROWS_PER_RANGE * (test_size + 1) >= n or (test_size and test[s, 0] == 0):
            out = plan.rows[offset : offset + (train.shape[1] or n)]
            size = list_rows(train[s] if train.size else test[s], not train.size, out)
            plan.row_offsets[s + 1] += size
            plan.train_sizes[s], plan.origins[s] = size, out[0]
            continue
        start, uses_tree = 0, True
        for t in range(test_size + 1):
            stop = test[s, t] if t < test_size else n
            _plan_range(plan, s, start, stop, leaf_size, n // leaf_size)
            start = stop + 1
        plan.train_sizes[s], plan.origins[s] = n - test_size, 0  # the tree's values are relative to row 0
    return uses_tree


@inline_kernel
def _add_moments(sums: tuple, x: Any, y: float) -> tuple:
    """Add (x, x^2, x y) to `sums`."""
    return sums[0] + x, sums[1] + x * x, sums[2] + x * y


@inline_kernel
def _sum_rows(
    X: np.ndarray, y: np.ndarray, rows: np.ndarray, origin: int, start: int, out: np.ndarray
) -> None:
    """Fill `out` (_SUM_COUNT, LANES) with sums over `rows`, minus row `origin`, from column `start` on."""
    remaining = X.shape[1] - start
    a0 = load_masked(X, (origin, start), remaining)
    b0 = load_masked(X, (origin, start + LANES), remaining - LANES)
    c0 = load_masked(X, (origin, start + 2 * LANES), remaining - 2 * LANES)
    d0 = load_masked(X, (origin, start + 3 * LANES), remaining - 3 * LANES)
    a = b = c = d = (broadcast(0.0), broadcast(0.0), broadcast(0.0))
    y0, y_sum, y_squares = y[origin], 0.0, 0.0
    for t in range(len(rows)):
        i = np.uint32(rows[t])
        response = y[i] - y0
        y_sum, y_squares = y_sum + response, y_squares + response * response
        a = _add_moments(a, load_masked(X, (i, start), remaining) - a0, response)
        if HAS_AVX512 and remaining > LANES:
            b = _add_moments(b, load_masked(X, (i, start + LANES), remaining - LANES) - b0, response)
        if HAS_AVX512 and remaining > 2 * LANES:
            c = _add_moments(c, load_masked(X, (i, start + 2 * LANES), remaining - 2 * LANES) - c0, response)
            d = _add_moments(d, load_masked(X, (i, start + 3 * LANES), remaining - 3 * LANES) - d0, response)
    for j in range(3):
        store_vector(out, (j, 0), a[j])
        if HAS_AVX512:  # otherwise the compiler removes b, c and d
            store_vector(out, (3 + j, 0), b[j])
            store_vector(out, (6 + j, 0), c[j])
            store_vector(out, (9 + j, 0), d[j])
    store_vector(out, (_SUM_COUNT - 2, 0), broadcast(y_sum))
    store_vector(out, (_SUM_COUNT - 1, 0), broadcast(y_squares))


@inline_kernel
def _add_nodes(tree: np.ndarray, first: int, second: int, out: int) -> None:
    """Set tree[out] = tree[first] + tree[second]."""
    for j in range(_SUM_COUNT):
        store_vector(tree, (out, j, 0), load_vector(tree, (first, j, 0)) + load_vector(tree, (second, j, 0)))


@inline_kernel
def _compute_score(sums: np.ndarray, v: int, m: int, signed: bool) -> Any:
    """Return (m Sxy - Sx Sy)^2 / (m Sxx - Sx^2) for column vector v of `sums`, over m rows."""
    x = load_vector(sums, (3 * v, 0))
    squares = load_vector(sums, (3 * v + 1, 0))
    products = load_vector(sums, (3 * v + 2, 0))
    covariance, variance = m * products - x * sums[_SUM_COUNT - 2, 0], m * squares - x * x
    tolerance = (_SQUARED_COVARIANCE_TOLERANCE * m * m * sums[_SUM_COUNT - 1, 0]) * squares
    covariance = where(covariance * covariance > tolerance, covariance, 0.0)
    return where(variance > 0.0, covariance / variance * (abs(covariance) if signed else covariance), -np.inf)


@kernel
def _fill_scores(
    X: np.ndarray,
    y: np.ndarray,
    test: np.ndarray,
    train: np.ndarray,
    signed: bool,
    leaf_rows: np.ndarray,
    plan: _SummationPlan,
    tree: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill `scores` (B, S, p), one block of columns at a time.

    `leaf_rows` (leaves, leaf size) lists the rows of each leaf of `tree` (2 leaves + 1, _SUM_COUNT, LANES).
    Node 0 is not part of the tree, and holds the sums of the current fit.
    """
    B, n, p = X.shape
    for b in range(B):
        leaf_count = len(leaf_rows) if _plan_sums(test[b], train[b], n, leaf_rows.shape[1], plan) else 0
        for start in range(0, p, _BLOCK_VECTORS * LANES):
            for leaf_index in range(leaf_count):
                _sum_rows(X[b], y[b], leaf_rows[leaf_index], ZERO, start, tree[leaf_count + leaf_index])
            for node in range(leaf_count - 1, 0, -1):
                _add_nodes(tree, 2 * node, 2 * node + 1, node)
            for s in range(test.shape[1]):
                rows = plan.rows[plan.row_offsets[s] : plan.row_offsets[s + 1]]
                _sum_rows(X[b], y[b], rows, plan.origins[s], start, tree[0])
                for term in range(plan.node_offsets[s], plan.node_offsets[s + 1]):
                    _add_nodes(tree, ZERO, np.int64(plan.nodes[term]), ZERO)
                for j in range(start, min(p, start + _BLOCK_VECTORS * LANES), LANES):
                    score = _compute_score(tree[0], (j - start) // LANES, plan.train_sizes[s], signed)
                    store_masked(scores, (b, s, j), p - j, score)


def compute_correlation_scores(
    X: np.ndarray, y: np.ndarray, test: np.ndarray, train: np.ndarray, signed: bool
) -> np.ndarray:
    """Return m^2 var(y) r^2 (B, S, p) on each fit's m training rows, with the sign of r if `signed`.

    X is (B, n, p), y is (B, n), and `test` and `train` are row lists. A constant column gets minus infinity.
    """
    (B, n, p), (S, T) = X.shape, test.shape[1:]
    leaf_size, max_test_size = _choose_leaf_size(n), (n - 1) // _MIN_ROWS_PER_RANGE - 1
    may_use_tree = (
        not train.size
        and max_test_size >= 0
        and (max_test_size >= T or (test[:, :, max_test_size] < 0).any())
    )
    leaf_count = direct_fit_count = 0
    if may_use_tree:
        test = np.sort(test.view(np.uint32)).view(np.int32) if T > 1 else test  # the padding stays last
        leaf_count = n // leaf_size
        direct_fit_count = (test[:, :, :1] == 0).sum((1, 2)).max()  # these hold out the tree's origin
    leaf_rows = np.arange(leaf_count * leaf_size, dtype=np.int32).reshape(-1, leaf_size)
    plan = _SummationPlan.allocate(S, S * count_max_terms(n, test, train) + n * (direct_fit_count + 1))
    tree, scores = allocate_vectors(2 * leaf_count + 1, _SUM_COUNT), np.empty((B, S, p))
    _fill_scores(X, y, test, train, signed, leaf_rows, plan, tree, scores)
    return scores
