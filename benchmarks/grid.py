"""Time each built-in learner against its fastest peer, by estimator family and data shape, on one core.

    python benchmarks/grid.py [--seed S] [WORD ...]

The seed draws each case's exact shape, its loss and whether its columns are correlated, so that no code is
tuned to them. WORDs select the cases that match all of them, as in `ridge tall`. Times include drawing; the
peers skip the true risk if it has a closed form.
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
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import grid_peers as peers
import numpy as np
from grid_peers import SplitPlan
from scipy.special import expit

import simkit as sk

RESAMPLES, TEST_SIZE = 20, 200
SHAPES = ("tiny", "usual", "tall", "wide")
FAMILIES = ("holdout", "folds", "leave-one-out", "criteria", "bootstrap")
REGRESSION, CLASSIFICATION = ("squared", "absolute"), ("zero_one", "log", "brier", "auc")
RIDGE_ALPHAS, LASSO_ALPHAS = np.logspace(-1, 3, 20), np.logspace(0, -1.5, 20)
NEIGHBOR_COUNTS, STOPS = np.arange(1, 10, 2), (5, 20, 60)
R_LASSO = "glmnet(X, y, lambda = 10^seq(0, -1.5, length = 20), standardize = FALSE)"


@dataclass
class LearnerBenchmark:
    make_learner: Callable
    peer: Callable | None
    losses: tuple = REGRESSION
    r_call: tuple = ()  # The package and the expression.
    has_fast_loo: bool = False  # Otherwise leave-one-out on tall data is skipped.


LEARNERS = {
    "least-squares": LearnerBenchmark(
        lambda p: sk.LeastSquares(), peers.predict_least_squares, has_fast_loo=True
    ),
    "polynomial": LearnerBenchmark(
        lambda p: sk.Polynomial(range(7)), partial(peers.predict_polynomial, max_degree=6), has_fast_loo=True
    ),
    "ridge": LearnerBenchmark(
        lambda p: sk.Ridge(RIDGE_ALPHAS), partial(peers.predict_ridge, alphas=RIDGE_ALPHAS), has_fast_loo=True
    ),
    "lasso": LearnerBenchmark(
        lambda p: sk.Lasso(LASSO_ALPHAS),
        partial(peers.predict_lasso, alphas=LASSO_ALPHAS),
        r_call=("glmnet", R_LASSO),
    ),
    "best-subset": LearnerBenchmark(
        lambda p: sk.BestSubset(range(1, p + 1)), None, r_call=("leaps", "regsubsets(X, y, nvmax = p)")
    ),
    "logistic": LearnerBenchmark(
        lambda p: sk.Logistic(1), partial(peers.predict_logistic, alpha=1.0), CLASSIFICATION
    ),
    "descent": LearnerBenchmark(
        lambda p: sk.GradientDescent(STOPS, 0.1),
        partial(peers.predict_gradient_descent, stops=STOPS, rate=0.1),
        CLASSIFICATION,
    ),
    "neighbors": LearnerBenchmark(
        lambda p: sk.NearestNeighbors(NEIGHBOR_COUNTS),
        partial(peers.predict_neighbors, ks=NEIGHBOR_COUNTS),
        CLASSIFICATION,
        has_fast_loo=True,
    ),
    "screen": LearnerBenchmark(
        lambda p: sk.Screen(3, sk.LeastSquares()), partial(peers.predict_screened_least_squares, keep=3)
    ),
    "tuned": LearnerBenchmark(
        lambda p: sk.Tuned(sk.Ridge(RIDGE_ALPHAS), sk.LeaveOneOut()),
        partial(peers.predict_tuned_ridge, alphas=RIDGE_ALPHAS),
    ),
}


@dataclass
class Case:
    learner: str
    family: str
    shape: str
    n: int
    p: int
    rho: float
    loss: str

    @classmethod
    def from_seed(cls, learner, family, shape, seed):
        rng = np.random.default_rng([seed, zlib.crc32(f"{learner} {family} {shape}".encode())])
        row_counts_in_tens = {
            "tiny": 2,
            "usual": rng.integers(6, 21),
            "tall": rng.integers(450, 551),
            "wide": rng.integers(3, 7),
        }
        n = 10 * int(row_counts_in_tens[shape])
        max_p = 18 if learner == "best-subset" else 30
        p = {"tiny": rng.integers(4, 7), "wide": 10 * n}.get(shape) or rng.integers(8, max_p + 1)
        losses = [
            name for name in LEARNERS[learner].losses if name != "auc" or family in ("holdout", "folds")
        ]
        loss = str(rng.choice([name for name in losses if name != "absolute" or family != "criteria"]))
        rho = float(rng.choice([0, 0.8]))
        if learner == "polynomial":
            p, rho = 1, 0
        return cls(learner, family, shape, n, int(p), rho, loss)

    @property
    def is_applicable(self):
        if self.shape == "wide" and self.learner in ("polynomial", "best-subset"):
            return False
        return LEARNERS[self.learner].has_fast_loo or (self.shape, self.family) != ("tall", "leave-one-out")

    @property
    def beta(self):
        return (np.arange(self.p) < 3) / 2

    @property
    def is_classification(self):
        return self.loss in CLASSIFICATION

    @property
    def distribution(self):
        if self.learner == "polynomial":
            return sk.Curve(np.sin, 0.3)
        return (sk.LogisticGaussian if self.is_classification else sk.LinearGaussian)(self.beta, rho=self.rho)

    @property
    def estimators(self):
        known_noise = None if self.loss == "log" else 1.0
        return {
            "holdout": [sk.Holdout(0.2)],
            "folds": [sk.KFold(10)],
            "leave-one-out": [sk.LeaveOneOut()],
            "criteria": [sk.AIC(known_noise), sk.BIC(known_noise)],
            "bootstrap": [sk.Bootstrap("oob", RESAMPLES)],
        }[self.family]

    def make_plan(self, rng):
        rows = np.arange(self.n)
        if self.family == "bootstrap":
            train = rng.integers(self.n, size=(RESAMPLES, self.n))
            omitted_first = SplitPlan(self.n, train, train).weights.argsort(1)
            return SplitPlan(self.n, omitted_first[:, : round(self.n / np.e)], train)
        tests = {
            "holdout": rows[None, : self.n // 5],
            "folds": rows.reshape(10, -1),
            "leave-one-out": rows[:, None],
        }
        if self.family == "criteria":
            return SplitPlan(self.n, rows[None], rows[None])
        return SplitPlan(self.n, tests[self.family])

    def draw_data(self, rng, reps, n):
        if self.learner == "polynomial":
            X = rng.uniform(-1, 1, (reps, n, 1))
            return X, np.sin(X[..., 0]) + 0.3 * rng.standard_normal((reps, n))
        X = rng.standard_normal((reps, self.p, n))
        for j in range(1, self.p if self.rho else 0):
            X[:, j] = self.rho * X[:, j - 1] + np.sqrt(1 - self.rho**2) * X[:, j]
        X = X.mT if self.rho else X.reshape(reps, n, self.p)
        mean = X @ self.beta
        if self.is_classification:
            return X, (rng.random(mean.shape) < expit(mean)) * 1.0
        return X, mean + rng.standard_normal(mean.shape)

    def check_peer(self, rng):
        """Assert that the peer agrees with simkit, within the accuracy of the peer's solver."""
        X, y = self.draw_data(rng, 1, self.n)
        plan, benchmark = SplitPlan(self.n, np.arange(self.n).reshape(10, -1)), LEARNERS[self.learner]
        loss = "brier" if self.is_classification else "squared"
        expected = peers.compute_mean_loss(loss, y[:, plan.test, None], benchmark.peer(X, y, plan))
        result = sk.estimate(
            X[0], y[0], benchmark.make_learner(self.p), sk.KFold(10, shuffle=False), loss=loss
        )
        np.testing.assert_allclose(
            result.estimate.values.ravel(), expected.ravel(), rtol=0.05, err_msg=repr(self)
        )

    def measure_peer(self, rng):
        benchmark, plan, times = LEARNERS[self.learner], self.make_plan(rng), []

        def run_peer(reps):
            X, y = self.draw_data(rng, reps, self.n)
            peers.compute_mean_loss(self.loss, y[:, plan.test, None], benchmark.peer(X, y, plan))
            if (self.learner, self.loss) == ("polynomial", "absolute"):
                peers.integrate_absolute_risk(X, y, 6, np.sin, 0.3)
            if self.learner == "neighbors":
                X_new, labels = self.draw_data(rng, reps, TEST_SIZE)
                peers.compute_mean_loss(
                    self.loss,
                    labels[:, None, :, None],
                    peers.average_neighbors(X, y, X_new, NEIGHBOR_COUNTS)[:, None],
                )

        if benchmark.peer:
            if self.family == "folds":
                self.check_peer(rng)
            for reps in (1, 8, 64, 512):
                if not times or times[-1] * reps < 0.1:
                    times.append(measure_best(partial(run_peer, reps), reps, budget=0.04))
        if benchmark.r_call:
            package, fit = benchmark.r_call
            correlated_column_count = self.p - 1 if self.rho else 0
            data = f"""p <- {self.p}; X <- matrix(rnorm({plan.train_rows.shape[1]} * p), ncol = p)
                for (j in seq_len({correlated_column_count})) X[, j + 1] <- 0.8 * X[, j] + 0.6 * X[, j + 1]
                y <- rowSums(X[, 1:3]) / 2 + rnorm(nrow(X))"""
            repeats = max(1, (4 if self.shape == "tall" else 60) // len(plan.test))
            times.append(measure_r_code(package, data, f"for (s in 1:{len(plan.fits)}) {fit}", repeats))
        return min(filter(None, times), default=np.nan)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, results = np.random.default_rng(args.seed), []
    for names in product(LEARNERS, FAMILIES, SHAPES):
        case = Case.from_seed(*names, args.seed)
        if not (case.is_applicable and set(args.words) <= set(names)):
            continue
        setup = case.distribution, LEARNERS[case.learner].make_learner(case.p), case.estimators
        run = partial(measure_simulate, *setup, n=case.n, loss=case.loss, test_size=TEST_SIZE, budget=0.1)
        simkit_seconds, peer_seconds = measure_interleaved(2, run, partial(case.measure_peer, rng))
        drawing_seconds = measure_drawing(case.distribution, case.n)
        times = " | ".join(f"{t * 1e6:,.1f}" for t in (drawing_seconds, simkit_seconds, peer_seconds))
        label = f"{case.learner} | {case.family} | {case.n} x {case.p}, rho {case.rho:g} | {case.loss}"
        speedup = peer_seconds / simkit_seconds
        results.append((speedup, names, f"| {label} | {times} | {speedup:.2f}x |"))
    results = sorted(result for result in results if np.isfinite(result[0]))
    print("| Learner | Estimator | Shape | Loss | Drawing, us | simkit, us | Best peer, us | Ratio |")
    print("|---" * 8 + "|", *(row for *_, row in results), sep="\n")
    for word in (*LEARNERS, *FAMILIES, *SHAPES, None):
        if ratios := [ratio for ratio, names, _ in results if word in (*names, None)]:
            mean, slower_count = np.exp(np.mean(np.log(ratios))), sum(ratio < 1 for ratio in ratios)
            print(
                f"{word or 'all'}: geometric mean {mean:.1f}x, minimum {min(ratios):.2f}x, "
                f"{slower_count} of {len(ratios)} slower"
            )
    return int(results[0][0] < 1)


if __name__ == "__main__":
    raise SystemExit(main())
