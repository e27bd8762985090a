"""Use a user's function as a distribution."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from simkit.core.input_validation import (
    as_column,
    as_table,
    encode_features,
    encode_order,
    encode_target,
    find_classes,
)
from simkit.core.learner import TaskType
from simkit.core.schema import Schema
from simkit.distributions.base import Distribution, Sample, require_dataset_memory
from simkit.exceptions import SettingError, UserCodeError
from simkit.utils.representation import format_value
from simkit.utils.validation import require_arguments

_MAX_PROBE_DATASETS = 10
_MAX_PROBE_ROWS = 5000
_MAX_UNCHECKED_ROWS = 10**5


@dataclass(frozen=True, repr=False, eq=False)
class FunctionDistribution(Distribution):
    """Calls `(rng, n) -> X, y` or `-> X, y, groups` once for each dataset. `label` keys its seeds."""

    function: Callable[..., Any]
    label: str
    p: int
    labels: np.ndarray | None
    table: Schema | None

    @classmethod
    def from_function(
        cls, function: Callable[..., Any], label: str, n: int, task: TaskType | None
    ) -> FunctionDistribution:
        """Infer the columns and the classes of `function` from a few datasets of `n` rows."""
        if n > _MAX_UNCHECKED_ROWS:  # find the width before the function allocates n rows
            column_count = 1
            with suppress(Exception):
                column_count = encode_features(function(np.random.default_rng(0), 1000)[0])[0].shape[1]
            require_dataset_memory("n", n, column_count)
        rng, datasets, errors = np.random.default_rng(0), [], []
        for _ in range(_MAX_PROBE_DATASETS):
            try:
                datasets.append(_draw_dataset(function, rng, n))
            except SettingError:
                raise
            except Exception as error:  # an occasional failure is only a failed replicate
                errors.append(error)
            if len(datasets) * n >= _MAX_PROBE_ROWS:
                break
        if not datasets:
            raise errors[0]
        X, schema = encode_features(datasets[0][0])
        y = np.concatenate([as_column("y", dataset[1], n) for dataset in datasets])
        return cls(function, label, X.shape[1], find_classes(y, task), schema)

    def __repr__(self) -> str:
        return self.label

    @property
    def width(self) -> int:
        return self.p

    @property
    def classes(self) -> np.ndarray | None:
        return self.labels

    @property
    def schema(self) -> Schema | None:
        return self.table

    def block_size(self, n: int, budget: int) -> int:
        return 1

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        features, target, *groups = _draw_dataset(self.function, rng, n)
        X, y = encode_features(features, self.table)[0], np.asarray(target)
        if X.shape[1] != self.p:
            raise UserCodeError(f"The distribution {self} gave {self.p} columns, and then {X.shape[1]}.")
        try:
            y = encode_target(as_column("y", y, n), self.labels)
        except SettingError as error:  # an invalid dataset fails its replicate, not the run
            raise ValueError(f"In a dataset from {self}: {error}") from error
        codes = encode_order("groups", groups[0], n)[None] if groups else None
        return Sample(X[None].copy(), y[None].copy(), groups=codes)  # the function may reuse its arrays


def _draw_dataset(function: Callable[..., Any], rng: np.random.Generator, n: int) -> tuple[Any, ...]:
    result = function(rng, n)
    if not (isinstance(result, tuple | list) and len(result) in (2, 3)):
        raise UserCodeError(
            f"The distribution {format_value(function)} must return X, y; got {type(result).__name__}."
        )
    if len(as_table(result[0])) != n:
        raise UserCodeError(
            f"The distribution {format_value(function)} was asked for {n} rows and gave {len(result[0])}. "
            "It must work for any n, since the true risk comes from more of its rows."
        )
    return tuple(result)


def as_distribution(distribution: Any, label: str, n: int | None, task: TaskType | None) -> Distribution:
    """Convert a built-in distribution or a function to a Distribution."""
    if isinstance(distribution, Distribution):
        return distribution.for_task(task)
    if not callable(distribution) or isinstance(distribution, type):
        raise SettingError(
            "A distribution must be a built-in such as LinearGaussian([1, 0]), or a function "
            f"(rng, n) -> X, y; got {format_value(distribution)}."
        )
    if n is None:
        raise SettingError(f"Give n, the number of rows in each dataset from {label}.")
    require_arguments(f"The distribution {label} must take (rng, n)", distribution, "rng", "n")
    return FunctionDistribution.from_function(distribution, label, n, task)
