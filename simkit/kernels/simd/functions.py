"""Vector functions beyond arithmetic: exponentials, horizontal sums, and loops over padded arrays."""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from simkit.kernels.compiler import inline_kernel
from simkit.kernels.simd.vector import (
    LANES,
    broadcast,
    load_vector,
    make_elementwise,
    maximum,
    minimum,
    store_vector,
    sum_lanes,
    vector_type,
)

_LLVM_INT64_VECTOR = ir.VectorType(ir.IntType(64), LANES)
_EXP_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer, and leaves that integer plus the exponent bias in the lowest bits.
_ROUNDING_OFFSET = 1.5 * 2.0**52 + 1023


def _emit_power_of_two(builder: Any, a: Any) -> Any:
    """Emit 2^k for `a` = k + _ROUNDING_OFFSET, by shifting its low bits into the exponent field."""
    return builder.bitcast(
        builder.shl(builder.bitcast(a, _LLVM_INT64_VECTOR), _LLVM_INT64_VECTOR([52] * LANES)), a.type
    )


def _emit_adjacent_sums(builder: Any, a: Any, b: Any) -> Any:
    selectors = (ir.VectorType(ir.IntType(32), LANES)(list(range(first, 2 * LANES, 2))) for first in (0, 1))
    return builder.fadd(*(builder.shuffle_vector(a, b, selector) for selector in selectors))


_compute_power_of_two = make_elementwise(vector_type, _emit_power_of_two, 1)
_add_adjacent_lanes = make_elementwise(vector_type, _emit_adjacent_sums, 2)


@inline_kernel
def compute_exp_neg_abs(x: Any) -> Any:
    """Compute exp(-|x|) to 14 digits, as 2^k exp(r) with |r| <= log(2) / 2 and a Taylor series.

    |x| is clipped at 200, which avoids subnormal results.
    """
    x = maximum(-abs(x), -200.0)
    rounded = x * (1 / math.log(2)) + _ROUNDING_OFFSET
    k = rounded - _ROUNDING_OFFSET
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    # Two Horner chains in r^2 halve the latency.
    square, odd, even = r * r, broadcast(_EXP_COEFFICIENTS[0]), broadcast(_EXP_COEFFICIENTS[1])
    for power in range(2, len(_EXP_COEFFICIENTS), 2):
        odd, even = odd * square + _EXP_COEFFICIENTS[power], even * square + _EXP_COEFFICIENTS[power + 1]
    return (odd * r + even) * _compute_power_of_two(rounded)


@inline_kernel
def compute_class_probabilities(log_odds: Any) -> tuple[Any, Any]:
    """Compute P(y = 0) and P(y = 1), each to 14 significant digits. `log_odds` is clipped to [-200, 200].

    The odds are 2^k P(r) / P(-r), the Pade approximant of degree 5, which shares the sigmoid's division.
    """
    x = minimum(maximum(log_odds, -200.0), 200.0)
    rounded = x * (1 / math.log(2)) + _ROUNDING_OFFSET
    r = x - (rounded - _ROUNDING_OFFSET) * math.log(2)
    square = r * r
    even, odd = (30.0 * square + 3360.0) * square + 30240.0, ((square + 420.0) * square + 15120.0) * r
    negative_weight, positive_weight = even - odd, (even + odd) * _compute_power_of_two(rounded)
    scale = 1.0 / (negative_weight + positive_weight)
    return negative_weight * scale, positive_weight * scale


@inline_kernel
def sum_vectors(first: tuple, second: tuple) -> Any:
    """Sum each vector in two tuples of four. Lane i of the result is the sum of vector i."""
    return _add_adjacent_lanes(
        _add_adjacent_lanes(_add_adjacent_lanes(first[0], first[1]), _add_adjacent_lanes(first[2], first[3])),
        _add_adjacent_lanes(
            _add_adjacent_lanes(second[0], second[1]), _add_adjacent_lanes(second[2], second[3])
        ),
    )


@inline_kernel
def compute_padded_dot(a: np.ndarray, b: np.ndarray) -> float:
    """Compute the dot product of two 1-D arrays that are zero-padded to a multiple of LANES."""
    result = broadcast(0.0)
    for j in range(0, len(a), LANES):
        result += load_vector(a, (j,)) * load_vector(b, (j,))
    return sum_lanes(result)


@inline_kernel
def add_multiple(target: np.ndarray, multiple: float, source: np.ndarray) -> None:
    """Add `multiple * source` to `target`. Both are 1-D and padded to a multiple of LANES."""
    for j in range(0, len(target), LANES):
        store_vector(target, (j,), load_vector(target, (j,)) + multiple * load_vector(source, (j,)))
