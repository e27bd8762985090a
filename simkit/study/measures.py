"""`Measure`: values with Monte Carlo standard errors, and error propagation for arithmetic on them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from simkit.cube.accessors import PROPORTION_SUMMARIES
from simkit.cube.statistics.moments import average_replicates, summarize_tails
from simkit.exceptions import SettingError
from simkit.utils.formatting import format_with_error
from simkit.utils.validation import validate_choice

_MIN_REPLICATES = 30
_BOUNDED_LOSSES = ("zero_one", "auc")

UNRELIABILITY_REASONS = (
    "",
    "a few replicates dominate the mean",
    "some replicates failed",
    "too few replicates",
)
"""Why a standard error is unreliable, indexed by `Measure.doubt`. The highest applicable index is kept."""
_HEAVY_TAILED, _HAS_FAILURES, _TOO_FEW_REPLICATES = 1, 2, 3


@dataclass(frozen=True, eq=False, init=False)
class Measure:
    """A number or a labeled array, with standard errors. It prints as `0.52 ± 0.01`.

    Arithmetic propagates errors to first order, and treats the operands as independent. For a paired
    difference, subtract the per-replicate values and call `measure` on the result. A plain DataArray is
    exact, and must be the right operand.

    Parameters
    ----------
    value : float or DataArray
    mcse : float or DataArray, optional
        The Monte Carlo standard error; 0 for an exact value.
    doubt : int or DataArray, optional
        Why the standard error is unreliable: 1 for heavy tails, 2 for failed replicates, 3 for too few
        replicates. The default, 0, means that it is reliable.

    Examples
    --------
    >>> print(Measure(5, 0.3) - Measure(1, 0.4))
    4.0 ± 0.5
    """

    value: xr.DataArray
    mcse: xr.DataArray
    doubt: xr.DataArray

    __array_ufunc__ = None  # makes `np.float64 * measure` call `__rmul__`

    def __init__(self, value: Any, mcse: Any = 0.0, doubt: Any = 0) -> None:
        arrays = xr.broadcast(*(xr.DataArray(array) for array in (value, mcse, doubt)))
        for name, array in zip(("value", "mcse", "doubt"), arrays, strict=True):
            object.__setattr__(self, name, array)

    def __str__(self) -> str:
        return format(self)

    def __format__(self, format_spec: str) -> str:
        """Format with the standard error for the specs "" and "%", and the value alone for any other."""
        if format_spec not in ("", "%"):
            return format(float(self), format_spec)
        pairs = zip(self.value.values.ravel(), self.mcse.values.ravel(), strict=True)
        text = ", ".join(format_with_error(value, mcse, percent=format_spec == "%") for value, mcse in pairs)
        reason = UNRELIABILITY_REASONS[int(self.doubt.values.max(initial=0))]
        return f"{text} ({reason})" if reason else text

    def __float__(self) -> float:
        return float(self.value.item())

    def sel(self, **labels: Any) -> Measure:
        """Select cells by label.

        Parameters
        ----------
        **labels
            As in `DataArray.sel`.

        Returns
        -------
        Measure
        """
        return Measure(self.value.sel(labels), self.mcse.sel(labels), self.doubt.sel(labels))

    def isel(self, **positions: Any) -> Measure:
        """Select cells by index.

        Parameters
        ----------
        **positions
            As in `DataArray.isel`.

        Returns
        -------
        Measure
        """
        return Measure(self.value.isel(positions), self.mcse.isel(positions), self.doubt.isel(positions))

    def diff(self, dim: str) -> Measure:
        """Compute the differences between consecutive cells.

        Parameters
        ----------
        dim : str

        Returns
        -------
        Measure
            Each difference has the label of the later cell. All are positive if the measure increases.
        """
        after, before = self.isel(**{dim: slice(1, None)}), self.isel(**{dim: slice(None, -1)})
        labels = {
            name: coordinate for name, coordinate in after.value.coords.items() if dim in coordinate.dims
        }
        return after - Measure(
            *(array.assign_coords(labels) for array in (before.value, before.mcse, before.doubt))
        )

    def _propagate_errors(self, other: Measure, value: xr.DataArray, derivatives: tuple[Any, Any]) -> Measure:
        """Return `value` = f(self, other), given the two partial derivatives of f (the delta method)."""
        mcse = np.hypot(self.mcse * derivatives[0], other.mcse * derivatives[1])
        return Measure(value, mcse, np.maximum(self.doubt, other.doubt))

    def __add__(self, other: Any) -> Measure:
        other = convert_to_measure(other)
        return self._propagate_errors(other, self.value + other.value, (1, 1))

    def __mul__(self, other: Any) -> Measure:
        other = convert_to_measure(other)
        return self._propagate_errors(other, self.value * other.value, (other.value, self.value))

    def __truediv__(self, other: Any) -> Measure:
        other = convert_to_measure(other)
        ratio = self.value / other.value
        return self._propagate_errors(other, ratio, (1 / other.value, ratio / other.value))

    def __neg__(self) -> Measure:
        return Measure(-self.value, self.mcse, self.doubt)

    def __abs__(self) -> Measure:
        return Measure(abs(self.value), self.mcse, self.doubt)

    def __sub__(self, other: Any) -> Measure:
        return self + -convert_to_measure(other)

    def __rtruediv__(self, other: Any) -> Measure:
        return convert_to_measure(other) / self

    def __rsub__(self, other: Any) -> Measure:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


def convert_to_measure(value: Any) -> Measure:
    """Return `value` if it is a Measure, and otherwise an exact Measure of it."""
    return value if isinstance(value, Measure) else Measure(value)


def measure(data: xr.Dataset | xr.DataArray, name: str | None = None, /, **labels: Any) -> Measure:
    """Make a `Measure` from a summary and its `_mcse`, or from the mean of per-replicate values.

    Parameters
    ----------
    data : Dataset or DataArray
        A result, or an array with a `rep` dimension. The mean of a boolean array is a proportion.
    name : str, optional
        The variable of a Dataset.
    **labels
        The cells to select, as in `sel`.

    Returns
    -------
    Measure

    Examples
    --------
    >>> import simkit as sk
    >>> cube = sk.simulate(sk.LinearGaussian([1]), sk.LeastSquares(), {"cv": sk.KFold(5)}, n=30, reps=100)
    >>> paired = measure(cube.estimate - cube.true_risk, estimator="cv")
    >>> str(paired) == str(measure(cube, "bias", estimator="cv"))
    True
    """
    data = data.sel(labels)
    values = (
        data if isinstance(data, xr.DataArray) else data[validate_choice("variable", name, data.data_vars)]
    )
    reps = data.sizes.get("rep", data.attrs.get("reps", math.inf))
    is_heavy_tailed: Any
    is_proportion = values.dtype == bool or name in PROPORTION_SUMMARIES
    if "rep" in values.dims:
        values = values.astype(float).compute()
        mean, mcse = average_replicates("mean", values).values()
        is_heavy_tailed, has_failures = summarize_tails(values)[1], values.isnull().any("rep")
    elif isinstance(data, xr.Dataset) and f"{name}_mcse" in data:
        if name == "expected_risk" and "true_risk" in data:  # a cube's flags include its estimators'
            return measure(data, "true_risk")
        mean, mcse = values.compute(), data[f"{name}_mcse"].compute()
        is_heavy_tailed, has_failures = (
            _reduce_flag(data, flag, values) for flag in ("heavy_tailed", "failed")
        )
    else:
        raise SettingError(
            f"measure needs values along 'rep', or a Dataset with {name or 'NAME'} and "
            f"{name or 'NAME'}_mcse. For an exact number, use Measure(value)."
        )
    if is_proportion or (data.attrs.get("loss") in _BOUNDED_LOSSES and name != "correlation"):
        # Values in [0, 1] have no heavy tail, but an event that was never observed may have a rate of 3/reps.
        mcse = xr.where(is_proportion | is_heavy_tailed, np.maximum(mcse, 1 / reps), mcse)
        is_heavy_tailed = False
    reason_codes = xr.where(has_failures, _HAS_FAILURES, xr.where(is_heavy_tailed, _HEAVY_TAILED, 0))
    return Measure(mean, mcse, _TOO_FEW_REPLICATES if reps < _MIN_REPLICATES else reason_codes)


def _reduce_flag(data: xr.Dataset, flag: str, values: xr.DataArray) -> Any:
    """Return where the variable `flag` is nonzero, reduced to the dimensions of `values`."""
    if flag not in data:
        return False
    return (data[flag] > 0).any([dim for dim in data[flag].dims if dim not in values.dims]).compute()
