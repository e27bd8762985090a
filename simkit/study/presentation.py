"""Convert a study's verdicts and tables to the text and sections that its reader sees."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from simkit.report.sections import Claim, Table
from simkit.study.claims import Verdict
from simkit.utils.formatting import format_count, format_list

_MAX_TERMINAL_TABLE_LINES = 16
_NOTE_SYMBOLS = ("±", "†", "‡", "*")
_GROUP_HEADER_LINES = 4  # a blank line, the group's heading, the column headers and a rule


def format_takeaway(verdicts: Sequence[Verdict]) -> str:
    """Join the takeaways of the claims with their expected outcome, and state any other outcome instead."""
    sentences = []
    for verdict in verdicts:
        if not verdict.takeaway:
            continue
        quotation = f"“{verdict.claim.removesuffix('.')}”"
        if verdict.as_expected:
            sentences.append(verdict.takeaway)
        elif verdict.outcome == "undecided":
            sentences.append(f"This run cannot confirm or refute {quotation} ({verdict.reason}).")
        else:
            truth_value = "true" if verdict.outcome == "holds" else "false"
            sentences.append(f"With these settings, {quotation} is {truth_value}.")
    return " ".join(sentences)


def format_outcome_counts(verdicts: Sequence[Verdict]) -> str:
    """Count the outcomes in a sentence, in which a refuted misconception is not a failure."""
    counts = Counter(verdict.label for verdict in verdicts)
    confirmed_count = counts["holds"] + counts["holds here"]
    clauses = [
        template.format(format_count(count, noun))
        for template, count, noun in [
            ("confirms {}", confirmed_count, "claim"),
            ("refutes {}", counts["refuted"], "misconception"),
            ("contradicts {}", counts["fails"], "claim"),
            ("leaves {} undecided", counts["undecided"], "claim"),
        ]
        if count
    ]
    return f"This run {format_list(clauses)}." if clauses else ""


def build_claim_section(verdict: Verdict, *, show_details: bool = True) -> Claim:
    """Build the section for `verdict`. Without details, it keeps only the reason for "undecided"."""
    tone = "unsure" if verdict.label == "holds here" else ""
    if not show_details:
        reason = f" ({verdict.reason})" if verdict.reason else ""
        return Claim(verdict.statement + reason, verdict.label, tone=tone)
    note = verdict.reason and f"Undecided: {verdict.reason}."
    return Claim(verdict.statement, verdict.label, verdict.measured, verdict.published, note, tone)


def truncate_table(table: Table) -> Table:
    """Keep the first rows of `table` that fit a terminal, in whole groups, and the notes on symbols."""
    table = replace(table, notes=[note for note in table.notes if note.startswith(_NOTE_SYMBOLS)])
    line_count, group_start = 0, 0
    for index, row in enumerate(table.rows):
        if isinstance(row, str):
            group_start = index
        line_count += _GROUP_HEADER_LINES if isinstance(row, str) else 1
        if line_count > _MAX_TERMINAL_TABLE_LINES:
            end = group_start or index
            omitted_count = sum(not isinstance(omitted, str) for omitted in table.rows[end:])
            note = f"The report has {format_count(omitted_count, 'more row')}."
            return replace(table, rows=table.rows[:end], notes=[*table.notes, note])
    return table
