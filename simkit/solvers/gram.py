"""Reduce training sets to Gram matrices or their factors, in chunks of fits that stay in the CPU cache."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.linalg import gram
from simkit.kernels.linalg.single_matrix import get_padded_width
from simkit.kernels.simd.vector import allocate_aligned
from simkit.utils.chunking import iter_slices

_MAX_CHUNK_ELEMENTS = 2**17
_MIN_QR_BLOCK_ROWS = 1024


class GramFactors(NamedTuple):
    """For each of F fits, a matrix Z such that Z'Z is the centered Gram matrix of [X, y].

    Attributes
    ----------
    Z : (F, h, w)
        Only the first p + 1 columns are defined. Upper triangular if n > p + 1.
    means : (F, w)
        The column means of [X, y].
    heights : int64, (F,)
        The number of rows of Z in use.
    """

    Z: np.ndarray
    means: np.ndarray
    heights: np.ndarray


def iter_fit_chunks(fits: np.ndarray, elements_per_fit: int) -> Iterator[np.ndarray]:
    return (fits[chunk] for chunk in iter_slices(len(fits), _MAX_CHUNK_ELEMENTS // elements_per_fit))


def make_full_training_split(batch: Batch) -> Splits:
    """Express the fit to all rows as the complement of no rows, so that it shares the folds' Gram matrix."""
    return Splits(np.empty((len(batch), 1, 0), np.int32))


def get_row_lists(batch: Batch, splits: Splits) -> tuple[np.ndarray, np.ndarray]:
    """Return `splits.arrays`, with the fit to all rows expressed as a complement."""
    return (make_full_training_split(batch) if splits.is_whole else splits).arrays


def compute_training_grams(batch: Batch, splits: Splits, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centered Gram matrices (F, w, w) and means (F, w) of [X, y], for flat indices `fits`."""
    w = get_padded_width(batch.p + 2)
    data = gram.TrainingSets(batch.X, batch.y, *get_row_lists(batch, splits))
    cached_count = 0 if data.train.shape[2] else len(batch)
    full = batch.cached((gram.FullGrams, cached_count), lambda: gram.FullGrams.allocate(cached_count, w))
    grams, means = allocate_aligned(len(fits), w, w, allocate=np.empty), np.empty((len(fits), w))
    gram.compute_training_grams(data, fits, full, gram.GramWorkspace.allocate(batch.n, w), grams, means)
    return grams, means


def compute_qr_factors(batch: Batch, splits: Splits, fits: np.ndarray) -> GramFactors:
    """Return factors without forming a Gram matrix: the centered rows, reduced by QR if n > p + 1."""
    n, q, w = batch.n, batch.p + 1, get_padded_width(batch.p + 2)
    Z, means, heights = GramFactors(
        allocate_aligned(len(fits), n, w), np.empty((len(fits), w)), np.empty_like(fits)
    )
    data = gram.TrainingSets(batch.X, batch.y, *splits.arrays)
    gram.gather_centered_training_rows(data, fits, gram.GramWorkspace.allocate(n, w), Z, means, heights)
    if n <= q:
        return GramFactors(Z, means, heights)
    R = Z[:, :0, :q]
    for rows in iter_slices(n, max(_MIN_QR_BLOCK_ROWS, 4 * q)):
        R = np.linalg.qr(np.concatenate([R, Z[:, rows, :q]], axis=1), mode="r")
    triangles = allocate_aligned(len(fits), w, w)
    triangles[:, :q, :q] = R
    return GramFactors(triangles, means, np.minimum(heights, q))


def iter_training_factors(batch: Batch, splits: Splits) -> Iterator[tuple[np.ndarray, GramFactors]]:
    """Yield flat fit indices and their factors: by Cholesky if well conditioned, and otherwise by QR."""
    n, q, w = batch.n, batch.p + 1, get_padded_width(batch.p + 2)
    remaining = np.arange(len(batch) * len(splits))
    if n > q:
        is_ill_conditioned = np.empty(len(remaining), np.bool_)
        for fits in iter_fit_chunks(remaining, w * w):
            grams, means = compute_training_grams(batch, splits, fits)
            Z, flags = allocate_aligned(*grams.shape), is_ill_conditioned[fits[0] : fits[-1] + 1]
            gram.factor_grams(grams, q, Z, flags)
            if flags.any():
                fits, Z, means = fits[~flags], Z[~flags], means[~flags]
            yield fits, GramFactors(Z, means, np.full_like(fits, q))
        remaining = remaining[is_ill_conditioned]
    for fits in iter_fit_chunks(remaining, n * w):
        yield fits, compute_qr_factors(batch, splits, fits)
