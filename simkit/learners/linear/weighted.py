"""Fit least squares, ridge or the lasso to weighted rows, with the solver for unweighted rows."""

from dataclasses import replace
from typing import Literal

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Learner, Request, Traits
from simkit.core.losses import LOSSES, gather_weights
from simkit.core.splits import Splits
from simkit.exceptions import DataError
from simkit.learners.linear.base import LinearLearner

_MAX_CHUNK_ELEMENTS = 2**20
_MIN_RESIDUAL_LEVERAGE = 1e-6  # dividing by a smaller 1 - h loses too many digits


@component
class WeightedRegression(LinearLearner):
    """Fits `learner` to unweighted rows that have the weighted means and cross-products of a training set.

    `reduction` says whether the objective of `learner` has the sum or the mean of the squared errors.
    """

    learner: Learner
    reduction: Literal["sum", "mean"]
    intercept: bool = True

    @property
    def traits(self) -> Traits:
        return self.learner.traits

    @property
    def candidates(self) -> Candidates:
        return self.learner.candidates

    def fit_coefficients(self, batch: Batch, splits: Splits) -> np.ndarray:
        require_training_weight(batch, splits)
        coef = np.empty((len(batch), len(splits), 1 + batch.p, len(self.candidates)))
        request, start = Request(LOSSES["squared"], coef=True), 0
        max_set_count = max(1, _MAX_CHUNK_ELEMENTS // (batch.n * batch.p))
        for chunk in splits.chunks(batch.n):
            for (datasets, fits), training_sets in chunk.iter_training_sets(batch, max_set_count):
                unweighted, scales = self._absorb_weights(training_sets)
                solution = self.learner.fit(unweighted, Splits.whole(unweighted, predict=False), request).coef
                assert solution is not None
                coef[datasets, start + fits] = solution[:, 0]
                coef[datasets, start + fits, 0] /= scales
            start += len(chunk)
        return coef

    def _absorb_weights(self, batch: Batch) -> tuple[Batch, np.ndarray]:
        """Return the equivalent unweighted datasets, and the factor (B, 1) on their intercepts."""
        assert batch.sample_weight is not None
        mean_weights = batch.sample_weight.mean(1, keepdims=True)
        scales = np.sqrt(mean_weights) if self.reduction == "sum" else np.ones_like(mean_weights)
        roots = np.sqrt(batch.sample_weight / mean_weights)[..., None]
        X, y = (
            scales[..., None] * (_reflect_rows(values, roots) if self.intercept else roots * values)
            for values in (batch.X, batch.y[..., None])
        )
        return replace(batch, X=X, y=y[..., 0], sample_weight=None), scales


def _reflect_rows(values: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Return rows (B, n, q) whose means and centered cross-products are the weighted ones of `values`.

    `roots` (B, n, 1) are the square roots of weights that average 1. The scaled deviations are orthogonal
    to `roots`, so the Householder reflection that maps `roots` to a vector of -1 gives them the mean 0.
    """
    n, origin = values.shape[1], np.take_along_axis(values, roots.argmax(1, keepdims=True), 1)
    deviations = values - origin  # exactly 0 in a constant column
    mean = (roots**2).mT @ deviations / n
    deviations = roots * (deviations - mean)
    deviations -= (roots + 1) * (deviations.sum(1, keepdims=True) / (n + roots.sum(1, keepdims=True)))
    return origin + mean + deviations


def predict_ridge_leave_one_out(batch: Batch, alphas: np.ndarray) -> np.ndarray | None:
    """Predict each row from the weighted fit to the others, (B, n, M). None if a leverage h is near 1."""
    assert batch.sample_weight is not None
    weights = batch.sample_weight[..., None]
    total = weights.sum(1, keepdims=True)
    X, y = (values - weights.mT @ values / total for values in (batch.X, batch.y[..., None]))
    _, singular_values, Vt = np.linalg.svd(np.sqrt(weights) * X, full_matrices=False)
    scores, inverse = X @ Vt.mT, 1 / (singular_values[..., None] ** 2 + alphas)
    residuals = y - scores @ (inverse * (scores.mT @ (weights * y)))
    leverages = weights * (1 / total + scores**2 @ inverse)
    if not (1 - leverages > _MIN_RESIDUAL_LEVERAGE).all():
        return None
    return batch.y[..., None] - residuals / (1 - leverages)


def require_training_weight(batch: Batch, splits: Splits) -> None:
    """Raise DataError if all rows of a training set have the weight 0."""
    assert batch.sample_weight is not None
    is_positive = batch.sample_weight > 0
    counts = gather_weights(is_positive, splits.test if splits.train is None else splits.train).sum(2)
    if not (is_positive.sum(1, keepdims=True) - counts if splits.train is None else counts).all():
        raise DataError("sample_weight is 0 in every row of a training set. Drop the rows of weight 0.")
