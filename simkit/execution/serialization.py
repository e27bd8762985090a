"""Pickle calls of `function(payload, task)` for other processes, which cache the payloads."""

import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from types import ModuleType
from typing import Any

import cloudpickle

from simkit.exceptions import SerializationError
from simkit.execution.allocator import retain_freed_memory
from simkit.execution.caller_context import CallerContext
from simkit.utils.user_code import is_library_file

_MAX_INLINE_BYTES = 2**16  # a larger payload is sent only after a cache miss
_MAX_CACHE_BYTES = 2**29
_MAX_CACHE_ENTRIES = 1000

_lock = Lock()  # guards cloudpickle's global registry in the caller, and the cache in a worker
_payload_cache: dict[str, tuple[Any, int]] = {}
"""A worker's payloads with their pickled sizes, oldest first."""


class PayloadCacheMiss(Exception):
    """A worker received a call without its payload, and has not cached that payload."""


@dataclass(frozen=True, repr=False)
class RemoteCall:
    """What a worker executes. Calling it returns the result and the seconds spent on computing it."""

    function: Callable[[Any, Any], Any]
    payload_key: str
    payload_pickles: list[bytes]
    task: Any
    context: CallerContext

    def __call__(self) -> tuple[Any, float]:
        payload = _load_payload(self.payload_key, self.payload_pickles)
        retain_freed_memory(override_environment=True)
        with self.context.apply_settings():
            start = time.perf_counter()
            return self.function(payload, self.task), time.perf_counter() - start


class TaskSerializer:
    """Build the `RemoteCall`s of an importable `function`, pickling each payload once."""

    def __init__(self, function: Callable[[Any, Any], Any], context: CallerContext) -> None:
        self._function, self._context = function, context
        # Keyed by id(). Each entry references its payload, so that the id cannot be reused.
        self._entries: dict[int, tuple[Any, str, list[bytes]]] = {}

    def make_call(self, payload: Any, task: Any, *, force_payload: bool = False) -> RemoteCall:
        """Build a call. It omits a large payload, unless `force_payload` is set."""
        if id(payload) not in self._entries:
            self._entries[id(payload)] = payload, uuid.uuid4().hex, _pickle_payload(payload)
        _, key, pickles = self._entries[id(payload)]
        is_inline = force_payload or len(pickles[0]) <= _MAX_INLINE_BYTES
        return RemoteCall(self._function, key, pickles if is_inline else [], task, self._context)


def _pickle_payload(payload: Any) -> list[bytes]:
    """Return the alternative pickles of `payload`: with the user's modules by value, then by reference.

    By value is preferred, because a worker may lack those modules, or have imported them before an edit.
    """
    pickles = []
    with _lock:
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = [module for module in _list_user_modules() if module.__name__ not in registered]
        try:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
            with suppress(Exception):
                pickles.append(cloudpickle.dumps(payload))
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
        try:
            pickles.append(cloudpickle.dumps(payload))
        except Exception as error:
            if not pickles:
                raise SerializationError(f"{type(error).__name__}: {error}") from error
    return list(dict.fromkeys(pickles))


def _list_user_modules() -> list[ModuleType]:
    """List the loaded modules whose top-level package is neither installed nor has compiled code."""
    paths = {
        module: str(module.__file__)
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and name == module.__name__ and vars(module).get("__file__")
    }
    libraries = {
        module.__name__.partition(".")[0]
        for module, path in paths.items()
        if not path.endswith(".py") or is_library_file(path)
    }
    return [module for module in paths if module.__name__.partition(".")[0] not in libraries]


def _load_payload(key: str, pickles: list[bytes]) -> Any:
    with _lock:
        if key not in _payload_cache:
            if not pickles:
                raise PayloadCacheMiss
            while (
                len(_payload_cache) > _MAX_CACHE_ENTRIES
                or sum(size for _, size in _payload_cache.values()) > _MAX_CACHE_BYTES
            ):
                del _payload_cache[next(iter(_payload_cache))]
            _payload_cache[key] = _unpickle_payload(pickles), len(pickles[0])
        return _payload_cache[key][0]


def _unpickle_payload(pickles: list[bytes]) -> Any:
    for data in pickles:
        try:
            return cloudpickle.loads(data)
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
    raise SerializationError(message)
