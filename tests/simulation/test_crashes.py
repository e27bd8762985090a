"""Simulations in subprocesses that are killed, interrupted or out of disk space."""

import os
import signal
import time

import psutil
import pytest
from support.long_run import get_journal_size, run_simulation, start_process, wait_until
from xarray.testing import assert_identical

import simkit as sk

pytestmark = pytest.mark.slow


def filter_running(processes):
    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_running, processes))


def list_workers(process):
    children = psutil.Process(process.pid).children()
    return [child for child in filter_running(children) if "LokyProcess" in " ".join(child.cmdline())]


def test_repeatedly_killed_run_equals_uninterrupted_run(tmp_path):
    out = tmp_path / "cube.nc"
    for delay, n_jobs in [(0.0, 1), (0.3, 2)]:
        size = get_journal_size(out)
        with start_process(out=out, reps=5000, sleep_seconds=0.01, n_jobs=n_jobs) as process:
            wait_until(
                lambda: get_journal_size(out) > size + 1000 and len(list_workers(process)) >= n_jobs - 1  # noqa: B023
            )
            with pytest.raises(sk.SettingError, match="Another run is writing"):
                run_simulation(out=out, reps=5000)
            time.sleep(delay)
            children = list_workers(process)
            process.kill()
            wait_until(lambda: not filter_running(children))  # noqa: B023
    for when in ("before", "after"):
        with start_process(out=out, reps=5000, kill_at_replace=when, n_jobs=1) as process:
            assert process.wait() == -signal.SIGKILL
        assert out.exists() == (when == "after")
    assert_identical(run_simulation(out=out, reps=5000), run_simulation(reps=5000))
    assert os.listdir(tmp_path) == ["cube.nc"]


def test_sigint_saves_work_and_terminates_workers(tmp_path):
    out = tmp_path / "cube.nc"
    with start_process(out=out, reps=10**5, sleep_seconds=0.01, n_jobs=2) as process:
        wait_until(lambda: len(list_workers(process)) == 2)
        children = list_workers(process)
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGINT and not filter_running(children)
    assert errors.count("Traceback") == 1 and errors.strip().endswith("Run the same call again to resume.")
    with pytest.warns(UserWarning, match="unfinished"):
        assert sk.load(out).reps > 0


@pytest.mark.parametrize(
    "limits",
    [
        {"max_file_bytes": 30_000},
        {"max_file_bytes": 130_000},
        {"max_file_bytes": 130_000, "in_memory_bytes": 0},
    ],
    ids=["checkpoint", "cube", "large cube"],
)
def test_full_disk_raises_and_keeps_stored_cube(tmp_path, limits):
    out = tmp_path / "cube.nc"
    run_simulation(out=out, reps=10)
    before = out.read_bytes()
    with start_process(out=out, reps=5000, n_jobs=1, **limits) as process:
        errors = process.communicate()[1]
    assert process.returncode == 1 and "RunError: Cannot save to" in errors.splitlines()[-1], errors
    assert out.read_bytes() == before and set(os.listdir(tmp_path)) <= {"cube.nc", "cube.nc.partial"}
    assert_identical(run_simulation(out=out, reps=5000), run_simulation(reps=5000))
