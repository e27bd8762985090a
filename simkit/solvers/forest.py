"""Rank the columns of a batch once, and average the trees of each fit."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.sampling.random_keys import derive_keys
from simkit.kernels.simd.counting import KEY_LANES
from simkit.kernels.trees.forest import (
    SAMPLE_DTYPE,
    STACK_SHAPE,
    ColumnIndex,
    Settings,
    Workspace,
    add_tree_predictions,
    count_offsets,
    index_columns,
)
from simkit.utils.chunking import iter_slices

_MAX_SORT_ELEMENTS = 2**18
_MAX_LEVELS = 255
_MAX_CALL_ELEMENTS = 2**23  # trees x fits x rows x columns of one kernel call, which Ctrl-C cannot interrupt


def average_trees(
    batch: Batch,
    splits: Splits,
    new: np.ndarray | None,
    settings: Settings,
    tree_count: int,
    output_count: int,
    thread_count: int,
) -> np.ndarray:
    """Return the mean prediction (B, S, T, K) at `splits.test`, or at the points `new` (B or 1, T, p).

    With `settings.is_out_of_bag`, a row that every tree trained on is NaN.
    """
    query_X, query_rows = batch.X, splits.test
    if new is not None:
        query_X, query_rows = np.ascontiguousarray(new), np.arange(new.shape[1], dtype=np.int32)[None, None]
    shape = len(batch), len(splits), query_rows.shape[2]
    if not shape[2]:
        return np.zeros((*shape, output_count))
    index = batch.cached(_build_column_index, lambda: _build_column_index(batch.X))
    keys = derive_keys(batch.keys, "trees")[:, 0]
    add_trees = partial(
        add_tree_predictions, batch.X, index, batch.y, keys, *splits.arrays, query_X, query_rows
    )
    sample_count = batch.n if splits.train is None else splits.train.shape[2]
    trees_per_call = _MAX_CALL_ELEMENTS // (len(batch) * len(splits) * batch.n * settings.max_features)
    thread_count = min(thread_count, tree_count)
    works = [
        _allocate_workspace(batch, sample_count, query_X.shape[1], shape[2], output_count)
        for _ in range(thread_count)
    ]
    sums = np.zeros((thread_count, *shape, output_count))
    vote_counts = np.zeros((thread_count, *shape[:2], shape[2] * settings.is_out_of_bag), np.int32)

    def add_thread_trees(trees: range, thread: int) -> None:
        start, stop = (trees.start + len(trees) * index // thread_count for index in (thread, thread + 1))
        add_trees(start, stop - start, settings, works[thread], sums[thread], vote_counts[thread])

    with ThreadPoolExecutor(thread_count) as executor:
        map_threads = map if thread_count == 1 else executor.map
        for trees in iter_slices(tree_count, max(1, trees_per_call) * thread_count):
            list(map_threads(partial(add_thread_trees, range(tree_count)[trees]), range(thread_count)))
    means = sums[0] if thread_count == 1 else sums.sum(0)
    with np.errstate(invalid="ignore"):
        means /= vote_counts.sum(0)[..., None] if settings.is_out_of_bag else tree_count
    return means


def _build_column_index(X: np.ndarray) -> ColumnIndex:
    """Sort each column of X (B, n, p) in float32, as scikit-learn's trees compare it. Ties go by row."""
    B, n, p = X.shape
    index = ColumnIndex(
        ranks=np.empty((B * p, n), np.uint32),
        level_counts=np.empty(B * p, np.int64),
        levels=np.empty((B * p, n), np.uint8),
        level_values=np.empty((B * p, min(n // 2 + 1, _MAX_LEVELS)), np.float32),
        dominant_levels=np.empty(B * p, np.int64),
    )
    values = index.ranks.view(
        np.float32
    )  # Each chunk of ranks replaces the values that it was computed from.
    with np.errstate(over="ignore"):
        for rows in iter_slices(n, _MAX_SORT_ELEMENTS // p):  # blocks that fit in cache
            values.reshape(B, p, n)[..., rows] = X[:, rows].swapaxes(1, 2)
    for columns in iter_slices(B * p, _MAX_SORT_ELEMENTS // n):
        # Sorting integers that carry the row index is several times faster than a stable argsort.
        bits = values[columns].view(np.int32)
        keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64)
        keys <<= 32
        keys |= np.arange(n, dtype=np.uint32)
        keys.sort()
        index_columns(values[columns].copy(), keys, ColumnIndex(*(array[columns] for array in index)))
    return index


def _allocate_workspace(
    batch: Batch, sample_count: int, query_row_count: int, query_count: int, output_count: int
) -> Workspace:
    n, p, allocate_indices = batch.n, batch.p, partial(np.zeros, dtype=np.uint32)
    bin_count = min(_MAX_LEVELS * output_count, n)
    return Workspace(
        samples=np.zeros(n, SAMPLE_DTYPE),
        training_rows=allocate_indices(sample_count),
        scratch=allocate_indices(max(sample_count, n) + KEY_LANES),
        rows=allocate_indices(n + 1),
        queries=allocate_indices(query_count + 1),
        output_indices=allocate_indices(query_row_count),
        sorted_rows=allocate_indices(max(n, query_count)),
        offsets=allocate_indices(count_offsets(n)),
        bitset=np.zeros(-(-n // 64), np.uint64),
        bins=np.zeros(bin_count, SAMPLE_DTYPE),
        bin_values=np.zeros((bin_count, 1)),
        sorted_bins=allocate_indices(bin_count),
        features=np.arange(p, dtype=np.uint32),
        swaps=allocate_indices(p),
        constant_ranges=np.zeros((p, 2), np.int32),
        totals=np.zeros(output_count),
        left_totals=np.zeros(output_count),
        stack=np.zeros(STACK_SHAPE, np.int64),
    )
