"""A group-sequential one-sided t-test of the hypothesis that the mean gain is at most zero.

A gain is the score of one rerun minus its baseline. Each null model has its own test, with an equal fraction
of `FALSE_POSITIVE_RATE`. The rejection boundary holds over all interim analyses, so the allocation of the
calls and the stopping time may depend on the gains.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy import special

FALSE_POSITIVE_RATE = 0.02
_MIN_SAMPLE_SIZE = 6  # gains before the first analysis
_BOUNDARY_DECLINE = 0.9  # the critical z falls linearly by this much between 0 and `max_calls`
_Z_95 = 1.645  # the 95% quantile of the standard normal distribution
# The lower bound is reduced by this many standard deviations for each failure per successful call.
_FAILURE_PENALTY = 2.5
# A test is abandoned at this many failures, if there are also more than this many for each success.
_MIN_FAILURES_TO_ABANDON = 4
_MAX_FAILURES_PER_SUCCESS = 2
# Multiples of `effect_size`.
_REJECTION_MARGIN = 0.02  # rounding of class counts in stratified folds can give a smaller gain
_MAX_PLAUSIBLE_GAIN = 2  # a test that cannot exclude this gain is underpowered
_MAX_DETECTABLE_GAIN = 6  # so is one that lacks 95% power at this gain

# The allocation of calls.
_EXPLORATION_BONUS = 1.5  # in standard errors
_MAX_TESTS_WITH_TWO_INITIAL_CALLS = 4
_DECISIVE_PRIORITY_CALLS = 18  # up to this many calls, decisive tests go first
_SMALL_BATCH_SIZE = 4
_LARGE_BATCH_SIZE = 8
_LARGE_BATCH_MIN_CALLS = 30


@cache
def _compute_final_critical_value(alpha: float, max_calls: int) -> float:
    """Return the final z of the boundary that a Gaussian random walk crosses with probability `alpha`.

    It is found by bisection. The density of the walks that have not crossed is propagated on a grid of
    +-5 standard deviations, by alternate truncation and convolution.
    """
    stride = max(2, max_calls // 50)
    grid = np.arange(-200, 201) * math.sqrt(max_calls) / 40
    spacing = grid[1] - grid[0]

    def discretize_normal(variance: int) -> np.ndarray:
        weights = np.exp(-(grid**2) / (2 * variance))
        return weights / weights.sum()

    increment = discretize_normal(stride)
    low, high = 1.0, 5.0
    for _ in range(12):
        z, density = (low + high) / 2, discretize_normal(_MIN_SAMPLE_SIZE)
        for n in range(_MIN_SAMPLE_SIZE, max_calls + 1, stride):
            boundary = (z + _BOUNDARY_DECLINE * (1 - n / max_calls)) * math.sqrt(n)
            density = np.convolve(
                density * np.clip((boundary - grid) / spacing + 0.5, 0, 1), increment, "same"
            )
        low, high = (z, high) if 1 - density.sum() > alpha else (low, z)
    return high


@dataclass(eq=False)
class SequentialTTest:
    """The gains under one null model, and the state of their test.

    Attributes
    ----------
    effect_size : float
        The smallest gain of interest. It is also a prior standard deviation with the weight of one call, so
        that equal scores from a small test set do not give a variance of zero.
    alpha : float
        The false positive rate over all analyses.
    max_calls : int
    control : SequentialTTest or None
        A second test that must also reject.
    is_decisive : bool
        Whether a confirmed gain ends all tests.
    gains : list of float
    failure_count : int
        The calls that returned no score.
    """

    effect_size: float
    alpha: float
    max_calls: int
    control: SequentialTTest | None = None
    is_decisive: bool = True
    gains: list[float] = field(default_factory=list)
    failure_count: int = 0

    @property
    def call_count(self) -> int:
        return len(self.gains) + self.failure_count

    @property
    def mean(self) -> float:
        return sum(self.gains) / max(1, len(self.gains))

    @property
    def standard_deviation(self) -> float:
        mean = self.mean
        sum_of_squares = sum((gain - mean) ** 2 for gain in self.gains) + self.effect_size**2
        return math.sqrt(sum_of_squares / max(1, len(self.gains) - 1))

    @property
    def standard_error(self) -> float:
        return self.standard_deviation / math.sqrt(max(1, len(self.gains)))

    def compute_critical_value(self, n: int) -> float:
        """Return the rejection boundary after `n` gains, as a z value."""
        final_value = _compute_final_critical_value(self.alpha, self.max_calls)
        return final_value + _BOUNDARY_DECLINE * (1 - n / self.max_calls)

    def compute_interval(self) -> tuple[float, float]:
        """Return bounds on the mean gain. Each holds at all analyses with probability 1 - `alpha`."""
        n, mean, standard_deviation = len(self.gains), self.mean, self.standard_deviation
        if n < _MIN_SAMPLE_SIZE:
            return -math.inf, math.inf
        z = self.compute_critical_value(n)
        t = special.stdtrit(n - 1, special.ndtr(z))
        # Skewed gains inflate the error rate of a t-test. The correction is the first Cornish-Fisher term,
        # doubled because the samples that cause false positives also understate the skewness.
        skewness = sum((gain - mean) ** 3 for gain in self.gains) / (n * standard_deviation**3)
        correction = skewness * (2 * z * z + 1) / (3 * math.sqrt(n))
        # Failures may not be missing at random: they could be the calls with the lowest scores.
        penalty = _FAILURE_PENALTY * standard_deviation * self.failure_count / n
        lower = mean - (t - min(correction, 0)) * self.standard_error - penalty
        return lower, mean + (t + max(correction, 0)) * self.standard_error

    @property
    def is_significant(self) -> bool:
        return self.compute_interval()[0] > _REJECTION_MARGIN * self.effect_size

    @property
    def is_confirmed(self) -> bool:
        """Whether this test and its control, if it has one, are both significant."""
        return self.is_significant and (self.control is None or self.control.is_significant)

    @property
    def active_test(self) -> SequentialTTest:
        """The test that gets the next call: the control, once this test is significant."""
        return self.control if self.control and self.is_significant else self

    @property
    def has_too_many_failures(self) -> bool:
        return (
            self.failure_count >= _MIN_FAILURES_TO_ABANDON
            and self.failure_count > _MAX_FAILURES_PER_SUCCESS * len(self.gains)
        )

    @property
    def is_futile(self) -> bool:
        """Whether a gain of `effect_size` is excluded, and the mean is below one standard error."""
        return self.compute_interval()[1] < self.effect_size and self.mean < self.standard_error

    @property
    def is_finished(self) -> bool:
        test = self.active_test
        return (
            self.is_confirmed
            or test.is_futile
            or test.has_too_many_failures
            or test.call_count >= test.max_calls
        )

    @property
    def is_nominally_significant(self) -> bool:
        """Whether a test at the 5% level would reject, without correction for the interim analyses."""
        test = self.active_test
        return not test.is_futile and (self.is_significant or test.mean > _Z_95 * test.standard_error)

    @property
    def is_underpowered(self) -> bool:
        """Whether a gain well above `effect_size` could have been missed."""
        return not self.is_futile and (
            self.mean + _Z_95 * self.standard_error > _MAX_PLAUSIBLE_GAIN * self.effect_size
            or self.compute_detectable_gain(0) > _MAX_DETECTABLE_GAIN * self.effect_size
        )

    def compute_detectable_gain(self, extra_calls: int) -> float:
        """Return the gain at which the test would have 95% power after `extra_calls` more calls."""
        n = max(1, (len(self.gains) + extra_calls) // (2 if self.control else 1))
        gain = (self.compute_critical_value(n) + _Z_95) * self.standard_deviation / math.sqrt(n)
        return max(self.effect_size, gain)

    def compute_priority(self) -> float:
        """Return an upper confidence bound on the mean gain, in standard deviations."""
        return self.mean / self.standard_deviation + _EXPLORATION_BONUS / math.sqrt(self.call_count)


def run_sequential_tests(
    tests: Sequence[SequentialTTest], run_batch: Callable[[list[SequentialTTest]], None], max_calls: int
) -> None:
    """Allocate up to `max_calls` calls, until a decisive test is confirmed or all tests are finished.

    `run_batch` must add one gain or failure to a test for each time that it is listed. The batches depend
    only on the gains, so the result is the same for any number of workers.
    """
    batch = [*tests, *tests] if len(tests) <= _MAX_TESTS_WITH_TWO_INITIAL_CALLS else list(tests)
    call_count = 0
    while batch:
        run_batch(batch)
        call_count += len(batch)
        unfinished = [test for test in tests if not test.is_finished]
        if not unfinished or any(test.is_confirmed and test.is_decisive for test in tests):
            return
        if call_count <= _DECISIVE_PRIORITY_CALLS:
            unfinished = [test for test in unfinished if test.is_decisive] or unfinished
        test = max(unfinished, key=SequentialTTest.compute_priority).active_test
        batch_size = min(_choose_batch_size(test), max_calls - call_count, test.max_calls - test.call_count)
        batch = [test] * batch_size


def _choose_batch_size(test: SequentialTTest) -> int:
    if test.call_count < _MIN_SAMPLE_SIZE:
        return _MIN_SAMPLE_SIZE - test.call_count
    return _SMALL_BATCH_SIZE if test.call_count < _LARGE_BATCH_MIN_CALLS else _LARGE_BATCH_SIZE
