"""What one run records (`Trace`), and how a rerun differs from the first run (`Intervention`).

Every table that the program loads or generates is a *source*, and each of its rows has an integer *row ID*.
Events are identified by a `Key`. Row IDs and keys are equal in all runs of a program.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simkit.leakage.tracing.records import Location
from simkit.leakage.tracing.tables import find_positions

type RowIds = NDArray[np.int64]

# A row ID is the site index, the occurrence and the row number, from the highest bits to the lowest.
_OCCURRENCE_BITS = 16
_ROW_BITS = 29


class Key(NamedTuple):
    """The index of an expression in `Trace.sites`, and the number of earlier events of that type there."""

    site: int
    occurrence: int


def make_row_ids(source: Key, row_count: int) -> RowIds:
    """Return the IDs of the rows of a source."""
    prefix = source.site << _OCCURRENCE_BITS | source.occurrence % (1 << _OCCURRENCE_BITS)
    return np.arange(row_count, dtype=np.int64) + (prefix << _ROW_BITS)


def get_row_numbers(row_ids: RowIds) -> RowIds:
    """Return the position of each row in its source."""
    return row_ids & ((1 << _ROW_BITS) - 1)


def get_source_ids(row_ids: RowIds) -> RowIds:
    """Return, for each row, the ID of the first row of its source."""
    return row_ids - get_row_numbers(row_ids)


def locate_rows(row_ids: RowIds, queries: RowIds) -> NDArray[np.intp]:
    """Return the position of each query in `row_ids`, or -1.

    Separate sources, such as generated X and y, describe the same rows in the same order. So if `row_ids` and
    `queries` come from one source each, they are matched by row number.
    """
    if all(len(ids) and np.ptp(get_source_ids(ids)) == 0 for ids in (row_ids, queries)):
        row_ids, queries = get_row_numbers(row_ids), get_row_numbers(queries)
    return find_positions(row_ids, queries)


class Site(NamedTuple):
    """An instrumented expression. `name` is that of the function, attribute, indexer or operator."""

    location: Location
    kind: Literal["call", "attribute", "subscript", "operator", "comprehension", "assignment"]
    name: str = ""
    is_in_place: bool = False


@dataclass(frozen=True)
class LabelOrigin:
    """The earliest value that holds the labels, and their column index if it is a table."""

    key: Key
    column: int | None
    is_loaded: bool


@dataclass
class ModelInput:
    """The features passed to a fit or a prediction.

    Attributes
    ----------
    checksum : ndarray
        See `tables.compute_checksum`.
    lineage : frozenset of Key
        The values from which these rows were derived.
    steps : frozenset of Key
        The fits whose results were used to compute the features.
    split_site : int or None
        The last expression that selected rows.
    """

    row_ids: RowIds | None
    checksum: NDArray[np.float64]
    lineage: frozenset[Key]
    steps: frozenset[Key]
    split_site: int | None


@dataclass
class Fit:
    """A call of `fit`, `fit_transform`, `fit_resample` or `train`, outside any other estimator."""

    key: Key
    name: str
    features: ModelInput
    label_ids: RowIds | None
    label_checksum: NDArray[np.float64] | None
    configuration: str
    role: Literal["estimator", "search", "oversampler", "undersampler"] = "estimator"
    is_supervised: bool = False
    has_statistics: bool = False  # it stored numbers that it computed, unlike a row-wise transform
    stopping_ids: RowIds | None = None  # the rows that early stopping monitored
    label_lineage: frozenset[Key] = frozenset()
    label_column: str | None = None  # a feature that is identical to the labels
    was_restricted: bool = False


@dataclass
class Prediction:
    """A call of a prediction method. `fit` is None if the model's training was not traced."""

    fit: Fit | None
    features: ModelInput
    row_hashes: NDArray[np.uint64]
    is_pretrained: bool = False
    duplicate_count: int = 0  # rows that are copies of training rows with other IDs


@dataclass(frozen=True)
class Metric:
    """A metric. `function` is a name in `sklearn.metrics` or in `metrics.FORMULAS`, or None if custom.

    An implied metric was not computed by the program, such as the accuracy of a confusion matrix.
    """

    name: str
    function: str | None
    options: dict[str, Any] = field(default_factory=dict)
    scale: float = 1
    is_implied: bool = False
    is_swapped: bool = False  # the program passed the predictions as `y_true`


