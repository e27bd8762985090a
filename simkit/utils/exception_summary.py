"""One-line descriptions of exceptions that a user's code raised."""

import re

_MAX_SUMMARY_LENGTH = 300


def summarize_exception(error: BaseException) -> str:
    """Return the type of `error` and the first line of its message.

    scikit-learn quotes the tracebacks of failed fits in its own message. The last quoted error is the cause,
    and is returned instead.

    >>> summarize_exception(KeyError("age"))
    "KeyError: 'age'"
    """
    quoted_errors = re.findall(r"(?m)^\w+Error: .*", str(error))
    first_line = str(error).strip().partition("\n")[0]
    summary = quoted_errors[-1] if quoted_errors else f"{type(error).__name__}: {first_line}"
    return summary[:_MAX_SUMMARY_LENGTH]
