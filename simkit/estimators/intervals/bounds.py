"""Confidence bounds for a cross-validated score, as functions of arrays.

A score enters through its row terms: one number for each held-out row, whose mean is the score to first
order. For a mean loss they are the losses. For another metric they are the metric plus its influence
function, and for a paired difference the differences of those. Rows are on the last axis, and the other axes
broadcast. docs/formulas.md states the formulas, and benchmarks/interval_coverage.py measures their coverage.
"""

from typing import Literal, NamedTuple

import numpy as np

type Scale = Literal["unit", "positive", "real"]

TIME_BLOCK_COUNT = 5
HEAVY_TAIL_REASON = (
    "There is no upper bound: a few rows make up most of the loss, so new data may hold far larger errors "
    "than these rows show. The absolute error, or a transformed target, is less sensitive to such rows."
)

# Under a bounded loss, a prediction near the threshold changes more often than its variance implies.
_MAX_VARIANCE_INFLATION = {"unit": 2, "positive": 4, "real": 4}
# The variance of N terms with kurtosis 7 has N/3 degrees of freedom. Unbounded losses are seldom lighter.
_UNITS_PER_DOF = {"unit": 1, "positive": 3, "real": 3}
# Dispersion is var(terms)/score^2. For squared errors it is the kurtosis of the errors minus 1.
_GAUSSIAN_DISPERSION = 2
_HEAVY_TAIL_DISPERSION = 8
_HEAVY_TAIL_RELATIVE_ERROR = 0.2
# These two were calibrated on lognormal targets of 30 to 1,000 rows.
_MAX_TAIL_WEIGHT = 4
_RESIDUAL_SKEWNESS_WEIGHT = 4


class Bounds(NamedTuple):
    """Confidence bounds. `upper` is infinite where `HEAVY_TAIL_REASON` applies."""

    lower: np.ndarray
    upper: np.ndarray


