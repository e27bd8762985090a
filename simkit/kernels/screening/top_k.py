"""Select the columns with the highest scores, and copy them."""

import numpy as np

from simkit.kernels.compiler import kernel

_INT64_MAX = 2**63 - 1
_MAX_SCAN_COUNT = 6  # up to this many columns, one scan for each is faster than sorting
_MAX_FULL_SORT_COLUMNS = 64  # above this p, partitioning before sorting is faster


@kernel
def _make_sort_keys(bits: np.ndarray, mask: int) -> None:
    """Convert the `bits` (F, p) of float scores, in place, to integers in the reverse order.

    The score is rounded so that the bits in `mask` can hold the column index, which also breaks ties.
    """
    for f in range(len(bits)):
        for j in range(bits.shape[1]):
            magnitude = ((bits[f, j] & _INT64_MAX) + (mask >> 1)) & ~mask
            bits[f, j] = (magnitude if bits[f, j] < 0 else -magnitude) + j


@kernel
def _select_smallest_keys(keys: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (F, count) with the smallest `keys` (F, p), by one branch-free scan for each."""
    for f in range(len(keys)):
        previous = -_INT64_MAX
        for rank in range(out.shape[1]):
            smallest = _INT64_MAX
            for j in range(keys.shape[1]):
                smallest = min(smallest, keys[f, j] if keys[f, j] > previous else _INT64_MAX)
            out[f, rank] = previous = smallest


def select_top_columns(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest `scores` (..., p), highest first. Overwrites `scores`.

    Scores are rounded to 36 bits, or fewer above 65,536 columns. A tie selects the earlier column.
    """
    p = scores.shape[-1]
    keys, mask = scores.view(np.int64), 2 ** max(16, p.bit_length()) - 1
    _make_sort_keys(keys.reshape(-1, p), mask)
    if count <= _MAX_SCAN_COUNT:
        smallest = np.empty((*keys.shape[:-1], count), np.int64)
        _select_smallest_keys(keys.reshape(-1, p), smallest.reshape(-1, count))
        return smallest & mask
    if p > max(_MAX_FULL_SORT_COLUMNS, 2 * count):
        keys.partition(count - 1)
        keys = keys[..., :count]
    return np.sort(keys)[..., :count] & mask


@kernel
def _copy_columns(X: np.ndarray, datasets: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for g in range(len(out)):
        b = datasets[g] % len(X)
        for i in range(X.shape[1]):
            for j in range(columns.shape[1]):
                out[g, i, j] = X[b, i, columns[g, j]]


def take_columns(X: np.ndarray, datasets: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Copy `columns` (G, keep) of `datasets` (G,) from X (B or 1, n, p) to a new array (G, n, keep)."""
    out = np.empty((len(datasets), X.shape[1], columns.shape[1]))
    _copy_columns(X, np.ascontiguousarray(datasets), columns.astype(np.uint32), out)
    return out
