"""Tune glibc's `malloc` for tasks that allocate and free many large temporary arrays."""

import ctypes
import os
import platform

import numpy as np

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # parameters of mallopt(3)
_MMAP_THRESHOLD_BYTES = 30_000_000  # below 32 MiB, the limit of glibc's dynamic threshold


def retain_freed_memory(*, override_environment: bool = False) -> None:
    """Make glibc reuse freed arrays of up to 30 MB, instead of page-faulting each new one in.

    glibc raises its mmap and trim thresholds when a large block is freed, so freeing one is enough.
    `MALLOC_TRIM_THRESHOLD_`, which Dask sets for its workers, disables that adjustment. With
    `override_environment`, the same thresholds are then set explicitly.
    """
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)
    if override_environment and "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MMAP_THRESHOLD_BYTES)
