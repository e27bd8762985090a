"""A small ridge regression problem, and reference losses from refits with scikit-learn."""

import numpy as np
from sklearn.linear_model import Ridge

import simkit as sk
from simkit.evaluation.estimation import as_problem

ALPHAS = [0.1, 8.0]


def make_data(grouped, n=46):
    """Return X, y, and either groups of unequal size or None."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 7))
    y = 2 * X[:, 0] + rng.normal(size=n)
    return X, y, rng.integers(15, size=n) if grouped else None


def make_problem(grouped, learner=None):
    X, y, groups = make_data(grouped)
    return as_problem(X, y, learner or sk.Ridge(ALPHAS), None, groups, None, 0)


def list_splits(estimator, batch):
    """List the (test, train) rows of each split of the first dataset."""
    return [chunk.rows_of(0, s, batch.n) for chunk in estimator.splits(batch) for s in range(len(chunk))]


def compute_refit_losses(X, y, train, test):
    """Compute the squared errors at the rows `test`, with a column for each of `ALPHAS`."""
    model = Ridge(np.array(ALPHAS)).fit(X[train], np.tile(y[train, None], len(ALPHAS)))
    return (y[test, None] - model.predict(X[test])) ** 2


def list_held_out_losses(problem, resampling):
    """List the test rows of each split, with their reference losses."""
    X, y = problem.batch.X[0], problem.batch.y[0]
    splits = list_splits(resampling, problem.batch)
    return [(test, compute_refit_losses(X, y, train, test)) for test, train in splits]
