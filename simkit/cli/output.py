"""Print results to stdout, and status messages and errors to stderr."""

import json
import math
import re
import sys
from typing import TYPE_CHECKING, NoReturn

from simkit.utils.formatting import escape_control_characters

if TYPE_CHECKING:
    from simkit.report.page import Page

_REDIRECTED_OUTPUT_WIDTH = 120
# A keyword without a value, as in "choose another out=". "reps=500" and "precision=.01" quote a call.
_BARE_KEYWORD = re.compile(r"\b(out|reps|precision)=(?=[\s.,](?!\d))")


def print_status(message: str) -> None:
    """Print a message that is not part of the result to stderr."""
    print(escape_control_characters(message), file=sys.stderr, flush=True)


def replace_keywords_with_flags(message: str) -> str:
    """Replace the Python keyword arguments that a library message recommends with command-line flags."""
    message = _BARE_KEYWORD.sub(r"--\1", message)
    return message.replace("overwrite=True", "--overwrite").replace("n_jobs must", "--jobs must")


def exit_with_error(message: str, status: int = 2) -> NoReturn:
    """Print `message` as an error and exit with `status`."""
    print_status(f"Error: {message}")
    sys.exit(status)


def print_page(page: Page) -> None:
    """Print a page, at a fixed width that fits its tables if stdout is not a terminal."""
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else _REDIRECTED_OUTPUT_WIDTH).print(page)
    sys.stdout.flush()


def print_json(record: object) -> None:
    """Print strict JSON, in which NaN and infinity are null."""
    print(json.dumps(_convert_to_json_types(record), indent=2, default=str, allow_nan=False))


def _convert_to_json_types(value: object) -> object:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_types(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
