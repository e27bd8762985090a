"""A built-in learner that stands for a scikit-learn model, and refits with it wherever it returns NaN."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from simkit.core.batch import Batch
from simkit.core.learner import Candidates, Fits, Learner, Request, Traits, allocate_fits
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.kernels.preprocessing.column_map import count_codes
from simkit.learners.preprocessing.column_map import is_finite
from simkit.learners.preprocessing.pipeline import copy_fits, fit_datasets, select_new_points


class TranslatedLearner(Learner):
    """Prints and validates as `general`, and computes with `fast`.

    `fast` returns NaN for any fit whose agreement with scikit-learn it cannot guarantee. Each such fit is
    refitted with its candidate's entry in `models`.
    """

    def __init__(self, general: Learner, models: Sequence[Any], fast: Learner) -> None:
        self.general, self.models, self.fast = general, models, fast
        self._accepts_raw_input = fast.traits.raw_input

    def __repr__(self) -> str:
        return repr(self.general)

    def __eq__(self, other: object) -> bool:
        return other is self

    __hash__ = object.__hash__

    @cached_property
    def traits(self) -> Traits:
        return self.general.traits  # so that the true risk is computed by the same method on both paths

    @cached_property
    def candidates(self) -> Candidates:
        return self.general.candidates

    def get_original(self) -> Any:
        return self.general.get_original()

    def check(self, batch: Batch, loss: Loss) -> None:
        self.general.check(batch, loss)

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        if batch.sample_weight is not None:  # a user's estimator can add weights after the translation
            return self.general.fit(batch, splits, request)
        fits = self._fit_fast(batch, splits, request)
        needs_refit = find_undefined_fits(fits, splits)
        if not needs_refit.any():
            return fits
        fits = fits.map(lambda array: np.array(array, np.float64))  # the arrays may be cached
        for b, m in np.argwhere(needs_refit.any(1)).tolist():
            index = slice(b, b + 1), np.flatnonzero(needs_refit[b, :, m])
            refits = self._general_learners[m].fit(
                _get_dataset(batch, b), splits[index], select_new_points(request, [b])
            )
            copy_fits(refits, fits, (*index, slice(None), slice(m, m + 1)))
        return fits

    def _fit_fast(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        """Fit `fast`, with NaN for the datasets that it does not support."""
        if self._accepts_raw_input:
            is_supported = np.ones(len(batch), bool)
        else:
            is_supported = np.isfinite(batch.column_squares).all(1)
            if request.new is not None and not is_finite(request.new):
                is_supported &= np.isfinite(request.new.sum((1, 2)))
        try:
            if is_supported.all():
                return self.fast.fit(batch, splits, request)
            return fit_datasets(self.fast, batch, splits, request, is_supported)
        except SettingError:  # such as too few training rows, which scikit-learn may accept
            return allocate_fits(self, batch, splits, request)

    @cached_property
    def _general_learners(self) -> list[Learner]:
        from simkit.adapters.sklearn.learner import Path

        return [Path(model) for model in self.models]


def find_undefined_fits(fits: Fits, splits: Splits) -> np.ndarray:
    """Return which fits (B, S, M) have NaN in any output, other than the padding of `splits.test`."""
    is_undefined = np.zeros((*fits.held_out.shape[:2], fits.held_out.shape[3]), bool)
    for name, array in fits.items():
        if not is_finite(array):
            is_nan = np.isnan(array).any(tuple(range(4, array.ndim)))
            if name == "held_out":
                is_nan &= splits.test[..., None] >= 0
            is_undefined |= is_nan.any(2)
    return is_undefined


def mark_undefined_fits(fits: Fits, is_undefined: np.ndarray) -> Fits:
    """Return `fits` with NaN wherever `is_undefined` (B, S) or (B, S, M) is true."""
    if not is_undefined.any():
        return fits
    mask = is_undefined.reshape(*is_undefined.shape[:2], 1, -1)
    return fits.map(lambda array: np.where(mask[..., None] if array.ndim == 5 else mask, np.nan, array))


def count_training_classes(batch: Batch, splits: Splits) -> np.ndarray:
    """Count each training set's rows of each class, (B, S, classes)."""
    counts = np.zeros((len(batch), len(splits), batch.n_classes), np.int32)
    count_codes(batch.y.astype(np.int32), *splits.arrays, counts)
    return counts


def _get_dataset(batch: Batch, index: int) -> Batch:
    """Return one dataset as a batch whose cache lasts as long as that of `batch`."""
    return batch if len(batch) == 1 else batch.cached((_get_dataset, index), lambda: batch[index : index + 1])
