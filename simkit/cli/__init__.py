"""The `simkit` command. Commands import numerical libraries inside their functions, for a fast `--help`."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from simkit import __version__
from simkit.cli.output import exit_with_error, replace_keywords_with_flags
from simkit.exceptions import RunError, SettingError

# Each module defines the function `command`, and optionally OPTIONS: keyword arguments for `Typer.command`.
_MODULE_BY_COMMAND = {
    "list": "list_studies",
    "run": "run",
    "new": "new_study",
    "report": "report",
    "reproduce": "reproduce",
    "audit": "audit",
    "estimate": "estimate",
}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"simkit {__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Measure how wrong an estimate of out-of-sample error is. Start with: simkit run estimators"""


def _build_app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_handle_global_options,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    # Import only the requested command. The help and the suggestions for a typo need all of them.
    is_known_command = bool(arguments) and arguments[0] in _MODULE_BY_COMMAND
    for name in arguments[:1] if is_known_command else _MODULE_BY_COMMAND:
        module = import_module(f"simkit.cli.commands.{_MODULE_BY_COMMAND[name]}")
        app.command(name, **getattr(module, "OPTIONS", {}))(module.command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. The status is 2 for invalid input, 1 for a failed run, and 130 after Ctrl-C."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    try:
        _build_app(arguments)(arguments, prog_name="simkit")
    except (SettingError, OSError, MemoryError) as error:
        exit_with_error(replace_keywords_with_flags(str(error) or "Out of memory."))
    except RunError as error:
        exit_with_error(replace_keywords_with_flags(str(error)), status=1)
