"""Expand the columns into their products."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.core.transformer import FitIndex, FittedTransformer, Transformer
from simkit.kernels.preprocessing.derived_columns import multiply_columns


@component
class PolynomialFeatures(Transformer):
    """The products of 1 to `degree` columns, by degree and then in lexicographic order.

    `interaction_only` omits powers, and `include_bias` prepends a column of ones.
    """

    degree: int = 2
    interaction_only: bool = False
    include_bias: bool = True

    def fit(self, batch: Batch, splits: Splits, new: np.ndarray | None = None) -> FittedTransformer:
        factors = _list_factors(batch.p, self.degree, self.interaction_only)
        width = self.include_bias + batch.p + len(factors)
        return _Products(factors, self.include_bias, np.full((len(batch), len(splits)), width))


@lru_cache(maxsize=8)
def _list_factors(p: int, degree: int, interaction_only: bool) -> np.ndarray:
    """Return the `factors` of `multiply_columns`."""
    factors, lowest_columns, start = [np.empty((0, 2), np.int64)], np.arange(p), 0
    for _ in range(degree - 1):
        # Each column multiplies the terms of the previous degree that have no lower column.
        columns, terms = np.nonzero(np.arange(p)[:, None] + interaction_only <= lowest_columns)
        factors.append(np.column_stack([columns, start + terms]))
        lowest_columns, start = columns, start + len(lowest_columns)
    return np.concatenate(factors).astype(np.uintp)


@dataclass(frozen=True, eq=False)
class _Products(FittedTransformer):
    """The arguments of `multiply_columns`, which are the same for all fits."""

    factors: np.ndarray
    include_bias: bool
    column_counts: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        return self.column_counts

    @property
    def signatures(self) -> np.ndarray:
        return self.column_counts[..., None]

    def transform(self, X: np.ndarray, fits: FitIndex) -> np.ndarray:
        return multiply_columns(X, fits[0], self.factors, self.include_bias)
