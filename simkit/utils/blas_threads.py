"""Limit BLAS to one thread, because its rounding errors depend on the thread count."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from threading import Lock

from threadpoolctl import LibController, ThreadpoolController

_lock = Lock()
_active_context_count = 0
# By library path: the controller, and its thread count before the limit.
_original_thread_counts: dict[str, tuple[LibController, int]] = {}


@lru_cache(maxsize=1)
def _find_libraries(module_count: int) -> list[LibController]:
    """Find the loaded thread pools. This takes milliseconds, so it is cached until the next import."""
    return ThreadpoolController().lib_controllers


def limit_new_libraries() -> bool:
    """Extend `limit_blas_threads` to newly loaded libraries, and return whether any limit changed."""
    with _lock:
        multithreaded = [library for library in _find_libraries(len(sys.modules)) if library.num_threads != 1]
        for library in multithreaded:
            _original_thread_counts.setdefault(library.filepath, (library, library.num_threads))
            library.set_num_threads(1)
        return any(library.num_threads == 1 for library in multithreaded)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, and lasts until the last context exits."""
    global _active_context_count
    with _lock:
        _active_context_count += 1
    try:
        limit_new_libraries()
        yield
    finally:
        with _lock:
            _active_context_count -= 1
            while _original_thread_counts and not _active_context_count:
                library, thread_count = _original_thread_counts.popitem()[1]
                library.set_num_threads(thread_count)
