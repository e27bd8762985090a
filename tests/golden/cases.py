"""The calls that produced the golden files, shared by `generate.py` and the tests.

Only documented names of simkit appear here. Function names, labels and settings seed the random streams
and identify a stored run, so an existing case never changes.
"""

import contextlib
import io
import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import simkit as sk

DATA_DIRECTORY = Path(__file__).parent / "format-1"

# NumPy guarantees the stream of RandomState, and not that of Generator.
_random_state = np.random.RandomState(0)
X = _random_state.normal(size=(60, 3)).round(4)
TARGETS = (X @ [1, -0.5, 0] + _random_state.normal(size=60)).round(4)
LABELS = (TARGETS > 0).astype(int)
GROUPS = np.arange(60) // 3


def draw_heavy_tailed(rng, n):
    features = rng.standard_normal((n, 3))
    return features, features[:, 0] + rng.standard_t(5, n)


def compute_mean(features):
    return features[..., 0] - features[..., 1] ** 2


def compute_probability(features):
    return 0.2 + 0.6 * features[..., 0]


def compute_sine(x):
    return np.sin(np.pi * x)


def compute_pinball_loss(y, prediction):
    return np.maximum(0.9 * (y - prediction), 0.1 * (prediction - y))


def estimate_subsample_variance(X, y, rng):
    return y[rng.permutation(len(y))[:10]].var()


def estimate_or_raise(X, y):
    if y[0] > 1:
        raise ValueError("y[0] is greater than 1")
    return y.var()


def define_case(distribution, learner, estimators, **options):
    """Return the keyword arguments of `sk.simulate`."""
    defaults = {"n": 30, "reps": 4, "n_jobs": 1, "progress": False}
    return {"distribution": distribution, "learner": learner, "estimators": estimators} | defaults | options


