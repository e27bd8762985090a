"""The best subset of every size, by branch and bound (after Furnival and Wilson 1974).

A node at level L has L selected columns and a set of candidates. It scores each candidate as column L + 1,
then branches on one candidate: first with it (at level L + 1), then without it (at level L again). The
residual sum of squares (RSS) comes from Gram-Schmidt on a Gram factor, so it is as accurate as a QR refit.
"""

from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.single_matrix import ZERO, combine_rows, fill_vector, get_padded_width
from simkit.kernels.simd.vector import (
    LANES,
    allocate_aligned,
    any_lane,
    broadcast,
    load_vector,
    store_vector,
    where,
)
from simkit.kernels.subset_selection.bounds import (
    PAIR_GAIN_TOLERANCE,
    compute_pair_gains,
    find_max_unpruned_size,
    fit_all_candidates,
    sweep_column,
)

_TIE_TOLERANCE = 1e-10  # between residual norms, relative to the norm of centered y
_RANK_TOLERANCE = 1e-9  # a column is dependent if a smaller fraction of its norm remains after projection
_RSS_TOLERANCE = 1e-13  # the relative rounding error of an RSS computed by subtraction
_MAX_BOUND_ERROR = 0.01  # relative to the RSS; above it, a level's inverse is recomputed
_PAIR_SCREENING_THRESHOLD = 12  # with more candidates, screening all pairs is faster than branching

# The rows of `SubsetWorkspace.statistics[level]`: each column's sum of squares, its product with y, its
# slope on the column selected at that level, and its result from `compute_pair_gains`.
_SQUARES, _PRODUCTS, _SLOPES, _PAIR_GAINS = range(4)


class SubsetWorkspace(NamedTuple):
    """The state of a search for up to K columns, in Gram factors of h rows and padded width w."""

    # Indexed by level.
    residuals: np.ndarray  # (K, h, w): [X, y] with the selected columns projected out
    statistics: np.ndarray  # (K, 4, w)
    inverses: np.ndarray  # (K, w, w): H of `fit_all_candidates`; empty if bounds are not used
    inverse_scales: np.ndarray  # (K,): the RSS that H represents as 1
    inverse_errors: np.ndarray  # (K,): infinite if the level has no valid H
    selected: np.ndarray  # (K,): the column that the level branches on
    max_sizes: np.ndarray  # (K,): the largest subset size that is not pruned
    has_pair_gains: np.ndarray  # (K,)
    # Indexed by subset size, from 0.
    best_norms: np.ndarray  # the residual norm of the best subset so far
    limits: np.ndarray  # the RSS below which a subset can replace it
    best_subsets: np.ndarray  # (K + 1, K)
    best_slopes: np.ndarray  # (K + 1, K)
    # Indexed by column.
    min_squares: np.ndarray  # (w,): the sum of squares at which a column becomes dependent
    scratch: np.ndarray  # (2, w)

    @classmethod
    def allocate(cls, n: int, p: int, max_size: int, use_bounds: bool) -> SubsetWorkspace:
        w = get_padded_width(p + 2)
        best_norms, limits = allocate_aligned(2, get_padded_width(max_size + 2 * LANES))
        return cls(
            residuals=allocate_aligned(max_size, min(n, p + 1), w),
            statistics=allocate_aligned(max_size, 4, w),
            inverses=allocate_aligned(max_size if use_bounds else 0, w, w),
            inverse_scales=np.ones(max_size),
            inverse_errors=np.ones(max_size),
            selected=np.zeros(max_size, np.int64),
            max_sizes=np.zeros(max_size, np.int64),
            has_pair_gains=np.zeros(max_size, np.bool_),
            best_norms=best_norms,
            limits=limits,
            best_subsets=np.zeros((max_size + 1, max_size), np.int64),
            best_slopes=np.zeros((max_size + 1, max_size)),
            min_squares=allocate_aligned(w),
            scratch=allocate_aligned(2, w),
        )


