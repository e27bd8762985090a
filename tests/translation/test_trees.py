"""Translated trees and forests against scikit-learn's refits."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support.monte_carlo import assert_close
from support.translation import assert_matches_refits, get_general_path_reason, translate_model

import simkit as sk
from simkit.core.batch import Batch
from simkit.core.losses import LOSSES
from simkit.learners.forest import Forest
from simkit.solvers import forest as forest_solver


def make_batch(n, p, class_count=0, seed=0, is_discrete=False, copy_count=1):
    """Return copies of one dataset, each with its own key."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    y = X[:, 0] + rng.normal(size=n)
    if is_discrete:
        X, y = X.round(), y.round()
        X[:, 1::2] = 3
    if class_count:
        y = (y.argsort().argsort() * class_count // n).astype(float)
    keys = rng.integers(2**63, size=copy_count).astype(np.uint64)
    classes = np.arange(class_count) if class_count else None
    return Batch(np.tile(X, (copy_count, 1, 1)), np.tile(y, (copy_count, 1)), keys, classes)


def make_request(batch, new=None):
    return sk.Request(LOSSES["brier" if batch.n_classes else "squared"], new)


def make_folds(batch, k=3):
    return sk.Splits.from_folds(batch.make_row_indices() % k, k)


def make_resamples(batch):
    test = make_folds(batch).test
    train = np.random.default_rng(0).integers(batch.n, size=(1, 3, batch.n + 5), dtype=np.int32)
    return sk.Splits(test, train.repeat(len(batch), 0))


@pytest.mark.parametrize("seed", range(24))
def test_tree_on_one_column_matches_refits(seed):
    """With one column, ties do not depend on the seed, so even they must resolve identically."""
    rng = np.random.default_rng(seed)
    class_count = [0, 2, 3, 7][seed % 4]
    batch = make_batch(int(rng.integers(10, 300)), 1, class_count, seed)
    if seed % 3 == 0:
        batch = replace(batch, X=batch.X.round(1))
    options = {
        "max_depth": [None, None, 1, 4][rng.integers(4)],
        "min_samples_leaf": [1, 1, 3, 0.07][rng.integers(4)],
        "min_samples_split": [2, 9, 0.15][rng.integers(3)],
    }
    criterion = ["gini", "entropy", "log_loss"][seed // 4 % 3]
    model = (
        DecisionTreeClassifier(criterion=criterion, **options)
        if class_count
        else DecisionTreeRegressor(**options)
    )
    request = make_request(batch, rng.normal(size=(1, 400, 1)).round(2))
    for splits in (make_folds(batch), make_resamples(batch), sk.Splits.whole(batch)):
        assert assert_matches_refits(model, batch, splits, request) == 0


@pytest.mark.parametrize("class_count", [0, 2, 5])
@pytest.mark.parametrize(
    ("level_count", "dominant_fraction"), [(2, 0.9), (9, 0), (9, 0.9), (255, 0), (256, 0)]
)
def test_tree_on_few_levels_matches_refits(class_count, level_count, dominant_fraction):
    batch, rng = make_batch(3000, 1, class_count), np.random.default_rng(0)
    levels = batch.X.argsort(1).argsort(1) * level_count // batch.n
    batch = replace(batch, X=np.where(rng.random(levels.shape) < dominant_fraction, 1, levels) - 4.0)
    model = (DecisionTreeClassifier if class_count else DecisionTreeRegressor)(min_samples_leaf=40)
    assert assert_matches_refits(model, batch, make_resamples(batch), make_request(batch)) == 0


@pytest.mark.parametrize("n", [200, 6000])
@pytest.mark.parametrize("class_count", [0, 4])
def test_tree_without_ties_matches_refits(n, class_count):
    batch = make_batch(n, 5, class_count)
    options = {"max_depth": 3, "min_samples_leaf": 0.1}
    model = (
        DecisionTreeClassifier(criterion="entropy", **options)
        if class_count
        else DecisionTreeRegressor(min_samples_leaf=12)
    )
    assert assert_matches_refits(model, batch, make_folds(batch), make_request(batch)) == 0


@pytest.mark.parametrize(
    ("x_scale", "x_offset", "y_scale"), [(1e-6, 0, 1), (1e-9, 0, 1), (1, 1e7, 1), (1, 0, 1e-9), (1, 0, 1e30)]
)
def test_tree_has_sklearn_precision(x_scale, x_offset, y_scale):
    batch = make_batch(100, 1)
    batch = replace(batch, X=batch.X * x_scale + x_offset, y=batch.y * y_scale)
    splits, request = make_folds(batch), make_request(batch)
    learner = translate_model(DecisionTreeRegressor(), batch, request.loss)
    actual, expected = (each.fit(batch, splits, request).held_out for each in (learner.fast, learner.general))
    np.testing.assert_allclose(actual[splits.test >= 0], expected[splits.test >= 0], 1e-8)


def test_distinct_datasets_in_one_batch_match_refits():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 4, 200, 3))
    X[::2, :, 1] = X[::2, :, 1].round()
    batch = Batch(X, X.sum(2) + rng.normal(size=(4, 200)), np.arange(4, dtype=np.uint64))
    model = sk.Path(DecisionTreeRegressor(min_samples_leaf=15), max_depth=[None, 2])
    assert assert_matches_refits(model, batch, make_folds(batch), make_request(batch, new)) == 0


