"""The state of one run that all recorders share."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from simkit.leakage.tracing.events import Intervention, Key, Trace
from simkit.leakage.tracing.records import Location


class OpenExpression(NamedTuple):
    """An expression that is being evaluated, with the number of evaluations recorded before it."""

    site: int
    operands: list[Any]
    key_results: list[Any]  # the numbers that callbacks computed, such as the `key` of `max`
    evaluation_count: int


class _ThreadState(threading.local):
    depth = 1  # nothing is recorded at a depth above 0, which includes all threads but the main one


class Session:
    """One run. `intervention` is None in the first run, and `finish` saves the trace and ends the process."""

    def __init__(
        self, trace: Trace, intervention: Intervention | None, finish: Callable[[], NoReturn]
    ) -> None:
        self.trace = trace
        self.is_baseline = intervention is None
        self.intervention = intervention or Intervention()
        self.finish = finish
        self.expressions: list[OpenExpression] = []
        self.thread = _ThreadState()
        self.thread.depth = 0
        self._occurrences: Counter[tuple[str, int]] = Counter()

    @property
    def is_recording(self) -> bool:
        return not self.thread.depth and bool(self.expressions)

    @property
    def site(self) -> int:
        """The index of the innermost expression that is being evaluated."""
        return self.expressions[-1].site

    @property
    def location(self) -> Location:
        return self.trace.sites[self.site].location

    def make_key(self, event_type: str) -> Key:
        self._occurrences[event_type, self.site] += 1
        return Key(self.site, self._occurrences[event_type, self.site] - 1)

    @contextmanager
    def suspend_recording(self) -> Iterator[None]:
        """Record nothing inside the block."""
        self.thread.depth += 1
        try:
            yield
        finally:
            self.thread.depth -= 1

    @contextmanager
    def report_failure(self) -> Iterator[None]:
        """Keep a failure of the tracer from the program, and from giving the verdict "none found"."""
        try:
            yield
        except Exception as error:
            self.trace.untraced.append(f"{self.location} could not be traced: {error!r}.")
