"""Detect a model that was fitted before it was passed, and so may have seen the test rows.

`clone` resets a scikit-learn estimator, but not a `FrozenEstimator` or an object without `get_params`.
"""

import dis
import inspect
import warnings
from copy import deepcopy
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from simkit.adapters.base import RowSubset
from simkit.exceptions import SettingError
from simkit.utils.global_random_state import restore_global_generators, seed_global_generators


def require_unfitted(model: Any, dataset: RowSubset, y: np.ndarray) -> None:
    """Raise SettingError if the cloned `model` keeps the result of an earlier fit."""
    fitted = _find_fitted_object(model, set())
    if fitted is None and not hasattr(model, "get_params") and _keeps_earlier_fit(model, dataset, y):
        fitted = model
    if fitted is not None:
        raise SettingError(
            f"The {type(fitted).__name__} in the learner is already fitted. If it saw these rows, the "
            "estimate would be too low. Pass an unfitted model. If it was fitted to other data, apply it "
            "to X beforehand."
        )


def _find_fitted_object(value: Any, visited: set[int]) -> Any:
    """Search `value` for an object with a fitted attribute, whose name ends in "_" by convention."""
    if id(value) in visited:
        return None
    visited.add(id(value))
    if isinstance(value, dict | list | tuple):
        children = value.values() if isinstance(value, dict) else value
    elif hasattr(value, "fit") and hasattr(value, "__dict__") and not isinstance(value, type):
        names = [name for name, attribute in vars(value).items() if name[-1] == "_" and _has_data(attribute)]
        if not all(_is_setting(type(value), name) for name in names):
            return value
        children = vars(value).values()
    else:
        return None
    matches = (_find_fitted_object(child, visited) for child in children)
    return next((match for match in matches if match is not None), None)


def _is_setting(model_type: type, name: str) -> bool:
    """Return whether the attribute `name`, such as `lambda_`, is a parameter or set only by `__init__`."""
    setter_names = {
        method_name
        for method_name, method in inspect.getmembers_static(model_type, inspect.isfunction)
        for instruction in dis.get_instructions(inspect.unwrap(method))
        if (instruction.opname, instruction.argval) == ("STORE_ATTR", name)
    }
    return setter_names == {"__init__"} or name in inspect.signature(model_type).parameters


def _has_data(attribute: Any) -> bool:
    """Return whether `attribute` is more than a placeholder that a constructor might set."""
    if isinstance(attribute, np.ndarray):
        return attribute.dtype.kind not in "biuf" or bool(attribute.any())
    return (
        isinstance(attribute, float | list | dict) and bool(attribute) and attribute not in (np.inf, -np.inf)
    )


def _keeps_earlier_fit(model: Any, dataset: RowSubset, y: np.ndarray) -> bool:
    """Return whether `model` predicts before it is fitted, and its `fit` builds on the previous one."""

    def serialize_after_fits(*row_slices: slice) -> bytes:
        copied = deepcopy(model)
        for rows in row_slices:
            seed_global_generators(0)
            copied.fit(RowSubset(dataset.batch, dataset.index, dataset.rows[rows]).decode_features(), y[rows])
        return cloudpickle.dumps(copied)

    even, odd = slice(0, None, 2), slice(1, None, 2)
    with restore_global_generators(), warnings.catch_warnings(action="ignore"):
        try:
            predictions = np.ravel(deepcopy(model).predict(dataset.decode_features()))
            return len(pd.unique(predictions)) > 1 and serialize_after_fits(even) != serialize_after_fits(
                odd, even
            )
        except Exception:  # an unfitted model raises in `predict`
            return False
