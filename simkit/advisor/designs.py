"""Choose the splits that answer a question: the score on new rows, new groups, new periods, or both."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.estimators.cross_validation import KFold, Resampling
from simkit.estimators.forward_chaining import ForwardChaining
from simkit.estimators.intervals.base import IntervalEstimator
from simkit.estimators.intervals.defaults import choose_default_interval
from simkit.estimators.sampling_units import count_units
from simkit.exceptions import DataError, SettingError
from simkit.utils.validation import validate_number

NEW_ROWS, NEW_GROUPS, NEW_PERIODS = "new rows", "new groups", "new periods"
NEW_GROUPS_AND_PERIODS = "new groups in new periods"

_FOLD_COUNT = 10
_BLOCK_COUNT = 5
_MAX_BLOCK_COUNT = 50
_GROUP_FOLD_COUNT = 5


@dataclass(frozen=True, eq=False)
class Design:
    """The splits of one question.

    Attributes
    ----------
    label, question : str
    resampling : Resampling
        It tests each row at most once.
    coarse_resampling : KFold or None
        The second cross-validation of `StabilityInterval`.
    interval : IntervalEstimator or None
        The estimator whose formula gives the bounds. `interval_note` explains it, or why there is none.
    has_fixed_horizon : bool
        Whether the user set the horizon, so that a forecast knows no target within its test block.
    """

    label: str
    question: str
    resampling: Resampling
    coarse_resampling: KFold | None
    interval: IntervalEstimator | None
    interval_note: str
    has_fixed_horizon: bool = False

    def count_fits(self, batch: Batch) -> int:
        resamplings = filter(None, [self.resampling, self.coarse_resampling])
        return sum(len(splits) for resampling in resamplings for splits in resampling.splits(batch))

    def compute_min_train_size(self, batch: Batch) -> int:
        resampling = self.coarse_resampling or self.resampling
        return int(min(splits.train_sizes(batch.n).min() for splits in resampling.splits(batch)))


@component
class GroupedForwardChaining(ForwardChaining):
    """Predict each block of time for one fold of groups at a time, from the past of the other groups."""

    def splits(self, batch: Batch) -> Iterator[Splits]:
        fold_count = min(_GROUP_FOLD_COUNT, count_units(batch, ignore_groups=False).min())
        fold_labels = next(KFold(fold_count).iter_fold_labels(batch))[:, 0]
        for block in ForwardChaining.splits(replace(self, ignore_groups=True), batch):
            for fold in range(fold_count):
                pairs = []
                for b, labels in enumerate(fold_labels):
                    test, train = block.rows_of(b, 0, batch.n)
                    pairs.append((train[labels[train] != fold], test[labels[test] == fold]))
                if all(len(train) and len(test) for train, test in pairs):
                    yield Splits.from_lists([[pair] for pair in pairs], batch.n)


def choose_design(
    batch: Batch, gap: int, horizon: int | None, window: int | None, *, is_time_given: bool
) -> Design:
    """Choose the main splits. A user who gives both time and groups is forecasting the groups in the data."""
    if not is_time_given:
        for name, value in {"gap": gap or None, "horizon": horizon, "window": window}.items():
            if value is not None:
                raise SettingError(f"{name}={value} counts time steps, so it needs time=.")
    if batch.time is None:
        return make_fold_design(batch)
    chaining = _make_forward_chaining(batch, gap, horizon, window)
    interval, note = choose_default_interval(_drop_unweighted_rows(batch), forward_chaining=chaining)
    design = Design("forward chaining", NEW_PERIODS, chaining, None, interval, note, horizon is not None)
    return design if is_time_given or batch.groups is None else hold_out_groups(design)


def make_fold_design(batch: Batch) -> Design:
    """Return k-fold cross-validation, stratified by class, that keeps the groups of `batch` intact."""
    k = min(_FOLD_COUNT, count_units(batch, ignore_groups=False).item())
    if k < 2:
        raise DataError(f"Cross-validation needs at least 2 {'rows' if batch.groups is None else 'groups'}.")
    folds = KFold(k, stratify=bool(batch.n_classes))
    coarse_folds = replace(folds, k=k // 2) if k == _FOLD_COUNT else None
    question = NEW_ROWS if batch.groups is None else NEW_GROUPS
    return Design(
        f"{k}-fold CV", question, folds, coarse_folds, *choose_default_interval(_drop_unweighted_rows(batch))
    )


def _drop_unweighted_rows(batch: Batch) -> Batch:
    """Omit the rows of weight 0, which do not count toward the minimum size for an interval."""
    if batch.sample_weight is None:
        return batch
    return batch.subsets(np.zeros(1, np.intp), np.flatnonzero(batch.sample_weight)[None])


def hold_out_groups(design: Design) -> Design:
    """Convert a design for new periods to one for new groups in new periods."""
    chaining = design.resampling
    assert isinstance(chaining, ForwardChaining)
    resampling = GroupedForwardChaining(chaining.k, chaining.gap, chaining.horizon, chaining.window)
    return replace(design, question=NEW_GROUPS_AND_PERIODS, resampling=resampling)


def _make_forward_chaining(
    batch: Batch, gap: int, horizon: int | None, window: int | None
) -> ForwardChaining:
    """Choose the number of test blocks. With a short `horizon`, they cover up to half of the time steps."""
    assert batch.time is not None
    step_count = len(np.unique(batch.time))
    if step_count < 2:
        raise DataError("time has a single value, so there are no earlier rows to train on. Omit it.")
    gap = validate_number("gap", gap, 0, integer=True)
    if gap > step_count - 2:
        raise SettingError(f"gap={gap} leaves no rows to train on: the data have {step_count} time steps.")
    if window is not None and validate_number("window", window, 1, integer=True) >= step_count:
        raise SettingError(
            f"window={window} is not shorter than the data, which have {step_count} time steps."
        )
    default_horizon = max(1, step_count // (_BLOCK_COUNT + 1))
    block_size = default_horizon if horizon is None else validate_number("horizon", horizon, 1, integer=True)
    if gap + block_size >= step_count:
        cause = (
            f"gap={gap}" if horizon is None else f"horizon={horizon}" + (f" with gap={gap}" if gap else "")
        )
        raise SettingError(f"{cause} leaves no rows to train on: the data have {step_count} time steps.")
    max_block_count = max(1, (step_count - gap - default_horizon) // block_size)
    k = min(max(_BLOCK_COUNT, step_count // 2 // block_size), _MAX_BLOCK_COUNT, max_block_count)
    is_default = horizon is None and block_size == step_count // (k + 1)
    return ForwardChaining(k, gap, None if is_default else block_size, window, ignore_groups=True)
