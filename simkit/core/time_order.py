"""Refuse splits of a user's data that train on rows from the future."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.exceptions import SettingError

_FORWARD_CHAINING_HINT = "Use ForwardChaining(5), or omit time if the rows are independent."


def must_preserve_time_order(batch: Batch) -> bool:
    """Return whether splits must train on the past only. Simulations measure the splits that do not."""
    return batch.is_user_data and batch.time is not None


def require_time_order(
    batch: Batch, splits: Splits, source: object, hint: str = _FORWARD_CHAINING_HINT
) -> None:
    """Raise SettingError, naming `source`, unless each split's training rows precede all its test rows."""
    if not must_preserve_time_order(batch):
        return
    assert batch.time is not None
    datasets = np.arange(len(batch))[:, None, None]
    for chunk in splits.chunks(batch.n):
        train = chunk.train_rows(batch.n)
        last_train_time = batch.time[datasets, train].max(2, where=train >= 0, initial=-np.inf)
        first_test_time = batch.time[datasets, chunk.test].min(2, where=chunk.test >= 0, initial=np.inf)
        if (last_train_time >= first_test_time).any():
            raise SettingError(
                f"{source} ignores time: it trains on rows that are not earlier than its test rows. {hint}"
            )
