"""The exact lasso path, by homotopy (Osborne, Presnell and Turlach 2000; Efron et al. 2004).

With active columns A and signs s, the minimizer of ||y - X b||^2 / 2 + t ||b||_1 is linear in t:

    b = b0 - t d,    b0 = (X_A'X_A)^-1 X_A'y,    d = (X_A'X_A)^-1 s,

and so is its residual r + t v, with r = y - X_A b0 and v = X_A d. As t decreases, a column enters when the
absolute value of its product with the residual reaches t, and leaves when its slope reaches zero.

X and y are represented by a Gram factor Z (h, w), with y at column p. An orthonormal basis of X_A is
updated at each event, so X'X is never inverted.
"""

from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.single_matrix import (
    ZERO,
    apply_householder,
    combine_rows,
    compute_dot,
    fill_vector,
    get_padded_width,
)
from simkit.kernels.simd.vector import (
    LANES,
    allocate_aligned,
    any_lane,
    broadcast,
    extract_lane,
    load_vector,
    maximum,
    store_vector,
    where,
)

_ZERO_TOLERANCE = 1e-12  # correlations and standardized slopes below this are zero
_RANK_TOLERANCE = 1e-10  # a column is dependent if a smaller fraction of its norm remains after projection
_TIE_TOLERANCE = 1e-10  # relative, between the values of t at two events
_MAX_STEPS_PER_COLUMN = 200  # a typical path takes one or two


class LassoWorkspace(NamedTuple):
    """The state of one path with at most K active columns.

    A row of `basis` or `segment` has two blocks: h values in the column space of Z and, from the index
    `offset` (h rounded up to LANES), one coefficient for each active column.
    """

    basis: np.ndarray  # (K, offset + K): rows [q, c], where the q = X_A c are orthonormal
    segment: np.ndarray  # (2, offset + K): the current linear segment, [-r, b0] and [v, d]
    active_columns: np.ndarray  # (K,)
    signs: np.ndarray  # of the active columns
    scratch: np.ndarray  # one value for each active column
    events: np.ndarray  # (2, w): the t at which each column enters or leaves, and its sign on entry
    norms: np.ndarray  # (w,): of the columns
    thresholds: np.ndarray  # (w,): the minimum |X'r| for entry; infinite for active and dependent columns

    @classmethod
    def allocate(cls, n: int, p: int) -> LassoWorkspace:
        K = min(n, p)
        width = get_padded_width(get_padded_width(K + 1) + K)
        by_row, by_column = allocate_aligned(K + 4, width), allocate_aligned(4, get_padded_width(p + 2))
        return cls(
            basis=by_row[4:],
            segment=by_row[:2],
            active_columns=np.empty(K, np.int64),
            signs=by_row[2],
            scratch=by_row[3],
            events=by_column[:2],
            norms=by_column[2],
            thresholds=by_column[3],
        )


@inline_kernel
def _compute_norms(Z: np.ndarray, p: int, norms: np.ndarray) -> None:
    """Fill `norms[:p + 1]` with the norms of the columns of Z."""
    for j in range(0, p + 1, LANES):
        squares = broadcast(0.0)
        for i in range(len(Z)):
            squares += load_vector(Z, (i, j)) * load_vector(Z, (i, j))
        store_vector(norms, (j,), squares)
    for j in range(p + 1):
        norms[j] = np.sqrt(norms[j])


@inline_kernel
def _add_to_segment(k: int, offset: int, active_count: int, workspace: LassoWorkspace) -> None:
    """Add basis row k, [q, c], to the segment: [-r, b0] += q'r [q, c] and [v, d] += c's [q, c]."""
    row, segment = workspace.basis[k], workspace.segment
    y_weight = -compute_dot(row, segment[0], offset)
    sign_weight = compute_dot(row[offset:], workspace.signs, active_count)
    for j in range(0, offset + active_count, LANES):
        store_vector(segment, (0, j), load_vector(segment, (0, j)) + y_weight * load_vector(row, (j,)))
        store_vector(segment, (1, j), load_vector(segment, (1, j)) + sign_weight * load_vector(row, (j,)))


@inline_kernel
def _rebuild_segment(
    Z: np.ndarray, p: int, offset: int, active_count: int, tolerance: float, workspace: LassoWorkspace
) -> None:
    """Recompute the segment from the basis, and make every inactive column eligible to enter."""
    for j in range(p):
        workspace.thresholds[j] = tolerance * workspace.norms[j]
    fill_vector(workspace.segment[0], 0.0)
    fill_vector(workspace.segment[1], 0.0)
    for i in range(len(Z)):
        workspace.segment[0, i] = -Z[i, p]
    for k in range(active_count):
        workspace.thresholds[workspace.active_columns[k]] = np.inf
        _add_to_segment(k, offset, active_count, workspace)


