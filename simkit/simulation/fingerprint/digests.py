"""Walk the objects that a component can reach, and compute a digest for each, named by how it is reached."""

import dataclasses
import datetime
import hashlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np
import pandas as pd

from simkit.core.component import Component
from simkit.simulation.fingerprint.bytecode import Access, iter_accesses, list_instructions
from simkit.utils.user_code import is_library_file

type Digests = dict[str, str]

_DIGEST_LENGTH = 16
_MAX_DEPTH = 60
_MAX_NAMED_ITEMS = 64  # a larger container has one digest
_CHUNK_ELEMENTS = 2**16
# Computed floats differ between machines in their last bits. The remaining 32 give 9 to 10 digits.
_IGNORED_MANTISSA_BITS = 20
_PYTHON_VERSION = f"Python {sys.version_info.major}.{sys.version_info.minor}"
_SCALAR_TYPES = (
    NoneType,
    Number,
    str,
    bytes,
    range,
    slice,
    Enum,
    np.generic,
    datetime.date,
    datetime.timedelta,
)
# Objects of these modules belong to one process or machine: files, loggers, locks and random generators.
_PROCESS_STATE_MODULES = re.compile(
    r"_?(io|logging|multiprocessing|concurrent|threading|queue|os|pathlib|tempfile|random|numpy\.random)\b"
)
_IGNORED_ATTRIBUTES = re.compile(r"__\w+__|_abc_impl|\w*(fit|score)_time_?")  # the last: timings of a search
_MISSING: Any = object()


def compute_digests(components: Mapping[str, Any]) -> Digests:
    """Compute a digest for each parameter, function and captured value of the named `components`."""
    digests: Digests = {}
    data_cache: dict[int, tuple[Any, str]] = {}
    for name, component in components.items():
        digests |= _ObjectWalker(data_cache).iter_digests(name, component, 0)
    return digests


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:_DIGEST_LENGTH]