def define_cube_cases():
    """Return the keyword arguments of `sk.simulate` for each cube, by file stem."""
    linear = sk.LinearGaussian([1, -0.5, 0], noise=0.8, rho=0.3, intercept=2)
    logistic = sk.LogisticGaussian([1, -0.5, 0], rho=0.3, intercept=0.2)
    regression = sk.Regression(stats.uniform(-1, 2), 3, compute_mean, noise=0.5)
    classification = sk.Classification(stats.uniform(), 3, compute_probability)
    bootstraps = [sk.Bootstrap(kind, resamples=10) for kind in (".632+", ".632", "oob", "optimism", "naive")]
    classifiers = {
        "logistic": sk.Logistic([10, 1]),
        "gradient descent": sk.GradientDescent([2, 10], rate=0.5),
        "neighbors": sk.NearestNeighbors([5, 1]),
    }
    probability_learners = {"logistic": sk.Logistic([10, 1]), "unpenalized": sk.Logistic()}
    return {
        "regression-distributions": define_case(
            {
                "linear": linear,
                "fixed design": sk.FixedDesign(X[:30], [1, -0.5, 0]),
                "regression": regression,
                "population": sk.Population(X, TARGETS),
                "plasmode": sk.Plasmode(X, TARGETS),
                "function": draw_heavy_tailed,
            },
            sk.Ridge([10, 0.1]),
            [sk.TrainingError(), sk.KFold(5)],
            seed=7,
        ),
        "classification-distributions": define_case(
            {
                "logistic": logistic,
                "pure noise": sk.PureNoise(3),
                "classification": classification,
                "population": sk.Population(X, LABELS),
                "plasmode": sk.Plasmode(X, LABELS),
            },
            classifiers,
            [sk.KFold(5, stratify=True), sk.LeaveOneOut(), bootstraps[0]],
            loss="zero_one",
        ),
        "univariate-distributions": define_case(
            {"curve": sk.Curve(compute_sine, noise=0.3), "legendre": sk.Legendre(4, noise=0.3)},
            {"unpenalized": sk.Polynomial([0, 1, 3]), "penalized": sk.Polynomial(5, alpha=[1, 0.01])},
            [sk.LeaveOneOut(), sk.KFold(5), sk.TestSet(20)],
        ),
        "groups": define_case(
            {
                "clustered": sk.Clustered([1, -0.5, 0], group_size=3),
                "population": sk.Population(X, TARGETS, groups=GROUPS),
            },
            sk.Ridge(1),
            [sk.KFold(5), sk.KFold(5, ignore_groups=True), sk.LeaveOneOut(), sk.Holdout(), bootstraps[2]],
        ),
        "time-series": define_case(
            sk.Autoregressive([1, -0.5, 0], horizon=10),
            sk.LeastSquares(),
            [sk.ForwardChaining(3), sk.ForwardChaining(3, gap=2), sk.KFold(5, shuffle=False)],
            n=40,
        ),
        "regression-estimators": define_case(
            linear,
            sk.LeastSquares(),
            [
                sk.TrainingError(),
                sk.TestSet(50),
                sk.Holdout(),
                sk.Holdout(10),
                sk.MonteCarloCV(repeats=5),
                sk.KFold(),
                sk.KFold(4, repeats=2),
                sk.KFold(5, shuffle=False),
                sk.LeaveOneOut(),
                sk.AIC(),
                sk.AIC(noise=0.8),
                sk.BIC(),
                sk.Cp(),
                sk.GCV(),
                sk.SRM(),
                *bootstraps,
                sk.Bootstrap(),
                sk.WaldInterval(sk.KFold(5)),
                sk.CorrectedT(),
                sk.ConservativeZ(),
                sk.BatesInterval(k=4, repeats=5),
                KFold(3),
                estimate_subsample_variance,
            ],
            n=[30, 41],
        ),
        "classification-estimators": define_case(
            logistic,
            sk.Logistic(1),
            [sk.VCBound(), sk.SRM(), *bootstraps, sk.WaldInterval(sk.KFold(5), level=0.9), sk.CorrectedT()],
            n=60,
        ),
        "regression-learners": define_case(
            sk.LinearGaussian([1, -0.5, 0.25, 0, 0]),
            {
                "columns": sk.LeastSquares(columns=[0, 2], intercept=False),
                "ridge": sk.Ridge([10, 1]),
                "lasso": sk.Lasso([0.3, 0.03]),
                "best subset": sk.BestSubset([1, 3]),
                "neighbors": sk.NearestNeighbors([5, 2]),
                "screen": sk.Screen(2, sk.LeastSquares()),
                "signed screen": sk.Screen(2, sk.Ridge(1), signed=True),
                "tuned": sk.Tuned(sk.Lasso([0.3, 0.1, 0.03]), by=sk.KFold(3), rule="1se"),
            },
            [sk.TrainingError(), sk.KFold(5), sk.LeaveOneOut(), bootstraps[2]],
        ),
        "tuned": define_case(
            linear,
            sk.Tuned(sk.Ridge([30, 3, 0.3]), by=sk.KFold(3)),
            [sk.KFold(5), sk.Contaminated(sk.KFold(5)), sk.BiasCorrected(sk.KFold(5), resamples=50)],
        ),
        "screen": define_case(
            sk.PureNoise(100),
            sk.Screen(5, sk.NearestNeighbors(1)),
            {"nested": sk.KFold(5), "contaminated": sk.Contaminated(sk.KFold(5))},
        ),
        "grid": define_case(
            sk.grid(sk.Legendre, degree=[2, 5], noise=[0.1, 0.5]),
            sk.Polynomial([1, 2, 4]),
            {"holdout": sk.Holdout(0.25), "5-fold": sk.KFold(5)},
            n=[20, 30],
            split_risk=True,
        ),
        "external-learners": define_case(
            linear,
            {
                "pipeline": make_pipeline(StandardScaler(), Ridge(alpha=2.0)),
                "tree": sk.Path(DecisionTreeRegressor(min_samples_leaf=5, random_state=0), max_depth=[1, 2]),
                # Its random_state is None, so the replicate seeds it.
                "random tree": DecisionTreeRegressor(max_depth=2, splitter="random"),
            },
            [sk.KFold(3)],
            reps=3,
            test_size=100,
        ),
        "statsmodels": define_case(linear, sk.Statsmodels(sm.OLS), [sk.KFold(3), sk.AIC(), sk.BIC()], reps=3),
        "loss-absolute": define_case(linear, sk.Ridge(1), [sk.KFold(5), bootstraps[0]], loss="absolute"),
        "loss-function": define_case(linear, sk.Ridge(1), [sk.KFold(5)], loss=compute_pinball_loss),
        "loss-log": define_case(
            logistic, probability_learners, [sk.KFold(5), sk.AIC(), sk.BIC()], n=80, loss="log"
        ),
        "loss-brier": define_case(logistic, classifiers, [sk.KFold(5), bootstraps[0]], loss="brier"),
        "loss-auc": define_case(logistic, sk.Logistic(1), [sk.KFold(3, stratify=True)], n=60, loss="auc"),
        "failed-replicates": define_case(
            sk.LinearGaussian([1, 0]), sk.LeastSquares(), [estimate_or_raise, sk.KFold(5)], reps=12
        ),
        # A sampling block holds about 2**20 values, here 8 replicates, and at most 1,024 replicates.
        "block-value-limit": define_case(
            sk.LinearGaussian([0.1] * 99), sk.LeastSquares(columns=[0, 98]), [sk.Holdout()], n=1000, reps=10
        ),
        "block-replicate-limit": define_case(
            sk.LinearGaussian([1]), sk.LeastSquares(), [sk.Holdout()], n=10, reps=1030
        ),
        # A block of test rows holds about 2**19 values, here 4 replicates, predicted in chunks of 2.
        "test-row-chunks": define_case(
            regression, sk.Ridge(list(range(20, 0, -1))), [sk.TestSet(20_000)], reps=6, test_size=20_000
        ),
    }


def define_checkpoint_case(on_call):
    """Return the arguments of the interrupted run, whose function estimator calls `on_call(y)`."""

    def estimate_variance(X, y):
        on_call(y)
        return y.var()

    estimators = {"variance": estimate_variance, "interval": sk.WaldInterval(sk.KFold(5))}
    return define_case(sk.LinearGaussian([1, 0]), sk.Ridge([10, 1]), estimators, reps=200)


