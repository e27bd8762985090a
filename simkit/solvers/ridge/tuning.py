"""Select the penalty of each ridge fit by leave-one-out within its training rows.

One factorization of a training set gives the losses at all penalties and the selected coefficients.
"""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.learner import Fits, Request, find_simplest_best
from simkit.core.splits import Splits
from simkit.kernels.linalg.gram import GramWorkspace, TrainingSets
from simkit.kernels.linalg.linear_predictor import predict_points, predict_rows
from simkit.kernels.linalg.single_matrix import get_padded_width
from simkit.kernels.ridge.leave_one_out import RowWorkspace
from simkit.kernels.ridge.training_losses import sum_left_out_losses
from simkit.kernels.scoring.loss_sums import ABSOLUTE, SQUARED
from simkit.solvers.gram import iter_fit_chunks
from simkit.solvers.ridge.gram import (
    convert_to_coefficients,
    get_features,
    should_tridiagonalize,
    solve_paths,
)
from simkit.solvers.ridge.leave_out import make_full_fits


def supports_tuning(batch: Batch, request: Request, alphas: np.ndarray) -> bool:
    """Return whether `fit_tuned_ridge` applies: to a long path, on unweighted and independent rows."""
    row_attributes = batch.sample_weight, batch.groups, batch.rows, batch.time
    return (
        all(attribute is None for attribute in row_attributes)
        and not batch.n_classes
        and request.loss.kernel in (SQUARED, ABSOLUTE)
        and should_tridiagonalize(batch, alphas)
    )


def fit_tuned_ridge(
    batch: Batch, splits: Splits, request: Request, alphas: np.ndarray, simplest_first: np.ndarray
) -> tuple[Fits, np.ndarray]:
    """Return the fits at the selected `alphas`, and a mask (B, S) of those that are inaccurate.

    A fit is inaccurate if its system is ill-conditioned at any penalty, or if a leverage is near 1.
    """
    B, S, r, M = len(batch), len(splits), min(batch.n, batch.p), len(alphas)
    w, shift_count = get_padded_width(r + 2), get_padded_width(M)
    data = TrainingSets(batch.X, batch.y, *splits.arrays)
    workspaces = GramWorkspace.allocate(batch.n, w), RowWorkspace.allocate(w, shift_count)
    weights, dof, is_inaccurate = np.empty((B * S, 1 + r, 1)), np.empty(B * S), np.empty(B * S, bool)
    for chunk in iter_fit_chunks(np.arange(B * S), max(w * w, (1 + r) * M)):
        for paths in solve_paths(batch, splits, chunk, alphas, retry=False):
            fits, sums = paths.fits, np.zeros((len(paths.fits), shift_count))
            factors = make_full_fits(batch, fits, paths.factors[0])
            sum_left_out_losses(request.loss.kernel, data, factors, *workspaces, sums)
            rows, selected = np.arange(len(fits)), find_simplest_best(sums, simplest_first)
            weights[fits, :, 0], dof[fits] = paths.weights[rows, :, selected], paths.dof[rows, selected]
            is_inaccurate[fits] = ~np.isfinite(sums[:, :M].max(1))
    held_out = predict_rows(weights.reshape(B, S, -1, 1), get_features(batch), splits.test)
    coef = at_new = None
    if request.coef or request.new is not None:
        coef = np.empty((B, S, 1 + batch.p, 1))
        convert_to_coefficients(batch, np.arange(B * S) // S, weights, coef.reshape(B * S, -1, 1))
        at_new = None if request.new is None else predict_points(coef, request.new)
    fit_dof = dof.reshape(B, S, 1, 1) if request.dof else None
    return Fits(held_out, at_new, coef if request.coef else None, fit_dof, fit_dof), is_inaccurate.reshape(
        B, S
    )
