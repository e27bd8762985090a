"""The principal axes and the numerical rank of each training set."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.linalg.single_matrix import get_padded_width
from simkit.kernels.preprocessing.spectrum import count_large_pivots, diagonalize_tridiagonal
from simkit.kernels.ridge.factorization import DIAGONAL, OFF_DIAGONAL, tridiagonalize_grams
from simkit.kernels.simd.vector import allocate_aligned
from simkit.solvers.gram import compute_qr_factors, compute_training_grams, iter_fit_chunks
from simkit.solvers.row_space import project_to_row_space

_MAX_KERNEL_ORDER = 100  # above this, LAPACK's eigensolver is faster


class PrincipalAxes(NamedTuple):
    """The results for F fits, whose flat indices b * S + s are `fits`."""

    fits: np.ndarray
    means: np.ndarray  # (F, p)
    sums_of_squares: np.ndarray  # (F, min(n, p)): the eigenvalues of the centered Gram matrix, largest first
    axes: np.ndarray  # (F, axis_count, p)


def iter_principal_axes(
    batch: Batch, splits: Splits, axis_count: int, factors: np.ndarray
) -> Iterator[PrincipalAxes]:
    """Yield the leading axes of chunks of fits, whose columns are multiplied by `factors` (B * S, p).

    If p > n, they come from the Gram matrix of the rows. The means are those of the original columns.
    """
    n, p = batch.n, batch.p
    for fits in iter_fit_chunks(np.arange(len(batch) * len(splits)), (min(n, p) + 2) * (p + 2)):
        if p <= n:
            grams, means = compute_training_grams(batch, splits, fits)
            grams[:, :p, :p] *= factors[fits, None] * factors[fits, :, None]
            eigenvalues, axes = _decompose_grams(grams, p, axis_count)
        else:
            Z, means, _ = compute_qr_factors(batch, splits, fits)
            Z[..., :p] *= factors[fits, None]
            grams = allocate_aligned(len(fits), get_padded_width(n + 1), get_padded_width(n + 1))
            grams[:, :n, :n] = Z[..., :p] @ Z[..., :p].mT
            eigenvalues, row_weights = _decompose_grams(grams, n, axis_count)
            axes = row_weights @ Z[..., :p] / np.sqrt(eigenvalues[:, :axis_count, None])
        yield PrincipalAxes(fits, means[:, :p], eigenvalues, axes)


def _decompose_grams(grams: np.ndarray, order: int, vector_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of the upper triangles `grams`, largest first, and the leading eigenvectors."""
    F, w, _ = grams.shape
    traces = np.einsum("fii->f", grams[:, :order, :order])
    grams *= (1 / traces)[:, None, None]
    grams[~(np.isfinite(traces) & (traces > 0))] = 0
    if order > _MAX_KERNEL_ORDER:
        eigenvalues, vectors = np.linalg.eigh(grams[:, :order, :order], "U")
        bases = vectors.mT
    else:
        bases, bands = allocate_aligned(F, w, w), allocate_aligned(F, 3, w)
        tridiagonalize_grams(grams, np.full(F, order), allocate_aligned(w + 2, w), bases, bands)
        eigenvalues = bands[:, DIAGONAL, :order].copy()
        diagonalize_tridiagonal(eigenvalues, bands[:, OFF_DIAGONAL, 1 : order + 1].copy(), bases)
    ranking, rows = np.argsort(-eigenvalues), np.arange(F)[:, None]
    return eigenvalues[rows, ranking] * traces[:, None], bases[rows, ranking[:, :vector_count], :order]


def compute_numerical_ranks(
    batch: Batch, splits: Splits, fraction: float, center: bool = True, normalize: bool = False
) -> np.ndarray:
    """Count the directions (B, S) of each training set that have over `fraction` of its sum of squares.

    `normalize` first scales the columns to equal sums of squares. A constant one then counts as a direction.
    """
    if batch.p > 2 * batch.n:
        _, batch = project_to_row_space(batch)
    p, w = batch.p, get_padded_width(batch.p + 2)
    ranks, sizes = np.empty(len(batch) * len(splits), np.int64), splits.train_sizes(batch.n).ravel()
    for fits in iter_fit_chunks(np.arange(len(ranks)), w * w):
        grams, means = compute_training_grams(batch, splits, fits)
        if not center:
            grams[:, :p, :p] += sizes[fits, None, None] * means[:, :p, None] * means[:, None, :p]
        if normalize:
            diagonals = np.einsum("fii->fi", grams[:, :p, :p])  # a writable view
            diagonals[diagonals == 0] = 1
            norms = np.sqrt(diagonals)
            grams[:, :p, :p] /= norms[:, None] * norms[..., None]
        count_large_pivots(grams, p, fraction, allocate_aligned(w + 1, w), ranks[fits[0] : fits[-1] + 1])
    return ranks.reshape(len(batch), len(splits))
