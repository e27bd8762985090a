"""Check the available memory and disk space before a large allocation."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from simkit.exceptions import InsufficientResourcesError

# Smaller allocations are not checked, which saves importing psutil.
_MAX_UNCHECKED_BYTES = 2**26


def format_size(byte_count: int) -> str:
    """Format `byte_count` with a decimal unit, as in '1.5 GB'."""
    from rich import filesize

    return filesize.decimal(byte_count)


def require_memory(byte_count: int, subject: str, remedy: str) -> None:
    """Raise if `byte_count` exceeds the available memory. `subject` starts the message, `remedy` ends it."""
    if byte_count <= _MAX_UNCHECKED_BYTES:
        return
    available_bytes = get_available_memory()
    if byte_count > available_bytes:
        raise InsufficientResourcesError(
            f"{subject} needs {format_size(byte_count)} of memory, and {format_size(available_bytes)} is "
            f"free. {remedy}"
        )


def require_disk(byte_count: int, directory: Path) -> None:
    """Raise if `byte_count` exceeds the free space on the file system of `directory`."""
    available_bytes = shutil.disk_usage(directory).free
    if byte_count > available_bytes:
        raise InsufficientResourcesError(
            f"This run needs {format_size(byte_count)} of disk space in {directory}, and "
            f"{format_size(available_bytes)} is free. Free disk space, lower reps, or set out= to a path on "
            "a larger disk."
        )


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate under the system, cgroup and rlimit bounds."""
    import psutil

    process = psutil.Process()
    usage = process.memory_info()
    bounds = [psutil.virtual_memory().available, *(limit - usage.rss for limit in _iter_cgroup_limits())]
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        bounds.append(limit - usage.vms)
    return max(0, min(bounds))


def _iter_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's Linux cgroups and their ancestors, which psutil ignores."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, cgroup = line.split(":", 2)
            file_name = "memory.limit_in_bytes" if controllers else "memory.max"  # cgroup v1, v2
            for directory in (Path(cgroup), *Path(cgroup).parents):
                with suppress(OSError, ValueError):
                    yield int(Path(f"/sys/fs/cgroup/{controllers}{directory}", file_name).read_text())
