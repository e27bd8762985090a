"""The bootstrap estimators of the risk (ESL 7.54 to 7.61)."""

from collections.abc import Iterator
from dataclasses import field, replace
from typing import Literal

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.estimators.base import MAX_REPEATS, Estimate, Estimator, Problem, RunningMean
from simkit.estimators.bootstrap.no_information_error import compute_no_information_error
from simkit.estimators.held_out_losses import compute_split_risk, sum_unit_losses
from simkit.estimators.sampling_units import get_unit_indices
from simkit.exceptions import SettingError
from simkit.kernels.sampling.bootstrap import draw_resamples
from simkit.kernels.sampling.random_keys import derive_keys
from simkit.utils.chunking import iter_slices
from simkit.utils.validation import validate_choice

_MAX_CHUNK_ROWS = 2**20
_NOTES_BY_KIND = {
    "naive": "The mean loss on all rows, most of which each resample trained on: too low.",
    "oob": "E1, the mean over rows of the loss under the resamples that omit the row. Those contain about "
    "63% of the rows, so it tends to be too high.",
    ".632": "0.368 err + 0.632 E1, with E1 the out-of-bag error. It is too low for a learner that overfits.",
    ".632+": "The .632 estimate, moved toward the out-of-bag error as far as the learner overfits. In that "
    "correction the out-of-bag error is capped at the no-information error.",
    "optimism": "err + the mean over resamples of (the loss on all rows - the loss on the resample).",
}


@component
class Bootstrap(Estimator):
    """Estimate the risk by refitting on rows, or entire groups, drawn with replacement.

    Parameters
    ----------
    kind : ".632+", ".632", "oob", "optimism" or "naive"
        "oob" is E1, the mean over rows of the loss under the resamples that omit the row. ".632" is
        0.368 err + 0.632 E1, and ".632+" gives E1 more weight the more the learner overfits. "naive"
        scores each refit on all rows, and "optimism" adds to err the difference between that score and the
        refit's score on its own resample. Only those two support the AUC. All kinds use the same resamples.
    resamples : int
        The number of resamples.
    ignore_groups : bool
        Draw rows even if the data have groups. This leaks information, and is intended for studies.

    Examples
    --------
    >>> Bootstrap("oob", resamples=50)
    Bootstrap(kind='oob', resamples=50)
    """

    kind: Literal[".632+", ".632", "oob", "optimism", "naive"] = ".632+"
    resamples: int = 200
    ignore_groups: bool = field(default=False, kw_only=True)

    supports_sample_weight = True

    def __post_init__(self) -> None:
        validate_choice("bootstrap kind", self.kind, _NOTES_BY_KIND)
        self._validate_number("resamples", 1, MAX_REPEATS, integer=True)

    def splits(self, batch: Batch) -> Iterator[Splits]:
        """Yield the resamples in chunks of bounded size. The test rows of each are those that it omits."""
        units = get_unit_indices(batch, self.ignore_groups)
        for chunk in iter_slices(self.resamples, _MAX_CHUNK_ROWS // units.size):
            keys = derive_keys(batch.keys, "Bootstrap", range(self.resamples)[chunk])
            yield Splits(*draw_resamples(keys, units))

    def check(self, problem: Problem) -> None:
        if self.kind not in ("naive", "optimism"):
            problem.require_row_losses(self)
        batch = problem.batch[:1]
        if not get_unit_indices(batch, self.ignore_groups).any():
            raise SettingError(f"{self} needs at least 2 {'groups' if batch.n > 1 else 'rows'}, got 1.")
        splits = next(self.splits(batch))
        split_index = int(splits.test_sizes.argmax())  # The resample with the fewest distinct rows.
        if batch.rows is None:
            batch = replace(batch, rows=batch.make_row_indices(np.int64))
        problem.with_batch(batch).check_training(splits[:, split_index : split_index + 1], self)

    def estimate(self, problem: Problem) -> Estimate:
        value = self._compute_value(problem)
        return Estimate(value, split_risk=compute_split_risk(problem, self.splits(problem.batch)))

    def note(self, problem: Problem) -> str:
        return _NOTES_BY_KIND[self.kind]

    def _compute_value(self, problem: Problem) -> np.ndarray:
        batch = problem.batch
        # The cache key does not depend on `kind`, so that several kinds reuse one set of fits.
        key = (replace(self, kind="oob"), problem.learner, problem.loss, problem.contaminated)
        if self.kind in ("naive", "optimism"):
            naive, optimism = batch.cached((*key, "all"), lambda: self._compute_naive_and_optimism(problem))
            return naive if self.kind == "naive" else problem.training_error + optimism
        E1 = batch.cached((*key, "omitted"), lambda: self._compute_out_of_bag_error(problem))
        if self.kind == "oob":
            return E1
        if self.kind == ".632":
            return compute_632_estimate(problem.training_error, E1)
        return compute_632_plus_estimate(problem.training_error, E1, compute_no_information_error(problem))

    def _compute_out_of_bag_error(self, problem: Problem) -> np.ndarray:
        """Compute E1 (7.56), (B, M). Rows that no resample omits are excluded."""
        sums, counts = sum_unit_losses(problem, self.splits(problem.batch), problem.batch.make_row_indices())
        sums /= np.maximum(counts, 1)[..., None]
        if (weights := problem.batch.sample_weight) is not None:
            return (weights[:, None] @ sums)[:, 0] / weights.sum(1, where=counts > 0, keepdims=True)
        return sums.sum(1) / (counts > 0).sum(1, keepdims=True)

    def _compute_naive_and_optimism(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        """Compute the refits' mean loss on all rows (7.54), and its excess over their training loss."""
        batch, loss = problem.batch, problem.loss
        naive, optimism = RunningMean(problem), RunningMean(problem)
        all_rows = batch.make_row_indices()[:, None]
        splits = (Splits(all_rows.repeat(len(chunk), 1), chunk.train) for chunk in self.splits(batch))
        for chunk, predictions in problem.predictions(splits):
            assert chunk.train is not None
            sums, counts = loss.sum_by_split(batch.y, chunk.test, predictions, batch.sample_weight)
            naive.add_sums(sums, counts)
            flat_train = chunk.train + batch.n * np.arange(counts.size).reshape(*counts.shape, 1)
            train_predictions = predictions.reshape(-1, *predictions.shape[3:]).take(flat_train, axis=0)
            train_sums, train_counts = loss.sum_by_split(
                batch.y, chunk.train, train_predictions, batch.sample_weight
            )
            excess = sums / counts[..., None] - train_sums / train_counts[..., None]
            optimism.add_sums(excess, np.sign(train_counts))
        return naive.mean, optimism.mean


def compute_632_estimate(err: np.ndarray, E1: np.ndarray) -> np.ndarray:
    """Combine the training error `err` and the out-of-bag error `E1` (7.57)."""
    return 0.368 * err + 0.632 * E1


def compute_632_plus_estimate(err: np.ndarray, E1: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    """Compute 7.61 with the no-information error `gamma`, capped to lie between `err` and `E1`.

    Examples
    --------
    >>> compute_632_plus_estimate(np.array([1.0]), np.array([4.0]), np.array([2.0]))
    array([3.264])
    """
    excess = np.maximum(np.minimum(E1, gamma) - err, 0)
    overfitting_rate = excess / np.where(excess > 0, gamma - err, 1)
    weight = 0.632 / (1 - 0.368 * overfitting_rate)
    return compute_632_estimate(err, E1) + (weight - 0.632) * excess
