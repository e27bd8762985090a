"""Refuse a scikit-learn model whose own cross-validation ignores the time order of a user's data."""

from typing import Any

from sklearn.model_selection import check_cv

from simkit.adapters.sklearn.splitters import split_rows
from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.core.time_order import must_preserve_time_order, require_time_order
from simkit.utils.representation import format_value

_HINT = "Pass cv=TimeSeriesSplit(5), or tune with Tuned(Path(...), by=ForwardChaining(5))."
# These use `cv` to build features, and need every row in one test set, which no forward split gives.
_CROSS_FITTING_CLASS_NAMES = {"TargetEncoder", "StackingClassifier", "StackingRegressor"}


def require_inner_time_order(model: Any, batch: Batch) -> None:
    """Raise SettingError if `model` has a `cv` that trains on rows from the future of its test rows."""
    cv = getattr(model, "cv", "prefit")
    if not must_preserve_time_order(batch) or isinstance(model, type) or isinstance(cv, str):
        return
    if any(base.__name__ in _CROSS_FITTING_CLASS_NAMES for base in type(model).__mro__):
        return
    assert batch.time is not None
    X, y = batch.decode(batch.X[0]), batch.labels(batch.y[0])
    pairs = split_rows(check_cv(cv), X, y, None if batch.groups is None else batch.groups[0], batch.time[0])
    source = f"{type(model).__name__}'s cv={format_value(cv)}"
    require_time_order(batch[:1], Splits.from_lists([pairs], batch.n), source, _HINT)
