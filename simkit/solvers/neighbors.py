"""Choose between one nearest-neighbor search for each fit and one ranking that all fits share."""

import math
from dataclasses import dataclass

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.neighbors.search import find_nearest_rows
from simkit.kernels.neighbors.voting import compute_means, compute_weighted_means
from simkit.utils.chunking import iter_slices

_MAX_RANKING_ELEMENTS = 2**24
# Separate searches are faster for test sets of at least this size, if rows are tested less often than this.
_MIN_SEPARATE_TEST_SIZE, _MAX_SEPARATE_TESTS_PER_ROW = 64, 1.5


@dataclass(frozen=True)
class Voting:
    """Averages the targets over the `ks` (M,) nearest training rows in a ranking."""

    ks: np.ndarray

    @property
    def depth(self) -> int:
        """The number of training rows that a ranking must hold."""
        return int(self.ks.max())

    def average_own_ranking(
        self, batch: Batch, split: Splits, ranking: np.ndarray, points: np.ndarray, queries: np.ndarray
    ) -> np.ndarray:
        """Return the means from a ranking of one split's training rows, at `queries` (B, T) of `points`."""
        targets = _encode_targets(batch)
        if split.train is None or split.is_whole:
            return compute_means(ranking, (queries >= 0).sum(1), targets, self.ks)
        indices = np.where(queries < 0, -1, np.arange(queries.shape[1], dtype=np.int32))
        return compute_weighted_means(ranking, indices[:, None], split.arrays, targets, self.ks)[0]

    def average_shared_ranking(
        self,
        batch: Batch,
        splits: Splits,
        ranking: np.ndarray,
        indices: np.ndarray | None,
        new: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Call `compute_weighted_means` on a ranking of all rows, at `new` or else at the test rows."""
        return compute_weighted_means(ranking, indices, splits.arrays, _encode_targets(batch), self.ks)


def predict_neighbor_means(
    batch: Batch, splits: Splits, voting: Voting, new: np.ndarray | None
) -> np.ndarray:
    """Average the targets over the nearest training rows of each fit.

    The query points are `new` (B or 1, T, p), or else the test rows. Returns (B, S, T, M, C), where C is the
    number of classes if there are more than two, and otherwise 1.
    """
    S, T = splits.test.shape[1:]
    if S == 1:
        return _predict_single_split(batch, splits, voting, new)
    if new is None and T >= _MIN_SEPARATE_TEST_SIZE and _MAX_SEPARATE_TESTS_PER_ROW * batch.n > S * T:
        return np.concatenate(
            [_predict_single_split(batch, splits[:, s : s + 1], voting, new) for s in range(S)], axis=1
        )
    return _predict_from_shared_ranking(batch, splits, voting, new)


def _predict_single_split(batch: Batch, split: Splits, voting: Voting, new: np.ndarray | None) -> np.ndarray:
    """Search among the training rows of each dataset's only split."""
    points, queries = (batch.X, split.test[:, 0]) if new is None else (new, _list_all_points(new, len(batch)))
    depth, means = voting.depth, []
    test, train = (rows[:, 0] for rows in split.arrays)
    # An empty test set still needs one chunk, for the shape of the result.
    for chunk in iter_slices(max(queries.shape[1], 1), _MAX_RANKING_ELEMENTS // (len(batch) * depth)):
        chunk_queries = np.ascontiguousarray(queries[:, chunk])
        ranking = find_nearest_rows(batch.X, test, train, points, chunk_queries, depth)
        means.append(voting.average_own_ranking(batch, split, ranking, points, chunk_queries))
    return means[0] if len(means) == 1 else np.concatenate(means, axis=2)


def _predict_from_shared_ranking(
    batch: Batch, splits: Splits, voting: Voting, new: np.ndarray | None
) -> np.ndarray:
    """Rank all rows once for each point, and let each fit skip the rows that it does not train on.

    If the ranking would exceed `_MAX_RANKING_ELEMENTS`, the datasets or the splits are halved recursively.
    """
    B, S, depth = len(batch), len(splits), _choose_ranking_depth(splits, batch.n, voting.depth)
    points, point_indices = (batch.X, splits.test) if new is None else (new, None)
    if B * points.shape[1] * depth <= _MAX_RANKING_ELEMENTS:

        def rank_all_points() -> np.ndarray:
            return _rank_all_rows(batch.X, points, _list_all_points(points, B), depth)

        ranking = batch.cached(("ranking", depth), rank_all_points) if new is None else rank_all_points()
    elif B > 1:
        halves = slice(B // 2), slice(B // 2, B)
        return np.concatenate(
            [predict_neighbor_means(batch[b], splits[b, :], voting, _select_datasets(new, b)) for b in halves]
        )
    elif new is None and splits.test.size * depth <= _MAX_RANKING_ELEMENTS:
        ranking = _rank_all_rows(batch.X, points, np.maximum(splits.test, 0).reshape(1, -1), depth)
        flat_indices = np.arange(splits.test.size, dtype=np.int32).reshape(splits.test.shape)
        point_indices = np.where(splits.test < 0, -1, flat_indices)
    else:
        halves = slice(S // 2), slice(S // 2, S)
        return np.concatenate(
            [predict_neighbor_means(batch, splits[:, s], voting, new) for s in halves], axis=1
        )
    means, is_incomplete = voting.average_shared_ranking(batch, splits, ranking, point_indices, new)
    for s in np.flatnonzero(is_incomplete.any(0)):
        b = np.flatnonzero(is_incomplete[:, s])
        means[b, s] = _predict_single_split(batch[b], splits[b, s : s + 1], voting, _select_datasets(new, b))[
            :, 0
        ]
    return means


def _choose_ranking_depth(splits: Splits, n: int, k: int) -> int:
    """Return how many of the n rows to rank, so that they almost always include k training rows of a fit.

    The required depth is about negative binomial, with mean k / f and standard deviation sqrt(k (1 - f)) / f
    for the fraction f of distinct training rows. This allows five standard deviations, plus a constant.
    """
    train_sizes = splits.train_sizes(n)
    fraction = min(train_sizes.mean() / n, 1) * (1 if splits.train is None else 1 - 1 / math.e)
    likely_depth = (k + 5 * np.sqrt(k * (1 - fraction)) + 8 * (1 - fraction) + 4) / fraction
    sufficient_depth = k + n - train_sizes.min() if splits.train is None else n
    return int(min(np.ceil(likely_depth / 4) * 4, sufficient_depth, n))


def _list_all_points(points: np.ndarray, B: int) -> np.ndarray:
    """Return the row lists (B, N) that select all of `points` (B or 1, N, p)."""
    return np.tile(np.arange(points.shape[1], dtype=np.int32), (B, 1))


def _rank_all_rows(X: np.ndarray, points: np.ndarray, queries: np.ndarray, depth: int) -> np.ndarray:
    """Call `find_nearest_rows` with every row of X as a training row."""
    no_rows = np.empty((len(X), 0), np.int32)
    return find_nearest_rows(X, no_rows, no_rows, points, queries, depth)


def _encode_targets(batch: Batch) -> np.ndarray:
    """Return the values to average, (B, C, n): y, or its one-hot encoding for more than two classes."""
    if batch.n_classes <= 2:
        return batch.y[:, None]
    return batch.cached(
        "indicators", lambda: (batch.y[:, None] == np.arange(batch.n_classes)[:, None]).astype(float)
    )


def _select_datasets(new: np.ndarray | None, datasets: slice | np.ndarray) -> np.ndarray | None:
    """Index `new` (B or 1, N, p) by `datasets`, unless it is None or shared by all datasets."""
    return new if new is None or len(new) == 1 else new[datasets]
