"""Compute metrics from weighted rows, and linearize them.

`y` and `weights` have shape (..., T), and broadcast. `predictions` has the same shape in regression, and an
additional last axis of classes in classification. `positive` is the index of the positive class.

A linearization is a function of single rows whose weighted mean approximates the metric to first order: the
metric plus its influence function. It lets an interval for a mean loss apply to any metric.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from simkit.core.losses import Loss, sum_weights_below

type Linearization = Callable[[np.ndarray, np.ndarray], np.ndarray]
type Average = Literal["binary", "macro", "weighted"]

_COMPLEX_STEP = 1e-100  # Im f(x + ih) / h is the derivative, without cancellation


class Formula(ABC):
    """The definition of a metric."""

    @abstractmethod
    def compute(
        self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray, positive: int
    ) -> np.ndarray:
        """Return the metric (...), which is NaN if it is undefined for the rows of nonzero weight."""

    @abstractmethod
    def linearize(
        self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray, positive: int
    ) -> Linearization:
        """Return the linearization around one sample (T,), as a function of other (y, predictions)."""


class _FunctionOfMeans(Formula):
    """A smooth function of the weighted means of K statistics of each row."""

    @abstractmethod
    def compute_statistics(self, y: np.ndarray, predictions: np.ndarray, center: np.ndarray) -> np.ndarray:
        """Return (..., T, K). Subtracting `center`, the mean of y, avoids cancellation in a variance."""

    @abstractmethod
    def combine_means(self, means: np.ndarray, positive: int) -> np.ndarray:
        """Reduce `means` (..., K), which may be complex, to the metric."""

    def compute(
        self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray, positive: int
    ) -> np.ndarray:
        statistics = self.compute_statistics(y, predictions, y.mean(-1, keepdims=True))
        with np.errstate(invalid="ignore", divide="ignore"):
            means = np.vecmat(weights, statistics) / weights.sum(-1, keepdims=True)
            return self.combine_means(means, positive)

    def linearize(
        self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray, positive: int
    ) -> Linearization:
        center = y.mean()
        means = weights @ self.compute_statistics(y, predictions, center) / weights.sum()
        steps = _COMPLEX_STEP * np.where(means == 0, 1, np.abs(means))
        with np.errstate(invalid="ignore", divide="ignore"):
            values = self.combine_means(means + 1j * np.diag(steps), positive)
        gradient = values.imag / steps
        intercept = values[0].real - gradient @ means
        return lambda y, predictions: intercept + self.compute_statistics(y, predictions, center) @ gradient


@dataclass(frozen=True)
class MeanLoss(_FunctionOfMeans):
    """A monotonic `transform` of the mean of `loss`."""

    loss: Loss
    transform: Callable[[np.ndarray], np.ndarray] = np.positive

    def compute_statistics(self, y: np.ndarray, predictions: np.ndarray, center: np.ndarray) -> np.ndarray:
        if predictions.ndim > y.ndim and predictions.shape[-1] == 2:
            predictions = predictions[..., 1]
        return self.loss.function(y, predictions)[..., None]

    def combine_means(self, means: np.ndarray, positive: int) -> np.ndarray:
        return self.transform(means[..., 0])


class RSquared(_FunctionOfMeans):
    """1 - mean squared error / variance of y."""

    def compute_statistics(self, y: np.ndarray, predictions: np.ndarray, center: np.ndarray) -> np.ndarray:
        return np.stack(np.broadcast_arrays((y - predictions) ** 2, y - center, (y - center) ** 2), -1)

    def combine_means(self, means: np.ndarray, positive: int) -> np.ndarray:
        variance = means[..., 2] - means[..., 1] ** 2
        return np.where(variance.real > 1e-12 * means[..., 2].real, 1 - means[..., 0] / variance, np.nan)


class _ConfusionMetric(_FunctionOfMeans):
    """A function of each class's rates of true positives, of actual rows and of predicted rows."""

    def compute_statistics(self, y: np.ndarray, predictions: np.ndarray, center: np.ndarray) -> np.ndarray:
        classes = np.arange(predictions.shape[-1])
        is_actual, is_predicted = np.broadcast_arrays(
            y[..., None] == classes, predictions.argmax(-1)[..., None] == classes
        )
        indicators = np.concatenate([is_actual & is_predicted, is_actual, is_predicted], -1)
        return indicators + 0 * predictions.sum(-1, keepdims=True)  # propagates NaN


@dataclass(frozen=True)
class ClassRatio(_ConfusionMetric):
    """A ratio for each class against the rest, which is selected or averaged as in scikit-learn.

    `make_ratio(true_positive, actual, predicted)` returns the numerator and the denominator. The ratio of a
    class that occurs in y is 0 if its denominator is.
    """

    make_ratio: Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    average: Average

    def combine_means(self, means: np.ndarray, positive: int) -> np.ndarray:
        true_positive, actual, predicted = np.split(means, 3, -1)
        numerator, denominator = self.make_ratio(true_positive, actual, predicted)
        is_zero = np.abs(denominator.real) < 1e-14
        ratios = np.where(is_zero, 0, numerator / denominator)
        is_defined = ~is_zero | ((actual.real > 0) & (predicted.real == 0))
        if self.average == "binary":
            return np.where(is_defined, ratios, np.nan)[..., positive]
        class_weights = actual if self.average == "weighted" else is_defined
        return (ratios * class_weights).sum(-1) / class_weights.sum(-1)


