"""Compare a request with what is stored: its settings, and a recomputed sample of its replicates."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from simkit.cube.blocks import Block, CellKey, Models, Outputs, ReplicateRange
from simkit.cube.buffer import CubeBuffer
from simkit.cube.failures import format_failure_stage
from simkit.cube.metadata import CubeMetadata
from simkit.cube.storage.journal import Journal
from simkit.simulation.acceleration import restrict_to_stored_models
from simkit.simulation.block_comparison import iter_differences
from simkit.simulation.cell import Cell
from simkit.simulation.experiment import Experiment
from simkit.simulation.model_dependence import list_opaque_outputs
from simkit.simulation.task import clear_sample_cache, compute_trial_size, run_task

_SAMPLE_POSITIONS = (0.0, 1.0, 0.5, 0.25)  # as fractions of the stored replicates
_MAX_RETRIED_FAILURES = 3


class _StoredSeries(NamedTuple):
    """Stored ranges with the same cell, outputs and models, some replicates that raised, and a reader."""

    ranges: list[ReplicateRange]
    failed_reps: list[int]
    read_block: Callable[[ReplicateRange], Block]


def describe_setting_difference(experiment: Experiment, stored: CubeMetadata, has_fingerprint: bool) -> str:
    """Describe the first setting that differs, or return "". One side may have more models than the other."""
    stored_models, requested_models = set(stored.model_keys), set(experiment.model_keys)
    if stored_models <= requested_models:
        return stored.describe_difference(restrict_to_stored_models(experiment, stored))
    # The stored learner's repr cannot be restricted, so only a fingerprint can vouch for a part of it.
    is_verifiable_subset = has_fingerprint and requested_models < stored_models
    return stored.describe_difference(experiment, compare_learners=not is_verifiable_subset)


def describe_recomputed_difference(experiment: Experiment, stored: CubeBuffer | Journal) -> str:
    """Describe the first stored value that differs when recomputed, or return "".

    Each series is recomputed at `_SAMPLE_POSITIONS`, and at some failed replicates, since a bug fix may
    change only those.
    """
    requested_keys = set(experiment.distribution_keys)
    all_series = [
        series for series in _iter_stored_series(stored) if series.ranges[0].cell[0] in requested_keys
    ]
    cells = {series.ranges[0].cell: _make_cell(experiment, series.ranges[0].cell) for series in all_series}
    samples = [
        (replace(series.ranges[0], start=rep, stop=rep + 1), series)
        for series in all_series
        for rep in series.failed_reps[:_MAX_RETRIED_FAILURES]
    ]
    samples += [
        (_select_sample(series.ranges, position, compute_trial_size(cells[series.ranges[0].cell])), series)
        for position in _SAMPLE_POSITIONS
        for series in all_series
    ]
    try:
        for sample, series in dict(samples).items():
            if difference := _compare_sample(cells[sample.cell], sample, series.read_block(sample)):
                return difference
    finally:
        clear_sample_cache()
    return ""


def _iter_stored_series(stored: CubeBuffer | Journal) -> Iterator[_StoredSeries]:
    if isinstance(stored, CubeBuffer):
        for replicates in stored.ranges:
            failed_reps = [failure.reps[0] for failure in stored.failures[replicates.cell]]
            yield _StoredSeries([replicates], failed_reps, stored.read_block)
        return
    groups: dict[tuple[CellKey, Outputs, Models], list[ReplicateRange]] = defaultdict(list)
    for replicates in sorted(stored.block_offsets, key=lambda replicates: replicates.start):
        groups[replicates.cell, replicates.outputs, replicates.models].append(replicates)
    for ranges in groups.values():
        failed_reps = [stored.failed_reps[key] for key in ranges if key in stored.failed_reps]
        yield _StoredSeries(ranges, failed_reps[:1], partial(_read_enclosing_block, stored, ranges))


def _make_cell(experiment: Experiment, key: CellKey) -> Cell:
    """Build the cell for `key`, whose n may be stored but not requested."""
    distribution_key, n = key
    cells = experiment.cells_by_key
    template = cells.get(key) or cells[distribution_key, experiment.n_axis.labels[0]]
    return replace(template, sampler=replace(template.sampler, n=n))


def _read_enclosing_block(journal: Journal, ranges: list[ReplicateRange], sample: ReplicateRange) -> Block:
    enclosing = (stored for stored in ranges if stored.start <= sample.start and sample.stop <= stored.stop)
    return journal.read_block(next(enclosing))


def _select_sample(ranges: list[ReplicateRange], position: float, size: int) -> ReplicateRange:
    replicates = ranges[round(position * (len(ranges) - 1))]
    start = replicates.start + int(position * max(0, len(replicates) - size))
    start = max(replicates.start, start - start % size)  # within one batch, which no timeout cuts short
    return replace(replicates, start=start, stop=min(start - start % size + size, replicates.stop))


def _compare_sample(cell: Cell, sample: ReplicateRange, stored: Block) -> str:
    models = cell.partition_models(sample.models)[0]
    if not models:
        return ""
    # With fewer models than were stored, a user's estimator may rightly give other values.
    skipped = list_opaque_outputs(cell, sample.models) if models != sample.models else []
    sample = sample.drop_outputs({*skipped, *set(sample.estimator_labels).difference(cell.estimators)})
    recomputed = run_task(cell, replace(sample, models=models))
    for output, name, rep, old, new in iter_differences(stored, recomputed):
        stage = format_failure_stage("estimator", output)
        subject = "the true risk" if output is None else f"the {name} of {stage}"
        cause = next((f" ({failure.cause})" for failure in recomputed.failures if rep in failure.reps), "")
        return (
            f"in replicate {rep} at n={sample.cell[1]}, {subject} was {old:.10g} and is now {new:.10g}"
            f"{cause}. A function or its data changed, or takes random numbers from something other than "
            "the `rng` that it is given"
        )
    return ""
