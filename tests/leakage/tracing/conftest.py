"""Audit scripts in one long-lived process, so that the tests import scikit-learn only once."""

import os
from textwrap import dedent

import pytest
from joblib.externals import loky
from simkit_studies.script_corpus.datasets import write_datasets
from simkit_studies.script_corpus.imports import format_imports

from simkit.leakage.tracing.records import Script, TraceRequest


@pytest.fixture(scope="session")
def trace_path(tmp_path_factory):
    """A function that audits a file in its own directory, and returns the `TraceResult`."""
    scratch_directory = tmp_path_factory.mktemp("runs")

    def run_audit(request, directory=scratch_directory):
        from simkit.leakage.tracing.analysis.audit import audit_program
        from simkit.leakage.tracing.server import import_libraries

        os.chdir(request.program.path.parent)
        import_libraries(request)
        return audit_program(request, directory, lambda purpose: None)

    with loky.ProcessPoolExecutor(1, env={"MPLBACKEND": "Agg", "OMP_NUM_THREADS": "1"}) as executor:

        def trace(path, groups=None, time=None, max_reruns=50, timeout=60):
            request = TraceRequest(Script(path), groups, time, max_reruns, timeout)
            return executor.submit(run_audit, request).result()

        yield trace


@pytest.fixture
def data_directory(tmp_path):
    write_datasets(tmp_path, seed=0)
    return tmp_path


@pytest.fixture
def trace_code(trace_path, tmp_path):
    """A function that audits code, which a clean holdout evaluation follows unless `is_complete`."""
    holdout = """
        X, y = load_wine(return_X_y=True)
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
        score = GaussianNB().fit(X_train, y_train).score(X_test, y_test)
    """

    def trace(code, is_complete=False, **options):
        code = dedent(code) + ("" if is_complete else dedent(holdout))
        (tmp_path / "train.py").write_text(format_imports(code) + code)
        return trace_path(tmp_path / "train.py", **options)

    return trace
