"""Refit a model on each split, for learners that have no batched algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from simkit.core.batch import Batch
from simkit.core.learner import Fits, Learner, Request, allocate_fits
from simkit.core.losses import PredictionType
from simkit.core.splits import Splits
from simkit.exceptions import UserCodeError
from simkit.kernels.sampling.row_indices import derive_subset_keys
from simkit.utils.global_random_state import restore_global_generators, seed_global_generators
from simkit.utils.warning_summary import group_fit_warnings, record_fit_warnings


@dataclass(frozen=True, eq=False)
class RowSubset:
    """The `rows` of the dataset at `index` in `batch`: a training set, or rows to predict."""

    batch: Batch
    index: int
    rows: np.ndarray
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_dataset(cls, batch: Batch, index: int) -> RowSubset:
        return cls(batch, index, np.arange(batch.n))

    @property
    def X(self) -> np.ndarray:
        return self.batch.X[self.index].take(self.rows, axis=0)

    @property
    def y(self) -> np.ndarray:
        return self.batch.y[self.index].take(self.rows)

    @property
    def sample_weight(self) -> np.ndarray | None:
        weights = self.batch.sample_weight
        return None if weights is None else weights[self.index].take(self.rows)

    @cached_property
    def key(self) -> int:
        """A random key that depends only on the dataset's key and on `rows`."""
        return int(derive_subset_keys(self.batch.keys[self.index, None], self.rows[None])[0])

    @property
    def time(self) -> np.ndarray:
        time_order = self.batch.time_order
        return self.rows if time_order is None else time_order[self.index, self.rows]

    @cached_property
    def units(self) -> np.ndarray | None:
        """Codes of the rows that an inner split must not separate: groups, or else copies of one row."""
        if (units := self.batch.units) is not None:
            return units[self.index, self.rows]
        return self.rows if len(np.unique(self.rows)) < len(self.rows) else None

    def decode_features(self) -> Any:
        """Return a new copy of X, in the type that the user passed."""
        if (schema := self.batch.schema) is None:
            return self.X
        # Decoding costs far more than taking rows, so the latest dataset stays decoded.
        tables = self.batch.cached("decoded dataset", dict[int, Any])
        if self.index not in tables:
            tables.clear()
            tables[self.index] = schema.decode(self.batch.X[self.index])
        return schema.take_rows(tables[self.index], self.rows)

    def cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute a value once for these rows, to share it between candidates."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]


class Predictor(ABC):
    """One fitted model. It also has `coef` (1 + p,) and `dof` if the learner's traits declare them."""

    @abstractmethod
    def predict(self, subset: RowSubset, needs: PredictionType) -> np.ndarray:
        """Predict the rows of `subset`, in the form that `Fits` describes."""


class RefitLearner(Learner):
    """A learner that fits every candidate from scratch on every split."""

    @abstractmethod
    def fit_candidate(self, training_set: RowSubset, candidate: int, contaminated: bool) -> Predictor:
        """Fit the candidate at index `candidate`. See `Request` for `contaminated`."""

    def check_contamination(self) -> None:
        """Raise SettingError if `Contaminated` cannot tell whether this learner selects or tunes."""

    @property
    def resamples_rows(self) -> bool:
        """Whether it adds or removes rows before it fits, as SMOTE does. See `resample_dataset`."""
        return False

    def resample_dataset(self, dataset: RowSubset, candidate: int) -> tuple[Learner, Batch]:
        """Resample and preprocess all rows. Return the remaining model, and the batch to cross-validate."""
        raise NotImplementedError

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        outputs = dict(allocate_fits(self, batch, splits, request, fill_value=0.0).items())
        new_points = None if request.new is None else replace(batch, X=request.new)
        only_predicts_test_rows = len(outputs) == 1
        with restore_global_generators(), group_fit_warnings():
            for b, s in product(range(len(batch)), range(len(splits))):
                test, train = splits.rows_of(b, s, batch.n)
                if only_predicts_test_rows and not len(test):
                    continue
                training_set, subsets = RowSubset(batch, b, train), {"held_out": RowSubset(batch, b, test)}
                if new_points is not None:
                    subsets["at_new"] = RowSubset.from_dataset(new_points, b % len(new_points))
                for m in range(outputs["held_out"].shape[3]):
                    with record_fit_warnings():
                        model: Any = self._fit_seeded(training_set, m, splits.is_whole, request.contaminated)
                        for name, subset in subsets.items():
                            if row_count := len(subset.rows):
                                outputs[name][b, s, :row_count, m] = model.predict(subset, request.needs)
                    if request.coef:
                        outputs["coef"][b, s, :, m] = model.coef
                    for name in outputs.keys() & {"dof", "vc"}:
                        outputs[name][b, s, :, m] = model.dof
        if batch.is_user_data:  # a simulation counts a NaN as a failed replicate
            self._require_no_nan(outputs, request)
        return Fits(**outputs)

    def _fit_seeded(
        self, training_set: RowSubset, candidate: int, is_whole: bool, contaminated: bool
    ) -> Predictor:
        """Fit a candidate, and leave the global generators in a state that depends only on the rows."""
        seed_global_generators(training_set.key)
        if not is_whole:
            return self.fit_candidate(training_set, candidate, contaminated)
        # Contamination does not affect the fit to all rows.
        fit_candidate = partial(self.fit_candidate, training_set, candidate, False)
        model = training_set.batch.cached((self, training_set.index, candidate), fit_candidate)
        seed_global_generators(training_set.key + 1)  # the same state whether or not the fit was cached
        return model

    def _require_no_nan(self, outputs: dict[str, np.ndarray], request: Request) -> None:
        for name in outputs.keys() & {"held_out", "at_new"}:
            is_nan = np.isnan(outputs[name][..., 0] if request.needs == "density" else outputs[name])
            if is_nan.any():
                parameters = self.candidates.parameters[np.argwhere(is_nan)[0, 3]]
                raise UserCodeError(
                    f"{self} predicted NaN{f' with {parameters}' if parameters else ''}, so its error is "
                    "undefined. The model must predict a value for every row."
                )


def is_sklearn_path(learner: object) -> bool:
    """Return whether `learner` is a `Path`, without the import of scikit-learn that `isinstance` needs."""
    return isinstance(learner, RefitLearner) and hasattr(learner, "paths")
