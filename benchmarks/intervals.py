"""Time BatesInterval and Bootstrap against batched NumPy and a scikit-learn loop, on one core.

python benchmarks/intervals.py [bates | bootstrap] [N P]

simkit's time is that of `simulate`, with drawing, splitting and the true risk. The peers' times exclude
all three. The scikit-learn loop for BatesInterval runs 2 of the 200 repeats, and is extrapolated.
"""

import sys
from functools import partial

from timing import measure_best, measure_simulate  # isort: skip

import interval_peers as peers
import numpy as np

import simkit as sk
from simkit.core.losses import as_loss
from simkit.distributions.sampler import ReplicateSampler

DATASET_COUNT = 3


def make_peers(name, batch, logistic):
    """Return the NumPy peers, the scikit-learn loop, and the fraction of the work that the loop does."""
    X, y = batch.X[0], batch.y[0]
    if name == "bootstrap":
        train = np.concatenate([chunk.train[0] for chunk in sk.Bootstrap().splits(batch)])
        copy_counts = np.array([np.bincount(rows, minlength=batch.n) for rows in train], float)
        run = partial(peers.compute_632_plus, X, y, copy_counts, logistic)
        return [run], partial(run, fit=peers.refit_with_sklearn), 1
    labels = np.concatenate([chunk[0] for chunk in sk.KFold(10, 200).iter_fold_labels(batch)])
    run = partial(peers.compute_bates_interval, X, y, labels, logistic)
    loop = partial(peers.compute_bates_interval, X, y, labels[:2], logistic, peers.refit_with_sklearn)
    return [run] if logistic else [run, partial(run, block=True)], loop, 2 / 200


def run_benchmark(name, logistic, n, p):
    beta = [1] + [0] * (p - 1)
    distribution = sk.LogisticGaussian(beta) if logistic else sk.LinearGaussian(beta)
    learner = sk.Logistic() if logistic else sk.LeastSquares()
    estimator = sk.Bootstrap() if name == "bootstrap" else sk.BatesInterval()
    numpy_times, max_difference = [], 0
    for rep in range(DATASET_COUNT):
        batch = ReplicateSampler(distribution, n, seed=0).draw_replicates(rep, rep + 1).batch
        result = estimator.estimate(sk.Problem(batch, learner, as_loss(None, batch.classes)))
        expected = np.ravel(
            [result.value] if name == "bootstrap" else [result.value, result.lower, result.upper]
        )
        runs, loop, loop_fraction = make_peers(name, batch, logistic)
        max_difference = max(max_difference, *(abs(run() - expected).max() for run in runs))
        numpy_times.append(min(measure_best(run, budget=0.1) for run in runs))
    # Unpenalized fits to separable resamples have no unique solution, so a few labels may differ.
    assert max_difference < (5e-3 if logistic else 1e-9), f"{name}: the results differ by {max_difference}"
    simkit_seconds = measure_simulate(distribution, learner, estimator, n=n, budget=0.3)
    numpy_seconds, loop_seconds = np.mean(numpy_times), measure_best(loop, loop_fraction, budget=0.1)
    print(
        f"{name:9} {learner!r:14} {n} x {p}: simkit {1e3 * simkit_seconds:.3g} ms, "
        f"NumPy {1e3 * numpy_seconds:.3g} ms ({numpy_seconds / simkit_seconds:.1f}x), "
        f"scikit-learn {1e3 * loop_seconds:.0f} ms ({loop_seconds / simkit_seconds:.0f}x); "
        f"maximum difference {max_difference:.0e}",
        flush=True,
    )


if __name__ == "__main__":
    shape = [int(argument) for argument in sys.argv[1:] if argument.isdigit()] or [100, 20]
    for name in [argument for argument in sys.argv[1:] if not argument.isdigit()] or ["bates", "bootstrap"]:
        for logistic in (False, True):
            run_benchmark(name, logistic, *shape)
