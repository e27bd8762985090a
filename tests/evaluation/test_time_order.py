import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import LassoCV, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

import simkit as sk
from simkit.core.component import component

RNG = np.random.default_rng(0)
X, Y, TIME = RNG.normal(size=(60, 3)), RNG.normal(size=60), RNG.permutation(60) // 2
PATH = sk.Ridge([1, 10])


@pytest.mark.parametrize(
    "estimator",
    [
        sk.KFold(5),
        sk.KFold(5, shuffle=False),
        sk.LeaveOneOut(),
        sk.Holdout(),
        sk.Bootstrap(),
        sk.Bootstrap("optimism"),
        sk.WaldInterval(sk.KFold(5)),
        sk.CorrectedT(),
        sk.ConservativeZ(),
        sk.BatesInterval(),
        sk.BiasCorrected(sk.KFold(5)),
        sk.Contaminated(sk.KFold(5)),
        ms.KFold(5),
        ms.ShuffleSplit(3),
        lambda X, y: 1.0,
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimate_refuses_estimator_that_ignores_time(estimator):
    with pytest.raises(sk.SettingError, match="ignores time"):
        sk.estimate(X, Y, sk.Tuned(PATH, sk.GCV()), estimator, time=TIME)


@pytest.mark.parametrize(
    "learner",
    [
        sk.Tuned(PATH, sk.KFold(3)),
        sk.Screen(2, sk.Tuned(PATH, sk.LeaveOneOut())),
        {"plain": sk.Ridge(1), "tuned": sk.Tuned(PATH, sk.Bootstrap())},
        RidgeCV(),
        make_pipeline(StandardScaler(), LassoCV()),
        ms.GridSearchCV(Ridge(), {"alpha": [1, 10]}, cv=3),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_inner_splits_that_ignore_time_are_refused(learner):
    with pytest.raises(sk.SettingError, match="ignores time"):
        sk.estimate(X, Y, learner, sk.ForwardChaining(2), time=TIME)
    with pytest.raises(sk.SettingError, match="ignores time"):
        sk.fit(X, Y, learner, time=TIME)


def test_later_split_that_ignores_time_is_refused():
    @component
    class LastThenFirst(sk.Resampling):
        def splits(self, batch):
            for is_test in (batch.time > 20, batch.time < 5):
                yield sk.Splits.from_masks(~is_test[:, None], is_test[:, None])

    with pytest.raises(sk.SettingError, match="ignores time"):
        sk.estimate(X, Y, sk.Ridge(1), LastThenFirst(), time=TIME)


def test_splits_that_preserve_time_order_are_accepted():
    search = ms.GridSearchCV(Ridge(), {"alpha": [1, 10]}, cv=ms.TimeSeriesSplit(2), scoring="r2")
    learners = {"tuned": sk.Tuned(PATH, sk.ForwardChaining(2)), "search": search}
    estimators = [sk.ForwardChaining(1), ms.TimeSeriesSplit(2), ms.PredefinedSplit((TIME >= 15) - 1)]
    estimates = sk.estimate(X, Y, learners, estimators, time=TIME).estimate.values
    assert np.isfinite(estimates).all()
    np.testing.assert_allclose(estimates[0], estimates[2])


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(TargetEncoder(cv=ms.KFold(3)), Ridge()),
        StackingRegressor([("a", Ridge())], Ridge(), cv=3),
    ],
    ids=["target encoder", "stacking"],
)
def test_cross_fitting_inside_training_set_is_accepted(model):
    features, is_past = X.round(), TIME < 15
    result = sk.estimate(features, Y, model, ms.PredefinedSplit(-1 * is_past), time=TIME)
    predictions = model.fit(features[is_past], Y[is_past]).predict(features[~is_past])
    assert result.estimate.item() == pytest.approx(np.mean((Y[~is_past] - predictions) ** 2))


def test_function_estimator_receives_time():
    result = sk.estimate(X, Y, sk.Ridge(1), lambda X, y, time: y[time == time.max()].mean(), time=TIME)
    assert result.estimate.item() == pytest.approx(Y[TIME == 29].mean())


def test_simulate_measures_splits_that_ignore_time():
    learner = sk.Tuned(PATH, sk.KFold(3))
    cube = sk.simulate(sk.Autoregressive(), learner, sk.KFold(5), n=50, reps=100, n_jobs=1)
    assert cube.bias.item() < -3 * cube.bias_mcse.item()
