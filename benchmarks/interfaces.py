"""Time the other entry points: `estimate`, the CLI, derived results, reports, file reading and the audit.

    python benchmarks/interfaces.py [--seed S] [SECTION ...]

The seed draws the sizes. Every kernel is compiled before it is timed, except in the section `first-run`.
"""

from timing import measure_best, measure_once, measure_simulate  # isort: skip

import argparse
import os
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import linear_model, neighbors
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.tree import DecisionTreeRegressor

import simkit as sk
from simkit.tabular.reader import read_table

MSE = "neg_mean_squared_error"
RIDGE_ALPHAS, LASSO_ALPHAS = np.logspace(-1, 3, 20), np.logspace(0, -1.5, 20)
TINY_SIMULATION = """import simkit as sk
sk.simulate(sk.LinearGaussian([1, 0]), sk.LeastSquares(), sk.KFold(5), n=20, reps=10)"""


def print_row(label, simkit_seconds, peer_name="", peer_seconds=None):
    peer_columns = f"{peer_name} | "
    if peer_seconds:
        peer_columns = f"{peer_name}: {peer_seconds * 1e3:,.2f} | {peer_seconds / simkit_seconds:.2f}x"
    print(f"| {label} | {simkit_seconds * 1e3:,.2f} | {peer_columns} |", flush=True)


def draw_data(rng, n, p):
    X = rng.standard_normal((n, p))
    return X, X[:, :3].sum(1) + rng.standard_normal(n)


def draw_size(rng, size):
    return int(size * rng.uniform(0.8, 1.25))


def make_python_runner(*arguments, **environment):
    return lambda: subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, env=os.environ | environment
    )


def measure_estimate(rng, output_directory):
    """Time 10-fold cross-validation on one dataset."""
    nearest = GridSearchCV(neighbors.KNeighborsRegressor(), {"n_neighbors": [1, 5, 9]}, cv=10, refit=False)
    cases = {
        "least squares": (
            sk.LeastSquares(),
            lambda X, y: cross_val_predict(linear_model.LinearRegression(), X, y, cv=10),
        ),
        "ridge path": (sk.Ridge(RIDGE_ALPHAS), linear_model.RidgeCV(RIDGE_ALPHAS, cv=10).fit),
        "lasso path": (sk.Lasso(LASSO_ALPHAS), linear_model.LassoCV(alphas=LASSO_ALPHAS, cv=10).fit),
        "logistic": (
            sk.Logistic(1),
            lambda X, y: cross_val_predict(linear_model.LogisticRegression(), X, y, cv=10),
        ),
        "neighbors": (sk.NearestNeighbors([1, 5, 9]), nearest.fit),
    }
    for n, p in (
        (draw_size(rng, 40), 5),
        (draw_size(rng, 20_000), draw_size(rng, 30)),
        (draw_size(rng, 100), draw_size(rng, 2000)),
    ):
        X, y = draw_data(rng, n, p)
        for name, (learner, peer) in cases.items():
            target = (y > 0) * 1 if name == "logistic" else y
            run_simkit = partial(sk.estimate, X, target, learner, sk.KFold(10))
            run_simkit()
            print_row(
                f"`estimate`, {name}, {n} x {p}",
                measure_best(run_simkit, budget=0.1),
                "scikit-learn",
                measure_best(partial(peer, X, target), budget=0.1),
            )


def measure_million_rows(rng, output_directory):
    X, y = draw_data(rng, 10**6, 50)
    for alphas in [1.0], RIDGE_ALPHAS:
        run_simkit = partial(sk.estimate, X, y, sk.Ridge(alphas), [sk.KFold(10), sk.LeaveOneOut()])
        tracemalloc.start()
        run_simkit()
        peak = 1 + tracemalloc.get_traced_memory()[1] / X.nbytes
        tracemalloc.stop()
        label = f"`estimate`, {len(alphas)} ridge penalties, 10 folds and LOOCV, 1,000,000 x 50"
        label += f" (peak memory {peak:.1f}x the table, itself included)"
        print_row(
            label,
            measure_once(run_simkit),
            "RidgeCV, LOOCV alone",
            measure_once(partial(linear_model.RidgeCV(alphas).fit, X, y)),
        )


