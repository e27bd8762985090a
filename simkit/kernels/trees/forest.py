"""Grow CART trees by scikit-learn's rules, and sum their predictions at the query rows.

No tree is stored. The queries are partitioned along with the training rows, and a node without queries is
not grown. Each node's random key derives from its path, so skipping one node does not change another.
A node sorts its rows by a column's precomputed ranks or, if the column has few levels, merges them into bins.

Rounding error decides between splits of equal gain. A division-free bound rejects most splits, and the rest
are compared by scikit-learn's own floating-point expression, so that such ties resolve as they do there.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.sampling.random_keys import draw_integer, mix_bits
from simkit.kernels.sampling.row_indices import count_rows, count_training_rows
from simkit.kernels.simd.counting import KEY_LANES, count_set_bits, count_smaller_keys

SQUARED_ERROR, GINI, ENTROPY = range(3)
# A row's state in one tree. `weight` counts its bootstrap draws, and `size` the distinct training samples
# among them, which exceeds 1 only if the training set repeats the row. `target` is weight * y, or the class.
SAMPLE_DTYPE = np.dtype([("weight", np.uint32), ("size", np.uint32), ("target", np.float64)], align=True)
STACK_SHAPE = 64, 6  # The smaller child is grown first, so the stack depth is at most log2(n) + 1.

_MIN_FEATURE_GAP = np.float32(1e-7)  # scikit-learn treats closer values as equal.
_MAX_LEAF_IMPURITY = math.ulp(1.0)
_SQUARED_ERROR_BOUND_FACTOR = 1 - 2.0**-49
_CLASS_BOUND_TOLERANCE = 1e-9  # for each unit of weight
# Larger nodes keep their rows in increasing order, for locality. Columns rarely tie in their children.
_MAX_REORDERED_ROWS = 256
_MIN_BINNED_ROWS = 17
_MIN_DOMINANT_FRACTION = 0.85  # At this fraction of the rows, a branch that skips a level is predictable.
# The costs of the bitset sort, relative to one vector comparison of the counting sort.
_BITSET_COST_PER_ROW, _BITSET_COST_PER_WORD = 4, 2


class Settings(NamedTuple):
    """The parameters of the trees. Arrays are int64 (B, S), because they depend on the training size."""

    criterion: int
    max_depth: int
    max_features: int
    min_split_sizes: np.ndarray
    min_leaf_sizes: np.ndarray
    draw_counts: np.ndarray  # The size of each bootstrap sample; 0 trains on all rows.
    entropy_terms: np.ndarray  # w log2(w) for each possible weight w, under ENTROPY
    is_out_of_bag: bool  # Whether a tree predicts only the queries that it did not train on.


class ColumnIndex(NamedTuple):
    """The order of the values in each of C = B p columns. A level is a distinct value."""

    ranks: np.ndarray  # uint32 (C, n), distinct within a column
    level_counts: np.ndarray  # int64 (C,). The other arrays are valid only where this is at most L.
    levels: np.ndarray  # uint8 (C, n)
    level_values: np.ndarray  # float32 (C, L)
    dominant_levels: np.ndarray  # int64 (C,): the level of nearly all rows, or -1


class Workspace(NamedTuple):
    """Scratch arrays for n rows, p columns, K outputs, N query rows, m training samples and L levels."""

    samples: np.ndarray  # SAMPLE_DTYPE (n,)
    training_rows: np.ndarray  # uint32 (m,): the row of each training sample
    scratch: np.ndarray  # uint32 (max(m, n) + KEY_LANES,): multiplicities, then sort keys
    rows: np.ndarray  # uint32 (n + 1,): the tree's distinct rows; each node owns a range
    queries: np.ndarray  # uint32 (T + 1,): likewise
    output_indices: np.ndarray  # uint32 (N,): each query row's index in the output
    sorted_rows: np.ndarray  # uint32 (max(n, T),)
    offsets: np.ndarray  # uint32 (`count_offsets(n)`,): for each key or bitset word, the smaller keys
    bitset: np.ndarray  # uint64 (ceil(n / 64),), zero between calls
    bins: np.ndarray  # SAMPLE_DTYPE (L K,): the merged rows of each level and class
    bin_values: np.ndarray  # float64 (L K, 1), so that its column has the type of a column of X
    sorted_bins: np.ndarray  # uint32 (L K,): the bins that have rows
    features: np.ndarray  # uint32 (p,), the identity permutation between calls
    swaps: np.ndarray  # uint32 (p,)
    constant_ranges: np.ndarray  # int32 (p, 2): a range of `rows` on which the column is constant
    totals: np.ndarray  # float64 (K,): the node's weighted sum of y, or its weight in each class
    left_totals: np.ndarray  # float64 (K,)
    stack: np.ndarray  # int64 STACK_SHAPE: row range, query range, depth and key


class _Dataset(NamedTuple):
    X: np.ndarray  # (n, p)
    query_X: np.ndarray  # (N, p)
    columns: ColumnIndex
    first_column: int  # in `columns`


class _Node(NamedTuple):
    weight: float
    size: int
    min_leaf_size: int


def count_offsets(n: int) -> int:
    """Return the length of `Workspace.offsets`, which bounds both the bitset and the counting sort's rows."""
    return n // 64 + 1 + KEY_LANES * (_BITSET_COST_PER_ROW + _BITSET_COST_PER_WORD + 2)


