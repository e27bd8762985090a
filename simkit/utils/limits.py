"""The limits on sizes and counts. docs/api.md lists them."""

from collections.abc import Iterable, Sized
from contextlib import suppress
from itertools import islice

from simkit.exceptions import SettingError

MAX_ROWS = 10**8
MAX_COLUMNS = 10**7
MAX_AXIS_LENGTH = 10**5
"""The limit on a learner's candidates, on a simulation's cells, and on any list of settings."""


def require_count(subject: str, count: int, max_count: int = MAX_AXIS_LENGTH) -> None:
    """Raise if `count`, the number of `subject`, exceeds `max_count`."""
    if count > max_count:
        raise SettingError(f"The number of {subject} must be at most {max_count:,}; got {count:,}.")


def collect_items[T](name: str, values: Iterable[T], max_count: int = MAX_AXIS_LENGTH) -> tuple[T, ...]:
    """Convert the parameter `name` to a tuple. Raise without exhausting `values` if it is too long."""
    if isinstance(values, Sized):
        with suppress(OverflowError):  # a range beyond 2**63
            require_count(f"values in {name}", len(values), max_count)
    items = tuple(islice(values, max_count + 1))
    if len(items) > max_count:
        raise SettingError(f"The number of values in {name} must be at most {max_count:,}; got more.")
    return items
