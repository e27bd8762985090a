"""Estimators that average the loss over rows that the model was not trained on."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import field
from numbers import Integral

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.estimators.base import MAX_REPEATS, Estimate, Estimator, Problem
from simkit.estimators.sampling_units import draw_unit_ranks, get_cluster_indices
from simkit.exceptions import SettingError
from simkit.kernels.sampling.random_keys import derive_keys
from simkit.utils.chunking import iter_slices
from simkit.utils.validation import validate_choice

MAX_PAIR_COUNT = 10**8
_MAX_CHUNK_ROWS = 2**21


@component
class Resampling(Estimator):
    """Base class of estimators that average the loss over test rows. A subclass implements `splits`.

    Parameters
    ----------
    ignore_groups : bool
        Split by row even if the data have groups. This leaks information, and is intended for studies.
    """

    ignore_groups: bool = field(default=False, kw_only=True)

    supports_sample_weight = True

    @abstractmethod
    def splits(self, batch: Batch) -> Iterator[Splits]:
        """Yield the splits of each dataset in `batch`, in chunks of bounded size."""

    def splits_for(self, problem: Problem) -> Iterator[Splits]:
        """Yield the splits for `problem`. Override this if they depend on the loss."""
        return self.splits(problem.batch)

    def estimate(self, problem: Problem) -> Estimate:
        return problem.score(self.splits_for(problem))

    def check(self, problem: Problem) -> None:
        problem.check_training(next(self.splits_for(problem)), self)

    def units(self, batch: Batch) -> np.ndarray | None:
        """Return an index (B, n) that is equal for rows that a split must not separate, or None."""
        return get_cluster_indices(batch, self.ignore_groups)

    def keys(self, batch: Batch, repeats: int) -> Iterator[np.ndarray]:
        """Yield a random key for each dataset and repeat, in chunks (B, R). They depend on `repr(self)`."""
        for chunk in iter_slices(repeats, _MAX_CHUNK_ROWS // (len(batch) * batch.n)):
            yield derive_keys(batch.keys, repr(self), range(repeats)[chunk])

    def require_units(self, batch: Batch, least: int, advice: str) -> None:
        """Raise SettingError, ending in `advice`, if a dataset has fewer than `least` rows or groups."""
        units = self.units(batch)
        if units is None and batch.n < least:
            raise SettingError(f"{self} needs at least {least} rows, got n={batch.n}. {advice}".strip())
        if units is not None and (unit_count := units.max(1).min() + 1) < least:
            noun = "distinct rows" if batch.groups is None or self.ignore_groups else "groups"
            raise SettingError(f"{self} needs at least {least} {noun}, got {unit_count}. {advice}".strip())


@component
class KFold(Resampling):
    """k-fold cross-validation: the mean loss over all rows, each predicted without its own fold.

    Parameters
    ----------
    k : int
        The number of folds.
    repeats : int
        The number of independent partitions into folds.
    shuffle : bool
        If False, the folds equal scikit-learn's.
    stratify : bool
        Preserve the class proportions in each fold.
    ignore_groups : bool
        As in `Resampling`.

    Examples
    --------
    >>> KFold(5, repeats=3)
    KFold(k=5, repeats=3)
    """

    k: int = 10
    repeats: int = 1
    shuffle: bool = True
    stratify: bool = False

    def __post_init__(self) -> None:
        self._validate_number("k", 2, integer=True)
        self._validate_number("repeats", 1, MAX_REPEATS, integer=True)
        validate_choice("value for shuffle", self.shuffle, [True, False])
        validate_choice("value for stratify", self.stratify, [True, False])
        if self.repeats > 1 and not self.shuffle:
            raise SettingError(f"{self} would repeat the same folds. Use shuffle=True or repeats=1.")

    def splits(self, batch: Batch) -> Iterator[Splits]:
        return (Splits.from_folds(fold_labels, self.k) for fold_labels in self.iter_fold_labels(batch))

    def iter_fold_labels(self, batch: Batch) -> Iterator[np.ndarray]:
        """Yield the fold index of each row, in chunks (B, R, n) of R repeats."""
        self.require_units(batch, self.k, "Lower k or use LeaveOneOut().")
        if self.stratify and not batch.n_classes:
            raise SettingError(f"{self} needs class labels, but this is regression. Drop stratify=True.")
        if not self.shuffle:
            yield self._assign_unshuffled_folds(batch)[:, None]
            return
        fold_by_rank = np.arange(batch.n, dtype=np.int32) % self.k
        for keys in self.keys(batch, self.repeats):
            yield fold_by_rank.take(draw_unit_ranks(batch, keys, self.units(batch), self.stratify))

    def _assign_unshuffled_folds(self, batch: Batch) -> np.ndarray:
        """Return the fold index of each row, (B, n), as the equivalent scikit-learn splitter assigns it."""
        units = self.units(batch)
        if units is None and not self.stratify:
            fold_sizes = batch.n // self.k + (np.arange(self.k) < batch.n % self.k)
            return np.tile(np.arange(self.k).repeat(fold_sizes), (len(batch), 1))
        from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold

        if units is None:
            splitter = StratifiedKFold(self.k)
        else:
            splitter = StratifiedGroupKFold(self.k) if self.stratify else GroupKFold(self.k)
        fold_labels = np.empty(batch.y.shape, np.int32)
        for b, y in enumerate(batch.y):
            try:
                for fold, (_, test) in enumerate(splitter.split(y, y, None if units is None else units[b])):
                    fold_labels[b, test] = fold
            except ValueError as error:
                raise SettingError(f"{self}: {error} Lower k, or use shuffle=True.") from error
        return fold_labels


def count_holdout_rows(size: float, n: int) -> int:
    """Convert the `size` of a holdout, a row count or a fraction of `n`, to a row count."""
    # Without rounding, 0.07 * 100 = 7.000000000000001 would give 8 rows.
    return size if isinstance(size, int) else math.ceil(round(size * n, 9))


@component
class Holdout(Resampling):
    """The mean loss on one random validation set. It is unbiased for the model trained without that set.

    Parameters
    ----------
    size : float or int
        A fraction of the rows (rounded up), or a row count. With groups, entire groups are held out until
        they contain that many rows.
    ignore_groups : bool
        As in `Resampling`.

    Examples
    --------
    >>> Holdout(0.25)
    Holdout(size=0.25)
    """

    size: float = 0.2

    def __post_init__(self) -> None:
        is_integer = isinstance(self.size, Integral)  # 1 is one row, but 1.0 is all rows.
        self._validate_number("size", 0, strict=True)
        if is_integer or self.size > 1:
            self._validate_number("size", 1, integer=True)

    def splits(self, batch: Batch) -> Iterator[Splits]:
        return self._draw_holdouts(batch, 1)

    def _draw_holdouts(self, batch: Batch, repeats: int) -> Iterator[Splits]:
        test_size = count_holdout_rows(self.size, batch.n)
        if test_size >= batch.n:
            raise SettingError(
                f"{self} holds out {test_size} of n={batch.n} rows, which leaves no training rows. "
                "Lower size."
            )
        self.require_units(batch, 2, "")
        units = self.units(batch)
        for keys in self.keys(batch, repeats):
            ranks = draw_unit_ranks(batch, keys, units, stratify=False)
            if units is None:
                yield Splits(np.sort(ranks[..., :test_size], axis=2))
            else:
                # The unit with the highest rank always remains for training.
                max_test_rank = np.minimum(np.sort(ranks, axis=2)[..., test_size - 1], ranks.max(2) - 1)
                yield Splits.from_folds((ranks <= max_test_rank[..., None]).astype(np.int32) - 1, 1)


@component
class MonteCarloCV(Holdout):
    """The mean loss over independent random holdouts.

    Parameters
    ----------
    size, ignore_groups
        As in `Holdout`.
    repeats : int
        The number of holdouts.

    Examples
    --------
    >>> MonteCarloCV(0.25, repeats=10)
    MonteCarloCV(size=0.25, repeats=10)
    """

    repeats: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_number("repeats", 1, MAX_REPEATS, integer=True)

    def splits(self, batch: Batch) -> Iterator[Splits]:
        return self._draw_holdouts(batch, self.repeats)


@component
class LeaveOneOut(Resampling):
    """The mean loss of each row, or group, under the model trained on all others.

    The AUC compares the scores of one model, so under it each positive-negative pair is left out.

    Parameters
    ----------
    ignore_groups : bool
        As in `Resampling`.

    Examples
    --------
    >>> LeaveOneOut()
    LeaveOneOut()
    """

    def splits(self, batch: Batch) -> Iterator[Splits]:
        self.require_units(batch, 2, "")
        units = self.units(batch)
        if units is None:
            yield Splits.leave_one_out(batch)
            return
        # A chunk is padded to its largest unit, so each takes the units with 2^e / 4 < size <= 2^e.
        flat_units = units + batch.n * np.arange(len(batch))[:, None]
        sizes = np.bincount(flat_units.ravel(), minlength=units.size).reshape(units.shape)
        for exponent in range(1, int(sizes.max() - 1).bit_length() + 3, 2):
            is_in_chunk = (2**exponent // 4 < sizes) & (sizes <= 2**exponent)
            fold_labels = np.where(is_in_chunk, is_in_chunk.cumsum(1, np.int32) - 1, -1).take(flat_units)
            if fold_count := int(fold_labels.max()) + 1:
                yield Splits.from_folds(fold_labels, fold_count)

    def splits_for(self, problem: Problem) -> Iterator[Splits]:
        if not problem.loss.per_pair:
            problem.require_row_losses(self)
            return self.splits(problem.batch)
        self.require_units(problem.batch, 3, "Under the auc loss it leaves out two at a time.")
        units = self.units(problem.batch)
        return self._iter_row_pairs(problem.batch) if units is None else self._iter_unit_pairs(units)

    def _iter_pair_indices(self, pair_count: int, rows_per_pair: int) -> Iterator[np.ndarray]:
        if pair_count > MAX_PAIR_COUNT:
            raise SettingError(
                f"{self} under the auc loss would fit {pair_count:,} models, one for each pair; the limit is "
                f"{MAX_PAIR_COUNT:,}. Use KFold(10, stratify=True)."
            )
        for chunk in iter_slices(pair_count, _MAX_CHUNK_ROWS // rows_per_pair):
            yield np.arange(chunk.start, chunk.stop)

    def _iter_row_pairs(self, batch: Batch) -> Iterator[Splits]:
        """Yield splits that each test one negative and one positive row."""
        rows_by_class = batch.y.argsort(axis=1, kind="stable").astype(np.int32)
        negative_counts = (batch.y == 0).sum(1, keepdims=True)
        pair_counts = negative_counts * (batch.n - negative_counts)
        for pair_indices in self._iter_pair_indices(max(int(pair_counts.max()), 1), 2 * len(batch)):
            positive, negative = np.divmod(pair_indices, np.maximum(negative_counts, 1))
            positions = negative, np.minimum(negative_counts + positive, batch.n - 1)
            test = np.sort(np.stack([np.take_along_axis(rows_by_class, index, 1) for index in positions], 2))
            test[pair_indices >= pair_counts] = -1
            yield Splits(test)

    def _iter_unit_pairs(self, units: np.ndarray) -> Iterator[Splits]:
        """Yield splits that each test two units. The pair i < j has the index j (j - 1)/2 + i."""
        unit_counts = units.max(1).astype(np.int64) + 1
        for pair_indices in self._iter_pair_indices(math.comb(unit_counts.max(), 2), units.size):
            j = ((1 + np.sqrt(1 + 8 * pair_indices)) / 2).astype(np.int64)
            i = pair_indices - j * (j - 1) // 2
            is_test = (units[:, None] == j[:, None]) | (units[:, None] == i[:, None])
            is_test &= (j < unit_counts[:, None])[..., None]
            yield Splits.from_folds(is_test.astype(np.int32) - 1, 1)
