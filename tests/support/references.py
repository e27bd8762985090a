"""Independent implementations of the built-in learners, by scikit-learn, statsmodels or brute force.

A path function maps training data (X, y) to one `ReferenceFit` for each candidate.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
import statsmodels.api as sm
from scipy.special import expit
from sklearn import config_context, linear_model
from sklearn.neighbors import KNeighborsRegressor

import simkit as sk


class ReferenceFit(NamedTuple):
    predict: Callable
    dof: float
    vc: float


def make_path(fit_candidate, values, **options):
    """Return the path function that calls `fit_candidate(X, y, value)` for each of `values`."""
    return lambda X, y: [fit_candidate(X, y, value, **options) for value in values]


def add_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def fit_least_squares(X, y):
    """Fit the one-candidate path of ordinary least squares."""
    model = linear_model.LinearRegression().fit(X, y)
    return [ReferenceFit(model.predict, model.rank_ + 1, model.rank_ + 1)]


def fit_polynomial(X, y, degree):
    results = sm.OLS(y, np.vander(X[:, 0], degree + 1)).fit()
    return ReferenceFit(lambda X_new: np.polyval(results.params, X_new[:, 0]), degree + 1, degree + 1)


def fit_ridge(X, y, alpha):
    eigenvalues = np.linalg.svd(X - X.mean(0), compute_uv=False) ** 2
    dof = 1 + (eigenvalues / (eigenvalues + alpha)).sum()
    return ReferenceFit(linear_model.Ridge(alpha, solver="svd").fit(X, y).predict, dof, dof)


def fit_lasso(X, y, alpha):
    model = linear_model.Lasso(alpha, tol=1e-14, max_iter=100_000).fit(X, y)
    dof = 1 + np.count_nonzero(model.coef_)
    return ReferenceFit(model.predict, dof, dof)


def fit_best_subset(X, y, size):
    subsets = [list(columns) for columns in combinations(range(X.shape[1]), size)]
    solutions = [np.linalg.lstsq(add_intercept(X[:, columns]), y) for columns in subsets]
    best_index = np.argmin([residual_sums[0] for _, residual_sums, *_ in solutions])
    columns, coef = subsets[best_index], solutions[best_index][0]
    return ReferenceFit(lambda X_new: add_intercept(X_new[:, columns]) @ coef, size + 1, size + 1)


def fit_neighbors(X, y, k):
    return ReferenceFit(KNeighborsRegressor(k).fit(X, y).predict, len(y) / k, len(y) / k)


def fit_logistic(X, y, alpha):
    model = linear_model.LogisticRegression(alpha=alpha, solver="newton-cholesky", tol=1e-12).fit(X, y)
    Z, weights = add_intercept(X), model.predict_proba(X).prod(1)
    hessian = Z.T * weights @ Z
    dof = np.trace(np.linalg.solve(hessian + np.diag([0] + [alpha] * X.shape[1]), hessian))
    return ReferenceFit(lambda X_new: model.predict_proba(X_new)[:, 1], dof, Z.shape[1])


def fit_descent(X, y, step_count, rate):
    Z = add_intercept(X)
    coef = np.zeros(Z.shape[1])
    for _ in range(step_count):
        coef -= rate * Z.T @ (expit(Z @ coef) - y) / len(y)
    dof = (1 - (1 - rate * np.linalg.eigvalsh(Z.T @ Z / (4 * len(y)))) ** step_count).sum()
    return ReferenceFit(lambda X_new: expit(add_intercept(X_new) @ coef), dof, Z.shape[1])


class ScreenedPath:
    """The path function that applies `fit_path` to the columns most correlated with y."""

    def __init__(self, column_counts, fit_path):
        self.column_counts, self.fit_path = column_counts, fit_path

    def __call__(self, X, y, screening_data=None):
        X_screen, y_screen = screening_data or (X, y)
        order = np.argsort(-np.abs(np.corrcoef(X_screen.T, y_screen)[-1, :-1]))
        return [
            fit._replace(predict=lambda X_new, fit=fit, columns=columns: fit.predict(X_new[:, columns]))
            for columns in (np.sort(order[:count]) for count in self.column_counts)
            for fit in self.fit_path(X[:, columns], y)
        ]


class ReferenceLearner(sk.Learner):
    """Has the traits and the candidates of `original`, but refits `fit_path` on each split."""

    def __init__(self, original, fit_path):
        self.original, self.fit_path, self.cache = original, fit_path, {}

    traits = property(lambda self: self.original.traits)
    candidates = property(lambda self: self.original.candidates)

    def _fit_split(self, X, y, train, contaminated):
        """Return the candidates' fits to the rows `train`, and their predictions at all rows (n, M)."""
        screens_all_rows = contaminated and isinstance(self.fit_path, ScreenedPath)
        key = X.tobytes(), y.tobytes(), train.tobytes(), screens_all_rows
        if key not in self.cache:
            options = {"screening_data": (X, y)} if screens_all_rows else {}
            with config_context(assume_finite=True, skip_parameter_validation=True):
                fits = self.fit_path(X[train], y[train], **options)
            self.cache[key] = fits, np.column_stack([fit.predict(X) for fit in fits])
        return self.cache[key]

    def fit(self, batch, splits, request):
        outputs = defaultdict(list)
        for b, s in np.ndindex(splits.test.shape[:2]):
            _, train = splits.rows_of(b, s, batch.n)
            fits, predictions = self._fit_split(batch.X[b], batch.y[b], train, request.contaminated)
            outputs["held_out"].append(predictions[splits.test[b, s]])
            outputs["dof"].append([[fit.dof for fit in fits]])
            outputs["vc"].append([[fit.vc for fit in fits]])
            if request.new is not None:
                X_new = request.new[b % len(request.new)]
                outputs["at_new"].append(np.column_stack([fit.predict(X_new) for fit in fits]))
        flat_fits = sk.Fits(**{name: np.array(values, float) for name, values in outputs.items()})
        return flat_fits.map(lambda array: array.reshape(*splits.test.shape[:2], *array.shape[1:]))
