from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from support.interval_cases import ALPHAS, compute_refit_losses, list_held_out_losses, make_data, make_problem
from support.monte_carlo import STANDARD_ERRORS, assert_close

import simkit as sk
from simkit.core.losses import LOSSES
from simkit.distributions.sampler import ReplicateSampler
from simkit.evaluation.estimation import as_problem
from simkit.kernels.sampling.bootstrap import draw_resamples
from simkit.kernels.sampling.random_keys import derive_keys

parametrize_grouped = pytest.mark.parametrize("grouped", [False, True])
INTERVALS = [
    sk.WaldInterval(sk.KFold(4, repeats=2)),
    sk.CorrectedT(),
    sk.ConservativeZ(repeats=3, halvings=9),
    sk.BatesInterval(4, 5),
]
ESTIMATORS = [sk.Bootstrap(resamples=9), sk.Bootstrap("optimism", 9), *INTERVALS]


def assert_interval(result, center, half_width):
    np.testing.assert_allclose(result.value[0], center)
    np.testing.assert_allclose(result.lower[0], np.maximum(center - half_width, 0))
    np.testing.assert_allclose(result.upper[0], center + half_width)


def get_units_and_quantile(problem, rows=slice(None)):
    if problem.batch.groups is None:
        return np.arange(problem.batch.n), stats.norm.ppf(0.975)
    groups = problem.batch.groups[0]
    return groups, stats.t.ppf(0.975, len(set(groups[rows])) - 1)


def compute_clustered_variance(losses, units):
    """Compute the variance of each column's mean with statsmodels' cluster-robust estimator."""
    fits = (sm.OLS(c, np.ones(len(c))).fit(cov_type="cluster", cov_kwds={"groups": units}) for c in losses.T)
    return np.array([fit.bse[0] ** 2 for fit in fits])


@parametrize_grouped
@pytest.mark.parametrize("resampling", [sk.KFold(5), sk.Holdout(0.4), sk.LeaveOneOut()])
def test_wald_interval_matches_reference(grouped, resampling):
    problem = make_problem(grouped)
    rows, losses = (
        np.concatenate(arrays) for arrays in zip(*list_held_out_losses(problem, resampling), strict=True)
    )
    units, z = get_units_and_quantile(problem, rows)
    variance = (
        compute_clustered_variance(losses, units[rows]) if grouped else losses.var(0, ddof=1) / len(rows)
    )
    assert_interval(sk.WaldInterval(resampling).estimate(problem), losses.mean(0), z * variance**0.5)


@parametrize_grouped
def test_corrected_t_matches_reference(grouped):
    problem = make_problem(grouped)
    losses = [losses for _, losses in list_held_out_losses(problem, sk.MonteCarloCV(0.2, 8))]
    n2 = np.mean([len(split) for split in losses])
    variance = (1 / 8 + n2 / (46 - n2)) * np.var([split.mean(0) for split in losses], 0, ddof=1)
    half_width = stats.t.ppf(0.95, 7) * variance**0.5
    assert_interval(sk.CorrectedT(0.2, 8, 0.9).estimate(problem), np.concatenate(losses).mean(0), half_width)


@parametrize_grouped
def test_conservative_z_matches_reference(grouped):
    problem = make_problem(grouped)

    def compute_mean_loss(batch, size):
        splits = list_held_out_losses(problem.with_batch(batch), sk.MonteCarloCV(size, 4))
        return np.concatenate([losses for _, losses in splits]).mean(0)

    halves = np.empty((6, 2))
    for (_, fits), training_sets in next(sk.KFold(2, 3).splits(problem.batch)).iter_training_sets(
        problem.batch
    ):
        halves[fits] = [compute_mean_loss(training_sets[i : i + 1], 5) for i in range(len(training_sets))]
    half_width = get_units_and_quantile(problem)[1] * (((halves[::2] - halves[1::2]) ** 2).sum(0) / 6) ** 0.5
    assert_interval(
        sk.ConservativeZ(0.1, 4, 3).estimate(problem), compute_mean_loss(problem.batch, 0.1), half_width
    )


