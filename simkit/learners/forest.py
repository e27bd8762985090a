"""Decision trees and random forests, defined as in scikit-learn."""

import math
from numbers import Integral
from typing import Literal

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Fits, Learner, Request, Traits
from simkit.core.splits import Splits
from simkit.kernels.trees.forest import ENTROPY, GINI, SQUARED_ERROR, Settings
from simkit.solvers.forest import average_trees

_CRITERION_CODES = {"squared_error": SQUARED_ERROR, "gini": GINI, "entropy": ENTROPY}


@component
class Forest(Learner):
    """The mean prediction of `tree_count` CART trees. One tree without `bootstrap` is a decision tree.

    The parameters have scikit-learn's meanings, and are not validated. A float is a fraction of the columns
    or of the training rows. X is compared in float32. `thread_count` applies only to users' data, because a
    simulation runs its replicates in parallel.
    """

    criterion: Literal["squared_error", "gini", "entropy"]
    tree_count: int = 100
    bootstrap: bool = True
    max_samples: int | float | None = None
    max_features: int | float | Literal["sqrt", "log2"] | None = None
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    thread_count: int = 1

    @property
    def traits(self) -> Traits:
        if self.criterion == "squared_error":
            return Traits("regression")
        return Traits("classification", probabilities=True, multiclass=True)

    def count_split_features(self, p: int) -> int:
        """Return how many of the `p` columns each node draws."""
        count = self.max_features or p
        if isinstance(count, str):
            count = int(math.sqrt(p) if count == "sqrt" else math.log2(p))
        return min(max(int(count if isinstance(count, Integral) else count * p), 1), p)

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        at_new = None if request.new is None else self._predict_means(batch, splits, request.new)
        return Fits(self._predict_means(batch, splits), at_new)

    def predict_out_of_bag(self, batch: Batch) -> np.ndarray:
        """Predict each row by the trees of the fit to all rows that omit it: (B, n, 1), NaN if none does."""
        return self._predict_means(batch, Splits.whole(batch), is_out_of_bag=True)[:, 0]

    def _predict_means(
        self, batch: Batch, splits: Splits, new: np.ndarray | None = None, is_out_of_bag: bool = False
    ) -> np.ndarray:
        settings = self._make_settings(splits.train_sizes(batch.n), batch.p, is_out_of_bag)
        output_count = 1 if self.criterion == "squared_error" else batch.n_classes
        thread_count = self.thread_count if batch.is_user_data else 1
        means = average_trees(batch, splits, new, settings, self.tree_count, output_count, thread_count)
        return means[..., None, :] if output_count > 2 else np.ascontiguousarray(means[..., -1:])

    def _make_settings(self, train_sizes: np.ndarray, p: int, is_out_of_bag: bool) -> Settings:
        def count_samples(value: float, round_fraction: np.ufunc) -> np.ndarray:
            if isinstance(value, Integral):
                return np.full(train_sizes.shape, value, np.int64)
            return np.maximum(round_fraction(value * train_sizes), 1).astype(np.int64)

        min_leaf_sizes = count_samples(self.min_samples_leaf, np.ceil)
        draw_counts = count_samples((self.max_samples or 1.0) if self.bootstrap else 0, np.floor)
        max_weight = max(draw_counts.max(), train_sizes.max()) if self.criterion == "entropy" else 0
        weights = np.arange(max_weight + 1.0)
        return Settings(
            criterion=_CRITERION_CODES[self.criterion],
            max_depth=int(self.max_depth or train_sizes.max()),
            max_features=self.count_split_features(p),
            min_split_sizes=np.maximum(count_samples(self.min_samples_split, np.ceil), 2 * min_leaf_sizes),
            min_leaf_sizes=min_leaf_sizes,
            draw_counts=draw_counts,
            entropy_terms=weights * np.log2(np.maximum(weights, 1)),
            is_out_of_bag=is_out_of_bag,
        )