@kernel
def index_columns(values: np.ndarray, sorted_keys: np.ndarray, index: ColumnIndex) -> None:
    """Fill `index` for the float32 `values` (C, n). The low halves of `sorted_keys` (C, n) are their rows."""
    n = values.shape[1]
    for column in range(len(values)):
        level, level_start, index.dominant_levels[column] = -1, 0, -1
        for rank in range(n):
            row = np.uint32(sorted_keys[column, rank])
            index.ranks[column, row] = rank
            if level == index.level_values.shape[1]:
                continue
            if rank == 0 or values[column, row] != index.level_values[column, level]:
                level, level_start = level + 1, rank
                index.level_values[column, level % index.level_values.shape[1]] = values[column, row]
            index.levels[column, row] = level
            if rank - level_start >= _MIN_DOMINANT_FRACTION * n:
                index.dominant_levels[column] = level
        index.level_counts[column] = level + 1


@inline_kernel
def _sort_rows(rows: np.ndarray, ranks: np.ndarray, work: Workspace) -> None:
    """Write `rows` to `work.sorted_rows` in the order of their distinct `ranks` (n,).

    A row's index is the number of smaller ranks. Small nodes count them by comparing all pairs, and large
    nodes by population counts of a bitset.
    """
    keys, offsets, bitset, row_count = work.scratch, work.offsets, work.bitset, len(rows)
    block_count = (row_count + KEY_LANES - 1) // KEY_LANES
    if row_count * (block_count - _BITSET_COST_PER_ROW) <= _BITSET_COST_PER_WORD * len(bitset):
        for i in range(row_count):
            keys[i] = ranks[rows[i]]
        for block in range(block_count):
            count_smaller_keys(keys, row_count, block * KEY_LANES, offsets)
        for i in range(row_count):
            work.sorted_rows[offsets[i]] = rows[i]
        return
    one, word_shift, bit_mask = np.uint64(1), np.uint64(6), np.uint64(63)
    for i in range(row_count):
        keys[i] = key = ranks[rows[i]]
        bitset[key >> word_shift] |= one << (key & bit_mask)
    offset = np.uint64(0)
    for word in range(len(bitset)):
        offsets[word] = offset
        offset += count_set_bits(bitset[word])
    for i in range(row_count):
        lower_bits = bitset[keys[i] >> word_shift] & ((one << (keys[i] & bit_mask)) - one)
        work.sorted_rows[offsets[keys[i] >> word_shift] + count_set_bits(lower_bits)] = rows[i]
    for word in range(len(bitset)):
        bitset[word] = 0


