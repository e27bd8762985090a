"""A batch: several datasets of one shape, processed together."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simkit.core.schema import Schema

_ROW_FIELDS = ("X", "y", "groups", "time", "rows", "sample_weight", "pairwise_columns")
_DATASET_FIELDS = ("keys", "target")


@dataclass(frozen=True, eq=False)
class Batch:
    """B datasets of n rows and p columns. The arrays are C-contiguous and must not be modified.

    `len(batch)` is B, and `batch[datasets]` selects datasets by a slice or an index array.

    Attributes
    ----------
    X, y : float64, (B, n, p) and (B, n)
        In classification, y holds indices into `classes`.
    keys : uint64, (B,)
        One random key for each dataset. The seeds of its splits and fits derive from it.
    classes : array or None
        The sorted class labels. None in regression.
    groups, time : (B, n) or None
        Each row's group, as an int64 code from 0, and its float64 position in time.
    rows : int64, (B, n) or None
        Each row's index in the original dataset, set where resampling may have repeated rows.
    schema : Schema or None
        The mapping from X back to the user's table.
    target : (B, ...) or None
        The distribution's parameters for each dataset, from which it computes the true risk.
    is_user_data : bool
        True outside simulations. Methods that a simulation would show to be invalid are then refused.
    sample_weight : float64, (B, n) or None
        Each row's weight in fits and scores. Only a learner with `Traits.sample_weight` receives it.
    pairwise_columns : int64, (B, n) or None
        Set if the user's X is square: the column that belongs to each row, should X be a kernel matrix.
    """

    X: np.ndarray
    y: np.ndarray
    keys: np.ndarray
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    rows: np.ndarray | None = None
    schema: Schema | None = None
    target: np.ndarray | None = None
    is_user_data: bool = False
    sample_weight: np.ndarray | None = None
    pairwise_columns: np.ndarray | None = None
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return self.X.shape[0]

    @property
    def n(self) -> int:
        """The number of rows in each dataset."""
        return self.X.shape[1]

    @property
    def p(self) -> int:
        """The number of columns."""
        return self.X.shape[2]

    @property
    def n_classes(self) -> int:
        """The number of classes; 0 in regression."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def units(self) -> np.ndarray | None:
        """Codes (B, n) of the rows that a split must not separate: groups, or else copies of one row."""
        return self.rows if self.groups is None else self.groups

    @property
    def time_order(self) -> np.ndarray | None:
        """Each row's position in time (B, n), or None if that equals its index."""
        return self.rows if self.time is None else self.time

    @property
    def column_squares(self) -> np.ndarray:
        """Each column's sum of squares (B, p), which reveals non-finite and extreme values in one pass."""
        return self.cached("column squares", lambda: np.einsum("bij,bij->bj", self.X, self.X))

    @property
    def decode(self) -> Callable[[np.ndarray], Any]:
        """The function that copies rows of X (m, p) into the type that the user passed."""
        return np.array if self.schema is None else self.schema.decode

    def make_row_indices(self, dtype: type = np.int32) -> np.ndarray:
        """Return a new array (B, n) that holds 0 to n - 1 for each dataset."""
        return np.tile(np.arange(self.n, dtype=dtype), (len(self), 1))

    def get_column_name(self, column: int) -> Any:
        """Return the user's name for the column at index `column`, or the index if X has no names."""
        return int(column) if self.schema is None else self.schema.names[column]

    def labels(self, y: np.ndarray) -> np.ndarray:
        """Return a copy of `y`, with class indices replaced by the user's labels."""
        return y.copy() if self.classes is None else self.classes[y.astype(np.intp)]

    def cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute a value once for this batch, such as a factorization that several estimators need.

        Parameters
        ----------
        key : hashable
            Identifies the value. Include everything that it depends on, other than the batch.
        compute : callable
            Called without arguments on the first request for `key`.

        Returns
        -------
        object
            The result of `compute`, which callers must not modify. It is released with the batch.
        """
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def __getitem__(self, datasets: slice | np.ndarray) -> Batch:
        return replace(self, **self._map_fields(_ROW_FIELDS + _DATASET_FIELDS, lambda array: array[datasets]))

    def subsets(self, datasets: np.ndarray, rows: np.ndarray) -> Batch:
        """Gather subsets of rows into a new batch.

        Parameters
        ----------
        datasets, rows : int, (K,) and (K, m)

        Returns
        -------
        Batch
            Its dataset i consists of the rows `rows[i]` of dataset `datasets[i]`.
        """
        flat_indices = datasets[:, None] * self.n + rows

        def gather_rows(array: np.ndarray) -> np.ndarray:
            return array.reshape(len(self) * self.n, *array.shape[2:]).take(flat_indices, axis=0)

        dataset_fields = self._map_fields(_DATASET_FIELDS, lambda array: array[datasets])
        return replace(self, **self._map_fields(_ROW_FIELDS, gather_rows), **dataset_fields)

    def _map_fields(
        self, names: tuple[str, ...], function: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, Any]:
        return {name: function(array) for name in names if (array := getattr(self, name)) is not None}
