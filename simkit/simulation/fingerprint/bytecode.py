"""Describe what a function's code does and which variables it reads, independently of its layout."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, pairwise
from types import CodeType
from typing import Any, NamedTuple

# The compiler emits these depending on line breaks and on the surrounding module.
_LAYOUT_OPERATIONS = {"NOP", "NOT_TAKEN", "EXTENDED_ARG", "PUSH_NULL"}
_INERT_METHODS = {"debug", "info", "warning", "error", "exception", "critical", "write", "sleep"}
_STATEMENT_ENDS = ("STORE_", "POP_", "RETURN_", "RAISE_", "JUMP_", "RESUME")


class Instruction(NamedTuple):
    operation: str
    argument: Any


class Access(NamedTuple):
    """A read such as `config.limits["noise"]`: a variable, then steps of ("attribute" or "item", key)."""

    name: str
    steps: tuple[tuple[str, Any], ...]


@lru_cache(1024)
def list_instructions(code: CodeType) -> list[Instruction]:
    """List the instructions of `code`. Comments, docstrings and line breaks do not affect them."""
    original = list(dis.get_instructions(code))
    expanded = [_expand_instruction(instruction) for instruction in original]
    start_indices = accumulate(map(len, expanded), initial=0)
    index_by_offset = {item.offset: index for item, index in zip(original, start_indices, strict=False)}
    instructions: list[Instruction] = []
    for item, replacements in zip(original, expanded, strict=True):
        if item.opcode in dis.hasjump:
            instructions.append(Instruction(item.opname, index_by_offset[item.argval]))
        elif item.opname == "STORE_NAME" and item.argval in ("__firstlineno__", "__doc__"):  # in a class body
            instructions.pop()
        else:
            instructions += replacements
    return instructions


def _expand_instruction(instruction: dis.Instruction) -> list[Instruction]:
    """Undo the merging of two instructions on one line, as in LOAD_FAST_LOAD_FAST."""
    operation = instruction.opname.replace("_BORROW", "")
    if operation in _LAYOUT_OPERATIONS:
        return []
    if operation.count("_FAST") == 2:
        first, separator, second = operation.partition("_FAST_")
        return list(map(Instruction, [first + separator[:-1], second], instruction.argval, strict=True))
    return [Instruction(operation, instruction.argval)]


def iter_accesses(code: CodeType, is_nested: bool = False) -> Iterator[Access]:
    """Yield the reads of variables, in `code` and its nested functions, that can affect a result."""
    all_instructions, cell_names = list_instructions(code), {*code.co_cellvars, *code.co_freevars}
    inert_indices = _find_inert_indices(all_instructions)
    instructions = [
        item
        for index, item in enumerate(all_instructions)
        if index not in inert_indices and item.operation != "COPY"  # as in `a.b += 1`
    ]
    for index, (operation, argument) in enumerate(instructions):
        if isinstance(argument, CodeType):
            yield from iter_accesses(argument, is_nested=True)
        # LOAD_FAST of a cell only builds a closure, whose own reads are yielded above.
        is_local_read = operation == "LOAD_FAST" and not is_nested and argument not in cell_names
        is_read = is_local_read or operation in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")
        if is_read and (steps := _read_steps(instructions, index + 1)) is not None:
            yield Access(argument, steps)


def _find_inert_indices(instructions: list[Instruction]) -> set[int]:
    """Find the statements that only log, wait or interrupt, and the conditions that guard only those."""
    ends = [index for index, item in enumerate(instructions) if item.operation.startswith(_STATEMENT_ENDS)]
    inert_indices: set[int] = set()
    for previous_end, end in reversed(list(pairwise(ends))):
        statement, (operation, target) = instructions[previous_end + 1 : end + 1], instructions[end]
        if operation.startswith("POP_JUMP_"):
            is_inert = inert_indices.issuperset(range(end + 1, target))
        elif operation == "POP_TOP":  # a call whose result is discarded
            is_inert = statement[0] == ("LOAD_GLOBAL", "print") or any(
                ("LOAD_ATTR", name) in statement for name in _INERT_METHODS
            )
        else:
            is_inert = operation == "RAISE_VARARGS" and statement[0] == ("LOAD_GLOBAL", "KeyboardInterrupt")
        if is_inert:
            inert_indices.update(range(previous_end + 1, end + 1))
    return inert_indices


def _read_steps(instructions: list[Instruction], index: int) -> tuple[tuple[str, Any], ...] | None:
    """Return the attributes and constant subscripts from `index` on, or None if they are assigned to."""
    steps: list[tuple[str, Any]] = []
    while index + 1 < len(instructions):
        (operation, argument), following = instructions[index : index + 2]
        is_constant = operation in ("LOAD_CONST", "LOAD_SMALL_INT") and isinstance(argument, str | int)
        if operation == "STORE_ATTR" or (is_constant and following.operation == "STORE_SUBSCR"):
            return None
        if operation == "LOAD_ATTR":
            steps.append(("attribute", argument))
            index += 1
        elif is_constant and following == _SUBSCRIPT:
            steps.append(("item", argument))
            index += 2
        else:
            break
    return tuple(steps)


_SUBSCRIPT = list_instructions(compile("a[b]", "", "eval"))[-2]
