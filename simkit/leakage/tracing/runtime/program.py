"""Execute an instrumented script, notebook or function."""

import ast
import json
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from simkit.leakage.tracing.records import FunctionCall, Script
from simkit.leakage.tracing.runtime.instrumentation import Instrumenter

# These magics only time or capture code. IPython would compile that code without its line numbers.
_TRANSPARENT_MAGIC = re.compile(r"^([ \t]*)(?:%%(?:time|timeit|capture|prun)\b.*|%time[ \t]+)", re.MULTILINE)
# These change the environment or only display something, and the data do not depend on them.
_SKIPPED_COMMAND = re.compile(
    r"^([ \t]*)(?:%(?:matplotlib|timeit|config|autoreload|(?:re)?load_ext autoreload)\b.*"
    r"|[%!][ \t]*(?:python3? -m |uv )?(?:pip3?|conda|mamba)\b.*"
    r"|[%!](?:ls|pwd|head|tail|cat|wc|echo|nvidia-smi)\b[^>|;&\n]*)$",
    re.MULTILINE,
)


def read_code_cells(path: Path) -> dict[int, str]:
    """Return the source of each code cell of a notebook, by its number among all cells."""
    cells = json.loads(path.read_bytes())["cells"]
    return {
        number: "".join(cell["source"]) for number, cell in enumerate(cells, 1) if cell["cell_type"] == "code"
    }


def run_script(script: Script, instrumenter: Instrumenter) -> None:
    sys.argv = [str(script.path), *script.args]
    if script.path.suffix == ".ipynb":
        _run_notebook(script.path, instrumenter)
        return
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(script.path)
    exec(instrumenter.compile_source(script.path.read_bytes(), str(script.path)), vars(module))


class _CellTransformer(ast.NodeTransformer):
    def __init__(self, instrumenter: Instrumenter, path: Path) -> None:
        self.instrumenter, self.path, self.cell = instrumenter, path, 0

    def visit(self, node: Any) -> ast.Module:
        return self.instrumenter.transform_tree(node, str(self.path), self.cell)


def _run_notebook(path: Path, instrumenter: Instrumenter) -> None:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    configuration = Config(HistoryManager={"enabled": False})
    shell: Any = InteractiveShell.instance(config=configuration, ast_node_interactivity="none")
    shell.enable_gui = shell.showtraceback = lambda *args, **kwargs: None
    transformer = _CellTransformer(instrumenter, path)
    shell.ast_transformers.append(transformer)
    for transformer.cell, source in read_code_cells(path).items():
        source = _SKIPPED_COMMAND.sub(r"\1pass", _TRANSPARENT_MAGIC.sub(r"\1", source))
        # IPython strips leading blank lines, which would shift the line numbers.
        code = source.lstrip("\n")
        padding = "" if code.startswith("%%") else "#\n" * (len(source) - len(code))
        try:
            shell.run_cell(padding + code).raise_error()
        except Exception as error:
            error.add_note(f"The error is in cell {transformer.cell} of {path.name}.")
            raise


def _iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_objects(constant)


def _identify_code(code: CodeType) -> tuple[Any, ...]:
    return code.co_filename, code.co_firstlineno, code.co_name, code.co_freevars, code.co_argcount


def load_function_call(call: FunctionCall, instrumenter: Instrumenter) -> tuple[Callable[..., Any], Any, Any]:
    """Return the function and its arguments. Functions that were pickled by value get instrumented code."""
    instrumented: dict[tuple[Any, ...], list[CodeType]] = {}
    for file, source in call.sources.items():
        for code in _iter_code_objects(instrumenter.compile_source(source, file)):
            instrumented.setdefault(_identify_code(code), []).append(code)
    function, args, kwargs, nested_functions = pickle.loads(call.payload)
    for nested in nested_functions:
        matches = instrumented.get(_identify_code(nested.__code__), [])
        if isinstance(nested, FunctionType) and len(matches) == 1:  # two lambdas on a line are ambiguous
            nested.__code__ = matches[0]
    return function, args, kwargs
