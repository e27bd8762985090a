"""Minimum-norm least squares for fits with no more distinct rows than parameters, which interpolate."""

from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.batched import (
    accumulate_gram,
    allocate_tile,
    back_substitute,
    clear_lower_triangle,
    compute_squared_norm,
    factor_cholesky,
    forward_substitute,
    gather_rows,
)
from simkit.kernels.simd.vector import (
    LANES,
    broadcast,
    extract_lane,
    load_masked,
    load_vector,
    maximum,
    sum_lanes,
    view_vectors,
    where,
)

# The rows of `Workspace.state`. `forward_substitute` also writes the three rows after _WEIGHTS.
_WEIGHTS, _SLOPES, _CHANGE, _ORIGIN, _ROW_COUNT = 0, 4, 5, 6, 7
# A fit is solved if both hold.
_MIN_RELATIVE_PIVOT, _MAX_SQUARED_RELATIVE_CHANGE = 1e-9, 1e-14


class Workspace(NamedTuple):
    table_rows: np.ndarray  # (max_rows + 1, LANES)
    differences: np.ndarray  # D, a tile (max_rows + 1, p + 1)
    gram: np.ndarray  # D D.T
    state: np.ndarray  # a tile (8, p + 1)

    @classmethod
    def allocate(cls, max_rows: int, p: int) -> Workspace:
        tiles = allocate_tile(max_rows + 1, p + 1), allocate_tile(max_rows + 1, max_rows)
        return cls(np.empty((max_rows + 1, LANES), np.int64), *tiles, allocate_tile(_ROW_COUNT + 1, p + 1))


class Results(NamedTuple):
    held_out: np.ndarray  # (F, T)
    coef: np.ndarray  # (F, 1 + p)
    is_solved: np.ndarray  # (F,)


@inline_kernel
def _refine_slopes(D: Any, size: int, p: int, factor: Any, state: Any) -> None:
    """Add to the slopes the minimum-norm change that zeros the residuals.

    Column p of D (size, p + 1) is y.
    """
    for i in range(size):
        residual = D[i, p]
        for j in range(p):
            residual -= D[i, j] * state[_SLOPES, j]
        state[_WEIGHTS, i] = residual
    forward_substitute(state, 1, factor, size, False)
    back_substitute(state, _WEIGHTS, factor, size)
    for j in range(p):
        change = broadcast(0.0)
        for i in range(size):
            change += state[_WEIGHTS, i] * D[i, j]
        state[_CHANGE, j] = change
        state[_SLOPES, j] += change


@kernel
def fit_minimum_norm(
    table: np.ndarray,
    zero_rows: np.ndarray,
    intercept: bool,
    train: np.ndarray,
    test: np.ndarray,
    workspace: Workspace,
    results: Results,
) -> None:
    """Compute the minimum-norm slopes D.T inv(D D.T) y, where D and y are measured from an origin.

    The origin is the last training row, or 0 without an intercept. One step of iterative refinement recovers
    the digits lost in D D.T. `table` holds [X, y], and the dataset of fit f follows its row `zero_rows[f]`.
    `train` (F, m) has no repeated rows, and `test` is (F, T).
    """
    held_out, coef, is_solved = results
    p, table_rows, D = coef.shape[1] - 1, workspace.table_rows, view_vectors(workspace.differences)
    gram, state = view_vectors(workspace.gram), view_vectors(workspace.state)
    for first in range(0, len(zero_rows), LANES):
        size = 0
        for lane in range(LANES):
            f, count = min(first + lane, len(zero_rows) - 1), 0
            while count < train.shape[1] and train[f, count] >= 0:
                table_rows[count, lane] = zero_rows[f] + 1 + train[f, count]
                count += 1
            count -= intercept
            for i in range(count, len(table_rows)):
                table_rows[i, lane] = table_rows[count, lane] if intercept else zero_rows[f]
            workspace.state[_ROW_COUNT, 0, lane], size = count, max(size, count)
        gather_rows(table, table_rows, size + 1, table.shape[1], D)
        for j in range(p + 1):
            state[_ORIGIN, j], state[_SLOPES, j] = D[size, j], broadcast(0.0)
        for i in range(size):
            for j in range(p + 1):
                D[i, j] -= state[_ORIGIN, j]
        clear_lower_triangle(gram, size)
        accumulate_gram(D, size, p, gram)
        scale = 1e-20 * compute_squared_norm(state, _ORIGIN, p) + 1e-280
        for i in range(size):
            scale = maximum(scale, gram[i, i])
        for i in range(size):
            gram[i, i] = where(state[_ROW_COUNT, 0] > i, gram[i, i], scale)
        min_pivot = factor_cholesky(gram, size) / scale
        for _ in range(2):
            _refine_slopes(D, size, p, gram, state)
        squared_relative_change = compute_squared_norm(state, _CHANGE, p) / (
            compute_squared_norm(state, _SLOPES, p) + 1e-280
        )
        for lane in range(min(LANES, len(zero_rows) - first)):
            f, origin = first + lane, table_rows[size, lane]
            is_solved[f] = (
                extract_lane(min_pivot, lane) > _MIN_RELATIVE_PIVOT
                and extract_lane(squared_relative_change, lane) < _MAX_SQUARED_RELATIVE_CHANGE
            )
            coef[f, 0] = table[origin, p]
            for j in range(p):
                coef[f, 1 + j] = workspace.state[_SLOPES, j, lane]
                coef[f, 0] -= table[origin, j] * coef[f, 1 + j]
            for t in range(test.shape[1]):
                products = broadcast(0.0)
                for j in range(0, p, LANES):
                    x = load_vector(table, (zero_rows[f] + 1 + test[f, t], j)) - load_vector(
                        table, (origin, j)
                    )
                    products += x * load_masked(coef, (f, 1 + j), p - j)
                held_out[f, t] = table[origin, p] + sum_lanes(products)
