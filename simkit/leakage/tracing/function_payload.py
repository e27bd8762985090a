"""Pickle a function for tracing, with the source text that is needed to instrument it."""

import inspect
import io
import linecache
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import cloudpickle

from simkit.exceptions import SerializationError
from simkit.leakage.tracing.records import FunctionCall, Location, is_library_file


class _FunctionCollector(cloudpickle.Pickler):
    """Collect the user's functions that pickling reaches."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.functions: list[FunctionType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and not is_library_file(value.__code__.co_filename):
            self.functions.append(value)
        return super().reducer_override(value)


@contextmanager
def _pickle_by_value(function: Callable[..., Any]) -> Iterator[None]:
    """Pickle the function's module by value, because another process may be unable to import it."""
    module = inspect.getmodule(getattr(function, "func", function))
    is_needed = (
        module is not None
        and not is_library_file(getattr(module, "__file__", None) or "<frozen>")
        and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    )
    if is_needed:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        if is_needed:
            cloudpickle.unregister_pickle_by_value(module)


def pack_function_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], columns: dict[str, Any]
) -> FunctionCall:
    collector = _FunctionCollector()
    try:
        with _pickle_by_value(function):
            collector.dump(function)
            payload = cloudpickle.dumps((function, args, kwargs, collector.functions))
    except Exception as error:
        raise SerializationError(f"The function cannot be pickled: {error}") from error
    codes = [nested.__code__ for nested in collector.functions]
    location = Location(codes[0].co_filename, codes[0].co_firstlineno) if codes else Location("procedure", 1)
    sources = {code.co_filename: "".join(linecache.getlines(code.co_filename)) for code in codes}
    return FunctionCall(payload, location, sources, columns)
