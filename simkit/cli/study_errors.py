"""Report exceptions in a user's study file by line number, without a traceback."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from simkit.exceptions import RunError, SettingError, UserCodeError


@contextmanager
def handle_study_errors(*study_paths: str) -> Iterator[None]:
    """Redirect stdout to stderr, and convert an exception from one of `study_paths` to a UserCodeError."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SettingError, RunError:
        raise
    except Exception as error:
        locations = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        message = str(error)
        if isinstance(error, SyntaxError):
            locations, message = [*locations, (str(error.filename), error.lineno)], error.msg
        for path, line_number in reversed(locations):
            if path in study_paths:
                raise UserCodeError(
                    f"{path}, line {line_number}: {type(error).__name__}: {message}"
                ) from error
        raise
