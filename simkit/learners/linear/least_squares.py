"""Ordinary least squares."""

from collections.abc import Sequence

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Fits, Learner, Request, Traits, get_column_indices, validate_columns
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.kernels.linalg.linear_predictor import predict_points
from simkit.learners.linear.weighted import WeightedRegression
from simkit.solvers.least_squares.downdate import solve_splits
from simkit.solvers.least_squares.factorization import Basis, compute_basis
from simkit.utils.representation import format_value


@component
class LeastSquares(Learner):
    """Ordinary least squares: minimize ||y - a - X b||^2.

    If b is not unique, the result is the b of minimum norm, as in scikit-learn; a is not part of that norm.
    The effective number of parameters d and the VC dimension equal the rank, including the intercept. A
    column is dependent if the others reproduce it to within its own rounding error, so the rank does not
    depend on units.

    Parameters
    ----------
    columns : list of int or str, optional
        The columns to use: zero-based indices, or names in a data frame. ``[]`` is the constant model. The
        default is all columns.
    intercept : bool, default=True
        Whether to fit the intercept a.

    Examples
    --------
    >>> LeastSquares([0, 2], intercept=False)
    LeastSquares(columns=[0, 2], intercept=False)
    """

    columns: Sequence[int | str] | None = None
    intercept: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.intercept, bool | np.bool_):
            raise SettingError(
                f"LeastSquares's intercept must be True or False; got {format_value(self.intercept)}."
            )
        self._set_field("intercept", bool(self.intercept))
        self._set_field("columns", validate_columns("LeastSquares", self.columns))

    @property
    def traits(self) -> Traits:
        return Traits(task="regression", link="identity", degree=1, dof=True, vc=True, sample_weight=True)

    def check(self, batch: Batch, loss: Loss) -> None:
        super().check(batch, loss)
        get_column_indices(self.columns, batch, self)

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        if batch.sample_weight is not None:
            return WeightedRegression(self, "mean", self.intercept).fit(batch, splits, request)
        basis = batch.cached((LeastSquares, self.columns, self.intercept), lambda: self._compute_basis(batch))
        needs_coef = request.coef or request.new is not None
        if splits.is_whole:
            held_out = basis.fitted if splits.test.size else np.empty(splits.test.shape)
            return self._make_fits(
                batch, splits, request, held_out, basis.coef if needs_coef else None, basis.rank
            )
        chunk_fits = []
        for chunk in splits.chunks(1 + needs_coef * (basis.d + batch.p)):
            solutions = solve_splits(basis, chunk, needs_coef)
            chunk_fits.append(
                self._make_fits(batch, chunk, request, solutions.held_out, solutions.coef, solutions.rank)
            )
        return Fits.join(chunk_fits, axis=1)

    def _compute_basis(self, batch: Batch) -> Basis:
        X = (
            batch.X
            if self.columns is None
            else batch.X.take(get_column_indices(self.columns, batch, self), axis=2)
        )
        return compute_basis(X, batch.y, self.intercept)

    def _make_fits(
        self,
        batch: Batch,
        splits: Splits,
        request: Request,
        held_out: np.ndarray,
        coef: np.ndarray | None,
        rank: np.ndarray,
    ) -> Fits:
        B, S, T = splits.test.shape
        at_new = None
        if coef is not None:
            if self.columns is not None:
                subset_coef, coef = coef, np.zeros((B * S, 1 + batch.p))
                coef[:, np.append(0, 1 + get_column_indices(self.columns, batch, self))] = subset_coef
            coef = coef.reshape(B, S, -1, 1)
            at_new = None if request.new is None else predict_points(coef, request.new)
        dof = rank.reshape(B, S, 1, 1).astype(float) if request.dof else None
        return Fits(held_out.reshape(B, S, T, 1), at_new, coef if request.coef else None, dof, dof)
