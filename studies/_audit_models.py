"""Minimal NumPy models, splits and metrics, fast enough for the 100,000 validations of `audit-power`."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

Array = np.ndarray
Model = Callable[[Array, Array, Array], Array]  # (X, y, new_X) -> predictions; above 0.5 means class 1
Split = tuple[Array, Array]


def compute_accuracy(y: Array, predicted: Array) -> float:
    return np.count_nonzero(y == (predicted > 0.5)) / len(y)


def compute_auc(y: Array, predicted: Array) -> float:
    differences = predicted[y == 1, None] - predicted[y == 0]
    return (1 + np.sign(differences).sum() / differences.size) / 2 if differences.size else np.nan


def compute_f1(y: Array, predicted: Array) -> float:
    return 2 * (y @ (predicted > 0.5)) / max(1, y.sum() + np.count_nonzero(predicted > 0.5))


SCORERS: dict[str, Callable[[Array, Array], float]] = {
    "accuracy": compute_accuracy,
    "roc_auc": compute_auc,
    "f1": compute_f1,
    "r2": lambda y, predicted: 1 - ((y - predicted) ** 2).sum() / max(len(y) * y.var(), 1e-12),
    "neg_mean_squared_error": lambda y, predicted: -((y - predicted) ** 2).mean(),
    "neg_mean_absolute_error": lambda y, predicted: -np.abs(y - predicted).mean(),
}


def predict_ridge(X: Array, y: Array, new_X: Array, alpha: float = 1) -> Array:
    X_mean, y_mean = X.sum(0) / len(y), y.sum() / len(y)
    X = X - X_mean
    gram = X.T @ X
    gram.flat[:: len(gram) + 1] += alpha
    return y_mean + (new_X - X_mean) @ np.linalg.solve(gram, y @ X)


def predict_neighbors(X: Array, y: Array, new_X: Array, k: int = 1) -> Array:
    distances = (X * X).sum(1) - 2 * new_X @ X.T
    return y[distances.argmin(1)] if k == 1 else y[distances.argpartition(k)[:, :k]].mean(1)


def predict_minority_class(X: Array, y: Array, new_X: Array) -> Array:
    """Predict the minority class of y. With fixed class counts, its leave-one-out accuracy is 1."""
    return np.full(len(new_X), 1 - y.sum() / len(y))


def select_top_columns(X: Array, y: Array, column_count: int) -> Array:
    return np.abs((y - y.mean()) @ X).argpartition(-column_count)[-column_count:]


def predict_with_screening(X: Array, y: Array, new_X: Array, column_count: int) -> Array:
    columns = select_top_columns(X, y, column_count)
    return predict_ridge(X[:, columns], y, new_X[:, columns])


def predict_category_means(X: Array, y: Array, new_X: Array) -> Array:
    """Predict the smoothed mean of y in the row's category, which is its first column."""
    codes, new_codes = X[:, 0].astype(int), new_X[:, 0].astype(int)
    size = max(codes.max(), new_codes.max()) + 1
    return ((np.bincount(codes, y, size) + y.mean()) / (np.bincount(codes, minlength=size) + 1))[new_codes]


def oversample_rows(y: Array) -> Array:
    """Return row indices that repeat the minority class up to the size of the majority class."""
    minority_rows, majority_rows = sorted([np.flatnonzero(y == 1), np.flatnonzero(y == 0)], key=len)
    return (
        np.concatenate([majority_rows, np.resize(minority_rows, len(majority_rows))])
        if len(minority_rows)
        else majority_rows
    )


def predict_with_oversampling(X: Array, y: Array, new_X: Array, model: Model) -> Array:
    rows = oversample_rows(y)
    return model(X[rows], y[rows], new_X)


def make_candidate_models(candidate_count: int) -> list[Model]:
    """Return models that use disjoint pairs of columns."""

    def predict_from_pair(X: Array, y: Array, new_X: Array, first_column: int) -> Array:
        pair, y_mean = slice(first_column, first_column + 2), y.sum() / len(y)
        return y_mean + new_X[:, pair] @ ((y - y_mean) @ X[:, pair]) / len(y)

    return [partial(predict_from_pair, first_column=2 * i) for i in range(candidate_count)]


def predict_with_tuning(X: Array, y: Array, new_X: Array, models: list[Model]) -> Array:
    splits = make_kfold_splits(len(y), 3)
    best_model = max(models, key=lambda model: np.mean(score_splits(model, X, y, splits, "accuracy")))
    return best_model(X, y, new_X)


def make_splits_from_codes(fold_codes: Array) -> list[Split]:
    return [
        ((fold_codes != fold).nonzero()[0], (fold_codes == fold).nonzero()[0])
        for fold in range(fold_codes.max() + 1)
    ]


@cache
def make_kfold_splits(n: int, k: int = 5, seed: int = 0) -> list[Split]:
    return make_splits_from_codes(np.random.default_rng(seed).permutation(n) % k)


def make_stratified_splits(y: Array, k: int = 5) -> list[Split]:
    return make_splits_from_codes(y.argsort(kind="stable").argsort() % k)


def make_holdout_splits(n: int, seed: int = 0) -> list[Split]:
    return make_kfold_splits(n, 5, seed)[:1]


def make_forward_splits(n: int, k: int = 5) -> list[Split]:
    size = n // (k + 1)
    return [(np.arange(start), np.arange(start, start + size)) for start in range(n - k * size, n, size)]


def score_splits(model: Model, X: Array, y: Array, splits: list[Split], metric: str) -> list[float]:
    return [SCORERS[metric](y[test], model(X[train], y[train], X[test])) for train, test in splits]
