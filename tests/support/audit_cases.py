"""Small datasets and validation procedures that the audit's tests share."""

import numpy as np


def make_noise_dataset(n=60, p=40, seed=0):
    """Return standard normal features, and balanced binary labels that are independent of them."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)), rng.permutation(n) % 2


def predict_nearest_neighbor(X, y, train, test):
    return y[train][((X[test, None] - X[train]) ** 2).sum(2).argmin(1)]


def score_folds(X, y, fold_codes):
    """Return the accuracy of the 1-nearest-neighbor classifier on each fold."""
    test_masks = [fold_codes == fold for fold in np.unique(fold_codes)]
    return [np.mean(predict_nearest_neighbor(X, y, ~test, test) == y[test]) for test in test_masks]


def score_without_leak(X, y):
    X, y = np.asarray(X, float), np.asarray(y).ravel()
    return score_folds(X, y, np.random.default_rng(1).permutation(len(y)) % 5)


def score_with_leak(X, y):
    """Project X onto its covariance with y on all rows, and then cross-validate."""
    X, codes = np.asarray(X, float), np.unique(np.asarray(y).ravel(), return_inverse=True)[1]
    return score_without_leak((X @ ((codes - codes.mean()) @ X))[:, None], y)


def get_finding_kinds(result):
    return [finding.kind for finding in result.findings]
