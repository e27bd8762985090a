"""Run a queue of tasks on threads, processes or a cluster.

The calling thread starts computing immediately. A coordinator thread adds threads or processes when
`ScalingPolicy` says so, and then keeps the processes supplied with tasks.
"""

import multiprocessing
import os
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import islice, product
from pathlib import Path
from threading import Event, RLock, Thread
from typing import Any, Protocol

from simkit.exceptions import SerialExecutionWarning, SerializationError
from simkit.execution.allocator import retain_freed_memory
from simkit.execution.caller_context import CallerContext
from simkit.execution.config import ParallelConfig
from simkit.execution.dispatcher import Dispatcher, Submission
from simkit.execution.scaling_policy import ScalingPolicy
from simkit.execution.serialization import TaskSerializer
from simkit.utils.blas_threads import limit_blas_threads

_LOCAL_TASK_SECONDS = 0.25
_REMOTE_TASK_SECONDS = 0.6
_TASKS_PER_WORKER = 2  # one runs while the next is in transit
_LONG_RUN_SECONDS = 20.0
_POLL_SECONDS = 0.1
_CLUSTER_POLL_SECONDS = 2.0
_GIL_YIELD_FRACTION = 0.005  # of a local task's duration
_MAX_GIL_YIELD_SECONDS = 0.002
_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


class TaskQueue[Task, Result](Protocol):
    """Work items that can be grouped into tasks of a requested duration. The pool serializes mutations."""

    @property
    def is_complete(self) -> bool: ...

    @property
    def has_timings(self) -> bool:
        """Whether `estimate_remaining_seconds` is based on representative tasks."""

    @property
    def unassigned_count(self) -> int:
        """The number of items that are in no task yet."""

    @property
    def warmup_task(self) -> Task:
        """A short task that loads a new worker's modules. Its result is discarded."""

    def estimate_remaining_seconds(self) -> float:
        """Estimate the time that one job needs for the unassigned items."""

    def take_task(self, target_seconds: float, worker_count: int) -> Task | None: ...

    def complete_task(self, task: Task, result: Result, seconds: float) -> None: ...

    def requeue_task(self, task: Task) -> None: ...

    def get_payload(self, task: Task) -> Any:
        """Return the object that `task` shares with other tasks. Workers cache it."""

    def describe_task(self, task: Task) -> str: ...


