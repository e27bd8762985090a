"""Logistic regression by the iteration that scikit-learn runs: SciPy's L-BFGS-B, from zero, without bounds.

scikit-learn stops at a gradient of 1e-4, where probabilities are still about 1e-3 from the optimum's. Taking
the same steps gives its model, and shows whether it converges.

The layout is that of the module `multinomial`, with X unchanged. Two classes have one logit, and more have
one each. The objective is the mean log loss plus alpha ||slopes||^2 / (2 n).
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.row_gather import list_rows
from simkit.kernels.linalg.single_matrix import LANE_INDICES
from simkit.kernels.logistic.gradient import (
    TILE,
    accumulate_negative_gradient,
    compute_margins,
    reduce_gradient,
    round_up,
)
from simkit.kernels.logistic.line_search import (
    MAX_STEP_LENGTH,
    advance_search,
    meets_wolfe_conditions,
    start_search,
)
from simkit.kernels.simd.functions import add_multiple, compute_exp_neg_abs, compute_padded_dot
from simkit.kernels.simd.vector import (
    LANES,
    allocate_aligned,
    allocate_vectors,
    any_lane,
    broadcast,
    extract_lane,
    load_vector,
    maximum,
    store_vector,
    sum_lanes,
    where,
)

_BLOCK_ROWS = TILE * LANES
_HISTORY_SIZE, _MAX_TRIALS, _MIN_DECREASE = 10, 50, 64 * np.finfo(float).eps  # scikit-learn's settings
_MAX_STALLED_GRADIENT = 1e-6  # an iteration that stalls above this stops at a point that rounding determines


class LbfgsSettings(NamedTuple):
    """scikit-learn's `tol` and `fit_intercept`, and the number of iterations after which a fit is NaN."""

    tolerance: float
    with_intercept: bool
    max_iterations: int


