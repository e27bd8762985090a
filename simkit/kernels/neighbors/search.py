"""Exact nearest-neighbor search, with one query point in each SIMD lane.

The search traverses a k-d tree, nearer child first, and prunes a node that can improve no lane. A brute-force
search is the special case of a tree with one leaf. For a few neighbors, it first tries an insertion
sort without branches.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.neighbors.insertion import (
    MAX_INSERTION_DEPTH,
    InsertionWorkspace,
    prepare_rows,
    rank_by_insertion,
)
from simkit.kernels.neighbors.kd_tree import KDTree, build_tree
from simkit.kernels.neighbors.top_k_buffer import (
    MAX_DISTANCE,
    TopKBuffer,
    append_row,
    get_sorted_row,
    is_nearer,
    sort_slots,
    truncate_buffer,
)
from simkit.kernels.sampling.row_indices import count_rows, count_training_rows
from simkit.kernels.simd.sort_keys import INDEX_MASK, fast_minimum
from simkit.kernels.simd.vector import (
    LANES,
    allocate_vectors,
    any_lane,
    broadcast,
    load_vector,
    maximum,
    store_vector,
    sum_lanes,
)

_MAX_TREE_DEPTH = 32
_MIN_TREE_QUERIES, _MIN_TREE_ROWS = 256, 512  # below either, building a tree costs more than it saves


class NeighborWorkspace(NamedTuple):
    """The state of the search for LANES query points."""

    counts: np.ndarray  # (n,): each row's multiplicity in the training set
    point: np.ndarray  # (p, LANES): the query points
    distances: np.ndarray  # (LANES, LANES): squared, from a block of rows to the query points
    stack: np.ndarray  # (_MAX_TREE_DEPTH,): the nodes to visit
    stack_distances: np.ndarray  # (_MAX_TREE_DEPTH, LANES): squared, to their boxes
    insertion: InsertionWorkspace

    @classmethod
    def allocate(cls, n: int, p: int) -> NeighborWorkspace:
        stack, stack_distances = np.empty(_MAX_TREE_DEPTH, np.int64), allocate_vectors(_MAX_TREE_DEPTH)
        point, distances = allocate_vectors(p), allocate_vectors(LANES)
        return cls(np.empty(n), point, distances, stack, stack_distances, InsertionWorkspace.allocate(n))


@inline_kernel
def _add_squared_differences(sums: tuple, point: Any, X: np.ndarray, rows: tuple, j: int) -> tuple:
    """Add (point - X[row, j])^2 to the sum for each of four `rows`."""
    a, b, c, d = point - X[rows[0], j], point - X[rows[1], j], point - X[rows[2], j], point - X[rows[3], j]
    return sums[0] + a * a, sums[1] + b * b, sums[2] + c * c, sums[3] + d * d


@inline_kernel
def _compute_distances(X: np.ndarray, rows: np.ndarray, i: int, point: np.ndarray, out: np.ndarray) -> Any:
    """Fill `out` (LANES, LANES) with the squared distances from `rows[i:i + LANES]` to `point` (p, LANES).

    Returns each lane's minimum. Differences, unlike inner products, do not cancel when the means are large.
    """
    first_rows = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
    second_rows = rows[i + 4], rows[i + 5], rows[i + 6], rows[i + 7]
    first = second = (broadcast(0.0), broadcast(0.0), broadcast(0.0), broadcast(0.0))
    for j in range(X.shape[1]):
        first = _add_squared_differences(first, load_vector(point, (j, 0)), X, first_rows, j)
        second = _add_squared_differences(second, load_vector(point, (j, 0)), X, second_rows, j)
    min_distance = broadcast(MAX_DISTANCE)
    for r in range(4):
        store_vector(out, (r, 0), fast_minimum(first[r], MAX_DISTANCE))
        store_vector(out, (r + 4, 0), fast_minimum(second[r], MAX_DISTANCE))
        min_distance = fast_minimum(min_distance, fast_minimum(first[r], second[r]))
    return min_distance


@inline_kernel
def _compute_box_distance(boxes: np.ndarray, node: int, point: np.ndarray) -> Any:
    """Return the squared distance from `point` (p, LANES) to the box of `node`.

    The sum has the same order as in `_compute_distances`, so it is a lower bound after rounding too.
    """
    result = broadcast(0.0)
    for j in range(len(point)):
        x = load_vector(point, (j, 0))
        difference = maximum(maximum(boxes[node, j, 0] - x, x - boxes[node, j, 1]), 0.0)
        result += difference * difference
    return fast_minimum(result, MAX_DISTANCE)


@inline_kernel
def _collect_nearest(
    X: np.ndarray, tree: KDTree, depth: int, buffer: TopKBuffer, workspace: NeighborWorkspace
) -> None:
    """Fill `buffer` with the `depth` rows nearest to `workspace.point`, and sort it."""
    _, point, distances, stack, stack_distances = workspace[:5]
    bound, capacity, row_count, stack_size = (broadcast(np.inf), broadcast(np.inf)), len(buffer.keys), 0, 1
    stack[0] = 1
    # The buffer holds this many rows at the first sort.
    store_vector(buffer.sizes, (0,), broadcast(min(capacity, tree.ranges[1, 1])))
    while stack_size:
        stack_size -= 1
        node = stack[stack_size]
        box_distance = load_vector(stack_distances, (stack_size, 0))
        if not any_lane(is_nearer(box_distance, tree.ranges[node, 2], bound)):
            continue
        if 2 * node < len(tree.ranges):
            left = _compute_box_distance(tree.boxes, 2 * node, point)
            right = _compute_box_distance(tree.boxes, 2 * node + 1, point)
            left_first = sum_lanes(left - right) <= 0
            stack[stack_size + left_first], stack[stack_size + 1 - left_first] = 2 * node, 2 * node + 1
            store_vector(stack_distances, (stack_size + left_first, 0), left)
            store_vector(stack_distances, (stack_size + 1 - left_first, 0), right)
            stack_size += 2
            continue
        for start in range(tree.ranges[node, 0], tree.ranges[node, 1], LANES):
            if not any_lane(_compute_distances(X, tree.rows, start, point, distances) <= bound[0]):
                continue
            count = min(LANES, tree.ranges[node, 1] - start)
            if count == LANES and row_count + LANES <= capacity:
                for r in range(LANES):
                    store_vector(buffer.distances, (row_count + r, 0), load_vector(distances, (r, 0)))
                    store_vector(buffer.rows, (row_count + r, 0), broadcast(tree.rows[np.uint32(start + r)]))
                row_count += LANES
                continue
            for r in range(count):
                distance, row = load_vector(distances, (r, 0)), np.float64(tree.rows[start + r])
                if row_count < capacity:
                    store_vector(buffer.distances, (row_count, 0), distance)
                    store_vector(buffer.rows, (row_count, 0), broadcast(row))
                    row_count += 1
                elif any_lane(is_nearer(distance, row, bound)):
                    if any_lane(load_vector(buffer.sizes, (0,)) == capacity):
                        sort_slots(buffer)
                        bound = truncate_buffer(buffer, depth)
                    append_row(buffer, distances[r], row, is_nearer(distance, row, bound))
    sort_slots(buffer)


@inline_kernel
def _write_ranking(buffer: TopKBuffer, neighbor_count: int, ranking: np.ndarray) -> None:
    """Copy `neighbor_count` sorted rows to `ranking` (queries, depth), and pad it with -1."""
    for lane in range(len(ranking)):
        for r in range(np.uint32(neighbor_count)):
            ranking[lane, r] = get_sorted_row(buffer, r, lane)
        for r in range(neighbor_count, ranking.shape[1]):
            ranking[lane, r] = -1


@kernel
def _search_datasets(
    X: np.ndarray,
    test: np.ndarray,
    train: np.ndarray,
    points: np.ndarray,
    queries: np.ndarray,
    tree: KDTree,
    buffer: TopKBuffer,
    workspace: NeighborWorkspace,
    ranking: np.ndarray,
) -> None:
    """Fill `ranking` (B, T, depth). A `tree` without boxes becomes one leaf of each training set."""
    depth, point, counts = ranking.shape[2], workspace.point, workspace.counts
    allows_insertion = not tree.boxes.size and len(counts) <= INDEX_MASK
    for b in range(len(X)):
        if not tree.boxes.size:
            count_training_rows(test[b], train[b], counts)
            m = 0
            for i in range(len(counts)):
                tree.rows[m] = i
                m += counts[i] > 0
            tree.ranges[1, 1] = m
        dataset_X, dataset_points, T = X[b], points[b % len(points)], count_rows(queries[b])
        row_count = tree.ranges[1, 1]
        use_insertion = allows_insertion and depth <= min(row_count, MAX_INSERTION_DEPTH)
        max_norm = (
            prepare_rows(dataset_X, tree.rows, row_count, workspace.insertion) if use_insertion else 0.0
        )
        for t in range(0, T, LANES):
            for lane in range(LANES):
                query = np.uint32(queries[b, min(t + lane, T - 1)])
                for j in range(X.shape[2]):
                    point[j, lane] = dataset_points[query, j]
            block_ranking = ranking[b, t : min(t + LANES, T)]
            # A dataset with one tie tends to have many, so its remaining queries skip the insertion sort.
            use_insertion = use_insertion and rank_by_insertion(
                dataset_X, tree.rows, row_count, max_norm, point, workspace.insertion, block_ranking
            )
            if not use_insertion:
                _collect_nearest(dataset_X, tree, depth, buffer, workspace)
                _write_ranking(buffer, min(depth, row_count), block_ranking)


def _should_use_tree(n: int, p: int, query_count: int, depth: int) -> bool:
    """Return whether a tree is faster than brute force. Pruning needs n to be exponential in p."""
    return (
        query_count >= _MIN_TREE_QUERIES and n >= _MIN_TREE_ROWS and np.log2(n / (depth + 10)) > 2.5 + 0.4 * p
    )


def find_nearest_rows(
    X: np.ndarray, test: np.ndarray, train: np.ndarray, points: np.ndarray, queries: np.ndarray, depth: int
) -> np.ndarray:
    """Rank the `depth` distinct training rows of X (B, n, p) nearest to each query: (B, T, depth).

    `test` and `train` are the row lists of one fit for each dataset. `queries` (B, T) is a row list into
    `points` (B or 1, N, p). If there are fewer than `depth` training rows, the result is padded with -1.
    """
    (B, n, p), T = X.shape, queries.shape[1]
    use_tree = _should_use_tree(n, p, T, depth)
    buffer = TopKBuffer.allocate(n if n <= max(32, 8 * depth) and not use_tree else max(16, 2 * depth))
    workspace = NeighborWorkspace.allocate(n, p)
    ranking = np.empty((B, T, depth), np.int32)
    if not use_tree:
        single_leaf = KDTree(np.zeros(n + LANES, np.uint32), np.zeros((2, 3), np.int64), np.empty((0, p, 2)))
        _search_datasets(X, test, train, points, queries, single_leaf, buffer, workspace, ranking)
        return ranking
    for b in range(B):
        row_list = train[b] if train.size else test[b]
        is_listed = np.bincount(row_list[row_list >= 0], minlength=n) > 0
        tree = build_tree(X[b], np.flatnonzero(is_listed if train.size else ~is_listed), 2 * LANES)
        # Pruning needs nearby queries in the lanes of a vector, so a second tree orders the queries.
        query_points = points[b % len(points)][queries[b, queries[b] >= 0]]
        query_tree = build_tree(query_points, np.arange(len(query_points)), LANES)
        order = query_tree.rows[None, : len(query_points)].astype(np.int32)
        ordered_ranking = np.empty((1, len(query_points), depth), np.int32)
        _search_datasets(
            X[b, None], test, train, query_points[None], order, tree, buffer, workspace, ordered_ranking
        )
        ranking[b, order[0]] = ordered_ranking[0]
    return ranking
