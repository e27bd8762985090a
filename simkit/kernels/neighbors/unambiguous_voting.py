"""Neighbor means that every correct implementation agrees on, and NaN for the others.

scikit-learn breaks a tie in distance by the order of its tree or its heap, and its brute-force distances have
a rounding error that is proportional to the squared norms. A near tie at the k-th neighbor therefore decides
the mean, unless the tied rows have equal targets.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.gram import TrainingSets
from simkit.kernels.sampling.row_indices import count_rows, count_training_rows
from simkit.kernels.simd.vector import LANES, broadcast, load_masked, sum_lanes

# Squared distances, relative to the query's squared norm: the largest difference that is a tie, and the
# smallest value whose inverse is accurate with a tree and with brute force.
_TIE_TOLERANCE, _MIN_TREE_DISTANCE, _MIN_BRUTE_FORCE_DISTANCE = 1e-11, 1e-14, 1e-6
_MAX_SCANNED_ROWS = 2**24  # for the ties of one fit, above which a refit is cheaper
_MAX_TREE_COLUMNS = 15  # of scikit-learn's algorithm="auto"


class VotingSettings(NamedTuple):
    """scikit-learn's `weights` and `algorithm`."""

    is_weighted: bool  # by inverse distance
    is_brute_force: bool  # algorithm="brute"
    is_automatic: bool  # algorithm="auto"


class NeighborList(NamedTuple):
    """One query's nearest distinct training rows, in order."""

    multiplicities: np.ndarray  # (n,), by row of X
    rows: np.ndarray  # (depth,)
    distances: np.ndarray  # (depth,): squared; negative until computed

    @classmethod
    def allocate(cls, n: int, depth: int) -> NeighborList:
        return cls(np.empty(n, np.int32), np.empty(depth, np.uint32), np.empty(depth))


@inline_kernel
def _compute_distance(X: np.ndarray, row: int, point: np.ndarray) -> float:
    """Return the squared distance from `point` (p,) to `X[row]`."""
    total, p = broadcast(0.0), len(point)
    for j in range(0, p, LANES):
        difference = load_masked(X, (row, j), p - j) - load_masked(point, (j,), p - j)
        total += difference * difference
    return sum_lanes(total)


@inline_kernel
def _get_distance(X: np.ndarray, point: np.ndarray, neighbors: NeighborList, rank: int) -> float:
    """Return the squared distance to the neighbor at `rank`, computing it on first use."""
    index = np.uintp(rank)
    if neighbors.distances[index] < 0:
        neighbors.distances[index] = _compute_distance(X, np.intp(neighbors.rows[index]), point)
    return neighbors.distances[index]


@inline_kernel
def _has_different_target(
    X: np.ndarray, y: np.ndarray, point: np.ndarray, neighbors: NeighborList, rank: int, tolerance: float
) -> bool:
    """Return whether any training row that ties with the neighbor at `rank` has another target."""
    target, distance, has_different_target = y[neighbors.rows[rank]], neighbors.distances[rank], False
    for row in range(len(X)):
        if neighbors.multiplicities[row] and y[row] != target:
            has_different_target |= not abs(_compute_distance(X, row, point) - distance) > tolerance
    return has_different_target


@inline_kernel
def _compute_squared_norm(point: np.ndarray) -> float:
    total = broadcast(0.0)
    for j in range(0, len(point), LANES):
        value = load_masked(point, (j,), len(point) - j)
        total += value * value
    return sum_lanes(total)


@inline_kernel
def _list_training_rows(ranked_rows: np.ndarray, neighbors: NeighborList) -> tuple[int, int]:
    """Fill `neighbors` with the training rows of a ranking. Returns the numbers of rows and copies."""
    size = copy_count = 0
    for row in ranked_rows:
        if row < 0 or size == len(neighbors.rows):
            break
        multiplicity = neighbors.multiplicities[np.uint32(row)]
        neighbors.rows[np.uintp(size)], neighbors.distances[np.uintp(size)] = row, -1.0
        size, copy_count = size + (multiplicity > 0), copy_count + multiplicity
    return size, copy_count


