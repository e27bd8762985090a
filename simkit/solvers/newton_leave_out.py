"""Approximate the fit without each unit by one Newton step from the fit to all rows.

A unit is a row or a group of rows. The step is that of Rahnama Rad and Maleki (2020), extended to groups.
Shapes use n rows, q columns with the intercept, K linear predictors for each row (1 unless the model is
multinomial), D <= K q free parameters, and N units of m rows each.
"""

from dataclasses import dataclass

import numpy as np

from simkit.solvers.class_predictions import convert_to_probabilities
from simkit.utils.chunking import iter_slices

_MAX_CHUNK_ELEMENTS = 2**20
_MIN_RELATIVE_EIGENVALUE = 1e-12
# The step grows as 1/(1 - leverage). Leverages sum to at most D, so few units can exceed this.
_MAX_LEVERAGE = 0.9


@dataclass(frozen=True, eq=False)
class _Expansion:
    """The second-order expansion of a training objective at its minimum.

    Attributes
    ----------
    design : (n, q)
    linear : (n, K)
        The linear predictors.
    gradient, curvature : (n, K) and (n, K, K)
        The derivatives of each row's weighted loss by its linear predictors.
    ridge : float
        The second derivative of the penalty by each slope.
    row_penalty_gradient : (q,) or None
        The gradient of the penalty for each unit of sample weight, if the penalty grows with that weight.
    """

    design: np.ndarray
    linear: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    ridge: float = 0
    row_penalty_gradient: np.ndarray | None = None


def predict_lasso(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    unit_rows: list[np.ndarray],
    coef: np.ndarray,
    alphas: np.ndarray,
) -> np.ndarray:
    """Predict each row (n, M) without its unit, given `coef` (1 + p, M). NaN marks a unit to refit.

    The result is exact for a unit whose removal changes the sign of no slope.
    """
    predictions = np.empty((len(y), len(alphas)))
    for index, alpha in enumerate(alphas):
        active = np.flatnonzero(coef[1:, index])
        slopes, columns = coef[1 + active, index], X[:, active]
        linear = (coef[0, index] + columns @ slopes)[:, None]
        expansion = _Expansion(
            _make_design(columns),
            linear,
            weights[:, None] * (linear - y[:, None]),
            weights[:, None, None],
            row_penalty_gradient=np.append(0, alpha * np.sign(slopes)),
        )
        predictions[:, index] = _remove_units(expansion, weights, unit_rows)[:, 0]
    return predictions


def predict_logistic(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    unit_rows: list[np.ndarray],
    coef: np.ndarray,
    alphas: np.ndarray,
) -> np.ndarray:
    """Predict probabilities as `predict_lasso` does. A multinomial `coef` and result have a class axis."""
    design, is_binary, predictions = _make_design(X), coef.ndim == 2, []
    labels = np.ones(1) if is_binary else np.arange(coef.shape[2])

    def compute_probabilities(linear: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -linear)) if is_binary else convert_to_probabilities(linear.copy())

    for index, alpha in enumerate(alphas):
        linear = (coef[0, index] + X @ coef[1:, index]).reshape(len(y), -1)
        probabilities = compute_probabilities(linear)
        gradient = weights[:, None] * (probabilities - (y[:, None] == labels))
        curvature = (weights[:, None] * probabilities)[..., None] * (
            np.eye(len(labels)) - probabilities[:, None]
        )
        expansion = _Expansion(design, linear, gradient, curvature, ridge=alpha)
        predictions.append(compute_probabilities(_remove_units(expansion, weights, unit_rows)))
    return np.hstack(predictions) if is_binary else np.stack(predictions, 1)


def _make_design(X: np.ndarray) -> np.ndarray:
    """Center the columns, rotate them onto at most n, and prepend the intercept. Neither changes a step."""
    X = X - X.mean(0)
    if X.shape[1] > len(X):
        X = np.linalg.qr(X.T, mode="r").T
    return np.column_stack([np.ones(len(X)), X])


def _factor_inverse_hessian(expansion: _Expansion) -> np.ndarray:
    """Return F (K, q, D), such that F F' is a generalized inverse of the Hessian."""
    design, q, K = expansion.design, expansion.design.shape[1], expansion.linear.shape[1]
    hessian = np.empty((K, q, K, q))
    for i in range(K):
        for j in range(i + 1):
            hessian[i, :, j] = hessian[j, :, i] = design.T @ (expansion.curvature[:, i, j, None] * design)
    matrix = hessian.reshape(K * q, K * q) + np.diag(np.tile(expansion.ridge * (np.arange(q) > 0), K))
    scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))[:, None]
    values, vectors = np.linalg.eigh(matrix / scales / scales.T)
    is_free = values > _MIN_RELATIVE_EIGENVALUE * values[-1]
    return (vectors[:, is_free] / np.sqrt(values[is_free]) / scales).reshape(K, q, is_free.sum())


def _remove_units(expansion: _Expansion, weights: np.ndarray, unit_rows: list[np.ndarray]) -> np.ndarray:
    """Return each row's linear predictors (n, K) after the Newton step that removes its unit.

    With V the unit's rows of design F, W its curvature and g its gradient, they change by
    V (I - V'W V)^-1 V'g = (I - V V'W)^-1 V V'g. The smaller of the two systems is solved.
    """
    factor = _factor_inverse_hessian(expansion)
    (K, q, D), result = factor.shape, expansion.linear.copy()
    flat_factor = factor.swapaxes(0, 1).reshape(q, K * D)
    for equal_size_rows in unit_rows:
        m = equal_size_rows.shape[1]
        for chunk in iter_slices(len(equal_size_rows), _MAX_CHUNK_ELEMENTS // (m * K * max(D, 1))):
            rows = equal_size_rows[chunk]
            N = len(rows)
            V = (expansion.design[rows.ravel()] @ flat_factor).reshape(N, m, K, D)
            curvature = expansion.curvature[rows]
            WV = (curvature * V if K == 1 else curvature @ V).reshape(N, m * K, D)
            V = V.reshape(N, m * K, D)
            gradient = np.einsum("nr,nrd->nd", expansion.gradient[rows].reshape(N, m * K), V)
            if expansion.row_penalty_gradient is not None:
                gradient += weights[rows].sum(1, keepdims=True) * (expansion.row_penalty_gradient @ factor[0])
            needs_refit = np.einsum("nrd,nrd->n", V, WV) > _MAX_LEVERAGE
            WV[needs_refit] = 0  # Their systems may be singular.
            if m * K <= D:
                change = np.linalg.solve(np.eye(m * K) - V @ WV.mT, V @ gradient[..., None])
            else:
                change = V @ np.linalg.solve(np.eye(D) - V.mT @ WV, gradient[..., None])
            change[needs_refit] = np.nan
            result[rows] += change.reshape(N, m, K)
    return result
