"""Seed the global generators of NumPy and `random`, which users' code may draw from, and restore them."""

# ruff: noqa: NPY002
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def seed_global_generators(key: int) -> None:
    """Seed both generators. Call it inside `restore_global_generators`."""
    np.random.seed(key % 2**32)
    random.seed(key)


@contextmanager
def restore_global_generators() -> Iterator[None]:
    """Restore the state of both generators on exit, so that the caller's own streams do not change."""
    numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
