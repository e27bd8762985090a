"""Rules for models that select their own parameters by cross-validation."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn import linear_model, model_selection
from sklearn.base import clone, is_classifier

from simkit.adapters.sklearn.cloning import list_nested_estimators
from simkit.adapters.sklearn.learner import Path
from simkit.adapters.sklearn.parameter_validation import validate_parameters
from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Fits, Learner, Request
from simkit.core.splits import Splits
from simkit.estimators.tuning import Tuned
from simkit.learners.collection import LearnerCollection
from simkit.translation.registry import UnsupportedModelError, register_rule, translate_models
from simkit.translation.rules.least_squares import find_ill_conditioned_fits
from simkit.translation.search_criterion import LOSS_BY_SCORING, SearchCriterion
from simkit.translation.translated_learner import TranslatedLearner, mark_undefined_fits

_DEFAULT_FOLD_COUNT = 5


@register_rule(
    model_selection.GridSearchCV,
    free=[
        "estimator",
        "param_grid",
        "cv",
        "error_score",
        "n_jobs",
        "pre_dispatch",
        "return_train_score",
        "verbose",
    ],
    restricted={"refit": [True], "scoring": [None, *LOSS_BY_SCORING]},
)
def translate_grid_search(model: Any) -> Learner:
    try:
        grid = model_selection.ParameterGrid(model.param_grid)
        models = [clone(model.estimator).set_params(**clone(parameters, safe=False)) for parameters in grid]
    except (TypeError, ValueError) as error:
        raise UnsupportedModelError(f"GridSearchCV's param_grid is not valid: {error}") from error
    if {is_classifier(candidate) for candidate in models} != {is_classifier(model)}:
        raise UnsupportedModelError("GridSearchCV's candidates must all have the task of its estimator.")
    scoring = model.scoring or ("accuracy" if is_classifier(model) else "r2")
    return _make_search(models, _make_splitter(model), scoring)


@register_rule(
    linear_model.RidgeCV,
    free=["alphas", "cv", "gcv_mode"],
    accepts_sparse=lambda model, is_scaled: model.cv is None,  # which keeps its direct solver
    restricted={
        "fit_intercept": [True],
        "alpha_per_target": [False],
        "store_cv_results": [False],
        "scoring": [
            None,
            *(name for name, loss in LOSS_BY_SCORING.items() if loss in ("squared", "absolute")),
        ],
    },
)
def translate_ridge_cv(model: Any) -> Learner:
    models = [linear_model.Ridge(alpha) for alpha in np.ravel(model.alphas).tolist()]
    if not models:
        raise UnsupportedModelError("RidgeCV's alphas is empty.")
    if model.cv is not None:
        return _make_search(models, _make_splitter(model), model.scoring or "r2")
    # Leave-one-out predictions are scored together, and these scorings then rank as the mean loss does.
    is_absolute = model.scoring == "neg_mean_absolute_error"
    search = _make_search(models, None, model.scoring if is_absolute else "neg_mean_squared_error")
    return _EigenRidgeSearch(search.learner, search.by, min_alpha=float(np.min(model.alphas)))


@component
class _EigenRidgeSearch(Tuned):
    """Undefined where scikit-learn's eigendecomposition is inaccurate, as for columns of unequal scales."""

    min_alpha: float = 0.0

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        is_undefined = find_ill_conditioned_fits(batch, splits, self.min_alpha, normalize=False)
        return mark_undefined_fits(super().fit(batch, splits, request), is_undefined)


def _make_splitter(model: Any) -> Any:
    cv = _DEFAULT_FOLD_COUNT if model.cv is None else model.cv
    if isinstance(cv, Integral):
        return (model_selection.StratifiedKFold if is_classifier(model) else model_selection.KFold)(int(cv))
    if not hasattr(cv, "split"):
        raise UnsupportedModelError(f"{type(model).__name__}'s cv must be a number of folds or a splitter.")
    return cv


def _make_search(models: list[Any], splitter: Any, scoring: str) -> Tuned:
    """Translate the candidates as a learner of their own, so that single inner fits can be refitted."""
    for model in models:
        for nested_model in list_nested_estimators(model):
            validate_parameters(nested_model)
    general = LearnerCollection({index: Path(model) for index, model in enumerate(models)})
    return Tuned(
        TranslatedLearner(general, models, translate_models(models)), SearchCriterion(splitter, scoring)
    )
