"""Newton's method for one penalized logistic regression.

A Hessian costs several gradients, so it is reused while the steps contract fast enough. The size of a step
is its maximum change to a training margin. No weight changes by more than a factor of exp(size), which
bounds both the error of a reused Hessian and the size up to which a step needs no line search.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel
from simkit.kernels.logistic.gradient import (
    RowWorkspace,
    accumulate_negative_gradient,
    compute_margins,
    reduce_gradient,
    round_up,
    update_residuals,
)
from simkit.kernels.logistic.hessian import allocate_factor, allocate_tiles, factor_hessian, solve_hessian
from simkit.kernels.logistic.solution import (
    NO_UNIQUE_MINIMUM,
    SOLVED,
    TOLERANCE,
    UNSOLVED,
)
from simkit.kernels.simd.functions import add_multiple, compute_padded_dot
from simkit.kernels.simd.vector import (
    LANES,
    allocate_vectors,
    broadcast,
    extract_lane,
    load_vector,
    maximum,
    minimum,
    where,
)

_MAX_STEPS = 200
# Below this slope, a step that decreases no margin by more than this fraction of its size shows
# quasi-separation. An outlier can resemble a separated row, but its margin converges long before that.
_FLAT_SLOPE, _MARGIN_DECREASE_TOLERANCE = 1e-25, 1e-8


class NewtonWorkspace(NamedTuple):
    """The state of Newton's method. The full fit is the fit to all rows of the dataset."""

    # Indexed by column.
    beta: np.ndarray
    gradient: np.ndarray  # the negative gradient of the objective
    direction: np.ndarray
    rank_one_update: np.ndarray  # u, where the inverse Hessian is that of the full fit plus u u'
    center: np.ndarray  # (p,): subtracted from X
    # Indexed by row.
    margin_steps: np.ndarray  # Z direction
    full_margins: np.ndarray
    # See the module `hessian`.
    tiles: np.ndarray
    factor: np.ndarray  # of the current fit's Hessian
    full_factor: np.ndarray  # of the full fit's Hessian

    @classmethod
    def allocate(cls, rows: RowWorkspace, q: int) -> NewtonWorkspace:
        beta, gradient, direction, update = allocate_vectors(4, round_up(q, LANES) // LANES).reshape(4, -1)
        margin_steps, full_margins = allocate_vectors(2, len(rows.Z)).reshape(2, -1)
        matrices = allocate_tiles(q), allocate_factor(q), allocate_factor(q)
        return cls(beta, gradient, direction, update, np.empty(q - 1), margin_steps, full_margins, *matrices)


@inline_kernel
def _find_training_range(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return the minimum and the maximum of `values` over the rows with positive `counts`."""
    lows, highs = broadcast(np.inf), broadcast(-np.inf)
    for i in range(0, len(values), LANES):
        value, is_training = load_vector(values, (i,)), load_vector(counts, (i,)) > 0.0
        lows = minimum(lows, where(is_training, value, np.inf))
        highs = maximum(highs, where(is_training, value, -np.inf))
    low, high = np.inf, -np.inf
    for i in range(LANES):
        low, high = min(low, extract_lane(lows, i)), max(high, extract_lane(highs, i))
    return low, high


@inline_kernel
def update_gradient(rows: RowWorkspace, workspace: NewtonWorkspace, n: int, q: int, alpha: float) -> None:
    """Compute the negative gradient, Z' residuals - alpha (0, beta[1:]), from the margins."""
    update_residuals(rows, n)
    accumulate_negative_gradient(rows.Z, rows.residuals, q, rows.partial_gradient)
    reduce_gradient(rows.partial_gradient, workspace.gradient)
    intercept = workspace.gradient[0]
    add_multiple(workspace.gradient, -alpha, workspace.beta)
    workspace.gradient[0] = intercept


@inline_kernel
def _search_line(
    rows: RowWorkspace,
    workspace: NewtonWorkspace,
    n: int,
    q: int,
    alpha: float,
    step_size: float,
    slope: float,
) -> float:
    """Move beta along `direction`, update the margins and the gradient, and return the step length.

    The objective initially decreases at the rate `slope`. It decreases by more than slope / (4 step_size)
    before any margin changes by 1 and, being convex, then increases no faster than at the end of the step.
    The derivative at the end therefore suffices to prove a decrease, without evaluating the loss.
    """
    previous_length, length = 0.0, 1.0
    while True:
        add_multiple(workspace.beta, length - previous_length, workspace.direction)
        add_multiple(rows.margins, length - previous_length, workspace.margin_steps)
        update_gradient(rows, workspace, n, q, alpha)
        if not length * step_size > 1:
            return length
        end_derivative = -compute_padded_dot(workspace.gradient, workspace.direction)
        if previous_length == 0 and end_derivative < -0.25 * slope:  # still steep, as on separable data
            previous_length, length = length, 2.0
        elif 4 * end_derivative * length * step_size <= slope:
            return length
        else:
            previous_length, length = length, length * min(max(slope / (slope + end_derivative), 0.25), 0.8)


@inline_kernel
def minimize_loss(
    rows: RowWorkspace,
    workspace: NewtonWorkspace,
    n: int,
    q: int,
    alpha: float,
    staleness: float,
    min_pivot: float,
) -> int:
    """Minimize the objective from `workspace.beta`, and return the outcome.

    On entry, the margins and the gradient are those at beta. `staleness` is the maximum margin change since
    `full_factor` and `rank_one_update` gave this fit's exact Hessian: above 1 if they only approximate it,
    and infinite if they are unset. Convergence requires a staleness below 1, since only the fit's own Hessian
    shows that its minimum is unique. A relative pivot of at most `min_pivot` gives UNSOLVED.
    """
    gradients_per_hessian = 2 + q / 6 + q * q / (4 * n)
    has_factor, needs_factor, step_size, previous_slope = False, staleness == np.inf, 0.0, np.inf
    for _ in range(_MAX_STEPS):
        if needs_factor:
            pivot = factor_hessian(rows.Z, rows.weights, n, q, alpha, workspace.tiles, workspace.factor)
            if not pivot > min_pivot:
                return UNSOLVED
            has_factor, staleness = True, 0.0
        if has_factor:
            solve_hessian(workspace.factor, q, workspace.gradient, workspace.direction)
        else:
            solve_hessian(workspace.full_factor, q, workspace.gradient, workspace.direction)
            update = workspace.rank_one_update
            add_multiple(workspace.direction, compute_padded_dot(update, workspace.gradient), update)
        slope = max(compute_padded_dot(workspace.gradient, workspace.direction), 1e-300)
        rate = 2 * math.sqrt(slope / previous_slope)  # the estimated contraction per step with this Hessian
        # Refactor if this Hessian would need more steps than a new one costs.
        if (
            staleness
            and step_size * rate > TOLERANCE
            and not step_size * rate ** (2 + gradients_per_hessian) < TOLERANCE
        ):
            needs_factor = True
            continue
        compute_margins(rows.Z, workspace.direction, q, workspace.margin_steps)
        low, high = _find_training_range(workspace.margin_steps, rows.counts)
        step_size, previous_slope = max(high, -low), slope
        contraction = min(staleness + step_size, 2 * rate + step_size) if rate else staleness + step_size
        if staleness < 1 and step_size * contraction < TOLERANCE:
            add_multiple(workspace.beta, 1.0, workspace.direction)
            return SOLVED
        step_size *= _search_line(rows, workspace, n, q, alpha, step_size, slope)
        if alpha == 0 and step_size > 0.5:
            if _find_training_range(rows.margins, rows.counts)[0] > 0:  # the classes are separated
                return NO_UNIQUE_MINIMUM
            if slope < _FLAT_SLOPE and low > -_MARGIN_DECREASE_TOLERANCE * high:
                return UNSOLVED
        staleness += step_size
        needs_factor = staleness > 1
    return UNSOLVED
