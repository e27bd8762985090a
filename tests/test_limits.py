"""A size or count beyond its limit is refused at once, with an error that names it."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

import simkit as sk

HUGE = 10**12
LINEAR_MODEL = sk.LinearGaussian([1, 0])


def draw_dataset(rng, n):
    return rng.random((n, 1000)), rng.random(n)


def make_distribution(**values):
    return LINEAR_MODEL


def run_simulation(distribution=LINEAR_MODEL, learner=None, estimators=None, **options):
    options = {"n": 20, "reps": 2} | options
    return sk.simulate(distribution, learner or sk.Ridge(1), estimators or sk.KFold(2), **options)


CALLS = {
    "values in Ridge's alpha": lambda: sk.Ridge(range(HUGE)),
    "values in Lasso's alpha": lambda: sk.Lasso(itertools.count()),
    "values in Logistic's alpha": lambda: sk.Logistic(range(10**30)),
    "values in Screen's keep": lambda: sk.Screen(range(1, HUGE), sk.Ridge(1)),
    "values in Path's alpha": lambda: sk.Path(Ridge(), alpha=range(HUGE)),
    "values in LeastSquares's columns": lambda: sk.LeastSquares(range(HUGE)),
    "values in LinearGaussian's beta": lambda: sk.LinearGaussian(range(HUGE)),
    "values in Clustered's beta": lambda: sk.Clustered(np.broadcast_to(1.0, HUGE)),
    "values in grid's rho": lambda: sk.grid(make_distribution, rho=range(HUGE)),
    "values in n": lambda: run_simulation(n=range(10, HUGE)),
    "values in n must": lambda: sk.run_study("estimators", n=range(10, HUGE)),
    "distributions in a grid": lambda: sk.grid(make_distribution, a=range(10**4), b=range(10**4)),
    "cells": lambda: run_simulation(sk.grid(make_distribution, a=range(1000)), n=range(10, 1000)),
    "number of candidates": lambda: run_simulation(
        learner=sk.Screen(range(1, 10**4), sk.Ridge(range(10**4)))
    ),
    "PureNoise's p": lambda: sk.PureNoise(HUGE),
    "Regression's p": lambda: sk.Regression(stats.norm(), HUGE, np.sum),
    "Legendre's degree": lambda: sk.Legendre(HUGE, 1),
    "group_size": lambda: sk.Clustered([1], group_size=HUGE),
    "horizon": lambda: sk.Autoregressive([1], horizon=HUGE),
    "^n must": lambda: run_simulation(n=HUGE),
    "^n must be": lambda: sk.dataset(LINEAR_MODEL, n=HUGE, rep=0),
    "test_size": lambda: run_simulation(test_size=HUGE),
    "n_jobs": lambda: run_simulation(n_jobs=HUGE),
    "^reps must": lambda: sk.decompose(LINEAR_MODEL, sk.Ridge(1), n=20, reps=HUGE),
    "number of reps": lambda: run_simulation(reps=10**30, precision=0.1),
    "n=100,000,000 .* memory": lambda: run_simulation(sk.PureNoise(10**5), sk.Logistic(1), n=10**8),
    "n=90,000,000 .* memory": lambda: run_simulation(draw_dataset, n=9 * 10**7),
    "n=80,000,000 .* memory": lambda: sk.dataset(sk.PureNoise(10**5), n=8 * 10**7, rep=0),
    "test_size=100,000,000 .* memory": lambda: run_simulation(draw_dataset, test_size=10**8),
    "^p must": lambda: sk.run_study("estimators", p=HUGE),
    "FixedDesign's X": lambda: sk.FixedDesign(range(HUGE), [1]),
    "columns must": lambda: sk.plot.panels(HUGE),
    "rows in a range": lambda: sk.Population(range(HUGE), range(HUGE)),
    "reps .* at most 100,?000": lambda: sk.run_study("audit-power", reps=HUGE),
    "'a/b'": lambda: sk.grid(make_distribution, **{"a/b": [1, 2]}),
}


@pytest.mark.parametrize("message", CALLS)
def test_value_beyond_limit_is_refused(message):
    with pytest.raises(sk.SettingError, match=message):
        CALLS[message]()


@pytest.mark.parametrize("label", ["a\0b", "\ud800", 10**30, Fraction(1, 3)], ids=ascii)
def test_label_that_netcdf_cannot_store_is_refused_before_computing(tmp_path, label):
    with pytest.raises(sk.SettingError, match="Cannot store the labels of estimator"):
        run_simulation(estimators={label: lambda X, y: pytest.fail("computed")}, out=tmp_path / "cube.nc")
    assert not list(tmp_path.iterdir())
