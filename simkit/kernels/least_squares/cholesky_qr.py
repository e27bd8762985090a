"""Least squares from one orthonormal basis for each dataset, which all of its fits share.

`Z` is a table (see linalg/batched.py). Row i holds q_i, the d coordinates of that row in the basis, and then
e_i, its residual from the fit to all rows. Each fit is that full fit plus an update in the basis coordinates.
Fits have flat indices b * S + s. `test` is (B * S, T) and `train` is (B * S, m).
"""

from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.batched import (
    accumulate_gram,
    allocate_row_buffer,
    allocate_tile,
    clear_lower_triangle,
    factor_cholesky,
    forward_substitute,
    gather_rows,
    gather_rows_transposed,
    invert_cholesky_factor,
    scatter_rows,
    solve_positive_definite,
)
from simkit.kernels.linalg.row_gather import compute_listed_gram, find_max_list_length, locate_table_rows
from simkit.kernels.simd.vector import (
    LANES,
    broadcast,
    extract_lane,
    load_masked,
    load_vector,
    maximum,
    store_vector,
    sum_lanes,
    view_vectors,
    where,
)


class Factorization(NamedTuple):
    """The outputs of `factor_datasets`. `transform` and `coef` must be zero on entry."""

    Z: np.ndarray
    means: np.ndarray  # (B, width), from `center_dataset`
    transform: np.ndarray  # (B, 1 + p, d), maps an update to a change in `coef`
    coef: np.ndarray  # (B, 1 + p)
    inflation: np.ndarray  # (B,), the largest variance inflation factor, or NaN if the factorization failed


class FactorWorkspace(NamedTuple):
    table_rows: np.ndarray  # (row_count, LANES)
    tile: np.ndarray  # (row_count, d + 1)
    transposed_tile: np.ndarray  # (d + 1, row_count)
    gram: np.ndarray  # (d + 1, d + 1)
    inverse: np.ndarray  # (d + 1, d + 1)

    @classmethod
    def allocate(cls, d: int) -> FactorWorkspace:
        table_rows, width = allocate_row_buffer(d + 1), d + 1
        tiles = allocate_tile(len(table_rows), width), allocate_tile(width, len(table_rows))
        return cls(table_rows, *tiles, allocate_tile(width, width), allocate_tile(width, width))


class BasisArrays(NamedTuple):
    """The fields of a `Basis` (solvers/least_squares/factorization.py) that the downdates read."""

    Z: np.ndarray
    d: int
    is_dual: bool
    min_eigenvalues: np.ndarray  # (B,), a fit is solved if its system's smallest eigenvalue exceeds this
    y: np.ndarray  # (B, n)


class DowndateWorkspace(NamedTuple):
    table_rows: np.ndarray  # (row_count, LANES)
    tile: np.ndarray  # the gathered rows of Z
    gram: np.ndarray  # the system, with its right-hand side in an extra row


class DowndateResults(NamedTuple):
    held_out: np.ndarray  # (B * S, T)
    updates: np.ndarray  # (B * S, 1 + d) with an unused first column, or (0, 1 + d) to skip them
    is_solved: np.ndarray  # (B * S,)


