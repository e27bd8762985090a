"""Time simkit against the code that users would otherwise write, on one core, drawing included.

    python benchmarks/race.py [WORKLOAD ...] [--n N] [--p P]

The usual loop is scikit-learn and statsmodels. The best peer is the fastest known alternative: NumPy batched
over replicates with every known shortcut, or R's glmnet and leaps if Rscript has them. The peers skip the
true risk if it has a closed form, which favors them. Exits with 1 if a workload misses its target.
"""

from timing import (  # isort: skip
    measure_best,
    measure_drawing,
    measure_interleaved,
    measure_r_code,
    measure_simulate,
)

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import race_peers as peers
from race_peers import (
    LASSO_ALPHAS,
    RIDGE_ALPHAS,
    TEST_SIZE,
    draw_hypercube,
    draw_linear,
    draw_logistic,
    draw_noise,
    draw_sine,
    make_beta,
)
from scipy.stats import uniform
from sklearn.linear_model import LassoCV

import simkit as sk

R_LINEAR = "X <- matrix(rnorm(n * p), n); y <- rowSums(X[, 1:5]) + rnorm(n)"
R_GLMNET = "glmnet(X[k, ], y[k], lambda = 10^seq(0, -2.5, length = 50), standardize = FALSE)"


def measure_r_folds(package, draw, fit, n, p):
    """Return the seconds that R takes for ten folds and the fit to all rows."""
    loop = f"for (f in 0:10) {{ k <- (1:n - 1) %/% (n / 10) != f; {fit} }}"
    return measure_r_code(package, f"n <- {n}; p <- {p}; {draw}", loop)


def measure_batched(peer, draw, *shape):
    """Return the seconds per replicate at the peer's fastest batch size."""
    return min(measure_best(lambda reps=reps: peer(*draw(reps, *shape)), reps, 0.4) for reps in (4, 32, 128))


@dataclass
class Workload:
    n: int
    p: int
    target_speedup: float  # Over the best peer.
    run_loop: Callable | None
    measure_peer: Callable
    make_arguments: Callable  # Returns the distribution, learner, estimators and options of `simulate`.


def compute_sine(x):
    return np.sin(np.pi * x)


def classify_by_first_column(X):
    return X[..., 0] > 0.5


