"""The peers of grid.py: batched NumPy for any learner under any splits.

Each `predict_*` peer takes X (B, n, p), y (B, n) and a SplitPlan, and returns predictions (B, S, T, M) at
the plan's test rows. All datasets use one unshuffled plan, and nothing guards against ill-conditioned data.
Both favor the peers.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy_models as models
from scipy.special import erf, expit
from sklearn.linear_model import lasso_path
from sklearn.neighbors import NearestNeighbors

_NODES = np.polynomial.legendre.leggauss(256)


@dataclass
class SplitPlan:
    """Test rows (S, T), and training rows (S, m) or None for the complement of the test rows."""

    n: int
    test: np.ndarray
    train: np.ndarray | None = None

    @property
    def leaves_one_out(self):
        return self.train is None and self.test.shape[1] == 1

    @cached_property
    def weights(self):
        counts = np.zeros((len(self.test), self.n))
        np.add.at(
            counts, (np.arange(len(counts))[:, None], self.test if self.train is None else self.train), 1
        )
        return 1 - counts if self.train is None else counts

    @cached_property
    def train_rows(self):
        return self.weights.nonzero()[1].reshape(len(self.test), -1) if self.train is None else self.train

    @property
    def fits(self):
        """The (test, train) of each split, then of the fit to all rows, which the true risk needs."""
        pairs = list(zip(self.test, self.train_rows, strict=True))
        if self.test.shape[1] < self.n:
            pairs.append((self.test[0], np.arange(self.n)))
        return pairs

    def gather_test_rows(self, at_all_rows):
        """Reduce (B, S, n, M) to (B, S, T, M)."""
        return at_all_rows[:, np.arange(len(self.test))[:, None], self.test]


def compute_grams(Z, plan):
    """Compute Z'Z over each training set, by downdating if the training rows are a complement."""
    rows = Z[:, plan.test if plan.train is None else plan.train]
    return (Z.mT @ Z)[:, None] - rows.mT @ rows if plan.train is None else rows.mT @ rows


def compute_centered_grams(X, y, plan):
    G = compute_grams(np.concatenate([models.add_intercept(X), y[..., None]], 2), plan)
    means = G[..., :1, 1:] / G[..., :1, :1]
    return G[..., 1:, 1:] - G[..., 1:, :1] * means, means[..., :-1], means[..., -1:]


def predict_minimum_norm(X, y, plan):
    """Solve in the dual. The constant added to the kernel leaves the intercept almost unpenalized."""
    K = X @ X.mT + 1e6
    if plan.train is not None:
        inner = K[:, plan.train[:, :, None], plan.train[:, None]] + 1e-6 * np.eye(plan.train.shape[1])
        return K[:, plan.test[:, :, None], plan.train[:, None]] @ np.linalg.solve(
            inner, y[:, plan.train, None]
        )
    inverse = np.linalg.inv(K)
    block = inverse[:, plan.test[:, :, None], plan.test[:, None]]
    return y[:, plan.test, None] - np.linalg.solve(block, (inverse @ y[..., None])[:, plan.test])


def predict_least_squares(X, y, plan):
    if X.shape[2] > X.shape[1]:
        return predict_minimum_norm(X, y, plan)
    Z, jitter = models.add_intercept(X), 0 if plan.train is None else 1e-12 * np.eye(X.shape[2] + 1)
    if plan.train is None and plan.test.shape[1] <= Z.shape[2]:  # block leave-out
        A, residuals = models.fit_least_squares(Z, y)
        if plan.leaves_one_out:
            return (y - models.compute_loo_residuals(A, Z, residuals))[..., None, None]
        test = plan.test
        held_out = models.compute_block_residuals(A[:, test], Z[:, test], residuals[:, test, None])
        return y[:, test, None] - held_out
    G = compute_grams(np.concatenate([Z, y[..., None]], 2), plan)
    return Z[:, plan.test] @ np.linalg.solve(G[..., :-1, :-1] + jitter, G[..., :-1, -1:])


def integrate_absolute_risk(X, y, max_degree, f, noise):
    """Integrate the absolute loss, which has no closed form, on as many nodes as simkit uses."""
    x, weights = _NODES
    Q, R = np.linalg.qr(np.polynomial.legendre.legvander(X[..., 0], max_degree))
    fitted = ((np.polynomial.legendre.legvander(x, max_degree) @ np.linalg.inv(R)) * (y[:, None] @ Q)).cumsum(
        2
    )
    t = (fitted - f(x)[:, None]) / (noise * np.sqrt(2))
    return weights @ (t * erf(t) + np.exp(-t * t) / np.sqrt(np.pi)) * noise / np.sqrt(2)


def predict_polynomial(X, y, plan, max_degree):
    Q = models.make_polynomial_basis(X[..., 0], max_degree)
    if plan.leaves_one_out:
        return (y[..., None] - models.compute_nested_residuals(Q, y, y[:, None] @ Q)[1])[:, :, None]
    G = compute_grams(np.concatenate([Q, y[..., None]], 2), plan)
    return models.predict_nested(
        Q[:, plan.test], G[..., :-1, :-1] + 1e-13 * np.eye(max_degree + 1), G[..., :-1, -1:]
    )


def predict_ridge(X, y, plan, alphas):
    X = models.reduce_columns(X)
    if plan.leaves_one_out:
        return (y[..., None] - models.RidgePath(X, y, alphas).compute_loo_residuals())[:, :, None]
    G, X_mean, y_mean = compute_centered_grams(X, y, plan)
    d, V = np.linalg.eigh(G[..., :-1, :-1])
    return ((X[:, plan.test] - X_mean) @ V) @ ((V.mT @ G[..., :-1, -1:]) / (d[..., None] + alphas)) + y_mean