def compute_results():
    """Return the Datasets of the calls other than `sk.simulate`, by name."""
    estimators = [sk.KFold(5), sk.LeaveOneOut(), sk.Bootstrap(resamples=20), sk.CorrectedT()]
    tuned = sk.Tuned(sk.Logistic([100, 10, 1]), by=sk.KFold(3))
    cube = sk.simulate(**define_cube_cases()["grid"]).sel(degree=5, noise=0.5, n=30)
    return {
        "estimate-regression": sk.estimate(X, TARGETS, sk.Ridge([10, 1]), estimators, seed=3),
        "estimate-classification": sk.estimate(X, LABELS, tuned, [sk.KFold(5)], loss="log"),
        "estimate-groups": sk.estimate(X, TARGETS, sk.Ridge(1), [sk.KFold(5)], groups=GROUPS),
        "estimate-time": sk.estimate(X, TARGETS, sk.Ridge(1), [sk.ForwardChaining(3)], time=-np.arange(60)),
        "compare": sk.compare(X, TARGETS, sk.Ridge(1), sk.Ridge(100), sk.CorrectedT()),
        "decompose": sk.decompose(sk.Curve(compute_sine, noise=0.3), sk.Polynomial([0, 1]), n=10, reps=20),
        "selection": sk.selection(cube),
        "selection-split-risk": sk.selection(cube, against="split_risk"),
        "contrast": sk.contrast(cube, "holdout", "5-fold"),
    }


STUDY_SOURCE = '''"""Does 2-fold cross-validation overstate the risk?"""

import simkit as sk


class Folds(sk.Study):
    n: list[int] = sk.setting([20, 40], "rows in each dataset", low=4)
    reps = 40

    def setup(self):
        return "Least squares on three normal predictors."

    def run(self):
        distribution, learner = sk.LinearGaussian([1, 1, 0]), sk.LeastSquares()
        self.simulate(distribution, learner, {"2-fold": sk.KFold(2)}, n=self.n)
        self.store("decomposition", sk.decompose(distribution, learner, n=20, reps=10))

    def claims(self, data):
        bias = sk.measure(data["cube"], "bias")
        yield sk.Claim("Two folds overstate the risk.", bias, "bias", above=0, published="positive")

    def tables(self, data):
        yield "The errors of 2-fold cross-validation.", data["cube"]

    def figures(self, data):
        yield "The bias against n.", sk.plot.bias(data["cube"])
'''

PROCEDURE_SOURCE = """import numpy as np


def score_training_rows(X, y):
    design = np.vander(np.asarray(X)[:, 0], 4)
    design = np.column_stack([design, np.sin(np.asarray(X)[:, 1:2] * np.arange(1, 30))])
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    return 1 - np.var(residuals) / np.var(y)
"""

STUDY_COMMAND = "run folds.py --out study --jobs 1"
_ESTIMATE_COMMAND = "estimate table.csv --target y --features a,b,c --jobs 1"
JSON_COMMANDS = {
    "list": "list",
    "run": "run folds.py --out run --jobs 1",
    "reproduce": "reproduce folds.py --out reproduce --jobs 1",
    "audit": "audit table.csv --target y --procedure procedure.py:score_training_rows --metric r2 --jobs 1",
    "audit-data": "audit table.csv --target y --jobs 1",
    "estimate": _ESTIMATE_COMMAND,
    "estimate-advise": f"{_ESTIMATE_COMMAND} --advise --reps 10 --max-fits 60",
}


def write_command_inputs():
    """Write the files that the commands read into the working directory."""
    Path("folds.py").write_text(STUDY_SOURCE, encoding="utf-8")
    Path("procedure.py").write_text(PROCEDURE_SOURCE, encoding="utf-8")
    # The column `copy` causes a finding in the audit's data checks.
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(copy=2 * TARGETS, y=TARGETS)
    table.to_csv("table.csv", index=False)


def run_command(command):
    """Run `python -m simkit.cli COMMAND` in this process, and return its exit status and stdout."""
    stdout, exit_status = io.StringIO(), 0
    with mock.patch.object(sys, "argv", ["simkit", *command.split()]), contextlib.redirect_stdout(stdout):
        try:
            runpy.run_module("simkit.cli", run_name="__main__")
        except SystemExit as error:
            exit_status = error.code or 0
    return exit_status, stdout.getvalue()


def collect_key_paths(value, prefix=""):
    """Return the nested keys of a JSON value, as paths such as `.claims[].outcome`."""
    if isinstance(value, list):
        return set().union(*(collect_key_paths(item, f"{prefix}[]") for item in value))
    if isinstance(value, dict):
        children = {f"{prefix}.{key}": child for key, child in value.items()}
        return set(children).union(*(collect_key_paths(child, path) for path, child in children.items()))
    return set()


def get_json_keys(command):
    """Return the key paths of the command's `--json` output."""
    exit_status, stdout = run_command(f"{command} --json")
    assert exit_status in (0, 1, 3), f"simkit {command} exited with {exit_status}"  # 1 and 3 are verdicts
    return collect_key_paths(json.loads(stdout))
