"""Solve ridge regression from Gram matrices, and flag fits whose condition number exceeds the limit.

A path shares one tridiagonalization. A short path, and each penalty at which that system is ill-conditioned,
uses one Cholesky factorization per penalty, whose accuracy does not depend on the scales of the columns.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.linalg.gram import TrainingSets
from simkit.kernels.linalg.single_matrix import get_padded_width
from simkit.kernels.ridge import dual, factorization, path
from simkit.kernels.simd.vector import allocate_aligned
from simkit.solvers.gram import compute_training_grams, get_row_lists, iter_fit_chunks

MAX_CONDITION_NUMBER = 1e6  # bounds the relative error near 1e-10
_MAX_HOUSEHOLDER_WIDTH = 400  # above this, LAPACK's blocked eigensolver is faster


class Factors(NamedTuple):
    """F systems as kernels/ridge/factorization.py factors them, for M candidates from `first_candidate` on.

    `conditions` is (F, M), where M = 1 means Cholesky.
    """

    bases: np.ndarray
    bands: np.ndarray
    means: np.ndarray
    shifts: np.ndarray
    conditions: np.ndarray
    first_candidate: int


class Paths(NamedTuple):
    """The solutions of F fits at M penalties.

    Attributes
    ----------
    fits : (F,)
        Flat indices b * S + s.
    weights : (F, 1 + r, M)
        An intercept, and a weight for each of the r = min(n, p) columns of `get_features`.
    dof, is_ill_conditioned : (F, M)
    factors : list of Factors
        The first factorization tried for each penalty.
    """

    fits: np.ndarray
    weights: np.ndarray
    dof: np.ndarray
    is_ill_conditioned: np.ndarray
    factors: list[Factors]


def find_flagged_rows(flags: np.ndarray) -> np.ndarray:
    """Return the indices of the rows of `flags` that contain True. The usual case, none, is fast."""
    return np.flatnonzero(flags.any(1)) if flags.any() else np.empty(0, np.intp)


def is_dual(batch: Batch) -> bool:
    """Return whether the systems have one unknown for each row, not for each column."""
    return batch.n <= batch.p


def _get_centered_columns(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Return the centered X (B, n, p) and its column means (B, 1, p)."""

    def center_columns() -> tuple[np.ndarray, np.ndarray]:
        X = batch.X - batch.X[:, :1]
        offset = X.mean(1, keepdims=True)
        X -= offset
        return X, batch.X[:, :1] + offset

    return batch.cached("centered columns", center_columns)


def get_features(batch: Batch) -> np.ndarray:
    """Return the features that `Paths.weights` multiply: X or, in the dual, the centered X X' (B, n, n)."""
    if not is_dual(batch):
        return batch.X
    return batch.cached(
        "row products", lambda: _get_centered_columns(batch)[0] @ _get_centered_columns(batch)[0].mT
    )


