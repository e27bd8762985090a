"""The risk of a linear predictor when x is normal and the labels are logistic.

The fitted predictor is a + b z for a standard normal z, so the risk is an integral over z of the loss,
weighted by g(z) = P(y = 1 | z). The logistic distribution is a scale mixture of normals, which makes g a
short sum.
"""

from functools import cache

import numpy as np
from numpy.polynomial import legendre

from simkit.core.losses import Loss
from simkit.kernels.scoring.normal_integrals import MAX_PANELS, compute_quadrature_weights
from simkit.kernels.simd.vector import LANES
from simkit.utils.chunking import iter_slices

_MAX_LOG_ODDS = 36.04  # beyond this, clipping makes the log loss constant
_MAX_MODELS_PER_CHUNK = 512


@cache
def _make_panel_rule() -> np.ndarray:
    """Stack Gauss-Legendre nodes and weights on [0, 1], and the matrix that integrates up to each node."""
    x, weights = legendre.leggauss(LANES)
    antiderivatives = legendre.legint(np.linalg.inv(legendre.legvander(x, LANES - 1)), lbnd=-1)
    cumulative_matrix = legendre.legvander(x, LANES) @ antiderivatives / weights
    return np.array([(x + 1) / 2, weights / 2, *cumulative_matrix.T])


def compute_logistic_risk(
    intercept: float, true_slopes: np.ndarray, a: np.ndarray, slopes: np.ndarray, link: str, loss: Loss
) -> np.ndarray:
    """Compute the risks (...) of predictors with intercepts `a` (...) and `slopes` (..., p).

    The features are independent standard normals, and the true log odds are `intercept` + x `true_slopes`.
    """
    b = np.sqrt(np.vecdot(slopes, slopes)).ravel()
    projection = np.vecdot(slopes, true_slopes).ravel() / np.where(b > 0, b, 1)
    residual_variance = np.maximum(true_slopes @ true_slopes - projection**2, 0)
    models = np.column_stack([a.ravel(), b, projection, residual_variance])
    chunks = iter_slices(len(models), _MAX_MODELS_PER_CHUNK)
    risks = [_integrate_loss(intercept, models[chunk], link, loss) for chunk in chunks]
    return np.concatenate(risks).reshape(a.shape)


def _integrate_loss(intercept: float, models: np.ndarray, link: str, loss: Loss) -> np.ndarray:
    """Integrate over z. A row of `models` is a, b, the true slope on z, and the residual variance."""
    is_nonlinear = link == "logit" and loss.needs in ("probability", "value")
    # The values of the linear predictor at which the loss is not smooth.
    if is_nonlinear:
        breakpoints = np.array([-_MAX_LOG_ODDS, _MAX_LOG_ODDS])
    else:
        breakpoints = np.array([0, 0.5, 1] if link == "identity" else [0.0])
    max_panel_count = MAX_PANELS + len(breakpoints)
    workspace, panel_offsets = np.empty(max_panel_count), np.empty(len(models) + 1, np.int64)
    out = np.empty((4, max_panel_count * len(models), LANES))
    compute_quadrature_weights(
        float(intercept), models, breakpoints, is_nonlinear, _make_panel_rule(), workspace, panel_offsets, out
    )
    predicted, positive, negative, positive_below = out[:, : panel_offsets[-1]].reshape(4, -1)

    def sum_by_model(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, LANES * panel_offsets[:-1])

    if not loss.per_row:
        pair_weight = sum_by_model(positive) * sum_by_model(negative)
        return sum_by_model(negative * positive_below) / pair_weight + 0 * models.sum(1)  # propagates NaN
    if link == "logit":
        with np.errstate(over="ignore"):
            predicted = 1 / (1 + np.exp(-predicted))
    positive_loss, negative_loss = (loss.function(np.full(1, y), predicted) for y in (1.0, 0.0))
    return sum_by_model(positive * positive_loss + negative * negative_loss)
