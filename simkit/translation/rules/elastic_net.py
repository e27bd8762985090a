"""Rules for the lasso and the elastic net."""

from typing import Any

from sklearn import linear_model

from simkit.core.learner import Learner
from simkit.kernels.subset_selection.coordinate_descent import DescentSettings
from simkit.learners.linear.elastic_net import ElasticNet
from simkit.translation.registry import UnsupportedModelError, register_rule


@register_rule(
    linear_model.Lasso,
    linear_model.ElasticNet,
    path="alpha",
    # Every fit is of a clone, so warm_start has no effect.
    free=["l1_ratio", "tol", "max_iter", "positive", "copy_X", "random_state", "warm_start"],
    restricted={"fit_intercept": [True], "precompute": [False], "selection": ["cyclic"]},
    accepts_sparse=True,
)
def translate_elastic_net(model: Any, alphas: tuple[float, ...]) -> Learner:
    name = type(model).__name__
    if min(alphas) == 0 or model.l1_ratio == 0:
        raise UnsupportedModelError(
            f"{name} has no translation without an L1 penalty (alpha or l1_ratio is 0)."
        )
    if model.max_iter is None:
        raise UnsupportedModelError(f"{name}'s max_iter=None has no translation.")
    settings = DescentSettings(
        float(model.l1_ratio), float(model.tol), int(model.max_iter), bool(model.positive)
    )
    return ElasticNet(alphas, settings)
