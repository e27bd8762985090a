"""Sampling units: the rows, or clusters of rows, that are treated as independent and never divided.

A cluster is a group of the data or, without groups, the copies of one row in a bootstrap resample.
"""

import numpy as np

from simkit.core.batch import Batch
from simkit.kernels.sampling.random_keys import draw_permutations


def compute_dense_ranks(values: np.ndarray) -> np.ndarray:
    """Rank along the last axis, as consecutive int32 from 0. Equal values have equal ranks."""
    order = values.argsort(-1)
    ordered = np.take_along_axis(values, order, -1)
    ranks = np.empty(values.shape, np.int32)
    np.put_along_axis(ranks, order, (np.diff(ordered, prepend=ordered[..., :1]) != 0).cumsum(-1), -1)
    return ranks


def get_cluster_indices(batch: Batch, ignore_groups: bool) -> np.ndarray | None:
    """Return the cluster index of each row, int32 (B, n), or None if each row is a unit of its own."""
    clusters = batch.rows if ignore_groups else batch.units
    if clusters is None:
        return None
    return batch.cached(("units", ignore_groups), lambda: compute_dense_ranks(clusters))


def get_unit_indices(batch: Batch, ignore_groups: bool) -> np.ndarray:
    """Return the unit index of each row, int32 (B, n)."""
    clusters = get_cluster_indices(batch, ignore_groups)
    return batch.make_row_indices() if clusters is None else clusters


def count_units(batch: Batch, ignore_groups: bool) -> np.ndarray:
    """Count the units of each dataset, (B, 1)."""
    return get_unit_indices(batch, ignore_groups).max(1, keepdims=True) + 1


def draw_unit_ranks(batch: Batch, keys: np.ndarray, units: np.ndarray | None, stratify: bool) -> np.ndarray:
    """Shuffle the units once for each of `keys` (B, R), and return the rank of each row's unit, (B, R, n).

    With `stratify`, units are ordered by class first. The stratum of a cluster is its mean label.
    """
    ranks = draw_permutations(keys, batch.n)
    if units is not None:
        ranks = np.take_along_axis(ranks, units[:, None], 2)
    if not stratify:
        return ranks if units is None else compute_dense_ranks(ranks)
    strata = batch.y.astype(np.int64)
    if units is not None:
        flat_units = (units + batch.n * np.arange(len(batch))[:, None]).ravel()
        means = np.bincount(flat_units, batch.y.ravel())[flat_units] / np.bincount(flat_units)[flat_units]
        strata = compute_dense_ranks(means.reshape(units.shape)).astype(np.int64)
    return compute_dense_ranks(strata[:, None] * batch.n + ranks)


def count_effective_rows(batch: Batch, is_included: np.ndarray) -> np.ndarray:
    """Count the rows in the mask (B, n), as (B, 1). With weights w, use Kish's (sum of w)^2/(sum of w^2)."""
    if batch.sample_weight is None:
        return is_included.sum(1, keepdims=True)
    weights = batch.sample_weight * is_included
    return np.nan_to_num(weights.sum(1, keepdims=True) ** 2 / (weights**2).sum(1, keepdims=True))
