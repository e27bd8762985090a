"""Logistic regression on small datasets, with one fit in each SIMD lane.

Every lane takes full Newton steps. A fit that does not converge is UNSOLVED, and the caller repeats it with
the line search of `minimize_loss`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.batched import (
    accumulate_gram,
    allocate_tile,
    back_substitute,
    clear_lower_triangle,
    factor_cholesky,
)
from simkit.kernels.linalg.single_matrix import LANE_INDICES
from simkit.kernels.logistic.gradient import TILE, RowWorkspace, compute_margins, set_training_rows
from simkit.kernels.logistic.solution import (
    NO_UNIQUE_MINIMUM,
    SATURATED_LOG_ODDS,
    SOLVED,
    TOLERANCE,
    UNSOLVED,
    LogisticSolution,
    compute_center,
    read_centered_coefficients,
    write_uncentered_coefficients,
)
from simkit.kernels.sampling.row_indices import count_training_rows
from simkit.kernels.simd.functions import compute_class_probabilities
from simkit.kernels.simd.vector import (
    LANES,
    allocate_vectors,
    any_lane,
    broadcast,
    extract_lane,
    load_vector,
    maximum,
    minimum,
    sqrt,
    store_vector,
    view_vectors,
    where,
)

_MAX_STEPS = 30
_TILE_ROWS = 16
_RUNNING = -1  # the outcome of a lane that is still iterating


class BatchedNewtonWorkspace(NamedTuple):
    """The state of LANES fits with q = 1 + p coefficients each."""

    counts: np.ndarray  # (n,): the row multiplicities of the fit that is being loaded
    centers: np.ndarray  # (LANES, p)
    beta: np.ndarray  # (q, LANES)
    scratch: np.ndarray  # (q, LANES)
    tile: np.ndarray  # _TILE_ROWS weighted rows of the design, transposed
    gram: np.ndarray  # the Cholesky factor L of the Hessian, with the right-hand side in row q

    @classmethod
    def allocate(cls, n: int, p: int) -> BatchedNewtonWorkspace:
        beta, scratch = allocate_vectors(2, 1 + p)
        tile, gram = allocate_tile(2 + p, _TILE_ROWS), allocate_tile(2 + p, 2 + p)
        return cls(np.empty(n), np.empty((LANES, p)), beta, scratch, tile, gram)


@inline_kernel
def _factor_hessians(rows: RowWorkspace, V: int, alpha: float, workspace: BatchedNewtonWorkspace) -> Any:
    """Factor each lane's Hessian over V rows, and return its minimum pivot relative to the diagonal.

    The Gram matrix of sqrt(weights) [Z, 1 / P(correct class)] holds the Hessian and, in row q, Z' residuals.
    """
    beta, diagonal = view_vectors(workspace.beta), view_vectors(workspace.scratch)
    tile, gram, q = view_vectors(workspace.tile), view_vectors(workspace.gram), len(workspace.beta)
    clear_lower_triangle(gram, q + 1)
    for start in range(0, V, _TILE_ROWS):
        row_count = min(_TILE_ROWS, V - start)
        for i in range(row_count):
            v = start + i
            margin, count = load_vector(rows.margins, (v * LANES,)), load_vector(rows.counts, (v * LANES,))
            error_probability, correct_probability = compute_class_probabilities(margin)
            sqrt_weight = sqrt(count * error_probability * correct_probability)
            for j in range(np.uint64(q)):
                tile[j, i] = sqrt_weight * load_vector(rows.Z, (v, j, 0))
            tile[q, i] = sqrt_weight / correct_probability
        accumulate_gram(tile, q + 1, row_count, gram)
    for j in range(q):
        gram[j, j] += alpha * (j > 0)
        gram[q, j] -= alpha * (j > 0) * beta[j]
        diagonal[j] = gram[j, j]
    factor_cholesky(gram, q)
    min_pivots = broadcast(1.0)
    for j in range(q):
        # `minimum` propagates a NaN in its second operand, which marks a failed factorization.
        min_pivots = minimum(min_pivots, 1.0 / (diagonal[j] * gram[j, j] * gram[j, j]))
    return min_pivots


@inline_kernel
def _compute_hat_traces(factor: Any, q: int, alpha: float, column: Any) -> Any:
    """Return q - alpha sum((H^-1)[j, j] for j > 0), where (H^-1)[j, j] = ||column j of L^-1||^2."""
    slope_trace = broadcast(0.0)
    for j in range(1, q):
        for i in range(j, q):
            remainder = broadcast(i == j)
            for k in range(j, i):
                remainder -= factor[i, k] * column[k]
            column[i] = remainder * factor[i, i]
            slope_trace += column[i] * column[i]
    return q - alpha * slope_trace


@inline_kernel
def _take_step(rows: RowWorkspace, V: int, beta: Any, direction: Any, alpha: float, outcome: Any) -> Any:
    """Add `direction` (q,) to `beta` (q,) in the running lanes, and return the new outcomes."""
    is_running, step_size, min_margin = outcome == _RUNNING, broadcast(0.0), broadcast(np.inf)
    for j in range(len(beta)):
        beta[j] += where(is_running, direction[j], 0.0)
    compute_margins(rows.Z[:V], beta, len(beta), rows.residuals)
    for i in range(0, V * LANES, LANES):
        margin, is_training = load_vector(rows.residuals, (i,)), load_vector(rows.counts, (i,)) > 0.0
        step_size = maximum(step_size, where(is_training, abs(margin - load_vector(rows.margins, (i,))), 0.0))
        min_margin = minimum(min_margin, where(is_training, margin, np.inf))
        store_vector(rows.margins, (i,), margin)
    unconverged_outcome = where(min_margin > (0.0 if alpha == 0 else np.inf), NO_UNIQUE_MINIMUM, _RUNNING)
    return where(is_running, where(step_size * step_size < TOLERANCE, SOLVED, unconverged_outcome), outcome)


@inline_kernel
def _count_classes(rows: RowWorkspace, V: int) -> tuple[Any, Any]:
    """Return each lane's number of training rows, and its number of class 1 minus that of class 0."""
    train_size, balance = broadcast(0.0), broadcast(0.0)
    for v in range(V):
        train_size += load_vector(rows.counts, (v * LANES,))
        balance += load_vector(rows.counts, (v * LANES,)) * load_vector(rows.Z, (v, 0, 0))
    return train_size, balance


