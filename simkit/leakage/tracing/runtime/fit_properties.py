"""What a fit used and what it learned."""

from typing import Any

import numpy as np
from sklearn.utils import get_tags

from simkit.leakage.tracing.events import RowIds
from simkit.leakage.tracing.runtime.provenance import ProvenanceStore
from simkit.leakage.tracing.tables import (
    Table,
    convert_to_frame,
    count_columns,
    count_rows,
    is_table,
)

# Encoders learn only the set of categories, which is not a leak.
ENCODERS = {
    "LabelEncoder",
    "LabelBinarizer",
    "MultiLabelBinarizer",
    "OneHotEncoder",
    "OrdinalEncoder",
    "DictVectorizer",
}
_MAX_LABEL_SEARCH_COLUMNS = 1000
_SIMPLE_TYPES = (str, int, float, tuple, type(None), np.generic)
_MIN_LABEL_SEARCH_ROWS = 30


def describe_configuration(estimator: Any) -> str:
    parameters = estimator.get_params()
    values = {
        name: value if isinstance(value, _SIMPLE_TYPES) else type(value) for name, value in parameters.items()
    }
    return " ".join([type(estimator).__name__, *(f"{name}={value}" for name, value in values.items())])


def has_statistics(estimator: Any) -> bool:
    fitted = (value for name, value in vars(estimator).items() if name.endswith("_"))
    return type(estimator).__name__ not in ENCODERS and any(
        isinstance(value, np.ndarray) and value.dtype.kind == "f" for value in fitted
    )


def requires_labels(estimator: Any) -> bool:
    if (
        type(estimator).__name__ in ENCODERS
        or hasattr(estimator, "steps")
        or getattr(estimator, "k", None) == "all"
    ):
        return False
    try:
        return get_tags(estimator).target_tags.required or hasattr(estimator, "score_func")
    except AttributeError:  # a user's class with mixins in the wrong order
        return False


def find_label_feature(features: Table, labels: Table) -> str | None:
    """Return the name of a feature that is identical to the labels."""
    if not isinstance(features, np.ndarray) and not hasattr(features, "columns"):
        return None
    if (
        count_columns(labels) > 1
        or count_columns(features) > _MAX_LABEL_SEARCH_COLUMNS
        or count_rows(labels) < _MIN_LABEL_SEARCH_ROWS
    ):
        return None
    frame, values = convert_to_frame(features), convert_to_frame(labels).iloc[:, 0].to_numpy()
    for index in np.flatnonzero(frame.iloc[0].to_numpy(dtype=object, na_value=None) == values[0]):
        if np.array_equal(frame.iloc[:, index].to_numpy(na_value=np.nan), values):
            return str(frame.columns[index])
    return None


def get_stopping_ids(store: ProvenanceStore, estimator: Any, kwargs: dict[str, Any]) -> RowIds | None:
    """Return the rows that chose the number of boosting rounds."""
    if not (
        getattr(estimator, "best_iteration_", 0)
        or hasattr(estimator, "best_iteration")
        or getattr(estimator, "do_early_stopping_", False)
    ):
        return None
    pairs = kwargs.get("eval_set") or []
    tables = [pair[0] for pair in ([pairs] if isinstance(pairs, tuple) and is_table(pairs[0]) else pairs)]
    for value in (kwargs.get("eval_X"), kwargs.get("X_val")):
        tables += list(value) if isinstance(value, tuple | list) else [value]
    return collect_stopping_ids(store, tables, type(estimator).__module__)


def collect_stopping_ids(store: ProvenanceStore, tables: list[Table], module: str) -> RowIds | None:
    row_ids = [ids for ids in map(store.get_row_ids, tables) if ids is not None]
    if module.startswith("xgboost"):  # it monitors only the last set
        row_ids = row_ids[-1:]
    return np.concat(row_ids) if row_ids else None
