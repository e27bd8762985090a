"""Leave-one-out for the lasso and logistic regression, from one fit."""

from dataclasses import replace

import numpy as np

from simkit.core.component import component
from simkit.core.splits import Splits, list_unit_rows
from simkit.estimators.base import Estimate, Estimator, Problem, RunningMean
from simkit.estimators.cross_validation import LeaveOneOut
from simkit.estimators.sampling_units import get_unit_indices
from simkit.exceptions import SettingError
from simkit.learners.linear.lasso import Lasso
from simkit.learners.linear.least_squares import LeastSquares
from simkit.learners.linear.logistic import Logistic
from simkit.learners.linear.ridge import Ridge
from simkit.solvers.newton_leave_out import predict_lasso, predict_logistic


@component
class ApproximateLeaveOneOut(Estimator):
    """Leave-one-out for `Lasso` and `Logistic`, in time proportional to n (Rahnama Rad and Maleki 2020).

    One Newton step from the fit to all rows replaces each refit. Rows with a leverage above 0.9, for which
    the step is unreliable, are refitted. With groups, it leaves out one group at a time. For `LeastSquares`
    and `Ridge` it equals `LeaveOneOut`, which is already that fast.

    Examples
    --------
    >>> import simkit as sk
    >>> sk.Tuned(sk.Logistic([0.1, 1, 10]), by=ApproximateLeaveOneOut())
    Tuned(Logistic(alpha=[0.1, 1.0, 10.0]), by=ApproximateLeaveOneOut())
    """

    supports_sample_weight = True

    def check(self, problem: Problem) -> None:
        for learner in problem.learner.members:
            if not isinstance(learner, Lasso | Logistic | LeastSquares | Ridge):
                raise SettingError(
                    f"{self} supports Lasso, Logistic, Ridge and LeastSquares; got {learner}. "
                    "Use KFold or LeaveOneOut."
                )
        if not problem.loss.per_row:
            raise SettingError(
                f"{self} needs a loss for each row; got loss={problem.loss.name!r}. Use KFold."
            )
        problem.check_training(next(LeaveOneOut().splits(problem.batch)), self)

    def estimate(self, problem: Problem) -> Estimate:
        batch, losses = problem.batch, RunningMean(problem)
        members = [replace(problem, learner=learner) for learner in problem.learner.members]
        predictions = np.concatenate([_predict_left_out_rows(member) for member in members], 2)
        for splits in LeaveOneOut().splits(batch):
            losses.add_losses(splits.test, predictions[np.arange(len(batch))[:, None, None], splits.test])
        return replace(problem.make_full_fit_estimate(losses.mean), standard_error=losses.standard_error)

    def note(self, problem: Problem) -> str:
        return "Each refit is approximated by one Newton step from the fit to all rows."


def _predict_left_out_rows(problem: Problem) -> np.ndarray:
    """Predict each row without its unit, (B, n, M), with a class axis for more than two classes."""
    batch, learner = problem.batch, problem.learner
    units = get_unit_indices(batch, ignore_groups=False)
    class_axis = (batch.n_classes,) if batch.n_classes > 2 else ()
    predictions = np.full((len(batch), batch.n + 1, problem.n_candidates, *class_axis), np.nan)
    if isinstance(learner, Lasso | Logistic):
        predict = predict_lasso if isinstance(learner, Lasso) else predict_logistic
        alphas, coef = np.atleast_1d(np.array(learner.alpha)), learner.fit_full_coefficients(batch)[:, 0]
        weights = np.ones(units.shape) if batch.sample_weight is None else batch.sample_weight
        for b, (X, y) in enumerate(zip(batch.X, batch.y, strict=True)):
            predictions[b, :-1] = predict(X, y, weights[b], list_unit_rows(units[b]), coef[b], alphas)
    predictions[:, -1] = 0  # The last row absorbs padding.
    needs_refit = np.isnan(predictions).reshape(*predictions.shape[:2], -1).any(2)
    if needs_refit.any():
        for chunk, refitted in problem.predictions(_select_splits(problem, needs_refit)):
            index = np.arange(len(batch))[:, None, None], chunk.test
            predictions[index] = np.where(np.isnan(predictions[index]), refitted, predictions[index])
    return predictions[:, :-1]


def _select_splits(problem: Problem, is_selected: np.ndarray) -> list[Splits]:
    """List the leave-one-out splits that test the selected rows (B, n + 1), padded with empty splits."""
    selected_splits = []
    for splits in LeaveOneOut().splits(problem.batch):
        is_needed = np.take_along_axis(is_selected, splits.test[..., 0], 1)
        order = np.argsort(~is_needed, axis=1, kind="stable")[:, : is_needed.sum(1).max(), None]
        test = np.where(is_needed[..., None], splits.test, -1)
        if order.size:
            selected_splits.append(Splits(np.take_along_axis(test, order, 1)))
    return selected_splits
