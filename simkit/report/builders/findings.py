"""Summarize each kind of result in sentences that are computed from its values.

Each `summarize_*` function takes a result with loaded summaries and returns sentences in order of importance.
An empty string is a sentence that does not apply. A "setting" is one cell of the dimensions other than
`estimator`.
"""

import numpy as np
import xarray as xr

from simkit.cube import accessors
from simkit.report.builders.bias_findings import describe_biases
from simkit.report.builders.significance import (
    RELATIVE_TOLERANCE,
    compute_critical_value,
    get_replicate_count,
    join_clauses,
    reshape_by_estimator,
)
from simkit.utils.formatting import format_count, format_list, format_number, format_with_error

_MIN_REPLICATES = 10
_MAX_RANKED_ESTIMATORS = 3
_TIE_STANDARD_ERRORS = 2
# Differences below this tolerance are floating-point error.
_RMSE_TOLERANCE = 1e-15


def summarize_simulation(cube: xr.Dataset) -> list[str]:
    """Describe coverage, the lowest RMSE, biases, heavy tails and the lowest true risk."""
    if warning := _format_replicate_warning(cube):
        return [warning]
    is_heavy_tailed = _ensure_estimator_dim(cube[["heavy_tailed"]]).heavy_tailed.astype(bool)
    minimum_risk = _describe_minimum(cube, "expected_risk", "The true risk", is_heavy_tailed.all("estimator"))
    cube = _ensure_estimator_dim(cube)
    return [
        *_describe_coverage(cube),
        _describe_ranking(cube, "rmse", "RMSE"),
        *describe_biases(cube),
        _describe_heavy_tails(cube, "median_error", "error"),
        minimum_risk,
    ]


def summarize_selection(result: xr.Dataset) -> list[str]:
    """Rank the estimators by regret."""
    if warning := _format_replicate_warning(result):
        return [warning]
    result = _ensure_estimator_dim(result.drop_dims("model", errors="ignore"))
    return [
        _describe_ranking(result, "regret", "regret"),
        _describe_heavy_tails(result, "median_regret", "regret"),
        "Regret is how much more risk the chosen model has than the best one.",
    ]


def summarize_contrast(result: xr.Dataset) -> list[str]:
    """State which of two estimators has a significantly lower RMSE, and in how many settings."""
    if warning := _format_replicate_warning(result):
        return [warning]
    a, b = result.attrs["a"], result.attrs["b"]
    is_testable = ~result.heavy_tailed.astype(bool) & np.isfinite(result.rmse) & np.isfinite(result.rmse_mcse)
    margin = compute_critical_value(result, int(is_testable.sum())) * result.rmse_mcse + _RMSE_TOLERANCE
    a_wins = int((is_testable & (result.rmse < -margin)).sum())
    b_wins = int((is_testable & (result.rmse > margin)).sum())
    no_difference = f"The run does not tell the RMSE of {a} from that of {b}."
    heavy_tails = _describe_heavy_tails(result)
    setting_count = is_testable.size
    if setting_count == 1:
        win_rate = _format_summary(result, "win_rate", percent=True)
        closeness = f"{a} is closer to the true risk in {win_rate} of datasets."
        if not a_wins and not b_wins:
            return [no_difference, closeness, heavy_tails]
        difference = format_with_error(abs(result.rmse.item()), result.rmse_mcse.item())
        return [f"{a} has a {'lower' if a_wins else 'higher'} RMSE than {b}, by {difference}.", closeness]
    if not a_wins and not b_wins:
        return [no_difference, heavy_tails]
    winner, loser = (a, b) if a_wins >= b_wins else (b, a)
    clauses = [f"{winner} has a lower RMSE than {loser} in {max(a_wins, b_wins)} of {setting_count} settings"]
    if a_wins and b_wins:
        clauses.append(f"a higher one in {min(a_wins, b_wins)}")
    tie_count = setting_count - a_wins - b_wins
    ties = f"In the other {tie_count}, the run does not tell them apart." if tie_count else ""
    return [join_clauses(clauses), ties, heavy_tails]


