"""Groups, time and contamination inside users' scikit-learn and statsmodels models."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import model_selection as ms
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingRegressor, StackingClassifier, VotingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import simkit as sk
from simkit.adapters.sklearn.parameter_validation import validate_parameters

RNG = np.random.default_rng(0)
GROUPS = RNG.permutation(160) // 4
X, Y = RNG.normal(size=(40, 3))[GROUPS] + RNG.normal(size=(160, 3)) / 100, RNG.normal(size=40)[GROUPS]
SEARCH = ms.GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 60]}, cv=4)
FOLDS = sk.KFold(4, shuffle=False)


def estimate_error(*arguments, **options):
    return sk.estimate(*arguments, **options).estimate.item()


def test_inner_folds_stay_stratified_with_groups():
    features, labels = load_iris(return_X_y=True)
    model = CalibratedClassifierCV(GaussianNB(), cv=3)
    ungrouped = sk.fit(features, labels, model).predict_proba(features)
    assert sk.fit(features, labels, model, groups=range(150)).predict_proba(features) == pytest.approx(
        ungrouped
    )


@pytest.mark.parametrize("wrapper", [TransformedTargetRegressor(SEARCH), VotingRegressor([("a", SEARCH)])])
def test_nested_search_splits_by_group(wrapper):
    expected = estimate_error(X, Y, KNeighborsRegressor(60), FOLDS, groups=GROUPS)
    assert estimate_error(X, Y, wrapper, FOLDS, groups=GROUPS) == pytest.approx(expected)
    with pytest.raises(sk.SettingError, match="Contaminated cannot reach"):
        estimate_error(X, Y, wrapper, sk.Contaminated(FOLDS))


def test_search_inside_bagging_raises_with_groups():
    with pytest.raises(sk.SettingError, match="splits the rows first"):
        estimate_error(X, Y, BaggingRegressor(SEARCH, 2), FOLDS, groups=GROUPS)


def test_target_encoder_does_not_leak_across_groups():
    model = make_pipeline(TargetEncoder(target_type="continuous"), Ridge())
    constant = estimate_error(X, Y, sk.LeastSquares([]), FOLDS, groups=GROUPS)
    assert estimate_error(GROUPS, Y, model, FOLDS, groups=GROUPS) == pytest.approx(constant, rel=0.05)


def test_time_series_split_uses_time_argument():
    time = RNG.permutation(160) // 2
    expected = estimate_error(X, Y, Ridge(), sk.ForwardChaining(3), time=time)
    assert estimate_error(X, Y, Ridge(), ms.TimeSeriesSplit(3), time=time) == pytest.approx(expected)
    with pytest.raises(sk.SettingError, match="no past rows"):
        estimate_error(
            X, Y, Ridge(), ms.TimeSeriesSplit(3), time=np.arange(160) // 4, groups=np.arange(160) % 4
        )


def test_categorical_dtype_defines_time_order_and_classes():
    months = pd.Categorical.from_codes(np.arange(160) // 40, [11, 12, 1, 2], ordered=True)
    assert estimate_error(X, Y, Ridge(), sk.ForwardChaining(3), time=months) == estimate_error(
        X, Y, Ridge(), sk.ForwardChaining(3)
    )
    labels = pd.Series(GROUPS % 3, dtype="category")
    assert sk.estimate(X, labels, sk.NearestNeighbors(3), FOLDS).attrs["loss"] == "zero_one"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "features"),
    [
        (StackingClassifier([("a", GaussianNB())]), X),
        (
            make_pipeline(TfidfVectorizer(), LogisticRegression()),
            [f"word{g} and word{g % 5}" for g in GROUPS],
        ),
    ],
    ids=["stack", "text"],
)
def test_stacking_and_text_pipelines_match_cross_val_score(model, features):
    expected = -ms.cross_val_score(model, features, Y > 0, cv=ms.KFold(4), scoring="neg_log_loss").mean()
    assert estimate_error(features, Y > 0, model, FOLDS, loss="log") == pytest.approx(expected)


def test_predict_does_not_cast_to_training_dtypes():
    model = sk.fit(pd.DataFrame({"a": [1, 2, 3]}), [10, 20, 30], LinearRegression())
    assert model.predict([[1.5], [2.9]]) == pytest.approx([15, 29])
    with pytest.raises(sk.SettingError, match="needs numbers"):
        sk.fit([1, 2, 3], [10, 20, 30], sk.Ridge(1)).predict(["a"])


def test_schema_accepts_new_categories():
    def draw_categories(rng, n):
        return pd.DataFrame({"kind": pd.Categorical(rng.integers(100, size=n))}), rng.random(n)

    model = make_pipeline(TargetEncoder(target_type="continuous"), Ridge())
    cube = sk.simulate(draw_categories, model, lambda X, y: X.isna().sum().item(), n=8, reps=3, test_size=9)
    assert (cube.estimate == 0).all()


def test_fit_raises_when_all_tuning_estimates_are_nan():
    with pytest.raises(sk.SettingError, match="no estimate to choose by"):
        sk.fit(X, Y > 0, sk.Tuned(sk.Logistic([1, 10]), by=sk.Holdout(1)), loss="auc")


def test_statsmodels_aic_matches_each_family():
    counts, table = RNG.poisson(3, 160), pd.DataFrame(sm.add_constant(X), columns=list("cxyz"))
    families = [sm.families.Poisson(), sm.families.NegativeBinomial(alpha=0.5), sm.families.Gaussian()]
    learners = [sk.Statsmodels(sm.GLM, ["c", "x"], family=family) for family in families] + [
        sk.Statsmodels(sm.OLS)
    ]
    expected = [sm.GLM(counts, table[["c", "x"]], family=family).fit().aic for family in families]
    actual = 2 * 160 * sk.estimate(table, counts, learners, sk.AIC(), loss="log").estimate.values[0]
    assert actual == pytest.approx([*expected, sm.OLS(counts, table).fit().aic])
    with pytest.raises(sk.SettingError, match="cannot split exposure"):
        sk.Statsmodels(sm.GLM, exposure=counts)


def test_validate_parameters_detects_invalid_value():
    """Fails if scikit-learn renames the private attributes that `validate_parameters` uses."""
    validate_parameters(Ridge(alpha=1))
    validate_parameters(object())
    with pytest.raises(sk.SettingError, match="'alpha' parameter"):
        validate_parameters(Ridge(alpha=-1))
