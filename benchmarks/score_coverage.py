"""Print the table of docs/estimate-methods.md: how often the intervals of `evaluate_learners` miss.

python benchmarks/score_coverage.py [REPS] [WORD]    # only the cases whose names contain WORD

The harness draws the datasets and the test rows. The truth is the score, on those test rows, of the named
learner fitted to the whole dataset.
"""

import sys
from collections import defaultdict

import timing  # noqa: F401  (limits BLAS to one thread)

# isort: split
import numpy as np

import simkit as sk
from simkit.advisor.calibration import fit_recalibration
from simkit.advisor.problems import make_problem
from simkit.core.metrics import expand_class_axis
from simkit.distributions.function_adapter import as_distribution
from simkit.distributions.sampler import ReplicateSampler

TEST_SIZE = 10_000
MULTICLASS_METRICS = ["accuracy", "balanced_accuracy", "f1_macro", "roc_auc", "log_loss", "brier_score"]
BINARY_METRICS = ["roc_auc", "average_precision", "accuracy", "balanced_accuracy", "precision", "recall"]
BINARY_METRICS += ["specificity", "f1", "log_loss", "brier_score"]
REGRESSION_METRICS = ["rmse", "mae", "r2"]
PANEL_PERIODS = 40


def draw_skewed(rng, n):
    X = rng.normal(size=(n, 5))
    return X, X[:, 0] + rng.lognormal(sigma=0.75, size=n)


def draw_three_classes(rng, n):
    X = rng.normal(size=(n, 5))
    return X, (X[:, :3] + [0.5, 0, -0.5] + rng.gumbel(size=(n, 3))).argmax(1)


def draw_grouped_labels(rng, n):
    groups = np.arange(n) // 5
    z = 0.8**0.5 * rng.normal(size=(groups[-1] + 1, 6))[groups] + 0.2**0.5 * rng.normal(size=(n, 6))
    return z[:, :5], z[:, 0] + z[:, 5] > 0, groups


def draw_panel(rng, n):
    """Draw groups of consecutive periods, with an effect of each group and, in a dataset, of each period."""
    groups, periods = np.divmod(np.arange(n), PANEL_PERIODS)
    if n == TEST_SIZE:  # every test row has a new group and a new period
        groups = periods = np.arange(n)
    X = rng.normal(size=(n, 5))
    noise = 0.5 * rng.normal(size=n)[groups] + 0.5 * rng.normal(size=n)[periods] + 0.7 * rng.normal(size=n)
    return X, X[:, 0] + noise, groups


def compute_weights(X):
    return np.exp(0.7 * X[:, 1])


def iter_cases():
    """Yield the name, distribution and n of each case."""
    beta = [1.5] + [0] * 4
    for n in (50, 200, 1000):
        yield f"Two classes, {n} rows", sk.LogisticGaussian(beta), n
    yield "Two classes, no signal, 100 rows", sk.LogisticGaussian([0] * 5), 100
    yield "Two classes, 10% positive, 300 rows", sk.LogisticGaussian(beta, 0, -3), 300
    yield "Two classes, 40 groups of 5", draw_grouped_labels, 200
    yield "Two classes, weighted, 200 rows", sk.LogisticGaussian(beta), 200
    yield "Three classes, 150 rows", draw_three_classes, 150
    for n in (50, 500):
        yield f"Regression, {n} rows", sk.LinearGaussian(beta), n
    yield "Regression, skewed noise, 200 rows", draw_skewed, 200
    yield "Regression, 20 groups of 5", sk.Clustered(), 100
    yield "Regression, weighted, 200 rows", sk.LinearGaussian(beta), 200
    yield "Forecast, autocorrelation 0.7, 300 rows", sk.Autoregressive(phi=0.7, horizon=10_000), 300
    yield "Panel, 20 groups of 40 periods", draw_panel, 20 * PANEL_PERIODS


