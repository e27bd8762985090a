"""Run coordinate descent on every training set, a cache-sized chunk of fits at a time."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.linalg.gram import GramWorkspace, TrainingSets, gather_centered_training_rows
from simkit.kernels.linalg.single_matrix import get_padded_width
from simkit.kernels.simd.vector import allocate_aligned
from simkit.kernels.subset_selection.coordinate_descent import (
    DescentSettings,
    DescentWorkspace,
    fit_elastic_nets,
)
from simkit.solvers.gram import compute_training_grams, iter_fit_chunks

# A whole Gram matrix is cheap for any n up to the first number of columns, and for n >= p up to the second.
_MAX_NARROW_COLUMNS, _MAX_GRAM_COLUMNS = 32, 128
_MAX_GRAM_ROW_OPERATIONS = 2e7


def _should_compute_whole_gram(n: int, p: int) -> bool:
    return p <= min(max(n, _MAX_NARROW_COLUMNS), _MAX_GRAM_COLUMNS)


def is_gram_affordable(n: int, p: int) -> bool:
    """Return whether the Gram matrix's rows cost less than scikit-learn's updates of the residuals."""
    return _should_compute_whole_gram(n, p) or n * p * min(n, p) <= _MAX_GRAM_ROW_OPERATIONS


def solve_elastic_net(
    batch: Batch, splits: Splits, alphas: np.ndarray, settings: DescentSettings, factors: np.ndarray | float
) -> np.ndarray:
    """Return the coefficients (B, S, 1 + p, M) at `alphas` (M,), with NaN for an unconverged fit.

    Each fit is to the columns of X times its `factors`, which broadcast to (B, S, p).
    """
    n, p, width = batch.n, batch.p, get_padded_width(batch.p + 2)
    penalties, is_whole_gram = splits.train_sizes(n).reshape(-1, 1) * alphas, _should_compute_whole_gram(n, p)
    coef, workspace = np.empty((len(penalties), 1 + p, len(alphas))), DescentWorkspace.allocate(p, width)
    padded_factors = np.ones((len(batch), len(splits), width))
    padded_factors[..., :p] = factors
    for fits in iter_fit_chunks(np.arange(len(coef)), width * (width if is_whole_gram else n)):
        if is_whole_gram:
            tables = *compute_training_grams(batch, splits, fits), np.empty(0, np.int64)
        else:
            tables = allocate_aligned(len(fits), n, width), np.empty((len(fits), width)), np.empty_like(fits)
            data = TrainingSets(batch.X, batch.y, *splits.arrays)
            gather_centered_training_rows(data, fits, GramWorkspace.allocate(n, width), *tables)
        chunk = slice(fits[0], fits[-1] + 1)
        fit_elastic_nets(
            *tables,
            padded_factors.reshape(-1, width)[chunk],
            penalties[chunk],
            settings,
            workspace,
            coef[chunk],
        )
    return coef.reshape(len(batch), len(splits), 1 + p, len(alphas))