@inline_kernel
def _average_targets(
    X: np.ndarray,
    y: np.ndarray,
    point: np.ndarray,
    neighbors: NeighborList,
    k: int,
    is_weighted: bool,
    means: np.ndarray,
) -> tuple[int, bool]:
    """Fill `means` (C,) from k neighbors. Returns the last one's rank, and whether it has further copies."""
    total, weighted_sum, remaining, last = 0.0, 0.0, k, -1
    while remaining > 0:
        last += 1
        row = neighbors.rows[np.uintp(last)]
        weight = float(min(neighbors.multiplicities[row], remaining))
        remaining -= neighbors.multiplicities[row]
        if is_weighted:
            distance = _get_distance(X, point, neighbors, last)
            # Rows at distance 0 take all the weight.
            weight *= distance == 0 if neighbors.distances[0] == 0 else 1 / math.sqrt(distance)
        total, weighted_sum = total + weight, weighted_sum + weight * y[row]
        if len(means) > 1:
            means[np.uintp(np.intp(y[row]))] += weight
    for c in range(len(means)):
        means[c] = (means[c] if len(means) > 1 else weighted_sum) / total
    return last, remaining < 0


@inline_kernel
def _uses_brute_force(settings: VotingSettings, n: int, p: int, k: int) -> bool:
    """Return whether scikit-learn searches n training rows without a tree."""
    return settings.is_brute_force or (settings.is_automatic and (p > _MAX_TREE_COLUMNS or k >= n // 2))


@inline_kernel
def _has_inaccurate_weight(distances: np.ndarray, squared_norm: float, is_brute_force: bool) -> bool:
    """Return whether a squared distance is too small to invert. A tree computes a distance of 0 exactly."""
    for distance in distances:
        if is_brute_force or distance > 0:
            return distance <= squared_norm * (
                _MIN_BRUTE_FORCE_DISTANCE if is_brute_force else _MIN_TREE_DISTANCE
            )
    return False


@kernel
def fill_unambiguous_means(
    data: TrainingSets,
    ranking: np.ndarray,
    point_indices: np.ndarray,
    points: np.ndarray,
    queries: np.ndarray,
    ks: np.ndarray,
    settings: VotingSettings,
    neighbors: NeighborList,
    out: np.ndarray,
    is_incomplete: np.ndarray,
) -> None:
    """Fill `out` (B, S, T, M, C), which is zero on entry, and `is_incomplete` as in the module `voting`.

    `queries` (B, S, T) lists each fit's rows of `points` (B or 1, N, p), and `point_indices` their indices in
    `ranking`. If either is empty, it lists 0 to T - 1. C > 1 gives class fractions. An ambiguous fit
    has NaN at its first query, and its other means are invalid.
    """
    for fit in range(out.shape[0] * out.shape[1]):
        b, s = divmod(fit, out.shape[1])
        X, y, dataset_points = data.X[b], data.y[b], points[b % len(points)]
        train_size = count_training_rows(data.test[b, s], data.train[b, s], neighbors.multiplicities)
        remaining_scans = _MAX_SCANNED_ROWS // len(X)
        for t in range(count_rows(queries[b, s]) if queries.size else out.shape[2]):
            point = dataset_points[np.uint32(queries[b, s, t] if queries.size else t)]
            ranked_rows = ranking[b, np.uint32(point_indices[b, s, t] if point_indices.size else t)]
            size, listed_count = _list_training_rows(ranked_rows, neighbors)
            if size < len(neighbors.rows) and listed_count < train_size:
                is_incomplete[b, s] = True
                break
            squared_norm = _compute_squared_norm(point)
            for m in range(len(ks)):
                k, means = ks[m], out[b, s, t, m]
                if k > train_size or math.isnan(out[b, s, 0, m, 0]):
                    out[b, s, 0, m, 0] = np.nan
                    continue
                last, is_split = _average_targets(X, y, point, neighbors, k, settings.is_weighted, means)
                distance = _get_distance(X, point, neighbors, last)
                tolerance, is_undefined = _TIE_TOLERANCE * (squared_norm + distance), False
                is_tied = (
                    last + 1 < size
                    and not _get_distance(X, point, neighbors, last + 1) > distance + tolerance
                )
                if is_split and last > 0:  # an earlier row could yield to the last row's other copies
                    is_tied |= not _get_distance(X, point, neighbors, last - 1) < distance - tolerance
                if is_tied:
                    remaining_scans -= 1
                    is_undefined = remaining_scans < 0 or _has_different_target(
                        X, y, point, neighbors, last, tolerance
                    )
                if settings.is_weighted:
                    is_brute_force = _uses_brute_force(settings, train_size, len(point), k)
                    is_undefined |= _has_inaccurate_weight(
                        neighbors.distances[: last + 1], squared_norm, is_brute_force
                    )
                if is_undefined:
                    out[b, s, 0, m, 0] = np.nan