def test_missing_values_take_general_path():
    batch = make_batch(30, 3)
    batch.X[0, 4, 1] = np.nan
    assert "missing values" in get_general_path_reason(RandomForestRegressor(), batch, LOSSES["squared"])


def test_target_with_large_offset_is_refitted():
    batch = make_batch(60, 3)
    batch = replace(batch, y=batch.y + 1e9)
    assert (
        assert_matches_refits(DecisionTreeRegressor(), batch, make_folds(batch), make_request(batch), 0) == 1
    )


def test_feature_beyond_float32_is_left_to_sklearn():
    batch = make_batch(30, 2)
    with pytest.raises(ValueError, match="float32"), np.errstate(over="ignore"):
        learner = translate_model(DecisionTreeRegressor(), batch, LOSSES["squared"])
        learner.fit(replace(batch, X=batch.X * 1e39), make_folds(batch), make_request(batch))


def test_absent_class_has_zero_probability():
    batch = make_batch(40, 1, 3)
    splits = sk.Splits.from_folds(batch.y.astype(int), 3)
    assert assert_matches_refits(DecisionTreeClassifier(), batch, splits, make_request(batch)) == 0


def test_pipeline_with_missing_values_matches_refits():
    batch = make_batch(150, 3)
    batch.X[0, ::7, 1] = np.nan
    model = make_pipeline(SimpleImputer(), StandardScaler(), DecisionTreeRegressor(min_samples_leaf=12))
    assert assert_matches_refits(model, batch, make_folds(batch), make_request(batch)) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("class_count", "is_discrete", "make_splits", "options"),
    [
        (0, False, make_folds, {}),
        (0, False, make_folds, {"bootstrap": False}),
        (0, True, make_folds, {"max_features": 2, "max_depth": 2}),
        (0, False, make_resamples, {"min_samples_leaf": 4, "max_features": 0.5}),
        (2, False, make_folds, {"min_samples_split": 8, "max_samples": 0.6}),
        (3, True, make_folds, {"bootstrap": False, "max_features": None}),
        (4, False, make_resamples, {"criterion": "entropy", "max_features": "log2", "max_samples": 70}),
    ],
)
def test_forest_mean_prediction_matches_sklearn_trees(class_count, is_discrete, make_splits, options):
    """Without a bootstrap and with all columns, the members are single trees that differ only by ties."""
    tree_count, batch = 1000, make_batch(45, 6, class_count, is_discrete=is_discrete)
    splits, request = make_splits(batch)[:, :1], make_request(batch)
    test, train = splits.rows_of(0, 0, batch.n)
    model = (RandomForestClassifier if class_count else RandomForestRegressor)(20 * tree_count, **options)
    actual = translate_model(model, batch, request.loss).fast.fit(batch, splits, request).held_out[0, 0, :, 0]
    model.set_params(n_estimators=tree_count, random_state=0).fit(batch.X[0, train], batch.y[0, train])
    method = "predict_proba" if class_count else "predict"
    predictions = np.array([getattr(member, method)(batch.X[0, test]) for member in model.estimators_])
    predictions = predictions[..., 1] if class_count == 2 else predictions
    # The second term covers leaves too rare to appear among scikit-learn's trees.
    mcse = np.hypot(predictions.std(0) * np.sqrt(1.05 / tree_count), np.ptp(predictions) / tree_count)
    assert_close(actual, predictions.mean(0), mcse)


