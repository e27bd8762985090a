"""Held-out losses summed by sampling unit or by fold, in fit order so that chunking has no effect."""

import numpy as np

from simkit.kernels.compiler import kernel
from simkit.kernels.scoring.loss_sums import compute_loss
from simkit.kernels.simd.vector import LANES, broadcast, load_masked, store_masked


@kernel
def accumulate_unit_losses(
    kind: int,
    y: np.ndarray,
    test: np.ndarray,
    predicted: np.ndarray,
    units: np.ndarray,
    sums: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Add each held-out loss to its unit's row of `sums` (B, n, M), and count it in `sizes` (B, n).

    `y` and `units` are (B, n), `test` is (B, S, T), and `predicted` is (B, S, T, M).
    """
    M = sums.shape[2]
    for b in range(test.shape[0]):
        for s in range(test.shape[1]):
            for t in range(test.shape[2]):
                if test[b, s, t] < 0:
                    break
                row = np.uint32(test[b, s, t])
                unit = units[b, row]
                sizes[b, np.uint32(unit)] += 1
                for m in range(0, M, LANES):
                    loss = compute_loss(kind, y[b, row], load_masked(predicted, (b, s, t, m), M - m))
                    store_masked(sums, (b, unit, m), M - m, load_masked(sums, (b, unit, m), M - m) + loss)


@kernel
def compute_unit_moments(
    losses: np.ndarray,
    test: np.ndarray,
    units: np.ndarray,
    weights: np.ndarray,
    scratch: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Fill `moments` (6, B, S, M) with each fit's sums over units of 1, w, w^2, L, L w and L^2.

    w is the sum of the `weights` (B, n) of a unit's test rows, and L the weighted sum of their `losses`
    (B, S, T, M). `scratch` (n, 2) must be zero on entry, and is zero on return.
    """
    for b in range(test.shape[0]):
        for s in range(test.shape[1]):
            size = test.shape[2]
            while size and test[b, s, size - 1] < 0:
                size -= 1
            for m in range(losses.shape[3]):
                for t in range(size):
                    unit, weight = units[b, test[b, s, t]], weights[b, test[b, s, t]]
                    scratch[unit, 0] += weight
                    scratch[unit, 1] += weight * losses[b, s, t, m]
                count = sizes = squared_sizes = total = cross_products = squares = 0.0
                for t in range(size):
                    unit = units[b, test[b, s, t]]
                    unit_size, loss = scratch[unit, 0], scratch[unit, 1]
                    scratch[unit, 0] = scratch[unit, 1] = 0
                    count += unit_size > 0
                    sizes += unit_size
                    squared_sizes += unit_size * unit_size
                    total += loss
                    cross_products += loss * unit_size
                    squares += loss * loss
                moments[0, b, s, m], moments[1, b, s, m], moments[2, b, s, m] = count, sizes, squared_sizes
                moments[3, b, s, m], moments[4, b, s, m], moments[5, b, s, m] = total, cross_products, squares


@kernel
def list_pairs(folds: np.ndarray, sizes: np.ndarray, pairs: np.ndarray, test: np.ndarray) -> None:
    """Fill `test` (B, S, T) with the rows of fold `pairs[s, 0]`, then those of fold `pairs[s, 1]`.

    `folds` (B, F, T) lists the rows of each fold, and `sizes` (B, F) counts them.
    """
    for b in range(test.shape[0]):
        for s in range(test.shape[1]):
            offset = 0
            for side in range(2):
                fold = pairs[s, side]
                for t in range(sizes[b, fold]):
                    test[b, s, np.uint64(offset + t)] = folds[b, fold, t]
                offset += sizes[b, fold]
            for t in range(offset, test.shape[2]):
                test[b, s, t] = -1


@kernel
def accumulate_pair_losses(
    kind: int,
    y: np.ndarray,
    test: np.ndarray,
    predicted: np.ndarray,
    sizes: np.ndarray,
    pairs: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Accumulate the losses of the fits of `list_pairs` in `sums` (B, F, M).

    A fit that holds out folds i and j adds its losses on i to row j, and those on j to row i. `sizes` is
    (B, F), `pairs` is (S, 2), and `predicted` is (B, S, T, M).
    """
    M = sums.shape[2]
    for b in range(test.shape[0]):
        for s in range(test.shape[1]):
            start = 0
            for side in range(2):
                stop, other_fold = start + sizes[b, pairs[s, side]], pairs[s, 1 - side]
                for m in range(0, M, LANES):
                    total = broadcast(0.0)
                    for t in range(start, stop):
                        total += compute_loss(
                            kind, y[b, test[b, s, t]], load_masked(predicted, (b, s, t, m), M - m)
                        )
                    store_masked(
                        sums, (b, other_fold, m), M - m, load_masked(sums, (b, other_fold, m), M - m) + total
                    )
                start = stop
