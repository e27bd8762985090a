"""Means over the k nearest neighbors, computed from a ranking of rows that many fits can share."""

from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.sampling.row_indices import count_rows
from simkit.kernels.simd.vector import LANES, allocate_vectors, broadcast, load_vector, store_vector


class VotingWorkspace(NamedTuple):
    counts: np.ndarray  # (n,): each row's multiplicity in the current training set
    multiples: np.ndarray  # (LANES,): 1, 2, ..., LANES
    sums: np.ndarray  # (max k + LANES,): sums[j] is the total of the first j + 1 neighbors


@inline_kernel
def _update_counts(row_list: np.ndarray, increment: int, counts: np.ndarray) -> None:
    """Add `increment` to `counts` (n,) for each row in `row_list`."""
    for i in row_list:
        if i >= 0:
            counts[i] += increment


@kernel
def _fill_weighted_means(
    ranking: np.ndarray,
    point_indices: np.ndarray,
    test: np.ndarray,
    train: np.ndarray,
    values: np.ndarray,
    ks: np.ndarray,
    workspace: VotingWorkspace,
    out: np.ndarray,
    is_incomplete: np.ndarray,
) -> None:
    """Fill `out` and `is_incomplete`. Writing LANES prefix sums per row avoids a branch on its count."""
    counts, multiples, sums = workspace
    max_k, ramp = len(sums) - LANES, load_vector(multiples, (0,))
    row_list, increment = (train, 1) if train.size else (test, -1)
    for b in range(len(test)):
        for s in range(test.shape[1]):
            _update_counts(row_list[b, s], increment, counts)
            for t in range(count_rows(point_indices[b, s]) if point_indices.size else out.shape[2]):
                point = np.uint32(point_indices[b, s, t] if point_indices.size else t)
                for c in range(values.shape[1]):
                    neighbor_count, total = 0, 0.0
                    for r in range(ranking.shape[2]):
                        row = ranking[b, point, r]
                        if neighbor_count >= max_k or row < 0:
                            break
                        value, count = values[b, c, row], counts[row]
                        store_vector(sums, (neighbor_count,), total + value * ramp)
                        if count > LANES:
                            for copy in range(LANES, min(count, max_k - neighbor_count)):
                                sums[neighbor_count + copy] = total + value * (copy + 1)
                        neighbor_count, total = neighbor_count + count, total + value * count
                    is_incomplete[b, s] |= neighbor_count < max_k
                    for m in range(len(ks)):
                        out[b, s, t, m, c] = sums[ks[m] - np.uint32(1)] / ks[m]
            _update_counts(row_list[b, s], -increment, counts)


def compute_weighted_means(
    ranking: np.ndarray,
    point_indices: np.ndarray | None,
    splits: tuple[np.ndarray, np.ndarray],
    values: np.ndarray,
    ks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Average `values` (B, C, n) over each fit's k nearest training rows, counted with multiplicity.

    `point_indices` (B, S, T) lists each fit's points in `ranking` (B, N, depth); None selects all N. Returns
    the means (B, S, T, M, C) for `ks` (M,), and a mask (B, S) of the fits whose means are invalid because a
    ranking has fewer than max(ks) of their training rows.
    """
    (B, S, _), (C, n) = splits[0].shape, values.shape[1:]
    T = ranking.shape[1] if point_indices is None else point_indices.shape[2]
    out, is_incomplete = np.empty((B, S, T, len(ks), C)), np.zeros((B, S), bool)
    counts = np.full(n, not splits[1].size, np.int32)
    point_indices = np.empty((0, 0, 0), np.int32) if point_indices is None else point_indices
    workspace = VotingWorkspace(counts, np.arange(1.0, LANES + 1), np.zeros(ks.max() + LANES))
    _fill_weighted_means(
        ranking, point_indices, *splits, values, ks.astype(np.uint32), workspace, out, is_incomplete
    )
    return out, is_incomplete


@inline_kernel
def _average_lanes(
    ranking: np.ndarray, values: np.ndarray, ks: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (points, M) for up to LANES points. `scratch` holds depth prefix sums, then M means."""
    depth = ranking.shape[1]
    for lane in range(len(ranking)):
        for r in range(depth):
            scratch[r * LANES + lane] = values[np.uint32(ranking[lane, r])]
    total = broadcast(0.0)
    for r in range(depth):
        total += load_vector(scratch, (r * LANES,))
        store_vector(scratch, (r * LANES,), total)
    for m in range(len(ks)):
        store_vector(scratch, ((depth + m) * LANES,), load_vector(scratch, ((ks[m] - 1) * LANES,)) / ks[m])
    for lane in range(len(ranking)):
        for m in range(len(ks)):
            out[lane, m] = scratch[np.uint32((depth + m) * LANES + lane)]


@kernel
def _fill_means(
    ranking: np.ndarray,
    point_counts: np.ndarray,
    values: np.ndarray,
    ks: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    for b in range(len(ranking)):
        for c in range(values.shape[1]):
            for start in range(0, point_counts[b], LANES):
                stop = min(start + LANES, point_counts[b])
                _average_lanes(ranking[b, start:stop], values[b, c], ks, scratch, out[b, c, start:stop])


def compute_means(
    ranking: np.ndarray, point_counts: np.ndarray, values: np.ndarray, ks: np.ndarray
) -> np.ndarray:
    """Average `values` (B, C, n) over the first k rows of `ranking` (B, N, depth), for `ks` (M,).

    Returns (B, 1, N, M, C), of which only the first `point_counts` (B,) points are set.
    """
    B, N, depth = ranking.shape
    out = np.empty((B, values.shape[1], N, len(ks)))
    _fill_means(ranking, point_counts, values, ks, allocate_vectors(depth + len(ks)).ravel(), out)
    return np.ascontiguousarray(np.moveaxis(out, 1, 3))[:, None]
