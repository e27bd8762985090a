"""Worker processes on this machine, from loky. They are reused between runs."""

import atexit
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from typing import Any

from joblib import ParallelBackendBase

# joblib's copy of loky. Importing the separate package would replace the "loky" start method that joblib has
# registered, which breaks the cleanup of memory maps in the user's own `joblib.Parallel` calls.
from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend.context import LokyContext
from joblib.externals.loky.process_executor import ShutdownExecutorError

CRASH_ERRORS = (BrokenExecutor, ShutdownExecutorError)
"""The exceptions of a future whose worker was terminated."""

_IDLE_TIMEOUT_SECONDS = 300
_PARENT_POLL_SECONDS = 0.2

_lock = threading.Lock()
_executors: dict[int, ProcessPoolExecutor] = {}
"""One executor for each worker index, because a crash fails all of an executor's futures."""


def submit_call(worker_index: int, call: Callable[[], Any]) -> Future[Any]:
    """Submit `call` to a worker, which is started first if it is absent or has crashed."""
    with _lock, _block_sigint():
        if worker_index in _executors:
            with suppress(BrokenExecutor):
                return _executors[worker_index].submit(_call_in_directory, os.getcwd(), call)
        _executors[worker_index] = ProcessPoolExecutor(
            max_workers=1,
            timeout=_IDLE_TIMEOUT_SECONDS,
            context=LokyContext(),
            initializer=_initialize_worker,
            initargs=(os.getpid(),),
            env=dict.fromkeys(ParallelBackendBase.MAX_NUM_THREADS_VARS, "1"),
        )
        return _executors[worker_index].submit(_call_in_directory, os.getcwd(), call)


def terminate_workers() -> None:
    """Kill all workers, without waiting for their tasks."""
    with _lock:
        while _executors:
            _executors.popitem()[1].shutdown(kill_workers=True)


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT in this thread. A new worker inherits the mask, so Ctrl-C cannot interrupt its imports."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    atexit.register(os._exit, 0)  # the parent's exit waits for its workers, so skip their module teardown
    if os.name == "posix":
        threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _call_in_directory(working_directory: str, call: Callable[[], Any]) -> Any:
    os.chdir(working_directory)
    return call()
