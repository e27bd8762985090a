"""Run the best-subset search on every fit, and estimate whether a search is feasible."""

import math

import numpy as np

from simkit.core.batch import Batch
from simkit.core.splits import Splits
from simkit.kernels.subset_selection.branch_and_bound import SubsetWorkspace, search_best_subsets
from simkit.solvers.gram import iter_training_factors

MAX_BOUNDED_COLUMNS = 50  # up to this p, pruning makes every subset size feasible if n > p
# Costs are in units of the time to score one subset.
_MAX_SEARCH_COST = 10**10  # about a minute
_BRANCH_COST = 100


def solve_best_subset(batch: Batch, splits: Splits, sizes: np.ndarray) -> np.ndarray:
    """Return the coefficients (B, S, 1 + p, M), intercept first, for the subset `sizes` (M,)."""
    n, p = batch.n, batch.p
    max_size = max(1, min(sizes.max(), n - 1))
    # A bound needs fewer candidates than rows, which wide data rarely reach.
    use_bounds = max_size > 2 and p <= max(n, MAX_BOUNDED_COLUMNS)
    workspace = SubsetWorkspace.allocate(n, p, max_size, use_bounds)
    coef = np.zeros((len(batch) * len(splits), 1 + p, len(sizes)))
    for fit_indices, factors in iter_training_factors(batch, splits):
        search_best_subsets(*factors, fit_indices, sizes, workspace, coef)
    return coef.reshape(len(batch), len(splits), *coef.shape[1:])


def count_subsets(p: int, max_size: int) -> int:
    """Count the subsets of 1 to `max_size` out of p columns."""
    total, count = 0, 1
    for size in range(1, max_size + 1):
        count = count * (p - size + 1) // size  # linear time, where `math.comb` would start over
        total += count
    return total


def find_max_exhaustive_size(p: int) -> int:
    """Return the largest subset size whose search costs at most `_MAX_SEARCH_COST` without pruning."""
    cost = 0
    for size in range(1, p + 1):
        branch_count = math.comb(p, size - 2) if size > 2 else 0  # the last two levels do not branch
        cost += math.comb(p, size) + _BRANCH_COST * branch_count
        if cost > _MAX_SEARCH_COST:
            return size - 1
    return p
