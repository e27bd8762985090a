"""Rank a few nearest rows by an insertion sort without branches, with one query point in each SIMD lane.

The squared distances are |x|^2 - 2 x.q + |q|^2, which halves the arithmetic but loses accuracy. The ranking
is reported only if its gaps exceed a bound on that error, so it equals the ranking by exact distances.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel
from simkit.kernels.simd.sort_keys import INDEX_MASK, fast_maximum, fast_minimum, make_sort_key
from simkit.kernels.simd.vector import (
    LANES,
    allocate_vectors,
    any_lane,
    broadcast,
    load_masked,
    load_vector,
    store_vector,
    sum_lanes,
)

MAX_INSERTION_DEPTH = 24
_EPSILON, _LARGEST_KEY = np.finfo(float).eps, np.finfo(float).max
_KEY_PRECISION = 2 * (INDEX_MASK + 1) * _EPSILON  # relative, for keys whose low bits hold an index
_MIN_ERROR, _MAX_ERROR = 1e-290, 1e270  # between these, nothing underflows or overflows
_MIN_SKIPPED_ROW_FACTOR = 64  # times the depth: earlier rows too often enter some lane for a test to pay


class InsertionWorkspace(NamedTuple):
    norms: np.ndarray  # (n + LANES,): half the squared norm of each listed row
    keys: np.ndarray  # (MAX_INSERTION_DEPTH + 1, LANES): the smallest `make_sort_key` values, in order
    key_bits: np.ndarray  # `keys` viewed as int64

    @classmethod
    def allocate(cls, n: int) -> InsertionWorkspace:
        keys = allocate_vectors(MAX_INSERTION_DEPTH + 1)
        return cls(np.empty(n + LANES), keys, keys.view(np.int64))


@inline_kernel
def prepare_rows(X: np.ndarray, rows: np.ndarray, row_count: int, workspace: InsertionWorkspace) -> float:
    """Fill `norms` for `rows[:row_count]`, pad both with rows that sort last, and return the largest norm."""
    p, norms, max_norm = X.shape[1], workspace.norms, 0.0
    for i in range(row_count):
        total = broadcast(0.0)
        for j in range(0, p, LANES):
            value = load_masked(X, (rows[i], j), p - j)
            total += value * value
        norms[i] = sum_lanes(total) / 2
        max_norm = max(max_norm, norms[i])
    for i in range(row_count, row_count + LANES):
        rows[i], norms[i] = rows[0], _LARGEST_KEY / 2
    return max_norm


@inline_kernel
def _insert_keys(keys: np.ndarray, slot_count: int, a: Any, b: Any, c: Any, d: Any) -> None:
    """Merge four keys into the sorted `keys[:slot_count]`, dropping the largest."""
    for slot in range(slot_count):
        key = load_vector(keys, (slot, 0))
        key, a = fast_minimum(key, a), fast_maximum(key, a)
        key, b = fast_minimum(key, b), fast_maximum(key, b)
        key, c = fast_minimum(key, c), fast_maximum(key, c)
        key, d = fast_minimum(key, d), fast_maximum(key, d)
        store_vector(keys, (slot, 0), key)


@inline_kernel
def rank_by_insertion(
    X: np.ndarray,
    rows: np.ndarray,
    row_count: int,
    max_norm: float,
    point: np.ndarray,
    workspace: InsertionWorkspace,
    ranking: np.ndarray,
) -> bool:
    """Fill `ranking` (queries, depth) with the nearest of `rows[:row_count]` to `point` (p, LANES).

    `prepare_rows` gives `max_norm`, and `row_count` is at least the depth. Returns False if there is a near
    tie, which leaves `ranking` unset.
    """
    (norms, keys, key_bits), depth, offset = workspace, ranking.shape[1], broadcast(0.0)
    for j in range(len(point)):
        offset += load_vector(point, (j, 0)) * load_vector(point, (j, 0)) * 0.5
    error = 8 * (len(point) + 4) * _EPSILON * (offset + max_norm) + _MIN_ERROR
    if any_lane(~(error < _MAX_ERROR)):
        return False
    offset += error  # keeps every key positive
    for slot in range(depth + 1):
        store_vector(keys, (slot, 0), broadcast(_LARGEST_KEY))
    for i in range(0, row_count, 4):
        a, b, c, d = offset + norms[i], offset + norms[i + 1], offset + norms[i + 2], offset + norms[i + 3]
        for j in range(X.shape[1]):
            x = load_vector(point, (j, 0))
            a, b = a - x * X[rows[i], j], b - x * X[rows[i + 1], j]
            c, d = c - x * X[rows[i + 2], j], d - x * X[rows[i + 3], j]
        a, b = make_sort_key(a, rows[i]), make_sort_key(b, rows[i + 1])
        c, d = make_sort_key(c, rows[i + 2]), make_sort_key(d, rows[i + 3])
        if i <= _MIN_SKIPPED_ROW_FACTOR * depth or any_lane(
            fast_minimum(fast_minimum(a, b), fast_minimum(c, d)) < load_vector(keys, (depth, 0))
        ):
            _insert_keys(keys, depth + 1, a, b, c, d)
    for slot in range(depth):
        next_key = load_vector(keys, (slot + 1, 0))
        if any_lane(next_key - load_vector(keys, (slot, 0)) <= 2 * error + _KEY_PRECISION * next_key):
            return False
    for lane in range(len(ranking)):
        for rank in range(depth):
            ranking[lane, rank] = key_bits[rank, lane] & INDEX_MASK
    return True
