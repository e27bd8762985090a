"""Kernel matrices, the order of a path, invalid predictions, fitted models, and warnings."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import model_selection as ms
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFpr, SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer, StandardScaler
from sklearn.svm import SVR

import simkit as sk

RNG = np.random.default_rng(0)
X = RNG.normal(size=(36, 3))
Y = X[:, 0] + RNG.normal(size=36)
LABELS = 1 * (Y > 0)
FOLDS = sk.KFold(3, shuffle=False)


def estimate_errors(*arguments, **options):
    return sk.estimate(*arguments, **options).estimate.values


def test_precomputed_kernel_equals_computed_kernel():
    estimators = [FOLDS, sk.Bootstrap(resamples=3), sk.Contaminated(FOLDS), sk.ConservativeZ(repeats=2)]

    def make_learners(kernel):
        model, grid = KernelRidge(kernel=kernel), {"alpha": [0.1, 30]}
        return [model, sk.Tuned(sk.Path(model, **grid), by=FOLDS), ms.GridSearchCV(model, grid, cv=2)]

    for precomputed, linear in zip(make_learners("precomputed"), make_learners("linear"), strict=True):
        expected = estimate_errors(X, Y, linear, estimators[: 4 if isinstance(linear, KernelRidge) else 3])
        np.testing.assert_allclose(
            estimate_errors(X @ X.T, Y, precomputed, estimators[: len(expected)]), expected
        )
        new = sk.fit(X @ X.T, Y, precomputed).predict(2 * X[:4] @ X.T)
        np.testing.assert_allclose(new, sk.fit(X, Y, linear).predict(2 * X[:4]))


def test_kernel_pipeline_matches_scikit_learn():
    model, kernel = make_pipeline(KernelCenterer(), KernelRidge(kernel="precomputed")), X @ X.T

    def cross_validate(model, kernel):
        return np.mean((ms.cross_val_predict(model, kernel, Y, cv=3) - Y) ** 2)

    expected = cross_validate(model, kernel), cross_validate(model[1], model[0].fit_transform(kernel))
    assert estimate_errors(kernel, Y, model, [FOLDS, sk.Contaminated(FOLDS)]) == pytest.approx(expected)
    with pytest.raises(sk.SettingError, match="must be a square matrix"):
        estimate_errors(X, Y, model, FOLDS)


@pytest.mark.parametrize(
    ("model", "name", "simplest"),
    [
        (HistGradientBoostingRegressor(), "l2_regularization", 0.5),
        (SVR(), "epsilon", 0.5),
        (SVR(), "gamma", 0.1),
        (make_pipeline(SelectFpr(), Ridge()), "selectfpr__alpha", 0.1),
        (make_pipeline(SelectFpr(), Ridge()), "ridge__alpha", 0.5),
    ],
)
def test_path_knows_which_value_is_simplest(model, name, simplest):
    candidates = sk.Path(model, **{name: [0.2, 0.5, 0.1]}).candidates
    assert candidates.parameters[candidates.simplest_first[0]] == {name: simplest}
    assert not candidates.unordered


def test_one_standard_error_rule_refuses_unknown_order():
    path = sk.Path(GradientBoostingRegressor(n_estimators=1), alpha=[0.1, 0.9])
    for learner in (path, {"a": sk.Screen(2, path)}):
        with pytest.raises(sk.SettingError, match="a larger alpha is simpler"):
            sk.fit(X, Y, sk.Tuned(learner, by=FOLDS, rule="1se"))
    assert sk.fit(X, Y, sk.Tuned(path, by=FOLDS)).chosen == 0.1


class FunctionRegressor:
    def __init__(self, predict):
        self.predict = predict

    def fit(self, X, y):
        return self


class FunctionClassifier(FunctionRegressor):
    def __init__(self, predict, predict_proba=None):
        self.predict, self.predict_proba = predict, predict_proba


def predict_some_nan(X):
    return np.where(X[:, 0] > 1, np.nan, 0)


@pytest.mark.parametrize(
    ("model", "loss", "message"),
    [
        (FunctionRegressor(predict_some_nan), "squared", "predicted NaN"),
        (FunctionRegressor(predict_some_nan), "auc", "predicted NaN"),
        (FunctionClassifier(predict_some_nan), "zero_one", "predicted NaN"),
        (FunctionRegressor(lambda X: X), "squared", "one value for each of the 12 rows"),
        (
            FunctionClassifier(lambda X: np.full(len(X), 0.2)),
            "zero_one",
            r"labels, which are \[0, 1\]; got 0.2",
        ),
        (FunctionClassifier(None, lambda X: X[:, :1]), "log", r"shape \(12, 2\)"),
        (FunctionClassifier(None, lambda X: X[:, :2]), "log", "sum to 1"),
    ],
)
def test_invalid_predictions_are_refused(model, loss, message):
    with pytest.raises(sk.SettingError, match=message):
        estimate_errors(X, LABELS, model, FOLDS, loss=loss)


@pytest.mark.parametrize("model_class", [FunctionRegressor, FunctionClassifier])
def test_nan_prediction_fails_its_replicate(model_class):
    model = model_class(lambda X: np.where(X[:, 0] == 1, np.nan, 0))

    def draw_dataset(rng, n):
        return np.arange(n)[:, None] * rng.integers(1, 3), np.arange(n) % 2

    with pytest.warns(UserWarning, match="NaN"):
        cube = sk.simulate(draw_dataset, model, FOLDS, n=12, reps=10, test_size=4, n_jobs=1)
    has_nan = [sk.dataset(draw_dataset, n=12, rep=rep)[0][1, 0] == 1 for rep in range(10)]
    assert np.isnan(cube.estimate.values[0]).tolist() == has_nan


class Memorizer:
    """Predicts the target of the nearest row from all of its fits."""

    rows, targets = np.empty((0, 3)), np.empty(0)

    def fit(self, X, y):
        self.rows, self.targets = np.vstack([self.rows, X]), np.append(self.targets, y)
        return self

    def predict(self, X):
        return self.targets[((X[:, None] - self.rows) ** 2).sum(2).argmin(1)]


@pytest.mark.parametrize(
    "model",
    [
        Memorizer().fit(X, Y),
        FrozenEstimator(Ridge().fit(X, Y)),
        make_pipeline(FrozenEstimator(SelectKBest(f_regression, k=1).fit(X, Y)), Ridge()),
    ],
    ids=["plain class", "frozen", "frozen step"],
)
def test_model_that_keeps_an_earlier_fit_is_refused(model):
    with pytest.raises(sk.SettingError, match="already fitted"):
        estimate_errors(X, Y, model, FOLDS)
    assert np.isfinite(sk.fit(X, Y, model).predict(X)).all()


def test_setting_with_trailing_underscore_is_not_fitted_state():
    class PlainRidge:
        def __init__(self, penalty):
            self.lambda_ = penalty

        def fit(self, X, y):
            self.coef_ = Ridge(self.lambda_, fit_intercept=False).fit(X, y).coef_
            return self

        def predict(self, X):
            return X @ self.coef_

    expected = estimate_errors(X, Y, Ridge(2.0, fit_intercept=False), FOLDS)
    assert estimate_errors(X, Y, PlainRidge(2.0), FOLDS) == pytest.approx(expected)
    with pytest.raises(sk.SettingError, match="already fitted"):
        estimate_errors(X, Y, PlainRidge(2.0).fit(X, Y), FOLDS)


def test_unfitted_and_resettable_models_are_accepted():
    assert estimate_errors(X, Y, Memorizer(), FOLDS) == estimate_errors(X, Y, sk.NearestNeighbors(1), FOLDS)
    assert estimate_errors(X, Y, FunctionRegressor(lambda X: X[:, 0]), FOLDS) == pytest.approx(
        np.mean((Y - X[:, 0]) ** 2)
    )
    fitted = make_pipeline(StandardScaler(), SVR()).fit(X, Y)
    assert estimate_errors(X, Y, fitted, FOLDS) == estimate_errors(
        X, Y, make_pipeline(StandardScaler(), SVR()), FOLDS
    )


def test_each_kind_of_warning_is_reported_once():
    with warnings.catch_warnings(record=True, action="always") as records:
        sk.estimate(X, X[:, 0] > 0, sk.Statsmodels(sm.Logit), [sk.KFold(4), sk.Bootstrap(resamples=3)])
    messages = [str(record.message) for record in records]
    assert 0 < len(messages) == len(set(messages)) <= 5
    assert any("failed to converge" in message for message in messages)
    assert {record.filename for record in records} == {__file__}


def test_simulation_counts_warnings_over_replicates():
    model = Lasso(1e-6, max_iter=1, tol=0, selection="random")
    with pytest.warns(ConvergenceWarning, match=r"\(in 20 fits\)") as records:
        sk.simulate(sk.LinearGaussian([1, 1], rho=0.9), model, FOLDS, n=20, reps=5, n_jobs=1)
    assert len(records) == 1


@pytest.mark.parametrize(("criterion", "attribute"), [(sk.AIC(), "aic"), (sk.BIC(), "bic_llf")])
def test_gaussian_glm_criterion_is_increasing_function_of_statsmodels_value(criterion, attribute):
    y, links = np.exp(Y / 3), sm.families.links
    settings = [(columns, link) for columns in ([0], [0, 1, 2]) for link in (links.Log(), links.Identity())]
    learners, expected = [], []
    for columns, link in settings:
        family = sm.families.Gaussian(link)
        learners.append(sk.Statsmodels(sm.GLM, columns, family=family))
        expected.append(getattr(sm.GLM(y, sm.add_constant(X[:, columns]), family=family).fit(), attribute))
    actual = 36 * (np.log(2 * np.pi * estimate_errors(X, y, learners, criterion)[0]) + 1)
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("model", [sm.OLS(Y, X), sm.OLS(Y, X).fit()], ids=["model", "results"])
def test_statsmodels_object_with_data_is_refused(model):
    with pytest.raises(sk.SettingError, match=r"Pass Statsmodels\(sm.OLS\)"):
        estimate_errors(X, Y, model, FOLDS)
