"""The estimator protocol: a `Problem` in, one `Estimate` for each dataset and candidate out.

Shapes use B datasets, n rows, S splits, T test rows for each split and M candidates.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import Component
from simkit.core.learner import Fits, Learner, Request
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.core.time_order import require_time_order
from simkit.distributions.risk.evaluator import TrueRiskEvaluator
from simkit.estimators.linearization import linearize_loss
from simkit.exceptions import SettingError
from simkit.kernels.scoring import loss_sums

MAX_REPEATS = 10**6  # The limit on `repeats`, `resamples` and similar counts.
_TIE_ROUNDING_SCALE = 2.0**40


@dataclass(frozen=True, eq=False)
class Estimate:
    """The result of an estimator for B datasets and M candidates.

    A function estimator sees one dataset, so it gives a number, or one for each candidate, in each field.

    Attributes
    ----------
    value : ndarray of shape (B, M)
        The estimated risk; NaN where it is undefined.
    lower, upper : ndarray of shape (B, M), optional
        The bounds of a confidence interval.
    standard_error : ndarray of shape (B, M), optional
        The standard error of the mean over folds, for the one-standard-error rule.
    split_risk : ndarray of shape (B, M), optional
        The mean true risk of the models that the estimator trained, if `Problem.split_risk` is set.
    """

    value: np.ndarray
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    standard_error: np.ndarray | None = None
    split_risk: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    """A batch of datasets, a learner and a loss, with methods that fit and score splits in batches.

    Attributes
    ----------
    batch : Batch
    learner : Learner
    loss : Loss
    contaminated : bool
        Whether the learner screens, tunes and preprocesses on all rows, test rows included.
    label : str
        The estimator's label, which keys the random stream of a user's function.
    truth : TrueRiskEvaluator or None
        In a simulation, the source of independent samples and true risks.
    split_risk : bool
        Whether `score` also computes the true risk of the models that it trains.
    """

    batch: Batch
    learner: Learner
    loss: Loss
    contaminated: bool = False
    label: str = ""
    truth: TrueRiskEvaluator | None = None
    split_risk: bool = False

    @property
    def n_candidates(self) -> int:
        """M, the number of candidate models of the learner."""
        return self.batch.cached((self.learner, "candidates"), lambda: len(self.learner.candidates))

    @property
    def needs_stratification(self) -> bool:
        """Whether the loss, such as the AUC or F1, is undefined on a held-out set that lacks a class."""
        return not self.loss.per_row and self.batch.n_classes > 0

    def predictions(self, splits: Splits | Iterable[Splits]) -> Iterator[tuple[Splits, np.ndarray]]:
        """Fit the splits in chunks of bounded size, and predict their test rows.

        Parameters
        ----------
        splits : Splits or iterable of Splits

        Yields
        ------
        chunk : Splits
        predictions : ndarray of shape (B, S, T, M)
            With more than two classes, probabilities have a fifth axis.
        """
        request = Request(self.loss, contaminated=self.contaminated)
        for block in [splits] if isinstance(splits, Splits) else splits:
            require_time_order(self.batch, block, self.label or "A split")
            for chunk in block.chunks(block.test.shape[2] * self.n_candidates):
                yield chunk, self._fit_splits(chunk, request).held_out

    def _fit_splits(self, splits: Splits, request: Request) -> Fits:
        """Fit the splits, and round the predictions of a regression on class labels.

        The rounding error of a downdate depends on the test labels, so it must not break ties.
        """
        fits = self.learner.fit(self.batch, splits, request)
        if request.needs not in ("label", "score") or not any(
            learner.traits.task == "regression" for learner in self.learner.members
        ):
            return fits
        return replace(fits, held_out=np.rint(fits.held_out * _TIE_ROUNDING_SCALE) / _TIE_ROUNDING_SCALE)

    def row_losses(self, splits: Splits | Iterable[Splits]) -> Iterator[tuple[Splits, np.ndarray]]:
        """Fit the splits in chunks of bounded size, and compute the loss of each test row.

        Parameters
        ----------
        splits : Splits or iterable of Splits

        Yields
        ------
        chunk : Splits
        losses : ndarray of shape (B, S, T, M)
            0 where `chunk.test` is padding.
        """
        for chunk, predictions in self.predictions(splits):
            yield chunk, self.loss.compute_row_losses(self.batch.y, chunk.test, predictions)

    def compute_row_terms(self, is_tested: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Compute terms (B, n, M) whose mean over the tested rows is the loss; see `linearize_loss`."""
        return linearize_loss(self.loss, self.batch.y, is_tested, predictions, self.batch.sample_weight)

    def score(self, splits: Splits | Iterable[Splits]) -> Estimate:
        """Average the loss over the test rows of all splits; under the AUC, over their pairs.

        Parameters
        ----------
        splits : Splits or iterable of Splits

        Returns
        -------
        Estimate
            The mean loss and its standard error over splits.
        """
        losses, risks = RunningMean(self), RunningMean(self)
        for chunk, predictions in self.predictions(splits):
            losses.add_losses(chunk.test, predictions)
            if self.split_risk and self.truth is not None:
                risk = self.truth.compute_risk(self.learner, self.loss, chunk, self.contaminated).value
                risks.add_sums(risk, (chunk.test_sizes > 0).astype(np.float64))
        split_risk = risks.mean if self.split_risk else None
        return Estimate(losses.mean, standard_error=losses.standard_error, split_risk=split_risk)

    @property
    def whole(self) -> Fits:
        """The fit to all rows: its fitted values, and its degrees of freedom and VC dimension if any."""
        request = Request(self.loss, dof=self.learner.traits.dof and self.batch.sample_weight is None)
        key = self.learner, self.loss, "whole"
        return self.batch.cached(key, lambda: self._fit_splits(Splits.whole(self.batch), request))

    @property
    def training_error(self) -> np.ndarray:
        """The mean loss of the fit to all rows on those rows, (B, M)."""
        return self.batch.cached((self.learner, self.loss, "training error"), self._compute_training_error)

    def _compute_training_error(self) -> np.ndarray:
        rows = self.batch.make_row_indices()[:, None]
        sums, counts = self.loss.sum_by_split(
            self.batch.y, rows, self.whole.held_out, self.batch.sample_weight
        )
        return sums[:, 0] / counts

    def make_full_fit_estimate(self, value: np.ndarray) -> Estimate:
        """Build the result of an estimator whose only fit is to all rows.

        Parameters
        ----------
        value : ndarray of shape (B, M)

        Returns
        -------
        Estimate
            `value`, with the true risk of that fit if `split_risk` is set.
        """
        if not self.split_risk or self.truth is None:
            return Estimate(value)
        risk = self.truth.compute_full_fit_risk(self.learner, self.loss)
        return Estimate(value, split_risk=risk.value[:, 0])

    def with_batch(self, batch: Batch) -> Problem:
        """Return the same learner and loss on `batch`, whose true risk is unknown."""
        return replace(self, batch=batch, truth=None, split_risk=False)

    def check_training(self, splits: Splits, estimator: Estimator) -> None:
        """Raise SettingError, naming `estimator`, if `splits` ignore time or train on too few rows."""
        require_time_order(self.batch, splits, estimator)
        sizes = splits.train_sizes(self.batch.n)[0]
        _, train = splits.rows_of(0, int(sizes.argmin()), self.batch.n)
        # The check reads only the shape of X, so a view replaces a copy of the training rows.
        subset = replace(self.batch, X=self.batch.X[..., :0]).subsets(np.zeros(1, np.intp), train[None])
        try:
            self.learner.check(replace(subset, X=self.batch.X[:1, : len(train)]), self.loss)
        except SettingError as error:
            context = f"{estimator} trains on {len(train)} of the {self.batch.n} rows."
            raise SettingError(f"{context} {error}") from error

    def require_weight_support(self, estimator: Estimator) -> None:
        """Raise SettingError, naming `estimator`, if the rows have weights that it would ignore."""
        if self.batch.sample_weight is not None and not estimator.supports_sample_weight:
            raise SettingError(
                f"{estimator} does not support sample_weight. Omit it, or use KFold, Bootstrap or "
                "StabilityInterval."
            )

    def require_row_losses(self, estimator: Estimator) -> None:
        """Raise SettingError, naming `estimator`, if the loss is defined on pairs or sets of rows."""
        if not self.loss.per_row:
            unit, alternatives = (
                ("pairs", "KFold or LeaveOneOut") if self.loss.per_pair else ("sets", "KFold")
            )
            raise SettingError(
                f"{estimator} needs a loss for each row, but the {self.loss.name} loss scores {unit}. "
                f"Use {alternatives} with it, or a loss such as 'brier' or 'squared'."
            )