def make_rare_class_problem():
    X = np.random.default_rng(0).normal(size=(40, 2))
    return as_problem(X, np.arange(40) < 4, sk.Logistic(1), "auc", None, None, 0)


def test_corrected_t_counts_only_splits_with_both_classes():
    problem = make_rare_class_problem()
    X, y, splits = (
        problem.batch.X[0],
        problem.batch.y[0],
        next(sk.MonteCarloCV(0.2, 15).splits(problem.batch)),
    )
    rows = [splits.rows_of(0, s, 40) for s in range(15)]
    fits = [(test, LogisticRegression(tol=1e-10).fit(X[train], y[train])) for test, train in rows]
    aucs = [roc_auc_score(y[test], fit.decision_function(X[test])) for test, fit in fits if y[test].any()]
    J, result = len(aucs), sk.CorrectedT(0.2, level=0.5).estimate(problem)
    assert 2 < J < 15
    half_width = stats.t.ppf(0.75, J - 1) * ((1 / J + 8 / 32) * np.var(aucs, ddof=1)) ** 0.5
    np.testing.assert_allclose(result.upper - result.value, half_width)


def test_conservative_z_counts_only_halvings_with_both_classes():
    problem, halves = make_rare_class_problem(), np.empty(40)
    with np.errstate(invalid="ignore"):
        for (_, fits), training_sets in next(sk.KFold(2, 20).splits(problem.batch)).iter_training_sets(
            problem.batch
        ):
            halves[fits] = sk.MonteCarloCV(4, 15).estimate(problem.with_batch(training_sets)).value[:, 0]
        result = sk.ConservativeZ(halvings=20, level=0.5).estimate(problem)
    squares = (halves[::2] - halves[1::2]) ** 2
    assert np.isnan(squares).any()
    np.testing.assert_allclose(
        result.upper - result.value, stats.norm.ppf(0.75) * (np.nanmean(squares) / 2) ** 0.5
    )


def compute_reference_bates(labels, k, compute_losses, units):
    """Return the center, the clipped variance and the naive variance, from explicit refits."""
    excess, inner, outer = [], [], []
    for fold in labels:
        outer.append(0.0 * compute_losses(fold >= 0, fold >= 0))
        for f in range(k):
            e_in = np.concatenate(
                [compute_losses((fold != f) & (fold != g), fold == g) for g in range(k) if g != f]
            )
            outer[-1][fold == f] = e_out = compute_losses(fold != f, fold == f)
            excess.append(
                (e_in.mean(0) - e_out.mean(0)) ** 2 - compute_clustered_variance(e_out, units[fold == f])
            )
            inner.append(e_in)
    e_in, cv = np.concatenate(inner).mean(0), np.mean(outer, (0, 1))
    sums = np.array([[(repeat - cv)[units == u].sum(0) for u in set(units)] for repeat in outer])
    naive = (sums**2).sum(1).mean(0) / len(units) ** 2 * sums.shape[1] / (sums.shape[1] - 1)
    variance = np.clip((k - 1) / k * np.mean(excess, 0), naive, k * naive)
    return e_in - (1 + (k - 2) / k) * (e_in - cv), variance, naive


@parametrize_grouped
def test_bates_interval_matches_reference(grouped):
    problem = make_problem(grouped)
    X, y, (units, z) = problem.batch.X[0], problem.batch.y[0], get_units_and_quantile(problem)
    labels = next(sk.KFold(4, 5).iter_fold_labels(problem.batch))[0]
    center, variance, naive = compute_reference_bates(
        labels, 4, lambda a, b: compute_refit_losses(X, y, a, b), units
    )
    assert (variance > naive).any()
    assert_interval(sk.BatesInterval(4, 5).estimate(problem), center, z * variance**0.5)


