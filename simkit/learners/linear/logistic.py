"""Logistic regression."""

from collections.abc import Sequence

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Fits, Request, Traits
from simkit.core.splits import Splits
from simkit.kernels.linalg.linear_predictor import predict_points, predict_rows
from simkit.kernels.logistic.multinomial import fit_multinomial
from simkit.kernels.logistic.solution import LogisticSolution
from simkit.learners.linear.base import LinearLearner
from simkit.learners.linear.weighted import require_training_weight
from simkit.solvers.class_predictions import compute_logits, convert_to_probabilities
from simkit.solvers.logistic import solve_logistic
from simkit.solvers.multinomial import compute_multinomial_dof

_MAX_LOG_ODDS = 36.0
_TIE_LOG_ODDS = 1e-8  # ten times the solver's tolerance


@component
class Logistic(LinearLearner):
    """Logistic regression with an optional L2 penalty, for any number of classes.

    Minimizes the summed log loss plus alpha ||slopes||^2 / 2. That is scikit-learn's objective with
    C = 1 / alpha, and the intercept is not penalized. Probabilities are accurate to 1e-8. The degrees of
    freedom d are the trace of the weighted hat matrix, which is the rank of the design if alpha is 0. The VC
    dimension is p + 1.

    With K > 2 classes the model is multinomial. Its coefficients have a last axis of classes, along which
    they sum to zero. The VC dimension, and d if alpha is 0, are K - 1 times those above.

    Parameters
    ----------
    alpha : float or sequence of float, default 0
        The penalty, or a path of penalties.

    Notes
    -----
    Every training set gives a fit, which depends only on its own rows:

    - With one class, the slopes are 0 and that class has probability 1 to working precision (log odds 36).
    - With alpha = 0, separable classes or collinear columns give no unique minimum. Each slope then gets a
      penalty of 1e-10 times its column's centered sum of squares. Separated rows get probabilities near 0
      and 1 from an approximately maximum-margin boundary, identical columns get equal slopes, and a constant
      column gets slope 0. Any fit whose Hessian is singular to working precision gets at least that penalty.
    - Log odds within 1e-8 of 0 are set to 0, so that an exact tie always predicts the first class.
    - A class without training rows has probability 0, and the others are fitted as if it did not exist.

    Examples
    --------
    >>> Logistic([0.1, 1, 10])
    Logistic(alpha=[0.1, 1.0, 10.0])
    """

    alpha: float | Sequence[float] | np.ndarray = 0.0

    def __post_init__(self) -> None:
        self._validate_path("alpha", 0)

    @property
    def traits(self) -> Traits:
        return Traits(
            "classification",
            "logit",
            probabilities=True,
            multiclass=True,
            dof=True,
            vc=True,
            sample_weight=True,
        )

    @property
    def candidates(self) -> Candidates:
        return Candidates.along("alpha", self.alpha, simpler="larger")

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        if batch.n_classes <= 2:
            return super().fit(batch, splits, request)
        chunks = splits.chunks((1 + batch.p) * len(self.candidates) * batch.n_classes)
        return Fits.join([self._fit_multinomial(batch, chunk, request) for chunk in chunks], axis=1)

    def fit_coefficients(self, batch: Batch, splits: Splits) -> np.ndarray:
        if batch.sample_weight is not None:
            require_training_weight(batch, splits)
        elif batch.n_classes <= 2:
            return self._solve_path(batch, splits, with_dof=False).coef
        order, class_count = np.argsort(-self._alphas), batch.n_classes
        coef = fit_multinomial(
            batch.X, batch.y, class_count, splits.arrays, self._alphas[order], batch.sample_weight
        ).take(np.argsort(order), axis=3)
        if class_count > 2:
            return coef
        # The intercept of the log odds is infinite if a class has no weight.
        return np.nan_to_num(
            coef[..., 1] - coef[..., 0], nan=np.nan, posinf=_MAX_LOG_ODDS, neginf=-_MAX_LOG_ODDS
        )

    def compute_complexity(
        self, batch: Batch, splits: Splits, coef: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._solve_path(batch, splits, with_dof=True).dof, np.array(batch.p + 1.0)

    @property
    def _alphas(self) -> np.ndarray:
        return np.atleast_1d(np.array(self.alpha))

    def _fit_multinomial(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        coef = self.fit_full_coefficients(batch) if splits.is_whole else self.fit_coefficients(batch, splits)
        dof = compute_multinomial_dof(batch, splits, self._alphas, coef) if request.dof else None
        at_new = None if request.new is None else compute_logits(predict_points, coef, request.new)
        return Fits(
            convert_to_probabilities(compute_logits(predict_rows, coef, batch.X, splits.test)),
            None if at_new is None else convert_to_probabilities(at_new),
            coef if request.coef else None,
            dof,
            None if dof is None else np.full_like(dof, (batch.n_classes - 1) * (batch.p + 1)),
        )

    def _apply_link(self, linear: np.ndarray) -> np.ndarray:
        # The solver approaches a tie from the side of its warm start, which depends on the held-out labels.
        return super()._apply_link(np.where(abs(linear) < _TIE_LOG_ODDS, 0.0, linear))

    def _solve_path(self, batch: Batch, splits: Splits, with_dof: bool) -> LogisticSolution:
        """Solve from the largest penalty down, and return the fits in the order of `alpha`."""
        alphas = self._alphas
        order = np.argsort(-alphas)
        if splits.is_whole:
            solution = batch.cached(
                (self, "solution"), lambda: solve_logistic(batch, splits, alphas[order], with_dof=True)
            )
        else:
            solution = solve_logistic(batch, splits, alphas[order], with_dof)
        if (np.diff(order) > 0).all():
            return solution
        return LogisticSolution(*(array.take(np.argsort(order), axis=-1) for array in solution))
