"""Measure the time and memory of long runs, each in a new process. Linux only.

    python benchmarks/scaling.py [CHECK ...] [--size FACTOR]

At --size 1 the checks take about seven minutes in all, and `large` needs 8 GB of temporary disk space.
Exits with 1 if a check misses its target.
"""

import argparse
import contextlib
import json
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

TINY_SIMULATION = (
    "sk.simulate(sk.LinearGaussian([1, 0]), sk.LeastSquares(), [sk.KFold(5), sk.AIC()], n=20, reps=10)"
)


def make_workload(name):
    """Return the distribution, learner, estimators and n. Importing them from race.py would be slow."""
    import numpy as np

    import simkit as sk

    def make_linear(p):
        return sk.LinearGaussian(1.0 * (np.arange(p) < 5))

    folds = [sk.KFold(10), sk.LeaveOneOut()]
    if name == "ols":
        return (
            make_linear(20),
            sk.LeastSquares(),
            [sk.Holdout(0.2), sk.KFold(5), *folds, sk.AIC(), sk.BIC()],
            100,
        )
    if name == "polynomial":
        sine = sk.Curve(lambda x: np.sin(np.pi * x), noise=0.3)
        return sine, sk.Polynomial(range(11)), [*folds, sk.AIC(), sk.BIC()], 50
    if name == "ridge":
        return make_linear(30), sk.Ridge(np.logspace(-3, 3, 50)), folds, 100
    if name == "long path":  # 8,000 bytes a replicate
        return make_linear(3), sk.Ridge(np.logspace(-3, 3, 200)), [*folds, sk.TrainingError(), sk.GCV()], 20
    if name == "scikit-learn":
        from sklearn.svm import SVR  # not translated, so it takes the general path

        return make_linear(10), SVR(), sk.KFold(5), 100
    return make_linear(3), sk.LeastSquares(), lambda X, y: time.sleep(1) or y.var(), 20


def run_child(name, reps, dask=False, report=False, kill_in_write=None, **options):
    """Run one workload, and print the seconds that `simulate` took and the peak memory in bytes."""
    import simkit as sk

    signal.signal(signal.SIGINT, signal.default_int_handler)
    if kill_in_write is not None:
        kill_during_final_write(kill_in_write)
    *components, n = make_workload(name)
    simulate = sk.simulate  # Triggers the lazy import before the timer starts.
    with contextlib.ExitStack() as stack:
        if dask:
            import joblib
            from distributed import Client

            cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
            stack.enter_context(Client(host="127.0.0.1", **cluster))
            stack.enter_context(joblib.parallel_config(backend="dask"))
        start = time.perf_counter()
        cube = simulate(*components, n=n, reps=reps, **options)
        seconds = time.perf_counter() - start
    if report:
        sk.table(cube)
        sk.report(options["out"], Path(options["out"]).with_suffix(".html"))
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024]))


def make_child_command(name, reps, **options):
    return [sys.executable, __file__, "--child", json.dumps({"name": name, "reps": int(reps), **options})]


def measure_child(name, reps, **options):
    return json.loads(subprocess.check_output(make_child_command(name, reps, **options)))


def calibrate_reps(name, seconds):
    """Return how many replicates one job computes in `seconds`. This also compiles the kernels."""
    import simkit as sk

    *components, n = make_workload(name)
    reps = 1
    sk.simulate(*components, n=n, reps=reps)
    while True:
        start = time.perf_counter()
        sk.simulate(*components, n=n, reps=reps, n_jobs=1)
        if (elapsed := time.perf_counter() - start) > 0.5:
            return max(2, round(reps * seconds / elapsed))
        reps *= 3


def make_speedup_check(name):
    def check_speedup(size, output_directory):
        reps = calibrate_reps(name, 10 * size)
        serial, parallel = (measure_child(name, reps, n_jobs=n_jobs)[0] for n_jobs in (1, 2))
        summary = f"{serial:.2f} s with one job, {parallel:.2f} s with two: {serial / parallel:.2f}x"
        return summary, "1.8x", serial / parallel >= 1.8

    return check_speedup


def check_slow_replicates(size, output_directory):
    reps = calibrate_reps("slow", 12 * size)
    seconds = measure_child("slow", reps, n_jobs=2)[0]
    return f"{reps} replicates of 1 s take {seconds:.1f} s on two jobs", "parallel", seconds < 0.75 * reps


def check_tiny_run(size, output_directory):
    calibrate_reps("ols", 0)
    serial, parallel = (
        min(measure_child("ols", 100, n_jobs=n_jobs)[0] for _ in range(3)) for n_jobs in (1, 2)
    )
    summary = f"{serial * 1e3:.0f} ms with one job, {parallel * 1e3:.0f} ms with two"
    return summary, "no slower", parallel < 1.1 * serial


def check_startup(size, output_directory):
    def measure_process(code):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True)
        return time.perf_counter() - start

    import_seconds, simkit_seconds = (
        min(measure_process(code) for _ in range(4))
        for code in ("import numba, xarray", f"import simkit as sk; {TINY_SIMULATION}")
    )
    ratio = simkit_seconds / import_seconds
    summary = f"{simkit_seconds:.2f} s, against {import_seconds:.2f} s for the imports: {ratio:.2f}x"
    return summary, "1.5x", ratio <= 1.5


