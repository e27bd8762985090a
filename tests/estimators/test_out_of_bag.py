"""OutOfBag against scikit-learn's `oob_score`, and against the true risk."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from support.monte_carlo import assert_close, assert_mean

import simkit as sk
from simkit.evaluation.estimation import accelerate_problem, as_problem

ROW_COUNT = 60
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 4))
Y = X[:, 0] + np.random.default_rng(1).normal(size=ROW_COUNT)
TWO_LABELS, THREE_LABELS = np.where(Y > 0, "yes", "no"), np.array(list("cab"))[np.digitize(Y, [-0.5, 0.5])]


def estimate_out_of_bag(model, y=Y, **options):
    return sk.estimate(X, y, model, sk.OutOfBag(), **options).estimate.values.squeeze()


@pytest.mark.parametrize(
    ("model", "y", "loss"),
    [
        (RandomForestRegressor(30), Y, "squared"),
        (ExtraTreesRegressor(30, bootstrap=True), Y, "squared"),
        (BaggingRegressor(make_pipeline(StandardScaler(), LinearRegression()), 30), Y, "squared"),
        (RandomForestClassifier(30), TWO_LABELS, "auc"),
        (RandomForestClassifier(30), THREE_LABELS, "zero_one"),
        (BaggingClassifier(n_estimators=30, max_features=2), TWO_LABELS, "zero_one"),
    ],
)
def test_seeded_model_matches_sklearn(model, y, loss):
    model.set_params(random_state=0)
    fitted = clone(model).set_params(oob_score=True).fit(X, y)
    if loss == "squared":
        expected = metrics.mean_squared_error(y, fitted.oob_prediction_)
    elif loss == "auc":
        expected = 1 - metrics.roc_auc_score(y, fitted.oob_decision_function_[:, 1])
    else:
        expected = 1 - fitted.oob_score_
    assert estimate_out_of_bag(model, y, loss=loss) == pytest.approx(expected)
    assert not model.oob_score


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (RandomForestRegressor(1), Y.round()),  # Some predictions equal the placeholder 0.
        (RandomForestClassifier(1), THREE_LABELS),
        (BaggingClassifier(n_estimators=1), TWO_LABELS),
    ],
)
def test_rows_in_every_bootstrap_sample_are_not_scored(model, y):
    fitted = clone(model.set_params(random_state=0)).fit(X, y)
    rows = np.setdiff1d(np.arange(ROW_COUNT), fitted.estimators_samples_[0])
    predictions = fitted.predict(X[rows])
    expected = (predictions != y[rows] if y.dtype.kind == "U" else (predictions - y[rows]) ** 2).mean()
    assert estimate_out_of_bag(model, y) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y"), [(RandomForestRegressor(4), Y), (RandomForestClassifier(4), THREE_LABELS)]
)
def test_compiled_forest_matches_sklearn_in_mean(model, y):
    def draw_estimates(accelerate, count):
        problem, record = accelerate_problem(as_problem(X, y, model, None, None, None, 0), accelerate)
        assert record["acceleration"][0]["path"] == ("compiled" if accelerate else "general")
        batch = replace(problem.batch[np.zeros(count, int)], keys=np.arange(count, dtype=np.uint64))
        return sk.OutOfBag().estimate(problem.with_batch(batch)).value[:, 0]

    compiled, general = draw_estimates(True, 2000), draw_estimates(False, 100)
    assert_close(compiled.mean(), general.mean(), compiled.std() * np.sqrt(1 / 2000 + 1 / 100))


@pytest.mark.slow
def test_estimate_is_unbiased_for_labels_independent_of_features():
    model = RandomForestClassifier(25, min_samples_leaf=0.01)
    cube = sk.simulate(sk.LogisticGaussian([0, 0]), model, sk.OutOfBag(), n=200, reps=100, n_jobs=1)
    assert_mean(cube.estimate.values.ravel(), 0.5)


def test_path_and_dict_give_the_estimates_of_their_members():
    learners = {
        "forest": sk.Path(RandomForestRegressor(), n_estimators=[20, 2]),
        "bagging": BaggingRegressor(n_estimators=3),
    }
    members = [RandomForestRegressor(20), RandomForestRegressor(2), learners["bagging"]]
    np.testing.assert_array_equal(estimate_out_of_bag(learners), list(map(estimate_out_of_bag, members)))


def test_estimate_is_independent_of_other_datasets():
    model, options = RandomForestRegressor(3), {"n": 30, "n_jobs": 1}
    large, small = (
        sk.simulate(sk.LinearGaussian([1, 0]), model, sk.OutOfBag(), reps=reps, **options) for reps in (9, 2)
    )
    np.testing.assert_array_equal(large.estimate.values.ravel()[:2], small.estimate.values.ravel())


def test_unsupported_dataset_is_refitted_by_sklearn():
    compiled, general = (
        estimate_out_of_bag(RandomForestRegressor(3), Y + 1e9, accelerate=flag) for flag in (True, False)
    )
    assert compiled == general


def test_tuned_selects_by_out_of_bag_error():
    tuned = sk.Tuned(sk.Path(RandomForestRegressor(30), min_samples_leaf=[50, 2]), by=sk.OutOfBag())
    assert sk.estimate(X, X[:, 0], tuned, sk.KFold(3)).estimate.item() < 0.3 * X[:, 0].var()
    with pytest.raises(sk.SettingError, match="copies of a resampled row"):
        sk.estimate(X, Y, tuned, sk.Bootstrap(resamples=2))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (sk.Ridge(1), {}, "needs a bagged"),
        (DecisionTreeRegressor(), {}, "needs a bagged"),
        (sk.Screen(2, RandomForestRegressor()), {}, "needs a bagged"),
        (make_pipeline(StandardScaler(), RandomForestRegressor()), {}, "pipeline fits"),
        (ExtraTreesRegressor(), {}, "bootstrap=True"),
        (sk.Path(RandomForestRegressor(), bootstrap=[True, False]), {}, "bootstrap=True"),
        (RandomForestRegressor(), {"groups": np.arange(ROW_COUNT) // 3}, "groups"),
        (RandomForestRegressor(), {"time": np.arange(ROW_COUNT)}, "ignores time"),
        (RandomForestRegressor(), {"sample_weight": np.arange(1, ROW_COUNT + 1)}, "sample_weight"),
    ],
)
def test_invalid_problem_is_refused(model, options, message):
    with pytest.raises(sk.SettingError, match=message):
        estimate_out_of_bag(model, **options)
