"""The equivalent of scikit-learn's `ElasticNet` and `Lasso`."""

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Fits, Request, Traits
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.kernels.linalg.linear_predictor import predict_points, predict_rows
from simkit.kernels.subset_selection.coordinate_descent import DescentSettings
from simkit.learners.linear.base import LinearLearner
from simkit.solvers.elastic_net import is_gram_affordable, solve_elastic_net


@component
class ElasticNet(LinearLearner):
    """The iterate at which scikit-learn's coordinate descent stops, or NaN if it does not converge."""

    alpha: tuple[float, ...]
    settings: DescentSettings

    @property
    def traits(self) -> Traits:
        return Traits(task="regression", link="identity", degree=1)

    @property
    def candidates(self) -> Candidates:
        return Candidates.along("alpha", self.alpha, simpler="larger")

    def check(self, batch: Batch, loss: Loss) -> None:
        super().check(batch, loss)
        if not is_gram_affordable(batch.n, batch.p):
            raise SettingError(
                f"scikit-learn's coordinate descent is faster on {batch.n} rows of {batch.p} columns."
            )

    def fit_coefficients(self, batch: Batch, splits: Splits) -> np.ndarray:
        return solve_elastic_net(batch, splits, np.array(self.alpha, float), self.settings, 1.0)

    def fit_scaled(self, batch: Batch, splits: Splits, request: Request, scalings: np.ndarray) -> Fits:
        """Fit to X minus each split's shifts, times its factors. `scalings` (B, S, 2, p) holds both."""
        coef = solve_elastic_net(batch, splits, np.array(self.alpha, float), self.settings, scalings[:, :, 1])
        at_new = None if request.new is None else predict_points(coef, request.new)
        return Fits(predict_rows(coef, batch.X, splits.test), at_new, coef if request.coef else None)
