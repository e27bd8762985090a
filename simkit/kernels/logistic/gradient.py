"""The margins and the log-loss gradient of a linear classifier, with rows in SIMD lanes.

Row i of the design Z is (1, x_i), negated for class 0, so that its margin is z_i . beta and its loss is
log(1 + exp(-margin)). Z is (V, Q, LANES): V vectors of rows by Q columns, both zero-padded to a multiple of
TILE, of which q = 1 + p columns are used. Arrays indexed by row are flat, (V * LANES,), and arrays indexed
by column are padded to a multiple of LANES.

A small dataset would leave many lanes empty, so there each lane holds a separate fit. V is then the number
of rows, and beta is an array of vectors.
"""

from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel
from simkit.kernels.simd.functions import compute_class_probabilities, sum_vectors
from simkit.kernels.simd.vector import LANES, allocate_vectors, broadcast, load_vector, store_vector

TILE = 4


class RowWorkspace(NamedTuple):
    """The design of one dataset, and the per-row state of the current fit."""

    Z: np.ndarray  # (V, Q, LANES)
    counts: np.ndarray  # the row's multiplicity in the training set
    margins: np.ndarray  # Z beta
    residuals: np.ndarray  # count x P(incorrect class)
    weights: np.ndarray  # count x P(incorrect class) x P(correct class)
    partial_gradient: np.ndarray  # (columns, LANES): Z' residuals, before the sum across lanes

    @classmethod
    def allocate(cls, n: int, p: int) -> RowWorkspace:
        V, Q = round_up(n, TILE * LANES) // LANES, round_up(1 + p, TILE)
        counts, margins, residuals, weights = allocate_vectors(4, V).reshape(4, -1)
        return cls(
            allocate_vectors(V, Q), counts, margins, residuals, weights, allocate_vectors(round_up(Q, LANES))
        )


def round_up(size: int, multiple: int) -> int:
    """Round `size` up to a multiple of `multiple`."""
    return -(-size // multiple) * multiple


@inline_kernel
def set_design_row(Z: np.ndarray, i: int, x: np.ndarray, label: float, center: np.ndarray) -> None:
    """Fill row i of Z from x (p,) minus `center` (p,), and a `label` of 0 or 1."""
    sign = 2 * label - 1
    Z[i // LANES, 0, i % LANES] = sign
    for j in range(len(x)):
        Z[i // LANES, j + 1, i % LANES] = sign * (x[j] - center[j])


@inline_kernel
def set_training_rows(
    X: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    center: np.ndarray,
    rows: RowWorkspace,
    first: int,
    stride: int,
) -> int:
    """Pack the rows of X (n, p) with positive `counts` (n,) at indices `first`, `first + stride`, ...

    Returns the number of vectors used.
    """
    index = first
    for i in range(len(X)):
        set_design_row(rows.Z, index, X[i], y[i], center)
        rows.counts[index] = counts[i]
        index += stride * (counts[i] > 0)
    for i in range(index, len(rows.counts), stride):
        rows.counts[i] = 0.0
    return (index - stride) // LANES + 1


@inline_kernel
def compute_margins(Z: np.ndarray, beta: np.ndarray, q: int, out: np.ndarray) -> None:
    """Compute out = Z beta over the first q columns."""
    for v in range(0, len(Z), TILE):
        a = b = c = d = broadcast(0.0)
        for j in range(np.uint64(q)):
            a += beta[j] * load_vector(Z, (v, j, 0))
            b += beta[j] * load_vector(Z, (v + 1, j, 0))
            c += beta[j] * load_vector(Z, (v + 2, j, 0))
            d += beta[j] * load_vector(Z, (v + 3, j, 0))
        store_vector(out, (v * LANES,), a)
        store_vector(out, ((v + 1) * LANES,), b)
        store_vector(out, ((v + 2) * LANES,), c)
        store_vector(out, ((v + 3) * LANES,), d)


@inline_kernel
def update_residuals(rows: RowWorkspace, n: int) -> None:
    """Compute the first n residuals and weights from the margins, with small relative error."""
    for i in range(0, n, LANES):
        error_probability, correct_probability = compute_class_probabilities(load_vector(rows.margins, (i,)))
        residual = load_vector(rows.counts, (i,)) * error_probability
        store_vector(rows.residuals, (i,), residual)
        store_vector(rows.weights, (i,), residual * correct_probability)


@inline_kernel
def accumulate_negative_gradient(
    Z: np.ndarray, residuals: np.ndarray, q: int, partial_gradient: np.ndarray
) -> None:
    """Add Z' residuals, the negative gradient of the summed loss, to `partial_gradient` in each lane."""
    for v in range(0, len(Z), TILE):
        a, b = load_vector(residuals, (v * LANES,)), load_vector(residuals, ((v + 1) * LANES,))
        c, d = load_vector(residuals, ((v + 2) * LANES,)), load_vector(residuals, ((v + 3) * LANES,))
        for j in range(q):
            total = load_vector(partial_gradient, (j, 0))
            total = total + a * load_vector(Z, (v, j, 0)) + b * load_vector(Z, (v + 1, j, 0))
            total = total + c * load_vector(Z, (v + 2, j, 0)) + d * load_vector(Z, (v + 3, j, 0))
            store_vector(partial_gradient, (j, 0), total)


@inline_kernel
def reduce_gradient(partial_gradient: np.ndarray, out: np.ndarray) -> None:
    """Write the sums across the lanes of `partial_gradient` to `out`, and reset it to zero."""
    for j in range(0, len(partial_gradient), LANES):
        store_vector(
            out, (j,), sum_vectors(_load_tile(partial_gradient, j), _load_tile(partial_gradient, j + TILE))
        )
        for k in range(LANES):
            store_vector(partial_gradient, (j + k, 0), broadcast(0.0))


@inline_kernel
def _load_tile(partial_gradient: np.ndarray, j: int) -> tuple:
    """Load rows j to j + TILE of `partial_gradient`."""
    return (
        load_vector(partial_gradient, (j, 0)),
        load_vector(partial_gradient, (j + 1, 0)),
        load_vector(partial_gradient, (j + 2, 0)),
        load_vector(partial_gradient, (j + 3, 0)),
    )
