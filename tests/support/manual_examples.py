"""Run the examples on a page of the manual, and compare their output with what the page shows.

An example is a `python` block, whose output is the `text` block directly below it if there is one, or a
`$ command` in a `console` block. In the shown output, `...` stands for any text, whitespace is ignored, and a
decimal number may differ by one in its last digit. Only stdout is compared.

Run this file with the paths of pages to replace their outdated output, and to update their figures.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
SEPARATOR = "<end of example>\n"
DECIMAL_NUMBER = r"-?\d+\.\d+"
EXAMPLE_PATTERN = re.compile(
    r"^```python\n(?P<code>(?s:.*?))^```\n(?:\n```text\n(?P<code_output>(?s:.*?))^```)?"
    r"|^\$ (?P<command>(?:.*\\\n)*.*)\n(?P<command_output>(?:(?!\$ |```).*\n)*)",
    re.MULTILINE,
)
# simkit's commands run in the page's process, which imports the libraries only once.
SCRIPT_HEADER = """\
def _run_simkit(arguments):
    from simkit.cli import main
    try:
        main(arguments)
    except SystemExit as error:
        assert error.code in (0, 1), f"simkit {arguments} exited with status {error.code}"
"""


class Example(NamedTuple):
    code: str
    output_span: tuple[int, int] | None  # the offsets of the shown output in the page


def extract_examples(text):
    examples = []
    for match in EXAMPLE_PATTERN.finditer(text):
        if match["command"] is None:
            examples.append(Example(match["code"], match["code_output"] and match.span("code_output")))
            continue
        program, *arguments = words = shlex.split(match["command"].replace("\\\n", ""))
        code = (
            f"_run_simkit({arguments})"
            if program == "simkit"
            else f"__import__('subprocess').run({words}, check=True)"
        )
        examples.append(Example(code, match.span("command_output")))
    return examples


def run_examples(examples, directory):
    """Run `examples` in order as one script in `directory`, and return the stdout of each."""
    shutil.copytree(ROOT / "examples", directory / "examples")
    script = "".join(f"{example.code}\nprint({SEPARATOR!r}, end='')\n" for example in examples)
    (directory / "example.py").write_text(SCRIPT_HEADER + script, encoding="utf-8")
    process = subprocess.run(
        [sys.executable, "-u", "example.py"],
        cwd=directory,
        env=os.environ | {"COLUMNS": "120"},
        capture_output=True,
        encoding="utf-8",
    )
    assert process.returncode == 0, process.stderr
    return [re.sub(r" +\n", "\n", output) for output in process.stdout.split(SEPARATOR)[:-1]]


def matches_output(shown, actual):
    # A rule under a table's header is as long as the table's widest values.
    shown, actual = (" ".join(re.sub("─+", "─", text).split()) for text in (shown, actual))
    shown_numbers, patterns = [], []
    for section in re.split(r" ?\.\.\. ?", shown):
        shown_numbers += map(Decimal, re.findall(DECIMAL_NUMBER, section))
        patterns.append(f"({DECIMAL_NUMBER})".join(map(re.escape, re.split(DECIMAL_NUMBER, section))))
    match = re.fullmatch(".*?".join(patterns), actual)
    return match is not None and all(
        abs(Decimal(number) - expected) <= Decimal(1).scaleb(expected.as_tuple().exponent)
        for expected, number in zip(shown_numbers, match.groups(), strict=True)
    )


def find_outdated_outputs(text, directory):
    """Run the examples in `text`. Map the span of each shown output that does not match to the actual one."""
    examples = extract_examples(text)
    return {
        span: output
        for (_, span), output in zip(examples, run_examples(examples, directory), strict=True)
        if span and not matches_output(text[slice(*span)], output)
    }


def refresh_page(page):
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as directory:
        for (start, end), output in reversed(find_outdated_outputs(text, Path(directory)).items()):
            text = text[:start] + output + text[end:]
        for name in re.findall(r"\]\(figures/([^)]+)\)", text):
            shutil.copy(Path(directory, name), page.parent / "figures")
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for path in sys.argv[1:]:
        refresh_page(Path(path))
