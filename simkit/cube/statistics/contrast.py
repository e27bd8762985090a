"""Paired differences between two estimators."""

from typing import Any

import numpy as np
import xarray as xr

from simkit.cube.layout import assemble_derived_dataset
from simkit.cube.statistics.moments import average_replicates, summarize_tails
from simkit.exceptions import SettingError
from simkit.utils.representation import format_value
from simkit.utils.validation import validate_choice


def contrast(cube: xr.Dataset, a: Any, b: Any) -> xr.Dataset:
    """Compute estimator `a` minus estimator `b`, over the replicates in which both have a value.

    Both are evaluated on the same datasets, so the standard errors are smaller than for independent runs.

    Parameters
    ----------
    cube : xarray.Dataset
        A result of `simulate`.
    a, b : label or Estimator
        Two labels along `estimator`.

    Returns
    -------
    xarray.Dataset
        The differences in `bias`, `variance`, `error_variance`, `mse`, `rmse` and `rmse_expected`, and
        `win_rate`, the fraction of replicates in which `a` is closer to the true risk (a tie counts as half).
        Each has an `_mcse`.
    """
    if (
        not isinstance(cube, xr.Dataset)
        or "true_risk" not in cube
        or not {"estimator", "rep"} <= set(cube.dims)
    ):
        raise SettingError("contrast needs a cube from simulate, with both of the estimators in it.")
    known_labels = cube.estimator.values.tolist()
    labels = [
        validate_choice("estimator", label if np.isscalar(label) else format_value(label), known_labels)
        for label in (a, b)
    ]
    first, second = (cube.estimate.sel(estimator=label, drop=True) for label in labels)
    is_paired = first.notnull() & second.notnull() & cube.true_risk.notnull()
    noise = cube.get("true_risk_variance", 0)
    with np.errstate(all="ignore"):
        terms = [
            _compute_influence_terms(estimate.where(is_paired), cube.true_risk, noise)
            for estimate in (first, second)
        ]
        variables: dict[str, xr.DataArray] = {}
        for name in terms[0]:
            variables |= average_replicates(name, terms[0][name] - terms[1][name])
        win_sign = np.sign(abs(second - cube.true_risk) - abs(first - cube.true_risk))
        variables |= average_replicates("win_rate", (1 + win_sign) / 2)
        variables["heavy_tailed"] = summarize_tails(first - second)[1]
    variables["failed"] = (~is_paired).sum("rep")
    attrs = cube.attrs | {"kind": "contrast", "a": labels[0], "b": labels[1]}
    return assemble_derived_dataset(variables, attrs)


def _compute_influence_terms(
    estimate: xr.DataArray, risk: xr.DataArray, test_noise: Any
) -> dict[str, xr.DataArray]:
    """Return, for each summary, its value plus its influence function: their mean gives it and its MCSE."""
    error = estimate - risk
    bias, squared_error = error.mean("rep"), error**2 - test_noise
    squared_deviation = (estimate - estimate.mean("rep")) ** 2

    def linearize_root(squares: xr.DataArray) -> xr.DataArray:
        """Expand sqrt(mean(squares)) to first order: (value + squares / value) / 2."""
        value = squares.mean("rep").clip(0) ** 0.5
        return ((value + squares / value) / 2).where(value > 0, 0 * squares)

    return {
        "bias": error,
        "variance": squared_deviation,
        "error_variance": (error - bias) ** 2 - test_noise,
        "mse": squared_error,
        "rmse": linearize_root(squared_error),
        "rmse_expected": linearize_root(squared_deviation + bias * (2 * error - bias)),
    }
