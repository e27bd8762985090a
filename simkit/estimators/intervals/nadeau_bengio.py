"""The two intervals of Nadeau and Bengio (2003), both centered on Monte Carlo cross-validation."""

from collections.abc import Iterator
from dataclasses import field, replace

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.estimators.base import MAX_REPEATS, Estimate, Problem
from simkit.estimators.cross_validation import KFold, MonteCarloCV, count_holdout_rows
from simkit.estimators.intervals.base import IntervalEstimator, compute_variance_dof
from simkit.estimators.sampling_units import count_units
from simkit.exceptions import SettingError
from simkit.utils.validation import validate_number

_MAX_CHUNK_ELEMENTS = 2**20


@component
class CorrectedT(IntervalEstimator):
    """Nadeau and Bengio's (2003) corrected resampled t interval, centered on `MonteCarloCV(size, repeats)`.

    With J splits of n1 training and n2 held-out rows, the variance is (1/J + n2/n1) times that of the
    splits' means, on J - 1 degrees of freedom (or one fewer than the groups, if that is less). Under the
    AUC, J counts the splits that hold out both classes.

    Parameters
    ----------
    size, repeats, ignore_groups
        As in `MonteCarloCV`.
    level : float
        The nominal coverage probability.

    Examples
    --------
    >>> CorrectedT(repeats=25)
    CorrectedT(size=0.1, repeats=25)
    """

    size: float = 0.1
    repeats: int = 15
    level: float = 0.95
    ignore_groups: bool = field(default=False, kw_only=True)

    supports_sample_weight = True

    def __post_init__(self) -> None:
        self._validate_number("repeats", 2, MAX_REPEATS, integer=True)
        super().__post_init__()
        self._set_field("size", self._resampling.size)

    @property
    def _resampling(self) -> MonteCarloCV:
        return MonteCarloCV(self.size, self.repeats, ignore_groups=self.ignore_groups)

    def check(self, problem: Problem) -> None:
        self._resampling.check(problem)

    def estimate(self, problem: Problem) -> Estimate:
        batch = problem.batch
        n2, J = np.zeros((2, len(batch), 1))  # n1 and n2 are summed over splits, whose sizes may differ.

        def iter_counted_splits() -> Iterator[Splits]:
            for chunk in self._resampling.splits(batch):
                n2[:, 0] += chunk.test_sizes.sum(1)
                J[:, 0] += _has_both_classes(batch, chunk).sum(1) if problem.loss.per_pair else len(chunk)
                yield chunk

        estimate = problem.score(iter_counted_splits())
        assert estimate.standard_error is not None
        n1 = self.repeats * batch.n - n2
        variance = (1 + J * n2 / n1) * estimate.standard_error**2
        unit_counts = count_units(batch, self.ignore_groups)
        dof = np.minimum(J - 1, compute_variance_dof(batch, unit_counts, self.ignore_groups))
        t = self.compute_critical_value(dof)
        return self.attach_symmetric_bounds(problem, estimate, t * np.sqrt(variance), unit_counts)

    def describe_method(self, problem: Problem) -> str:
        return (
            f"from the variance of {self.repeats} random holdouts, corrected for their overlap "
            "(Nadeau and Bengio)."
        )


