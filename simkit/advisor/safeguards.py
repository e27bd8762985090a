"""Run the data checks, and choose the columns, groups and time order that are safe under what they find."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from simkit.data_checks.dataset import MIN_ROW_COUNT, AuditDataset
from simkit.data_checks.duplicates import find_duplicates
from simkit.data_checks.finding import Finding
from simkit.data_checks.identifiers import encode_subjects, find_identifiers
from simkit.data_checks.ranked_columns import RankedColumns
from simkit.data_checks.serial_dependence import find_autocorrelated_date, find_date_columns
from simkit.data_checks.target_dependence import check_data
from simkit.data_checks.target_functions import (
    find_noisy_copies,
    find_target_functions,
    find_target_indicators,
)
from simkit.exceptions import DataError
from simkit.utils.formatting import format_list

IDENTIFIER, TARGET_FUNCTION = "an identifier", "a function of the target"
_MAX_SAMPLE_ROWS = 100_000
_MIN_GROUP_COUNT = 5
_MAX_GROUP_FRACTION = 0.5  # a more frequent value is a placeholder, not a subject
_MIN_TREND_CORRELATION = 0.99


@dataclass(eq=False)
class Safeguards:
    """What the data checks changed.

    Attributes
    ----------
    groups, time : ndarray of shape (n,) or None
        The codes to split by: the user's, or those that the checks found.
    excluded : dict of str to str
        The reason for each excluded column.
    subject_column, date_column : str or None
        The columns that `groups` and `time` were taken from, if the user did not give them.
    duplicate_count : int
        The number of rows that are grouped with a duplicate.
    actions : list of str
        A sentence on each change.
    findings : list of Finding
        The warnings about the remaining features.
    """

    groups: np.ndarray | None
    time: np.ndarray | None
    excluded: dict[str, str] = field(default_factory=dict)
    subject_column: str | None = None
    date_column: str | None = None
    duplicate_count: int = 0
    actions: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def changes_splits(self) -> bool:
        return bool(self.subject_column or self.date_column or self.duplicate_count)


def choose_safeguards(
    frame: pd.DataFrame,
    y: np.ndarray,
    *,
    is_classification: bool,
    features: list[str] | None,
    groups: np.ndarray | None,
    time: np.ndarray | None,
    assume_independent: bool,
) -> Safeguards:
    """Check `frame`, whose column names must be distinct strings. `groups` and `time` are codes from 0.

    The named `features` are never excluded. The other columns can still reveal subjects and dates.
    """
    safeguards = Safeguards(groups, time)
    if len(frame) < MIN_ROW_COUNT or y.min() == y.max():
        return safeguards
    rng = np.random.default_rng(0)  # the findings describe the table, so they must not depend on `seed`
    data = AuditDataset(frame, y, None, None, is_classification)
    columns = data.columns
    assert columns is not None
    is_date = find_date_columns(frame, columns)
    is_identifier = find_identifiers(data, columns, rng) & ~is_date
    if features is None:
        is_function = _find_derived_columns(data, columns, is_date, time, rng) & ~is_identifier
        _exclude_columns(safeguards, columns.names, is_identifier, is_function)
        features = [name for name in columns.names if name not in safeguards.excluded]
    feature_data = data.select_columns(frame.columns.get_indexer(features))
    if not assume_independent:
        _group_subjects(safeguards, data, columns, is_identifier)
        if time is None:  # with time, equal rows in different periods are not duplicates
            _group_duplicates(safeguards, find_duplicates(feature_data, rng))
            _order_by_date(safeguards, data, columns, is_date, rng)
    is_ordered = safeguards.time is not None or safeguards.groups is not None
    safeguards.findings = [
        finding
        for finding in check_data(feature_data, None, rng).findings
        if finding.columns or not is_ordered
    ]
    return safeguards


def _find_derived_columns(
    data: AuditDataset,
    columns: RankedColumns,
    is_date: np.ndarray,
    time: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a mask (p,) of the columns that are computed from y."""
    rows = rng.permutation(data.n)[:_MAX_SAMPLE_ROWS]
    times = [*columns.ranks[is_date & (columns.level_counts > 1)], *([] if time is None else [time])]
    is_derived = find_target_indicators(data, columns, rows)
    # If y grows with time, so that it determines the time, then its own previous value is a function of it.
    with np.errstate(invalid="ignore"):
        has_trend = any(abs(np.corrcoef(t, data.ranked_target)[0, 1]) > _MIN_TREND_CORRELATION for t in times)
    if has_trend:
        return is_derived | [np.array_equal(column, data.target) for _, column in data.X.items()]
    is_derived |= find_target_functions(data, columns, rows)
    return is_derived | find_noisy_copies(data)