class WorkerPool[Task, Result]:
    """Compute `function(queue.get_payload(task), task)` for every task of one queue.

    Parameters
    ----------
    function : callable
        Must be importable by workers.
    queue : TaskQueue
    config : ParallelConfig
    releases_gil : bool
        Whether `function` is thread-safe and mostly runs without the GIL, so that threads are tried first.
    """

    def __init__(
        self,
        function: Callable[[Any, Task], Result],
        queue: TaskQueue[Task, Result],
        config: ParallelConfig,
        *,
        releases_gil: bool,
    ) -> None:
        self._function, self._queue, self._config, self._releases_gil = function, queue, config, releases_gil
        self._serializer = TaskSerializer(function, CallerContext())
        self._lock = RLock()  # guards the queue, the outcome and submissions
        self._outcome: Future[None] = Future()
        self._has_timings = Event()
        self._worker_count = 1  # threads and processes that compute
        self._max_local_threads = sys.maxsize  # lowered as processes replace them
        self._serialization_error: SerializationError | None = None

    def run_tasks(self) -> None:
        """Return when the queue is complete. After an exception, no further task is completed."""
        if self._queue.is_complete:
            return
        try:
            if self._config.backend is None:
                with limit_blas_threads():
                    if self._config.n_jobs != 1:
                        Thread(target=self._run_guarded, args=[self._add_workers], daemon=True).start()
                    self._run_local_tasks(0)
            elif type(self._config.backend).__name__ == "DaskDistributedBackend":
                self._run_on_dask()
            else:
                self._run_on_joblib_backend()
            self._outcome.result()
        except BaseException as error:
            self._end_run(error)
            if process_backend := sys.modules.get("simkit.execution.process_backend"):
                process_backend.terminate_workers()
            raise
        if self._serialization_error:
            message = "This ran as one job, because its components cannot be sent to a worker"
            warnings.warn(
                f"{message} ({self._serialization_error}).",
                SerialExecutionWarning,
                skip_file_prefixes=(_PACKAGE_DIRECTORY,),
            )

    def _end_run(self, error: BaseException | None = None) -> None:
        with self._lock:
            if not self._outcome.done():
                if error is None:
                    self._outcome.set_result(None)
                else:
                    self._outcome.set_exception(error)
        self._has_timings.set()  # releases the coordinator

    def _run_guarded(self, function: Callable[[], None]) -> None:
        """Pass a background thread's exception to the calling thread."""
        try:
            function()
        except BaseException as error:
            self._end_run(error)

    def _take_task(self, target_seconds: float) -> Task | None:
        with self._lock:
            return None if self._outcome.done() else self._queue.take_task(target_seconds, self._worker_count)

    def _complete_task(self, task: Task, result: Result, seconds: float) -> None:
        with self._lock:
            if self._outcome.done():
                return
            try:
                self._queue.complete_task(task, result, seconds)
            except BaseException as error:
                self._end_run(error)  # before another thread can complete a task
                raise
            if self._queue.is_complete:
                self._end_run()
            elif self._queue.has_timings:
                self._has_timings.set()

    def _run_local_tasks(self, thread_index: int) -> None:
        while not self._outcome.done():
            task = self._take_task(_LOCAL_TASK_SECONDS) if thread_index < self._max_local_threads else None
            if task is None:
                wait([self._outcome], _POLL_SECONDS)
                continue
            retain_freed_memory()
            start = time.perf_counter()
            result = self._function(self._queue.get_payload(task), task)
            seconds = time.perf_counter() - start
            self._complete_task(task, result, seconds)
            if not self._releases_gil and self._config.n_jobs != 1:
                # Code that releases the GIL briefly and often can starve the coordinator and loky's threads,
                # because each release restarts their switch interval. Let them run between tasks.
                time.sleep(min(_GIL_YIELD_FRACTION * seconds, _MAX_GIL_YIELD_SECONDS))

    def _add_workers(self) -> None:
        """Run the coordinator thread."""
        policy = ScalingPolicy(self._outcome, self._queue.estimate_remaining_seconds)
        if not policy.wait_for_parallel_workload(self._has_timings) or self._config.job_count == 1:
            return
        if self._releases_gil:
            self._worker_count = job_count = self._config.job_count
            threads = ThreadPoolExecutor(job_count - 1, "simkit")
            for thread_index in range(1, job_count):
                threads.submit(self._run_guarded, partial(self._run_local_tasks, thread_index))
            threads.shutdown(wait=False)
            needs_processes = policy.wait_for_low_cpu_utilization(job_count)
        else:
            needs_processes = policy.wait_for_workload_threshold()
        if needs_processes and not multiprocessing.current_process().daemon:  # a daemon cannot have children
            self._run_on_processes()

    def _run_on_processes(self) -> None:
        with self._lock:  # pauses local threads after their tasks, so that the import gets the GIL
            from simkit.execution import process_backend

        dispatcher = Dispatcher(self._serializer, process_backend.submit_call, process_backend.CRASH_ERRORS)
        job_count, started_count, ready_workers = self._config.job_count, 0, list[int]()
        try:
            while not self._outcome.done():
                with self._lock:
                    if self._outcome.done():
                        return
                    ready_workers += self._collect_results(dispatcher)
                    # In a long run or after a crash, processes replace the calling thread too, so that it
                    # survives crashes in user code and handles SIGINT promptly.
                    seconds_per_job = self._queue.estimate_remaining_seconds() / job_count
                    is_long = self._queue.has_timings and seconds_per_job > _LONG_RUN_SECONDS
                    process_count = job_count if is_long or dispatcher.has_crashed else job_count - 1
                    # A process gets tasks only after its warm-up, so the run never waits for one to start.
                    while started_count < min(process_count, self._queue.unassigned_count):
                        task, description = self._queue.warmup_task, "at start-up"
                        payload = self._queue.get_payload(task)
                        dispatcher.submit_task(Submission(started_count, payload, task, description, True))
                        started_count += 1
                    self._max_local_threads = 0 if dispatcher.has_crashed else job_count - len(ready_workers)
                    if ready_workers:
                        self._worker_count = job_count
                    self._submit_tasks(dispatcher, ready_workers)
                wait([self._outcome, *dispatcher.in_flight], _POLL_SECONDS, FIRST_COMPLETED)
        except SerializationError as error:
            with self._lock:
                self._serialization_error, self._max_local_threads = error, sys.maxsize
                for submission in reversed(dispatcher.in_flight.values()):
                    if not submission.is_warmup:
                        self._queue.requeue_task(submission.task)

    def _run_on_dask(self) -> None:
        from simkit.execution.dask_backend import CRASH_ERRORS, DaskCluster

        cluster = DaskCluster(self._config.backend)
        dispatcher = Dispatcher(self._serializer, cluster.submit_call, CRASH_ERRORS)
        next_poll_time = 0.0
        try:
            while not self._outcome.done():
                if time.monotonic() >= next_poll_time:
                    self._worker_count = max(1, cluster.count_threads())
                    next_poll_time = time.monotonic() + _CLUSTER_POLL_SECONDS
                self._submit_tasks(dispatcher, range(self._worker_count))
                wait(dispatcher.in_flight, _CLUSTER_POLL_SECONDS, FIRST_COMPLETED)
                self._collect_results(dispatcher)
        except SerializationError as error:
            raise SerializationError(f"The cluster's workers cannot load this run: {error}") from error
        finally:
            for future in dispatcher.in_flight:
                future.cancel()

    def _run_on_joblib_backend(self) -> None:
        """Run rounds of tasks through `joblib.Parallel`, for a back end that has no executor."""
        from joblib import Parallel, delayed, effective_n_jobs

        self._worker_count = effective_n_jobs(self._config.n_jobs)
        take_task = partial(self._take_task, _REMOTE_TASK_SECONDS)
        make_call = partial(self._serializer.make_call, force_payload=True)
        with limit_blas_threads(), Parallel(self._config.n_jobs, batch_size=1) as parallel:
            while tasks := list(islice(iter(take_task, None), _TASKS_PER_WORKER * self._worker_count)):
                calls = [delayed(make_call(self._queue.get_payload(task), task))() for task in tasks]
                for task, (result, seconds) in zip(tasks, parallel(calls), strict=True):
                    self._complete_task(task, result, seconds)

    def _collect_results(self, dispatcher: Dispatcher) -> list[int]:
        """Complete the finished tasks. Return the indices of the workers that finished their warm-up."""
        ready_workers = []
        for submission, result, seconds in dispatcher.collect_results():
            if submission.is_warmup:
                ready_workers.append(submission.worker_index)
            else:
                self._complete_task(submission.task, result, seconds)
        return ready_workers

    def _submit_tasks(self, dispatcher: Dispatcher, worker_indices: Collection[int]) -> None:
        """Give each idle worker a task, and then a second one, unless other workers could run out."""
        task_counts = Counter(submission.worker_index for submission in dispatcher.in_flight.values())
        for depth, worker_index in product(range(_TASKS_PER_WORKER), worker_indices):
            if task_counts[worker_index] > depth:
                continue
            if depth and self._queue.unassigned_count < _TASKS_PER_WORKER * self._worker_count:
                return
            task = self._take_task(_REMOTE_TASK_SECONDS)
            if task is None:
                return
            payload, description = self._queue.get_payload(task), f"on {self._queue.describe_task(task)}"
            try:
                dispatcher.submit_task(Submission(worker_index, payload, task, description))
            except SerializationError:
                self._queue.requeue_task(task)
                raise
            task_counts[worker_index] += 1