@inline_kernel
def _bin_rows(rows: np.ndarray, index: ColumnIndex, column: int, node: _Node, work: Workspace) -> int:
    """Merge `rows` by level and class into `work.bins`. Fill `work.sorted_bins`, and return its length.

    The dominant level is skipped, and its bins are what remains of the node's totals.
    """
    bins, levels, dominant, K = (
        work.bins,
        index.levels[column],
        index.dominant_levels[column],
        len(work.totals),
    )
    bin_count = index.level_counts[column] * K
    for i in range(bin_count):
        bins[i].weight = bins[i].size = bins[i].target = 0
    for row in rows:
        if levels[row] != dominant:
            sample = work.samples[row]
            merged = bins[np.uint32(levels[row] * K + (np.uint32(sample.target) if K > 1 else 0))]
            merged.weight += sample.weight
            merged.size += sample.size
            merged.target += sample.target
    if dominant >= 0:
        remaining_size = node.size
        for i in range(bin_count):
            remaining_size -= bins[i].size
        for k in range(K):
            weight, target = work.totals[k] if K > 1 else node.weight, work.totals[k]
            for i in range(k, bin_count, K):
                weight, target = weight - bins[i].weight, target - bins[i].target
            merged = bins[dominant * K + k]
            merged.weight, merged.target = weight, target
            merged.size = remaining_size * (weight > 0)  # Only the size of a whole level is ever compared.
            remaining_size -= merged.size
    used_count = 0
    for level in range(index.level_counts[column]):
        for k in range(K):
            i = level * K + k
            work.bin_values[i, 0], work.sorted_bins[used_count] = index.level_values[column, level], i
            if K > 1:
                bins[i].target = k
            used_count += bins[i].weight > 0
    return used_count


@inline_kernel
def _has_gap(lower: float, upper: float) -> bool:
    return bool(np.float32(upper) > np.float32(lower) + _MIN_FEATURE_GAP)


@inline_kernel
def _is_valid_split(rows: np.ndarray, values: np.ndarray, i: int, left_size: int, node: _Node) -> bool:
    """Return whether the sorted `rows` may be split after index `i`."""
    has_gap = _has_gap(values[rows[i]], values[rows[i + 1]])
    return has_gap & (min(left_size, node.size - left_size) >= node.min_leaf_size)


@inline_kernel
def _scan_squared_error(
    rows: np.ndarray, samples: np.ndarray, values: np.ndarray, node: _Node, best_score: float, work: Workspace
) -> tuple[int, float]:
    """Find the split of the sorted `rows` that maximizes the sum over both children of sum(y)^2 / weight.

    Returns the index of the last left row and the score, or -1 if no score exceeds `best_score`.
    """
    best_index, total, bound = -1, work.totals[0], best_score * _SQUARED_ERROR_BOUND_FACTOR
    left_sum, left_count, left_size = 0.0, 0, 0
    for i in range(len(rows) - 1):
        sample = samples[rows[i]]
        left_sum += sample.target
        left_count += sample.weight
        left_size += sample.size
        left_weight, right_weight = float(left_count), node.weight - left_count
        left_square, right_square = left_sum * left_sum, (total - left_sum) * (total - left_sum)
        if left_square * right_weight + right_square * left_weight >= bound * (left_weight * right_weight):
            score = left_square / left_weight + right_square / right_weight
            if (score > best_score) & _is_valid_split(rows, values, i, left_size, node):
                best_index, best_score, bound = i, score, score * _SQUARED_ERROR_BOUND_FACTOR
    return best_index, best_score


@numba.njit(fastmath=False, error_model="numpy")  # A fused multiply-add would round differently.
def _subtract_product(minuend: float, a: float, b: float) -> float:
    return minuend - a * b


@inline_kernel
def _compute_entropies(left_weight: float, right_weight: float, work: Workspace) -> tuple[float, float]:
    """Return the entropy of each child, in bits."""
    left_entropy = right_entropy = 0.0
    for k in range(len(work.totals)):
        left, right = work.left_totals[k] / left_weight, (work.totals[k] - work.left_totals[k]) / right_weight
        if left > 0:
            left_entropy = _subtract_product(left_entropy, left, math.log(left) / math.log(2.0))
        if right > 0:
            right_entropy = _subtract_product(right_entropy, right, math.log(right) / math.log(2.0))
    return left_entropy, right_entropy


