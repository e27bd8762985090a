"""Time unmodified scikit-learn models in simkit beside `cross_val_score`, with 10 folds on one core.

    python benchmarks/sklearn_pipelines.py [--seed S] [--only TEXT] [simulate] [estimate]

The seed draws the shapes. In `simulate`, both sides draw a dataset and cross-validate it. simkit also
computes the true risk, which takes one more fit and, for most models, 1,000 more rows. The ratio "same work"
adds those to scikit-learn's time. Memory is the peak allocation during `estimate`, plus the table itself.
"""

from timing import measure_once  # isort: skip

import argparse
import json
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_classif, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    ElasticNet,
    Lasso,
    LinearRegression,
    LogisticRegression,
    Ridge,
    RidgeClassifier,
    RidgeCV,
)
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, PolynomialFeatures, StandardScaler

import simkit as sk

FOLD_COUNT, TEST_SIZE = 10, 1000
MIN_SECONDS = 0.4  # for each timing in `simulate`
ALPHAS = np.logspace(-1, 3, 9)

# Each model, with the range from which its number of columns is drawn.
SIMULATED_MODELS = {
    "LinearRegression": (LinearRegression(), 5, 25),
    "Ridge": (Ridge(), 5, 25),
    "scaler, Ridge": (make_pipeline(StandardScaler(), Ridge()), 5, 25),
    "imputer, min-max, LinearRegression": (
        make_pipeline(SimpleImputer(), MinMaxScaler(), LinearRegression()),
        5,
        25,
    ),
    "scaler, RidgeCV": (make_pipeline(StandardScaler(), RidgeCV(ALPHAS)), 5, 25),
    "polynomial, scaler, Ridge": (make_pipeline(PolynomialFeatures(2), StandardScaler(), Ridge()), 3, 6),
    "scaler, PCA, LinearRegression": (make_pipeline(StandardScaler(), PCA(4), LinearRegression()), 8, 25),
    "SelectKBest, LinearRegression": (
        make_pipeline(SelectKBest(f_regression, k=5), LinearRegression()),
        20,
        60,
    ),
    "GridSearchCV(scaler, Ridge)": (
        GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": ALPHAS[::2]}),
        5,
        25,
    ),
    "scaler, Lasso": (make_pipeline(StandardScaler(), Lasso(0.1)), 5, 25),
    "variance, scaler, ElasticNet": (
        make_pipeline(VarianceThreshold(), StandardScaler(), ElasticNet(0.1)),
        5,
        25,
    ),
    "scaler, LogisticRegression": (make_pipeline(StandardScaler(), LogisticRegression()), 5, 25),
    "SelectKBest, LogisticRegression": (
        make_pipeline(SelectKBest(f_classif, k=5), LogisticRegression()),
        20,
        60,
    ),
    "scaler, RidgeClassifier": (make_pipeline(StandardScaler(), RidgeClassifier()), 5, 25),
    "LinearDiscriminantAnalysis": (LinearDiscriminantAnalysis(), 5, 25),
    "GaussianNB": (GaussianNB(), 5, 25),
    "KNeighborsRegressor": (KNeighborsRegressor(), 5, 25),
    "scaler, KNeighborsClassifier": (make_pipeline(StandardScaler(), KNeighborsClassifier()), 5, 25),
}


def get_scoring(model):
    return "accuracy" if is_classifier(model) else "neg_mean_squared_error"


def get_path(result):
    return json.loads(result.attrs["acceleration"])[0]["path"]


def measure_cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def measure_repeatedly(function, min_seconds):
    """Return the mean processor time of as many calls as take `min_seconds`."""
    durations = []
    while sum(durations) < min_seconds:
        durations.append(measure_cpu_seconds(function))
    return np.mean(durations)


def draw_dataset(rng, coef, n, has_classes):
    X = rng.standard_normal((n, len(coef)))
    if has_classes:
        return X, (rng.logistic(size=n) < X @ coef).astype(int)
    return X, X @ coef + rng.standard_normal(n)


def make_distribution(model, p):
    coef = np.r_[1.0, -1.0, 0.5, np.zeros(p - 3)]
    return coef, sk.LogisticGaussian(coef) if is_classifier(model) else sk.LinearGaussian(coef)


def measure_simulation(rng, model, n, p):
    """Return the seconds for each replicate of simkit, of `cross_val_score` and of the peer's true risk."""
    coef, distribution = make_distribution(model, p)
    draw = partial(draw_dataset, rng, coef, has_classes=is_classifier(model))
    simulate = partial(sk.simulate, distribution, model, sk.KFold(FOLD_COUNT), n=n, n_jobs=1, progress=False)
    path, reps = get_path(simulate(reps=2)), 64
    while (seconds := measure_cpu_seconds(partial(simulate, reps=reps))) < MIN_SECONDS:
        reps = int(reps * np.clip(1.3 * MIN_SECONDS / seconds, 2, 16))

    def cross_validate():
        cross_val_score(model, *draw(n), cv=KFold(FOLD_COUNT), scoring=get_scoring(model))

    def compute_true_risk():
        clone(model).fit(*draw(n)).score(*draw(TEST_SIZE))

    peer_seconds = measure_repeatedly(cross_validate, MIN_SECONDS)
    return path, seconds / reps, peer_seconds, measure_repeatedly(compute_true_risk, MIN_SECONDS / 10)


