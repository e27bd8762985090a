"""Report a warning from a user's model once, with a count, instead of once for each fit."""

import contextlib
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import WrapperDescriptorType
from typing import Any

_NUMBER_PATTERN = re.compile(r"\d[\d.]*(e[-+]?\d+)?")
# A warning points to the first frame outside these: the user's call.
_INTERNAL_PATHS = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__.removesuffix(".py"))

type WarningKey = tuple[str, str, str]  # the category's module and name, and the message without its numbers


class WarningSummary:
    """The number of fits that raised each kind of warning. It holds only text, so workers can return it."""

    def __init__(self) -> None:
        self._counts: Counter[WarningKey] = Counter()
        self._first_messages: dict[WarningKey, str] = {}

    def add_fit(self, fit_warnings: list[Warning]) -> None:
        """Count the warnings of one fit. Messages that differ only in their numbers are of one kind."""
        messages = {}
        for warning in fit_warnings:
            category, message = type(warning), str(warning)
            messages[category.__module__, category.__name__, _NUMBER_PATTERN.sub("#", message)] = message
        self._counts.update(messages.keys())
        self._first_messages = messages | self._first_messages

    def add_summary(self, other: WarningSummary) -> None:
        self._counts.update(other._counts)
        self._first_messages = other._first_messages | self._first_messages

    def emit_warnings(self) -> None:
        """Warn once for each kind, in its own category, so that the caller's filters apply."""
        for key, count in self._counts.items():
            category = getattr(sys.modules.get(key[0]), key[1], None)
            if category is None or not isinstance(category.__init__, WrapperDescriptorType):
                category = UserWarning  # its constructor may need more than a message
            message = f"{self._first_messages[key].strip()} (in {count:,} fit{'s' * (count > 1)})"
            warnings.warn(message, category, skip_file_prefixes=_INTERNAL_PATHS)


_active_summary: ContextVar[WarningSummary | None] = ContextVar("active_summary", default=None)
_active_fit_warnings: ContextVar[list[Warning] | None] = ContextVar("active_fit_warnings", default=None)


@contextmanager
def collect_fit_warnings() -> Iterator[WarningSummary]:
    """Collect the warnings of the fits in this context into a new summary, without emitting them."""
    summary = WarningSummary()
    token = _active_summary.set(summary)
    try:
        yield summary
    finally:
        _active_summary.reset(token)


@contextmanager
def group_fit_warnings() -> Iterator[WarningSummary]:
    """Emit the warnings of the fits in this context at its end, unless an enclosing context collects them."""
    if (summary := _active_summary.get()) is not None:
        yield summary
        return
    with collect_fit_warnings() as summary:
        yield summary
    summary.emit_warnings()


@contextmanager
def record_fit_warnings() -> Iterator[None]:
    """Count the warnings in this context as those of one fit."""
    fit_warnings: list[Warning] = []
    # With record=True, overlapping threads could leave a hook installed that discards every later warning.
    with group_fit_warnings() as summary, warnings.catch_warnings():
        if getattr(warnings.showwarning, "func", None) is not _record_warning:
            warnings.showwarning = partial(_record_warning, warnings.showwarning)
        token = _active_fit_warnings.set(fit_warnings)
        try:
            yield
        finally:
            _active_fit_warnings.reset(token)
        if fit_warnings:
            summary.add_fit(fit_warnings)


def _record_warning(show_warning: Callable[..., None], warning: Any, *details: Any) -> None:
    """Add `warning` to the current thread's fit, or show it if there is none."""
    if (fit_warnings := _active_fit_warnings.get()) is None:
        show_warning(warning, *details)
    else:
        fit_warnings.append(warning)
