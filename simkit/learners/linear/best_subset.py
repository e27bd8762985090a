"""Best-subset regression."""

import math
from collections.abc import Sequence

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Traits
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.learners.linear.base import LinearLearner
from simkit.solvers.best_subset import (
    MAX_BOUNDED_COLUMNS,
    count_subsets,
    find_max_exhaustive_size,
    solve_best_subset,
)


@component
class BestSubset(LinearLearner):
    """Least squares with an intercept, on the `size` columns that minimize the training error.

    The search is exact. Two subsets tie if their residual norms differ by less than 1e-10 times the norm of
    centered y. A tie selects the subset with fewer columns, and then the lexicographically first. A column
    that does not reduce the error (a constant, a duplicate, any after a perfect fit) is therefore never
    selected, and a fit may have fewer than `size` nonzero slopes.

    The degrees of freedom d and the VC dimension are both size + 1. Neither accounts for the search.

    Parameters
    ----------
    size : int or sequence of int
        The number of columns, from 0 (the mean) to p, or a path of sizes. A search also covers all smaller
        sizes. Every size is allowed if p <= 50 and n > p, where branch and bound prunes most subsets; near
        p = 50 a fit takes seconds, or minutes if all columns are equally predictive. Otherwise a search of
        more than about a minute per fit is refused, which allows 5 of 200 columns or 3 of 2,000.

    Examples
    --------
    >>> import simkit as sk
    >>> X, y = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [-3, -1, 1, 3]  # slopes 2 and 1
    >>> sk.estimate(X, y, BestSubset([0, 1, 2]), sk.TrainingError()).estimate.values.round(6)
    array([[5., 1., 0.]])
    """

    size: int | Sequence[int] | np.ndarray

    def __post_init__(self) -> None:
        self._validate_path("size", 0, integer=True)

    @property
    def traits(self) -> Traits:
        return Traits(task="regression", link="identity", degree=1, dof=True, vc=True, searches=True)

    @property
    def candidates(self) -> Candidates:
        return Candidates.along("size", self.size, simpler="smaller")

    def check(self, batch: Batch, loss: Loss) -> None:
        super().check(batch, loss)
        p, max_size = batch.p, int(np.max(self.size))
        if max_size > p:
            raise SettingError(
                f"BestSubset's size must be at most the number of columns, {p}; got {max_size}."
            )
        row_count = batch.n
        if p <= MAX_BOUNDED_COLUMNS and row_count <= 4 * p:  # repeated rows, as in a resample, add no rank
            row_count = len(np.unique(batch.X[0], axis=0))
        if p <= MAX_BOUNDED_COLUMNS and p < row_count:
            return
        search_size, max_exhaustive_size = min(max_size, row_count - 1), find_max_exhaustive_size(p)
        if search_size > max_exhaustive_size:
            raise SettingError(
                f"BestSubset up to size {max_size} of {p} columns, on {row_count} distinct rows, "
                f"would search about 10^{math.log10(count_subsets(p, search_size)):.0f} subsets, "
                f"which cannot finish. Keep size at most {max_exhaustive_size}, "
                "reduce the number of columns with Screen, or use Lasso."
            )

    def fit_coefficients(self, batch: Batch, splits: Splits) -> np.ndarray:
        return solve_best_subset(batch, splits, np.atleast_1d(np.array(self.size)))

    def compute_complexity(
        self, batch: Batch, splits: Splits, coef: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        dof = 1.0 + np.atleast_1d(np.array(self.size))
        return dof, dof