def summarize_decomposition(result: xr.Dataset) -> list[str]:
    """Describe the lowest risk and its three components."""
    is_heavy_tailed = result.heavy_tailed.astype(bool)
    minimum_risk = _describe_minimum(result, "risk", "The risk", is_heavy_tailed)
    if not minimum_risk:
        return [_describe_heavy_tails(result)]
    indexers, _ = _locate_minimum(result.risk.where(~is_heavy_tailed))
    components = format_list(
        f"{_format_summary(result.isel(indexers), name)} is {accessors.format_summary_title(name).lower()}"
        for name in ("bias_squared", "variance", "noise")
    )
    return [minimum_risk, f"Of that, {components}.", _describe_heavy_tails(result)]


def summarize_estimate(result: xr.Dataset) -> list[str]:
    """State each estimator's estimate and interval, at its minimum if there are several models."""
    result = _ensure_estimator_dim(result)
    clauses = []
    for index, label in enumerate(accessors.format_dim_labels(result, "estimator")):
        estimator_result = result.isel(estimator=index)
        if estimator_result.estimate.isnull().all():
            continue
        indexers, cell_label = _locate_minimum(estimator_result.estimate)
        cell = estimator_result.isel(indexers)
        bounds = [
            format_number(cell[name].item(), 3)
            for name in ("lower", "upper")
            if name in cell and cell[name].notnull()
        ]
        interval = f" (interval {' to '.join(bounds)})" if bounds else ""
        location = f" at {cell_label}" if cell_label else ""
        clauses.append(f"{format_number(cell.estimate.item(), 3)}{interval} by {label}{location}")
    if not clauses:
        return []
    if not accessors.list_varying_dims(result, "estimator"):
        return [f"The risk is estimated as {format_list(clauses)}."]
    return [
        f"The least estimated risk is {format_list(clauses)}.",
        "The least of many estimates is optimistic. For the risk of the choice, use a Tuned learner.",
    ]


def summarize_comparison(result: xr.Dataset) -> list[str]:
    """State which learner is better, if the interval for the difference excludes 0."""
    difference, lower, upper = (float(result[name]) for name in ("difference", "lower", "upper"))
    verdict = "These data do not show which learner is better."
    if upper < 0 or lower > 0:
        side = "b" if lower > 0 else "a"
        learner = accessors.read_json_attribute(result, "settings", {}).get(side)
        verdict = f"Learner {side}, {learner}, has the lower risk."
    interval = (
        f"{100 * result.attrs['level']:g}% interval {format_number(lower, 3)} to {format_number(upper, 3)}"
    )
    return [verdict, f"The risk of a minus that of b is {format_number(difference, 3)} ({interval})."]


def _ensure_estimator_dim(result: xr.Dataset) -> xr.Dataset:
    return result if "estimator" in result.dims else result.expand_dims("estimator")


def _locate_minimum(values: xr.DataArray) -> tuple[dict[str, int], str]:
    return accessors.locate_cell(values, int(np.nanargmin(values.values)))


def _format_replicate_warning(result: xr.Dataset) -> str:
    reps = get_replicate_count(result)
    if reps >= _MIN_REPLICATES:
        return ""
    return f"With {format_count(reps, 'replicate')}, nothing can be told apart from chance."


def _format_summary(cell: xr.Dataset, name: str, percent: bool = False) -> str:
    return format_with_error(cell[name].item(), cell[f"{name}_mcse"].item(), percent)


def _describe_minimum(result: xr.Dataset, name: str, subject: str, is_heavy_tailed: xr.DataArray) -> str:
    """Describe the minimum of the summary `name` over the cells that are not heavy-tailed."""
    values = result[name].where(~is_heavy_tailed)
    if not np.isfinite(values).any():
        return ""
    indexers, cell_label = _locate_minimum(values)
    minimum = _format_summary(result.isel(indexers), name)
    if not cell_label:
        return f"{subject} is {minimum}."
    if is_heavy_tailed.any():
        subject = f"Of the settings with reliable means, {subject.lower()}"
    return f"{subject} is least at {cell_label} ({minimum})."


