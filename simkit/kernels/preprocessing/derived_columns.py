"""Compute output columns that depend on several input columns."""

from math import prod

import numpy as np

from simkit.kernels.compiler import kernel
from simkit.kernels.simd.vector import LANES, load_vector, store_vector


def allocate_output(*shape: int) -> np.ndarray:
    """Allocate an array that is followed by one vector of slack.

    Masked stores are slow, so kernels store each row's last panel first and in full. Its excess lanes are
    overwritten by the first panel of the following rows.
    """
    return np.empty(prod(shape) + LANES)[:-LANES].reshape(shape)


@kernel
def _project_rows(coef: np.ndarray, X: np.ndarray, datasets: np.ndarray, out: np.ndarray) -> None:
    n, width = out.shape[1:]
    for g in range(len(out)):
        rows = X[datasets[g] % len(X)]
        for i in range(0, n, 4):  # four independent sums hide the latency of each addition
            a, b, c, d = rows[i], rows[min(i + 1, n - 1)], rows[min(i + 2, n - 1)], rows[min(i + 3, n - 1)]
            for k in range((width - 1) // LANES * LANES, -1, -LANES):
                sum_a = sum_b = sum_c = sum_d = load_vector(coef, (g, 0, k))
                for j in range(X.shape[2]):
                    weights = load_vector(coef, (g, j + 1, k))
                    sum_a, sum_b = sum_a + a[j] * weights, sum_b + b[j] * weights
                    sum_c, sum_d = sum_c + c[j] * weights, sum_d + d[j] * weights
                sums = sum_a, sum_b, sum_c, sum_d
                for t in range(min(4, n - i)):
                    store_vector(out, (g, i + t, k), sums[t])


def project_points(coef: np.ndarray, X: np.ndarray, datasets: np.ndarray) -> np.ndarray:
    """Return the linear predictors (G, n, q) of `coef` (G, 1 + p, q) at `datasets` of X (B or 1, n, p)."""
    G, _, q = coef.shape
    out, padded = allocate_output(G, X.shape[1], q), np.zeros((*coef.shape[:2], q + -q % LANES))
    padded[..., :q] = coef
    _project_rows(padded, np.ascontiguousarray(X), datasets, out)
    return out


@kernel
def _multiply_columns(
    X: np.ndarray, datasets: np.ndarray, factors: np.ndarray, bias_count: int, out: np.ndarray
) -> None:
    p, first = np.uintp(X.shape[2]), np.uintp(bias_count)
    for g in range(len(out)):
        rows = X[datasets[g] % len(X)]
        for i in range(out.shape[1]):
            out[g, i, 0] = 1.0
            for j in range(p):
                out[g, i, first + j] = rows[i, j]
            for k in range(np.uintp(len(factors))):
                out[g, i, first + p + k] = rows[i, factors[k, 0]] * out[g, i, first + factors[k, 1]]


def multiply_columns(
    X: np.ndarray, datasets: np.ndarray, factors: np.ndarray, include_bias: bool
) -> np.ndarray:
    """Return a column of ones if `include_bias`, and then the terms of `datasets` (G,) of X (B or 1, n, p).

    The first p terms are the columns. Each row of `factors` (K, 2) adds the product of a column and a term.
    """
    out = np.empty((len(datasets), X.shape[1], include_bias + X.shape[2] + len(factors)))
    _multiply_columns(
        np.ascontiguousarray(X), np.ascontiguousarray(datasets), factors, int(include_bias), out
    )
    return out
