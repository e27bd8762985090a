"""A balanced k-d tree whose nodes are ranges of one array of row indices.

Node 1 is the root, and node i has the children 2 i and 2 i + 1.
"""

from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.simd.vector import LANES


class KDTree(NamedTuple):
    rows: np.ndarray  # (m + LANES,): row indices, padded for vector reads
    ranges: np.ndarray  # (nodes, 3): a node's start and stop in `rows`, and its minimum row index
    boxes: np.ndarray  # (nodes, p, 2): a node's minimum and maximum in each column


@inline_kernel
def _partition_rows(X: np.ndarray, j: int, rows: np.ndarray, low: int, middle: int, high: int) -> None:
    """Partition `rows[low:high + 1]` at `middle` by (X[row, j], row), using Hoare's quickselect."""
    while low < high:
        pivot = rows[low + (high * 2654435761 >> 7) % (high - low + 1)]  # hashed, for sorted or periodic data
        value, left, right = X[pivot, j], low, high
        while left <= right:
            while X[rows[left], j] < value or (X[rows[left], j] == value and rows[left] < pivot):
                left += 1
            while X[rows[right], j] > value or (X[rows[right], j] == value and rows[right] > pivot):
                right -= 1
            if left <= right:
                rows[left], rows[right] = rows[right], rows[left]
                left, right = left + 1, right - 1
        if right < middle:
            low = left
        if left > middle:
            high = right


@kernel
def _build_nodes(X: np.ndarray, rows: np.ndarray, ranges: np.ndarray, boxes: np.ndarray) -> None:
    """Compute each node's box, and split its widest column at the multiple of LANES nearest the median."""
    for node in range(1, len(ranges)):
        start, stop, split_column, max_width = ranges[node, 0], ranges[node, 1], 0, 0.0
        for j in range(X.shape[1]):
            low, high, min_row = np.inf, -np.inf, len(X)
            for i in range(start, stop):
                row = rows[np.uint32(i)]
                low, high, min_row = min(low, X[row, j]), max(high, X[row, j]), min(min_row, row)
            boxes[node, j, 0], boxes[node, j, 1], ranges[node, 2] = low, high, min_row
            if high - low > max_width:
                split_column, max_width = j, high - low
        if 2 * node < len(ranges):
            middle = start + (stop - start + LANES) // (2 * LANES) * LANES
            _partition_rows(X, split_column, rows, start, middle, stop - 1)
            ranges[2 * node, 0], ranges[2 * node, 1] = start, middle
            ranges[2 * node + 1, 0], ranges[2 * node + 1, 1] = middle, stop


def build_tree(X: np.ndarray, rows: np.ndarray, leaf_size: int) -> KDTree:
    """Build the tree over `rows` (m,) of X (n, p), with about `leaf_size` >= LANES rows in each leaf."""
    node_count = 2 ** max(1, (len(rows) // leaf_size).bit_length())
    tree = KDTree(
        np.append(rows, [0] * LANES).astype(np.uint32),
        np.zeros((node_count, 3), np.int64),
        np.empty((node_count, X.shape[1], 2)),
    )
    tree.ranges[1, 1] = len(rows)
    _build_nodes(X, *tree)
    return tree
