"""Build the sections that the terminal summary and the report share."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from simkit.advisor.designs import NEW_GROUPS, NEW_PERIODS, NEW_ROWS
from simkit.advisor.presentation.number_formats import format_bounds, format_interval, format_value
from simkit.advisor.result import Evaluation, Score
from simkit.advisor.runner import NAIVE_QUESTION
from simkit.core.metrics import Metric
from simkit.report.sections import Bullets, Heading, Lead, Paragraph, Section, Table
from simkit.utils.formatting import format_count, format_list

if TYPE_CHECKING:
    from simkit.advisor.ranking import EstimatorRanking

_LOSS_TITLES = {"zero_one": "error rate"}


def format_title(result: Evaluation, source: str) -> str:
    return f"Predicting {result.target_name}" + (f" in {source}" if source else "")


def format_metric_name(metric: Metric) -> str:
    """Return the title for use inside a sentence, in which only abbreviations and names are capitalized."""
    title = metric.title
    return (
        title
        if not title[1:2].islower() or title.startswith(("Brier", "Jaccard"))
        else title[0].lower() + title[1:]
    )


def describe_question(result: Evaluation, question: str) -> str:
    safeguards = result.safeguards
    if question == NEW_GROUPS and safeguards.groups is not None and "group" not in result.row_labels:
        return f"new values of {safeguards.subject_column!r}" if safeguards.subject_column else NEW_ROWS
    if question == NEW_PERIODS and safeguards.groups is not None:
        return "new periods of known groups"
    return (
        "new groups in known periods" if question == NEW_GROUPS and safeguards.time is not None else question
    )


def list_counts(result: Evaluation) -> list[str]:
    """Describe the numbers of rows, groups, time steps and events."""
    batch = result.scorer.batch
    counts = [format_count(batch.n, "row" if batch.sample_weight is None else "weighted row")]
    if batch.groups is not None:
        counts.append(format_count(batch.groups.max() + 1, "group"))
    if batch.time is not None:
        counts.append(format_count(int(batch.time.max()) + 1, "time step"))
    if result.positive_label is not None:
        event_count = int((batch.y == result.scorer.positive).sum())
        counts.append(f"positive class {result.positive_label!r} in {format_count(event_count, 'row')}")
    elif batch.n_classes:
        counts.append(f"{batch.n_classes} classes")
    return counts


def get_headline_score(result: Evaluation) -> Score:
    """Return the first metric of the best learner."""
    label = result.winner.learner if result.winner else result.score_records[0].learner
    return next(score for score in result.score_records if score.learner == label)


def build_answer(result: Evaluation, is_command: bool) -> list[Section]:
    """State the headline, what the data checks changed, and the scores."""
    score, winner = get_headline_score(result), result.winner
    name, question = format_metric_name(score.metric), describe_question(result, result.question)
    value = format_interval(score.interval, "95% interval ")
    text = f"On {question}, the {name} of {score.learner} is {value}."
    if winner:
        text = (
            f"On {question}, {score.learner} has the best {name}: {value}. Corrected for picking the best of "
            f"{len(result.descriptions)}, it is {format_interval(winner.corrected)}."
        )
    baseline_name = "best constant" if score.baseline == score.constant_baseline else "last value"
    text += f" Predicting the {baseline_name} gives {format_value(score.baseline, score.interval)}."
    sections: list[Section] = [Lead(text)]
    if remarks := list(_iter_remarks(result, is_command)):
        sections.append(Bullets(remarks))
    sections.append(_build_score_table(result))
    if result.difference_records:
        sections.append(_build_difference_table(result))
    return sections


def _iter_remarks(result: Evaluation, is_command: bool) -> Iterator[str]:
    yield from result.safeguards.actions
    first = result.score_records[0]
    subject = f"the {format_metric_name(first.metric)} of {first.learner}"
    for alternative in result.alternatives:
        if alternative.question == NAIVE_QUESTION:
            value = format_value(alternative.score.value, first.interval)
            changes = "that change" if len(result.safeguards.actions) == 1 else "those changes"
            overrides = _format_overrides(result, is_command)
            yield f"Naive figure: without {changes}, {subject} is {value}. {overrides}".strip()
        else:
            question = describe_question(result, alternative.question)
            yield f"On {question}, {subject} is {format_interval(alternative.score)}."
    for finding in result.safeguards.findings:
        if finding.voids_score and finding.kind == "giveaway":
            yield f"{finding.title}, and was used. {finding.remedy}"


def _format_overrides(result: Evaluation, is_command: bool) -> str:
    overrides = []
    if result.excluded:
        overrides.append(f"{'--features' if is_command else 'features='} to keep a column")
    if result.safeguards.changes_splits:
        overrides.append(
            f"{'--assume-independent' if is_command else 'assume_independent=True'} to split by row"
        )
    return f"Use {', and '.join(overrides)}." if overrides else ""


def _build_score_table(result: Evaluation) -> Table:
    is_forecast, has_one_learner = result.scorer.time is not None, len(result.descriptions) == 1
    rows = []
    for metric in result.metrics:
        scores = [score for score in result.score_records if score.metric is metric]
        first = scores[0]
        if has_one_learner:
            entries = [format_value(first.interval.value, first.interval), format_bounds(first.interval)]
        else:
            entries = [format_interval(score.interval) for score in scores]
        if is_forecast:
            entries.append(
                "" if metric.needs == "probability" else format_value(first.baseline, first.interval)
            )
        rows.append([metric.title, *entries, format_value(first.constant_baseline, first.interval)])
    columns = ["Metric", *result.descriptions, *["95% interval"] * has_one_learner]
    columns += [*["Last value"] * is_forecast, "Best constant"]
    caption = "" if has_one_learner else "Scores, with 95% intervals"
    return Table(columns, rows, caption, list(_iter_score_notes(result)))


def _iter_score_notes(result: Evaluation) -> Iterator[str]:
    if result.scorer.design.interval is None:
        yield result.scorer.design.interval_note
    unbounded = [score.metric for score in result.score_records if any(map(math.isinf, score.interval[1:]))]
    if unbounded:
        names = format_list(dict.fromkeys(map(format_metric_name, unbounded)))
        alternative = "Brier score" if unbounded[0].is_classification else "MAE, or a transformed target,"
        yield (
            f"The interval of the {names} has one bound only: a few rows make up most of the loss, so new "
            f"data may hold far larger errors than these rows show. The {alternative} is less sensitive to "
            "such rows."
        )
    if any(math.isnan(score.interval.value) for score in result.score_records):
        yield "n/a: the metric is undefined for the tested rows, as when they lack a class."


def _build_difference_table(result: Evaluation) -> Table:
    rows = []
    for metric, a, b, interval in result.difference_records:
        # Lower is better for an error, unless its name negates it.
        is_higher_better = metric.sign > 0
        if interval.lower > 0 or interval.upper < 0:
            verdict = a if (interval.value > 0) == is_higher_better else b
        else:
            verdict = "unclear"
        value = format_value(interval.value, interval)
        rows.append([metric.title, f"{a} - {b}", value, format_bounds(interval), verdict])
    columns = ["Metric", "Pair", "Difference", "95% interval", "Better"]
    return Table(columns, rows, "Paired differences, on the same splits")


def build_estimator_table(result: Evaluation, notes: list[str]) -> Table:
    risk, learner = result.risk, next(iter(result.descriptions))
    rows = [[label, format_value(value, risk.interval)] for label, value in risk.results.estimates.items()]
    loss = _LOSS_TITLES.get(risk.loss_name, format_metric_name(risk.metric))
    return Table(
        ["Estimator", "Estimate"], rows, f"The {loss} of {learner} by each estimator; lower is better", notes
    )


def build_ranking_sections(ranking: EstimatorRanking | None) -> list[Section]:
    if ranking is None:
        return []
    distributions = ranking.cube.distribution.values
    rows = []
    for label in ranking.labels:
        cells = [ranking.cube.sel(estimator=label, distribution=name) for name in distributions]
        flags = []
        if any(cell.heavy_tailed for cell in cells):
            flags.append("heavy-tailed")
        if failure_count := sum(cell.failed.item() for cell in cells):
            flags.append(f"{failure_count} failed")
        errors = [(cell[name], cell[f"{name}_mcse"]) for cell in cells for name in ("rmse", "bias")]
        rows.append([f"{label} ({', '.join(flags)})" if flags else label, *errors])
    columns = [f"{statistic}, {name}" for name in distributions for statistic in ("RMSE", "Bias")]
    summary = f"On data like yours, {ranking.labels[0]} came closest to the true risk."
    if ranking.tied_labels:
        summary += f" Within Monte Carlo error of it: {format_list(ranking.tied_labels)}."
    return [
        Heading("Which estimator to trust"),
        Paragraph(summary),
        Table(["Estimator", *columns], rows, "Errors against the true risk, best first"),
        Bullets(ranking.assumptions),
    ]
