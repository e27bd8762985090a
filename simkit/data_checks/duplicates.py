"""Find duplicate and near-duplicate rows, in time linear in the numbers of rows and columns.

Rows also repeat, or lie close together, by chance. Linking those would make a valid procedure appear to leak.
So an exact repeat must be improbable and isolated, and near-duplicates must be separated from all other
neighbors by a significant gap in the distribution of distances.

Here `ranks` has shape (p, n), `column_indices` selects the columns that are compared, and `distinct_rows`
holds the index of the first occurrence of each distinct row.
"""

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from simkit.data_checks.dataset import AuditDataset
from simkit.data_checks.ranked_columns import RankedColumns

# X is categorical, and its repeats are expected, if it has fewer distinct rows than
# n / _MAX_MEAN_MULTIPLICITY, clipped to these bounds.
_MAX_MEAN_MULTIPLICITY = 8
_MIN_DISTINCT_ROWS_BOUNDS = (4, 50)
_MIN_DISTINCT_FREE_TEXT_FRACTION = 0.45  # text with this fraction of distinct rows never repeats by chance
_MIN_TARGET_AGREEMENT = 0.5
# With fewer sets of linked rows than this, in all or for each class, the sets are clusters or classes.
_MIN_COMPONENT_COUNT = 10
_MIN_COMPONENTS_PER_CLASS = 3

# Neighbor search.
_MAX_LEAF_SIZE = 512  # the rows of a leaf are compared pairwise
_NEIGHBOR_COUNT = 16  # the distance to the last neighbor is a row's local scale

# Exact repeats. A row is isolated if each of its nearest neighbors differs from it in more than
# _MAX_CHANGED_COLUMNS coarse columns, or by more than _MAX_LEVEL_DISTANCE levels in another column.
_ISOLATION_NEIGHBOR_COUNT = 4
_MAX_COARSE_LEVELS = 10
_MAX_CHANGED_COLUMNS = 2
_MAX_LEVEL_DISTANCE = 3
_MAX_EXPECTED_MATCHES = 0.05  # of one row, if the columns were independent
_MIN_IMPROBABLE_FRACTION = 0.7  # of the repeated rows; a smaller fraction means that rows repeat by chance
_EXPECTED_PAIRS_SAFETY_FACTOR = 10
_REPEAT_SIGNIFICANCE_LEVEL = 0.01

# Near-duplicates.
_MAX_RELATIVE_DISTANCE = 0.8  # as a fraction of the local scale
_MAX_GAP_RATIO = 0.8  # the distance below the gap, divided by the distance above it
_PAIRS_PER_OUTLIER = 20  # one in this many pairs may lie within the gap
_GAP_SIGNIFICANCE_LEVEL = 1e-5


def find_duplicates(data: AuditDataset, rng: np.random.Generator) -> np.ndarray | None:
    """Return an integer code (n,) that is equal for a row and its duplicates, or None if there are none."""
    columns = data.columns
    if columns is None or data.is_column_subset:
        return None
    column_indices = _select_informative_columns(columns, rng)
    if not len(column_indices):
        return None
    row_hashes = np.zeros(data.n)
    for column, weight in zip(column_indices, rng.random(len(column_indices)), strict=True):
        row_hashes += weight * columns.ranks[column]  # BLAS could round equal rows differently
    _, distinct_rows, distinct_index = np.unique(row_hashes, return_index=True, return_inverse=True)
    if len(distinct_rows) < np.clip(data.n / _MAX_MEAN_MULTIPLICITY, *_MIN_DISTINCT_ROWS_BOUNDS):
        return None

    neighbors, distances = _find_neighbors(columns.ranks, column_indices, distinct_rows, rng)
    is_free_text = (
        columns.is_identifier[column_indices].all()
        and len(distinct_rows) > _MIN_DISTINCT_FREE_TEXT_FRACTION * data.n
    )
    if is_free_text:
        is_duplicated = np.ones(len(distinct_rows), bool)
    else:
        is_duplicated = _find_improbable_repeats(
            columns.ranks, column_indices, distinct_rows, np.bincount(distinct_index), neighbors
        )
    original_rows = distinct_rows[distinct_index]
    repeat_rows = np.flatnonzero(is_duplicated[distinct_index] & (original_rows != np.arange(data.n)))
    exact_pairs = np.array([repeat_rows, original_rows[repeat_rows]])
    rank_resolution = 1 / columns.level_counts[column_indices].max()
    near_pairs = distinct_rows[_find_near_pairs(neighbors, distances, rank_resolution)]

    # Equal inputs with unrelated targets are repeated measurements, which cannot leak each other's target.
    accepted_pairs = [
        pairs
        for pairs in (exact_pairs, near_pairs)
        if pairs.size and data.compute_target_agreement(*pairs) >= _MIN_TARGET_AGREEMENT
    ]
    if not accepted_pairs:
        return None
    edges = np.hstack(accepted_pairs)
    graph = sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), (data.n, data.n))
    component_count, codes = connected_components(graph, directed=False)
    min_component_count = max(_MIN_COMPONENT_COUNT, _MIN_COMPONENTS_PER_CLASS * len(data.classes))
    return codes if component_count >= min_component_count else None


