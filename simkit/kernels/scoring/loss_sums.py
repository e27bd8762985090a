"""Sums of losses that never materialize the per-row losses. Each SIMD lane holds one candidate."""

from typing import Any

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.simd.vector import LANES, broadcast, load_masked, store_masked, where

# Values of `kind`. With PRECOMPUTED, `predicted` already holds losses.
SQUARED, ABSOLUTE, ZERO_ONE, PRECOMPUTED = range(4)


@inline_kernel
def compute_loss(kind: int, actual: float, prediction: Any) -> Any:
    """Return the loss of type `kind` for a vector of predictions of the target `actual`."""
    if kind == SQUARED:
        return (actual - prediction) * (actual - prediction)
    if kind == ZERO_ONE:
        return where(prediction > 0.5, 1 - actual, actual) + 0.0 * prediction  # propagates NaN
    return prediction if kind == PRECOMPUTED else abs(actual - prediction)


@inline_kernel
def _sum_fit_losses(
    kind: int, y: np.ndarray, rows: np.ndarray, predicted: np.ndarray, m: int
) -> tuple[Any, int]:
    """Return one fit's loss sums for candidates m to m + LANES, and its number of test rows.

    `y` is (n,), the row list `rows` is (T,), and `predicted` is (T, M).
    """
    total, t = broadcast(0.0), 0
    while t < len(rows) and rows[np.uint64(t)] >= 0:
        actual = y[np.uint32(rows[np.uint64(t)])]
        total += compute_loss(kind, actual, load_masked(predicted, (t, m), predicted.shape[1] - m))
        t += 1
    return total, t


@kernel
def sum_losses(
    kind: int, y: np.ndarray, test: np.ndarray, predicted: np.ndarray, sums: np.ndarray, counts: np.ndarray
) -> None:
    """Fill `sums` (B, S, M) with each fit's loss sum, and `counts` (B, S) with its number of test rows.

    `y` is (B, n), `test` is (B, S, T), and `predicted` is (B, S, T, M).
    """
    M = sums.shape[2]
    for b in range(test.shape[0]):
        for s in range(test.shape[1]):
            for m in range(0, M, LANES):
                total, counts[b, s] = _sum_fit_losses(kind, y[b], test[b, s], predicted[b, s], m)
                store_masked(sums, (b, s, m), M - m, total)


@kernel
def compute_loss_moments(
    kind: int, targets: np.ndarray, weights: np.ndarray, predicted: np.ndarray, moments: np.ndarray
) -> None:
    """Fill `moments` (2, B, S, M) with the weighted mean and mean square of the losses at N points.

    `targets` (2, B or 1, N) holds each point's target and the additive noise term of its loss. `weights` is
    (N,), and `predicted` is (B, S, N, M).
    """
    M = moments.shape[3]
    for b in range(predicted.shape[0]):
        dataset = b % targets.shape[1]
        for s in range(predicted.shape[1]):
            for m in range(0, M, LANES):
                mean, mean_square = broadcast(0.0), broadcast(0.0)
                for i in range(len(weights)):
                    prediction = load_masked(predicted, (b, s, i, m), M - m)
                    loss = compute_loss(kind, targets[0, dataset, i], prediction) + targets[1, dataset, i]
                    mean += weights[i] * loss
                    mean_square += weights[i] * loss * loss
                store_masked(moments, (0, b, s, m), M - m, mean)
                store_masked(moments, (1, b, s, m), M - m, mean_square)


@kernel
def accumulate_fit_means(
    kind: int, y: np.ndarray, test: np.ndarray, predicted: np.ndarray, counts: np.ndarray, totals: np.ndarray
) -> None:
    """Add fits to running `totals` sequentially, so that the rounding does not depend on chunking.

    `predicted` is (B, S, T, M). If `counts` (B, S) is not empty, it is (B, S, 1, M) and holds each fit's
    loss sum. `totals` (6, B, M) holds: the number of losses; their sum; the number of fits with test rows;
    the first fit's mean loss; the sum of the fits' deviations from that mean; the sum of their squares.
    """
    M = predicted.shape[3]
    for b in range(predicted.shape[0]):
        for m in range(0, M, LANES):
            loss_count = totals[0, b, m]
            total = load_masked(totals, (1, b, m), M - m)
            fit_count = totals[2, b, m]
            first_mean = load_masked(totals, (3, b, m), M - m)
            deviations = load_masked(totals, (4, b, m), M - m)
            squares = load_masked(totals, (5, b, m), M - m)
            for s in range(predicted.shape[1]):
                if len(counts):
                    fit_sum, count = load_masked(predicted, (b, s, 0, m), M - m), counts[b, s]
                else:
                    fit_sum, count = _sum_fit_losses(kind, y[b], test[b, s], predicted[b, s], m)
                if count > 0:
                    mean = fit_sum * (1 / count)
                    if not fit_count:
                        first_mean = mean
                    loss_count, total, fit_count = loss_count + count, total + fit_sum, fit_count + 1
                    deviations = deviations + (mean - first_mean)
                    squares = squares + (mean - first_mean) * (mean - first_mean)
            state = broadcast(loss_count), total, broadcast(fit_count), first_mean, deviations, squares
            for i in range(6):
                store_masked(totals, (i, b, m), M - m, state[i])
