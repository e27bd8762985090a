"""Counter-based random streams, each identified by a 64-bit key.

Keys come from NumPy's generators, and SplitMix64 (Steele, Lea and Flood 2014) expands each into a stream.
A stream needs no seeding, so each dataset has its own and its splits do not depend on its batch.
"""

import hashlib
from typing import Any

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # the increment of the SplitMix64 state


@inline_kernel
def mix_bits(z: Any) -> Any:
    """Apply the SplitMix64 output function to a uint64. `mix_bits.py_func` accepts arrays."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def hash_text(text: str) -> int:
    """Return a 64-bit hash of `text` that, unlike `hash`, is equal in every process."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def derive_keys(keys: np.ndarray, purpose: str, repeats: range = range(1)) -> np.ndarray:
    """Derive independent keys (B, len(repeats)) from `keys` (B,). Each `purpose` has its own streams."""
    offsets = np.arange(repeats.start, repeats.stop, dtype=np.uint64) * _GOLDEN_GAMMA
    return mix_bits.py_func(mix_bits.py_func(keys ^ np.uint64(hash_text(purpose)))[:, None] + offsets)


@inline_kernel
def draw_integer(key: np.uint64, draw_index: int, bound: int) -> int:
    """Return element `draw_index` of the stream of `key`, uniform on range(bound)."""
    bits = mix_bits(key + np.uint64(draw_index + 1) * _GOLDEN_GAMMA) >> np.uint64(11)
    return int(np.int64(bits) * 2.0**-53 * bound)


@kernel
def _fill_permutations(keys: np.ndarray, permutations: np.ndarray) -> None:
    """Fill each row of `permutations` (R, n) by the inside-out Fisher-Yates shuffle, from `keys` (R,)."""
    for r in range(len(keys)):
        for i in range(permutations.shape[1]):
            j = draw_integer(keys[r], i, i + 1)
            permutations[r, i] = permutations[r, j]
            permutations[r, j] = i


def draw_permutations(keys: np.ndarray, n: int) -> np.ndarray:
    """Draw a permutation of range(n) for each key: int32, (*keys.shape, n)."""
    permutations = np.empty((keys.size, n), np.int32)
    _fill_permutations(keys.ravel(), permutations)
    return permutations.reshape(*keys.shape, n)
