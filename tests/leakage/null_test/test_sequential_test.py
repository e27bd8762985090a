import numpy as np
import pytest

from simkit.leakage.null_test.sequential_test import (
    FALSE_POSITIVE_RATE,
    SequentialTTest,
    run_sequential_tests,
)


def compute_rejection_rate(samplers, run_count, effect_size=0.05):
    """Return the fraction of runs that confirm a gain, with one test for each sampler of gains."""
    rng, rejection_count = np.random.default_rng(0), 0
    for _ in range(run_count):
        tests = [SequentialTTest(effect_size, FALSE_POSITIVE_RATE / len(samplers), 98) for _ in samplers]
        sampler_by_test = dict(zip(tests, samplers, strict=True))

        def run_batch(batch, sampler_by_test=sampler_by_test):
            for test in batch:
                test.gains.append(sampler_by_test[test](rng))

        run_sequential_tests(tests, run_batch, 98)
        assert sum(test.call_count for test in tests) <= 98
        rejection_count += any(test.is_confirmed for test in tests)
    return rejection_count / run_count


@pytest.mark.slow
@pytest.mark.parametrize(
    "samplers",
    [
        [lambda rng: rng.normal(0, 0.3)],
        [lambda rng: rng.normal(0, 0.1)] * 3,
        [lambda rng: 0.1 * (1 - rng.exponential())],
        [lambda rng: 0.05 - rng.binomial(20, 0.05) / 20],
    ],
    ids=["normal", "three nulls", "skewed", "rare class in a holdout"],
)
def test_sequential_test_false_positive_rate_is_within_nominal(samplers):
    assert compute_rejection_rate(samplers, 600) <= 0.02 + 2.5 * np.sqrt(0.02 * 0.98 / 600)


def test_boundary_crossing_probability_equals_alpha():
    n = np.arange(6, 99, 2)
    walks = np.random.default_rng(0).normal(size=(40_000, 98)).cumsum(1)[:, n - 1]
    crossing_rate = (
        (walks / np.sqrt(n) > SequentialTTest(0.05, 0.02, 98).compute_critical_value(n)).any(1).mean()
    )
    assert crossing_rate == pytest.approx(0.02, abs=3 * np.sqrt(0.02 / 40_000))


def test_sequential_test_has_95_percent_power_at_effect_size():
    assert compute_rejection_rate([lambda rng: rng.normal(0.05, 0.1)], 400) >= 0.95
