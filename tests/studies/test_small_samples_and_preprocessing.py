"""Compare the studies of small samples and preprocessing with independent computations."""

import numpy as np
import pytest
from scipy import stats
from simkit_studies import leak_sizes, oversampling, small_samples, unsupervised_preprocessing
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, RidgeClassifier
from support.small_runs import run_small_study

import simkit as sk


def assert_within_four_standard_errors(measure, expected):
    assert np.all(abs(measure.value.values - expected) < 4 * measure.mcse.values)


def test_two_gaussians_exact_risk_matches_test_rows():
    distribution = small_samples.TwoGaussians(10, 0.3)
    learners = {"exact": sk.Ridge(10), "sampled": RidgeClassifier(10)}
    cube = sk.simulate(distribution, learners, sk.Holdout(), n=20, reps=40, loss="zero_one", n_jobs=1)
    assert_within_four_standard_errors(sk.measure(cube.true_risk.diff("model")), 0)


@pytest.mark.parametrize(("has_heavy_tails", "expected"), [(True, stats.t(4)), (False, stats.norm())])
def test_scaled_columns_have_stated_distribution(has_heavy_tails, expected):
    sample = unsupervised_preprocessing.ScaledColumns(has_heavy_tails).draw(np.random.default_rng(0), 30, 50)
    variates = sample.X / unsupervised_preprocessing.COLUMN_SCALES
    assert stats.kstest(variates.ravel(), expected.cdf).pvalue > 0.001


@pytest.mark.slow
def test_variance_filter_study_matches_scikit_learn_refits():
    distribution, rng = unsupervised_preprocessing.ScaledColumns(False), np.random.default_rng(0)
    sample, errors = distribution.draw(rng, 300, 240), []
    for X, y in zip(sample.X, sample.y, strict=True):
        X = X[:, np.argsort(-X[:40].var(0))[:10]]
        losses = (y - LinearRegression(fit_intercept=False).fit(X[:20], y[:20]).predict(X)) ** 2
        errors.append([losses[20:40].mean(), losses[40:].mean()])
    cube = sk.run_study("unsupervised-preprocessing", n=20, tails="normal", reps=1000, n_jobs=1).cube
    for name, values in zip(["estimate", "split_risk"], np.transpose(errors), strict=True):
        measured = sk.measure(cube[name], estimator=unsupervised_preprocessing.ALL_ROWS)
        assert_within_four_standard_errors(measured - sk.Measure(values.mean(), stats.sem(values)), 0)


def test_smote_balances_classes_with_points_between_positives():
    X, y = np.random.default_rng(0).random((50, 2)), (np.arange(50) < 8).astype(int)
    X[:8, 1] = 2 * X[:8, 0]
    resampled_X, resampled_y = oversampling.Smote(0).fit_resample(X, y)
    assert np.bincount(resampled_y).tolist() == [42, 42]
    np.testing.assert_array_equal(resampled_X[:50], X)
    np.testing.assert_allclose(resampled_X[50:, 1], 2 * resampled_X[50:, 0])
    assert X[:8, 0].min() < resampled_X[50:, 0].min() < resampled_X[50:, 0].max() < X[:8, 0].max()


@pytest.mark.slow
def test_oversampling_study_matches_imbalanced_learn():
    pytest.importorskip("imblearn")
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline

    result, holdout = run_small_study("oversampling"), sk.Holdout(0.25)
    cube = sk.simulate(
        sk.Classification(stats.uniform(), 5, lambda X: np.full(len(X), result.study.prevalence)),
        make_pipeline(SMOTE(), RandomForestClassifier(result.study.trees)),
        {oversampling.BEFORE: sk.Contaminated(holdout), oversampling.AFTER: holdout},
        n=result.study.n,
        reps=40,
        loss="auc",
        n_jobs=1,
    )
    assert_within_four_standard_errors(sk.measure(cube, "estimate") - sk.measure(result.cube, "estimate"), 0)
    assert_within_four_standard_errors(sk.measure(cube, "estimate", estimator=oversampling.AFTER), 0.5)
    assert float(sk.measure(cube, "estimate", estimator=oversampling.BEFORE)) < 0.2


def test_copied_rows_lower_nearest_neighbor_error_by_closed_form():
    """On noise, 1-NN is correct on a row that has a copy in the training set, and otherwise guesses."""
    n, copy_count = 100, 10
    estimator = leak_sizes.CopyThenSplit(copy_count / n, positives_only=False)
    cube = sk.simulate(sk.PureNoise(3), sk.NearestNeighbors(1), estimator, n=n, reps=300, n_jobs=1)
    row_count, sizes = n + copy_count, 1 + np.arange(copy_count + 1)
    all_copies_in_fold = stats.hypergeom.pmf(sizes - 1, row_count - 1, row_count // 5 - 1, sizes - 1)
    unmatched_rows = n * (sizes * all_copies_in_fold) @ stats.binom.pmf(sizes - 1, copy_count, 1 / n)
    assert_within_four_standard_errors(sk.measure(cube, "estimate"), unmatched_rows / row_count / 2)
