"""Detect a cell whose first replicates all fail, so that a broken run stops at once."""

import numpy as np

from simkit.cube.blocks import Block
from simkit.cube.failures import SETTING_ERROR_PREFIX, format_failure_stage, group_failures
from simkit.exceptions import RunError, SettingError
from simkit.simulation.experiment import Experiment

EARLY_FAILURE_COUNT = 20
"""A run stops if this many of a cell's first replicates all fail."""


def get_early_failure_error(experiment: Experiment, block: Block) -> Exception | None:
    """Return the error to stop with, if any, given all outputs of a cell's first replicates."""
    replicates = block.replicates
    is_all_nan = np.isnan(block.variables["estimate"]).all((1, 2))
    has_failed = dict(zip(replicates.estimator_labels, is_all_nan, strict=True))
    has_risk_failed = np.isnan(block.variables["true_risk"]).all()
    coordinates = experiment.get_cell_coordinates(replicates.cell)
    location = "".join(f" at {name}={value}" for name, value in coordinates.items())
    summary = f"The first {len(replicates)} replicates{location} all failed"
    if len(replicates) == 1:
        summary = "The replicate failed"
    for failure in group_failures(block.failures):
        if has_risk_failed if failure.estimator is None else has_failed[failure.estimator]:
            summary += f" in {format_failure_stage(failure.stage, failure.estimator)}"
            if failure.cause.startswith(SETTING_ERROR_PREFIX):
                return SettingError(f"{summary}. {failure.cause.removeprefix(SETTING_ERROR_PREFIX)}")
            return RunError(f"{summary}. In replicate {failure.reps[0]}:\n\n{failure.traceback}")
    if (has_risk_failed or is_all_nan.all()) and not experiment.cells_by_key[replicates.cell].is_built_in:
        subject = "the true risk" if has_risk_failed else "every estimate"
        return RunError(f"{summary}: {subject} was NaN. sk.dataset gives their data.")
    return None
