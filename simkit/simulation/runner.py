"""Run one call of `simulate`: compute the missing replicates, summarize them and build the cube."""

import json
import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import xarray as xr

from simkit.cube.blocks import Block, CompletedRanges, ReplicateRange
from simkit.cube.buffer import CubeBuffer, compute_cube_bytes
from simkit.cube.failures import NAN_CAUSE, format_failure
from simkit.cube.layout import Variables
from simkit.exceptions import (
    FailedReplicateWarning,
    InsufficientResourcesError,
    PrecisionWarning,
    SettingError,
)
from simkit.execution.config import ParallelConfig
from simkit.execution.progress import ProgressBar
from simkit.execution.worker_pool import WorkerPool
from simkit.simulation.early_failure import EARLY_FAILURE_COUNT, get_early_failure_error
from simkit.simulation.experiment import Experiment
from simkit.simulation.scheduler import Scheduler
from simkit.simulation.stopping_rule import (
    INITIAL_REPS,
    choose_next_reps,
    compute_mcse_ratio,
    format_precision_failure,
)
from simkit.simulation.task import clear_sample_cache, run_task
from simkit.utils.warning_summary import WarningSummary

if TYPE_CHECKING:
    from simkit.simulation.checkpoint import Checkpoint

_MIN_THREADED_SUMMARY_BYTES = 2**22
_MAX_WARNED_FAILURES = 5


