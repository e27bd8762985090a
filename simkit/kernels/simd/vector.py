"""A numba type for one SIMD vector of LANES float64 values, and its operations.

A kernel that uses it reads like scalar code and solves LANES problems at once: replicates, splits or
penalties. Each lane executes the same operations in the same order, so its result is bitwise independent of
the other lanes. `+ - * /`, `abs` and comparisons accept vectors and scalars. A comparison returns a mask,
which `& | ~`, `where` and `any_lane` accept. A panel is LANES consecutive columns of an array.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.errors import TypingError
from numba.extending import intrinsic, models, overload, register_model
from numba.np.arrayobj import make_array, populate_array

LANES = 8
# AVX-512 has 32 registers of one vector each. AVX2 has 16 of half a vector, so a loop can keep only a quarter
# as many vectors in registers. The kernel cache is keyed by the same features.
HAS_AVX512 = "+avx512f" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES)
REGISTER_LANES = LANES if HAS_AVX512 else LANES // 2
LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LLVM_MASK = ir.VectorType(ir.IntType(1), LANES)
_INT32 = ir.IntType(32)
_PREFETCH_DISTANCE = 32  # in vectors


class _VectorType(types.Type):
    pass


class _MaskType(types.Type):
    pass


vector_type, mask_type = _VectorType("simkit_vector"), _MaskType("simkit_mask")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, LLVM_VECTOR)
)
register_model(_MaskType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_MASK))


def _emit_splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


def _emit_as_vector(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    if numba_type in (vector_type, mask_type):
        return value
    return _emit_splat(builder, context.cast(builder, value, numba_type, types.float64))


def make_elementwise(result: Any, emit: Callable[..., Any], arity: int) -> Any:
    """Make an intrinsic of type `result` from `emit(builder, *vectors)`. It broadcasts scalar arguments."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_emit_as_vector(context, builder, *pair) for pair in pairs))

    def resolve_unary(context: Any, a: Any) -> Any:
        return result(a), emit_code

    def resolve_binary(context: Any, a: Any, b: Any) -> Any:
        return result(a, b), emit_code

    def resolve_ternary(context: Any, a: Any, b: Any, c: Any) -> Any:
        return result(a, b, c), emit_code

    return intrinsic((resolve_unary, resolve_binary, resolve_ternary)[arity - 1])


def make_llvm_call(name: str) -> Callable[..., Any]:
    """Make an `emit` function that calls the LLVM vector intrinsic `name`, such as sqrt or floor."""
    return lambda builder, *vectors: _emit_intrinsic_call(
        builder, f"{name}.v{LANES}f64", LLVM_VECTOR, list(vectors)
    )


def _overload_operators(
    operators: list[Any], operand_type: Any, result: Any, emit: Callable[..., Any], arity: int
) -> None:
    operation = make_elementwise(result, emit, arity)

    # numba requires the same signature as the lambda's, so these cannot have annotations.
    def resolve_unary(a):  # type: ignore[no-untyped-def]
        return (lambda a: operation(a)) if a == operand_type else None

    def resolve_binary(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: operation(a, b)) if operand_type in (a, b) else None

    for python_operator in operators:
        overload(python_operator)(resolve_unary if arity == 1 else resolve_binary)


