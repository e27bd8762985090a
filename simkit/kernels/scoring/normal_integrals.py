"""Integrals against the normal density, for true risks."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.simd.functions import compute_exp_neg_abs
from simkit.kernels.simd.vector import (
    LANES,
    broadcast,
    extract_lane,
    load_masked,
    load_vector,
    minimum,
    sqrt,
    store_masked,
    store_vector,
    sum_lanes,
    where,
)

_MAX_Z = 9.0  # the normal tail beyond this is below 1e-18
_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
_FIXED_BREAKPOINTS = (-7.0, -3.5, -1.2, 1.2, 3.5, 7.0)
_LOG_ODDS_BREAKPOINTS = (-12.0, -3.5, 0.0, 3.5, 12.0)  # added along a steep logistic curve
_MAX_SMOOTH_SLOPE = 1.75  # up to this slope, the fixed panels integrate a logistic curve to about 7 digits
MAX_PANELS = len(_FIXED_BREAKPOINTS) + 2 * len(_LOG_ODDS_BREAKPOINTS)  # plus one for each kink

# A minimax fit of expit(t) by sum(weight * Phi(t / scale)), with an absolute error below 7e-7.
_MIXTURE_SCALES = np.resize(
    [0.888547629832, 1.240113837438, 1.729635849454, 2.425922441821, 3.422244529439], LANES
)
_MIXTURE_WEIGHTS = (0.043252225084, 0.291772852975, 0.430585174034, 0.210473512951, 0.023916234956)


def _fit_mills_polynomial() -> tuple[float, ...]:
    """Fit P(Z > t) exp(t^2/2) to 12 digits by a polynomial in 1/(1 + t/4), highest power first."""

    def compute_ratios(u: np.ndarray) -> list[float]:
        return [math.erfc(t / math.sqrt(2)) / 2 * math.exp(t * t / 2) for t in 4 / u - 4]

    fitted = Chebyshev.interpolate(compute_ratios, 13, [4 / (4 + _MAX_Z), 1])  # type: ignore[arg-type]
    return tuple(fitted.convert(kind=Polynomial).coef[::-1].tolist())


_MILLS_COEFFICIENTS = _fit_mills_polynomial()


@inline_kernel
def _compute_upper_tail(t: Any) -> tuple[Any, Any]:
    """Return P(Z > t) and exp(-t^2/2) for a vector t >= 0."""
    u, ratio, exponential = 4 / (4 + minimum(t, _MAX_Z)), broadcast(0.0), compute_exp_neg_abs(t * t / 2)
    for power in range(len(_MILLS_COEFFICIENTS)):
        ratio = ratio * u + _MILLS_COEFFICIENTS[power]
    return ratio * exponential, exponential


@kernel
def compute_folded_normal_means(means: np.ndarray, deviations: np.ndarray) -> None:
    """Replace each of `means` (N,) by E|mean + deviation Z|, for standard `deviations` (N,) or (1,).

    With t = |mean| / deviation, that is |mean| + 2 deviation (phi(t) - t P(Z > t)).
    """
    for i in range(0, len(means), LANES):
        remaining = len(means) - i
        mean = abs(load_masked(means, (i,), remaining))
        deviation = (
            broadcast(deviations[0]) if len(deviations) == 1 else load_masked(deviations, (i,), remaining)
        )
        t = minimum(mean / deviation, _MAX_Z)
        tail, exponential = _compute_upper_tail(t)
        store_masked(
            means, (i,), remaining, mean + 2 * deviation * (_DENSITY_AT_ZERO * exponential - t * tail)
        )


@inline_kernel
def _insert_breakpoint(breakpoints: np.ndarray, count: int, z: float) -> int:
    """Insert z into the sorted `breakpoints[:count]` if it is interior, and return the new count."""
    if not breakpoints[0] < z < breakpoints[count - 1]:
        return count
    i = count
    while breakpoints[i - 1] > z:
        breakpoints[i] = breakpoints[i - 1]
        i -= 1
    breakpoints[i] = z
    return count + 1


@kernel
def compute_quadrature_weights(
    intercept: float,
    models: np.ndarray,
    kinks: np.ndarray,
    is_curved: bool,
    rule: np.ndarray,
    breakpoints: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute composite Gauss-Legendre nodes z for a standard normal, with each label's probability mass.

    A row of `models` (K, 4) is (a, b, true_slope, residual_variance). The model predicts a + b z, and the
    true log odds given z are normal with mean `intercept` + true_slope z and variance residual_variance.
    Panels end where a prediction equals one of `kinks`, and are refined along a steep logistic curve: the
    true one, and the predicted one if the loss `is_curved`.

    `rule` (2 + LANES, LANES) holds nodes on [0, 1], their weights, and the matrix that integrates up to each
    node. `breakpoints` is scratch. Model k fills panels `starts[k]` to `starts[k + 1]` of `out`
    (4, panels, LANES) with: the prediction; the mass of label 1; that of label 0; the cumulative mass of
    label 1 below the node.
    """
    panel_index = starts[0] = 0
    for k in range(len(models)):
        a, b, true_slope, residual_variance = models[k, 0], models[k, 1], models[k, 2], models[k, 3]
        count = len(_FIXED_BREAKPOINTS)
        smoothing_scale = math.sqrt(1 + residual_variance / 3)
        cumulative_mass = 0.0
        for i in range(count):
            breakpoints[i] = _FIXED_BREAKPOINTS[i]
        for kink in kinks:
            count = _insert_breakpoint(breakpoints, count, (kink - a) / b)
        for level in _LOG_ODDS_BREAKPOINTS:
            if is_curved and b > _MAX_SMOOTH_SLOPE:
                count = _insert_breakpoint(breakpoints, count, (level - a) / b)
            if abs(true_slope) > _MAX_SMOOTH_SLOPE * smoothing_scale:
                z_level = (level * smoothing_scale - intercept) / true_slope
                count = _insert_breakpoint(breakpoints, count, z_level)
        scales = load_vector(_MIXTURE_SCALES, (0,))
        inverse_scales = 1 / sqrt(scales * scales + residual_variance)
        for panel in range(count - 1):
            width = breakpoints[panel + 1] - breakpoints[panel]
            z, minority_probability = breakpoints[panel] + width * load_vector(rule, (0, 0)), broadcast(0.0)
            mass = width * _DENSITY_AT_ZERO * load_vector(rule, (1, 0)) * compute_exp_neg_abs(z * z / 2)
            log_odds = intercept + true_slope * z
            for j in range(len(_MIXTURE_WEIGHTS)):
                tail = _compute_upper_tail(abs(log_odds) * extract_lane(inverse_scales, j))[0]
                minority_probability += _MIXTURE_WEIGHTS[j] * tail
            positive_mass = mass * where(log_odds < 0, minority_probability, 1 - minority_probability)
            mass_below = broadcast(cumulative_mass)
            for i in range(LANES):
                mass_below += extract_lane(positive_mass, i) * load_vector(rule, (2 + i, 0))
            store_vector(out, (0, panel_index, 0), a + b * z)
            store_vector(out, (1, panel_index, 0), positive_mass)
            store_vector(out, (2, panel_index, 0), mass - positive_mass)
            store_vector(out, (3, panel_index, 0), mass_below)
            cumulative_mass += sum_lanes(positive_mass)
            panel_index += 1
        starts[k + 1] = panel_index
