"""Least squares or ridge on the first 1, 2, ... columns of a table, with one fit in each lane.

The Cholesky factor of a leading block of the Gram matrix is the leading block of its Cholesky factor L, so
one factorization serves all models. Fits have flat indices b * S + s.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.linalg.batched import (
    allocate_row_buffer,
    allocate_tile,
    compute_squared_norm,
    factor_cholesky,
    forward_substitute,
    gather_rows,
    invert_cholesky_factor,
)
from simkit.kernels.linalg.row_gather import compute_listed_gram, find_max_list_length, locate_table_rows
from simkit.kernels.simd.vector import LANES, broadcast, extract_lane, maximum, view_vectors, where


class ColumnTable(NamedTuple):
    """The design matrices A, with d columns of which the first is constant, and the centered targets."""

    table: np.ndarray  # [A, y - y_mean], see linalg/batched.py
    products: np.ndarray  # (B, d + 1, d), [A, y - y_mean].T @ A over all rows
    y_means: np.ndarray  # (B,)


class _Problem(NamedTuple):
    test: np.ndarray  # (B * S, any)
    train: np.ndarray  # (B * S, m), where m = 0 means the complement of `test`
    prediction_rows: np.ndarray  # (B * S, T)
    last_columns: np.ndarray  # (M,)
    alphas: np.ndarray  # (A,)


class _Workspace(NamedTuple):
    table_rows: np.ndarray  # (row_count, LANES)
    tile: np.ndarray  # (row_count, d + 1)
    transposed_tile: np.ndarray  # (d + 1, row_count)
    gram: np.ndarray  # (d + 2, d + 1). Row d + 1 holds the sums of squares before any cancellation.
    factor: np.ndarray  # L, with inv(L) A'y in row d
    inverse: np.ndarray  # inv(L).T


class _Results(NamedTuple):
    predictions: np.ndarray  # (B * S, T, M, A)
    dof: np.ndarray  # (B * S, M, A), or (0, M, A) to skip it
    inflation: np.ndarray  # (B * S, A)


@inline_kernel
def _subtract_from_full(products: np.ndarray, lane: int, gram: np.ndarray) -> None:
    """Replace one lane's Gram matrix of the test rows by the full `products` (d + 1, d) minus that matrix."""
    d = products.shape[1]
    for j in range(d):
        gram[d + 1, j, lane] = products[j, j]
        for i in range(j, d + 1):
            gram[np.uint64(i), j, lane] = products[np.uint64(i), j] - gram[np.uint64(i), j, lane]


@inline_kernel
def _factor_penalized(gram: Any, d: int, alpha: float, factor: Any, inverse: Any) -> Any:
    """Factor G + alpha diag(0, 1, ..., 1).

    Return its largest variance inflation factor, or inf on failure.
    """
    for i in range(d + 1):
        for j in range(i + 1):
            factor[i, j] = gram[i, j] + (alpha if i == j and i else 0.0)
    min_pivot, inflation = factor_cholesky(factor, d), broadcast(0.0)
    invert_cholesky_factor(factor, d, inverse)
    for j in range(d):
        inflation = maximum(inflation, compute_squared_norm(inverse, j, d) * gram[d + 1, j])
    return where(min_pivot > 0.0, inflation, np.inf)


@inline_kernel
def _compute_dof(inverse: Any, d: int, alpha: float, tile: Any) -> None:
    """Write the hat matrix trace of the model that ends at column j to `tile[0, j]`.

    It is j + 1 - alpha times the sum of `inverse[1 : j + 1, : j + 1] ** 2`.
    """
    trace = broadcast(0.0)
    for j in range(d):
        trace += 1.0
        for i in range(1, j + 1):
            trace -= alpha * inverse[i, j] * inverse[i, j]
        tile[0, j] = trace


@inline_kernel
def _predict_models(tile: Any, row_count: int, factor: Any, d: int) -> None:
    """Replace each row a of `tile` by the predictions of all models: cumsum(inv(L) a * inv(L) A'y)."""
    forward_substitute(tile, row_count, factor, d, False)
    for i in range(row_count):
        prediction = broadcast(0.0)
        for j in range(d):
            prediction += tile[i, j] * factor[d, j]
            tile[i, j] = prediction


