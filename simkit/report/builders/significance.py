"""The significance thresholds and the helpers that the builders of findings have in common."""

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from simkit.utils.formatting import format_list

RELATIVE_TOLERANCE = 1e-9
"""A relative difference below this is floating-point error."""
_FAMILYWISE_ERROR_RATE = 0.01
_ASSUMED_REPLICATES = 1000  # for a result without a `reps` attribute
_MIN_DEGREES_OF_FREEDOM = 4


def get_replicate_count(result: xr.Dataset) -> int:
    return int(result.attrs.get("reps", _ASSUMED_REPLICATES))


def compute_critical_value(result: xr.Dataset, test_count: int) -> float:
    """Compute the two-sided critical value of Student's t, Bonferroni-corrected for `test_count` tests."""
    successful_reps = get_replicate_count(result) - int(np.max(result.get("failed", 0)))
    degrees_of_freedom = max(successful_reps - 1, _MIN_DEGREES_OF_FREEDOM)
    return float(-stdtrit(degrees_of_freedom, _FAMILYWISE_ERROR_RATE / 2 / max(test_count, 1)))


def reshape_by_estimator(result: xr.Dataset, name: str) -> np.ndarray:
    """Return the summary `name` with shape (estimator, setting)."""
    values = result[name].broadcast_like(result.heavy_tailed).transpose(*result.heavy_tailed.dims)
    return values.transpose("estimator", ...).values.reshape(result.sizes["estimator"], -1)


def join_clauses(clauses: list[str]) -> str:
    """Join clauses into a sentence. Two get a comma, because the second omits the verb of the first."""
    return (", and ".join(clauses) if len(clauses) == 2 else format_list(clauses)) + "."
