"""Rules for k nearest neighbors."""

from typing import Any

from sklearn import neighbors

from simkit.core.learner import Learner
from simkit.kernels.neighbors.unambiguous_voting import VotingSettings
from simkit.learners.unambiguous_neighbors import UnambiguousNeighbors
from simkit.translation.registry import UnsupportedModelError, register_rule


@register_rule(
    neighbors.KNeighborsClassifier,
    neighbors.KNeighborsRegressor,
    path="n_neighbors",
    free=["algorithm", "leaf_size", "n_jobs"],
    restricted={
        "weights": ["uniform", "distance", None],
        "metric": ["minkowski", "euclidean"],
        "p": [2, 2.0],
        "metric_params": [None],
    },
)
def translate_neighbors(model: Any, ks: tuple[int, ...]) -> Learner:
    if None in ks:
        raise UnsupportedModelError(f"{type(model).__name__}'s n_neighbors=None has no translation.")
    settings = VotingSettings(
        model.weights == "distance", model.algorithm == "brute", model.algorithm == "auto"
    )
    return UnambiguousNeighbors(ks, settings, isinstance(model, neighbors.KNeighborsClassifier))