class RunningMean:
    """A mean over fits, (B, M), that is bitwise independent of how the fits are divided into chunks."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        # The layout is that of `loss_sums.accumulate_fit_means`.
        self._totals = np.zeros((6, len(problem.batch), problem.n_candidates))

    def add_sums(self, sums: np.ndarray, counts: np.ndarray) -> None:
        """Add each fit's sum (B, S, M), with its number of terms (B, S)."""
        no_rows = np.empty((0, 0, 0), np.int32)
        sums = np.ascontiguousarray(sums)[:, :, None]
        loss_sums.accumulate_fit_means(
            loss_sums.PRECOMPUTED, self._problem.batch.y, no_rows, sums, counts, self._totals
        )

    def add_losses(self, test: np.ndarray, predictions: np.ndarray) -> None:
        """Add the losses of `predictions` (B, S, T, M) at the rows `test` (B, S, T)."""
        loss, y, weights = self._problem.loss, self._problem.batch.y, self._problem.batch.sample_weight
        if loss.kernel is None or predictions.ndim > 4 or weights is not None:
            self.add_sums(*loss.sum_by_split(y, test, predictions, weights))
        else:
            loss_sums.accumulate_fit_means(
                loss.kernel, y, test, np.ascontiguousarray(predictions), np.empty((0, 0)), self._totals
            )

    @property
    def mean(self) -> np.ndarray:
        term_count, total = self._totals[:2]
        return total / term_count

    @property
    def standard_error(self) -> np.ndarray:
        """sd(mean of each fit) / sqrt(number of fits); NaN for fewer than two fits."""
        fit_count = np.where(self._totals[2] > 1, self._totals[2], np.nan)
        deviation_sum, square_sum = self._totals[4:]
        scatter = np.maximum(square_sum - deviation_sum * deviation_sum / fit_count, 0)
        return np.sqrt(scatter / (fit_count * (fit_count - 1)))


class Estimator(Component, ABC):
    """Base class of risk estimators, which process a batch of datasets in one call.

    The result for a dataset must not depend on the other datasets in the batch. Derive random numbers
    from its entry in `batch.keys`.
    """

    @property
    def supports_sample_weight(self) -> bool:
        """Whether its scores use `batch.sample_weight`, as `Problem.score` does. If not, it is refused."""
        return False

    @abstractmethod
    def estimate(self, problem: Problem) -> Estimate:
        """Estimate the risk of each candidate on each dataset.

        Parameters
        ----------
        problem : Problem

        Returns
        -------
        Estimate
        """

    def check(self, problem: Problem) -> None:
        """Raise SettingError, before any fit, if this estimator is undefined for `problem`."""

    def note(self, problem: Problem) -> str:
        """Return the text that reports show with the results on `problem`, such as a formula."""
        return ""
