"""Transpose a block of LANES x LANES floats in registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from simkit.kernels.compiler import inline_kernel
from simkit.kernels.simd.vector import LANES, load_vector


def emit_transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    """Emit shuffles that swap each bit of the vector index with the same bit of the lane index."""
    size = len(vectors)
    index_vector = ir.VectorType(ir.IntType(32), size)
    for bit in (1 << k for k in range(size.bit_length() - 1)):
        low = index_vector([size + i - bit if i & bit else i for i in range(size)])
        high = index_vector([size + i if i & bit else i + bit for i in range(size)])
        vectors = [
            builder.shuffle_vector(vectors[i & ~bit], vectors[i | bit], high if i & bit else low)
            for i in range(size)
        ]
    return vectors


@intrinsic
def _transpose_vectors(typing_context: Any, block: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = [builder.extract_value(values[0], i) for i in range(LANES)]
        return context.make_tuple(builder, block, emit_transpose(builder, rows))

    return block(block), emit_code


@inline_kernel
def load_transposed_block(A: np.ndarray, i: int, j: int) -> tuple[Any, ...]:
    """Load the columns of `A[i : i + LANES, j : j + LANES]` as a tuple of vectors."""
    a, b, c, d = (
        load_vector(A, (i, j)),
        load_vector(A, (i + 1, j)),
        load_vector(A, (i + 2, j)),
        load_vector(A, (i + 3, j)),
    )
    e, f, g, h = (
        load_vector(A, (i + 4, j)),
        load_vector(A, (i + 5, j)),
        load_vector(A, (i + 6, j)),
        load_vector(A, (i + 7, j)),
    )
    return _transpose_vectors((a, b, c, d, e, f, g, h))
