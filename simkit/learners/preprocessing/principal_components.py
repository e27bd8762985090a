"""Project onto the principal axes of the training rows."""

from dataclasses import dataclass

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.core.transformer import FitIndex, FittedTransformer, Transformer
from simkit.kernels.preprocessing.column_map import FACTOR
from simkit.kernels.preprocessing.derived_columns import project_points
from simkit.learners.preprocessing.column_map import Chain, ColumnwiseTransformer
from simkit.solvers.spectrum import iter_principal_axes

# An axis is accurate to about 1e-16 divided by the gap to the next eigenvalue, relative to the largest.
_MIN_RELATIVE_GAP = 1e-6
_MIN_FRACTION_MARGIN = 1e-9
_NO_SCALING = Chain()


@component
class PrincipalComponents(Transformer):
    """Keep `count` components: a number, a fraction of the variance, or None for all.

    Each axis has a positive largest entry, and `whiten` scales each component to unit variance. A fit is
    undefined if rounding error would determine an axis or the number of components. `scaling` is an earlier
    step that only shifts and scales each column, which is folded into the Gram matrix.
    """

    count: int | float | None = None
    whiten: bool = False
    scaling: ColumnwiseTransformer = _NO_SCALING

    @property
    def is_linear(self) -> bool:
        return True

    def fit(self, batch: Batch, splits: Splits, new: np.ndarray | None = None) -> Projection:
        B, S, max_count = len(batch), len(splits), min(batch.n, batch.p)
        axis_count = min(self.count, max_count) if isinstance(self.count, int) else max_count
        coef, widths = np.empty((B * S, 1 + batch.p, axis_count)), np.empty(B * S, np.int64)
        sizes = splits.train_sizes(batch.n).ravel()
        factors = self.scaling.fit(batch, splits)[FACTOR].reshape(B * S, batch.p)
        with np.errstate(invalid="ignore", divide="ignore"):
            for fits, means, sums_of_squares, axes in iter_principal_axes(batch, splits, axis_count, factors):
                widths[fits] = self._count_components(sums_of_squares)
                scales = np.sign(axes.max(2) + axes.min(2))
                scales[scales == 0] = 1
                if self.whiten:
                    scales *= np.sqrt((sizes[fits, None] - 1) / sums_of_squares[:, :axis_count])
                axes *= scales[..., None] * factors[fits, None]
                coef[fits, 0], coef[fits, 1:] = -(axes * means[:, None]).sum(2), axes.mT
        return Projection(coef.reshape(B, S, 1 + batch.p, axis_count), widths.reshape(B, S))

    def _count_components(self, sums_of_squares: np.ndarray) -> np.ndarray:
        """Return each fit's number of components (F,), or 0 if it is undefined."""
        gaps = -np.diff(sums_of_squares, append=0)
        separated_counts = (gaps > _MIN_RELATIVE_GAP * sums_of_squares[:, :1]).cumprod(1).sum(1)
        if isinstance(self.count, float):
            fractions = sums_of_squares.cumsum(1) / sums_of_squares.sum(1, keepdims=True)
            is_unambiguous = (abs(fractions - self.count) > _MIN_FRACTION_MARGIN).all(1)
            counts = np.where(is_unambiguous, (fractions <= self.count).sum(1) + 1, 0)
        else:
            counts = np.array(sums_of_squares.shape[1] if self.count is None else self.count)
        return np.where((counts <= separated_counts) & ~np.isnan(gaps).any(1), counts, 0)


@dataclass(frozen=True, eq=False)
class Projection(FittedTransformer):
    """Output column j of a fit is the linear predictor with coefficients `coef[b, s, :, j]`."""

    coef: np.ndarray
    column_counts: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        return self.column_counts

    def transform(self, X: np.ndarray, fits: FitIndex) -> np.ndarray:
        coef = self.coef[fits][..., : self.widths[fits][0]]
        return project_points(np.ascontiguousarray(coef), X, np.ascontiguousarray(fits[0]))

    def map_coefficients(self, coef: np.ndarray, fits: FitIndex, p: int) -> np.ndarray:
        projection = self.coef[fits][..., : coef.shape[2] - 1]
        mapped = np.zeros((*coef.shape[:2], 1 + p, coef.shape[3]))
        mapped[:, :, 0] = coef[:, :, 0]
        for j in range(projection.shape[2]):  # BLAS would round differently for different shapes
            mapped += projection[:, None, :, j, None] * coef[:, :, None, 1 + j]
        return mapped
