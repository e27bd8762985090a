"""The elastic net by the iteration that scikit-learn runs: cyclic coordinate descent from zero.

The sweeps, the gap safe screening and the stopping rule are the same, so the result is scikit-learn's iterate
rather than the optimum. The objective is ||r||^2 / 2 + l1 ||w||_1 + l2 ||w||^2 / 2, for the residuals r of
the centered data. The iteration updates X'r instead of r, from the rows of X'X.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.single_matrix import combine_rows, fill_vector
from simkit.kernels.simd.functions import add_multiple
from simkit.kernels.simd.vector import LANES, allocate_aligned, broadcast, load_vector, store_vector

_EPSILON = np.finfo(float).eps
_MAX_GRAM_ELEMENTS = 2**23


class DescentSettings(NamedTuple):
    """scikit-learn's `l1_ratio`, `tol`, `max_iter` and `positive`."""

    l1_ratio: float
    tolerance: float
    max_iterations: int
    is_positive: bool


class DescentWorkspace(NamedTuple):
    """The state of one fit, whose rows [x, y] are padded to width W."""

    slopes: np.ndarray  # (W,)
    correlations: np.ndarray  # (W,): [X, y]' r
    squares: np.ndarray  # (W,): each column's sum of squares
    active: np.ndarray  # (p,): the columns that screening has not excluded
    gram: np.ndarray  # (capacity, W): rows of [X, y]' [X, y]
    slots: np.ndarray  # (p + 2,): each column's row in `gram`, or -1; then the number of rows in use

    @classmethod
    def allocate(cls, p: int, W: int) -> DescentWorkspace:
        gram = allocate_aligned(max(min(p + 1, _MAX_GRAM_ELEMENTS // W), 1), W)
        slopes, correlations, squares = allocate_aligned(3, W)
        return cls(slopes, correlations, squares, np.empty(p, np.uint32), gram, np.empty(p + 2, np.int64))


@kernel
def _add_gram_row(rows: np.ndarray, j: int, workspace: DescentWorkspace) -> bool:
    """Compute the Gram matrix's row for column j of `rows` (n, W). Returns False if `gram` is full."""
    slot = workspace.slots[-1]
    if slot == len(workspace.gram):
        return False
    for k in range(0, rows.shape[1], LANES):
        store_vector(workspace.gram, (slot, k), combine_rows(rows[:, j], rows, len(rows), k))
    workspace.slots[j], workspace.slots[-1] = slot, slot + 1
    return True


@inline_kernel
def _compute_duality_gap(
    workspace: DescentWorkspace, l1: float, l2: float, is_positive: bool
) -> tuple[float, float, float]:
    """Return the primal objective, the duality gap, and the scale that makes r a feasible dual point."""
    slopes, correlations, p = workspace.slopes, workspace.correlations, len(workspace.active)
    squared_norm, l1_norm, dual_norm = correlations[p], 0.0, l1
    for j in range(p):
        gradient = correlations[j] - l2 * slopes[j]
        squared_norm -= slopes[j] * gradient  # ends as ||r||^2 + l2 ||w||^2, because r'r = y'r - w'X'r
        l1_norm += abs(slopes[j])
        dual_norm = max(dual_norm, gradient if is_positive else abs(gradient))
    primal, scale = squared_norm / 2 + l1 * l1_norm, l1 / dual_norm
    return primal, primal + scale * scale * squared_norm / 2 - scale * correlations[p], dual_norm


@inline_kernel
def _screen_columns(
    workspace: DescentWorkspace, active_count: int, l2: float, dual_norm: float, radius: float
) -> int:
    """Remove the columns whose optimal slope is provably zero from `active`. Returns its new length."""
    slopes, correlations, squares, active = workspace[:4]
    kept_count = 0
    for index in range(active_count):
        j = active[index]
        distance = 1 - abs(correlations[j] - l2 * slopes[j]) / dual_norm
        if squares[j] > 0 and distance <= radius * math.sqrt(squares[j] + l2):
            active[index], active[kept_count] = active[kept_count], j
            kept_count += 1
    for j in active[kept_count:active_count]:
        if slopes[j] != 0:
            add_multiple(correlations, slopes[j], workspace.gram[workspace.slots[j]])
            slopes[j] = 0.0
    return kept_count


@inline_kernel
def _descend(
    rows: np.ndarray, l1: float, l2: float, settings: DescentSettings, workspace: DescentWorkspace
) -> bool:
    """Iterate `slopes` from zero. Returns whether they converge."""
    slopes, correlations, squares, active, gram, slots = workspace
    p = active_count = len(active)
    for j in range(0, len(slopes), LANES):
        store_vector(slopes, (j,), broadcast(0.0))
        store_vector(correlations, (j,), load_vector(gram, (slots[p], j)))
    for j in range(p):
        active[j] = j
    needs_gap = True
    for iteration in range(settings.max_iterations + 1):
        if needs_gap or iteration == settings.max_iterations:
            primal, gap, dual_norm = _compute_duality_gap(workspace, l1, l2, settings.is_positive)
            if gap <= max(settings.tolerance * squares[p], 2 * _EPSILON * primal):
                return True
            radius = math.sqrt(2 * (gap + 4 * _EPSILON * squares[p])) / l1
            active_count = _screen_columns(workspace, active_count, l2, dual_norm, radius)
        max_slope = max_change = 0.0
        for j in active[:active_count]:
            target = correlations[j] + slopes[j] * squares[j]
            size = max((target if settings.is_positive else abs(target)) - l1, 0.0)
            if size == 0 and slopes[j] == 0:
                continue
            if slots[j] < 0 and not _add_gram_row(rows, np.int64(j), workspace):
                return False
            slope = math.copysign(size, target) * (1 / (squares[j] + l2))
            add_multiple(correlations, slopes[j] - slope, gram[slots[j]])
            max_slope, max_change = max(max_slope, abs(slope)), max(max_change, abs(slope - slopes[j]))
            slopes[j] = slope
        needs_gap = max_slope == 0 or max_change <= settings.tolerance * max_slope or active_count <= 1
    return False


@inline_kernel
def _load_gram(upper: np.ndarray, factors: np.ndarray, workspace: DescentWorkspace) -> None:
    """Fill `gram` and `squares` from the upper triangle of a Gram matrix, scaled by `factors` (W,)."""
    gram, size = workspace.gram, len(workspace.active) + 1
    for i in range(size):
        for j in range(np.uint64(i), np.uint64(size)):
            gram[i, j] = gram[j, i] = upper[i, j] * factors[i] * factors[j]
        workspace.slots[i], workspace.squares[i] = i, gram[i, i]


@inline_kernel
def _load_rows(rows: np.ndarray, factors: np.ndarray, workspace: DescentWorkspace) -> None:
    """Scale `rows` (n, W) in place by `factors` (W,), fill `squares`, and leave only y's row in `gram`."""
    p, squares = len(workspace.active), workspace.squares
    fill_vector(squares, 0.0)
    for i in range(len(rows)):
        for j in range(0, len(squares), LANES):
            value = load_vector(rows, (i, j)) * load_vector(factors, (j,))
            store_vector(rows, (i, j), value)
            store_vector(squares, (j,), load_vector(squares, (j,)) + value * value)
    for j in range(p + 1):
        workspace.slots[j] = -1
    workspace.slots[-1] = 0
    _add_gram_row(rows, p, workspace)


@kernel
def fit_elastic_nets(
    tables: np.ndarray,
    means: np.ndarray,
    row_counts: np.ndarray,
    factors: np.ndarray,
    penalties: np.ndarray,
    settings: DescentSettings,
    workspace: DescentWorkspace,
    coef: np.ndarray,
) -> None:
    """Fill `coef` (F, 1 + p, M) for `penalties` (F, M), with NaN for a fit that does not converge.

    The first three arguments are the outputs of `gather_centered_training_rows`, and a row of X'X is computed
    on first use. If `row_counts` is empty, `tables` holds the Gram matrices instead. Each fit is to the
    columns times its `factors` (F, W), and its coefficients are those of the unscaled columns.
    """
    p = len(workspace.active)
    for f in range(len(coef)):
        rows = tables[f, : row_counts[f] if len(row_counts) else 0]
        if len(row_counts):
            _load_rows(rows, factors[f], workspace)
        else:
            _load_gram(tables[f], factors[f], workspace)
        for m in range(penalties.shape[1]):
            l1, l2 = penalties[f, m] * settings.l1_ratio, penalties[f, m] * (1 - settings.l1_ratio)
            intercept = means[f, p] if _descend(rows, l1, l2, settings, workspace) else np.nan
            for j in range(p):
                coef[f, j + 1, m] = workspace.slopes[j] * factors[f, j]
                intercept -= coef[f, j + 1, m] * means[f, j]
            coef[f, 0, m] = intercept
