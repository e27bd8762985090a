"""Gaussian naive Bayes and linear discriminant analysis, as scikit-learn defines them."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.discriminant.class_moments import (
    ClassMoments,
    WithinClassScatter,
    compute_log_likelihoods,
    compute_scatter,
)
from simkit.kernels.linalg.gram import BLOCK_ROWS, TrainingSets
from simkit.kernels.linalg.single_matrix import get_padded_width
from simkit.kernels.simd.vector import allocate_aligned
from simkit.utils.chunking import iter_slices

_MAX_CHUNK_ELEMENTS = 2**17
# scikit-learn drops a direction whose eigenvalue is below 1e-8. Between each pair of bounds, that decision or
# the accuracy of the result is uncertain. The second pair is relative to the largest eigenvalue.
_MAX_NULL_WITHIN_EIGENVALUE, _MIN_WITHIN_EIGENVALUE = 1e-12, 1e-6
_MAX_NULL_BETWEEN_EIGENVALUE, _MIN_BETWEEN_EIGENVALUE = 1e-14, 2e-8


def predict_naive_bayes(batch: Batch, splits: Splits, smoothing: float, new: np.ndarray | None) -> np.ndarray:
    """Return the joint log-likelihoods (B, S, T, K) at `new` (B or 1, T, p), or else at the test rows."""
    data = TrainingSets(batch.X, batch.y, *splits.arrays)
    points, queries = (batch.X, splits.test) if new is None else (new, np.empty((0, 0, 0), np.int32))
    out = np.empty(
        (len(batch), len(splits), queries.shape[2] if new is None else new.shape[1], batch.n_classes)
    )
    if out.size:
        compute_log_likelihoods(
            data, smoothing, points, queries, ClassMoments.allocate(data, batch.n_classes), out
        )
    return out


def solve_discriminant(batch: Batch, splits: Splits) -> np.ndarray:
    """Return each class's linear discriminant (B, S, 1 + p, K), or NaN for a fit that is uncertain."""
    p, K, width = batch.p, batch.n_classes, get_padded_width(batch.p + 1)
    data, fits = TrainingSets(batch.X, batch.y, *splits.arrays), np.arange(len(batch) * len(splits))
    workspace = (
        ClassMoments.allocate(data, K),
        allocate_aligned(BLOCK_ROWS, width),
        allocate_aligned(width, width),
    )
    coef = np.empty((len(fits), 1 + p, K))
    for chunk in iter_slices(len(fits), _MAX_CHUNK_ELEMENTS // max(width, K) ** 2):
        scatter = WithinClassScatter.allocate(len(fits[chunk]), p, K)
        compute_scatter(data, fits[chunk], *workspace, scatter)
        with np.errstate(all="ignore"):
            _fill_coefficients(scatter, coef[chunk])
    return coef.reshape(len(batch), len(splits), 1 + p, K)


def _compute_whiteners(scatter: WithinClassScatter) -> np.ndarray:
    """Return A (F, p, p), where A'A is the pseudo-inverse of the correlation matrix, or NaN if uncertain."""
    p = scatter.scales.shape[1]
    whiteners = scatter.whiteners[:, :p, :p]
    # The trace of the inverse is an upper bound on its largest eigenvalue.
    is_regular = np.einsum("fij,fij->f", whiteners, whiteners) < 1 / _MIN_WITHIN_EIGENVALUE
    if len(singular := np.flatnonzero(~is_regular & np.isfinite(scatter.scales).all(1))):
        values, vectors = np.linalg.eigh(scatter.correlations[singular, :p, :p], UPLO="U")
        weights = np.where(values < _MAX_NULL_WITHIN_EIGENVALUE, 0, np.nan)
        weights = np.where(values > _MIN_WITHIN_EIGENVALUE, 1 / np.sqrt(values), weights)
        whiteners[singular] = weights[:, :, None] * vectors.mT
    return whiteners


def _fill_coefficients(scatter: WithinClassScatter, coef: np.ndarray) -> None:
    """Fill `coef` (F, 1 + p, K). A logit is x'd - d'd / 2 + log(prior), for whitened x and class mean d."""
    priors, means, scales = scatter[:3]
    whiteners, center = _compute_whiteners(scatter), priors[:, None] @ means
    offsets = whiteners @ ((means - center) * scales[:, None]).mT
    coef[:, 1:] = whiteners.mT @ offsets * scales[:, :, None]
    coef[:, 0] = (
        np.log(priors) - np.einsum("fjk,fjk->fk", offsets, offsets) / 2 - (center @ coef[:, 1:])[:, 0]
    )
    is_uncertain = ((priors > 0).sum(1) < 2) | ~scales.any(
        1
    )  # scikit-learn's result is an error or arbitrary
    if priors.shape[1] > 2:
        weighted = np.nan_to_num(offsets) * np.sqrt(priors)[:, None]
        values = np.linalg.eigvalsh(weighted.mT @ weighted)
        values /= values[:, -1:]
        is_uncertain |= ((values > _MAX_NULL_BETWEEN_EIGENVALUE) & (values < _MIN_BETWEEN_EIGENVALUE)).any(1)
    coef[is_uncertain] = np.nan
