"""Bias, variance, RMSE, correlation and coverage of each estimator, from the replicates of one cell.

Notation: E[.] is the mean over the R valid replicates, and a, b and e are the deviations from their means of
the estimate, the true risk and the error (estimate - risk). Variances divide by R, so that
rmse^2 = bias^2 + error_variance holds exactly. By the delta method, the Monte Carlo standard error of a
statistic is sqrt(Var(IF) / (R - 1)), where IF is its influence function.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from simkit.cube.layout import REPLICATE_VARIABLES, Variables
from simkit.cube.statistics.moments import MaskedMoments, is_constant
from simkit.utils.chunking import iter_slices

_MAX_CHUNK_VALUES = 2**15  # the temporary arrays then fit in the CPU cache


def summarize_cell(variables: Mapping[str, Any]) -> Variables:
    """Compute the summaries of one cell, with their dimensions.

    `variables` maps names in `REPLICATE_VARIABLES` to arrays, which are read in slices and may be lazy.
    """
    estimator_count, model_count, reps = variables["estimate"].shape
    summaries: Variables = {}

    def store_chunk(chunk: dict[str, np.ndarray], dims: tuple[str, ...], index: Any) -> None:
        for name, values in chunk.items():
            if name not in summaries:
                summaries[name] = dims, np.empty((estimator_count, model_count)[-len(dims) :], values.dtype)
            summaries[name][1][index] = values

    def read_values(name: str, index: Any) -> np.ndarray:
        return np.asarray(variables[name][index])

    series_count = _MAX_CHUNK_VALUES // reps
    with np.errstate(all="ignore"):
        for models in iter_slices(model_count, series_count):
            risk = read_values("true_risk", models)
            noise = read_values("true_risk_variance", models) if "true_risk_variance" in variables else None
            mean_risk, risk_mcse = MaskedMoments(~np.isnan(risk)).compute_mean(risk)
            store_chunk({"expected_risk": mean_risk, "expected_risk_mcse": risk_mcse}, ("model",), models)
            for estimators in iter_slices(estimator_count, series_count // model_count):
                index = estimators, models
                chunk = _summarize_errors(read_values("estimate", index), risk, noise)
                if "lower" in variables:
                    lower, upper = read_values("lower", index), read_values("upper", index)
                    chunk |= _summarize_coverage(lower, upper, risk, mean_risk, risk_mcse)
                store_chunk(chunk, ("estimator", "model"), index)
    return summaries


def list_summary_names() -> list[str]:
    """List every summary that a cube can hold."""
    variables = {name: np.zeros([1] * len(dims)) for name, dims in REPLICATE_VARIABLES.items()}
    return list(summarize_cell(variables))


class _CentralMoments(NamedTuple):
    """For deviations d of shape (..., R): the mean, d, d^2, E[d^2] and E[d^4]."""

    mean: np.ndarray
    deviations: np.ndarray
    squares: np.ndarray
    variance: np.ndarray
    fourth_moment: np.ndarray


def _compute_central_moments(moments: MaskedMoments, values: np.ndarray) -> _CentralMoments:
    mean, deviations = moments.center_values(values)
    squares = deviations * deviations
    variance = squares.sum(-1) / moments.count
    return _CentralMoments(mean, deviations, squares, variance, moments.average_product(squares, squares))


def _summarize_errors(
    estimates: np.ndarray, risks: np.ndarray, test_noise: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Summarize `estimates` (estimators, models, R) against `risks` (models, R).

    `test_noise` (models, R) is the variance v of a risk that was measured on a finite test set. It inflates
    each squared error, so error_variance = E[e^2 - v], with IF = e^2 - (v - E[v]).
    The variance E[a^2] has IF = a^2, so Var(IF) = E[a^4] - E[a^2]^2.
    """
    errors = estimates - risks
    moments = MaskedMoments(~np.isnan(errors))
    estimate, risk, error = (_compute_central_moments(moments, each) for each in (estimates, risks, errors))

    error_variance, net_squares, net_fourth_moment = error.variance, error.squares, error.fourth_moment
    if test_noise is not None:
        mean_noise, noise_deviations = moments.center_values(test_noise)
        error_variance = np.maximum(error.variance - mean_noise, 0)
        net_squares = error.squares - noise_deviations
        net_fourth_moment = moments.average_product(net_squares, net_squares)
    error_squares_variance = net_fourth_moment - error.variance**2
    estimate_squares_variance = estimate.fourth_moment - estimate.variance**2

    rmse, rmse_mcse = _compute_rmse(moments, error, error_variance, net_squares, error_squares_variance)
    rmse_expected, rmse_expected_mcse = _compute_rmse(
        moments, error, estimate.variance, estimate.squares, estimate_squares_variance
    )
    correlation, correlation_mcse = _compute_correlation(moments, estimate, risk)
    is_heavy_tailed = (
        moments.has_high_kurtosis(estimate.variance, estimate.fourth_moment, estimate.mean)
        | moments.has_high_kurtosis(risk.variance, risk.fourth_moment, risk.mean)
        | moments.has_high_kurtosis(error.variance, error.fourth_moment, risk.mean)
    )
    return {
        "bias": error.mean,
        "bias_mcse": moments.compute_mcse(error.variance),
        "variance": estimate.variance,
        "variance_mcse": moments.compute_mcse(estimate_squares_variance),
        "rmse": rmse,
        "rmse_mcse": rmse_mcse,
        "error_variance": error_variance,
        "error_variance_mcse": moments.compute_mcse(error_squares_variance),
        "rmse_expected": rmse_expected,
        "rmse_expected_mcse": rmse_expected_mcse,
        "correlation": correlation,
        "correlation_mcse": correlation_mcse,
        "median_error": moments.compute_median(errors),
        "heavy_tailed": is_heavy_tailed,
        "failed": errors.shape[-1] - moments.count,
    }


