import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from support.interval_cases import ALPHAS, list_held_out_losses, list_splits, make_data, make_problem

import simkit as sk
from simkit.core.losses import LOSSES
from simkit.estimators.intervals.bounds import compute_stability_bounds, compute_time_block_bounds
from simkit.estimators.intervals.defaults import choose_default_interval
from simkit.estimators.linearization import linearize_loss
from simkit.evaluation.estimation import as_problem

REPS = 500
MAX_MISS_RATE = 0.1 + 2 * (0.1 * 0.9 / REPS) ** 0.5
TIME_BLOCKS = sk.TimeBlockInterval(sk.ForwardChaining(5))


def draw_lognormal(rng, n):
    X = rng.normal(size=(n, 2))
    return X, np.exp(X[:, 0] / 2 + rng.normal(size=n))


def compute_reference_losses(problem, k):
    losses = np.empty(problem.batch.n)
    for test, test_losses in list_held_out_losses(problem, sk.KFold(k)):
        losses[test] = test_losses[:, 0]
    return losses


@pytest.mark.parametrize("grouped", [False, True])
def test_stability_interval_matches_formula_on_refits(grouped):
    problem = make_problem(grouped)
    fine, coarse = compute_reference_losses(problem, 10), compute_reference_losses(problem, 5)
    units, mean = problem.batch.groups[0] if grouped else np.arange(46), fine.mean()
    errors, changes = (np.bincount(units, terms - terms.mean()) / 46 for terms in (fine, fine - coarse))
    N, scatter = len(errors), errors @ errors
    variance = N / (N - 1) * min(scatter + changes @ changes / (1 / 9 + 1 / 4), 4 * scatter)
    h = stats.t.ppf(0.975, (N - 1) / 3) * variance**0.5 / mean
    skewness = max((errors**3).sum() / scatter**1.5, 0)
    lower = mean * np.exp(-h) * min(mean / coarse.mean(), 1) ** 0.8
    X, y = problem.batch.X[0], problem.batch.y[0]
    folds = [(train, test) for test, train in list_splits(sk.KFold(10), problem.batch)]
    residuals = y - cross_val_predict(Ridge(ALPHAS[0]), X, y, cv=folds)
    tail_weight = min(max(fine.var() / mean**2 / 2, 1 + 4 * stats.skew(residuals) ** 2), 4)
    upper = mean * np.exp(h * (1 + skewness * tail_weight))
    result = sk.StabilityInterval().estimate(problem)
    np.testing.assert_allclose(
        [result.lower[0, 0], result.value[0, 0], result.upper[0, 0]], [lower, mean, upper]
    )


@pytest.mark.parametrize("error_count", [0, 100, 1000])
def test_bounds_of_fixed_classifier_match_binomial_interval(error_count):
    errors = 1.0 * (np.arange(1000) < error_count)
    method = "wilson" if error_count == 100 else "exact"
    expected = stats.binomtest(error_count, 1000).proportion_ci(method=method)
    np.testing.assert_allclose(
        compute_stability_bounds(errors.mean(), errors, errors, "unit"), expected, atol=1e-4
    )


def test_time_block_bounds_match_t_interval_of_block_means():
    means = np.array([-3, 3, 0, -2, 2])
    terms = means.repeat(20) + np.tile([-2, 2], 50)
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    order = np.random.default_rng(0).permutation(100)
    np.testing.assert_allclose(compute_time_block_bounds(0, terms[order], order, "real"), expected)


def test_linearize_auc_matches_jackknife():
    rng = np.random.default_rng(0)
    labels = np.arange(100) < 40
    scores = (labels + rng.normal(size=100)).round(1)
    auc = roc_auc_score(labels, scores)
    terms = (
        1
        - linearize_loss(
            LOSSES["auc"], 1.0 * labels[None], np.ones((1, 100), bool), scores[None, :, None]
        ).ravel()
    )
    assert terms.mean() == pytest.approx(auc)
    for row in (0, 1, 98, 99):
        class_size = (labels == labels[row]).sum()
        change = auc - roc_auc_score(np.delete(labels, row), np.delete(scores, row))
        assert terms[row] - auc == pytest.approx(100 * (class_size - 1) / class_size * change)


@pytest.mark.parametrize("loss", ["squared", "absolute", "zero_one", "log", "brier", "auc", "f1", "r2"])
def test_default_intervals_contain_their_point_estimates(loss):
    is_regression = loss in ("squared", "absolute", "r2")
    distribution = sk.LinearGaussian([1, 0]) if is_regression else sk.LogisticGaussian([6, 0])
    learner = sk.Ridge([1, 100]) if is_regression else sk.Logistic([0.01, 100])
    estimators = [
        sk.StabilityInterval(),
        TIME_BLOCKS,
        sk.KFold(10, stratify=loss in ("auc", "f1")),
        sk.ForwardChaining(5),
    ]
    cube = sk.simulate(distribution, learner, estimators, n=60, reps=20, loss=loss, n_jobs=1)
    intervals, points = cube.isel(estimator=[0, 1]), cube.estimate.isel(estimator=[0, 1]).values
    if loss not in ("f1", "r2"):  # these are pooled over folds
        np.testing.assert_array_equal(cube.estimate.isel(estimator=[2, 3]), points)
    assert ((intervals.lower >= 0) & (intervals.lower <= points) & (points <= intervals.upper)).all()


