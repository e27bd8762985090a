"""The arrays of a cube while it is filled with blocks, and their conversion to a Dataset."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from simkit.cube.blocks import Block, CellKey, Failure, Models, ReplicateRange
from simkit.cube.failures import (
    NAN_CAUSE,
    deserialize_failure,
    filter_failures,
    group_failures,
    make_failure_entry,
)
from simkit.cube.layout import REPLICATE_VARIABLES, Axis, Variables, assemble_dataset
from simkit.cube.metadata import CubeMetadata
from simkit.cube.statistics.summaries import summarize_cell
from simkit.cube.storage.netcdf import save_result
from simkit.utils.chunking import iter_slices
from simkit.utils.resources import format_size, require_memory

MAX_BLOCK_VALUES = 2**20
SUMMARY_BYTES_PER_REP = 160  # the temporary arrays for one estimator and model
REQUIRED_VARIABLES = ("estimate", "true_risk")
"""Blocks overwrite every element of these, so they need no fill value."""

_MAX_SUMMARY_BYTES = 2**28  # over all threads
_MAX_SUMMARY_CHUNK_VALUES = 2**18
_MAX_NAN_EXAMPLES = 20


def get_fill_value(name: str) -> float:
    """Return the value of a variable where no block sets it. An exact risk has zero variance."""
    return 0.0 if name == "true_risk_variance" else np.nan


def compute_cube_bytes(metadata: CubeMetadata, reps: int, extra_names: Iterable[str] = ()) -> int:
    """Compute the size of the variables that the settings imply, and of those in `extra_names`."""
    names = {*REQUIRED_VARIABLES, *extra_names}
    if metadata.settings["split_risk"]:
        names.add("split_risk")
    row_count = sum(len(metadata.estimator_labels) if _has_estimator_dim(name) else 1 for name in names)
    return 8 * len(metadata.cell_indices) * row_count * len(metadata.model_axis.labels) * reps


def _has_estimator_dim(name: str) -> bool:
    return "estimator" in REPLICATE_VARIABLES[name]


class CubeBuffer:
    """The `REPLICATE_VARIABLES` of `reps` replicates. The arrays have no axes for scalar coordinates."""

    def __init__(self, metadata: CubeMetadata, reps: int, arrays: dict[str, Any] | None = None) -> None:
        self.metadata, self.reps, self.ranges = metadata, reps, metadata.make_ranges(reps)
        self.arrays = arrays or {}
        self.failures: dict[CellKey, list[Failure]] = defaultdict(list)
        self._estimator_indices = {label: index for index, label in enumerate(metadata.estimator_labels)}
        self._inner_shape = len(metadata.estimator_labels), len(metadata.model_axis.labels)
        if arrays is None:
            self._require_resources(compute_cube_bytes(metadata, reps))

    @staticmethod
    def from_cube(cube: xr.Dataset) -> CubeBuffer | None:
        """Return a view of a finished cube, or None if `cube` is another result or a selection from one."""
        if cube.attrs.get("kind") != "simulation" or cube.attrs.get("reps") != cube.sizes.get("rep", 0):
            return None
        arrays = {name: cube[name].variable for name in REPLICATE_VARIABLES if name in cube}
        try:
            buffer = CubeBuffer(CubeMetadata.from_cube(cube), cube.sizes["rep"], arrays)
            for entry in json.loads(cube.attrs["failures"]):
                if entry["cause"] != NAN_CAUSE:
                    buffer.failures[buffer.metadata.deserialize_cell(entry["cell"])].append(
                        deserialize_failure(entry)
                    )
        except AttributeError, LookupError, ValueError:  # variables or dimensions were dropped before saving
            return None
        return buffer if buffer.metadata.matches_settings else None

    def _require_resources(self, byte_count: int) -> None:
        require_memory(
            byte_count + SUMMARY_BYTES_PER_REP * self.reps,
            f"A cube of {self.reps:,} replicates ({format_size(byte_count)})",
            'Pass out="cube.nc" to keep the cube on disk, or lower reps.',
        )

    def _get_dim_sizes(self, name: str) -> dict[str, int]:
        inner_axes = self.metadata.inner_axes if _has_estimator_dim(name) else [self.metadata.model_axis]
        axes = [*self.metadata.outer_axes, *inner_axes]
        return {axis.name: len(axis.labels) for axis in axes if axis.is_dimension} | {"rep": self.reps}

    def _allocate_array(self, name: str) -> Any:
        shape = tuple(self._get_dim_sizes(name).values())
        return np.empty(shape) if name in REQUIRED_VARIABLES else np.full(shape, get_fill_value(name))

    def _make_index(
        self, name: str, cell: CellKey, estimators: int | slice, models: slice | list[int], reps: slice
    ) -> tuple[Any, ...]:
        outer = zip(self.metadata.outer_axes, self.metadata.cell_indices[cell], strict=True)
        index: list[Any] = [position for axis, position in outer if axis.is_dimension]
        if _has_estimator_dim(name):
            index.append(estimators)
        if self.metadata.model_axis.is_dimension:
            index.append(models)
        return *index, reps

    def _read_values(
        self, name: str, cell: CellKey, estimators: slice, models: slice, reps: slice = slice(None)
    ) -> np.ndarray:
        """Read values with the dimensions `REPLICATE_VARIABLES[name]`."""
        values = np.asarray(self.arrays[name][self._make_index(name, cell, estimators, models, reps)])
        return values if self.metadata.model_axis.is_dimension else values[..., None, :]

    def write_block(self, block: Block) -> None:
        """Copy `block` in, skipping the cells, estimators, models and replicates that this buffer lacks."""
        replicates = block.replicates
        if replicates.cell not in self.metadata.cell_indices or replicates.start >= self.reps:
            return
        reps = slice(replicates.start, min(replicates.stop, self.reps))
        buffer_rows = {
            block_row: self._estimator_indices[label]
            for block_row, label in enumerate(replicates.estimator_labels)
            if label in self._estimator_indices
        }
        block_columns, columns = self._match_models(replicates.models)
        if not columns:
            return
        for name, values in block.variables.items():
            values = values[..., block_columns, : reps.stop - reps.start]
            if _has_estimator_dim(name):
                rows = {buffer_row: values[block_row] for block_row, buffer_row in buffer_rows.items()}
            else:
                rows = {0: values}
            if rows and name not in self.arrays:
                if name in ("lower", "upper") and not _has_intervals(block, buffer_rows):
                    continue
                if name == "true_risk_variance" and self.metadata.has_exact_risks:  # from a larger cube
                    continue
                if name in ("lower", "true_risk_variance"):  # the settings do not imply these
                    names = [*self.arrays, *block.variables]
                    self._require_resources(compute_cube_bytes(self.metadata, self.reps, names))
                self.arrays[name] = self._allocate_array(name)
            for row, row_values in rows.items():
                index = self._make_index(name, replicates.cell, row, columns, reps)
                self.arrays[name][index] = (
                    row_values if self.metadata.model_axis.is_dimension else row_values[0]
                )
        labels = self.metadata.estimator_labels
        self.failures[replicates.cell] += filter_failures(block.failures, labels, reps.start, reps.stop)
        if replicates.models != self.metadata.model_keys:
            for failure in filter_failures(self.failures[replicates.cell], labels, reps.start, reps.stop):
                self._clear_failed_values(replicates.cell, failure)

    def _match_models(self, models: Models) -> tuple[slice | list[int], slice | list[int]]:
        """Return the indices of the common models: among `models`, and in this buffer."""
        if models == self.metadata.model_keys:
            return slice(None), slice(None)
        indices = {model: index for index, model in enumerate(self.metadata.model_keys)}
        block_indices = [index for index, model in enumerate(models) if model in indices]
        return block_indices, [indices[models[index]] for index in block_indices]

    def _clear_failed_values(self, cell: CellKey, failure: Failure) -> None:
        """Apply an exception to all models, as happens when they are computed together."""
        if failure.stage == "distribution":  # it fails for every model already
            return
        row = 0 if failure.estimator is None else self._estimator_indices[failure.estimator]
        for name, rep in product(self.arrays, failure.reps):
            if _has_estimator_dim(name) == (failure.estimator is not None):
                index = self._make_index(name, cell, row, slice(None), slice(rep, rep + 1))
                self.arrays[name][index] = np.full_like(self.arrays[name][index], get_fill_value(name))

    def read_block(self, replicates: ReplicateRange) -> Block:
        """Read all outputs and models of `replicates`, whichever ones it names."""
        cell, start, stop = replicates.cell, replicates.start, replicates.stop
        labels = self.metadata.estimator_labels
        variables = {
            name: self._read_values(name, cell, slice(None), slice(None), slice(start, stop))
            for name in self.arrays
        }
        failures = filter_failures(self.failures[cell], labels, start, stop)
        return Block(
            ReplicateRange(cell, (*labels, None), start, stop, self.metadata.model_keys), variables, failures
        )

    def copy_to(self, target: CubeBuffer, skipped_outputs: Collection[str | None] = ()) -> None:
        """Copy what both buffers have in common, in blocks of at most `MAX_BLOCK_VALUES`."""
        E, M = self._inner_shape
        cells = self.metadata.cell_indices.keys() & target.metadata.cell_indices
        for cell, reps in product(
            cells, iter_slices(min(self.reps, target.reps), MAX_BLOCK_VALUES // (E * M))
        ):
            block = self.read_block(ReplicateRange(cell, (), reps.start, reps.stop, ()))
            target.write_block(block.drop_outputs(skipped_outputs))

    def compute_summaries(self, thread_count: int = 1) -> Variables:
        """Summarize along all outer axes, including scalar ones. `thread_count` does not affect the bits."""
        outer_dims = tuple(axis.name for axis in self.metadata.outer_axes)
        chunks, summaries = list(self._iter_summary_chunks()), {}

        def summarize_chunk(chunk: tuple[CellKey, slice, slice]) -> Variables:
            return summarize_cell({name: self._read_values(name, *chunk) for name in self.arrays})

        max_thread_count = max(1, _MAX_SUMMARY_BYTES // (SUMMARY_BYTES_PER_REP * self.reps))
        thread_count = min(thread_count, len(chunks), max_thread_count)
        executor = ThreadPoolExecutor(thread_count)
        try:
            results = (executor.map if thread_count > 1 else map)(summarize_chunk, chunks)
            for (cell, *inner_slices), chunk_summaries in zip(chunks, results, strict=True):
                for name, (dims, values) in chunk_summaries.items():
                    if name not in summaries:
                        shape = self.metadata.outer_shape + self._inner_shape[-len(dims) :]
                        summaries[name] = outer_dims + dims, np.empty(shape, values.dtype)
                    index: Any = *self.metadata.cell_indices[cell], *inner_slices[-len(dims) :]
                    summaries[name][1][index] = values
        finally:
            executor.shutdown(cancel_futures=True)
        return summaries

    def _iter_summary_chunks(self) -> Iterator[tuple[CellKey, slice, slice]]:
        """Yield a cell, a slice of estimators and a slice of models."""
        E, M = self._inner_shape
        series_count = _MAX_SUMMARY_CHUNK_VALUES // self.reps
        for cell, models, estimators in product(
            self.metadata.cell_indices, iter_slices(M, series_count // E), iter_slices(E, series_count)
        ):
            yield cell, estimators, models

    def _iter_failure_entries(self, failed_counts: np.ndarray) -> Iterator[dict[str, Any]]:
        """Yield the `failures` attribute: each exception, and the NaNs that no exception explains."""
        for cell, index in self.metadata.cell_indices.items():
            if not failed_counts[index].any():
                continue
            exceptions, where = group_failures(self.failures[cell]), self.metadata.get_cell_coordinates(cell)
            record = self.metadata.serialize_cell(cell)
            for failure in exceptions:
                yield make_failure_entry(failure, len(failure.reps), record, where)
            for row, label in [*enumerate(self.metadata.estimator_labels), (0, None)]:
                name, stage = ("true_risk", "true_risk") if label is None else ("estimate", "estimator")
                is_unexplained = np.zeros(self.reps, bool)
                for model in np.flatnonzero(failed_counts[index][row]):
                    values = self._read_values(name, cell, slice(row, row + 1), slice(model, model + 1))
                    is_unexplained |= np.isnan(values).ravel()
                for failure in exceptions:
                    if failure.stage == "distribution" or failure.estimator == label:
                        is_unexplained[failure.reps] = False
                reps = np.flatnonzero(is_unexplained)
                if len(reps):
                    failure = Failure(stage, label, NAN_CAUSE, "", reps[:_MAX_NAN_EXAMPLES].tolist())
                    yield make_failure_entry(failure, len(reps), record, where)

    def _build_summary_dataset(self, summaries: Variables, attrs: Mapping[str, Any]) -> xr.Dataset:
        """Build the cube without its `REPLICATE_VARIABLES`."""
        metadata, failures = self.metadata, list(self._iter_failure_entries(summaries["failed"][1]))
        axes = [*metadata.outer_axes, *metadata.inner_axes, Axis("rep", np.arange(self.reps))]
        attrs = {**metadata.attrs, "reps": self.reps, "failures": json.dumps(failures), **attrs}
        return assemble_dataset(summaries, axes, metadata.parameters, attrs)

    def build_cube(
        self,
        summaries: Variables,
        attrs: Mapping[str, Any],
        path: Path | None = None,
        fingerprint: Mapping[str, str] | None = None,
    ) -> xr.Dataset:
        """Build the finished cube. With `path`, also replace the file there atomically."""
        dataset = self._build_summary_dataset(summaries, attrs)
        variables = {
            name: xr.Variable([*self._get_dim_sizes(name)], self.arrays[name], fastpath=True)
            for name in REPLICATE_VARIABLES
            if name in self.arrays
        }
        cube = xr.Dataset({**variables, **dataset.data_vars.variables}, dataset.coords, dataset.attrs)
        if path is not None:
            save_result(cube, path, fingerprint)
        return cube

    def close(self) -> None:
        """Release what the garbage collector would not."""


def _has_intervals(block: Block, rows: Iterable[int]) -> bool:
    bounds = (block.variables[name][row] for name, row in product(("lower", "upper"), rows))
    return not all(np.isnan(values).all() for values in bounds)
