"""The peers of intervals.py: BatesInterval and the .632+ bootstrap in NumPy or scikit-learn.

Each takes one dataset with simkit's folds or resamples, so that the results can be compared.
"""

import numpy as np
from numpy_models import add_intercept
from scipy.special import expit, ndtri
from sklearn.linear_model import LinearRegression, LogisticRegression

MAX_CHUNK_FITS = 450  # Keeps the temporaries in the CPU cache.


def compute_losses(y, scores, logistic):
    return ((scores > 0) != y).astype(float) if logistic else (y - scores) ** 2


def fit_weighted(X, y, weights, logistic):
    """Return the linear predictor (S, n) of the fit for each row of `weights`."""
    A = add_intercept(X)
    d, (i, j) = A.shape[1], np.triu_indices(A.shape[1])
    products, packed_index = A[:, i] * A[:, j], np.empty((d, d), int)
    packed_index[i, j] = packed_index[j, i] = np.arange(len(i))

    def solve_normal_equations(curvature, residuals):
        return (
            np.linalg.solve((curvature @ products).take(packed_index, 1), (residuals @ A)[..., None])[..., 0]
            @ A.T
        )

    def run_newton(w, start):
        scores, active = np.tile(start, (len(w), 1)), np.arange(len(w))
        for _ in range(25):
            probabilities = expit(scores[active])
            step = solve_normal_equations(
                w[active] * (probabilities * (1 - probabilities) + 1e-12), w[active] * (y - probabilities)
            )
            scores[active] += step
            active = active[abs(step).max(1) > 1e-3]  # The next step would be about 1e-6.
            if not len(active):
                break
        return scores

    chunks = np.array_split(weights, -(-len(weights) // MAX_CHUNK_FITS))
    if not logistic:
        return np.concatenate([solve_normal_equations(w, w * y) for w in chunks])
    start = run_newton(np.ones((1, len(y))), np.zeros(len(y)))[0]
    return np.concatenate([run_newton(w, start) for w in chunks])


def refit_with_sklearn(X, y, weights, logistic):
    out = np.empty(weights.shape)
    for s, w in enumerate(weights):
        rows = np.arange(len(y)).repeat(w.astype(int))
        model = (LogisticRegression(alpha=0) if logistic else LinearRegression()).fit(X[rows], y[rows])
        out[s] = model.decision_function(X) if logistic else model.predict(X)
    return out


def compute_632_plus(X, y, copy_counts, logistic, fit=fit_weighted):
    """Compute .632+ from `copy_counts` (R, n), the multiplicity of each row in each resample."""
    scores = fit(X, y, np.vstack([np.ones(len(y)), copy_counts]), logistic)
    losses, omitted = compute_losses(y, scores, logistic), copy_counts == 0
    err, is_ever_omitted = losses[0].mean(), omitted.any(0)
    oob = ((losses[1:] * omitted).sum(0)[is_ever_omitted] / omitted.sum(0)[is_ever_omitted]).mean()
    gamma = compute_losses(y[:, None], scores[0], logistic).mean()
    excess = max(min(oob, gamma) - err, 0)
    rate = excess / (gamma - err) if excess else 0
    return 0.368 * err + 0.632 * oob + (0.632 / (1 - 0.368 * rate) - 0.632) * excess


def compute_block_residuals(X, y, test):
    """Compute the least-squares residuals of each block of `test` (S, T) by the leave-block-out identity."""
    Q = np.linalg.qr(add_intercept(X))[0]
    annihilator = np.eye(len(y)) - Q @ Q.T
    residuals, out = annihilator @ y, []
    for rows in np.array_split(test, -(-len(test) // MAX_CHUNK_FITS)):
        blocks = annihilator.take(rows[:, :, None] * len(y) + rows[:, None])
        out.append(np.linalg.solve(blocks, residuals[rows][..., None])[..., 0])
    return np.concatenate(out)


def compute_bates_interval(X, y, labels, logistic, fit=fit_weighted, block=False):
    """Compute the center and the 95% bounds, from the `labels` (R, n) of folds of equal size."""
    (R, n), k = labels.shape, labels.max() + 1
    folds, (f, g) = labels.argsort(1, kind="stable").reshape(R, k, -1), np.triu_indices(k, 1)

    def compute_held_out_losses(test):
        test = test.reshape(-1, test.shape[-1])
        if block:
            return compute_block_residuals(X, y, test) ** 2
        weights = np.ones((len(test), n))
        np.put_along_axis(weights, test, 0, 1)
        return compute_losses(y[test], np.take_along_axis(fit(X, y, weights, logistic), test, 1), logistic)

    outer = compute_held_out_losses(folds).reshape(R, k, -1)
    pair_means = (
        compute_held_out_losses(np.concatenate([folds[:, f], folds[:, g]], 2))
        .reshape(R, len(f), 2, -1)
        .mean(3)
    )
    inner = (pair_means[..., 1] @ np.eye(k)[f] + pair_means[..., 0] @ np.eye(k)[g]) / (k - 1)
    excess = ((inner - outer.mean(2)) ** 2 - outer.var(2, ddof=1) / (n // k)).mean()
    cv, naive = outer.mean(), outer.var() / (n - 1)
    offsets = ndtri(0.975) * np.sqrt(np.clip((k - 1) / k * excess, naive, k * naive)) * np.array([0, -1, 1])
    center = inner.mean() - (1 + (k - 2) / k) * (inner.mean() - cv)
    if logistic:
        return np.sin(np.arcsin(np.sqrt(center)) + offsets / np.sqrt(4 * cv * (1 - cv))) ** 2
    return center + offsets
