"""The equivalent of scikit-learn's `KNeighborsClassifier` and `KNeighborsRegressor`."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Fits, Learner, Request, Traits
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.kernels.neighbors.unambiguous_voting import VotingSettings
from simkit.solvers.class_predictions import convert_to_labels
from simkit.solvers.neighbors import predict_neighbor_means
from simkit.solvers.unambiguous_neighbors import UnambiguousVoting

_MAX_LARGE_SEARCH_COLUMNS, _MAX_SEARCH_OPERATIONS = 40, 3e8  # above both, matrix products are faster
_WEIGHTED_TIE_TOLERANCE = 1e-8  # equal counts tie exactly, and then both libraries predict the first class


@component
class UnambiguousNeighbors(Learner):
    """The mean over the k nearest rows in Euclidean distance, or NaN where tie-breaking decides it."""

    k: tuple[int, ...]
    settings: VotingSettings
    is_classifier: bool

    @property
    def traits(self) -> Traits:
        if self.is_classifier:
            return Traits("classification", probabilities=True, multiclass=True)
        return Traits("regression")

    @property
    def candidates(self) -> Candidates:
        return Candidates.along("k", self.k, simpler="larger")

    def check(self, batch: Batch, loss: Loss) -> None:
        super().check(batch, loss)
        if batch.p > _MAX_LARGE_SEARCH_COLUMNS and batch.n**2 * batch.p > _MAX_SEARCH_OPERATIONS:
            raise SettingError(f"scikit-learn's search is faster on {batch.n} rows of {batch.p} columns.")

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        voting = UnambiguousVoting(np.array(self.k, np.int64), self.settings)
        tolerance = _WEIGHTED_TIE_TOLERANCE if self.settings.is_weighted else 0.0

        def predict_points(new: np.ndarray | None) -> np.ndarray:
            means = predict_neighbor_means(batch, splits, voting, new)
            is_label = self.is_classifier and request.needs == "label"
            if batch.n_classes > 2:
                return convert_to_labels(means, tolerance) if is_label else means
            means = means[..., 0]
            return np.where(abs(means - 0.5) >= tolerance, means > 0.5, np.nan) if is_label else means

        return Fits(predict_points(None), None if request.new is None else predict_points(request.new))
