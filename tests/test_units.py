"""Results are invariant to the scale of X and y within the documented limits. Other scales raise."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import simkit as sk

ESTIMATORS = [sk.KFold(3), sk.LeaveOneOut(), sk.TrainingError()]
LEARNERS = {
    "least squares": lambda x_scale, y_scale: sk.LeastSquares(),
    "ridge": lambda x_scale, y_scale: sk.Ridge([0, x_scale * x_scale]),
    "lasso": lambda x_scale, y_scale: sk.Lasso(0.1 * x_scale * y_scale),
    "neighbors": lambda x_scale, y_scale: sk.NearestNeighbors(3),
    "subsets": lambda x_scale, y_scale: sk.BestSubset([1, 2]),
    "screen": lambda x_scale, y_scale: sk.Screen(2, sk.LeastSquares()),
}


def draw_dataset(n=30, p=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, X[:, -1] + rng.normal(size=n)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("shape", [(30, 4), (12, 20)])
def test_estimate_is_scale_invariant_within_limits(name, shape):
    X, y = draw_dataset(*shape)

    def estimate_errors(x_scale, y_scale):
        return (
            sk.estimate(
                X * x_scale, y * y_scale, LEARNERS[name](x_scale, y_scale), ESTIMATORS
            ).estimate.values
            / y_scale**2
        )

    for x_scale in (1e-100, 1e99):
        for y_scale in (1e-45, 1e44):
            np.testing.assert_allclose(estimate_errors(x_scale, y_scale), estimate_errors(1, 1), 1e-6, 1e-12)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_magnitudes_beyond_limits_raise(scale):
    X, y = draw_dataset()
    frame = pd.DataFrame(X * [0, 1, scale, 1], columns=list("abcd"))
    calls = [
        lambda: sk.estimate(frame, y, sk.NearestNeighbors(3), sk.KFold(3)),
        lambda: sk.fit(frame, y, sk.BestSubset(1)),
        lambda: sk.compare(frame, y, sk.Lasso(1), sk.Ridge(1)),
        lambda: sk.simulate(sk.Population(frame, y), sk.Ridge(1), sk.GCV(), n=20, reps=10**6),
        lambda: sk.simulate(sk.Plasmode(frame, y), sk.Ridge(1), sk.GCV(), n=20, reps=10**6),
    ]
    for call in calls:
        with pytest.raises(sk.SettingError, match=r"column 'c' of X has size .* between 1e-100 and 1e\+100"):
            call()
    with pytest.raises(sk.SettingError, match=r"in y has size .* between 1e-45 and 1e\+45"):
        sk.estimate(X, y * scale, sk.Ridge(1), sk.GCV())
    with pytest.raises(sk.SettingError, match=r"in y has size .* between 1e-45 and 1e\+45"):
        sk.audit(lambda X, y: y.var(), X, y * scale, metric="squared")
    with pytest.raises(sk.SettingError, match=r"in y has size .* between 1e-35 and 1e\+35"):
        sk.simulate(sk.LinearGaussian([0], noise=scale), sk.Ridge(1), sk.GCV(), n=20, reps=10**6)


def test_parameters_whose_squares_overflow_raise():
    with pytest.raises(sk.SettingError, match=r"beta must be .* at most 1e\+100; got 1e\+170"):
        sk.LogisticGaussian([1, -1e170])
    with pytest.raises(sk.SettingError, match=r"noise must be .* at most 1e\+45; got 1e\+170"):
        sk.AIC(noise=1e170)


def test_pipeline_is_exempt_from_feature_limits():
    X, y = draw_dataset()
    model = make_pipeline(FunctionTransformer(lambda X: X / 1e170), LinearRegression())
    actual = sk.estimate(X * 1e170, y, model, sk.KFold(3)).estimate
    np.testing.assert_allclose(actual, sk.estimate(X, y, sk.LeastSquares(), sk.KFold(3)).estimate)


@pytest.mark.parametrize("scale", [1e-34, 1e34])
def test_simulate_mcse_is_scale_invariant_within_limits(scale):
    def compute_standard_errors(y_scale):
        def draw_noise(rng, n):
            return rng.normal(size=(n, 2)), y_scale * rng.normal(size=n)

        cube = sk.simulate(draw_noise, sk.Ridge(1), sk.GCV(), n=20, reps=20, test_size=50, n_jobs=1)
        return [cube.rmse_mcse.item() / y_scale**2, cube.variance_mcse.item() / y_scale**4]

    np.testing.assert_allclose(compute_standard_errors(scale), compute_standard_errors(1), 1e-6)
