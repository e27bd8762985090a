"""Fit a ridge path to all splits, and choose the algorithm for each fit.

1. Small test sets are downdated from the fit to all rows (leave_out.py).
2. Other fits, failed downdates and requests for coefficients or dof solve a Gram system (gram.py).
3. Penalties at which that system is ill-conditioned are refitted by SVD (svd.py).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simkit.core.batch import Batch
from simkit.core.learner import Fits, Request
from simkit.core.splits import Splits
from simkit.kernels.linalg.linear_predictor import predict_points, predict_rows
from simkit.solvers.gram import make_full_training_split
from simkit.solvers.ridge import svd
from simkit.solvers.ridge.gram import (
    Paths,
    convert_to_coefficients,
    find_flagged_rows,
    get_features,
    solve_paths,
)
from simkit.solvers.ridge.leave_out import predict_by_downdating, should_downdate


class _SolvedChunk(NamedTuple):
    """The solutions of F fits, of which R are ill-conditioned at some penalty and were refitted by SVD."""

    paths: Paths
    refit_indices: np.ndarray  # (R,), into `paths.fits`
    refit_coef: np.ndarray  # (R, 1 + p, M)

    def apply_refits(self, values: np.ndarray, refit_values: np.ndarray) -> None:
        """Overwrite `values` (F, any, M) with `refit_values` (R, any, M) at the ill-conditioned penalties."""
        is_ill_conditioned = self.paths.is_ill_conditioned[self.refit_indices, None]
        values[self.refit_indices] = np.where(is_ill_conditioned, refit_values, values[self.refit_indices])


def fit_ridge_path(batch: Batch, splits: Splits, request: Request, alphas: np.ndarray) -> Fits:
    """Fit ridge regression with an unpenalized intercept to every training set, at `alphas` (M,)."""
    if request.new is None:
        return _fit_splits(batch, splits, request, alphas)
    chunks = splits.chunks((1 + batch.p) * len(alphas))
    return Fits.join([_fit_splits(batch, chunk, request, alphas) for chunk in chunks], axis=1)


def _fit_splits(batch: Batch, splits: Splits, request: Request, alphas: np.ndarray) -> Fits:
    (B, S, T), M = splits.test.shape, len(alphas)
    held_out, is_downdated, unsolved_fits = _downdate_small_test_sets(batch, splits, alphas)
    coef = np.empty((B, S, 1 + batch.p, M)) if request.coef or request.new is not None else None
    dof = np.empty((B, S, 1, M)) if request.dof else None
    if coef is not None or dof is not None:
        unsolved_fits = np.arange(B * S)

    flat_held_out = held_out.reshape(B * S, T, M)
    for chunk in (
        _get_full_fits(batch, alphas)
        if splits.is_whole
        else _solve_fits(batch, splits, unsolved_fits, alphas)
    ):
        fits = chunk.paths.fits
        predictions = _predict_chunk(batch, splits, chunk)
        if is_downdated[fits].any():  # keep these, so that they are bitwise independent of `request`
            downdated = flat_held_out[fits]
            np.copyto(predictions, downdated, where=is_downdated[fits, None, None] & ~np.isnan(downdated))
        flat_held_out[fits] = predictions
        if coef is not None:
            chunk_coef = coef.reshape(B * S, -1, M)[fits[0] : fits[-1] + 1]  # all fits are solved, in order
            convert_to_coefficients(batch, fits // S, chunk.paths.weights, chunk_coef)
            if len(chunk.refit_indices):
                chunk.apply_refits(chunk_coef, chunk.refit_coef)
        if dof is not None:
            dof.reshape(B * S, M)[fits] = chunk.paths.dof

    at_new = None if coef is None or request.new is None else predict_points(coef, request.new)
    return Fits(held_out, at_new, coef if request.coef else None, dof, dof)


def _downdate_small_test_sets(
    batch: Batch, splits: Splits, alphas: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return predictions (B, S, T, M), a mask (B * S,) of downdated fits, and the unsolved fits."""
    sizes, shape = splits.test_sizes, (*splits.test.shape, len(alphas))
    # The kernels do not write the padding of a short test set.
    held_out = np.zeros(shape) if (sizes < shape[2]).any() else np.empty(shape)
    is_downdated = should_downdate(batch, alphas, sizes) & (splits.train is None)
    is_unsolved = ~is_downdated & (sizes > 0)
    if is_downdated.any():
        full_paths = [chunk.paths for chunk in _get_full_fits(batch, alphas)]
        if predict_by_downdating(batch, alphas, full_paths, splits.test, sizes * is_downdated, held_out):
            is_unsolved |= is_downdated & np.isnan(held_out[:, :, 0].min(2))
    return held_out, is_downdated.ravel(), np.flatnonzero(is_unsolved)


def _get_full_fits(batch: Batch, alphas: np.ndarray) -> list[_SolvedChunk]:
    """Return the cached fits to all rows."""
    return batch.cached(
        (_get_full_fits, alphas.tobytes()),
        lambda: list(_solve_fits(batch, make_full_training_split(batch), np.arange(len(batch)), alphas)),
    )


def _solve_fits(batch: Batch, splits: Splits, fits: np.ndarray, alphas: np.ndarray) -> Iterator[_SolvedChunk]:
    for paths in solve_paths(batch, splits, fits, alphas):
        refit_indices, refit_coef = find_flagged_rows(paths.is_ill_conditioned), np.empty(0)
        if len(refit_indices):
            refit_coef, refit_dof = svd.refit_paths(batch, splits, paths.fits[refit_indices], alphas)
            paths.dof[paths.is_ill_conditioned] = refit_dof[paths.is_ill_conditioned[refit_indices]]
        yield _SolvedChunk(paths, refit_indices, refit_coef)


def _predict_chunk(batch: Batch, splits: Splits, chunk: _SolvedChunk) -> np.ndarray:
    """Return the predictions (F, T, M) of `chunk` at its test rows."""
    predictions = _predict_test_rows(chunk.paths.weights, get_features(batch), splits, chunk.paths.fits)
    if len(chunk.refit_indices):
        refitted = chunk.paths.fits[chunk.refit_indices]
        chunk.apply_refits(predictions, _predict_test_rows(chunk.refit_coef, batch.X, splits, refitted))
    return predictions


def _predict_test_rows(weights: np.ndarray, X: np.ndarray, splits: Splits, fits: np.ndarray) -> np.ndarray:
    """Return predictions (F, T, M) for the flat indices `fits`, by stacking all datasets of X into one."""
    datasets, split_indices = np.divmod(fits, len(splits))
    rows = splits.test[datasets, split_indices] + (X.shape[1] * datasets[:, None]).astype(np.int32)
    return predict_rows(weights[None], X.reshape(1, -1, X.shape[2]), rows[None])[0]
