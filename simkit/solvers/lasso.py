"""Solve the lasso path of every fit from its Gram factor."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.subset_selection.lasso_homotopy import LassoWorkspace, solve_lasso_paths
from simkit.solvers.gram import iter_training_factors


def solve_lasso(batch: Batch, splits: Splits, alphas: np.ndarray) -> np.ndarray:
    """Return the coefficients (B, S, 1 + p, M), intercept first, at the penalties `alphas` (M,)."""
    n, p = batch.n, batch.p
    workspace, is_triangular = LassoWorkspace.allocate(n, p), n > p + 1
    train_sizes, order = splits.train_sizes(n).ravel(), np.argsort(-alphas)
    coef = np.zeros((len(batch) * len(splits), 1 + p, len(alphas)))
    for fit_indices, factors in iter_training_factors(batch, splits):
        if not solve_lasso_paths(
            *factors, is_triangular, fit_indices, train_sizes, alphas, order, workspace, coef
        ):
            raise FloatingPointError(
                f"The Lasso path did not reach alpha={alphas.min():g} because of rounding errors. "
                "Rescale X and y."
            )
    return coef.reshape(len(batch), len(splits), *coef.shape[1:])
