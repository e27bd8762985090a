"""Choose an interval when the user specifies none. docs/which-estimator.md has the measured coverage."""

from simkit.core.batch import Batch
from simkit.estimators.forward_chaining import ForwardChaining
from simkit.estimators.intervals.base import IntervalEstimator
from simkit.estimators.intervals.bounds import TIME_BLOCK_COUNT
from simkit.estimators.intervals.nadeau_bengio import ConservativeZ, CorrectedT
from simkit.estimators.intervals.row_terms import StabilityInterval, TimeBlockInterval
from simkit.estimators.sampling_units import count_units

# In panel data the groups recur over time, and the forecast is for those same groups.
DEFAULT_FORWARD_CHAINING = ForwardChaining(5, ignore_groups=True)

_MIN_ROW_COUNT = 30
_MIN_TIME_ORDERED_ROW_COUNT = 60
_MIN_GROUP_COUNT = 10
_STABILITY_FIT_COUNT = 10 + 5
_MIN_CONSERVATIVE_Z_GROUP_COUNT = 4


def choose_default_interval(
    batch: Batch,
    max_fits: int | None = None,
    forward_chaining: ForwardChaining = DEFAULT_FORWARD_CHAINING,
    level: float = 0.95,
) -> tuple[IntervalEstimator | None, str]:
    """Choose the interval for one learner's risk, if its coverage was measured on data of this size.

    Parameters
    ----------
    batch : Batch
        One dataset.
    max_fits : int, optional
        The maximum number of fits that the interval may take.
    forward_chaining : ForwardChaining
        The splits to use if the dataset has `time`.
    level : float

    Returns
    -------
    interval : IntervalEstimator or None
        Its estimate is that of `KFold(10)`, or with `time` that of `forward_chaining`.
    reason : str
        An explanation of the choice, for the user.
    """
    if batch.n < (min_row_count := _MIN_ROW_COUNT if batch.time is None else _MIN_TIME_ORDERED_ROW_COUNT):
        return None, f"No interval applies: none is reliable with fewer than {min_row_count} rows."
    if batch.time is not None:
        if forward_chaining.count_test_steps(batch) < TIME_BLOCK_COUNT:
            return None, f"No interval applies: fewer than {TIME_BLOCK_COUNT} time steps are tested."
        return TimeBlockInterval(forward_chaining, level), (
            f"The interval is for the average over a long future. It compares {TIME_BLOCK_COUNT} consecutive "
            "periods, so it allows for errors that are correlated within a period."
        )
    if count_units(batch, ignore_groups=False).item() < _MIN_GROUP_COUNT:
        return None, f"No interval applies: none is reliable with fewer than {_MIN_GROUP_COUNT} groups."
    if max_fits is not None and max_fits < _STABILITY_FIT_COUNT:
        return None, f"No interval applies within {max_fits} fits: it takes {_STABILITY_FIT_COUNT}."
    return StabilityInterval(level=level), (
        "The interval is for the model fitted to all rows. It allows for the sampling of the rows, and for "
        "the dependence of the model on its training rows."
    )


def choose_comparison_interval(batch: Batch) -> IntervalEstimator:
    """Choose the interval for the difference between two learners' risks on a batch of one dataset."""
    if batch.time is not None:
        return TimeBlockInterval(ForwardChaining(5, ignore_groups=batch.groups is not None))
    unit_count = count_units(batch, ignore_groups=False).item()
    if unit_count >= _MIN_GROUP_COUNT:
        return StabilityInterval()
    if batch.groups is not None and unit_count >= _MIN_CONSERVATIVE_Z_GROUP_COUNT:
        return ConservativeZ()
    return CorrectedT()
