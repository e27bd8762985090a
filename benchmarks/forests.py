"""Time 10-fold cross-validation of a random forest of 100 trees against ranger and scikit-learn, on one core.

python benchmarks/forests.py [SEED]

The seed draws one shape for each task and range of n. All three grow full trees on bootstrap samples, with
scikit-learn's default number of columns for each split. simkit's time is that of `simulate` on the
scikit-learn model, with drawing, the fit to all rows and its true risk. The peers only fit and predict the
folds of one dataset. scikit-learn runs 2 of the 10 folds, and is extrapolated. Times are CPU times: the
minimum of two interleaved rounds. ranger needs R with the package installed.
"""

import math
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from timing import measure_interleaved  # isort: skip

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import KFold, cross_val_score

import simkit as sk
from simkit.distributions.sampler import ReplicateSampler

FOLD_COUNT, SKLEARN_FOLD_COUNT = 10, 2
ROW_RANGES = [(50, 80), (80, 130), (130, 200), (1000, 1000)]
COLUMN_RANGE = 5, 20
# ranger splits a node only if it has more than min.node.size samples. Its x/y interface avoids the cost of a
# formula, and oob.error = FALSE that of out-of-bag predictions. The first call is a warm-up.
RANGER_CODE = """
suppressMessages(library(ranger))
arguments <- commandArgs(TRUE)
table <- as.matrix(read.csv(arguments[1], header = FALSE))
X <- table[, -1]
y <- if (as.logical(arguments[2])) factor(table[, 1]) else table[, 1]
folds <- seq_len(nrow(X)) %% as.integer(arguments[4])
predict_fold <- function(fold) {
    forest <- ranger(x = X[folds != fold, ], y = y[folds != fold], num.trees = 100, min.node.size = 1,
                     mtry = as.integer(arguments[3]), num.threads = 1, oob.error = FALSE, verbose = FALSE)
    predict(forest, X[folds == fold, ], num.threads = 1)$predictions
}
invisible(predict_fold(0))
cat(sum(system.time(for (fold in unique(folds)) predict_fold(fold))[1:2]))
"""


def measure_cpu_time(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def measure_simkit(distribution, model, n):
    reps = max(2, 2000 // n)
    run = partial(sk.simulate, distribution, model, sk.KFold(FOLD_COUNT), n=n, n_jobs=1, progress=False)
    run(reps=2)
    return measure_cpu_time(lambda: run(reps=reps)) / reps


def measure_ranger(X, y, model):
    """Return the seconds for all folds, or None if R or ranger is not installed."""
    mtry = math.isqrt(X.shape[1]) if is_classifier(model) else X.shape[1]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        np.savetxt(path, np.column_stack([y, X]), delimiter=",")
        command = ["Rscript", "-e", RANGER_CODE, *map(str, [path, is_classifier(model), mtry, FOLD_COUNT])]
        try:
            return float(subprocess.run(command, capture_output=True, check=True).stdout)
        except OSError, subprocess.CalledProcessError:
            return None


def measure_sklearn(X, y, model):
    folds = list(KFold(FOLD_COUNT).split(X))[:SKLEARN_FOLD_COUNT]
    return measure_cpu_time(lambda: cross_val_score(model, X, y, cv=folds)) * FOLD_COUNT / SKLEARN_FOLD_COUNT


def run_benchmark(model, n, p):
    beta = 1 / np.arange(1, p + 1)
    distribution = (sk.LogisticGaussian if is_classifier(model) else sk.LinearGaussian)(beta)
    batch = ReplicateSampler(distribution, n, seed=0).draw_replicates(0, 1).batch
    X, y = batch.X[0], batch.y[0]
    simkit_time, *peer_times = measure_interleaved(
        2,
        partial(measure_simkit, distribution, model, n),
        partial(measure_ranger, X, y, model),
        partial(measure_sklearn, X, y, model),
    )
    peers = [
        f"{t * 1e3:9.0f} ms {t / simkit_time:6.1f}x" if t else f"{'not installed':>20}" for t in peer_times
    ]
    print(f"{type(model).__name__:23}{n:6}{p:4}{simkit_time * 1e3:9.1f} ms", *peers, flush=True)


if __name__ == "__main__":
    rng = np.random.default_rng(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
    print(f"{'model':23}{'n':>6}{'p':>4}{'simkit':>12} {'ranger':>20} {'scikit-learn':>20}")
    for row_range in ROW_RANGES:
        for model in (RandomForestRegressor(), RandomForestClassifier()):
            n, p = (int(rng.integers(*bounds, endpoint=True)) for bounds in (row_range, COLUMN_RANGE))
            run_benchmark(model, n, p)
