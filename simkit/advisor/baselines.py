"""Score the predictions that need no model: the best constant, and the last value of a series."""

import math

import numpy as np

from simkit.advisor.scoring import Scorer
from simkit.core.metrics import Metric
from simkit.estimators.forward_chaining import ForwardChaining


def compute_baselines(scorer: Scorer, metrics: list[Metric]) -> list[tuple[float, float]]:
    """Return the baseline and the best constant's score, for each metric. They differ only in a forecast.

    The last class label is no probability, so the metrics of probabilities keep the constant.
    """
    last_values = None if scorer.time is None else _predict_last_values(scorer)
    baselines = []
    for metric in metrics:
        baseline = constant = _compute_constant_baseline(scorer, metric)
        if last_values is not None and metric.needs not in ("probability", "density"):
            baseline = scorer.compute_value(metric, last_values)
        baselines.append((baseline, constant))
    return baselines


def _compute_constant_baseline(scorer: Scorer, metric: Metric) -> float:
    """Return the best value of the metric's formula that one prediction for all tested rows attains."""
    assert metric.formula is not None
    y, weights, class_count = scorer.y, scorer.weights, scorer.batch.n_classes
    if metric.needs == "density":
        return math.nan
    if class_count:  # the rows of a class are interchangeable, so one weighted row represents them
        y, weights = np.arange(class_count), np.bincount(y.astype(np.intp), weights, class_count)
        constants = [weights / weights.sum(), *np.eye(class_count)]
    else:
        constants = [
            np.average(y, weights=weights),
            np.quantile(y, 0.5, weights=weights, method="inverted_cdf"),
        ]
    values = [
        metric.formula.compute(
            y, np.broadcast_to(constant, (len(y), *constant.shape)), weights, scorer.positive
        )
        for constant in constants
    ]
    best = float((np.fmin if metric.is_error else np.fmax).reduce(values))
    return best if metric.is_error else round(best, 12) + 0.0  # an R2 of 1e-16 is 0


def _predict_last_values(scorer: Scorer) -> np.ndarray:
    """Predict each tested row by the mean target, or the class proportions, of the last known time step.

    That is the step before the row's own or, if a horizon was set, before its block; in both cases less the
    gap. In a panel it is the last step of the row's group, where the group has one.
    """
    batch, chaining = scorer.batch, scorer.design.resampling
    assert isinstance(chaining, ForwardChaining)
    steps = chaining.compute_time_steps(batch)[0].astype(np.int64)
    step_count, origins = steps.max() + 1, steps[scorer.rows]
    if scorer.design.has_fixed_horizon and chaining.horizon:
        origins = origins - (origins - step_count) % chaining.horizon
    last_steps = origins - chaining.gap - 1
    targets = np.eye(batch.n_classes)[batch.y[0].astype(np.intp)] if batch.n_classes else batch.y[0, :, None]
    _, predictions = _find_latest_means(steps, targets, last_steps)
    if batch.groups is not None and chaining.ignore_groups:
        offsets = batch.groups[0] * step_count
        keys, own_predictions = _find_latest_means(
            offsets + steps, targets, offsets[scorer.rows] + last_steps
        )
        predictions = np.where((keys >= offsets[scorer.rows])[:, None], own_predictions, predictions)
    return predictions if batch.n_classes else predictions[:, 0]


def _find_latest_means(
    keys: np.ndarray, targets: np.ndarray, queries: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest key up to each query (-1 if none), and the mean of `targets` (n, K) at that key."""
    distinct_keys, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(codes, column) / counts for column in targets.T])
    indices = distinct_keys.searchsorted(queries, "right") - 1
    return np.where(indices < 0, -1, distinct_keys[indices]), means[indices]