def convert_to_coefficients(batch: Batch, datasets: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Convert `weights` (F, 1 + r, M) to an intercept and slopes in `out` (F, 1 + p, M)."""
    if not is_dual(batch):
        out[:] = weights
        return
    X, mean = _get_centered_columns(batch)
    with np.errstate(invalid="ignore", over="ignore"):  # ill-conditioned fits may have infinite weights
        for b, fit_weights, coef in zip(datasets, weights, out, strict=True):
            np.matmul(X[b].T, fit_weights[1:], out=coef[1:])
        out[:, :1] = weights[:, :1] - mean[datasets] @ out[:, 1:]


def should_tridiagonalize(batch: Batch, alphas: np.ndarray) -> bool:
    """Return whether one tridiagonalization is faster than one Cholesky factorization per penalty."""
    return len(alphas) > 2 + min(batch.n, batch.p) // 64


def solve_paths(
    batch: Batch, splits: Splits, fits: np.ndarray, alphas: np.ndarray, retry: bool = True
) -> Iterator[Paths]:
    """Yield the solutions of the flat indices `fits`, in chunks that stay in the CPU cache.

    If `retry` is false, an ill-conditioned tridiagonal system is not solved again by Cholesky.
    """
    r = min(batch.n, batch.p)
    for chunk in iter_fit_chunks(fits, get_padded_width(r + 2) ** 2):
        if is_dual(batch):
            yield _solve_dual(batch, splits, chunk, alphas, retry)
        else:
            grams, means = compute_training_grams(batch, splits, chunk)
            yield _solve_systems(batch, chunk, alphas, retry, grams, means, np.full_like(chunk, r))


def _solve_dual(batch: Batch, splits: Splits, fits: np.ndarray, alphas: np.ndarray, retry: bool) -> Paths:
    count, n, w = len(fits), batch.n, get_padded_width(batch.n + 1)
    grams, means, orders = allocate_aligned(count, w, w), np.zeros((count, w)), np.empty_like(fits)
    rows, row_weights, null_eigenvalues = (
        np.empty((count, n), np.int32),
        np.empty((count, n)),
        np.empty(count),
    )
    data = TrainingSets(get_features(batch), batch.y, *get_row_lists(batch, splits))
    systems = dual.DualSystems(grams, means, orders, rows, row_weights, null_eigenvalues)
    dual.compute_dual_grams(data, fits, np.empty(n, np.int32), systems)
    paths = _solve_systems(batch, fits, alphas, retry, grams, means, orders)
    dual.scatter_to_dataset_rows(paths.weights, rows, row_weights, orders)
    null_dof = null_eigenvalues[:, None] / (null_eigenvalues[:, None] + alphas)
    return paths._replace(dof=paths.dof - null_dof)


def _solve_systems(
    batch: Batch, fits: np.ndarray, alphas: np.ndarray, retry: bool, *systems: np.ndarray
) -> Paths:
    """Solve `systems` (grams, means, orders), with Cholesky for each penalty that is still unsolved."""
    r, shape = min(batch.n, batch.p), (len(fits), len(alphas))
    if len(alphas) == 1 or should_tridiagonalize(batch, alphas):
        weights, dof, is_ill_conditioned, path_factors = _factor_and_solve(r, alphas, *systems)
        factors = [path_factors]
        if len(alphas) == 1 or not retry:
            return Paths(fits, weights, dof, is_ill_conditioned, factors)
    else:
        weights, dof = np.empty((len(fits), 1 + r, len(alphas))), np.empty(shape)
        is_ill_conditioned, factors = np.ones(shape, bool), []
    for m in find_flagged_rows(is_ill_conditioned.T):
        retried_fits = slice(None) if is_ill_conditioned[:, m].all() else is_ill_conditioned[:, m].copy()
        *columns, single_factors = _factor_and_solve(
            r, alphas[m : m + 1], *(array[retried_fits] for array in systems)
        )
        for array, column in zip((weights, dof, is_ill_conditioned), columns, strict=True):
            array[retried_fits, ..., m] = column[..., 0]
        if not should_tridiagonalize(batch, alphas):
            factors.append(single_factors._replace(first_candidate=int(m)))
    return Paths(fits, weights, dof, is_ill_conditioned, factors)


def _factor_and_solve(
    r: int, alphas: np.ndarray, grams: np.ndarray, means: np.ndarray, orders: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Factors]:
    """Return the weights, dof, ill-conditioning mask and factors. One penalty uses Cholesky."""
    (count, w, _), M = grams.shape, len(alphas)
    bases, bands, workspace = (
        allocate_aligned(count, w, w),
        allocate_aligned(count, 3, w),
        allocate_aligned(w + 2, w),
    )
    shifts, weights = np.zeros(get_padded_width(M)), np.empty((count, 1 + r, M))
    path_statistics = np.empty((2, count, len(shifts)))
    if M == 1:
        traces, conditions = np.empty((2, count, 1))
        factorization.factor_by_cholesky(
            grams, orders, alphas[0], workspace, bases, bands, traces[:, 0], conditions[:, 0]
        )
    else:
        shifts[:], shifts[:M] = alphas[0], alphas
        traces, conditions = path_statistics[:, :, :M]
        if w <= _MAX_HOUSEHOLDER_WIDTH:
            factorization.tridiagonalize_grams(grams, orders, workspace, bases, bands)
        else:
            _diagonalize_grams(grams, orders, bases, bands)
    path.solve_path(
        bases, bands, orders, means, shifts, allocate_aligned(4, w, len(shifts)), weights, *path_statistics
    )
    with np.errstate(invalid="ignore", over="ignore"):
        dof = 1 + orders[:, None] - alphas * traces
    return (
        weights,
        dof,
        ~(conditions <= MAX_CONDITION_NUMBER),
        Factors(bases, bands, means, shifts, conditions, 0),
    )


def _diagonalize_grams(grams: np.ndarray, orders: np.ndarray, bases: np.ndarray, bands: np.ndarray) -> None:
    """Factor like `tridiagonalize_grams`, with eigenvectors as W. A system that is not finite gives NaN."""
    for G, order, W, band in zip(grams, orders, bases, bands, strict=True):
        band[factorization.DIAGONAL] = np.nan
        if np.isfinite(G.trace()):
            values, vectors = np.linalg.eigh(G[:order, :order], "U")
            W[:order, :order] = vectors.T
            band[factorization.DIAGONAL, :order] = values
            band[factorization.RIGHT_HAND_SIDE, :order] = G[:order, order] @ vectors
