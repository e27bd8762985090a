"""Penalized polynomial fits of several degrees: ridge regression on Legendre polynomials."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from simkit.core.batch import Batch
from simkit.core.learner import Fits, Request
from simkit.core.splits import Splits
from simkit.kernels.linalg.batched import allocate_table, view_datasets
from simkit.kernels.polynomial.nested_models import ColumnTable, fit_nested_models
from simkit.solvers.ridge.path import fit_ridge_path
from simkit.utils.chunking import iter_slices

_MAX_INFLATION = 1e5
_MAX_CHUNK_ELEMENTS = 2**20


class _Problem(NamedTuple):
    """Fits that share one `interval` (2, B, 1) within each dataset, and therefore their features."""

    batch: Batch
    splits: Splits
    request: Request
    degrees: np.ndarray
    alphas: np.ndarray
    interval: np.ndarray

    def select_datasets(self, datasets: np.ndarray, splits: Splits, interval: np.ndarray) -> _Problem:
        new = self.request.new
        request = self.request if new is None or len(new) == 1 else replace(self.request, new=new[datasets])
        return self._replace(batch=self.batch[datasets], splits=splits, request=request, interval=interval)


def fit_penalized(
    batch: Batch, splits: Splits, request: Request, degrees: np.ndarray, alphas: np.ndarray
) -> Fits:
    """Fit every pair of positive `degrees` and `alphas`, where alpha varies fastest.

    A fit whose training rows have a different interval from its dataset is solved as a dataset of its own.
    """
    x = batch.X[:, :, 0]
    dataset_intervals = _compute_interval(x.min(1, keepdims=True), x.max(1, keepdims=True))
    fit_intervals = np.broadcast_to(dataset_intervals, (2, len(batch), len(splits)))
    if (abs(x) > 1).any() and not splits.is_whole:
        fit_intervals = _compute_interval(*_compute_training_range(batch, splits))
    has_dataset_interval = (fit_intervals == dataset_intervals).all(0)
    problem = _Problem(batch, splits, request, degrees, alphas, dataset_intervals)
    fits = _fit_with_fallback(problem, has_dataset_interval)

    remaining = np.argwhere(~has_dataset_interval)
    point_count = batch.n + (0 if request.new is None else request.new.shape[1])
    for chunk in iter_slices(len(remaining), _MAX_CHUNK_ELEMENTS // (point_count * degrees.sum())):
        b, s = remaining[chunk].T
        chunk_splits = splits[b[:, None], s[:, None]]
        chunk_splits = Splits(chunk_splits.test, chunk_splits.train_rows(batch.n))
        subproblem = problem.select_datasets(b, chunk_splits, fit_intervals[:, b, s, None])
        for name, array in _fit_with_fallback(subproblem, np.ones((len(b), 1), bool)).items():
            getattr(fits, name)[b, s] = array[:, 0]
    return fits


def _fit_with_fallback(problem: _Problem, is_selected: np.ndarray) -> Fits:
    """Compute the fits in `is_selected` (B, S) by Cholesky, and redo the inaccurate ones by ridge."""
    fits, is_accurate = _fit_by_cholesky(problem, is_selected)
    needs_refit = is_selected & ~is_accurate
    datasets = np.flatnonzero(needs_refit.any(1))
    if len(datasets):
        subproblem = problem.select_datasets(
            datasets, problem.splits[datasets, :], problem.interval[:, datasets]
        )
        for name, array in _fit_by_ridge(subproblem).items():
            getattr(fits, name)[needs_refit] = array[needs_refit[datasets]]
    return fits


def _evaluate_legendre(X: np.ndarray, interval: np.ndarray, degree: int) -> np.ndarray:
    """Evaluate the Legendre polynomials of `interval` at X (B or 1, n, 1), as (B, n, degree + 1)."""
    return legvander((X[:, :, 0] - interval[0]) / interval[1], degree)


def _fit_by_cholesky(problem: _Problem, is_selected: np.ndarray) -> tuple[Fits, np.ndarray]:
    """Fit all degrees from one factorization, where `is_selected`.

    Also return a mask of the accurate fits.
    """
    batch, splits, request, degrees, alphas, interval = problem
    (B, S, T), n, d, M = splits.test.shape, batch.n, int(degrees.max()) + 1, degrees.size * alphas.size

    def make_table(X: np.ndarray) -> ColumnTable:
        table, y_means = allocate_table(B * (X.shape[1] + 1), d + 1), batch.y.mean(1)
        Z = view_datasets(table, X.shape[1])
        Z[:, :, :d], Z[:, :n, d] = _evaluate_legendre(X, interval, d - 1), batch.y - y_means[:, None]
        return ColumnTable(table, (Z[:, :n].mT @ Z[:, :n])[:, : d + 1, :d].copy(), y_means)

    held_out, dof = np.empty((B, S, T, M)), np.empty((B, S, 1, M)) if request.dof else None
    path, at_new = (np.flatnonzero(is_selected), degrees, alphas), None
    columns = batch.cached(("Legendre", d), lambda: make_table(batch.X))
    inflation = fit_nested_models(columns, splits.arrays, *path, held_out, dof)
    if request.new is not None:  # the new points follow the dataset's rows in a longer table
        N = request.new.shape[1]
        columns = make_table(np.concatenate([batch.X, np.broadcast_to(request.new, (B, N, 1))], axis=1))
        points, at_new = np.tile(np.arange(n, n + N, dtype=np.int32), (B, S, 1)), np.empty((B, S, N, M))
        fit_nested_models(columns, splits.arrays, *path, at_new, prediction_rows=points)
    return Fits(held_out, at_new, None, dof, None if dof is None else dof.copy()), inflation < _MAX_INFLATION


def _fit_by_ridge(problem: _Problem) -> Fits:
    """Fit each degree with the ridge solver, which is stable for ill-conditioned features."""
    batch, splits, request, degrees, alphas, interval = problem
    X, degree_fits = _evaluate_legendre(batch.X, interval, degrees.max()), []
    points = None if request.new is None else _evaluate_legendre(request.new, interval, degrees.max())
    for d in degrees:
        new = None if points is None else points[:, :, 1 : d + 1].copy()
        features = replace(batch, X=X[:, :, 1 : d + 1].copy(), schema=None)
        degree_fits.append(fit_ridge_path(features, splits, replace(request, new=new, coef=False), alphas))
    return Fits.join(degree_fits, axis=3)


def _compute_interval(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Stack the midpoint and half-width of [low, high], or of [-1, 1] if that contains it."""
    is_standard = (low >= -1) & (high <= 1)
    return np.stack(
        [
            np.where(is_standard, 0, (low + high) / 2),
            np.where(is_standard | (low == high), 1, (high - low) / 2),
        ]
    )


def _compute_training_range(batch: Batch, splits: Splits) -> tuple[np.ndarray, np.ndarray]:
    """Return each fit's minimum and maximum training input, (B, S), without listing complements."""
    x, datasets = batch.X[:, :, 0], np.arange(len(batch))[:, None, None]
    if splits.train is not None:
        values = x[datasets, np.where(splits.train < 0, splits.train[:, :, :1], splits.train)]
        return values.min(2), values.max(2)
    # The smallest training input is the first sorted input that differs from the sorted test inputs.
    extremes = []
    for signed, sign in (x, 1), (-x, -1):
        ordered = np.sort(signed, axis=1)
        test_values = np.where(splits.test < 0, np.inf, signed[datasets, splits.test])
        test_values = np.sort(test_values, axis=2)[:, :, : batch.n]
        removed_count = np.logical_and.accumulate(
            test_values == ordered[:, None, : test_values.shape[2]], axis=2
        ).sum(2)
        extremes.append(sign * np.take_along_axis(ordered, removed_count, axis=1))
    return extremes[0], extremes[1]
