"""User-defined tables, models and functions as components."""

import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.svm import SVC
from support.monte_carlo import assert_close

import simkit as sk
from simkit.adapters.sklearn.default_pipeline import make_default_pipeline
from simkit.core.input_validation import encode_features

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": np.where(RNG.random(40) < 0.2, np.nan, RNG.normal(size=40)),
        "rooms": RNG.integers(5, size=40),
        "city": RNG.choice(["Oslo", "Lima", None], 40),
        "kind": pd.Categorical(RNG.choice(["flat", "house"], 40)),
        "sold": pd.date_range("2024-01-01", periods=40),
        "garden": RNG.random(40) < 0.5,
        "serial": 2**60 + np.arange(40),
    }
)
LABELS, FOLDS = RNG.choice(["no", "yes"], 40), sk.KFold(4, shuffle=False)


def test_schema_round_trips_mixed_dtypes():
    X, schema = encode_features(TABLE)
    pd.testing.assert_frame_equal(schema.decode(X), TABLE)


def test_pipeline_accepts_text_and_missing_values():
    model = make_default_pipeline(LogisticRegression(), TABLE, scale=True)
    expected = 1 - cross_val_score(model, TABLE, LABELS, cv=KFold(4)).mean()
    assert sk.estimate(TABLE, LABELS, model, FOLDS).estimate.item() == pytest.approx(expected)
    X_new = TABLE.assign(city="Pune").iloc[:5]
    fitted = pickle.loads(pickle.dumps(sk.fit(TABLE, LABELS, model)))
    assert fitted.predict_proba(X_new.iloc[:, ::-1]) == pytest.approx(
        model.fit(TABLE, LABELS).predict_proba(X_new)
    )


def test_auc_uses_decision_function():
    X, y = TABLE[["rooms", "garden"]], np.tile([0, 1], 20)
    expected = 1 - cross_val_score(SVC(), X, y, cv=KFold(4), scoring="roc_auc").mean()
    assert sk.estimate(X, y, SVC(), FOLDS, loss="auc").estimate.item() == pytest.approx(expected)


def test_random_state_is_seeded_from_replicate():
    X, y, model = RNG.normal(size=(20, 3)), RNG.normal(size=20), ExtraTreesRegressor(2)
    first, repeated, other = (
        sk.estimate(X, y, model, FOLDS, seed=seed).estimate.item() for seed in (1, 1, 2)
    )
    assert first == repeated != other
    assert model.random_state is None and not hasattr(model, "estimators_")


def test_simulate_accepts_object_with_fit_and_predict():
    class MeanRegressor:
        def fit(self, X, y):
            self.mean_ = y.mean()

        def predict(self, X):
            return np.full(len(X), self.mean_)

    cube = sk.simulate(
        sk.Curve(np.exp, 0.1), {"custom": MeanRegressor(), "built in": sk.Polynomial(0)}, FOLDS, n=12, reps=5
    )
    assert cube.estimate[0, 0].values == pytest.approx(cube.estimate[0, 1].values)
    assert cube.true_risk[0].values == pytest.approx(cube.true_risk[1].values)


@pytest.mark.slow
def test_simulate_accepts_functions_as_components():
    def draw_linear_data(rng, n):
        x = rng.normal(size=(n, 1))
        return x, x[:, 0] + rng.normal(size=n)

    def compute_resubstitution_error(X, y, learner, loss):
        return loss(y, sk.fit(X, y, learner).predict(X)).mean()

    estimators = [compute_resubstitution_error, sk.TrainingError()]
    cube = sk.simulate(
        draw_linear_data,
        LinearRegression(),
        estimators,
        n=15,
        reps=300,
        loss=lambda y, p: (y - p) ** 2,
        n_jobs=1,
    )
    assert cube.estimate.sel(estimator="compute_resubstitution_error").values == pytest.approx(
        cube.estimate[1].values
    )
    assert_close(cube.expected_risk, (1 + 1 / 15) * 13 / 12, cube.expected_risk_mcse)


def test_components_that_reference_simkit_are_picklable():
    class DelegatingLearner(sk.Learner):
        def fit(self, batch, splits, request):
            return sk.Ridge(1).fit(batch, splits, request)

    def compute_training_error(X, y, learner):
        return np.mean((y - sk.fit(X, y, learner).predict(X)) ** 2)

    learner, estimator = pickle.loads(cloudpickle.dumps((DelegatingLearner(), compute_training_error)))
    X, y = [1, 2, 3, 4], [1, 3, 2, 5]
    expected = sk.estimate(X, y, sk.Ridge(1), sk.TrainingError()).estimate
    np.testing.assert_allclose(sk.estimate(X, y, learner, estimator).estimate, expected)


def test_estimator_function_gets_own_data_copy_and_rng():
    def overwrite_inputs(X, y, rng):
        X[:], y[:] = 0, 0
        return rng.random()

    def simulate_estimates(estimators):
        return sk.simulate(sk.LinearGaussian([1]), sk.Ridge(1), estimators, n=9, reps=4).estimate.values

    estimates = simulate_estimates({"a": overwrite_inputs, "b": overwrite_inputs, "cv": FOLDS})
    assert len(np.unique(estimates)) == 12
    assert np.array_equal(estimates[1:], simulate_estimates({"b": overwrite_inputs, "cv": FOLDS}))


@pytest.mark.parametrize(
    ("learner", "y", "loss"),
    [
        (sk.LeastSquares(), [0, 1] * 3, "squared"),
        (sk.NearestNeighbors(1), [0, 1] * 3, "zero_one"),
        (sk.NearestNeighbors(1), [True, False] * 3, "zero_one"),
        (sk.NearestNeighbors(1), [1, 2] * 3, "zero_one"),
        (sk.NearestNeighbors(1), [1, 2, 3] * 2, "squared"),
        (sk.Logistic(1), [1, 2] * 3, "zero_one"),
    ],
)
def test_default_loss_depends_on_learner_then_target(learner, y, loss):
    assert sk.estimate(range(6), y, learner, sk.TrainingError()).attrs["loss"] == loss


def test_fit_copies_training_data():
    X, y = np.arange(6.0)[:, None], np.arange(6.0)
    model = sk.fit(X, y, sk.NearestNeighbors(1))
    X[:], y[:] = 0, 0
    assert model.predict([[4.1]]) == 4
    assert sk.fit([1, 2, 3], [3, 5, 7], sk.LeastSquares()).coef == pytest.approx([1, 2])
