"""Result blocks, and an index of the completed replicate ranges."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from simkit.utils.warning_summary import WarningSummary

CellKey = tuple[str, int]
"""A cell is one distribution at one sample size. Its key is its `distribution_keys` entry, and n."""

Models = tuple[str, ...]
"""Some of `CubeMetadata.model_keys`."""

Outputs = tuple[str | None, ...]
"""Estimator labels, as strings. None stands for the true risk, and comes last."""


@dataclass(frozen=True)
class ReplicateRange:
    """The `outputs` of replicates `range(start, stop)` of one cell, for the candidates `models`."""

    cell: CellKey
    outputs: Outputs
    start: int
    stop: int
    models: Models

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def estimator_labels(self) -> list[str]:
        return [output for output in self.outputs if output is not None]

    def drop_outputs(self, outputs: Collection[str | None]) -> ReplicateRange:
        return replace(self, outputs=tuple(output for output in self.outputs if output not in outputs))


@dataclass
class Failure:
    """One cause of missing values in a cell. `cause` and `traceback` are those of `reps[0]`.

    `stage` is "distribution", "true_risk" or "estimator". `estimator` is None for the first two.
    """

    stage: str
    estimator: str | None
    cause: str
    traceback: str
    reps: list[int]


@dataclass(eq=False)
class Block:
    """The results of a range: `REPLICATE_VARIABLES` along its estimators, models and replicates."""

    replicates: ReplicateRange
    variables: dict[str, np.ndarray]
    failures: list[Failure] = field(default_factory=list)
    fit_warnings: WarningSummary = field(default_factory=WarningSummary)  # reported, but not stored

    def drop_outputs(self, outputs: Collection[str | None]) -> Block:
        if not outputs:
            return self
        rows = [row for row, label in enumerate(self.replicates.estimator_labels) if label not in outputs]
        variables = {
            name: values[rows] if values.ndim == 3 else values
            for name, values in self.variables.items()
            if values.ndim == 3 or None not in outputs
        }
        failures = [
            failure
            for failure in self.failures
            if failure.stage == "distribution" or failure.estimator not in outputs
        ]
        return Block(self.replicates.drop_outputs(outputs), variables, failures)


class CompletedRanges:
    """The set of completed replicates, for each output and model of each cell."""

    def __init__(self, ranges: Iterable[ReplicateRange] = ()) -> None:
        # Sorted [start, stop, start, stop, ...], so an even insertion index lies outside every range.
        self._boundaries: dict[tuple[CellKey, str | None], dict[Models, list[int]]] = defaultdict(dict)
        for replicates in ranges:
            self.add_range(replicates)

    def add_range(self, replicates: ReplicateRange) -> None:
        for output in replicates.outputs:
            boundaries = self._boundaries[replicates.cell, output].setdefault(replicates.models, [])
            low, high = bisect_left(boundaries, replicates.start), bisect_right(boundaries, replicates.stop)
            endpoints = [(replicates.start, low), (replicates.stop, high)]
            boundaries[low:high] = [endpoint for endpoint, index in endpoints if index % 2 == 0]

    def iter_missing(self, ranges: Iterable[ReplicateRange]) -> Iterator[ReplicateRange]:
        """Yield the subranges of `ranges` that are not completed, in order, with what each one lacks."""
        for requested in ranges:
            boundaries = {output: self._boundaries[requested.cell, output] for output in requested.outputs}
            interior = {
                rep
                for by_models in boundaries.values()
                for reps in by_models.values()
                for rep in reps
                if requested.start < rep < requested.stop
            }
            for start, stop in pairwise(sorted({requested.start, *interior, requested.stop})):
                outputs_by_models = defaultdict(list)
                for output, by_models in boundaries.items():
                    completed = [
                        models for models, reps in by_models.items() if bisect_right(reps, start) % 2
                    ]
                    if requested.models not in completed:
                        outputs_by_models[_subtract_models(requested.models, completed)].append(output)
                for models, outputs in outputs_by_models.items():
                    if models:
                        yield ReplicateRange(requested.cell, tuple(outputs), start, stop, models)

    def contains_ranges(self, ranges: Iterable[ReplicateRange]) -> bool:
        return not any(self.iter_missing(ranges))

    def count_leading_replicates(self, ranges: list[ReplicateRange]) -> int:
        """Return the length of the completed prefix that all `ranges` share. Each starts at 0."""
        first_missing = (missing.start for missing in self.iter_missing(ranges))
        return min(first_missing, default=min(replicates.stop for replicates in ranges))


def _subtract_models(models: Models, completed: list[Models]) -> Models:
    completed_models = set().union(*completed)
    return tuple(model for model in models if model not in completed_models) if completed else models
