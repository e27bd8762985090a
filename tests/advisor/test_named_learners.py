import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import simkit as sk
from simkit.advisor.cost_model import estimate_fit_seconds
from simkit.advisor.named_learners import RIDGE_PENALTIES, TASK_BY_NAME, make_named_learner
from simkit.evaluation.estimation import as_problem

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(90, 3)), columns=list("abc")).assign(kind=RNG.choice(list("uvw"), 90))
Y = X.a + (X.kind == "u") + RNG.normal(size=90)
X.loc[::9, "b"] = np.nan
SLOW_NAMES = ("forest", "boosting")


def predict_rows(X, y, name, **options):
    return sk.evaluate_learners(X, y, name, max_fits=1, **options).predictions


def test_ridge_matches_sklearn_pipeline():
    predictions = predict_rows(X, Y, "ridge")
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    prepare = make_column_transformer((numbers, list("abc")), (OneHotEncoder(), ["kind"]))
    model = make_pipeline(prepare, RidgeCV(RIDGE_PENALTIES))
    expected = cross_val_predict(model, X, Y, cv=PredefinedSplit(predictions.fold))
    np.testing.assert_allclose(predictions["ridge predicted"], expected, atol=1e-8)


@pytest.mark.parametrize("name", [name for name in TASK_BY_NAME if name not in SLOW_NAMES])
def test_named_learner_is_invariant_to_units(name):
    y, y_scale = (Y > 0, 1) if name == "logistic" else (Y, 1e4)
    rescaled = X.assign(a=X.a / 1e6, b=X.b * 1e3 + 1.7e9)
    expected, actual = predict_rows(X, y, name), predict_rows(rescaled, y * y_scale, name)
    np.testing.assert_allclose(actual.iloc[:, -1] / y_scale, expected.iloc[:, -1], atol=1e-6)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW_NAMES)) for n in TASK_BY_NAME]
)
def test_named_learner_accepts_raw_columns_with_time(name):
    days = pd.date_range("2024-01-01", periods=90, tz="UTC")
    raw = X.assign(
        day=days, age=days - days[0], flag=pd.array(X.c > 0, "boolean"), c=X.c.where(X.c < 2, np.inf)
    )
    y = np.digitize(Y, [-0.5, 1]) if name == "logistic" else Y
    result = sk.evaluate_learners(raw, y, name, time=np.arange(90) // 15, max_fits=1)
    assert np.isfinite(result.scores.value).all() and len(result.predictions) == 75


def test_held_out_targets_do_not_affect_their_predictions():
    expected = predict_rows(X, Y, "ridge")
    is_held_out = expected.fold == 1
    actual = predict_rows(X, Y.mask(is_held_out, -Y), "ridge")
    np.testing.assert_allclose(actual[is_held_out].iloc[:, -1], expected[is_held_out].iloc[:, -1])


def test_fit_cost_counts_classes_and_encoded_columns():
    def estimate_seconds(X, y):
        batch = as_problem(X, y, sk.Logistic(), None, None, None, 0).batch
        return estimate_fit_seconds(
            sk.Problem(batch, make_named_learner("logistic", batch, 100).learner, None)
        )

    codes = pd.DataFrame(RNG.integers(50, size=(2000, 18)))
    baseline = estimate_seconds(codes, codes[0] % 2)
    assert estimate_seconds(codes, codes[0]) > 15 * baseline
    assert estimate_seconds(codes.astype(str), codes[0] % 2) > 15 * baseline


def test_fit_cost_of_search_counts_its_fits():
    search = GridSearchCV(GradientBoostingRegressor(), {"max_depth": [1, 2]})
    learners = [sk.Ridge(1), Ridge(), GradientBoostingRegressor(), search]
    costs = [
        estimate_fit_seconds(as_problem(X[["a"]], Y, learner, None, None, None, 0)) for learner in learners
    ]
    assert (np.diff(costs) > 0).all() and costs[3] == pytest.approx(10 * costs[2], rel=0.05)
