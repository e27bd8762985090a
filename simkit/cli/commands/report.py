"""`simkit report`: rebuild the report of a stored run."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A run's directory, or any cube's .nc file.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, next to PATH's cube.")] = None,
) -> None:
    """Rebuild a report from what is stored, with no simulation."""
    from simkit.report.api import report

    print(report(path, out))
