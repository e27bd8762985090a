"""Load a vector whose lanes come from unrelated addresses."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import make_array

from simkit.kernels.simd.vector import LANES, LLVM_VECTOR, vector_type

_INT64 = ir.IntType(64)


@intrinsic
def gather_lanes(
    typing_context: Any, array: Any, offsets: Any, j: Any, rows: Any, i: Any, stride: Any
) -> Any:
    """Load `array.flat[offsets[j] + stride * rows[:, i]]`.

    `offsets` is int64 (any, LANES), and `rows` is non-negative int32 (LANES, any). A loop would compile to
    the hardware gather instruction, which is slower than these LANES scalar loads.
    """

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, _, j, _, i, stride = values
        array, offsets, rows = (make_array(signature.args[k])(context, builder, values[k]) for k in (0, 1, 3))

        def load_entry(matrix: Any, row: Any, column: Any) -> Any:
            index = builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), column)
            return builder.load(builder.gep(matrix.data, [index]))

        result = LLVM_VECTOR(None)
        for lane in map(_INT64, range(LANES)):
            row = builder.zext(load_entry(rows, lane, i), _INT64)
            index = builder.add(load_entry(offsets, j, lane), builder.mul(row, stride))
            result = builder.insert_element(result, builder.load(builder.gep(array.data, [index])), lane)
        return result

    return vector_type(array, offsets, types.intp, rows, types.intp, types.intp), emit_code
