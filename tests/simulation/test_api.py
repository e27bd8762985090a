"""Results of `simulate` are bit-identical on every back end and for every division of the work."""

import importlib
import os
import subprocess
import sys
import threading
import time

import joblib
import numpy as np
import pytest
import sklearn
import xarray as xr
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_info, threadpool_limits

import simkit as sk
from simkit.exceptions import SerialExecutionWarning
from simkit.execution import dispatcher, process_backend, scaling_policy, worker_pool
from simkit.simulation.experiment import Experiment

LINEAR_MODEL = sk.LinearGaussian([1.0, 0.0, 2.0])


@pytest.fixture
def immediate_workers(monkeypatch):
    """Treat every run as long, so that processes replace the main thread as soon as they are ready."""
    monkeypatch.setattr(worker_pool, "_LONG_RUN_SECONDS", 0.0)
    monkeypatch.setattr(scaling_policy, "_PROCESS_STARTUP_SECONDS", 0.0)


def make_worker_probe(tmp_path, compute=lambda X, y: y.var(), min_calls=2):
    """Build an estimator that is slow in the main process until workers have called it `min_calls` times."""
    main_pid, calls = os.getpid(), tmp_path / "calls"

    def estimator(X, y):
        if os.getpid() != main_pid:
            with open(calls, "a") as file:
                file.write("x")
        elif not calls.exists() or calls.stat().st_size < min_calls:
            time.sleep(0.04)
        return compute(X, y)

    return estimator


@pytest.mark.slow
@pytest.mark.parametrize(
    ("distribution", "learner"),
    [
        (LINEAR_MODEL, sk.Ridge([0.1, 1, 10])),
        (sk.Curve(np.sin, 0.3), sk.Polynomial(range(5))),
        (LINEAR_MODEL, sk.Tuned(sk.Ridge([0.1, 10]), by=sk.KFold(3))),
    ],
)
def test_simulate_on_threads_equals_one_job(distribution, learner, monkeypatch):
    monkeypatch.setattr(scaling_policy, "_MIN_PARALLEL_SECONDS", 0.0)
    cubes = [
        sk.simulate(
            distribution, learner, [sk.KFold(5), sk.TestSet(30)], n=[20, 33], reps=5000, n_jobs=n_jobs
        )
        for n_jobs in (1, 3)
    ]
    xr.testing.assert_identical(*cubes)


def test_simulate_result_is_independent_of_other_replicates_estimators_and_sizes():
    small = sk.simulate(LINEAR_MODEL, sk.LeastSquares(), sk.KFold(5), n=20, reps=37)
    large = sk.simulate(LINEAR_MODEL, sk.LeastSquares(), [sk.AIC(), sk.KFold(5)], n=[30, 20], reps=3000)
    subset = large.sel(n=20, estimator=small.estimator, rep=small.rep)
    xr.testing.assert_equal(subset[["estimate", "true_risk"]], small[["estimate", "true_risk"]])


@pytest.mark.slow
def test_simulate_on_processes_equals_one_job_for_lambdas_and_sklearn(tmp_path, immediate_workers):
    def get_working_memory(X, y):
        return sklearn.get_config()["working_memory"]

    @sklearn.config_context(working_memory=77)
    def run_simulation(probe, n_jobs):
        return sk.simulate(
            lambda rng, n: (X := rng.normal(size=(n, 2)), X[:, 0] + rng.normal(size=n)),
            DecisionTreeRegressor(max_features=1),
            [probe, lambda X, y, rng: rng.random(), get_working_memory, sk.Holdout()],
            loss=lambda y, predicted: abs(y - predicted),
            n=20,
            reps=400,
            test_size=20,
            n_jobs=n_jobs,
        )

    parallel = run_simulation(estimator := make_worker_probe(tmp_path), 2)
    assert (tmp_path / "calls").stat().st_size > 1
    xr.testing.assert_equal(parallel, run_simulation(estimator, 1))


@pytest.mark.slow
def test_workers_use_edited_user_module(tmp_path, monkeypatch, immediate_workers):
    monkeypatch.syspath_prepend(tmp_path)
    for value in (1, 22):
        (tmp_path / "edited_by_user.py").write_text(f"def get_value(X, y):\n    return {value}\n")
        (tmp_path / "calls").unlink(missing_ok=True)
        module = importlib.reload(importlib.import_module("edited_by_user"))
        estimator = make_worker_probe(tmp_path, module.get_value)
        cube = sk.simulate(LINEAR_MODEL, sk.LeastSquares(), estimator, n=9, reps=1000, n_jobs=2)
        assert (tmp_path / "calls").exists() and (cube.estimate == value).all()
    del sys.modules["edited_by_user"]


@pytest.mark.slow
def test_simulate_falls_back_to_one_job_when_pickling_fails(immediate_workers):
    lock = threading.Lock()

    def estimate_with_lock(X, y):
        with lock:
            time.sleep(0.01)
        return 1.0

    with pytest.warns(SerialExecutionWarning, match="ran as one job.*lock"):
        cube = sk.simulate(LINEAR_MODEL, sk.LeastSquares(), estimate_with_lock, n=9, reps=100, n_jobs=2)
    assert (cube.estimate == 1).all()


