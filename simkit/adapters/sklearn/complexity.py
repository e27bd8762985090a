"""Order the values of a scikit-learn parameter from the simplest model to the most complex."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from simkit.core.learner import Candidates

type _Direction = Literal["smaller", "larger"]

_LARGER_IS_SIMPLER = """
    alpha ccp_alpha dropout l2_leaf_reg l2_regularization lambda_l1 lambda_l2 min_child_samples
    min_child_weight min_data_in_leaf min_df min_frequency min_impurity_decrease min_samples_leaf
    min_samples_split min_split_gain min_split_loss min_weight_fraction_leaf n_neighbors radius reg_alpha
    reg_lambda reg_param shrink_threshold shrinkage var_smoothing weight_decay
"""
_SMALLER_IS_SIMPLER = """
    C degree depth hidden_layer_sizes learning_rate max_bins max_categories max_depth max_features max_iter
    max_leaf_nodes max_leaves n_bins n_clusters n_components n_estimators n_features_to_select n_knots
    n_nonzero_coefs num_leaves
"""
_DIRECTION_BY_NAME: dict[str, _Direction] = {
    **dict.fromkeys(_LARGER_IS_SIMPLER.split(), "larger"),
    **dict.fromkeys(_SMALLER_IS_SIMPLER.split(), "smaller"),
}
# Names whose meaning depends on the estimator, by the prefix of its module.
_DIRECTION_BY_NAME_AND_MODULE: dict[str, dict[str, _Direction | None]] = {
    "alpha": {
        "sklearn.feature_selection": "smaller",  # a significance level
        "sklearn.ensemble": None,  # a quantile
        "sklearn.semi_supervised": None,
        "lightgbm": None,
    },
    "epsilon": {"sklearn.svm": "larger"},
    "gamma": {"sklearn": "smaller", "xgboost": "larger"},
    "k": {"sklearn.feature_selection": "smaller"},
    "percentile": {"sklearn.feature_selection": "smaller"},
    "smooth": {"sklearn.preprocessing": "larger"},
    "threshold": {"sklearn.feature_selection": "larger"},
}


def make_candidates(estimator: Any, name: str, values: tuple[Any, ...]) -> Candidates:
    """Make the path of the parameter `name` of `estimator`. Values other than numbers keep their order."""
    if not all(isinstance(value, int | float | np.number) for value in values):
        return Candidates(tuple({name: value} for value in values), tuple((i,) for i in range(len(values))))
    direction = _find_simpler_direction(estimator, name)
    candidates = Candidates.along(name, values, simpler=direction or "smaller")
    return candidates if direction or len(values) == 1 else replace(candidates, unordered=(name,))


def _find_simpler_direction(estimator: Any, name: str) -> _Direction | None:
    """Return which values of the parameter give the simpler model, or None if that is unknown."""
    owner_name, _, name = name.rpartition("__")
    owner = estimator.get_params()[owner_name] if owner_name else estimator
    for prefix, direction in _DIRECTION_BY_NAME_AND_MODULE.get(name, {}).items():
        if type(owner).__module__.startswith(prefix):
            return direction
    return _DIRECTION_BY_NAME.get(name)
