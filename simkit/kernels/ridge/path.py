"""Solve ridge systems along a path of penalties, from the factors W and T of factorization.py.

The lanes hold penalties, so `shifts` is padded to a multiple of LANES. `recurrence` (4, w, len(shifts)) is
the workspace for T + shift I = L D L'.
"""

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.single_matrix import ZERO, multiply_strip
from simkit.kernels.ridge.factorization import DIAGONAL, OFF_DIAGONAL, RIGHT_HAND_SIDE
from simkit.kernels.simd.vector import (
    LANES,
    REGISTER_LANES,
    broadcast,
    load_vector,
    maximum,
    store_masked,
    store_vector,
    where,
)

MULTIPLIER, RECIPROCAL, SOLUTION, _DERIVATIVE = range(4)
_MIN_NORM = 1e-120  # below this, squares may have underflowed during tridiagonalization


@inline_kernel
def factor_tridiagonal(bands: np.ndarray, order: int, shifts: np.ndarray, recurrence: np.ndarray) -> None:
    """Fill `recurrence` with L's subdiagonal, 1 / D, inv(L D) times the right-hand side, and dD/dshift."""
    for j in range(order):  # outermost, so that the panels' divisions overlap
        diagonal, off_diagonal, right_hand_side = (
            bands[DIAGONAL, j],
            bands[OFF_DIAGONAL, j],
            bands[RIGHT_HAND_SIDE, j],
        )
        for m in range(0, len(shifts), LANES):
            multiplier, reduced, derivative = broadcast(0.0), broadcast(right_hand_side), broadcast(1.0)
            if off_diagonal != 0:
                multiplier = off_diagonal * load_vector(recurrence, (RECIPROCAL, j - 1, m))
                reduced -= off_diagonal * load_vector(recurrence, (SOLUTION, j - 1, m))
                derivative += multiplier * multiplier * load_vector(recurrence, (_DERIVATIVE, j - 1, m))
            reciprocal = 1 / maximum(diagonal + load_vector(shifts, (m,)) - multiplier * off_diagonal, 0.0)
            store_vector(recurrence, (MULTIPLIER, j, m), multiplier)
            store_vector(recurrence, (RECIPROCAL, j, m), reciprocal)
            store_vector(recurrence, (SOLUTION, j, m), reduced * reciprocal)
            store_vector(recurrence, (_DERIVATIVE, j, m), derivative)


@kernel
def solve_path(
    bases: np.ndarray,
    bands: np.ndarray,
    orders: np.ndarray,
    means: np.ndarray,
    shifts: np.ndarray,
    recurrence: np.ndarray,
    out: np.ndarray,
    traces: np.ndarray,
    conditions: np.ndarray,
) -> None:
    """Fill `out` (F, 1 + r, M) with the intercept and the solution. `means` (F, w) holds those of [X, y].

    `traces` (F, len(shifts)) receives the trace of inv(T + shift I), which is the derivative of the log
    determinant, and `conditions` a bound on the condition number. A singular system gives infinity or NaN.
    """
    solution, product, M = recurrence[SOLUTION], recurrence[_DERIVATIVE], out.shape[2]
    for f in range(len(bases)):
        W, order, norm = bases[f], orders[f], 0.0
        factor_tridiagonal(bands[f], order, shifts, recurrence)
        for j in range(order):
            norm = max(norm, bands[f, DIAGONAL, j] + 2 * abs(bands[f, OFF_DIAGONAL, j]))
        if 0 < norm < _MIN_NORM:
            norm = np.inf
        for m in range(0, len(shifts), LANES):
            trace, correction = broadcast(0.0), broadcast(0.0)
            for j in range(order - 1, -1, -1):
                value = load_vector(solution, (j, m)) - correction
                store_vector(solution, (j, m), value)
                correction = value * load_vector(recurrence, (MULTIPLIER, j, m))
                trace += load_vector(recurrence, (_DERIVATIVE, j, m)) * load_vector(
                    recurrence, (RECIPROCAL, j, m)
                )
            store_vector(traces, (f, m), trace)
            store_vector(conditions, (f, m), where(trace > 0, trace * norm, np.inf))
            for i in range(0, order, REGISTER_LANES):
                rows = multiply_strip(W, i, solution, m, ZERO, order)
                for a in range(REGISTER_LANES):
                    store_vector(product, (i + a, m), rows[a])
            intercept = broadcast(means[f, order])
            for j in range(order):
                intercept -= means[f, j] * load_vector(product, (j, m))
            store_vector(solution, (0, m), intercept)
        for j in range(order + 1):
            for m in range(0, M, LANES):
                value = load_vector(product, (j - 1, m)) if j else load_vector(solution, (0, m))
                store_masked(out, (f, j, m), M - m, value)
