"""Correct the best of several scores for its selection, by BBC-CV (Tsamardinos et al. 2018)."""

from typing import NamedTuple

import numpy as np

from simkit.advisor.scoring import Interval, Predictions, Scorer
from simkit.core.metrics import Metric
from simkit.kernels.sampling.random_keys import derive_keys
from simkit.kernels.scoring.bias_correction import score_bootstrap_selections

RESAMPLE_COUNT = 1000
_MAX_UNIT_COUNT = 2000  # more rows or groups are merged, which leaves the variance of their mean unchanged
_TIME_BLOCK_COUNT = 10


class Winner(NamedTuple):
    """The learner with the best `uncorrected` score, and its `corrected` score with an interval."""

    learner: str
    metric: Metric
    uncorrected: float
    corrected: Interval


def select_winner(scorer: Scorer, metric: Metric, predictions: dict[str, Predictions]) -> Winner | None:
    """Select on resamples of the row terms, and score each selection on the rows that its resample omits."""
    sign = 1 if metric.is_error else -1
    statistics = [scorer.linearize(metric, value).rescale_terms(sign) for value in predictions.values()]
    losses = np.array([statistic.value for statistic in statistics])
    if not np.isfinite(losses).all():
        return None
    best = int(losses.argmin())
    units = _assign_units(scorer)
    sizes = np.bincount(units)
    # Differences from the winner's terms have far less Monte Carlo error than the terms themselves.
    excesses = [np.bincount(units, statistic.terms - statistics[best].terms) for statistic in statistics]
    keys = derive_keys(scorer.batch.keys, "winner", range(RESAMPLE_COUNT))
    scores = np.empty(keys.shape)
    score_bootstrap_selections(
        keys,
        np.column_stack(excesses)[None],
        sizes[None],
        np.array([len(sizes)]),
        np.zeros(len(sizes), np.int32),
        np.empty(len(losses)),
        scores,
    )
    shift = sign * max(float(np.nan_to_num(scores.mean())), 0)
    label = list(predictions)[best]
    value, lower, upper = scorer.compute_score(metric, predictions[label])
    corrected = np.clip(
        [value + shift, lower + min(shift, 0), upper + max(shift, 0)], metric.low, metric.high
    )
    return Winner(
        label, metric, metric.to_reported(value), Interval(*corrected).transform_values(metric.to_reported)
    )


def _assign_units(scorer: Scorer) -> np.ndarray:
    """Return the index of the unit of resampling that each tested row belongs to."""
    if scorer.time is not None:
        times, steps = np.unique(scorer.time, return_inverse=True)
        return steps * min(_TIME_BLOCK_COUNT, len(times)) // len(times)
    units = np.arange(len(scorer.rows)) if scorer.groups is None else scorer.groups
    return np.random.default_rng(0).permutation(units.max() + 1)[units] % _MAX_UNIT_COUNT
