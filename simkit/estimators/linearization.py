"""Approximate any loss by a mean over rows, so that an interval can take its variance from the rows."""

import numpy as np

from simkit.core.losses import Loss
from simkit.core.metric_formulas import AreaUnderCurve
from simkit.core.metric_loss import MetricLoss
from simkit.core.metrics import expand_class_axis


def linearize_loss(
    loss: Loss,
    y: np.ndarray,
    is_tested: np.ndarray,
    predictions: np.ndarray,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Compute each tested row's term (B, n, M): its loss, or else the pooled loss plus its influence on it.

    `y`, `is_tested` and `weights` are (B, n), and `predictions` is (B, n, M), with a class axis for over two
    classes. The plain mean of the terms is the weighted loss: a row's weight scales its influence.
    """
    terms = _compute_terms(loss, y, is_tested, predictions, np.ones(y.shape) if weights is None else weights)
    if weights is None:
        return terms
    relative_weights = (weights * is_tested / weights.mean(1, where=is_tested, keepdims=True))[..., None]
    mean = (relative_weights * terms).mean(1, where=is_tested[..., None], keepdims=True)
    return mean + relative_weights * (terms - mean)


def _compute_terms(
    loss: Loss, y: np.ndarray, is_tested: np.ndarray, predictions: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    if loss.per_row:
        test = np.where(is_tested, np.arange(y.shape[1]), -1)
        return loss.compute_row_losses(y, test[:, None], predictions[:, None])[:, 0]
    metric = loss.metric if isinstance(loss, MetricLoss) else None
    formula = metric.formula if metric else AreaUnderCurve()
    assert formula is not None
    is_binary = loss.needs != "value" and predictions.ndim == 3
    terms = np.zeros(predictions.shape[:3])
    for b, m in np.ndindex(len(y), predictions.shape[2]):
        rows = is_tested[b]
        sample = y[b, rows], expand_class_axis(predictions[b, rows, m], 2 * is_binary)
        terms[b, rows, m] = formula.linearize(*sample, weights[b, rows], 1)(*sample)
    return terms if metric and metric.is_error else 1 - terms
