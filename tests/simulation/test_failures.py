"""An exception affects only the replicate and the estimator that raised it."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import LinearRegression

import simkit as sk
from simkit.exceptions import FailedReplicateWarning

LINEAR_MODEL = sk.LinearGaussian([1.0, 0.0])
pytestmark = pytest.mark.filterwarnings("ignore:.*replicates failed")


def run_simulation(estimators, distribution=LINEAR_MODEL, learner=None, reps=200, **options):
    return sk.simulate(distribution, learner or sk.LeastSquares(), estimators, n=12, reps=reps, **options)


def get_first_y(X, y):
    return y[0]


def fail_on_outliers(X, y):
    if y[0] > 1.5:
        raise ValueError(f"{y[0]} is too large")
    if y[0] < -2:
        raise sk.SettingError("too small")
    return np.nan if abs(y[0]) < 0.2 else y[0]


def get_failures_by_class(cube):
    return {entry["cause"].split(":")[0]: entry for entry in json.loads(cube.failures)}


def test_failures_are_grouped_and_do_not_affect_other_estimators():
    baseline = run_simulation([get_first_y, sk.KFold(3)])
    with pytest.warns(FailedReplicateWarning, match="replicates failed in the estimator fail_on_outliers"):
        cube = run_simulation([fail_on_outliers, sk.KFold(3)])
    y = baseline.estimate.values[0]
    expected = {"ValueError": y > 1.5, "SettingError": y < -2, "The result was NaN": abs(y) < 0.2}
    is_failed = np.any(list(expected.values()), axis=0)
    np.testing.assert_array_equal(cube.estimate, [np.where(is_failed, np.nan, y), baseline.estimate[1]])
    assert cube.failed.values.tolist() == [is_failed.sum(), 0]
    assert {kind: entry["count"] for kind, entry in get_failures_by_class(cube).items()} == {
        kind: where.sum() for kind, where in expected.items()
    }
    entry = get_failures_by_class(cube)["ValueError"]
    assert entry["reps"] == np.flatnonzero(y > 1.5).tolist() and "in fail_on_outliers" in entry["traceback"]
    with pytest.raises(ValueError, match=entry["cause"].removeprefix("ValueError: ")):
        fail_on_outliers(*sk.dataset(LINEAR_MODEL, n=12, rep=entry["reps"][0]))


def test_built_in_batch_is_bisected_to_failing_replicates():
    @dataclass(frozen=True)
    class ThresholdEstimator(sk.Estimator):
        __module__ = "simkit.fake"

        def estimate(self, problem):
            if (problem.batch.y[:, 0] > 3).any():
                raise sk.SettingError("too large")
            return sk.Estimate(problem.batch.y[:, :1])

    y = run_simulation(get_first_y, reps=2000).estimate.values
    np.testing.assert_array_equal(
        run_simulation(ThresholdEstimator(), reps=2000).estimate, np.where(y > 3, np.nan, y)
    )


def test_distribution_error_fails_only_its_replicates():
    def draw_dataset(rng, n, limit=1.0):
        X, y = rng.normal(size=(n, 1)), rng.normal(size=n)
        if n == 12 and y[0] > limit:
            raise ArithmeticError("y exceeds limit")
        return X, y

    baseline = run_simulation(get_first_y, {"d": lambda rng, n: draw_dataset(rng, n, np.inf)}, test_size=20)
    cube, is_failed = (
        run_simulation(get_first_y, {"d": draw_dataset}, test_size=20),
        baseline.estimate[:, 0] > 1,
    )
    np.testing.assert_array_equal(cube.true_risk, baseline.true_risk.where(~is_failed))
    entry = get_failures_by_class(cube)["ArithmeticError"]
    assert (entry["stage"], entry["count"], len(get_failures_by_class(cube))) == (
        "distribution",
        is_failed.sum(),
        1,
    )
    assert cube.failed.item() == is_failed.sum() > 0


def test_true_risk_error_keeps_estimates():
    class FailingRegression(LinearRegression):
        def fit(self, X, y):
            if y[0] > 1:
                raise FloatingPointError
            return super().fit(X, y)

    cube = run_simulation(get_first_y, learner=FailingRegression(), reps=40, test_size=10)
    assert cube.estimate.notnull().all()
    np.testing.assert_array_equal(cube.true_risk.isnull(), cube.estimate[0] > 1)
    assert get_failures_by_class(cube)["FloatingPointError"]["stage"] == "true_risk"


def test_validation_error_on_one_trial_dataset_is_ignored():
    first = run_simulation(get_first_y, reps=1).estimate.item()

    class ValidatingEstimator(sk.Estimator):
        def check(self, problem):
            if problem.batch.y[0, 0] == first:
                raise sk.SettingError("first dataset rejected")

        def estimate(self, problem):
            return sk.Estimate(problem.batch.y[:, :1])

    assert run_simulation(ValidatingEstimator()).failed.item() == 0


def test_simulate_raises_with_traceback_when_first_replicates_fail(tmp_path):
    calls = []

    def divide_by_zero(X, y):
        calls.append(1)
        return 1 / 0

    with pytest.raises(sk.RunError, match=r"(?s)first 20 .* estimator mine.*return 1 / 0.*ZeroDivisionError"):
        run_simulation(
            {"cv": sk.KFold(3), "mine": divide_by_zero}, reps=10**6, n_jobs=1, out=tmp_path / "cube.nc"
        )
    assert len(calls) <= 2 * 20 and not list(tmp_path.iterdir())


def test_simulate_raises_when_first_estimates_are_invalid():
    with pytest.raises(sk.SettingError, match="must return one number"):
        run_simulation(lambda X, y: y)
    with pytest.raises(sk.RunError, match="every estimate was NaN"):
        run_simulation(lambda X, y: np.nan)


def test_simulate_raises_setting_error_when_first_replicates_raise_a_subclass():
    class CustomError(sk.SettingError):
        pass

    def reject_data(X, y):
        raise CustomError("y is invalid")

    with pytest.raises(sk.SettingError, match=r"estimator reject_data\. y is invalid"):
        run_simulation(reject_data)


def test_memory_error_propagates():
    with pytest.raises(MemoryError):
        run_simulation(lambda X, y: np.empty(2**58)[0] if y[0] > 2 else 0.0, n_jobs=1)


@pytest.mark.slow
def test_failures_are_identical_after_resuming_or_truncating(tmp_path):
    for reps in (60, 200, 100):
        xr.testing.assert_identical(
            run_simulation(fail_on_outliers, reps=reps, out=tmp_path / "cube.nc"),
            run_simulation(fail_on_outliers, reps=reps),
        )


@pytest.mark.slow
def test_dataset_selects_from_dict_or_grid_and_keeps_input_types():
    def draw_dataframe(rng, n):
        return pd.DataFrame({"x": rng.normal(size=n)}), rng.normal(size=n)

    distributions = {"a": draw_dataframe, "b": draw_dataframe}
    X, y = sk.dataset(distributions, rep=7, seed=3, where={"distribution": "b", "n": 12})
    assert list(X.columns) == ["x"]
    assert y[0] == run_simulation(get_first_y, distributions, reps=8, seed=3, test_size=5).estimate.sel(
        distribution="b", rep=7
    )

    grid = sk.grid(lambda rho, noise: sk.LinearGaussian([1, 1], noise, rho), rho=[0, 0.5], noise=[1, 2, 3])
    _, y, groups = sk.dataset(grid, n=12, rep=1500, where={"rho": 0.5, "noise": 2}, groups=True)
    assert (
        y[0] == run_simulation(get_first_y, grid, reps=1501).estimate.sel(rho=0.5, noise=2, rep=1500)
        and groups is None
    )
    with pytest.raises(sk.SettingError, match="where must select a noise"):
        sk.dataset(grid, n=12, rep=0, where={"rho": 0})
