"""The stopping rule of `simulate(precision=...)`."""

import numpy as np
import pytest
import xarray as xr

import simkit as sk
from simkit.exceptions import PrecisionWarning
from simkit.utils import resources


def run_simulation(estimators=None, **options):
    distribution = sk.LinearGaussian([1.0, 0.0])
    return sk.simulate(
        distribution, sk.LeastSquares(), estimators or [sk.KFold(5), sk.AIC()], n=[30, 60], **options
    )


def test_precision_run_stops_soon_after_target():
    cube = run_simulation(reps=10**12, precision=0.004)
    assert (cube.precision, cube.precision_reached, cube.complete) == (0.004, 1, 1)
    assert 0.003 < cube.bias_mcse.max() <= 0.004
    xr.testing.assert_equal(cube, run_simulation(reps=cube.reps))
    xr.testing.assert_identical(cube, run_simulation(reps=10**12, precision=0.004, n_jobs=1))


def test_precision_run_stops_at_reps():
    with pytest.warns(PrecisionWarning, match="not reached in 700 replicates.*4 above it"):
        cube = run_simulation(reps=700, precision=1e-5)
    assert (cube.sizes["rep"], cube.precision_reached) == (700, 0)


def test_precision_is_not_reached_for_heavy_tails():
    with pytest.warns(PrecisionWarning, match="heavy-tailed"):
        cube = sk.simulate(
            sk.Curve(np.sin, 0.3), sk.Polynomial(10), sk.KFold(5), n=20, reps=2000, precision=1e300
        )
    assert cube.heavy_tailed.all() and (cube.reps, cube.precision_reached) == (2000, 0)


def test_precision_run_returns_result_when_memory_is_insufficient(monkeypatch):
    monkeypatch.setattr(resources, "_MAX_UNCHECKED_BYTES", 0)
    monkeypatch.setattr(resources, "get_available_memory", lambda: 10**6)
    with pytest.warns(PrecisionWarning, match="not reached.*of memory"):
        assert run_simulation(reps=10**9, precision=1e-6).reps == 1600


@pytest.mark.slow
def test_precision_run_extends_stored_cube_once(tmp_path):
    out = tmp_path / "cube.nc"
    run_simulation(reps=300, out=out)
    cube = run_simulation(reps=10**6, precision=0.005, out=out)
    assert cube.reps > 300 and cube.bias_mcse.max() <= 0.005
    xr.testing.assert_identical(sk.load(out), cube)
    xr.testing.assert_identical(run_simulation(reps=10**6, precision=0.005, out=out), cube)
