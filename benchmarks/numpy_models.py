"""The batched NumPy models that race_peers.py, grid_peers.py and interval_peers.py have in common.

Shapes use B datasets, n rows, q coefficients, S splits, T test rows and M candidates. Nothing here guards
against ill-conditioned data, which favors the peers.
"""

import numpy as np


def add_intercept(X):
    return np.concatenate([np.ones((*X.shape[:-1], 1)), X], -1)


def fit_least_squares(Z, y):
    """Return A = Z inv(Z'Z), so that the hat matrix is A Z', and the residuals (B, n)."""
    A = Z @ np.linalg.inv(Z.mT @ Z)
    return A, y - (A @ (Z.mT @ y[..., None]))[..., 0]


def compute_loo_residuals(A, Z, residuals):
    """Compute the leave-one-out residuals e/(1 - h), (B, n)."""
    return residuals / (1 - (A * Z).sum(-1))


def compute_block_residuals(A_test, Z_test, residuals_test):
    """Compute the leave-block-out residuals inv(I - H_tt) e_t, (B, S, T, 1), from each block's rows."""
    return np.linalg.solve(np.eye(Z_test.shape[-2]) - A_test @ Z_test.mT, residuals_test)


def make_polynomial_basis(x, max_degree):
    """Return an orthonormal basis (B, n, q) whose first d + 1 columns span the polynomials of degree d."""
    return np.linalg.qr(np.polynomial.legendre.legvander(x, max_degree)).Q


def compute_nested_residuals(Q, y, coef):
    """Compute the training and leave-one-out residuals (B, n, q) of each prefix of Q, given Q'y (B, 1, q)."""
    residuals = y[..., None] - (Q * coef).cumsum(-1)
    return residuals, residuals / (1 - (Q * Q).cumsum(-1))


def predict_nested(Q_test, gram, moment):
    """Predict (B, S, T, q) with each prefix of the columns, from each training set's Q'Q and Q'y."""
    inverse_factor = np.linalg.inv(np.linalg.cholesky(gram))
    return ((Q_test @ inverse_factor.mT) * (inverse_factor @ moment).mT).cumsum(-1)


def reduce_columns(X):
    """If p > n, return n columns whose rows have the same inner products."""
    return np.linalg.cholesky(X @ X.mT) if X.shape[2] > X.shape[1] else X


class RidgePath:
    """Ridge regression of y (B, n) on X (B, n, p) for all `alphas`, from one eigendecomposition.

    It decomposes X'X or, if p > n, X X' (the dual form).
    """

    def __init__(self, X, y, alphas):
        self.X_mean, self.y_mean = X.mean(1, keepdims=True), y.mean(1)[:, None, None]
        self.X, self.y = X - self.X_mean, y[..., None] - self.y_mean
        self.is_dual = X.shape[2] > X.shape[1]
        self.eigenvalues, self.V = np.linalg.eigh(self.X @ self.X.mT if self.is_dual else self.X.mT @ self.X)
        self.shrinkage = 1 / (self.eigenvalues[..., None] + alphas)
        self.coef = (self.V.mT @ (self.y if self.is_dual else self.X.mT @ self.y)) * self.shrinkage

    def predict(self, X):
        features = (X - self.X_mean) @ self.X.mT if self.is_dual else X - self.X_mean
        return (features @ self.V) @ self.coef + self.y_mean

    def compute_loo_residuals(self, copy_counts=None):
        """Compute the residuals (B, n, M) with each row left out, with all its `copy_counts` (n, 1)."""
        U, n = self.V * self.eigenvalues[:, None] if self.is_dual else self.X @ self.V, self.X.shape[1]
        leverages = (U * (self.V if self.is_dual else U)) @ self.shrinkage
        if copy_counts is None:
            return (self.y - U @ self.coef) / (1 - 1 / n - leverages)
        return (self.y - U @ self.coef) / (1 - copy_counts / n - copy_counts * leverages)


def fit_logistic(Z, y, alpha, weights):
    """Fit a penalized logistic regression for each row of `weights` (S, n), and return coef (..., S, q).

    Z is (..., n, q) and y is (..., n). Newton's method takes six steps on all rows, then three for each
    split; a single split takes six steps of its own.
    """
    q, y = Z.shape[-1], y[..., None, :]
    penalty = np.diag(np.arange(q) > 0) * alpha
    # With more than three splits, one product with the rows' outer products gives all Hessians faster.
    outer = (Z[..., None] * Z[..., None, :]).reshape(*Z.shape[:-1], -1) if len(weights) > 3 else None

    def run_newton(coef, weights, step_count):
        for _ in range(step_count):
            P = 1 / (1 + np.exp(-coef @ Z.mT))
            curvature = weights * P * (1 - P)
            if outer is None:
                H = (Z.mT[..., None, :, :] * curvature[..., None, :]) @ Z[..., None, :, :]
            else:
                H = (curvature @ outer).reshape(*curvature.shape[:-1], q, q)
            gradient = (weights * (y - P)) @ Z - coef @ penalty
            coef = coef + np.linalg.solve(H + penalty, gradient[..., None])[..., 0]
        return coef

    zeros = np.zeros((*Z.shape[:-2], 1, q))
    if len(weights) == 1:
        return run_newton(zeros, weights, 6)
    return run_newton(run_newton(zeros, 1, 6), weights, 3)


def select_correlated_columns(X, y, weights, column_count):
    """Select the columns most correlated with y under each row of `weights` (S, n), as (..., S, count)."""
    sizes = weights.sum(1, keepdims=True)
    covariances = ((y[..., None, :] - (y @ weights.T)[..., None] / sizes) * weights) @ X
    scores = covariances**2 / (weights @ (X * X) - (weights @ X) ** 2 / sizes)
    return np.argpartition(-scores, column_count, axis=-1)[..., :column_count]


def compute_distance_scores(X, X_new):
    """Compute |x - x_new|^2 - |x_new|^2, (..., T, n), which orders the neighbors as the distance does."""
    return (X * X).sum(-1)[..., None, :] - 2 * X_new @ X.mT
