"""Rules for decision trees and random forests."""

from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn import ensemble, tree

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Fits, Learner, Request
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.learners.forest import Forest
from simkit.translation.registry import UnsupportedModelError, register_rule
from simkit.translation.translated_learner import mark_undefined_fits

_GROWTH_PARAMETERS = ["max_features", "max_depth", "min_samples_split", "min_samples_leaf"]
_RESTRICTED_PARAMETERS: dict[str, list[Any]] = {
    "criterion": ["squared_error", "gini", "entropy", "log_loss"],
    "splitter": ["best"],
    "oob_score": [False, True],
    "min_weight_fraction_leaf": [0, 0.0],
    "min_impurity_decrease": [0, 0.0],
    "ccp_alpha": [0, 0.0],
    "max_leaf_nodes": [None],
    "class_weight": [None],
    "monotonic_cst": [None],
    "categorical_features": [None],
}
# With fewer trees, the columns that one seed draws near the roots determine the model's risk.
_MIN_TREES_TO_IGNORE_SEED = 30
_MAX_FEATURE_MAGNITUDE = float(np.finfo(np.float32).max)  # scikit-learn refuses larger values.
# Below this sd(y) / |mean(y)|, cancellation in scikit-learn's impurities changes its trees.
_MIN_RELATIVE_TARGET_SPREAD = 1e-5
# Above this size of X, scikit-learn's fixed costs are negligible, and it is faster in two cases: on sparse
# input, and if the trees read fewer columns than the kernel ranks.
_MAX_SMALL_TABLE_SIZE = 2**19
_MIN_NONZERO_FRACTION = 0.015


@component
class TranslatedForest(Forest):
    """A `Forest` that rejects the seeds and data for which scikit-learn would differ or be faster."""

    has_seed: bool = False

    def check(self, batch: Batch, loss: Loss) -> None:
        if np.isnan(batch.column_squares).any():
            raise UnsupportedModelError("X has missing values, which the compiled trees do not support.")
        super().check(batch, loss)
        if self.has_seed and batch.is_user_data:
            raise UnsupportedModelError("An explicit random_state keeps scikit-learn's own trees.")
        feature_count = self.count_split_features(batch.p)
        if self.has_seed and feature_count < batch.p and self.tree_count < _MIN_TREES_TO_IGNORE_SEED:
            raise UnsupportedModelError(
                f"With max_features and fewer than {_MIN_TREES_TO_IGNORE_SEED} trees, an explicit "
                "random_state keeps scikit-learn's own trees."
            )
        if (X := batch.X[0]).size > _MAX_SMALL_TABLE_SIZE:
            if np.count_nonzero(X) < _MIN_NONZERO_FRACTION * X.size:
                raise UnsupportedModelError(
                    f"Under {_MIN_NONZERO_FRACTION:.1%} of X is nonzero, and scikit-learn has sparse trees."
                )
            if self.tree_count * feature_count * (self.max_depth or batch.n.bit_length()) < 2 * batch.p:
                raise UnsupportedModelError(
                    "The trees read too few columns to gain from ranking all of them."
                )

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        is_unsupported = _find_unsupported_datasets(batch)
        if request.new is not None:
            is_unsupported |= np.abs(request.new).max((1, 2), initial=0) > _MAX_FEATURE_MAGNITUDE
        is_undefined = np.broadcast_to(is_unsupported[:, None], splits.test.shape[:2])
        return mark_undefined_fits(super().fit(batch, splits, request), is_undefined)

    def predict_out_of_bag(self, batch: Batch) -> np.ndarray:
        """As in `Forest`, with NaN at every row of an unsupported dataset."""
        predictions = super().predict_out_of_bag(batch)
        predictions[_find_unsupported_datasets(batch)] = np.nan
        return predictions


def _find_unsupported_datasets(batch: Batch) -> np.ndarray:
    is_in_range = (batch.column_squares <= _MAX_FEATURE_MAGNITUDE**2).all(1)
    return ~is_in_range | (batch.y.std(1) < _MIN_RELATIVE_TARGET_SPREAD * np.abs(batch.y.mean(1)))


def _make_forest(model: Any, **options: Any) -> Learner:
    return TranslatedForest(
        "entropy" if model.criterion == "log_loss" else model.criterion,
        has_seed=model.random_state is not None,
        **{name: getattr(model, name) for name in _GROWTH_PARAMETERS},
        **options,
    )


@register_rule(
    tree.DecisionTreeRegressor,
    tree.DecisionTreeClassifier,
    free=[*_GROWTH_PARAMETERS, "random_state"],
    restricted=_RESTRICTED_PARAMETERS,
    accepts_sparse=True,
)
def translate_decision_tree(model: Any) -> Learner:
    return _make_forest(model, tree_count=1, bootstrap=False)


@register_rule(
    ensemble.RandomForestRegressor,
    ensemble.RandomForestClassifier,
    free=[
        *_GROWTH_PARAMETERS,
        "random_state",
        "n_estimators",
        "bootstrap",
        "max_samples",
        "n_jobs",
        "verbose",
        "warm_start",
    ],
    restricted=_RESTRICTED_PARAMETERS,
    accepts_sparse=True,
)
def translate_random_forest(model: Any) -> Learner:
    if not model.bootstrap and (model.max_samples is not None or model.oob_score):
        raise UnsupportedModelError(
            f"{type(model).__name__}'s max_samples and oob_score need bootstrap=True."
        )
    return _make_forest(
        model,
        tree_count=int(model.n_estimators),
        bootstrap=bool(model.bootstrap),
        max_samples=model.max_samples,
        thread_count=effective_n_jobs(model.n_jobs),
    )
