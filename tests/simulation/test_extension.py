"""A stored run gains learners, path values and distributions, and then equals a fresh run."""

import os
import shutil
from collections import Counter

import numpy as np
import pytest
import xarray as xr
from golden import cases
from sklearn import linear_model
from sklearn.tree import DecisionTreeRegressor

import simkit as sk
from simkit.cube.storage import netcdf
from simkit.exceptions import ExperimentMismatchError, IncompleteRunWarning, StorageError

pytestmark = pytest.mark.filterwarnings("ignore:.*replicates failed")

LINEAR_MODEL = sk.LinearGaussian([1, 0.5, 0])
ESTIMATORS = [sk.KFold(3), sk.WaldInterval(sk.KFold(3))]
FIT_COUNTS = Counter()
MAX_FIT_COUNT = np.inf


class MeanModel:
    """Predicts the scaled mean. It counts its fits, and can raise on some datasets or interrupt the run."""

    def __init__(self, scale, max_target=np.inf):
        self.scale, self.max_target = scale, max_target

    def __repr__(self):
        return f"MeanModel({self.scale})"

    def fit(self, X, y):
        if FIT_COUNTS.total() >= MAX_FIT_COUNT:
            raise KeyboardInterrupt
        FIT_COUNTS[self.scale] += 1
        if y.max() > self.max_target:
            raise ValueError("an outlier")
        self.mean_ = self.scale * y.mean()
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


class WorstTrainingError(sk.Estimator):
    """Differs from the training error only on rare datasets, where it looks at all candidates."""

    def estimate(self, problem):
        value = sk.TrainingError().estimate(problem).value
        return sk.Estimate(np.where(problem.batch.y[:, :1] > 2, value.max(1, keepdims=True), value))


def draw_uniform(rng, n):
    return rng.random((n, 3)), rng.random(n)


def make_grid(**values):
    return sk.grid(lambda rho, noise: sk.LinearGaussian([1, 1, 0], noise, rho), **values)


def run_simulation(out=None, **options):
    defaults = {"distribution": LINEAR_MODEL, "learner": sk.Ridge(1), "estimators": ESTIMATORS}
    return sk.simulate(**defaults | {"n": 15, "reps": 30, "test_size": 20, "n_jobs": 1, "out": out} | options)


def assert_same_cube(actual, expected):
    xr.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-11)
    assert actual.attrs == expected.attrs


@pytest.fixture
def out(tmp_path):
    return tmp_path / "cube.nc"


@pytest.fixture(params=["memory", "disk"])
def buffer_kind(request, monkeypatch):
    if request.param == "disk":
        monkeypatch.setattr(netcdf, "MAX_IN_MEMORY_BYTES", 0)


TREE = DecisionTreeRegressor(splitter="random")
EXTENSIONS = {
    "dict entry": (
        "learner",
        {"ols": sk.LeastSquares()},
        {"knn": sk.NearestNeighbors([1, 3]), "ols": sk.LeastSquares(), "ridge": sk.Ridge([2.5])},
    ),
    "list entry": ("learner", [sk.Ridge(1)], [sk.Ridge(1), sk.Lasso(0.1)]),
    "path value": ("learner", sk.Lasso([0.3, 0.1]), sk.Lasso([1, 0.1, 0.2, 0.3])),
    "two paths": ("learner", sk.Screen([1], sk.Ridge([1, 9])), sk.Screen([1, 2], sk.Ridge([1, 3, 9]))),
    "general path": ("learner", sk.Path(TREE, max_depth=[2]), sk.Path(TREE, max_depth=[1, 2, None])),
    "compiled path": (
        "learner",
        {"ridge": sk.Path(linear_model.Ridge(), alpha=[1, 2])},
        {"ridge": sk.Path(linear_model.Ridge(), alpha=[0.5, 1, 2]), "ols": linear_model.LinearRegression()},
    ),
    "distribution": ("distribution", {"b": LINEAR_MODEL}, {"a": draw_uniform, "b": LINEAR_MODEL}),
    "grid value": (
        "distribution",
        make_grid(rho=[0], noise=[1, 2]),
        make_grid(rho=[0, 0.5], noise=[1, 1.5, 2]),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXTENSIONS)
def test_extended_run_equals_fresh_run(out, name):
    argument, stored, extended = EXTENSIONS[name]
    original = run_simulation(out, **{argument: stored}, reps=4)
    options = {argument: extended, "reps": 6, "estimators": [*ESTIMATORS, sk.TrainingError()]}
    expected = run_simulation(**options)
    assert_same_cube(run_simulation(out, **options), expected)
    assert_same_cube(run_simulation(out, **{argument: stored}, reps=4), original)
    assert_same_cube(sk.load(out), expected)
    assert os.listdir(out.parent) == ["cube.nc"]


@pytest.mark.slow
def test_extension_fits_only_new_learners_and_distributions(out):
    def estimate_training_error(X, y, learner):
        return np.mean((learner.fit(X, y).predict(X) - y) ** 2)

    def count_fits(scales, rhos):
        FIT_COUNTS.clear()
        learners, distributions = {scale: MeanModel(scale) for scale in scales}, make_grid(rho=rhos, noise=1)
        run_simulation(
            out, learner=learners, distribution=distributions, estimators=estimate_training_error, reps=200
        )
        return FIT_COUNTS.copy()

    full_count = count_fits([1], [0])[1]
    counts = count_fits([1, 2], [0])
    assert counts[1] < 0.1 * full_count and 0.9 * full_count < counts[2] < 1.1 * full_count
    assert all(0.9 * full_count < count < 1.1 * full_count for count in count_fits([1, 2], [0.5, 0]).values())


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [sk.Cp(), WorstTrainingError()], ids=["Cp", "user's"])
@pytest.mark.parametrize("added_size", [1, 3])
def test_estimator_that_depends_on_all_candidates_is_recomputed(out, estimator, added_size):
    options = {"estimators": {"mine": estimator, "cv": sk.KFold(3)}, "reps": 200}
    learners = {size: sk.LeastSquares(range(size)) for size in (2, added_size)}
    run_simulation(out, learner={2: learners[2]}, **options)
    assert_same_cube(
        run_simulation(out, learner=learners, **options), run_simulation(learner=learners, **options)
    )