@inline_kernel
def _project_out(Z: np.ndarray, p: int, column: int, level: int, workspace: SubsetWorkspace) -> None:
    """Fill the residuals and statistics of `level` from Z (h, w), with `column` projected out.

    With z = Z[:, column], the residuals are Z - z z'Z / z'z. At level 0, `column` is -1 and Z is copied.
    """
    parent, child = workspace.statistics[max(level - 1, 0)], workspace.statistics[level]
    pivot, y_residual, out = workspace.scratch[0], workspace.scratch[1], workspace.residuals[level]
    for i in range(len(Z)):
        pivot[i] = Z[i, column] if column >= 0 else 0.0
    scale = 1 / parent[_SQUARES, column] if column >= 0 else 0.0
    for j in range(0, p + 1, LANES):
        store_vector(parent, (_SLOPES, j), combine_rows(pivot, Z, len(Z), j) * scale)
    for i in range(len(Z)):
        y_residual[i] = Z[i, p] - pivot[i] * parent[_SLOPES, p]
    for j in range(0, p + 1, LANES):
        slopes, squares, products = load_vector(parent, (_SLOPES, j)), broadcast(0.0), broadcast(0.0)
        for i in range(len(Z)):
            residual = load_vector(Z, (i, j)) - pivot[i] * slopes
            store_vector(out, (i, j), residual)
            squares += residual * residual
            products += y_residual[i] * residual
        store_vector(child, (_SQUARES, j), squares)
        store_vector(child, (_PRODUCTS, j), products)


@inline_kernel
def _is_lexicographically_first(subset: np.ndarray, other: np.ndarray, size: int) -> bool:
    """Return whether `subset[:size]` has the lowest column of its symmetric difference with `other`."""
    lowest, is_first = np.inf, False
    for a in range(size):
        only_in_subset = only_in_other = True
        for b in range(size):
            only_in_subset &= subset[a] != other[b]
            only_in_other &= other[a] != subset[b]
        if only_in_subset and subset[a] < lowest:
            lowest, is_first = subset[a], True
        if only_in_other and other[a] < lowest:
            lowest, is_first = other[a], False
    return is_first


@inline_kernel
def _update_limits(tolerance: float, workspace: SubsetWorkspace) -> None:
    """Require a subset to tie with the best of its size, and to improve on all smaller sizes."""
    norms, min_smaller_norm = workspace.best_norms, np.inf
    for size in range(len(workspace.best_subsets)):
        limit = max(min(norms[size] + tolerance, min_smaller_norm - tolerance), 0.0)
        workspace.limits[size] = limit * limit
        min_smaller_norm = min(min_smaller_norm, norms[size])


@inline_kernel
def _record_subset(p: int, level: int, last_slope: float, workspace: SubsetWorkspace) -> None:
    """Store `selected[:level + 1]` as the best subset of its size, with slopes by back substitution."""
    selected, statistics = workspace.selected, workspace.statistics
    subset, slopes = workspace.best_subsets[level + 1], workspace.best_slopes[level + 1]
    subset[level], slopes[level] = selected[level], last_slope
    for a in range(level):
        subset[a], slopes[a] = selected[a], statistics[a, _SLOPES, p]
    for b in range(level, 0, -1):
        for a in range(b):
            slopes[a] -= statistics[a, _SLOPES, selected[b]] * slopes[b]


@inline_kernel
def _score_additions(Z: np.ndarray, p: int, level: int, tolerance: float, workspace: SubsetWorkspace) -> None:
    """Score each candidate as the next column, and record any that gives the best subset of its size.

    Column z reduces the RSS by (z'y)^2 / z'z. That screens the candidates, and the RSS of those that pass
    is recomputed from their residuals.
    """
    node, norms, limits, size = workspace.statistics[level], workspace.best_norms, workspace.limits, level + 1
    node_rss = node[_SQUARES, p] * (1 - _RSS_TOLERANCE)
    for start in range(0, p, LANES):
        squares, products = load_vector(node, (_SQUARES, start)), load_vector(node, (_PRODUCTS, start))
        if not any_lane((squares > 0) & (products / squares * products > node_rss - limits[size])):
            continue
        for j in range(start, min(start + LANES, p)):
            square, product = node[_SQUARES, j], node[_PRODUCTS, j]
            if not (square > 0 and product / square * product > node_rss - limits[size]):
                continue
            slope, rss = product / square, 0.0
            for i in range(len(Z)):
                residual = Z[i, p] - slope * Z[i, j]
                rss += residual * residual
            workspace.selected[level], norm = j, np.sqrt(rss)
            if rss < limits[size] and (
                norm < norms[size] - tolerance
                or _is_lexicographically_first(workspace.selected, workspace.best_subsets[size], size)
            ):
                norms[size] = norm
                _record_subset(p, level, slope, workspace)
                _update_limits(tolerance, workspace)


