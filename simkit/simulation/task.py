"""Compute a range of one cell's replicates, isolating the ones that raise."""

import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from simkit.cube.blocks import Block, Failure, ReplicateRange
from simkit.cube.buffer import get_fill_value
from simkit.cube.failures import format_cause, group_failures
from simkit.cube.layout import REPLICATE_VARIABLES
from simkit.distributions.risk.evaluator import TrueRiskEvaluator
from simkit.distributions.sampler import ReplicateSampler
from simkit.simulation.cell import Cell
from simkit.utils.blas_threads import limit_blas_threads, limit_new_libraries
from simkit.utils.chunking import iter_slices
from simkit.utils.warning_summary import collect_fit_warnings

_MAX_BATCH_VALUES = 2**20  # fits in the CPU cache
_MAX_BATCH_SIZE = 1024
_MAX_TRIAL_SIZE = 16
_TRIALS_PER_BATCH = 16
_TASK_TIMEOUT_SECONDS = 1.5

_sample_cache = threading.local()


def compute_batch_size(cell: Cell) -> int:
    """Compute how many datasets to process together: a power of two."""
    values_per_row = max(cell.sampler.distribution.width + 1, len(cell.learner.candidates))
    max_size = max(1, _MAX_BATCH_VALUES // (cell.sampler.n * values_per_row))
    return min(_MAX_BATCH_SIZE, 1 << (max_size.bit_length() - 1))


def compute_trial_size(cell: Cell) -> int:
    """Compute the size of a task that is safely short, for a cell that has not been timed."""
    if not cell.is_built_in:
        return 1
    return max(1, min(_MAX_TRIAL_SIZE, compute_batch_size(cell) // _TRIALS_PER_BATCH))


def run_task(cell: Cell, replicates: ReplicateRange) -> Block:
    """Compute the block of `replicates`, or of a prefix if `_TASK_TIMEOUT_SECONDS` pass first."""
    columns: slice | list[int] = slice(None)
    if replicates.models != cell.models:
        cell, columns = cell.restrict_models(replicates.models)
    with limit_blas_threads(), np.errstate(all="ignore"), collect_fit_warnings() as fit_warnings:
        block = _BlockBuilder(cell, replicates).compute_block()
        if limit_new_libraries():  # the task loaded a BLAS library, and may have used it on several threads
            block = _BlockBuilder(cell, replicates).compute_block()
    variables = {name: values[..., columns, :] for name, values in block.variables.items()}
    return replace(block, variables=variables, fit_warnings=fit_warnings)


class _BlockBuilder:
    def __init__(self, cell: Cell, replicates: ReplicateRange) -> None:
        self._cell, self._replicates = cell, replicates
        self._variables: dict[str, np.ndarray] = {}
        self._failures: list[Failure] = []

    def compute_block(self) -> Block:
        replicates, deadline = self._replicates, time.perf_counter() + _TASK_TIMEOUT_SECONDS
        needs_true_risk = None in replicates.outputs
        self._ensure_variable("estimate")
        if needs_true_risk:
            self._ensure_variable("true_risk")
        stop = replicates.start
        for start, stop in _split_at_multiples(
            replicates.start, replicates.stop, compute_batch_size(self._cell)
        ):
            for datasets in self._iter_datasets(start, stop):
                for row, label in enumerate(replicates.estimator_labels):
                    self._run_isolated(
                        partial(self._compute_estimate, row, label), datasets, "estimator", label
                    )
                if needs_true_risk:
                    self._run_isolated(self._compute_true_risk, datasets, "true_risk", None)
            if time.perf_counter() > deadline:
                break
        variables = {name: values[..., : stop - replicates.start] for name, values in self._variables.items()}
        return Block(replace(replicates, stop=stop), variables, group_failures(self._failures))

    def _iter_datasets(self, start: int, stop: int) -> Iterator[TrueRiskEvaluator]:
        """Yield the batches that can be drawn. The datasets of one sampling block fail together."""
        try:
            datasets = _draw_datasets(self._cell.sampler, start, stop)
        except MemoryError:  # not a property of the replicate, and not reproducible
            raise
        except Exception as error:
            sampling_blocks = list(_split_at_multiples(start, stop, self._cell.sampler.block_size))
            if len(sampling_blocks) == 1:
                self._record_failure(error, "distribution", None, range(start, stop))
                return
        else:
            yield datasets
            return
        for block_start, block_stop in sampling_blocks:
            yield from self._iter_datasets(block_start, block_stop)

    def _run_isolated(
        self,
        compute: Callable[[TrueRiskEvaluator], None],
        datasets: TrueRiskEvaluator,
        stage: str,
        label: str | None,
    ) -> None:
        """Call `compute(datasets)`. If it raises, subdivide the batch down to the failing replicates."""
        count = len(datasets.batch)
        try:
            return compute(datasets)
        except MemoryError:
            raise
        except Exception as error:
            if count == 1:
                return self._record_failure(error, stage, label, range(datasets.start, datasets.start + 1))
        # User code gains nothing from batches, so bisection would only repeat its work.
        for chunk in iter_slices(count, (count + 1) // 2 if self._cell.is_built_in else 1):
            self._run_isolated(compute, datasets[chunk], stage, label)

    def _record_failure(self, error: Exception, stage: str, label: str | None, reps: range) -> None:
        self._failures.append(
            Failure(stage, label, format_cause(error), _format_traceback(error), list(reps))
        )

    def _compute_estimate(self, row: int, label: str, datasets: TrueRiskEvaluator) -> None:
        estimate = self._cell.estimators[label].estimate(self._cell.make_problem(datasets, label))
        if estimate.lower is not None or estimate.upper is not None:
            for name in ("lower", "upper"):  # a cube has both or neither
                self._ensure_variable(name)
        for name in ("lower", "upper", "split_risk"):
            self._store_values(name, (row,), datasets, getattr(estimate, name))
        self._store_values("estimate", (row,), datasets, estimate.value)

    def _compute_true_risk(self, datasets: TrueRiskEvaluator) -> None:
        risk = datasets.compute_full_fit_risk(self._cell.learner, self._cell.loss)
        self._store_values("true_risk", (), datasets, risk.value[:, 0])
        if risk.variance is not None:
            self._store_values("true_risk_variance", (), datasets, risk.variance[:, 0])

    def _ensure_variable(self, name: str) -> np.ndarray:
        if name not in self._variables:
            replicates, dim_count = self._replicates, len(REPLICATE_VARIABLES[name])
            shape = len(replicates.estimator_labels), len(self._cell.learner.candidates), len(replicates)
            self._variables[name] = np.full(shape[-dim_count:], get_fill_value(name))
        return self._variables[name]

    def _store_values(
        self, name: str, index: tuple[int, ...], datasets: TrueRiskEvaluator, values: np.ndarray | None
    ) -> None:
        """Store `values`, of shape (B, M), at the estimator `index`."""
        if values is not None:
            offset = datasets.start - self._replicates.start
            self._ensure_variable(name)[index][:, offset : offset + len(datasets.batch)] = values.T


def _format_traceback(error: Exception) -> str:
    """Omit this module's leading frames, so that the text is independent of how the batch was divided."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _split_at_multiples(start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
    return pairwise([start, *range(start - start % size + size, stop, size), stop] if stop > start else [])


def _draw_datasets(sampler: ReplicateSampler, start: int, stop: int) -> TrueRiskEvaluator:
    """Draw replicates. A slice of a sampling block costs as much as the block, so each thread caches one."""
    size = sampler.block_size
    block_start = start - start % size
    if stop - start == size or stop > block_start + size:
        return sampler.draw_replicates(start, stop)
    cached_sampler, block = getattr(_sample_cache, "entry", (None, None))
    if block is None or cached_sampler is not sampler or block.start != block_start:
        block = sampler.draw_replicates(block_start, block_start + size)
        _sample_cache.entry = sampler, block
    return block[start - block_start : stop - block_start]


def clear_sample_cache() -> None:
    _sample_cache.entry = None, None
