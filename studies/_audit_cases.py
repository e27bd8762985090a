"""Validation procedures with and without leaks, and their data, for measuring the audit's error rates.

The names of the cases seed their random streams.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from simkit_studies._audit_models import (
    SCORERS,
    Array,
    Model,
    Split,
    make_candidate_models,
    make_forward_splits,
    make_holdout_splits,
    make_kfold_splits,
    make_splits_from_codes,
    make_stratified_splits,
    oversample_rows,
    predict_category_means,
    predict_minority_class,
    predict_neighbors,
    predict_ridge,
    predict_with_oversampling,
    predict_with_screening,
    predict_with_tuning,
    score_splits,
    select_top_columns,
)

Generator = np.random.Generator
TEST_ROW_COUNT = 500  # new rows, on which the final model's true score is measured


class Sample(NamedTuple):
    X: Array
    y: Array
    new_X: Array
    new_y: Array
    groups: Array | None = None
    time: Array | None = None


class Case(NamedTuple):
    """A procedure to audit. `model` is the final model, whose score on new rows is the true score."""

    draw_sample: Callable[[Generator], Sample]
    metric: str
    model: Model | None  # None for a forecast that needs no fitting
    procedure: Callable[..., Any]


def _draw_target(rng: Generator, signal: Array, positive_rate: float | None) -> Array:
    y = signal + rng.normal(size=len(signal))
    return y if positive_rate is None else (y > np.quantile(y, 1 - positive_rate)).astype(int)


def make_independent_sampler(
    n: int, p: int, signal: float = 0.5, positive_rate: float | None = 0.5
) -> Callable[[Generator], Sample]:
    def draw_sample(rng: Generator) -> Sample:
        X = rng.normal(size=(n + TEST_ROW_COUNT, p))
        y = _draw_target(rng, signal * X[:, 0], positive_rate)
        return Sample(X[:n], y[:n], X[n:], y[n:])

    return draw_sample


def draw_heavy_tailed(rng: Generator) -> Sample:
    X, y, new_X, new_y, *_ = make_independent_sampler(100, 3, positive_rate=None)(rng)
    return Sample(X, np.exp(2 * y), new_X, np.exp(2 * new_y))


def draw_categorical(rng: Generator) -> Sample:
    codes = rng.integers(40, size=200 + TEST_ROW_COUNT)
    y = _draw_target(rng, 0.3 * rng.normal(size=40)[codes], 0.5)
    return Sample(codes[:200, None], y[:200], codes[200:, None], y[200:])


def draw_binary_features(rng: Generator) -> Sample:
    """Draw 12 binary features and y from one latent factor, so that rows repeat with equal labels."""
    latent_factor = rng.normal(size=200 + TEST_ROW_COUNT)
    X, y = (
        (2 * latent_factor[:, None] + rng.normal(size=(len(latent_factor), 12)) > 0) * 1.0,
        _draw_target(rng, 9 * latent_factor, 0.5),
    )
    return Sample(X[:200], y[:200], X[200:], y[200:])


def make_repeated_sampler(
    repeat_count: int, jitter: float, with_groups: bool = False
) -> Callable[[Generator], Sample]:
    """Return a sampler of 120 rows, with `repeat_count` noisy copies of each subject."""

    def draw_sample(rng: Generator) -> Sample:
        X, y, new_X, new_y, *_ = make_independent_sampler(120 // repeat_count, 10)(rng)
        subject = rng.permutation(120) // repeat_count
        X = X[subject] + jitter * rng.normal(size=(120, 10))
        return Sample(X, y[subject], new_X, new_y, groups=subject if with_groups else None)

    return draw_sample


def make_series_sampler(positive_rate: float | None) -> Callable[[Generator], Sample]:
    """Return a sampler of independent AR(1) series for X and y. The new rows are the next 120 steps."""

    def draw_sample(rng: Generator) -> Sample:
        series = rng.normal(size=(280, 6))
        for t in range(1, len(series)):
            series[t] += 0.95 * series[t - 1]
        y = series[:, 0] if positive_rate is None else (series[:, 0] > np.median(series[:160, 0])).astype(int)
        return Sample(series[:160, 1:], y[:160], series[160:, 1:], y[160:], time=np.arange(160))

    return draw_sample


def draw_prescreened(rng: Generator) -> Sample:
    X, y, new_X, new_y, *_ = make_independent_sampler(60, 500, signal=0)(rng)
    columns = select_top_columns(X, y, 15)
    return Sample(X[:, columns], y, new_X[:, columns], new_y)


def make_split_case(
    draw_sample: Callable[[Generator], Sample],
    metric: str,
    model: Model,
    make_splits: Callable[[Array], list[Split]] = lambda y: make_kfold_splits(len(y)),
) -> Case:
    """Return a case that cross-validates `model`. It has no leak if the splits suit the data."""
    return Case(draw_sample, metric, model, lambda X, y: score_splits(model, X, y, make_splits(y), metric))


def make_screening_case(draw_sample: Callable[[Generator], Sample], metric: str, column_count: int) -> Case:
    def compute_score(X: Array, y: Array) -> list[float]:
        return score_splits(
            predict_ridge, X[:, select_top_columns(X, y, column_count)], y, make_kfold_splits(len(y)), metric
        )

    return Case(
        draw_sample, metric, partial(predict_with_screening, column_count=column_count), compute_score
    )


def score_after_target_encoding(X: Array, y: Array) -> list[float]:
    return score_splits(
        predict_ridge, predict_category_means(X, y, X)[:, None], y, make_kfold_splits(len(y)), "roc_auc"
    )


def make_oversampling_case(metric: str, model: Model) -> Case:
    def compute_score(X: Array, y: Array) -> list[float]:
        rows = oversample_rows(y)
        return score_splits(model, X[rows], y[rows], make_kfold_splits(len(rows)), metric)

    return Case(draw_imbalanced, metric, partial(predict_with_oversampling, model=model), compute_score)


def make_best_model_case(candidate_count: int) -> Case:
    models = make_candidate_models(candidate_count)

    def compute_score(X: Array, y: Array) -> float:
        return max(
            sum(score_splits(model, X, y, make_kfold_splits(len(y)), "accuracy")) / 5 for model in models
        )

    return Case(
        make_independent_sampler(100, 2 * candidate_count, signal=0),
        "accuracy",
        partial(predict_with_tuning, models=models),
        compute_score,
    )


def make_best_seed_case(seed_count: int, metric: str) -> Case:
    def compute_score(X: Array, y: Array) -> float:
        return max(
            score_splits(predict_ridge, X, y, make_holdout_splits(len(y), seed), metric)[0]
            for seed in range(seed_count)
        )

    return Case(make_independent_sampler(100, 5), metric, predict_ridge, compute_score)


def make_training_score_case(n: int) -> Case:
    return Case(
        make_independent_sampler(n, 10, positive_rate=None),
        "r2",
        predict_ridge,
        lambda X, y: SCORERS["r2"](y, predict_ridge(X, y, X)),
    )


def make_known_gain_case(metric: str, noise: float) -> Case:
    """Return a synthetic case whose null gain is exactly 0.05, to measure the power at that effect size."""

    def compute_score(X: Array, y: Array) -> float:
        contrast = X[:, 0] - X[:, 0].mean()
        return min(0.55 + noise * (y @ contrast) / (y.std() * np.linalg.norm(contrast)), 1)

    return Case(make_independent_sampler(100, 1, signal=0), metric, predict_ridge, compute_score)


def score_group_folds(X: Array, y: Array, groups: Array) -> list[float]:
    return score_splits(predict_neighbors, X, y, make_splits_from_codes(groups % 5), "accuracy")


def score_persistence_forecast(X: Array, y: Array) -> float:
    return SCORERS["accuracy"](y[1:], y[:-1])


def score_moving_average(X: Array, y: Array) -> float:
    return SCORERS["r2"](y[3:], np.convolve(y, [0.8, 0.1, 0.1], "valid")[:-1])


def score_optimal_forecast(X: Array, y: Array) -> float:
    """Forecast the last label if X is unchanged, and else the running mean. This attains the baseline."""
    is_unchanged = (X[1:] == X[:-1]).all(1)
    predicted = np.where(is_unchanged, y[:-1], y.cumsum()[:-1] / np.arange(1, len(y)))
    return SCORERS["neg_mean_absolute_error"](y[-40:], predicted[-40:])


def score_after_scaling(X: Array, y: Array) -> list[float]:
    return score_splits(predict_ridge, (X - X.mean(0)) / X.std(0), y, make_stratified_splits(y), "roc_auc")


def make_single_holdout(y: Array) -> list[Split]:
    return make_holdout_splits(len(y))


def make_leave_one_out_splits(y: Array) -> list[Split]:
    return make_kfold_splits(len(y), len(y))


draw_imbalanced = make_independent_sampler(200, 20, positive_rate=0.05)
predict_five_neighbors = partial(predict_neighbors, k=5)
predict_nearly_constant = partial(predict_ridge, alpha=1e5)

LEAKY_CASES = {
    "Screening, 15 of 500": make_screening_case(make_independent_sampler(60, 500), "accuracy", 15),
    "Screening, 10 of 200": make_screening_case(
        make_independent_sampler(200, 200, positive_rate=None), "r2", 10
    ),
    "Target encoding": Case(draw_categorical, "roc_auc", predict_category_means, score_after_target_encoding),
    "Oversampling, neighbours": make_oversampling_case("accuracy", predict_five_neighbors),
    "Oversampling, linear, AUC": make_oversampling_case("roc_auc", predict_ridge),
    "Oversampling, linear, accuracy": make_oversampling_case("accuracy", predict_ridge),
    "Best of 10 models": make_best_model_case(10),
    "Best of 2 models": make_best_model_case(2),
    "Best of 10 seeds": make_best_seed_case(10, "accuracy"),
    "Best of 2 seeds, accuracy": make_best_seed_case(2, "accuracy"),
    "Best of 2 seeds, AUC": make_best_seed_case(2, "roc_auc"),
    "Training rows, n = 100": make_training_score_case(100),
    "Training rows, n = 1,000": make_training_score_case(1000),
    "Duplicates": make_split_case(make_repeated_sampler(2, 0), "accuracy", predict_neighbors),
    "Near-duplicates": make_split_case(make_repeated_sampler(2, 0.1), "accuracy", predict_neighbors),
    "Subjects in several folds": make_split_case(
        make_repeated_sampler(5, 0.7, with_groups=True), "accuracy", predict_five_neighbors
    ),
    "Shuffled series, R2": make_split_case(make_series_sampler(None), "r2", predict_five_neighbors),
    "Shuffled series, accuracy": make_split_case(
        make_series_sampler(0.5), "accuracy", predict_five_neighbors
    ),
    "Shuffled series, linear": make_split_case(make_series_sampler(None), "r2", predict_ridge),
    "Screened before the audit": make_split_case(
        draw_prescreened, "roc_auc", predict_ridge, make_stratified_splits
    ),
    **{
        f"Set gain, {label}, noise {noise}": make_known_gain_case(metric, noise)
        for metric, label in (("roc_auc", "AUC"), ("accuracy", "accuracy"))
        for noise in (0.07, 0.115)
    },
}

HONEST_CASES = {
    "Strong signal, accuracy": make_split_case(
        make_independent_sampler(100, 5, signal=5), "accuracy", predict_ridge
    ),
    "Strong signal, R2": make_split_case(
        make_independent_sampler(100, 5, signal=5, positive_rate=None), "r2", predict_ridge
    ),
    "5% class, accuracy": make_split_case(draw_imbalanced, "accuracy", predict_ridge, make_stratified_splits),
    "5% class, AUC": make_split_case(draw_imbalanced, "roc_auc", predict_ridge, make_stratified_splits),
    "5% class, oversampled inside, F1": make_split_case(
        draw_imbalanced, "f1", partial(predict_with_oversampling, model=predict_ridge), make_stratified_splits
    ),
    "5% class, one holdout": make_split_case(
        draw_imbalanced, "accuracy", predict_nearly_constant, make_single_holdout
    ),
    "Stratified folds, majority class": make_split_case(
        make_independent_sampler(50, 3), "accuracy", predict_nearly_constant, make_stratified_splits
    ),
    "Leave-one-out": make_split_case(
        make_independent_sampler(30, 3), "accuracy", predict_neighbors, make_leave_one_out_splits
    ),
    "Leave-one-out, minority class": make_split_case(
        make_independent_sampler(30, 3), "accuracy", predict_minority_class, make_leave_one_out_splits
    ),
    "Nested tuning": make_split_case(
        make_independent_sampler(90, 4),
        "accuracy",
        partial(predict_with_tuning, models=make_candidate_models(2)),
    ),
    "Screening inside the folds": make_split_case(
        make_independent_sampler(60, 200), "accuracy", partial(predict_with_screening, column_count=10)
    ),
    "Scaling before the split": Case(
        make_independent_sampler(100, 5), "roc_auc", predict_ridge, score_after_scaling
    ),
    "One holdout, accuracy": make_split_case(
        make_independent_sampler(100, 5), "accuracy", predict_ridge, make_single_holdout
    ),
    "One holdout, AUC": make_split_case(
        make_independent_sampler(100, 5), "roc_auc", predict_ridge, make_single_holdout
    ),
    "Heavy tails, squared error": make_split_case(
        draw_heavy_tailed, "neg_mean_squared_error", predict_nearly_constant, make_single_holdout
    ),
    "Heavy tails, absolute error": make_split_case(
        draw_heavy_tailed, "neg_mean_absolute_error", predict_ridge, make_single_holdout
    ),
    "Columns with few values": make_split_case(draw_binary_features, "accuracy", predict_neighbors),
    "Grouped folds": Case(
        make_repeated_sampler(5, 0.7, with_groups=True), "accuracy", predict_neighbors, score_group_folds
    ),
    "Forward splits": make_split_case(
        make_series_sampler(0.5), "accuracy", predict_five_neighbors, lambda y: make_forward_splits(len(y))
    ),
    "Forecast by the last label": Case(
        make_series_sampler(0.5), "accuracy", None, score_persistence_forecast
    ),
    "Forecast by a moving average": Case(make_series_sampler(None), "r2", None, score_moving_average),
    "Best possible forecast": Case(
        make_series_sampler(None), "neg_mean_absolute_error", None, score_optimal_forecast
    ),
}
