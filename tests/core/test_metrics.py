from functools import partial

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_score

import simkit as sk
from simkit.core.metrics import METRICS, get_metric
from simkit.exceptions import DataError
from simkit.leakage.null_test import metric_baselines

SCORING_NAMES = [name for name, metric in METRICS.items() if metric.formula and name == metric.scoring_name]
CASES = [
    (name, class_count)
    for name in SCORING_NAMES
    for class_count in ((2, 3) if METRICS[name].is_classification else (0,))
    if not (class_count == 3 and METRICS[name].is_binary)
]


def draw_predictions(class_count, row_count=80):
    """Return y, predictions with ties, and weights."""
    rng = np.random.default_rng(class_count)
    weights = rng.integers(1, 5, row_count) / 3
    if not class_count:
        y = 1e6 + rng.normal(size=row_count)
        return y, y + rng.normal(size=row_count), weights
    y = rng.integers(class_count, size=row_count)
    scores = rng.integers(1, 6, (row_count, class_count)) + 2.0 * np.eye(class_count)[y]
    return y * 1.0, scores / scores.sum(1, keepdims=True), weights


def compute_reference(name, y, predictions, weights):
    metric = METRICS[name]
    if name.startswith("specificity"):
        matrices = sklearn_metrics.multilabel_confusion_matrix(
            y, predictions.argmax(1), sample_weight=weights
        )
        values = matrices[:, 0, 0] / matrices[:, 0].sum(1)
        class_weights = matrices[:, 1].sum(1) if name.endswith("weighted") else None
        return values[1] if metric.is_binary else np.average(values, weights=class_weights)
    scorer = sklearn_metrics.get_scorer("roc_auc_ovr" if name == "roc_auc" else name)
    compute_score = partial(scorer._score_func, **scorer._kwargs, sample_weight=weights)
    if metric.needs == "label":
        return compute_score(y, predictions.argmax(1))
    return compute_score(y, predictions[:, 1] if predictions.shape[1:] == (2,) else predictions)


@pytest.mark.parametrize(("name", "class_count"), CASES)
def test_metric_matches_sklearn(name, class_count):
    sample = draw_predictions(class_count)
    assert METRICS[name].formula.compute(*sample, 1) == pytest.approx(compute_reference(name, *sample))


@pytest.mark.parametrize(("name", "class_count"), CASES)
def test_linearization_is_the_derivative_by_each_weight(name, class_count):
    y, predictions, weights = draw_predictions(class_count)
    formula, step = METRICS[name].formula, 1e-5
    value = formula.compute(y, predictions, weights, 1)
    perturbed = formula.compute(y[None], predictions[None], weights + step * np.eye(len(y)), 1)
    row_values = formula.linearize(y, predictions, weights, 1)(y, predictions)
    np.testing.assert_allclose(row_values - value, (perturbed - value) / step * weights.sum(), atol=1e-4)


def test_metric_names_set_the_sign_convention():
    expected = {"neg_log_loss": -0.25, "log_loss": 0.25, "rmse": 0.25, "roc_auc": 0.25, "auc": 0.75}
    assert {name: get_metric(name).to_reported(0.25) for name in expected} == expected


def test_every_audit_baseline_is_in_the_registry():
    assert set(metric_baselines.METRICS) <= set(METRICS)


@pytest.mark.parametrize("name", ["accuracy", "f1", "precision", "average_precision", "r2", "rmse"])
def test_metric_as_loss_matches_cross_val_score(name):
    rng, metric = np.random.default_rng(0), get_metric(name)
    X = rng.normal(size=(100, 2))
    y = X[:, 0] + rng.normal(size=100)
    model, y = (LogisticRegression(), y > 0) if metric.is_classification else (LinearRegression(), y)
    score = cross_val_score(model, X, y, cv=KFold(5), scoring=metric.scoring_name).mean()
    result = sk.estimate(X, y, model, sk.KFold(5, shuffle=False), loss=name)
    assert result.estimate.item() == pytest.approx((0 if metric.is_error else 1) - score)


def test_simulate_true_r2_matches_exact_squared_risk():
    arguments = sk.LinearGaussian([1, 0]), sk.LeastSquares(), sk.KFold(5)
    r2, squared = (sk.simulate(*arguments, n=40, reps=30, loss=loss, n_jobs=1) for loss in ("r2", "squared"))
    errors = (r2.true_risk - squared.true_risk / 2).values.ravel()  # y has variance 2
    assert r2.attrs["loss"] == "1 - r2"
    assert abs(errors.mean()) < 4 * errors.std() / np.sqrt(len(errors))


def test_leave_one_out_refuses_metric_of_a_set():
    with pytest.raises(sk.SettingError, match="1 - r2 loss scores sets"):
        sk.estimate(np.arange(9), np.arange(9.0), sk.LeastSquares(), sk.LeaveOneOut(), loss="r2")


def test_metric_that_is_undefined_on_every_fold_is_refused():
    x = np.arange(10.0)
    with pytest.raises(DataError, match="1 - r2 loss is undefined on every held-out set of KFold"):
        sk.estimate(x, x**2, sk.Ridge(1), sk.KFold(10), loss="r2")
