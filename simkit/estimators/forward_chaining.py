"""Cross-validation for rows that are ordered in time."""

from collections.abc import Iterator

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.estimators.base import MAX_REPEATS
from simkit.estimators.cross_validation import Resampling
from simkit.estimators.sampling_units import compute_dense_ranks
from simkit.exceptions import SettingError

_MAX_STEP_COUNT = 2**31 - 1  # Row indices are int32.


@component
class ForwardChaining(Resampling):
    """Time-series cross-validation: each of the last k blocks of time steps is predicted from earlier rows.

    A time step is a distinct value of the data's `time`, so rows with equal times are never separated.
    Without `time` each row is a step, and the splits equal scikit-learn's `TimeSeriesSplit`.

    Parameters
    ----------
    k : int
        The number of test blocks.
    gap : int
        The number of time steps before each test block that are excluded from training.
    horizon : int, optional
        The number of time steps in each test block. The default is 1/(k + 1) of all steps, rounded down.
    window : int, optional
        The maximum number of time steps to train on, the most recent ones. The default is all of them.
    ignore_groups : bool
        Also train on the earlier rows of the groups that occur in the test block.

    Examples
    --------
    >>> ForwardChaining(3, gap=1)
    ForwardChaining(k=3, gap=1)
    >>> ForwardChaining(4, horizon=2, window=20)
    ForwardChaining(k=4, horizon=2, window=20)
    """

    k: int
    gap: int = 0
    horizon: int | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        self._validate_number("k", 1, MAX_REPEATS, integer=True)
        self._validate_number("gap", 0, _MAX_STEP_COUNT, integer=True)
        for name in ("horizon", "window"):
            if getattr(self, name) is not None:
                self._validate_number(name, 1, _MAX_STEP_COUNT, integer=True)

    def compute_time_steps(self, batch: Batch) -> np.ndarray:
        """Return the index of each row's time step, (B, n)."""
        time_order = batch.time_order
        return batch.make_row_indices() if time_order is None else compute_dense_ranks(time_order)

    def count_test_steps(self, batch: Batch) -> int:
        """Count the time steps in all test blocks, for the dataset that has the fewest."""
        step_count = int(self.compute_time_steps(batch).max(1).min()) + 1
        return self.k * (self.horizon or step_count // (self.k + 1))

    def splits(self, batch: Batch) -> Iterator[Splits]:
        steps = self.compute_time_steps(batch)
        step_counts = steps.max(1, keepdims=True).astype(np.int64) + 1
        horizon = self.horizon or step_counts // (self.k + 1)
        if np.min(horizon) < 1 or (step_counts - self.k * horizon).min() <= self.gap:
            raise SettingError(
                f"{self} leaves no past rows to train on among {step_counts.min()} time steps. "
                f"Lower {'k, horizon' if self.horizon else 'k'} or gap."
            )
        units = self.units(batch)
        for block in range(self.k):
            start = step_counts - (self.k - block) * horizon
            is_test = (start <= steps) & (steps < start + horizon)
            is_train = steps < start - self.gap
            if self.window is not None:
                is_train &= steps >= start - self.gap - self.window
            if units is not None:
                is_test_unit = np.zeros(units.shape, bool)
                is_test_unit[is_test.nonzero()[0], units[is_test]] = True
                is_train &= ~np.take_along_axis(is_test_unit, units, 1)
            if not is_train.any(1).all():
                raise SettingError(
                    f"{self} finds no past rows outside the groups that it predicts. To forecast groups "
                    "that are already known, pass ignore_groups=True."
                )
            yield Splits.from_masks(is_train[:, None], is_test[:, None])
