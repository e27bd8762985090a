from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from sklearn import metrics as sklearn_metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    PredefinedSplit,
    TimeSeriesSplit,
    cross_val_predict,
)

import simkit as sk
from simkit.advisor.presentation.number_formats import format_interval
from simkit.advisor.scoring import Interval

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
Y = X[:, 0] + RNG.normal(size=120)
LABELS = np.where(Y > 0.6, "case", "control")
WEIGHTS = RNG.integers(0, 4, 120) * 100.0


def evaluate(y=Y, learners=None, X=X, **options):
    return sk.evaluate_learners(X, y, learners, **{"max_fits": 1} | options)


def get_column(result, name):
    return result.scores.set_index("metric")[name].to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_scores_match_sklearn_on_the_same_folds(weights):
    names = ["f1", "recall", "roc_auc", "neg_log_loss"]
    model = LogisticRegression(tol=1e-10)
    result = evaluate(LABELS, model, metrics=names, positive_label="case", sample_weight=weights)
    folds, is_case = PredefinedSplit(result.predictions.fold), LABELS == "case"
    params = {"sample_weight": weights}
    p = cross_val_predict(model, X, LABELS, cv=folds, method="predict_proba", params=params)[:, 0]
    expected = {
        "f1": sklearn_metrics.f1_score(is_case, p > 0.5, **params),
        "recall": sklearn_metrics.recall_score(is_case, p > 0.5, **params),
        "roc_auc": sklearn_metrics.roc_auc_score(is_case, p, **params),
        "neg_log_loss": -sklearn_metrics.log_loss(is_case, p, **params),
    }
    assert get_column(result, "value") == pytest.approx(expected, abs=1e-5)
    assert (result.scores.lower < result.scores.value).all() and (
        result.scores.value < result.scores.upper
    ).all()


def test_baselines_are_the_best_constants():
    rate = np.mean(LABELS == "case")
    expected = {"accuracy": 1 - rate, "f1": 2 * rate / (1 + rate), "roc_auc": 0.5, "average_precision": rate}
    expected["brier_score"] = rate * (1 - rate)
    result = evaluate(LABELS, metrics=list(expected), positive_label="case")
    assert get_column(result, "baseline") == pytest.approx(expected)
    expected = {"rmse": Y.std(), "mae": np.abs(Y - np.median(Y)).mean(), "r2": 0}
    assert get_column(evaluate(metrics=list(expected)), "baseline") == pytest.approx(expected)


def test_interval_equals_the_default_interval_estimator():
    interval = evaluate(learners=sk.Ridge(1), seed=3).to_dict()["interval"]
    expected = sk.estimate(X, Y, sk.Ridge(1), sk.StabilityInterval(), seed=3)
    for name in ("estimate", "lower", "upper"):
        assert interval[name] == pytest.approx(expected[name].item())


def test_all_metrics_come_from_one_fit_for_each_split():
    class CountingClassifier(ClassifierMixin, BaseEstimator):
        fit_sizes: ClassVar = []

        def fit(self, X, y):
            self.fit_sizes.append(len(y))
            self.model_ = FixedThresholdClassifier(LogisticRegression(), threshold=0.99).fit(X, y)
            self.classes_ = self.model_.classes_
            return self

        def predict(self, X):
            return self.model_.predict(X)

        def predict_proba(self, X):
            return self.model_.predict_proba(X)

    result = evaluate(Y > 0, CountingClassifier(), metrics=["recall", "roc_auc", "log_loss"])
    assert CountingClassifier.fit_sizes.count(108) == 10
    assert get_column(result, "value")["recall"] < 0.05  # the model's own threshold


def test_differences_are_paired_and_follow_the_metric_sign():
    learners = {"full": sk.LeastSquares(), "empty": sk.LeastSquares([])}
    result = evaluate(learners=learners, metrics=["mse", "neg_mean_squared_error"])
    expected = sk.compare(X, Y, *learners.values())
    mse, negated = result.differences[["value", "lower", "upper"]].to_numpy()
    np.testing.assert_allclose(mse, [expected.difference, expected.lower, expected.upper])
    np.testing.assert_allclose(negated, -mse[[0, 2, 1]])
    assert result.winner.learner == "full"
    assert result.winner.corrected.value == pytest.approx(result.winner.uncorrected, rel=0.01)


@pytest.mark.slow
def test_winner_correction_removes_the_optimism_of_selection():
    errors = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        learners = {f"x{j}": sk.LeastSquares([j]) for j in range(12)}
        y = rng.permutation(60) % 2
        winner = evaluate(y, learners, rng.normal(size=(60, 12)), metrics="accuracy").winner
        errors.append([winner.uncorrected - 0.5, winner.corrected.value - 0.5])
    (uncorrected, corrected), mcse = np.mean(errors, 0), np.std(errors, 0, ddof=1) / 5
    assert uncorrected > 4 * mcse[0] and abs(corrected) < 3 * mcse[1]


