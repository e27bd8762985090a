"""Describe each estimator's bias: in each setting, pooled over the settings, or as an upper bound.

A test that is not significant is no evidence of a small bias. So an estimator without a significant bias
gets a bound on it or, if that bound is wide, the statement that there are too few replicates.
"""

import math

import numpy as np
import xarray as xr

from simkit.cube import accessors
from simkit.report.builders.significance import (
    RELATIVE_TOLERANCE,
    compute_critical_value,
    get_replicate_count,
    join_clauses,
    reshape_by_estimator,
)
from simkit.utils.formatting import format_list, format_with_error

_ABSOLUTE_TOLERANCE = 1e-20
_MAX_INFORMATIVE_BOUND = 0.1  # as a fraction of the true risk
_MIN_POOLED_REPLICATES = 10


def describe_biases(cube: xr.Dataset) -> list[str]:
    """Return sentences that cover every estimator that has a reliable mean in some setting."""
    bias, mcse, risk = (reshape_by_estimator(cube, name) for name in ("bias", "bias_mcse", "expected_risk"))
    is_heavy_tailed = reshape_by_estimator(cube, "heavy_tailed").astype(bool)
    is_testable = ~is_heavy_tailed & np.isfinite(bias) & np.isfinite(mcse)
    labels, setting_count = accessors.format_dim_labels(cube, "estimator"), bias.shape[1]
    # With several settings, the separate tests and the pooled tests each get half of the error rate.
    family_count = min(setting_count, 2)
    margin = compute_critical_value(cube, family_count * int(is_testable.sum())) * mcse
    is_significant = is_testable & (abs(bias) > margin + RELATIVE_TOLERANCE * abs(risk) + _ABSOLUTE_TOLERANCE)

    pooled_clauses, bounds, undecided_labels = [], {}, []
    pooled_critical_value = compute_critical_value(cube, family_count * len(labels))
    for i in np.flatnonzero((is_testable & ~is_significant).any(1)).tolist():
        is_pooled = is_testable[i] & (risk[i] > 0)
        if is_pooled.sum() > 1:
            weights = 1 / risk[i, is_pooled] / is_pooled.sum()
            pooled_bias = weights @ bias[i, is_pooled]
            # Perfectly correlated settings give the largest possible standard error.
            pooled_mcse = _estimate_pooled_mcse(cube, i, is_pooled, weights) or weights @ mcse[i, is_pooled]
            if abs(pooled_bias) > pooled_critical_value * pooled_mcse + RELATIVE_TOLERANCE:
                amount = format_with_error(abs(pooled_bias), pooled_mcse, percent=True)
                pooled_clauses.append(f"{labels[i]} is {amount} too {'high' if pooled_bias > 0 else 'low'}")
                continue
        if not is_significant[i].any():
            relative_bounds = (abs(bias[i]) + margin[i]) / np.maximum(abs(risk[i]), _ABSOLUTE_TOLERANCE)
            if (bound := relative_bounds[is_testable[i]].max()) <= _MAX_INFORMATIVE_BOUND:
                bounds[labels[i]] = bound
            else:
                undecided_labels.append(labels[i])

    scope = "" if is_testable.all() else " where the means are reliable"
    sentences = (
        [f"Averaged over the settings{scope}, {format_list(pooled_clauses)}."] if pooled_clauses else []
    )
    sentences += _describe_significant_biases(labels, bias, mcse, is_significant)
    if bounds:
        percentage = max(1, math.ceil(100 * max(bounds.values())))
        sentences.append(f"Any bias of {format_list(bounds)} is under {percentage}% of the true risk{scope}.")
    if undecided_labels:
        sentences.append(
            f"There are too few replicates to measure the bias of {format_list(undecided_labels)}."
        )
    return sentences


def _estimate_pooled_mcse(
    cube: xr.Dataset, estimator_index: int, is_pooled: np.ndarray, weights: np.ndarray
) -> float | None:
    """Estimate the standard error of a weighted sum of biases, or return None without enough replicates.

    Settings may use the same datasets, so the sum is taken within each replicate.
    """
    if not accessors.has_replicates(cube):
        return None
    subset = cube[["estimate", "true_risk"]].isel(estimator=estimator_index)
    setting_dims = [dim for dim in cube.heavy_tailed.dims if dim != "estimator"]
    with np.errstate(invalid="ignore"):
        errors = accessors.load_first_replicates(subset.estimate) - accessors.load_first_replicates(
            subset.true_risk
        )
        sums = weights @ errors.transpose(*setting_dims, "rep").values.reshape(is_pooled.size, -1)[is_pooled]
    is_finite = np.isfinite(sums)
    if is_finite.sum() < _MIN_POOLED_REPLICATES:
        return None
    return float(sums[is_finite].std(ddof=1) / math.sqrt(get_replicate_count(cube) * is_finite.mean()))


def _describe_significant_biases(
    labels: list[str], bias: np.ndarray, mcse: np.ndarray, is_significant: np.ndarray
) -> list[str]:
    """Name the estimators that are too low, then too high. The arrays have shape (estimator, setting)."""
    sentences, setting_count = [], bias.shape[1]
    for sign, verb in ((-1, "understates"), (1, "overstates")):
        is_biased = is_significant & (sign * bias > 0)
        clauses: list[str] = []
        for i in sorted(np.flatnonzero(is_biased.any(1)), key=lambda i: -abs(bias[i][is_biased[i]]).sum()):
            if setting_count == 1:
                amount = f"by {format_with_error(abs(bias[i, 0]), mcse[i, 0])}"
            else:
                amount = f"in {'' if is_significant[i].all() else 'at least '}{is_biased[i].sum()}"
                amount += "" if clauses else f" of {setting_count} settings"
            clauses.append(
                f"{labels[i]} {amount}" if clauses else f"{labels[i]} {verb} the true risk {amount}"
            )
        if clauses:
            sentences.append(join_clauses(clauses))
    return sentences
