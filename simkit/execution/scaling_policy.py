"""Decide when a run should add threads, and when processes. Each method blocks until that time."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Event

from numba.core import event

_PROCESS_STARTUP_SECONDS = 1.0
_MIN_PARALLEL_SECONDS = 0.04  # less remaining work than this stays in the calling thread
_FIRST_TASK_TIMEOUT_SECONDS = 0.4
_CPU_SAMPLE_SECONDS = 1.0
_POLL_SECONDS = 0.02


class _CompilationListener(event.Listener):
    """Record numba's compilations, which make tasks look slow and cores look idle."""

    def __init__(self) -> None:
        self._depth, self._last_end_time = 0, -float("inf")

    def on_start(self, _: event.Event) -> None:
        self._depth += 1

    def on_end(self, _: event.Event) -> None:
        self._depth, self._last_end_time = max(0, self._depth - 1), time.perf_counter()

    def has_compiled_within(self, seconds: float) -> bool:
        return self._depth > 0 or time.perf_counter() - self._last_end_time < seconds


_compilations = _CompilationListener()
event.register("numba:compile", _compilations)


class ScalingPolicy:
    """The waits of one run. Each returns False if the run ends first.

    Parameters
    ----------
    outcome : Future
        Done once the run has ended.
    estimate_remaining_seconds : callable
        Returns the time that one job needs for the unassigned work.
    """

    serial_seconds = 0.0
    """Time spent on GIL-bound tasks without processes, over all runs, which share the start-up cost."""

    def __init__(self, outcome: Future[None], estimate_remaining_seconds: Callable[[], float]) -> None:
        self._outcome, self._estimate_remaining_seconds = outcome, estimate_remaining_seconds

    def wait_for_parallel_workload(self, has_timings: Event) -> bool:
        """Wait until tasks have been timed, or are evidently slow, and enough work remains to divide."""
        while not has_timings.wait(_FIRST_TASK_TIMEOUT_SECONDS):
            if not _compilations.has_compiled_within(_FIRST_TASK_TIMEOUT_SECONDS):
                break
        while self._estimate_remaining_seconds() < _MIN_PARALLEL_SECONDS:
            if not self._sleep_while_running(_POLL_SECONDS):
                return False
        return not self._outcome.done()

    def wait_for_workload_threshold(self) -> bool:
        """Wait until past and remaining serial work add up to the cost of starting a process."""
        while ScalingPolicy.serial_seconds + self._estimate_remaining_seconds() < _PROCESS_STARTUP_SECONDS:
            if not self._sleep_while_running(_POLL_SECONDS):
                return False
            ScalingPolicy.serial_seconds += _POLL_SECONDS
        ScalingPolicy.serial_seconds = _PROCESS_STARTUP_SECONDS
        return True

    def wait_for_low_cpu_utilization(self, thread_count: int) -> bool:
        """Wait until the threads leave cores so idle that processes would save twice their start-up."""
        while True:
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            if not self._sleep_while_running(_CPU_SAMPLE_SECONDS):
                return False
            wall_seconds = time.perf_counter() - wall_start
            idle_fraction = 1 - (time.process_time() - cpu_start) / (wall_seconds * thread_count)
            saved_seconds = idle_fraction * self._estimate_remaining_seconds() / thread_count
            is_compiling = _compilations.has_compiled_within(wall_seconds)
            if saved_seconds > 2 * _PROCESS_STARTUP_SECONDS and not is_compiling:
                return True

    def _sleep_while_running(self, seconds: float) -> bool:
        return not wait([self._outcome], seconds).done
