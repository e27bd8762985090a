import errno
import os

import pytest

from simkit.exceptions import StorageError
from simkit.utils.atomic_write import write_atomically


def test_write_atomically_keeps_previous_content_when_fsync_fails(tmp_path, monkeypatch):
    def raise_disk_full(file_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = write_atomically(tmp_path / "output" / ("x" * 255), b"previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(StorageError, match="No space left"):
        write_atomically(path, b"next")
    assert path.read_bytes() == b"previous"
    assert list(path.parent.iterdir()) == [path]