def _describe_ranking(result: xr.Dataset, name: str, title: str) -> str:
    """Name the estimators with the lowest summary `name`, in the settings where none is heavy-tailed."""
    labels = accessors.format_dim_labels(result, "estimator")
    values, mcse = reshape_by_estimator(result, name), reshape_by_estimator(result, f"{name}_mcse")
    is_ranked = ~reshape_by_estimator(result, "heavy_tailed").any(0) & np.isfinite(values).any(0)
    if not is_ranked.any():
        return ""
    if len(labels) == 1:
        if values.size > 1:
            return ""
        return f"The {title} of {labels[0]} is {format_with_error(values.item(), mcse.item())}."
    values = np.where(np.isnan(values), np.inf, values)[:, is_ranked]
    if is_ranked.size == 1:
        values, mcse = values[:, 0], mcse[:, 0]
        best = int(values.argmin())
        is_tied = values - values[best] <= _TIE_STANDARD_ERRORS * np.hypot(mcse, mcse[best])
        sentence = f"{labels[best]} has the lowest {title} ({format_with_error(values[best], mcse[best])})"
        if tied_labels := [labels[i] for i in np.flatnonzero(is_tied) if i != best]:
            sentence += f", though the error bars do not separate it from {format_list(tied_labels)}"
        return sentence + "."
    wins = np.isclose(values, values.min(0), rtol=RELATIVE_TOLERANCE, atol=0).sum(1)
    best, *others = [i for i in np.argsort(-wins, kind="stable")[:_MAX_RANKED_ESTIMATORS] if wins[i]]
    settings = format_count(int(is_ranked.sum()), "setting")
    if not is_ranked.all():
        settings += " with reliable means"
    first_clause = f"{labels[best]} has the lowest {title} in {wins[best]} of {settings}"
    return join_clauses([first_clause, *(f"{labels[i]} in {wins[i]}" for i in others)])


def _describe_heavy_tails(result: xr.Dataset, median_name: str = "", title: str = "") -> str:
    """Report heavy-tailed cells. With one setting, also list the summary `median_name`, if given."""
    is_heavy_tailed = result.heavy_tailed.astype(bool)
    if not is_heavy_tailed.any():
        return ""
    sentence = "A few replicates dominate the means"
    if median_name and not accessors.list_varying_dims(is_heavy_tailed, "estimator"):
        if not is_heavy_tailed.all():
            sentence += " of some estimators"
        labels, medians = accessors.format_dim_labels(result, "estimator"), result[median_name].values.ravel()
        order = [i for i in np.argsort(abs(medians), kind="stable") if not np.isnan(medians[i])]
        median_list = format_list(f"{format_number(medians[i], 2)} for {labels[i]}" for i in order)
        return f"{sentence}. The median {title} is {median_list}."
    if is_heavy_tailed.size > 1:
        sentence += f" in {int(is_heavy_tailed.sum())} of {format_count(is_heavy_tailed.size, 'cell')}"
    return sentence + (", so read the medians there." if median_name else ", which are unreliable.")


def _describe_coverage(cube: xr.Dataset) -> list[str]:
    """State each interval's coverage, or its range over the settings, beside the nominal level."""
    if "coverage" not in cube or not (levels := accessors.get_interval_levels(cube)):
        return []
    cube = accessors.select_interval_estimators(cube)
    labels = accessors.format_dim_labels(cube, "estimator")
    coverage, mcse = reshape_by_estimator(cube, "coverage"), reshape_by_estimator(cube, "coverage_mcse")
    clauses = []
    for i, level in enumerate(levels.values()):
        if coverage[i].size == 1:
            percentage = format_with_error(coverage[i, 0], mcse[i, 0], percent=True)
        else:
            low, high = f"{np.nanmin(coverage[i]):.0%}", f"{np.nanmax(coverage[i]):.0%}"
            percentage = low if low == high else f"{low} to {high}"
        nominal = f" (nominal {100 * level:g}%)" if level else ""
        clauses.append(f"{percentage} for {labels[i]}{nominal}")
    return [f"The proportion of intervals that cover the true risk is {format_list(clauses)}."]
