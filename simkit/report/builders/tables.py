"""Choose the columns, caption and notes of the tables for each kind of result."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from simkit.cube import accessors
from simkit.exceptions import SettingError
from simkit.report.builders.provenance import (
    format_estimator_notes,
    format_failure_causes,
    format_run_warnings,
)
from simkit.report.builders.table_layout import HeadingFormatter, arrange_rows, has_nonzero_flag
from simkit.report.sections import Table
from simkit.utils.formatting import format_count, format_labels, format_number, format_with_error

# Columns map variable names to headers. Accuracy has columns and a note for each value of `against`.
_ACCURACY_COLUMNS_AND_NOTE = {
    "true_risk": (
        {"bias": "Bias", "error_variance": "Error variance", "rmse": "RMSE"},
        "The error is the estimate minus its own dataset's true risk. RMSE² = bias² + error variance.",
    ),
    "expected_risk": (
        {"bias": "Bias", "variance": "Variance", "rmse_expected": "RMSE"},
        "The error is the estimate minus the mean true risk. RMSE² = bias² + variance.",
    ),
}
_COVERAGE_COLUMNS = {
    "coverage": "Covers true risk",
    "coverage_expected": "Covers its mean",
    "miss_below": "Risk below",
    "miss_above": "Risk above",
    "width": "Width",
}
_SELECTION_COLUMNS = {"chosen_risk": "Risk of choice", "regret": "Regret", "optimism": "Optimism"}
_CONTRAST_COLUMNS = {
    "bias": "Bias",
    "error_variance": "Error variance",
    "rmse": "RMSE",
    "win_rate": "Win rate",
}
_DECOMPOSITION_COLUMNS = {"bias_squared": "Bias²", "variance": "Variance", "noise": "Noise", "risk": "Risk"}
_REQUIRED_VARIABLES = {
    "simulation": {
        "expected_risk",
        "bias",
        "variance",
        "rmse",
        "error_variance",
        "rmse_expected",
        "heavy_tailed",
        "failed",
    },
    "selection": set(_SELECTION_COLUMNS),
    "contrast": set(_CONTRAST_COLUMNS),
    "decomposition": set(_DECOMPOSITION_COLUMNS),
    "estimate": {"estimate"},
    "comparison": {"difference", "lower", "upper", "estimate"},
}


def detect_kind(result: xr.Dataset) -> str:
    """Return the `kind` attribute, or "" if it is unknown or a variable that it requires is missing."""
    kind = accessors.get_kind(result)
    return kind if kind in _REQUIRED_VARIABLES and _REQUIRED_VARIABLES[kind] <= set(result.data_vars) else ""


def build_tables(result: xr.Dataset, against: str = "true_risk") -> list[Table]:
    """Build the tables of `result`, with the main table first. `against` is as in `sk.table`."""
    summaries = _load_nonempty_summaries(result)
    match detect_kind(result):
        case "simulation":
            accuracy = _build_accuracy_table(result, summaries, against)
            return [accuracy, _build_coverage_table(summaries)] if "coverage" in summaries else [accuracy]
        case "selection":
            return [_build_selection_table(summaries)]
        case "contrast":
            subject = f"{result.attrs.get('a')} minus {result.attrs.get('b')}"
            note = "The win rate is the proportion of datasets in which the first is closer to the true risk."
            return [_build_annotated_table(summaries, _CONTRAST_COLUMNS, subject, note)]
        case "decomposition":
            subject, note = "The components of the learner's risk", "Risk = bias² + variance + noise."
            return [_build_annotated_table(summaries, _DECOMPOSITION_COLUMNS, subject, note)]
        case "estimate":
            return [_build_estimate_table(summaries)]
        case "comparison":
            return [_build_comparison_table(summaries)]
    return [_build_generic_table(summaries)]


def build_tidy_table(result: xr.Dataset) -> Table:
    """Build a table with one row for each cell, and one column for each coordinate and summary."""
    summaries = _load_nonempty_summaries(result)
    if "loss" in result.attrs and "loss" not in summaries.variables:
        summaries = summaries.assign_coords(loss=result.attrs["loss"])
    if summaries.dims:
        frame = summaries.to_dataframe().reset_index()
    else:
        frame = summaries.expand_dims("_").to_dataframe()
    frame = frame[[*(name for name in frame if name not in summaries.data_vars), *summaries.data_vars]]
    return Table(list(frame), list(frame.itertuples(index=False, name=None)))


def build_dataframe_table(frame: pd.DataFrame) -> Table:
    """Convert a DataFrame. A column `NAME_mcse` becomes the standard errors of the column `NAME`."""
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in frame]
    mcse_indices = {j: names.index(f"{name}_mcse") for j, name in enumerate(names) if f"{name}_mcse" in names}
    value_indices = [j for j in range(len(names)) if j not in mcse_indices.values()]

    def make_entry(row: tuple[Any, ...], j: int) -> Any:
        if pd.isna(row[j]) is True:  # `isna` returns an array for an array-valued entry
            return None
        return (row[j], row[mcse_indices[j]]) if j in mcse_indices else row[j]

    rows = [[make_entry(row, j) for j in value_indices] for row in frame.itertuples(index=False, name=None)]
    return Table([names[j] for j in value_indices], rows)


def _load_nonempty_summaries(result: xr.Dataset) -> xr.Dataset:
    summaries = accessors.load_summaries(result)
    if not summaries.data_vars or not all(summaries.sizes.values()):
        raise SettingError(
            "A table needs summaries, but result is empty or has only single replicates. "
            "Pass a Dataset with variables that have no 'rep' dimension."
        )
    return summaries


def _format_caption(result: xr.Dataset, subject: str) -> str:
    details = [accessors.format_loss(result)]
    if "n" in result.coords and result.n.size == 1:
        details.append(format_count(int(result.n.item()), "row"))
    if "reps" in result.attrs:
        details.append(format_count(int(result.attrs["reps"]), "replicate"))
    return f"{subject}: {', '.join(filter(None, details))}." if any(details) else ""


def _build_annotated_table(
    summaries: xr.Dataset,
    columns: dict[str, str],
    subject: str,
    note: str = "",
    format_heading: HeadingFormatter | None = None,
) -> Table:
    """Build a table of `columns`, with notes and extra columns for heavy tails, infinities and failures."""
    columns, dims = dict(columns), summaries[list(columns)].dims
    if any(f"{name}_mcse" in summaries and summaries[f"{name}_mcse"].notnull().any() for name in columns):
        note = f"± is one Monte Carlo standard error. {note}".strip()
    notes = [note] if note else []
    if has_nonzero_flag(summaries, "heavy_tailed", dims):
        median_names = [name for name in accessors.MEDIAN_SUMMARIES.values() if name in summaries]
        columns |= {name: accessors.format_summary_title(name) for name in median_names}
        advice = ": read the median." if median_names else "."
        notes.append(f"† Heavy-tailed. A few replicates dominate, so means and their errors mislead{advice}")
    if any(summaries[name].dtype.kind == "f" and np.isinf(summaries[name]).any() for name in columns):
        notes.append("inf: the estimate or the risk is infinite in some replicates.")
    if has_nonzero_flag(summaries, "failed", dims):
        columns["failed"] = "Failed"
    notes += (
        format_run_warnings(summaries) + format_failure_causes(summaries) + format_estimator_notes(summaries)
    )
    return Table(
        *arrange_rows(summaries, columns, format_heading), _format_caption(summaries, subject), notes
    )


def _build_accuracy_table(cube: xr.Dataset, summaries: xr.Dataset, against: str) -> Table:
    columns, note = _ACCURACY_COLUMNS_AND_NOTE[against]
    varying_dims = accessors.list_varying_dims(summaries)
    if varying_dims and "estimator" not in varying_dims:
        subject = f"{accessors.format_dim_labels(summaries, 'estimator')[0]} against the true risk"
        return _build_annotated_table(summaries, {"expected_risk": "True risk"} | columns, subject, note)
    is_heavy_tailed = summaries.heavy_tailed
    if "estimator" in is_heavy_tailed.dims:
        is_heavy_tailed = is_heavy_tailed.all("estimator")

    def format_heading(indexers: dict[str, int], group_label: str) -> str:
        risk, mcse, needs_median = (
            values.variable.isel(indexers).values.item()
            for values in (summaries.expected_risk, summaries.expected_risk_mcse, is_heavy_tailed)
        )
        text = format_with_error(risk, mcse)
        if needs_median and accessors.has_replicates(cube):
            median = accessors.compute_median(accessors.load_first_replicates(cube.true_risk.isel(indexers)))
            text += f" (median about {format_number(median.item(), 2)})"
        return f"{group_label}: true risk {text}" if group_label else f"True risk {text}"

    subject = "Each estimator against the true risk"
    return _build_annotated_table(summaries, columns, subject, note, format_heading)


def _build_coverage_table(summaries: xr.Dataset) -> Table:
    levels = accessors.get_interval_levels(summaries).values()
    percentages = " and ".join(sorted({f"{100 * level:g}%" for level in levels if level}))
    subject = f"Coverage of the {percentages} intervals" if percentages else "Coverage of the intervals"
    note = "Risk below and risk above are how often the true risk falls on that side of the interval."
    summaries = accessors.select_interval_estimators(summaries).drop_vars("heavy_tailed")
    return Table(*arrange_rows(summaries, _COVERAGE_COLUMNS), _format_caption(summaries, subject), [note])


def _build_selection_table(summaries: xr.Dataset) -> Table:
    columns = _SELECTION_COLUMNS
    note = "Regret is the chosen model's risk minus the best one's. Optimism is that risk minus its estimate."
    if summaries.attrs.get("against") == "split_risk":
        note += " Risks are those of the models that the estimator trained, not refitted on all rows."
    if "frequency" in summaries and "model" in summaries.dims:
        model_labels = np.array(format_labels(accessors.get_labels(summaries, "model")))
        modes = summaries.regret.copy(data=model_labels[summaries.frequency.fillna(-1).argmax("model")])
        summaries["modal_model"] = modes.where(summaries.frequency.notnull().any("model"), "")
        summaries, columns = summaries.drop_dims("model"), {"modal_model": "Usual choice"} | columns
    return _build_annotated_table(summaries, columns, "What each estimator's choice of model costs", note)


def _build_estimate_table(summaries: xr.Dataset) -> Table:
    columns = {"estimate": "Estimate"}
    for name in ("lower", "upper"):
        if name in summaries:
            columns[name] = name.capitalize()
            # An estimator without an interval gets an empty entry instead of "n/a".
            summaries[name] = summaries[name].astype(object)
            summaries[name].values[pd.isna(summaries[name].values)] = None
    return _build_annotated_table(summaries, columns, "Estimated risk")


def _build_comparison_table(summaries: xr.Dataset) -> Table:
    settings = accessors.read_json_attribute(summaries, "settings", {})
    rows: list[list[Any]] = [
        [f"{side}: {settings.get(side, '')}", value, None, None]
        for side, value in zip("ab", summaries.estimate.values, strict=True)
    ]
    rows.append(["a minus b", summaries.difference, summaries.lower, summaries.upper])
    columns = ["Learner", "Estimate", "Lower", "Upper"]
    return Table(
        columns, rows, _format_caption(summaries, "Estimated risk"), format_estimator_notes(summaries)
    )


def _build_generic_table(summaries: xr.Dataset) -> Table:
    names = [str(name) for name in summaries.data_vars]
    auxiliary_names = {"heavy_tailed", "failed", *(f"{name}_mcse" for name in names)}
    columns = {name: accessors.format_summary_title(name) for name in names if name not in auxiliary_names}
    return _build_annotated_table(summaries, columns or {name: name for name in names}, "Measured")
