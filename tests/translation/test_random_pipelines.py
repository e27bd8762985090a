"""Random pipelines and searches on awkward data, against scikit-learn's refits."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_classif, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier, RidgeCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, PolynomialFeatures, StandardScaler
from support.learner_cases import draw_batch, make_splits
from support.translation import assert_matches_refits, get_general_path_reason

from simkit.core.input_validation import as_batch
from simkit.core.learner import Request
from simkit.core.losses import LOSSES
from simkit.core.splits import Splits

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
SQUARED = LOSSES["squared"]


def choose_item(rng, *items):
    return items[rng.integers(len(items))]


def draw_flag(rng):
    return bool(rng.integers(2))


def draw_columnwise_step(rng, score_function=f_regression):
    return choose_item(
        rng,
        StandardScaler(with_mean=draw_flag(rng), with_std=draw_flag(rng)),
        MinMaxScaler((-1, 2)),
        SelectKBest(score_function, k=choose_item(rng, 2, 3, "all")),
        VarianceThreshold(choose_item(rng, 0.0, 0.01)),
    )


def draw_numeric_steps(rng, score_function=f_regression):
    mixing_step = choose_item(
        rng,
        "passthrough",
        PCA(choose_item(rng, 1, 2, 0.8), whiten=draw_flag(rng)),
        PolynomialFeatures(
            choose_item(rng, 2, 3), interaction_only=draw_flag(rng), include_bias=draw_flag(rng)
        ),
    )
    return [draw_columnwise_step(rng, score_function), mixing_step, draw_columnwise_step(rng, score_function)]


def draw_regressor(rng):
    return choose_item(
        rng, Ridge(0.5), LinearRegression(fit_intercept=draw_flag(rng)), RidgeCV([0.1, 3, 100])
    )


def draw_imputer(rng, *strategies):
    return SimpleImputer(
        strategy=choose_item(rng, *strategies),
        keep_empty_features=draw_flag(rng),
        add_indicator=draw_flag(rng),
    )


def draw_table(rng, n=32):
    """Draw columns that are continuous, tied, constant, nearly empty, and text with a rare value."""
    table = pd.DataFrame(rng.standard_normal((n, 3)) * [1, 30, 0.2] + [0, 100, 0], columns=["a", "b", "c"])
    y = table.a + table.b / 30 + rng.standard_normal(n)
    table["ties"], table["constant"] = rng.integers(3, size=n) * 1.0, 2.0
    table["sparse"] = np.where(np.arange(n) == 5, 1.5, np.nan)
    table["city"] = rng.permutation(["Rome", "Bern", "Oslo"] * n)[:n]
    table.loc[7, "city"] = "Kyiv"
    table["answer"] = rng.choice(["yes", "no"], n)
    is_missing = (rng.random(table.shape) < 0.1) & table.columns.isin(["b", "ties", "city"])
    return table.mask(is_missing), y


def check_pipeline(rng, model, batch, loss=SQUARED):
    form = choose_item(rng, "whole", "folds", "folds", "bootstrap")
    request = Request(loss, new=batch.X[:1, :5].copy(), contaminated=rng.random() < 0.2)
    assert_matches_refits(model, batch, make_splits(form, batch), request)


@pytest.mark.parametrize("seed", range(40))
def test_random_numeric_pipeline_matches_refits(seed):
    rng = np.random.default_rng(seed)
    kind = choose_item(rng, "plain", "correlated", "duplicate", "constant", "leverage", "integer", "one-hot")
    batch = draw_batch(kind, choose_item(rng, 12, 40), 5, datasets=2, seed=seed)
    check_pipeline(rng, make_pipeline(*draw_numeric_steps(rng), draw_regressor(rng)), batch)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_random_column_transformer_matches_refits(seed):
    rng = np.random.default_rng(seed)
    numeric = make_pipeline(
        draw_imputer(rng, "mean", "median", "most_frequent", "constant"), *draw_numeric_steps(rng)
    )
    encoder = OneHotEncoder(
        drop=choose_item(rng, None, "first", "if_binary"), handle_unknown="ignore", sparse_output=False
    )
    imputer = choose_item(
        rng, "passthrough", SimpleImputer(strategy="most_frequent"), SimpleImputer(strategy="constant")
    )
    columns = ColumnTransformer(
        [
            ("text", make_pipeline(imputer, encoder), choose_item(rng, ["city", "answer"], [-2, 7])),
            (
                "numbers",
                numeric,
                choose_item(rng, slice("b", "sparse"), make_column_selector(dtype_include="number")),
            ),
        ],
        remainder=choose_item(rng, "drop", "passthrough", StandardScaler()),
    )
    model = make_pipeline(
        columns, choose_item(rng, "passthrough", draw_columnwise_step(rng)), draw_regressor(rng)
    )
    check_pipeline(rng, model, as_batch(*draw_table(rng), "regression"))


@pytest.mark.parametrize("seed", range(16))
def test_random_classifier_pipeline_matches_refits_when_fold_lacks_class(seed):
    rng = np.random.default_rng(seed)
    X = np.round(rng.standard_normal((24, 6)), choose_item(rng, 0, 8))
    labels = rng.permutation([0] * 11 + [1] * 12 + [choose_item(rng, 1, 2)])
    classifier = choose_item(rng, GaussianNB(), LogisticRegression(), RidgeClassifier())
    model = make_pipeline(StandardScaler(), draw_columnwise_step(rng, f_classif), classifier)
    batch = as_batch(X * [1, 10, 0.1, 1, 0, 1] + 3, labels, "classification")
    request = Request(
        LOSSES["zero_one" if isinstance(classifier, RidgeClassifier) else "brier"], new=batch.X + 1
    )
    assert_matches_refits(model, batch, make_splits("folds", batch), request)


@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler(), LinearRegression()],
        [MinMaxScaler(), Ridge()],
        [SelectKBest(f_regression, k=3), Ridge()],
        [StandardScaler(), PCA(3), LinearRegression()],
        [PolynomialFeatures(), VarianceThreshold(), StandardScaler(), RidgeCV()],
    ],
)
@pytest.mark.parametrize(("n", "p"), [(40, 6), (12, 30)])
def test_ordinary_fits_need_no_refit(steps, n, p):
    batch = draw_batch("correlated", n, p, datasets=1)
    request = Request(SQUARED, new=batch.X + 1)
    assert assert_matches_refits(make_pipeline(*steps), batch, make_splits("folds", batch), request) == 0


def test_truncated_singular_value_is_left_to_sklearn():
    batch = draw_batch("plain", 30, 4, datasets=1)
    batch.X[..., 0] *= 1e-7
    assert (
        assert_matches_refits(LinearRegression(), batch, make_splits("folds", batch), Request(SQUARED)) == 1
    )


@pytest.mark.parametrize(("model", "degree"), [(Ridge(), 2), (Ridge(), 9), (RidgeCV(), 4)])
def test_ill_conditioned_ridge_is_left_to_sklearn(model, degree):
    x = np.random.default_rng(0).uniform(50, 400, 30)
    batch = as_batch(x, np.sin(x / 50), "regression")
    pipeline, splits = make_pipeline(PolynomialFeatures(degree), model), make_splits("folds", batch)
    assert assert_matches_refits(pipeline, batch, splits, Request(SQUARED)) == (degree > 2)


def test_unknown_category_raises_sklearn_error():
    table, y = draw_table(np.random.default_rng(0))
    model = make_pipeline(OneHotEncoder(sparse_output=False), Ridge())
    batch = as_batch(table[["city"]], y, "regression")
    with pytest.raises(ValueError, match="unknown categories"):
        assert_matches_refits(model, batch, Splits.leave_one_out(batch), Request(SQUARED))


def test_sparse_input_is_translated_only_where_iterations_converge():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"code": rng.choice(list("abcdefghijkl"), 80), "income": rng.normal(5e4, 1e4, 80)})
    batch = as_batch(table, rng.standard_normal(80), "regression")

    def make_model(remainder):
        branches = [("text", OneHotEncoder(handle_unknown="ignore"), ["code"])]
        return make_pipeline(ColumnTransformer(branches, remainder=remainder), Ridge())

    assert "sparse matrix" in get_general_path_reason(make_model("passthrough"), batch, SQUARED)
    splits = make_splits("folds", batch)
    assert assert_matches_refits(make_model(StandardScaler()), batch, splits, Request(SQUARED), 1e-3) == 0


def test_many_sparse_categories_take_general_path():
    batch = as_batch(pd.DataFrame({"code": np.arange(1000) % 500}), np.arange(1000.0), "regression")
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge())
    assert "more efficient for 500" in get_general_path_reason(model, batch, SQUARED)


def test_randomized_pca_takes_general_path():
    batch = draw_batch("plain", 20, 600, datasets=1)
    assert "randomized" in get_general_path_reason(make_pipeline(PCA(3), Ridge()), batch, SQUARED)


@pytest.mark.parametrize(
    ("scoring", "cv", "form"),
    [
        (None, 3, "folds"),
        ("neg_mean_squared_error", 3, "bootstrap"),
        ("neg_root_mean_squared_error", model_selection.KFold(3, shuffle=True, random_state=1), "whole"),
        ("neg_mean_absolute_error", model_selection.ShuffleSplit(2, random_state=0), "whole"),
        ("r2", model_selection.TimeSeriesSplit(2), "whole"),
    ],
)
def test_regression_search_matches_refits(scoring, cv, form):
    grid = {"ridge__alpha": [10, 0.1, 3], "selectkbest__k": [2, 4]}
    pipeline = make_pipeline(SelectKBest(f_regression), Ridge())
    search = model_selection.GridSearchCV(pipeline, grid, scoring=scoring, cv=cv)
    batch = draw_batch("plain", 26, 6, datasets=1 if form != "whole" else 3)
    assert assert_matches_refits(search, batch, make_splits(form, batch), Request(SQUARED)) == 0


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "roc_auc"])
@pytest.mark.parametrize("rare_count", [2, 9])
def test_classification_search_matches_refits_with_ties(scoring, rare_count):
    rng = np.random.default_rng(rare_count)
    labels = rng.permutation(["b"] * rare_count + ["a"] * (24 - rare_count))
    batch = as_batch(rng.standard_normal((24, 3)) + (labels == "b")[:, None], labels, "classification")
    search = model_selection.GridSearchCV(
        GaussianNB(), {"var_smoothing": [1, 1e-3, 0.1, 1e-3]}, scoring=scoring, cv=3
    )
    splits = Splits.from_folds(np.arange(24)[None] % 3, 3)
    assert_matches_refits(search, batch, splits, Request(LOSSES["brier"]))