@inline_kernel
def _initialize_search(Z: np.ndarray, p: int, workspace: SubsetWorkspace) -> float:
    """Set up the root node from the Gram factor Z (h, w). Returns the absolute tie tolerance."""
    _project_out(Z, p, ZERO - 1, ZERO, workspace)
    squares = workspace.statistics[0, _SQUARES]
    for j in range(len(squares)):
        workspace.min_squares[j] = _RANK_TOLERANCE**2 * squares[j] if j < p else 0.0
    fill_vector(workspace.best_norms, np.inf)
    workspace.best_norms[0] = np.sqrt(squares[p])
    tolerance = _TIE_TOLERANCE * workspace.best_norms[0]
    _update_limits(tolerance, workspace)
    workspace.max_sizes[0] = min(len(workspace.best_subsets), len(Z)) - 1
    workspace.inverse_errors[0] = np.inf
    return tolerance


@inline_kernel
def _find_best_pair_column(Z: np.ndarray, p: int, level: int, workspace: SubsetWorkspace) -> int:
    """Return the candidate with the maximum pair gain, or -1 if no pair can reach the RSS limit."""
    node = workspace.statistics[level]
    squares, gains = node[_SQUARES], node[_PAIR_GAINS]
    if not workspace.has_pair_gains[level]:
        compute_pair_gains(Z, p, squares, node[_PRODUCTS], workspace.scratch, gains)
        workspace.has_pair_gains[level], workspace.inverse_errors[level] = True, np.inf
    column, min_gain = -1, squares[p] * (1 - PAIR_GAIN_TOLERANCE) - workspace.limits[level + 2]
    for j in range(p):
        if squares[j] > 0 and gains[j] > min_gain:
            column, min_gain = j, gains[j]
    return column


@inline_kernel
def _choose_branch(Z: np.ndarray, p: int, level: int, workspace: SubsetWorkspace) -> tuple[int, int]:
    """Return the candidate to branch on, and the maximum number of added columns that is not pruned."""
    squares, limits = workspace.statistics[level, _SQUARES], workspace.limits[level:]
    inverses, scales, errors = workspace.inverses, workspace.inverse_scales, workspace.inverse_errors
    candidate_count, column = 0, -1
    for j in range(p):
        if squares[j] > 0:
            candidate_count, column = candidate_count + 1, j
    max_additions = min(workspace.max_sizes[level] - level, candidate_count) if limits[2] > 0 else 0
    if errors[level] * scales[level] > _MAX_BOUND_ERROR * squares[p]:  # H was computed at a much larger RSS
        errors[level] = np.inf
    if errors[level] == np.inf and max_additions > 2 and candidate_count < len(Z) - level and len(inverses):
        column, errors[level] = fit_all_candidates(Z, p, squares, inverses[level])
        scales[level] = squares[p]
    if errors[level] < np.inf and max_additions > 1:
        max_additions, column = find_max_unpruned_size(
            inverses[level],
            p,
            squares,
            scales[level],
            errors[level],
            limits,
            max_additions,
            workspace.scratch,
        )
    if max_additions == 2 and (
        workspace.has_pair_gains[level] or candidate_count > _PAIR_SCREENING_THRESHOLD
    ):
        column = _find_best_pair_column(Z, p, level, workspace)
        max_additions = 2 if column >= 0 else 0
    return column, max_additions


