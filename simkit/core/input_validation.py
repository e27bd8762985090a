"""Validate a user's arrays, lists and data frames, and convert them to a batch of one dataset."""

from itertools import combinations
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from simkit.core.batch import Batch
from simkit.core.schema import Schema
from simkit.exceptions import DataError
from simkit.utils.limits import MAX_ROWS, require_count
from simkit.utils.validation import validate_number

# float64 ends near 1e±308. Fits square the products of x and y, and a cube's standard errors involve y^8.
X_LIMIT = 1e100
Y_LIMIT = 1e45
_SIMULATED_Y_LIMIT = 1e35
_WEIGHT_LIMIT = 1e30


def _fill_masked(values: Any) -> Any:
    """Replace masked elements with NaN, because `np.asarray` would expose the values under the mask."""
    if isinstance(values, range):  # it is small only until it is converted
        require_count("rows in a range", len(values), MAX_ROWS)
    if not isinstance(values, np.ma.MaskedArray) or not values.mask.any():
        return values
    return np.ma.filled(values.astype(np.float64 if values.dtype.kind in "biuf" else object), np.nan)


def _as_foreign_frame(values: Any) -> nw.DataFrame[Any] | None:
    """Wrap a data frame or a series from a library other than pandas, such as Polars; otherwise None."""
    if isinstance(values, np.ndarray | pd.Series | pd.DataFrame | list):
        return None
    wrapped = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise DataError(f"The data must be in memory; got a {type(values).__name__}. Collect it first.")
    if isinstance(wrapped, nw.Series):
        return wrapped.to_frame()
    return wrapped if isinstance(wrapped, nw.DataFrame) else None


def _convert_to_pandas(values: Any) -> Any:
    """Convert a data frame or a series from another library to pandas. Return anything else unchanged."""
    if (frame := _as_foreign_frame(values)) is None:
        return values
    decimals = [nw.col(name).cast(nw.Float64) for name, dtype in frame.schema.items() if dtype == nw.Decimal]
    table = (frame.with_columns(decimals) if decimals else frame).to_pandas()
    return table if nw.dependencies.is_into_dataframe(values) else table.iloc[:, 0]


def as_table(X: Any) -> np.ndarray | pd.DataFrame:
    """Convert X to a pandas data frame or a 2-d array. One-dimensional input becomes one column."""
    X = _convert_to_pandas(X)
    if isinstance(X, pd.Series | pd.DataFrame):
        return pd.DataFrame(X)
    if hasattr(X, "toarray"):
        raise DataError("X is a sparse matrix, and simkit needs a dense one. Pass X.toarray().")
    try:
        array = np.asarray(_fill_masked(X))
    except ValueError as error:
        raise DataError(f"X must have rows of equal length: {error}") from error
    if array.dtype.kind in "US" and not isinstance(X, np.ndarray):
        array = np.asarray(X, object)  # keep the numbers in a mixed list from becoming text
    if array.ndim not in (1, 2):
        raise DataError(f"X must be a table of rows and columns; got shape {array.shape}.")
    return array[:, None] if array.ndim == 1 else array


def encode_features(X: Any, schema: Schema | None = None) -> tuple[np.ndarray, Schema | None]:
    """Convert X to floats (n, p). Also return its schema, unless X is a plain numeric array."""
    table = as_table(X)
    if isinstance(table, np.ndarray) and table.dtype.kind in "biuf" and not (schema and schema.levels):
        return np.require(table, np.float64, ["C", "W"]), schema
    frame = pd.DataFrame(table).infer_objects()
    if schema is None:
        foreign_frame = _as_foreign_frame(X)
        is_column = np.ndim(X) == 1 if foreign_frame is None else not nw.dependencies.is_into_dataframe(X)
        schema = Schema.from_table(frame, isinstance(table, pd.DataFrame), is_column)
        schema.empty_frame = None if foreign_frame is None else foreign_frame.head(0).to_native()
    return schema.encode(frame), schema


