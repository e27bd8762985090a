"""Row lists: int32 arrays, right-padded with -1, of the row indices that a fit trains or predicts on."""

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel
from simkit.kernels.sampling.random_keys import mix_bits


@inline_kernel
def count_rows(rows: np.ndarray) -> int:
    """Return the number of rows in a row list, excluding its padding."""
    size = len(rows)
    while size and rows[size - 1] < 0:
        size -= 1
    return size


@inline_kernel
def count_training_rows(test: np.ndarray, train: np.ndarray, counts: np.ndarray) -> int:
    """Fill `counts` (n,) with each row's multiplicity in one training set, and return their sum.

    `test` and `train` are row lists. An empty `train` denotes the complement of `test`.
    """
    is_complement = len(train) == 0
    for i in range(len(counts)):
        counts[i] = is_complement
    row_list = test if is_complement else train
    size = count_rows(row_list)
    for t in range(size):
        counts[row_list[t]] += -1 if is_complement else 1
    return len(counts) - size if is_complement else size


@kernel
def _fill_row_counts(row_lists: np.ndarray, out: np.ndarray) -> None:
    for b in range(row_lists.shape[0]):
        for s in range(row_lists.shape[1]):
            size = 0
            for t in range(row_lists.shape[2]):
                size += row_lists[b, s, t] >= 0
            out[b, s] = size


def count_rows_per_split(row_lists: np.ndarray) -> np.ndarray:
    """Count the rows (B, S) in `row_lists` (B, S, T). NumPy is slow to reduce a short axis."""
    counts = np.empty(row_lists.shape[:2], np.int64)
    _fill_row_counts(row_lists, counts)
    return counts


@kernel
def count_copies(row_lists: np.ndarray, origins: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (B, S) with `sizes` (B, S) where a row list holds copies of a single row, and 0 elsewhere.

    `row_lists` is (B, S, T). Rows are copies if their `origins` (B, n) are equal.
    """
    for b in range(row_lists.shape[0]):
        for s in range(row_lists.shape[1]):
            has_one_origin = True
            for t in range(1, sizes[b, s]):
                has_one_origin &= origins[b, row_lists[b, s, t]] == origins[b, row_lists[b, s, 0]]
            out[b, s] = sizes[b, s] * has_one_origin


@kernel
def find_max_fold_size(labels: np.ndarray, sizes: np.ndarray) -> int:
    """Return the size of the largest fold in the fold `labels` (R, n). `sizes` (k,) is scratch."""
    max_size = 0
    for r in range(len(labels)):
        for fold in range(len(sizes)):
            sizes[fold] = 0
        for i in range(labels.shape[1]):
            if labels[r, i] >= 0:
                sizes[np.uint32(labels[r, i])] += 1
        for fold in range(len(sizes)):
            max_size = max(max_size, sizes[fold])
    return max_size


@kernel
def list_folds(labels: np.ndarray, sizes: np.ndarray, test: np.ndarray) -> None:
    """Write the sorted rows of each fold to `test` (R, k, T), which the caller fills with -1.

    `labels` (R, n) holds each row's fold, or a negative value for none. `sizes` (k,) is scratch.
    """
    for r in range(len(labels)):
        for fold in range(len(sizes)):
            sizes[fold] = 0
        for i in range(labels.shape[1]):
            fold = labels[r, i]
            if fold >= 0:
                test[r, fold, sizes[fold]] = i
                sizes[fold] += 1


@kernel
def list_complements(test: np.ndarray, is_test_row: np.ndarray, train: np.ndarray) -> None:
    """Write the rows that are not in `test` (B, S, T) to the start of `train` (B, S, n).

    `is_test_row` (n + 1,) is scratch. Its last element absorbs the writes for the padding index -1.
    """
    n = train.shape[2]
    for b in range(test.shape[0]):
        for s in range(test.shape[1]):
            for i in range(n):
                is_test_row[i] = False
            for t in range(test.shape[2]):
                is_test_row[test[b, s, t]] = True
            size = 0
            for i in range(n):
                if not is_test_row[i]:
                    train[b, s, size] = i
                    size += 1


def has_repeats(train: np.ndarray) -> bool:
    """Return whether any row list in `train` (B, S, m) contains a row more than once."""
    sorted_rows = np.sort(train, axis=2)
    return bool(((sorted_rows[..., 1:] == sorted_rows[..., :-1]) & (sorted_rows[..., 1:] >= 0)).any())


def derive_subset_keys(keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Derive a key for each subset from `keys` (B,) and its `rows` (B, m), independent of batch order."""
    weights = mix_bits.py_func(np.arange(1, rows.shape[1] + 1, dtype=np.uint64))
    return mix_bits.py_func(keys + rows.astype(np.uint64) @ weights + np.uint64(1))
