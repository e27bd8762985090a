"""Convert a classifier's scores (N, K), one for each class, to labels or probabilities in place."""

import math

import numpy as np

from simkit.kernels.compiler import kernel


@kernel
def encode_best_class(scores: np.ndarray, tie_tolerance: float) -> None:
    """One-hot encode the first maximum of each row.

    A row becomes NaN if it holds NaN, or if its two best scores differ by less than `tie_tolerance`.
    """
    for i in range(len(scores)):
        best_class, best, second, is_nan = 0, -np.inf, -np.inf, False
        for k in range(scores.shape[1]):
            score = scores[i, k]
            best_class = k if score > best else best_class
            best, second, is_nan = max(best, score), max(second, min(best, score)), is_nan | math.isnan(score)
        for k in range(scores.shape[1]):
            scores[i, k] = np.nan if is_nan or best - second < tie_tolerance else k == best_class


@kernel
def apply_softmax(logits: np.ndarray) -> None:
    """Replace each row with exp(logits - logsumexp(logits)).

    This form rounds probabilities near 1 as scikit-learn's naive Bayes does, which decides ties in its AUC.
    """
    for i in range(len(logits)):
        best_class, others = 0, 0.0
        for k in range(logits.shape[1]):
            best_class = k if logits[i, k] > logits[i, best_class] else best_class
        for k in range(logits.shape[1]):
            if k != best_class:
                others += math.exp(logits[i, k] - logits[i, best_class])
        log_total = math.log1p(others) + logits[i, best_class]
        for k in range(logits.shape[1]):
            logits[i, k] = math.exp(logits[i, k] - log_total)
