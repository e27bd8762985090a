"""Rewrite the user's code so that each expression reports its operands and its result.

`f(a) + b` becomes, in outline, `result(begin(0), operand(0, result(begin(1), f(operand(1, a)))) + ...)`. The
expression is still evaluated in its own frame, so `super()`, `locals()` and `df.query("@x")` are unaffected.
"""

import ast
import importlib.abc
import importlib.machinery
import re
import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from simkit.leakage.tracing.events import Site
from simkit.leakage.tracing.records import Location, is_library_file

BEGIN_HOOK, OPERAND_HOOK, RESULT_HOOK = "__trace_begin__", "__trace_operand__", "__trace_result__"
_COMPILING_DECORATOR = re.compile(r"jit|vectorize|cfunc|compile|\.script|tf\.function")


def _call_hook(hook: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(hook, ast.Load()), list(arguments), [])


def _has_suspension_point(node: ast.AST) -> bool:
    return any(isinstance(child, ast.Yield | ast.YieldFrom | ast.Await) for child in ast.walk(node))


def _is_name_chain(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_name_chain(node.value))


def _split_indexer(node: ast.Subscript) -> tuple[ast.Subscript | ast.Attribute, str]:
    """Return the node whose `value` is the table, and "loc", "iloc" or ""."""
    if isinstance(node.value, ast.Attribute) and node.value.attr in ("loc", "iloc"):
        return node.value, node.value.attr
    return node, ""


class _Transformer(ast.NodeTransformer):
    def __init__(self, sites: list[Site], file: str, cell: int | None) -> None:
        self.sites, self.file, self.cell = sites, file, cell

    def _add_site(self, node: ast.expr | ast.stmt, kind: Any, name: str, is_in_place: bool = False) -> int:
        self.sites.append(Site(Location(self.file, node.lineno, self.cell), kind, name, is_in_place))
        return len(self.sites) - 1

    def _wrap_operand(self, index: int, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Starred):
            node.value = self._wrap_operand(index, node.value)
            return node
        return ast.copy_location(_call_hook(OPERAND_HOOK, ast.Constant(index), self.visit(node)), node)

    def _wrap_result(self, index: int, node: ast.expr) -> ast.expr:
        begin = _call_hook(BEGIN_HOOK, ast.Constant(index))
        return ast.copy_location(_call_hook(RESULT_HOOK, begin, node), node)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern | ast.arg | ast.TypeAlias):
            return node
        if isinstance(node, ast.expr) and _has_suspension_point(node):
            return node  # other code would run between `begin` and `result`
        if isinstance(node, ast.FunctionDef) and any(
            _COMPILING_DECORATOR.search(ast.unparse(decorator)) for decorator in node.decorator_list
        ):
            return node
        return super().visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        is_in_place = name in ("shuffle", "sort") or any(item.arg == "inplace" for item in node.keywords)
        index = self._add_site(node, "call", name, is_in_place)
        if isinstance(node.func, ast.Attribute):
            node.func.value = self._wrap_operand(index, node.func.value)
        else:
            node.func = self._wrap_operand(index, node.func)
        node.args = [self._wrap_operand(index, argument) for argument in node.args]
        for keyword in node.keywords:
            keyword.value = self._wrap_operand(index, keyword.value)
        return self._wrap_result(index, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return node
        index = self._add_site(node, "attribute", node.attr)
        node.value = self._wrap_operand(index, node.value)
        return self._wrap_result(index, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return node
        owner, indexer = _split_indexer(node)
        index = self._add_site(node, "subscript", indexer or getattr(node.value, "attr", ""))
        owner.value = self._wrap_operand(index, owner.value)
        node.slice = self._wrap_operand(index, node.slice)  # the compiler accepts a slice as an argument
        return self._wrap_result(index, node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        index = self._add_site(node, "operator", type(node.op).__name__)
        node.left, node.right = self._wrap_operand(index, node.left), self._wrap_operand(index, node.right)
        return self._wrap_result(index, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not) or isinstance(node.operand, ast.Constant):
            return self.generic_visit(node)
        index = self._add_site(node, "operator", type(node.op).__name__)
        node.operand = self._wrap_operand(index, node.operand)
        return self._wrap_result(index, node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        index = self._add_site(node, "operator", type(node.ops[0]).__name__)
        node.left = self._wrap_operand(index, node.left)
        node.comparators = [self._wrap_operand(index, operand) for operand in node.comparators]
        return self._wrap_result(index, node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.elt, ast.Name):  # as in `max(score for _, score in results)`
            node.elt = self._wrap_result(self._add_site(node, "operator", ""), node.elt)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        index = self._add_site(node, "comprehension", "")
        first = node.generators[0]
        iterable, first.iter = first.iter, ast.Constant(None)
        self.generic_visit(node)
        first.iter = self._wrap_operand(index, iterable)
        return self._wrap_result(index, node)

    def _visit_assignment(self, node: ast.Assign | ast.AugAssign, target: ast.expr) -> ast.AST:
        """Report `table[key] = value` and `table += value`, with the operands value, table and key."""
        owner, indexer = _split_indexer(target) if isinstance(target, ast.Subscript) else (None, "")
        if isinstance(target, ast.Attribute) and isinstance(node, ast.Assign):
            owner = target  # `frame.column = value`
        table = target if owner is None else owner.value
        is_rebinding = owner is None and isinstance(node, ast.Assign)
        if is_rebinding or not _is_name_chain(table) or _has_suspension_point(node):
            return self.generic_visit(node)
        index = self._add_site(node, "assignment", indexer)
        table = deepcopy(table)
        table.ctx = ast.Load()  # type: ignore[attr-defined]
        node.value = self._wrap_operand(index, node.value)
        if isinstance(target, ast.Subscript):
            target.slice = self._wrap_operand(index, target.slice)
        begin = ast.Expr(_call_hook(BEGIN_HOOK, ast.Constant(index)))
        end = ast.Expr(_call_hook(RESULT_HOOK, ast.Constant(index), table))
        block = ast.If(ast.Constant(True), [ast.copy_location(begin, node), node, end], [])
        return ast.copy_location(block, node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        return self._visit_assignment(node, node.targets[0])

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        return self._visit_assignment(node, node.target)


class Instrumenter(importlib.abc.MetaPathFinder):
    """Instrument source code. As an import hook, instrument local modules and report the other imports."""

    def __init__(self, sites: list[Site], on_import: Callable[[ModuleType], None]) -> None:
        self.sites = sites
        self.on_import = on_import

    def transform_tree(self, tree: ast.Module, file: str, cell: int | None = None) -> ast.Module:
        return ast.fix_missing_locations(_Transformer(self.sites, file, cell).visit(tree))

    def compile_source(self, source: str | bytes, file: str) -> CodeType:
        return compile(self.transform_tree(ast.parse(source, file), file), file, "exec", dont_inherit=True)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path, self)
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, instrumenter: Instrumenter) -> None:
        super().__init__(name, path)
        self.instrumenter = instrumenter

    def get_code(self, fullname: str) -> CodeType | None:
        if is_library_file(self.path):
            return super().get_code(fullname)
        return self.instrumenter.compile_source(Path(self.path).read_bytes(), self.path)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self.instrumenter.on_import(module)
