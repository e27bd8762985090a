"""Validate an estimator's parameters without fitting it. The only use of scikit-learn's private API."""

from typing import Any

from simkit.exceptions import SettingError


def validate_parameters(estimator: Any) -> None:
    """Raise SettingError if a parameter of `estimator` violates the constraints that its class declares.

    scikit-learn runs this check only inside `fit`. An object without the private attributes is not checked.
    """
    if not (hasattr(estimator, "_parameter_constraints") and hasattr(estimator, "_validate_params")):
        return
    try:
        estimator._validate_params()
    except ValueError as error:
        raise SettingError(str(error)) from error