@component
class ConservativeZ(IntervalEstimator):
    """Nadeau and Bengio's (2003) conservative z interval, centered on `MonteCarloCV(size, repeats)`.

    It halves the data M times and computes the estimate on each half, holding out as many rows as on the
    full dataset. The variance is the sum of the squared differences between halves, divided by 2M. Under
    the AUC, M counts the halvings in which each half held out both classes.

    Parameters
    ----------
    size, repeats, ignore_groups
        As in `MonteCarloCV`. `size` must be less than half of the rows.
    halvings : int
        M, the number of random partitions into two halves.
    level : float
        The nominal coverage probability.

    Examples
    --------
    >>> ConservativeZ(halvings=20)
    ConservativeZ(size=0.1, halvings=20)
    """

    size: float = 0.1
    repeats: int = 15
    halvings: int = 10
    level: float = 0.95
    ignore_groups: bool = field(default=False, kw_only=True)

    supports_sample_weight = True

    def __post_init__(self) -> None:
        self._validate_number("repeats", 1, MAX_REPEATS, integer=True)
        self._validate_number("halvings", 1, MAX_REPEATS, integer=True)
        validate_number("ConservativeZ's repeats x halvings", self.repeats * self.halvings, high=MAX_REPEATS)
        super().__post_init__()
        self._set_field("size", self._resampling.size)

    @property
    def _resampling(self) -> MonteCarloCV:
        return MonteCarloCV(self.size, self.repeats, ignore_groups=self.ignore_groups)

    def _iter_halves(self, batch: Batch) -> Iterator[Splits]:
        """Yield splits whose training sets are the halves. The two halves of a partition are adjacent."""
        for splits in KFold(2, self.halvings, ignore_groups=self.ignore_groups).splits(batch):
            yield from splits.chunks(batch.n * batch.p, budget=_MAX_CHUNK_ELEMENTS)

    def _make_half_resampling(self, half: Batch, n: int) -> MonteCarloCV:
        # With groups of unequal size, a half can have fewer rows than the holdout of all n rows.
        return replace(self._resampling, size=min(count_holdout_rows(self.size, n), half.n - 1))

    def check(self, problem: Problem) -> None:
        batch = problem.batch[:1]
        if (test_size := count_holdout_rows(self.size, batch.n)) >= batch.n // 2:
            raise SettingError(
                f"{self} holds out {test_size} rows from halves of {batch.n // 2}, which leaves "
                "none to train on. Lower size."
            )
        if (unit_count := count_units(batch, self.ignore_groups).min()) < 4:
            raise SettingError(f"{self} needs at least 4 groups, two for each half; got {unit_count}.")
        self._resampling.check(problem)
        first_halves = next(self._iter_halves(batch))[:, :2]
        _, half = next(first_halves.iter_training_sets(batch))
        try:
            self._make_half_resampling(half, batch.n).check(problem.with_batch(half[:1]))
        except SettingError as error:
            raise SettingError(f"{self} works on halves of the {batch.n} rows. {error}") from error

    def estimate(self, problem: Problem) -> Estimate:
        batch, half_estimates = problem.batch, self._estimate_on_halves(problem)
        squares = (half_estimates[:, ::2] - half_estimates[:, 1::2]) ** 2
        # Under the AUC, NaN means that no holdout had both classes. Otherwise a fit failed: propagate it.
        is_included = problem.loss.per_row | ~np.isnan(squares)
        M = np.where(is_included.any(1), is_included.sum(1), np.nan)
        variance = squares.sum(1, where=is_included) / (2 * M)
        unit_counts = count_units(batch, self.ignore_groups)
        z = self.compute_critical_value(compute_variance_dof(batch, unit_counts, self.ignore_groups))
        estimate = self._resampling.estimate(problem)
        return self.attach_symmetric_bounds(problem, estimate, z * np.sqrt(variance), unit_counts)

    def _estimate_on_halves(self, problem: Problem) -> np.ndarray:
        """Return the estimate on each half, (B, 2 halvings, candidates)."""
        batch, chunk_estimates = problem.batch, []
        for chunk in self._iter_halves(batch):
            values = np.empty((len(batch), len(chunk), problem.n_candidates))
            for index, half in chunk.iter_training_sets(batch):
                resampling = self._make_half_resampling(half, batch.n)
                values[index] = resampling.estimate(problem.with_batch(half)).value
            chunk_estimates.append(values)
        return np.concatenate(chunk_estimates, 1)

    def describe_method(self, problem: Problem) -> str:
        return "from the differences between estimates on halves of the data (Nadeau and Bengio)."


def _has_both_classes(batch: Batch, splits: Splits) -> np.ndarray:
    """Return whether each split holds out a positive and a negative row, (B, S)."""
    y, is_test = np.take_along_axis(batch.y[:, None], splits.test, 2), splits.test >= 0
    return (is_test & (y == 0)).any(2) & (is_test & (y == 1)).any(2)
