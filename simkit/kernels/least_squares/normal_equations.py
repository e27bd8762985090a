"""Least squares on k columns that differ from fit to fit, with one fit in each lane.

Each fit solves its own normal equations, read directly from X. That costs much less than a basis for each set
of columns, and is as accurate if the equations are well conditioned. Fits have flat indices b * S + s.
Workspace arrays have one entry for each of the k columns, and then entry k for y.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.batched import (
    accumulate_gram,
    allocate_row_buffer,
    allocate_tile,
    clear_lower_triangle,
    solve_positive_definite,
)
from simkit.kernels.linalg.row_gather import list_rows
from simkit.kernels.simd.gather import gather_lanes
from simkit.kernels.simd.vector import (
    LANES,
    allocate_vectors,
    broadcast,
    extract_lane,
    load_vector,
    sqrt,
    store_vector,
    view_vectors,
    where,
)

_MIN_EIGENVALUE = 1e-3  # of the Gram matrix with unit-norm columns


class SubsetProblem(NamedTuple):
    X: np.ndarray  # (B, n, p)
    y: np.ndarray  # (B, n)
    intercept: bool
    columns: np.ndarray  # (B * S, k)
    test: np.ndarray  # (B * S, T)
    train: np.ndarray  # (B * S, m), where m = 0 means the complement of `test`
    new: np.ndarray  # (B or 1, N, p)


class FullProducts(NamedTuple):
    """The products of the columns of [X - origin, y - origin, 1] over all rows."""

    origins: np.ndarray  # (B, p + 1)
    products: np.ndarray  # (B, p + 2, p + 2)


class SubsetResults(NamedTuple):
    held_out: np.ndarray  # (B * S, T)
    at_new: np.ndarray  # (B * S, N)
    coef: np.ndarray  # (B * S, 1 + p) and zero on entry, or (0, 1 + p) to skip it
    is_solved: np.ndarray  # (B * S,)


class _Lanes(NamedTuple):
    """The addresses that each lane reads, as `gather_lanes` takes them."""

    rows: np.ndarray  # (LANES, the longest row list)
    offsets: np.ndarray  # (k + 1, LANES), the flat index of each column's row 0 in X or y


class _System(NamedTuple):
    """The normal equations of each lane."""

    gram: np.ndarray  # a tile (k + 1, k + 1). Row k is the right-hand side, and then the slopes.
    origins: np.ndarray  # (k + 1, LANES), subtracted from each column. Solving moves them to the means.
    sums: np.ndarray  # (k + 1, LANES)
    scales: np.ndarray  # (k + 1, LANES), sums of squares before any cancellation, and then 1 / norm
    row_counts: np.ndarray  # (LANES,)


@inline_kernel
def _accumulate_products(
    X: np.ndarray, y: np.ndarray, lanes: _Lanes, max_row_count: int, tile: Any, system: _System
) -> None:
    """Fill `gram`, `sums` and `scales` from each lane's listed rows, one `tile` (k + 1, block) at a time."""
    (rows, offsets), p, k, block_size = lanes, X.shape[2], len(lanes.offsets) - 1, tile.shape[1] - 1
    gram, origins, sums = view_vectors(system.gram), view_vectors(system.origins), view_vectors(system.sums)
    clear_lower_triangle(gram, k + 1)
    for j in range(k + 1):
        sums[j] = broadcast(0.0)
    for start in range(0, max_row_count, block_size):
        count = min(block_size, max_row_count - start)
        for j in range(k + 1):
            origin, total, remaining = origins[j], sums[j], load_vector(system.row_counts, (0,)) - start
            for i in range(count):
                if j < k:
                    value = gather_lanes(X, offsets, j, rows, start + i, p)
                else:
                    value = gather_lanes(y, offsets, j, rows, start + i, 1)
                value = tile[j, i] = where(remaining > 0.0, value - origin, 0.0)
                total, remaining = total + value, remaining - 1.0
            sums[j] = total
        accumulate_gram(tile, k + 1, count, gram)
    for j in range(k + 1):
        store_vector(system.scales, (j, 0), gram[j, j])


@inline_kernel
def _subtract_from_full(products: np.ndarray, columns: np.ndarray, lane: int, system: _System) -> None:
    """Replace one lane's sums over its test rows by the full `products` (p + 2, p + 2) minus those sums."""
    gram, _, sums, scales, row_counts = system
    p, k = len(products) - 2, len(columns)
    row_counts[lane] = products[p + 1, p + 1] - row_counts[lane]
    for i in range(k + 1):
        column = np.uint64(columns[i] if i < k else p)
        sums[i, lane], scales[i, lane] = products[column, p + 1] - sums[i, lane], products[column, column]
        for j in range(min(i + 1, k)):
            gram[i, j, lane] = products[column, np.uint64(columns[j])] - gram[i, j, lane]


@inline_kernel
def _solve_centered(system: _System, intercept: bool) -> Any:
    """Center the Gram matrix as G - s s' / m, scale it and solve it.

    Return a bound on its least eigenvalue.
    """
    gram, origins = view_vectors(system.gram), view_vectors(system.origins)
    sums, scales = view_vectors(system.sums), view_vectors(system.scales)
    k, m = len(sums) - 1, load_vector(system.row_counts, (0,))
    row_weight = (1.0 if intercept else 0.0) / m
    for i in range(k + 1):
        origin = origins[i]
        # A column that varies only in its last digits counts as nearly collinear with the intercept.
        scales[i] = 1.0 / sqrt(scales[i] + 1e-20 * m * origin * origin + 1e-280)
        mean = row_weight * sums[i]
        origins[i] = origin + mean
        for j in range(i + 1):
            gram[i, j] = (gram[i, j] - mean * sums[j]) * scales[i] * scales[j]
    min_eigenvalue = solve_positive_definite(gram, k)
    for j in range(k):
        gram[k, j] *= scales[j] / scales[k]
    return min_eigenvalue


