"""Find the outputs whose value for one candidate depends on the learner's other candidates.

`Cp` is an example: it estimates the noise from the largest candidate. When a stored run gains candidates,
such an output is recomputed for all of them.
"""

from collections.abc import Iterable
from dataclasses import replace

from simkit.cube.blocks import Models, ReplicateRange
from simkit.estimators.adapters import Function
from simkit.simulation.block_comparison import iter_differences
from simkit.simulation.cell import Cell
from simkit.simulation.experiment import Experiment
from simkit.simulation.learner_subsets import iter_innermost_pairs
from simkit.simulation.task import clear_sample_cache, compute_trial_size, run_task


def list_opaque_outputs(cell: Cell, models: Models) -> list[str]:
    """List the user's estimators that would be given other learners if the run had only `models`."""
    if models == cell.models:
        return []
    restricted = cell.restrict_models(models)[0].learner
    has_equal_members = set(models) <= set(cell.models) and all(
        member is kept for member, kept in iter_innermost_pairs(cell.learner, restricted)
    )
    return [
        label
        for label, estimator in cell.estimators.items()
        if not type(estimator).estimate.__module__.startswith("simkit.")
        or (isinstance(estimator, Function) and not has_equal_members)
    ]


def find_dependent_outputs(
    experiment: Experiment, stored_ranges: Iterable[ReplicateRange]
) -> set[str | None]:
    """Find the outputs for which values that were stored with other candidates cannot be reused.

    Users' estimators count if they can see the difference. The others are computed on the first replicates
    of each cell, with all candidates and with the stored and the new ones apart.
    """
    dependent_outputs: set[str | None] = set()
    partial_cells = {
        (item.cell, item.models) for item in stored_ranges if item.models != experiment.model_keys
    }
    for key, stored_models in sorted(partial_cells):
        if (cell := experiment.cells_by_key.get(key)) is None:
            continue
        dependent_outputs.update(list_opaque_outputs(cell, stored_models))
        outputs = tuple(output for output in (*cell.estimators, None) if output not in dependent_outputs)
        sample = ReplicateRange(key, outputs, 0, compute_trial_size(cell), cell.models)
        try:
            whole = run_task(cell, sample)
            for models in cell.partition_models(stored_models):
                if models:
                    subset = run_task(cell, replace(sample, models=models))
                    dependent_outputs.update(item.output for item in iter_differences(whole, subset))
        finally:
            clear_sample_cache()
    return dependent_outputs
