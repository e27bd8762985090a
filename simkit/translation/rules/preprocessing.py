"""Rules for transformers."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn import decomposition, feature_selection, impute, preprocessing

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.core.transformer import Transformer
from simkit.exceptions import SettingError
from simkit.learners.preprocessing.column_map import Chain
from simkit.learners.preprocessing.encoding import OneHot
from simkit.learners.preprocessing.imputation import Impute
from simkit.learners.preprocessing.polynomial_features import PolynomialFeatures
from simkit.learners.preprocessing.principal_components import PrincipalComponents, Projection
from simkit.learners.preprocessing.scaling import ScaleToRange, Standardize
from simkit.learners.preprocessing.selection import SelectByFTest, SelectByVariance
from simkit.translation.registry import UnsupportedModelError, register_rule


@register_rule(preprocessing.StandardScaler, free=["with_mean", "with_std", "copy"])
def translate_standard_scaler(model: Any) -> Transformer:
    return Standardize(model.with_mean, model.with_std)


@register_rule(preprocessing.MinMaxScaler, free=["feature_range", "copy"], restricted={"clip": [False]})
def translate_min_max_scaler(model: Any) -> Transformer:
    if not model.feature_range[0] < model.feature_range[1]:
        raise UnsupportedModelError("MinMaxScaler's feature_range is empty.")
    return ScaleToRange(*model.feature_range)


@register_rule(
    impute.SimpleImputer,
    free=["fill_value", "keep_empty_features", "add_indicator", "copy"],
    restricted={"strategy": ["mean", "median", "most_frequent", "constant"], "missing_values": [np.nan]},
)
def translate_simple_imputer(model: Any) -> Transformer:
    value = model.fill_value if model.strategy == "constant" else None
    if not (value is None or isinstance(value, str) or (np.isreal(value) and np.isfinite(value))):
        raise UnsupportedModelError(f"SimpleImputer's fill_value={value!r} has no translation.")
    return Impute(model.strategy, value, not model.keep_empty_features, model.add_indicator)


@register_rule(
    preprocessing.OneHotEncoder,
    free=["sparse_output", "feature_name_combiner"],
    restricted={
        "categories": ["auto"],
        "drop": [None, "first", "if_binary"],
        "dtype": [np.float64, float],
        "handle_unknown": ["error", "ignore", "infrequent_if_exist", "warn"],
        "max_categories": [None],
        "min_frequency": [None],
    },
)
def translate_one_hot_encoder(model: Any) -> Transformer:
    return OneHot(drop=model.drop, reject_unknown=model.handle_unknown == "error")


@register_rule(preprocessing.PolynomialFeatures, free=["degree", "interaction_only", "include_bias", "order"])
def translate_polynomial_features(model: Any) -> Transformer:
    if not isinstance(model.degree, Integral) or model.degree < 1:
        raise UnsupportedModelError(f"PolynomialFeatures's degree={model.degree} has no translation.")
    return PolynomialFeatures(int(model.degree), bool(model.interaction_only), bool(model.include_bias))


@register_rule(
    feature_selection.SelectKBest,
    free=["k", "score_func"],
)
def translate_select_k_best(model: Any) -> Transformer:
    if model.score_func not in (feature_selection.f_classif, feature_selection.f_regression):
        raise UnsupportedModelError("SelectKBest's score_func must be f_classif or f_regression.")
    if model.k == 0:
        raise UnsupportedModelError("SelectKBest's k=0 has no translation.")
    return (
        Chain()
        if model.k == "all"
        else SelectByFTest(model.k, model.score_func is feature_selection.f_classif)
    )


@register_rule(feature_selection.VarianceThreshold, free=["threshold"])
def translate_variance_threshold(model: Any) -> Transformer:
    return SelectByVariance(model.threshold)


@register_rule(
    decomposition.PCA,
    free=[
        "n_components",
        "whiten",
        "copy",
        # These apply to solvers that are not translated.
        "tol",
        "iterated_power",
        "n_oversamples",
        "power_iteration_normalizer",
        "random_state",
    ],
    restricted={"svd_solver": ["auto", "full", "covariance_eigh"]},
)
def translate_pca(model: Any) -> Transformer:
    if model.n_components in ("mle", 0):
        raise UnsupportedModelError(f"PCA's n_components={model.n_components!r} has no translation.")
    count = int(model.n_components) if isinstance(model.n_components, Integral) else model.n_components
    return (_AutomaticPCA if model.svd_solver == "auto" else PrincipalComponents)(count, model.whiten)


@component
class _AutomaticPCA(PrincipalComponents):
    """Undefined for the shapes at which `svd_solver="auto"` selects the approximate, randomized solver."""

    def _is_randomized(self, row_counts: Any, p: int) -> Any:
        is_tall, is_small = (p <= 1000) & (row_counts >= 10 * p), np.maximum(row_counts, p) <= 500
        count = self.count if isinstance(self.count, int) else np.inf
        return ~(is_tall | is_small) & (count < 0.8 * np.minimum(row_counts, p))

    def check(self, batch: Batch) -> None:
        if self._is_randomized(batch.n, batch.p):
            raise SettingError(f"PCA uses its randomized solver for {batch.n} rows and {batch.p} columns.")

    def fit(self, batch: Batch, splits: Splits, new: np.ndarray | None = None) -> Projection:
        fitted = super().fit(batch, splits, new)
        fitted.column_counts[self._is_randomized(splits.train_sizes(batch.n), batch.p)] = 0
        return fitted
