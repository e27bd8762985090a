"""The fingerprint changes with parameters, code and captured data, and with nothing else."""

import ast
import inspect
import os
import statistics
import subprocess
import sys
import textwrap
from types import CodeType

import numpy as np
import pytest
from xarray.testing import assert_identical

import simkit as sk
from simkit.exceptions import ExperimentMismatchError
from simkit.learners.conversion import as_learner
from simkit.simulation.fingerprint.comparison import find_changed_path
from simkit.simulation.fingerprint.digests import compute_digests

LINEAR_MODEL = sk.LinearGaussian([1.0, 0.0])
IMPORTS = """
import argparse, dataclasses, functools, logging, sys, time, types
import numpy as np, pandas as pd
from scipy import stats
from sklearn import linear_model, pipeline, preprocessing, tree
import simkit as sk
"""
# Each program defines `target`, whose results depend on VALUE.
DEPENDENT_PROGRAMS = {
    "constant": "def target(x): return x * VALUE",
    "global": "scale = VALUE\ndef target(x): return x * scale",
    "nested function": "scale = VALUE\ndef target(x): return sum(item * scale for item in x)",
    "closure": "target = (lambda scale: lambda x: x * scale)(VALUE)",
    "default": "def target(x, scale=VALUE): return x * scale",
    "partial": "target = functools.partial(lambda x, scale: x * scale, scale=VALUE)",
    "helper": "def helper(x): return x * VALUE\ndef target(x): return helper(x)",
    "decorated helper": "@functools.cache\ndef helper(): return VALUE\ndef target(x): return helper()",
    "vectorized": "target = np.vectorize(lambda x: x * VALUE)",
    "array": "data = np.zeros((500, 400)).T\ndata[77, 3] = VALUE\ndef target(x): return data[x]",
    "list": "data = [0.5] * 1000 + [VALUE]\ndef target(x): return data[x]",
    "set": "data = {'a', 'b', 'c', VALUE}\ndef target(x): return x in data",
    "frame": "data = pd.DataFrame({'a': ['u', 'vVALUE'], 'b': [1, 2]})\ndef target(x): return data.sample(x)",
    "categories": "data = pd.Series(['u', 'vVALUE'], dtype='category')\ndef target(x): return data[x]",
    "dict item": "config = {'scale': VALUE}\ndef target(x): return config['scale']",
    "whole dict": "config = {'scale': [{'a': VALUE}]}\ndef target(x): return config[x]",
    "namespace": "config = argparse.Namespace(scale=VALUE)\ndef target(x): return vars(config)",
    "method": "class A:\n scale = VALUE\n def get(self): return self.scale\ntarget = lambda a=A(): a.get()",
    "property": "class A:\n @property\n def scale(self): return VALUE\na = A()\ntarget = lambda: a.scale",
    "base class": "class A:\n def fit(self): return VALUE\nclass B(A): pass\ntarget = B()",
    "slots": "@dataclasses.dataclass(slots=True)\nclass A:\n scale: int\ntarget = A(VALUE)",
    "frozen distribution": "noise = stats.t(VALUE)\ndef target(rng): return noise.rvs(random_state=rng)",
    "fitted model": (
        "fit = tree.DecisionTreeRegressor().fit([[0], [1]], [0, VALUE])\ntarget = lambda X: fit.predict(X)"
    ),
    "pipeline step": (
        "target = sk.Path(pipeline.make_pipeline("
        "preprocessing.FunctionTransformer(lambda X: X * VALUE), linear_model.Ridge()))"
    ),
    "built-in with a function": "target = sk.Curve(lambda x: VALUE * x)",
    "guarded result": "limit = VALUE\ndef target(x):\n if x > limit:\n  print(x)\n  x = 0\n return x",
    "guarded error": "limit = VALUE\ndef target(x):\n if x > limit:\n  raise ValueError\n return x",
}
INDEPENDENT_PROGRAMS = {
    "docstring": "def target(x):\n 'Version VALUE.'\n return x",
    "unread item": "config = {'scale': 1, 'reps': VALUE}\ndef target(x): return config['scale']",
    "unread attribute": "args = argparse.Namespace(scale=1, reps=VALUE)\ndef target(x): return args.scale",
    "unread setting": (
        "class A:\n def make(self): return lambda: self.p\na = A()\na.p, a.reps = 1, VALUE\ntarget = a.make()"
    ),
    "printed": "start = VALUE\ndef target(x):\n print(time.time() - start, file=sys.stderr)\n return x",
    "logged": "log, run = logging.getLogger(), VALUE\ndef target(x):\n log.info(f'{run}')\n return x",
    "delay": "seconds = VALUE\ndef target(x):\n time.sleep(seconds)\n return x",
    "verbosity": "verbose = VALUE\ndef target(x):\n if verbose and x:\n  print(x)\n return x",
    "deadline": "end = VALUE\ndef target(x):\n if time.time() > end:\n  raise KeyboardInterrupt\n return x",
    "rounding": "data = np.linspace(1, 2, 9) * (1 + VALUE * 2e-16)\ndef target(x): return data[x]",
    "global generator": "np.random.random(VALUE)\nnoise = stats.t(3)\ndef target(rng): return noise.rvs()",
    "cycle": "data = [VALUE * 0]\ndata.append(data)\ndef target(x): return target(data)",
}