def _compute_rmse(
    moments: MaskedMoments,
    error: _CentralMoments,
    variance: np.ndarray,
    squares: np.ndarray,
    squares_variance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute sqrt(bias^2 + variance) and its standard error, where `variance` has IF = s = `squares`.

    The square has IF = 2 bias e + s, so Var(IF) = 4 bias^2 E[e^2] + 4 bias E[e s] + Var(s).
    Taking the root divides the standard error by 2 rmse.
    """
    bias = error.mean
    rmse = np.where(np.isinf(bias), np.inf, np.sqrt(bias**2 + variance))
    cross_moment = moments.average_product(error.deviations, squares)
    influence_variance = 4 * bias**2 * error.variance + 4 * bias * cross_moment + squares_variance
    return rmse, moments.compute_mcse(influence_variance) / np.where(rmse > 0, 2 * rmse, np.inf)


def _compute_correlation(
    moments: MaskedMoments, estimate: _CentralMoments, risk: _CentralMoments
) -> tuple[np.ndarray, np.ndarray]:
    """Compute Pearson's r and its standard error. Both are NaN if either variable is constant.

    With a and b scaled to unit variance, IF = a b - r (a^2 + b^2) / 2, so
    Var(IF) = E[a^2 b^2] - r (E[a^3 b] + E[a b^3]) + r^2 / 4 (E[a^4] + E[b^4] + 2 E[a^2 b^2]).
    """
    is_undefined = is_constant(estimate.variance, estimate.mean) | is_constant(risk.variance, risk.mean)
    scale = np.where(is_undefined, np.nan, np.sqrt(estimate.variance * risk.variance))
    products = estimate.deviations * risk.deviations
    r = products.sum(-1) / moments.count / scale
    cokurtosis = moments.average_product(products, products) / scale**2
    asymmetric_cokurtosis_sum = (
        moments.average_product(products, estimate.squares) / estimate.variance
        + moments.average_product(products, risk.squares) / risk.variance
    ) / scale
    kurtosis_sum = estimate.fourth_moment / estimate.variance**2 + risk.fourth_moment / risk.variance**2
    influence_variance = (
        cokurtosis - r * asymmetric_cokurtosis_sum + r * r / 4 * (kurtosis_sum + 2 * cokurtosis)
    )
    return np.clip(r, -1, 1), moments.compute_mcse(influence_variance)


def _summarize_coverage(
    lower: np.ndarray, upper: np.ndarray, risks: np.ndarray, mean_risk: np.ndarray, mean_risk_mcse: np.ndarray
) -> dict[str, np.ndarray]:
    """Summarize the intervals (estimators, models, R) against each replicate's risk and the mean risk.

    The mean risk m is itself estimated from these replicates. With C(t) the coverage of a target t,
    `coverage_expected` = C(m) therefore has IF = 1{lower <= m <= upper} + C'(m) (risk - m).
    C'(m) is a central difference over two standard errors of m on each side.
    """
    moments, summaries = MaskedMoments(~np.isnan(lower - risks) & ~np.isnan(upper)), {}

    def is_covered(target: np.ndarray) -> np.ndarray:
        return (lower <= target) & (target <= upper)

    center, step = mean_risk[:, None], 2 * mean_risk_mcse[:, None]
    above, below = (moments.center_values(is_covered(target))[0] for target in (center + step, center - step))
    slope = np.nan_to_num((above - below)[..., None] / (2 * step))
    terms = {
        "coverage": is_covered(risks),
        "coverage_expected": is_covered(center),
        "miss_below": risks < lower,
        "miss_above": risks > upper,
        "width": upper - lower,
    }
    for name, values in terms.items():
        summaries[name], summaries[f"{name}_mcse"] = moments.compute_mean(values)
    influence = terms["coverage_expected"] + slope * (risks - center)
    summaries["coverage_expected_mcse"] = moments.compute_mean(influence)[1]
    return summaries
