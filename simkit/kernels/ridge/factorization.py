"""Two factorizations of a symmetric system as inv(G + alpha I) = W' inv(T + shift I) W, with T tridiagonal.

Each G in `grams` (F, w, w) is an upper triangle of order `orders[f]`, with its right-hand side in the next
column. `bases` (F, w, w) is zero on entry and receives W. `bands` (F, 3, w) receives T, and W times the
right-hand side. `workspace` is (w + 2, w).
"""

import numpy as np

from simkit.kernels.compiler import kernel
from simkit.kernels.linalg.single_matrix import (
    LANE_INDICES,
    apply_householder,
    combine_rows,
    compute_dot,
    factor_upper_cholesky,
    fill_vector,
    invert_transpose,
)
from simkit.kernels.simd.transpose import load_transposed_block
from simkit.kernels.simd.vector import LANES, load_vector, store_vector, where

DIAGONAL, OFF_DIAGONAL, RIGHT_HAND_SIDE = range(3)  # the rows of `bands`; off-diagonal entry j is T[j - 1, j]
_MIN_SQUARED_NORM = 1e-290  # the reciprocal of a smaller one could overflow


@kernel
def tridiagonalize_grams(
    grams: np.ndarray, orders: np.ndarray, workspace: np.ndarray, bases: np.ndarray, bands: np.ndarray
) -> None:
    """Factor by Householder reflections. W is orthogonal, so one factorization serves every shift = alpha."""
    A, v, image = workspace[2:], workspace[0], workspace[1]
    for f in range(len(grams)):
        G, W, order = grams[f], bases[f], orders[f]
        for i in range(0, order, LANES):
            for j in range(i, order, LANES):
                transposed = load_transposed_block(G, i, j)
                for a in range(LANES):
                    store_vector(A, (j + a, i), transposed[a])
                    is_below_diagonal = load_vector(LANE_INDICES, (0,)) < i + a - j
                    store_vector(
                        A, (i + a, j), where(is_below_diagonal, transposed[a], load_vector(G, (i + a, j)))
                    )
        for i in range(order):
            W[i, i], W[i, order] = 1.0, G[i, order]
        for k in range(order - 1, 0, -1):
            for j in range(0, k, LANES):
                store_vector(
                    v, (j,), where(load_vector(LANE_INDICES, (0,)) < k - j, load_vector(A, (k, j)), 0.0)
                )
            squares, last = compute_dot(v, v, k), A[k, k - 1]
            if k == 1 or squares < _MIN_SQUARED_NORM:
                bands[f, OFF_DIAGONAL, k] = last
                continue
            norm = np.sqrt(squares) if last > 0 else -np.sqrt(squares)
            bands[f, OFF_DIAGONAL, k], v[k - 1] = -norm, last + norm
            scale = 1 / (norm * (last + norm))
            for j in range(0, k, LANES):
                product = combine_rows(v, A, k, j) * scale
                store_vector(image, (j,), where(load_vector(LANE_INDICES, (0,)) < k - j, product, 0.0))
            projection = compute_dot(image, v, k) * scale / 2
            for j in range(0, k, LANES):
                store_vector(image, (j,), load_vector(image, (j,)) - projection * load_vector(v, (j,)))
            for j in range(0, k, LANES):
                a, b = load_vector(v, (j,)), load_vector(image, (j,))
                for i in range(k):
                    store_vector(A, (i, j), load_vector(A, (i, j)) - image[i] * a - v[i] * b)
            apply_householder(v, scale, W, k, order + 1)
        for i in range(order):
            bands[f, DIAGONAL, i], bands[f, RIGHT_HAND_SIDE, i] = A[i, i], W[i, order]


@kernel
def factor_by_cholesky(
    grams: np.ndarray,
    orders: np.ndarray,
    alpha: float,
    workspace: np.ndarray,
    bases: np.ndarray,
    bands: np.ndarray,
    traces: np.ndarray,
    conditions: np.ndarray,
) -> None:
    """Factor for one alpha: W is lower triangular, T = I and shift = 0. The column scales cost no accuracy.

    `traces` (F,) receives the trace of inv(G + alpha I), and `conditions` (F,) that trace after scaling the
    system to a unit diagonal, which estimates its condition number.
    """
    U, inverse_diagonal = workspace[2:], workspace[0]
    for f in range(len(grams)):
        G, W, order = grams[f], bases[f], orders[f]
        factor_upper_cholesky(G, alpha, order, U)
        invert_transpose(U, order, W)
        fill_vector(inverse_diagonal, 0.0)
        for i in range(order):
            for j in range(0, i + 1, LANES):
                row = load_vector(W, (i, j))
                store_vector(inverse_diagonal, (j,), load_vector(inverse_diagonal, (j,)) + row * row)
        trace = condition = 0.0
        for i in range(order):
            bands[f, DIAGONAL, i], bands[f, RIGHT_HAND_SIDE, i] = 1.0, U[i, order]
            trace += inverse_diagonal[i]
            condition += inverse_diagonal[i] * (G[i, i] + alpha)
        traces[f], conditions[f] = trace, condition