@inline_kernel
def _scan_classes(
    rows: np.ndarray,
    samples: np.ndarray,
    values: np.ndarray,
    node: _Node,
    best_score: float,
    settings: Settings,
    work: Workspace,
) -> tuple[int, float]:
    """Like `_scan_squared_error`, for the score -sum(weight * impurity) over both children.

    Each child keeps the sum over classes of w^2 (GINI) or w log2(w) (ENTROPY), so a step takes O(1) time.
    """
    is_gini, terms = settings.criterion == GINI, settings.entropy_terms
    left_terms = right_terms = left_weight = 0.0
    for k in range(len(work.totals)):
        work.left_totals[k] = 0
        right_terms += work.totals[k] ** 2 if is_gini else terms[np.uint32(work.totals[k])]
    best_index, left_size, bound_offset = -1, 0, node.weight * (is_gini - _CLASS_BOUND_TOLERANCE)
    for i in range(len(rows) - 1):
        sample = samples[rows[i]]
        label, weight = np.uint32(sample.target), float(sample.weight)
        left = work.left_totals[label]
        right = work.totals[label] - left
        work.left_totals[label] = left + weight
        left_weight += weight
        left_size += sample.size
        right_weight, bound = node.weight - left_weight, best_score + bound_offset
        if is_gini:
            left_terms += weight * (2 * left + weight)
            right_terms -= weight * (2 * right - weight)
            if left_terms * right_weight + right_terms * left_weight < bound * (left_weight * right_weight):
                continue
        else:
            left_terms += terms[np.uint32(left + weight)] - terms[np.uint32(left)]
            right_terms -= terms[np.uint32(right)] - terms[np.uint32(right - weight)]
            if (
                left_terms + right_terms - terms[np.uint32(left_weight)] - terms[np.uint32(right_weight)]
                < bound
            ):
                continue
        if not _is_valid_split(rows, values, i, left_size, node):
            continue
        if is_gini:
            impurities = 1 - left_terms / left_weight**2, 1 - right_terms / right_weight**2
        else:
            impurities = _compute_entropies(left_weight, right_weight, work)
        score = _subtract_product(-right_weight * impurities[1], left_weight, impurities[0])
        if score > best_score:
            best_index, best_score = i, score
    return best_index, best_score


