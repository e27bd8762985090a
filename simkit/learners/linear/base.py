"""The base class of learners that predict from coefficients."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from simkit.core.batch import Batch
from simkit.core.learner import Fits, Learner, Request
from simkit.core.splits import Splits
from simkit.kernels.linalg.linear_predictor import predict_points, predict_rows


class LinearLearner(Learner):
    """A learner that applies the link in its traits to the coefficients that a subclass fits."""

    @abstractmethod
    def fit_coefficients(self, batch: Batch, splits: Splits) -> np.ndarray:
        """Return the coefficients (B, S, 1 + p, M), intercept first."""

    def compute_complexity(
        self, batch: Batch, splits: Splits, coef: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each fit's d and VC dimension, as arrays that broadcast to (B, S, 1, M).

        A subclass whose traits have `dof` implements this.
        """
        raise NotImplementedError

    def fit_full_coefficients(self, batch: Batch) -> np.ndarray:
        """Return the fit to all rows, (B, 1, 1 + p, M), cached for the estimators and the true risk."""
        return batch.cached((self, "coef"), lambda: self.fit_coefficients(batch, Splits.whole(batch, False)))

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        chunks = splits.chunks((1 + batch.p) * len(self.candidates))
        return Fits.join([self._fit_chunk(batch, chunk, request) for chunk in chunks], axis=1)

    def _fit_chunk(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        coef = self.fit_full_coefficients(batch) if splits.is_whole else self.fit_coefficients(batch, splits)
        # Probabilities that round to 0 or 1 would tie, so ranks come from the linear predictor.
        link = np.asarray if request.needs == "score" else self._apply_link
        fits = Fits(
            link(predict_rows(coef, batch.X, splits.test)),
            None if request.new is None else link(predict_points(coef, request.new)),
            coef if request.coef else None,
        )
        if not request.dof:
            return fits
        dof, vc = (
            np.broadcast_to(a, coef[:, :, :1].shape) for a in self.compute_complexity(batch, splits, coef)
        )
        return replace(fits, dof=dof, vc=vc)

    def _apply_link(self, linear_predictor: np.ndarray) -> np.ndarray:
        if self.traits.link != "logit":
            return linear_predictor
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-linear_predictor))
