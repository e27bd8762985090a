"""Distribution functions that would give a wrong true risk are refused, and sound ones are not."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from sklearn import datasets

import simkit as sk
from simkit.distributions.function_adapter import as_distribution
from simkit.distributions.validation import validate_distribution
from simkit.exceptions import UserCodeError

TABLE = np.random.default_rng(0).normal(size=(1500, 3))


def draw_linear(rng, n, beta=(1, 1), noise=1):
    X = rng.normal(size=(n, len(beta)))
    return X, X @ beta + noise * rng.normal(size=n)


def split_table(table, *groups):
    return table[:, 1:], table.sum(1), *groups


def draw_clusters(rng, n, cluster_count):
    groups = rng.permutation(n) % cluster_count
    return split_table(3 * rng.normal(size=(cluster_count, 3))[groups] + rng.normal(size=(n, 3)), groups)


def draw_sine(rng, n):
    x = rng.uniform(-1, 1, n)
    return x[:, None], np.sin(rng.uniform(1, 6) * x) + 0.3 * rng.normal(size=n)


def draw_frame(rng, n):
    X = pd.DataFrame({"shop": rng.choice(list("abc"), n), "price": rng.normal(size=n)})
    return X.mask(rng.random(X.shape) < 0.1), rng.choice(["no", "yes"], n)


PER_CALL_TRUTHS = {
    "make_classification": lambda rng, n: datasets.make_classification(n, random_state=rng.integers(2**32)),
    "make_regression": lambda rng, n: datasets.make_regression(n, 10, random_state=rng.integers(2**32)),
    "make_blobs": lambda rng, n: datasets.make_blobs(n, random_state=rng.integers(2**32)),
    "dense coefficients": lambda rng, n: draw_linear(rng, n, rng.normal(size=36) / 6),
    "sparse support": lambda rng, n: draw_linear(rng, n, rng.permutation(25) < 2),
    "one weak coefficient": lambda rng, n: draw_linear(rng, n, [0.4 * rng.normal(), 0, 0, 0, 0]),
    "noise level": lambda rng, n: draw_linear(rng, n, noise=rng.uniform(0.5, 3)),
    "frequency": draw_sine,
    "with groups": lambda rng, n: (*draw_linear(rng, n, rng.normal(size=3)), np.arange(n) // 5),
}
SOUND_FUNCTIONS = {
    "linear": draw_linear,
    "make_friedman1": lambda rng, n: datasets.make_friedman1(n, random_state=rng.integers(2**32)),
    "make_moons": lambda rng, n: datasets.make_moons(n, noise=0.2, random_state=rng.integers(2**32)),
    "spawned generator": lambda rng, n: draw_linear(rng.spawn(1)[0], n),
    "heavy tails": lambda rng, n: split_table(rng.standard_cauchy((n, 3))),
    "rare events": lambda rng, n: (1.0 * (rng.random((n, 1)) < 1e-3), np.arange(n) % 2),
    "fixed design": lambda rng, n: (np.linspace(0, 1, n)[:, None], rng.normal(size=n)),
    "sorted rows": lambda rng, n: split_table(np.sort(rng.normal(size=(n, 3)), axis=0)),
    "standardized": lambda rng, n: split_table(stats.zscore(rng.normal(size=(n, 3)))),
    "finite table": lambda rng, n: split_table(TABLE[rng.choice(len(TABLE), n, replace=False)]),
    "autoregression": lambda rng, n: split_table(signal.lfilter([1], [1, -0.99], rng.normal(size=(n, 3)), 0)),
    "random walks": lambda rng, n: split_table(rng.normal(size=(n, 20)).cumsum(0)),
    "undeclared clusters": lambda rng, n: draw_clusters(rng, n, n // 20)[:2],
    "few groups": lambda rng, n: draw_clusters(rng, n, 3),
    "fixed number of groups": lambda rng, n: draw_clusters(rng, n, 10),
    "frame": draw_frame,
}


def validate_function(function, stream):
    """Validate `function` on one of several random streams, so that no test depends on a lucky seed."""

    def draw_dataset(rng, n):
        rng.random(stream)
        return function(rng, n)

    validate_distribution(as_distribution(draw_dataset, "mine", 40, None), 40)


@pytest.mark.slow
@pytest.mark.parametrize("name", PER_CALL_TRUTHS)
def test_function_with_new_truth_per_call_is_refused(name):
    with pytest.raises(UserCodeError, match=r"mine samples a different distribution.*Population"):
        validate_function(PER_CALL_TRUTHS[name], 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", SOUND_FUNCTIONS)
def test_sound_function_is_accepted(name):
    for stream in range(2):
        assert validate_function(SOUND_FUNCTIONS[name], stream) is None


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (lambda rng, n: datasets.make_classification(n, random_state=0), "ignores rng"),
        (lambda rng, n: datasets.make_friedman1(n), "different data for the same state"),
        (lambda rng, n: (rng.random((n, 1)), np.random.default_rng().random(n)), "different data"),
        (sk.Regression(stats.norm(), 2, lambda X: X @ np.random.default_rng().random(2)), "different data"),
    ],
)
def test_simulate_refuses_distribution_that_bypasses_rng(distribution, message):
    with pytest.raises(UserCodeError, match=message):
        sk.simulate(distribution, sk.NearestNeighbors(1), sk.KFold(3), n=30, reps=2)
