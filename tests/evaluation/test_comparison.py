import numpy as np
import pytest
import xarray as xr
from scipy import stats
from support.interval_cases import ALPHAS, list_held_out_losses, make_data, make_problem

import simkit as sk
from simkit.core.component import component
from simkit.estimators.intervals.base import IntervalEstimator

A, B = map(sk.Ridge, ALPHAS)
INTERVALS = [
    sk.WaldInterval(sk.KFold(5)),
    sk.CorrectedT(),
    sk.ConservativeZ(),
    sk.BatesInterval(4, 3),
    sk.StabilityInterval(),
]


def test_compare_applies_corrected_t_to_paired_differences():
    X, y, _ = make_data(False)
    means = np.array(
        [losses.mean(0) for _, losses in list_held_out_losses(make_problem(False), sk.MonteCarloCV(0.1, 15))]
    )
    differences = means[:, 0] - means[:, 1]
    half_width = stats.t.ppf(0.95, 14) * ((1 / 15 + 5 / 41) * differences.var(ddof=1)) ** 0.5
    result = sk.compare(X, y, A, B, sk.CorrectedT(), level=0.9)
    np.testing.assert_allclose(
        [result.lower, result.difference, result.upper], differences.mean() + half_width * np.arange(-1, 2)
    )
    np.testing.assert_allclose(result.estimate, means.mean(0))


@pytest.mark.parametrize("interval", INTERVALS, ids=repr)
def test_compare_is_antisymmetric(interval):
    X, y, groups = make_data(True)
    a, b = sk.Tuned(sk.NearestNeighbors([1, 3]), sk.KFold(2)), sk.Logistic(1)
    ab, ba, aa = (sk.compare(X, y > 0, *pair, interval, groups=groups) for pair in [(a, b), (b, a), (a, a)])
    np.testing.assert_allclose([ab.lower, ab.upper], [-ba.upper, -ba.lower])
    assert ab.lower < ab.difference < ab.upper and aa.lower == aa.upper == 0
    single_result = sk.estimate(X, y > 0, a, interval, groups=groups, loss="zero_one")
    np.testing.assert_allclose(ab.estimate.sel(learner="a"), single_result.estimate)


@pytest.mark.parametrize(
    ("group_count", "expected"), [(3, sk.CorrectedT()), (9, sk.ConservativeZ()), (10, sk.StabilityInterval())]
)
def test_compare_default_depends_on_group_count(group_count, expected):
    X, y, _ = make_data(False, 200)
    assert sk.compare(X, y, A, B, groups=np.arange(200) % group_count).estimator == repr(expected)


def test_compare_interval_has_positive_width_without_disagreements():
    y = np.arange(40) % 2
    result = sk.compare(y + np.arange(40) / 1000, y, sk.NearestNeighbors(1), sk.NearestNeighbors(3))
    max_rate = stats.binomtest(0, 40).proportion_ci().high
    np.testing.assert_allclose([result.lower, result.difference, result.upper], [-max_rate, 0, max_rate])


def test_compare_clips_difference_of_error_rates():
    y = np.arange(12) % 2
    result = sk.compare(
        np.c_[np.arange(12), y], y, sk.LeastSquares([0]), sk.LeastSquares([1]), loss="zero_one", level=0.9999
    )
    assert -1 <= result.lower < result.difference <= result.upper == 1


def test_compare_with_time_uses_forward_chaining():
    X, y, _ = make_data(False)
    result = sk.compare(X, y, A, B, time=np.arange(46))
    expected = sk.estimate(X, y, sk.Ridge(ALPHAS), sk.ForwardChaining(5))
    np.testing.assert_allclose(result.estimate, expected.estimate[0])


def test_compare_with_time_and_groups_forecasts_known_groups():
    X, y, _ = make_data(False, 120)
    time, groups = np.divmod(np.arange(120), 4)
    result = sk.compare(X, y, A, B, time=time, groups=groups)
    xr.testing.assert_equal(
        result.drop_vars("estimator"), sk.compare(X, y, A, B, time=time).drop_vars("estimator")
    )


@pytest.mark.slow
def test_compare_with_time_keeps_its_level():
    series, replicate_count = sk.Autoregressive([1, 1], phi=0.9), 200
    sample = series.draw(np.random.default_rng(1), replicate_count, 200)
    results = [
        sk.compare(X, y, sk.LeastSquares([0]), sk.LeastSquares([1]), time=np.arange(200))
        for X, y in zip(sample.X, sample.y, strict=True)
    ]
    rejection_rate = np.mean([not result.lower <= 0 <= result.upper for result in results])
    assert rejection_rate <= 0.05 + 2 * (0.05 * 0.95 / replicate_count) ** 0.5


@pytest.mark.parametrize("loss", ["auc", "f1"])
@pytest.mark.parametrize("time", [None, np.arange(200)], ids=["independent", "time"])
def test_compare_supports_metrics_of_sets(time, loss):
    X, y, _ = make_data(False, 200)
    assert sk.compare(X, y > 0, sk.LeastSquares([0]), sk.LeastSquares([1]), loss=loss, time=time).upper < 0


def test_compare_rejects_paths_and_unsupported_estimators():
    X, y, _ = make_data(False)
    with pytest.raises(sk.SettingError, match="one model on each side"):
        sk.compare(X, y, sk.Ridge(ALPHAS), B)
    for estimator in sk.KFold(), sk.BiasCorrected(sk.KFold()):
        with pytest.raises(sk.SettingError, match="needs an interval"):
            sk.compare(X, y, A, B, estimator)


def test_compare_accepts_any_interval_estimator():
    @component
    class FixedWidth(IntervalEstimator):
        level: float = 0.95

        def estimate(self, problem):
            estimate = sk.KFold(5).estimate(problem)
            return self.attach_symmetric_bounds(problem, estimate, self.level, None)

        def describe_method(self, problem):
            return "a half-width equal to the level."

    X, y, _ = make_data(False)
    result = sk.compare(X, y, A, B, FixedWidth(), level=0.5)
    a, b = sk.estimate(X, y, sk.Ridge(ALPHAS), sk.KFold(5)).estimate.values[0]
    np.testing.assert_allclose([result.lower, result.upper], [a - b - 0.5, a - b + 0.5])


def test_five_by_two_matches_published_statistics_on_refits():
    X, y, _ = make_data(False)
    means = np.array(
        [losses.mean(0) for _, losses in list_held_out_losses(make_problem(False), sk.KFold(2, 5))]
    )
    p = (means[:, 0] - means[:, 1]).reshape(5, 2)
    s_squared = ((p - p.mean(1, keepdims=True)) ** 2).sum(1)
    t, f = p[0, 0] / s_squared.mean() ** 0.5, (p**2).sum() / (2 * s_squared.sum())
    t_result, f_result = (sk.compare(X, y, A, B, sk.FiveByTwoCV(test=test)) for test in "tf")
    np.testing.assert_allclose([t_result.statistic, t_result.p_value], [t, 2 * stats.t.sf(abs(t), 5)])
    np.testing.assert_allclose([f_result.statistic, f_result.p_value], [f, stats.f.sf(f, 10, 5)])
    np.testing.assert_allclose(
        [t_result.lower, t_result.upper], stats.t.interval(0.95, 5, p.mean(), s_squared.mean() ** 0.5)
    )
    assert "Dietterich" in sk.table(t_result)
    assert sk.compare(X, y, A, A, sk.FiveByTwoCV()).p_value == 1