def predict_tuned_ridge(X, y, plan, alphas):
    X, predictions = models.reduce_columns(X), []
    for test, train in plan.fits:
        copy_counts = None if plan.train is None else np.bincount(train)[train, None]
        path = models.RidgePath(X[:, train], y[:, train], alphas)
        best = (path.compute_loo_residuals(copy_counts) ** 2).sum(1).argmin(1)
        predictions.append(np.take_along_axis(path.predict(X[:, test]), best[:, None, None], 2))
    return np.stack(predictions[: len(plan.test)], 1)


def predict_lasso(X, y, plan, alphas, tol=1e-4):
    fits = plan.fits
    predictions = np.empty((len(X), len(fits), plan.test.shape[1], len(alphas)))
    for b, s in np.ndindex(predictions.shape[:2]):
        test, train = fits[s]
        A, target = X[b, train], y[b, train]
        X_mean, y_mean = A.mean(0), target.mean()
        A, target = np.asfortranarray(A - X_mean), target - y_mean
        gram = {"precompute": A.T @ A, "Xy": A.T @ target} if len(A) > A.shape[1] else {"precompute": False}
        coef = lasso_path(A, target, alphas=alphas, check_input=False, tol=tol, max_iter=10**5, **gram)[1]
        predictions[b, s] = (X[b, test] - X_mean) @ coef + y_mean
    return predictions[:, : len(plan.test)]


def predict_logistic(X, y, plan, alpha):
    Z = models.add_intercept(models.reduce_columns(X))
    return expit(Z[:, plan.test] @ models.fit_logistic(Z, y, alpha, plan.weights)[..., None])


def predict_gradient_descent(X, y, plan, stops, rate):
    Z = models.add_intercept(models.reduce_columns(X))
    step, coef, snapshots = rate * plan.weights / plan.weights.sum(1, keepdims=True), 0, []
    residual = y[:, None] - 0.5
    for iteration in range(1, max(stops) + 1):
        coef = coef + (step * residual) @ Z
        residual = y[:, None] - 1 / (1 + np.exp(-coef @ Z.mT))
        if iteration in stops:
            snapshots.append(coef)
    return expit(Z[:, plan.test] @ np.stack(snapshots, 3))


def average_neighbors(X, y, X_new, ks, mask=0):
    distance = models.compute_distance_scores(X, X_new) + mask
    if X.shape[-2] > 8 * max(ks):
        nearest = distance.argpartition(max(ks), -1)[..., : max(ks)]
        nearest = np.take_along_axis(nearest, np.take_along_axis(distance, nearest, -1).argsort(-1), -1)
    else:
        nearest = distance.argsort(-1)[..., : max(ks)]
    return np.take_along_axis(y[..., None, :], nearest, -1).cumsum(-1)[..., ks - 1] / ks


def predict_neighbors_sklearn(X, y, plan, ks):
    """Use scikit-learn, which is faster once the distance matrix exceeds the CPU cache."""
    predictions = np.empty((len(X), *plan.test.shape, len(ks)))
    for b in range(len(X)):
        search = NearestNeighbors(n_neighbors=max(ks), algorithm="brute")
        if plan.leaves_one_out:
            labels = y[b][search.fit(X[b]).kneighbors(return_distance=False)][:, None]
        else:
            fits = zip(plan.train_rows, plan.test, strict=True)
            labels = np.array(
                [y[b, i][search.fit(X[b, i]).kneighbors(X[b, j], None, False)] for i, j in fits]
            )
        predictions[b] = labels.cumsum(-1)[..., ks - 1] / ks
    return predictions


def predict_neighbors(X, y, plan, ks):
    if plan.n > 1000:
        return predict_neighbors_sklearn(X, y, plan, ks)
    if plan.train is not None:
        return average_neighbors(X[:, plan.train], y[:, plan.train], X[:, plan.test], ks)
    mask = np.where(plan.weights == 0, np.inf, 0).repeat(plan.test.shape[1], 0)
    return average_neighbors(X, y, X[:, plan.test.ravel()], ks, mask).reshape(len(X), *plan.test.shape, -1)


def predict_screened_least_squares(X, y, plan, keep):
    selected = models.select_correlated_columns(X, y, plan.weights, keep)
    Z = models.add_intercept(X.mT[np.arange(len(X))[:, None, None], selected].mT)
    weighted = Z.mT * plan.weights[:, None]
    coef = np.linalg.solve(weighted @ Z + 1e-12 * np.eye(keep + 1), weighted @ y[:, None, :, None])
    return plan.gather_test_rows(Z) @ coef


def compute_mean_loss(name, y, predicted):
    """Average the loss over splits and rows, from y (B, S, T, 1) and predictions (B, S, T, M)."""
    if name == "auc":
        ranks, positive_counts = predicted.argsort(2).argsort(2) + 1, y.sum(2)
        return 1 - ((ranks * y).sum(2) - positive_counts * (positive_counts + 1) / 2).sum(1) / (
            positive_counts * (y.shape[2] - positive_counts)
        ).sum(1)
    losses = {
        "squared": lambda: (y - predicted) ** 2,
        "brier": lambda: (y - predicted) ** 2,
        "absolute": lambda: np.abs(y - predicted),
        "zero_one": lambda: (predicted > 0.5) != y,
        "log": lambda: -np.log(np.abs(1 - y - predicted)),
    }
    return losses[name]().mean((1, 2))