def evaluate_dataset(name, batch, seed):
    X, y = batch.X[0], batch.y[0]
    learners = [
        "logistic" if batch.n_classes else "ridge",
        "least-squares" if "weighted" in name else "neighbors",
    ]
    metrics = {0: REGRESSION_METRICS, 2: BINARY_METRICS}.get(batch.n_classes, MULTICLASS_METRICS)
    time = np.arange(batch.n) if "Forecast" in name else np.arange(batch.n) % PANEL_PERIODS
    return sk.evaluate_learners(
        X,
        y,
        learners[:1] if batch.n_classes and "weighted" in name else learners,
        metrics=metrics,
        groups=None if batch.groups is None else batch.groups[0],
        time=time if "Forecast" in name or "Panel" in name else None,
        sample_weight=compute_weights(X) if "weighted" in name else None,
        features=range(batch.p),
        assume_independent=True,
        max_fits=1,
        seed=seed,
        progress=False,
    )


def predict_test_rows(result, label, X):
    """Fit the learner `label` to all rows, and predict at X."""
    problem, _ = make_problem(label, label, result.table, result.scorer.batch, result.scorer.design, None)
    batch = problem.batch
    request = sk.Request(problem.loss, new=X, output="probability" if batch.n_classes else "value")
    fits = problem.learner.fit(batch, sk.Splits.whole(batch, predict=False), request)
    return expand_class_axis(fits.at_new[0, 0, :, 0], batch.n_classes)


def iter_intervals(name, result, sample):
    """Yield the kind of each interval, the interval and its true value."""
    y = sample.y[0]
    weights = compute_weights(sample.X[0]) if "weighted" in name else np.ones(len(y))
    predictions = {label: predict_test_rows(result, label, sample.X) for label in result.descriptions}
    truths = {
        (label, metric.name): metric.formula.compute(y, values, weights, 1)
        for label, values in predictions.items()
        for metric in result.metrics
    }
    for score in result.score_records:
        yield (
            ("Scores", score.metric.name, score.learner),
            score.interval,
            truths[score.learner, score.metric.name],
        )
    for metric, a, b, interval in result.difference_records:
        yield ("Differences", metric.name), interval, truths[a, metric.name] - truths[b, metric.name]
    if winner := result.winner:
        yield ("Winner",), winner.corrected, truths[winner.learner, winner.metric.name]
    for item in result.alternatives:
        first = result.score_records[0]
        yield ("Scores", item.question), item.score, truths[first.learner, first.metric.name]
    for record in result.calibration_records[:1]:
        outcomes, p = (y == int(record.label)) * 1.0, predictions[record.learner][:, int(record.label)]
        for kind, has_slope in {"intercept": False, "slope": True}.items():
            yield (
                ("Calibration", kind),
                getattr(record, kind),
                fit_recalibration(outcomes, p, weights, has_slope).mean(),
            )


def measure_case(name, distribution, n, reps):
    """Return the rate of misses for each kind of interval. A dataset without bounds is not a miss."""
    task = "classification" if "classes" in name else "regression"
    sampler = ReplicateSampler(as_distribution(distribution, name, n, task), n, seed=0)
    datasets, misses = sampler.draw_replicates(0, reps), defaultdict(list)
    for indices, batch, samples in datasets.iter_test_samples(TEST_SIZE, "truth", 1):
        for b in range(len(batch)):
            result = evaluate_dataset(name, batch[b : b + 1], indices.start + b)
            for kind, interval, truth in iter_intervals(name, result, samples[b : b + 1]):
                misses[kind].append(truth < interval.lower - 1e-12 or truth > interval.upper + 1e-12)
    return {kind: np.mean(values) for kind, values in misses.items()}


def format_worst_rate(rates, column):
    rates = {kind[1:]: rate for kind, rate in rates.items() if kind[0] == column}
    if not rates:
        return ""
    worst = max(rates, key=rates.get)
    return f"{rates[worst]:.1%}" + (f" ({', '.join(worst)})" if worst else "")


if __name__ == "__main__":
    reps, word = int(sys.argv[1]) if len(sys.argv) > 1 else 400, " ".join(sys.argv[2:]).lower()
    columns = ["Scores", "Differences", "Winner", "Calibration"]
    print("| Case |", " | ".join(columns), "|\n" + "|---" * (1 + len(columns)) + "|")
    for name, distribution, n in iter_cases():
        if word in name.lower():
            rates = measure_case(name, distribution, n, reps)
            print(
                f"| {name} |",
                " | ".join(format_worst_rate(rates, column) for column in columns),
                "|",
                flush=True,
            )
            if high_rates := {kind: f"{rate:.1%}" for kind, rate in rates.items() if rate > 0.08}:
                print(high_rates, file=sys.stderr)