class MatthewsCorrelation(_ConfusionMetric):
    """The correlation of the actual and the predicted class indicators, or 0 if either is constant."""

    def combine_means(self, means: np.ndarray, positive: int) -> np.ndarray:
        true_positive, actual, predicted = np.split(means, 3, -1)
        variances = (1 - (actual**2).sum(-1)) * (1 - (predicted**2).sum(-1))
        covariance = (true_positive - actual * predicted).sum(-1)
        return np.where(np.abs(variances.real) < 1e-14, 0, covariance / np.sqrt(variances))


class _RankMetric(Formula):
    """A metric of how scores rank one class against the rest. Several classes give the mean over them."""

    @abstractmethod
    def compute_sorted(self, scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
        """Return the metric, given ascending `scores` and each row's weight as a positive and a negative."""

    @abstractmethod
    def linearize_sorted(
        self, scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray
    ) -> Linearization:
        """Return a function of (is_positive, score), for one sample whose weights sum to 1."""

    def compute(
        self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray, positive: int
    ) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            values = [
                self.compute_sorted(*sort_by_score(y == c, predictions[..., c], weights))
                for c in _list_positive_classes(predictions, positive)
            ]
        return np.mean(values, 0) + 0 * predictions.sum((-2, -1))  # propagates NaN

    def linearize(
        self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray, positive: int
    ) -> Linearization:
        with np.errstate(invalid="ignore", divide="ignore"):
            functions = {
                c: self.linearize_sorted(*sort_by_score(y == c, predictions[:, c], weights / weights.sum()))
                for c in _list_positive_classes(predictions, positive)
            }
        return lambda y, predictions: np.mean(
            [function(y == c, predictions[..., c]) for c, function in functions.items()], 0
        )


def _list_positive_classes(predictions: np.ndarray, positive: int) -> list[int]:
    return [positive] if predictions.shape[-1] == 2 else list(range(predictions.shape[-1]))


def sort_by_score(
    is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ascending scores, and in that order each row's weight as a positive and as a negative."""
    order = scores.argsort(-1)
    weights, is_positive = (np.take_along_axis(array, order, -1) for array in (weights, is_positive))
    return np.take_along_axis(scores, order, -1), weights * is_positive, weights * ~is_positive


def _accumulate_from_zero(values: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(values, include_initial=True)


class AreaUnderCurve(_RankMetric):
    """The probability that a positive row outscores a negative one. A tie counts as 1/2."""

    def compute_sorted(self, scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
        below, tied_or_below = sum_weights_below(scores, negatives)
        return np.vecdot(positives, below + tied_or_below) / (2 * positives.sum(-1) * negatives.sum(-1))

    def linearize_sorted(
        self, scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray
    ) -> Linearization:
        """Use the placement values of DeLong, DeLong and Clarke-Pearson (1988)."""
        auc, positive_rate = self.compute_sorted(scores, positives, negatives), positives.sum()
        positive_cdf, negative_cdf = (_accumulate_from_zero(w / w.sum()) for w in (positives, negatives))

        def compute_row_values(is_positive: np.ndarray, new_scores: np.ndarray) -> np.ndarray:
            left, right = scores.searchsorted(new_scores), scores.searchsorted(new_scores, "right")
            as_positive = ((negative_cdf[left] + negative_cdf[right]) / 2 - auc) / positive_rate
            as_negative = (1 - (positive_cdf[left] + positive_cdf[right]) / 2 - auc) / (1 - positive_rate)
            return auc + np.where(is_positive, as_positive, as_negative)

        return compute_row_values


class AveragePrecision(_RankMetric):
    """The mean over positive rows of the precision with that row's score as the threshold."""

    @staticmethod
    def _compute_precisions(
        scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision and the predicted weight at each threshold."""
        true_positive, predicted = (
            sum_weights_below(-scores[..., ::-1], weights[..., ::-1])[1][..., ::-1]
            for weights in (positives, positives + negatives)
        )
        predicted = np.where(predicted > 0, predicted, 1)
        return true_positive / predicted, predicted

    def compute_sorted(self, scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
        precisions, _ = self._compute_precisions(scores, positives, negatives)
        return np.vecdot(positives, precisions) / positives.sum(-1)

    def linearize_sorted(
        self, scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray
    ) -> Linearization:
        value, positive_rate = self.compute_sorted(scores, positives, negatives), positives.sum()
        precisions, predicted = self._compute_precisions(scores, positives, negatives)
        # A row changes the precision at every threshold up to its score, by (y - precision) / predicted.
        gains, costs = (_accumulate_from_zero(positives / predicted * factor) for factor in (1, precisions))

        def compute_row_values(is_positive: np.ndarray, new_scores: np.ndarray) -> np.ndarray:
            precision = precisions[np.minimum(scores.searchsorted(new_scores), len(scores) - 1)]
            right = scores.searchsorted(new_scores, "right")
            return value + (is_positive * (precision - value + gains[right]) - costs[right]) / positive_rate

        return compute_row_values
