"""Cross-validation with deliberate leakage, for studies of its bias."""

from dataclasses import fields, replace
from typing import TYPE_CHECKING

import numpy as np

from simkit.adapters.base import RefitLearner, RowSubset
from simkit.core.component import component
from simkit.core.learner import Learner
from simkit.estimators.adapters import EstimatorLike, as_estimator
from simkit.estimators.base import Estimate, Estimator, Problem
from simkit.utils.warning_summary import record_fit_warnings


@component
class Contaminated(Estimator):
    """Incorrect cross-validation: screening, tuning and preprocessing are fitted once, to all rows.

    Only the final model is refitted on each split. The splits are those of `estimator`, and so is the
    result if the learner has no such steps. A model that selects or tunes inside its own `fit`, such as
    `RFE` or `LassoCV`, keeps the choices that it makes on all rows, or is refused. An imbalanced-learn
    pipeline resamples all rows before the split, so that synthetic rows are tested too.

    Parameters
    ----------
    estimator : Estimator or scikit-learn splitter

    Examples
    --------
    >>> from simkit import KFold
    >>> Contaminated(KFold(5))
    Contaminated(KFold(k=5))
    """

    estimator: Estimator

    if TYPE_CHECKING:

        def __init__(self, estimator: EstimatorLike) -> None: ...

    def __post_init__(self) -> None:
        self._set_field("estimator", as_estimator(self.estimator))

    @property
    def supports_sample_weight(self) -> bool:
        return self.estimator.supports_sample_weight

    def check(self, problem: Problem) -> None:
        for member in problem.learner.members:
            if isinstance(member, RefitLearner):
                member.check_contamination()
        self.estimator.check(replace(problem, contaminated=True))

    def estimate(self, problem: Problem) -> Estimate:
        problem, members = replace(problem, contaminated=True), problem.learner.members
        if not any(map(_resamples_rows, members)):
            return self.estimator.estimate(problem)
        estimates = []
        for member in members:
            member_problem = replace(problem, learner=member)
            if _resamples_rows(member):
                estimates += [
                    self._estimate_resampled(member_problem, m) for m in range(len(member.candidates))
                ]
            else:
                estimates.append(self.estimator.estimate(member_problem))
        return _concatenate_estimates(estimates, axis=1)

    def _estimate_resampled(self, problem: Problem, candidate: int) -> Estimate:
        """Apply the estimator to each dataset after resampling, which gives each its own number of rows."""
        assert isinstance(problem.learner, RefitLearner)
        estimates = []
        for b in range(len(problem.batch)):
            with record_fit_warnings():
                learner, batch = problem.learner.resample_dataset(
                    RowSubset.from_dataset(problem.batch, b), candidate
                )
            resampled = Problem(batch, learner, problem.loss, label=problem.label)
            self.estimator.check(resampled)
            estimates.append(self.estimator.estimate(resampled))
        return _concatenate_estimates(estimates, axis=0)

    def note(self, problem: Problem) -> str:
        warning = "Wrong on purpose: any screening, tuning or preprocessing used the held-out rows."
        return f"{warning} {self.estimator.note(problem)}".strip()


def _resamples_rows(learner: Learner) -> bool:
    return isinstance(learner, RefitLearner) and learner.resamples_rows


def _concatenate_estimates(estimates: list[Estimate], axis: int) -> Estimate:
    """Join the fields that all `estimates` have, along datasets (0) or candidates (1)."""
    arrays = {field.name: [getattr(item, field.name) for item in estimates] for field in fields(Estimate)}
    complete = {name: parts for name, parts in arrays.items() if all(part is not None for part in parts)}
    return Estimate(**{name: np.concatenate(parts, axis) for name, parts in complete.items()})
