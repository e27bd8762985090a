"""The 5x2 cross-validation tests of Dietterich (1998) and Alpaydin (1999)."""

from dataclasses import field, replace
from typing import Literal

import numpy as np

from simkit.core.component import component
from simkit.estimators.base import Estimate, Problem
from simkit.estimators.cross_validation import KFold
from simkit.estimators.held_out_losses import compute_split_risk
from simkit.estimators.intervals.base import HypothesisTest, IntervalEstimator
from simkit.estimators.sampling_units import count_units
from simkit.utils.validation import validate_choice

_REPEATS = 5
_TEST_NAMES = {"t": "Dietterich's 5x2cv t test", "f": "Alpaydin's combined 5x2cv F test"}


@component
class FiveByTwoCV(IntervalEstimator):
    """Five repeats of 2-fold cross-validation. In `compare` it also tests whether two risks are equal.

    The estimate is the mean of the ten folds' mean losses, so its target is the risk of a model trained on
    half of the rows. With s^2 the mean over repeats of the variance between the two folds, the interval is
    the estimate +- s times the quantile of Student's t on 5 degrees of freedom.

    Parameters
    ----------
    test : "t" or "f"
        Dietterich's t statistic is the first fold's difference over s, on 5 degrees of freedom. It can
        disagree with the interval, which averages all folds. Alpaydin's F statistic is the mean squared
        difference over s^2, on 10 and 5 degrees of freedom, and depends less on the seed.
    level : float
        The nominal coverage probability.
    ignore_groups : bool
        As in `KFold`. The folds are stratified under the AUC, F1 and similar metrics.

    Examples
    --------
    >>> FiveByTwoCV()
    FiveByTwoCV()
    """

    test: Literal["t", "f"] = field(default="t", kw_only=True)
    level: float = field(default=0.95, kw_only=True)
    ignore_groups: bool = field(default=False, kw_only=True)

    supports_sample_weight = True

    def __post_init__(self) -> None:
        validate_choice("test", self.test, _TEST_NAMES)
        super().__post_init__()

    def _make_resampling(self, problem: Problem) -> KFold:
        return KFold(2, _REPEATS, stratify=problem.needs_stratification, ignore_groups=self.ignore_groups)

    def check(self, problem: Problem) -> None:
        self._make_resampling(problem).check(problem)

    def estimate(self, problem: Problem) -> Estimate:
        scores, variance = self._score_folds(problem)
        split_risk = compute_split_risk(problem, self._make_resampling(problem).splits(problem.batch))
        estimate = Estimate(scores.mean(2), split_risk=split_risk)
        half_width = self.compute_critical_value(_REPEATS) * np.sqrt(variance)
        unit_counts = count_units(problem.batch, self.ignore_groups)
        return self.attach_symmetric_bounds(problem, estimate, half_width, unit_counts)

    def compute_test(self, problem: Problem) -> HypothesisTest:
        from scipy.special import fdtrc, stdtr

        scores, variance = self._score_folds(problem)
        numerator = scores[..., 0] if self.test == "t" else (scores**2).mean(2)
        denominator = np.sqrt(variance) if self.test == "t" else variance
        statistic = np.divide(numerator, denominator, out=np.zeros_like(variance), where=numerator != 0)
        if self.test == "t":
            p_value = 2 * stdtr(_REPEATS, -np.abs(statistic))
        else:
            p_value = fdtrc(2 * _REPEATS, _REPEATS, statistic)
        return HypothesisTest(_TEST_NAMES[self.test], statistic, p_value)

    def describe_method(self, problem: Problem) -> str:
        return "from the variance between the folds of 2-fold CV, whose models train on half of the rows."

    def _score_folds(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        """Return each fold's mean loss (B, M, 10), and s^2 (B, M)."""
        batch, resampling = problem.batch, self._make_resampling(problem)

        def compute_scores() -> np.ndarray:
            folds = (chunk[:, s : s + 1] for chunk in resampling.splits(batch) for s in range(len(chunk)))
            return np.stack([replace(problem, split_risk=False).score(fold).value for fold in folds], 2)

        key = resampling, problem.learner, problem.loss, problem.contaminated, "fold scores"
        scores = batch.cached(key, compute_scores)
        return scores, ((scores[..., ::2] - scores[..., 1::2]) ** 2).mean(2) / 2