class SimulationRunner:
    """Compute the replicates that `checkpoint` lacks, up to `reps` or until a precision is reached."""

    def __init__(
        self,
        experiment: Experiment,
        reps: int,
        config: ParallelConfig,
        progress: ProgressBar,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._experiment, self._reps, self._config, self._progress = experiment, reps, config, progress
        self._checkpoint = checkpoint
        self._completed = checkpoint.completed_ranges if checkpoint else CompletedRanges()
        self._buffer: CubeBuffer | None = None
        self._fit_warnings = WarningSummary()

    def run_simulation(self, precision: float | None) -> xr.Dataset:
        try:
            with self._progress:
                cube = None
                if self._checkpoint and precision is None:
                    cube = self._checkpoint.get_identical_cube(self._reps)
                if cube is None:
                    cube = self._compute_cube(precision)
        except KeyboardInterrupt:
            raise self._make_keyboard_interrupt() from None
        self._fit_warnings.emit_warnings()
        self._warn_about_failures(cube)
        return cube

    def _compute_cube(self, precision: float | None) -> xr.Dataset:
        attrs: dict[str, Any] = {"complete": 1, "reps_requested": self._reps}
        if precision is None:
            buffer, summaries = self._compute_replicates(self._reps)
        else:
            buffer, summaries = self._compute_until_precise(precision)
            is_reached = compute_mcse_ratio(summaries, precision) <= 1
            attrs |= {"precision": precision, "precision_reached": int(is_reached)}
        if self._checkpoint is None:
            return buffer.build_cube(summaries, attrs)
        return self._checkpoint.save_cube(buffer, summaries, attrs, self._choose_thread_count(buffer))

    def _compute_until_precise(self, precision: float) -> tuple[CubeBuffer, Variables]:
        stored_reps = self._checkpoint.stored_reps if self._checkpoint else 0
        buffer, summaries = self._compute_replicates(min(self._reps, max(INITIAL_REPS, stored_reps)))
        remedy = "Raise reps= to continue."
        while (mcse_ratio := compute_mcse_ratio(summaries, precision)) > 1 and buffer.reps < self._reps:
            reps = min(self._reps, choose_next_reps(buffer.reps, mcse_ratio))
            try:
                buffer, summaries = self._compute_replicates(reps)
            except InsufficientResourcesError as error:
                remedy = str(error)
                break
        if mcse_ratio > 1:
            self._progress.remove_bar()
            warnings.warn(
                f"precision={precision:g} was not reached in {buffer.reps:,} replicates. "
                f"{format_precision_failure(summaries, precision)} {remedy}",
                PrecisionWarning,
                stacklevel=5,
            )
        return buffer, summaries

    def _compute_replicates(self, reps: int) -> tuple[CubeBuffer, Variables]:
        """Grow the buffer to `reps` replicates, compute the missing ones, and summarize it."""
        if self._checkpoint:
            buffer = self._checkpoint.restore_buffer(reps, self._buffer)
        else:
            buffer = CubeBuffer(self._experiment, reps)
            if self._buffer:
                self._buffer.copy_to(buffer)
        missing_ranges = list(self._completed.iter_missing(buffer.ranges))
        stored_count = self._count_completed_replicates(reps)
        total_count = stored_count + sum(map(len, missing_ranges))
        if self._checkpoint and not self._buffer and 0 < stored_count < total_count:
            self._progress.print_message(
                f"Resuming {self._checkpoint.path}: {stored_count:,} replicates are stored."
            )
        self._buffer = buffer
        self._progress.set_total(total_count, stored_count)
        scheduler = Scheduler(
            self._experiment.cells_by_key, missing_ranges, partial(self._store_block, buffer)
        )
        is_built_in = all(cell.is_built_in for cell in self._experiment.cells)
        try:
            WorkerPool(run_task, scheduler, self._config, releases_gil=is_built_in).run_tasks()
        finally:
            clear_sample_cache()
        return buffer, buffer.compute_summaries(self._choose_thread_count(buffer))

    def _count_completed_replicates(self, reps: int) -> int:
        """Count the replicates that have all outputs for all models, over all cells."""
        ranges = self._experiment.make_ranges(reps)
        intervals = {(item.cell, item.start, item.stop) for item in self._completed.iter_missing(ranges)}
        return reps * len(ranges) - sum(stop - start for _, start, stop in intervals)

    def _choose_thread_count(self, buffer: CubeBuffer) -> int:
        is_large = compute_cube_bytes(buffer.metadata, buffer.reps) > _MIN_THREADED_SUMMARY_BYTES
        return self._config.job_count if is_large else 1

    def _store_block(self, buffer: CubeBuffer, block: Block) -> None:
        if self._checkpoint:
            self._checkpoint.store_block(block, buffer)
        else:
            buffer.write_block(block)
        self._completed.add_range(block.replicates)
        self._fit_warnings.add_summary(block.fit_warnings)
        self._progress.add_completed(len(block.replicates))
        if block.replicates.start >= EARLY_FAILURE_COUNT:
            return
        outputs, stop = (*self._experiment.estimator_labels, None), min(EARLY_FAILURE_COUNT, buffer.reps)
        first_replicates = ReplicateRange(
            block.replicates.cell, outputs, 0, stop, self._experiment.model_keys
        )
        if not self._completed.contains_ranges([first_replicates]):
            return
        if error := get_early_failure_error(self._experiment, buffer.read_block(first_replicates)):
            if self._checkpoint:  # otherwise the corrected code would count as a different experiment
                self._checkpoint.rollback()
            raise error

    def _make_keyboard_interrupt(self) -> KeyboardInterrupt:
        total_count = self._reps * len(self._experiment.cells)
        completed_count = self._count_completed_replicates(self._reps)
        summary = f"Stopped with {completed_count:,} of {total_count:,} replicates done."
        if self._checkpoint:
            return KeyboardInterrupt(
                f"{summary} They are saved for {self._checkpoint.path}. Run the same call again to resume."
            )
        interrupt = KeyboardInterrupt(
            f"{summary} This exception's partial() gives them as a cube. "
            'To be able to resume, pass out="cube.nc".'
        )
        vars(interrupt)["partial"] = self._build_partial_cube
        return interrupt

    def _build_partial_cube(self) -> xr.Dataset:
        reps = self._completed.count_leading_replicates(self._experiment.make_ranges(self._reps))
        if not reps or self._buffer is None:
            raise SettingError("The run was stopped before every cell had a replicate.")
        buffer = CubeBuffer(self._experiment, reps)
        self._buffer.copy_to(buffer)
        return buffer.build_cube(buffer.compute_summaries(), {"complete": 0, "reps_requested": self._reps})

    def _warn_about_failures(self, cube: xr.Dataset) -> None:
        """Warn, except about NaN in a built-in cell, which is expected: GCV of a perfect fit is undefined."""
        cells = self._experiment.cells_by_key
        entries = [
            entry
            for entry in json.loads(cube.attrs["failures"])
            if entry["cause"] != NAN_CAUSE
            or not cells[self._experiment.deserialize_cell(entry["cell"])].is_built_in
        ]
        if entries:
            lines = [format_failure(entry, cube.attrs["reps"]) for entry in entries[:_MAX_WARNED_FAILURES]]
            lines.append(
                'They are NaN, and counted in `failed`. attrs["failures"] has every cause and traceback.'
            )
            warnings.warn("\n".join(lines), FailedReplicateWarning, stacklevel=4)
