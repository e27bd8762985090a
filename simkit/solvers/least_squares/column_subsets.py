"""Least squares where each fit has its own few columns: choose between downdating and summing its rows."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.learner import Fits, Request
from simkit.core.splits import Splits
from simkit.kernels.least_squares.normal_equations import (
    SubsetProblem,
    SubsetResults,
    compute_full_products,
    solve_normal_equations,
)

MAX_COLUMNS = 32
# A test set is small if n exceeds _MIN_DOWNDATE_ROWS and it has at most n // _ROWS_PER_TEST_ROW rows.
_MIN_DOWNDATE_ROWS, _ROWS_PER_TEST_ROW = 32, 16
# Limits on p and n * p for computing the products of all columns.
_MAX_PRODUCT_COLUMNS, _MAX_PRODUCT_ELEMENTS = 128, 2**20
# Without those products, fits with small test sets are left to the caller if n exceeds this.
_MAX_RESUMMED_ROWS = 128


def fit_column_subsets(
    batch: Batch, splits: Splits, request: Request, columns: np.ndarray, intercept: bool
) -> tuple[Fits, np.ndarray]:
    """Fit least squares on `columns` (B, S, k). Also return a mask (B, S) of the fits that are solved."""
    (B, S, T), n, p = splits.test.shape, batch.n, batch.p
    new = np.empty((1, 0, p)) if request.new is None else np.ascontiguousarray(request.new)
    columns, test, train = (
        a.reshape(B * S, a.shape[2]) for a in (np.ascontiguousarray(columns), *splits.arrays)
    )
    problem = SubsetProblem(batch.X, batch.y, intercept, columns, test, train, new)
    held_out, at_new = np.empty((B * S, T)), np.empty((B * S, new.shape[1]))
    coef = np.zeros((B * S if request.coef else 0, 1 + p))
    results = SubsetResults(held_out, at_new, coef, np.zeros(B * S, np.bool_))

    has_small_test_set = np.full(B * S, splits.train is None and n > _MIN_DOWNDATE_ROWS)
    if n // _ROWS_PER_TEST_ROW < T:
        has_small_test_set &= test[:, n // _ROWS_PER_TEST_ROW] < 0
    if p > min(n, _MAX_PRODUCT_COLUMNS) or n * p > _MAX_PRODUCT_ELEMENTS:
        has_small_test_set &= n > _MAX_RESUMMED_ROWS
    elif has_small_test_set.any():
        full = batch.cached(
            (compute_full_products, intercept), lambda: compute_full_products(batch.X, batch.y, intercept)
        )
        solve_normal_equations(problem, np.flatnonzero(has_small_test_set), results, full)
    if not has_small_test_set.all():
        solve_normal_equations(problem, np.flatnonzero(~has_small_test_set), results)

    dof, vc = np.full((2, B, S, 1, 1), float(columns.shape[1] + intercept)) if request.dof else (None, None)
    fits = Fits(
        held_out.reshape(B, S, T, 1),
        None if request.new is None else at_new.reshape(B, S, new.shape[1], 1),
        coef.reshape(B, S, 1 + p, 1) if request.coef else None,
        dof,
        vc,
    )
    return fits, results.is_solved.reshape(B, S)
