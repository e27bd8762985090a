"""Time the default `simkit estimate` against scikit-learn scripts that make the same fits.

python benchmarks/estimate_command.py                 # two generated tables, and each at 10 times the rows
python benchmarks/estimate_command.py FILE.csv TARGET # a table whose target is class labels

Times are CPU seconds of a new process, with one BLAS thread. The second ratio excludes both sides' imports.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

# For each estimator in the command's output: its number of fits, and the fraction of rows that they train on.
FITS_BY_ESTIMATOR = {
    "10-fold CV": (10, 0.9),
    "5-fold CV": (5, 0.8),
    "holdout": (1, 0.8),
    "Monte Carlo CV": (50, 0.8),
    "bootstrap .632+": (200, 0.99),
    "training error": (1, 0.99),
}
SIMKIT_IMPORTS = "from simkit.cli.commands.estimate import _import_libraries; _import_libraries()"
SKLEARN_SCRIPT = """
import json, sys, warnings
import numpy as np, pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

warnings.simplefilter("ignore")
path, target, features, fits, search = json.loads(sys.argv[1])
table = pd.read_csv(path, na_values=" ").dropna(subset=target)
prepare_numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
prepare = make_column_transformer(
    (prepare_numbers, make_column_selector(dtype_include="number")),
    remainder=OneHotEncoder(drop="if_binary", handle_unknown="ignore", sparse_output=False),
)
alphas, options = np.logspace(3, -2, 6), {"cv": 5, "scoring": "neg_log_loss"}
if search == "GridSearchCV":
    model = GridSearchCV(LogisticRegression(), {"alpha": alphas}, **options)
else:
    model = LogisticRegressionCV(alphas=alphas, **options)
for count, fraction in fits:
    splitter = ShuffleSplit(count, train_size=fraction, random_state=0)
    pipeline, X, y = make_pipeline(prepare, model), table[features], table[target]
    cross_val_score(pipeline, X, y, cv=splitter, scoring="accuracy", error_score="raise")
"""


def make_customers(rng, n):
    """Return an identifier, 4 numeric and 15 text columns, a few empty cells, and two classes."""
    numbers, codes = rng.normal(size=(n, 4)), rng.integers([2] * 5 + [3] * 9 + [4], size=(n, 15))
    table = pd.DataFrame(np.array(["no", "yes", "other", "unknown"])[codes]).add_prefix("service_")
    table = table.join(pd.DataFrame(numbers.round(2)).add_prefix("amount_").mask(rng.random((n, 4)) < 0.001))
    log_odds = numbers @ [1, -0.7, 0.3, 0] + (codes == 1) @ rng.normal(0, 0.5, 15) - 1.3
    target = np.where(rng.logistic(size=n) < log_odds, "left", "stayed")
    return table.assign(customer_id=[f"C{index}" for index in rng.permutation(n)], y=target)


def make_specimens(rng, n):
    """Return 5 numeric and 2 text columns, a few empty cells, and three well-separated classes."""
    classes = rng.integers(3, size=n)
    numbers = 1.8 * np.array([[1, 1, -1, -1, 0], [-1, 1, 0, -1, 0], [0, -1, 1, 1, 0]])[classes]
    table = pd.DataFrame((numbers + rng.normal(size=(n, 5))).round(2)).add_prefix("size_")
    table = table.assign(site=rng.choice(["north", "east", "west"], n), sex=rng.choice(["f", "m"], n))
    return table.mask(rng.random(table.shape) < 0.01).assign(y=np.array(["a", "b", "c"])[classes])


def run_python(*arguments):
    """Return the CPU seconds, the peak memory in MB and the output of a Python process."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, env=environment) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"python {arguments[0]} failed with wait status {status}.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output


def print_row(name, path, target, *, has_peers=True):
    command = "-m", "simkit.cli", "estimate", str(path), "--target", target, "--json"
    seconds, memory, output = min(run_python(*command) for _ in range(2))  # the first run may compile
    record, entries = json.loads(output), []
    counts = FITS_BY_ESTIMATOR | {"leave-one-out": (record["n"], 0.99)}
    fits = [counts[label] for label in record["estimates"] if label in counts]
    import_seconds = run_python("-c", SIMKIT_IMPORTS)[0]
    peer_import_seconds = run_python("-c", SKLEARN_SCRIPT.partition("warnings.simplefilter")[0])[0]
    for search in ("GridSearchCV", "LogisticRegressionCV") * has_peers:
        arguments = json.dumps([str(path), target, record["features"], fits, search])
        peer_seconds = run_python("-c", SKLEARN_SCRIPT, arguments)[0]
        ratio_after_imports = (peer_seconds - peer_import_seconds) / (seconds - import_seconds)
        entries.append(f"{peer_seconds:.1f} s ({peer_seconds / seconds:.1f}x; {ratio_after_imports:.0f}x)")
    shape = f"{record['n']:,} x {len(record['features'])}"
    entries = [
        f"{name}, {shape}",
        sum(count for count, _ in fits),
        f"{seconds:.1f} s, {memory:.0f} MB",
        *entries,
    ]
    print("|", " | ".join(map(str, [*entries, "", ""][:5])), "|", flush=True)


if __name__ == "__main__":
    print("| Table | Tuned fits | simkit | `GridSearchCV` | `LogisticRegressionCV` |\n|---|--:|--:|--:|--:|")
    if len(sys.argv) > 1:
        print_row(Path(sys.argv[1]).name, *sys.argv[1:3])
        sys.exit()
    with tempfile.TemporaryDirectory() as directory:
        for name, make_table, n in (
            ("Two classes", make_customers, 7000),
            ("Three classes", make_specimens, 350),
        ):
            for factor in (1, 10):
                path = Path(directory, "table.csv")
                make_table(np.random.default_rng(0), factor * n).to_csv(path, index=False)
                print_row(name, path, "y", has_peers=factor == 1)
