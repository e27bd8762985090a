"""Pass sample weights to a scikit-learn model, through its metadata routing."""

from typing import Any, NoReturn

import numpy as np
from sklearn import config_context
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from simkit.adapters.sklearn.cloning import format_model, list_nested_estimators
from simkit.exceptions import SettingError
from simkit.utils.representation import format_value
from simkit.utils.user_code import get_accepted_parameters

_ROUTING_CONFIG = {"enable_metadata_routing": True, "enable_metadata_auto_requests": True}


def call_with_weights(model: Any, method: str, X: Any, y: Any, sample_weight: np.ndarray | None) -> Any:
    """Call `method` of `model`, with the weights if it takes them. `model` may be modified."""
    if sample_weight is None:
        return getattr(model, method)(X, y)
    if _rejects_routing(model):
        with config_context(enable_metadata_routing=False):
            return getattr(model, method)(X, y, sample_weight=sample_weight)
    with config_context(**_ROUTING_CONFIG):
        _request_weights(model)
        if _takes_weights(model, method):
            return getattr(model, method)(X, y, sample_weight=sample_weight.copy())
        if hasattr(model, "predict"):
            _raise_unsupported(format_model(model))
        return getattr(model, method)(X, y)


def require_weight_support(model: Any) -> None:
    """Raise SettingError if a predictor, a sampler or a scorer in `model` would ignore the weights.

    Transformers receive the weights if they take them, as in scikit-learn. `model` may be modified.
    """
    with config_context(**_ROUTING_CONFIG):
        _request_weights(model)
        for item in list_nested_estimators(model):
            if not hasattr(item, "fit") or isinstance(item, type | Pipeline):  # its steps are listed too
                continue
            if hasattr(item, "fit_resample") or (
                hasattr(item, "predict") and not _takes_weights(item, "fit")
            ):
                _raise_unsupported(format_model(item))
            if scoring := _find_unweighted_scoring(item):
                _raise_unsupported(f"The scoring {format_value(scoring)} of {type(item).__name__}")


def _raise_unsupported(name: str) -> NoReturn:
    raise SettingError(f"{name} does not support sample_weight. Omit it, or replace that part.")


def _rejects_routing(model: Any) -> bool:
    return type(model).__name__ in ("AdaBoostClassifier", "AdaBoostRegressor")


def _request_weights(model: Any) -> None:
    """Request the weights for the estimators from other libraries. scikit-learn's own do so by default."""
    for item in list_nested_estimators(model):
        if isinstance(item, type) or type(item).__module__.startswith("sklearn."):
            continue
        for method in ("fit", "score"):
            requests = getattr(getattr(get_routing_for_object(item), method, None), "requests", {})
            if requests.get("sample_weight", False) is None:
                getattr(item, f"set_{method}_request")(sample_weight=True)


def _takes_weights(model: Any, method: str) -> bool:
    if not hasattr(model, "get_metadata_routing") or _rejects_routing(model):
        return has_fit_parameter(model, "sample_weight")
    try:
        return bool(get_routing_for_object(model).consumes(method, ["sample_weight"]))
    except NotImplementedError:  # it holds an estimator that rejects routing
        return False


def _find_unweighted_scoring(model: Any) -> Any:
    """Return an inner scoring of `model` that takes no weights, or None."""
    if not hasattr(model, "cv") or not hasattr(model, "scoring"):
        return None
    if model.scoring is None:
        score = getattr(getattr(model, "estimator", model), "score", None)
        names = get_accepted_parameters(score, ["sample_weight"]) if score else []
        return None if names else "score"
    scorings = model.scoring.values() if isinstance(model.scoring, dict) else model.scoring
    for scoring in [scorings] if isinstance(scorings, str) or callable(scorings) else scorings:
        if scoring != "warn" and not get_routing_for_object(get_scorer(scoring)).consumes(
            "score", ["sample_weight"]
        ):
            return scoring
    return None
