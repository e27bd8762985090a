"""The transformer protocol: a batch and its splits in, one fitted transformation of X for each split out."""

from abc import ABC, abstractmethod

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import Component
from simkit.core.splits import Splits

# The dataset indices (G,) and the split indices (G,) of G fits.
type FitIndex = tuple[np.ndarray, np.ndarray]


class FittedTransformer(ABC):
    """The transformations that were fitted to S training sets of each of B datasets."""

    @property
    @abstractmethod
    def widths(self) -> np.ndarray:
        """Each fit's number of output columns, (B, S). A fit of width 0 is undefined, and predicts NaN."""

    @property
    def signatures(self) -> np.ndarray | None:
        """int64 (B, S, k), equal for fits with the same transformation. None if such fits are rare."""
        return None

    @abstractmethod
    def transform(self, X: np.ndarray, fits: FitIndex) -> np.ndarray:
        """Transform X (B or 1, N, p) by G `fits` of equal width, to a new array (G, N, width)."""

    def map_coefficients(self, coef: np.ndarray, fits: FitIndex, p: int) -> np.ndarray:
        """Convert `coef` (G, S, 1 + width, M) on the outputs of G `fits` to (G, S, 1 + p, M) on X."""
        raise NotImplementedError(f"{type(self).__name__} is not linear.")


class Transformer(Component, ABC):
    """The base class of batched preprocessing steps, which `Pipeline` fits before a learner.

    As for a learner, a fit's result must be bitwise independent of the other datasets and fits in the call.
    """

    @property
    def is_linear(self) -> bool:
        """Whether the outputs are affine functions of a row without missing values."""
        return False

    @property
    def accepts_raw_input(self) -> bool:
        """Whether X may hold text and missing values."""
        return False

    def check(self, batch: Batch) -> None:
        """Raise SettingError if `batch` is unsupported."""

    @abstractmethod
    def fit(self, batch: Batch, splits: Splits, new: np.ndarray | None = None) -> FittedTransformer:
        """Fit the transformation to every training set.

        Parameters
        ----------
        batch : Batch
            B datasets.
        splits : Splits
            S splits of each dataset.
        new : ndarray of shape (B or 1, N, p), optional
            The points that will be transformed besides `batch.X`. They must not affect the transformation,
            but parameters that no point needs, such as the median of a complete column, may be omitted.

        Returns
        -------
        FittedTransformer
        """
