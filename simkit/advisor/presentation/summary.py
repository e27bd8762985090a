"""Build the terminal's summary: the answer first, and then the comparison of estimators."""

from simkit.advisor.applicable_estimators import FIT_LIMIT_PREFIX
from simkit.advisor.presentation.number_formats import format_interval
from simkit.advisor.presentation.sections import (
    build_answer,
    build_estimator_table,
    build_ranking_sections,
    format_title,
    get_headline_score,
    list_counts,
)
from simkit.advisor.result import Evaluation
from simkit.report.page import Page
from simkit.report.sections import Bullets, Heading, Paragraph
from simkit.utils.formatting import format_list


def build_summary(result: Evaluation, source: str = "", *, is_command: bool = False) -> Page:
    """Build the page for a table from the file `source`. `is_command` selects how options are spelled."""
    sections = build_answer(result, is_command)
    learner = get_headline_score(result).learner
    calibrations = [record for record in result.calibration_records if record.learner == learner]
    if len(calibrations) == 1:
        slope, intercept = map(format_interval, (calibrations[0].slope, calibrations[0].intercept))
        sections.append(
            Paragraph(
                f"Calibration of {learner}: slope {slope}, ideally 1; intercept {intercept}, ideally 0."
            )
        )
    skipped = result.risk.results.skipped
    limit = f"{'--max-fits ' if is_command else 'max_fits='}{result.risk.max_fits}"
    over_limit = [label for label, reason in skipped.items() if reason.startswith(FIT_LIMIT_PREFIX)]
    notes = [f"Not run, {label}: {reason}" for label, reason in skipped.items() if label not in over_limit]
    if over_limit:
        notes.append(f"Not run within {limit}: {format_list(over_limit)}.")
    sections.append(build_estimator_table(result, notes))
    if result.notes:
        sections += [Heading("About the data"), Bullets(result.notes)]
    sections += build_ranking_sections(result.ranking)
    return Page(format_title(result, source), sections, "; ".join(list_counts(result)))
