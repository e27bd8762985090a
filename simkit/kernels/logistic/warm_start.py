"""Logistic regression on every split of every dataset, warm-started from the fit to all rows."""

import math

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.logistic.gradient import RowWorkspace, compute_margins, set_design_row, update_residuals
from simkit.kernels.logistic.hessian import compute_hat_trace, factor_hessian, solve_hessian
from simkit.kernels.logistic.newton import NewtonWorkspace, minimize_loss, update_gradient
from simkit.kernels.logistic.solution import (
    NO_UNIQUE_MINIMUM,
    SATURATED_LOG_ODDS,
    SOLVED,
    LogisticSolution,
    compute_center,
    read_centered_coefficients,
    write_uncentered_coefficients,
)
from simkit.kernels.sampling.row_indices import count_training_rows
from simkit.kernels.simd.functions import add_multiple, compute_padded_dot
from simkit.kernels.simd.vector import LANES, broadcast, load_vector, store_vector, sum_lanes

_APPROXIMATE_STALENESS = 2.0  # marks a Hessian from other training rows; see `minimize_loss`
_MIN_LEVERAGE_COMPLEMENT = 0.01  # below it, a rank-one downdate loses too much precision


@inline_kernel
def _compute_class_balance(rows: RowWorkspace) -> float:
    """Return the number of training rows of class 1 minus the number of class 0."""
    balance = broadcast(0.0)
    for v in range(len(rows.Z)):
        balance += load_vector(rows.counts, (v * LANES,)) * load_vector(rows.Z, (v, 0, 0))
    return sum_lanes(balance)


