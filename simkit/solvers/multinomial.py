"""The degrees of freedom of multinomial logistic regression."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.kernels.logistic.solution import MIN_RELATIVE_PENALTY
from simkit.solvers.class_predictions import convert_to_probabilities
from simkit.utils.chunking import iter_slices

_MAX_DOF_COEFFICIENTS = 4096  # the hat trace needs the dense Hessian
_MAX_CHUNK_ELEMENTS = 2**20


def compute_multinomial_dof(batch: Batch, splits: Splits, alphas: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """Return the traces (B, S, 1, M) of the weighted hat matrices of `coef` (B, S, 1 + p, M, K)."""
    if (coefficient_count := (1 + batch.p) * batch.n_classes) > _MAX_DOF_COEFFICIENTS and alphas.any():
        raise SettingError(
            f"The degrees of freedom of a penalized multinomial model are limited to {_MAX_DOF_COEFFICIENTS} "
            f"coefficients; got {coefficient_count}. Use cross-validation."
        )
    dof = np.empty((len(batch), len(splits), 1, len(alphas)))
    for b, s in np.ndindex(dof.shape[:2]):
        rows = splits.rows_of(b, s, batch.n)[1]
        X, classes = batch.X[b, rows], np.unique(batch.y[b, rows]).astype(np.intp)
        for m, alpha in enumerate(alphas):
            dof[b, s, 0, m] = _compute_hat_trace(X, coef[b, s, :, m][:, classes], alpha)
    return dof


def _compute_hat_trace(X: np.ndarray, coef: np.ndarray, alpha: float) -> float:
    """Return tr((H + penalty)^-1 H) for the Hessian H of the log loss at `coef` (1 + p, K) on X (n, p)."""
    q, K = coef.shape
    probabilities = convert_to_probabilities(coef[0] + X @ coef[1:])
    X = X - X[0]
    X -= X.mean(0)
    penalties = np.maximum(alpha * (2 if K == 2 else 1), MIN_RELATIVE_PENALTY * np.einsum("ij,ij->j", X, X))
    X /= np.sqrt(np.where(penalties > 0, penalties, 1))
    if alpha == 0:
        return (K - 1) * (1 + np.linalg.matrix_rank(X, tol=1))
    Z, hessian = np.insert(X, 0, 1, axis=1), np.zeros((K, q, K, q))
    for rows in iter_slices(len(Z), _MAX_CHUNK_ELEMENTS // (K * q)):
        weighted = probabilities[rows, :, None] * Z[rows, None]
        hessian -= np.tensordot(weighted, weighted, (0, 0))
        hessian[np.arange(K), :, np.arange(K)] += np.tensordot(weighted, Z[rows], (0, 0))
    hessian[:, 0, :, 0] += 1  # along the sum of the intercepts, where H is singular; this adds 1 to the trace
    is_slope = np.arange(K * q) % q > 0
    inverse = np.linalg.inv(hessian.reshape(K * q, K * q) + np.diag(is_slope))
    return K * q - 1 - inverse.diagonal()[is_slope].sum()
