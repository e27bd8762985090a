"""Draw the figures of the report: intervals, and ROC and calibration curves or residuals."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simkit.advisor.calibration import Calibration
from simkit.advisor.result import Evaluation
from simkit.advisor.scoring import Interval
from simkit.core.metric_formulas import sort_by_score
from simkit.plot import theme
from simkit.report.sections import Figure

_MAX_SERIES_COUNT = 6  # learners, and classes, in the curves
_MAX_CURVE_POINTS = 400
_MAX_SCATTER_POINTS = 1500
_LABEL_WIDTH = 22
_WIDTH = 7.6


def build_figures(result: Evaluation) -> list[Figure]:
    with theme.together():
        return [_draw_intervals(result), *_iter_diagnostic_figures(result)]


def _make_panels(count: int, height: float, **options: Any) -> list[Axes]:
    """Create `count` panels in rows of two or three, each `height` inches high."""
    column_count = 3 if count % 3 == 0 else min(count, 2)
    row_count = math.ceil(count / column_count)
    size = _WIDTH if count > 1 else 0.7 * _WIDTH, 0.4 + height * row_count
    axes = list(theme.panels(column_count, row_count, size=size, squeeze=False, **options).ravel())
    axes[0].figure.set_layout_engine("constrained", hspace=0.12, wspace=0.05)
    for unused in axes[count:]:
        unused.remove()
    return axes[:count]


def _get_style(index: int) -> dict[str, Any]:
    return {"color": theme.COLOURS[index % len(theme.COLOURS)], "marker": theme.get_marker(index)}


def _draw_intervals(result: Evaluation) -> Figure:
    labels = [theme.literal(label, _LABEL_WIDTH) for label in result.descriptions]
    axes = _make_panels(
        len(result.metrics), min(0.9 + 0.3 * len(labels), 2.5 + 0.15 * len(labels)), sharey=True
    )
    for ax, metric in zip(axes, result.metrics, strict=True):
        scores = [score for score in result.score_records if score.metric is metric]
        ax.axvline(scores[0].constant_baseline, color=theme.GUIDE, linestyle="--", label="Best constant")
        if result.scorer.time is not None and metric.needs != "probability":
            ax.axvline(scores[0].baseline, color=theme.TRUTH, linestyle=":", label="Last value")
        for index, score in enumerate(scores):
            _draw_interval(ax, index, score.interval)
        direction = "higher" if metric.sign > 0 else "lower"
        ax.set(
            xlabel=theme.literal(f"{metric.title} ({direction} is better)", 26),
            ylim=(len(labels) - 0.4, -0.6),
        )
        ax.set_yticks(range(len(labels)), labels)
        ax.margins(x=0.08)
        ax.locator_params("x", nbins=5)
        ax.grid(False, axis="y")
    theme.legend(axes[0])
    caption = "Each score with its 95% interval, and the baseline."
    if any(math.isinf(bound) for score in result.score_records for bound in score.interval[1:]):
        caption += " An arrow marks a side without a bound."
    return Figure.of(axes[0], caption, name="scores")


def _draw_interval(ax: Axes, index: int, interval: Interval) -> None:
    value, lower, upper = interval
    style = _get_style(index)
    for bound, opposite, arrow in ((lower, upper, "<"), (upper, lower, ">")):
        if math.isinf(bound):
            bound = value + 2 * (value - opposite)
            ax.plot(bound, index, color=style["color"], marker=arrow)
        ax.plot([value, bound], [index, index], color=style["color"], linewidth=2)
    ax.plot(value, index, markersize=7, **style)


def _iter_diagnostic_figures(result: Evaluation) -> Iterator[Figure]:
    batch, labels = result.scorer.batch, list(result.descriptions)[:_MAX_SERIES_COUNT]
    if batch.classes is None:
        yield from (_draw_residuals(result, label, index) for index, label in enumerate(labels))
        return
    class_indices = [result.scorer.positive]
    if batch.n_classes > 2:
        class_indices = sorted(np.argsort(-np.bincount(batch.y[0].astype(np.intp)))[:_MAX_SERIES_COUNT])
    scope = "" if batch.n_classes == 2 else ", for each class against the rest"
    if batch.n_classes > _MAX_SERIES_COUNT:
        scope = f", for each of the {_MAX_SERIES_COUNT} largest classes against the rest"
    classes = {index: batch.classes.tolist()[index] for index in class_indices}
    scores = {}
    for label in labels:
        predictions = result.out_of_fold[label].main.predictions
        if (values := predictions.get("probability", predictions.get("score"))) is not None:
            scores[label] = values
    if scores:
        yield _draw_roc_curves(result, scores, classes, scope)
    if records := [
        c for c in result.calibration_records if c.learner in labels and c.label in classes.values()
    ]:
        yield _draw_calibration_curves(records, labels, list(classes.values()), scope)


def _make_unit_panels(class_labels: list[Any], xlabel: str, ylabel: str, diagonal_label: str) -> list[Axes]:
    axes = _make_panels(
        len(class_labels), 4.2 if len(class_labels) == 1 else 3.6 if len(class_labels) % 3 else 2.6
    )
    for ax, class_label in zip(axes, class_labels, strict=True):
        ax.plot([0, 1], [0, 1], color=theme.GUIDE, linestyle="--", linewidth=1, label=diagonal_label)
        ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), aspect="equal", xlabel=xlabel, ylabel=ylabel)
        ax.set_title(theme.literal(f"Class {class_label}", _LABEL_WIDTH))
    return axes


def _draw_roc_curves(
    result: Evaluation, scores: dict[str, np.ndarray], classes: dict[int, Any], scope: str
) -> Figure:
    axes = _make_unit_panels(list(classes.values()), "1 - specificity", "Sensitivity", "Chance")
    scorer, labels = result.scorer, list(result.descriptions)
    for ax, class_index in zip(axes, classes, strict=True):
        for label, values in scores.items():
            ordered, positives, negatives = sort_by_score(
                scorer.y == class_index, -values[:, class_index], scorer.weights
            )
            if not positives.any() or not negatives.any():
                continue
            tie_ends = np.flatnonzero(np.diff(ordered, append=np.inf))
            x, y = (
                np.append(0, weights.cumsum()[tie_ends]) / weights.sum() for weights in (negatives, positives)
            )
            points = np.unique(
                (x + y).searchsorted(np.linspace(0, 2, _MAX_CURVE_POINTS)).clip(max=len(x) - 1)
            )
            index = labels.index(label)
            style = {"color": _get_style(index)["color"], "linestyle": theme.get_linestyle(index)}
            ax.plot(x[points], y[points], label=theme.literal(label), **style)
    theme.legend(axes[0])
    return Figure.of(axes[0], f"ROC curves of the out-of-fold predictions{scope}.", name="roc")


def _draw_calibration_curves(
    records: list[Calibration], labels: list[str], class_labels: list[Any], scope: str
) -> Figure:
    axes = _make_unit_panels(class_labels, "Predicted probability", "Observed frequency", "Ideal")
    for record in records:
        ax, style = axes[class_labels.index(record.label)], _get_style(labels.index(record.learner))
        ax.plot(record.predicted, record.observed, label=theme.literal(record.learner), **style)
    # With a rare class, all points are near the origin.
    limit = min(1, 1.2 * max(max(record.predicted.max(), record.observed.max()) for record in records))
    for ax in axes:
        ax.set(xlim=(-0.03 * limit, 1.03 * limit), ylim=(-0.03 * limit, 1.03 * limit))
    theme.legend(axes[0])
    caption = f"Calibration curves{scope}. Each point is a quantile bin of the predicted probabilities."
    return Figure.of(axes[0], caption, name="calibration")


def _draw_residuals(result: Evaluation, label: str, index: int) -> Figure:
    scorer = result.scorer
    rows = np.sort(np.random.default_rng(0).permutation(len(scorer.y))[:_MAX_SCATTER_POINTS])
    observed, predicted = scorer.y[rows], result.out_of_fold[label].main.predictions["value"][rows]
    style = {
        "color": _get_style(index)["color"],
        "s": 12,
        "alpha": 0.6 if len(rows) < 500 else 0.3,
        "linewidths": 0,
    }
    left, right = _make_panels(2, 3.1)
    left.scatter(predicted, observed, **style)
    left.axline((predicted.mean(),) * 2, slope=1, color=theme.GUIDE, linestyle="--", linewidth=1)
    left.set(xlabel="Predicted", ylabel=theme.literal(f"Observed {result.target_name}", theme.Y_LABEL_WIDTH))
    right.scatter(predicted if scorer.time is None else scorer.time[rows] + 1, observed - predicted, **style)
    right.axhline(0, color=theme.GUIDE, linestyle="--", linewidth=1)
    right.set(
        xlabel="Predicted" if scorer.time is None else "Time step", ylabel="Residual (observed - predicted)"
    )
    sample = f", for {len(rows):,} random rows" if len(rows) < len(scorer.y) else ""
    return Figure.of(
        left, f"Out-of-fold predictions and residuals of {label}{sample}.", name=f"residuals-{label}"
    )
