"""Measure how well out-of-fold probabilities match the observed frequencies."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from simkit.advisor.scoring import Interval, Linearized, Predictions, Scorer

_MIN_PROBABILITY = 1e-3  # a forest predicts exactly 0 and 1, whose log odds are infinite
_MAX_BIN_COUNT, _MIN_BIN_COUNT, _ROWS_PER_BIN = 10, 3, 20
# The final model's true slope varies with its training rows about as much as the estimate of it does.
_SLOPE_ERROR_FACTOR = 2**0.5
_MAX_ITERATIONS, _TOLERANCE, _MAX_STEP = 50, 1e-8, 2.0


class Calibration(NamedTuple):
    """The calibration of the probabilities of the class `label`.

    Attributes
    ----------
    intercept : Interval
        The shift in log odds that makes the mean probability right. It is ideally 0.
    slope : Interval
        The coefficient of the log odds in a logistic regression of the outcome. It is ideally 1, and lower
        if the probabilities are too extreme. It is NaN if they separate the classes.
    predicted, observed, counts : ndarray
        The curve: for each quantile bin, the mean probability, the frequency and the number of rows.
    """

    learner: str
    label: Any
    intercept: Interval
    slope: Interval
    predicted: np.ndarray
    observed: np.ndarray
    counts: np.ndarray


def measure_calibration(scorer: Scorer, learner: str, predictions: Predictions) -> list[Calibration]:
    """Return the calibration of the positive class or, with more than two classes, of each."""
    classes = scorer.batch.classes
    if classes is None or "probability" not in predictions.main.predictions:
        return []
    results = []
    for index in [scorer.positive] if len(classes) == 2 else range(len(classes)):
        outcomes = (scorer.y == index) * 1.0
        main, coarse = (out_of_fold.predictions["probability"][:, index] for out_of_fold in predictions)
        intervals = []
        for has_slope in (False, True):
            terms, coarse_terms = (
                fit_recalibration(outcomes, p, scorer.weights, has_slope) for p in (main, coarse)
            )
            value, factor = terms.mean(), _SLOPE_ERROR_FACTOR if has_slope else 1
            statistic = Linearized(value, terms, coarse_terms).rescale_terms(factor, (1 - factor) * value)
            intervals.append(scorer.compute_bounds(statistic, "real"))
        curve = _compute_curve(outcomes, main, scorer.weights)
        results.append(Calibration(learner, classes.tolist()[index], intervals[0], intervals[1], *curve))
    return results


def fit_recalibration(
    outcomes: np.ndarray, p: np.ndarray, weights: np.ndarray, has_slope: bool
) -> np.ndarray:
    """Return the row terms of the slope, or of the intercept at slope 1. They are NaN without a maximum."""
    log_odds = special.logit(np.clip(p, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    design = np.column_stack([np.ones(len(p)), log_odds][: 1 + has_slope])
    offset, coef = 0 if has_slope else log_odds, np.zeros(design.shape[1])
    for _ in range(_MAX_ITERATIONS):
        fitted = special.expit(offset + design @ coef)
        hessian = (design.T * (weights * fitted * (1 - fitted))) @ design
        if np.linalg.matrix_rank(hessian) < len(coef):
            break
        influences = (design * (weights * (outcomes - fitted))[:, None]) @ np.linalg.inv(hessian)
        step = influences.sum(0)
        if np.abs(step).max() < _TOLERANCE:
            return coef[-1] + len(p) * influences[:, -1]
        coef += step / max(1, np.abs(design @ step).mean() / _MAX_STEP)
    return np.full(len(p), np.nan)


def _compute_curve(
    outcomes: np.ndarray, p: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    bin_count = np.clip(len(p) // _ROWS_PER_BIN, _MIN_BIN_COUNT, _MAX_BIN_COUNT)
    bins = np.quantile(p, np.arange(1, bin_count) / bin_count).searchsorted(p)
    totals = np.bincount(bins, weights)
    is_used = totals > 0
    predicted, observed = (np.bincount(bins, weights * x)[is_used] / totals[is_used] for x in (p, outcomes))
    return predicted, observed, np.bincount(bins)[is_used]