@kernel
def _fit_models(
    columns: ColumnTable, problem: _Problem, fits: np.ndarray, workspace: _Workspace, results: _Results
) -> None:
    table, products, y_means = columns
    test, train, prediction_rows, last_columns, alphas = problem
    predictions, dof, inflation = results
    table_rows, tile, transposed_tile = (
        workspace.table_rows,
        view_vectors(workspace.tile),
        view_vectors(workspace.transposed_tile),
    )
    gram, factor, inverse = (
        view_vectors(workspace.gram),
        view_vectors(workspace.factor),
        view_vectors(workspace.inverse),
    )
    B, d = len(y_means), products.shape[2]
    n, S, row_lists = len(table) // B - 1, len(test) // B, train if train.size else test
    for first in range(0, len(fits), LANES):
        lane_fits = fits[first : first + LANES]
        compute_listed_gram(table, row_lists, lane_fits, S, n, d + 1, table_rows, transposed_tile, gram)
        for j in range(d):
            gram[d + 1, j] = gram[j, j]
        if not train.size:
            for lane in range(len(lane_fits)):
                _subtract_from_full(products[lane_fits[lane] // S], lane, workspace.gram)
        row_count = find_max_list_length(prediction_rows, lane_fits)
        for a in range(len(alphas)):
            lane_inflation = _factor_penalized(gram, d, alphas[a], factor, inverse)
            for lane in range(len(lane_fits)):
                inflation[lane_fits[lane], a] = extract_lane(lane_inflation, lane)
            if len(dof):
                _compute_dof(inverse, d, alphas[a], tile)
                for lane in range(len(lane_fits)):
                    for m in range(len(last_columns)):
                        dof[lane_fits[lane], m, a] = workspace.tile[0, last_columns[m], lane]
            for start in range(0, row_count, len(table_rows)):
                count = min(len(table_rows), row_count - start)
                locate_table_rows(prediction_rows, lane_fits, S, n, start, count, table_rows)
                gather_rows(table, table_rows, count, table.shape[1], tile)
                _predict_models(tile, count, factor, d)
                for lane in range(len(lane_fits)):
                    f, y_mean = np.uint64(lane_fits[lane]), y_means[lane_fits[lane] // S]
                    for i in range(count):
                        for m in range(len(last_columns)):
                            prediction = y_mean + workspace.tile[i, last_columns[m], lane]
                            predictions[f, np.uint64(start + i), m, a] = prediction


def fit_nested_models(
    columns: ColumnTable,
    splits: tuple[np.ndarray, np.ndarray],
    fits: np.ndarray,
    last_columns: np.ndarray,
    alphas: np.ndarray,
    predictions: np.ndarray,
    dof: np.ndarray | None = None,
    prediction_rows: np.ndarray | None = None,
) -> np.ndarray:
    """Fill `predictions` (B, S, T, M * A) and `dof` (B, S, 1, M * A) for `fits`.

    Model m ends at column `last_columns[m]`, and `alphas` (A,) penalize every column but the first.
    `prediction_rows` (B, S, T) defaults to the test rows. Return each fit's largest variance inflation factor
    (B, S), which approximates the growth of its rounding errors. It is infinite outside `fits`.
    """
    prediction_rows = splits[0] if prediction_rows is None else prediction_rows
    (B, S, T), width, path_shape = (
        prediction_rows.shape,
        columns.products.shape[1],
        (len(last_columns), len(alphas)),
    )
    test, train, prediction_rows = (rows.reshape(B * S, rows.shape[2]) for rows in (*splits, prediction_rows))
    problem = _Problem(test, train, prediction_rows, last_columns.astype(np.uint64), alphas.astype(float))
    table_rows = allocate_row_buffer(width)
    tiles = allocate_tile(len(table_rows), width), allocate_tile(width, len(table_rows))
    workspace = _Workspace(table_rows, *tiles, *(allocate_tile(width, width) for _ in range(3)))
    results = _Results(
        predictions.reshape(B * S, T, *path_shape),
        (np.empty(0) if dof is None else dof).reshape(-1, *path_shape),
        np.full((B * S, len(alphas)), np.inf),
    )
    _fit_models(columns, problem, fits, workspace, results)
    return results.inflation.max(1).reshape(B, S)
