"""Neighbor means that agree with scikit-learn's, or NaN where its tie-breaking decides them."""

from dataclasses import dataclass

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.linalg.gram import TrainingSets
from simkit.kernels.neighbors.unambiguous_voting import NeighborList, VotingSettings, fill_unambiguous_means
from simkit.solvers.neighbors import Voting

_ALL_POINTS = np.empty((0, 0, 0), np.int32)


@dataclass(frozen=True)
class UnambiguousVoting(Voting):
    """Gives NaN for a fit with a tie that matters. The row after the k-th shows whether there is a tie."""

    settings: VotingSettings

    @property
    def depth(self) -> int:
        return super().depth + 1

    def average_own_ranking(
        self, batch: Batch, split: Splits, ranking: np.ndarray, points: np.ndarray, queries: np.ndarray
    ) -> np.ndarray:
        return self._average(batch, split, ranking, _ALL_POINTS, points, queries[:, None])[0]

    def average_shared_ranking(
        self,
        batch: Batch,
        splits: Splits,
        ranking: np.ndarray,
        indices: np.ndarray | None,
        new: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        points, queries = (batch.X, splits.test) if new is None else (new, _ALL_POINTS)
        return self._average(
            batch, splits, ranking, _ALL_POINTS if indices is None else indices, points, queries
        )

    def _average(
        self,
        batch: Batch,
        splits: Splits,
        ranking: np.ndarray,
        indices: np.ndarray,
        points: np.ndarray,
        queries: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        T, C = ranking.shape[1] if queries is _ALL_POINTS else queries.shape[2], batch.n_classes
        out = np.zeros((len(batch), len(splits), T, len(self.ks), C if C > 2 else 1))
        data, is_incomplete = TrainingSets(batch.X, batch.y, *splits.arrays), np.zeros(out.shape[:2], bool)
        neighbors = NeighborList.allocate(batch.n, self.depth)
        fill_unambiguous_means(
            data, ranking, indices, points, queries, self.ks, self.settings, neighbors, out, is_incomplete
        )
        return out, is_incomplete
