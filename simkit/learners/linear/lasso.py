"""The lasso over a path of penalties."""

from collections.abc import Sequence

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Traits
from simkit.core.splits import Splits
from simkit.learners.linear.base import LinearLearner
from simkit.learners.linear.weighted import WeightedRegression
from simkit.solvers.lasso import solve_lasso


@component
class Lasso(LinearLearner):
    """Linear regression with an L1 penalty.

    Minimizes ||y - a - X b||^2 / (2 n) + alpha ||b||_1, as scikit-learn's `Lasso` does. The solver follows
    the piecewise linear path exactly, so there is no tolerance to set. Columns are not standardized, and the
    intercept a is not penalized. Among identical columns, only the first gets a nonzero slope. The degrees
    of freedom d are 1 + the number of nonzero slopes (Zou, Hastie and Tibshirani 2007), and are also used as
    the VC dimension.

    Parameters
    ----------
    alpha : float or sequence of float
        The penalty, at least 0, or a path of penalties. 0 gives the least-squares fit of minimum ||b||_1.

    Examples
    --------
    >>> import simkit as sk
    >>> X, y = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [-3, -1, 1, 3]  # slopes 2 - alpha and 1 - alpha
    >>> sk.fit(X, y, Lasso(1.5)).predict([[1, 0], [1, 1]]).round(6)
    array([0.5, 0.5])
    """

    alpha: float | Sequence[float] | np.ndarray

    def __post_init__(self) -> None:
        self._validate_path("alpha", 0)

    @property
    def traits(self) -> Traits:
        return Traits(task="regression", link="identity", degree=1, dof=True, vc=True, sample_weight=True)

    @property
    def candidates(self) -> Candidates:
        return Candidates.along("alpha", self.alpha, simpler="larger")

    def fit_coefficients(self, batch: Batch, splits: Splits) -> np.ndarray:
        if batch.sample_weight is not None:
            return WeightedRegression(self, "mean").fit_coefficients(batch, splits)
        return solve_lasso(batch, splits, np.atleast_1d(np.array(self.alpha)))

    def compute_complexity(
        self, batch: Batch, splits: Splits, coef: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        dof = 1.0 + np.count_nonzero(coef[:, :, 1:], axis=2, keepdims=True)
        return dof, dof
