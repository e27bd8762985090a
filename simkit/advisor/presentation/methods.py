"""Describe how an evaluation was made, in a paragraph for a paper."""

from collections.abc import Iterator

from simkit import __version__
from simkit.advisor.designs import NEW_GROUPS_AND_PERIODS
from simkit.advisor.named_learners import MAX_CATEGORIES
from simkit.advisor.presentation.sections import format_metric_name
from simkit.advisor.result import Evaluation
from simkit.advisor.winner import RESAMPLE_COUNT
from simkit.estimators.cross_validation import KFold
from simkit.estimators.forward_chaining import ForwardChaining
from simkit.estimators.intervals.bounds import TIME_BLOCK_COUNT
from simkit.utils.formatting import format_count, format_list

_MAX_LISTED_NAMES = 20


def describe_methods(result: Evaluation) -> str:
    sentences = [*_describe_models(result), *_describe_splits(result), *_describe_statistics(result)]
    return " ".join([*sentences, f"The analysis used simkit {__version__}, with seed {result.seed}."])


def _describe_models(result: Evaluation) -> Iterator[str]:
    batch = result.scorer.batch
    yield (
        f"We predicted {result.target_name} from {format_count(len(result.features), 'feature')} in "
        f"{format_count(batch.n, 'row')}, using {'; and '.join(result.descriptions.values())}."
    )
    if result.excluded:
        exclusions = [f"{name} ({reason})" for name, reason in result.excluded.items()]
        yield f"We excluded {format_list(exclusions, _MAX_LISTED_NAMES)}."
    if result.named_labels:
        has_own_models = len(result.named_labels) < len(result.descriptions)
        scope = f"For {format_list(result.named_labels)}, missing" if has_own_models else "Missing"
        yield (
            f"{scope} numbers were replaced by the median, numbers were standardized, and categories were "
            f"one-hot encoded (at most {MAX_CATEGORIES} for each column), all from the training rows of each "
            "fold only."
        )
    if batch.sample_weight is not None:
        yield "Rows were weighted in both fitting and scoring."


def _describe_splits(result: Evaluation) -> Iterator[str]:
    scorer, safeguards = result.scorer, result.safeguards
    resampling = scorer.design.resampling
    if isinstance(resampling, KFold):
        stratification = ", stratified by class" if resampling.stratify else ""
        yield f"Performance was estimated by {resampling.k}-fold cross-validation{stratification}."
    elif isinstance(resampling, ForwardChaining):
        horizon = resampling.count_test_steps(scorer.batch) // resampling.k
        past = (
            "all earlier steps"
            if resampling.window is None
            else f"the latest {resampling.window:,} earlier steps"
        )
        gap = f", after a gap of {format_count(resampling.gap, 'step')}" if resampling.gap else ""
        order = f" along {safeguards.date_column}" if safeguards.date_column else ""
        yield (
            f"Performance was estimated by forward chaining{order}: each of the last "
            f"{format_count(resampling.k, 'block')} of {format_count(horizon, 'time step')} was predicted "
            f"from {past}{gap}, which tested {format_count(len(scorer.rows), 'row')}."
        )
    if scorer.groups is not None:
        units = [
            *["rows of one group"] * ("group" in result.row_labels),
            *[f"rows with the same {safeguards.subject_column}"] * bool(safeguards.subject_column),
            *["duplicate rows"] * bool(safeguards.duplicate_count),
        ]
        yield f"No split separated {' or '.join(units)}."
    elif safeguards.groups is not None:
        yield "The earlier rows of a group were used to predict its later rows."


def _describe_statistics(result: Evaluation) -> Iterator[str]:
    scorer, design = result.scorer, result.scorer.design
    names = format_list(map(format_metric_name, result.metrics), _MAX_LISTED_NAMES)
    positive = (
        "" if result.positive_label is None else f", with {result.positive_label!r} as the positive class"
    )
    yield f"We computed {names} from the pooled out-of-fold predictions{positive}."
    if scorer.batch.n_classes > 2 and any(metric.needs == "score" for metric in result.metrics):
        yield "Ranking metrics are unweighted means over classes, each against the rest."
    if design.interval is not None and scorer.time is None:
        yield (
            "The 95% confidence intervals use the variance of each metric's influence function between "
            f"{'rows' if scorer.groups is None else 'groups'}, increased by the instability of the "
            "predictions between 10-fold and 5-fold cross-validation, with Wilson bounds for proportions."
        )
    elif design.interval is not None:
        groups = ", and between groups" if design.question == NEW_GROUPS_AND_PERIODS else ""
        yield (
            "The 95% confidence intervals use the variance of each metric's influence function between "
            f"{TIME_BLOCK_COUNT} consecutive blocks of time (batch means){groups}."
        )
    if result.winner is not None:
        yield (
            "Differences are paired on the same splits, and their intervals are not adjusted for multiple "
            f"comparisons. The best learner's {format_metric_name(result.winner.metric)} was corrected for "
            f"its selection by bootstrap bias correction, with {RESAMPLE_COUNT:,} resamples (Tsamardinos, "
            "Greasidou and Borboudakis 2018)."
        )
    if result.calibration_records:
        yield (
            "The calibration slope is from a logistic regression of the outcome on the predicted log odds, "
            "and the intercept from the same regression with the slope fixed at 1."
        )
