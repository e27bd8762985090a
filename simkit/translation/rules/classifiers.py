"""Rules for the linear classifiers and naive Bayes."""

from typing import Any

from sklearn import discriminant_analysis, linear_model, naive_bayes

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Fits, Learner, Request
from simkit.core.splits import Splits
from simkit.kernels.logistic.lbfgs import LbfgsSettings
from simkit.learners.linear.classifiers import IndicatorRegression, LbfgsLogistic, LinearDiscriminant
from simkit.learners.naive_bayes import NaiveBayes
from simkit.translation.registry import UnsupportedModelError, group_indices, register_rule
from simkit.translation.reordering import concatenate_candidates
from simkit.translation.rules.least_squares import translate_ridge
from simkit.translation.translated_learner import count_training_classes, mark_undefined_fits

# L-BFGS amplifies rounding error. On random problems, two implementations took the same steps for this many
# iterations. After that they agreed to `tol` only, and one needed up to 1.6 times as many as the other.
_MAX_REPRODUCIBLE_ITERATIONS, _ITERATION_SAFETY_FACTOR = 60, 3


@register_rule(
    linear_model.LogisticRegression,
    takes_list=True,
    free=["alpha", "C", "tol", "max_iter", "fit_intercept", "random_state", "warm_start"],
    restricted={
        "solver": ["auto", "lbfgs"],
        "l1_ratio": [0, 0.0],
        "class_weight": [None],
        "verbose": [0, False],
        "dual": ["deprecated"],
        "intercept_scaling": ["deprecated"],
    },
    accepts_sparse=True,
)
def translate_logistic(models: list[Any]) -> Learner:
    """Give models that differ only in their penalty, which is either `alpha` or `C`, one learner."""
    settings = [_make_lbfgs_settings(model) for model in models]
    groups = group_indices(len(models), settings.__getitem__)
    learners = [
        LbfgsLogistic(tuple(_get_penalty(models[i]) for i in group), settings[group[0]]) for group in groups
    ]
    order = [index for group in groups for index in group]
    return concatenate_candidates(learners, [order.index(index) for index in range(len(models))])


def _get_penalty(model: Any) -> float:
    if model.C == "deprecated":
        return float(model.alpha)
    if model.alpha != 1:
        raise UnsupportedModelError("LogisticRegression has both alpha and C.")
    return 1 / float(model.C)


def _make_lbfgs_settings(model: Any) -> LbfgsSettings:
    """Limit the iterations so that scikit-learn, too, converges wherever the kernel does."""
    max_iterations = max(
        min(model.max_iter - 1, _MAX_REPRODUCIBLE_ITERATIONS), model.max_iter // _ITERATION_SAFETY_FACTOR
    )
    return LbfgsSettings(float(model.tol), bool(model.fit_intercept), int(max_iterations))


@component
class _RidgeClassifier(IndicatorRegression):
    """NaN for a fit to one class, whose scores must tie exactly."""

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        fits = super().fit(batch, splits, request)
        if request.needs == "label":
            return fits
        return mark_undefined_fits(fits, ~count_training_classes(batch, splits).all(2))


@register_rule(
    linear_model.RidgeClassifier,
    path="alpha",
    free=["copy_X", "max_iter", "tol", "random_state"],
    restricted={
        "fit_intercept": [True],
        "positive": [False],
        "class_weight": [None],
        "solver": ["auto", "cholesky", "svd"],
    },
)
def translate_ridge_classifier(model: Any, alphas: tuple[float, ...]) -> Learner:
    return _RidgeClassifier(translate_ridge(model, alphas))


@register_rule(
    discriminant_analysis.LinearDiscriminantAnalysis,
    free=["store_covariance"],
    restricted={
        "solver": ["svd"],
        "tol": [1e-4],
        **{name: [None] for name in ("shrinkage", "priors", "n_components", "covariance_estimator")},
    },
)
def translate_linear_discriminant(model: Any) -> Learner:
    return LinearDiscriminant()


@register_rule(naive_bayes.GaussianNB, free=["var_smoothing"], restricted={"priors": [None]})
def translate_naive_bayes(model: Any) -> Learner:
    return NaiveBayes(float(model.var_smoothing))
