"""Test whether y depends on a single column, on an identifier, on the row order or on its own past.

Rerunning a procedure cannot reveal these problems. A legitimate signal can have the same pattern, so all
findings are warnings. Only a column that determines y, is a function of y, or identifies rows voids a score.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from simkit.data_checks.dataset import AuditDataset
from simkit.data_checks.finding import Finding
from simkit.data_checks.ranked_columns import MAX_CHUNK_ELEMENTS, RankedColumns
from simkit.data_checks.serial_dependence import detect_autocorrelation
from simkit.data_checks.target_functions import find_target_functions
from simkit.utils.chunking import iter_slices
from simkit.utils.formatting import format_list

_SIGNIFICANCE_LEVEL = 0.005  # for each check, after Bonferroni correction over the columns
_MIN_PROXY_AGREEMENT = 0.85  # the agreement of y between rows that are adjacent when sorted by the column
_MIN_COPY_AGREEMENT = 0.99  # a feature whose signal is 5 times its noise has about 0.96
_MIN_CORRELATION = 0.1  # smaller effects get no warning, even if they are significant
_MAX_SAMPLE_ROWS = 100_000  # enough to detect effects of these sizes


class DataCheckResult(NamedTuple):
    """The warnings, and whether y or a column of X is autocorrelated."""

    findings: list[Finding]
    has_serial_dependence: bool


def check_data(
    data: AuditDataset, duplicate_codes: np.ndarray | None, rng: np.random.Generator
) -> DataCheckResult:
    """Run all checks. `duplicate_codes` is the result of `find_duplicates`."""
    serial_findings = list(_check_serial_dependence(data))
    findings = [
        *_check_columns(data, rng),
        *_report_duplicates(duplicate_codes),
        *_check_row_order(data),
        *serial_findings,
    ]
    return DataCheckResult(findings, bool(serial_findings) or _has_autocorrelated_features(data))


def _check_columns(data: AuditDataset, rng: np.random.Generator) -> Iterator[Finding]:
    """Sort the rows by each column and compare y in adjacent rows, which detects any shape of dependence."""
    columns = data.columns
    if columns is None:
        return
    rows = rng.permutation(data.n)[:_MAX_SAMPLE_ROWS]  # shuffled, so that row order does not break ties
    p, binary_target = len(columns.names), data.binary_target
    agreements, p_values = np.empty(p), np.empty(p)
    for chunk in iter_slices(p, MAX_CHUNK_ELEMENTS // len(rows)):
        order = rows[columns.ranks[chunk][:, rows].argsort()]
        agreements[chunk] = data.compute_target_agreement(order[:, 1:], order[:, :-1])
        p_values[chunk] = _compute_runs_test_p_values(binary_target[order])
    # Normalize by the agreement for a copy of y, which is below 1 because y changes between its levels.
    order = rows[data.ranked_target[rows].argsort()]
    agreements /= data.compute_target_agreement(order[1:], order[:-1])
    yield from _find_target_proxy_columns(data, columns, rows, agreements, p_values)
    yield from _find_predictive_identifiers(data, columns, rows, agreements, p_values)


def _find_target_proxy_columns(
    data: AuditDataset, columns: RankedColumns, rows: np.ndarray, agreements: np.ndarray, p_values: np.ndarray
) -> Iterator[Finding]:
    """Report the copies of y, and then the columns that are only strong predictors of it."""
    p = len(columns.names)
    is_significant = p_values * p < _SIGNIFICANCE_LEVEL
    is_proxy = (agreements >= _MIN_PROXY_AGREEMENT) & is_significant & ~columns.is_identifier
    is_copy = find_target_functions(data, columns, rows)
    if data.time is None:  # the previous value of a smooth series is a valid feature with this agreement
        is_copy |= is_proxy & (agreements >= _MIN_COPY_AGREEMENT)
    for column in np.flatnonzero(is_copy):
        yield Finding(
            "giveaway",
            f"Column {columns.names[column]!r} appears to be derived from the target",
            "It is a function of the target, or predicts it almost without error.",
            "Leave it out of X, unless it is known when the prediction is made.",
            (columns.names[column],),
            voids_score=True,
        )
    proxies = np.flatnonzero(is_proxy & ~is_copy)
    if not len(proxies):
        return
    proxies = proxies[np.argsort(-agreements[proxies], kind="stable")]
    names, strongest = tuple(columns.names[column] for column in proxies), proxies[0]
    evidence = (
        f"On its own it accounts for {min(agreements[strongest], 1):.0%} of the target "
        f"({_format_p_value(p_values[strongest] * p)}, corrected for {p} columns)."
    )
    if len(names) > 1:
        evidence += f" Also flagged: {format_list(map(repr, names[1:]))}."
    yield Finding(
        "giveaway",
        f"Column {names[0]!r} may be a proxy for the target",
        evidence,
        "Check that it is known when the prediction is made, and is not derived from the target. "
        "If in doubt, leave it out.",
        names,
    )


def _find_predictive_identifiers(
    data: AuditDataset, columns: RankedColumns, rows: np.ndarray, agreements: np.ndarray, p_values: np.ndarray
) -> Iterator[Finding]:
    """Test each identifier for local dependence (the runs test) and for a trend."""
    identifiers = np.flatnonzero(columns.is_identifier)
    for column in identifiers:
        tests = [
            (np.sqrt(max(agreements[column], 0)), p_values[column]),
            _compute_trend(data, rows, columns.ranks[column, rows]),
        ]
        p_value = min(
            (p_value for correlation, p_value in tests if correlation > _MIN_CORRELATION), default=1
        )
        p_value *= len(tests) * len(identifiers)
        if p_value < _SIGNIFICANCE_LEVEL:
            yield Finding(
                "identifier",
                f"Column {columns.names[column]!r} looks like an identifier, and predicts the target",
                "Rows with equal or nearby values of it have similar targets "
                f"({_format_p_value(p_value)}, corrected).",
                "Leave it out of X. If it identifies a subject with several rows, pass it as groups.",
                (columns.names[column],),
                voids_score=not (columns.is_free_text[column] or _is_declared(data, columns.ranks[column])),
            )


def _is_declared(data: AuditDataset, ranks: np.ndarray) -> bool:
    """Return whether the time or the groups explain why the identifier with these `ranks` predicts y."""
    if data.rows_by_time is not None and (np.diff(ranks[data.rows_by_time]) >= 0).all():
        return True
    rows = _select_independent_rows(data)
    if data.group_codes is None or (ranks != ranks[rows][data.group_codes]).any():
        return False
    # A trend over the groups, as when the cases are numbered before the controls, leaks across them.
    return _compute_trend(data, rows, ranks[rows])[1] >= _SIGNIFICANCE_LEVEL


def _report_duplicates(duplicate_codes: np.ndarray | None) -> Iterator[Finding]:
    if duplicate_codes is None:
        return
    has_duplicate = np.bincount(duplicate_codes)[duplicate_codes] > 1
    example_rows = np.flatnonzero(duplicate_codes == duplicate_codes[has_duplicate.argmax()])
    yield Finding(
        "duplicates",
        "Some rows are duplicates or near-duplicates",
        f"{has_duplicate.sum()} of {len(duplicate_codes)} rows have a duplicate or near-duplicate with a "
        f"similar target, such as those at positions {example_rows[0]} and {example_rows[1]}, counting "
        "from 0. Chance does not explain them.",
        "Drop the duplicates, or give them one group and split by group.",
    )


def _check_row_order(data: AuditDataset) -> Iterator[Finding]:
    if data.rows_by_time is not None:
        return
    rows = _select_independent_rows(data)
    correlation, p_value = _compute_trend(data, rows, np.arange(len(rows), dtype=float))
    if correlation > _MIN_CORRELATION and p_value < _SIGNIFICANCE_LEVEL:
        yield Finding(
            "row order",
            "The order of the rows predicts the target",
            f"Their rank correlation is {correlation:.2f} ({_format_p_value(p_value)}).",
            "Keep row numbers out of X. If the rows were merely sorted, shuffle the folds. If they are in "
            "order of time, pass time and train on the past only.",
        )


def _check_serial_dependence(data: AuditDataset) -> Iterator[Finding]:
    """Apply the Ljung-Box test to y in time order, or else in row order."""
    rows = _select_independent_rows(data) if data.rows_by_time is None else data.rows_by_time
    series = (data.binary_target if data.classes else data.ranked_target)[rows].astype(float)
    if autocorrelation := detect_autocorrelation(series):
        remedy = "Test on rows that come after the training rows, as ForwardChaining and TimeSeriesSplit do."
        if data.rows_by_time is None:
            remedy += (
                " Pass time or groups, whichever causes the dependence, so that the audit tests the split."
            )
        yield Finding(
            "serial dependence",
            f"The target is autocorrelated in {'row order' if data.rows_by_time is None else 'time'}",
            f"Its autocorrelation is {autocorrelation.value:.2f} at lag {autocorrelation.lag} "
            f"(Ljung-Box {_format_p_value(autocorrelation.p_value)}).",
            remedy,
        )


def _has_autocorrelated_features(data: AuditDataset) -> bool:
    """Return whether a column has a significant positive autocorrelation at lag 1, or cannot be tested."""
    if data.rows_by_time is None:
        return False
    if data.columns is None or data.is_column_subset:
        return True
    critical_value = -special.ndtri(_SIGNIFICANCE_LEVEL / len(data.columns.names)) / np.sqrt(data.n)
    centered_columns = (ranks[data.rows_by_time] - 0.5 for ranks in data.columns.ranks)
    return any(x[1:] @ x[:-1] > critical_value * (x @ x) for x in centered_columns)


def _select_independent_rows(data: AuditDataset) -> np.ndarray:
    """Return the first row of each group, or all rows if there are no groups."""
    if data.group_codes is None:
        return np.arange(data.n)
    return np.unique(data.group_codes, return_index=True)[1]


def _compute_runs_test_p_values(sequences: np.ndarray) -> np.ndarray:
    """Return the exact Wald-Wolfowitz p-value for too few runs, in each row of a boolean array (m, n).

    All rows must have the same number of true values.
    """
    n, true_count = sequences.shape[1], int(sequences[0].sum())
    if true_count in (0, n):
        return np.ones(len(sequences))
    # With t transitions, one value has t // 2 + 1 runs and the other (t - 1) // 2 + 1. There are
    # C(count - 1, runs - 1) ways to divide a value's count into runs.
    transitions = np.arange(1, n)
    larger, smaller = transitions // 2, (transitions - 1) // 2
    log_counts = np.logaddexp(
        _compute_log_binomial(true_count - 1, larger) + _compute_log_binomial(n - true_count - 1, smaller),
        _compute_log_binomial(true_count - 1, smaller) + _compute_log_binomial(n - true_count - 1, larger),
    )
    cdf = np.exp(log_counts - _compute_log_binomial(n, np.array(true_count))).cumsum()
    return cdf[(sequences[:, 1:] != sequences[:, :-1]).sum(1) - 1]


def _compute_log_binomial(n: int, k: np.ndarray) -> np.ndarray:
    """Return log C(n, k), which is -inf for k > n."""
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(np.maximum(n - k + 1, 0))


def _compute_trend(data: AuditDataset, rows: np.ndarray, positions: np.ndarray) -> tuple[float, float]:
    """Return the absolute rank correlation of y[rows] with `positions`, and its p-value.

    In classification these are the correlation ratio and the Kruskal-Wallis p-value.
    """
    positions = positions - positions.mean()
    if data.classes:
        counts, sums = np.bincount(data.target[rows]), np.bincount(data.target[rows], positions)
        explained = (sums[counts > 0] ** 2 / counts[counts > 0]).sum()
        degrees_of_freedom = max(1, np.count_nonzero(counts) - 1)
    else:
        y = data.ranked_target[rows] - data.ranked_target[rows].mean()
        explained, degrees_of_freedom = (y @ positions) ** 2 / max(y @ y, 1e-300), 1
    r_squared = explained / max(positions @ positions, 1e-300)
    return np.sqrt(r_squared), special.chdtrc(degrees_of_freedom, (len(rows) - 1) * r_squared)


def _format_p_value(p_value: float) -> str:
    return "p < 1e-12" if p_value < 1e-12 else f"p = {p_value:.1g}"
