"""Ridge regression over a path of penalties."""

from collections.abc import Sequence

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Fits, Learner, Request, Traits
from simkit.core.splits import Splits
from simkit.learners.linear.weighted import WeightedRegression, predict_ridge_leave_one_out
from simkit.solvers.ridge.path import fit_ridge_path
from simkit.solvers.row_space import project_to_row_space


@component
class Ridge(Learner):
    """Ridge regression: minimize ||y - a - X b||^2 + alpha ||b||^2, like scikit-learn's `Ridge`.

    The columns are not standardized, and the intercept a is not penalized. The effective number of parameters
    d is 1 plus the trace of the hat matrix of the centered X. It is also used as the VC dimension, as in ESL
    7.9.

    Parameters
    ----------
    alpha : float or sequence of float
        The penalty, at least 0, or a path of penalties. 0 gives the least-squares fit of minimum ||b||.

    Examples
    --------
    >>> import simkit as sk
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, -1, 1, 3]
    >>> sk.estimate(X, y, Ridge([0.1, 1]), sk.LeaveOneOut()).estimate.values.round(4)
    array([[6.5976, 3.875 ]])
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

    def reduce_columns(self, batch: Batch) -> Batch:
        return project_to_row_space(batch)[1] if batch.p > 2 * batch.n else batch

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        if batch.sample_weight is not None:
            return self._fit_weighted(batch, splits, request)
        return fit_ridge_path(batch, splits, request, np.atleast_1d(self.alpha))

    def _fit_weighted(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        alphas, is_leave_one_out = (
            np.atleast_1d(self.alpha),
            splits.train is None and splits.test.shape[2] == 1,
        )
        if is_leave_one_out and alphas.all() and request.new is None and not request.coef:
            key = self, "weighted leave-one-out"
            if (
                predictions := batch.cached(key, lambda: predict_ridge_leave_one_out(batch, alphas))
            ) is not None:
                return Fits(predictions[np.arange(len(batch))[:, None, None], splits.test])
        return WeightedRegression(self, "sum").fit(batch, splits, request)
