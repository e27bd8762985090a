"""Assemble the report of a Dataset from its findings, figures, tables and settings."""

import math
import re

import xarray as xr

from simkit.cube import accessors
from simkit.report.builders import findings
from simkit.report.builders.figures import build_figures
from simkit.report.builders.provenance import build_reproduction_sections, format_run_warnings
from simkit.report.builders.tables import build_tables, detect_kind
from simkit.report.page import Page
from simkit.report.sections import Heading, Lead, Paragraph, Section
from simkit.utils.formatting import format_count, format_list, truncate_text

_MAX_LEAD_SENTENCES = 3
_MAX_TABLE_ROWS = 300
_MAX_TABLE_MODELS = 16
_MAX_REPR_LENGTH = 90
_TITLE_AND_SUMMARIZER_BY_KIND = {
    "simulation": ("How well is the risk estimated?", findings.summarize_simulation),
    "selection": ("Which estimator chooses the best model?", findings.summarize_selection),
    "contrast": ("Which of two estimators is more accurate?", findings.summarize_contrast),
    "decomposition": ("Where does the learner's risk come from?", findings.summarize_decomposition),
    "estimate": ("What is the learner's risk on these data?", findings.summarize_estimate),
    "comparison": ("Which of two learners is better?", findings.summarize_comparison),
}


def build_page(result: xr.Dataset) -> Page:
    """Build the report of any Dataset. One of no known kind gets figures and a table, but no finding."""
    kind = detect_kind(result)
    table_sections = _build_table_sections(result, kind)
    summaries = accessors.load_summaries(result)
    loaded_result = result.assign(summaries.data_vars)
    sections: list[Section] = []
    title = "Results"
    if kind:
        title, summarize = _TITLE_AND_SUMMARIZER_BY_KIND[kind]
        sentences = list(filter(None, summarize(loaded_result))) or ["No cell has a finite value."]
        sections.append(Lead(" ".join(sentences[:_MAX_LEAD_SENTENCES])))
        if remaining_sentences := sentences[_MAX_LEAD_SENTENCES:]:
            sections.append(Paragraph(" ".join(remaining_sentences)))
    if run_warnings := format_run_warnings(summaries):
        sections.append(Lead(" ".join(run_warnings), "unsure"))
    if figures := build_figures(loaded_result, kind):
        sections += [Heading("Figures"), *figures]
    sections += [Heading("Tables"), *table_sections, *build_reproduction_sections(result)]
    return Page(title, sections, _format_subtitle(result))


def _shorten_repr(text: str) -> str:
    rounded = re.sub(r"\d+\.\d{6,}", lambda match: f"{float(match[0]):.3g}", text)
    return truncate_text(rounded, _MAX_REPR_LENGTH)


def _format_subtitle(result: xr.Dataset) -> str:
    settings = accessors.read_json_attribute(result, "settings", {})
    subject = _shorten_repr(settings.get("learner", ""))
    distributions = settings.get("distribution", [])
    if len(distributions) == 1:
        subject += f" on {_shorten_repr(distributions[0])}"
    elif distributions:
        subject += f" on {format_count(len(distributions), 'distribution')}"
    subject = subject or " against ".join(_shorten_repr(settings[side]) for side in "ab" if side in settings)
    reps = format_count(int(result.attrs["reps"]), "replicate") if "reps" in result.attrs else ""
    return "; ".join(filter(None, [subject, accessors.format_loss(result), reps]))


def _build_table_sections(result: xr.Dataset, kind: str) -> list[Section]:
    """Build the tables. If they are too long, keep evenly spaced labels and say so."""
    sizes = _choose_subsample_sizes(result, kind)
    if not sizes:
        return [*build_tables(result)]
    indexers = {
        dim: accessors.make_evenly_spaced_indices(result.sizes[dim], size) for dim, size in sizes.items()
    }
    counts = format_list(
        f"{size} of the {result.sizes[dim]} values of {accessors.get_dim_title(result, dim)}"
        for dim, size in sizes.items()
    )
    notice = Paragraph(f'Shown here: {counts}. sk.table(result, "csv") has them all.')
    return [notice, *build_tables(result.isel(indexers))]


def _choose_subsample_sizes(result: xr.Dataset, kind: str) -> dict[str, int]:
    """Return the new size of each dimension that must shrink. The longest shrinks first, `estimator` last."""
    excluded_dim = "model" if kind == "selection" else None  # its table has no row for each model
    sizes = {dim: result.sizes[dim] for dim in accessors.list_varying_dims(result, excluded_dim)}
    if "model" in sizes and accessors.is_numeric(result, "model"):
        sizes["model"] = min(sizes["model"], _MAX_TABLE_MODELS)
    while math.prod(sizes.values()) > _MAX_TABLE_ROWS:
        longest_dim = max(sizes, key=lambda dim: (sizes[dim] > 1, dim != "estimator", sizes[dim]))
        sizes[longest_dim] -= max(1, sizes[longest_dim] // 8)
    return {dim: size for dim, size in sizes.items() if size < result.sizes[dim]}
