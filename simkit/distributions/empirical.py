"""Datasets drawn from the rows of a real table."""

from dataclasses import field, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
import pandas as pd

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.input_validation import as_batch, validate_magnitudes
from simkit.core.learner import Request, TaskType, Traits
from simkit.core.losses import LOSSES, Loss
from simkit.core.schema import Schema
from simkit.core.splits import Splits
from simkit.distributions.base import Distribution, Quadrature, Sample
from simkit.distributions.noise import draw_class_labels, draw_gaussian_targets
from simkit.exceptions import SettingError
from simkit.kernels.sampling.variates import make_generator
from simkit.utils.representation import format_array_hash, format_value
from simkit.utils.validation import validate_choice

_MAX_EXACT_RISK_ROWS = 20_000
_NOISE_FOLD_COUNT = 5


@component
class Population(Distribution):
    """n rows of a table, drawn without replacement, with their own targets. The risk is on the other rows.

    The risk is the mean loss over all other rows, up to 20,000. Above that, or with groups, it is the mean
    over a random test sample.

    Parameters
    ----------
    X, y : arrays, lists or data frames
    groups : one value for each row, optional
        Entire groups are drawn, the last one truncated to reach n, and the risk is on the other groups.
    task : "regression" or "classification", optional
        By default the learner's task. If it has none, text and two-valued targets are class labels.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> Population(X, X.sum(axis=1) ** 2).width
    2
    """

    X: Any
    y: Any
    groups: Any = field(default=None, kw_only=True)
    task: TaskType | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        validate_choice("task", self.task, [None, *get_args(TaskType)])
        self._set_field("_table", as_batch(self.X, self.y, self.task, self.groups))

    @property
    def table(self) -> Batch:
        """The encoded table, as a batch of one dataset."""
        return vars(self)["_table"]

    def __repr__(self) -> str:
        groups = "" if self.table.groups is None else f", groups={format_array_hash(self.table.groups[0])}"
        X, y = format_array_hash(self.table.X[0]), format_array_hash(self.table.y[0])
        return f"{type(self).__name__}(X={X}, y={y}{groups})"

    def for_task(self, task: TaskType | None) -> Distribution:
        return self if self.task or not task else replace(self, task=task)

    @property
    def width(self) -> int:
        return self.table.p

    @property
    def classes(self) -> np.ndarray | None:
        return self.table.classes

    @property
    def schema(self) -> Schema | None:
        return self.table.schema

    def size(self, n: int | None) -> int:
        n, groups = super().size(n), self.table.groups
        max_n = self.table.n - (1 if groups is None else np.bincount(groups[0]).max())
        if n > max_n:
            raise SettingError(
                f"{type(self).__name__} keeps some of its {self.table.n} rows for the risk, so n can be at "
                f"most {max_n}; got n={n}."
            )
        return n

    def _make_sample(self, rng: np.random.Generator, rows: np.ndarray) -> Sample:
        """Make a sample of the table's `rows` (B, n)."""
        return Sample(self.table.X[0][rows], self.table.y[0][rows])

    def _find_test_rows(self, drawn: np.ndarray) -> np.ndarray:
        """Find the rows that are not in `drawn`, and share no group with it."""
        if self.table.groups is None:
            return np.delete(np.arange(self.table.n), drawn)
        return np.flatnonzero(~np.isin(self.table.groups[0], self.table.groups[0, drawn]))

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        if (groups := self.table.groups) is None:
            rows = np.array([rng.choice(self.table.n, n, replace=False) for _ in range(reps)])
            return replace(self._make_sample(rng, rows), target=rows)
        sorted_rows, group_sizes = groups[0].argsort(kind="stable"), np.bincount(groups[0])
        group_ends, positions, rows = group_sizes.cumsum(), np.arange(n), np.empty((reps, n), np.intp)
        for b in range(reps):  # concatenate random groups, and keep the first n rows
            drawn = rng.choice(len(group_sizes), min(n, len(group_sizes)), replace=False)
            cumulative_sizes = group_sizes[drawn].cumsum()
            draw_index = cumulative_sizes.searchsorted(positions, side="right")
            rows[b] = sorted_rows[group_ends[drawn[draw_index]] - (cumulative_sizes[draw_index] - positions)]
        return replace(self._make_sample(rng, rows), groups=groups[0][rows], target=rows)

    def fresh(self, rng: np.random.Generator, reps: int, size: int, target: np.ndarray | None) -> Sample:
        assert target is not None
        pools, uniforms = map(self._find_test_rows, target), rng.random((reps, size))
        rows = [pool[(u * len(pool)).astype(np.intp)] for pool, u in zip(pools, uniforms, strict=True)]
        return self._make_sample(rng, np.array(rows))

    def quadrature(self, n: int, traits: Traits, loss: Loss) -> Quadrature | None:
        def make_nodes(batch: Batch) -> Sample:
            assert batch.target is not None
            return self._make_sample(
                make_generator(0), np.array([self._find_test_rows(rows) for rows in batch.target])
            )

        is_exact = self.table.groups is None and self.table.n - n <= _MAX_EXACT_RISK_ROWS
        return Quadrature(self.table.n - n, make_nodes) if is_exact else None


