"""The equivalents of scikit-learn's linear classifiers. A prediction that may differ from its own is NaN."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Fits, Learner, Request, Traits
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.kernels.linalg.linear_predictor import predict_points, predict_rows
from simkit.kernels.logistic.lbfgs import LbfgsSettings, fit_logistic_lbfgs
from simkit.solvers.class_predictions import compute_logits, convert_logits
from simkit.solvers.discriminant import solve_discriminant

_MAX_WIDE_DISCRIMINANT_COLUMNS = 64  # with more columns than rows, scikit-learn's SVD is cheaper above this
_MAX_REPEATED_RIDGE_OPERATIONS = (
    1e7  # beyond this, scikit-learn's one factorization for all classes is faster
)


class LinearClassifier(Learner):
    """A classifier whose logits are linear in x."""

    @property
    def traits(self) -> Traits:
        return Traits("classification", "logit", probabilities=True, multiclass=True)

    @abstractmethod
    def fit_coefficients(self, batch: Batch, splits: Splits) -> np.ndarray:
        """Return the coefficients of the log odds (B, S, 1 + p, M), or of K > 2 logits on a last axis."""

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        chunks = splits.chunks((1 + batch.p) * len(self.candidates) * batch.n_classes)
        fits = [
            self._predict_splits(self.fit_coefficients(batch, chunk), batch, chunk, request)
            for chunk in chunks
        ]
        return Fits.join(fits, axis=1)

    def _predict_splits(self, coef: np.ndarray, batch: Batch, splits: Splits, request: Request) -> Fits:
        logits = Fits(
            compute_logits(predict_rows, coef, batch.X, splits.test),
            None if request.new is None else compute_logits(predict_points, coef, request.new),
        )
        predictions = logits.map(lambda array: convert_logits(array, request.needs))
        return replace(predictions, coef=coef if request.coef else None)


@component
class LbfgsLogistic(LinearClassifier):
    """`LogisticRegression` with the solver lbfgs, at the iterate where that stops."""

    alpha: tuple[float, ...]
    settings: LbfgsSettings

    @property
    def candidates(self) -> Candidates:
        return Candidates.along("alpha", self.alpha, simpler="larger")

    def fit_coefficients(self, batch: Batch, splits: Splits) -> np.ndarray:
        alphas = np.array(self.alpha, float)
        coef = fit_logistic_lbfgs(batch.X, batch.y, batch.n_classes, splits.arrays, alphas, self.settings)
        return coef if batch.n_classes > 2 else coef[..., 0]

    def fit_scaled(self, batch: Batch, splits: Splits, request: Request, scalings: np.ndarray) -> Fits:
        """Fit to X minus each split's shifts, times its factors. `scalings` (B, S, 2, p) holds both."""
        alphas, flat_scalings = np.array(self.alpha, float), scalings.reshape(-1, 2, batch.p)
        data = batch.X, batch.y, batch.n_classes, splits.arrays
        coef = fit_logistic_lbfgs(*data, alphas, self.settings, flat_scalings)
        coef[:, :, 1:] *= scalings[:, :, 1, :, None, None]
        coef[:, :, 0] -= (coef[:, :, 1:] * scalings[:, :, 0, :, None, None]).sum(2)
        return self._predict_splits(coef if batch.n_classes > 2 else coef[..., 0], batch, splits, request)


@component
class LinearDiscriminant(LinearClassifier):
    """`LinearDiscriminantAnalysis` with the solver svd."""

    def check(self, batch: Batch, loss: Loss) -> None:
        super().check(batch, loss)
        if batch.p > max(batch.n, _MAX_WIDE_DISCRIMINANT_COLUMNS):
            raise SettingError(f"scikit-learn's SVD is faster on {batch.n} rows of {batch.p} columns.")

    def fit_coefficients(self, batch: Batch, splits: Splits) -> np.ndarray:
        coef = solve_discriminant(batch, splits)[:, :, :, None]
        return coef if batch.n_classes > 2 else coef[..., 1] - coef[..., 0]


@component
class IndicatorRegression(Learner):
    """`RidgeClassifier`: the class whose indicator, coded -1 and 1, has the largest fit by `regressor`."""

    regressor: Learner

    @property
    def traits(self) -> Traits:
        return Traits("classification", "logit", multiclass=True)

    @property
    def candidates(self) -> Candidates:
        return self.regressor.candidates

    def check(self, batch: Batch, loss: Loss) -> None:
        super().check(batch, loss)
        if (batch.n_classes - 3) * batch.n * batch.p * min(batch.n, batch.p) > _MAX_REPEATED_RIDGE_OPERATIONS:
            raise SettingError(
                f"scikit-learn's ridge is faster for {batch.n_classes} classes on data this large."
            )

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        def fit_indicator(label: int) -> Fits:
            signs = np.where(batch.y == label, 1.0, -1.0)
            targets = batch.cached(("indicator", label), lambda: replace(batch, y=signs, classes=None))
            return self.regressor.fit(targets, splits, replace(request, output="value"))

        if batch.n_classes == 2:
            fits = fit_indicator(1)
            scores = replace(fits, coef=None)
        else:
            fits, by_class = Fits(np.empty(0)), [fit_indicator(label) for label in range(batch.n_classes)]
            arrays = {name: [getattr(each, name) for each in by_class] for name, _ in by_class[0].items()}
            scores = Fits(**{name: np.stack(values, -1) for name, values in arrays.items()})
        return replace(scores.map(lambda array: convert_logits(array, request.needs)), coef=fits.coef)
