"""Carry the caller's warning filters and scikit-learn configuration to workers."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


class CallerContext:
    """A picklable snapshot of the calling thread's global settings that can change a result.

    Applying it imports nothing: settings of modules that the worker has not loaded are skipped.
    """

    def __init__(self) -> None:
        self._warning_filters: list[Any] = [
            (action, message, category.__module__, getattr(category, "__name__", ""), *location)
            for action, message, category, *location in warnings.filters
        ]
        self._sklearn_config = sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else {}

    @contextmanager
    def apply_settings(self) -> Iterator[None]:
        """Apply the snapshot, and make nested joblib calls sequential, since each worker has one core."""
        with warnings.catch_warnings(), ExitStack() as stack:
            if sklearn := sys.modules.get("sklearn"):
                stack.enter_context(sklearn.config_context(**self._sklearn_config))
            if joblib := sys.modules.get("joblib"):
                stack.enter_context(joblib.parallel_config(backend="sequential"))
            warnings.filters = [
                (action, message, category, *location)
                for action, message, module, name, *location in self._warning_filters
                if (category := getattr(sys.modules.get(module), name, None))
            ]
            yield