@inline_kernel
def _iterate_newton(
    rows: RowWorkspace,
    V: int,
    alpha: float,
    min_pivot: float,
    with_dof: bool,
    outcome: Any,
    workspace: BatchedNewtonWorkspace,
) -> tuple[Any, Any]:
    """Iterate the lanes whose `outcome` is _RUNNING. Returns the outcomes and the degrees of freedom."""
    beta, gram, q = view_vectors(workspace.beta), view_vectors(workspace.gram), len(workspace.beta)
    compute_margins(rows.Z[:V], beta, q, rows.margins)
    for step in range(_MAX_STEPS + 1):
        is_finished = step == _MAX_STEPS or not any_lane(outcome == _RUNNING)
        if is_finished and not with_dof:
            return outcome, broadcast(0.0)
        pivots = _factor_hessians(rows, V, alpha, workspace)
        if is_finished:
            break
        outcome = where((outcome == _RUNNING) & ~(pivots > min_pivot), UNSOLVED, outcome)
        back_substitute(gram, q, gram, q)
        outcome = _take_step(rows, V, beta, gram[q], alpha, outcome)
    return outcome, _compute_hat_traces(gram, q, alpha, view_vectors(workspace.scratch))


@kernel
def _fit_lanes(
    X: np.ndarray,
    y: np.ndarray,
    test: np.ndarray,
    train: np.ndarray,
    alphas: np.ndarray,
    min_pivot: float,
    full_solution: LogisticSolution,
    rows: RowWorkspace,
    workspace: BatchedNewtonWorkspace,
    solution: LogisticSolution,
) -> None:
    """Fill `solution`, whose axes B and S are flattened to one, LANES fits at a time."""
    S, q = test.shape[1], X.shape[2] + 1
    beta, centers = workspace.beta, workspace.centers
    coef, outcome, dof = solution
    for first in range(0, len(coef), LANES):
        lane_count, V = min(LANES, len(coef) - first), 0
        for lane in range(lane_count):
            b, s = divmod(first + lane, S)
            count_training_rows(test[b, s], train[b, s], workspace.counts)
            compute_center(X[b], centers[lane])
            V = max(V, set_training_rows(X[b], y[b], workspace.counts, centers[lane], rows, lane, LANES))
        V = (V + TILE - 1) // TILE * TILE
        train_size, balance = _count_classes(rows, V)
        is_skipped = (abs(balance) == train_size) | (load_vector(LANE_INDICES, (0,)) >= lane_count)
        for m in range(len(alphas)):
            for j in range(q):
                store_vector(beta, (j, 0), broadcast(0.0))
            for lane in range(lane_count):
                fit, b = first + lane, (first + lane) // S
                if full_solution.outcome[b, 0, m] == SOLVED:
                    read_centered_coefficients(full_solution.coef[b, 0], m, centers[lane], beta[:, lane])
                elif m and outcome[fit, m - 1] == SOLVED:
                    read_centered_coefficients(coef[fit], m - 1, centers[lane], beta[:, lane])

            outcomes = where(train_size <= (q if alphas[m] == 0 else 0), NO_UNIQUE_MINIMUM, _RUNNING)
            outcomes = where(is_skipped, UNSOLVED, outcomes)
            outcomes, traces = _iterate_newton(
                rows, V, alphas[m], min_pivot, dof.size > 0, outcomes, workspace
            )

            for lane in range(lane_count):
                fit, lane_balance = first + lane, extract_lane(balance, lane)
                outcome[fit, m] = max(extract_lane(outcomes, lane), UNSOLVED)
                if abs(lane_balance) == extract_lane(train_size, lane):  # one class
                    coef[fit, 0, m], outcome[fit, m] = math.copysign(SATURATED_LOG_ODDS, lane_balance), SOLVED
                elif outcome[fit, m] == SOLVED:
                    write_uncentered_coefficients(beta[:, lane], centers[lane], coef[fit], m)
                    if dof.size:
                        dof[fit, 0, m] = extract_lane(traces, lane)


def fit_logistic_batched(
    X: np.ndarray,
    y: np.ndarray,
    splits: tuple[np.ndarray, np.ndarray],
    alphas: np.ndarray,
    min_pivot: float,
    full_solution: LogisticSolution | None = None,
    with_dof: bool = False,
) -> LogisticSolution:
    """Fit one split in each lane. The arguments and the result are those of `fit_logistic`."""
    (B, n, p), S, M = X.shape, splits[0].shape[1], len(alphas)
    if full_solution is None:
        full_solution = LogisticSolution.allocate(B, 1, 0, M, with_dof=False)
    solution = LogisticSolution.allocate(B, S, p, M, with_dof)
    flattened = LogisticSolution(*(array.reshape(B * S, *array.shape[2:]) for array in solution))
    rows, workspace = RowWorkspace.allocate(n * LANES, p), BatchedNewtonWorkspace.allocate(n, p)
    _fit_lanes(X, y, *splits, alphas, min_pivot, full_solution, rows, workspace, flattened)
    return solution
