"""Derive least-squares fits to other training sets from the `Basis` of the fit to all rows."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from simkit.core.splits import Splits
from simkit.kernels.least_squares import cholesky_qr, minimum_norm
from simkit.kernels.least_squares.cholesky_qr import DowndateResults, DowndateWorkspace
from simkit.kernels.linalg.batched import allocate_row_buffer, allocate_tile
from simkit.kernels.linalg.linear_predictor import predict_points
from simkit.kernels.simd.vector import LANES
from simkit.solvers.least_squares.factorization import (
    MAX_SIMD_ORDER,
    Basis,
    compute_gram,
    refit_with_pivoting,
)
from simkit.utils.chunking import iter_slices

_MAX_REFIT_CHUNK_ELEMENTS = 2**21  # row indices
_MAX_LANE_ELEMENTS = 2**20  # of one training set in `minimum_norm`, whose tiles hold LANES of them


@dataclass
class Solutions:
    """Predictions (F, T), coefficients (F, 1 + p) if requested, ranks (F,), and a mask of accurate fits."""

    held_out: np.ndarray
    coef: np.ndarray | None
    rank: np.ndarray
    is_solved: np.ndarray


def solve_splits(basis: Basis, splits: Splits, needs_coef: bool) -> Solutions:
    """Solve all B * S fits: by a downdate where that is accurate, and otherwise by a refit."""
    downdate = _downdate_dual_basis if basis.is_dual and splits.train is not None else _downdate_basis
    solutions = downdate(basis, splits, needs_coef)
    needs_refit = ~solutions.is_solved
    if needs_coef and basis.has_inaccurate_coef is not None:
        needs_refit |= np.repeat(basis.has_inaccurate_coef, len(splits))
    refit_indices = np.flatnonzero(needs_refit)
    for chunk in iter_slices(len(refit_indices), _MAX_REFIT_CHUNK_ELEMENTS // basis.y.shape[1]):
        fits = refit_indices[chunk]
        datasets, split_indices = np.divmod(fits, len(splits))
        refits = _refit_splits(basis, datasets, splits[datasets[None], split_indices[None]])
        is_unsolved = ~solutions.is_solved[fits]
        solutions.held_out[fits[is_unsolved]] = refits.held_out[is_unsolved]
        solutions.rank[fits] = refits.rank
        if solutions.coef is not None:
            solutions.coef[fits] = refits.coef
    return solutions


def _refit_splits(basis: Basis, datasets: np.ndarray, splits: Splits) -> Solutions:
    """Refit `splits` (1, F): by interpolation if it has few distinct rows, or else by pivoted QR."""
    n, p = basis.X.shape[1:]
    test, train, count = splits.test[0], splits.train_rows(n)[0], len(datasets)
    distinct = train if splits.train is None else _make_complement_splits(splits.train, n).train_rows(n)[0]
    rank, max_rank = np.count_nonzero(distinct >= 0, axis=1), min(n, p + basis.intercept)
    held_out, coef, is_solved = np.empty(test.shape), np.empty((count, 1 + p)), np.zeros(count, np.bool_)
    interpolating = np.flatnonzero(rank <= max_rank)
    if len(interpolating) and max_rank * p <= _MAX_LANE_ELEMENTS:
        workspace = minimum_norm.Workspace.allocate(max_rank, p)
        results = minimum_norm.Results(held_out[interpolating], coef[interpolating], is_solved[interpolating])
        zero_rows = datasets[interpolating] * (n + 1)
        minimum_norm.fit_minimum_norm(
            basis.table,
            zero_rows,
            basis.intercept,
            distinct[interpolating],
            test[interpolating],
            workspace,
            results,
        )
        held_out[interpolating], coef[interpolating], is_solved[interpolating] = results
    if len(remaining := np.flatnonzero(~is_solved)):
        held_out[remaining], coef[remaining], rank[remaining], *_ = refit_with_pivoting(
            basis.X, basis.y, basis.intercept, datasets[remaining], train[remaining], test[remaining]
        )
    return Solutions(held_out, coef, rank, is_solved)


def _make_complement_splits(train: np.ndarray, n: int) -> Splits:
    """Make splits whose test rows are all rows not in `train` (B, S, m)."""
    labels = np.zeros((*train.shape[:2], n + 1), np.int32)
    np.put_along_axis(labels, train, -1, axis=2)
    return Splits.from_folds(labels[:, :, :n], 1)


def _downdate_basis(basis: Basis, splits: Splits, needs_coef: bool) -> Solutions:
    (B, S, T), n = splits.test.shape, basis.y.shape[1]
    test, train = (rows.reshape(B * S, rows.shape[2]) for rows in splits.arrays)
    updates = np.zeros((B * S if needs_coef else 0, 1 + basis.d))
    held_out, is_solved = np.empty((B * S, T)), np.zeros(B * S, np.bool_)
    results = DowndateResults(held_out, updates, is_solved)
    large_fits = _downdate_small_test_sets(basis, test, results) if splits.train is None else np.arange(B * S)
    if len(large_fits):
        solver = _solve_in_lanes if basis.d <= MAX_SIMD_ORDER else _solve_with_lapack
        solver(basis, test, train, large_fits, results)
    rank = n - splits.test_sizes.ravel() if basis.is_dual else np.repeat(basis.rank, S)
    if not needs_coef:
        return Solutions(held_out, None, rank, is_solved)
    change = predict_points(updates.reshape(B, S, -1, 1), basis.transform)[..., 0]
    return Solutions(held_out, (change + basis.coef[:, None]).reshape(B * S, -1), rank, is_solved)


def _downdate_small_test_sets(basis: Basis, test: np.ndarray, results: DowndateResults) -> np.ndarray:
    """Solve the fits with at most d test rows, and return the flat indices of the others."""
    T = test.shape[1]
    max_block_size = min(T, basis.d if basis.is_dual else max(1, min(basis.d, MAX_SIMD_ORDER)))

    def has_more_rows(size: int) -> np.ndarray:
        return test[:, size] >= 0 if size < T else np.zeros(len(test), np.bool_)

    is_single, is_large = has_more_rows(0) & ~has_more_rows(1), has_more_rows(max_block_size)
    if is_single.any():
        cholesky_qr.downdate_single_rows(basis.arrays, test, results)
    if len(fits := np.flatnonzero(~(is_single | is_large))):
        tiles = allocate_tile(max_block_size, basis.d + 1), allocate_tile(max_block_size + 1, max_block_size)
        workspace = DowndateWorkspace(np.empty((max_block_size, LANES), np.int64), *tiles)
        cholesky_qr.downdate_row_blocks(basis.arrays, test, fits, workspace, results)
    return np.flatnonzero(is_large)


def _solve_in_lanes(
    basis: Basis, test: np.ndarray, train: np.ndarray, fits: np.ndarray, results: DowndateResults
) -> None:
    rows, width = allocate_row_buffer(basis.d + 1), basis.d + 1
    workspace = DowndateWorkspace(rows, allocate_tile(width, len(rows)), allocate_tile(width, width))
    direction = np.zeros(basis.Z.shape[1])
    cholesky_qr.solve_in_basis(
        basis.arrays, basis.null_column_mask, test, train, fits, workspace, direction, results
    )


def _solve_with_lapack(
    basis: Basis, test: np.ndarray, train: np.ndarray, fits: np.ndarray, results: DowndateResults
) -> None:
    """Solve the systems of `cholesky_qr.solve_in_basis` one at a time, for d above MAX_SIMD_ORDER."""
    from scipy.linalg import cho_solve

    held_out, updates, is_solved = results
    d, S = basis.d, len(test) // len(basis.y)
    for f in fits:
        Z, test_rows = basis.dataset_rows[f // S], test[f][test[f] >= 0]
        if train.size:
            gram = compute_gram(Z, train[f][train[f] >= 0])
            scale = gram.diagonal()[:d].max()
            gram[:d, :d] += np.diag(scale * basis.null_column_mask[f // S])
        else:
            gram, scale = np.eye(Z.shape[1]) - compute_gram(Z, test_rows), 1
        with suppress(np.linalg.LinAlgError):
            factor = np.linalg.cholesky(gram[:d, :d])
            update = cho_solve((factor, True), gram[d, :d], check_finite=False)
            min_eigenvalue = min(
                factor.diagonal().min() ** 2, (update @ gram[d, :d] + 1e-300) / (update @ update + 1e-300)
            )
            is_solved[f] = min_eigenvalue > scale * basis.min_eigenvalues[f // S]
            errors = np.vecdot(Z[test_rows, : d + 1], np.append(update, -1))
            held_out[f, : len(test_rows)] = basis.y[f // S, test_rows] + errors
            if len(updates):
                updates[f, 1:] = update


def _downdate_dual_basis(basis: Basis, splits: Splits, needs_coef: bool) -> Solutions:
    """Downdate by the rows not in `splits.train`, since repeated rows do not change an interpolating fit."""
    (B, S, T), n = splits.test.shape, basis.y.shape[1]
    remaining = _make_complement_splits(splits.arrays[1], n)
    solutions = _downdate_basis(basis, remaining, needs_coef)
    predicted = np.empty((B, S, n + 1))
    predicted[:, :, :n] = basis.y[:, None]
    np.put_along_axis(predicted, remaining.test, solutions.held_out.reshape(remaining.test.shape), axis=2)
    solutions.held_out = np.take_along_axis(predicted, splits.test, axis=2).reshape(B * S, T)
    return solutions
