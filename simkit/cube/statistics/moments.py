"""Moments over replicates, with Monte Carlo standard errors. Replicates lie along the last axis."""

import numpy as np
import xarray as xr

_RELATIVE_ROUNDING_ERROR = 1e-12
_MIN_VARIANCE = 1e-50


class MaskedMoments:
    """Moments over the replicates for which `is_valid`, of shape (..., R), is True."""

    def __init__(self, is_valid: np.ndarray) -> None:
        self._mask = None if is_valid.all() else is_valid
        self.count = (
            np.full(is_valid.shape[:-1], is_valid.shape[-1]) if self._mask is None else is_valid.sum(-1)
        )

    def _apply_mask(self, values: np.ndarray, fill_value: float = 0) -> np.ndarray:
        return values if self._mask is None else np.where(self._mask, values, fill_value)

    def center_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean, and the deviations from it, which are 0 for invalid replicates."""
        mean = self._apply_mask(values).sum(-1) / self.count
        return mean, self._apply_mask(values - mean[..., None])

    def average_product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the mean of `a * b`, which must be 0 for invalid replicates."""
        return np.einsum("...r,...r->...", a, b) / self.count

    def compute_mcse(self, variance: np.ndarray) -> np.ndarray:
        """Compute the standard error of a mean from the variance (ddof=0) of its terms."""
        return np.sqrt(np.maximum(variance, 0) / np.where(self.count > 1, self.count - 1, np.nan))

    def compute_mean(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and its standard error."""
        mean, deviations = self.center_values(values)
        return mean, self.compute_mcse(self.average_product(deviations, deviations))

    def compute_median(self, values: np.ndarray) -> np.ndarray:
        sorted_values = np.sort(self._apply_mask(values, np.nan))
        middle_indices = np.stack([np.maximum(self.count - 1, 0) // 2, self.count // 2], -1)
        return np.take_along_axis(sorted_values, np.minimum(middle_indices, values.shape[-1] - 1), -1).mean(
            -1
        )

    def has_high_kurtosis(
        self, variance: np.ndarray, fourth_moment: np.ndarray, scale: np.ndarray
    ) -> np.ndarray:
        """Test whether a few replicates account for the variance, given the central moments.

        count / kurtosis is the effective number of replicates in the variance. It is count / 3 for normal
        values, and stays bounded as count grows if the variance is infinite. Values that are constant up to
        rounding of `scale` are never flagged.
        """
        effective_count = self.count * variance**2 / fourth_moment
        min_effective_count = np.minimum(self.count / 10, np.maximum(5, np.cbrt(self.count) / 2))
        return (self.count > 0) & ~(effective_count >= min_effective_count) & ~is_constant(variance, scale)

    def is_heavy_tailed(self, values: np.ndarray) -> np.ndarray:
        mean, deviations = self.center_values(values)
        squares = deviations**2
        return self.has_high_kurtosis(
            squares.sum(-1) / self.count, self.average_product(squares, squares), mean
        )


def is_constant(variance: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Test whether `variance` is within the rounding error of values of size `scale`."""
    return np.isfinite(scale) & (variance <= (_RELATIVE_ROUNDING_ERROR * scale) ** 2 + _MIN_VARIANCE)


def average_replicates(name: str, values: xr.DataArray) -> dict[str, xr.DataArray]:
    """Return `name` and `name_mcse`: the mean over `rep` of the non-NaN values, and its standard error."""
    values = values.transpose(..., "rep")
    with np.errstate(all="ignore"):
        mean, mcse = MaskedMoments(~np.isnan(values.values)).compute_mean(values.values)
    template = values.isel(rep=0, drop=True)
    return {name: template.copy(data=mean), f"{name}_mcse": template.copy(data=mcse)}


def summarize_tails(values: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the median over `rep`, and whether the values are heavy-tailed."""
    values = values.transpose(..., "rep")
    moments, template = MaskedMoments(~np.isnan(values.values)), values.isel(rep=0, drop=True)
    with np.errstate(all="ignore"):
        median, is_heavy_tailed = (
            moments.compute_median(values.values),
            moments.is_heavy_tailed(values.values),
        )
    return template.copy(data=median), template.copy(data=is_heavy_tailed)
