"""Unpenalized polynomial fits of several degrees: choose a kernel for each fit."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.learner import Fits, Request
from simkit.core.splits import Splits
from simkit.kernels.linalg.batched import allocate_table, view_datasets
from simkit.kernels.polynomial import recurrence
from simkit.kernels.polynomial.nested_models import ColumnTable, fit_nested_models
from simkit.utils.chunking import iter_slices

# Up to this n, each fit has one lane. Above it, one fit fills all lanes.
_MAX_ROWS_PER_LANE = 128
# Above that n, a downdate is faster than a refit for up to n / _MIN_DOWNDATE_FOLDS test rows.
_MIN_DOWNDATE_FOLDS = 8
_MAX_INFLATION = 20.0
_MIN_POINTS_PER_CHUNK = 256


def fit_unpenalized(batch: Batch, splits: Splits, request: Request, degrees: np.ndarray) -> Fits:
    """Fit `degrees` (M,): by leverages or a downdate where that is accurate, and otherwise by a refit."""
    (B, S, T), M = splits.test.shape, len(degrees)
    predictions, ranks, is_solved = np.empty((B, S, T, M)), np.empty((B, S)), np.zeros((B, S), np.bool_)
    if splits.train is None and T and (T == 1 or (splits.test[:, :, 1] < 0).any()):
        table, is_accurate, rank = batch.cached(
            (_predict_leave_one_out, *degrees), lambda: _predict_leave_one_out(batch, degrees)
        )
        recurrence.copy_leave_one_out_predictions(table, is_accurate, splits.test, predictions, is_solved)
        np.copyto(ranks, rank, where=is_solved)
    if splits.train is None and T > 1 and batch.n > _MAX_ROWS_PER_LANE:
        _downdate_folds(batch, splits, degrees, predictions, ranks, is_solved)
    if T or request.dof:
        _run_recurrence(batch, splits, np.flatnonzero(~is_solved), degrees, predictions, ranks)
    at_new = None if request.new is None else _predict_new(batch, splits, degrees, request.new[:, :, 0])
    dof = np.minimum(ranks[:, :, None, None], degrees + 1) if request.dof else None
    return Fits(predictions, at_new, None, dof, dof)


def _predict_new(batch: Batch, splits: Splits, degrees: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Refit with `points` (B or 1, N) as rows of weight 0, in chunks that bound the workspace."""
    B, S, T = splits.test.shape
    unused = np.empty((B, S, T, len(degrees))), np.empty((B, S))
    chunks = iter_slices(max(1, points.shape[1]), max(batch.n, _MIN_POINTS_PER_CHUNK))
    return np.concatenate(
        [
            _run_recurrence(batch, splits, np.arange(B * S), degrees, *unused, new=points[:, chunk])
            for chunk in chunks
        ],
        axis=2,
    )


def _predict_leave_one_out(batch: Batch, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the predictions (B, n, M), a mask (B, n) of the accurate ones, and the ranks (B, 1)."""
    B, n = batch.y.shape
    table, is_accurate, rank = np.empty((B, n, len(degrees))), np.empty((B, n), np.bool_), np.empty((B, 1))
    _run_recurrence(
        batch,
        Splits.whole(batch),
        np.arange(B),
        degrees,
        table,
        rank,
        recurrence.LEFT_OUT,
        is_accurate=is_accurate,
    )
    return table, is_accurate, rank


def _make_orthonormal_table(batch: Batch, d: int) -> tuple[ColumnTable, np.ndarray]:
    """Return d polynomials that are orthonormal on all rows, and each dataset's rank (B, 1)."""
    B, n = batch.y.shape
    Z, rank, y_means = allocate_table(B * (n + 1), d + 1, np.empty), np.empty((B, 1)), batch.y.mean(1)
    table_rows = Splits(np.tile(np.arange(-1, n, dtype=np.int32), (B, 1, 1)), Splits.whole(batch).train)
    _run_recurrence(
        batch, table_rows, np.arange(B), np.arange(Z.shape[1]).clip(max=d - 1), Z, rank, recurrence.BASIS
    )
    centered_y = batch.y - y_means[:, None]
    Z[:: n + 1], view_datasets(Z, n)[:, :, d] = 0, centered_y
    products = np.tile(np.eye(d + 1, d), (B, 1, 1))
    products[:, d] = (centered_y[:, None] @ view_datasets(Z, n))[:, 0, :d]
    return ColumnTable(Z, products, y_means), rank


def _downdate_folds(
    batch: Batch,
    splits: Splits,
    degrees: np.ndarray,
    predictions: np.ndarray,
    ranks: np.ndarray,
    is_solved: np.ndarray,
) -> None:
    """Downdate the fits with small test sets, and set `is_solved` (B, S) where the result is accurate."""
    last_columns = np.minimum(degrees, batch.n - 1)
    d, sizes = int(last_columns.max()) + 1, splits.test_sizes
    if not len(fits := np.flatnonzero((sizes > 1) & (sizes <= batch.n // _MIN_DOWNDATE_FOLDS + 1))):
        return
    columns, rank = batch.cached((_make_orthonormal_table, d), lambda: _make_orthonormal_table(batch, d))
    is_solved |= (
        fit_nested_models(columns, splits.arrays, fits, last_columns, np.zeros(1), predictions)
        < _MAX_INFLATION
    )
    np.copyto(ranks, rank, where=is_solved)


def _run_recurrence(
    batch: Batch,
    splits: Splits,
    fits: np.ndarray,
    degrees: np.ndarray,
    predictions: np.ndarray,
    ranks: np.ndarray,
    output_kind: int = recurrence.FITTED,
    new: np.ndarray | None = None,
    is_accurate: np.ndarray | None = None,
) -> np.ndarray:
    """Fill `predictions` (B, S, T, M) and `ranks` (B, S) for `fits`. Return the predictions at `new`."""
    (B, S, T), n, M = splits.test.shape, batch.n, len(degrees)
    new = np.empty((1, 0)) if new is None else np.ascontiguousarray(new)
    degrees = np.minimum(degrees, n - 1).astype(np.uint64)
    test, train = (rows.reshape(B * S, rows.shape[2]) for rows in splits.arrays)
    problem = recurrence.Problem(batch.X.reshape(B, n), batch.y, new, test, train, degrees, output_kind)
    workspace = recurrence.Workspace.allocate(
        n + new.shape[1], int(degrees.max()) + 1, n > _MAX_ROWS_PER_LANE
    )
    at_new = np.empty((B * S, new.shape[1], M))
    is_accurate = np.empty((0, 0), np.bool_) if is_accurate is None else is_accurate
    results = recurrence.Results(predictions.reshape(B * S, T, M), at_new, ranks.reshape(-1), is_accurate)
    recurrence.fit_degrees(problem, fits, workspace, results)
    return at_new.reshape(B, S, new.shape[1], M)
