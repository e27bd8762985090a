"""The output path of a run: lock it, reuse what it stores, and add to it."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from enum import Enum, auto
from functools import reduce
from pathlib import Path
from typing import Any

import xarray as xr
from filelock import FileLock, Timeout

from simkit.cube.blocks import Block, CompletedRanges, ReplicateRange
from simkit.cube.buffer import CubeBuffer
from simkit.cube.layout import Variables
from simkit.cube.metadata import CubeMetadata
from simkit.cube.storage.integrity import read_fingerprint
from simkit.cube.storage.journal import Journal, RunRequest
from simkit.cube.storage.loading import create_buffer, fill_buffer, list_reusable_ranges, open_journal
from simkit.cube.storage.netcdf import read_result
from simkit.exceptions import ExperimentMismatchError, RunError, SettingError, StorageError
from simkit.simulation.acceleration import follow_stored_paths
from simkit.simulation.experiment import Experiment
from simkit.simulation.fingerprint.comparison import find_changed_path, merge_digests
from simkit.simulation.fingerprint.digests import Digests, compute_digests
from simkit.simulation.model_dependence import find_dependent_outputs
from simkit.simulation.resume_validation import describe_recomputed_difference, describe_setting_difference
from simkit.utils.atomic_write import list_temporary_paths
from simkit.utils.ownership import make_foreign_file_error
from simkit.utils.representation import format_value

_OVERWRITE_HINT = "It was not modified. Choose another out=, or pass overwrite=True to replace it."


class _Mode(Enum):
    """How a run treats the finished cube and the journal at its path."""

    EXTEND = auto()
    """Reuse both. They must come from the same experiment."""
    RESUME_REPLACEMENT = auto()
    """The journal is that of an interrupted `overwrite=True`: reuse it, and ignore the cube."""
    REPLACE = auto()
    """Discard the journal, and ignore the cube."""


class Checkpoint:
    """One run's exclusive access to a path.

    Blocks are appended to the journal as they are computed. `save_cube` replaces the cube atomically and,
    in `_Mode.EXTEND`, only by a cube that contains all of it.

    Attributes
    ----------
    experiment : Experiment
        The requested experiment, with each scikit-learn model on the path that began the stored run.
    completed_ranges : CompletedRanges
        The reusable replicates. The runner adds to it.
    stored_reps : int
        The replicate count of the finished cube that the run extends, or 0.
    """

    def __init__(
        self, out: str | os.PathLike[str], experiment: Experiment, reps: int, overwrite: bool
    ) -> None:
        if not isinstance(out, str | os.PathLike):
            raise SettingError(f'out must be a file name, such as "cube.nc"; got {format_value(out)}.')
        self.path, self.experiment = Path(out).expanduser().resolve(), experiment
        if os.path.isdir(self.path):
            raise StorageError(f"out must be a file name, such as {self.path / 'cube.nc'}; got a directory.")
        experiment.require_storable_labels()
        self._stored_cube: xr.Dataset | None = None
        self._stored: CubeBuffer | None = None
        self._write_error: OSError | None = None  # raised only if the run has something to write
        self._fingerprint = compute_digests(experiment.components)
        with ExitStack() as resources:
            self._acquire_lock(resources)
            self._journal = resources.enter_context(closing(open_journal(self.path)))
            mode = self._choose_mode(overwrite)
            if mode is _Mode.REPLACE:
                self.experiment = experiment
                self._journal.discard_records()
            elif mode is _Mode.EXTEND:
                self._load_stored_cube()
                self._require_same_experiment()
            self._stored_ranges: list[ReplicateRange] = self._stored.ranges if self._stored else []
            self._dependent_outputs = find_dependent_outputs(
                self.experiment, [*self._journal.block_offsets, *self._stored_ranges]
            )
            self._resources = resources.pop_all()
        self._request = RunRequest(self.experiment, reps, mode is not _Mode.EXTEND, self._fingerprint)
        self.stored_reps = self._stored.reps if self._stored else 0
        self.completed_ranges = CompletedRanges(
            list_reusable_ranges(self.experiment, self._stored, self._journal, self._dependent_outputs)
        )

    def close(self) -> None:
        with self._resources, suppress(OSError):
            # A run that stops early also records which captured values it has modified.
            if self._journal.has_appended_records and self._update_fingerprint() != self._request.fingerprint:
                self._journal.append_request(replace(self._request, fingerprint=self._fingerprint))

    def _update_fingerprint(self) -> Digests:
        self._fingerprint = merge_digests(self._fingerprint, compute_digests(self.experiment.components))
        return self._fingerprint

    def _acquire_lock(self, resources: ExitStack) -> None:
        lock_path = self.path.with_name(f"{self.path.name}.lock")
        if os.path.isfile(lock_path) and lock_path.stat().st_size:  # locking truncates it
            raise make_foreign_file_error(lock_path)
        lock = FileLock(lock_path, blocking=False)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            resources.enter_context(lock)
            resources.callback(_remove_lock_file, lock_path)
            for temporary_path in list_temporary_paths(self.path):  # left by a killed run
                temporary_path.unlink()
        except Timeout:
            raise StorageError(
                f"Another run is writing to {self.path}. Wait for it to finish, or choose another out=."
            ) from None
        except OSError as error:
            self._write_error = error

    def _choose_mode(self, overwrite: bool) -> _Mode:
        requests = self._journal.requests
        has_interrupted_replacement = bool(requests) and requests[-1].replaces_cube
        if not has_interrupted_replacement:
            return _Mode.REPLACE if overwrite else _Mode.EXTEND
        difference = self._describe_journal_difference()
        if difference and overwrite:
            return _Mode.REPLACE
        _raise_if_different(self._journal.path, difference)
        return _Mode.RESUME_REPLACEMENT

    def _load_stored_cube(self) -> None:
        if not self.path.exists():
            return
        try:
            self._stored_cube = read_result(self.path)
        except StorageError as error:
            raise StorageError(f"{error} {_OVERWRITE_HINT}") from error
        self._stored = CubeBuffer.from_cube(self._stored_cube)
        if self._stored is None:
            raise StorageError(f"{self.path} is not a complete cube from simulate. {_OVERWRITE_HINT}")

    def _describe_journal_difference(self) -> str:
        requests = self._journal.requests
        stored_runs = [(request.metadata, request.fingerprint) for request in requests]
        return self._describe_difference(self._journal, stored_runs) if requests else ""

    def _describe_difference(
        self, stored: CubeBuffer | Journal, stored_runs: list[tuple[CubeMetadata, Digests]]
    ) -> str:
        """Compare the settings, some stored replicates, and the fingerprint. Return "" if all match."""
        for metadata, fingerprint in stored_runs:
            self.experiment = follow_stored_paths(self.experiment, metadata)
            if difference := describe_setting_difference(self.experiment, metadata, bool(fingerprint)):
                return difference
        if difference := describe_recomputed_difference(self.experiment, stored):
            return difference
        stored_fingerprint = reduce(merge_digests, (fingerprint for _, fingerprint in stored_runs))
        if path := find_changed_path(stored_fingerprint, self._update_fingerprint()):
            return f"a parameter, code or captured data has changed, at {path}"
        self._fingerprint = merge_digests(stored_fingerprint, self._fingerprint)
        return ""

    def _require_same_experiment(self) -> None:
        journal_difference = self._describe_journal_difference()  # first: it may know more mutable values
        if self._stored:
            stored_run = self._stored.metadata, read_fingerprint(self.path)
            _raise_if_different(self.path, self._describe_difference(self._stored, [stored_run]))
        hint = "Delete it to discard only the unfinished work." if self._stored else _OVERWRITE_HINT
        _raise_if_different(self._journal.path, journal_difference, hint)

    def get_identical_cube(self, reps: int) -> xr.Dataset | None:
        """Return the finished cube if it is exactly the requested one."""
        if self._stored is None or self._stored_cube is None:
            return None
        if self.stored_reps != reps or self._journal.block_offsets or "precision" in self._stored_cube.attrs:
            return None
        requested, stored = self.experiment.to_record(), self._stored.metadata.to_record()
        if requested["outer"] != stored["outer"] or requested["inner"][0] != stored["inner"][0]:
            return None
        if self.experiment.model_keys != self._stored.metadata.model_keys:
            return None
        if self._write_error is None:
            self._journal.delete_file()  # it has no complete block, if it exists
        return self._stored_cube

    def restore_buffer(self, reps: int, previous_buffer: CubeBuffer | None) -> CubeBuffer:
        """Create a buffer with all known replicates. Raise first if the result could not be stored."""
        if self._adds_to_stored_cube(reps):
            self._merge_metadata(reps)
            if error := self._write_error:
                raise StorageError(f"Cannot write to {self.path}: {error.strerror}. Choose another out=.")
        requested_ranges = self.experiment.make_ranges(reps)
        missing_ranges = self.completed_ranges.iter_missing(requested_ranges)
        journal_fraction = _count_outputs(missing_ranges) / _count_outputs(requested_ranges)
        path = Path(tempfile.gettempdir(), self.path.name) if self._write_error else self.path
        buffer = create_buffer(self.experiment, reps, path, journal_fraction)
        self._resources.callback(buffer.close)
        with self._translate_write_errors():
            fill_buffer(buffer, self._stored, self._journal, self._dependent_outputs)
            if previous_buffer is not None:
                previous_buffer.copy_to(buffer)
                previous_buffer.close()
        return buffer

    def _adds_to_stored_cube(self, reps: int) -> bool:
        return not CompletedRanges(self._stored_ranges).contains_ranges(self.experiment.make_ranges(reps))

    def _merge_metadata(self, reps: int) -> CubeMetadata:
        """Return the metadata of the stored and requested cubes combined, which must form a full grid."""
        requested, requested_ranges = self.experiment, self.experiment.make_ranges(reps)
        if self._stored is None or CompletedRanges(requested_ranges).contains_ranges(self._stored_ranges):
            return requested
        stored = self._stored.metadata
        merged = stored.merge_axes(requested)
        union = CompletedRanges([*self._stored_ranges, *requested_ranges])
        omitted_keys = [key for key in stored.distribution_keys if key not in requested.distribution_keys]
        has_same_axes = not omitted_keys and stored.model_keys == requested.model_keys
        if has_same_axes and union.contains_ranges(merged.make_ranges(max(reps, self.stored_reps))):
            return merged
        labels = [label for label in stored.estimator_labels if label not in requested.estimator_labels]
        omitted = [f"the estimator {label!r}" for label in labels]
        omitted += [f"n={n}" for n in stored.n_axis.labels if n not in requested.n_axis.labels]
        omitted += [*omitted_keys, *sorted(set(stored.model_keys).difference(requested.model_keys))]
        if reps < self.stored_reps:
            omitted.append(f"reps={self.stored_reps}")
        raise StorageError(
            f"This call adds to {self.path}, but omits some of what is stored, so the cube would not be a "
            f"full grid. Ask also for {', '.join(omitted)}. {_OVERWRITE_HINT}"
        )

    def store_block(self, block: Block, buffer: CubeBuffer) -> None:
        with self._translate_write_errors():
            self._journal.append_block(self._request, block)
            buffer.write_block(block)

    def rollback(self) -> None:
        """Remove this run's blocks from the journal."""
        self._journal.rollback()

    def save_cube(
        self, buffer: CubeBuffer, summaries: Variables, attrs: Mapping[str, Any], thread_count: int
    ) -> xr.Dataset:
        """Store the finished run. Return the requested cube, which may be a subset of the file."""
        with self._translate_write_errors():
            if self._write_error:  # `restore_buffer` has checked that nothing is new
                return buffer.build_cube(summaries, attrs)
            self._update_fingerprint()
            is_superset = CompletedRanges(buffer.ranges).contains_ranges(self._stored_ranges)
            if not is_superset and self._adds_to_stored_cube(buffer.reps):
                self._save_union(buffer, thread_count)
            cube = buffer.build_cube(summaries, attrs, self.path if is_superset else None, self._fingerprint)
            self._clean_up_journal(buffer)
        return cube

    def _save_union(self, buffer: CubeBuffer, thread_count: int) -> None:
        assert self._stored is not None
        with closing(create_buffer(self._merge_metadata(buffer.reps), buffer.reps, self.path)) as union:
            buffer.copy_to(union)
            self._stored.copy_to(union)
            attrs = {"complete": 1, "reps_requested": union.reps}
            union.build_cube(union.compute_summaries(thread_count), attrs, self.path, self._fingerprint)

    def _clean_up_journal(self, buffer: CubeBuffer) -> None:
        """Delete the journal if the file now contains all of it. Otherwise keep it for a larger request."""
        if CompletedRanges([*self._stored_ranges, *buffer.ranges]).contains_ranges(
            self._journal.block_offsets
        ):
            self._journal.delete_file()
        elif self._request.replaces_cube:  # the replacement is done, so the next run extends it
            self._request = RunRequest(self.experiment, buffer.reps, False, self._fingerprint)
            self._journal.append_request(self._request)

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Cannot save to {self.path}: {error.strerror or error}. What was saved before is intact. "
                "Free disk space or correct the permissions, and run the same call again to resume."
            ) from error


def _raise_if_different(path: Path, difference: str, hint: str = _OVERWRITE_HINT) -> None:
    if difference:
        raise ExperimentMismatchError(f"{path} holds a different experiment: {difference}. {hint}")


def _count_outputs(ranges: Iterable[ReplicateRange]) -> int:
    return sum(len(replicates) * len(replicates.outputs) * len(replicates.models) for replicates in ranges)


def _remove_lock_file(path: Path) -> None:
    with suppress(OSError):  # Windows cannot delete it while it is locked
        path.unlink()
