import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from support.interval_cases import make_data

import simkit as sk

X, Y, _ = make_data(False)


def test_function_bounds_reach_the_cube():
    def estimate_variance(X, y):
        scatter = ((y - y.mean()) ** 2).sum()
        return sk.Estimate(y.var(ddof=1), *scatter / stats.chi2.ppf([0.9, 0.1], len(y) - 1))

    cube = sk.simulate(sk.LinearGaussian([0]), sk.Polynomial(0), estimate_variance, n=400, reps=400, n_jobs=1)
    assert cube.coverage.item() == pytest.approx(0.8, abs=4 * 0.4 / 400**0.5)


def test_missing_bound_is_infinite():
    result = sk.estimate(X, Y, sk.Ridge([1, 2]), lambda X, y: sk.Estimate([1, 2], upper=3))
    np.testing.assert_array_equal(
        [result.estimate[0], result.lower[0], result.upper[0]], [[1, 2], [-np.inf] * 2, [3, 3]]
    )


def test_function_receives_each_learner_of_dict():
    draws = []

    def cross_validate(X, y, learner, rng):
        draws.append(rng.random())
        if learner == sk.Lasso([1, 2]):
            return [1, 2]
        return -cross_val_score(learner, X, y, cv=2, scoring="neg_mean_squared_error").mean()

    learners = {"weak": Ridge(0.1), "path": sk.Lasso([1, 2]), "strong": Ridge(50)}
    actual, expected = sk.estimate(
        X, Y, learners, [cross_validate, sk.KFold(2, shuffle=False)]
    ).estimate.values
    np.testing.assert_allclose(actual, [expected[0], 1, 2, expected[3]])
    assert len(draws) == 3 and len(set(draws)) == 1


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (sk.Estimate(1, 3, 2), "lower=3, which exceeds"),
        (sk.Estimate(1, [0, 0]), "one number"),
        ((1, 0, 2), "Estimate"),
    ],
)
def test_invalid_estimate_is_refused(result, message):
    with pytest.raises(sk.exceptions.UserCodeError, match=message):
        sk.estimate(X, Y, sk.Ridge(1), lambda X, y: result)
