"""A real Dask cluster on loopback, with two worker processes."""

import os
import signal

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from xarray.testing import assert_identical

import simkit as sk

LINEAR_MODEL = sk.LinearGaussian([1.0, 0.0])

pytestmark = [pytest.mark.dask, pytest.mark.slow]


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"allowed_failures": 0, "dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
    with cluster, Client(cluster) as client:
        yield client


def test_dask_result_equals_one_job(client, tmp_path):
    X = np.random.default_rng(0).normal(size=(3000, 4))  # above the size that is sent with every task

    def run_simulation(**options):
        population = sk.Population(X[:, 1:], X[:, 0])
        return sk.simulate(population, sk.Ridge([0.1, 1]), sk.KFold(5), n=[20, 30], reps=300, **options)

    with joblib.parallel_config(backend="dask"):
        cube = run_simulation(out=tmp_path / "cube.nc")
    assert_identical(cube, run_simulation(n_jobs=1))


def test_dask_result_is_unchanged_by_killed_worker(client, tmp_path):
    main_pid, killed = os.getpid(), tmp_path / "killed"
    crash_value = sk.dataset(LINEAR_MODEL, n=20, rep=700)[1][0]

    def compute_variance(X, y):
        if y[0] == crash_value and os.getpid() != main_pid and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return y.var()

    def run_simulation(**options):
        return sk.simulate(
            LINEAR_MODEL, sk.LeastSquares(), [compute_variance, sk.KFold(5)], n=20, reps=2000, **options
        )

    with joblib.parallel_config(backend="dask"):
        cube = run_simulation()
    assert killed.exists()
    assert_identical(cube, run_simulation(n_jobs=1))


def test_dask_raises_when_pickling_fails(client):
    rows = (row for row in range(9))
    with joblib.parallel_config(backend="dask"), pytest.raises(sk.RunError, match=r"cannot load.*generator"):
        sk.simulate(LINEAR_MODEL, sk.LeastSquares(), lambda X, y: next(rows), n=20, reps=5)