@pytest.mark.slow
def test_simulate_replaces_crashed_worker(tmp_path, immediate_workers):
    main_pid, crash_marker = os.getpid(), tmp_path / "crashed"

    def crash_once(X, y):
        if os.getpid() != main_pid and (tmp_path / "calls").stat().st_size > 20 and not crash_marker.exists():
            crash_marker.touch()
            os._exit(9)
        return y.var()

    cube = sk.simulate(
        LINEAR_MODEL,
        sk.LeastSquares(),
        make_worker_probe(tmp_path, crash_once, min_calls=21),
        n=9,
        reps=1000,
        n_jobs=2,
    )
    expected = sk.simulate(LINEAR_MODEL, sk.LeastSquares(), lambda X, y: y.var(), n=9, reps=1000, n_jobs=1)
    assert crash_marker.exists()
    np.testing.assert_array_equal(cube.estimate, expected.estimate)


@pytest.mark.slow
def test_simulate_raises_after_repeated_worker_crashes(tmp_path, immediate_workers, monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_ATTEMPTS", 2)
    main_pid = os.getpid()
    estimator = make_worker_probe(tmp_path, lambda X, y: 1.0 if os.getpid() == main_pid else os._exit(9))
    with pytest.raises(sk.RunError, match="A worker died 2 times"):
        sk.simulate(LINEAR_MODEL, sk.LeastSquares(), estimator, n=9, reps=10**5, n_jobs=2)
    assert not process_backend._executors


def test_simulate_uses_configured_joblib_backend():
    threads = set()

    def run_simulation(**options):
        estimator = {"variance": lambda X, y: y.var(), "cv": sk.KFold(5)}
        return sk.simulate(LINEAR_MODEL, sk.LeastSquares(), estimator, n=20, reps=200, **options)

    class RecordingBackend(joblib.parallel.ThreadingBackend):
        def submit(self, func, callback=None):
            threads.add(threading.current_thread())
            return super().submit(func, callback)

    with joblib.parallel_config(backend=RecordingBackend(nesting_level=0)):
        cube = run_simulation(n_jobs=2)
    assert threads
    xr.testing.assert_identical(cube, run_simulation(n_jobs=1))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, True),
        ({"learner": {"a": sk.Screen(2, sk.Ridge(1)), "b": sk.LeastSquares()}}, True),
        ({"estimators": sk.Contaminated(sk.KFold(3)), "loss": "absolute"}, True),
        ({"learner": sk.Screen(2, DecisionTreeRegressor())}, False),
        ({"estimators": lambda X, y: 0}, False),
        ({"loss": lambda y, predicted: y - predicted}, False),
        ({"distribution": lambda rng, n: (rng.random((n, 3)), rng.random(n))}, False),
    ],
)
def test_cell_is_built_in_only_without_user_code(change, expected):
    call = {
        "distribution": LINEAR_MODEL,
        "learner": sk.LeastSquares(),
        "estimators": sk.KFold(3),
        "loss": None,
    }
    experiment = Experiment.from_arguments(**call | change, n=20, seed=0)
    assert experiment.cells[0].is_built_in == expected


def test_simulate_limits_and_restores_blas_threads():
    def get_max_blas_threads(X=None, y=None):
        return max(library["num_threads"] for library in threadpool_info())

    with threadpool_limits(2):
        cube = sk.simulate(LINEAR_MODEL, sk.LeastSquares(), get_max_blas_threads, n=9, reps=2)
        assert (cube.estimate == 1).all() and get_max_blas_threads() == 2


def test_simulate_prints_progress_to_stderr_only_when_enabled(capsys, monkeypatch):
    def capture_progress(progress):
        sk.simulate(LINEAR_MODEL, sk.LeastSquares(), sk.AIC(), n=[9, 10], reps=600, progress=progress)
        captured = capsys.readouterr()
        assert not captured.out
        return captured.err

    assert capture_progress(None) == ""
    assert "100% 1,200/1,200 replicates" in (log := capture_progress(True)) and "\r" not in log
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert capture_progress(None).startswith("\r[") and capture_progress(False) == ""


def test_simulate_raises_when_cube_exceeds_memory():
    with pytest.raises(sk.SettingError, match=r"16\.0 TB.*out="):
        sk.simulate(LINEAR_MODEL, sk.LeastSquares(), sk.AIC(), n=9, reps=10**12)


@pytest.mark.parametrize("option", [{"n_jobs": 0}, {"n_jobs": 1.5}, {"precision": 0}, {"out": 3}])
def test_simulate_names_invalid_option(option):
    with pytest.raises(sk.SettingError, match=next(iter(option))):
        sk.simulate(LINEAR_MODEL, sk.LeastSquares(), sk.AIC(), n=9, reps=5, **option)


@pytest.mark.slow
def test_simulate_small_run_skips_optional_imports():
    script = (
        "import sys, simkit as sk\n"
        "sk.simulate(sk.LinearGaussian([1]), sk.LeastSquares(), sk.KFold(5), n=20, reps=10)\n"
        "optional = {'joblib', 'tqdm', 'rich.console', 'sklearn', 'h5py', 'filelock', 'matplotlib'}\n"
        "print(*optional & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
