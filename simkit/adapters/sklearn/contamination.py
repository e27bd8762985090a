"""Make a model's data-driven choices on all rows, and freeze them, as `Contaminated` requires."""

from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from simkit.adapters.base import RowSubset
from simkit.adapters.sklearn.cloning import ModelTemplate, format_model, list_nested_estimators
from simkit.adapters.sklearn.sample_weight import call_with_weights
from simkit.adapters.sklearn.steps import fit_transformers
from simkit.exceptions import SettingError

# For models such as LassoCV: the parameter that holds a grid, and the attribute with the selected value.
_SELECTED_ATTRIBUTE_BY_GRID = {"alphas": "alpha_", "l1_ratio": "l1_ratio_", "l1_ratios": "l1_ratio_"}
# Libraries whose estimators are known to select or tune only where `_makes_choices` says so.
_KNOWN_LIBRARIES = ("sklearn", "xgboost", "lightgbm")
_HIST_BOOSTING = ensemble.HistGradientBoostingClassifier | ensemble.HistGradientBoostingRegressor
_BOOSTING = ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor
_GAUSSIAN_PROCESS = GaussianProcessClassifier | GaussianProcessRegressor
_TUNED_WITHOUT_CV = linear_model.LassoLarsIC | linear_model.BayesianRidge | linear_model.ARDRegression


@dataclass(frozen=True, eq=False)
class PrefittedModel:
    """The unfitted `template` of a model's remaining part, after `transformers` gave it `X` and `y`."""

    template: ModelTemplate
    X: Any
    y: np.ndarray
    transformers: list[Any] = field(default_factory=list)


def prefit_choices(state: PrefittedModel, dataset: RowSubset, is_classifier: bool) -> PrefittedModel:
    """Fit every transformer, sampler and search in `state.template` to all rows of `dataset`."""
    unfitted, X, y = clone(state.template.model, safe=False), state.X, state.y
    if not _makes_choices(unfitted, len(y)):
        _require_no_nested_choices(unfitted, len(y))
        return state
    model, weights = state.template.prepare_fit(dataset, y, is_classifier), dataset.sample_weight
    transformers = list(state.transformers)
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            if hasattr(step, "fit_resample"):
                X, y = step.fit_resample(X, y)
            else:
                fitted_steps, X = fit_transformers([step], X, y, weights)
                transformers += fitted_steps
        remainder = unfitted[-1]
    elif _is_search(model):
        call_with_weights(model, "fit", X, y, weights)
        remainder = unfitted.estimator.set_params(**clone(model.best_params_, safe=False))
    elif isinstance(model, RFE):
        call_with_weights(model, "fit", X, y, weights)
        remainder, X, transformers = unfitted.estimator, model.transform(X), [*transformers, model]
    else:
        _require_no_nested_choices(unfitted, len(y))
        call_with_weights(model, "fit", X, y, weights)
        return replace(state, template=ModelTemplate(_freeze_parameters(unfitted, model, X, y)))
    return prefit_choices(
        PrefittedModel(ModelTemplate(remainder), X, y, transformers), dataset, is_classifier
    )


def require_known_choices(model: Any) -> None:
    """Raise SettingError if `model` has nothing to freeze, but has a part that might select or tune."""
    while isinstance(model, Pipeline) and len(model) == 1:
        model = model[0]
    if _makes_choices(model, 0):
        return
    for item in list_nested_estimators(model):
        if hasattr(item, "fit") and str(item.fit.__module__).partition(".")[0] not in _KNOWN_LIBRARIES:
            raise SettingError(
                f"Contaminated cannot reach any selection or tuning inside {type(item).__name__}.fit, so "
                "it would return the uncontaminated estimate. Put those steps in a pipeline or a search."
            )


def _is_search(model: Any) -> bool:
    is_threshold_search = isinstance(model, TunedThresholdClassifierCV)
    return all(hasattr(model, name) for name in ("cv", "refit", "estimator")) and not is_threshold_search


