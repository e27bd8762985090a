"""Each training set's class means and scatter, for naive Bayes and linear discriminant analysis.

Rows are zero-padded to width W, a multiple of LANES. `fits` (F,) holds flat fit indices b * S + s.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.gram import BLOCK_ROWS, TrainingSets
from simkit.kernels.linalg.row_gather import list_rows
from simkit.kernels.linalg.single_matrix import (
    ZERO,
    factor_upper_cholesky,
    fill_vector,
    get_padded_width,
    invert_transpose,
    multiply_tile,
)
from simkit.kernels.simd.vector import (
    LANES,
    allocate_aligned,
    broadcast,
    load_masked,
    load_vector,
    store_vector,
    sum_lanes,
)

# A standard deviation below this fraction of the mean is mostly the rounding error of that mean.
MIN_RELATIVE_DEVIATION = 1e-6
# Above this magnitude, a log-likelihood's rounding error shows in the probabilities, unless they saturate.
_MAX_LOG_LIKELIHOOD, _SATURATED_LOG_ODDS = 1e6, 40.0


class ClassMoments(NamedTuple):
    """The moments of K classes in one training set."""

    rows: np.ndarray  # the training rows
    counts: np.ndarray  # (K,)
    means: np.ndarray  # (K, W): zero for a class without rows
    squares: np.ndarray  # (K, W): the sums of squared deviations from `means`

    @classmethod
    def allocate(cls, data: TrainingSets, K: int) -> ClassMoments:
        _, n, p = data.X.shape
        means, squares = allocate_aligned(2, K, get_padded_width(p + 1))
        return cls(np.empty(data.train.shape[2] or n, np.int32), np.empty(K), means, squares)


@kernel
def _compute_moments(data: TrainingSets, b: int, s: int, moments: ClassMoments) -> int:
    """Fill `moments` for fit s of dataset b, and return its number of training rows."""
    X, y, p, is_complement = data.X[b], data.y[b], data.X.shape[2], data.train.shape[2] == 0
    rows, counts, means, squares = moments
    n = list_rows(data.test[b, s] if is_complement else data.train[b, s], is_complement, rows)
    for k in range(len(counts)):
        counts[k] = 0.0
        fill_vector(means[k], 0.0)
        fill_vector(squares[k], 0.0)
    for t in range(n):
        i = np.uintp(rows[t])
        label = np.uintp(np.intp(y[i]))
        counts[label] += 1
        for j in range(0, p, LANES):
            store_vector(means, (label, j), load_vector(means, (label, j)) + load_masked(X, (i, j), p - j))
    for k in range(len(counts)):
        for j in range(0, p, LANES):
            store_vector(means, (k, j), load_vector(means, (k, j)) / max(counts[k], 1.0))
    for t in range(n):
        i = np.uintp(rows[t])
        label = np.uintp(np.intp(y[i]))
        for j in range(0, p, LANES):
            deviation = load_masked(X, (i, j), p - j) - load_vector(means, (label, j))
            store_vector(squares, (label, j), load_vector(squares, (label, j)) + deviation * deviation)
    return n


@inline_kernel
def _convert_to_densities(moments: ClassMoments, n: int, p: int, smoothing: float) -> None:
    """Replace `squares` with -1 / (2 variance), and `counts` with the log of prior times peak density.

    Each variance is increased by `smoothing` times the largest variance of a column.
    """
    _, counts, means, squares = moments
    max_squares = 0.0
    for j in range(p):
        mean = total = 0.0
        for k in range(len(counts)):
            mean += counts[k] * means[k, j] / n
        for k in range(len(counts)):
            total += squares[k, j] + counts[k] * (means[k, j] - mean) ** 2
        max_squares = max(max_squares, total)
    for k in range(len(counts)):
        log_peak = np.log(counts[k] / n)
        for j in range(p if counts[k] else 0):
            variance = squares[k, j] / counts[k] + smoothing * max_squares / n
            is_accurate = variance > (MIN_RELATIVE_DEVIATION * means[k, j]) ** 2
            log_peak -= math.log(2 * math.pi * variance) / 2 if is_accurate else np.nan
            squares[k, j] = -0.5 / variance
        counts[k] = log_peak


@kernel
def compute_log_likelihoods(
    data: TrainingSets,
    smoothing: float,
    points: np.ndarray,
    queries: np.ndarray,
    moments: ClassMoments,
    out: np.ndarray,
) -> None:
    """Fill `out` (B, S, T, K) with naive Bayes's joint log-likelihoods, or NaN where they are inaccurate.

    They are evaluated at the rows `queries` (B, S, T) of `points` (B or 1, N, p), or at all if it is empty.
    """
    p, (_, log_peaks, means, weights) = points.shape[2], moments
    for fit in range(out.shape[0] * out.shape[1]):
        b, s = divmod(fit, out.shape[1])
        _convert_to_densities(moments, _compute_moments(data, b, s, moments), p, smoothing)
        X, likelihoods = points[b % len(points)], out[b, s]
        for t in range(len(likelihoods)):
            i, best, second = max(queries[b, s, t], 0) if queries.size else t, -np.inf, -np.inf
            for k in range(len(log_peaks)):
                total = broadcast(0.0)
                for j in range(0, p, LANES):
                    deviation = load_masked(X, (i, j), p - j) - load_vector(means, (k, j))
                    total += deviation * deviation * load_vector(weights, (k, j))
                likelihood = likelihoods[t, k] = log_peaks[k] + sum_lanes(total)
                best, second = max(best, likelihood), max(second, min(best, likelihood))
            if best < -_MAX_LOG_LIKELIHOOD and not best - second > _SATURATED_LOG_ODDS - 1e-9 * best:
                likelihoods[t, 0] = np.nan


class WithinClassScatter(NamedTuple):
    """The pooled within-class covariance of F fits, as scales and a correlation matrix R."""

    priors: np.ndarray  # (F, K)
    means: np.ndarray  # (F, K, p)
    scales: np.ndarray  # (F, p): 1 / standard deviation; 0 for a constant column, and NaN if inaccurate
    correlations: np.ndarray  # (F, W, W): the upper triangle of R, with 1 on a constant column's diagonal
    whiteners: np.ndarray  # (F, W, W): A, with A'A = inv(R)

    @classmethod
    def allocate(cls, F: int, p: int, K: int) -> WithinClassScatter:
        correlations, whiteners = allocate_aligned(2, F, get_padded_width(p + 1), get_padded_width(p + 1))
        return cls(np.empty((F, K)), np.empty((F, K, p)), np.empty((F, p)), correlations, whiteners)


@inline_kernel
def _compute_scales(moments: ClassMoments, n: int, scales: np.ndarray) -> None:
    """Fill `scales` (p,). A constant column must have integer means, which no order of summation rounds."""
    for j in range(len(scales)):
        variance, max_mean, is_integer = 0.0, 0.0, True
        for k in range(len(moments.counts)):
            mean = moments.means[k, j]
            variance, max_mean = variance + moments.squares[k, j] / n, max(max_mean, abs(mean))
            is_integer &= mean == np.floor(mean)
        if variance > (MIN_RELATIVE_DEVIATION * max_mean) ** 2:
            scales[j] = 1 / math.sqrt(variance)
        else:
            scales[j] = 0.0 if variance == 0 and is_integer and max_mean * n < 2**53 else np.nan


@kernel
def compute_scatter(
    data: TrainingSets,
    fits: np.ndarray,
    moments: ClassMoments,
    block: np.ndarray,
    factor: np.ndarray,
    out: WithinClassScatter,
) -> None:
    """Fill `out` for `fits`. `block` (BLOCK_ROWS, W) and `factor` (W, W) are workspaces."""
    p = data.X.shape[2]
    for f in range(len(fits)):
        b, s = divmod(fits[f], data.test.shape[1])
        n, X, R, scales = _compute_moments(data, b, s, moments), data.X[b], out.correlations[f], out.scales[f]
        _compute_scales(moments, n, scales)
        for k in range(len(moments.counts)):
            out.priors[f, k] = moments.counts[k] / n
            for j in range(p):
                out.means[f, k, j] = moments.means[k, j]
        for start in range(0, n, BLOCK_ROWS):
            row_count = min(BLOCK_ROWS, n - start)
            for t in range(row_count):
                row = np.uintp(moments.rows[start + t])
                label = np.intp(data.y[b, row])
                for j in range(0, p, LANES):
                    deviation = load_masked(X, (row, j), p - j) - load_vector(moments.means, (label, j))
                    store_vector(block, (t, j), deviation * load_masked(scales, (j,), p - j))
            for i in range(0, p, LANES):
                for j in range(i, p, LANES):
                    products = multiply_tile(block, i, block, j, ZERO, row_count)
                    for a in range(LANES):
                        previous = load_vector(R, (i + a, j)) if start else broadcast(0.0)
                        store_vector(R, (i + a, j), previous + products[a] * (1 / n))
        for j in range(p):
            R[j, j] = 1.0
        factor_upper_cholesky(R, np.float64(0), p, factor)
        invert_transpose(factor, p, out.whiteners[f])
