"""A learner that selects one candidate of a path with an estimator."""

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Fits, Learner, Request, Traits, find_simplest_best
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.estimators.adapters import EstimatorLike, Splitter, as_estimator
from simkit.estimators.approximate_leave_one_out import ApproximateLeaveOneOut
from simkit.estimators.base import Estimator, Problem
from simkit.estimators.cross_validation import LeaveOneOut, Resampling
from simkit.exceptions import SettingError
from simkit.learners.conversion import as_learner
from simkit.learners.linear.ridge import Ridge
from simkit.solvers.ridge.tuning import fit_tuned_ridge, supports_tuning
from simkit.utils.validation import validate_choice

_MAX_CHUNK_ELEMENTS = 2**20  # Fits in the L3 cache, because tuning reads each training set several times.


@component
class Tuned(Learner):
    """Select one candidate of `learner` with the estimator `by`, then refit it on all training rows.

    Evaluating it with `KFold` is nested cross-validation. The inner splits never divide a group, or the
    copies of a row in a bootstrap resample. Its degrees of freedom are those of the selected candidate,
    and do not account for the selection.

    Parameters
    ----------
    learner : Learner, scikit-learn model, or a list or dict of them
        The candidates.
    by : Estimator, scikit-learn splitter or function
        Estimates the risk of each candidate.
    rule : "min" or "1se"
        Select the minimum estimate, or the simplest candidate within one standard error (over folds) of
        it. Ties resolve to the simpler candidate.

    Examples
    --------
    >>> from simkit import KFold, Ridge
    >>> Tuned(Ridge([0.1, 10]), by=KFold(5))
    Tuned(Ridge(alpha=[0.1, 10.0]), by=KFold(k=5))
    """

    learner: Learner
    by: Estimator
    rule: Literal["min", "1se"] = "min"

    if TYPE_CHECKING:

        def __init__(self, learner: Any, by: EstimatorLike, rule: Literal["min", "1se"] = "min") -> None: ...

    def __post_init__(self) -> None:
        self._set_field("learner", as_learner(self.learner))
        self._set_field("by", as_estimator(self.by))
        validate_choice("rule", self.rule, ["min", "1se"])

    @property
    def traits(self) -> Traits:
        return replace(self.learner.traits, searches=True)

    def check(self, batch: Batch, loss: Loss) -> None:
        self.learner.check(batch, loss)
        problem = Problem(batch, self.learner, loss)
        problem.require_weight_support(self.by)
        self.by.check(problem)
        if self.rule == "1se":
            if unordered := self.learner.candidates.unordered:
                raise SettingError(
                    "rule='1se' selects the simplest candidate, but it is unknown whether a smaller or a "
                    f"larger {unordered[0]} is simpler. Pass a dict of models, simplest first, or rule='min'."
                )
            resampling = getattr(self.by, "estimator", self.by)
            if isinstance(resampling, ApproximateLeaveOneOut):
                resampling = LeaveOneOut()
            chunks = islice(resampling.splits_for(problem), 2) if isinstance(resampling, Resampling) else ()
            if sum(map(len, chunks)) < 2:
                raise SettingError(
                    f"rule='1se' needs a standard error over folds, which by={self.by} does not have. "
                    "Use by=KFold(10), or rule='min'."
                )

    def select_candidate(self, batch: Batch, loss: Loss) -> tuple[Learner, np.ndarray]:
        """Return the path and the selected index for each dataset, (B,); -1 if all estimates are NaN."""
        return self.learner, batch.cached((self, loss, "chosen"), lambda: self._apply_rule(batch, loss))

    def _apply_rule(self, batch: Batch, loss: Loss) -> np.ndarray:
        estimate = self.by.estimate(Problem(batch, self.learner, loss))
        tolerance = estimate.standard_error if self.rule == "1se" else None
        return find_simplest_best(estimate.value, self.learner.candidates.simplest_first, tolerance)

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        if splits.is_whole or request.contaminated:
            _, candidate_indices = self.select_candidate(batch, request.loss)
            return _gather_candidates(self.learner.fit(batch, splits, request), candidate_indices)
        splits_ignore_features = isinstance(self.by, Resampling) and not isinstance(self.by, Splitter)
        if splits_ignore_features and request.new is None and not request.coef and not request.dof:
            batch = self.learner.reduce_columns(batch)
        chunk_fits = [self._fit_nested(batch, chunk, request) for chunk in splits.chunks(batch.n)]
        return Fits.join(chunk_fits, axis=1)

    def _fit_nested(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        """Tune on each training set, with the solver for ridge and leave-one-out where it applies."""
        if type(self.learner) is not Ridge or self.by != LeaveOneOut() or self.rule != "min":
            return self._fit_training_sets(batch, splits, request)
        alphas = np.atleast_1d(self.learner.alpha)
        if not supports_tuning(batch, request, alphas):
            return self._fit_training_sets(batch, splits, request)
        simplest_first = self.learner.candidates.simplest_first
        fits, is_inaccurate = fit_tuned_ridge(batch, splits, request, alphas, simplest_first)
        if is_inaccurate.any():
            for name, array in self._fit_training_sets(batch, splits, request).items():
                getattr(fits, name)[is_inaccurate] = array[is_inaccurate]
        return fits

    def _fit_training_sets(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        """Tune on each training set as a separate dataset, with its test rows as new points."""
        arrays: dict[str, np.ndarray] = {}
        T = splits.test.shape[2]
        row_count = batch.n + T + (0 if request.new is None else request.new.shape[1])
        elements_per_fit = row_count * max(batch.p, len(self.learner.candidates))
        max_batch_size = max(1, _MAX_CHUNK_ELEMENTS // elements_per_fit)
        for (datasets, split_indices), training_sets in splits.iter_training_sets(batch, max_batch_size):
            points = batch.X[datasets[:, None], np.maximum(splits.test[datasets, split_indices], 0)]
            if request.new is not None:
                points = np.concatenate([points, request.new[datasets % len(request.new)]], axis=1)
            full_split = Splits.whole(training_sets, predict=False)
            fits = self.fit(training_sets, full_split, replace(request, new=points))
            assert fits.at_new is not None
            at_new = None if request.new is None else fits.at_new[:, :, T:]
            for name, array in replace(fits, held_out=fits.at_new[:, :, :T], at_new=at_new).items():
                if name not in arrays:
                    arrays[name] = np.empty((len(batch), len(splits), *array.shape[2:]))
                arrays[name][datasets, split_indices] = array[:, 0]
        return Fits(**arrays)


def _gather_candidates(fits: Fits, candidate_indices: np.ndarray) -> Fits:
    """Keep candidate `candidate_indices[b]` of each dataset b; NaN where the index is -1."""

    def gather_array(array: np.ndarray) -> np.ndarray:
        selected = array[np.arange(len(array)), :, :, candidate_indices].astype(np.float64)
        selected[candidate_indices < 0] = np.nan
        return np.ascontiguousarray(selected[:, :, :, None])

    return fits.map(gather_array)
