"""Rules for least squares and ridge regression."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import linear_model

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Fits, Learner, Request
from simkit.core.splits import Splits
from simkit.learners.linear.least_squares import LeastSquares
from simkit.learners.linear.ridge import Ridge
from simkit.learners.preprocessing.column_map import ColumnMap
from simkit.learners.preprocessing.pipeline import copy_fits
from simkit.learners.preprocessing.shortcuts import fit_without_copy
from simkit.solvers.scaled_ridge import MAX_COLUMNS
from simkit.solvers.spectrum import compute_numerical_ranks
from simkit.translation.registry import UnsupportedModelError, register_rule
from simkit.translation.translated_learner import mark_undefined_fits

_MAX_CONDITION_NUMBER = 1e10
_MAX_SPARSE_TOLERANCE = 1e-4
_MIN_SINGULAR_VALUE_RATIO = 1e-6  # keeps the Gram matrix's rounding error far below the cutoff
_CUTOFF_MARGIN = 10  # times p, by which a Cholesky pivot may exceed the eigenvalue that it reveals


def _converges_on_sparse_input(model: Any, is_scaled: bool) -> bool:
    """Sparse input gets conjugate gradients, whose tolerance bounds the error only for comparable scales."""
    return (
        is_scaled and model.solver == "auto" and model.max_iter is None and model.tol <= _MAX_SPARSE_TOLERANCE
    )


@register_rule(
    linear_model.Ridge,
    path="alpha",
    free=["copy_X", "max_iter", "tol", "random_state"],
    restricted={"fit_intercept": [True], "positive": [False], "solver": ["auto", "cholesky", "svd"]},
    accepts_sparse=_converges_on_sparse_input,
)
def translate_ridge(model: Any, alphas: tuple[float, ...]) -> Learner:
    if min(alphas) == 0:
        raise UnsupportedModelError("Ridge's alpha=0 has no translation.")
    return _CholeskyRidge(alphas)


@component
class _CholeskyRidge(Ridge):
    """Undefined where scikit-learn's Cholesky factor is inaccurate. For p <= n, units do not affect that."""

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        is_undefined = find_ill_conditioned_fits(batch, splits, np.min(self.alpha), normalize=True)
        return mark_undefined_fits(super().fit(batch, splits, request), is_undefined)


def find_ill_conditioned_fits(batch: Batch, splits: Splits, alpha: float, normalize: bool) -> np.ndarray:
    """Return the fits (B, S) for which the rounding error of a ridge system would show in its predictions.

    With `normalize`, a system over the columns is judged after scaling it to a unit diagonal.
    """
    is_suspect = batch.column_squares.sum(1, keepdims=True) > _MAX_CONDITION_NUMBER * alpha
    if not is_suspect.any():
        return np.zeros((len(batch), len(splits)), bool)
    sizes, fraction = splits.train_sizes(batch.n), 1 / _MAX_CONDITION_NUMBER
    normalize &= batch.p <= sizes.min()
    ranks = compute_numerical_ranks(batch, splits, fraction, normalize=normalize)
    return is_suspect & (ranks < np.minimum(batch.p, sizes - 1))


@register_rule(
    linear_model.LinearRegression,
    free=["fit_intercept", "tol", "copy_X", "n_jobs"],
    restricted={"positive": [False]},
    accepts_sparse=lambda model, is_scaled: is_scaled and model.tol <= _MIN_SINGULAR_VALUE_RATIO,
)
def translate_linear_regression(model: Any) -> Learner:
    return _TruncatedLeastSquares(None, model.fit_intercept, max(model.tol, _MIN_SINGULAR_VALUE_RATIO))


@component
class _TruncatedLeastSquares(LeastSquares):
    """Undefined unless each singular value is zero, or well above `cutoff` times the largest.

    scikit-learn treats those below the cutoff as zero, so its fit depends on the units of the columns.
    """

    cutoff: float = _MIN_SINGULAR_VALUE_RATIO

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        direct_fits = None
        if splits.test.shape[2] != 1 and batch.p <= MAX_COLUMNS:  # leverages are faster for leave-one-out
            direct_fits = fit_without_copy(
                self, batch, splits, request, ColumnMap.make_identity(batch, splits)
            )
        if direct_fits is None:
            return self._fit_any_rank(batch, splits, request)
        fits, is_solved = direct_fits
        if not is_solved.all():
            stable_fits = self._fit_any_rank(batch, splits, request)
            copy_fits(stable_fits.map(lambda array: array[~is_solved]), fits, ~is_solved)
        return fits

    def _fit_any_rank(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        fits = super().fit(batch, splits, replace(request, dof=True))
        assert fits.dof is not None
        fraction = _CUTOFF_MARGIN * batch.p * self.cutoff**2
        ranks = compute_numerical_ranks(batch, splits, fraction, center=self.intercept)
        is_undefined = (ranks == 0) | (ranks + self.intercept != fits.dof[:, :, 0, 0])
        return mark_undefined_fits(replace(fits, dof=None, vc=None), is_undefined)
