"""Restrict a learner to some of its candidates, so that an extended run computes only the new ones."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from simkit.adapters.base import is_sklearn_path
from simkit.core.learner import Learner
from simkit.learners.collection import LearnerCollection
from simkit.learners.preprocessing.pipeline import Pipeline
from simkit.learners.preprocessing.screen import Screen
from simkit.translation.registry import translate_models
from simkit.translation.translated_learner import TranslatedLearner
from simkit.utils.representation import format_value


def restrict_learner(learner: Any, indices: Sequence[int]) -> tuple[Any, list[int]]:
    """Return the smallest learner that has the candidates `indices`, and the indices of all its candidates.

    It has further candidates if `indices` are no Cartesian product of paths, or if a user's own learner
    class has them. Dict entries and path values are in the order of their first use in `indices`.
    """
    all_indices = list(range(len(learner.candidates)))
    if list(indices) == all_indices:
        return learner, all_indices
    if isinstance(learner, LearnerCollection):
        return _restrict_collection(learner, indices)
    if isinstance(learner, TranslatedLearner):
        general, kept_indices = restrict_learner(learner.general, indices)
        models = [learner.models[index] for index in kept_indices]
        return TranslatedLearner(general, models, translate_models(models)), kept_indices
    paths, inner = _get_paths(learner), learner.learner if isinstance(learner, Screen | Pipeline) else None
    shape = [*map(len, paths.values()), 1 if inner is None else len(inner.candidates)]
    if np.prod(shape) != len(all_indices):
        return learner, all_indices
    positions = [list(dict.fromkeys(axis.tolist())) for axis in np.unravel_index(indices, shape)]
    changes: dict[str, Any] = {
        name: tuple(values[position] for position in positions[axis])
        for axis, (name, values) in enumerate(paths.items())
    }
    if inner is not None:
        changes["learner"], positions[-1] = restrict_learner(inner, positions[-1])
    restricted = (
        type(learner)(learner.estimator, **changes)
        if is_sklearn_path(learner)
        else replace(learner, **changes)
    )
    return restricted, np.ravel_multi_index(tuple(zip(*product(*positions), strict=True)), shape).tolist()


def _restrict_collection(collection: LearnerCollection, indices: Sequence[int]) -> tuple[Learner, list[int]]:
    owners = [
        (label, position)
        for label, member in collection.learners.items()
        for position in range(len(member.candidates))
    ]
    positions: dict[Any, list[int]] = {}
    offsets = {}
    for index in indices:
        label, position = owners[index]
        positions.setdefault(label, []).append(position)
        offsets[label] = index - position
    members, kept_indices = {}, []
    for label, member_positions in positions.items():
        members[label], kept_positions = restrict_learner(collection.learners[label], member_positions)
        kept_indices += [offsets[label] + position for position in kept_positions]
    return LearnerCollection(members), kept_indices


def _get_paths(learner: Any) -> dict[str, tuple[Any, ...]]:
    """Return the paths of a built-in learner or a `Path`, outermost first, but not an inner learner's."""
    if is_sklearn_path(learner):
        return learner.paths
    if not type(learner).__module__.startswith("simkit."):
        return {}
    values = {name: getattr(learner, name, None) for name in learner.candidates.parameters[0]}
    return {name: path for name, path in values.items() if isinstance(path, tuple)}


def iter_innermost_pairs(learner: Any, restricted: Any) -> Iterator[tuple[Learner, Learner]]:
    """Yield each innermost learner that `restricted` has kept: as it is in `learner`, and as restricted."""
    if isinstance(learner, LearnerCollection):
        for label, member in restricted.learners.items():
            yield from iter_innermost_pairs(learner.learners[label], member)
    elif isinstance(getattr(learner, "learner", None), Learner):
        yield from iter_innermost_pairs(learner.learner, restricted.learner)
    else:
        yield learner, restricted


def iter_learner_components(name: str, learner: Any) -> Iterator[tuple[str, Any]]:
    """Divide `learner` into named parts for the fingerprint, which added entries and path values preserve."""
    if isinstance(learner, LearnerCollection):
        for label, member in learner.learners.items():
            yield from iter_learner_components(f"{name}[{str(label)!r}]", member)
        return
    paths = _get_paths(learner)
    for parameter, values in paths.items():
        objects = (value for value in values if not np.isscalar(value))  # a scalar is its own label
        yield from ((f"{name}.{parameter}[{format_value(value)}]", value) for value in objects)
    omitted = ["paths"] if is_sklearn_path(learner) else list(paths)
    if isinstance(learner, Screen | Pipeline):
        yield from iter_learner_components(f"{name}.learner", learner.learner)
        omitted.append("learner")
    if omitted:
        learner = copy(learner)
        vars(learner).update(dict.fromkeys(omitted, ()))
    yield name, learner