@kernel
def center_dataset(X: np.ndarray, y: np.ndarray, b: int, d: int, Z: np.ndarray, means: np.ndarray) -> None:
    """Write dataset b to Z as [X, 1, y] minus approximate `means` (B, width), or as [X, y] if d is p."""
    n, p = X.shape[1:]
    zero_row, sample_stride = b * (n + 1), max(1, n // 16)
    sample_weight = (d - p) / ((n + sample_stride - 1) // sample_stride)
    for j in range(0, Z.shape[1], LANES):
        store_vector(Z, (zero_row, j), broadcast(0.0))
        store_vector(means, (b, j), broadcast(0.0))
    # The mean of a sample of rows suffices, because the column of ones absorbs the remainder.
    y_shift = 0.0
    for i in range(0, n, sample_stride):
        y_shift += sample_weight * y[b, i]
        for j in range(0, p, LANES):
            store_vector(
                means, (b, j), load_vector(means, (b, j)) + sample_weight * load_masked(X, (b, i, j), p - j)
            )
    for i in range(n):
        for j in range(0, Z.shape[1], LANES):
            store_vector(
                Z, (zero_row + 1 + i, j), load_masked(X, (b, i, j), p - j) - load_vector(means, (b, j))
            )
        Z[zero_row + 1 + i, p] = 1.0
        Z[zero_row + 1 + i, d] = y[b, i] - y_shift
    means[b, d] = y_shift


@inline_kernel
def _locate_row_block(
    first: int, B: int, n: int, start: int, rows_in_lanes: bool, table_rows: np.ndarray
) -> int:
    """Fill `table_rows` with the rows of Z from row `start` on, and return the number of tile rows filled.

    The lanes hold the datasets from `first` on or, if `rows_in_lanes`, consecutive rows of dataset `first`.
    """
    count = min(len(table_rows), (n - start + LANES - 1) // LANES if rows_in_lanes else n - start)
    for i in range(count):
        for lane in range(LANES):
            row = start + (i * LANES + lane if rows_in_lanes else i)
            table_rows[i, lane] = (first if rows_in_lanes else min(first + lane, B - 1)) * (n + 1) + (
                1 + row if row < n else 0
            )
    return count


@kernel
def factor_datasets(
    X: np.ndarray, y: np.ndarray, rows_in_lanes: bool, workspace: FactorWorkspace, out: Factorization
) -> None:
    """Compute the Cholesky QR of each A = [X, 1, y]: A.T A = L L.T, and Z = A inv(L).T."""
    Z, means, transform, coef, inflation = out
    (B, n, p), d, table_rows = X.shape, transform.shape[2], workspace.table_rows
    tile, transposed_tile = view_vectors(workspace.tile), view_vectors(workspace.transposed_tile)
    gram, inverse = view_vectors(workspace.gram), view_vectors(workspace.inverse)
    datasets_per_pass, rows_per_pass = (
        (1, len(table_rows) * LANES) if rows_in_lanes else (LANES, len(table_rows))
    )
    for first in range(0, B, datasets_per_pass):
        for b in range(first, min(first + datasets_per_pass, B)):
            center_dataset(X, y, b, d, Z, means)
        clear_lower_triangle(gram, d + 1)
        for start in range(0, n, rows_per_pass):
            count = _locate_row_block(first, B, n, start, rows_in_lanes, table_rows)
            gather_rows_transposed(Z, table_rows, count, d + 1, transposed_tile)
            accumulate_gram(transposed_tile, d + 1, count, gram)
        for i in range(d + 1 if rows_in_lanes else 0):
            for j in range(i + 1):
                gram[i, j] = broadcast(sum_lanes(gram[i, j]))
        for j in range(d):
            transposed_tile[j, 0] = gram[j, j]  # keep the sums of squares for `inflation`
        factor_cholesky(gram, d)
        gram[d, d] = broadcast(1.0)
        invert_cholesky_factor(gram, d + 1, inverse)
        for start in range(0, n, rows_per_pass):
            count = _locate_row_block(first, B, n, start, rows_in_lanes, table_rows)
            gather_rows(Z, table_rows, count, d + 1, tile)
            forward_substitute(tile, count, gram, d + 1, False)
            scatter_rows(Z, table_rows, count, d + 1, tile)
        for lane in range(min(datasets_per_pass, B - first)):
            b = first + lane
            coef[b, 0], inflation[b] = means[b, d], 1.0
            for j in range(d):
                coef_index, weight, column_inflation = (j + 1, means[b, j], 0.0) if j < p else (0, 0.0, 0.0)
                for c in range(j, d):
                    value = workspace.inverse[j, c, lane]
                    column_inflation += value * value
                    transform[b, coef_index, c] += value
                    transform[b, 0, c] -= weight * value
                coef[b, coef_index] -= workspace.inverse[j, d, lane]
                coef[b, 0] += weight * workspace.inverse[j, d, lane]
                # A column that varies only in its last digits counts as nearly collinear with the intercept.
                column_inflation *= (
                    workspace.transposed_tile[j, 0, lane] + 1e-20 * n * weight * weight + 1e-280
                )
                if column_inflation > inflation[b] or not column_inflation > 0.5:
                    inflation[b] = column_inflation if column_inflation > 0.5 else np.nan


@kernel
def invert_gram_factors(
    grams: np.ndarray, B: int, workspace: DowndateWorkspace, inverse_factors: np.ndarray
) -> None:
    """Write inv(L).T for each L L.T in `grams`. Both it and `inverse_factors` are tables of B datasets."""
    table_rows, gram, inverse = (
        workspace.table_rows,
        view_vectors(workspace.gram),
        view_vectors(workspace.tile),
    )
    n = len(table_rows)
    for first in range(0, B, LANES):
        _locate_row_block(first, B, n, 0, False, table_rows)
        gather_rows(grams, table_rows, n, n, gram)
        factor_cholesky(gram, n)
        invert_cholesky_factor(gram, n, inverse)
        scatter_rows(inverse_factors, table_rows, n, n, inverse)


@kernel
def downdate_single_rows(basis: BasisArrays, test: np.ndarray, results: DowndateResults) -> None:
    """Solve each fit that holds out one row q: its error is e / (1 - q.q), or e / q.q in a dual basis."""
    Z, d, is_dual, min_eigenvalues, y = basis
    held_out, updates, is_solved = results
    B, n = y.shape
    S = len(test) // B
    for b in range(B):
        for f in range(b * S, (b + 1) * S):
            if test[f, 0] < 0 or (test.shape[1] > 1 and test[f, 1] >= 0):
                continue
            row = b * (n + 1) + 1 + test[f, 0]
            squares = broadcast(0.0)
            for j in range(0, d + 1, LANES):  # includes the panel of e, which `load_masked` prefetches
                q = load_masked(Z, (row, j), d - j)
                squares += q * q
            pivot = sum_lanes(squares) if is_dual else 1 - sum_lanes(squares)
            error = Z[row, d] / pivot
            held_out[f, 0] = y[b, test[f, 0]] - error
            is_solved[f] = (1.0 if is_dual else pivot) > min_eigenvalues[b]
            for j in range(d if len(updates) else 0):
                updates[f, 1 + j] = -error * Z[row, j]


@kernel
def downdate_row_blocks(
    basis: BasisArrays,
    test: np.ndarray,
    fits: np.ndarray,
    workspace: DowndateWorkspace,
    results: DowndateResults,
) -> None:
    """Hold out a few rows Q in each fit: the errors u solve (I - Q Q.T) u = e, and the update is -Q.T u.

    In a dual basis the errors solve Q Q.T u = e.
    """
    Z, d, is_dual, min_eigenvalues, y = basis
    held_out, updates, is_solved = results
    n, S = y.shape[1], len(test) // len(y)
    table_rows, tile, gram = workspace.table_rows, view_vectors(workspace.tile), view_vectors(workspace.gram)
    sign = 1.0 if is_dual else -1.0
    for first in range(0, len(fits), LANES):
        size = find_max_list_length(test, fits[first : first + LANES])
        locate_table_rows(test, fits[first : first + LANES], S, n, 0, size, table_rows)
        gather_rows(Z, table_rows, size, d + 1, tile)
        clear_lower_triangle(gram, size)
        accumulate_gram(tile, size, d, gram)
        scale = broadcast(1e-300 if is_dual else 1.0)
        for i in range(size if is_dual else 0):
            scale = maximum(scale, gram[i, i])
        for i in range(size):
            for j in range(i):
                gram[i, j] *= sign
            gram[i, i] = where(gram[i, i] == 0.0, scale, gram[i, i]) if is_dual else 1.0 - gram[i, i]
            gram[size, i] = tile[i, d]
        min_eigenvalue = solve_positive_definite(gram, size) / scale
        for j in range(d if len(updates) else 0):
            update = broadcast(0.0)
            for i in range(size):
                update -= tile[i, j] * gram[size, i]
            tile[0, j] = update
        for lane in range(min(LANES, len(fits) - first)):
            f = fits[first + lane]
            b = f // S
            is_solved[f] = extract_lane(min_eigenvalue, lane) > min_eigenvalues[b]
            for i in range(size):
                held_out[f, i] = y[b, test[f, i]] - workspace.gram[size, i, lane]
            for j in range(d if len(updates) else 0):
                updates[f, 1 + j] = workspace.tile[0, j, lane]


@kernel
def solve_in_basis(
    basis: BasisArrays,
    null_column_mask: np.ndarray,
    test: np.ndarray,
    train: np.ndarray,
    fits: np.ndarray,
    workspace: DowndateWorkspace,
    direction: np.ndarray,
    results: DowndateResults,
) -> None:
    """Solve Q.T Q u = Q.T e over the training rows for the update u. On all rows, Q.T Q = I, Q.T e = 0.

    A `train` of width 0 means the complement of `test`. `null_column_mask` (B, d) is 1 at the zero columns of
    a rank-deficient basis. `direction` is a zeroed workspace as wide as Z.
    """
    Z, d, _, min_eigenvalues, y = basis
    held_out, updates, is_solved = results
    n, S = y.shape[1], len(test) // len(y)
    table_rows, transposed_tile, gram = (
        workspace.table_rows,
        view_vectors(workspace.tile),
        view_vectors(workspace.gram),
    )
    direction[d] = -1.0
    is_complement = train.shape[1] == 0
    row_lists = test if is_complement else train
    for first in range(0, len(fits), LANES):
        lane_count = min(LANES, len(fits) - first)
        compute_listed_gram(
            Z, row_lists, fits[first : first + LANES], S, n, d + 1, table_rows, transposed_tile, gram
        )
        scale = broadcast(1.0 if is_complement else 1e-300)
        if is_complement:
            for i in range(d + 1):
                for j in range(i + 1):
                    gram[i, j] = (1.0 if i == j else 0.0) - gram[i, j]
        else:
            for j in range(d):
                scale = maximum(scale, gram[j, j])
            for lane in range(lane_count):
                for j in range(d):
                    workspace.gram[j, j, lane] += null_column_mask[fits[first + lane] // S, j] * extract_lane(
                        scale, lane
                    )
        min_eigenvalue = solve_positive_definite(gram, d) / scale
        for lane in range(lane_count):
            f = fits[first + lane]
            is_solved[f] = extract_lane(min_eigenvalue, lane) > min_eigenvalues[f // S]
            for j in range(d if len(updates) else 0):
                updates[f, 1 + j] = workspace.gram[d, j, lane]
        for lane in range(lane_count):
            f = fits[first + lane]
            b = f // S
            for j in range(d):
                direction[j] = workspace.gram[d, j, lane]
            for t in range(test.shape[1]):
                row, products = max(test[f, t], 0), broadcast(0.0)
                for j in range(0, d + 1, LANES):
                    q = load_masked(Z, (b * (n + 1) + 1 + row, j), d + 1 - j)
                    products += q * load_vector(direction, (j,))
                held_out[f, t] = y[b, np.uint64(row)] + sum_lanes(products)
