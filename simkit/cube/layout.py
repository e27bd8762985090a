"""The cube's dimensions, coordinates and attributes."""

import json
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from simkit import __version__
from simkit.core.learner import Learner
from simkit.utils.representation import format_value
from simkit.utils.validation import is_number

FORMAT_VERSION = 1

Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]
"""The dimensions and values of each variable, by name."""

REPLICATE_VARIABLES = {
    "estimate": ("estimator", "model", "rep"),
    "lower": ("estimator", "model", "rep"),
    "upper": ("estimator", "model", "rep"),
    "split_risk": ("estimator", "model", "rep"),
    "true_risk": ("model", "rep"),
    "true_risk_variance": ("model", "rep"),
}
"""The variables that hold a value for each replicate, with their dimensions within one cell."""

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "statsmodels", "joblib", "xarray")


@dataclass(frozen=True)
class Axis:
    """A dimension, or a scalar coordinate if the user gave a single value and not a list, dict or path."""

    name: str
    labels: Sequence[Any] | np.ndarray
    is_dimension: bool = True
    long_name: str = ""


def make_model_axis(learner: Learner) -> tuple[Axis, dict[str, list[Any]]]:
    """Build the `model` axis and, if several paths were flattened, a coordinate for each parameter."""
    candidates = learner.candidates.parameters
    names = list(dict.fromkeys(name for parameters in candidates for name in parameters))
    if not names:
        return Axis("model", [repr(learner)], is_dimension=False), {}
    columns = {name: _make_parameter_column(name, candidates) for name in names}
    if len(names) == 1:
        return Axis("model", columns[names[0]], long_name=names[0]), {}
    for digits in (4, 17):  # full precision only if rounded labels collide
        labels = [
            ", ".join(_format_parameter(*item, digits) for item in parameters.items())
            for parameters in candidates
        ]
        if len(set(labels)) == len(labels):
            break
    return Axis("model", labels), columns


def _format_label(value: Any) -> str:
    return value if isinstance(value, str) else format_value(value)


def _make_parameter_column(name: str, candidates: Sequence[dict[str, Any]]) -> list[Any]:
    """Collect a parameter over `candidates`: as numbers, with NaN where it is absent, or else as strings."""
    if all(is_number(parameters.get(name, 0)) for parameters in candidates):
        return [parameters.get(name, np.nan) for parameters in candidates]
    return [_format_label(parameters.get(name, "")) for parameters in candidates]


def _format_parameter(name: str, value: Any, digits: int) -> str:
    text = f"{value:.{digits}g}" if isinstance(value, float) else _format_label(value)
    return text if name == "learner" else f"{name}={text}"


def assemble_derived_dataset(variables: dict[str, xr.DataArray], attrs: dict[str, Any]) -> xr.Dataset:
    """Build a result derived from a cube. A coordinate named like a variable gets the suffix `_setting`."""
    renamed = {
        name: array.rename(
            {duplicate: f"{duplicate}_setting" for duplicate in variables if duplicate in array.coords}
        )
        for name, array in variables.items()
    }
    return xr.Dataset(renamed, attrs=attrs)


def assemble_dataset(
    variables: Variables,
    axes: Sequence[Axis],
    parameters: dict[str, list[Any]],
    attrs: dict[str, Any],
) -> xr.Dataset:
    """Build a Dataset from arrays that have an axis for each dimension, and for each scalar coordinate."""
    scalars = {axis.name for axis in axes if not axis.is_dimension}

    def make_variable(dims: Sequence[str], values: Any, long_name: str = "") -> xr.Variable:
        array = np.asarray(values)[(*(0 if dim in scalars else slice(None) for dim in dims), ...)]
        attrs = {"long_name": long_name} if long_name else None
        # Without the fast path, xarray imports dask.array if it is installed, which doubles start-up.
        return xr.Variable([dim for dim in dims if dim not in scalars], array, attrs, fastpath=True)

    coords = {axis.name: make_variable([axis.name], axis.labels, axis.long_name) for axis in axes}
    used_names = {*coords, *variables}
    for name, values in parameters.items():
        coords[f"model_{name}" if name in used_names else name] = make_variable(["model"], values)
    data = {name: make_variable(*variable) for name, variable in variables.items()}
    return xr.Dataset(data, coords, attrs)


@cache
def _format_versions() -> str:
    libraries = {name: version(name) for name in _LIBRARIES}
    return json.dumps({"simkit": __version__, "python": platform.python_version(), **libraries})


def make_attributes(kind: str, loss: str, seed: int, **records: Any) -> dict[str, Any]:
    """Build the attributes of any result. netCDF cannot store dicts, so `records` are encoded as JSON."""
    return {
        "kind": kind,
        "format_version": FORMAT_VERSION,
        "loss": loss,
        "seed": seed,
        "versions": _format_versions(),
        **{name: json.dumps(record) for name, record in records.items()},
    }
