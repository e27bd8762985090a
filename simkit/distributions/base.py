"""The distribution protocol: draw datasets and test rows, and provide exact risks where they exist."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from threading import RLock
from typing import Any, Literal

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import Component
from simkit.core.input_validation import X_LIMIT
from simkit.core.learner import TaskType, Traits
from simkit.core.losses import Loss
from simkit.core.schema import Schema
from simkit.exceptions import SettingError, UserCodeError
from simkit.utils.limits import MAX_COLUMNS, collect_items
from simkit.utils.representation import format_value
from simkit.utils.resources import require_memory
from simkit.utils.validation import validate_number

type Vector = Sequence[float] | np.ndarray

_MAX_BLOCK_SIZE = 1024  # affects seeding, so changing it changes results
BINARY_CLASSES = np.arange(2)
_USER_FUNCTION_LOCK = RLock()  # replicates run in threads, and a user's function may reuse a buffer


@dataclass(frozen=True, eq=False)
class Sample:
    """B datasets of n rows. For quadrature nodes that all datasets share, B is 1.

    Parameters
    ----------
    X, y : float64, (B, n, p) and (B, n)
        In classification, y holds indices into the distribution's `classes`.
    mean : (B, n), optional
        E[y | x], or with more than two classes their probabilities (B, n, C). With it, the true risk
        integrates out the noise in y.
    noise : float or (B, n)
        In regression, the standard deviation of the Gaussian noise around `mean`.
    weights : (n,), optional
        Quadrature weights, which sum to 1. Equal by default.
    groups, time, target : optional
        As in `Batch`.
    """

    X: np.ndarray
    y: np.ndarray
    mean: np.ndarray | None = None
    noise: float | np.ndarray = 0.0
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    target: np.ndarray | None = None

    def _list_dataset_fields(self) -> list[str]:
        return [
            field.name
            for field in fields(self)
            if field.name != "weights" and np.ndim(getattr(self, field.name))
        ]

    def __getitem__(self, datasets: slice) -> Sample:
        return replace(self, **{name: getattr(self, name)[datasets] for name in self._list_dataset_fields()})

    @staticmethod
    def join(samples: list[Sample]) -> Sample:
        """Concatenate `samples` along the dataset axis."""
        if len(samples) == 1:
            return samples[0]
        names = samples[0]._list_dataset_fields()
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(sample, name) for sample in samples]) for name in names
        }
        return replace(samples[0], **joined)


class Distribution(Component, ABC):
    """The base class of batched distributions.

    A subclass implements `width` and `draw`. The true risk is then estimated on independent test rows, unless
    it also overrides `constant_risk`, `linear_risk` or `quadrature`.
    """

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns, p."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        """Draw independent datasets.

        Parameters
        ----------
        rng : numpy.random.Generator
            The only source of randomness.
        reps, n : int
            The number of datasets, and of rows in each.

        Returns
        -------
        Sample
        """

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted class labels; None in regression."""
        return None

    @property
    def schema(self) -> Schema | None:
        """The mapping from X back to the user's table; None for a numeric array."""
        return None

    def for_task(self, task: TaskType | None) -> Distribution:
        """Return this distribution, with the learner's `task` if it declares none itself."""
        return self

    def size(self, n: int | None) -> int:
        """Validate the requested `n`, and return the number of rows in each dataset."""
        if n is None:
            raise SettingError(f"Give n, the number of rows in each dataset from {self}.")
        return n

    def block_size(self, n: int, budget: int) -> int:
        """Return how many datasets share one generator: a power of two, with about `budget` values in all."""
        return min(_MAX_BLOCK_SIZE, 1 << (max(1, budget // (n * (self.width + 1))).bit_length() - 1))

    def fresh(self, rng: np.random.Generator, reps: int, size: int, target: np.ndarray | None) -> Sample:
        """Draw test rows, on which the risk is defined.

        Parameters
        ----------
        rng : numpy.random.Generator
            The random numbers used for one dataset must not depend on the other datasets' targets.
        reps, size : int
            The number of datasets, and of test rows for each.
        target : (reps, ...) or None
            The `Sample.target` of those datasets.

        Returns
        -------
        Sample
        """
        return self.draw(rng, reps, size)

    def constant_risk(self, loss: Loss) -> float | None:
        """Return the risk under `loss` if it is the same for every predictor, and otherwise None."""
        return None

    def linear_risk(self, link: Literal["identity", "logit"], loss: Loss) -> LinearRisk | None:
        """Return a function from coefficients (B, S, M, 1 + p) and a batch to risks (B, S, M), or None."""
        return None

    def quadrature(self, n: int, traits: Traits, loss: Loss) -> Quadrature | None:
        """Return nodes whose weighted mean loss is the risk of a learner with these `traits`, or None."""
        return None


LinearRisk = Callable[[np.ndarray, Batch], np.ndarray]
"""Maps coefficients (B, S, M, 1 + p) and their batch to risks (B, S, M)."""


@dataclass(frozen=True)
class Quadrature:
    """A quadrature rule: `nodes(batch)` returns `size` weighted rows for each dataset."""

    size: int
    nodes: Callable[[Batch], Sample]


def require_dataset_memory(name: str, row_count: int, column_count: int) -> None:
    """Raise unless one dataset, its targets and a working copy fit in memory. `name` set `row_count`."""
    subject = f"A dataset of {name}={row_count:,} rows and {column_count:,} columns"
    require_memory(2 * 8 * row_count * (column_count + 1), subject, f"Lower {name}.")


def validate_vector(name: str, values: Any) -> tuple[float, ...]:
    """Validate the parameter `name`, which holds one finite number for each column."""
    if np.iterable(values) and not isinstance(values, str):
        values = collect_items(name, values, MAX_COLUMNS)
    array = validate_finite_array(name, np.atleast_1d(values), 1)
    # Closed-form risks square these values.
    validate_number(f"The size of each of {name}", np.abs(array).max(), high=X_LIMIT)
    return tuple(array.tolist())


def validate_finite_array(name: str, values: Any, ndim: int) -> np.ndarray:
    """Copy the parameter `name` to a non-empty, finite float64 array with `ndim` axes."""
    try:
        array = np.array(values, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise SettingError(f"{name} must hold numbers: {error}.") from error
    if array.ndim != ndim or not array.size:
        raise SettingError(f"{name} must be a non-empty {ndim}-d array; got shape {array.shape}.")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0]
        value = "NaN" if np.isnan(array[tuple(index)]) else "infinity"
        raise SettingError(f"{name} must be finite, but holds {value} at {index.tolist()}.")
    return array


def call_row_function(
    function: Callable[..., Any], rows: np.ndarray, allow_columns: bool = False
) -> np.ndarray:
    """Call a user's `function` on `rows`. It must return a value, or with `allow_columns` a row, for each."""
    with _USER_FUNCTION_LOCK:
        values = np.array(function(rows.copy()), np.float64)
    if values.ndim == 0:
        return np.full(len(rows), values)
    if len(values) != len(rows) or (values.size != len(rows) and not (allow_columns and values.ndim == 2)):
        raise UserCodeError(
            f"{format_value(function)} must return one value for each row: it was given shape {rows.shape} "
            f"and returned shape {values.shape}."
        )
    return values.reshape(len(rows)) if values.size == len(rows) else values