@component
class Plasmode(Population):
    """As `Population`, but each draw gets new targets from a model fitted once to the entire table.

    In regression they are its predictions plus normal noise, whose variance is its cross-validated error.

    Parameters
    ----------
    X, y : arrays, lists or data frames
    groups : one value for each row, optional
        Entire groups are drawn, the last one truncated to reach n, and the risk is on the other groups.
    task : "regression" or "classification", optional
        By default the learner's task. If it has none, text and two-valued targets are class labels.
    model : scikit-learn estimator, optional
        By default a penalized linear or logistic regression on the standardized columns.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> Plasmode(X, X.sum(axis=1) ** 2).width
    2
    """

    model: Any = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        text = super().__repr__()
        return text if self.model is None else f"{text.removesuffix(')')}, model={format_value(self.model)})"

    @cached_property
    def _fitted_mean_and_noise(self) -> tuple[np.ndarray, float]:
        """E[y | x] at every row of the table, and the standard deviation of the noise."""
        from sklearn.linear_model import LogisticRegression, RidgeCV

        from simkit.adapters.sklearn.default_pipeline import make_default_pipeline
        from simkit.adapters.sklearn.learner import Path

        table, model = self.table, self.model
        validate_magnitudes(table, features=model is None, simulated=True)
        if model is None:
            ridge = RidgeCV(np.logspace(-3, 4, 15), cv=None if table.groups is None else _NOISE_FOLD_COUNT)
            linear = LogisticRegression(max_iter=1000) if table.n_classes else ridge
            model = make_default_pipeline(
                linear, pd.DataFrame(table.decode(table.X[0, :2])).infer_objects(), scale=True
            )
        learner, loss = Path(model), LOSSES["log" if table.n_classes else "squared"]
        learner.check(table, loss)
        mean = learner.fit(table, Splits.whole(table), Request(loss)).held_out[0, 0, :, 0]
        if table.n_classes:
            return mean, 0.0
        units = table.make_row_indices() if table.groups is None else table.groups
        folds = Splits.from_folds(units % _NOISE_FOLD_COUNT, _NOISE_FOLD_COUNT)
        sums, counts = loss.sum_by_split(
            table.y, folds.test, learner.fit(table, folds, Request(loss)).held_out
        )
        return mean, float(np.sqrt(sums.sum() / counts.sum()))

    def _make_sample(self, rng: np.random.Generator, rows: np.ndarray) -> Sample:
        (mean, noise), X = self._fitted_mean_and_noise, self.table.X[0][rows]
        if self.table.n_classes:
            return draw_class_labels(rng, X, mean[rows])
        return draw_gaussian_targets(rng, X, mean[rows], noise)

    def quadrature(self, n: int, traits: Traits, loss: Loss) -> Quadrature | None:
        is_integrable = self.table.n_classes or loss.has_gaussian_closed_form
        return super().quadrature(n, traits, loss) if is_integrable else None
