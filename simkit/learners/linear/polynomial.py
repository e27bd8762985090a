"""Polynomial regression on one input."""

from collections.abc import Sequence

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Fits, Learner, Request, Traits
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.solvers.polynomial.penalized import fit_penalized
from simkit.solvers.polynomial.unpenalized import fit_unpenalized

_MAX_DEGREE = 1000


@component
class Polynomial(Learner):
    """Polynomial regression on one input, in a basis that is orthogonal on the training rows.

    The effective number of parameters d and the VC dimension are the degree plus 1. With k distinct training
    inputs, every degree of k or more gives the polynomial of degree k - 1 through the mean of y at each
    input, and d is k.

    Parameters
    ----------
    degree : int or sequence of int
        The degree, from 0 (the constant model) to 1000, or a path of degrees.
    alpha : float or sequence of float, default=0.0
        The ridge penalty on the Legendre coefficients, except the constant, or a path of penalties. The
        Legendre polynomials are those of [-1, 1] if it contains all training inputs of the fit, and
        otherwise those of the range of these inputs.

    Examples
    --------
    >>> len(Polynomial(range(4), alpha=[0, 0.1]).candidates)
    8
    """

    degree: int | Sequence[int] | np.ndarray
    alpha: float | Sequence[float] | np.ndarray = 0.0

    def __post_init__(self) -> None:
        self._validate_path("degree", 0, _MAX_DEGREE, integer=True)
        self._validate_path("alpha", 0)

    @property
    def traits(self) -> Traits:
        return Traits(task="regression", degree=int(np.max(self.degree)), dof=True, vc=True)

    @property
    def candidates(self) -> Candidates:
        degrees = Candidates.along("degree", self.degree, simpler="smaller")
        return degrees * Candidates.along("alpha", self.alpha, simpler="larger")

    def check(self, batch: Batch, loss: Loss) -> None:
        super().check(batch, loss)
        if batch.p != 1:
            raise SettingError(f"{self} takes one input, but X has {batch.p} columns. Pass one column as X.")

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        degrees, alphas = np.atleast_1d(self.degree), np.atleast_1d(self.alpha)
        if not alphas.any():
            return fit_unpenalized(batch, splits, request, degrees)
        # The constant is not penalized, so degree 0 is unpenalized at every alpha.
        is_unpenalized = (degrees[:, None] == 0) | (alphas == 0)
        path_fits = []
        if is_unpenalized.any():
            path_fits.append(fit_unpenalized(batch, splits, request, degrees[np.nonzero(is_unpenalized)[0]]))
        if degrees.any():
            path_fits.append(fit_penalized(batch, splits, request, degrees[degrees > 0], alphas[alphas > 0]))
        # Restore the order of the candidates.
        order = np.argsort(np.argsort(~is_unpenalized.ravel(), kind="stable"))
        return Fits.join(path_fits, axis=3).map(lambda array: array.take(order, axis=3))