@inline_kernel
def _downdate_row(rows: RowWorkspace, workspace: NewtonWorkspace, q: int, i: int) -> bool:
    """Remove row i from the full fit's gradient, which is zero, and from its Hessian.

    By Sherman-Morrison, (H - w z z')^-1 = H^-1 + u u' with u = H^-1 z sqrt(w / (1 - w z'H^-1 z)). Returns
    False, with `rank_one_update` unchanged, if the leverage w z'H^-1 z is too close to 1.
    """
    for j in range(q):
        workspace.gradient[j] = rows.Z[i // LANES, j, i % LANES]
    solve_hessian(workspace.full_factor, q, workspace.gradient, workspace.direction)
    odds = math.exp(-abs(rows.margins[i]))
    weight, residual = odds / ((1 + odds) * (1 + odds)), (odds if rows.margins[i] > 0 else 1.0) / (1 + odds)
    leverage_complement = 1 - weight * compute_padded_dot(workspace.gradient, workspace.direction)
    if not leverage_complement > _MIN_LEVERAGE_COMPLEMENT:
        return False
    add_multiple(workspace.rank_one_update, math.sqrt(weight / leverage_complement), workspace.direction)
    for j in range(q):
        workspace.gradient[j] *= -residual
    return True


@inline_kernel
def _prepare_warm_start(
    full_coef: np.ndarray, m: int, alpha: float, n: int, rows: RowWorkspace, workspace: NewtonWorkspace
) -> float:
    """Set `full_margins` and `full_factor` from column m of `full_coef` (q, M). Returns the minimum pivot."""
    q = len(full_coef)
    for i in range(n):
        rows.counts[i] = 1.0
    read_centered_coefficients(full_coef, m, workspace.center, workspace.beta)
    compute_margins(rows.Z, workspace.beta, q, rows.margins)
    compute_margins(rows.Z, workspace.beta, q, workspace.full_margins)
    update_residuals(rows, n)
    return factor_hessian(rows.Z, rows.weights, n, q, alpha, workspace.tiles, workspace.full_factor)


@inline_kernel
def _compute_dof(rows: RowWorkspace, workspace: NewtonWorkspace, n: int, q: int, alpha: float) -> float:
    """Return the trace of the weighted hat matrix at `workspace.beta`."""
    compute_margins(rows.Z, workspace.beta, q, rows.margins)
    update_residuals(rows, n)
    factor_hessian(rows.Z, rows.weights, n, q, alpha, workspace.tiles, workspace.factor)
    return compute_hat_trace(workspace.factor, q, alpha)


@kernel
def _fit_splits(
    X: np.ndarray,
    y: np.ndarray,
    test: np.ndarray,
    train: np.ndarray,
    alphas: np.ndarray,
    min_pivot: float,
    full_solution: LogisticSolution,
    rows: RowWorkspace,
    workspace: NewtonWorkspace,
    solution: LogisticSolution,
) -> None:
    """Fill `solution`. See `fit_logistic` for the shapes."""
    n, q = X.shape[1], X.shape[2] + 1
    counts, beta, center = rows.counts[:n], workspace.beta, workspace.center
    coef, outcome, dof = solution
    for b in range(len(X)):
        compute_center(X[b], center)
        for i in range(n):
            set_design_row(rows.Z, i, X[b, i], y[b, i], center)
        for m in range(len(alphas)):
            alpha, full_coef = alphas[m], full_solution.coef[b, 0]
            is_warm = (
                full_solution.outcome[b, 0, m] == SOLVED
                and _prepare_warm_start(full_coef, m, alpha, n, rows, workspace) > min_pivot
            )
            for s in range(test.shape[1]):
                train_size = count_training_rows(test[b, s], train[b, s], counts)
                balance = _compute_class_balance(rows)
                if abs(balance) == train_size:  # one class
                    coef[b, s, 0, m], outcome[b, s, m] = math.copysign(SATURATED_LOG_ODDS, balance), SOLVED
                    continue
                if alpha == 0 and train_size <= q:
                    outcome[b, s, m] = NO_UNIQUE_MINIMUM
                    continue

                for j in range(len(beta)):
                    beta[j] = workspace.rank_one_update[j] = 0.0
                if is_warm:
                    read_centered_coefficients(full_coef, m, center, beta)
                    for i in range(0, len(rows.margins), LANES):
                        store_vector(rows.margins, (i,), load_vector(workspace.full_margins, (i,)))
                else:
                    if m and outcome[b, s, m - 1] == SOLVED:
                        read_centered_coefficients(coef[b, s], m - 1, center, beta)
                    compute_margins(rows.Z, beta, q, rows.margins)
                is_leave_one_out = train_size == n - 1 and not train.size
                if is_warm and is_leave_one_out and _downdate_row(rows, workspace, q, test[b, s, 0]):
                    staleness = 0.0
                else:
                    staleness = _APPROXIMATE_STALENESS if is_warm else np.inf
                    update_gradient(rows, workspace, n, q, alpha)

                outcome[b, s, m] = minimize_loss(rows, workspace, n, q, alpha, staleness, min_pivot)
                write_uncentered_coefficients(beta, center, coef[b, s], m)
                if dof.size and alpha == 0:
                    dof[b, s, 0, m] = q
                elif dof.size and outcome[b, s, m] == SOLVED:
                    dof[b, s, 0, m] = _compute_dof(rows, workspace, n, q, alpha)


def fit_logistic(
    X: np.ndarray,
    y: np.ndarray,
    splits: tuple[np.ndarray, np.ndarray],
    alphas: np.ndarray,
    min_pivot: float,
    full_solution: LogisticSolution | None = None,
    with_dof: bool = False,
) -> LogisticSolution:
    """Fit X (B, n, p) and y (B, n) on the (test, train) row lists `splits`, at descending `alphas` (M,).

    A fit starts from `full_solution`, the fit to all rows, or else from its solution at the previous penalty.
    It is UNSOLVED if a pivot of its Hessian, relative to the diagonal, is at most `min_pivot`.
    """
    (B, n, p), S, M = X.shape, splits[0].shape[1], len(alphas)
    if full_solution is None:
        full_solution = LogisticSolution.allocate(B, 1, 0, M, with_dof=False)
    rows, solution = RowWorkspace.allocate(n, p), LogisticSolution.allocate(B, S, p, M, with_dof)
    _fit_splits(
        X, y, *splits, alphas, min_pivot, full_solution, rows, NewtonWorkspace.allocate(rows, 1 + p), solution
    )
    return solution
