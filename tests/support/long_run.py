"""A simulation in a subprocess, for tests that kill, interrupt or limit it. Its argument is JSON."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import simkit as sk


def run_simulation(sleep_seconds=0.0, **options):
    def compute_variance(X, y):
        time.sleep(sleep_seconds)
        return y.var()

    distribution, estimators = (
        sk.LinearGaussian([1.0, 0.0]),
        {"variance": compute_variance, "cv": sk.KFold(5)},
    )
    return sk.simulate(distribution, sk.LeastSquares(), estimators, n=20, **options)


def start_process(**options):
    """Start the simulation in its own process group, as a shell would."""
    command = [sys.executable, __file__, json.dumps(options, default=str)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def get_journal_size(out):
    journal = Path(f"{out}.partial")
    return journal.stat().st_size if journal.exists() else 0


def _kill_at_replace(when):
    original_replace = os.replace

    def replace(source, target):
        is_cube = str(target).endswith(".nc")
        if when == "after" or not is_cube:
            original_replace(source, target)
        if is_cube:
            os.kill(os.getpid(), signal.SIGKILL)

    os.replace = replace


if __name__ == "__main__":
    from simkit.cube.storage import netcdf

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    options = json.loads(sys.argv[1])
    netcdf.MAX_IN_MEMORY_BYTES = options.pop("in_memory_bytes", netcdf.MAX_IN_MEMORY_BYTES)
    if when := options.pop("kill_at_replace", None):
        _kill_at_replace(when)
    if limit := options.pop("max_file_bytes", None):
        run_simulation(reps=1)  # kernels are saved to disk too
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    run_simulation(**options)