@inline_kernel
def _enter_branch(
    Z: np.ndarray, p: int, level: int, column: int, max_additions: int, workspace: SubsetWorkspace
) -> None:
    """Select `column` at `level`, and set up the child node."""
    child, inverses, errors = level + 1, workspace.inverses, workspace.inverse_errors
    workspace.selected[level] = column
    workspace.max_sizes[level] = workspace.max_sizes[child] = level + max_additions
    _project_out(Z, p, column, child, workspace)
    squares, child_squares = workspace.statistics[level, _SQUARES], workspace.statistics[child, _SQUARES]
    for j in range(0, p + 1, LANES):
        remaining = load_vector(child_squares, (j,))
        is_independent = remaining > load_vector(workspace.min_squares, (j,))
        store_vector(
            child_squares, (j,), where((load_vector(squares, (j,)) > 0) & is_independent, remaining, 0.0)
        )
    child_squares[column] = 0.0
    # The regression on all selected and candidate columns is unchanged, so the child inherits H.
    workspace.inverse_scales[child] = workspace.inverse_scales[level]
    errors[child] = errors[level] if max_additions > 2 else np.inf
    if errors[child] < np.inf:
        for i in range(p + 1):
            if squares[i] > 0:
                for j in range(0, p + 1, LANES):
                    store_vector(inverses, (child, i, j), load_vector(inverses, (level, i, j)))


@inline_kernel
def _exclude_selected_column(p: int, level: int, workspace: SubsetWorkspace) -> None:
    """Remove the column whose branch is finished from the candidates of `level`."""
    column, squares = workspace.selected[level], workspace.statistics[level, _SQUARES]
    squares[column] = 0.0
    if workspace.inverse_errors[level] < np.inf:
        sweep_column(workspace.inverses[level], column, p, squares)


@inline_kernel
def _search_tree(h: int, p: int, tolerance: float, workspace: SubsetWorkspace) -> None:
    """Search depth first from the root node, whose Gram factor has h rows."""
    level, is_new_node = ZERO, True
    while level >= 0 and workspace.max_sizes[0] > 0:
        Z = workspace.residuals[level, :h]
        if is_new_node:
            _score_additions(Z, p, level, tolerance, workspace)
            workspace.has_pair_gains[level] = False
        else:
            _exclude_selected_column(p, level, workspace)
        column, max_additions = _choose_branch(Z, p, level, workspace)
        is_new_node = max_additions > 1  # single additions are already scored
        if is_new_node:
            _enter_branch(Z, p, level, column, max_additions, workspace)
            level += 1
        else:
            level -= 1


@inline_kernel
def _write_coefficients(
    means: np.ndarray, sizes: np.ndarray, tolerance: float, workspace: SubsetWorkspace, coef: np.ndarray
) -> None:
    """Fill column m of `coef` (1 + p, M) from the best subset of at most `sizes[m]` columns."""
    norms, subsets, slopes = workspace.best_norms, workspace.best_subsets, workspace.best_slopes
    for m in range(len(sizes)):
        best_size = 0
        for size in range(1, min(sizes[m] + 1, len(subsets))):
            if norms[size] < norms[best_size] - tolerance:
                best_size = size
        intercept = means[len(coef) - 1]
        for a in range(best_size):
            coef[1 + subsets[best_size, a], m] = slopes[best_size, a]
            intercept -= slopes[best_size, a] * means[subsets[best_size, a]]
        coef[0, m] = intercept


@kernel
def search_best_subsets(
    factors: np.ndarray,
    means: np.ndarray,
    row_counts: np.ndarray,
    fit_indices: np.ndarray,
    sizes: np.ndarray,
    workspace: SubsetWorkspace,
    coef: np.ndarray,
) -> None:
    """Fill `coef[fit_indices]` (F, 1 + p, M), which must be zero, for the subset `sizes` (M,).

    The first `row_counts` (F,) rows of `factors` (F, h, w) are Gram factors of [X, y] minus `means` (F, w).
    """
    p = coef.shape[1] - 1
    for f in range(len(fit_indices)):
        tolerance = _initialize_search(factors[f, : row_counts[f]], p, workspace)
        _search_tree(row_counts[f], p, tolerance, workspace)
        _write_coefficients(means[f], sizes, tolerance, workspace, coef[fit_indices[f]])
