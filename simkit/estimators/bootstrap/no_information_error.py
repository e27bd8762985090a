"""The no-information error (ESL 7.58): the mean loss over all n^2 pairs of a target and a prediction."""

import numpy as np

from simkit.estimators.base import Problem
from simkit.kernels.sampling.random_keys import derive_keys, draw_permutations
from simkit.kernels.scoring import loss_sums

_MAX_PAIR_COUNT = 2**24


def compute_no_information_error(problem: Problem) -> np.ndarray:
    """Compute the no-information error of the fit to all rows, (B, M).

    It is exact, except for a custom regression loss, or the weighted absolute loss, with
    n^2 > `_MAX_PAIR_COUNT` (4,096 rows).
    """
    batch, loss, predictions = problem.batch, problem.loss, problem.whole.held_out
    if batch.sample_weight is not None:
        return _compute_weighted_error(problem, batch.sample_weight)
    if batch.n_classes:
        rows, total = batch.make_row_indices()[:, None], np.zeros(1)
        for label in range(batch.n_classes):
            sums, _ = loss.sum_by_split(np.full_like(batch.y, label), rows, predictions)
            total = total + (batch.y == label).mean(1, keepdims=True) * sums[:, 0]
        return total / batch.n
    y_mean = batch.y.mean(1)[:, None, None]
    if loss.kernel == loss_sums.SQUARED:
        return batch.y.var(1)[:, None] + ((predictions[:, 0] - y_mean) ** 2).mean(1)
    if loss.kernel == loss_sums.ABSOLUTE:
        # The pairs between two sets are the pairs of their union, minus the pairs within each.
        fitted = predictions[:, 0] - y_mean
        y = np.broadcast_to(batch.y[..., None] - y_mean, fitted.shape)
        union_sum = _sum_pairwise_distances(np.concatenate([y, fitted], 1))
        return (union_sum - _sum_pairwise_distances(y) - _sum_pairwise_distances(fitted)) / batch.n**2
    return _average_over_cyclic_shifts(problem, predictions)


def _compute_weighted_error(problem: Problem, weights: np.ndarray) -> np.ndarray:
    """Weight each pair by the product of its rows' `weights` (B, n)."""
    batch, loss, predictions = problem.batch, problem.loss, problem.whole.held_out
    rows, fractions = batch.make_row_indices()[:, None], weights / weights.sum(1, keepdims=True)
    if batch.n_classes:
        return np.sum(
            [
                fractions.sum(1, where=batch.y == label, keepdims=True)
                * loss.sum_by_split(np.full_like(batch.y, label), rows, predictions, fractions)[0][:, 0]
                for label in range(batch.n_classes)
            ],
            axis=0,
        )
    if loss.kernel == loss_sums.SQUARED:
        y_mean = (fractions * batch.y).sum(1, keepdims=True)
        squares = (batch.y - y_mean)[..., None] ** 2 + (predictions[:, 0] - y_mean[..., None]) ** 2
        return (fractions[:, None] @ squares)[:, 0]
    return _average_over_cyclic_shifts(problem, predictions)


def _sum_pairwise_distances(values: np.ndarray) -> np.ndarray:
    """Sum |a - b| over the unordered pairs along axis 1, as the sum of (2i + 1 - count) sorted[i]."""
    count = values.shape[1]
    return (np.sort(values, axis=1) * np.arange(1 - count, count, 2)[:, None]).sum(1)


def _average_over_cyclic_shifts(problem: Problem, predictions: np.ndarray) -> np.ndarray:
    """Average the loss over cyclic shifts of a permutation of y. All n shifts contain each pair once."""
    batch = problem.batch
    permutation = draw_permutations(derive_keys(batch.keys, "no information"), batch.n)
    shift_count = min(batch.n, max(1, _MAX_PAIR_COUNT // batch.n))
    weights, total, total_weight = batch.sample_weight, np.zeros(1), np.zeros(1)
    for shift in range(shift_count):
        rows, pair_weights = np.roll(permutation, shift, 2), None
        if weights is not None:  # The prediction of row i meets the target of row rows[i].
            pair_weights = weights * np.take_along_axis(weights, rows[:, 0].argsort(1), 1)
        sums, counts = problem.loss.sum_by_split(batch.y, rows, predictions, pair_weights)
        total, total_weight = total + sums[:, 0], total_weight + counts
    return total / total_weight
