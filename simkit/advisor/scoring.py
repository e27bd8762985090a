"""Score out-of-fold predictions, with intervals for scores and for their paired differences."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simkit.advisor.designs import NEW_GROUPS_AND_PERIODS, Design
from simkit.advisor.out_of_fold import OutOfFold
from simkit.core.batch import Batch
from simkit.core.losses import LOSSES
from simkit.core.metric_formulas import MeanLoss
from simkit.core.metrics import METRICS, Metric
from simkit.estimators.intervals.bounds import Scale, compute_stability_bounds, compute_time_block_bounds
from simkit.exceptions import DataError

LEVEL = 0.95
_CONSTANT_MARGIN_FACTOR = 2  # the bound moves twice as far toward the constant's score as is expected
_MAX_LOG_LOSS = float(LOSSES["log"](1, 0.0))  # of one row, at which the probability is clipped


class Interval(NamedTuple):
    """A value and its bounds, which are NaN if no interval applies, and infinite if none can be given."""

    value: float
    lower: float = math.nan
    upper: float = math.nan

    def transform_values(self, function: Callable[[np.ndarray], np.ndarray]) -> Interval:
        """Apply a monotonic `function`, which may be decreasing."""
        value, *bounds = map(float, function(np.array(self)))
        return Interval(value, *sorted(bounds))

    def widen_bounds(self, margin: float, low: float, high: float) -> Interval:
        """Move each bound to at least `margin` from the value, within [low, high]. NaN stays NaN."""
        value, lower, upper = self
        return Interval(value, max(min(lower, value - margin), low), min(max(upper, value + margin), high))


class Linearized(NamedTuple):
    """A statistic of the tested rows, with its row terms under the main splits and the coarse ones."""

    value: float
    terms: np.ndarray
    coarse_terms: np.ndarray

    def rescale_terms(self, factor: float, offset: float = 0) -> Linearized:
        return Linearized(offset + factor * self.value, *(offset + factor * terms for terms in self[1:]))

    def subtract_terms(self, other: Linearized) -> Linearized:
        return Linearized(
            self.value - other.value, self.terms - other.terms, self.coarse_terms - other.coarse_terms
        )


class Predictions(NamedTuple):
    """A learner's predictions under the main splits, and the coarse ones (the same, if there are none)."""

    main: OutOfFold
    coarse: OutOfFold


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores the `rows` of `batch` that `design` tested. `positive` is the index of the positive class."""

    batch: Batch
    design: Design
    rows: np.ndarray
    positive: int

    @cached_property
    def y(self) -> np.ndarray:
        return self.batch.y[0, self.rows]

    @cached_property
    def weights(self) -> np.ndarray:
        """The weights of the tested rows, with mean 1."""
        if self.batch.sample_weight is None:
            return np.ones(len(self.rows))
        weights = self.batch.sample_weight[0, self.rows]
        if not weights.any():
            raise DataError("The weight is 0 in every tested row, so nothing can be scored.")
        return weights / weights.mean()

    @cached_property
    def groups(self) -> np.ndarray | None:
        """Consecutive codes of the tested rows' groups, if the design holds groups out."""
        if self.batch.groups is None or self.design.resampling.ignore_groups:
            return None
        return np.unique(self.batch.groups[0, self.rows], return_inverse=True)[1]

    @cached_property
    def time(self) -> np.ndarray | None:
        return None if self.batch.time is None else self.batch.time[0, self.rows]

    def compute_value(self, metric: Metric, predictions: np.ndarray) -> float:
        assert metric.formula is not None
        return float(metric.formula.compute(self.y, predictions, self.weights, self.positive))

    def linearize(self, metric: Metric, predictions: Predictions) -> Linearized:
        assert metric.formula is not None
        values, terms = [], []
        for out_of_fold in predictions:
            predicted = out_of_fold.predictions[metric.needs]
            values.append(self.compute_value(metric, predicted))
            linearization = metric.formula.linearize(self.y, predicted, self.weights, self.positive)
            terms.append(values[-1] + self.weights * (linearization(self.y, predicted) - values[-1]))
        return Linearized(values[0], *terms)

    def compute_score(self, metric: Metric, predictions: Predictions) -> Interval:
        """Return the value of the metric's formula, with its interval."""
        formula = metric.formula
        if isinstance(formula, MeanLoss) and formula.transform is np.sqrt:
            return self.compute_score(
                replace(metric, formula=MeanLoss(formula.loss)), predictions
            ).transform_values(np.sqrt)
        statistic, low, high = self.linearize(metric, predictions), metric.low, metric.high
        if metric.scoring_name == "neg_brier_score":
            high = 2 if self.batch.n_classes > 2 else 1
        if math.isfinite(high - low):
            width, trial_count = high - low, self._count_trials(metric, predictions.main)
            interval = self.compute_bounds(
                statistic.rescale_terms(1 / width, -low / width), "unit", trial_count=trial_count
            )
            interval = interval.transform_values(lambda value: low + width * value)
            if metric.needs == "label" and metric.trials in ("each class", "rarest class"):
                # A rare class that is never predicted adds no sample variance, at any value of the metric.
                margin = (
                    width
                    * _compute_unobserved_rate_bound(self._count_class_units().min())
                    / self.batch.n_classes
                )
                interval = interval.widen_bounds(margin, low, high)
            return self._extend_toward_constant(interval, metric, predictions.main)
        if math.isinf(low) and math.isinf(high):
            return self.compute_bounds(statistic, "real")
        is_squared = metric.needs == "value" and getattr(formula, "loss", LOSSES["squared"]).is_squared_error
        residuals = None
        if is_squared and not self.batch.n_classes:
            residuals = self.y - predictions.main.predictions["value"]
        if math.isfinite(low):
            interval = self.compute_bounds(statistic, "positive", residuals=residuals)
            return interval._replace(
                upper=interval.upper + self._compute_unobserved_loss_bound(metric, predictions)
            )
        unexplained = self.compute_bounds(statistic.rescale_terms(-1, 1), "positive", residuals=residuals)
        interval = unexplained.transform_values(lambda value: 1 - value)
        # Rare large errors that the sample lacks would lower R2, however precise it is in the sample.
        has_heavy_tails = self.compute_score(METRICS["mse"], predictions).upper == math.inf
        return interval._replace(lower=-math.inf) if has_heavy_tails else interval

    def compute_difference(self, metric: Metric, a: Predictions, b: Predictions) -> Interval:
        """Return the formula's value for `a` minus that for `b`, with its interval."""
        difference = self.linearize(metric, a).subtract_terms(self.linearize(metric, b))
        value, lower, upper = self.compute_bounds(difference, "real")
        if metric.needs != "label" or math.isnan(lower):
            margin_a, margin_b = (
                self._compute_unobserved_loss_bound(metric, predictions) for predictions in (a, b)
            )
            return Interval(value, lower - margin_b, upper + margin_a)
        # Few disagreements give almost no sample variance.
        trial_count = min(self._count_trials(metric, predictions.main) for predictions in (a, b))
        width = metric.high - metric.low
        return Interval(value, lower, upper).widen_bounds(
            _compute_unobserved_rate_bound(trial_count), -width, width
        )

    def compute_bounds(self, statistic: Linearized, scale: Scale, **options: Any) -> Interval:
        """Bound `statistic` by the design's formula. `options` are `trial_count` and `residuals`."""
        value, terms, coarse_terms = statistic
        if self.design.interval is None or not math.isfinite(value):
            return Interval(value)
        if self.time is None:
            bounds = compute_stability_bounds(
                value, terms, coarse_terms, scale, groups=self.groups, level=LEVEL, **options
            )
            return Interval(value, *map(float, bounds))
        lower, upper = map(
            float, compute_time_block_bounds(value, terms, self.time, scale, level=LEVEL, **options)
        )
        if self.design.question == NEW_GROUPS_AND_PERIODS:  # add the variance between groups
            by_group = compute_stability_bounds(value, terms, terms, scale, groups=self.groups, level=LEVEL)
            lower = value - math.hypot(value - lower, value - by_group.lower)
            upper = value + math.hypot(upper - value, by_group.upper - value)
        low, high = {"unit": (0, 1), "positive": (0, math.inf), "real": (-math.inf, math.inf)}[scale]
        return Interval(value, max(lower, low), min(upper, high))

    def _extend_toward_constant(self, interval: Interval, metric: Metric, out_of_fold: OutOfFold) -> Interval:
        """Allow for a final model that predicts its most frequent class more often than the fold models do.

        With a weak signal, tuning can select a constant on all rows, though not in every fold. That changes
        all predictions at once, which the variance between rows does not show.
        """
        if metric.needs != "label" or (final_rates := out_of_fold.final_rates) is None:
            return interval
        labels, dominant_class = out_of_fold.predictions["label"], final_rates.argmax()
        other_rate = np.mean(labels.argmax(1) != dominant_class)
        if other_rate <= 1 - final_rates[dominant_class]:
            return interval
        decrease = 1 - (1 - final_rates[dominant_class]) / other_rate
        constant = self.compute_value(
            metric, np.broadcast_to(np.eye(len(final_rates))[dominant_class], labels.shape)
        )
        fraction = min(_CONSTANT_MARGIN_FACTOR * decrease, 1)
        bound = (1 - fraction) * interval.value + fraction * constant
        return interval._replace(lower=min(interval.lower, bound), upper=max(interval.upper, bound))

    def _compute_unobserved_loss_bound(self, metric: Metric, predictions: Predictions) -> float:
        """Bound the log loss that rare errors add where a probability is exactly 0, as in a forest."""
        if metric.scoring_name != "neg_log_loss" or metric.needs != "probability":
            return 0
        has_zero = predictions.main.predictions["probability"].min(1) == 0
        max_rate = _compute_unobserved_rate_bound(self._count_effective_units(has_zero))
        return float(self.weights @ has_zero) / len(self.y) * max_rate * _MAX_LOG_LOSS

    def _count_trials(self, metric: Metric, out_of_fold: OutOfFold) -> float:
        """Return the effective number of independent rows that the metric is a proportion of."""
        match metric.trials:
            case "rows":
                return self._count_effective_units(np.ones(len(self.y), bool))
            case "positives" | "negatives":
                return self._count_effective_units(
                    (self.y == self.positive) == (metric.trials == "positives")
                )
            case "predicted":
                return self._count_effective_units(
                    out_of_fold.predictions["label"].argmax(1) == self.positive
                )
        counts = self._count_class_units()
        return counts.min() if metric.trials == "rarest class" else len(counts) ** 2 / (1 / counts).sum()

    def _count_class_units(self) -> np.ndarray:
        return np.array([self._count_effective_units(self.y == label) for label in np.unique(self.y)])

    def _count_effective_units(self, is_counted: np.ndarray) -> float:
        """Return Kish's effective size of the rows or groups in a mask, or nearly 0 if it is empty."""
        weights = self.weights * is_counted
        totals = weights if self.groups is None else np.bincount(self.groups, weights)
        return float(totals.sum() ** 2 / (totals @ totals)) if totals.any() else 1e-9


def _compute_unobserved_rate_bound(trial_count: float) -> float:
    """Return the exact binomial upper bound on the rate of an event that occurred in none of the trials."""
    return 1 - ((1 - LEVEL) / 2) ** (1 / trial_count)
