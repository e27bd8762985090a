"""Splits as data: the rows that each fit trains on, and the rows that it predicts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simkit.core.batch import Batch
from simkit.exceptions import SettingError
from simkit.kernels.sampling import row_indices
from simkit.utils.chunking import iter_slices

_MAX_CHUNK_ELEMENTS = 2**21
_MAX_TRAINING_SETS_PER_BATCH = 2**20


@dataclass(frozen=True, eq=False)
class Splits:
    """S fits for each of B datasets. Row indices are C-contiguous int32, padded at the end with -1.

    `len(splits)` is S, and `splits[datasets, fits]` selects along the first two axes.

    Attributes
    ----------
    test : (B, S, T)
        The rows that each fit predicts, without repeats.
    train : (B, S, m) or None
        The rows that each fit trains on, which may repeat and may overlap `test`. None means the complement
        of `test`: folds, holdouts and, when T is 1, leave-one-out. Learners can then downdate.
    is_whole : bool
        Marks the single fit to all rows in order. It predicts all of them (T = n) or none (T = 0).
    """

    test: np.ndarray
    train: np.ndarray | None = None
    is_whole: bool = False

    @classmethod
    def whole(cls, batch: Batch, predict: bool = True) -> Splits:
        """Return one fit to all rows of each dataset, which also predicts them if `predict` is true."""
        rows = batch.make_row_indices().reshape(len(batch), 1, batch.n)
        return cls(rows if predict else np.empty((len(batch), 1, 0), np.int32), rows, is_whole=True)

    @classmethod
    def leave_one_out(cls, batch: Batch) -> Splits:
        """Return n fits for each dataset, of which fit i predicts row i."""
        return cls(batch.make_row_indices().reshape(len(batch), batch.n, 1))

    @classmethod
    def from_folds(cls, labels: np.ndarray, k: int) -> Splits:
        """Make cross-validation splits from fold labels.

        Parameters
        ----------
        labels : int, (B, n) or (B, repeats, n)
            Each row's fold, from 0 to k - 1. A row labeled -1 is in every training set.
        k : int
            The number of folds.

        Returns
        -------
        Splits
            With S = repeats * k.
        """
        flat_labels = np.ascontiguousarray(labels.reshape(-1, labels.shape[-1]), np.int32)
        fold_sizes = np.empty(k, np.int64)
        max_fold_size = row_indices.find_max_fold_size(flat_labels, fold_sizes)
        test = np.full((len(flat_labels), k, max_fold_size), -1, np.int32)
        row_indices.list_folds(flat_labels, fold_sizes, test)
        return cls(test.reshape(len(labels), len(flat_labels) // len(labels) * k, max_fold_size))

    @classmethod
    def from_masks(cls, train: np.ndarray, test: np.ndarray) -> Splits:
        """Make splits from the boolean masks `train` and `test`, each (B, S, n)."""
        test_rows, train_rows = (cls.from_folds(mask.astype(np.int32) - 1, 1).test for mask in (test, train))
        return cls(test_rows, train_rows)

    @classmethod
    def from_lists(cls, pairs: Sequence[Sequence[tuple[Any, Any]]], n: int) -> Splits:
        """Make splits from row indices, as a scikit-learn splitter yields them.

        Parameters
        ----------
        pairs : sequence of sequences of (train, test)
            One sequence for each dataset. Their lengths may differ.
        n : int
            The number of rows in each dataset.

        Returns
        -------
        Splits
        """
        all_pairs = [pair for dataset_pairs in pairs for pair in dataset_pairs]
        if any(len(train) == 0 for train, _ in all_pairs):
            raise SettingError("A split has no training rows.")
        all_rows = np.arange(n)

        def pad_rows(side: int) -> np.ndarray:
            width = max(len(pair[side]) for pair in all_pairs)
            rows = np.full((len(pairs), max(map(len, pairs)), width), -1, np.int32)
            for b, dataset_pairs in enumerate(pairs):
                for s, pair in enumerate(dataset_pairs):
                    rows[b, s, : len(pair[side])] = all_rows[pair[side]]
            return rows

        if all(np.array_equal(train, np.delete(all_rows, test)) for train, test in all_pairs):
            return cls(pad_rows(1))  # plain folds, which learners can downdate
        train_rows = pad_rows(0)
        train_rows[train_rows[..., 0] < 0, 0] = 0  # a padding fit predicts nothing, but needs a training row
        return cls(pad_rows(1), train_rows)

    def __len__(self) -> int:
        return self.test.shape[1]

    def __getitem__(self, index: tuple[slice | np.ndarray, slice | np.ndarray]) -> Splits:
        train = None if self.train is None else np.ascontiguousarray(self.train[index])
        return Splits(np.ascontiguousarray(self.test[index]), train, self.is_whole)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """`test` and `train` as kernel arguments, where a `train` of width 0 represents None."""
        train = np.empty((*self.test.shape[:2], 0), np.int32) if self.train is None else self.train
        return self.test, train

    @property
    def test_sizes(self) -> np.ndarray:
        """The number of test rows of each fit, (B, S)."""
        return row_indices.count_rows_per_split(self.test)

    def train_sizes(self, n: int) -> np.ndarray:
        """Count the training rows of each fit (B, S), for datasets of `n` rows."""
        return n - self.test_sizes if self.train is None else row_indices.count_rows_per_split(self.train)

    def train_rows(self, n: int) -> np.ndarray:
        """Return `train`, or the complement of `test` (B, S, n) if it is None. Call it on `chunks`."""
        if self.train is not None:
            return self.train
        train = np.full((*self.test.shape[:2], n), -1, np.int32)
        row_indices.list_complements(self.test, np.empty(n + 1, np.bool_), train)
        return train

    def rows_of(self, dataset: int, fit: int, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the test rows and the training rows of one fit, without padding."""
        test = self.test[dataset, fit]
        test = test[test >= 0]
        train = np.delete(np.arange(n), test) if self.train is None else self.train[dataset, fit]
        return test, train[train >= 0]

    def chunks(self, values_per_fit: int, budget: int = _MAX_CHUNK_ELEMENTS) -> Iterator[Splits]:
        """Divide the S fits into consecutive chunks, to bound memory.

        Parameters
        ----------
        values_per_fit : int
            The array elements that the caller allocates for one fit to one dataset.
        budget : int
            The most elements for one chunk, over all datasets. A chunk has at least one fit.

        Yields
        ------
        Splits
        """
        for fits in iter_slices(len(self), budget // max(1, values_per_fit * len(self.test))):
            yield self[:, fits]

    def flatten_fits(self) -> Splits:
        """Reshape to (B * S, 1, ...), for a batch in which each dataset is repeated S times."""
        fit_count = len(self.test) * len(self)
        train = None if self.train is None else self.train.reshape(fit_count, 1, -1)
        return Splits(self.test.reshape(fit_count, 1, self.test.shape[2]), train, self.is_whole)

    def iter_training_sets(
        self, batch: Batch, max_dataset_count: int = _MAX_TRAINING_SETS_PER_BATCH
    ) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], Batch]]:
        """Yield each fit's training rows as a dataset, in batches of training sets of equal size.

        Each batch has at most `max_dataset_count` datasets, and comes after its (dataset, fit) indices.
        """
        train, sizes = self.train_rows(batch.n), self.train_sizes(batch.n)
        if self.train is not None and batch.rows is None and row_indices.has_repeats(train):
            batch = replace(batch, rows=batch.make_row_indices(np.int64))
        for size in np.unique(sizes):
            fit_indices = np.argwhere(sizes == size)
            for chunk in iter_slices(len(fit_indices), max_dataset_count):
                datasets, fits = fit_indices[chunk].T
                rows = train[datasets, fits, :size]
                subsets = batch.subsets(datasets, rows)
                keys = row_indices.derive_subset_keys(subsets.keys, rows)
                yield (datasets, fits), replace(subsets, keys=keys)


def list_unit_rows(units: np.ndarray) -> list[np.ndarray]:
    """Convert unit indices (n,) to an array of rows (N, m) for each unit size m."""
    order = units.argsort(kind="stable")
    sizes = np.bincount(units)[units[order]]
    return [order[sizes == m].reshape(-1, m) for m in np.unique(sizes)]
