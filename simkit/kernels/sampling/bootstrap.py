"""Bootstrap resamples of sampling units. A unit is a row or a group of rows."""

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.sampling.random_keys import draw_integer

_UNROLLED_COPIES = 8  # copies of each row that `_list_copies` writes unconditionally


@inline_kernel
def draw_multiplicities(key: np.uint64, first_draw: int, unit_count: int, multiplicities: np.ndarray) -> None:
    """Draw `unit_count` units with replacement, and count each in `multiplicities[:unit_count]`.

    The draws are the elements of the stream of `key` from index `first_draw` on.
    """
    for unit in range(unit_count):
        multiplicities[unit] = 0
    for i in range(unit_count):
        multiplicities[np.uint64(draw_integer(key, first_draw + i, unit_count))] += 1


@kernel
def _count_copies(
    keys: np.ndarray,
    units: np.ndarray,
    unit_counts: np.ndarray,
    multiplicities: np.ndarray,
    copies: np.ndarray,
) -> tuple[int, int]:
    """Fill `copies` (B, R, n) with the multiplicity of each row in each resample.

    `units` (B, n) maps rows to range(unit_counts[b]), and `multiplicities` (n,) is scratch. Returns the
    maximum numbers of in-bag and out-of-bag rows over all resamples.
    """
    max_train_size, max_test_size = 0, 1
    for b in range(keys.shape[0]):
        for r in range(keys.shape[1]):
            draw_multiplicities(keys[b, r], 0, unit_counts[b], multiplicities)
            train_size, test_size = 0, 0
            for i in range(units.shape[1]):
                copy_count = multiplicities[np.uint32(units[b, i])]
                copies[b, r, i] = copy_count
                train_size += copy_count
                test_size += copy_count == 0
            max_train_size, max_test_size = max(max_train_size, train_size), max(max_test_size, test_size)
    return max_train_size, max_test_size


@kernel
def _list_copies(
    copies: np.ndarray, train_buffer: np.ndarray, test_buffer: np.ndarray, train: np.ndarray, test: np.ndarray
) -> None:
    """Convert `copies` (B, R, n) to the row lists `train` (B, R, m) and `test` (B, R, T).

    `train_buffer` (m + _UNROLLED_COPIES,) and `test_buffer` (n + 1,) are scratch. A branch on each count
    would be mispredicted, so each row is written unconditionally and the next row overwrites the excess.
    """
    for b in range(copies.shape[0]):
        for r in range(copies.shape[1]):
            train_size, test_size = 0, 0
            for i in range(copies.shape[2]):
                copy_count = copies[b, r, i]
                for offset in range(_UNROLLED_COPIES):
                    train_buffer[np.uint64(train_size) + np.uint64(offset)] = i
                if copy_count > _UNROLLED_COPIES:
                    for index in range(train_size, train_size + copy_count):
                        train_buffer[index] = i
                test_buffer[np.uint64(test_size)] = i
                train_size += copy_count
                test_size += copy_count == 0
            for index in range(train.shape[2]):
                train[b, r, index] = train_buffer[index] | -np.int32(index >= train_size)
            for index in range(test.shape[2]):
                test[b, r, index] = test_buffer[index] | -np.int32(index >= test_size)


def draw_resamples(keys: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draw one resample of `units` (B, n) for each of `keys` (B, R).

    Returns the sorted row lists of the out-of-bag rows (B, R, T) and the in-bag rows (B, R, m).
    """
    n = units.shape[1]
    copies = np.empty((*keys.shape, n), np.int32)
    train_size, test_size = _count_copies(keys, units, units.max(1) + 1, np.empty(n, np.int32), copies)
    train, test = np.empty((*keys.shape, train_size), np.int32), np.empty((*keys.shape, test_size), np.int32)
    _list_copies(
        copies, np.empty(train_size + _UNROLLED_COPIES, np.int32), np.empty(n + 1, np.int32), train, test
    )
    return test, train
