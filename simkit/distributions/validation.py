"""Refuse a user's distribution whose replicates would not be reproducible samples of one distribution.

The checks use their own fixed seeds, so their outcome does not depend on the run's seed, and they do not
affect its numbers.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from itertools import islice

import numpy as np

from simkit.distributions.base import Distribution, Sample
from simkit.distributions.function_adapter import FunctionDistribution
from simkit.exceptions import UserCodeError
from simkit.kernels.sampling.variates import make_generator
from simkit.utils.blas_threads import limit_blas_threads

_PROBE_ROWS, _MIN_PROBE_ROWS, _MAX_PROBE_VALUES = 1000, 200, 2**19
_BLOCK_COUNT = 4
_MAX_STANDARD_SCORE = 4
_TRAINING_PAIRS, _MAX_PAIRS, _CONFIRMATION_PAIRS = 5, 400, 24
_STAKE = 0.6
_FALSE_ALARM_PROBABILITY = 1e-9
_MIN_E_VALUE = 0.1  # below this, the distribution is accepted
_MIN_DISTANT_RATIO = 2 / 3  # 1 for a per-call effect, and at most 1/3 for a random walk
_SIZE_FACTOR, _MIN_LARGE_RATIO = 8, 0.4  # 1 for a per-call effect, and 1/8 for clusters of rows


def validate_distribution(distribution: Distribution, n: int) -> None:
    """Raise if the user's code in `distribution` ignores `rng`, or samples another distribution each call."""
    if not _has_user_code(distribution):
        return
    is_function, row_count, message = isinstance(distribution, FunctionDistribution), n, ""
    if is_function:  # it works for any size, but may need a multiple of a group size
        row_count = min(max(_MAX_PROBE_VALUES // (distribution.width + 1), _MIN_PROBE_ROWS), _PROBE_ROWS)
        row_count = n * math.ceil(row_count / n) if n < _PROBE_ROWS else _PROBE_ROWS
    with (
        suppress(Exception),
        limit_blas_threads(),
        np.errstate(all="ignore"),
    ):  # the run itself reports failing draws
        message = _describe_rng_misuse(distribution, min(n, row_count) if is_function else n)
        if not message and is_function and _has_per_call_effect(distribution, row_count):
            message = (
                "samples a different distribution in each call, as make_classification does, so its test "
                "rows would not give the true risk. Draw the coefficients or class centers once, outside the "
                "function, or generate one large table and pass Population(X, y)"
            )
    if message:
        raise UserCodeError(f"The distribution {distribution} {message}.")


def _has_user_code(distribution: Distribution) -> bool:
    if not type(distribution).__module__.startswith("simkit.") or not is_dataclass(distribution):
        return True
    return any(callable(getattr(distribution, field.name)) for field in fields(distribution))


def _describe_rng_misuse(distribution: Distribution, n: int) -> str:
    remedy = "Take all random numbers from rng; for scikit-learn, pass random_state=rng.integers(2**32)"
    rng = make_generator(0)
    first = distribution.draw(rng, 1, n)
    first = Sample(first.X.copy(), first.y.copy())  # a subclass may reuse its arrays
    if not _are_samples_close(first, distribution.draw(make_generator(0), 1, n)):
        return f"gave different data for the same state of rng, so seed would have no effect. {remedy}"
    is_rng_unused = rng.random() == make_generator(0).random() and not _count_spawned(rng)
    if is_rng_unused and _are_samples_close(first, distribution.draw(make_generator(1), 1, n)):
        return f"ignores rng and gives the same data in each call, so all replicates would be equal. {remedy}"
    return ""


def _count_spawned(rng: np.random.Generator) -> int:
    return getattr(rng.bit_generator.seed_seq, "n_children_spawned", 0)


def _are_samples_close(a: Sample, b: Sample) -> bool:
    pairs = (a.X, b.X), (a.y, b.y)
    return all(
        np.allclose(u, v, 1e-5, 1e-9 * np.abs(np.nan_to_num(u)).mean(), equal_nan=True) for u, v in pairs
    )


def _has_per_call_effect(distribution: Distribution, row_count: int) -> bool:
    """Test whether all rows of a call share a random effect, such as newly drawn coefficients.

    Each call is cut into blocks, and `d[k]` is the difference between two calls in the moments of block k.
    If a call's first and last blocks are independent, `d[0] @ (weights * d[-1])` is symmetric about 0 for
    any weights from earlier calls. The product of the factors `1 + _STAKE * sign` is then a martingale, and
    by Ville's inequality ever reaches 1 / `_FALSE_ALARM_PROBABILITY` with at most that probability.

    Time series and clustered rows are dependent too, but legitimate. Their covariance decreases with the
    distance between the blocks, or with the number of rows, whereas that of a per-call effect does not.
    """
    moments = _BlockMoments(distribution, row_count)
    between_variance = within_variance = distant_covariance = adjacent_covariance = np.zeros(1)
    e_value, pair_count = 1.0, 0
    for pair_count, d in enumerate(islice(moments.iter_differences(row_count), _MAX_PAIRS), 1):
        # A moment's weight grows with its F ratio.
        weights = np.maximum(between_variance - within_variance, 0) / (within_variance + 1e-12) ** 2
        if pair_count > _TRAINING_PAIRS:
            if not weights.any():
                return False
            e_value *= 1 + _STAKE * np.sign(d[0] @ (weights * d[-1]))
        between_variance = between_variance + _BLOCK_COUNT * d.mean(0) ** 2
        within_variance = within_variance + d.var(0, ddof=1)
        distant_covariance = distant_covariance + d[0] * d[-1]
        adjacent_covariance = adjacent_covariance + (d[:-1] * d[1:]).mean(0)
        if not _MIN_E_VALUE < e_value < 1 / _FALSE_ALARM_PROBABILITY:
            break
    covariance = weights @ distant_covariance
    if (
        e_value < 1 / _FALSE_ALARM_PROBABILITY
        or covariance < _MIN_DISTANT_RATIO * weights @ adjacent_covariance
    ):
        return False
    large_differences = islice(moments.iter_differences(_SIZE_FACTOR * row_count), _CONFIRMATION_PAIRS)
    large_covariance = np.mean([d[0] @ (weights * d[-1]) for d in large_differences])
    return bool(large_covariance > _MIN_LARGE_RATIO * covariance / pair_count)


class _BlockMoments:
    """Means of y, y^2, x, x^2, x y and x^2 y over consecutive blocks of rows, or of whole groups."""

    def __init__(self, distribution: Distribution, row_count: int) -> None:
        self._distribution, self._rng = distribution, make_generator(2)
        table, _ = self._draw_table(row_count)
        table = np.nan_to_num(table, posinf=0, neginf=0)
        self._center, deviation = table.mean(0), table.std(0)
        self._scale = np.where(deviation > 0, deviation, 1)

    def _draw_table(self, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns of X and then y, and each row's block."""
        sample = self._distribution.draw(self._rng, 1, row_count)
        units = np.arange(row_count) if sample.groups is None else sample.groups[0]
        return np.column_stack([sample.X[0], sample.y[0]]), units * _BLOCK_COUNT // (units.max() + 1)

    def _draw_moments(self, row_count: int) -> np.ndarray:
        table, blocks = self._draw_table(row_count)
        z = np.nan_to_num(
            np.clip((table - self._center) / self._scale, -_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
        )
        is_in_block = blocks == np.arange(_BLOCK_COUNT)[:, None]
        averages = is_in_block / is_in_block.sum(1, keepdims=True)  # NaN with fewer groups than blocks
        averages = np.vstack([averages, averages * z[:, -1]])
        moments = np.hstack([averages @ z, averages @ (z * z)])
        return np.nan_to_num(np.hstack(np.split(moments, 2))) * is_in_block.any(1).all()

    def iter_differences(self, row_count: int) -> Iterator[np.ndarray]:
        """Yield the difference (blocks, moments) between two new calls, indefinitely."""
        while True:
            yield self._draw_moments(row_count) - self._draw_moments(row_count)