def test_bates_interval_uses_arcsine_scale_for_error_rates():
    X, y, _ = make_data(False)
    y = 1 * (y > 0)
    problem = as_problem(X, y, sk.NearestNeighbors(1), "zero_one", None, None, 0)
    distances = ((X[:, None] - X) ** 2).sum(2)

    def compute_errors(train, test):
        return 1.0 * (y[train][distances[test][:, train].argmin(1)] != y[test])[:, None]

    center, variance, naive = compute_reference_bates(
        next(sk.KFold(4, 3).iter_fold_labels(problem.batch))[0], 4, compute_errors, np.arange(46)
    )
    half_width = stats.norm.ppf(0.975) * (variance / naive / (4 * 45)) ** 0.5
    result = sk.BatesInterval(4, 3).estimate(problem)
    expected = np.sin(np.arcsin(center**0.5) + half_width * [-1, 1]) ** 2
    np.testing.assert_allclose([result.lower.item(), result.upper.item()], expected)


@parametrize_grouped
def test_bias_corrected_matches_reference(grouped):
    problem = make_problem(grouped, sk.Tuned(sk.Ridge(ALPHAS), sk.KFold(5)))
    loss_matrix = np.empty((46, 2))
    for rows, losses in list_held_out_losses(problem, sk.KFold(5)):
        loss_matrix[rows] = losses
    keys, units = (
        derive_keys(problem.batch.keys, "BiasCorrected", range(50)),
        get_units_and_quantile(problem)[0],
    )
    tests, trains = (rows[0] for rows in draw_resamples(keys, units[None].astype(np.int32)))
    selections = [loss_matrix[train[train >= 0]].mean(0).argmin() for train in trains]
    scores = [
        loss_matrix[test[test >= 0], selection].mean()
        for test, selection in zip(tests, selections, strict=True)
    ]
    result = sk.BiasCorrected(sk.KFold(5), 50, 0.8).estimate(problem)
    assert set(selections) == {0, 1}
    np.testing.assert_allclose(
        np.ravel([result.value, result.lower, result.upper]),
        [np.mean(scores), *np.quantile(scores, [0.1, 0.9])],
    )


@pytest.mark.parametrize("distribution", [sk.LinearGaussian([1, 0]), sk.Clustered(group_size=3)], ids=repr)
@pytest.mark.parametrize("estimator", [*ESTIMATORS, sk.BiasCorrected(sk.KFold(3), 20)], ids=repr)
def test_estimate_is_independent_of_batch_and_chunk_size(estimator, distribution, monkeypatch):
    batch, path = ReplicateSampler(distribution, 40, 0).draw_replicates(0, 5).batch, sk.Ridge(ALPHAS)
    learner = sk.Tuned(path, sk.KFold(3)) if isinstance(estimator, sk.BiasCorrected) else path
    problem = sk.Problem(batch, learner, LOSSES["squared"])
    batched = estimator.estimate(problem)
    for name in (
        "intervals.bates._MAX_CHUNK_ELEMENTS",
        "bootstrap.estimator._MAX_CHUNK_ROWS",
        "cross_validation._MAX_CHUNK_ROWS",
    ):
        monkeypatch.setattr(f"simkit.estimators.{name}", 90)
    single = estimator.estimate(replace(problem, batch=batch[3:4]))
    for name in ["value"] if single.upper is None else ["value", "upper"]:
        assert (getattr(single, name)[0] == getattr(batched, name)[3]).all()


@pytest.mark.parametrize("estimator", [*ESTIMATORS, sk.BiasCorrected(sk.KFold(3), 20)], ids=repr)
def test_contaminated_applies_to_inner_fits(estimator):
    learner = sk.Tuned(sk.Screen(10, sk.NearestNeighbors([1, 3])), sk.KFold(2))
    learner = learner if isinstance(estimator, sk.BiasCorrected) else learner.learner
    estimators = {"clean": estimator, "contaminated": sk.Contaminated(estimator)}
    cube = sk.simulate(sk.PureNoise(300), learner, estimators, n=30, reps=10, n_jobs=1)
    assert (cube.bias.sel(estimator="contaminated") < cube.bias.sel(estimator="clean") - 0.03).all()