def test_calibration_matches_statsmodels():
    result = evaluate(LABELS, sk.Logistic(30), positive_label="case")
    log_odds, outcomes = (
        special.logit(result.predictions.filter(like="P(case)").to_numpy()),
        1 * (LABELS == "case"),
    )
    slope = sm.Logit(outcomes, sm.add_constant(log_odds)).fit(disp=0).params[1]
    intercept = sm.Logit(outcomes, np.ones(120), offset=log_odds[:, 0]).fit(disp=0).params[0]
    assert result.calibration.loc[0, ["slope", "intercept"]].tolist() == pytest.approx(
        [slope, intercept], abs=1e-6
    )


def test_forecast_matches_time_series_split():
    result = evaluate(
        learners=sk.LeastSquares(), time=np.arange(120), gap=2, horizon=12, window=30, metrics="mae"
    )
    errors, naive_errors = [], []
    for train, test in TimeSeriesSplit(5, gap=2, test_size=12, max_train_size=30).split(X):
        errors += [*abs(Y[test] - LinearRegression().fit(X[train], Y[train]).predict(X[test]))]
        naive_errors += [*abs(Y[test] - Y[train[-1]])]
    score = result.scores.iloc[0]
    assert (score.value, score.baseline) == pytest.approx((np.mean(errors), np.mean(naive_errors)))
    assert score.lower < score.value < score.upper


def test_panel_answers_three_questions():
    groups, time = np.divmod(np.arange(120), 12)
    effects = 3 * RNG.normal(size=10)[groups]
    features, y = np.column_stack([X, np.eye(10)[groups]]), Y + effects
    result = evaluate(y, X=features, groups=groups, time=time, metrics="mae")
    assert result.scores.baseline.item() == pytest.approx(abs(np.diff(y.reshape(10, 12)))[:, 1:].mean())
    alternatives = {item.question: item.score.value for item in result.alternatives}
    assert result.question == "new periods" and list(alternatives) == [
        "new groups",
        "new groups in new periods",
    ]
    assert min(alternatives.values()) > 1.5 * result.scores.value.item()


def test_named_learner_is_invariant_to_the_scale_of_weights():
    expected, actual = (evaluate(sample_weight=WEIGHTS * scale).scores for scale in (1, 1e-4))
    pd.testing.assert_frame_equal(actual, expected)


def test_learner_without_weights_is_refused():
    with pytest.raises(sk.SettingError, match="learners='neighbors' cannot take sample weights"):
        evaluate(learners="neighbors", sample_weight=WEIGHTS)


def test_interval_allows_for_a_class_that_is_never_predicted():
    y = np.arange(120) % 10 == 0
    score = evaluate(y, sk.Logistic(1e6), metrics="balanced_accuracy").scores.iloc[0]
    recall_bound = stats.binomtest(0, 12).proportion_ci().high
    assert (score.value, score.upper) == pytest.approx((0.5, 0.5 + recall_bound / 2))


def test_interval_includes_the_score_of_a_constant_final_model():
    class ConstantOnAllRows(LogisticRegression):
        def fit(self, X, y):
            self.alpha = 1e9 if len(y) == 120 else 1
            return super().fit(X, y)

    score = evaluate(Y > 0.3, ConstantOnAllRows(), metrics="recall").scores.iloc[0]
    assert score.value > 0.4 and score.lower == 0


def test_heavy_tails_give_one_bound():
    result = evaluate(np.where(np.arange(120) == 7, 300, Y), metrics=["rmse", "r2"])
    assert get_column(result, "upper")["rmse"] == np.inf and get_column(result, "lower")["r2"] == -np.inf
    assert "at least" in repr(result) and "has one bound only" in " ".join(repr(result).split())


def test_failing_estimator_is_left_out():
    class DistinctRowsRegressor(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            if len(np.unique(y)) < len(y):
                raise RuntimeError("repeated rows")
            self.mean_ = y.mean()
            return self

        def predict(self, X):
            return np.full(len(X), self.mean_)

    record = evaluate(learners=DistinctRowsRegressor(), max_fits=200).to_dict()
    assert "repeated rows" in record["left_out"]["bootstrap .632+"] and "leave-one-out" in record["estimates"]


def test_likelihood_loss_in_regression():
    record = evaluate(learners=sk.Statsmodels(sm.OLS), loss="log").to_dict()
    expected = sk.estimate(X, Y, sk.Statsmodels(sm.OLS), sk.KFold(10), loss="log").estimate.item()
    assert record["estimates"]["10-fold CV"] == pytest.approx(expected)


@pytest.mark.parametrize("row_count", [3, 5, 12])
def test_tiny_table_has_scores_without_intervals(row_count):
    result = evaluate(Y[:row_count], X=X[:row_count], metrics="mae")
    assert np.isfinite(result.scores.value).all() and result.scores.lower.isna().all()
    assert "No interval applies" in repr(result)


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((0.84531, 0.8361, 0.8553), "0.845 (0.836 to 0.855)"),
        ((0.7312, 0.61, 0.83), "0.73 (0.61 to 0.83)"),
        ((123456, 101234, 151234), "123,000 (101,000 to 151,000)"),
        ((1.2345e-12, 1.1e-12, 1.4e-12), "1.23e-12 (1.1e-12 to 1.4e-12)"),
        ((4.2, 2.1, 160), "4.2 (2.1 to 160.0)"),
        ((0.12345,), "0.12"),
    ],
)
def test_format_interval_rounds_to_its_width(interval, expected):
    assert format_interval(Interval(*interval)) == expected
