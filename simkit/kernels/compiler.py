"""The decorators that compile kernels."""

from collections.abc import Callable
from typing import Any

import numba

from simkit.kernels.cache import install_cache

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Full fastmath would assume that there are no NaNs, and reassociation would undo compensated sums.
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
    # Reference counting takes an atomic instruction for each slice, which can cost more than a small fit.
    "_nrt": False,
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and cache its machine code on disk.

    Callers pass C-contiguous, writable arrays of fixed dtypes, so that each kernel compiles once.
    Compiled code cannot allocate, so callers also pass the outputs and the workspace.
    """
    dispatcher = numba.njit(**_OPTIONS)(function)
    install_cache(dispatcher)
    return dispatcher


def inline_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It is inlined, and needs no Python wrapper."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function)
