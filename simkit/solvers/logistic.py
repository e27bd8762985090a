"""Solve logistic regression on every split: warm starts first, then fallbacks for ill-conditioned fits."""

from collections.abc import Callable

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.linalg.linear_predictor import predict_points
from simkit.kernels.logistic.batched_newton import fit_logistic_batched
from simkit.kernels.logistic.solution import (
    MIN_RELATIVE_PENALTY,
    NO_UNIQUE_MINIMUM,
    SOLVED,
    UNSOLVED,
    LogisticSolution,
)
from simkit.kernels.logistic.warm_start import fit_logistic
from simkit.solvers.row_space import RowSpace
from simkit.utils.chunking import iter_slices

_MAX_CHUNK_ELEMENTS = 2**17
_MAX_BATCHED_ELEMENTS = 1000  # up to this n p, each SIMD lane holds a separate fit
# Minimum Hessian pivots, relative to the diagonal. A dependent column leaves a pivot of about 1e-15.
_MIN_WARM_START_PIVOT, _MIN_COLD_START_PIVOT = 1e-6, 1e-12
# A QR diagonal in this range shows columns that are nearly, but not numerically, collinear.
_MIN_COLLINEAR_DIAGONAL, _MAX_COLLINEAR_DIAGONAL = 1e-9, 1e-2


