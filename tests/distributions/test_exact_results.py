"""Compare simulated means with closed-form results."""

import numpy as np
import pytest
from support.monte_carlo import assert_close, assert_mean

import simkit as sk


def compute_least_squares_risk(n, p, variance):
    return variance * (1 + 1 / n) * (n - 2) / (n - p - 2)


@pytest.mark.parametrize("rho", [0, 0.7])
def test_resampling_is_unbiased_for_its_training_size(rho):
    sizes = {sk.LeaveOneOut(): 39, sk.KFold(5): 32, sk.Holdout(10): 30, sk.MonteCarloCV(0.5, 3): 20}
    distribution = sk.LinearGaussian([1, -2, 0, 0], noise=1.5, rho=rho, intercept=3)
    cube = sk.simulate(
        distribution, sk.LeastSquares(), list(sizes), n=40, reps=20_000, split_risk=True, n_jobs=1
    )
    expected = [compute_least_squares_risk(size, 4, 2.25) for size in sizes.values()]
    assert_close(cube.expected_risk, compute_least_squares_risk(40, 4, 2.25), cube.expected_risk_mcse)
    assert_mean(cube.estimate, expected)
    assert_mean(cube.split_risk, expected)
    assert_mean(cube.estimate - cube.split_risk, 0)


def test_fixed_design_optimism_is_twice_the_trace():
    X = np.random.default_rng(0).normal(size=(25, 4))
    learners = {"least squares": sk.LeastSquares(), "ridge": sk.Ridge(20)}
    estimators = [sk.TrainingError(), sk.AIC(noise=2)]
    cube = sk.simulate(sk.FixedDesign(X, [1, 0, 2, 0], noise=2), learners, estimators, reps=20_000, n_jobs=1)
    squares = np.linalg.svd(X - X.mean(0), compute_uv=False) ** 2
    traces = np.array([5, 1 + (squares / (squares + 20)).sum()])
    assert_mean(cube.estimate[0, 0], 4 * (1 - 5 / 25))
    assert_mean(cube.true_risk[0], 4 * (1 + 5 / 25))
    assert_close(cube.bias[0], -2 * 4 * traces / 25, cube.bias_mcse[0])
    assert_close(cube.bias[1], 0, cube.bias_mcse[1])


def test_holdout_variance_is_binomial():
    distribution = sk.LogisticGaussian([1, 1])
    cube = sk.simulate(
        distribution, sk.Logistic(1), sk.Holdout(8), n=40, reps=5000, split_risk=True, n_jobs=1
    )
    risk = cube.split_risk
    assert_mean((cube.estimate - risk) ** 2 - risk * (1 - risk) / 8, 0)


def test_selection_matches_minimum_of_uniforms():
    learner = sk.Ridge([1, 2, 3, 4])
    cube = sk.simulate(
        sk.LinearGaussian([1]), learner, lambda X, y, rng: rng.random(4), n=5, reps=3000, n_jobs=1
    )
    selection = sk.selection(cube)
    assert_close(selection.chosen_estimate, 1 / 5, selection.chosen_estimate_mcse)
    assert_close(selection.frequency, 1 / 4, selection.frequency_mcse)


@pytest.mark.slow
def test_screening_biases_only_contaminated_cv():
    estimators = {"wrong": sk.Contaminated(sk.KFold(5)), "right": sk.KFold(5)}
    learner = sk.Screen(100, sk.NearestNeighbors(1))
    cube = sk.simulate(sk.PureNoise(5000), learner, estimators, n=50, reps=400, n_jobs=1)
    assert_mean(cube.estimate.sel(estimator="right"), 0.5)
    assert cube.estimate.sel(estimator="wrong").mean() < 0.03
    assert (cube.true_risk == 0.5).all()


@pytest.mark.slow
def test_legendre_targets_have_unit_mean_square():
    cube = sk.simulate(
        sk.Legendre(6, 0.5), sk.Polynomial(0), lambda X, y: np.mean(y**2), n=20, reps=4000, n_jobs=1
    )
    assert_mean(cube.estimate, 1.25)