def _exclude_columns(
    safeguards: Safeguards, names: list[str], is_identifier: np.ndarray, is_function: np.ndarray
) -> None:
    for reason, mask in {IDENTIFIER: is_identifier, TARGET_FUNCTION: is_function}.items():
        if excluded_names := [names[index] for index in np.flatnonzero(mask)]:
            safeguards.excluded |= dict.fromkeys(excluded_names, reason)
            subject = "it is" if len(excluded_names) == 1 else "each is"
            safeguards.actions.append(
                f"Excluded {format_list(map(repr, excluded_names))}: {subject} {reason}."
            )
    if len(safeguards.excluded) == len(names):
        raise DataError(
            f"No feature is left. {' '.join(safeguards.actions)} To use a column all the same, name it with "
            "features=."
        )


def _group_subjects(
    safeguards: Safeguards, data: AuditDataset, columns: RankedColumns, is_identifier: np.ndarray
) -> None:
    """Group by the repeated identifier whose rows have the most similar targets.

    An identifier that is coarser than the user's groups, such as a site, would change the user's question.
    """
    given_count = 0 if safeguards.groups is None else safeguards.groups.max() + 1
    if given_count and safeguards.time is not None:
        return
    candidates = []
    for index in np.flatnonzero(is_identifier & (columns.level_counts > given_count)):
        codes = encode_subjects(columns, int(index))
        order = codes.argsort()
        is_repeat = codes[order[1:]] == codes[order[:-1]]
        groups = _merge_groups(safeguards.groups, codes) if is_repeat.any() else None
        if groups is not None:
            agreement = data.compute_target_agreement(order[1:][is_repeat], order[:-1][is_repeat])
            candidates.append((agreement * is_repeat.sum(), columns.names[index], groups))
    if not candidates:
        return
    _, name, safeguards.groups = max(candidates, key=lambda candidate: candidate[0])
    safeguards.subject_column = name
    treatment = "stay in one fold" if safeguards.time is None else "are one group"
    safeguards.actions.append(f"Values of {name!r} repeat, so the rows that share one {treatment}.")


def _group_duplicates(safeguards: Safeguards, codes: np.ndarray | None) -> None:
    if codes is None or (groups := _merge_groups(safeguards.groups, codes)) is None:
        return
    safeguards.groups, safeguards.duplicate_count = groups, int((np.bincount(codes)[codes] > 1).sum())
    safeguards.actions.append(
        f"{safeguards.duplicate_count:,} rows have a duplicate or near-duplicate. Each set of them stays in "
        "one fold."
    )


def _merge_groups(groups: np.ndarray | None, codes: np.ndarray) -> np.ndarray | None:
    """Join the rows that share a group or a code. Return None if that changes nothing, or joins too many."""
    if groups is not None:
        size = groups.max() + codes.max() + 2
        graph = sparse.coo_array((np.ones(len(codes)), (groups, codes + groups.max() + 1)), (size, size))
        codes = pd.factorize(connected_components(graph, directed=False)[1][groups])[0]
        if codes.max() == groups.max():
            return None
    sizes = np.bincount(codes)
    return (
        codes if len(sizes) >= _MIN_GROUP_COUNT and sizes.max() <= _MAX_GROUP_FRACTION * len(codes) else None
    )


def _order_by_date(
    safeguards: Safeguards,
    data: AuditDataset,
    columns: RankedColumns,
    is_date: np.ndarray,
    rng: np.random.Generator,
) -> None:
    result = find_autocorrelated_date(data, columns, is_date, safeguards.groups, rng)
    if result is None:
        return
    index, autocorrelation = result
    # A missing date ranks last, so its row is never used to predict another.
    safeguards.time, safeguards.date_column = columns.ranks[index], columns.names[index]
    safeguards.actions.append(
        f"The target is autocorrelated along {safeguards.date_column!r} ({autocorrelation.value:.2f} at lag "
        f"{autocorrelation.lag}), so each model is trained on earlier rows only."
    )
