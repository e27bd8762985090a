"""Compute a classifier's logits, and convert them to the predictions that a loss needs."""

from collections.abc import Callable

import numpy as np

from simkit.core.losses import PredictionType
from simkit.kernels.scoring.class_predictions import apply_softmax, encode_best_class

TIE_TOLERANCE = 1e-9  # between two logits that are closer, rounding error may decide scikit-learn's label


def compute_logits(predict: Callable[..., np.ndarray], coef: np.ndarray, *points: np.ndarray) -> np.ndarray:
    """Return the logits (B, S, T, M, ...) of `coef` (B, S, 1 + p, M, ...).

    `predict` is `predict_rows` or `predict_points`, and `points` are its other arguments.
    """
    logits = predict(coef.reshape(*coef.shape[:3], -1), *points)
    return logits.reshape(*logits.shape[:3], *coef.shape[3:])


def convert_to_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of the C-contiguous `logits` (..., K), which it overwrites."""
    apply_softmax(logits.reshape(-1, logits.shape[-1]))
    return logits


def convert_to_labels(scores: np.ndarray, tie_tolerance: float = TIE_TOLERANCE) -> np.ndarray:
    """One-hot encode the best of the C-contiguous `scores` (..., K) in place. A tie gives NaN."""
    encode_best_class(scores.reshape(-1, scores.shape[-1]), tie_tolerance)
    return scores


def convert_logits(logits: np.ndarray, needs: PredictionType) -> np.ndarray:
    """Convert log odds (B, S, T, M), or logits (B, S, T, M, K), to predictions. A tied label is NaN."""
    if logits.ndim == 5:
        return convert_to_labels(logits) if needs == "label" else convert_to_probabilities(logits)
    if needs == "label":
        return np.where(abs(logits) >= TIE_TOLERANCE, logits > 0, np.nan)
    with np.errstate(over="ignore"):
        return logits if needs == "score" else 1 / (1 + np.exp(-logits))
