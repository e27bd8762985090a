"""Dual ridge systems, for data with no more rows than columns.

With K = X X', the slopes are X'a, where (K + alpha I) a = y on the centered training rows. A row that occurs
c times has weight sqrt(c).
"""

from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import kernel
from simkit.kernels.linalg.gram import TrainingSets, list_distinct_training_rows

_MIN_REMAINING_FRACTION = 1e-2  # of the trace after centering; less means too much cancellation


class DualSystems(NamedTuple):
    grams: np.ndarray  # (F, w, w), as factorization.py takes them
    means: np.ndarray  # (F, w), the weighted, centered column means of K and then the mean of y
    orders: np.ndarray  # (F,), the number of distinct training rows
    rows: np.ndarray  # (F, n), those rows
    weights: np.ndarray  # (F, n)
    null_eigenvalues: np.ndarray  # (F,), the eigenvalue given to the constant vector


@kernel
def compute_dual_grams(data: TrainingSets, fits: np.ndarray, counts: np.ndarray, out: DualSystems) -> None:
    """Fill `out` with the system of each fit over its distinct training rows. `data.X` is K (B, n, n).

    Centering makes the constant a null vector. Giving it the mean eigenvalue leaves the solution unchanged
    and allows alpha = 0. A system that loses too many digits in centering is NaN. `counts` (n,) is a
    workspace.
    """
    K, y, test, train = data
    grams, means, orders, rows, weights, null_eigenvalues = out
    n = y.shape[1]
    for f in range(len(fits)):
        b, s = divmod(fits[f], test.shape[1])
        fit_rows, weight, G, mean = rows[f], weights[f], grams[f], means[f]
        order = orders[f] = list_distinct_training_rows(test[b, s], train[b, s], fit_rows, counts)
        size = y_sum = grand_mean = trace = 0.0
        for j in range(n):
            mean[j] = 0.0
        for i in range(order):
            count, products = float(counts[i]), K[b, fit_rows[i]]
            for j in range(n):
                mean[j] += count * products[j]
            size += count
            y_sum += count * (y[b, fit_rows[i]] - y[b, fit_rows[0]])
            trace += count * products[fit_rows[i]]
        for i in range(order):
            weight[i], mean[i] = np.sqrt(counts[i]), mean[fit_rows[i]] / size
            grand_mean += counts[i] * mean[i] / size
        centered_trace = trace - size * grand_mean
        null_eigenvalues[f] = (
            centered_trace / order if centered_trace > _MIN_REMAINING_FRACTION * trace else np.nan
        )
        for i in range(order):
            products, offset, scale = (
                K[b, fit_rows[i]],
                grand_mean + null_eigenvalues[f] / size - mean[i],
                weight[i],
            )
            for j in range(np.uintp(i), np.uintp(order)):
                G[i, j] = (products[np.uintp(fit_rows[j])] - mean[j] + offset) * weight[j] * scale
            G[i, order] = (y[b, fit_rows[i]] - y[b, fit_rows[0]] - y_sum / size) * scale
            mean[i] = (mean[i] - grand_mean) * scale
        mean[order] = y[b, fit_rows[0]] + y_sum / size


@kernel
def scatter_to_dataset_rows(
    solutions: np.ndarray, rows: np.ndarray, weights: np.ndarray, orders: np.ndarray
) -> None:
    """Move `solutions` (F, 1 + n, M) in place from each fit's distinct rows to the rows of its dataset."""
    for f in range(len(solutions)):
        i = orders[f] - 1
        for row in range(solutions.shape[1] - 2, -1, -1):
            if i >= 0 and rows[f, i] == row:
                for m in range(solutions.shape[2]):
                    solutions[f, 1 + row, m] = solutions[f, 1 + i, m] * weights[f, i]
                i -= 1
            else:
                for m in range(solutions.shape[2]):
                    solutions[f, 1 + row, m] = 0.0
