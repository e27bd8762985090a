"""Factor the folds of a tall, ill-conditioned dataset by reading only their test rows.

In the orthonormal basis Q of the full dataset, the Gram matrix of a training set is I minus that of its test
rows. It is well conditioned however dependent the columns are, so forming it loses no accuracy.
"""

from collections.abc import Iterator

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.solvers.gram import GramFactors, compute_qr_factors, make_full_training_split
from simkit.utils.chunking import iter_slices

_MIN_TALL_ROWS, _BLOCK_ROWS = 2000, 4096
_MAX_CONDITION_NUMBER, _MIN_EIGENVALUE = 1e4, 0.1


def get_full_factor(batch: Batch, dataset: int) -> GramFactors:
    """Return the cached QR factor of all rows of `dataset`."""
    splits, fits = make_full_training_split(batch), np.array([dataset])
    return batch.cached(("full factor", dataset), lambda: compute_qr_factors(batch, splits, fits))


def get_mean_offset(batch: Batch, dataset: int) -> np.ndarray:
    """Return the mean of [X, y] minus its first row, which keeps the digits that a large mean would lose."""

    def compute_offset() -> np.ndarray:
        return (
            np.sum([block.sum(0) for block in _iter_row_blocks(batch, dataset, np.arange(batch.n))], 0)
            / batch.n
        )

    return batch.cached(("offset", dataset), compute_offset)


def compute_stable_factors(batch: Batch, splits: Splits, fits: np.ndarray) -> GramFactors:
    """Return factors as accurate as those of `compute_qr_factors`, but not always triangular."""
    if batch.n < max(_MIN_TALL_ROWS, 8 * batch.p) or (splits.train is not None and not splits.is_whole):
        return compute_qr_factors(batch, splits, fits)
    fit_factors = []
    for fit in fits:
        dataset, s = divmod(fit, len(splits))
        test = splits.test[dataset, s, : 0 if splits.is_whole else None]
        fit_factors.append(
            _downdate_factor(batch, dataset, test[test >= 0]) or compute_qr_factors(batch, splits, fit[None])
        )
    return GramFactors(*map(np.concatenate, zip(*fit_factors, strict=True)))


def _iter_row_blocks(batch: Batch, dataset: int, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `rows` of [X, y] minus the first row of the dataset, in blocks."""
    X, y = batch.X[dataset], batch.y[dataset]
    for chunk in iter_slices(len(rows), _BLOCK_ROWS):
        block_rows = rows[chunk]
        block = np.column_stack([X.take(block_rows, axis=0), y[block_rows]])
        block -= np.append(X[0], y[0])
        yield block


def _compute_basis_maps(batch: Batch, dataset: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the maps from centered rows of [X, y] to Q and back, or None if they are ill-conditioned."""
    full, q = get_full_factor(batch, dataset), batch.p + 1
    norms = np.linalg.norm(full.Z[0, :q, :q], axis=0)
    scales = np.where(norms > 0, norms, 1)
    _, values, axes = np.linalg.svd(full.Z[0, :q, :q] / scales)
    rank = int(np.count_nonzero(values > values[0] * batch.n * np.finfo(float).eps))
    values, axes = values[:rank, None], axes[:rank]
    if not rank or values[0] > _MAX_CONDITION_NUMBER * values[-1]:
        return None
    return (axes / values / scales).T, values * axes * norms


def _downdate_factor(batch: Batch, dataset: int, test: np.ndarray) -> GramFactors | None:
    """Return the factor of the dataset without the rows `test`, or None if the downdate is inaccurate."""
    full = get_full_factor(batch, dataset)
    if not len(test):
        return full
    if (maps := batch.cached(("basis", dataset), lambda: _compute_basis_maps(batch, dataset))) is None:
        return None
    to_basis, from_basis = maps
    (q, rank), size = to_basis.shape, batch.n - len(test)
    gram, total = np.eye(rank), np.zeros(q)
    for block in _iter_row_blocks(batch, dataset, test):
        block -= get_mean_offset(batch, dataset)
        Q = block @ to_basis
        gram -= Q.T @ Q
        total += block.sum(0)
    gram -= np.outer(total @ to_basis, total @ to_basis) / size
    if not np.linalg.eigvalsh(gram)[0] > _MIN_EIGENVALUE:
        return None
    Z, means = np.zeros_like(full.Z), full.means.copy()
    Z[0, :rank, :q] = np.linalg.cholesky(gram).T @ from_basis
    means[0, :q] -= total / size
    return GramFactors(Z, means, full.heights)
