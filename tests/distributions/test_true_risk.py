"""Compare each closed form and quadrature rule with large test samples."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier
from support.monte_carlo import assert_close, assert_mean

import simkit as sk
from simkit.core.losses import LOSSES
from simkit.distributions.risk.logistic import compute_logistic_risk
from simkit.distributions.sampler import ReplicateSampler

DESIGN = np.random.default_rng(0).normal(size=(30, 3))
REGRESSIONS = [
    sk.LinearGaussian([1, -1, 0.5], noise=0.7, rho=0.6, intercept=2),
    sk.LinearGaussian([1, 2], rho=-0.8),
    sk.LinearGaussian([2], intercept=1),
    sk.FixedDesign(DESIGN, [1, 0, 2]),
    sk.Curve(np.sign, noise=0.2),
    sk.Legendre(8, 0.3),
    sk.Regression(stats.expon(), 2, lambda X: X[:, 0] * X[:, 1], noise=0.5),
    sk.Clustered([1, 1], group_size=3),
    sk.Autoregressive([1, 1], phi=0.8, horizon=4),
    sk.Population(np.tile(DESIGN, (2, 1)), np.arange(60.0)),
    sk.Plasmode(np.tile(DESIGN, (2, 1)), np.arange(60.0)),
]
CLASSIFICATIONS = [
    sk.LogisticGaussian([2, -1, 0], rho=0.5, intercept=0.7),
    sk.LogisticGaussian([6]),
    sk.PureNoise(3),
    sk.Classification(stats.uniform(), 2, lambda X: X[:, 0] ** 2),
]


def compute_pinball_loss(y, prediction):
    return np.maximum(0.8 * (y - prediction), 0.2 * (prediction - y))


def assert_risk_matches_test_rows(distribution, learner, loss):
    """Use eight test samples for each of three datasets; their variance gives the standard error."""
    estimators = [sk.TestSet(5000 + i) for i in range(8)]
    cube = sk.simulate(distribution, learner, estimators, n=30, reps=3, loss=loss, test_size=20_000, n_jobs=1)
    within_variance = cube.estimate.var("estimator", ddof=1).mean("rep") / 8
    variance = within_variance + cube.get("true_risk_variance", 0 * cube.true_risk).mean("rep")
    assert_close((cube.estimate.mean("estimator") - cube.true_risk).mean("rep"), 0, np.sqrt(variance / 3))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "absolute", compute_pinball_loss])
@pytest.mark.parametrize("distribution", REGRESSIONS, ids=lambda d: type(d).__name__)
def test_regression_risk_matches_test_rows(distribution, loss):
    learners = {"ridge": sk.Ridge(2), "neighbors": sk.NearestNeighbors(3)}
    if distribution.width == 1:
        learners["polynomial"] = sk.Polynomial([0, 3])
    assert_risk_matches_test_rows(distribution, learners, loss)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["zero_one", "log", "brier", "auc", "absolute"])
@pytest.mark.parametrize("distribution", CLASSIFICATIONS, ids=lambda d: type(d).__name__)
def test_classification_risk_matches_test_rows(distribution, loss):
    learners = {"logistic": sk.Logistic([0, 1]), "neighbors": sk.NearestNeighbors(5)}
    if loss not in ("log", "brier"):
        learners["least squares"] = sk.LeastSquares()
    assert_risk_matches_test_rows(distribution, learners, loss)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["zero_one", "log", "brier"])
def test_multiclass_risk_matches_test_rows(loss):
    distribution = sk.Classification(stats.norm(), 3, lambda X: softmax(2 * X, axis=1))
    learners = {"neighbors": sk.NearestNeighbors(5), "tree": DecisionTreeClassifier(max_depth=2)}
    assert_risk_matches_test_rows(distribution, learners, loss)


@pytest.mark.slow
@pytest.mark.parametrize(("true_slope", "slope"), [(1, 0.7), (8, 3), (2, 60), (0.5, -0.05)])
@pytest.mark.parametrize("name", ["zero_one", "log", "brier"])
def test_logistic_risk_matches_trapezoid_rule(name, true_slope, slope):
    loss = LOSSES[name]

    def evaluate_integrand(z):
        truth, fitted = expit(0.3 + true_slope * z), np.array(expit(slope * z - 0.2))
        return stats.norm.pdf(z) * (truth * loss(1.0, fitted) + (1 - truth) * loss(0.0, fitted))

    expected = integrate.trapezoid(evaluate_integrand(np.linspace(-8, 8, 2_000_001)), dx=8e-6)
    risk = compute_logistic_risk(
        0.3, np.array([true_slope]), np.array([-0.2]), np.array([[slope]]), "logit", loss
    )
    assert risk == pytest.approx(expected, rel=1e-4)


def test_population_risk_is_the_loss_on_all_other_rows():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(60, 2)), rng.choice(["no", "yes"], 60)
    population = sk.Population(X, y)
    cube = sk.simulate(population, sk.Logistic(1), sk.TrainingError(), n=25, reps=2, loss="auc", n_jobs=1)
    drawn = ReplicateSampler(population, 25, 0).draw_replicates(1, 2).batch.target[0]
    test_rows = np.setdiff1d(np.arange(60), drawn)
    scores = sk.fit(X[drawn], y[drawn], sk.Logistic(1)).predict_proba(X[test_rows])[:, 1]
    assert len(test_rows) == 35
    assert cube.true_risk[1].item() == pytest.approx(1 - roc_auc_score(y[test_rows], scores))


def test_population_risk_is_on_other_groups():
    groups = np.arange(120) // 4
    y = np.random.default_rng(2).normal(size=30)[groups]
    estimators = {"grouped": sk.LeaveOneOut(), "mixed": sk.LeaveOneOut(ignore_groups=True)}
    distribution = sk.Population(groups, y, groups=groups)
    cube = sk.simulate(distribution, sk.NearestNeighbors(1), estimators, n=40, reps=20, n_jobs=1)
    assert (cube.estimate.sel(estimator="mixed") == 0).all()
    assert (cube.estimate.sel(estimator="grouped") > 0).all()
    assert (cube.true_risk > 0.1).all()


def test_rmse_excludes_test_sample_variance():
    exact, sampled = sk.LinearGaussian([1, 1]), sk.Regression(stats.norm(), 2, lambda X: X.sum(1))
    cube = sk.simulate(
        [exact, sampled], sk.LeastSquares(), sk.KFold(5), n=40, reps=8000, test_size=20, n_jobs=1
    )
    assert_close(cube.rmse[0], cube.rmse[1], np.hypot(*cube.rmse_mcse))


def test_draw_has_documented_correlations():
    def draw_products(distribution, multiply_entries):
        return multiply_entries(ReplicateSampler(distribution, 10, 0).draw_replicates(0, 4000).batch)

    assert_mean(
        draw_products(sk.LinearGaussian([0] * 4, rho=0.6), lambda b: b.X[:, 0, 1] * b.X[:, 0, 3]), 0.36
    )
    assert_mean(draw_products(sk.Clustered([0], within=0.3), lambda b: b.y[:, 0] * b.y[:, 4]), 0.3)
    assert_mean(draw_products(sk.Clustered([0], within=0.3), lambda b: b.y[:, 4] * b.y[:, 5]), 0)
    assert_mean(draw_products(sk.Autoregressive([1], phi=0.5), lambda b: b.y[:, 2] * b.y[:, 4]), 2 * 0.25)


def test_autoregressive_risk_matches_continued_series():
    series = sk.Autoregressive([1, 0], phi=0.8, horizon=20)
    cube = sk.simulate(series, sk.LeastSquares(), sk.ForwardChaining(1), n=[20, 40], reps=10_000, n_jobs=1)
    continued = cube.estimate.sel(n=40).values
    error = np.hypot(continued.std() / 100, cube.expected_risk_mcse.sel(n=20))
    assert_close(continued.mean(), cube.expected_risk.sel(n=20), error)