def as_column(name: str, values: Any, n: int) -> np.ndarray:
    """Convert `values` to an array (n,), and raise if any is missing. `name` is for messages."""
    if isinstance(values, str):
        raise DataError(f"{name} must hold a value for each row, as table[{values!r}] does; got a name.")
    values = _convert_to_pandas(values)
    column = np.asarray(_fill_masked(values))
    if column.dtype.kind in "US" and not isinstance(values, np.ndarray):
        column = np.asarray(values, object)  # NumPy would convert a NaN among strings to "nan"
    column = column[:, 0] if column.shape[1:] == (1,) else column
    if column.shape != (n,):
        raise DataError(
            f"{name} must have one value for each of the {n} rows of X; got shape {column.shape}."
        )
    if (is_missing := pd.isna(column)).any():
        row = is_missing.argmax()
        raise DataError(f"{name} is missing (NaN) in row {row}. Drop such rows, or impute them.")
    return pd.Series(column).infer_objects().to_numpy() if column.dtype == object else column


def find_classes(y: np.ndarray, task: str | None) -> np.ndarray | None:
    """Return the sorted class labels of y, or None if y is a quantity. Every command uses this rule.

    Text is always labels. For numbers, `task` decides; see `TaskType`. With `task=None` they are labels if
    they are all 0 or 1, or have exactly two distinct values.
    """
    is_numeric = y.dtype.kind in "biuf"
    if is_numeric:
        if task == "regression":
            return None
        if ((y == 0) | (y == 1)).all():
            return np.array([0, 1], y.dtype)
        extremes = np.array([y.min(), y.max()])
        is_binary = extremes[0] < extremes[1] and ((y == extremes[0]) | (y == extremes[1])).all()
        if is_binary and task != "numeric" and np.isfinite(extremes).all():
            return extremes
        if task != "classification":
            return None
    try:
        classes = np.unique(y)
    except TypeError as error:
        raise DataError("y mixes text and numbers. Convert its labels to one type.") from error
    if y.dtype.kind == "f" and (classes % 1).any():
        raise DataError(
            f"The learner or the loss needs class labels, but y holds {classes[classes % 1 != 0][0]:g}. "
            "Pass labels, or use a learner and a loss for regression."
        )
    return classes


