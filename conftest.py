"""Test configuration shared by tests/ and the doctests in simkit/."""

import os

import pytest

# Tests run scripts and commands in subprocesses, which pytest's own warning filters do not reach.
os.environ["PYTHONWARNINGS"] = "error::FutureWarning,error::DeprecationWarning:__main__"


# These tests exercise the general path, or use scikit-learn as the reference for a built-in learner.
GENERAL_PATH_TESTS = (
    "tests/adapters/",
    "tests/core/",
    "tests/distributions/",
    "tests/learners/linear/",
    "tests/learners/preprocessing/",
    "tests/test_conformance.py",
    "tests/test_custom_components.py",
    *(
        f"tests/estimators/test_{name}.py"
        for name in ("bootstrap", "cross_validation", "intervals", "tuning")
    ),
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Deselect the slow, browser and Dask tests.")


def pytest_configure(config):
    if config.getoption("--quick"):
        config.option.markexpr = "not slow and not browser and not dask"


@pytest.fixture(autouse=True)
def disable_translation(request, monkeypatch):
    """Keep scikit-learn models on the general path in `GENERAL_PATH_TESTS`."""
    if request.node.nodeid.startswith(GENERAL_PATH_TESTS):
        monkeypatch.setattr("simkit.translation.acceleration.has_sklearn_model", lambda learner: False)


@pytest.fixture
def rng():
    """A generator with a fixed seed."""
    import numpy as np

    return np.random.default_rng(0)
