"""Run a user's Python file, and find the optional parameters that a user's function accepts."""

import inspect
import os
import re
import runpy
import sys
import sysconfig
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

from simkit.exceptions import SettingError, UserCodeError
from simkit.utils.validation import format_suggestion

# No module can be imported under this name, so cloudpickle sends the file's definitions by value.
_USER_MODULE_NAME = "simkit_user_code"


@cache
def is_library_file(path: str) -> bool:
    """Return whether the source file `path` belongs to Python, to simkit or to an installed package."""
    prefixes = sysconfig.get_path("stdlib"), f"{Path(__file__).parents[1]}{os.sep}", "<frozen "
    return path.startswith(prefixes) or bool(re.search("(site|dist)-packages", path))


def run_user_file(path: str | os.PathLike[str], *, prepend_directory: bool = False) -> dict[str, Any]:
    """Run a `.py` file as an import would, and return its global namespace. Its exceptions propagate.

    The file's directory is appended to `sys.path`, so that the file can import its siblings and a file
    called `random.py` shadows nothing. With `prepend_directory`, siblings take precedence over installed
    modules, as they do under `python file.py`.
    """
    directory = str(Path(path).resolve().parent)
    if prepend_directory:
        sys.path.insert(0, directory)
    elif directory not in sys.path:
        sys.path.append(directory)
    return runpy.run_path(os.fspath(path), run_name=_USER_MODULE_NAME)


def load_object(reference: str) -> Any:
    """Return the object that `reference`, of the form `file.py:name`, refers to.

    The file's output is redirected to stderr, because stdout carries the command's results.
    """
    path, _, name = reference.rpartition(":")
    if not path or not name.isidentifier():
        raise SettingError(f"Expected a reference of the form file.py:name; got {reference!r}.")
    if not Path(path).is_file():
        raise SettingError(f"There is no file {path!r}.")
    try:
        with redirect_stdout(sys.stderr):
            namespace = run_user_file(path, prepend_directory=True)
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"Running {path} raised {type(error).__name__}: {error}") from error
    if name not in namespace:
        public_names = [other for other in namespace if not other.startswith("_")]
        raise SettingError(f"{path} defines no {name!r}. {format_suggestion(name, public_names)}")
    return namespace[name]


def get_accepted_parameters(function: Callable[..., Any], names: Iterable[str]) -> list[str]:
    """Return those of `names` that are parameters of `function`. `**kwargs` accepts none of them.

    >>> get_accepted_parameters(lambda X, y, rng, **kwargs: 0, ["groups", "rng"])
    ['rng']
    """
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # some compiled functions have no signature
        return []
    return [name for name in names if name in parameters]
