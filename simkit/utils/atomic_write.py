"""Replace a file so that a failed write leaves the previous content intact."""

import glob
import os
import uuid
from pathlib import Path

from simkit.exceptions import StorageError

_TOKEN_LENGTH = 8


def make_temporary_path(path: Path) -> Path:
    """Return a unique hidden sibling of `path`. A rename is atomic only within one file system."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:_TOKEN_LENGTH]}.tmp")


def list_temporary_paths(path: Path) -> list[Path]:
    """List the existing files that `make_temporary_path(path)` named."""
    return list(path.parent.glob(f".{glob.escape(path.name)}.{'?' * _TOKEN_LENGTH}.tmp"))


def replace_atomically(temporary_path: Path, path: Path) -> None:
    """Rename `temporary_path` to `path`, after an fsync so that a power failure cannot truncate it."""
    with temporary_path.open("r+b") as file:
        os.fsync(file.fileno())
    os.replace(temporary_path, path)


def write_atomically(path: str | os.PathLike[str], content: bytes) -> Path:
    """Write `content` to `path` through a temporary file, create missing directories, and return `path`."""
    path = Path(path)
    # A short stem, because `path.name` may already be at the file system's length limit.
    temporary_path = make_temporary_path(path.parent / "simkit")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.write_bytes(content)
            replace_atomically(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error
    return path
