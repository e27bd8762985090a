"""Damage to a stored cube is detected, and ordinary use of the file is not damage."""

import h5py
import numpy as np
import pytest
import xarray as xr

import simkit as sk
from simkit.cube.storage import integrity, netcdf
from simkit.exceptions import StorageError


def run_simulation(out, reps=50):
    return sk.simulate(
        sk.LinearGaussian([1, 0]), sk.Ridge([1, 2]), sk.KFold(3), n=[9, 12], reps=reps, out=out
    )


@pytest.mark.slow
@pytest.mark.parametrize("max_in_memory_bytes", [0, 2**20])
@pytest.mark.parametrize("name", ["estimate", "true_risk", "bias", "model"])
def test_flipped_bit_is_detected(tmp_path, monkeypatch, max_in_memory_bytes, name):
    monkeypatch.setattr(netcdf, "MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    run_simulation(tmp_path / "cube.nc").close()
    monkeypatch.setattr(integrity, "_CHUNK_ELEMENTS", 16)  # the checksum is independent of the chunks
    sk.load(tmp_path / "cube.nc").close()
    with h5py.File(tmp_path / "cube.nc") as file:
        offset = file[name].id.get_offset() + file[name].nbytes - 8
    content, path = bytearray((tmp_path / "cube.nc").read_bytes()), tmp_path / "damaged.nc"
    content[offset] ^= 1
    path.write_bytes(content)
    for use in (sk.load, lambda path: run_simulation(path, 60)):
        with pytest.raises(StorageError, match=f"damaged.*variable {name} does not match its checksum"):
            use(path)
    assert path.read_bytes() == content


def test_damaged_attribute_is_detected(tmp_path):
    path = tmp_path / "cube.nc"
    run_simulation(path)
    path.write_bytes(path.read_bytes().replace(b"KFold(k=3)", b"KFold(k=4)"))
    with pytest.raises(StorageError, match="checksum"):
        sk.load(path)


def test_cube_that_is_edited_with_xarray_loads(tmp_path):
    run_simulation(tmp_path / "cube.nc")
    edited = xr.load_dataset(tmp_path / "cube.nc").isel(rep=slice(10)).assign_attrs(author="me")
    edited.to_netcdf(tmp_path / "edited.nc")
    np.testing.assert_array_equal(sk.load(tmp_path / "edited.nc").estimate, edited.estimate)
