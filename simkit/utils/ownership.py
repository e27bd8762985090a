"""Recognize the files that simkit wrote, so that it replaces no others."""

import os
import re
from pathlib import Path

from simkit.exceptions import StorageError

FIGURE_CREATOR = "simkit with Matplotlib"
"""The creator in the metadata of an exported figure."""

_SIGNATURE = re.compile(
    rb'<meta name="generator" content="simkit">'  # an HTML report
    rb'|\A\{"format_version": \d+, "title": '  # report.json
    rb"|\A# Gallery\s+Made by simkit "
    rb"|" + FIGURE_CREATOR.encode()
)
_SEARCHED_BYTES = 2**20  # at each end, since a PDF file has its metadata last


def make_foreign_file_error(path: Path) -> StorageError:
    return StorageError(
        f"{path} exists and was not written by simkit, so it is not replaced. Move or delete it, or choose "
        "another output path."
    )


def require_replaceable(*paths: str | os.PathLike[str]) -> None:
    """Raise unless each of `paths` is absent, empty, or a report or figure that simkit wrote."""
    for path in map(Path, paths):
        if os.path.isfile(path) and (size := path.stat().st_size):
            with path.open("rb") as file:
                head = file.read(_SEARCHED_BYTES)
                file.seek(max(len(head), size - _SEARCHED_BYTES))
                if not _SIGNATURE.search(head + file.read()):
                    raise make_foreign_file_error(path)
