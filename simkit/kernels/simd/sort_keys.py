"""Vector operations for sorting networks: keys that carry an index, and their minimum and maximum."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from simkit.kernels.simd.vector import LANES, make_elementwise, make_llvm_call, vector_type

INDEX_MASK = 2**26 - 1  # the mantissa bits of a sort key that hold its index
_INTEGER_VECTOR = ir.VectorType(ir.IntType(64), LANES)


def _emit_sort_key(builder: Any, value: Any, index: Any) -> Any:
    high_bits = builder.and_(builder.bitcast(value, _INTEGER_VECTOR), _INTEGER_VECTOR([~INDEX_MASK] * LANES))
    return builder.bitcast(builder.or_(high_bits, builder.fptosi(index, _INTEGER_VECTOR)), value.type)


def _make_extremum_emitter(name: str) -> Callable[..., Any]:
    def emit_extremum(builder: Any, a: Any, b: Any) -> Any:
        call = make_llvm_call(name)(builder, a, b)
        call.fastmath.add("nnan")
        return call

    return emit_extremum


# `make_sort_key(value, index)` replaces the low bits of a nonnegative value, so that min and max sort both.
make_sort_key = make_elementwise(vector_type, _emit_sort_key, 2)
# For operands that are never NaN. LLVM compiles a stored `vector.minimum` to a masked store, which stalls
# the next load.
fast_minimum = make_elementwise(vector_type, _make_extremum_emitter("minnum"), 2)
fast_maximum = make_elementwise(vector_type, _make_extremum_emitter("maxnum"), 2)