@inline_kernel
def _extend_basis(
    Z: np.ndarray, column: int, offset: int, active_count: int, workspace: LassoWorkspace
) -> bool:
    """Orthonormalize `column` into the next basis row by Gram-Schmidt. Returns whether it is independent."""
    basis, projections, row = workspace.basis, workspace.scratch, workspace.basis[active_count]
    fill_vector(row, 0.0)
    for i in range(len(Z)):
        row[i] = Z[i, column]
    row[offset + active_count] = 1.0
    squared_norm = initial_squared_norm = compute_dot(row, row, offset)
    for _ in range(2):
        for i in range(active_count):
            projections[i] = compute_dot(basis[i], row, offset)
        for j in range(0, offset + active_count, LANES):
            store_vector(
                row, (j,), load_vector(row, (j,)) - combine_rows(projections, basis, active_count, j)
            )
        squared_norm = compute_dot(row, row, offset)
        if squared_norm > initial_squared_norm / 2:  # too little cancellation to need reorthogonalization
            break
    scale = 1 / np.sqrt(squared_norm)
    for j in range(0, offset + active_count + 1, LANES):
        store_vector(row, (j,), load_vector(row, (j,)) * scale)
    return squared_norm > _RANK_TOLERANCE**2 * initial_squared_norm


@inline_kernel
def _add_column(Z: np.ndarray, column: int, offset: int, active_count: int, workspace: LassoWorkspace) -> int:
    """Activate `column` unless it depends on the active columns. Returns the new active count."""
    workspace.thresholds[column] = np.inf
    if active_count == len(workspace.basis) or not _extend_basis(Z, column, offset, active_count, workspace):
        return active_count
    workspace.active_columns[active_count] = column
    workspace.signs[active_count] = workspace.events[1, column]
    _add_to_segment(active_count, offset, active_count + 1, workspace)
    return active_count + 1


@inline_kernel
def _remove_column(k: int, offset: int, active_count: int, workspace: LassoWorkspace) -> None:
    """Deactivate the k-th active column, and move the last active column to index k.

    A Householder reflection leaves the column with a nonzero coefficient only in the last basis row.
    """
    basis, reflector, last, squared_norm = workspace.basis, workspace.scratch, active_count - 1, 0.0
    for i in range(active_count):
        reflector[i] = basis[i, offset + k]
        squared_norm += reflector[i] * reflector[i]
    norm = np.sqrt(squared_norm) if reflector[last] > 0 else -np.sqrt(squared_norm)
    reflector[last] += norm
    apply_householder(reflector, 1 / (norm * reflector[last]), basis, active_count, offset + active_count)
    for i in range(last):
        basis[i, offset + k] = basis[i, offset + last]
        basis[i, offset + last] = 0.0
    workspace.active_columns[k], workspace.signs[k] = workspace.active_columns[last], workspace.signs[last]


@inline_kernel
def _compute_entry_events(Z: np.ndarray, p: int, is_triangular: bool, workspace: LassoWorkspace) -> float:
    """Fill `events` for the inactive columns, and return the maximum t.

    Column x enters with sign s = sign(x'r) at t = |x'r| / (1 - s x'v).
    """
    segment, lane_maxima = workspace.segment, broadcast(0.0)
    for j in range(0, p, LANES):
        row_count = min(len(Z), j + LANES) if is_triangular else len(Z)
        r_even = v_even = r_odd = v_odd = broadcast(0.0)
        for i in range(0, row_count - 1, 2):
            even_row, odd_row = load_vector(Z, (i, j)), load_vector(Z, (i + 1, j))
            r_even -= segment[0, np.uintp(i)] * even_row
            v_even += segment[1, np.uintp(i)] * even_row
            r_odd -= segment[0, np.uintp(i + 1)] * odd_row
            v_odd += segment[1, np.uintp(i + 1)] * odd_row
        if row_count % 2:
            r_even -= segment[0, row_count - 1] * load_vector(Z, (row_count - 1, j))
            v_even += segment[1, row_count - 1] * load_vector(Z, (row_count - 1, j))
        product = r_even + r_odd
        sign = where(product > 0, 1.0, -1.0)
        t = abs(product) / maximum(1 - sign * (v_even + v_odd), 0.0)
        t = where(abs(product) > load_vector(workspace.thresholds, (j,)), t, 0.0)
        store_vector(workspace.events, (0, j), t)
        store_vector(workspace.events, (1, j), sign)
        lane_maxima = maximum(lane_maxima, t)
    max_t = 0.0
    for lane in range(LANES):
        max_t = max(max_t, extract_lane(lane_maxima, lane))
    return max_t


