"""Ridge regression on selected and rescaled columns, from the Gram matrix of the original columns.

Centering removes any shift, so outputs i and j have the product G[source_i, source_j] factor_i factor_j.
Each lane solves one fit. A narrower fit is padded with a diagonal block.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.batched import allocate_tile, back_substitute, factor_cholesky
from simkit.kernels.preprocessing.column_map import FACTOR, SOURCE
from simkit.kernels.simd.vector import LANES, allocate_vectors, broadcast, maximum, view_vectors, where

_MIN_EIGENVALUE = 1e-6  # of the system scaled to a unit diagonal; bounds the relative error near 1e-10
_MAX_SQUARED_OFFSET = 1e12  # mean^2 / variance, above which the intercept would cancel too many digits


class RidgeWorkspace(NamedTuple):
    system: np.ndarray  # tile: the lower triangle, and X'y in row q
    factor: np.ndarray  # tile
    sources: np.ndarray  # (q,)
    scales: np.ndarray  # (q,)
    lane_values: np.ndarray  # (1, 1, LANES): moves one value for each lane into or out of a vector

    @classmethod
    def allocate(cls, q: int) -> RidgeWorkspace:
        tiles = allocate_tile(q + 1, q + 1), allocate_tile(q + 1, q + 1)
        return cls(*tiles, np.empty(q, np.uintp), np.empty(q), allocate_vectors(1, 1))


@inline_kernel
def _gather_system(G: np.ndarray, table: np.ndarray, p: int, lane: int, workspace: RidgeWorkspace) -> None:
    system, _, sources, scales, _ = workspace
    q, width = len(sources), 0
    for i in range(q):
        is_used = table[SOURCE, i] >= 0
        sources[i], scales[i] = table[SOURCE, i] if is_used else p, table[FACTOR, i] if is_used else 0.0
        width += is_used
    for i in range(q):
        a, scale = sources[i], scales[i]
        for j in range(i + 1):
            system[i, j, lane] = G[min(a, sources[j]), max(a, sources[j])] * scale * scales[j]
        system[q, i, lane] = G[a, p] * scale
    trace = 0.0
    for i in range(width):
        trace += system[i, i, lane]
    for i in range(width, q):
        system[i, i, lane] = trace + 1
    workspace.lane_values[0, 0, lane] = trace


@inline_kernel
def _copy_system(system: Any, q: int, alpha: float, factor: Any) -> None:
    for i in range(q + 1):
        for j in range(min(i + 1, q)):
            factor[i, j] = system[i, j]
    for i in range(q):
        factor[i, i] += alpha


@inline_kernel
def _store_coefficients(
    solution: np.ndarray, lane: int, table: np.ndarray, means: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (1 + p,), which starts as zeros, with the coefficients on the original columns."""
    intercept = means[len(out) - 1]
    for i in range(table.shape[1]):
        if table[SOURCE, i] >= 0:
            source, slope = np.uintp(table[SOURCE, i]), solution[i, lane] * table[FACTOR, i]
            out[source + np.uintp(1)] += slope
            intercept -= slope * means[source]
    out[0] = intercept


@kernel
def solve_scaled_ridge(
    grams: np.ndarray,
    means: np.ndarray,
    tables: np.ndarray,
    alphas: np.ndarray,
    min_trace_fraction: float,
    workspace: RidgeWorkspace,
    coef: np.ndarray,
    is_solved: np.ndarray,
) -> None:
    """Fill `coef` (F, 1 + p, M), which starts as zeros, and `is_solved` (F,).

    `grams` and `means` are those of `compute_training_grams`, and `tables` (F, FIELD_COUNT, q) are column
    maps without fills or categories. A fit is solved if its system is well conditioned at the smallest of
    `alphas`, and has no eigenvalue below `min_trace_fraction` of its trace. A Cholesky factor of the system
    minus those bounds proves that.
    """
    F, p, q = len(grams), coef.shape[1] - 1, tables.shape[2]
    system, factor = view_vectors(workspace.system), view_vectors(workspace.factor)
    min_alpha = np.inf
    for alpha in alphas:
        min_alpha = min(min_alpha, alpha)
    for start in range(0, F, LANES):
        lane_count = min(LANES, F - start)
        for lane in range(lane_count):
            _gather_system(grams[start + lane], tables[start + lane], p, lane, workspace)
        _copy_system(system, q, min_alpha, factor)
        trace = view_vectors(workspace.lane_values)[0, 0]
        for i in range(q):
            factor[i, i] -= maximum(_MIN_EIGENVALUE * factor[i, i], min_trace_fraction * trace)
        factor_cholesky(factor, q)
        view_vectors(workspace.lane_values)[0, 0] = where(factor[q - 1, q - 1] < np.inf, broadcast(1.0), 0.0)
        for lane in range(lane_count):
            G, f = grams[start + lane], start + lane
            is_solved[f] = workspace.lane_values[0, 0, lane] == 1
            for j in range(p):
                if 0 < _MAX_SQUARED_OFFSET * G[j, j] < means[f, j] ** 2 * G[p + 1, p + 1]:
                    is_solved[f] = False
        for m in range(len(alphas)):
            _copy_system(system, q, alphas[m], factor)
            factor_cholesky(factor, q)
            back_substitute(factor, q, factor, q)
            for lane in range(lane_count):
                f = start + lane
                _store_coefficients(workspace.factor[q], lane, tables[f], means[f], coef[f, :, m])
