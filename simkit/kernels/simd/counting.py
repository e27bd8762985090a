"""Integer counting operations, from which kernels build sorts that have no data-dependent branch."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import make_array

KEY_LANES = 16
_KEY_VECTOR = ir.VectorType(ir.IntType(32), KEY_LANES)


@intrinsic
def count_set_bits(typing_context: Any, word: Any) -> Any:
    """Return the population count of a uint64."""
    return types.uint64(types.uint64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def count_smaller_keys(typing_context: Any, keys: Any, key_count: Any, start: Any, out: Any) -> Any:
    """Set `out[i]` to the number of `keys[:key_count]` below `keys[i]`, for KEY_LANES indices from `start`.

    `keys` and `out` are contiguous uint32 arrays, the keys are below 2**31, and there is no bounds check.
    """

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        keys, out = (make_array(signature.args[k])(context, builder, values[k]).data for k in (0, 3))
        key_count, start = values[1:3]

        def get_block_address(data: Any) -> Any:
            return builder.bitcast(builder.gep(data, [start]), _KEY_VECTOR.as_pointer())

        block = builder.load(get_block_address(keys), align=4, typ=_KEY_VECTOR)
        counts = cgutils.alloca_once_value(builder, _KEY_VECTOR(None))
        with cgutils.for_range(builder, key_count) as loop:
            key = builder.load(builder.gep(keys, [loop.index]))
            first_lane = builder.insert_element(_KEY_VECTOR(None), key, ir.IntType(32)(0))
            all_lanes = builder.shuffle_vector(first_lane, first_lane, _KEY_VECTOR(None))
            increments = builder.zext(builder.icmp_signed("<", all_lanes, block), _KEY_VECTOR)
            builder.store(builder.add(builder.load(counts), increments), counts)
        builder.store(builder.load(counts), get_block_address(out), align=4)
        return context.get_dummy_value()

    return types.none(keys, types.intp, types.intp, out), emit_code
