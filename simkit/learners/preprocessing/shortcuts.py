"""Fold a pipeline's scaling and selection into the solver of its linear model, so that X is not copied."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.learner import Fits, Learner, Request
from simkit.core.splits import Splits
from simkit.core.transformer import FittedTransformer
from simkit.kernels.preprocessing.column_map import CATEGORY, FACTOR, SHIFT, SOURCE
from simkit.learners.linear.classifiers import LbfgsLogistic
from simkit.learners.linear.elastic_net import ElasticNet
from simkit.learners.linear.least_squares import LeastSquares
from simkit.learners.linear.ridge import Ridge
from simkit.learners.preprocessing.column_map import ColumnMap
from simkit.solvers.scaled_ridge import MAX_COLUMNS, MAX_PENALTIES, fit_scaled_ridge

_MAX_NARROW_COLUMNS = 32  # above this p, a copy of a few selected columns is faster than a full Gram matrix
_MAX_SCALED_SHIFT = 1e4  # above this, an intercept on the original columns would cancel too many digits

# Fits, and the mask (B, S) of those that are solved.
type PartialFits = tuple[Fits, np.ndarray]


def fit_without_copy(
    learner: Learner, batch: Batch, splits: Splits, request: Request, fitted: FittedTransformer
) -> PartialFits | None:
    """Fit the splits whose transformation is affine, or return None if `learner` has no shortcut for any."""
    if not isinstance(fitted, ColumnMap) or request.dof or batch.sample_weight is not None:
        return None
    if isinstance(learner, Ridge) and np.size(learner.alpha) <= MAX_PENALTIES:
        return _fit_from_grams(np.array(learner.alpha, float, ndmin=1), 0.0, batch, splits, request, fitted)
    if isinstance(learner, LeastSquares) and learner.intercept and learner.columns is None:
        cutoff = getattr(learner, "cutoff", 0.0)  # of a subclass that truncates singular values
        return _fit_from_grams(np.zeros(1), cutoff**2, batch, splits, request, fitted)
    if isinstance(learner, LbfgsLogistic | ElasticNet):
        return _fit_with_scalings(learner, batch, splits, request, fitted)
    return None


def _find_affine_fits(batch: Batch, fitted: ColumnMap) -> np.ndarray:
    """Return the fits (B, S) that encode nothing, of the datasets that have nothing to impute."""
    return np.isfinite(batch.column_squares).all(1)[:, None] & np.isnan(fitted[CATEGORY]).all(2)


def _fit_from_grams(
    alphas: np.ndarray,
    min_trace_fraction: float,
    batch: Batch,
    splits: Splits,
    request: Request,
    fitted: ColumnMap,
) -> PartialFits | None:
    if batch.p > MAX_COLUMNS or batch.p >= batch.n:
        return None
    min_width = 1 if batch.p <= _MAX_NARROW_COLUMNS else batch.p / 2
    is_pending = _find_affine_fits(batch, fitted) & (fitted.widths >= min_width)
    if not is_pending.any():
        return None
    fits, is_solved = fit_scaled_ridge(
        batch, splits, request, fitted.tables, is_pending, alphas, min_trace_fraction
    )
    return fits, is_solved & _has_complete_points(fits)


def _fit_with_scalings(
    learner: LbfgsLogistic | ElasticNet, batch: Batch, splits: Splits, request: Request, fitted: ColumnMap
) -> PartialFits | None:
    is_pending = _find_affine_fits(batch, fitted) & (fitted.widths == batch.p)
    if not is_pending.any():
        return None
    tables = fitted.tables[..., : batch.p]
    is_pending &= (tables[:, :, SOURCE] == np.arange(batch.p)).all(2)
    is_pending &= (abs(tables[:, :, SHIFT] * tables[:, :, FACTOR]) <= _MAX_SCALED_SHIFT).all(2)
    if not is_pending.any():
        return None
    fits = learner.fit_scaled(batch, splits, request, tables.take([SHIFT, FACTOR], axis=2))
    return fits, is_pending & _has_complete_points(fits)


def _has_complete_points(fits: Fits) -> np.ndarray:
    """Return which fits (B, S) predict all new points. A point with a missing value needs the imputation."""
    if fits.at_new is None:
        return np.array(True)
    return ~np.isnan(fits.at_new.sum(tuple(range(2, fits.at_new.ndim))))
