"""simkit: measure how wrong an estimate of out-of-sample error is."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import lazy_loader

__version__ = "0.2.0.dev0"

# `__init__.pyi` lists the public names. They load on first use, so that the command line starts without numba
# or xarray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the package `simkit.report` must not shadow the function `simkit.report`.
        if not (name == "report" and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle handles only plain modules, and a function that refers to `sk` must reach workers.
        return import_module, (self.__name__,)


sys.modules[__name__].__class__ = _Package