@inline_kernel
def _find_split(
    dataset: _Dataset, start: int, stop: int, node: _Node, key: np.uint64, settings: Settings, work: Workspace
) -> tuple[int, float, bool]:
    """Return the best column (-1 for none) and threshold for `work.rows[start:stop]`, and whether it sorted.

    Columns are drawn without replacement. Constant ones count toward `max_features`, but the search
    continues until it has scanned one that varies.
    """
    rows, features, index = work.rows[start:stop], work.features, dataset.columns
    max_level_count = min(len(rows) // len(work.totals), index.level_values.shape[1])
    best_feature, best_score, threshold, draw_count, has_scanned, has_sorted = (
        -1,
        -np.inf,
        0.0,
        0,
        False,
        False,
    )
    while draw_count < len(features) and (draw_count < settings.max_features or not has_scanned):
        swap = np.uint32(draw_count + draw_integer(key, draw_count, len(features) - draw_count))
        feature = features[swap]
        features[swap], work.swaps[draw_count] = features[draw_count], swap
        draw_count += 1
        if work.constant_ranges[feature, 0] <= start and stop <= work.constant_ranges[feature, 1]:
            continue
        column = dataset.first_column + feature
        if len(rows) >= _MIN_BINNED_ROWS and index.level_counts[column] <= max_level_count:
            ordered = work.sorted_bins[: _bin_rows(rows, index, column, node, work)]
            samples, values = work.bins, work.bin_values[:, 0]
        else:
            _sort_rows(rows, index.ranks[column], work)
            ordered, has_sorted = work.sorted_rows[: len(rows)], True
            samples, values = work.samples, dataset.X[:, feature]
        if not _has_gap(values[ordered[0]], values[ordered[-1]]):
            work.constant_ranges[feature, 0], work.constant_ranges[feature, 1] = start, stop
            continue
        has_scanned = True
        if settings.criterion == SQUARED_ERROR:
            i, best_score = _scan_squared_error(ordered, samples, values, node, best_score, work)
        else:
            i, best_score = _scan_classes(ordered, samples, values, node, best_score, settings, work)
        if i >= 0:
            lower, upper = np.float32(values[ordered[i]]), np.float32(values[ordered[i + 1]])
            best_feature, threshold = feature, np.float64(lower) / 2 + np.float64(upper) / 2
    for i in range(draw_count):
        features[work.swaps[i]] = work.swaps[i]
    return best_feature, threshold, has_sorted


@inline_kernel
def _summarize_node(rows: np.ndarray, criterion: int, work: Workspace) -> tuple[float, int, bool]:
    """Fill `work.totals`, and return the node's weight, its size and whether it is pure."""
    weight = size = 0
    if criterion == SQUARED_ERROR:
        total = square_total = 0.0
        for row in rows:
            sample = work.samples[row]
            weight, size = weight + sample.weight, size + sample.size
            total += sample.target
            square_total += sample.target * sample.target / sample.weight
        work.totals[0] = total
        return float(weight), size, square_total / weight - (total / weight) ** 2 <= _MAX_LEAF_IMPURITY
    for k in range(len(work.totals)):
        work.totals[k] = 0
    for row in rows:
        sample = work.samples[row]
        weight, size = weight + sample.weight, size + sample.size
        work.totals[np.uint32(sample.target)] += sample.weight
    return float(weight), size, work.totals[np.uint32(work.samples[rows[0]].target)] == weight


@inline_kernel
def _partition_rows(rows: np.ndarray, column: np.ndarray, threshold: float, scratch: np.ndarray) -> int:
    """Move the rows with `column[row] <= threshold` to the front, stably, and return their number."""
    left_count = np.uint64(0)
    for i in range(len(rows)):
        rows[left_count] = scratch[np.uint64(i) - left_count] = row = rows[i]
        left_count += np.uint64(np.float32(column[row]) <= threshold)
    for i in range(len(rows) - np.int64(left_count)):
        rows[left_count + np.uint64(i)] = scratch[i]
    return int(np.int64(left_count))


@inline_kernel
def _partition_sorted_rows(
    rows: np.ndarray, column: np.ndarray, threshold: float, sorted_rows: np.ndarray
) -> int:
    """Like `_partition_rows`, but in the order that scikit-learn's swaps leave the last `sorted_rows` in.

    The order determines the rounding error of the children's sums of y, and so how their ties resolve.
    """
    left_count, right_start, source = 0, len(rows), 0
    for _ in range(len(rows)):
        row = sorted_rows[np.uint64(source)]
        is_left = bool(np.float32(column[row]) <= threshold)
        rows[np.uint64(left_count)] = rows[np.uint64(right_start - 1)] = row
        left_count += is_left
        right_start -= not is_left
        source = left_count if is_left else right_start
    return left_count


@inline_kernel
def _push_node(stack: np.ndarray, size: int, node: tuple[int, ...]) -> int:
    """Push `node` unless its query range is empty, and return the new size of `stack`."""
    for field in range(STACK_SHAPE[1]):
        stack[size, field] = node[field]
    return size + (node[3] > node[2])


@inline_kernel
def _grow_tree(
    dataset: _Dataset,
    root: tuple[int, ...],
    fit: tuple[int, int],
    settings: Settings,
    work: Workspace,
    sums: np.ndarray,
) -> None:
    """Grow one tree from the stack entry `root`, and add its predictions to `sums` (T, K)."""
    for feature in range(len(work.features)):
        work.constant_ranges[feature, 1] = 0
    stack_size = _push_node(work.stack, 0, root)
    while stack_size:
        stack_size -= 1
        entry = work.stack[stack_size]
        start, stop, query_start, query_stop, depth = entry[0], entry[1], entry[2], entry[3], entry[4]
        rows, queries, key = work.rows[start:stop], work.queries[query_start:query_stop], np.uint64(entry[5])
        weight, size, is_pure = _summarize_node(rows, settings.criterion, work)
        feature, threshold, has_sorted = -1, 0.0, False
        if not is_pure and size >= settings.min_split_sizes[fit] and depth < settings.max_depth:
            node = _Node(weight, size, settings.min_leaf_sizes[fit])
            feature, threshold, has_sorted = _find_split(dataset, start, stop, node, key, settings, work)
        if feature < 0:
            for k in range(len(work.totals)):
                prediction = work.totals[k] / weight
                for row in queries:
                    sums[work.output_indices[row], k] += prediction
            continue
        column, query_column = dataset.X[:, feature], dataset.query_X[:, feature]
        if has_sorted and settings.criterion == SQUARED_ERROR and len(rows) <= _MAX_REORDERED_ROWS:
            middle = start + _partition_sorted_rows(rows, column, threshold, work.sorted_rows)
        else:
            middle = start + _partition_rows(rows, column, threshold, work.sorted_rows)
        query_middle = query_start + _partition_rows(queries, query_column, threshold, work.sorted_rows)
        left = start, middle, query_start, query_middle, depth + 1, np.int64(mix_bits(key ^ np.uint64(1)))
        right = middle, stop, query_middle, query_stop, depth + 1, np.int64(mix_bits(key ^ np.uint64(2)))
        larger, smaller = (left, right) if middle - start > stop - middle else (right, left)
        stack_size = _push_node(work.stack, _push_node(work.stack, stack_size, larger), smaller)


@inline_kernel
def _list_training_rows(test: np.ndarray, train: np.ndarray, key: np.uint64, work: Workspace) -> Any:
    """Fill `work.training_rows` in increasing order. Return their number, and a key that depends on them."""
    multiplicities, sample_count = work.scratch[: len(work.samples)], 0
    count_training_rows(test, train, multiplicities)
    for row in range(len(multiplicities)):
        for _ in range(multiplicities[row]):
            work.training_rows[sample_count] = row
            sample_count += 1
            key += mix_bits(np.uint64(row + 1))
    return sample_count, mix_bits(key)


@inline_kernel
def _draw_tree_rows(
    y: np.ndarray, sample_count: int, draw_count: int, key: np.uint64, criterion: int, work: Workspace
) -> int:
    """Draw one tree's samples into `work.samples` and `work.rows`, and return the number of distinct rows."""
    for i in range(sample_count):
        work.scratch[i] = draw_count == 0
    for i in range(draw_count):
        work.scratch[np.uint32(draw_integer(key, i, sample_count))] += 1
    row_count, previous_row, weight, size = np.uint64(0), -1, 0, 0
    for i in range(sample_count):
        row, draws = work.training_rows[i], work.scratch[i]
        is_copy, previous_row = row == previous_row, row
        weight, size = weight * is_copy + draws, size * is_copy + (draws > 0)
        sample = work.samples[row]
        sample.weight, sample.size = weight, size
        sample.target = y[row] * weight if criterion == SQUARED_ERROR else y[row]
        work.rows[row_count] = row
        row_count += np.uint64((draws > 0) & (size == 1))
    return int(np.int64(row_count))


@kernel
def add_tree_predictions(
    X: np.ndarray,
    index: ColumnIndex,
    y: np.ndarray,
    keys: np.ndarray,
    test: np.ndarray,
    train: np.ndarray,
    query_X: np.ndarray,
    query_rows: np.ndarray,
    first_tree: int,
    tree_count: int,
    settings: Settings,
    work: Workspace,
    sums: np.ndarray,
    vote_counts: np.ndarray,
) -> None:
    """Grow `tree_count` trees for each fit, and add their predictions to `sums` (B, S, T, K).

    `X` (B, n, p) is compared in float32. The queries are the row lists `query_rows` (B, S, T) into
    `query_X` (B, N, p); B and S may be 1 in these two.
    With `settings.is_out_of_bag`, every row must be a training row, and `vote_counts` (B, S, T) counts the
    trees that predicted it.
    """
    for b in range(test.shape[0]):
        dataset = _Dataset(X[b], query_X[b % len(query_X)], index, b * X.shape[2])
        for s in range(test.shape[1]):
            queries = query_rows[b % query_rows.shape[0], s % query_rows.shape[1]]
            queries = queries[: count_rows(queries)]
            for t in range(len(queries)):
                work.output_indices[queries[t]] = t
            sample_count, fit_key = _list_training_rows(test[b, s], train[b, s], keys[b], work)
            for tree in range(first_tree, first_tree + tree_count):
                key = mix_bits(fit_key + np.uint64(tree))
                draw_count = settings.draw_counts[b, s]
                row_count = _draw_tree_rows(y[b], sample_count, draw_count, key, settings.criterion, work)
                query_count = 0
                for t in range(len(queries)):
                    work.queries[query_count] = queries[t]
                    is_predicted = True
                    if settings.is_out_of_bag:
                        is_predicted = work.samples[queries[t]].weight == 0
                        vote_counts[b, s, t] += is_predicted
                    query_count += is_predicted
                root = 0, row_count, 0, query_count, 0, np.int64(mix_bits(key))
                _grow_tree(dataset, root, (b, s), settings, work, sums[b, s])
