"""Sample weights enter fits, scores and intervals as in scikit-learn, or are refused by name."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import config_context, metrics
from sklearn import linear_model as lm
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import AdaBoostRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import simkit as sk
from simkit.estimators.bootstrap.no_information_error import compute_no_information_error
from simkit.evaluation.estimation import as_problem

RNG = np.random.default_rng(0)
X = RNG.normal(size=(48, 4)) + 3
Y = X[:, 0] - X[:, 1] + RNG.normal(size=48)
LABELS = 1 * (Y > 0)
WEIGHTS = RNG.exponential(3, 48) * (np.arange(48) % 7 > 0)
FOLDS = sk.KFold(3, shuffle=False)


def estimate_weighted(learner, estimator=FOLDS, y=Y, **options):
    return sk.estimate(X, y, learner, estimator, **{"sample_weight": WEIGHTS} | options)


def predict_held_out(model, y=Y, cv=3, method="predict"):
    with config_context(enable_metadata_routing=True):
        params = {"sample_weight": WEIGHTS}
        return ms.cross_val_predict(model, X, y, cv=ms.KFold(cv), params=params, method=method)


@pytest.mark.parametrize(
    ("learner", "model"),
    [
        (sk.LeastSquares(), lm.LinearRegression()),
        (sk.LeastSquares(intercept=False), lm.LinearRegression(fit_intercept=False)),
        (sk.Ridge(20), lm.Ridge(20)),
        (sk.Lasso(0.2), lm.Lasso(0.2, tol=1e-12, max_iter=10_000)),
        (sk.Screen(4, sk.LeastSquares()), lm.LinearRegression()),
    ],
    ids=repr,
)
@pytest.mark.parametrize(("estimator", "fold_count"), [(FOLDS, 3), (sk.LeaveOneOut(), 48)], ids=repr)
def test_built_in_regression_matches_refits(learner, model, estimator, fold_count):
    expected = np.average((Y - predict_held_out(model, cv=fold_count)) ** 2, weights=WEIGHTS)
    assert estimate_weighted(learner, estimator).estimate.item() == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("p", [3, 30])
@pytest.mark.parametrize("learner", [sk.LeastSquares(), sk.Ridge([0.1, 5]), sk.Lasso([0.01, 0.3])], ids=repr)
def test_integer_weights_equal_repeated_rows(learner, p):
    rng = np.random.default_rng(p)
    features, counts = rng.normal(size=(12, p)) + 100, rng.integers(4, size=12)
    features[:, 1], features[:, 2] = 0.1, 3 * features[:, 0]  # constant and collinear columns
    expected = sk.fit(features.repeat(counts, 0), Y[:12].repeat(counts), learner).coef
    np.testing.assert_allclose(
        sk.fit(features, Y[:12], learner, sample_weight=counts).coef, expected, atol=1e-7
    )


@pytest.mark.parametrize("y", [LABELS, np.digitize(Y, [-1, 1])], ids=["binary", "multinomial"])
def test_logistic_matches_refits(y):
    probabilities = predict_held_out(lm.LogisticRegression(alpha=2, tol=1e-10), y, method="predict_proba")
    expected = metrics.log_loss(y, probabilities, sample_weight=WEIGHTS)
    assert estimate_weighted(sk.Logistic(2), y=y, loss="log").estimate.item() == pytest.approx(expected)


def test_logistic_predicts_only_class_with_weight():
    assert (sk.fit(X, LABELS, sk.Logistic(1), sample_weight=LABELS).predict(X) == 1).all()


class WeightedMean(RegressorMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.mean_ = np.average(y, weights=sample_weight)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


PIPELINE = make_pipeline(StandardScaler(), SelectKBest(f_regression, k=3), lm.Ridge(20))


@pytest.mark.parametrize(
    "model",
    [
        PIPELINE,
        ms.GridSearchCV(PIPELINE, {"ridge__alpha": [1, 10, 30]}, cv=2, scoring="neg_mean_squared_error"),
        make_pipeline(StandardScaler(), lm.LassoCV(alphas=4, cv=2)),
    ],
    ids=["pipeline", "search", "inner cv"],
)
def test_scikit_learn_model_matches_metadata_routing(model):
    expected = np.average((Y - predict_held_out(model)) ** 2, weights=WEIGHTS)
    assert estimate_weighted(model).estimate.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    "model", [WeightedMean(), AdaBoostRegressor(n_estimators=2, random_state=0)], ids=repr
)
def test_model_without_automatic_routing_receives_weights(model):
    expected = clone(model).fit(X, Y, WEIGHTS).predict(X)
    assert sk.fit(X, Y, make_pipeline(model), sample_weight=WEIGHTS).predict(X) == pytest.approx(expected)


def test_own_estimator_inside_search_receives_weights():
    search = ms.GridSearchCV(make_pipeline(WeightedMean()), {}, cv=2)
    assert sk.fit(X, Y, search, sample_weight=WEIGHTS).predict(X[:1]) == pytest.approx(
        np.average(Y, weights=WEIGHTS)
    )


def test_contaminated_steps_are_weighted():
    features = StandardScaler().fit(X, sample_weight=WEIGHTS).transform(X)
    expected = sk.estimate(features, Y, sk.Ridge(20), FOLDS, sample_weight=WEIGHTS).estimate.item()
    actual = estimate_weighted(make_pipeline(StandardScaler(), lm.Ridge(20)), sk.Contaminated(FOLDS))
    assert actual.estimate.item() == pytest.approx(expected)


def test_tuning_is_weighted_in_each_fold():
    alphas = np.logspace(-1, 3, 9)
    expected = np.average((Y - predict_held_out(lm.RidgeCV(alphas))) ** 2, weights=WEIGHTS)
    for by in (sk.LeaveOneOut(), sk.ApproximateLeaveOneOut()):
        assert estimate_weighted(sk.Tuned(sk.Ridge(alphas), by=by)).estimate.item() == pytest.approx(expected)


def test_approximate_leave_one_out_is_weighted():
    result = estimate_weighted(
        sk.Lasso(1e-4), [sk.ApproximateLeaveOneOut(), sk.LeaveOneOut()]
    ).estimate.values
    assert result[0] == pytest.approx(result[1], rel=1e-3)


@pytest.mark.parametrize(("loss", "score"), [("auc", metrics.roc_auc_score), ("f1", metrics.f1_score)])
def test_metric_of_training_rows_is_weighted(loss, score):
    model = sk.fit(X, LABELS, sk.Logistic(9), sample_weight=WEIGHTS)
    predictions = model.predict_proba(X)[:, 1] if loss == "auc" else model.predict(X)
    actual = estimate_weighted(sk.Logistic(9), sk.TrainingError(), LABELS, loss=loss).estimate.item()
    assert actual == pytest.approx(1 - score(LABELS, predictions, sample_weight=WEIGHTS))


ESTIMATORS = [
    *(sk.Bootstrap(kind, 5) for kind in (".632+", "optimism")),
    sk.WaldInterval(FOLDS),
    sk.StabilityInterval(),
    sk.CorrectedT(0.3, 4),
    sk.ConservativeZ(0.3, 3, 2),
    sk.FiveByTwoCV(),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_equal_weights_change_nothing_and_zero_weight_hides_row(estimator):
    def compute_result(y, weights):
        return estimate_weighted(sk.LeastSquares(), estimator, y, sample_weight=weights).to_dataarray().values

    np.testing.assert_allclose(compute_result(Y, np.full(48, 7.0)), compute_result(Y, None))
    np.testing.assert_allclose(compute_result(Y + 50 * (WEIGHTS == 0), WEIGHTS), compute_result(Y, WEIGHTS))


def test_wald_interval_matches_weighted_regression_on_a_constant():
    kept = WEIGHTS > 0
    losses = (Y - predict_held_out(lm.Ridge(20))) ** 2
    reference = sm.WLS(losses[kept], np.ones(kept.sum()), WEIGHTS[kept]).fit(cov_type="HC1")
    result = estimate_weighted(sk.Ridge(20), sk.WaldInterval(FOLDS))
    assert [result.lower.item(), result.upper.item()] == pytest.approx(reference.conf_int()[0])


@pytest.mark.parametrize(("y", "loss"), [(Y, "squared"), (Y, "absolute"), (LABELS, "zero_one")])
def test_no_information_error_weights_each_pair(y, loss):
    problem = as_problem(X, y, sk.Ridge(1), loss, None, None, 0, WEIGHTS)
    losses = problem.loss.function(y[:, None], problem.whole.held_out[0, 0].T)
    expected = np.average(losses, weights=np.outer(WEIGHTS, WEIGHTS))
    assert compute_no_information_error(problem).item() == pytest.approx(expected)


@pytest.mark.parametrize("time", [None, np.arange(48)], ids=["rows", "time"])
def test_comparison_is_difference_of_weighted_estimates(time):
    learners, options = [sk.Ridge(1), lm.Ridge(300)], {"time": time, "sample_weight": WEIGHTS}
    estimator = sk.KFold(10) if time is None else sk.ForwardChaining(5)
    a, b = estimate_weighted(learners, estimator, time=time).estimate.values[0]
    result = sk.compare(X, Y, *learners, **options)
    assert result.difference.item() == pytest.approx(a - b)
    hidden = sk.compare(X, Y + 50 * (WEIGHTS == 0), *learners, **options)
    assert (hidden.lower.item(), hidden.upper.item()) == pytest.approx(
        (result.lower.item(), result.upper.item())
    )


def test_function_estimator_receives_weights():
    result = estimate_weighted(sk.Ridge(1), lambda X, y, sample_weight: sample_weight.sum())
    assert result.estimate.item() == WEIGHTS.sum()


def search_ridge(scoring):
    return ms.GridSearchCV(lm.Ridge(), {"alpha": [1]}, scoring=scoring)


@pytest.mark.parametrize(
    ("learner", "estimator", "name"),
    [
        (sk.NearestNeighbors(1), FOLDS, "NearestNeighbors"),
        ([sk.Ridge(1), sk.Screen(2, sk.BestSubset(1))], FOLDS, "BestSubset"),
        (sk.Statsmodels(sm.OLS), FOLDS, "Statsmodels"),
        (make_pipeline(StandardScaler(), KNeighborsRegressor()), FOLDS, "KNeighborsRegressor"),
        (ms.GridSearchCV(PIPELINE, {"ridge": [KNeighborsRegressor()]}), FOLDS, "KNeighborsRegressor"),
        (search_ridge("neg_max_error"), FOLDS, "neg_max_error"),
        (search_ridge(lambda model, X, y: 0), FOLDS, "The scoring"),
        (sk.Ridge(1), sk.AIC(), "AIC"),
        (sk.Ridge(1), sk.Contaminated(sk.BatesInterval()), "BatesInterval"),
        (sk.Tuned(sk.Ridge([1, 2]), by=sk.GCV()), FOLDS, "GCV"),
        (sk.Ridge(1), lambda X, y: 0, "lambda"),
    ],
)
def test_component_that_would_ignore_weights_is_refused(learner, estimator, name):
    with pytest.raises(sk.SettingError, match=f"{name}.* does not support sample_weight"):
        estimate_weighted(learner, estimator)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.append(-2, WEIGHTS[1:]), "is -2 in row 0"),
        (np.append(np.inf, WEIGHTS[1:]), "is inf in row 0"),
        (np.append(np.nan, WEIGHTS[1:]), r"missing \(NaN\) in row 0"),
        (np.zeros(48), "0 in every row"),
        (np.arange(48) < 3, "0 in every row of a training set"),
        (WEIGHTS[1:], "one value for each of the 48 rows"),
        (["a"] * 48, "must hold numbers"),
    ],
)
@pytest.mark.parametrize("learner", [sk.Ridge(1), sk.Logistic(1)], ids=repr)
def test_invalid_weights_are_refused(learner, weights, message):
    with pytest.raises(sk.SettingError, match=f"sample_weight.*{message}"):
        estimate_weighted(learner, y=LABELS, sample_weight=weights)
