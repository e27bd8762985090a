"""Encode a table for each learner: numbers and codes for a named learner, and as given for a user's own."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from simkit.advisor.designs import Design
from simkit.advisor.named_learners import convert_to_numbers, make_named_learner
from simkit.core.batch import Batch
from simkit.core.input_validation import as_batch
from simkit.core.learner import Learner
from simkit.estimators.base import Problem
from simkit.estimators.validation import resolve_loss, validate_problem
from simkit.exceptions import SettingError
from simkit.execution.config import ParallelConfig
from simkit.translation.acceleration import accelerate_learner, describe_path


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """The user's `X`, its conversion `frame`, and the names of the columns to use.

    `features` are the columns that the user chose, and `excluded` those of them that the checks removed.
    """

    X: Any
    frame: pd.DataFrame
    features: list[str]
    excluded: tuple[str, ...] = ()

    @property
    def used_names(self) -> list[str]:
        return [name for name in self.features if name not in self.excluded]

    @cached_property
    def for_named_learners(self) -> pd.DataFrame:
        return convert_to_numbers(self.frame[self.used_names])

    @cached_property
    def for_own_learners(self) -> Any:
        """X, in which excluded columns are constant, because a model may select columns by name or index."""
        if not self.excluded and self.features == list(self.frame.columns):
            return self.X
        frame = self.frame.copy()
        for name in self.excluded:
            frame[name] = frame[name].dropna().iloc[[0] * len(frame)].array
        indices = frame.columns.get_indexer(self.features)
        if isinstance(self.X, pd.DataFrame):
            return frame.set_axis(self.X.columns, axis=1).iloc[:, indices]
        return frame.iloc[:, indices] if hasattr(self.X, "columns") else frame.iloc[:, indices].to_numpy()

    def get_input(self, learner: str | Learner) -> Any:
        return self.for_named_learners if isinstance(learner, str) else self.for_own_learners


def replace_features(batch: Batch, X: Any) -> Batch:
    """Return `batch` with the columns of `X`."""
    encoded = as_batch(X, np.zeros(batch.n), "regression")
    return replace(batch, X=encoded.X, schema=encoded.schema, pairwise_columns=encoded.pairwise_columns)


def make_problem(
    label: str,
    learner: str | Learner,
    table: FeatureTable,
    batch: Batch,
    design: Design,
    loss: Any,
    n_jobs: int = 1,
    accelerate: bool = True,
) -> tuple[Problem, str]:
    """Return the validated problem of one learner, and its description. `batch` supplies all but X."""
    X, is_named = table.get_input(learner), isinstance(learner, str)
    encoded = batch.cached((table, is_named), lambda: replace_features(batch, X))
    if isinstance(learner, str):
        # Counting the cores imports joblib, and only the forest uses threads.
        thread_count = ParallelConfig(n_jobs).job_count if learner == "forest" else 1
        min_train_size = design.compute_min_train_size(batch)
        learner, description = make_named_learner(learner, encoded, min_train_size, thread_count)
    else:
        description = repr(learner)
    if batch.sample_weight is not None and not learner.traits.sample_weight:
        raise SettingError(
            f"learners={label!r} cannot take sample weights. Remove the weights or the learner."
        )
    problem = Problem(encoded, learner, resolve_loss(loss, learner, encoded), label=label)
    validate_problem(problem, {design.label: design.resampling})
    translated, records = accelerate_learner(learner, encoded, problem.loss, accelerate)
    if records and not is_named:
        description += f" ({'; '.join(dict.fromkeys(map(describe_path, records)))})"
    return replace(problem, learner=translated), description