def check_million_replicates(size, output_directory):
    calibrate_reps("ols", 0)
    seconds, peak_bytes = measure_child("ols", 1e6 * size)
    return (
        f"{int(1e6 * size):,} replicates: {seconds:.1f} s, {peak_bytes / 1e6:.0f} MB",
        "1 GB",
        peak_bytes < 1e9,
    )


def check_checkpoint_overhead(size, output_directory):
    reps = calibrate_reps("ridge", 20 * size)
    plain, saved = (
        measure_child("ridge", reps, n_jobs=1, out=out)[0] for out in (None, f"{output_directory}/cube.nc")
    )
    return f"{plain:.2f} s, and {saved:.2f} s with out=: {saved / plain - 1:+.1%}", "10%", saved < 1.1 * plain


def check_large_cube(size, output_directory):
    calibrate_reps("long path", 0)
    seconds, peak_bytes = measure_child(
        "long path", 500_000 * size, out=f"{output_directory}/cube.nc", report=True
    )
    file_size = Path(output_directory, "cube.nc").stat().st_size
    return (
        f"{file_size / 1e9:.2f} GB in {seconds:.0f} s; with its report, {peak_bytes / 1e6:.0f} MB",
        "1 GB",
        peak_bytes < 1e9,
    )


def check_dask_throughput(size, output_directory):
    reps = calibrate_reps("ridge", 2 * 60 * size)
    local, cluster = (measure_child("ridge", reps, dask=dask)[0] for dask in (False, True))
    return (
        f"{local:.1f} s locally, {cluster:.1f} s on Dask: {local / cluster:.0%}",
        "80%",
        local / cluster >= 0.8,
    )


def check_interrupt_latency(size, output_directory):
    reps, latencies = calibrate_reps("ridge", 60), []
    for name in ("ridge", "scikit-learn"):
        run = make_child_command(name, reps, out=f"{output_directory}/{name}.nc")
        with subprocess.Popen(run, stderr=subprocess.DEVNULL, start_new_session=True) as process:
            while not Path(output_directory, f"{name}.nc.partial").exists():
                time.sleep(0.01)
            time.sleep(4 * size)
            start = time.perf_counter()
            os.killpg(process.pid, signal.SIGINT)
        latencies.append(time.perf_counter() - start)
    return (
        f"the process has ended {latencies[0]:.2f} s and {latencies[1]:.2f} s after Ctrl-C",
        "2 s",
        max(latencies) < 2,
    )


def check_resume_after_kill(size, output_directory):
    """Send SIGKILL at random times during the run and during the final write, then resume."""
    import simkit as sk

    kill_count, rng = max(2, round(20 * size)), random.Random(0)
    out = Path(output_directory, "cube.nc")
    journal = Path(f"{out}.partial")
    reps = calibrate_reps("ridge", kill_count / 2)
    max_unsaved_seconds, return_codes = 0.0, []
    write_kill_count = kill_count // 5 + 1
    for _ in range(kill_count - write_kill_count):
        previous_mtime = journal.exists() and journal.stat().st_mtime
        with subprocess.Popen(make_child_command("ridge", reps, out=str(out))) as process:
            while process.poll() is None and (journal.exists() and journal.stat().st_mtime) == previous_mtime:
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.5))
            process.kill()
        max_unsaved_seconds = max(max_unsaved_seconds, time.time() - journal.stat().st_mtime)
        return_codes.append(process.returncode)
    for delay in sorted(rng.uniform(0, 0.15 * size) for _ in range(write_kill_count)):
        return_codes.append(
            subprocess.call(make_child_command("ridge", reps, out=str(out), kill_in_write=delay))
        )
    *components, n = make_workload("ridge")
    is_identical = sk.simulate(*components, n=n, reps=reps, out=out).identical(
        sk.simulate(*components, n=n, reps=reps)
    )
    killed, killed_in_write = (
        codes.count(-signal.SIGKILL) for codes in (return_codes, return_codes[-write_kill_count:])
    )
    summary = f"{killed} kills, {killed_in_write} in the final write"
    summary += f", at most {max_unsaved_seconds:.1f} s after a save"
    return (
        f"{summary}: {'the same' if is_identical else 'other'} bits",
        "the same",
        is_identical and killed == kill_count,
    )


def kill_during_final_write(delay):
    from simkit.simulation.checkpoint import Checkpoint

    save_cube = Checkpoint.save_cube

    def save_with_kill_timer(*arguments):
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
        return save_cube(*arguments)

    Checkpoint.save_cube = save_with_kill_timer


CHECKS = {
    **{f"jobs-{name}": make_speedup_check(name) for name in ("ols", "polynomial", "ridge", "scikit-learn")},
    "slow": check_slow_replicates,
    "tiny": check_tiny_run,
    "start-up": check_startup,
    "million": check_million_replicates,
    "saving": check_checkpoint_overhead,
    "large": check_large_cube,
    "dask": check_dask_throughput,
    "interrupt": check_interrupt_latency,
    "kills": check_resume_after_kill,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", default=list(CHECKS), metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--size", type=float, default=1.0, help="a factor for the length of each run")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return run_child(**json.loads(args.child))
    print("| Check | Measured | Target | Met |\n|---|---|---|---|")
    has_missed_target = False
    for name in args.checks:
        with tempfile.TemporaryDirectory() as output_directory:
            summary, target, is_met = CHECKS[name](args.size, output_directory)
        print(f"| {name} | {summary} | {target} | {'yes' if is_met else 'no'} |", flush=True)
        has_missed_target |= not is_met
    return int(has_missed_target)


if __name__ == "__main__":
    raise SystemExit(main())