class SearchScore(NamedTuple):
    """The `best_score_` of a search."""

    fit: Fit
    candidate_count: int
    value: float


@dataclass(eq=False)
class Evaluation:
    """One computation of a metric. `row_ids` identify the rows of `y_pred`, and `label_ids` of `y_true`."""

    key: Key
    call_path: tuple[tuple[str, int], ...]
    metric: Metric
    value: float
    y_true: np.ndarray
    y_pred: np.ndarray
    row_ids: RowIds | None
    label_ids: RowIds | None
    label_origin: LabelOrigin | None
    lineage: frozenset[Key]
    label_lineage: frozenset[Key]
    predictions: list[Prediction]
    search: SearchScore | None = None


@dataclass
class Comparison:
    """A comparison of scores. Each candidate is the set of indices of the evaluations behind one score."""

    site: int
    candidates: list[frozenset[int]]
    evaluation_count: int


class ValueChecksum(NamedTuple):
    """The checksums of the test rows and of the other rows of an intermediate value."""

    test: NDArray[np.float64] | None
    other: NDArray[np.float64] | None
    steps: frozenset[Key]


@dataclass
class Trace:
    """The events of one run, each in order of occurrence."""

    sites: list[Site] = field(default_factory=list)
    fits: dict[Key, Fit] = field(default_factory=dict)
    evaluations: list[Evaluation] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    sources: dict[Key, int] = field(default_factory=dict)  # row counts
    selections: dict[Key, RowIds] = field(default_factory=dict)
    split_inputs: dict[Key, tuple[Any, Any]] = field(default_factory=dict)  # y and groups
    columns: dict[str, pd.Series] = field(default_factory=dict)  # groups and time, indexed by row ID
    copies: list[pd.Series] = field(default_factory=list)  # row hashes of duplicated data, by row ID
    checksums: dict[Key, ValueChecksum] = field(default_factory=dict)
    side_effects: list[str] = field(default_factory=list)
    untraced: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_downloads: bool = False
    error: str | None = None


@dataclass(frozen=True)
class LabelChange:
    """Give each row of `row_ids` the label of its row of `donor_ids`, at `origin` or else `after` a value."""

    origin: LabelOrigin
    row_ids: RowIds
    donor_ids: RowIds
    after: Key | None = None
    keeps_class_order: bool = False  # for encodings that number the classes by first occurrence


@dataclass(frozen=True)
class FeatureChange:
    """Replace the features at `row_numbers` of each source by those of other rows, and maybe shift them."""

    row_numbers: dict[Key, RowIds]
    label_origin: LabelOrigin | None
    should_shift: bool


@dataclass
class Intervention:
    """The changes of a rerun.

    Attributes
    ----------
    stop_after : set of Key
        The run ends when these evaluations are recorded.
    selections, split_inputs : dict
        From the first run, so that altered data are split in the same way.
    watched, watched_rows
        The values for `Trace.checksums`, and the IDs of the rows that count as test rows.
    allowed_rows : dict
        For each fit, the only rows that it may see, in order.
    deferred_samplers : set of Key
        Resampling steps to skip, and to apply to the training rows instead.
    split_units : Series or None
        By row ID, a unit that splitters keep together. Rows that it lacks are their own units.
    split_mode : "copies", "groups", "time" or None
        With "copies", one row of each unit is scored. With "time", units are split in order.
    nested_searches : set of Key
        Searches whose `best_score_` is evaluated by nested cross-validation.
    """

    stop_after: set[Key] = field(default_factory=set)
    labels: LabelChange | None = None
    features: FeatureChange | None = None
    selections: dict[Key, RowIds] = field(default_factory=dict)
    split_inputs: dict[Key, tuple[Any, Any]] = field(default_factory=dict)
    watched: frozenset[Key] = frozenset()
    watched_rows: RowIds | None = None
    allowed_rows: dict[Key, RowIds] = field(default_factory=dict)
    deferred_samplers: set[Key] = field(default_factory=set)
    split_units: pd.Series | None = None
    split_mode: Literal["copies", "groups", "time"] | None = None
    nested_searches: set[Key] = field(default_factory=set)
    may_use_network: bool = False
