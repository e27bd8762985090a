"""Compose transformers that are not all columnwise, by copying their intermediate outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.splits import Splits
from simkit.core.transformer import FitIndex, FittedTransformer, Transformer
from simkit.learners.preprocessing.pipeline import fit_transformer, iter_fit_groups, transform_batch


@component
class Composition(Transformer):
    """Apply `first`, and then `second`."""

    first: Transformer
    second: Transformer

    def fit(self, batch: Batch, splits: Splits, new: np.ndarray | None = None) -> FittedTransformer:
        first = fit_transformer(self.first, batch, splits, new, self.second.accepts_raw_input)
        seconds: list[FittedTransformer] = []
        locations = np.full((3, len(batch), len(splits)), -1)
        for datasets, fits in iter_fit_groups(
            first, np.array(True), batch.n + (0 if new is None else new.shape[1])
        ):
            first_fits, index = (datasets, fits[:, 0]), (datasets[:, None], fits)
            inner_new = None if new is None else first.transform(new, first_fits)
            locations[:, *index] = [np.full(fits.shape, len(seconds)), *np.indices(fits.shape)]
            transformed = transform_batch(batch, first, first_fits)
            seconds.append(self.second.fit(transformed, splits[index], inner_new))
        return _FittedComposition(first, seconds, locations)


@dataclass(frozen=True, eq=False)
class _FittedComposition(FittedTransformer):
    """`locations` (3, B, S) holds each fit's index in `seconds`, and its dataset and split there."""

    first: FittedTransformer
    seconds: list[FittedTransformer]
    locations: np.ndarray

    @cached_property
    def widths(self) -> np.ndarray:
        widths = np.zeros(self.locations.shape[1:], np.int64)
        for index, second in enumerate(self.seconds):
            is_member = self.locations[0] == index
            widths[is_member] = second.widths[*self.locations[1:, is_member]]
        return widths

    def transform(self, X: np.ndarray, fits: FitIndex) -> np.ndarray:
        locations = self.locations[:, *fits]
        out = np.empty((len(fits[0]), X.shape[1], self.widths[fits][0]))
        for members in _iter_equal_columns(locations[:1]):
            second, (datasets, splits) = self.seconds[locations[0, members[0]]], locations[1:, members]
            # Fits that share a dataset in `second` have the same first transformation.
            intermediate = self.first.transform(X, (fits[0][members], fits[1][members]))
            inputs = np.empty((len(second.widths), *intermediate.shape[1:]))
            inputs[datasets] = intermediate
            out[members] = second.transform(inputs, (datasets, splits))
        return out


@dataclass(frozen=True, eq=False)
class FittedConcatenation(FittedTransformer):
    """The outputs of `branches`, side by side. A fit is undefined if that of any branch is."""

    branches: list[FittedTransformer]

    @cached_property
    def widths(self) -> np.ndarray:
        widths = np.array([branch.widths for branch in self.branches])
        return np.where(widths.all(0), widths.sum(0), 0)

    def transform(self, X: np.ndarray, fits: FitIndex) -> np.ndarray:
        out = np.empty((len(fits[0]), X.shape[1], self.widths[fits][0]))
        for members in _iter_equal_columns(np.array([branch.widths[fits] for branch in self.branches])):
            member_fits = fits[0][members], fits[1][members]
            out[members] = np.concatenate([branch.transform(X, member_fits) for branch in self.branches], 2)
        return out


def _iter_equal_columns(keys: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of each group of equal columns of `keys` (k, G)."""
    distinct_keys, codes = np.unique(keys, axis=1, return_inverse=True)
    return (np.flatnonzero(codes == code) for code in range(distinct_keys.shape[1]))
