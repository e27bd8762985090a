"""Divide the missing replicates into tasks, sized by their measured duration."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from simkit.cube.blocks import Block, CellKey, ReplicateRange
from simkit.cube.buffer import MAX_BLOCK_VALUES
from simkit.simulation.cell import Cell
from simkit.simulation.early_failure import EARLY_FAILURE_COUNT
from simkit.simulation.task import compute_batch_size, compute_trial_size

_MIN_TASK_SECONDS = 0.01
_MIN_TIMED_TASKS = 2  # the first task also loads kernels, so its duration is not representative
_UNTIMED_REPLICATE_SECONDS = 0.4  # assumed until a task has finished
_CLOCK_RESOLUTION_SECONDS = 1e-6
_MAX_WARMUP_SECONDS = 0.05
_MAX_TASK_GROWTH = 64  # over the size of the cell's previous task
_MIN_REMAINING_TASKS_PER_WORKER = 2  # tasks shrink near the end, so that workers finish together
_MIN_REMAINDER_FRACTION = 0.25  # a task absorbs a remainder below this fraction of its size
_BUILT_IN_PRIORITY_STEP = 64  # replicates


class Scheduler:
    """The `TaskQueue` of a simulation. A task is a range of one cell's replicates.

    The cell with the lowest unassigned replicate is next, so an interrupted run has a similar number of
    replicates in each cell.

    Attributes
    ----------
    warmup_task : ReplicateRange
        A replicate that was fast, or else an empty range.
    """

    def __init__(
        self,
        cells: Mapping[CellKey, Cell],
        ranges: Sequence[ReplicateRange],
        store_block: Callable[[Block], None],
    ) -> None:
        self._cells, self._store_block = cells, store_block
        self._cell_indices = {key: index for index, key in enumerate(cells)}
        self._queues: list[deque[ReplicateRange]] = [deque() for _ in cells]
        self._unassigned_counts = np.zeros(len(cells))
        self._seconds_per_replicate = np.zeros(len(cells))  # 0 until the cell is timed
        self._previous_task_sizes = np.zeros(len(cells))
        self._priorities = np.full(len(cells), np.inf)  # the lowest is next
        self._incomplete_count, self._completed_task_count = sum(map(len, ranges)), 0
        first_key = next(iter(cells))
        self.warmup_task = ReplicateRange(first_key, (), 0, 0, cells[first_key].models)
        for replicates in reversed(ranges):
            self.requeue_task(replicates)

    @property
    def is_complete(self) -> bool:
        return not self._incomplete_count

    @property
    def has_timings(self) -> bool:
        return self._completed_task_count >= _MIN_TIMED_TASKS

    @property
    def unassigned_count(self) -> int:
        return int(self._unassigned_counts.sum())

    def estimate_remaining_seconds(self) -> float:
        """Estimate one job's time for the unassigned replicates. Untimed cells count as the fastest."""
        seconds = self._seconds_per_replicate
        is_timed = seconds > 0
        default_seconds = seconds[is_timed].min() if is_timed.any() else _UNTIMED_REPLICATE_SECONDS
        return float(self._unassigned_counts @ np.where(is_timed, seconds, default_seconds))

    def get_payload(self, task: ReplicateRange) -> Cell:
        return self._cells[task.cell]

    def describe_task(self, task: ReplicateRange) -> str:
        return f"replicates {task.start} to {task.stop - 1} at n={task.cell[1]}"

    def take_task(self, target_seconds: float, worker_count: int) -> ReplicateRange | None:
        """Assign a task of about `target_seconds`, or return None if all replicates are assigned."""
        cell_index = int(self._priorities.argmin())
        if not self._queues[cell_index]:
            return None
        if not self.has_timings:  # workers are added only after that, so get there soon
            target_seconds = _MIN_TASK_SECONDS
        elif worker_count > 1:
            task_count = _MIN_REMAINING_TASKS_PER_WORKER * worker_count
            balanced_seconds = max(self.estimate_remaining_seconds() / task_count, _MIN_TASK_SECONDS)
            target_seconds = min(target_seconds, balanced_seconds)
        replicates = self._queues[cell_index].popleft()
        self._unassigned_counts[cell_index] -= len(replicates)
        task = replace(replicates, stop=self._choose_task_end(replicates, target_seconds))
        self.requeue_task(replace(replicates, start=task.stop))
        return task

    def complete_task(self, task: ReplicateRange, block: Block, seconds: float) -> None:
        """Store `block`, and requeue the replicates of `task` that it lacks after a timeout."""
        self._store_block(block)
        cell_index, count = self._cell_indices[task.cell], len(block.replicates)
        self._seconds_per_replicate[cell_index] = max(seconds, _CLOCK_RESOLUTION_SECONDS) / count
        self._previous_task_sizes[cell_index] = count
        self._incomplete_count -= count
        self._completed_task_count += 1
        if seconds / count < _MAX_WARMUP_SECONDS:
            self.warmup_task = replace(task, stop=task.start + 1)
        self.requeue_task(replace(task, start=block.replicates.stop))

    def requeue_task(self, task: ReplicateRange) -> None:
        """Put `task`, unless it is empty, at the front of its cell's queue, and update the priority."""
        cell_index = self._cell_indices[task.cell]
        queue = self._queues[cell_index]
        if task:
            queue.appendleft(task)
            self._unassigned_counts[cell_index] += len(task)
        # A built-in cell keeps its turn after its trial task, while its sampled block is still cached.
        step = _BUILT_IN_PRIORITY_STEP if self._cells[task.cell].is_built_in else 1
        self._priorities[cell_index] = queue[0].start // step if queue else np.inf

    def _choose_task_end(self, replicates: ReplicateRange, target_seconds: float) -> int:
        cell, cell_index = self._cells[replicates.cell], self._cell_indices[replicates.cell]
        if not self._seconds_per_replicate[cell_index]:
            return min(replicates.start + compute_trial_size(cell), replicates.stop)
        max_size = min(
            target_seconds / self._seconds_per_replicate[cell_index],
            _MAX_TASK_GROWTH * self._previous_task_sizes[cell_index],
            MAX_BLOCK_VALUES / (len(replicates.outputs) * len(replicates.models)),
        )
        size = max(1, int(max_size))
        # End at a sampling block's boundary or a power-of-two fraction of one, to limit repeated sampling.
        alignment = min(1 << (size.bit_length() - 1), max(compute_batch_size(cell), cell.sampler.block_size))
        stop = (replicates.start + size + alignment // 2) // alignment * alignment
        if replicates.stop - stop < _MIN_REMAINDER_FRACTION * size:
            stop = replicates.stop
        if replicates.start < EARLY_FAILURE_COUNT and not cell.is_built_in:
            stop = min(stop, EARLY_FAILURE_COUNT)
        return stop
