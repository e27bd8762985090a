"""Read the labels, metadata and values of a result, without loading all of its replicates.

The replicates may be on disk and larger than memory.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from simkit.utils.formatting import format_labels

type LabeledData = xr.Dataset | xr.DataArray

_MIN_LOADED_REPLICATES = 20
_MAX_LOADED_REPLICATES = 2000
_MAX_LOADED_ELEMENTS = 2**22
_LEVEL_IN_REPR = re.compile(r"\blevel=(\d*\.\d+)")
_LEVEL_IN_NOTE = re.compile(r"(\d+(?:\.\d+)?)% interval")
_LOSS_TITLES = {"zero_one": "zero-one loss", "auc": "1 - AUC", "brier": "Brier loss", "": ""}

SUMMARY_TITLES = {
    "expected_risk": "True risk",
    "rmse": "RMSE",
    "mse": "MSE",
    "rmse_expected": "RMSE against the expected risk",
    "bias_squared": "Bias²",
    "correlation": "Correlation with the true risk",
    "chosen_risk": "Risk of the choice",
    "chosen_estimate": "Estimate for the choice",
    "frequency": "Proportion of datasets",
    "coverage_expected": "Coverage of the expected risk",
    "miss_below": "Risk below the interval",
    "miss_above": "Risk above the interval",
}
PROPORTION_SUMMARIES = {"coverage", "coverage_expected", "miss_below", "miss_above", "frequency", "win_rate"}
MEDIAN_SUMMARIES = {"bias": "median_error", "regret": "median_regret"}
"""The median that replaces each mean in a heavy-tailed cell."""


def format_summary_title(name: str) -> str:
    """Return the display title of the summary variable `name`."""
    return SUMMARY_TITLES.get(name) or name.replace("_", " ").capitalize()


def read_json_attribute(result: xr.Dataset, name: str, default: Any) -> Any:
    """Parse the attribute `name` as JSON, or return `default` if it is absent."""
    return json.loads(result.attrs[name]) if name in result.attrs else default


def get_kind(result: xr.Dataset) -> str:
    """Return the `kind` attribute, such as "simulation", or "" if it is absent."""
    return str(result.attrs.get("kind", ""))


def format_loss(result: xr.Dataset) -> str:
    """Return the display name of the loss, or "" if the result records none."""
    name = result.attrs.get("loss", "")
    return _LOSS_TITLES.get(name, f"{name} loss")


def has_replicates(cube: xr.Dataset) -> bool:
    """Return whether `estimate` and `true_risk` are present with a `rep` dimension."""
    return all(name in cube and "rep" in cube[name].dims for name in ("estimate", "true_risk"))


def load_summaries(result: xr.Dataset) -> xr.Dataset:
    """Load the variables that have no `rep` dimension."""
    return result.drop_dims("rep", errors="ignore").compute()


def load_first_replicates(values: xr.DataArray) -> xr.DataArray:
    """Load as many replicates as the memory budget allows, with `rep` as the last axis.

    Replicates are independent, so the first ones are a random sample.
    """
    cell_count = values.size // max(values.sizes["rep"], 1)
    count = min(_MAX_LOADED_REPLICATES, max(_MAX_LOADED_ELEMENTS // cell_count, _MIN_LOADED_REPLICATES))
    return values.isel(rep=slice(count)).compute().transpose(..., "rep")


def compute_median(values: xr.DataArray) -> xr.DataArray:
    """Compute the median along `rep`, ignoring NaN. An all-NaN cell gives NaN without a warning."""
    is_empty = values.isnull().all("rep")
    with np.errstate(invalid="ignore"):
        return values.where(~is_empty, 0).median("rep").where(~is_empty)


def list_varying_dims(data: LabeledData, *excluded: str | None) -> list[str]:
    """List the dimensions of length above 1, other than `rep` and `excluded`."""
    return [str(dim) for dim, size in data.sizes.items() if size > 1 and dim not in ("rep", *excluded)]


def is_numeric(data: LabeledData, dim: str) -> bool:
    """Return whether all labels of `dim` are finite numbers."""
    return data[dim].dtype.kind in "iuf" and bool(np.isfinite(data[dim]).all())


def get_labels(data: LabeledData, dim: str) -> list[Any]:
    """Return the labels of a dimension or a scalar coordinate as Python values."""
    return np.atleast_1d(data[dim].values).tolist()


def get_dim_title(data: LabeledData, dim: str) -> str:
    """Return the display title of `dim`. That of `model` is the name of the path's parameter."""
    return str(data[dim].attrs.get("long_name") or dim)


def format_dim_labels(data: LabeledData, dim: str) -> list[str]:
    """Format the labels of `dim`, with its title before any that are not strings, as in "n = 50"."""
    prefix = "" if data[dim].dtype.kind in "UOT" else f"{get_dim_title(data, dim)} = "
    return [prefix + text for text in format_labels(get_labels(data, dim))]


def iter_cells(data: LabeledData, dims: Sequence[str]) -> Iterator[tuple[dict[str, int], str]]:
    """Yield the `isel` indexers and the formatted labels of each cell of `dims`, in C order."""
    labels_by_dim = [format_dim_labels(data, dim) for dim in dims]
    for indices in np.ndindex(*map(len, labels_by_dim)):
        cell_label = ", ".join(labels[i] for labels, i in zip(labels_by_dim, indices, strict=True))
        yield dict(zip(dims, indices, strict=True)), cell_label


def locate_cell(values: xr.DataArray, flat_index: int) -> tuple[dict[str, int], str]:
    """Convert an index into the flattened `values` to `isel` indexers and formatted labels."""
    indices = np.unravel_index(flat_index, values.shape)
    indexers = {str(dim): int(index) for dim, index in zip(values.dims, indices, strict=True)}
    labels = (format_dim_labels(values, dim)[i] for dim, i in indexers.items() if values.sizes[dim] > 1)
    return indexers, ", ".join(labels)


def get_interval_levels(result: xr.Dataset) -> dict[str, float | None]:
    """Map the label of each estimator that returned bounds to its confidence level.

    The level is the `level=` argument in the estimator's stored `repr`. A `repr` omits default arguments,
    so the next source is a stored note that contains "95% interval". If neither has a level, it is None.
    """
    reprs = read_json_attribute(result, "settings", {}).get("estimators", {})
    notes = read_json_attribute(result, "notes", {})
    bounds = result["width" if "width" in result else "lower"]
    has_bounds = bounds.notnull().any([dim for dim in bounds.dims if dim != "estimator"])
    labels = map(str, get_labels(result, "estimator"))
    return {
        label: _parse_level(reprs.get(label, ""), notes.get(label) or "")
        for label, is_interval in zip(labels, np.atleast_1d(has_bounds.values), strict=True)
        if is_interval
    }


def _parse_level(estimator_repr: str, note: str) -> float | None:
    if match := _LEVEL_IN_REPR.search(estimator_repr):
        return float(match[1])
    if match := _LEVEL_IN_NOTE.search(note):
        return float(f"{match[1]}e-2")  # unlike division, this gives the float nearest to the decimal
    return None


def select_interval_estimators(result: xr.Dataset) -> xr.Dataset:
    """Select the estimators that returned bounds. If none did, return `result` unchanged."""
    if "estimator" not in result.dims or not (levels := get_interval_levels(result)):
        return result
    return result.isel(estimator=[str(label) in levels for label in get_labels(result, "estimator")])


def make_evenly_spaced_indices(size: int, count: int) -> np.ndarray:
    """Return at most `count` evenly spaced indices from 0 to `size - 1`, inclusive."""
    return np.linspace(0, size - 1, min(size, count)).round().astype(int)
