"""The public names resolve, and the built-in studies use no others."""

import ast
from pathlib import Path

import pytest

import simkit as sk


def iter_imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_exports_resolve():
    import simkit.report.page  # noqa: F401 (the package must not shadow the function)

    assert [name for name in sk.__all__ if not hasattr(sk, name)] == []
    assert callable(sk.report)


def test_studies_import_only_public_names():
    paths = Path(__file__).parents[1].glob("studies/*.py")
    names = {name for path in paths for name in iter_imported_names(path) if name.startswith("simkit.")}
    assert {name.removeprefix("simkit.") for name in names} <= set(sk.__all__)


@pytest.mark.slow
def test_mypy_sees_public_api(tmp_path, monkeypatch):
    mypy_api = pytest.importorskip("mypy.api")
    monkeypatch.setenv("MYPYPATH", str(Path(sk.__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    program = "import simkit as sk\nsk.KFlod(5)\nreveal_type(sk.KFold(5))\nsk.KFold('five')\n"
    # Without site-packages, mypy does not analyze the dependencies, which would take most of the time.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    output, _, _ = mypy_api.run([*options, "-c", program])
    assert '<string>:2: error: Module has no attribute "KFlod"' in output
    assert '<string>:3: note: Revealed type is "simkit.estimators.cross_validation.KFold"' in output
    assert '<string>:4: error: Argument 1 to "KFold" has incompatible type "str"' in output