def _format_scalar(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    return f"{value:.9e}" if isinstance(value, float) else repr(value)


def _is_user_defined(definition: type | ModuleType) -> bool:
    name = definition.__name__ if isinstance(definition, ModuleType) else definition.__module__
    if name == "__main__" or name not in sys.modules:  # a script, a notebook, or a file that simkit ran
        return True
    path = getattr(sys.modules[name], "__file__", None)
    return path is not None and not is_library_file(path)


class _ObjectWalker:
    """The digests of one component. `data_cache` holds those of arrays and tables, by `id`."""

    def __init__(self, data_cache: dict[int, tuple[Any, str]]) -> None:
        self._data_cache = data_cache
        self._visited: dict[tuple[int, int], Any] = {}  # keeps the objects alive, so that ids stay unique

    def iter_digests(self, path: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
        value_type = type(value)
        if isinstance(value, _SCALAR_TYPES):
            yield path, _hash_text(_format_scalar(value))
        elif depth > _MAX_DEPTH or _PROCESS_STATE_MODULES.match(value_type.__module__):
            return
        elif isinstance(value, FunctionType | MethodType):
            yield from self._iter_function_digests(path, value, depth)
        elif isinstance(value, CodeType):
            arguments = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
            yield path, self._hash_value([arguments, list_instructions(value)], depth)
        elif hasattr(value_type, "__array__") and not _is_user_defined(value_type):
            if id(value) not in self._data_cache:
                self._data_cache[id(value)] = value, self._hash_data(value, depth)
            yield path, self._data_cache[id(value)][1]
        elif isinstance(value, list | tuple | dict | set | frozenset):
            yield from self._iter_container_digests(path, value, depth)
        else:
            yield from self._iter_object_digests(path, value, depth)

    def _iter_children(
        self, path: str, children: Iterable[tuple[str, Any]], depth: int
    ) -> Iterator[tuple[str, str]]:
        for suffix, child in children:
            yield from self.iter_digests(path + suffix, child, depth + 1)

    def _mark_visited(self, value: Any, owner: Any = None) -> bool:
        """Record a visit to `value`, and return whether it is the first."""
        key = id(value), id(owner)
        is_first = key not in self._visited
        self._visited[key] = value, owner
        return is_first

    def _hash_value(self, value: Any, depth: int) -> str:
        """Compute one digest for `value` and all that it reaches."""
        return _hash_text(repr(list(self.iter_digests("", value, depth + 1))))

    def _hash_data(self, data: Any, depth: int) -> str:
        if isinstance(data, pd.DataFrame):
            return self._hash_value([data.index, data.columns, *(c.array for _, c in data.items())], depth)
        if isinstance(data, pd.Series):
            return self._hash_value([data.index, data.array], depth)
        try:
            array = np.asarray(data)
        except Exception:  # as for a tensor on a GPU
            return ""
        if array.dtype.names:  # the padding between fields is uninitialized
            return self._hash_value({name: array[name] for name in array.dtype.names}, depth)
        if array.dtype.kind in "OT":
            return self._hash_value([array.shape, array.ravel().tolist()], depth)
        digest = hashlib.sha256(f"{array.dtype.kind}{array.shape}".encode())
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        for chunk in np.nditer(array, flags, order="C", buffersize=_CHUNK_ELEMENTS):
            values = np.ascontiguousarray(chunk, np.float64 if array.dtype.kind == "f" else None)
            if array.dtype.kind == "f":
                values = (
                    values.view(np.uint64) + 2 ** (_IGNORED_MANTISSA_BITS - 1)
                ) >> _IGNORED_MANTISSA_BITS
            digest.update(values.view(np.uint8))
        return digest.hexdigest()[:_DIGEST_LENGTH]

    def _iter_container_digests(self, path: str, container: Any, depth: int) -> Iterator[tuple[str, str]]:
        if isinstance(container, set | frozenset):  # their order differs between processes
            items = [_ObjectWalker(self._data_cache)._hash_value(item, depth) for item in container]
            yield path, _hash_text(repr(sorted(items)))
            return
        if isinstance(container, dict):
            names = {key: _format_scalar(key) for key in container if isinstance(key, _SCALAR_TYPES)}
            keyed = {names.get(key) or self._hash_value(key, depth): item for key, item in container.items()}
            children = {
                f"[{key}]": keyed[key]
                for key in sorted(keyed)
                if not _IGNORED_ATTRIBUTES.fullmatch(key[1:-1])
            }
        elif all(isinstance(item, _SCALAR_TYPES) for item in container):
            yield path, _hash_text(repr(list(map(_format_scalar, container))))
            return
        else:
            children = {f"[{index}]": item for index, item in enumerate(container)}
        is_new = isinstance(container, tuple) or self._mark_visited(container)  # a list can contain itself
        digests = self._iter_children(path, children.items() if is_new else (), depth)
        if len(children) > _MAX_NAMED_ITEMS:
            yield path, _hash_text(repr([(name.removeprefix(path), digest) for name, digest in digests]))
        else:
            yield path, _hash_text(repr(list(children)))
            yield from digests

    def _iter_function_digests(self, path: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
        function, owner = getattr(value, "__func__", value), getattr(value, "__self__", None)
        is_user_code = isinstance(function, FunctionType) and not is_library_file(
            function.__code__.co_filename
        )
        yield path, _hash_text("function" if is_user_code else getattr(function, "__name__", ""))
        if not is_user_code:  # a library's method or decorator depends on what it holds
            children = {".__self__": owner, ".__wrapped__": getattr(function, "__wrapped__", None)}
            yield from self._iter_children(
                path, [item for item in children.items() if item[1] is not None], depth
            )
            return
        code, variables = function.__code__, _get_bound_variables(function, owner)
        # Bytecode is comparable only within one Python version.
        yield f"{path} > code ({_PYTHON_VERSION})", _ObjectWalker({})._hash_value(code, 0)
        if not self._mark_visited(function, owner):
            return
        captured = dict(
            _resolve_access(access, variables[access.name])
            for access in iter_accesses(code)
            if access.name in variables
        )
        for name, global_value in _iter_global_accesses(function):
            captured.setdefault(name, global_value)
        yield from self._iter_children(f"{path} > ", sorted(captured.items()), depth)

    def _iter_object_digests(self, path: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
        is_definition = isinstance(value, type | ModuleType)
        definition = value if is_definition else type(value)
        package = (value.__name__ if isinstance(value, ModuleType) else definition.__module__).partition(".")[
            0
        ]
        if package != "simkit":  # its components are identified by their repr
            yield path, _hash_text(definition.__name__)
        if not self._mark_visited(value):
            return
        children = _list_members(value, package)
        if children is not None:
            yield from self._iter_children(path, ((f".{name}", child) for name, child in children), depth)
            return
        with suppress(Exception):  # what cannot be pickled is identified by its type alone
            reduced = value.__reduce_ex__(4)
            state = (
                reduced
                if isinstance(reduced, str)
                else [*reduced[1:3], *(list(i or ()) for i in reduced[3:5])]
            )
            # Internal state is comparable only within one version of the library.
            version = getattr(sys.modules[package], "__version__", _PYTHON_VERSION)
            yield f"{path} > state ({package} {version})", self._hash_value(state, depth)


def _list_members(value: Any, package: str) -> list[tuple[str, Any]] | None:
    """List the named members that define `value`, or return None if only its pickled state does."""
    if isinstance(value, partial):
        return [(name, getattr(value, name)) for name in ("func", "args", "keywords")]
    if isinstance(value, property | cached_property):
        return [("getter", value.fget if isinstance(value, property) else value.func)]
    if isinstance(value, ModuleType):
        return []
    if isinstance(value, type):
        bases = [base for base in value.__mro__ if _is_user_defined(base)]
        return sorted(
            (name if base is value else f"{base.__name__}.{name}", member)
            for base in bases
            for name, member in vars(base).items()
            if isinstance(member, FunctionType) or not _IGNORED_ATTRIBUTES.fullmatch(name)
            if not inspect.ismemberdescriptor(member)
        )
    if callable(value) and hasattr(value, "__wrapped__"):  # numba.njit, functools.cache, staticmethod
        return [("__wrapped__", value.__wrapped__)]
    if package == "simkit":
        return _list_component_parameters(value) if isinstance(value, Component) else []
    if not _is_user_defined(type(value)) and not hasattr(type(value), "get_params"):
        return None
    state: Any = (
        object.__getstate__(value) if hasattr(value, "__slots__") else getattr(value, "__dict__", None)
    )
    attributes = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}
    return [("__class__", type(value)), *sorted(_iter_plain_attributes(value, attributes))]


def _iter_plain_attributes(value: Any, attributes: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, attribute in attributes.items():
        is_cached = isinstance(getattr(type(value), name, None), cached_property)
        if not is_cached and not _IGNORED_ATTRIBUTES.fullmatch(name):
            yield name, attribute


def _list_component_parameters(component: Any) -> list[tuple[str, Any]]:
    """List a built-in's parameters. All defaults count as equal, since a later release may change one."""
    if not dataclasses.is_dataclass(component):
        return [item for item in _iter_plain_attributes(component, vars(component)) if item[0][0] != "_"]
    values = (
        (field, getattr(component, field.name)) for field in dataclasses.fields(component) if field.repr
    )
    return [
        (field.name, "default" if isinstance(value, _SCALAR_TYPES) and value == field.default else value)
        for field, value in values
    ]


def _get_bound_variables(function: FunctionType, owner: Any) -> dict[str, Any]:
    """Return the local variables whose values are known before a call: closure, defaults and `self`."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount]
    variables = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
    variables |= function.__kwdefaults__ or {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            variables[name] = cell.cell_contents
    return variables | ({names[0]: owner} if owner is not None and names else {})


def _iter_global_accesses(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    local_names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    for access in iter_accesses(code):
        is_global = access.name in function.__globals__ and access.name not in local_names
        if is_global and not _IGNORED_ATTRIBUTES.fullmatch(access.name):
            yield _resolve_access(access, function.__globals__[access.name])
    # A user's module that is imported inside the function.
    for operation, name in list_instructions(code):
        if operation == "IMPORT_NAME" and (module := sys.modules.get(name)) and _is_user_defined(module):
            yield from ((f"{name}.{key}", vars(module)[key]) for key in code.co_names if key in vars(module))


def _resolve_access(access: Access, value: Any) -> tuple[str, Any]:
    """Follow the steps of `access` from `value` as far as possible without running any code.

    A function that reads `config["noise"]` thereby does not depend on `config["reps"]`.
    """
    path = access.name
    for kind, key in access.steps:
        if kind == "item":
            child = value.get(key, _MISSING) if isinstance(value, dict) else _MISSING
        else:
            child = _get_static_attribute(value, key)
        if child is _MISSING:
            break
        path, value = path + (f"[{key!r}]" if kind == "item" else f".{key}"), child
    return path, value


def _get_static_attribute(value: Any, name: str) -> Any:
    if isinstance(value, ModuleType):
        return vars(value).get(name, _MISSING) if _is_user_defined(value) else _MISSING
    if isinstance(value, type | FunctionType):
        member = vars(value).get(name, _MISSING)
        return _MISSING if isinstance(member, classmethod) else member
    member = inspect.getattr_static(type(value), name, _MISSING)
    if isinstance(member, property | cached_property):
        member = member.fget if isinstance(member, property) else member.func
    elif name in getattr(value, "__dict__", ()):
        return vars(value)[name]
    if isinstance(member, FunctionType):
        return _MISSING if is_library_file(member.__code__.co_filename) else MethodType(member, value)
    return _MISSING if hasattr(type(member), "__get__") else member
