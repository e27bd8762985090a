"""Only a few modules may depend on the private APIs of numba and llvmlite.

import-linter cannot express this, because it treats an external package as a single module.
"""

import ast
import re
from pathlib import Path

import simkit

PACKAGE_DIRECTORY = Path(simkit.__file__).parent
ALLOWED_PATHS = ("kernels/simd/", "kernels/cache.py", "kernels/compiler.py")
PRIVATE_MODULE_PATTERN = re.compile(r"(llvmlite|numba\.np|numba\.core(?!\.event\b))\b")


def list_private_imports(source):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in names if PRIVATE_MODULE_PATTERN.match(name)]


def test_list_private_imports_allows_only_the_event_api():
    source = "import llvmlite.ir, numba\nfrom numba.core import cgutils, event\nfrom numba import np"
    assert list_private_imports(source) == ["llvmlite.ir", "numba.core.cgutils", "numba.np"]


def test_private_numba_imports_are_confined():
    violations = {}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        relative_path, source = path.relative_to(PACKAGE_DIRECTORY).as_posix(), path.read_text("utf-8")
        if not relative_path.startswith(ALLOWED_PATHS) and re.search("numba|llvmlite", source):
            violations[relative_path] = list_private_imports(source)
    assert not any(violations.values()), f"Move these imports to one of {ALLOWED_PATHS}: {violations}"
