"""Print the coverage tables of docs/which-estimator.md."""

import argparse

import numpy as np

import simkit as sk

REPS = 1000
DEFAULT_INTERVAL_SEED = 21  # The constants in the default intervals were chosen with other seeds.
PUBLISHED_INTERVALS = {
    "Wald": sk.WaldInterval(sk.KFold(10)),
    "Corrected t": sk.CorrectedT(),
    "Conservative z": sk.ConservativeZ(),
    "Bates": sk.BatesInterval(repeats=25),
}


def make_beta(p):
    return [1] + [0] * (p - 1)


def draw_skewed(rng, n):
    """Draw with lognormal noise, so that a few rows dominate the squared error."""
    X = rng.normal(size=(n, 5))
    return X, X[:, 0] + rng.lognormal(sigma=0.75, size=n)


def draw_lognormal(rng, n):
    """Draw a lognormal target, whose squared error has a very heavy tail."""
    X = rng.normal(size=(n, 5))
    return X, np.exp(X[:, 0] / 2 + rng.normal(size=n))


def draw_laplace(rng, n):
    X = rng.normal(size=(n, 5))
    return X, X[:, 0] + rng.laplace(size=n)


def draw_grouped_labels(rng, n):
    """Draw as `Clustered` does, with the sign of y as the label."""
    groups = np.arange(n) // 5
    z = 0.8**0.5 * rng.normal(size=(groups[-1] + 1, 6))[groups] + 0.2**0.5 * rng.normal(size=(n, 6))
    return z[:, :5], z[:, 0] + z[:, 5] > 0, groups


def iter_cases():
    """Yield the name, distribution, learner, loss and n of each case."""
    linear, labels = sk.LinearGaussian(make_beta(10)), sk.LogisticGaussian(make_beta(10))
    least_squares, logistic = sk.LeastSquares(), sk.Logistic(1)
    for n in (30, 100, 1000):
        yield f"Least squares, {n} x 10", linear, least_squares, "squared", n
    yield "Least squares, 200 x 80", sk.LinearGaussian(make_beta(80)), least_squares, "squared", 200
    for n in (100, 1000):
        yield f"Least squares, skewed noise, {n} x 5", draw_skewed, least_squares, "squared", n
    for groups in (10, 20, 100):
        yield f"Least squares, {groups} groups of 5", sk.Clustered(), least_squares, "squared", 5 * groups
    for n in (30, 100, 1000):
        yield f"Logistic, {n} x 10", labels, logistic, "zero_one", n
    yield (
        "Logistic, rare class, 100 x 10",
        sk.LogisticGaussian(make_beta(10), 0, -2.5),
        logistic,
        "zero_one",
        100,
    )
    yield "Logistic, log loss, 100 x 10", labels, logistic, "log", 100
    yield "Logistic, 10 groups of 5", draw_grouped_labels, logistic, "zero_one", 50
    for n in (30, 100, 1000):
        yield f"Logistic, AUC, {n} x 10", labels, logistic, "auc", n
    yield "Logistic, AUC, 20 groups of 5", draw_grouped_labels, logistic, "auc", 100
    for n in (100, 1000):
        yield f"1-NN, {n} x 10", labels, sk.NearestNeighbors(1), "zero_one", n


def iter_additional_cases():
    """Yield the cases that only the default intervals are measured on."""
    least_squares = sk.LeastSquares()
    yield "Least squares, Laplace noise, 100 x 5", draw_laplace, least_squares, "squared", 100
    for n in (30, 100, 200, 1000):
        yield f"Least squares, lognormal target, {n} x 5", draw_lognormal, least_squares, "squared", n
    for phi, n in ((0.5, 60), (0.9, 60), (0.9, 300), (0.97, 100), (0.97, 300)):
        series = sk.Autoregressive(phi=phi, horizon=1000)
        yield f"Least squares, autocorrelation {phi}, {n} x 5", series, least_squares, "squared", n


def simulate_case(intervals, distribution, learner, loss, n, seed):
    return sk.simulate(
        distribution,
        learner,
        intervals,
        n=n,
        reps=REPS,
        loss=loss,
        seed=seed,
        test_size=20_000,
        progress=False,
    )


def format_coverage(result):
    """Format the coverage, the median width (robust to outliers), and the fraction without an interval."""
    width = result.upper - result.lower
    median = float(f"{width.where(np.isfinite(width)).median().item():.2g}")
    missing = f", none in {width.isnull().mean().item():.1%}" if width.isnull().any() else ""
    return f"{result.coverage.item():.1%} ({median:g}){missing}"


def measure_default_interval(name, distribution, learner, loss, n):
    is_series = isinstance(distribution, sk.Autoregressive)
    interval = sk.TimeBlockInterval(sk.ForwardChaining(5)) if is_series else sk.StabilityInterval()
    cube = simulate_case(interval, distribution, learner, loss, n, DEFAULT_INTERVAL_SEED)
    return [format_coverage(cube), f"{np.isinf(cube.upper).mean().item():.1%}"]


def measure_published_intervals(name, distribution, learner, loss, n):
    inapplicable = {"Wald", "Bates"} if loss == "auc" else {"Bates"} if " 10 groups" in name else set()
    intervals = {label: value for label, value in PUBLISHED_INTERVALS.items() if label not in inapplicable}
    cube = simulate_case(intervals, distribution, learner, loss, n, seed=0)
    return [
        format_coverage(cube.sel(estimator=label)) if label in intervals else ""
        for label in PUBLISHED_INTERVALS
    ]


def print_table(columns, cases, measure_case, word):
    print("| Case (rows x predictors) |", " | ".join(columns), "|\n" + "|---" * (1 + len(columns)) + "|")
    for name, *settings in cases:
        if word.lower() in name.lower():
            print(f"| {name} |", " | ".join(measure_case(name, *settings)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="run only the cases whose names contain it")
    parser.add_argument("--published", action="store_true", help="measure the intervals from the literature")
    arguments = parser.parse_args()
    if arguments.published:
        print_table(PUBLISHED_INTERVALS, iter_cases(), measure_published_intervals, arguments.word)
    else:
        cases = [*iter_cases(), *iter_additional_cases()]
        print_table(["Coverage (width)", "Lower bound only"], cases, measure_default_interval, arguments.word)
