"""Estimate the difference in risk between two learners on the user's data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.cube.layout import make_attributes
from simkit.estimators.base import Estimator, Problem
from simkit.estimators.intervals.base import IntervalEstimator, compute_min_success_probability, is_error_rate
from simkit.estimators.intervals.defaults import choose_comparison_interval
from simkit.estimators.linearization import linearize_loss
from simkit.estimators.sampling_units import count_units
from simkit.estimators.validation import require_class_members, validate_problem
from simkit.evaluation.estimation import accelerate_problem, as_problem
from simkit.exceptions import SettingError
from simkit.learners.conversion import as_learner
from simkit.utils.representation import format_value
from simkit.utils.warning_summary import group_fit_warnings

_DIFFERENCE_INDEX = 2  # The candidate axis of a paired problem holds a, b and a - b.


@group_fit_warnings()
def compare(
    X: Any,
    y: Any,
    a: Any,
    b: Any,
    estimator: Estimator | None = None,
    *,
    level: float | None = None,
    loss: Any = None,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    seed: int = 0,
    accelerate: bool = True,
) -> xr.Dataset:
    """Estimate the risk of learner `a` minus that of `b` on the same splits, with an interval.

    Parameters
    ----------
    a, b : learners
        One model each. Wrap a path in `Tuned`.
    estimator : an interval such as StabilityInterval, CorrectedT or FiveByTwoCV, optional
        Applied to the differences between the two learners' losses. The default is `StabilityInterval()`,
        or `ConservativeZ()` for 4 to 9 groups, or `CorrectedT()` for still smaller data. With `time` it is
        `TimeBlockInterval(ForwardChaining(5))`; with `groups` too, it forecasts the groups in the data.
    level : float, optional
        Overrides the estimator's `level`, whose default is 0.95.
    X, y, loss, groups, time, sample_weight, seed, accelerate
        As in `estimate`.

    Returns
    -------
    xarray.Dataset
        `difference`, below 0 where `a` is better, with `lower` and `upper`; and the `estimate` of each
        along `learner`. `FiveByTwoCV` adds the `statistic` and the `p_value` of its test.

    Examples
    --------
    >>> import simkit as sk
    >>> x = np.linspace(-1, 1, 100)
    >>> result = compare(x, x**2, sk.Polynomial(2), sk.Polynomial(1))
    >>> bool(result.upper < 0)
    True
    """
    learners = {"a": as_learner(a), "b": as_learner(b)}
    for name, learner in learners.items():
        if len(learner.candidates) > 1:
            raise SettingError(
                f"compare needs one model on each side, but {name} = {learner} has "
                f"{len(learner.candidates)}. Wrap it in Tuned(..., by=KFold(10))."
            )
    problem = as_problem(X, y, learners, loss, groups, time, seed, sample_weight)
    batch, loss = problem.batch, problem.loss
    interval = _resolve_interval(choose_comparison_interval(batch) if estimator is None else estimator, level)
    require_class_members(batch)
    validate_problem(problem, {"": interval})
    problem, acceleration = accelerate_problem(problem, accelerate)
    paired_problem = _PairedProblem(batch, problem.learner, _PairedLoss(loss.name, loss.function, base=loss))
    with np.errstate(all="ignore"):
        result = interval.estimate(paired_problem)
        test = interval.compute_test(paired_problem)
    assert result.lower is not None and result.upper is not None
    difference, lower, upper = (
        array[0, _DIFFERENCE_INDEX] for array in (result.value, result.lower, result.upper)
    )
    if loss.per_pair and np.isnan(lower):
        raise SettingError(
            f"Too few held-out sets of {interval} have both classes, so the AUC has no interval."
        )
    if is_error_rate(loss):
        if difference in (lower, upper) and repr(learners["a"]) != repr(learners["b"]):
            # Every unit gave the same difference, which only bounds the rate of any other difference.
            unit_counts = count_units(batch, ignore_groups=False)
            rate = 1 - compute_min_success_probability(problem, unit_counts, interval.level).item()
            lower = min(lower, difference - rate * (1 + difference))
            upper = max(upper, difference + rate * (1 - difference))
        difference, lower, upper = np.clip([difference, lower, upper], -1, 1)
    variables = {
        "difference": difference,
        "lower": lower,
        "upper": upper,
        "estimate": ("learner", result.value[0, :_DIFFERENCE_INDEX]),
    }
    label = repr(interval)
    settings = {
        "a": repr(learners["a"]),
        "b": repr(learners["b"]),
        "estimators": {label: label},
        "p": batch.p,
    }
    notes = {label: interval.note(paired_problem)}
    if test is not None:
        statistic, p_value = test.statistic[0, _DIFFERENCE_INDEX], test.p_value[0, _DIFFERENCE_INDEX]
        variables |= {"statistic": statistic, "p_value": p_value}
        notes[label] += f" {test.name}: statistic {statistic:.3g}, p = {p_value:.2g}."
    attrs = make_attributes("comparison", loss.name, seed, settings=settings, notes=notes, **acceleration)
    coords = {"learner": list(learners), "estimator": label, "n": batch.n}
    return xr.Dataset(variables, coords, attrs | {"level": interval.level})


def _resolve_interval(estimator: object, level: float | None) -> IntervalEstimator:
    """Validate `estimator` as an interval for paired losses, and apply `level` unless it is None."""
    if not isinstance(estimator, IntervalEstimator) or not estimator.supports_comparison:
        raise SettingError(
            "compare needs an interval for paired losses, such as StabilityInterval(), CorrectedT(), "
            f"FiveByTwoCV() or WaldInterval(KFold(10)); got estimator={format_value(estimator)}."
        )
    return estimator if level is None else replace(estimator, level=level)  # type: ignore[type-var]


@dataclass(frozen=True)
class _PairedLoss(Loss):
    """The loss `base` of two candidates, with their difference appended as a third candidate."""

    base: Loss = field(kw_only=True)

    @property
    def per_row(self) -> bool:
        return self.base.per_row

    @property
    def per_pair(self) -> bool:
        return self.base.per_pair

    def compute_row_losses(self, y: np.ndarray, test: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return _append_difference(self.base.compute_row_losses(y, test, predicted))

    def sum_by_split(
        self, y: np.ndarray, test: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        sums, counts = self.base.sum_by_split(y, test, predicted, weights)
        return _append_difference(sums), counts


def _append_difference(losses: np.ndarray) -> np.ndarray:
    return np.concatenate([losses, losses[..., :1] - losses[..., 1:]], axis=-1)


@dataclass(frozen=True, eq=False)
class _PairedProblem(Problem):
    """A problem under a `_PairedLoss`. The learners are fitted and tuned under its base loss."""

    loss: _PairedLoss

    @property
    def n_candidates(self) -> int:
        return _DIFFERENCE_INDEX + 1

    def compute_row_terms(self, is_tested: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        y, weights = self.batch.y, self.batch.sample_weight
        return _append_difference(linearize_loss(self.loss.base, y, is_tested, predictions, weights))

    def predictions(self, splits: Splits | Iterable[Splits]) -> Iterator[tuple[Splits, np.ndarray]]:
        return Problem(self.batch, self.learner, self.loss.base, self.contaminated).predictions(splits)