@pytest.mark.slow
def test_simulated_risk_matches_general_path():
    model = RandomForestRegressor(3, max_features=2)
    fast, general = (
        sk.simulate(
            sk.LinearGaussian([1, 0.5, 0, 0]), model, sk.KFold(2), n=30, reps=100, n_jobs=1, accelerate=flag
        )
        for flag in (True, False)
    )
    for name in ("estimate", "true_risk"):
        differences = (fast[name] - general[name]).values.ravel()
        assert differences.all()
        assert_close(differences.mean(), 0, differences.std(ddof=1) / np.sqrt(len(differences)))


@pytest.mark.parametrize(("criterion", "class_count"), [("squared_error", 0), ("gini", 3)])
def test_fit_depends_only_on_dataset_rows_and_key(criterion, class_count, monkeypatch):
    batch = make_batch(90, 7, class_count, is_discrete=True, copy_count=3)
    learner, splits, request = Forest(criterion, 7, max_features=3), make_folds(batch), make_request(batch)
    expected = learner.fit(batch, splits, request).held_out
    assert not np.array_equal(expected[0], expected[1])
    test, train = splits.rows_of(1, 2, batch.n)
    explicit_split = sk.Splits(test[None, None, :1].copy(), train[None, None, ::-1].astype(np.int32))
    monkeypatch.setattr(forest_solver, "_MAX_CALL_ELEMENTS", 1)
    fits = learner.fit(batch[1:2], explicit_split, replace(request, new=batch.X[:1]))
    np.testing.assert_array_equal(fits.held_out[0, 0], expected[1, 2, :1])
    np.testing.assert_array_equal(fits.at_new[0, 0, test], expected[1, 2])
    threaded = replace(learner, thread_count=3).fit(replace(batch, is_user_data=True), splits, request)
    np.testing.assert_allclose(threaded.held_out, expected, 1e-12, 1e-12)


@pytest.mark.parametrize(
    ("model", "is_user_data", "expected_reason"),
    [
        (RandomForestRegressor(), True, ""),
        (RandomForestRegressor(random_state=0), True, "random_state"),
        (DecisionTreeRegressor(random_state=0), True, "random_state"),
        (RandomForestRegressor(random_state=0, max_features=1), False, ""),
        (DecisionTreeRegressor(random_state=0), False, ""),
        (DecisionTreeRegressor(random_state=0, max_features=1), False, "random_state"),
        (RandomForestRegressor(5, random_state=0, max_features=1), False, "random_state"),
        (DecisionTreeRegressor(criterion="absolute_error"), False, "criterion"),
        (DecisionTreeRegressor(ccp_alpha=0.1), False, "ccp_alpha"),
        (DecisionTreeRegressor(splitter="random"), False, "splitter"),
        (RandomForestRegressor(max_leaf_nodes=4), False, "max_leaf_nodes"),
        (RandomForestRegressor(bootstrap=False, max_samples=5), False, "bootstrap"),
    ],
)
def test_general_path_reason(model, is_user_data, expected_reason):
    batch = replace(make_batch(30, 3), is_user_data=is_user_data)
    reason = get_general_path_reason(model, batch, LOSSES["squared"])
    assert expected_reason in reason and bool(reason) == bool(expected_reason)


def test_large_table_takes_general_path_where_sklearn_is_faster():
    batch, loss = make_batch(6000, 100), LOSSES["squared"]
    assert get_general_path_reason(DecisionTreeRegressor(), batch, loss) == ""
    assert "too few columns" in get_general_path_reason(DecisionTreeRegressor(max_features=2), batch, loss)
    assert "sparse" in get_general_path_reason(
        DecisionTreeRegressor(), replace(batch, X=(batch.X > 2.5) * 1.0), loss
    )
