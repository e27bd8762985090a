"""Ridge regression for ill-conditioned fits, by an SVD of factors computed without a Gram matrix."""

from typing import NamedTuple

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.linalg.single_matrix import get_padded_width
from simkit.solvers.gram import GramFactors, iter_fit_chunks
from simkit.solvers.gram_downdate import compute_stable_factors, get_full_factor, get_mean_offset

_BLOCK_ROWS = 4096
_MAX_NORM_RATIO = 100  # between column norms, above which the Jacobi SVD is used


class _Spectrum(NamedTuple):
    """Z = U diag(values) V' for F factors Z, with `projections` = U'y. Values beyond the rank are 0.

    `conditions` (F,) are the condition numbers within the rank, with unit-norm columns.
    """

    U: np.ndarray
    values: np.ndarray
    V: np.ndarray
    projections: np.ndarray
    conditions: np.ndarray

    def compute_inverses(self, alphas: np.ndarray) -> np.ndarray:
        """Return 1 / (value^2 + alpha) within the rank and 0 beyond it, (F, k, M)."""
        return 1 / np.where(self.values > 0, self.values**2 + alphas, np.inf)


def _compute_jacobi_svd(A: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return U, values and V' by Jacobi's method, which is accurate for columns of very different scales."""
    from scipy.linalg.lapack import dgejsv

    is_wide = A.shape[0] < A.shape[1]
    values, left, right, scale, *_ = dgejsv(A.T if is_wide else A, joba=2, jobr=0, jobt=0, jobp=0)
    U, V = (right, left) if is_wide else (left, right)
    return U, values * (scale[0] / scale[1]), V.T


def _compute_spectrum(batch: Batch, factors: GramFactors) -> _Spectrum:
    """Decompose `factors`. The rank is determined with unit-norm columns, so it does not depend on units."""
    p = batch.p
    Z, y = factors.Z[:, : p + 1, :p], factors.Z[:, : p + 1, p, None]
    norms = np.linalg.norm(Z, axis=1, keepdims=True)
    scaled_left_vectors, values, Vt = np.linalg.svd(Z / np.where(norms > 0, norms, 1), full_matrices=False)
    is_within_rank = (values > values[:, :1] * max(batch.n, p) * np.finfo(float).eps)[..., None]
    truncated = is_within_rank * values[..., None] * Vt * norms
    conditions = values[:, 0] / np.where(is_within_rank[..., 0], values, np.inf).min(1)
    rotation, values, Vt = np.linalg.svd(truncated, full_matrices=False)
    norm_ratios = norms.max((1, 2)) / np.where(norms > 0, norms, np.inf).min((1, 2))
    for f in np.flatnonzero(norm_ratios > _MAX_NORM_RATIO):
        rotation[f], values[f], Vt[f] = _compute_jacobi_svd(truncated[f])
    U, V = scaled_left_vectors @ rotation, Vt.mT
    return _Spectrum(U, is_within_rank * values[..., None], V, U.mT @ y, conditions)


def refit_paths(
    batch: Batch, splits: Splits, fits: np.ndarray, alphas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients (F, 1 + p, M) and dof (F, M) of the flat indices `fits`."""
    p, coef, dof = batch.p, [], []
    for chunk in iter_fit_chunks(fits, batch.n * get_padded_width(p + 2)):
        factors = compute_stable_factors(batch, splits, chunk)
        spectrum, means = _compute_spectrum(batch, factors), factors.means[:, None]
        filter_factors = spectrum.values * spectrum.compute_inverses(alphas)
        slopes = spectrum.V @ (filter_factors * spectrum.projections)
        coef.append(np.concatenate([means[..., p, None] - means[..., :p] @ slopes, slopes], axis=1))
        dof.append(1 + (filter_factors * spectrum.values).sum(1))
    return np.concatenate(coef), np.concatenate(dof)


def predict_leave_one_out(batch: Batch, dataset: int, rows: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """Predict each of `rows` from the fit without it, (len(rows), M). A leverage near 1 gives NaN."""
    n, X, y = batch.n, batch.X[dataset], batch.y[dataset, :, None]
    spectrum = batch.cached(
        ("spectrum", dataset), lambda: _compute_spectrum(batch, get_full_factor(batch, dataset))
    )
    offset = get_mean_offset(batch, dataset)[:-1]
    U, values, V, projections, condition = (array[0] for array in spectrum)
    inverses = spectrum.compute_inverses(alphas)[0]
    if np.count_nonzero(values) == n - 1 > 0 and len(U) == n:
        # The fit at alpha = 0 interpolates, so alpha cancels between the residual and 1 - leverage.
        return (y - (U @ (inverses * projections)) / (U**2 @ inverses))[rows]
    min_pivot = np.clip(1e-3 * condition, 1e-3, 0.5)  # errors grow as condition / (1 - leverage)
    out, y_mean = np.empty((len(rows), len(alphas))), y.mean()
    order = rows.argsort()
    blocks, starts = np.unique(rows[order] // _BLOCK_ROWS, return_index=True)
    for block, indices in zip(blocks, np.split(order, starts[1:]), strict=True):
        # Blocks are fixed, because the rounding of a matrix product depends on its shape.
        block_rows = slice(block * _BLOCK_ROWS, (block + 1) * _BLOCK_ROWS)
        rotated = (X[block_rows] - X[0] - offset) @ V
        residual = y[block_rows] - y_mean - rotated @ (values * inverses * projections)
        pivot = 1 - 1 / n - rotated**2 @ inverses
        predictions = y[block_rows] - residual / np.where(pivot > min_pivot, pivot, np.nan)
        out[indices] = predictions[rows[indices] % _BLOCK_ROWS]
    return out
