"""Timers for the benchmarks. Import this module first: it limits BLAS to one thread."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import subprocess
import time

import numpy as np

import simkit as sk

DRAW_BLOCK_ELEMENTS = 2**20  # The block size with which `simulate` draws datasets.

# Freeing one large array makes glibc keep its pages, so the peers' temporaries cause no page faults.
np.empty(30_000_000, np.uint8)


def measure_once(function):
    """Return the seconds that one call takes."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_best(function, reps=1, budget=1.0):
    """Call `function` for `budget` seconds, and return its minimum duration divided by `reps`.

    The first call is a warm-up, unless it alone exceeds the budget.
    """
    first_duration = measure_once(function)
    durations = [first_duration] if first_duration > max(budget, 0.5) else []
    while sum(durations) < budget:
        durations.append(measure_once(function))
    return min(durations) / reps


def measure_interleaved(round_count, *timers):
    """Return the minimum of each timer, or None. Interleaving exposes all to the same background load."""
    rounds = [[timer() for timer in timers] for _ in range(round_count)]
    return [min(filter(None, durations), default=None) for durations in zip(*rounds, strict=True)]


def measure_simulate(*components, budget=0.5, **options):
    """Return the seconds per replicate of `simulate` with one job, in a run of at least `budget` seconds."""

    def measure_run(reps):
        return measure_once(lambda: sk.simulate(*components, reps=reps, n_jobs=1, progress=False, **options))

    reps = 2
    measure_run(reps)
    while (elapsed := measure_run(reps)) < budget:
        reps = int(reps * min(16, max(2, 1.3 * budget / elapsed)))
    return min(elapsed, measure_run(reps)) / reps


def measure_drawing(distribution, n):
    """Return the seconds to draw one dataset, which is a lower bound for `measure_simulate`."""
    rng = np.random.Generator(np.random.SFC64(0))  # The bit generator that `simulate` uses.
    reps = distribution.block_size(n, DRAW_BLOCK_ELEMENTS)
    return measure_best(lambda: distribution.draw(rng, reps, n), reps, budget=0.02)


def measure_r_code(package, setup, statement, repeats=15):
    """Return the seconds for `setup; statement` in R, or None if R or `package` is not installed."""
    code = f"""suppressMessages(library({package})); run <- function() {{ {setup}; {statement} }}
        run(); cat(min(replicate(3, system.time(for (i in 1:{repeats}) run())[3])) / {repeats})"""
    try:
        return float(subprocess.run(["Rscript", "-e", code], capture_output=True, check=True).stdout)
    except OSError, subprocess.CalledProcessError:
        return None
