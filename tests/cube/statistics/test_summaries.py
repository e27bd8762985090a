import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support.monte_carlo import assert_close

import simkit as sk
from simkit.cube.statistics.summaries import summarize_cell

SEEDS, REPS = 150, 400


def compute_summaries(**variables):
    return {name: values for name, (_, values) in summarize_cell(variables).items()}


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 10**6), st.integers(8, 60), st.floats(0, 0.3))
def test_summaries_match_definitions_over_valid_replicates(seed, reps, missing):
    rng = np.random.default_rng(seed)
    estimate, risk = rng.gamma(2, size=(2, 3, reps)), rng.gamma(2, size=(3, reps))
    estimate[..., 3:][rng.random((2, 3, reps - 3)) < missing] = np.nan
    actual = {
        name: values[1, 2]
        for name, values in compute_summaries(estimate=estimate, true_risk=risk).items()
        if values.ndim == 2
    }
    is_valid = ~np.isnan(estimate[1, 2])
    a, b = estimate[1, 2, is_valid], risk[2, is_valid]
    expected = {
        "bias": np.mean(a - b),
        "bias_mcse": np.std(a - b, ddof=1) / np.sqrt(len(a)),
        "variance": a.var(),
        "rmse": np.sqrt(np.mean((a - b) ** 2)),
        "error_variance": np.var(a - b),
        "rmse_expected": np.sqrt(np.mean((a - b.mean()) ** 2)),
        "correlation": np.corrcoef(a, b)[0, 1],
        "median_error": np.median(a - b),
        "failed": reps - len(a),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


@pytest.fixture(scope="module")
def independent_runs():
    """Split one long run into many short independent ones."""
    estimators = {
        "cv": sk.KFold(5),
        "training": sk.TrainingError(),
        "interval": sk.WaldInterval(sk.KFold(5), level=0.8),
    }
    distribution = sk.LinearGaussian([1, 0.3, 0, 0])
    cube = sk.simulate(distribution, sk.Ridge([0.1, 5, 30]), estimators, n=40, reps=SEEDS * REPS, n_jobs=1)
    return [cube.isel(rep=slice(start, start + REPS)) for start in range(0, SEEDS * REPS, REPS)]


def assert_mcse_matches_standard_deviation(runs):
    names = [name for name in runs[0] if f"{name}_mcse" in runs[0]]
    assert names
    for name in names:
        values, errors = (np.array([run[key] for run in runs]) for key in (name, f"{name}_mcse"))
        standard_deviation, rms_mcse = values.std(0, ddof=1), np.sqrt((errors**2).mean(0))
        varies = rms_mcse > 0
        assert_close(standard_deviation[varies] / rms_mcse[varies], 1, 1 / np.sqrt(2 * (len(runs) - 1)))


@pytest.mark.slow
def test_summary_mcse_matches_standard_deviation_over_runs(independent_runs):
    names = ("estimate", "true_risk", "lower", "upper")
    assert_mcse_matches_standard_deviation(
        [compute_summaries(**{name: cube[name].values for name in names}) for cube in independent_runs]
    )


@pytest.mark.slow
@pytest.mark.parametrize("derive", [sk.selection, lambda cube: sk.contrast(cube, "cv", "training")])
def test_derived_mcse_matches_standard_deviation_over_runs(independent_runs, derive):
    assert_mcse_matches_standard_deviation([derive(cube).data_vars for cube in independent_runs[:60]])


def test_contrast_equals_difference_of_summaries():
    cube = sk.simulate(sk.LinearGaussian([1]), sk.Ridge([1, 9]), [sk.KFold(2), sk.AIC()], n=[9, 20], reps=50)
    difference = sk.contrast(cube, sk.KFold(2), "AIC()")
    for name in ("bias", "variance", "error_variance", "rmse", "rmse_expected"):
        xr.testing.assert_allclose(
            difference[name],
            cube[name][:, 0].drop_vars("estimator") - cube[name][:, 1].drop_vars("estimator"),
        )
    with pytest.raises(sk.SettingError, match=r"Did you mean 'AIC\(\)'"):
        sk.contrast(cube, sk.KFold(2), "AIC")


@pytest.mark.parametrize("reps", [100, 5000])
def test_heavy_tailed_is_set_when_moments_do_not_exist(reps):
    distribution = sk.Curve(np.sin, noise=0.3)
    cube = sk.simulate(
        distribution, sk.Polynomial([0, 1, 10]), [sk.KFold(10), sk.LeaveOneOut()], n=20, reps=reps, n_jobs=1
    )
    assert cube.heavy_tailed.sel(model=10).all()
    assert not cube.heavy_tailed.sel(model=[0, 1]).any()


def test_summaries_handle_constant_risk_and_infinite_estimate():
    estimate = np.array([[[0.1, 0.2, 0.4, 0.3]], [[0.1, np.inf, 0.2, 0.3]]])
    actual = compute_summaries(estimate=estimate, true_risk=np.full((1, 4), 0.1 + 0.2))
    assert np.isnan(actual["correlation"]).all()
    assert actual["heavy_tailed"].ravel().tolist() == [False, True]
    assert actual["bias"][1] == actual["rmse"][1] == np.inf
    assert not actual["failed"].any()