def solve_logistic(batch: Batch, splits: Splits, alphas: np.ndarray, with_dof: bool) -> LogisticSolution:
    """Fit every split at the descending penalties `alphas` (M,).

    The result of an ill-conditioned fit could depend on its warm start, and so on the held-out rows. Such a
    fit is repeated from zero on a copy of its training rows.
    """
    solution = _fit_warm(batch, splits, alphas, with_dof)
    for m in np.flatnonzero((solution.outcome != SOLVED).any((0, 1))):
        dataset_indices, split_indices = np.nonzero(solution.outcome[..., m] != SOLVED)
        for chunk in iter_slices(len(dataset_indices), _MAX_CHUNK_ELEMENTS // batch.X[0].size):
            rows = splits[dataset_indices[chunk, None], split_indices[chunk, None]].train_rows(batch.n)[:, 0]
            train_sizes = (rows >= 0).sum(1)
            for train_size in np.unique(train_sizes):
                has_size = train_sizes == train_size
                b, s = dataset_indices[chunk][has_size], split_indices[chunk][has_size]
                training_sets = batch.subsets(b, rows[has_size, :train_size])
                needs_penalty = solution.outcome[b, s, m] == NO_UNIQUE_MINIMUM
                refits = _fit_with_fallbacks(training_sets, alphas[m], needs_penalty, with_dof)
                solution.coef[b, s, :, m] = refits.coef[:, 0, :, 0]
                solution.dof[b, s, :, m] = refits.dof[:, 0, :, 0]
    return solution


def _fit_warm(batch: Batch, splits: Splits, alphas: np.ndarray, with_dof: bool) -> LogisticSolution:
    """Solve the well-conditioned fits, starting from the fit to all rows."""
    if batch.p >= batch.n and not alphas.any():
        solution = LogisticSolution.allocate(len(batch), len(splits), batch.p, len(alphas), with_dof)
        solution.outcome.fill(NO_UNIQUE_MINIMUM)
        return solution
    row_space = batch.cached("shifted row space", lambda: _make_shifted_row_space(batch.X))
    X, y = row_space.X, batch.y
    fit = fit_logistic_batched if X[0].size <= _MAX_BATCHED_ELEMENTS else fit_logistic
    full_solution = batch.cached(
        ("logistic", alphas.tobytes()),
        lambda: fit(X, y, Splits.whole(batch, False).arrays, alphas, _MIN_WARM_START_PIVOT, with_dof=True),
    )
    if splits.is_whole:
        solution = full_solution._replace(coef=full_solution.coef.copy())
    else:
        solution = fit(X, y, splits.arrays, alphas, _MIN_WARM_START_PIVOT, full_solution, with_dof)
    return _inverse_transform_solution(solution, row_space, batch.X)


def _make_shifted_row_space(X: np.ndarray) -> RowSpace:
    """Reduce a wide X (B, n, p) to n columns, after subtracting row 0 so that large means do not cancel."""
    return RowSpace.from_rows(X - X[:, :1]) if X.shape[2] > X.shape[1] else RowSpace(X)


def _inverse_transform_solution(
    solution: LogisticSolution, row_space: RowSpace, X: np.ndarray
) -> LogisticSolution:
    """Convert coefficients in the row space of X - X[:, :1] to coefficients of X."""
    if row_space.rows is None:
        return solution
    coef = row_space.inverse_transform_coefficients(solution.coef)
    coef[:, :, :1] = predict_points(coef, -X[:, :1])
    return solution._replace(coef=coef)


def _fit_with_fallbacks(
    batch: Batch, alpha: float, needs_penalty: np.ndarray, with_dof: bool
) -> LogisticSolution:
    """Fit all rows of each dataset from zero, by the first of three methods that converges.

    Datasets flagged in `needs_penalty` (B,) have no unique minimum, and go directly to the last method.
    """
    solution = LogisticSolution.allocate(len(batch), 1, batch.p, 1, with_dof)
    solution.outcome[needs_penalty] = NO_UNIQUE_MINIMUM

    def apply_method(method: Callable[[Batch, float, bool], LogisticSolution], indices: np.ndarray) -> None:
        if len(indices):
            result = method(batch if len(indices) == len(batch) else batch[indices], alpha, with_dof)
            for array, values in zip(solution, result, strict=True):
                array[indices] = values

    apply_method(_fit_original_columns, np.flatnonzero(~needs_penalty))
    unsolved = np.flatnonzero(solution.outcome == UNSOLVED)
    if alpha == 0:
        unsolved = unsolved[_is_nearly_collinear(batch.X[unsolved])]
    apply_method(_fit_principal_components, unsolved)
    apply_method(_fit_with_min_penalty, np.flatnonzero(solution.outcome != SOLVED))
    return solution


def _fit_cold(X: np.ndarray, batch: Batch, alpha: float, with_dof: bool) -> LogisticSolution:
    """Fit `batch.y` on all rows of X, a transformation of `batch.X`, starting from zero."""
    all_rows = Splits.whole(batch, False).arrays
    return fit_logistic(X, batch.y, all_rows, np.array([alpha]), _MIN_COLD_START_PIVOT, with_dof=with_dof)


def _fit_original_columns(batch: Batch, alpha: float, with_dof: bool) -> LogisticSolution:
    """Fit without preconditioning."""
    row_space = _make_shifted_row_space(batch.X)
    return _inverse_transform_solution(_fit_cold(row_space.X, batch, alpha, with_dof), row_space, batch.X)


def _fit_principal_components(batch: Batch, alpha: float, with_dof: bool) -> LogisticSolution:
    """Fit on orthogonal columns, for correlated ones (such as raw powers) that make the Hessian singular."""
    row_space = RowSpace.from_principal_axes(batch.X - batch.X[:, :1])
    return _inverse_transform_solution(_fit_cold(row_space.X, batch, alpha, with_dof), row_space, batch.X)


def _is_nearly_collinear(X: np.ndarray) -> np.ndarray:
    """Flag the datasets (B,) of X (B, n, p) that are ill-conditioned but have full numerical rank."""
    X = X - X[:, :1]
    X /= np.maximum(abs(X).max(1, keepdims=True), np.finfo(float).tiny)
    min_diagonal = abs(np.diagonal(np.linalg.qr(X, mode="r"), axis1=1, axis2=2)).min(1)
    return (min_diagonal > _MIN_COLLINEAR_DIAGONAL) & (min_diagonal < _MAX_COLLINEAR_DIAGONAL)


def _fit_with_min_penalty(batch: Batch, alpha: float, with_dof: bool) -> LogisticSolution:
    """Fit with each column's penalty at least `MIN_RELATIVE_PENALTY` times its centered sum of squares.

    A penalty a on a column equals a penalty of 1 on that column divided by sqrt(a).
    """
    X = batch.X - batch.X[:, :1]  # a constant column becomes exactly zero
    squares = np.einsum("bij,bij->bj", X, X) - X.sum(1) ** 2 / batch.n
    penalties = np.maximum(alpha, MIN_RELATIVE_PENALTY * squares)[:, None]
    scales = np.divide(1, np.sqrt(penalties), out=np.zeros_like(penalties), where=penalties > 0)
    X *= scales
    row_space = RowSpace.from_rows(X)
    solution = _fit_cold(row_space.X, batch, 1.0, with_dof and alpha > 0)
    coef = row_space.inverse_transform_coefficients(solution.coef)
    coef[:, :, 1:, 0] *= scales
    coef[:, :, :1] = predict_points(coef, -batch.X[:, :1])
    if with_dof and alpha == 0:
        has_both_classes = np.ptp(batch.y, axis=1)
        ranks = 1 + has_both_classes * np.linalg.matrix_rank(row_space.X, tol=1)
        solution = solution._replace(dof=ranks.reshape(-1, 1, 1, 1))
    return solution._replace(coef=coef)