@pytest.mark.parametrize("interval", [*INTERVALS, sk.BiasCorrected(sk.KFold(3), 20)], ids=repr)
def test_interval_without_errors_has_binomial_upper_bound(interval):
    x = np.arange(40) % 2 + np.arange(40) / 1000
    result = sk.estimate(x, np.arange(40) % 2, sk.Tuned(sk.NearestNeighbors([1, 2]), sk.KFold(2)), interval)
    assert result.estimate == result.lower == 0
    np.testing.assert_allclose(result.upper, stats.binomtest(0, 40).proportion_ci().high)


def test_wald_holdout_interval_covers_split_risk():
    interval = sk.WaldInterval(sk.Holdout(2000), 0.9)
    cube = sk.simulate(
        sk.LinearGaussian([1]), sk.LeastSquares(), interval, n=2005, reps=1000, split_risk=True
    )
    assert_close(
        ((cube.lower < cube.split_risk) & (cube.split_risk < cube.upper)).mean(), 0.9, 0.3 / 1000**0.5
    )


@pytest.mark.slow
def test_bates_interval_covers_where_wald_undercovers():
    intervals = [sk.WaldInterval(sk.KFold(10), 0.9), sk.BatesInterval(repeats=5, level=0.9)]
    cube = sk.simulate(sk.LogisticGaussian([1] + [0] * 19), sk.Logistic(), intervals, n=100, reps=1000)
    naive, bates = 1 - cube.coverage.values
    assert naive > 0.1 + STANDARD_ERRORS * 0.3 / 1000**0.5 and bates <= 0.12


@pytest.mark.parametrize(
    ("make_estimator", "options", "message"),
    [
        (lambda: sk.Bootstrap("632"), {}, "Did you mean '.632'"),
        (lambda: sk.Bootstrap(), {"loss": "auc"}, "needs a loss for each row"),
        (lambda: sk.Bootstrap(), {"groups": [0] * 46}, "at least 2 groups"),
        (lambda: sk.BatesInterval(), {"loss": "auc"}, "needs a loss for each row"),
        (lambda: sk.BatesInterval(), {"groups": np.arange(46) % 19}, "at least 20 groups"),
        (lambda: sk.WaldInterval(sk.KFold()), {"loss": "auc"}, "needs a loss for each row"),
        (lambda: sk.WaldInterval(sk.AIC()), {}, "held-out losses"),
        (lambda: sk.WaldInterval(sk.Holdout(1)), {}, "only one row"),
        (lambda: sk.CorrectedT(repeats=1), {}, "at least 2"),
        (lambda: sk.ConservativeZ(0.5), {}, "none to train on"),
        (lambda: sk.ConservativeZ(), {"groups": np.arange(46) % 3}, "at least 4 groups"),
        (lambda: sk.BiasCorrected(sk.KFold()), {}, "needs a Tuned learner"),
    ],
)
def test_estimators_reject_invalid_settings(make_estimator, options, message):
    X, y, _ = make_data(False)
    with pytest.raises(sk.SettingError, match=message):
        sk.estimate(X, y > 0, sk.Logistic(1), make_estimator(), **options)


def test_bias_corrected_rejects_single_test_row():
    X, y, _ = make_data(False)
    with pytest.raises(sk.SettingError, match="only one row"):
        sk.estimate(X, y, sk.Tuned(sk.Ridge(ALPHAS), sk.KFold(3)), sk.BiasCorrected(sk.Holdout(1)))


@pytest.mark.parametrize("level", [0, 1, 95, np.nan, "0.9"])
def test_interval_rejects_level_outside_unit_interval(level):
    for interval in [*INTERVALS, sk.BiasCorrected(sk.KFold())]:
        with pytest.raises(sk.SettingError, match="above 0 and below 1"):
            replace(interval, level=level)
