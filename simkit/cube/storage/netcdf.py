"""Read netCDF files, and write them atomically. Plain xarray can open them."""

import os
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from simkit.cube.layout import FORMAT_VERSION, REPLICATE_VARIABLES
from simkit.exceptions import StorageError
from simkit.utils.atomic_write import make_temporary_path, replace_atomically

MAX_IN_MEMORY_BYTES = 2**27
"""A stored cube that is larger than this stays on disk."""


def save_result(
    result: xr.Dataset, path: str | os.PathLike[str], fingerprint: Mapping[str, str] | None = None
) -> None:
    """Write an in-memory result to `path`, atomically."""
    temporary_path = make_temporary_path(Path(path))
    try:
        # HDF5 crashes after a failed write, so it writes to memory, and Python writes the file.
        image = BytesIO()
        write_dataset(result, image, "w", fingerprint or {})
        temporary_path.write_bytes(image.getvalue())
        replace_atomically(temporary_path, Path(path))
    finally:
        temporary_path.unlink(missing_ok=True)


def write_dataset(result: xr.Dataset, file: Any, mode: str, fingerprint: Mapping[str, str]) -> None:
    """Write to a file object. `to_netcdf` would request a lock from any open Dask client."""
    import h5netcdf

    from simkit.cube.storage.integrity import write_integrity_group

    with h5netcdf.File(file, mode) as netcdf:
        result.drop_encoding().dump_to_store(xr.backends.H5NetCDFStore(netcdf, mode=mode, lock=False))
    write_integrity_group(file, fingerprint)


def read_result(path: Path, verify: bool = True) -> xr.Dataset:
    """Load a result into memory. Above `MAX_IN_MEMORY_BYTES`, its `REPLICATE_VARIABLES` stay lazy."""
    from simkit.cube.storage.integrity import verify_checksums

    try:
        if verify:
            verify_checksums(path)
        # With its own lock, xarray shares a handle by path, which may be that of a file since replaced.
        stored = xr.open_dataset(path, engine="h5netcdf", cache=False, lock=False, phony_dims="sort")
        result = stored.drop_encoding()
        result.attrs = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in stored.attrs.items()
        }
        lazy_names = REPLICATE_VARIABLES if result.nbytes > MAX_IN_MEMORY_BYTES else ()
        for name, variable in result.variables.items():
            if name not in lazy_names:
                variable.load()
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise StorageError(
            f"Cannot read {path}: it is damaged, or is not a netCDF-4 file ({error})."
        ) from error
    if lazy_names:
        result.set_close(stored.close)
    else:
        stored.close()
    require_known_format(result.attrs.get("format_version", 0), path)
    return result


def require_known_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format {version}, and this simkit reads up to format {FORMAT_VERSION}. "
            "It was written by a newer simkit: upgrade to read it."
        )
