"""The checksums and the fingerprint of a stored result.

They are attributes of an HDF5 group, which xarray neither shows nor copies. A result that a user edits and
saves again therefore has no outdated checksums.
"""

import json
import zlib
from collections.abc import Iterable, Mapping
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from simkit.utils.chunking import iter_slices

_GROUP_NAME = "simkit-integrity"
_CHUNK_ELEMENTS = 2**20


def write_integrity_group(file: Any, fingerprint: Mapping[str, str]) -> None:
    """Add the group to the complete netCDF file in the file object `file`."""
    with h5py.File(file, "r+") as hdf5:
        checksums = {
            "variables": {name: _compute_variable_checksum(variable) for name, variable in hdf5.items()},
            "attributes": {name: _hash_values(hdf5.attrs[name]) for name in hdf5.attrs if name[0] != "_"},
        }
        records = json.dumps(checksums), json.dumps(fingerprint)
        group = hdf5.create_group(_GROUP_NAME, track_order=True)
        group.attrs.update(checksums=records[0], fingerprint=records[1], crc=_hash_values(records))


def verify_checksums(path: Path) -> None:
    """Raise ValueError if the file differs from its checksums. A file from simkit 0.1.0 has none."""
    with h5py.File(path, "r") as hdf5:
        if _GROUP_NAME not in hdf5:
            return
        attrs = hdf5[_GROUP_NAME].attrs
        if _hash_values((attrs["checksums"], attrs["fingerprint"])) != attrs["crc"]:
            raise ValueError("its checksums are corrupt")
        checksums = json.loads(attrs["checksums"])
        for name, checksum in checksums["variables"].items():
            if _compute_variable_checksum(hdf5[name]) != checksum:
                raise ValueError(f"the variable {name} does not match its checksum")
        for name, checksum in checksums["attributes"].items():
            if _hash_values(hdf5.attrs[name]) != checksum:
                raise ValueError(f"the attribute {name} does not match its checksum")


def read_fingerprint(path: Path) -> dict[str, str]:
    """Read the digests of the components that computed the cube. A file from simkit 0.1.0 has none."""
    with h5py.File(path, "r") as hdf5:
        return json.loads(hdf5[_GROUP_NAME].attrs["fingerprint"]) if _GROUP_NAME in hdf5 else {}


def is_simkit_result(path: Path) -> bool:
    """Return whether `path` is a readable netCDF file that simkit wrote."""
    try:
        with h5py.File(path, "r") as hdf5:
            return _GROUP_NAME in hdf5 or {"format_version", "versions"} <= set(hdf5.attrs)
    except OSError:
        return False


def _hash_values(values: Any) -> int:
    return zlib.crc32(json.dumps(np.asarray(values, object).tolist(), default=bytes.hex).encode())


def _compute_variable_checksum(variable: h5py.Dataset) -> int:
    """Compute the CRC-32 of the values in C order."""
    if variable.dtype.kind == "O":
        return _hash_values(variable[()])
    checksum = 0
    for index in _iter_chunk_indices(variable.shape):
        checksum = zlib.crc32(np.ascontiguousarray(variable[index]), checksum)
    return checksum


def _iter_chunk_indices(shape: tuple[int, ...]) -> Iterable[tuple[Any, ...]]:
    if prod(shape) <= _CHUNK_ELEMENTS:
        return [()]
    axis = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) <= _CHUNK_ELEMENTS)
    slices = list(iter_slices(shape[axis], _CHUNK_ELEMENTS // prod(shape[axis + 1 :])))
    return ((*outer, chunk) for outer in np.ndindex(shape[:axis]) for chunk in slices)