@pytest.mark.parametrize(
    ("distribution", "interval", "n"),
    [
        (sk.LinearGaussian([1] + [0] * 9), sk.StabilityInterval(), 30),
        (sk.Clustered(), sk.StabilityInterval(), 50),
        (sk.Autoregressive(horizon=300), TIME_BLOCKS, 200),
    ],
    ids=["small", "groups", "time"],
)
def test_default_interval_covers_light_tails_with_both_bounds(distribution, interval, n):
    cube = sk.simulate(distribution, sk.LeastSquares(), interval, n=n, reps=REPS, n_jobs=1)
    assert 1 - cube.coverage.item() <= MAX_MISS_RATE
    assert np.isinf(cube.upper).mean() <= 0.05


@pytest.mark.slow
def test_stability_interval_omits_upper_bound_for_heavy_tails():
    cube = sk.simulate(
        draw_lognormal,
        sk.LeastSquares(),
        sk.StabilityInterval(),
        n=150,
        reps=REPS,
        test_size=20_000,
        n_jobs=1,
    )
    assert 1 - cube.coverage.item() <= MAX_MISS_RATE
    assert np.isinf(cube.upper).mean() > 0.5 and (cube.lower > 0).all()


def test_stability_interval_of_exact_fit_is_zero():
    x = np.arange(40) % 4
    result = sk.estimate(x, 2.5 * x, sk.NearestNeighbors(1), sk.StabilityInterval())
    assert result.lower == result.upper == 0


@pytest.mark.parametrize(
    ("n", "group_count", "step_count", "max_fits", "expected"),
    [
        (29, None, None, None, None),
        (30, None, None, 15, sk.StabilityInterval()),
        (30, None, None, 14, None),
        (90, 9, None, None, None),
        (90, 10, None, None, sk.StabilityInterval()),
        (59, None, 59, None, None),
        (60, None, 5, None, None),
        (60, 7, 6, None, sk.TimeBlockInterval(sk.ForwardChaining(5, ignore_groups=True))),
    ],
)
def test_default_interval_depends_on_size_and_max_fits(n, group_count, step_count, max_fits, expected):
    X, y, _ = make_data(False, n)
    groups, time = (None if count is None else np.arange(n) % count for count in (group_count, step_count))
    problem = as_problem(X, y, sk.Ridge(1), None, groups, time, 0)
    interval, reason = choose_default_interval(problem.batch, max_fits)
    assert interval == expected and (interval is None) == reason.startswith("No interval")
    if interval is not None:
        interval.check(problem)


def test_time_block_interval_rejects_unusable_splits():
    with pytest.raises(sk.SettingError, match="must be ForwardChaining"):
        sk.TimeBlockInterval(sk.KFold())
    with pytest.raises(sk.SettingError, match="one time step"):
        sk.estimate(
            *make_data(False)[:2], sk.Ridge(1), sk.TimeBlockInterval(sk.ForwardChaining(1, horizon=1))
        )


def test_metric_is_pooled_over_folds():
    X, y = draw_lognormal(np.random.default_rng(0), 50)
    problem = as_problem(X, y, sk.Ridge(1), "r2", None, None, 0)
    splits = next(sk.KFold(10).splits(problem.batch))
    pairs = [splits.rows_of(0, fold, 50)[::-1] for fold in range(10)]
    expected = 1 - r2_score(y, cross_val_predict(Ridge(1), X, y, cv=pairs))
    result = sk.estimate(X, y, sk.Ridge(1), sk.StabilityInterval(), loss="r2")
    assert result.estimate.item() == pytest.approx(expected)


def test_r2_interval_covers_risk_with_small_folds():
    distribution, interval = sk.LinearGaussian([1, 0.5, 0]), sk.StabilityInterval()
    cube = sk.simulate(distribution, sk.Ridge(1), interval, n=50, reps=REPS, loss="r2", n_jobs=1)
    assert 1 - cube.coverage.item() <= MAX_MISS_RATE


@pytest.mark.parametrize("interval", [sk.CorrectedT(0.3), sk.ConservativeZ(0.3), sk.FiveByTwoCV()], ids=repr)
def test_perfect_f1_has_binomial_interval(interval):
    y = np.arange(60) % 3
    result = sk.estimate(np.eye(3)[y], y, sk.NearestNeighbors(1), interval, loss="f1_macro")
    assert (result.lower.item(), result.upper.item()) == pytest.approx((0, 1 - 0.025 ** (1 / 20)))