def measure_sklearn_adapter(rng, output_directory):
    n, distribution = draw_size(rng, 100), sk.LinearGaussian([1, 1, 1, 0, 0])
    for model in linear_model.LinearRegression(), linear_model.Ridge(), DecisionTreeRegressor(max_depth=2):
        loop = measure_best(
            lambda model=model: cross_val_score(model, *draw_data(rng, n, 5), cv=KFold(5), scoring=MSE),
            budget=0.3,
        )
        print_row(
            f"`simulate`, {model}, 5 folds, a replicate",
            measure_simulate(distribution, model, sk.KFold(5), n=n),
            "cross_val_score",
            loop,
        )


def measure_derived_results(rng, output_directory):
    setup = sk.LinearGaussian([1] * 5 + [0] * 5), sk.Ridge(RIDGE_ALPHAS)
    for reps in draw_size(rng, 1000), draw_size(rng, 100_000):
        cube = sk.simulate(*setup, [sk.KFold(5), sk.GCV(), sk.AIC()], n=50, reps=reps, progress=False)
        calls = {
            "selection": partial(sk.selection, cube),
            "contrast": partial(sk.contrast, cube, "GCV()", "AIC()"),
            "table": partial(sk.table, cube),
            "report": partial(sk.report, cube, output_directory / "report.html"),
            "decompose": partial(sk.decompose, *setup, n=50, reps=reps),
        }
        for name, call in calls.items():
            print_row(f"`{name}`, 20 models, {reps:,} replicates", measure_best(call, budget=0.1))


def measure_file_input(rng, output_directory):
    for n, p in (draw_size(rng, 200_000), 20), (120, draw_size(rng, 20_000)):
        X, y = draw_data(rng, n, p)
        table, path = pd.DataFrame(X.round(5)).add_prefix("x").assign(y=y), output_directory / "table.csv"
        table.to_csv(path, index=False)
        print_row(
            f"Reading a CSV file, {n:,} x {p:,}",
            measure_best(partial(read_table, path, "y")),
            "pandas.read_csv",
            measure_best(partial(pd.read_csv, path)),
        )
        print_row(f"The audit's data checks, {n:,} x {p:,}", measure_best(partial(sk.audit, None, X, y)))


def measure_audit(rng, output_directory):
    def cross_validate_ridge(X, y):
        return cross_val_score(linear_model.Ridge(), X, y, cv=KFold(5, shuffle=True, random_state=0))

    X, y = draw_data(rng, draw_size(rng, 200), 10)
    baseline_seconds = 100 * measure_best(partial(cross_validate_ridge, X, y), budget=0.2)
    print_row(
        "`audit` of a procedure without leakage",
        measure_best(partial(sk.audit, cross_validate_ridge, X, y, metric="r2", n_jobs=1, trace=False)),
        "100 calls of it",
        baseline_seconds,
    )


def measure_startup(rng, output_directory):
    make_python_runner("-c", TINY_SIMULATION)()
    import_seconds = measure_best(make_python_runner("-c", "import numba, xarray"), budget=3)
    print_row(
        "A tiny `simulate` in a new process",
        measure_best(make_python_runner("-c", TINY_SIMULATION), budget=4),
        "import numba, xarray",
        import_seconds,
    )
    print_row("`simkit --help`", measure_best(make_python_runner("-m", "simkit.cli", "--help")))


def measure_first_run(rng, output_directory):
    for study in "estimators", "wrong-cv":
        cache = {"NUMBA_CACHE_DIR": str(output_directory / f"cache-{study}")}
        for state in "compiling", "compiled":
            command = make_python_runner(
                "-m", "simkit.cli", "run", study, "--out", output_directory / f"{study}-{state}", **cache
            )
            print_row(f"`simkit run {study}`, {state}", measure_once(command))


SECTIONS = {
    "estimate": measure_estimate,
    "million": measure_million_rows,
    "scikit": measure_sklearn_adapter,
    "results": measure_derived_results,
    "files": measure_file_input,
    "audit": measure_audit,
    "start-up": measure_startup,
    "first-run": measure_first_run,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "sections", nargs="*", default=list(SECTIONS), metavar="SECTION", help=", ".join(SECTIONS)
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| What | simkit, ms | Peer, ms | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as output_directory:
        for name in args.sections:
            SECTIONS[name](np.random.default_rng(args.seed), Path(output_directory))


if __name__ == "__main__":
    main()
