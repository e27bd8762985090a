"""Combine the results of several studies into a table of claims, an index page and a Markdown gallery."""

from collections.abc import Sequence
from pathlib import Path

from simkit import __version__
from simkit.report.page import HTML_FILE_NAME, Page
from simkit.report.renderers.table_formats import escape_markdown, format_markdown
from simkit.report.sections import Command, Heading, Lead, Link, Section, Table
from simkit.study.result import StudyResult
from simkit.utils.atomic_write import write_atomically
from simkit.utils.formatting import format_count
from simkit.utils.ownership import require_replaceable

GALLERY_FILE_NAME = "README.md"


def count_unexpected_claims(results: Sequence[StudyResult]) -> int:
    """Count the claims whose outcome differs from their `expect`."""
    return sum(not verdict.as_expected for result in results for verdict in result.claims)


def build_conclusion(results: Sequence[StudyResult]) -> Lead:
    """Build the sentence that counts the claims with their expected outcome."""
    claim_count = sum(len(result.claims) for result in results)
    unexpected_count = count_unexpected_claims(results)
    expected_count = claim_count - unexpected_count
    text = f"{expected_count} of {format_count(claim_count, 'claim')} came out as their studies expect."
    return Lead(text, "bad" if unexpected_count else "good")


def build_claims_table(results: Sequence[StudyResult]) -> Table:
    """Build a table with one row for each claim of each study. An unexpected outcome shows its values."""
    rows = [
        [
            result.study.name,
            verdict.statement if verdict.as_expected else f"{verdict.claim} Measured: {verdict.measured}",
            verdict.label if verdict.as_expected else f"{verdict.outcome} (EXPECTED: {verdict.expected})",
        ]
        for result in results
        for verdict in result.claims
    ]
    return Table(["study", "claim", "outcome"], rows)


def build_index_page(results: Sequence[StudyResult], command: str) -> Page:
    """Build a page that links to each study's report, in the subdirectory that has the study's name."""
    studies = [result.study for result in results]
    sections: list[Section] = [
        build_conclusion(results),
        *(Link(study.name, f"{study.name}/{HTML_FILE_NAME}", study.question) for study in studies),
        Heading("Claims"),
        build_claims_table(results),
        Heading("Reproduce"),
        Command(command),
    ]
    return Page("simkit studies", sections)


def write_gallery(results: Sequence[StudyResult], directory: Path, command: str) -> Path:
    """Write README.md in `directory`, with each study's takeaway, main figure and claims."""
    require_replaceable(directory / GALLERY_FILE_NAME)
    blocks = ["# Gallery", f"Made by simkit {__version__} with `{command}`. {build_conclusion(results).text}"]
    for result in results:
        study = result.study
        blocks += [f"## {escape_markdown(study.name)}", f"**{escape_markdown(study.question)}**"]
        blocks += [escape_markdown(result.takeaway)]
        if result.figures:
            figure = result.figures[0]
            (path,) = Page("", [figure]).export_figures(directory)
            blocks += [f"![{escape_markdown(figure.alt)}]({path.name})", escape_markdown(figure.caption)]
        blocks.append(escape_markdown(study.setup()))
        rows = [
            [verdict.statement, verdict.label, verdict.measured, verdict.published]
            for verdict in result.claims
        ]
        blocks.append(format_markdown(Table(["Claim", "Outcome", "Measured", "Published"], rows)).strip())
    return write_atomically(
        directory / GALLERY_FILE_NAME, ("\n\n".join(filter(None, blocks)) + "\n").encode()
    )
