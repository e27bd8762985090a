"""Replace library functions, including the references that other modules already hold."""

import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

type Function = Callable[..., Any]

# The import system and the interpreter need the original functions.
_EXCLUDED_MODULES = ("posix", "nt", "_io", "_frozen_importlib", "importlib._bootstrap", "simkit.leakage")


def wrap_function(function: Function, handler: Function) -> Function:
    """Return a function like `function` that calls `handler(function, *args, **kwargs)`."""
    if isinstance(function, type):  # a compiled class, which reads its arguments in `__new__`
        base: Any = function

        def create_instance(subclass: type, *args: Any, **kwargs: Any) -> Any:
            return handler(partial(base.__new__, subclass), *args, **kwargs)

        return type(base.__name__, (base,), {"__new__": create_instance})

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return handler(function, *args, **kwargs)

    return wrapper


class Patcher:
    """Apply patches to modules that are imported now or later."""

    def __init__(self) -> None:
        self._pending: dict[str, list[tuple[str, Function]]] = defaultdict(list)
        self._replacements: dict[int, Function] = {}

    def add_patch(self, target: str, handler: Function) -> None:
        """Route calls of `target`, which is "module:function" or "module:Class.method", through `handler`."""
        module_name, attribute = target.split(":")
        self._pending[module_name].append((attribute, handler))

    def patch_module(self, module: ModuleType) -> None:
        for attribute, handler in self._pending.pop(module.__name__, ()):
            class_name, _, name = attribute.rpartition(".")
            owner = getattr(module, class_name, None) if class_name else module
            if function := getattr(owner, name, None):
                wrapper = self._replacements.setdefault(id(function), wrap_function(function, handler))
                setattr(owner, name, wrapper)

    def patch_loaded_modules(self) -> None:
        modules = {name: module for name, module in sys.modules.items() if isinstance(module, ModuleType)}
        for name in modules.keys() & self._pending.keys():
            self.patch_module(modules[name])
        for name, module in modules.items():
            if not name.startswith(_EXCLUDED_MODULES) or name in ("posixpath", "ntpath"):
                namespace = vars(module)
                for key in [key for key, value in namespace.items() if id(value) in self._replacements]:
                    namespace[key] = self._replacements[id(namespace[key])]
