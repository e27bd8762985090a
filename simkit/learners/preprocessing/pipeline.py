"""A transformer, fitted inside each fold, followed by a learner."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import (
    Candidates,
    Fits,
    Learner,
    Request,
    Traits,
    allocate_fits,
    require_finite_numbers,
)
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.core.transformer import FitIndex, FittedTransformer, Transformer
from simkit.kernels.sampling.random_keys import mix_bits
from simkit.learners.conversion import as_learner
from simkit.learners.preprocessing.column_map import ColumnMap, is_finite
from simkit.learners.preprocessing.shortcuts import fit_without_copy
from simkit.utils.chunking import iter_slices

_MAX_CHUNK_ELEMENTS = 2**20
_PARAMETERS_PER_COLUMN = 16  # bounds the arrays of a fitted transformer


@component
class Pipeline(Learner):
    """Fit `transformer` to each training set, and `learner` to its output.

    Nest pipelines for several transformers. The degrees of freedom are those of the learner.
    """

    transformer: Transformer
    learner: Any

    def __post_init__(self) -> None:
        self._set_field("learner", as_learner(self.learner))

    @cached_property
    def traits(self) -> Traits:
        traits = replace(self.learner.traits, raw_input=self.transformer.accepts_raw_input)
        return traits if self.transformer.is_linear else replace(traits, link=None, degree=None)

    @cached_property
    def candidates(self) -> Candidates:
        return self.learner.candidates

    def check(self, batch: Batch, loss: Loss) -> None:
        first = batch if len(batch) == 1 else batch[:1]
        if not self.transformer.accepts_raw_input:
            require_finite_numbers(first, self)
        self.transformer.check(first)
        fitted = self._fit_all_rows(first)
        if isinstance(fitted, ColumnMap):
            fitted.require_numbers(first, allow_missing=self.learner.traits.raw_input)
        if fitted.widths.all():
            self.learner.check(self.transform_first_dataset(first), loss)

    def transform_first_dataset(self, batch: Batch) -> Batch:
        """Return the first dataset as the inner learner receives it in the fit to all rows."""
        first = batch if len(batch) == 1 else batch[:1]
        return transform_batch(first, self._fit_all_rows(first), index_first_fits(first))

    def select_candidate(self, batch: Batch, loss: Loss) -> tuple[Learner, np.ndarray] | None:
        path, indices = None, np.full(len(batch), -1)
        for datasets, transformed in self._transform_all_rows(batch):
            if (selection := self.learner.select_candidate(transformed, loss)) is not None:
                path, indices[datasets] = selection
        return None if path is None else (path, indices)

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        if splits.is_whole or request.contaminated:
            return self._fit_with_fixed_transformer(batch, splits, request)
        chunks = splits.chunks(batch.n + _PARAMETERS_PER_COLUMN * batch.p, 4 * _MAX_CHUNK_ELEMENTS)
        return Fits.join([self._fit_chunk(batch, chunk, request) for chunk in chunks], axis=1)

    def _fit_chunk(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        fitted = self._fit_transformer(batch, splits, request.new)
        direct_fits = fit_without_copy(self.learner, batch, splits, request, fitted)
        return fit_transformed(self.learner, batch, splits, request, fitted, direct_fits)

    def _fit_transformer(self, batch: Batch, splits: Splits, new: np.ndarray | None) -> FittedTransformer:
        return fit_transformer(self.transformer, batch, splits, new, self.learner.traits.raw_input)

    def _fit_all_rows(self, batch: Batch) -> FittedTransformer:
        key = self.transformer, self.learner.traits.raw_input, "fitted"
        return batch.cached(key, lambda: self._fit_transformer(batch, Splits.whole(batch, False), None))

    def _transform_all_rows(self, batch: Batch) -> list[tuple[np.ndarray, Batch]]:
        """Return the datasets of each width, and their cached batch as transformed by the fit to all rows."""

        def transform_groups() -> list[tuple[np.ndarray, Batch]]:
            fitted = self._fit_all_rows(batch)
            groups = [np.nonzero(fitted.widths == width) for width in np.unique(fitted.widths) if width]
            return [(b, transform_batch(batch, fitted, (b, s))) for b, s in groups]

        return batch.cached(
            (self.transformer, self.learner.traits.raw_input, "transformed"), transform_groups
        )

    def _fit_with_fixed_transformer(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        """Fit every split to the output of the transformer that was fitted to all rows."""
        fitted = self._fit_all_rows(batch)
        if request.new is not None and not (self.transformer.is_linear and is_finite(request.new)):
            fitted = self._fit_transformer(batch, Splits.whole(batch, predict=False), request.new)
        if not fitted.widths.all():
            return fit_datasets(self, batch, splits, request, fitted.widths[:, 0] > 0)
        if splits.is_whole and (
            direct_fits := fit_without_copy(self.learner, batch, splits, request, fitted)
        ):
            return fit_transformed(self.learner, batch, splits, request, fitted, direct_fits)
        results = None
        for datasets, transformed in self._transform_all_rows(batch):
            index = datasets, np.zeros_like(datasets)
            fits = fit_group(self.learner, transformed, splits[datasets, :], request, fitted, index, batch.p)
            if len(datasets) == len(batch):
                return fits
            results = results or allocate_fits(self.learner, batch, splits, request)
            copy_fits(fits, results, datasets)
        assert results is not None
        return results


def fit_transformer(
    transformer: Transformer, batch: Batch, splits: Splits, new: np.ndarray | None, allow_missing: bool
) -> FittedTransformer:
    """Fit `transformer`. A fit is undefined if its output has infinity, or NaN without `allow_missing`."""
    fitted = transformer.fit(batch, splits, new)
    return fitted.reject_non_finite(batch, new, allow_missing) if isinstance(fitted, ColumnMap) else fitted


def fit_datasets(
    learner: Learner, batch: Batch, splits: Splits, request: Request, is_included: np.ndarray
) -> Fits:
    """Fit `learner` to the datasets in the mask `is_included` (B,), and return NaN for the others."""
    fits, datasets = allocate_fits(learner, batch, splits, request), np.flatnonzero(is_included)
    if len(datasets):
        included_fits = learner.fit(
            batch[datasets], splits[datasets, :], select_new_points(request, datasets)
        )
        copy_fits(included_fits, fits, datasets)
    return fits


def select_new_points(request: Request, datasets: Any) -> Request:
    """Return `request` for the `datasets` of its batch."""
    new = request.new
    return request if new is None or len(new) == 1 else replace(request, new=new[datasets])


def copy_fits(source: Fits, destination: Fits, index: Any) -> None:
    """Assign each array of `source` to `index` in the corresponding array of `destination`."""
    for name, array in destination.items():
        array[index] = getattr(source, name)


def transform_batch(batch: Batch, fitted: FittedTransformer, fits: FitIndex) -> Batch:
    """Return the batch that has one transformed dataset, with all its rows, for each of `fits`."""
    without_X = replace(batch, X=batch.X[..., :0], schema=None)[fits[0]]
    return replace(without_X, X=fitted.transform(batch.X, fits))


def fit_transformed(
    learner: Learner,
    batch: Batch,
    splits: Splits,
    request: Request,
    fitted: FittedTransformer,
    partial_fits: tuple[Fits, np.ndarray] | None = None,
) -> Fits:
    """Fit `learner` to each split, as transformed by its own fit in `fitted`.

    Splits with the same transformation share one transformed dataset, so that the learner can reuse work.
    `partial_fits` are results to complete in place, with the mask (B, S) of the fits that they hold already.
    """
    results, is_solved = partial_fits or (allocate_fits(learner, batch, splits, request), np.array(False))
    if is_solved.all():
        return results
    for _, array in results.items():
        array[fitted.widths == 0] = np.nan
    row_count = batch.n + (0 if request.new is None else request.new.shape[1])
    for datasets, fits in iter_fit_groups(fitted, ~is_solved, row_count):
        first_fits, index = (datasets, fits[:, 0]), (datasets[:, None], fits)
        transformed = transform_batch(batch, fitted, first_fits)
        group_fits = fit_group(learner, transformed, splits[index], request, fitted, first_fits, batch.p)
        del transformed  # before the next one is allocated
        copy_fits(group_fits, results, index)
    return results


def fit_group(
    learner: Learner,
    transformed: Batch,
    splits: Splits,
    request: Request,
    fitted: FittedTransformer,
    fits: FitIndex,
    p: int,
) -> Fits:
    """Fit `learner` to a transformed batch. `request.new` and the coefficients have the p input columns."""
    if request.new is not None:
        request = replace(request, new=fitted.transform(request.new, fits))
    results = learner.fit(transformed, splits, request)
    if results.coef is None:
        return results
    shape = results.coef.shape  # a multinomial model has a last axis of classes
    coef = fitted.map_coefficients(results.coef.reshape(*shape[:3], -1), fits, p)
    return replace(results, coef=coef.reshape(*coef.shape[:3], *shape[3:]))


def index_first_fits(batch: Batch) -> FitIndex:
    return np.arange(len(batch)), np.zeros(len(batch), np.intp)


def iter_fit_groups(
    fitted: FittedTransformer, is_pending: np.ndarray, row_count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Group the pending fits (B, S) by dataset and by transformation.

    Yields G groups of equal size and width at a time: their datasets (G,) and their split indices (G, size).
    G is bounded by the memory for `row_count` transformed rows of each group.
    """
    widths, signatures = fitted.widths, fitted.signatures
    datasets, fits = np.nonzero(is_pending & (widths > 0))
    is_group_start = np.ones(len(fits), bool)
    if signatures is not None:
        signatures = signatures[datasets, fits]
        weights = mix_bits.py_func(np.arange(1, signatures.shape[1] + 1, dtype=np.uint64))
        hashes = (signatures.view(np.uint64) @ weights >> 32).view(np.int64)
        order = np.argsort(datasets << 32 | hashes, kind="stable")
        fits, signatures = fits[order], signatures[order]
        is_group_start[1:] = (signatures[1:] != signatures[:-1]).any(1) | (datasets[1:] != datasets[:-1])
    starts = np.flatnonzero(is_group_start)
    shapes = widths[datasets[starts], fits[starts]] << 32 | np.diff(starts, append=len(fits))
    for shape in np.unique(shapes):
        (width, size), group_starts = divmod(int(shape), 2**32), starts[shapes == shape]
        for chunk in iter_slices(len(group_starts), _MAX_CHUNK_ELEMENTS // (row_count * width)):
            chunk_starts = group_starts[chunk]
            yield datasets[chunk_starts], fits[chunk_starts[:, None] + np.arange(size)]
