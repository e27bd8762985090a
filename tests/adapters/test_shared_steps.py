"""The candidates of a path share the pipeline steps that they have in common."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.random_projection import GaussianRandomProjection
from sklearn.svm import SVR

import simkit as sk

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(30, 3)), columns=list("abc"))
Y = X.a + RNG.normal(size=30)
FOLDS = sk.KFold(3, shuffle=False)


def test_common_steps_are_fitted_once_for_each_split():
    calls = []

    class InPlaceShift(TransformerMixin, BaseEstimator):
        def __init__(self, shift=1):
            self.shift = shift

        def fit(self, X, y):
            calls.append(self.shift)
            return self

        def transform(self, X):
            X += self.shift
            return X

    model = make_pipeline(InPlaceShift(), GaussianRandomProjection(2), InPlaceShift(), SVR(kernel="poly"))
    path = sk.Path(model, **{"inplaceshift-2__shift": [2, 3]})
    actual = sk.estimate(X, Y, path, FOLDS).estimate.values[0]
    assert calls == [1, 2, 3] * 3
    models = [clone(model).set_params(**parameters) for parameters in path.candidates.parameters]
    assert actual.tolist() == [sk.estimate(X, Y, model, FOLDS).estimate.item() for model in models]


@pytest.mark.parametrize(
    "step", [MaxAbsScaler(), make_column_transformer((StandardScaler(), ["c", "a"])), "passthrough"]
)
def test_pipeline_on_frame_matches_scikit_learn(step):
    model = make_pipeline(step, SVR())
    expected = np.mean((cross_val_predict(model, X, Y, cv=3) - Y) ** 2)
    assert sk.estimate(X, Y, model, FOLDS).estimate.item() == pytest.approx(expected)
