"""Fit ridge regression or least squares to rescaled columns by downdating the Gram matrix of X."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.learner import Fits, Request
from simkit.core.splits import Splits
from simkit.kernels.linalg.linear_predictor import predict_points, predict_rows
from simkit.kernels.linalg.single_matrix import get_padded_width
from simkit.kernels.preprocessing.scaled_ridge import RidgeWorkspace, solve_scaled_ridge
from simkit.solvers.gram import compute_training_grams, iter_fit_chunks

# Above these, the workspace leaves the CPU cache, and one factorization for the whole path is faster.
MAX_COLUMNS, MAX_PENALTIES = 128, 32


def fit_scaled_ridge(
    batch: Batch,
    splits: Splits,
    request: Request,
    tables: np.ndarray,
    is_pending: np.ndarray,
    alphas: np.ndarray,
    min_trace_fraction: float,
) -> tuple[Fits, np.ndarray]:
    """Fit the splits in the mask `is_pending` (B, S) on the output of their column maps, `tables`.

    Returns the fits, and the mask of those that were solved; see `solve_scaled_ridge`.
    """
    B, S = is_pending.shape
    coef, is_solved = np.full((B * S, 1 + batch.p, len(alphas)), np.nan), np.zeros(B * S, bool)
    tables, workspace = tables.reshape(B * S, *tables.shape[2:]), RidgeWorkspace.allocate(tables.shape[3])
    for fits in iter_fit_chunks(np.flatnonzero(is_pending), get_padded_width(batch.p + 2) ** 2):
        chunk_coef, chunk_solved = np.zeros((len(fits), *coef.shape[1:])), np.empty(len(fits), bool)
        systems = *compute_training_grams(batch, splits, fits), tables[fits]
        solve_scaled_ridge(*systems, alphas, min_trace_fraction, workspace, chunk_coef, chunk_solved)
        chunk_coef[~chunk_solved] = np.nan
        coef[fits], is_solved[fits] = chunk_coef, chunk_solved
    coef = coef.reshape(B, S, *coef.shape[1:])
    at_new = None if request.new is None else predict_points(coef, request.new)
    results = Fits(predict_rows(coef, batch.X, splits.test), at_new, coef if request.coef else None)
    return results, is_solved.reshape(B, S)
