"""Track the calls that run in other processes, and resubmit them after a cache miss or a crash."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from simkit.exceptions import WorkerTerminatedError
from simkit.execution.serialization import PayloadCacheMiss, RemoteCall, TaskSerializer

MAX_ATTEMPTS = 3


@dataclass
class Submission:
    """A task that is assigned to a worker. `description` completes the sentence "A worker died ..."."""

    worker_index: int
    payload: Any
    task: Any
    description: str
    is_warmup: bool = False
    crash_count: int = 0


class Dispatcher:
    """Submit tasks to a back end and collect their results, without blocking. Not thread-safe.

    Attributes
    ----------
    in_flight : dict
        The submission of each future that has not been collected, oldest first.
    has_crashed : bool
        Whether any worker has crashed.
    """

    def __init__(
        self,
        serializer: TaskSerializer,
        submit_call: Callable[[int, RemoteCall], Future[Any]],
        crash_errors: tuple[type[BaseException], ...],
    ) -> None:
        self._serializer, self._submit_call, self._crash_errors = serializer, submit_call, crash_errors
        self.in_flight: dict[Future[Any], Submission] = {}
        self.has_crashed = False

    def submit_task(self, submission: Submission, *, force_payload: bool = False) -> None:
        call = self._serializer.make_call(submission.payload, submission.task, force_payload=force_payload)
        self.in_flight[self._submit_call(submission.worker_index, call)] = submission

    def collect_results(self) -> Iterator[tuple[Submission, Any, float]]:
        """Yield each finished submission with its result and its duration in seconds.

        If a task raised an exception, that propagates, and its submission stays in `in_flight`.
        """
        for future in [future for future in self.in_flight if future.done()]:
            try:
                result, seconds = future.result()
            except PayloadCacheMiss:
                self.submit_task(self.in_flight.pop(future), force_payload=True)
            except self._crash_errors as error:
                self._retry_task(self.in_flight.pop(future), error)
            else:
                yield self.in_flight.pop(future), result, seconds

    def _retry_task(self, submission: Submission, error: BaseException) -> None:
        self.has_crashed = True
        submission.crash_count += 1
        if submission.crash_count >= MAX_ATTEMPTS:
            raise WorkerTerminatedError(
                f"A worker died {MAX_ATTEMPTS} times {submission.description}. {str(error).strip()}"
            ) from error
        self.submit_task(submission, force_payload=True)
