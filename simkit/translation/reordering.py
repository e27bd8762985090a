"""Put the candidates of several learners in the order of the user's path."""

from collections.abc import Sequence
from functools import cached_property

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Fits, Learner, Request, Traits
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.learners.collection import LearnerCollection


@component
class ReorderedLearner(Learner):
    """The candidates of `learner` at `indices`, which may repeat."""

    learner: Learner
    indices: tuple[int, ...]

    @cached_property
    def traits(self) -> Traits:
        return self.learner.traits

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates.along("index", tuple(range(len(self.indices))), simpler="smaller")

    def check(self, batch: Batch, loss: Loss) -> None:
        self.learner.check(batch, loss)

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        return self.learner.fit(batch, splits, request).map(lambda array: array.take(self.indices, axis=3))


def concatenate_candidates(learners: Sequence[Learner], indices: Sequence[int]) -> Learner:
    """Return a learner whose candidate i is the one at `indices[i]` among those of all `learners`."""
    joined = learners[0] if len(learners) == 1 else LearnerCollection(dict(enumerate(learners)))
    return joined if list(indices) == list(range(len(indices))) else ReorderedLearner(joined, tuple(indices))
