"""Pipelines of built-in transformers, against scikit-learn's refits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import compose, impute, linear_model, preprocessing
from sklearn.pipeline import make_pipeline
from support.learner_cases import draw_batch, make_splits

import simkit as sk
from simkit.core.input_validation import as_batch
from simkit.core.learner import Request
from simkit.core.losses import LOSSES
from simkit.exceptions import DataError
from simkit.learners.conversion import as_learner
from simkit.learners.preprocessing import imputation, pipeline
from simkit.learners.preprocessing.column_map import ByColumn, Chain
from simkit.learners.preprocessing.encoding import OneHot
from simkit.learners.preprocessing.imputation import Impute
from simkit.learners.preprocessing.pipeline import Pipeline
from simkit.learners.preprocessing.scaling import ScaleToRange, Standardize

SQUARED = LOSSES["squared"]
PREPARE_TABLE = ByColumn(
    ((Chain((Impute("median"), Standardize())), ("age", "dose")), (OneHot(), ("city", "grade")))
)


def assert_same_predictions(learner, reference, batch, splits, request):
    actual, expected = (as_learner(model).fit(batch, splits, request) for model in (learner, reference))
    is_test_row = splits.test >= 0
    np.testing.assert_allclose(actual.held_out[is_test_row], expected.held_out[is_test_row], atol=1e-8)
    if request.new is not None:
        np.testing.assert_allclose(actual.at_new, expected.at_new, atol=1e-8)


def make_table(n=30):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "city": rng.choice(["Rome", "Bern", "Oslo", "Kyiv"], n, p=[0.5, 0.3, 0.15, 0.05]),
            "age": rng.normal(50, 10, n),
            "grade": rng.integers(3, size=n).astype(float),
            "dose": rng.integers(4, size=n) * 1e-3,
        }
    )
    return table.mask(rng.random(table.shape) < 0.15), rng.standard_normal(n)


@pytest.mark.parametrize("contaminated", [False, True])
@pytest.mark.parametrize("form", ["whole", "folds", "bootstrap", "prefixes"])
@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent", "constant"])
def test_imputation_and_scaling_match_sklearn(strategy, form, contaminated):
    batch = draw_batch("integer", 20, 10, datasets=1)
    batch.X[..., 1] = 0.1
    new = batch.X[:, :4] + 0.5
    batch.X[..., :8][np.random.default_rng(1).random((1, 20, 8)) < 0.2] = new[0, 0, 9] = np.nan
    learner = Pipeline(Chain((Impute(strategy, 2.0), Standardize())), sk.Ridge(3.0))
    imputer = impute.SimpleImputer(strategy=strategy, fill_value=2.0, keep_empty_features=True)
    reference = make_pipeline(imputer, preprocessing.StandardScaler(), linear_model.Ridge(3.0))
    request = Request(SQUARED, new=new, contaminated=contaminated)
    assert_same_predictions(learner, reference, batch, make_splits(form, batch), request)


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("drop", [None, "first", "if_binary"])
@pytest.mark.parametrize("strategy", [None, "most_frequent", "constant"])
def test_encoded_text_matches_sklearn(strategy, drop):
    batch = as_batch(*make_table(), "regression")
    steps = [OneHot(drop=drop), ScaleToRange(-1, 2)]
    reference_steps = [
        preprocessing.OneHotEncoder(drop=drop, handle_unknown="ignore", sparse_output=False),
        preprocessing.MinMaxScaler((-1, 2)),
    ]
    if strategy:
        steps.insert(0, Impute(strategy, "Absent"))
        reference_steps.insert(0, impute.SimpleImputer(strategy=strategy, fill_value="Absent"))
    learner = Pipeline(ByColumn(((Chain(tuple(steps)), ("city",)), (OneHot(), (2,)))), sk.Ridge(1.0))
    columns = compose.make_column_transformer(
        (make_pipeline(*reference_steps), ["city"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), [2]),
    )
    reference = make_pipeline(columns, linear_model.Ridge())
    assert_same_predictions(learner, reference, batch, make_splits("ragged", batch), Request(SQUARED))


@pytest.mark.parametrize("form", ["folds", "bootstrap"])
def test_median_of_many_rows_equals_median_from_ranks(monkeypatch, form):
    batch = as_batch(make_table()[0][["age", "dose"]], np.zeros(30), "regression")
    expected = Impute("median").fit(batch, make_splits(form, batch)).tables
    monkeypatch.setattr(imputation, "_MAX_SORTED_ROWS", 0)
    np.testing.assert_array_equal(Impute("median").fit(batch, make_splits(form, batch)).tables, expected)


@pytest.mark.parametrize("kind", ["correlated", "duplicate", "constant", "leverage", "offset", "scaled"])
@pytest.mark.parametrize("learner", [sk.Ridge([0, 0.5]), sk.Ridge(2.0), sk.LeastSquares()], ids=repr)
def test_gram_shortcut_matches_transformed_copy(monkeypatch, learner, kind):
    batch = draw_batch(kind, 30, 9, datasets=3)
    splits, request = make_splits("folds", batch), Request(SQUARED, new=batch.X[:1] + 1)
    pipelined = Pipeline(Standardize(), learner)
    actual = pipelined.fit(batch, splits, request)
    np.testing.assert_array_equal(
        pipelined.fit(batch[2:], splits[2:, 1:], request).at_new, actual.at_new[2:, 1:]
    )
    monkeypatch.setattr(pipeline, "fit_without_copy", lambda *arguments: None)
    expected = pipelined.fit(batch, splits, request)
    np.testing.assert_allclose(
        actual.held_out[splits.test >= 0], expected.held_out[splits.test >= 0], atol=1e-8
    )
    np.testing.assert_allclose(actual.at_new, expected.at_new, atol=1e-8)


def test_category_cap_keeps_most_frequent_values():
    batch = as_batch(pd.DataFrame({"letter": list("dccbbaaa")}), np.zeros(8), "regression")
    fitted = OneHot(max_categories=2).fit(batch, make_splits("whole", batch))
    encoded = fitted.transform(batch.X, pipeline.index_first_fits(batch))[0]
    np.testing.assert_array_equal(encoded, [[0, 0]] * 3 + [[0, 1]] * 2 + [[1, 0]] * 3)


def test_unknown_category_makes_only_its_fit_undefined():
    batch = as_batch(pd.DataFrame({"letter": list("aabbc")}), np.arange(5.0), "regression")
    learner = Pipeline(OneHot(reject_unknown=True), sk.Ridge(1.0))
    held_out = learner.fit(batch, make_splits("leave-one-out", batch), Request(SQUARED)).held_out
    assert np.isnan(held_out.ravel()).tolist() == [False] * 4 + [True]


def test_coefficients_apply_to_original_columns():
    batch = draw_batch("scaled", 20, 5)
    learner = Pipeline(ByColumn(((Standardize(), (3, 0)), (ScaleToRange(), (0, 1)))), sk.Ridge([0.1, 5]))
    fits = learner.fit(batch, make_splits("folds", batch), Request(SQUARED, new=batch.X, coef=True))
    np.testing.assert_allclose(fits.coef[:, :, :1] + batch.X[:, None] @ fits.coef[:, :, 1:], fits.at_new)


def test_fit_is_independent_of_batch_and_chunk_size(monkeypatch):
    batch = draw_batch("integer", 24, 5, datasets=3)
    batch.X[0, 3, 1] = np.nan
    transformer = ByColumn(((OneHot(), (0,)), (Chain((Impute(), Standardize())), (1, 2, 4))))
    learner = Pipeline(transformer, sk.Tuned(sk.Ridge([0.1, 10]), sk.KFold(3)))
    splits, request = make_splits("folds", batch), Request(SQUARED)
    together = learner.fit(batch, splits, request).held_out
    monkeypatch.setattr(pipeline, "_MAX_CHUNK_ELEMENTS", 1)
    for b in (slice(0, 1), slice(1, 3)):
        np.testing.assert_array_equal(learner.fit(batch[b], splits[b, :], request).held_out, together[b])


def test_tuned_pipeline_is_independent_of_units():
    table, y = make_table()
    path = sk.Ridge([0.01, 1, 100])
    for learner in (
        Pipeline(PREPARE_TABLE, sk.Tuned(path, sk.LeaveOneOut())),
        sk.Tuned(Pipeline(PREPARE_TABLE, path), sk.KFold(3)),
    ):
        tables = table, table.assign(age=table.age / 1000 + 7)
        original, rescaled = (sk.estimate(X, y, learner, sk.KFold(5)).estimate.item() for X in tables)
        assert rescaled == pytest.approx(original, rel=1e-9)
        model = sk.fit(table, y, learner)
        assert model.chosen in path.alpha
        assert np.isfinite(model.predict(table.assign(city="Lima"))).all()


@pytest.mark.parametrize(
    ("transformer", "message"),
    [
        (Standardize(), "'city' of X holds text"),
        (ByColumn(((Standardize(), ("age",)),)), "'age' of X holds NaN"),
    ],
)
def test_unprepared_column_is_refused(transformer, message):
    with pytest.raises(DataError, match=message):
        sk.estimate(*make_table(), Pipeline(transformer, sk.Ridge(1.0)), sk.KFold(5))


def test_infinity_is_refused():
    batch = draw_batch("plain", 10, 4)
    with pytest.raises(DataError, match="infinity"):
        Pipeline(Impute(), sk.Ridge(1.0)).check(replace(batch, X=batch.X * np.inf), SQUARED)
