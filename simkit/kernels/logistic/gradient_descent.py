"""Full-batch gradient descent on the mean log loss."""

from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.logistic.gradient import (
    TILE,
    RowWorkspace,
    accumulate_negative_gradient,
    compute_margins,
    reduce_gradient,
    set_training_rows,
)
from simkit.kernels.sampling.row_indices import count_training_rows
from simkit.kernels.simd.functions import compute_class_probabilities
from simkit.kernels.simd.vector import (
    LANES,
    allocate_vectors,
    any_lane,
    broadcast,
    load_vector,
    store_vector,
    view_vectors,
)

_BLOCK_VECTORS = 256  # vectors of Z that stay in the L1 cache between the margins and the gradient
_MAX_BATCHED_ROWS = 100  # up to this n, each lane holds a separate fit


class DescentWorkspace(NamedTuple):
    """The state of the fits that run together: either one fit, or one in each lane."""

    rows: RowWorkspace  # its counts are multiplied by rate / training size
    counts: np.ndarray  # (n,): the row multiplicities of the fit that is being loaded
    widths: np.ndarray  # (V,): see `_compute_widths`
    zero_center: np.ndarray  # (p,): centering would change the iterates
    gradient: np.ndarray  # (1 + p,), padded to LANES
    beta: np.ndarray  # (1 + p, LANES)

    @classmethod
    def allocate(cls, n: int, p: int, group_size: int) -> DescentWorkspace:
        rows = RowWorkspace.allocate(n * group_size, p)
        widths, gradient = np.empty(len(rows.Z), np.int64), allocate_vectors(p // LANES + 1).ravel()
        return cls(rows, np.empty(n), widths, np.zeros(p), gradient, allocate_vectors(1 + p))


@inline_kernel
def _compute_widths(Z: np.ndarray, q: int, widths: np.ndarray) -> None:
    """Fill `widths[v]` with the number of columns that Z[:v + 1] uses. A row-space Z is triangular."""
    max_width = 1
    for v in range(len(widths)):
        width = q
        while width > max_width and not any_lane(abs(load_vector(Z, (v, width - 1, 0))) > 0.0):
            width -= 1
        max_width = widths[v] = width


@inline_kernel
def _take_step(V: int, is_batched: bool, workspace: DescentWorkspace) -> None:
    """Add Z' residuals over V row vectors to beta. The residuals include the learning rate."""
    rows, beta, q = workspace.rows, view_vectors(workspace.beta), len(workspace.beta)
    block_size = max(1, _BLOCK_VECTORS // (q * TILE)) * TILE
    for start in range(0, V, block_size):
        Z = rows.Z[start : min(start + block_size, V)]
        width = workspace.widths[start + len(Z) - 1]
        compute_margins(Z, beta, width, rows.residuals)
        for i in range(0, len(Z) * LANES, LANES):
            error_probability = compute_class_probabilities(load_vector(rows.residuals, (i,)))[0]
            store_vector(
                rows.residuals, (i,), load_vector(rows.counts, (start * LANES + i,)) * error_probability
            )
        accumulate_negative_gradient(Z, rows.residuals, width, rows.partial_gradient)
    if is_batched:
        for j in range(q):
            beta[j] += load_vector(rows.partial_gradient, (j, 0))
            store_vector(rows.partial_gradient, (j, 0), broadcast(0.0))
    else:
        reduce_gradient(rows.partial_gradient, workspace.gradient)
        for j in range(q):
            beta[j] += workspace.gradient[j]


@kernel
def _fit_groups(
    X: np.ndarray,
    y: np.ndarray,
    test: np.ndarray,
    train: np.ndarray,
    steps: np.ndarray,
    ascending_order: np.ndarray,
    rate: float,
    group_size: int,
    workspace: DescentWorkspace,
    coef: np.ndarray,
) -> None:
    """Fill `coef` (B S, 1 + p, M) in groups of 1 or LANES fits. `ascending_order` sorts `steps` (M,)."""
    rows, counts, beta = workspace.rows, workspace.counts, workspace.beta
    for first in range(0, len(coef), group_size):
        fit_count, V = min(group_size, len(coef) - first), 0
        for k in range(fit_count):
            b, s = divmod(first + k, test.shape[1])
            scale = rate / count_training_rows(test[b, s], train[b, s], counts)
            for i in range(len(counts)):
                counts[i] *= scale
            V = max(V, set_training_rows(X[b], y[b], counts, workspace.zero_center, rows, k, group_size))
        V = (V + TILE - 1) // TILE * TILE
        _compute_widths(rows.Z, len(beta), workspace.widths[:V])
        for j in range(len(beta)):
            store_vector(beta, (j, 0), broadcast(0.0))
        step_count = 0
        for m in ascending_order:
            for _ in range(steps[m] - step_count):
                _take_step(V, group_size > 1, workspace)
            step_count = steps[m]
            for k in range(fit_count):
                for j in range(len(beta)):
                    coef[first + k, j, m] = beta[j, k]


def run_gradient_descent(
    X: np.ndarray, y: np.ndarray, splits: tuple[np.ndarray, np.ndarray], steps: np.ndarray, rate: float
) -> np.ndarray:
    """Return the coefficients (B, S, 1 + p, M) after each number of `steps` (M,), starting from zero.

    X is (B, n, p), y is (B, n), and `splits` holds the test and train row lists.
    """
    B, n, p = X.shape
    group_size = LANES if n <= _MAX_BATCHED_ROWS else 1
    coef = np.empty((B * splits[0].shape[1], 1 + p, len(steps)))
    workspace = DescentWorkspace.allocate(n, p, group_size)
    _fit_groups(X, y, *splits, steps, np.argsort(steps), rate, group_size, workspace, coef)
    return coef.reshape(B, -1, *coef.shape[1:])