WORKLOADS = {
    "ols": Workload(
        100, 20, 2.5,
        lambda n, p: peers.run_ols_loop(*draw_linear(n, p)),
        lambda n, p: measure_batched(peers.run_ols_numpy, draw_linear, n, p),
        lambda p: (
            sk.LinearGaussian(make_beta(p)), sk.LeastSquares(),
            [sk.Holdout(0.2), sk.KFold(5), sk.KFold(10), sk.LeaveOneOut(), sk.AIC(), sk.BIC()], {},
        ),
    ),
    "polynomial": Workload(
        50, 1, 4,
        lambda n, p: peers.run_polynomial_loop(*draw_sine(n)),
        lambda n, p: measure_batched(peers.run_polynomial_numpy, draw_sine, n),
        lambda p: (
            sk.Curve(compute_sine, noise=0.3), sk.Polynomial(range(11)),
            [sk.KFold(10), sk.LeaveOneOut(), sk.AIC(), sk.BIC()], {},
        ),
    ),
    "wrong-cv": Workload(
        50, 5000, 2,
        lambda n, p: peers.run_wrong_cv_loop(*draw_noise(n, p)),
        lambda n, p: measure_best(lambda: peers.run_wrong_cv_numpy(*draw_noise(n, p))),
        lambda p: (
            sk.PureNoise(p), sk.Screen(100, sk.NearestNeighbors(1)),
            [sk.Contaminated(sk.KFold(5)), sk.KFold(5)], {},
        ),
    ),
    "ridge": Workload(
        100, 30, 4,
        lambda n, p: peers.run_ridge_loop(*draw_linear(n, p)),
        lambda n, p: measure_batched(peers.run_ridge_numpy, draw_linear, n, p),
        lambda p: (
            sk.LinearGaussian(make_beta(p)), sk.Ridge(RIDGE_ALPHAS), [sk.KFold(10), sk.LeaveOneOut()], {},
        ),
    ),
    "nested": Workload(
        100, 30, 2,
        lambda n, p: peers.run_nested_loop(*draw_linear(n, p)),
        lambda n, p: measure_batched(peers.run_nested_numpy, draw_linear, n, p),
        lambda p: (
            sk.LinearGaussian(make_beta(p)), sk.Tuned(sk.Ridge(RIDGE_ALPHAS), by=sk.LeaveOneOut()),
            [sk.KFold(10)], {},
        ),
    ),
    "lasso": Workload(
        100, 30, 15,
        lambda n, p: LassoCV(alphas=LASSO_ALPHAS, cv=10).fit(*draw_linear(n, p)),
        lambda n, p: measure_r_folds("glmnet", R_LINEAR, R_GLMNET, n, p),
        lambda p: (sk.LinearGaussian(make_beta(p)), sk.Lasso(LASSO_ALPHAS), [sk.KFold(10)], {}),
    ),
    "logistic": Workload(
        200, 10, 3,
        lambda n, p: peers.run_logistic_loop(*draw_logistic(n, p)),
        lambda n, p: measure_best(lambda: peers.run_logistic_numpy(*draw_logistic(n, p))),
        lambda p: (
            sk.LogisticGaussian(make_beta(p) / 2), sk.Logistic(1.0), [sk.KFold(10), sk.LeaveOneOut()], {},
        ),
    ),
    "knn": Workload(
        80, 20, 2,
        lambda n, p: peers.run_knn_loop(*draw_hypercube(n, p)),
        lambda n, p: measure_batched(peers.run_knn_numpy, draw_hypercube, n, p),
        lambda p: (
            sk.Classification(uniform(), p, classify_by_first_column),
            sk.NearestNeighbors(range(1, 51, 2)), [sk.KFold(10)], {"test_size": TEST_SIZE},
        ),
    ),
    "best-subset": Workload(
        80, 20, 3,
        None,
        lambda n, p: measure_r_folds("leaps", R_LINEAR, "regsubsets(X[k, ], y[k], nvmax = p)", n, p),
        lambda p: (sk.LinearGaussian(make_beta(p)), sk.BestSubset(range(1, p + 1)), [sk.KFold(10)], {}),
    ),
}  # fmt: skip


def run_workload(name, n, p):
    """Print one row of the table, and return whether the target was met."""
    workload = WORKLOADS[name]
    n, p = n or workload.n, p or workload.p
    loop_seconds = measure_best(lambda: workload.run_loop(n, p), budget=0.3) if workload.run_loop else None
    distribution, learner, estimators, options = workload.make_arguments(p)
    simkit_seconds, peer_seconds = measure_interleaved(
        3,
        lambda: measure_simulate(distribution, learner, estimators, n=n, **options),
        lambda: workload.measure_peer(n, p),
    )
    durations = measure_drawing(distribution, n), simkit_seconds, peer_seconds
    times = [f"{duration * 1e6:,.1f}" if duration else "-" for duration in durations]
    peer_ratio, loop_ratio = (
        f"{duration / simkit_seconds:,.1f}x" if duration else "-" for duration in (peer_seconds, loop_seconds)
    )
    columns = [name, f"{n} x {p}", *times, peer_ratio, f"{workload.target_speedup}x", loop_ratio]
    print("|", " | ".join(columns), "|")
    return bool(peer_seconds) and peer_seconds / simkit_seconds >= workload.target_speedup


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--n", type=int, help="a multiple of 10")
    parser.add_argument("--p", type=int)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Workload | n x p | Drawing, us | simkit, us | Best peer, us | Ratio | Target | Usual loop |")
    print("|---" * 8 + "|")
    targets_met = [run_workload(name, args.n, args.p) for name in args.workloads]
    return int(not all(targets_met))


if __name__ == "__main__":
    raise SystemExit(main())
