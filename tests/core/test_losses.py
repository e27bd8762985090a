import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from support.monte_carlo import assert_close

import simkit as sk
from simkit.core.losses import LOSSES

METRICS = {
    "squared": metrics.mean_squared_error,
    "absolute": metrics.mean_absolute_error,
    "zero_one": lambda y, p: metrics.zero_one_loss(y, p > 0.5),
    "log": metrics.log_loss,
    "brier": metrics.brier_score_loss,
    "auc": lambda y, p: 1 - metrics.roc_auc_score(y, p),
}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from(list(LOSSES)), st.integers(0, 10**6), st.integers(1, 19), st.integers(0, 3))
def test_sum_by_split_matches_sklearn_with_ties_and_padding(name, seed, M, padding):
    rng = np.random.default_rng(seed)
    y, predicted = (
        np.append([0.0, 1.0], rng.integers(2, size=10)),
        rng.integers(5, size=(12 + padding, M)) / 4,
    )
    predicted[12:] = np.nan
    test = np.array([[[*range(12), *[-1] * padding]]], np.int32)
    sums, counts = LOSSES[name].sum_by_split(y[None], test, predicted[None, None])
    assert sums[0, 0, -1] / counts[0, 0] == pytest.approx(METRICS[name](y, predicted[:12, -1]))


@pytest.mark.parametrize("name", LOSSES)
def test_sum_by_split_propagates_nan(name):
    predicted = np.array([0.2, np.nan]).reshape(1, 1, 2, 1)
    assert np.isnan(
        LOSSES[name].sum_by_split(np.array([[0.0, 1.0]]), np.array([[[0, 1]]], np.int32), predicted)[0]
    )


@pytest.mark.parametrize(
    ("learner", "model"), [(sk.NearestNeighbors(4), KNeighborsClassifier(4)), [GaussianNB()] * 2]
)
def test_multiclass_losses_match_sklearn_on_text_labels(learner, model):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(45, 2)), rng.choice(["owl", "cat", "dog"], 45)
    labels, probabilities = (
        cross_val_predict(model, X, y, cv=KFold(4), method=m) for m in ("predict", "predict_proba")
    )
    expected = {
        None: np.mean(labels != y),
        "log": metrics.log_loss(y, probabilities),
        "brier": ((probabilities - (y[:, None] == np.unique(y))) ** 2).sum(1).mean(),
        lambda y, predicted: 5 * ((y == "owl") & (predicted != "owl")): np.mean(
            5 * ((y == "owl") & (labels != "owl"))
        ),
    }
    for loss, value in expected.items():
        assert sk.estimate(
            X, y, learner, sk.KFold(4, shuffle=False), loss=loss
        ).estimate.item() == pytest.approx(value)


@pytest.mark.parametrize("name", ["zero_one", "log", "brier"])
@pytest.mark.parametrize("labels", [[0, 1], [1, 2], [-1, 1], ["no", "yes"], [1, 2, 3]])
def test_loss_call_accepts_model_predictions(labels, name):
    def compute_resubstitution_error(X, y, learner, loss):
        model = sk.fit(X, y, learner, loss=loss)
        return loss(y, model.predict(X) if name == "zero_one" else model.predict_proba(X)).mean()

    X, y = np.random.default_rng(0).normal(size=(18, 2)), np.resize(labels, 18)
    actual, expected = sk.estimate(
        X, y, GaussianNB(), [compute_resubstitution_error, sk.TrainingError()], loss=name
    ).estimate
    assert actual.item() == pytest.approx(expected.item())


def test_custom_loss_with_built_in_name_has_no_closed_form():
    halved = sk.Loss("squared", lambda y, p: (y - p) ** 2 / 2)
    cube = sk.simulate(sk.LinearGaussian([1]), sk.Ridge(1), sk.TestSet(50), n=20, reps=200, loss=halved)
    assert_close(cube.bias, 0, cube.bias_mcse)


def test_auc_ranks_saturated_probabilities_by_log_odds():
    distribution = sk.LogisticGaussian([2, 2] + [0] * 18)
    cube = sk.simulate(distribution, sk.Logistic(), sk.TestSet(300), n=50, reps=300, loss="auc")
    assert_close(cube.bias, 0, cube.bias_mcse)


@pytest.mark.parametrize("loss", ["auc", "zero_one"])
@pytest.mark.parametrize("estimator", [sk.KFold(6, shuffle=False), sk.LeaveOneOut()], ids=repr)
@pytest.mark.parametrize("learner", [sk.LeastSquares(), sk.Ridge(0), sk.Lasso(0), sk.Polynomial(1)], ids=repr)
def test_rank_losses_preserve_ties_under_rounding(learner, estimator, loss):
    """On one 0/1 column, least squares predicts the group means, which GroupMeans computes directly."""

    class GroupMeans(sk.Learner):
        def fit(self, batch, splits, request):
            x, y, held_out = batch.X[0, :, 0], batch.y[0], np.zeros((*splits.test.shape, 1))
            for s in range(len(splits)):
                test, train = splits.rows_of(0, s, batch.n)
                held_out[0, s, : len(test), 0] = [y[train][x[train] == x[row]].mean() for row in test]
            return sk.Fits(held_out)

    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, y = rng.permutation(np.arange(30) % 2)[:, None], rng.integers(0, 2, 30) > 0
        actual, expected = (
            sk.estimate(X, y, model, estimator, loss=loss) for model in (learner, GroupMeans())
        )
        assert actual.estimate.item() == pytest.approx(expected.estimate.item(), abs=1e-12)
