"""A buffer that is too large for memory, filled in place in a netCDF file.

HDF5 only creates the file's structure. Values are written directly at their byte offsets, because HDF5
crashes the process after a failed write.
"""

import atexit
import io
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from simkit.cube.buffer import (
    MAX_BLOCK_VALUES,
    REQUIRED_VARIABLES,
    SUMMARY_BYTES_PER_REP,
    CubeBuffer,
    get_fill_value,
)
from simkit.cube.layout import Variables
from simkit.cube.metadata import CubeMetadata
from simkit.cube.storage.netcdf import read_result, write_dataset
from simkit.utils.atomic_write import make_temporary_path, replace_atomically
from simkit.utils.chunking import iter_slices
from simkit.utils.resources import require_disk, require_memory


class DiskCubeBuffer(CubeBuffer):
    """A buffer in a temporary file next to `path`.

    `journal_fraction` is the further disk space that the journal will need, relative to the cube's size.
    """

    def __init__(self, metadata: CubeMetadata, reps: int, path: Path, journal_fraction: float = 0.0) -> None:
        self._temporary_path, self._journal_fraction = make_temporary_path(path), journal_fraction
        super().__init__(metadata, reps)

    def _require_resources(self, byte_count: int) -> None:
        require_disk(int(byte_count * (1 + self._journal_fraction)), self._temporary_path.parent)
        subject = f"Summarizing {self.reps:,} replicates"
        require_memory(SUMMARY_BYTES_PER_REP * self.reps, subject, "Lower reps, or use precision=.")

    def _allocate_array(self, name: str) -> _FileArray:
        sizes = self._get_dim_sizes(name)

        def create_variable(file: io.FileIO) -> int:
            with h5netcdf.File(file, "r+" if self.arrays else "w") as netcdf:
                netcdf.dimensions.update({dim: sizes[dim] for dim in sizes if dim not in netcdf.dimensions})
                # HDF5 allocates the storage at the first write.
                netcdf.create_variable(name, tuple(sizes), "<f8")[(0,) * len(sizes)] = 0
            with h5py.File(file, "r") as hdf5:
                return hdf5[name].id.get_offset()

        array = _FileArray(self._temporary_path, self._call_hdf5(create_variable), tuple(sizes.values()))
        if name not in REQUIRED_VARIABLES:
            array.fill(get_fill_value(name))
        return array

    def _call_hdf5[T](self, function: Callable[[io.FileIO], T]) -> T:
        """Call `function(file)` on another thread, where KeyboardInterrupt cannot abort a write."""
        self._temporary_path.touch()
        with _DeferredErrorFile(self._temporary_path, "r+") as file, ThreadPoolExecutor(1) as executor:
            try:
                result = executor.submit(function, file).result()
            except Exception:
                if not file.errno:
                    raise
        if file.errno:  # a new exception, since a traceback that references h5py's objects crashes at exit
            raise OSError(file.errno, os.strerror(file.errno))
        return result

    def build_cube(
        self,
        summaries: Variables,
        attrs: Mapping[str, Any],
        path: Path | None = None,
        fingerprint: Mapping[str, str] | None = None,
    ) -> xr.Dataset:
        dataset = self._build_summary_dataset(summaries, attrs)
        self._call_hdf5(partial(write_dataset, dataset, mode="r+", fingerprint=fingerprint or {}))
        if path is not None:
            replace_atomically(self._temporary_path, path)
            return read_result(path, verify=False)
        # The returned cube reads lazily from the temporary file, so `close` must not delete that.
        backing_path, self._temporary_path = self._temporary_path, make_temporary_path(self._temporary_path)
        atexit.register(backing_path.unlink, missing_ok=True)
        return read_result(backing_path, verify=False)

    def close(self) -> None:
        self._temporary_path.unlink(missing_ok=True)


class _DeferredErrorFile(io.FileIO):
    """A file that records write errors in `errno`, instead of raising them into HDF5."""

    errno: int | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data)
        try:
            while len(remaining):
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.errno = error.errno
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.errno = error.errno
        return size or 0


class _FileArray:
    """A C-ordered float64 array at `offset` in a file. An index has integers and slices, and a slice last.

    With a memory map, every accessed page would count toward the process's resident memory.
    """

    def __init__(self, path: Path, offset: int, shape: tuple[int, ...]) -> None:
        self._path, self._offset, self._shape = path, offset, shape
        self._row_offsets = offset + 8 * shape[-1] * np.arange(prod(shape[:-1])).reshape(shape[:-1])

    def _transfer_rows(self, index: tuple[Any, ...], values: np.ndarray, mode: str, method: str) -> None:
        offsets = np.ravel(self._row_offsets[index[:-1]] + 8 * (index[-1].start or 0))
        with self._path.open(mode) as file:
            for offset, row in zip(offsets.tolist(), values.reshape(len(offsets), -1), strict=True):
                file.seek(offset)
                getattr(file, method)(row)

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        column_count = len(range(self._shape[-1])[index[-1]])
        values = np.empty((*np.shape(self._row_offsets[index[:-1]]), column_count), "<f8")
        self._transfer_rows(index, values, "rb", "readinto")
        return values

    def __setitem__(self, index: tuple[Any, ...], values: np.ndarray) -> None:
        self._transfer_rows(index, np.ascontiguousarray(values, "<f8"), "r+b", "write")

    def fill(self, value: float) -> None:
        values = np.full(MAX_BLOCK_VALUES, value, "<f8")
        with self._path.open("r+b") as file:
            file.seek(self._offset)
            for chunk in iter_slices(prod(self._shape), MAX_BLOCK_VALUES):
                file.write(values[: chunk.stop - chunk.start].data)
