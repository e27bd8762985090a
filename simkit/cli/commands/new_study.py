"""`simkit new`: write a study file from the template or from a built-in study."""

import re
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from simkit.exceptions import SettingError, StorageError
from simkit.utils.validation import validate_choice


def command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The study's name; the file is NAME.py.")],
    source: Annotated[
        str | None, typer.Option("--from", metavar="STUDY", help="Copy this built-in study.")
    ] = None,
) -> None:
    """Write a working study file to start from."""
    from simkit.study.discovery import read_study_sources

    path = Path(name.removesuffix(".py") + ".py")
    if not re.fullmatch(r"\w[\w .-]*\.py", path.name):
        raise SettingError(f"NAME must contain only letters, digits, - and _; got {name!r}.")
    if source is None:
        text = (files("simkit_studies") / "_template.py").read_text(encoding="utf-8")
    else:
        sources = read_study_sources()
        text = sources[validate_choice("study", source, sources)]
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise StorageError(f"{path} already exists. Choose another name.") from None
    print(f"Wrote {path}. Run it with: simkit run {shlex.quote(str(path))}")