def compute_program_digests(program, value):
    namespace = {"__name__": "__main__"}
    exec(IMPORTS + "\n" * value + program.replace("VALUE", str(value)), namespace)
    return compute_digests({"target": namespace["target"]})


@pytest.mark.parametrize("name", DEPENDENT_PROGRAMS)
def test_fingerprint_detects_change(name):
    original, repeated, edited = (compute_program_digests(DEPENDENT_PROGRAMS[name], v) for v in (2, 2, 3))
    assert original == repeated
    assert find_changed_path(original, edited)


@pytest.mark.parametrize("name", INDEPENDENT_PROGRAMS)
def test_fingerprint_ignores_change_without_effect(name):
    original, edited = (compute_program_digests(INDEPENDENT_PROGRAMS[name], value) for value in (2, 3))
    assert original == edited


@pytest.mark.parametrize("module", [statistics, textwrap])
def test_fingerprint_ignores_formatting(module):
    def compute_code_digests(source):
        constants = compile(source, "program.py", "exec").co_consts
        return compute_digests({code.co_name: code for code in constants if isinstance(code, CodeType)})

    source = inspect.getsource(module)
    assert compute_code_digests(source) == compute_code_digests(ast.unparse(ast.parse(source)))


@pytest.mark.slow
def test_fingerprint_is_equal_in_another_process():
    program = (
        "from test_fingerprint import *\n"
        "print([compute_program_digests(program, 2) for program in DEPENDENT_PROGRAMS.values()])"
    )
    options = {"cwd": os.path.dirname(__file__), "env": os.environ | {"PYTHONHASHSEED": "1"}}
    output = subprocess.check_output([sys.executable, "-c", program], text=True, **options)
    assert ast.literal_eval(output) == [
        compute_program_digests(text, 2) for text in DEPENDENT_PROGRAMS.values()
    ]


def test_fingerprint_covers_parameter_that_repr_omits():
    from sklearn.linear_model import RidgeCV

    alphas = np.arange(1.0, 3000)
    edited_alphas = np.where(alphas == 1500, 0.5, alphas)
    original, edited = (compute_digests({"learner": as_learner(RidgeCV(a))}) for a in (alphas, edited_alphas))
    assert find_changed_path(original, edited) == "learner.estimator.alphas"


def test_fingerprint_covers_imported_user_module(tmp_path, monkeypatch):
    (tmp_path / "fingerprint_helpers.py").write_text("SCALE, REPS = 1, 1\ndef scale(x): return SCALE * x")
    monkeypatch.syspath_prepend(tmp_path)
    import fingerprint_helpers as helpers

    def import_and_scale(x):
        from fingerprint_helpers import scale

        return scale(x)

    for function in (lambda x: helpers.scale(x), import_and_scale):
        original = compute_digests({"f": function})
        helpers.REPS += 1
        assert compute_digests({"f": function}) == original
        helpers.SCALE += 1
        assert find_changed_path(original, compute_digests({"f": function})).endswith("scale > SCALE")


@pytest.mark.parametrize("is_finished", [True, False])
def test_resume_detects_edit_that_no_stored_replicate_shows(tmp_path, is_finished):
    limits, call_limit = np.array([50.0]), 1000 if is_finished else 20
    calls = []

    def estimate_clipped_variance(X, y):
        calls.append(1)
        if len(calls) > call_limit:
            raise KeyboardInterrupt
        return np.minimum(y, limits).var()

    arguments = LINEAR_MODEL, sk.LeastSquares(), {"clipped": estimate_clipped_variance}
    options = {"n": 9, "out": tmp_path / "cube.nc", "n_jobs": 1}
    try:
        sk.simulate(*arguments, reps=40, **options)
    except KeyboardInterrupt:
        call_limit = 1000
    limits[0] = 60
    with pytest.raises(ExperimentMismatchError, match=r"estimators\['clipped'\].function > limits"):
        sk.simulate(*arguments, reps=50, **options)
    limits[0] = 50
    assert_identical(sk.simulate(*arguments, reps=50, **options), sk.simulate(*arguments, n=9, reps=50))


def test_function_that_records_rare_events_resumes(tmp_path):
    outliers, counts = [], {}

    def estimate_variance(X, y):
        if y[0] > 3:
            outliers.append(y[0])
            counts[len(outliers)] = 1
        return y.var()

    for reps in (200, 400, 400):
        sk.simulate(
            LINEAR_MODEL,
            sk.LeastSquares(),
            estimate_variance,
            n=9,
            reps=reps,
            out=tmp_path / "c.nc",
            n_jobs=1,
        )
        assert 0 < len(outliers) < 20