@pytest.mark.slow
def test_exception_in_one_learner_fails_the_replicate_for_all(out, buffer_kind):
    learners = {"fragile": MeanModel(1, max_target=3.5), "ridge": sk.Ridge(1)}
    expected = run_simulation(learner=learners)
    assert 0 < expected.failed.min() < 30
    for label in learners:
        run_simulation(out, learner={label: learners[label]}, overwrite=True)
        xr.testing.assert_allclose(run_simulation(out, learner=learners), expected)


@pytest.mark.slow
@pytest.mark.parametrize("is_first_run_finished", [True, False])
def test_interrupted_extension_resumes(out, buffer_kind, monkeypatch, is_first_run_finished):
    def interrupt_run(fit_count, **options):
        FIT_COUNTS.clear()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setitem(globals(), "MAX_FIT_COUNT", fit_count)
            run_simulation(out, **options)

    first = {"learner": {"b": MeanModel(1)}, "distribution": {"y": LINEAR_MODEL}, "reps": 60}
    second = {
        "learner": {"a": MeanModel(2), "b": MeanModel(1)},
        "distribution": {"x": sk.LinearGaussian([2]), "y": LINEAR_MODEL},
        "reps": 60,
    }
    original = run_simulation(out, **first) if is_first_run_finished else interrupt_run(150, **first)
    interrupt_run(500, **second)
    if is_first_run_finished:
        with pytest.warns(IncompleteRunWarning, match="last finished run"):
            assert_same_cube(sk.load(out), original)
    FIT_COUNTS.clear()
    expected = run_simulation(**second)
    fresh_count = FIT_COUNTS.total()
    assert_same_cube(run_simulation(out, **second), expected)
    assert FIT_COUNTS.total() - fresh_count < 0.9 * fresh_count
    assert_same_cube(sk.load(out), expected)


@pytest.mark.slow
def test_extension_refuses_changed_or_omitted_components(out):
    learners = {"a": sk.Ridge([1, 2]), "b": sk.Lasso(0.1)}
    run_simulation(out, learner=learners, distribution=make_grid(rho=[0, 0.5], noise=1))
    before = out.read_bytes()
    for changes, rhos, error, message in [
        ({"b": sk.Lasso(0.2), "c": sk.Ridge(3)}, [0, 0.5], ExperimentMismatchError, "its learner"),
        ({"a": sk.Ridge([1, 3])}, [0, 0.5], ExperimentMismatchError, "its learner"),
        ({}, [0, 0.6], ExperimentMismatchError, "its distribution"),
        ({"c": sk.Ridge(3)}, [0], StorageError, "Ask also for rho=0.5"),
        ({"a": sk.Ridge([1])}, [0, 0.5, 0.7], StorageError, "Ask also for alpha=2, learner=a"),
    ]:
        with pytest.raises(error, match=message):
            run_simulation(out, learner=learners | changes, distribution=make_grid(rho=rhos, noise=1))
    assert out.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "argument", "extend"),
    [
        ("grid", "distribution", lambda _: sk.grid(sk.Legendre, degree=[2, 3, 5], noise=[0.1, 0.5])),
        ("grid", "learner", lambda _: sk.Polynomial([1, 2, 3, 4])),
        ("regression-distributions", "distribution", lambda stored: {"new": LINEAR_MODEL} | stored),
        ("external-learners", "learner", lambda stored: {"new": sk.Ridge([1, 2])} | stored),
        ("loss-log", "learner", lambda stored: stored | {"logistic": sk.Logistic([10, 3, 1])}),
    ],
)
def test_released_cube_extends_to_equal_a_fresh_run(out, name, argument, extend):
    shutil.copyfile(cases.DATA_DIRECTORY / f"cubes/{name}.nc", out)
    arguments = cases.define_cube_cases()[name]
    arguments[argument] = extend(arguments[argument])
    xr.testing.assert_allclose(sk.simulate(**arguments, out=out), sk.simulate(**arguments), rtol=1e-7)
