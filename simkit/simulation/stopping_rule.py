"""Choose the replicate count at which every bias has a standard error of at most `precision`."""

import math

import numpy as np

from simkit.cube.layout import Variables

INITIAL_REPS = 200
"""With fewer replicates, the standard error itself is too uncertain to stop on."""

_MIN_GROWTH, _MAX_GROWTH = 1.1, 8
_UNKNOWN_MCSE_GROWTH = 2.0
_SAFETY_FACTOR = 1.05


def compute_mcse_ratio(summaries: Variables, precision: float) -> float:
    """Divide the largest `bias_mcse` by `precision`. A heavy-tailed or NaN one counts as infinite."""
    mcse, is_heavy_tailed = summaries["bias_mcse"][1], summaries["heavy_tailed"][1]
    return float(np.where(is_heavy_tailed | np.isnan(mcse), np.inf, mcse).max() / precision)


def choose_next_reps(reps: int, mcse_ratio: float) -> int:
    """Extrapolate by mcse ~ 1 / sqrt(reps). The count depends on the results only, and not on `n_jobs`."""
    if math.isinf(mcse_ratio):
        return math.ceil(reps * _UNKNOWN_MCSE_GROWTH)
    growth = _SAFETY_FACTOR * min(mcse_ratio, _MAX_GROWTH) ** 2  # the inner limit prevents overflow
    return math.ceil(reps * min(max(growth, _MIN_GROWTH), _MAX_GROWTH))


def format_precision_failure(summaries: Variables, precision: float) -> str:
    mcse, is_heavy_tailed = summaries["bias_mcse"][1], summaries["heavy_tailed"][1]
    max_mcse = np.nan_to_num(mcse[~is_heavy_tailed]).max(initial=0)
    masks = {
        "heavy-tailed": is_heavy_tailed,
        "without a standard error": np.isnan(mcse) & ~is_heavy_tailed,
        f"above it, up to {max_mcse:.2g}": (mcse > precision) & ~is_heavy_tailed,
    }
    counts = ", ".join(f"{mask.sum()} {reason}" for reason, mask in masks.items() if mask.any())
    return f"Of {mcse.size} biases: {counts}."