def _select_informative_columns(columns: RankedColumns, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of the columns that are not constant, row identifiers or redundant."""
    n: int = columns.ranks.shape[1]
    # A duplicate may have its own row identifier.
    is_row_identifier = columns.is_identifier & (columns.level_counts == n)
    indices = np.flatnonzero((columns.level_counts > 1) & ~is_row_identifier)
    if not len(indices):
        return indices
    # Monotone transforms of a column have the same absolute projection, and are no independent evidence.
    direction = rng.normal(size=n)
    projections = np.abs(columns.ranks @ (direction - direction.mean()))[indices]
    return indices[np.unique(projections.round(8), return_index=True)[1]]


def _partition_rows(
    ranks: np.ndarray, column_indices: np.ndarray, distinct_rows: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the leaves of a random projection tree, as indices into `distinct_rows`."""
    leaves = [np.arange(len(distinct_rows))]
    while len(leaves[0]) > _MAX_LEAF_SIZE:
        direction = np.zeros(len(ranks))
        direction[column_indices] = rng.normal(size=len(column_indices))
        projections = (direction @ ranks)[distinct_rows]
        leaves = [child for leaf in leaves for child in np.array_split(leaf[projections[leaf].argsort()], 2)]
    return leaves


def _find_neighbors(
    ranks: np.ndarray, column_indices: np.ndarray, distinct_rows: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the k nearest neighbors of each distinct row within its leaf, and their sorted distances.

    Both have shape (len(distinct_rows), k). The neighbors are indices into `distinct_rows`.
    """
    k = min(_NEIGHBOR_COUNT, len(distinct_rows) // 2)
    neighbors = np.empty((len(distinct_rows), k), np.int32)
    distances = np.empty((len(distinct_rows), k), np.float32)
    for leaf in _partition_rows(ranks, column_indices, distinct_rows, rng):
        points = ranks[np.ix_(column_indices, distinct_rows[leaf])]
        points -= points.mean(1, keepdims=True)
        # |a - b|^2 = |a|^2 + (|b|^2 - 2 a.b), and the order of a's neighbors depends on the second term only.
        scores = points.T @ points
        squared_norms = scores.diagonal().copy()
        scores *= -2
        scores += squared_norms
        np.fill_diagonal(scores, np.inf)
        nearest = scores.argpartition(k - 1)[:, :k]
        nearest = np.take_along_axis(nearest, np.take_along_axis(scores, nearest, 1).argsort(), 1)
        neighbors[leaf] = leaf[nearest]
        squared_distances = np.take_along_axis(scores, nearest, 1) + squared_norms[:, None]
        distances[leaf] = np.sqrt(np.maximum(squared_distances, 1e-20))
    return neighbors, distances


def _find_improbable_repeats(
    ranks: np.ndarray,
    column_indices: np.ndarray,
    distinct_rows: np.ndarray,
    multiplicities: np.ndarray,
    neighbors: np.ndarray,
) -> np.ndarray:
    """Return a mask of the distinct rows that occur more than once, where chance does not explain it.

    With independent columns, a row's expected number of matches is the row count times the product of the
    relative frequencies of its values. Dependent columns repeat more often than that, but then they also
    nearly repeat, so the row must be isolated too. A Poisson test then judges the number of such rows.
    """
    row_count = len(distinct_rows)
    repeated = np.flatnonzero(multiplicities > 1)
    is_duplicated = np.zeros(row_count, bool)
    if not len(repeated):
        return is_duplicated
    nearest = neighbors[repeated, :_ISOLATION_NEIGHBOR_COUNT]
    log_expected_matches = np.full(len(repeated), np.log(row_count))
    changed_columns = np.zeros(nearest.shape)
    for column in column_indices:
        _, levels, level_sizes = np.unique(
            ranks[column, distinct_rows], return_inverse=True, return_counts=True
        )
        log_expected_matches += np.log(level_sizes[levels[repeated]] / row_count)
        level_distances = np.abs(levels[repeated, None] - levels[nearest])
        if len(level_sizes) <= _MAX_COARSE_LEVELS:
            changed_columns += level_distances > 0
        else:
            changed_columns[level_distances > _MAX_LEVEL_DISTANCE] = np.inf
    is_isolated = changed_columns.min(1) > _MAX_CHANGED_COLUMNS
    is_improbable = (log_expected_matches < np.log(_MAX_EXPECTED_MATCHES)) & is_isolated
    if is_improbable.mean() >= _MIN_IMPROBABLE_FRACTION:
        expected_pairs = row_count / 2 * np.exp(log_expected_matches[is_improbable]).mean()
        p_value = special.pdtrc(is_improbable.sum() - 1, _EXPECTED_PAIRS_SAFETY_FACTOR * expected_pairs)
        is_duplicated[repeated] = is_improbable & (p_value < _REPEAT_SIGNIFICANCE_LEVEL)
    return is_duplicated


def _find_near_pairs(neighbors: np.ndarray, distances: np.ndarray, rank_resolution: float) -> np.ndarray:
    """Return the pairs (2, m) that lie below a significant gap in the sorted relative distances.

    Under a smooth density in one or more dimensions, the number of pairs within a distance grows at least
    in proportion to it. So the ratio of the i-th smallest distance to the (i + s)-th is stochastically no
    smaller than Beta(i, s). `rank_resolution`, the spacing of the finest column, is added to the numerator,
    so that the spacing of a lattice is not taken for a gap.
    """
    local_scales = distances[:, -1]
    relative_distances = distances / local_scales[:, None]
    rows, neighbor_ranks = np.nonzero(relative_distances < _MAX_RELATIVE_DISTANCE)
    order = relative_distances[rows, neighbor_ranks].argsort()
    rows, neighbor_ranks = rows[order], neighbor_ranks[order]
    sorted_distances = np.append(relative_distances[rows, neighbor_ranks], _MAX_RELATIVE_DISTANCE)

    pair_counts = np.arange(1, len(rows) + 1)  # i
    outlier_counts = pair_counts // _PAIRS_PER_OUTLIER + 1  # s
    below_gap = np.maximum.accumulate(sorted_distances[:-1] + rank_resolution / local_scales[rows])
    above_gap = sorted_distances[np.minimum(pair_counts - 1 + outlier_counts, len(rows))]
    ratios = below_gap / above_gap
    gaps = np.flatnonzero(ratios < _MAX_GAP_RATIO)
    # The counts are halved because each pair is listed once for each of its rows.
    p_values = special.betainc(pair_counts[gaps] / 2, np.ceil(outlier_counts[gaps] / 2), ratios[gaps])
    gaps = gaps[p_values < _GAP_SIGNIFICANCE_LEVEL]
    count = pair_counts[gaps[ratios[gaps].argmin()]] if len(gaps) else 0
    return np.array([rows[:count], neighbors[rows[:count], neighbor_ranks[:count]]])
