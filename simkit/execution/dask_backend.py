"""The Dask cluster that the user selected with `joblib.parallel_config(backend="dask")`."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any

from distributed import KilledWorker

from simkit.exceptions import RunError

CRASH_ERRORS = (KilledWorker, CancelledError)
"""The exceptions of a future that the scheduler has abandoned."""


class DaskCluster:
    """Submit calls through the executor of the back end's client.

    `joblib.Parallel` would fix the worker count at the start, while a batch system adds workers gradually.
    """

    def __init__(self, backend: Any) -> None:
        self._backend, self._executor = backend, backend.client.get_executor(pure=False)
        self._has_had_workers = False

    def submit_call(self, worker_index: int, call: Callable[[], Any]) -> Future[Any]:
        """Submit `call`. Dask's scheduler chooses the worker, so `worker_index` is ignored."""
        return self._executor.submit(call, **self._backend.submit_kwargs)

    def count_threads(self) -> int:
        """Count the workers' threads. If there are none, wait for joblib's `wait_for_workers_timeout`."""
        try:
            thread_count = self._backend.effective_n_jobs(-1)
        except (TimeoutError, CancelledError) as error:
            if self._has_had_workers:  # a batch system may requeue all of them for a while
                return 0
            raise RunError(f"The cluster has no workers. {error}") from error
        except (OSError, RuntimeError) as error:
            raise RunError(f"The connection to the cluster was lost: {error}") from error
        self._has_had_workers = True
        return thread_count
