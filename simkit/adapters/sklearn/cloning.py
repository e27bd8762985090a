"""Copy a scikit-learn model for one fit, and set its seeds and its inner splits."""

import inspect
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit, check_cv
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from simkit.adapters.base import RowSubset
from simkit.adapters.sklearn.ridge_cv import leave_units_out, uses_ridge_leave_one_out
from simkit.adapters.sklearn.splitters import split_rows
from simkit.exceptions import SettingError
from simkit.utils.representation import format_value
from simkit.utils.user_code import get_accepted_parameters

_MAX_MODEL_REPR_LENGTH = 160
# Meta-estimators that fit their inner estimator to a subset of the rows.
_RESAMPLING_CLASS_NAMES = ("BaggingClassifier", "BaggingRegressor", "OneVsOneClassifier", "RANSACRegressor")
_SEED_NAMES = ("random_state", "seed")


def format_model(model: Any) -> str:
    """Format `model` as its constructor call, without the arguments if that is too long."""
    if isinstance(model, Pipeline):
        return f"make_pipeline({', '.join(format_model(step) for _, step in model.steps)})"
    text = format_value(model)
    return text if len(text) <= _MAX_MODEL_REPR_LENGTH else f"{type(model).__name__}(...)"


def get_parameters(model: Any, deep: bool = True) -> dict[str, Any]:
    """Return the parameters of `model`; none if it is not an estimator with `get_params`."""
    if not hasattr(model, "get_params") or isinstance(model, type):
        return {}
    return model.get_params() if deep else {k: v for k, v in model.get_params().items() if "__" not in k}


def list_nested_estimators(model: Any) -> list[Any]:
    """List `model`, its distinct deep parameters, and then the estimators in containers such as a grid.

    The order sets each estimator's seed, so changing it changes results.
    """
    nested = {id(value): value for value in [model, *get_parameters(model).values()]}
    for value in list(nested.values()):
        for container, key in _iter_container_entries(value):
            item = container[key]
            if id(item) not in nested and (hasattr(item, "fit") or hasattr(item, "n_splits")):
                nested |= {id(inner): inner for inner in list_nested_estimators(item)}
    return list(nested.values())


def _iter_container_entries(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the container and the key of each item in nested dicts, lists and tuples."""
    if isinstance(value, dict | list | tuple):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _iter_container_entries(value[key])


def has_inner_cv(model: Any) -> bool:
    """Return whether `model` makes its own splits. `cv="prefit"` and a list of splits do not count."""
    return not isinstance(model, type) and not isinstance(getattr(model, "cv", ""), str | list)


def _find_resampled_cv_models(nested_models: list[Any]) -> list[Any]:
    """Find the models that cross-validate a resample of the rows, whose groups and times are unknown."""
    inner_models = []
    for outer in nested_models:
        if has_inner_cv(outer) or type(outer).__name__ in _RESAMPLING_CLASS_NAMES:
            inner_models += list_nested_estimators(outer)[1:]
        elif isinstance(outer, Pipeline):
            is_resampled = False
            for _, step in outer.steps:
                inner_models += list_nested_estimators(step) if is_resampled else []
                is_resampled |= hasattr(step, "fit_resample")
    return list(filter(has_inner_cv, inner_models))


class _SeededFunction:
    """A function parameter, such as `mutual_info_classif`, whose seed is set like that of an estimator."""

    def __init__(self, function: Callable[..., Any], seed_name: str) -> None:
        self.function, self.seed_name, self.random_state = function, seed_name, None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **{self.seed_name: self.random_state} | kwargs)


def _wrap_unseeded_functions(nested_models: list[Any]) -> list[_SeededFunction]:
    """Replace, in place, each function among the parameters whose seed defaults to None."""
    wrappers = []
    for model in nested_models:
        parameters = get_parameters(model, deep=False)
        attributes = [(vars(model), name) for name in parameters if name in vars(model)]
        entries = [entry for value in parameters.values() for entry in _iter_container_entries(value)]
        for container, key in attributes + entries:
            function = container[key]
            is_function = inspect.isfunction(getattr(function, "func", function))  # or a partial of one
            if not is_function or isinstance(container, tuple):
                continue
            for name in get_accepted_parameters(function, _SEED_NAMES)[:1]:
                if inspect.signature(function).parameters[name].default is None:
                    container[key] = _SeededFunction(function, name)
                    wrappers.append(container[key])
    return wrappers


class ModelTemplate:
    """An unfitted model that is deep-copied for each fit, which is faster than `clone` and `set_params`."""

    def __init__(self, model: Any) -> None:
        self.model = deepcopy(model)
        nested_models = list_nested_estimators(self.model)
        seedable = [item for item in nested_models if not isinstance(item, type)]
        seedable += _wrap_unseeded_functions(nested_models)
        self._unset_seeds = [
            (item, name) for name in _SEED_NAMES for item in seedable if getattr(item, name, 0) is None
        ]
        self._cv_models = list(filter(has_inner_cv, nested_models))
        self._resampled_cv_models = _find_resampled_cv_models(nested_models)

    @property
    def seed_count(self) -> int:
        return len(self._unset_seeds)

    def prepare_fit(self, training_set: RowSubset, y: np.ndarray, is_classifier: bool) -> Any:
        """Return a seeded copy whose inner splits respect the groups and the time of `training_set`."""
        # One deepcopy call, so that the lists refer to objects inside the copied model.
        model, unset_seeds, cv_models = deepcopy((self.model, self._unset_seeds, self._cv_models))
        for offset, (item, name) in enumerate(unset_seeds):
            setattr(item, name, (training_set.key + offset) % 2**32)
        for cv_model in self._resampled_cv_models:
            if _needs_explicit_splits(cv_model, training_set):
                raise SettingError(
                    "Inner splits must respect groups, repeated rows and time, but "
                    f"{format_model(cv_model)} is inside a model that splits the rows first, or after a "
                    "sampler. Do the search with Tuned(Path(...))."
                )
        for offset, cv_model in enumerate(cv_models, len(unset_seeds)):
            if not _needs_explicit_splits(cv_model, training_set):
                _seed_target_encoder(cv_model, y, is_classifier, (training_set.key + offset) % 2**32)
            elif training_set.units is not None and uses_ridge_leave_one_out(cv_model):
                leave_units_out(cv_model, training_set.units)
            else:
                splitter = check_cv(cv_model.cv, y, classifier=is_classifier)
                X = training_set.decode_features()
                cv_model.cv = split_rows(splitter, X, y, training_set.units, training_set.time)
        return model


def _needs_explicit_splits(cv_model: Any, training_set: RowSubset) -> bool:
    has_time = training_set.batch.time is not None
    return training_set.units is not None or (has_time and isinstance(cv_model.cv, TimeSeriesSplit))


def _seed_target_encoder(model: Any, y: np.ndarray, is_classifier: bool, seed: int) -> None:
    """Give a TargetEncoder explicit folds: it shuffles an integer `cv`, and has no seed for that."""
    if not isinstance(model, TargetEncoder) or not isinstance(model.cv, int):
        return
    if getattr(model, "shuffle", True) and getattr(model, "random_state", "deprecated") == "deprecated":
        stratify = is_classifier and model.target_type != "continuous"
        model.cv = check_cv(model.cv, y, classifier=stratify, shuffle=True, random_state=seed)
