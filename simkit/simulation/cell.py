"""One distribution at one sample size: the payload of a simulation's tasks."""

from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from numbers import Real
from types import FunctionType

import numpy as np

from simkit.adapters.base import RefitLearner
from simkit.core.learner import Learner
from simkit.core.losses import Loss
from simkit.cube.blocks import Models
from simkit.distributions.function_adapter import FunctionDistribution
from simkit.distributions.risk.evaluator import TrueRiskEvaluator
from simkit.distributions.sampler import ReplicateSampler
from simkit.estimators.base import Estimator, Problem
from simkit.estimators.validation import validate_problem
from simkit.simulation.learner_subsets import restrict_learner
from simkit.translation.translated_learner import TranslatedLearner

_MAX_TRIAL_DATASETS = 5


class _TrialSampler(ReplicateSampler):
    """A sampler that draws one dataset at a time."""

    @property
    def block_size(self) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class Cell:
    """Everything that a worker needs to compute the replicates of one distribution at one n."""

    sampler: ReplicateSampler
    learner: Learner
    estimators: dict[str, Estimator]
    loss: Loss
    split_risk: bool
    models: Models = ()
    """The keys of the learner's candidates."""

    def partition_models(self, models: Models) -> tuple[Models, Models]:
        """Return those of `models` that this cell has, and the cell's other models."""
        own, given = set(self.models), set(models)
        return tuple(key for key in models if key in own), tuple(
            key for key in self.models if key not in given
        )

    def restrict_models(self, models: Models) -> tuple[Cell, list[int]]:
        """Return the smallest cell that has the common `models`, and their indices among its candidates."""
        if models not in self._restrictions:
            index_by_model = {model: index for index, model in enumerate(self.models)}
            indices = [index_by_model[model] for model in self.partition_models(models)[0]]
            learner, kept_indices = restrict_learner(self.learner, indices)
            cell = replace(self, learner=learner, models=tuple(self.models[index] for index in kept_indices))
            column_by_index = {index: column for column, index in enumerate(kept_indices)}
            self._restrictions[models] = cell, [column_by_index[index] for index in indices]
        return self._restrictions[models]

    @cached_property
    def _restrictions(self) -> dict[Models, tuple[Cell, list[int]]]:
        return {}

    def make_problem(self, datasets: TrueRiskEvaluator, label: str = "") -> Problem:
        return Problem(datasets.batch, self.learner, self.loss, False, label, datasets, self.split_risk)

    @cached_property
    def is_built_in(self) -> bool:
        """Whether it runs only simkit's kernels and pure functions of x, which are thread-safe."""
        distribution = self.sampler.distribution
        return (
            not isinstance(distribution, FunctionDistribution)
            and _is_defined_in_simkit(type(distribution))
            and _is_built_in([self.learner, self.estimators])
            and isinstance(self.loss.function, FunctionType)
            and _is_defined_in_simkit(self.loss.function)
        )

    def validate_settings(self) -> tuple[dict[str, str], list[str]]:
        """Validate on trial datasets. Return the estimators' notes, and each learner's true risk method."""
        datasets, notes = self.draw_valid_trial_dataset()
        return notes, [datasets.describe_method(member, self.loss) for member in self.learner.members]

    def draw_valid_trial_dataset(self) -> tuple[TrueRiskEvaluator, dict[str, str]]:
        """Return the first trial dataset that passes validation, and the estimators' notes on it."""
        sampler, errors = self.sampler, []
        trial_sampler = _TrialSampler(sampler.distribution, sampler.n, sampler.seed, sampler.test_size)
        for rep in range(_MAX_TRIAL_DATASETS):
            try:
                datasets = trial_sampler.draw_replicates(rep, rep + 1)
                return datasets, validate_problem(self.make_problem(datasets), self.estimators)
            except Exception as error:  # an error on only some datasets is a failed replicate
                errors.append(error)
        raise errors[0]


def _is_defined_in_simkit(definition: type | FunctionType) -> bool:
    return definition.__module__.startswith("simkit.")


def _is_built_in(value: object) -> bool:
    if isinstance(value, TranslatedLearner):
        return True
    if isinstance(value, dict | list | tuple):
        return all(map(_is_built_in, value.values() if isinstance(value, dict) else value))
    if is_dataclass(value) and _is_defined_in_simkit(type(value)) and not isinstance(value, RefitLearner):
        return _is_built_in([getattr(value, field.name, None) for field in fields(value)])
    return value is None or isinstance(value, str | Real | np.ndarray | range)
