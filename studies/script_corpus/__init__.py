"""Small scripts with known leaks, each with a clean twin, and clean scripts that resemble leaks.

The `.txt` files hold the cases. Each begins with a line `=== NAME KIND [OPTION...]`, where KIND is a kind of
finding (with `-` for a space) or `clean`. In the code that follows:

- a line that begins with `-` is only in the leaky script, and one with `+` only in its twin;
- `# here` marks the line of the leak;
- `# file NAME` begins a local module, and `# %%` a cell, which makes the script a notebook.

Imports from scikit-learn and imbalanced-learn are added as needed. The options are `groups=COLUMN`,
`time=COLUMN`, `needs=PACKAGE`, and `exact` if the corrected score must equal the twin's.
"""

import importlib.util
import json
import re
from dataclasses import dataclass
from pathlib import Path

from simkit_studies.script_corpus.imports import format_imports

LEAK_MARKER = "# here"


@dataclass(frozen=True)
class ScriptCase:
    """A script. `kind` is that of the leaky version's finding, or None if there is only a clean version."""

    name: str
    kind: str | None
    text: str
    options: dict[str, str]

    @property
    def is_available(self) -> bool:
        return importlib.util.find_spec(self.options.get("needs", "sklearn")) is not None

    def write_files(
        self, directory: Path, *, is_leaky: bool
    ) -> tuple[Path, tuple[str, int | None, int] | None]:
        """Write one version. Return its path, and the file name, the cell and the line of its leak."""
        omitted = "+" if is_leaky else "-"
        lines = [
            line[1:] if line[:1] in "+-" else line for line in self.text.splitlines() if line[:1] != omitted
        ]
        main, *modules = re.split(r"^# file (\S+)\n", "\n".join(lines) + "\n", flags=re.MULTILINE)
        main_name = "train.ipynb" if "# %%" in main else "train.py"
        leak = None
        for name, code in [(main_name, main), *zip(modules[::2], modules[1::2], strict=True)]:
            cells = (format_imports(code) + code).split("# %%\n")
            is_notebook = name.endswith(".ipynb")
            for cell_number, cell in enumerate(cells, 1):
                if LEAK_MARKER in cell:
                    line_number = cell[: cell.index(LEAK_MARKER)].count("\n") + 1
                    leak = name, cell_number if is_notebook else None, line_number
            notebook = {"nbformat": 4, "cells": [{"cell_type": "code", "source": cell} for cell in cells]}
            (directory / name).write_text(json.dumps(notebook) if is_notebook else cells[0])
        return directory / main_name, leak


def load_cases() -> dict[str, ScriptCase]:
    cases = {}
    for path in sorted(Path(__file__).parent.glob("*.txt")):
        for block in re.split(r"^=== ", path.read_text(), flags=re.MULTILINE)[1:]:
            header, _, text = block.partition("\n")
            name, kind, *options = header.split()
            values = {key: value for key, _, value in (option.partition("=") for option in options)}
            cases[name] = ScriptCase(
                name, None if kind == "clean" else kind.replace("-", " "), text.rstrip(), values
            )
    return cases
