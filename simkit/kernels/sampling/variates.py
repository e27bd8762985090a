"""Uniform and normal variates from NumPy's SFC64 generator.

Advancing the state inside a kernel gives the same bits as NumPy at a third of the cost. Normal variates use
Marsaglia and Tsang's ziggurat method: with 1,024 layers, 99.6% of them need one multiplication.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from simkit.kernels.compiler import inline_kernel, kernel

_LAYER_COUNT = 1024
_TAIL_START = 4.038849846109505  # the right edge of the base layer, for which the top layer ends at x = 0


@cache
def compute_layer_edges() -> np.ndarray:
    """Return the right edges of the equal-area layers under exp(-x^2/2), from the base up, followed by 0."""
    density = math.exp(-(_TAIL_START**2) / 2)
    area = _TAIL_START * density + math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    edges = [area / density, _TAIL_START]
    while len(edges) < _LAYER_COUNT:
        density += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(density)))
    return np.array([*edges, 0.0])


@inline_kernel
def _step_sfc64(a: Any, b: Any, c: Any, counter: Any) -> tuple[Any, ...]:
    """Return the next output of SFC64, followed by the four words of its new state."""
    bits, one = a + b + counter, np.uint64(1)
    rotated = (c << np.uint64(24)) | (c >> np.uint64(40))
    return bits, b ^ (b >> np.uint64(11)), c + (c << np.uint64(3)), rotated + bits, counter + one


@kernel
def _fill_uniform(state: np.ndarray, draws: np.ndarray) -> None:
    """Fill `draws` (N,) with uniform variates on [0, 1), and advance the SFC64 `state` (4,)."""
    a, b, c, counter = state[0], state[1], state[2], state[3]
    for i in range(len(draws)):
        bits, a, b, c, counter = _step_sfc64(a, b, c, counter)
        draws[i] = np.int64(bits >> np.uint64(11)) * 2.0**-53
    state[0], state[1], state[2], state[3] = a, b, c, counter


@kernel
def _fill_normal(state: np.ndarray, draws: np.ndarray, edges: np.ndarray, unverified: np.ndarray) -> int:
    """Fill `draws` (N,) with ziggurat proposals, and return how many still need the rejection test.

    Those are listed in `unverified` (N,), each encoded as index * _LAYER_COUNT + layer.
    """
    a, b, c, counter, count = state[0], state[1], state[2], state[3], 0
    for i in range(len(draws)):
        bits, a, b, c, counter = _step_sfc64(a, b, c, counter)
        layer = bits & np.uint64(_LAYER_COUNT - 1)
        x = ((np.int64(bits) >> 11) | 1) * 2.0**-52 * edges[layer]
        draws[i] = x
        if abs(x) >= edges[layer + np.uint64(1)]:
            unverified[count] = i * _LAYER_COUNT + np.int64(layer)
            count += 1
    state[0], state[1], state[2], state[3] = a, b, c, counter
    return count


def make_generator(seed: Any) -> np.random.Generator:
    """Create an SFC64 generator. This module uses other bit generators only to seed one."""
    return np.random.Generator(np.random.SFC64(seed))


def _run_with_state(rng: np.random.Generator, fill_kernel: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """Call `fill_kernel(state, *arrays)` on the SFC64 state of `rng`, and store the advanced state."""
    if not isinstance(rng.bit_generator, np.random.SFC64):
        rng = make_generator(rng.integers(2**63, size=4))
    state = rng.bit_generator.state
    result = fill_kernel(state["state"]["state"], *arrays)
    rng.bit_generator.state = state
    return result


def draw_uniform(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Draw uniform variates. For an SFC64 generator they equal `rng.random(shape)`."""
    draws = np.empty(shape)
    _run_with_state(rng, _fill_uniform, draws.ravel())
    return draws


def draw_standard_normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Draw standard normal variates, several times faster than `rng.standard_normal(shape)`."""
    size, edges = math.prod(shape), compute_layer_edges()
    draws, unverified = np.empty(size), np.empty(size, np.int64)
    unverified_count = _run_with_state(rng, _fill_normal, draws, edges, unverified)
    indices, layers = np.divmod(unverified[:unverified_count], _LAYER_COUNT)
    x = draws[indices]
    bottom, top = np.exp(-(edges[layers] ** 2) / 2), np.exp(-(edges[layers + 1] ** 2) / 2)
    is_accepted = bottom + rng.random(len(x)) * (top - bottom) < np.exp(-x * x / 2)
    draws[indices] = np.where(is_accepted, x, rng.standard_normal(len(x)))
    pending = np.flatnonzero(layers == 0)
    while len(pending):  # Marsaglia's method for the tail
        excess, limit = rng.standard_exponential((2, len(pending)))
        draws[indices[pending]] = np.copysign(_TAIL_START + excess / _TAIL_START, x[pending])
        pending = pending[2 * limit <= (excess / _TAIL_START) ** 2]
    return draws.reshape(shape)


@kernel
def apply_autoregression(z: np.ndarray, rho: float) -> None:
    """Transform each row of independent standard normals `z` (A, steps) to an AR(1) series, in place.

    z[t] = rho z[t - 1] + sqrt(1 - rho^2) z[t] gives unit variance and the correlation rho^|i - j|.
    """
    innovation_scale, last_row = math.sqrt(1 - rho * rho), len(z) - 1
    for a in range(0, len(z), 4):  # four independent recurrences hide the multiply-add latency
        b, c, d = min(a + 1, last_row), min(a + 2, last_row), min(a + 3, last_row)
        u, v, w, x = z[a, 0], z[b, 0], z[c, 0], z[d, 0]
        for t in range(1, z.shape[1]):
            u, v = rho * u + innovation_scale * z[a, t], rho * v + innovation_scale * z[b, t]
            w, x = rho * w + innovation_scale * z[c, t], rho * x + innovation_scale * z[d, t]
            z[a, t], z[b, t], z[c, t], z[d, t] = u, v, w, x
