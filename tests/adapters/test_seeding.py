"""The seed determines every source of randomness in a user's model, splitter or function."""

import random

import numpy as np
import pytest
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder
from sklearn.tree import ExtraTreeClassifier

import simkit as sk
from simkit.adapters import base

RNG = np.random.default_rng(0)
X, Y = RNG.integers(6, size=(60, 4)), np.arange(60) % 2
FOLDS = sk.KFold(3, shuffle=False)


def add_noise(X, seed=None):
    return X + np.random.default_rng(seed).normal(size=X.shape)


class GlobalNoiseModel:
    def fit(self, X, y):
        self.offset = np.random.rand() + random.random()  # noqa: NPY002
        return self

    def predict(self, X):
        return self.offset + np.random.rand(len(X))  # noqa: NPY002


class GlobalNoiseSplitter:
    def split(self, X, y=None, groups=None):
        yield np.split(np.random.permutation(len(X)), 2)  # noqa: NPY002


def estimate_error(model, estimator=FOLDS, *, seed, loss="log"):
    return sk.estimate(X, Y, model, estimator, loss=loss, seed=seed).estimate.item()


def make_search(grid):
    pipeline = Pipeline([("select", SelectKBest(k=2)), ("model", LogisticRegression())])
    return GridSearchCV(pipeline, grid, cv=2)


MODELS = {
    "target encoder": make_pipeline(TargetEncoder(), LogisticRegression()),
    "function default": make_pipeline(FunctionTransformer(add_noise), LogisticRegression()),
    "function in grid": make_search({"select__score_func": [mutual_info_classif], "select__k": [1]}),
    "estimator in grid": make_search([{"model": [ExtraTreeClassifier(max_depth=2)]}]),
    "splitter in grid": make_search(
        {"select": [TargetEncoder()], "select__cv": [KFold(3, shuffle=True)]},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_seed_reaches_nested_randomness_without_global_state(name, monkeypatch):
    """A model with n_jobs > 1 runs in processes whose global generators are not seeded."""
    monkeypatch.setattr(base, "seed_global_generators", lambda key: None)
    errors = []
    for seed in (1, 1, 2):
        np.random.rand()  # noqa: NPY002
        errors.append(estimate_error(MODELS[name], seed=seed))
    assert errors[0] == errors[1] != errors[2]


@pytest.mark.parametrize(
    ("model", "estimator"),
    [
        (GlobalNoiseModel(), FOLDS),
        (GlobalNoiseModel(), sk.TrainingError()),
        (sk.Ridge(1), GlobalNoiseSplitter()),
        (sk.Ridge(1), lambda X, y: np.random.rand()),  # noqa: NPY002
    ],
    ids=["model", "fit to all rows", "splitter", "function"],
)
def test_global_generators_are_seeded_and_restored(model, estimator):
    errors = []
    for seed in (1, 1, 2):
        random.random(), np.random.rand()  # noqa: NPY002
        states = random.getstate(), repr(np.random.get_state())  # noqa: NPY002
        errors.append(estimate_error(model, estimator, seed=seed, loss="squared"))
        assert states == (random.getstate(), repr(np.random.get_state()))  # noqa: NPY002
    assert errors[0] == errors[1] != errors[2]


def test_true_risk_does_not_depend_on_other_estimators():
    arguments = {"distribution": sk.LinearGaussian([1]), "learner": GlobalNoiseModel(), "n": 12, "reps": 3}
    first, second = (sk.simulate(estimators=e, n_jobs=1, **arguments) for e in (FOLDS, sk.TrainingError()))
    np.testing.assert_array_equal(first.true_risk, second.true_risk)