def run_simulate_section(seed, only):
    print("| Model | Rows x columns | Path | simkit, ms | cross_val_score, ms | Ratio | Same work |")
    print("|---|--:|---|--:|--:|--:|--:|")
    ratios = []
    for index, (name, (model, min_p, max_p)) in enumerate(SIMULATED_MODELS.items()):
        if only not in name:
            continue
        rng = np.random.default_rng([seed, index])
        n, p = int(rng.integers(50, 201)), int(rng.integers(min_p, max_p + 1))
        path, seconds, peer_seconds, risk_seconds = measure_simulation(rng, model, n, p)
        ratios.append(np.array([peer_seconds, peer_seconds + risk_seconds]) / seconds)
        timings = (
            f"{seconds * 1e3:.3f} | {peer_seconds * 1e3:.1f} | {ratios[-1][0]:.0f}x | {ratios[-1][1]:.0f}x"
        )
        print(f"| {name} | {n} x {p} | {path} | {timings} |", flush=True)
    if ratios:
        for label, values in {
            "Geometric mean": np.exp(np.log(ratios).mean(0)),
            "Minimum": np.min(ratios, 0),
        }.items():
            print(f"| {label} | | | | | {values[0]:.0f}x | {values[1]:.0f}x |")


def make_mixed_table(rng, X):
    """Return X with missing values in 3 columns, and with a column of text."""
    table = pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])])
    table.iloc[:, :3] = table.iloc[:, :3].mask(rng.random((len(X), 3)) < 0.05)
    return table.assign(region=rng.choice(["north", "south", "east"], len(X)))


def make_mixed_model(p):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), list(range(p))),
        (OneHotEncoder(handle_unknown="ignore"), ["region"]),
    )
    return make_pipeline(columns, Ridge())


def iter_estimate_cases(rng):
    """Yield (name, model, X, y). The slowest of scikit-learn's models are left out at the largest sizes."""
    for n in 30, *(int(size * rng.uniform(0.8, 1.25)) for size in (1000, 30_000)), 1_000_000:
        p = int(rng.integers(8, 13))
        names = ["Ridge", "scaler, Ridge", "mixed", "scaler, LogisticRegression"]
        if n < 10**6:
            names += ["scaler, PCA, LinearRegression", "scaler, RidgeCV", "scaler, Lasso"]
            names += ["LinearDiscriminantAnalysis", "GaussianNB"]
        if n < 10**4:
            names += ["GridSearchCV(scaler, Ridge)", "scaler, KNeighborsClassifier"]
        for name in names:
            model = make_mixed_model(p) if name == "mixed" else SIMULATED_MODELS[name][0]
            X, y = draw_dataset(rng, make_distribution(model, p)[0], n, is_classifier(model))
            if name == "mixed":
                name, X = "imputer, scaler, one-hot, Ridge", make_mixed_table(rng, X)
            yield name, model, X, y


def run_estimate_section(seed, only):
    print("| Model | Rows x columns | Path | simkit, ms | cross_val_score, ms | Ratio | Memory / table |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for name, model, X, y in iter_estimate_cases(np.random.default_rng(seed)):
        if only not in name:
            continue
        estimate = partial(sk.estimate, X, y, model, sk.KFold(FOLD_COUNT))
        cross_validate = partial(
            cross_val_score, model, X, y, cv=KFold(FOLD_COUNT), scoring=get_scoring(model)
        )
        tracemalloc.start()
        path = get_path(estimate())
        table_bytes = 8 * (X.size + y.size)
        memory = f"{1 + tracemalloc.get_traced_memory()[1] / table_bytes:.1f}x" if len(X) >= 10**6 else ""
        tracemalloc.stop()
        seconds, peer_seconds = (
            measure_repeatedly(function, 0.05) for function in (estimate, cross_validate)
        )
        timings = f"{seconds * 1e3:,.1f} | {peer_seconds * 1e3:,.1f} | {peer_seconds / seconds:.1f}x"
        print(f"| {name} | {len(X):,} x {X.shape[1]} | {path} | {timings} | {memory} |", flush=True)


SECTIONS = {"simulate": run_simulate_section, "estimate": run_estimate_section}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="time only the models whose name contains this text")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for section in arguments.sections or SECTIONS:
        elapsed = measure_once(partial(SECTIONS[section], arguments.seed, arguments.only))
        print(f"\n{section} took {elapsed:.0f} s.\n")