@inline_kernel
def _compute_exit_events(
    offset: int, active_count: int, tolerance: float, workspace: LassoWorkspace
) -> float:
    """Fill `events` with t = b0 / d for the active slopes that change sign, and return the maximum t."""
    max_t = 0.0
    for k in range(active_count):
        column, sign = workspace.active_columns[k], workspace.signs[k]
        b0, d = sign * workspace.segment[0, offset + k], sign * workspace.segment[1, offset + k]
        if b0 * workspace.norms[column] < -tolerance:
            workspace.events[0, column] = b0 / d if d < 0 else np.inf
            max_t = max(max_t, workspace.events[0, column])
    return max_t


@inline_kernel
def _find_event_column(event_times: np.ndarray, t: float) -> int:
    """Return the lowest column with an event at t. That tie-breaking rule (Murty's) cannot cycle."""
    min_t, j = t * (1 - _TIE_TOLERANCE), 0
    while not any_lane(load_vector(event_times, (j,)) >= min_t):
        j += LANES
    while not event_times[j] >= min_t:
        j += 1
    return j


@inline_kernel
def _find_active_index(column: int, active_count: int, active_columns: np.ndarray) -> int:
    """Return the index of `column` among the active columns, or -1."""
    index = -1
    for k in range(active_count):
        if active_columns[k] == column:
            index = k
    return index


@inline_kernel
def _write_coefficients(
    t: float,
    means: np.ndarray,
    offset: int,
    active_count: int,
    tolerance: float,
    workspace: LassoWorkspace,
    coef: np.ndarray,
) -> None:
    """Write the intercept and the nonzero slopes b0 - t d to `coef` (1 + p,)."""
    intercept = means[len(coef) - 1]
    for k in range(active_count):
        column = workspace.active_columns[k]
        slope = workspace.segment[0, offset + k] - t * workspace.segment[1, offset + k]
        if workspace.signs[k] * slope * workspace.norms[column] > tolerance:
            coef[1 + column] = slope
            intercept -= slope * means[column]
    coef[0] = intercept


@inline_kernel
def _solve_path(
    Z: np.ndarray,
    means: np.ndarray,
    is_triangular: bool,
    train_size: int,
    alphas: np.ndarray,
    descending_order: np.ndarray,
    workspace: LassoWorkspace,
    coef: np.ndarray,
) -> bool:
    """Fill `coef` (1 + p, M) at t = alpha train_size. Returns False if the step limit is reached first."""
    p, offset = len(coef) - 1, -(-len(Z) // LANES) * LANES
    _compute_norms(Z, p, workspace.norms)
    tolerance = _ZERO_TOLERANCE * workspace.norms[p]
    t, active_count, solved_count = np.inf, ZERO, 0
    fill_vector(workspace.thresholds, np.inf)
    _rebuild_segment(Z, p, offset, active_count, tolerance, workspace)
    for _ in range(_MAX_STEPS_PER_COLUMN * (p + 1)):
        entry_t = _compute_entry_events(Z, p, is_triangular, workspace)
        t = min(t, max(entry_t, _compute_exit_events(offset, active_count, tolerance, workspace)))
        while alphas[descending_order[solved_count]] * train_size >= t:
            m = descending_order[solved_count]
            penalty = alphas[m] * train_size
            _write_coefficients(penalty, means, offset, active_count, tolerance, workspace, coef[:, m])
            solved_count += 1
            if solved_count == len(alphas):
                return True
        column = _find_event_column(workspace.events[0], t)
        active_index = _find_active_index(column, active_count, workspace.active_columns)
        if active_index < 0:
            active_count = _add_column(Z, column, offset, active_count, workspace)
        else:
            _remove_column(active_index, offset, active_count, workspace)
            active_count -= 1
            _rebuild_segment(Z, p, offset, active_count, tolerance, workspace)
    return False


@kernel
def solve_lasso_paths(
    factors: np.ndarray,
    means: np.ndarray,
    row_counts: np.ndarray,
    is_triangular: bool,
    fit_indices: np.ndarray,
    train_sizes: np.ndarray,
    alphas: np.ndarray,
    descending_order: np.ndarray,
    workspace: LassoWorkspace,
    coef: np.ndarray,
) -> bool:
    """Fill `coef[fit_indices]` (F, 1 + p, M), which must be zero. Returns whether every path terminated.

    The first `row_counts` (F,) rows of `factors` (F, h, w) are Gram factors of [X, y] minus `means` (F, w).
    `train_sizes` is indexed like `coef`, and `descending_order` (M,) sorts `alphas` (M,).
    """
    for f in range(len(fit_indices)):
        Z, fit = factors[f, : row_counts[f]], fit_indices[f]
        if not _solve_path(
            Z, means[f], is_triangular, train_sizes[fit], alphas, descending_order, workspace, coef[fit]
        ):
            return False
    return True
