"""Univariate feature screening, followed by another learner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Fits, Learner, Request, Traits
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.core.transformer import FitIndex, FittedTransformer
from simkit.exceptions import SettingError
from simkit.kernels.preprocessing.column_map import summarize_maps
from simkit.kernels.screening.correlation import count_max_terms
from simkit.kernels.screening.top_k import select_top_columns, take_columns
from simkit.learners.conversion import as_learner
from simkit.learners.linear.least_squares import LeastSquares
from simkit.learners.preprocessing.column_map import ColumnMap, ColumnSummary
from simkit.learners.preprocessing.pipeline import (
    fit_group,
    fit_transformed,
    index_first_fits,
    transform_batch,
)
from simkit.learners.preprocessing.selection import compute_association_scores
from simkit.solvers.least_squares.column_subsets import MAX_COLUMNS, fit_column_subsets
from simkit.utils.chunking import iter_slices
from simkit.utils.representation import format_value
from simkit.utils.validation import validate_choice

_MAX_CHUNK_ELEMENTS = 2**20
_MAX_UNCACHED_ROWS = 2**13  # above this n, the fit to all rows uses a cached copy of its columns


@component
class Screen(Learner):
    """Select the columns that are most correlated with y on the training rows, and fit a learner to them.

    The learner receives the columns in their original order. Constant columns rank last, and a tie (to about
    ten digits) selects the earlier column. With more than two classes, columns are ranked by their ANOVA F
    statistic. The degrees of freedom d are those of the learner, and do not account for the screening.

    Parameters
    ----------
    keep : int or sequence of int
        The number of columns to select, or a path of such numbers, which is crossed with the learner's path.
    learner : Learner or estimator
        Any learner, such as a scikit-learn estimator.
    signed : bool, default False
        Rank by the correlation instead of its absolute value, so that negative correlations rank last.
    by : {"correlation", "variance"}, default "correlation"
        With "variance", select the columns of largest variance, without reference to y.

    Examples
    --------
    >>> from simkit import NearestNeighbors
    >>> len(Screen([5, 20], NearestNeighbors([1, 3, 5])).candidates)
    6
    """

    keep: int | Sequence[int] | np.ndarray
    learner: Any
    signed: bool = False
    by: Literal["correlation", "variance"] = "correlation"

    def __post_init__(self) -> None:
        self._validate_path("keep", 1, integer=True)
        self._set_field("learner", as_learner(self.learner))
        if not isinstance(self.signed, bool | np.bool_):
            raise SettingError(f"Screen's signed must be True or False; got {format_value(self.signed)}.")
        validate_choice("Screen's by", self.by, ("correlation", "variance"))
        if self.signed and self.by == "variance":
            raise SettingError("Screen(signed=True) needs by='correlation', got by='variance'.")

    @property
    def traits(self) -> Traits:
        return replace(self.learner.traits, searches=True, raw_input=False)

    @property
    def candidates(self) -> Candidates:
        return Candidates.along("keep", self.keep, simpler="smaller") * self.learner.candidates

    @property
    def _keep_path(self) -> list[int]:
        return np.atleast_1d(np.array(self.keep)).tolist()

    def check(self, batch: Batch, loss: Loss) -> None:
        super().check(batch, loss)
        if (keep := max(self._keep_path)) > batch.p:
            raise SettingError(
                f"Screen(keep={keep}) needs at least {keep} columns, got p={batch.p}. Lower keep."
            )
        if self.signed and batch.n_classes > 2:
            raise SettingError(
                f"Screen(signed=True) needs a correlation, which is undefined for {batch.n_classes} classes. "
                "Use signed=False."
            )
        for keep in self._keep_path:
            self.learner.check(replace(batch, X=batch.X[..., :keep].copy(), schema=None), loss)

    def select_columns(self, batch: Batch, splits: Splits) -> np.ndarray:
        """Rank the columns on each training set.

        Parameters
        ----------
        batch : Batch
            B datasets.
        splits : Splits
            S splits of each dataset.

        Returns
        -------
        ndarray of shape (B, S, max(keep))
            The indices of the selected columns, highest score first.
        """
        values_per_fit = batch.p + count_max_terms(batch.n, *splits.arrays)
        columns = np.empty((len(batch), len(splits), max(self._keep_path)), np.int64)
        for b in iter_slices(len(batch), _MAX_CHUNK_ELEMENTS // (values_per_fit * len(splits))):
            chunks = splits[b, :].chunks(values_per_fit, _MAX_CHUNK_ELEMENTS)
            ranking = [
                select_top_columns(self._compute_scores(batch, b, chunk), columns.shape[2])
                for chunk in chunks
            ]
            np.concatenate(ranking, axis=1, out=columns[b])
        return columns

    def _compute_scores(self, batch: Batch, datasets: slice, splits: Splits) -> np.ndarray:
        X, y = batch.X[datasets], batch.y[datasets]
        if self.by == "variance":
            tables = ColumnMap.make_identity(batch[datasets], splits).tables
            return ColumnSummary(*summarize_maps(X, np.ones(len(X), bool), *splits.arrays, tables)).variance
        return compute_association_scores(X, y, splits, batch.n_classes, bool(self.signed))

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        max_keep = max(self._keep_path)
        if splits.is_whole and self._can_fit_without_copy(max_keep) and batch.n <= _MAX_UNCACHED_ROWS:
            return self._fit_path(batch, splits, request, self._select_on_all_rows(batch))
        if request.contaminated or splits.is_whole:
            path = [self._fit_with_fixed_columns(batch, splits, request, keep) for keep in self._keep_path]
            return Fits.join(path, axis=3)
        chunks = splits.chunks(max_keep, 4 * _MAX_CHUNK_ELEMENTS)
        fits = [self._fit_path(batch, chunk, request, self.select_columns(batch, chunk)) for chunk in chunks]
        return Fits.join(fits, axis=1)

    def select_candidate(self, batch: Batch, loss: Loss) -> tuple[Learner, np.ndarray] | None:
        """Return the learner's selection on the screened columns, or None if `keep` is a path."""
        if len(self._keep_path) > 1:
            return None
        screened, _ = self._screen_all_rows(batch, self._keep_path[0])
        return self.learner.select_candidate(screened, loss)

    def _screen_all_rows(self, batch: Batch, keep: int) -> tuple[Batch, _ColumnSelection]:
        """Return the batch restricted to the columns selected on all rows, and that selection."""
        selection = _ColumnSelection(np.sort(self._select_on_all_rows(batch)[..., :keep]))
        key = "screen", keep, self.signed, self.by
        return batch.cached(
            key, lambda: transform_batch(batch, selection, index_first_fits(batch))
        ), selection

    def _select_on_all_rows(self, batch: Batch) -> np.ndarray:
        """Return the cached `select_columns` of the fit to all rows."""
        key = ("best columns", max(self._keep_path), self.signed, self.by)
        return batch.cached(key, lambda: self.select_columns(batch, Splits.whole(batch, False)))

    def _can_fit_without_copy(self, keep: int) -> bool:
        """Return whether fits can read their columns directly from X, without a copy."""
        return type(self.learner) is LeastSquares and self.learner.columns is None and keep <= MAX_COLUMNS

    def _fit_path(self, batch: Batch, splits: Splits, request: Request, ranking: np.ndarray) -> Fits:
        """Fit each value of `keep`, given the `ranking` (B, S, max(keep)) from `select_columns`."""
        path = [
            self._fit_with_selected_columns(batch, splits, request, ranking[..., :k]) for k in self._keep_path
        ]
        return Fits.join(path, axis=3)

    def _fit_with_fixed_columns(self, batch: Batch, splits: Splits, request: Request, keep: int) -> Fits:
        """Fit every split on the columns that were selected on all rows."""
        screened, selection = self._screen_all_rows(batch, keep)
        return fit_group(self.learner, screened, splits, request, selection, index_first_fits(batch), batch.p)

    def _fit_with_selected_columns(
        self, batch: Batch, splits: Splits, request: Request, selected: np.ndarray
    ) -> Fits:
        """Fit each split on its `selected` (B, S, keep) columns."""
        direct_fits = None
        if self._can_fit_without_copy(selected.shape[2]) and batch.sample_weight is None:
            direct_fits = fit_column_subsets(batch, splits, request, selected, self.learner.intercept)
            if direct_fits[1].all():
                return direct_fits[0]
        selection = _ColumnSelection(np.sort(selected))
        return fit_transformed(self.learner, batch, splits, request, selection, direct_fits)


@dataclass(frozen=True, eq=False)
class _ColumnSelection(FittedTransformer):
    """Each fit's sorted `columns` (B, S, keep)."""

    columns: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        return np.full(self.columns.shape[:2], self.columns.shape[2])

    @property
    def signatures(self) -> np.ndarray:
        return self.columns

    def transform(self, X: np.ndarray, fits: FitIndex) -> np.ndarray:
        return take_columns(X, fits[0], self.columns[fits])

    def map_coefficients(self, coef: np.ndarray, fits: FitIndex, p: int) -> np.ndarray:
        mapped = np.zeros((*coef.shape[:2], 1 + p, coef.shape[3]))
        mapped[:, :, 0] = coef[:, :, 0]
        mapped[np.arange(len(coef))[:, None], :, 1 + self.columns[fits]] = coef[:, :, 1:].swapaxes(1, 2)
        return mapped