def encode_target(y: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Convert y to floats: its values in regression, and otherwise indices into `classes`."""
    if classes is None:
        if not (is_finite := np.isfinite(y)).all():
            row = is_finite.argmin()
            raise DataError(f"y must be finite, but holds {y[row]} in row {row}.")
        return np.require(y, np.float64, ["C", "W"])
    codes = np.minimum(np.searchsorted(classes, y), len(classes) - 1)
    if (is_unknown := classes[codes] != y).any():
        row = is_unknown.argmax()
        raise DataError(f"y holds {y[row : row + 1].tolist()[0]!r}, which is not among {classes.tolist()}.")
    return codes.astype(np.float64)


def encode_order(name: str, values: Any, n: int) -> np.ndarray:
    """Return each row's rank among the distinct `values`. `name` is "groups" or "time"."""
    values = _convert_to_pandas(values)
    column = as_column(name, values, n)
    if getattr(getattr(values, "dtype", None), "ordered", False):
        column = pd.Categorical(values).codes
    if name == "time" and isinstance(column[0], str):
        try:
            column = pd.to_datetime(column, format="ISO8601", utc=True)
        except ValueError as error:
            raise DataError(
                f"time holds text such as {column[0]!r}, whose order is not certain. Pass numbers, dates, "
                "or text like '2024-01-31'."
            ) from error
    return pd.factorize(column, sort=True)[0].astype(np.int64)


def as_batch(
    X: Any,
    y: Any,
    task: str | None,
    groups: Any = None,
    time: Any = None,
    seed: int = 0,
    sample_weight: Any = None,
) -> Batch:
    """Validate and encode one dataset, with a random key derived from `seed`."""
    require_same_order({"X": X, "y": y, "groups": groups, "time": time, "sample_weight": sample_weight})
    y = _convert_to_pandas(y)
    features, schema = encode_features(X)
    n = len(features)
    if not features.size:
        raise DataError(f"X must have at least one row and one column; got shape {features.shape}.")
    target = as_column("y", y, n)
    is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    classes = find_classes(target, "classification" if is_categorical and task != "regression" else task)
    return Batch(
        features[None],
        encode_target(target, classes)[None],
        np.random.SeedSequence(validate_seed(seed)).generate_state(1, np.uint64),
        classes,
        groups=None if groups is None else encode_order("groups", groups, n)[None],
        time=None if time is None else encode_order("time", time, n)[None].astype(np.float64),
        schema=schema,
        sample_weight=None if sample_weight is None else validate_sample_weight(sample_weight, n)[None],
        pairwise_columns=np.arange(n)[None] if features.shape[1] == n else None,
    )


def validate_sample_weight(values: Any, n: int) -> np.ndarray:
    """Return the weights as a new float array (n,). They must be finite, nonnegative and not all zero."""
    weights = as_column("sample_weight", values, n)
    if weights.dtype.kind not in "biuf":
        raise DataError(f"sample_weight must hold numbers; got {weights[:1].tolist()[0]!r}.")
    weights = weights.astype(np.float64)
    if (is_invalid := (weights < 0) | np.isinf(weights)).any():
        row = is_invalid.argmax()
        raise DataError(f"sample_weight must be finite and at least 0, but is {weights[row]:g} in row {row}.")
    if not weights.any():
        raise DataError("sample_weight is 0 in every row.")
    validate_magnitude("sample_weight", weights, _WEIGHT_LIMIT)
    return weights


def validate_magnitudes(batch: Batch, *, features: bool, simulated: bool) -> None:
    """Raise if powers of y, or with `features` of a column of X, would overflow or underflow."""
    for y in batch.y:
        validate_magnitude("y", encode_target(y, None), _SIMULATED_Y_LIMIT if simulated else Y_LIMIT)
    if not features:
        return
    squares = batch.column_squares
    may_exceed_limits = (squares < batch.n / X_LIMIT**2) | (squares > X_LIMIT**2)
    if may_exceed_limits.any():
        for b, column in np.argwhere(may_exceed_limits & batch.X.any(1)):
            name = f"column {batch.get_column_name(column)!r} of X"
            validate_magnitude(name, batch.X[b, :, column], X_LIMIT)


def validate_magnitude(name: str, values: np.ndarray, limit: float) -> None:
    """Raise if the largest absolute value is finite, nonzero and outside [1 / limit, limit]."""
    magnitude = np.abs(values).max()
    if 0 < magnitude < 1 / limit or limit < magnitude < np.inf:
        raise DataError(
            f"The largest value in {name} has size {magnitude:.3g}, and must be between {1 / limit:g} and "
            f"{limit:g}, or its powers would not fit in a float. Change its units."
        )


def require_same_order(arguments: dict[str, Any]) -> None:
    """Raise if two pandas objects have the same index in different orders: rows are paired by position."""
    indexes = {
        name: value.index for name, value in arguments.items() if isinstance(value, pd.Series | pd.DataFrame)
    }
    for (first_name, first), (name, index) in combinations(indexes.items(), 2):
        if len(index) != len(first) or index.equals(first):
            continue
        if index.nlevels == first.nlevels and index.isin(first).all() and first.isin(index).all():
            raise DataError(
                f"{name} has the index of {first_name} in another order. To pair the rows by index, pass "
                f"{name}.loc[{first_name}.index]. To pair them by position, pass {name}.to_numpy()."
            )


def validate_seed(seed: Any) -> int:
    return validate_number("seed", seed, 0, 2**63 - 1, integer=True)
