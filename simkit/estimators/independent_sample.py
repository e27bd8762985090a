"""Estimate the risk on an independent sample from the simulated distribution."""

import numpy as np

from simkit.core.component import component
from simkit.core.learner import Request
from simkit.core.splits import Splits
from simkit.estimators.base import Estimate, Estimator, Problem
from simkit.exceptions import SettingError

_MAX_SIZE = 10**7


@component
class TestSet(Estimator):
    """The mean loss, on an independent sample, of the model fitted to all n rows.

    Parameters
    ----------
    size : int
        The number of rows in the independent sample.

    Examples
    --------
    >>> TestSet(100)
    TestSet(size=100)
    """

    size: int

    __test__ = False  # Prevents collection by pytest.

    def __post_init__(self) -> None:
        self._validate_number("size", 1, _MAX_SIZE, integer=True)

    def check(self, problem: Problem) -> None:
        if problem.truth is None:
            raise SettingError(
                f"{self} needs a distribution to sample from, which only a simulation has. Use Holdout."
            )

    def estimate(self, problem: Problem) -> Estimate:
        assert problem.truth is not None
        mean_losses = []
        for _, batch, sample in problem.truth.iter_test_samples(self.size, repr(self), problem.n_candidates):
            request = Request(problem.loss, new=sample.X)
            fits = problem.learner.fit(batch, Splits.whole(batch, predict=False), request)
            assert fits.at_new is not None
            test = np.tile(np.arange(self.size, dtype=np.int32), (len(batch), 1, 1))
            sums, counts = problem.loss.sum_by_split(sample.y, test, fits.at_new)
            mean_losses.append(sums[:, 0] / counts)
        return problem.make_full_fit_estimate(np.concatenate(mean_losses))