class LbfgsWorkspace(NamedTuple):
    """The state of one fit with at most D logits. N is the number of rows, rounded up to _BLOCK_ROWS."""

    rows: np.ndarray  # the training rows
    class_indices: np.ndarray  # (K,): each class's index among those in the training set, or -1
    Z: np.ndarray  # (N / LANES, Q, LANES)
    labels: np.ndarray  # (N,), padded with -1
    block: np.ndarray  # (D, _BLOCK_ROWS)
    partial_gradients: np.ndarray  # (D, C, LANES)
    beta: np.ndarray  # (D * C,)
    gradient: np.ndarray  # (D * C,): the negative gradient
    direction: np.ndarray  # (D * C,)
    steps: np.ndarray  # (_HISTORY_SIZE, D * C): a ring buffer of the changes in beta
    gradient_changes: np.ndarray  # as `steps`
    scalars: np.ndarray  # (2, _HISTORY_SIZE): 1 / (step . gradient change), and the recursion's multipliers

    @classmethod
    def allocate(cls, row_count: int, p: int, K: int) -> LbfgsWorkspace:
        N, C, D = round_up(row_count, _BLOCK_ROWS), round_up(1 + p, LANES), 1 if K == 2 else K
        beta, gradient, direction = allocate_aligned(3, D * C)
        steps, gradient_changes = allocate_aligned(2, _HISTORY_SIZE, D * C)
        return cls(
            np.empty(row_count, np.int32),
            np.empty(K, np.int64),
            allocate_vectors(N // LANES, round_up(1 + p, TILE)),
            allocate_aligned(N),
            allocate_aligned(D, _BLOCK_ROWS),
            allocate_vectors(D, C),
            beta,
            gradient,
            direction,
            steps,
            gradient_changes,
            np.empty((2, _HISTORY_SIZE)),
        )


@inline_kernel
def _load_design(
    X: np.ndarray, y: np.ndarray, scaling: np.ndarray, n: int, with_intercept: bool, workspace: LbfgsWorkspace
) -> int:
    """Fill Z, `labels` and `class_indices` from the first n of `rows`. Returns the number of classes."""
    Z, rows, class_indices, class_count = workspace.Z, workspace.rows, workspace.class_indices, 0
    for k in range(len(class_indices)):
        class_indices[k] = -1
    for i in range(n):
        class_indices[int(y[rows[i]])] = 0
    for k in range(len(class_indices)):
        if class_indices[k] == 0:
            class_indices[k] = class_count
            class_count += 1
    for i in range(n + -n % _BLOCK_ROWS):
        row, v, lane = np.uint64(rows[min(i, n - 1)]), np.uint64(i // LANES), np.uint64(i % LANES)
        workspace.labels[i] = class_indices[np.uint64(y[row])] if i < n else -1
        Z[v, 0, lane] = with_intercept
        for j in range(X.shape[1]):
            Z[v, j + 1, lane] = (X[row, j] - scaling[0, j]) * scaling[1, j]
    return class_count


@inline_kernel
def _compute_binary_residuals(block: np.ndarray, i: int, label: Any) -> tuple[Any, Any]:
    """Replace the logits at `block[0, i]` with residuals. Returns (a, b), where the loss is a + log(b)."""
    sign = 2.0 * label - 1.0
    margin = sign * load_vector(block, (0, i))
    odds = compute_exp_neg_abs(margin)
    store_vector(block, (0, i), where(label < 0.0, 0.0, sign * where(margin > 0.0, odds, 1.0) / (1.0 + odds)))
    return maximum(-margin, 0.0), 1.0 + odds


@inline_kernel
def _compute_multinomial_residuals(block: np.ndarray, i: int, label: Any, D: int) -> tuple[Any, Any]:
    """Replace the logits at `block[:D, i]` with residuals. Returns (a, b), where the loss is a + log(b)."""
    own, largest, total = broadcast(0.0), broadcast(-np.inf), broadcast(0.0)
    for k in range(D):
        logit = load_vector(block, (k, i))
        own, largest = where(label == k, logit, own), maximum(largest, logit)
    for k in range(D):
        odds = compute_exp_neg_abs(load_vector(block, (k, i)) - largest)
        store_vector(block, (k, i), odds)
        total += odds
    scale = where(label < 0.0, 0.0, 1.0 / total)
    for k in range(D):
        store_vector(block, (k, i), where(label == k, 1.0, 0.0) - scale * load_vector(block, (k, i)))
    return largest - own, total


@kernel
def _evaluate_objective(workspace: LbfgsWorkspace, n: int, q: int, D: int, alpha: float) -> float:
    """Return the objective at beta, and fill `gradient`. One logarithm serves a block of rows."""
    beta, gradient, block = workspace.beta, workspace.gradient, workspace.block
    C, loss = workspace.partial_gradients.shape[1], 0.0
    for start in range(0, n, _BLOCK_ROWS):
        Z = workspace.Z[start // LANES : start // LANES + TILE]
        for k in range(D):
            compute_margins(Z, beta[k * C :], q, block[k])
        sums, products = broadcast(0.0), broadcast(1.0)
        for i in range(0, _BLOCK_ROWS, LANES):
            label = load_vector(workspace.labels, (start + i,))
            if D == 1:
                term, factor = _compute_binary_residuals(block, i, label)
            else:
                term, factor = _compute_multinomial_residuals(block, i, label, D)
            sums, products = sums + where(label < 0.0, 0.0, term), products * where(label < 0.0, 1.0, factor)
        for k in range(D):
            accumulate_negative_gradient(Z, block[k], q, workspace.partial_gradients[k])
        product = 1.0
        for lane in range(LANES):
            product *= extract_lane(products, lane)
        loss += sum_lanes(sums) + math.log(product)
    squares = broadcast(0.0)
    for k in range(D):
        reduce_gradient(workspace.partial_gradients[k], gradient[k * C :])
        for j in range(0, C, LANES):
            slopes = where(load_vector(LANE_INDICES, (0,)) + j > 0.0, load_vector(beta, (k * C + j,)), 0.0)
            squares += slopes * slopes
            store_vector(
                gradient, (k * C + j,), (load_vector(gradient, (k * C + j,)) - alpha * slopes) * (1 / n)
            )
    return (loss + alpha / 2 * sum_lanes(squares)) / n


@inline_kernel
def _exceeds_bound(vector: np.ndarray, bound: float) -> bool:
    """Return whether any entry of `vector` is NaN or above `bound` in absolute value."""
    exceeds_bound = False
    for j in range(0, len(vector), LANES):
        exceeds_bound |= any_lane(~(abs(load_vector(vector, (j,))) <= bound))
    return exceeds_bound


@inline_kernel
def _scale_vector(source: np.ndarray, multiple: float, out: np.ndarray) -> None:
    for j in range(0, len(out), LANES):
        store_vector(out, (j,), multiple * load_vector(source, (j,)))


@inline_kernel
def _compute_direction(workspace: LbfgsWorkspace, size: int, iteration: int, scale: float) -> None:
    """Fill `direction` by the two-loop recursion, from the initial inverse Hessian `scale` I."""
    direction, steps, changes = workspace.direction[:size], workspace.steps, workspace.gradient_changes
    first, scalars = max(iteration - _HISTORY_SIZE, 0), workspace.scalars
    _scale_vector(workspace.gradient, 1.0, direction)
    for past in range(iteration - 1, first - 1, -1):
        slot = np.uint64(past) % np.uint64(_HISTORY_SIZE)
        scalars[1, slot] = scalars[0, slot] * compute_padded_dot(direction, steps[slot])
        add_multiple(direction, -scalars[1, slot], changes[slot])
    _scale_vector(direction, scale, direction)
    for past in range(first, iteration):
        slot = np.uint64(past) % np.uint64(_HISTORY_SIZE)
        multiple = scalars[1, slot] - scalars[0, slot] * compute_padded_dot(direction, changes[slot])
        add_multiple(direction, multiple, steps[slot])


@numba.njit(inline="always")  # as an `inline_kernel`, it would compile all that it calls once more
def _minimize_loss(
    workspace: LbfgsWorkspace, n: int, q: int, D: int, alpha: float, settings: LbfgsSettings
) -> bool:
    """Iterate beta from zero. Returns whether it converges in at most `max_iterations`."""
    size = D * workspace.partial_gradients.shape[1]
    beta, gradient, direction = workspace.beta[:size], workspace.gradient[:size], workspace.direction[:size]
    for j in range(size):
        beta[j] = 0.0
    objective, scale = _evaluate_objective(workspace, n, q, D, alpha), 1.0
    for iteration in range(settings.max_iterations):
        if not _exceeds_bound(gradient, settings.tolerance):
            return True
        _compute_direction(workspace, size, iteration, scale)
        slot = iteration % _HISTORY_SIZE
        step, change = workspace.steps[slot, :size], workspace.gradient_changes[slot, :size]
        _scale_vector(gradient, 1.0, change)
        origin = trial = 0.0, objective, -compute_padded_dot(gradient, direction)
        search = start_search(origin, 1.0 if iteration else 1 / np.sqrt(-origin[2]))
        for trial_count in range(_MAX_TRIALS):
            if not (search.length < MAX_STEP_LENGTH and origin[2] < 0 and trial_count < _MAX_TRIALS - 1):
                return False
            add_multiple(beta, search.length - trial[0], direction)
            objective = _evaluate_objective(workspace, n, q, D, alpha)
            trial = search.length, objective, -compute_padded_dot(gradient, direction)
            if meets_wolfe_conditions(origin, trial):
                break
            search = advance_search(search, origin, trial)
        if origin[1] - objective <= _MIN_DECREASE * max(origin[1], 1.0):
            return not _exceeds_bound(gradient, max(settings.tolerance, _MAX_STALLED_GRADIENT))
        _scale_vector(direction, trial[0], step)
        add_multiple(change, -1.0, gradient)
        curvature = (trial[2] - origin[2]) * trial[0]
        workspace.scalars[0, slot], scale = 1 / curvature, curvature / compute_padded_dot(change, change)
    return not _exceeds_bound(gradient, settings.tolerance)


@inline_kernel
def _write_coefficients(workspace: LbfgsWorkspace, D: int, coef: np.ndarray, m: int) -> None:
    """Copy beta to candidate m of `coef` (q, M, logits), which is zero on entry."""
    C = workspace.partial_gradients.shape[1]
    for output in range(coef.shape[2]):
        k = workspace.class_indices[output] if coef.shape[2] > 1 else 1
        if k < 0:
            coef[0, m, output] = -np.inf
        elif D > 1 or k == 1:
            for j in range(len(coef)):
                coef[j, m, output] = workspace.beta[(k * C if D > 1 else 0) + j]


@kernel
def _fit_splits(
    X: np.ndarray,
    y: np.ndarray,
    test: np.ndarray,
    train: np.ndarray,
    scalings: np.ndarray,
    alphas: np.ndarray,
    settings: LbfgsSettings,
    workspace: LbfgsWorkspace,
    coef: np.ndarray,
) -> None:
    """Fill `coef`, which is zero on entry. See `fit_logistic_lbfgs` for the shapes."""
    is_complement = train.shape[2] == 0
    for fit in range(len(X) * test.shape[1]):
        b, s = divmod(fit, test.shape[1])
        n = list_rows(test[b, s] if is_complement else train[b, s], is_complement, workspace.rows)
        K = _load_design(X[b], y[b], scalings[fit % len(scalings)], n, settings.with_intercept, workspace)
        D = 1 if K == 2 else K
        for m in range(len(alphas)):
            if K > 1 and _minimize_loss(workspace, n, X.shape[2] + 1, D, alphas[m], settings):
                _write_coefficients(workspace, D, coef[b, s], m)
            else:
                coef[b, s, 0, m, 0] = np.nan


def fit_logistic_lbfgs(
    X: np.ndarray,
    y: np.ndarray,
    class_count: int,
    splits: tuple[np.ndarray, np.ndarray],
    alphas: np.ndarray,
    settings: LbfgsSettings,
    scalings: np.ndarray | None = None,
) -> np.ndarray:
    """Fit X (B, n, p) and y (B, n) on the (test, train) row lists `splits`, at each of `alphas` (M,).

    Returns the coefficients (B, S, 1 + p, M, logits). A class without training rows has the intercept -inf. A
    fit that has one class or does not converge has a NaN intercept. With `scalings` (B * S, 2, p), each fit
    is to the columns (X - scalings[fit, 0]) * scalings[fit, 1].
    """
    B, n, p = X.shape
    workspace = LbfgsWorkspace.allocate(splits[1].shape[2] or n, p, class_count)
    coef = np.zeros((B, splits[0].shape[1], 1 + p, len(alphas), len(workspace.block)))
    scalings = np.array([[np.zeros(p), np.ones(p)]]) if scalings is None else scalings
    _fit_splits(X, y, *splits, scalings, alphas, settings, workspace, coef)
    return coef
