"""Draw targets, given their conditional mean."""

import numpy as np

from simkit.distributions.base import Sample
from simkit.kernels.sampling.variates import draw_standard_normal


def draw_gaussian_targets(
    rng: np.random.Generator, X: np.ndarray, mean: np.ndarray, noise: float | np.ndarray
) -> Sample:
    """Draw y = `mean` + `noise` z, (B, n), for standard normal z."""
    y = draw_standard_normal(rng, *mean.shape)
    y *= noise
    y += mean
    return Sample(X, y, mean, noise)


def draw_class_labels(rng: np.random.Generator, X: np.ndarray, probability: np.ndarray) -> Sample:
    """Draw class indices (B, n) from the `probability` of class 1 (B, n), or of each class (B, n, C)."""
    uniform = rng.random(probability.shape[:2])
    if probability.ndim == 2:
        return Sample(X, (uniform < probability).astype(np.float64), probability)
    return Sample(X, (uniform[..., None] >= probability.cumsum(2)[..., :-1]).sum(2, np.float64), probability)
