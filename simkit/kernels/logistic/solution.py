"""The result type of the logistic solvers, and the centering that they share."""

import math
from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel

TOLERANCE = 1e-9  # on the log odds of every training row
MIN_RELATIVE_PENALTY = 1e-10  # for a fit without a unique minimum, relative to a column's sum of squares
SATURATED_LOG_ODDS = -math.log(np.finfo(float).eps)  # gives a probability of 1 to working precision

# The outcome of a fit. A training set with one class is SOLVED. NO_UNIQUE_MINIMUM is proven, by separation
# or by the number of rows; UNSOLVED only means that the solver stopped.
UNSOLVED, SOLVED, NO_UNIQUE_MINIMUM = range(3)


class LogisticSolution(NamedTuple):
    """The fits to S splits of B datasets at M penalties."""

    coef: np.ndarray  # (B, S, 1 + p, M)
    outcome: np.ndarray  # (B, S, M)
    dof: np.ndarray  # (B, S, 1, M), or (B, S, 0, M) if not requested

    @classmethod
    def allocate(cls, B: int, S: int, p: int, M: int, with_dof: bool) -> LogisticSolution:
        dof = np.ones((B, S, 1 if with_dof else 0, M))
        return cls(np.zeros((B, S, 1 + p, M)), np.full((B, S, M), UNSOLVED, np.int8), dof)


@inline_kernel
def compute_center(X: np.ndarray, center: np.ndarray) -> None:
    """Fill `center` (p,) with the median of three rows of X (n, p).

    Centering avoids cancellation when the column means are large. Unlike a mean, it is robust to an outlier.
    """
    for j in range(len(center)):
        a, b, c = X[0, j], X[len(X) // 2, j], X[len(X) - 1, j]
        center[j] = max(min(a, b), min(max(a, b), c))


@inline_kernel
def read_centered_coefficients(coef: np.ndarray, m: int, center: np.ndarray, beta: np.ndarray) -> None:
    """Copy column m of `coef` (q, M) to `beta` (q,), as coefficients of X - center."""
    beta[0] = coef[0, m]
    for j in range(1, len(coef)):
        beta[j] = coef[j, m]
        beta[0] += coef[j, m] * center[j - 1]


@inline_kernel
def write_uncentered_coefficients(beta: np.ndarray, center: np.ndarray, coef: np.ndarray, m: int) -> None:
    """Copy `beta` (q,), the coefficients of X - center, to column m of `coef` (q, M) as those of X."""
    coef[0, m] = beta[0]
    for j in range(1, len(coef)):
        coef[j, m] = beta[j]
        coef[0, m] -= beta[j] * center[j - 1]
