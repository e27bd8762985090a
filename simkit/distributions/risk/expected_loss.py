"""Average a loss over test rows, integrating out the noise in y where its distribution is known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simkit.core.losses import Loss, count_misordered_pairs
from simkit.core.metric_loss import MetricLoss
from simkit.distributions.base import Sample
from simkit.kernels.scoring import loss_sums
from simkit.kernels.scoring.normal_integrals import compute_folded_normal_means

# The variance of a sampled metric, such as the AUC, is estimated from this many disjoint subsamples.
_SUBSAMPLE_COUNT = 8


@dataclass(frozen=True, eq=False)
class Risk:
    """True risks (B, S, M), with their sampling variance if they come from a random test sample."""

    value: np.ndarray
    variance: np.ndarray | None = None


def compute_gaussian_loss(loss: Loss, error_mean: np.ndarray, variance: float | np.ndarray) -> np.ndarray:
    """Compute E[e^2] or E|e| for a normal error e with mean `error_mean` and `variance`."""
    if loss.is_squared_error:
        return error_mean * error_mean + variance
    standard_deviation = np.sqrt(
        variance if np.size(variance) == 1 else np.broadcast_to(variance, error_mean.shape)
    )
    folded = np.array(error_mean, order="C")
    compute_folded_normal_means(folded.ravel(), np.ravel(standard_deviation))
    return folded


def compute_expected_loss(
    loss: Loss, sample: Sample, predicted: np.ndarray, n_classes: int, is_random: bool
) -> Risk:
    """Compute the risk of predictions (B, S, N, M) at `sample`: random rows, or else quadrature nodes."""
    N = predicted.shape[2]
    if isinstance(loss, MetricLoss):
        y, weights = sample.y[:, None], np.ones((1, 1, N))
        return _compute_sampled_risk(
            lambda rows: loss.compute_set_losses(y[..., rows], predicted[:, :, rows], weights[..., rows])
        )
    if loss.per_pair:
        return _compute_auc_risk(sample.y if sample.mean is None else sample.mean, predicted, is_random)
    loss_code, target, noise_variance, values = _make_kernel_arguments(loss, sample, predicted, n_classes)
    weights = np.full(N, 1 / N) if sample.weights is None else sample.weights
    moments = np.empty((2, *predicted.shape[:2], predicted.shape[3]))
    terms = np.stack(np.broadcast_arrays(target, noise_variance))
    loss_sums.compute_loss_moments(loss_code, terms, weights, np.ascontiguousarray(values), moments)
    return Risk(moments[0], np.maximum(moments[1] - moments[0] ** 2, 0) / (N - 1) if is_random else None)


def _make_kernel_arguments(
    loss: Loss, sample: Sample, predicted: np.ndarray, n_classes: int
) -> tuple[int, np.ndarray, float | np.ndarray, np.ndarray]:
    """Return the loss code, the target, the noise variance and the values for `compute_loss_moments`.

    The values are predictions if the kernel has a closed form for the loss, and otherwise each row's loss.
    """
    mean, kernel = sample.mean, loss.kernel if predicted.ndim == 4 else None
    if mean is None or not (n_classes or loss.has_gaussian_closed_form):
        if kernel is not None:
            return kernel, sample.y, 0.0, predicted
        losses = loss.function(sample.y[:, None, :, None], predicted)
    elif kernel == loss_sums.SQUARED:
        return kernel, mean, mean * (1 - mean) if n_classes else sample.noise**2, predicted
    elif kernel == loss_sums.ZERO_ONE:
        return kernel, mean, 0.0, predicted
    elif n_classes:
        probabilities = np.stack([1 - mean, mean], 2) if mean.ndim == 2 else mean
        class_losses = (loss.function(np.full((1, 1, 1, 1), float(c)), predicted) for c in range(n_classes))
        terms = [probabilities[:, None, :, c, None] * class_loss for c, class_loss in enumerate(class_losses)]
        losses = np.sum(terms, axis=0)
    else:
        noise = np.asarray(sample.noise)[:, None, :, None] if np.ndim(sample.noise) else sample.noise
        losses = compute_gaussian_loss(loss, predicted - mean[:, None, :, None], noise**2)
    return loss_sums.PRECOMPUTED, sample.y, 0.0, losses


def _compute_auc_risk(positive: np.ndarray, predicted: np.ndarray, is_random: bool) -> Risk:
    """Compute 1 - AUC over pairs of distinct rows, where `positive` (B, N) is each row's P(y = 1)."""

    def compute_subsample_risk(rows: slice) -> np.ndarray:
        weight = positive[:, None, rows]
        self_pair_weight = (weight * (1 - weight)).sum(2)[..., None]
        pair_weight = (weight.sum(2) * (1 - weight).sum(2))[..., None]
        misordered_weight = count_misordered_pairs(predicted[:, :, rows], weight, 1 - weight)
        return (misordered_weight - self_pair_weight / 2) / (pair_weight - self_pair_weight)

    if not is_random:
        return Risk(compute_subsample_risk(slice(None)))
    return _compute_sampled_risk(compute_subsample_risk)


def _compute_sampled_risk(compute_subsample_risk: Callable[[slice], np.ndarray]) -> Risk:
    """Compute the risk on all rows of a random sample, and its variance from disjoint subsamples."""
    risk = compute_subsample_risk(slice(None))
    subsamples = (slice(start, None, _SUBSAMPLE_COUNT) for start in range(_SUBSAMPLE_COUNT))
    subsample_risks = np.ma.masked_invalid(np.stack(list(map(compute_subsample_risk, subsamples)), -1))
    return Risk(risk, (subsample_risks.var(-1, ddof=1) / _SUBSAMPLE_COUNT).filled(0))
