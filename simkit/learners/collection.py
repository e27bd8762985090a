"""Combine several learners into one by concatenating their candidates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Fits, Learner, Request, Traits
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.utils.representation import format_value


@dataclass(frozen=True)
class _CombinedLikelihood:
    """Scores each density with the likelihood of its family. The other likelihoods return NaN for it."""

    likelihoods: tuple[Loss, ...]

    def __call__(self, y: np.ndarray, density: np.ndarray) -> np.ndarray:
        return np.fmin.reduce([loss.function(y, density) for loss in self.likelihoods])


@component
class LearnerCollection(Learner):
    """A dict of learners as one learner. An earlier member counts as simpler than a later one."""

    learners: dict[Any, Learner]

    def __repr__(self) -> str:
        return format_value(self.learners)

    @property
    def members(self) -> tuple[Learner, ...]:
        return tuple(member for learner in self.learners.values() for member in learner.members)

    @property
    def traits(self) -> Traits:
        member_traits = [learner.traits for learner in self.members]
        tasks = {traits.task for traits in member_traits}
        links = {traits.link for traits in member_traits}
        degrees = [traits.degree for traits in member_traits if traits.degree is not None]
        likelihoods = tuple(traits.likelihood for traits in member_traits if traits.likelihood)
        has_likelihood = len(likelihoods) == len(member_traits)
        return Traits(
            task="classification" if "classification" in tasks else next(filter(None, tasks), None),
            link=links.pop() if len(links) == 1 else None,
            degree=max(degrees) if len(degrees) == len(member_traits) else None,
            probabilities=all(traits.probabilities for traits in member_traits),
            multiclass=all(traits.multiclass for traits in member_traits),
            dof=all(traits.dof for traits in member_traits),
            vc=all(traits.vc for traits in member_traits),
            searches=any(traits.searches for traits in member_traits),
            raw_input=all(traits.raw_input for traits in member_traits),
            likelihood=Loss("log", _CombinedLikelihood(likelihoods), "density") if has_likelihood else None,
            gaussian=all(traits.gaussian for traits in member_traits),
            unbiased_scale=all(traits.unbiased_scale for traits in member_traits),
            sample_weight=all(traits.sample_weight for traits in member_traits),
        )

    @property
    def candidates(self) -> Candidates:
        paths = [
            Candidates(({"learner": label},), ((rank,),)) * learner.candidates
            for rank, (label, learner) in enumerate(self.learners.items())
        ]
        return Candidates(
            tuple(parameters for path in paths for parameters in path.parameters),
            tuple(complexity for path in paths for complexity in path.complexity),
            tuple(name for path in paths for name in path.unordered),
        )

    def check(self, batch: Batch, loss: Loss) -> None:
        for learner in self.members:
            learner.check(batch, loss)

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        return Fits.join([learner.fit(batch, splits, request) for learner in self.members], axis=3)
