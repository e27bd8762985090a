"""Invalid arguments raise before any fit, with a message that names the value and the requirement."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import simkit as sk

X, Y = np.arange(16.0).reshape(8, 2), np.arange(8.0) ** 2
X_WITH_NAN = np.where(X == 7, np.nan, X)


class NeverFitted:
    def fit(self, X, y):
        raise AssertionError("fit or predict was called before validation")

    predict = predict_proba = fit


def run_simulate(learner=None, estimator=None, **options):
    options = {"n": 8, "reps": 10**6} | options
    return sk.simulate(sk.LinearGaussian([1, 1]), learner or sk.Ridge(1), estimator or sk.KFold(2), **options)


def simulate_distribution(distribution):
    return sk.simulate(distribution, sk.Ridge(1), sk.KFold(2), n=8, reps=10**6)


def run_estimate(X=X, y=Y, learner=None, estimator=None, **options):
    return sk.estimate(X, y, learner or sk.Ridge(1), estimator or sk.KFold(2), **options)


INVALID_CALLS = {
    "KFold(k=10) needs at least 10 rows, got n=8": lambda: run_simulate(estimator=sk.KFold(10), n=[50, 8]),
    "needs at least 3 groups, got 2": lambda: run_estimate(estimator=sk.KFold(3), groups=[0, 1] * 4),
    "holds out 8 of n=8 rows, which leaves no training rows": lambda: run_simulate(
        estimator=sk.Holdout(0.95)
    ),
    "Holdout(size=1.0) holds out 8": lambda: run_simulate(estimator=sk.Holdout(1.0)),
    "Holdout's size must be an integer": lambda: sk.Holdout(2.5),
    "KFold's k must be an integer, at least 2; got 1": lambda: sk.KFold(1),
    "Unknown loss 'sqared'. Did you mean 'squared'?": lambda: run_simulate(loss="sqared"),
    "The log loss needs class labels": lambda: run_simulate(loss="log"),
    "is a classifier": lambda: run_simulate(sk.Logistic()),
    "trains on 4 of the 8 rows": lambda: run_simulate(sk.NearestNeighbors(5)),
    "KFold(k=5) needs at least 5 rows, got n=4": lambda: run_simulate(
        sk.Tuned(sk.Ridge([1, 2]), sk.KFold(5))
    ),
    "rule='1se' needs a standard error": lambda: run_simulate(
        sk.Tuned(sk.Ridge([1, 2]), sk.Holdout(), "1se")
    ),
    "Use KFold or LeaveOneOut": lambda: run_simulate(LinearRegression(), sk.AIC()),
    "reps must be an integer, at least 1; got 0": lambda: run_simulate(reps=0),
    "seed must be an integer": lambda: run_simulate(seed=-1),
    "Give n": lambda: run_simulate(n=None),
    "Two estimators have the label 'GCV()'": lambda: run_simulate(estimator=[sk.GCV(), sk.GCV()]),
    "Pass KFold()": lambda: run_simulate(estimator=sk.KFold),
    "must take (X, y)": lambda: run_simulate(estimator=lambda data: 0),
    "cannot split these 8 rows": lambda: run_simulate(estimator=KFold(9)),
    "'fit_intercept' parameter": lambda: run_simulate(LinearRegression(fit_intercept="yes")),
    "Did you mean 'fit_intercept'?": lambda: sk.Path(LinearRegression(), fit_intercep=[True]),
    "LinearGaussian's rho must be a finite number, above -1 and below 1; got 1": lambda: sk.LinearGaussian(
        [1], rho=1
    ),
    "FixedDesign's X must be finite, but holds NaN at [3, 1]": lambda: sk.FixedDesign(X_WITH_NAN, [1, 1]),
    "n can be at most 7": lambda: sk.simulate(sk.Population(X, Y), sk.Ridge(1), sk.GCV(), n=8, reps=5),
    "X holds NaN in row 3, column 1": lambda: run_estimate(X_WITH_NAN),
    "NaN in row 3, column 'b'": lambda: run_estimate(
        pd.DataFrame(X_WITH_NAN, columns=["a", "b"]), learner=LinearRegression()
    ),
    "column 'city' of X holds": lambda: run_estimate(pd.DataFrame({"city": list("abcdabcd")})),
    "y is missing (NaN) in row 1": lambda: run_estimate(y=["a", np.nan, *"ababab"]),
    "one value for each of the 8 rows": lambda: run_estimate(y=Y[1:]),
    "in another order": lambda: run_estimate(
        pd.DataFrame(X).iloc[::-1], pd.Series(Y).iloc[[1, 0, *range(2, 8)]]
    ),
    "order is not certain": lambda: run_estimate(time=["01/02/2024"] * 8),
    "Class 'owl' has only one member": lambda: run_estimate(
        y=["cat", "dog"] * 3 + ["cat", "owl"], learner=NeverFitted()
    ),
    "only the class 1": lambda: run_estimate(y=[1] * 8, learner=NeverFitted()),
    "needs class labels, but y holds 0.5": lambda: run_estimate(y=Y / 2, learner=LogisticRegression()),
    "must take (rng, n): too many": lambda: simulate_distribution(lambda n: (X, Y)),
    "must take (rng, n): it takes (n, rng)": lambda: simulate_distribution(lambda n, rng: (X, Y)),
    "X must be a table of rows and columns; got shape ()": lambda: simulate_distribution(
        lambda rng, n: (1, 2)
    ),
    "y must be finite, but holds nan": lambda: simulate_distribution(
        sk.Curve(lambda x: np.where(x < 2, np.nan, x))
    ),
    "must take (y, prediction): too many": lambda: run_simulate(loss=lambda residual: residual),
    "it takes (prediction, y)": lambda: run_simulate(loss=lambda prediction, y: y > prediction),
    "it takes (y, X)": lambda: run_simulate(estimator=lambda y, X: 0),
    "must return one number; got {'mse': 1}": lambda: run_estimate(estimator=lambda X, y: {"mse": 1}),
    "from rho: missing a required argument: 'beta'": lambda: sk.grid(sk.LinearGaussian, rho=[0, 0.5]),
    "is not a callable": lambda: sk.grid(sk.PureNoise(1), p=[1, 2]),
    "grid sweeps each list, so beta": lambda: sk.grid(sk.LinearGaussian, beta=[1, 1], rho=[0, 0.5]),
    "cannot sweep 'coverage'": lambda: simulate_distribution(
        sk.grid(lambda coverage: sk.PureNoise(1), coverage=[1])
    ),
    "argument: 'df'": lambda: sk.Regression(stats.t, 2, np.sum),
    "draws several": lambda: sk.Regression(stats.multivariate_normal([0, 0]), 2, np.sum),
    "such as SVC(); got LinearRegression.": lambda: sk.Path(LinearRegression, tol=[1, 2]),
    "take a path directly": lambda: sk.Path(sk.Ridge(1), alpha=[1, 2]),
    "Pass Poisson()": lambda: sk.Statsmodels(sm.GLM, family=sm.families.Poisson),
    "Fit it with sk.fit(X, y, learner)": lambda: run_simulate(
        estimator=lambda X, y, learner: learner.fit(X, y)
    ),
    "Lasso(alpha=1.0) is a simkit learner": lambda: cross_val_score(sk.Lasso(1), X, Y, scoring="r2"),
    "cannot hold the simkit learner Ridge": lambda: run_simulate(make_pipeline(None, sk.Ridge(1))),
    "Statsmodels's columns must be a list": lambda: sk.Statsmodels(sm.OLS, columns="age"),
    "position in Statsmodels's columns must be an integer": lambda: sk.Statsmodels(sm.OLS, columns=[0.5]),
    "holds integers too large": lambda: run_estimate(pd.DataFrame({"ns": np.arange(8) + 2**60})),
    "X holds NaN in row 2, column 1": lambda: run_estimate(np.ma.masked_equal(X.astype(int), 5)),
    "y is missing (NaN) in row 3": lambda: run_estimate(y=np.ma.masked_equal(Y, 9)),
    "as table['site'] does": lambda: run_estimate(groups="site"),
    "For one row, pass X[[0]]": lambda: sk.fit(X, Y, sk.Ridge(1)).predict(X[0]),
    "selection needs a cube": lambda: sk.selection(None),
    "only a simulation has": lambda: run_estimate(estimator=sk.TestSet(5)),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_call_raises_setting_error(message):
    with pytest.raises(sk.SettingError, match=re.escape(message)):
        INVALID_CALLS[message]()
