"""Intrinsics that move and multiply register-sized blocks of tiles. linalg/batched.py defines a tile.

Emitting these unrolled blocks as LLVM IR compiles much faster than one Python variable for each entry. They
process REGISTER_LANES lanes at a time, so that no block spills from the registers.
"""

from collections.abc import Callable
from functools import cache
from itertools import batched
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import make_array

from simkit.kernels.simd.transpose import emit_transpose
from simkit.kernels.simd.vector import HAS_AVX512, LANES, REGISTER_LANES

_INT64 = ir.IntType(64)
_REGISTER = ir.VectorType(ir.DoubleType(), REGISTER_LANES)
_MAX_ACCUMULATORS = 16 if HAS_AVX512 else 10  # the other registers hold the operands

type _Offsets = list[tuple[int, int]]


def _emit_register_address(builder: Any, address: Any, offset: Any) -> Any:
    """Return a pointer to the REGISTER_LANES floats that start `offset` floats after `address`."""
    floats = builder.bitcast(address, ir.DoubleType().as_pointer())
    return builder.bitcast(builder.gep(floats, [offset]), _REGISTER.as_pointer())


def _emit_load(builder: Any, address: Any) -> Any:
    return builder.load(address, align=8, typ=_REGISTER)


def _disable_unrolling(builder: Any) -> None:
    """Mark the loop that `builder` has just closed. Unrolling a block only adds compilation time."""
    module = builder.module
    option = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop_id = ir.MDValue(module, [option], name=str(len(module.metadata)))
    loop_id.operands = loop_id, option
    blocks = builder.function.blocks
    header = next(
        block for block in blocks if block.terminator and builder.block in block.terminator.operands
    )
    for block in blocks[blocks.index(header) :]:
        if block.terminator and header in block.terminator.operands:
            block.terminator.set_metadata("llvm.loop", loop_id)


def _make_row_copy(to_tile: bool) -> Callable[..., None]:
    """Make an intrinsic `(table, rows, i, width, tile, offset, stride)` that copies one row for each lane.

    It copies between `table[rows[i, lane], j]` and each lane of `tile.flat[offset + j * stride]`, for j below
    `width` rounded up to REGISTER_LANES.
    """

    def copy_rows(
        _: Any, table: Any, rows: Any, i: Any, width: Any, tile: Any, offset: Any, stride: Any
    ) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            _, _, i, width, _, offset, stride = values
            table, rows, tile = (
                make_array(signature.args[k])(context, builder, values[k]) for k in (0, 1, 4)
            )
            table_rows = []
            for lane in map(_INT64, range(LANES)):
                row = builder.load(builder.gep(rows.data, [builder.add(builder.mul(i, _INT64(LANES)), lane)]))
                row_offset = builder.mul(row, builder.extract_value(table.shape, 1))
                table_rows.append(builder.gep(table.data, [row_offset]))
            with cgutils.for_range_slice(builder, _INT64(0), width, _INT64(REGISTER_LANES)) as (j, _):
                columns = [builder.add(j, _INT64(k)) for k in range(REGISTER_LANES)]
                entries = [
                    builder.gep(tile.data, [builder.add(offset, builder.mul(stride, k))]) for k in columns
                ]
                for lane in range(0, LANES, REGISTER_LANES):
                    lane_rows = table_rows[lane : lane + REGISTER_LANES]
                    in_table = [_emit_register_address(builder, row, j) for row in lane_rows]
                    in_tile = [_emit_register_address(builder, entry, _INT64(lane)) for entry in entries]
                    sources, targets = (in_table, in_tile) if to_tile else (in_tile, in_table)
                    registers = emit_transpose(builder, [_emit_load(builder, address) for address in sources])
                    for register, address in zip(registers, targets, strict=True):
                        builder.store(register, address, align=8)
            return context.get_dummy_value()

        return types.none(table, rows, types.intp, types.intp, tile, types.intp, types.intp), emit_code

    return intrinsic(copy_rows)


def _make_block_product(offsets: _Offsets, instruction: str) -> Callable[..., None]:
    """Make an intrinsic `(out, i, j, a, b, start, stop)` that updates one block, held in registers.

    For each (r, c) in `offsets`, `instruction` adds or subtracts the product of `a[i + r, start:stop]` and
    `b[j + c, start:stop]` at `out[i + r, j + c]`.
    """
    # One pass over start:stop updates `lane_count` lanes of one group of entries.
    lane_count = LANES if len(offsets) * LANES <= _MAX_ACCUMULATORS * REGISTER_LANES else REGISTER_LANES
    group_size = len(offsets) if len(offsets) <= _MAX_ACCUMULATORS else len(offsets) // 2

    def multiply_block(_: Any, out: Any, i: Any, j: Any, a: Any, b: Any, start: Any, stop: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            _, i, j, _, _, start, stop = values
            tile_type, update = signature.args[0], getattr(builder, instruction)
            out, a, b = (make_array(tile_type)(context, builder, values[k]) for k in (0, 3, 4))

            def emit_pass(group: tuple[tuple[int, int], ...], first_lane: Any) -> None:
                def emit_address(tile: Any, row: Any, column: Any, r: int, c: int, lane: int) -> Any:
                    index = [builder.add(row, _INT64(r)), builder.add(column, _INT64(c))]
                    entry = cgutils.get_item_pointer(context, builder, tile_type, tile, index)
                    return _emit_register_address(builder, entry, builder.add(first_lane, _INT64(lane)))

                terms = [(r, c, lane) for r, c in group for lane in range(0, lane_count, REGISTER_LANES)]
                targets = [emit_address(out, i, j, *term) for term in terms]
                sums = [cgutils.alloca_once_value(builder, _emit_load(builder, target)) for target in targets]
                with cgutils.for_range(builder, stop, start=start) as loop:

                    @cache
                    def emit_operand(is_left: bool, r: int, lane: int) -> Any:
                        tile, row = (a, i) if is_left else (b, j)
                        return _emit_load(builder, emit_address(tile, row, loop.index, r, 0, lane))

                    for (r, c, lane), total in zip(terms, sums, strict=True):
                        operands = emit_operand(True, r, lane), emit_operand(False, c, lane)
                        product = builder.fmul(*operands, flags=["contract"])
                        builder.store(update(_emit_load(builder, total), product, flags=["contract"]), total)
                _disable_unrolling(builder)
                for total, target in zip(sums, targets, strict=True):
                    builder.store(_emit_load(builder, total), target, align=8)

            with cgutils.for_range_slice(builder, _INT64(0), _INT64(LANES), _INT64(lane_count)) as (lane, _):
                for group in batched(offsets, group_size, strict=True):
                    emit_pass(group, lane)
            _disable_unrolling(builder)
            return context.get_dummy_value()

        return types.none(out, types.intp, types.intp, out, out, types.intp, types.intp), emit_code

    return intrinsic(multiply_block)


_SQUARE = [(row, column) for column in range(4) for row in range(4)]

read_rows, write_rows = _make_row_copy(to_tile=True), _make_row_copy(to_tile=False)
add_product_4x4 = _make_block_product(_SQUARE, "fadd")
add_product_lower_4x4 = _make_block_product([(r, c) for r in range(4) for c in range(r + 1)], "fadd")
subtract_product_4x4 = _make_block_product(_SQUARE, "fsub")
subtract_product_4x1 = _make_block_product(_SQUARE[:4], "fsub")