@kernel
def _fit_subsets(
    problem: SubsetProblem,
    full: FullProducts,
    fits: np.ndarray,
    lanes: _Lanes,
    tile: np.ndarray,
    system: _System,
    results: SubsetResults,
) -> None:
    X, y, intercept, columns, test, train, new = problem
    held_out, at_new, coef, is_solved = results
    (rows, offsets), gram, origins = lanes, system.gram, system.origins
    (B, n, p), k = X.shape, columns.shape[1]
    S, use_downdate = len(test) // B, len(full.origins) > 0
    row_lists, is_complement = train if train.size else test, not (train.size or use_downdate)
    list_length = n if is_complement else row_lists.shape[1]
    for first in range(0, len(fits), LANES):
        lane_count, max_row_count = min(LANES, len(fits) - first), 0

        # List each lane's rows. The origin is that of the full products, or else the first training row.
        for lane in range(LANES):
            f = fits[first + min(lane, lane_count - 1)]
            b, row_count = f // S, list_rows(row_lists[f], is_complement, rows[lane, :list_length])
            system.row_counts[lane], max_row_count = row_count, max(max_row_count, row_count)
            offsets[k, lane] = b * n
            for j in range(k):
                offsets[j, lane] = b * n * p + columns[f, j]
            if use_downdate:
                for j in range(k + 1):
                    origins[j, lane] = full.origins[b, columns[f, j] if j < k else p]
        if not use_downdate:
            weight = 1.0 if intercept else 0.0
            for j in range(k):
                store_vector(origins, (j, 0), weight * gather_lanes(X, offsets, j, rows, 0, p))
            store_vector(origins, (k, 0), weight * gather_lanes(y, offsets, k, rows, 0, 1))

        _accumulate_products(X, y, lanes, max_row_count, view_vectors(tile), system)
        if use_downdate:
            for lane in range(lane_count):
                f = fits[first + lane]
                _subtract_from_full(full.products[f // S], columns[f], lane, system)
        min_eigenvalue = _solve_centered(system, intercept)

        # A prediction is mean(y) + slopes . (x - mean(x)).
        for lane in range(lane_count):
            f, constant = fits[first + lane], origins[k, lane]
            is_solved[f] = extract_lane(min_eigenvalue, lane) > _MIN_EIGENVALUE
            for j in range(k if len(coef) else 0):
                constant -= gram[k, j, lane] * origins[j, lane]
                coef[f, 0], coef[f, 1 + columns[f, j]] = constant, gram[k, j, lane]
            b = f // S if len(new) > 1 else 0
            for t in range(new.shape[1]):
                prediction = origins[k, lane]
                for j in range(k):
                    prediction += gram[k, j, lane] * (new[b, t, columns[f, j]] - origins[j, lane])
                at_new[f, t] = prediction
            for t in range(test.shape[1]):
                rows[lane, t] = max(test[np.uint64(f), t], 0)
        for t in range(test.shape[1]):
            predictions = load_vector(origins, (k, 0))
            for j in range(k):
                deviation = gather_lanes(X, offsets, j, rows, t, p) - load_vector(origins, (j, 0))
                predictions += load_vector(gram, (k, j, 0)) * deviation
            store_vector(tile, (0, 0, 0), predictions)  # reading lanes from memory is faster than extracting
            for lane in range(lane_count):
                held_out[np.uint64(fits[first + lane]), t] = tile[0, 0, lane]


def compute_full_products(X: np.ndarray, y: np.ndarray, intercept: bool) -> FullProducts:
    A = np.concatenate([X, y[:, :, None], np.ones((*y.shape, 1))], axis=2)
    with np.errstate(all="ignore"):  # after an overflow, the dataset's fits are not marked as solved
        origins = np.full((1, y.shape[1]), intercept / y.shape[1]) @ A
        origins[:, :, -1] = 0
        A -= origins
        return FullProducts(origins[:, 0, :-1].copy(), A.mT @ A)


def solve_normal_equations(
    problem: SubsetProblem, fits: np.ndarray, results: SubsetResults, full: FullProducts | None = None
) -> None:
    """Fill `results` for `fits`. With `full`, subtract the test rows from it and read no training row."""
    width, list_length = problem.columns.shape[1] + 1, problem.test.shape[1]
    if full is None:
        full = FullProducts(np.empty((0, 0)), np.empty((0, 0, 0)))
        list_length = max(list_length, problem.train.shape[1] or problem.y.shape[1])
    lanes = _Lanes(np.zeros((LANES, list_length), np.int32), np.empty((width, LANES), np.int64))
    origins, sums, scales = allocate_vectors(3, width)
    system = _System(allocate_tile(width, width), origins, sums, scales, np.empty(LANES))
    tile = allocate_tile(width, len(allocate_row_buffer(width + 1)))
    _fit_subsets(problem, full, fits, lanes, tile, system, results)
