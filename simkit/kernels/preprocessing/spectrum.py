"""Eigenvectors and numerical ranks of Gram matrices, for principal components and least squares."""

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.simd.vector import LANES, load_vector, store_vector

_EPSILON = float(np.finfo(float).eps)
_MAX_SWEEPS_PER_EIGENVALUE = 60


@inline_kernel
def _rotate_rows(W: np.ndarray, i: int, size: int, cosine: float, sine: float) -> None:
    for j in range(0, size, LANES):
        upper, lower = load_vector(W, (i, j)), load_vector(W, (i + 1, j))
        store_vector(W, (i, j), cosine * upper - sine * lower)
        store_vector(W, (i + 1, j), sine * upper + cosine * lower)


@inline_kernel
def _apply_ql_sweep(d: np.ndarray, e: np.ndarray, W: np.ndarray, first: int, last: int) -> None:
    """Apply one implicit QL step with Wilkinson's shift to the block from `first` to `last`."""
    half_gap = (d[first + 1] - d[first]) / 2
    radius = np.sqrt(half_gap * half_gap + e[first] * e[first])
    shift = d[first] - e[first] * e[first] / (half_gap + np.copysign(radius, half_gap))
    pivot, sine, cosine, correction = d[last] - shift, 1.0, 1.0, 0.0
    for i in range(last - 1, first - 1, -1):
        bulge, coupling = sine * e[i], cosine * e[i]
        e[i + 1] = np.sqrt(bulge * bulge + pivot * pivot)
        sine, cosine = bulge / e[i + 1], pivot / e[i + 1]
        diagonal = d[i + 1] - correction
        rotated = (d[i] - diagonal) * sine + 2 * cosine * coupling
        correction = sine * rotated
        d[i + 1], pivot = diagonal + correction, cosine * rotated - coupling
        _rotate_rows(W, i, len(d), cosine, sine)
    d[first] -= correction
    e[first], e[last] = pivot, 0.0


@kernel
def diagonalize_tridiagonal(diagonals: np.ndarray, off_diagonals: np.ndarray, bases: np.ndarray) -> None:
    """Overwrite `diagonals` (F, r) with eigenvalues, and the rows of `bases` (F, w, w) with eigenvectors.

    Matrix f is W' T W for W = `bases[f]`, with T[i, i + 1] = `off_diagonals[f, i]`, and has a norm near 1.
    A matrix that does not converge gets a NaN eigenvalue.
    """
    for f in range(len(diagonals)):
        d, e = diagonals[f], off_diagonals[f]
        for first in range(len(d) - 1):
            for sweep in range(_MAX_SWEEPS_PER_EIGENVALUE + 1):
                last = first
                while last < len(d) - 1 and abs(e[last]) > _EPSILON:
                    last += 1
                if last == first:
                    break
                if sweep == _MAX_SWEEPS_PER_EIGENVALUE:
                    d[first] = np.nan
                else:
                    _apply_ql_sweep(d, e, bases[f], first, last)


@kernel
def count_large_pivots(
    grams: np.ndarray, order: int, fraction: float, workspace: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (F,) with the number of pivots above `fraction` of the trace in a pivoted Cholesky factor.

    `grams` (F, w, w) are upper triangles of the given `order`. `workspace` (w + 1, w) starts as zeros.
    """
    residuals, factor = workspace[0], workspace[1:]
    for f in range(len(grams)):
        G, trace, rank = grams[f], 0.0, 0
        for j in range(order):
            residuals[j] = G[j, j]
            trace += G[j, j]
        while rank < order:
            k = 0
            for j in range(order):
                k = j if residuals[j] > residuals[k] else k
            if not residuals[k] > fraction * trace:
                break
            scale = 1 / np.sqrt(residuals[k])
            for j in range(order):
                factor[rank, j] = G[min(j, k), max(j, k)]
            for j in range(0, order, LANES):
                row = load_vector(factor, (rank, j))
                for i in range(rank):
                    row -= factor[i, k] * load_vector(factor, (i, j))
                row *= scale
                store_vector(factor, (rank, j), row)
                store_vector(residuals, (j,), load_vector(residuals, (j,)) - row * row)
            residuals[k] = -np.inf
            rank += 1
        out[f] = rank
