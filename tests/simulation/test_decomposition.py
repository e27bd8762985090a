import numpy as np
import pytest
from support.monte_carlo import assert_close

import simkit as sk


def test_decompose_matches_published_sine_example():
    terms = sk.decompose(sk.Curve(lambda x: np.sin(np.pi * x)), sk.Polynomial([0, 1]), n=2, reps=50_000)
    rounding_error = 0.00005 / 4
    assert_close(terms.bias_squared, [0.5, 0.2067], terms.bias_squared_mcse + rounding_error)
    assert_close(terms.variance, [0.25, 1.6763], terms.variance_mcse + rounding_error)
    assert (terms.noise == 0).all()


def test_decompose_matches_closed_form_for_fixed_design_ridge():
    X, beta = np.random.default_rng(0).normal(size=(20, 3)), np.array([1, -1, 2])
    terms = sk.decompose(sk.FixedDesign(X, beta, noise=2), sk.Ridge(15), reps=5000)
    centered = X - X.mean(0)
    hat = 1 / 20 + centered @ np.linalg.solve(centered.T @ centered + 15 * np.eye(3), centered.T)
    assert_close(terms.bias_squared, np.mean((hat @ X @ beta - X @ beta) ** 2), terms.bias_squared_mcse)
    assert_close(terms.variance, 4 * (hat**2).sum() / 20, terms.variance_mcse)
    assert terms.noise.item() == pytest.approx(4)


def test_decompose_least_squares_has_zero_bias():
    terms = sk.decompose(sk.LinearGaussian([1, 2, 0], rho=0.7), sk.LeastSquares(), n=30, reps=20_000)
    assert_close(terms.bias_squared, 0, terms.bias_squared_mcse)
    assert_close(terms.variance, (1 + 1 / 30) * 28 / 25 - 1, terms.variance_mcse)


def test_decompose_matches_closed_form_for_random_targets():
    terms = sk.decompose(sk.Legendre(2, 0.5), sk.Polynomial(0), n=10, reps=5000)
    nonconstant_variance = (1 / 3 + 1 / 5) / (1 + 1 / 3 + 1 / 5)
    assert_close(terms.bias_squared, nonconstant_variance, terms.bias_squared_mcse)
    assert_close(terms.variance, (nonconstant_variance + 0.25) / 10, terms.variance_mcse)


@pytest.mark.parametrize("distribution", [sk.LinearGaussian([1, 1], rho=0.5), sk.LogisticGaussian([2, 0])])
def test_decompose_risk_matches_simulated_risk(distribution):
    learner = sk.NearestNeighbors([1, 8])
    terms = sk.decompose(distribution, learner, n=[10, 30], reps=600)
    cube = sk.simulate(
        distribution, learner, sk.TrainingError(), n=[10, 30], reps=600, loss="squared", seed=1, n_jobs=1
    )
    assert_close(terms.risk, cube.expected_risk, np.hypot(terms.risk_mcse, cube.expected_risk_mcse))


def test_decompose_raises_without_known_conditional_mean():
    with pytest.raises(sk.SettingError, match=r"known E\[y \| x\]"):
        sk.decompose(lambda rng, n: (rng.random(n), rng.random(n)), sk.Ridge(1), n=9, reps=10)


def test_decompose_reports_sample_noise_and_renames_noise_axis():
    class ConstantMeanDistribution(sk.Distribution):
        width = 1

        def draw(self, rng, reps, n):
            return sk.Sample(rng.random((reps, n, 1)), rng.normal(0, 2, (reps, n)), np.zeros((reps, n)), 2.0)

    assert sk.decompose(ConstantMeanDistribution(), sk.Ridge(1), n=9, reps=10).noise.item() == pytest.approx(
        4
    )
    swept = sk.decompose(sk.grid(sk.Curve, f=np.sin, noise=[1, 3]), sk.Polynomial(1), n=9, reps=10)
    assert swept.noise.sel(noise_setting=3).item() == pytest.approx(9)
