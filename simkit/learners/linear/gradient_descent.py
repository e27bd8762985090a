"""Logistic regression by gradient descent with early stopping."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Fits, Request, Traits
from simkit.core.splits import Splits
from simkit.kernels.logistic.gradient_descent import run_gradient_descent
from simkit.learners.linear.base import LinearLearner
from simkit.solvers.row_space import project_to_row_space

_MAX_ROWS_PER_STEP = 16  # above this n / steps, projecting a wide X costs more than it saves


@component
class GradientDescent(LinearLearner):
    """Full-batch gradient descent on the mean log loss, from zero and with an intercept.

    Parameters
    ----------
    steps : int or sequence of int
        The number of steps, or a path of step counts. After 0 steps every probability is 1/2.
    rate : float
        The learning rate: each step subtracts `rate` times the gradient. Columns are not standardized.

    Notes
    -----
    Near zero the loss is quadratic, with the Hessian Z'Z / (4 n) for the design Z = [1, X]. Along an
    eigenvector with eigenvalue e, t steps cover the fraction 1 - (1 - rate e)^t of the distance to the
    minimum. The degrees of freedom d are the sum of those fractions, each taken as 1 if a step overshoots.
    They increase from 0 to the rank of Z. The VC dimension is p + 1.

    Examples
    --------
    >>> GradientDescent([1, 10, 100], rate=0.5)
    GradientDescent(steps=[1, 10, 100], rate=0.5)
    """

    steps: int | Sequence[int] | np.ndarray
    rate: float

    def __post_init__(self) -> None:
        self._validate_path("steps", 0, 10**9, integer=True)
        self._validate_number("rate", 0, strict=True)

    @property
    def traits(self) -> Traits:
        return Traits("classification", "logit", probabilities=True, dof=True, vc=True)

    @property
    def candidates(self) -> Candidates:
        return Candidates.along("steps", self.steps, simpler="smaller")

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        if batch.p <= batch.n or _MAX_ROWS_PER_STEP * np.max(self.steps) < batch.n:
            return super().fit(batch, splits, request)
        row_space, projected = project_to_row_space(batch)
        new = None if request.new is None else row_space.transform_points(request.new)
        fits = super().fit(projected, splits, replace(request, new=new))
        if fits.vc is not None:
            fits = replace(fits, vc=fits.vc + (batch.p - projected.p))
        if fits.coef is not None:
            fits = replace(fits, coef=row_space.inverse_transform_coefficients(fits.coef))
        return fits

    def fit_coefficients(self, batch: Batch, splits: Splits) -> np.ndarray:
        return run_gradient_descent(
            batch.X, batch.y, splits.arrays, np.atleast_1d(np.array(self.steps)), self.rate
        )

    def compute_complexity(
        self, batch: Batch, splits: Splits, coef: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        dof = [self._compute_dof(batch, chunk) for chunk in splits.chunks(batch.X[0].size)]
        return np.concatenate(dof, axis=1), np.array(batch.p + 1.0)

    def _compute_dof(self, batch: Batch, splits: Splits) -> np.ndarray:
        """Return the degrees of freedom (B, S, 1, M) defined in the class's Notes."""
        steps = np.atleast_1d(np.array(self.steps))
        dof = np.empty((len(batch), len(splits), 1, len(steps)))
        for index, training_sets in splits.iter_training_sets(batch):
            Z = np.insert(training_sets.X, 0, 1.0, axis=2)
            eigenvalues = np.linalg.eigvalsh(Z.mT @ Z if training_sets.n > training_sets.p else Z @ Z.mT) / (
                4 * training_sets.n
            )
            remaining = np.clip(1 - self.rate * eigenvalues, 0, 1)
            dof[:, :, 0][index] = (1 - remaining[:, None] ** steps[:, None]).sum(2)
        return dof