def _make_arithmetic_emitter(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _make_comparison_emitter(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(comparison, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operators = [getattr(operator, _name), getattr(operator, f"i{_name}")]
    _overload_operators(_operators, vector_type, vector_type, _make_arithmetic_emitter(_instruction), 2)
for _name, _comparison in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _overload_operators(
        [getattr(operator, _name)], vector_type, mask_type, _make_comparison_emitter(_comparison), 2
    )
_overload_operators([operator.neg], vector_type, vector_type, lambda builder, a: builder.fneg(a), 1)
_overload_operators([abs], vector_type, vector_type, make_llvm_call("fabs"), 1)
_overload_operators(
    [operator.and_, operator.iand], mask_type, mask_type, lambda builder, a, b: builder.and_(a, b), 2
)
_overload_operators(
    [operator.or_, operator.ior], mask_type, mask_type, lambda builder, a, b: builder.or_(a, b), 2
)
_overload_operators([operator.invert], mask_type, mask_type, lambda builder, a: builder.not_(a), 1)


def _make_selection_emitter(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _emit_any(builder: Any, mask: Any) -> Any:
    return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(LANES)(0))


def _emit_horizontal_sum(builder: Any, vector: Any) -> Any:
    for shift in (LANES >> k for k in range(1, LANES.bit_length())):
        permutation = ir.VectorType(_INT32, LANES)([i ^ shift for i in range(LANES)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, permutation))
    return builder.extract_element(vector, _INT32(0))


broadcast = make_elementwise(vector_type, lambda builder, a: a, 1)
sqrt = make_elementwise(vector_type, make_llvm_call("sqrt"), 1)
minimum = make_elementwise(vector_type, _make_selection_emitter("<"), 2)
maximum = make_elementwise(vector_type, _make_selection_emitter(">"), 2)
where = make_elementwise(vector_type, lambda builder, mask, a, b: builder.select(mask, a, b), 3)
any_lane = make_elementwise(types.boolean, _emit_any, 1)
sum_lanes = make_elementwise(types.float64, _emit_horizontal_sum, 1)


@intrinsic
def extract_lane(typing_context: Any, vector: Any, index: Any) -> Any:
    """Return lane `index` of `vector` as a float."""
    return types.float64(vector, types.intp), lambda _, builder, __, values: builder.extract_element(*values)


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    numba_type, index_type = signature.args[:2]
    if (numba_type.dtype, numba_type.layout, numba_type.ndim) != (types.float64, "C", len(index_type)):
        raise TypingError("A vector access needs a C-contiguous float64 array and one index for each axis.")
    pairs = zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    index = [context.cast(builder, value, value_type, types.intp) for value, value_type in pairs]
    array = make_array(numba_type)(context, builder, values[0])
    item = cgutils.get_item_pointer(context, builder, numba_type, array, index)
    return builder.bitcast(item, LLVM_VECTOR.as_pointer())


@intrinsic
def load_vector(typing_context: Any, array: Any, index: Any) -> Any:
    """Load the LANES floats that start at `array[index]`, without a bounds check. `index` is a tuple."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, values), align=8, typ=LLVM_VECTOR)

    return vector_type(array, index), emit_code


@intrinsic
def store_vector(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` in the LANES floats that start at `array[index]`, without a bounds check."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _emit_address(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return types.none(array, index, vector_type), emit_code


def _emit_prefix_mask(builder: Any, count: Any) -> Any:
    counts = ir.VectorType(count.type, LANES)
    return builder.icmp_signed("<", counts(list(range(LANES))), _emit_splat(builder, count))


def _emit_intrinsic_call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), arguments)


def _emit_prefetch(builder: Any, address: Any) -> None:
    """Prefetch past `address`, because masked accesses do not trigger hardware prefetching. Never faults."""
    prefetch_address = builder.bitcast(builder.gep(address, [_INT32(_PREFETCH_DISTANCE)]), cgutils.voidptr_t)
    _emit_intrinsic_call(
        builder, "prefetch.p0", ir.VoidType(), [prefetch_address, _INT32(0), _INT32(3), _INT32(1)]
    )


@intrinsic
def load_masked(typing_context: Any, array: Any, index: Any, count: Any) -> Any:
    """Load at most `count` floats that start at `array[index]`. The remaining lanes are 0."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask = (
            _emit_address(context, builder, signature, values),
            _emit_prefix_mask(builder, values[2]),
        )
        _emit_prefetch(builder, address)
        return _emit_intrinsic_call(
            builder, f"masked.load.v{LANES}f64.p0", LLVM_VECTOR, [address, _INT32(8), mask, LLVM_VECTOR(None)]
        )

    return vector_type(array, index, types.intp), emit_code


def _emit_prefix_store(builder: Any, address: Any, count: Any, vector: Any) -> None:
    """Store `count` lanes with branches and plain stores. AVX2's masked store is microcoded on AMD."""
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (full, partial):
        with full:
            builder.store(vector, address, align=8)
        with partial, builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            for size in (LANES >> k for k in range(1, LANES.bit_length())):
                indices = ir.VectorType(_INT32, size)
                low, high = (
                    builder.shuffle_vector(vector, vector, indices(list(range(start, start + size))))
                    for start in (0, size)
                )
                has_part = builder.icmp_signed("!=", builder.and_(count, count.type(size)), count.type(0))
                with builder.if_then(has_part):
                    offset = builder.and_(count, count.type(-2 * size))
                    target = builder.gep(builder.bitcast(address, ir.DoubleType().as_pointer()), [offset])
                    builder.store(low, builder.bitcast(target, low.type.as_pointer()), align=8)
                vector = builder.select(has_part, high, low)


@intrinsic
def store_masked(typing_context: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Store the first `count` lanes of `vector`, starting at `array[index]`."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, (count, vector) = _emit_address(context, builder, signature, values), values[2:]
        if HAS_AVX512:
            _emit_prefetch(builder, address)
            arguments = [vector, address, _INT32(8), _emit_prefix_mask(builder, count)]
            _emit_intrinsic_call(builder, f"masked.store.v{LANES}f64.p0", ir.VoidType(), arguments)
        else:
            _emit_prefix_store(builder, address, count, vector)
        return context.get_dummy_value()

    return types.none(array, index, types.intp, vector_type), emit_code


@intrinsic
def view_vectors(typing_context: Any, array: Any) -> Any:
    """View a C-contiguous float64 array (..., LANES) as an array of vectors (...)."""
    if (array.dtype, array.layout) != (types.float64, "C"):
        return None
    result = types.Array(vector_type, array.ndim - 1, "C", aligned=False)

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, vectors = make_array(array)(context, builder, values[0]), make_array(result)(context, builder)
        populate_array(
            vectors,
            data=builder.bitcast(floats.data, vectors.data.type),
            shape=cgutils.unpack_tuple(builder, floats.shape)[:-1],
            strides=cgutils.unpack_tuple(builder, floats.strides)[:-1],
            itemsize=8 * LANES,
            meminfo=floats.meminfo,
        )
        return vectors._getvalue()

    return result(array), emit_code


def allocate_aligned(*shape: int, allocate: Callable[[int], np.ndarray] = np.zeros) -> np.ndarray:
    """Allocate a float64 array that starts on a cache line, zeroed unless `allocate` is `np.empty`."""
    size = math.prod(shape)
    buffer = allocate(size + LANES)
    start = -buffer.ctypes.data // 8 % LANES
    return buffer[start : start + size].reshape(shape)


def allocate_vectors(*shape: int) -> np.ndarray:
    """Allocate a zeroed array (*shape, LANES), for a kernel to pass to `view_vectors`."""
    return allocate_aligned(*shape, LANES)
