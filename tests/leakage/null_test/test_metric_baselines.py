"""Check each bound against scikit-learn's metric, using predictions that ignore X."""

import itertools

import numpy as np
import pytest
from sklearn.metrics import get_scorer

from simkit.core.losses import LOSSES
from simkit.leakage.null_test.metric_baselines import METRICS, NullLabels, resolve_metric


def compute_sklearn_score(name, y, predicted):
    scorer = get_scorer(name)
    return scorer._sign * scorer._score_func(y, predicted, **scorer._kwargs)


@pytest.mark.parametrize("name", [name for name in METRICS if name.startswith("neg_mean") or name == "r2"])
def test_regression_bound_equals_score_of_best_constant(name):
    y = np.random.default_rng(0).uniform(1, 3, 15)
    best = max(
        compute_sklearn_score(name, y, np.full(15, value))
        for value in [*y, y.mean(), np.expm1(np.log1p(y).mean())]
    )
    assert METRICS[name].compute_chance_score(NullLabels(y, y, 5, 0)) == pytest.approx(best)


@pytest.mark.parametrize("name", ["neg_log_loss", "neg_brier_score"])
@pytest.mark.parametrize("counts", [[7, 3], [5, 3, 2]])
def test_probability_bound_equals_score_of_class_proportions(name, counts):
    y, proportions = np.repeat(np.arange(len(counts)), counts), np.array(counts) / 10
    best = compute_sklearn_score(name, y, np.tile(proportions, (10, 1)))
    assert METRICS[name].compute_chance_score(NullLabels(proportions, proportions, 5, 1)) == pytest.approx(
        best
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        *["accuracy", "balanced_accuracy", "f1", "f1_macro", "f1_weighted", "jaccard", "precision"],
        *["precision_macro", "matthews_corrcoef", "average_precision"],
    ],
)
def test_classification_bound_holds_in_small_fold(name):
    m = 4
    folds = np.array(list(itertools.product([0, 1], repeat=m)))
    predictions = [np.arange(m)] if name == "average_precision" else [np.arange(m) < k for k in range(m + 1)]
    scores = np.array(
        [
            [compute_sklearn_score(name, y, prediction.astype(int)) for y in folds]
            for prediction in predictions
        ]
    )
    for positive_rate in (0.05, 0.25, 0.5, 0.75):
        weights = np.where(folds, positive_rate, 1 - positive_rate).prod(1)
        proportions = np.array([1 - positive_rate, positive_rate])
        assert (scores @ weights).max() <= METRICS[name].compute_chance_score(
            NullLabels(proportions, proportions, m, 1)
        ) + 1e-9


def test_rmse_bound_holds_for_single_row_folds():
    y = np.array([1.0, 2, 8, 9])
    assert (
        METRICS["neg_root_mean_squared_error"].compute_chance_score(NullLabels(y, y, 1, 0))
        == -np.abs(y - 5).mean()
    )


def test_resolve_metric_treats_losses_as_lower_is_better():
    for loss in [*LOSSES, *LOSSES.values(), "mean_squared_error"]:
        metric = resolve_metric(loss)
        assert metric.to_reported(metric.best) == 0 and metric.to_score(0.1) > metric.to_score(0.2)
