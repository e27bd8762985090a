"""An ordered `map` on worker processes."""

import multiprocessing
import operator
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Any

from simkit.execution.caller_context import CallerContext
from simkit.execution.dispatcher import Dispatcher, Submission
from simkit.execution.serialization import TaskSerializer


class ProcessMap[Item, Result]:
    """Apply `function` to items on `job_count` worker processes, or in this thread if that is 1.

    `function` is pickled once and cached by the workers, so it may hold large data, and it must not modify
    that data. Workers get the warning filters and scikit-learn configuration in effect at construction.

    >>> ProcessMap(abs, job_count=1).map_items([-2, 1])
    [2, 1]
    """

    def __init__(self, function: Callable[[Item], Result], job_count: int) -> None:
        self._function, self._job_count = function, job_count
        self._serializer = TaskSerializer(operator.call, CallerContext())

    def map_items(self, items: Iterable[Item]) -> list[Result]:
        """Return `[function(item) for item in items]`. Any exception terminates the workers.

        Raises
        ------
        SerializationError
            `function` cannot be pickled, or a worker cannot unpickle it.
        WorkerTerminatedError
            A worker died `MAX_ATTEMPTS` times on one item.
        """
        if self._job_count == 1 or multiprocessing.current_process().daemon:  # a daemon cannot have children
            return [self._function(item) for item in items]
        from simkit.execution import process_backend

        dispatcher = Dispatcher(self._serializer, process_backend.submit_call, process_backend.CRASH_ERRORS)
        idle_workers = list(reversed(range(self._job_count)))
        submissions: list[Submission] = []
        results: dict[int, Any] = {}

        def wait_for_results() -> None:
            wait(dispatcher.in_flight, return_when=FIRST_COMPLETED)
            for submission, result, _ in dispatcher.collect_results():
                results[id(submission)] = result
                idle_workers.append(submission.worker_index)

        try:
            for index, item in enumerate(items):
                while not idle_workers:
                    wait_for_results()
                submissions.append(Submission(idle_workers.pop(), self._function, item, f"on item {index}"))
                dispatcher.submit_task(submissions[-1])
            while dispatcher.in_flight:
                wait_for_results()
        except BaseException:
            process_backend.terminate_workers()
            raise
        return [results[id(submission)] for submission in submissions]