def _makes_choices(model: Any, row_count: int) -> bool:
    """Return whether `model` itself preprocesses, selects features or tunes a parameter in `fit`."""
    if isinstance(model, type | FrozenEstimator) or not hasattr(model, "fit"):
        return False
    if isinstance(model, _HIST_BOOSTING) and model.early_stopping == "auto":
        return row_count > 10_000  # scikit-learn's rule
    if isinstance(model, _BOOSTING):
        return model.n_iter_no_change is not None
    if isinstance(model, _GAUSSIAN_PROCESS):
        return model.optimizer is not None
    if isinstance(model, TransformedTargetRegressor):
        return model.transformer is not None
    return (
        isinstance(model, Pipeline | RFE | _TUNED_WITHOUT_CV)
        or hasattr(model, "cv")
        or hasattr(model, "fit_resample")
        or bool(getattr(model, "early_stopping", False))
    )


def _require_no_nested_choices(model: Any, row_count: int) -> None:
    for inner in list_nested_estimators(model)[1:]:
        if _makes_choices(inner, row_count):
            raise SettingError(
                f"Contaminated cannot reach {format_model(inner)} inside {type(model).__name__}. "
                "Make the pipeline or the search the outer model."
            )


def _freeze_parameters(unfitted: Any, fitted: Any, X: Any, y: np.ndarray) -> Any:
    """Return an unfitted model that has the parameters that `fitted` selected, and selects nothing."""
    match fitted:
        case linear_model.LassoLarsCV() | linear_model.LassoLarsIC():
            return _convert_model(unfitted, linear_model.LassoLars(alpha=fitted.alpha_))
        case linear_model.LarsCV():  # Lars has no penalty, so the number of steps stands in for it
            return _convert_model(unfitted, linear_model.Lars(n_nonzero_coefs=max(1, len(fitted.active_))))
        case linear_model.OrthogonalMatchingPursuitCV():
            pursuit = linear_model.OrthogonalMatchingPursuit(n_nonzero_coefs=fitted.n_nonzero_coefs_)
            return _convert_model(unfitted, pursuit)
        case linear_model.BayesianRidge():
            return linear_model.Ridge(fitted.lambda_ / fitted.alpha_, fit_intercept=fitted.fit_intercept)
        case TunedThresholdClassifierCV():
            return _freeze_threshold(unfitted, fitted, X, y)
        case _ if isinstance(fitted, _HIST_BOOSTING):
            return unfitted.set_params(early_stopping=False, max_iter=fitted.n_iter_)
        case _ if isinstance(fitted, _BOOSTING):
            return unfitted.set_params(n_iter_no_change=None, n_estimators=fitted.n_estimators_)
        case _ if isinstance(fitted, _GAUSSIAN_PROCESS) and getattr(fitted, "n_classes_", 2) == 2:
            return unfitted.set_params(kernel=fitted.kernel_, optimizer=None)
    grids = {
        grid_name: np.ravel(getattr(fitted, selected_name))[:1]
        for grid_name, selected_name in _SELECTED_ATTRIBUTE_BY_GRID.items()
        if hasattr(unfitted, grid_name) and hasattr(fitted, selected_name)
    }
    if not grids or not hasattr(fitted, "cv"):
        _raise_cannot_freeze(unfitted)
    if hasattr(unfitted, "Cs"):  # the deprecated alternative to alphas
        unfitted.Cs = linear_model.LogisticRegressionCV().Cs
    return unfitted.set_params(**grids)


def _convert_model(source: Any, target: Any) -> Any:
    """Return `target`, with the values of `source` for the parameters that both have."""
    parameters = source.get_params()
    return target.set_params(**{name: parameters[name] for name in target.get_params() if name in parameters})


def _freeze_threshold(unfitted: Any, fitted: Any, X: Any, y: np.ndarray) -> Any:
    # The positive class is private to the scorer, so find the one that reproduces the predictions.
    for label in fitted.classes_[::-1].tolist():
        options = {"threshold": fitted.best_threshold_, "pos_label": label}
        options["response_method"] = fitted.response_method
        frozen = FixedThresholdClassifier(FrozenEstimator(fitted.estimator_), **options).fit(X, y)
        if np.array_equal(frozen.predict(X), fitted.predict(X)):
            return FixedThresholdClassifier(unfitted.estimator, **options)
    _raise_cannot_freeze(unfitted)


def _raise_cannot_freeze(model: Any) -> NoReturn:
    raise SettingError(
        f"Contaminated cannot freeze what {format_model(model)} selects or tunes inside its fit. Express "
        "that step as a pipeline, GridSearchCV or Tuned."
    )