class _Moments(NamedTuple):
    """The variance and the skewness of a mean over independent units, and the number of those units."""

    variance: np.ndarray
    skewness: np.ndarray
    unit_count: np.ndarray


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def compute_stability_bounds(
    score: np.ndarray | float,
    terms: np.ndarray,
    coarse_terms: np.ndarray,
    scale: Scale,
    *,
    groups: np.ndarray | None = None,
    k: int = 10,
    level: float = 0.95,
    trial_count: np.ndarray | float = np.inf,
    residuals: np.ndarray | None = None,
) -> Bounds:
    """Bound the score of the model fitted to all rows, from k-fold and (k // 2)-fold cross-validation.

    Parameters
    ----------
    score : float or ndarray
        The k-fold estimate. It always lies within the bounds.
    terms, coarse_terms : ndarray of shape (..., n)
        The row terms of k-fold CV, and of (k // 2)-fold CV on an independent partition.
    scale : {"unit", "positive", "real"}
        The range of the score: [0, 1], [0, inf) with lower scores better, or any number.
    groups : int ndarray of shape (..., n), optional
        The group of each row, numbered consecutively from 0.
    k : int
    level : float
    trial_count : float or ndarray
        On the unit scale, the number of rows that the score is a fraction of, if that is not all of them.
    residuals : ndarray of shape (..., n), optional
        For a score of squared errors, the signed errors. Their skewness reveals a long tail in a sample that
        is too small to contain an outlier.

    Returns
    -------
    Bounds
    """
    moments = _compute_moments(terms, groups)
    # Omitting one of k folds adds 1/(k - 1) times the variance that the whole training set causes in a term.
    fine_weight, coarse_weight = 1 / (k - 1), 1 / (k // 2 - 1)
    instability = _compute_moments(terms - coarse_terms, groups).variance / (fine_weight + coarse_weight)
    variance = np.minimum(moments.variance + instability, _MAX_VARIANCE_INFLATION[scale] * moments.variance)
    dof = (moments.unit_count - 1) / _UNITS_PER_DOF[scale]
    lower, upper = _compute_bounds(
        score, terms, moments._replace(variance=variance), dof, scale, level, trial_count, residuals
    )
    # The fold models train on fewer rows than the final one. Extrapolate the two estimates to all rows.
    slope = fine_weight / (coarse_weight - fine_weight)
    fine_mean, coarse_mean = terms.mean(-1), coarse_terms.mean(-1)
    if scale == "positive":
        lower = lower * np.fmin(fine_mean / coarse_mean, 1) ** slope
    elif scale == "real":
        shift = slope * (fine_mean - coarse_mean)
        lower, upper = lower + np.minimum(shift, 0), upper + np.maximum(shift, 0)
    return Bounds(lower, upper)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def compute_time_block_bounds(
    score: np.ndarray | float,
    terms: np.ndarray,
    time: np.ndarray,
    scale: Scale,
    *,
    level: float = 0.95,
    trial_count: np.ndarray | float = np.inf,
    residuals: np.ndarray | None = None,
) -> Bounds:
    """Bound the long-run score of a forecast, from the variance between consecutive blocks of time.

    Parameters
    ----------
    score, scale, level, trial_count, residuals
        As in `compute_stability_bounds`.
    terms : ndarray of shape (..., n)
        The row terms of the rows that forward chaining tested.
    time : ndarray of shape (n,)
        Their times, in any order. At least two must differ.

    Returns
    -------
    Bounds
    """
    distinct_times, steps = np.unique(time, return_inverse=True)
    block_count = min(TIME_BLOCK_COUNT, len(distinct_times))
    block_variance = _compute_moments(terms, steps * block_count // len(distinct_times)).variance
    moments = _compute_moments(terms, None)
    # So few blocks can agree by chance, or be shorter than the dependence. Two models set a minimum.
    min_variance = np.maximum(moments.variance, _compute_autoregressive_variance(terms, steps))
    moments = moments._replace(variance=np.maximum(block_variance, min_variance))
    return _compute_bounds(score, terms, moments, block_count - 1, scale, level, trial_count, residuals)


def _sum_deviations(terms: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """Return each unit's contribution to the error of the mean term, padded with zeros to n units."""
    n = terms.shape[-1]
    deviations = (terms - terms.mean(-1, keepdims=True)) / n
    if units is None:
        return deviations
    offsets = np.arange(0, terms.size, n).reshape(*terms.shape[:-1], 1)
    return np.bincount((units + offsets).ravel(), deviations.ravel(), terms.size).reshape(terms.shape)


def _compute_autoregressive_variance(terms: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Compute the variance of the mean term, if the sums for each time step are an AR(1) series."""
    deviations, step_count = _sum_deviations(terms, steps), steps.max() + 1
    scatter = (deviations * deviations).sum(-1)
    correlation = np.nan_to_num((deviations[..., 1:] * deviations[..., :-1]).sum(-1) / scatter)
    correlation = np.clip(correlation + (1 + 4 * correlation) / step_count, 0, 1)  # Corrects its bias.
    return scatter * np.minimum((1 + correlation) / (1 - correlation), step_count)


def _compute_moments(terms: np.ndarray, units: np.ndarray | None) -> _Moments:
    deviations = _sum_deviations(terms, units)
    unit_count = np.array(terms.shape[-1]) if units is None else units.max(-1) + 1
    squares = deviations * deviations
    scatter = squares.sum(-1)
    skewness = np.nan_to_num((squares * deviations).sum(-1) / scatter**1.5)
    return _Moments(scatter * unit_count / (unit_count - 1), skewness, unit_count)


def _compute_bounds(
    score: np.ndarray | float,
    terms: np.ndarray,
    moments: _Moments,
    dof: np.ndarray | float,
    scale: Scale,
    level: float,
    trial_count: np.ndarray | float,
    residuals: np.ndarray | None,
) -> Bounds:
    from scipy.special import stdtrit

    score = np.asarray(score, np.float64)
    half_width = stdtrit(dof, (1 + level) / 2) * np.sqrt(moments.variance)
    if scale == "unit":
        return _compute_wilson_bounds(score, half_width, np.minimum(trial_count, moments.unit_count), level)
    # A sample that lacks the rare large terms understates both the mean and the variance.
    right_skewness, left_skewness = np.maximum(moments.skewness, 0), np.maximum(-moments.skewness, 0)
    if scale == "real":
        return Bounds(score - half_width * (1 + left_skewness), score + half_width * (1 + right_skewness))
    divisor = np.where(score > 0, score, 1)
    dispersion = terms.var(-1) / divisor**2
    tail_weight = np.clip(dispersion / _GAUSSIAN_DISPERSION, 1, _MAX_TAIL_WEIGHT)
    if residuals is not None:
        squared_skewness = residuals.shape[-1] * _compute_moments(residuals, None).skewness ** 2
        tail_weight = np.clip(1 + _RESIDUAL_SKEWNESS_WEIGHT * squared_skewness, tail_weight, _MAX_TAIL_WEIGHT)
    upper = score * np.exp(half_width / divisor * (1 + tail_weight * right_skewness))
    is_imprecise = np.sqrt(moments.variance) > _HEAVY_TAIL_RELATIVE_ERROR * score
    is_heavy_tailed = (dispersion > _HEAVY_TAIL_DISPERSION) & is_imprecise
    return Bounds(score * np.exp(-half_width / divisor), np.where(is_heavy_tailed, np.inf, upper))


def _compute_wilson_bounds(
    score: np.ndarray, half_width: np.ndarray, trial_count: np.ndarray, level: float
) -> Bounds:
    """Compute Wilson's interval at the sample size for which the Wald interval has `half_width`."""
    binomial_variance = score * (1 - score)
    ratio = np.where(binomial_variance > 0, half_width**2 / binomial_variance, 0)  # t^2/sample size
    center = (score + ratio / 2) / (1 + ratio)
    radius = np.sqrt(ratio * binomial_variance + ratio**2 / 4) / (1 + ratio)
    # A score of 0 or 1 has no sample variance. This is the exact binomial bound for that outcome.
    min_probability = ((1 - level) / 2) ** (1 / trial_count)
    lower = np.clip(center - radius, 0, np.minimum(score, min_probability))
    return Bounds(lower, np.clip(center + radius, np.maximum(score, 1 - min_probability), 1))
