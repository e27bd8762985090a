"""Load what is stored at a path: a finished cube, the journal of an unfinished run, or both."""

import os
import tempfile
import warnings
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

import xarray as xr

from simkit.cube.blocks import CompletedRanges, ReplicateRange
from simkit.cube.buffer import CubeBuffer, compute_cube_bytes
from simkit.cube.metadata import CubeMetadata
from simkit.cube.storage import netcdf
from simkit.cube.storage.journal import Journal
from simkit.cube.storage.netcdf import read_result
from simkit.exceptions import IncompleteRunWarning, StorageError

_RESUME_HINT = "Run the same call again to resume."


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read a stored result.

    Parameters
    ----------
    path : path
        The netCDF file, as passed to `out`.

    Returns
    -------
    xarray.Dataset
        For an unfinished run, the leading replicates that every cell has, with a warning and with the
        attribute `complete` set to 0. The replicates of a cube over 128 MB are read on demand.

    Examples
    --------
    >>> import simkit as sk, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     out = f"{directory}/cube.nc"
    ...     cube = sk.simulate(sk.LinearGaussian([1]), sk.LeastSquares(), sk.AIC(), n=9, reps=5, out=out)
    ...     load(out).identical(cube)
    True
    """
    path = Path(path).expanduser().resolve()
    with closing(open_journal(path)) as journal:
        if journal.requests:
            return _load_unfinished_run(path, journal)
    if path.is_dir():
        raise StorageError(f"{path} is a directory; name the .nc file in it.")
    if not path.is_file():
        raise StorageError(f"There is no file {path}.")
    return read_result(path)


def open_journal(cube_path: Path) -> Journal:
    try:
        return Journal(cube_path)
    except OSError as error:
        raise StorageError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _load_unfinished_run(path: Path, journal: Journal) -> xr.Dataset:
    request = journal.requests[-1]
    finished_cube = read_result(path) if path.exists() and not request.replaces_cube else None
    stored = None if finished_cube is None else CubeBuffer.from_cube(finished_cube)
    if stored is not None and stored.metadata.describe_difference(request.metadata):
        stored = None
    # Without the components, it is unknown which values that were computed with other candidates are valid.
    outputs = *request.metadata.estimator_labels, None
    completed = CompletedRanges(list_reusable_ranges(request.metadata, stored, journal, outputs))
    reps = completed.count_leading_replicates(request.metadata.make_ranges(request.reps))
    if finished_cube is not None and (stored is None or reps <= stored.reps):
        message = f"This is the last finished run at {path}. {journal.path.name} has work that is not in it."
        warnings.warn(message, IncompleteRunWarning, stacklevel=3)
        return finished_cube
    if not reps:
        raise StorageError(
            f"The run at {path} is unfinished, and some cells have no complete replicate. {_RESUME_HINT}"
        )
    with closing(create_buffer(request.metadata, reps, Path(tempfile.gettempdir(), path.name))) as buffer:
        fill_buffer(buffer, stored, journal, outputs)
        cube = buffer.build_cube(buffer.compute_summaries(), {"complete": 0, "reps_requested": request.reps})
    message = f"The run at {path} is unfinished: these are {reps:,} of its {request.reps:,} replicates."
    warnings.warn(f"{message} {_RESUME_HINT}", IncompleteRunWarning, stacklevel=3)
    return cube


def create_buffer(metadata: CubeMetadata, reps: int, path: Path, journal_fraction: float = 0.0) -> CubeBuffer:
    """Create a buffer in memory or, above `MAX_IN_MEMORY_BYTES`, in a temporary file next to `path`."""
    if compute_cube_bytes(metadata, reps) <= netcdf.MAX_IN_MEMORY_BYTES:
        return CubeBuffer(metadata, reps)
    from simkit.cube.storage.disk_buffer import DiskCubeBuffer

    return DiskCubeBuffer(metadata, reps, path, journal_fraction)


def list_reusable_ranges(
    requested: CubeMetadata,
    stored: CubeBuffer | None,
    journal: Journal,
    dependent_outputs: Collection[str | None],
) -> list[ReplicateRange]:
    """List the stored ranges. `dependent_outputs` count only if they have exactly the requested models."""
    return [
        replicates
        if replicates.models == requested.model_keys
        else replicates.drop_outputs(dependent_outputs)
        for replicates in [*journal.block_offsets, *(stored.ranges if stored else [])]
    ]


def fill_buffer(
    buffer: CubeBuffer, stored: CubeBuffer | None, journal: Journal, dependent_outputs: Collection[str | None]
) -> None:
    """Copy in the reusable ranges: the journal's, and then the finished cube's, which take precedence."""
    models = buffer.metadata.model_keys
    for block in journal.iter_blocks(buffer.ranges):
        buffer.write_block(
            block if block.replicates.models == models else block.drop_outputs(dependent_outputs)
        )
    if stored is not None:
        stored.copy_to(buffer, () if stored.metadata.model_keys == models else dependent_outputs)
