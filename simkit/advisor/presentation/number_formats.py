"""Format scores with as many digits as their intervals support."""

import math

from simkit.advisor.scoring import Interval
from simkit.utils.formatting import format_number

_DIGITS_WITHOUT_INTERVAL = 2


def count_decimals(interval: Interval) -> int | None:
    """Return the decimals that give the interval's width two significant digits, or None without a width."""
    value, lower, upper = interval
    width = upper - lower
    if math.isinf(width):
        width = 2 * min(value - lower, upper - value)
    if lower > 0 or upper < 0:  # a wide, skewed interval must not round the value to 0
        width = min(width, 2 * abs(value))
    if not 1e-9 * abs(value) < width < math.inf:
        return None
    return 1 - math.floor(math.log10(width))


def format_value(value: float, interval: Interval) -> str:
    """Format `value` to the precision of `interval`.

    >>> format_value(0.84531, Interval(0.84531, 0.79, 0.9))
    '0.85'
    >>> format_value(1162.4, Interval(1162.4, 1040, 1310))
    '1,160'
    """
    decimals = count_decimals(interval)
    if not math.isfinite(value):
        return format_number(value)
    if decimals is None:
        return format_number(value, _DIGITS_WITHOUT_INTERVAL + (abs(value) >= 10))
    if not -9 < decimals < 9:
        return format_number(value, max(1, decimals + 1 + math.floor(math.log10(abs(value) or 1e-300))))
    return f"{round(value, decimals) + 0.0:,.{max(decimals, 0)}f}"


def format_bounds(interval: Interval) -> str:
    """Format the bounds, or the finite one. Return "" if there is no interval.

    >>> format_bounds(Interval(0.84531, 0.79, 0.9)), format_bounds(Interval(4.67, 2.91, math.inf))
    ('0.79 to 0.90', 'at least 2.9')
    """
    lower, upper = (format_value(bound, interval) for bound in interval[1:])
    if math.isfinite(interval.lower):
        return f"{lower} to {upper}" if math.isfinite(interval.upper) else f"at least {lower}"
    return f"at most {upper}" if math.isfinite(interval.upper) else ""


def format_interval(interval: Interval, prefix: str = "") -> str:
    """Format the value, followed by `prefix` and its bounds in parentheses if it has any."""
    value, bounds = format_value(interval.value, interval), format_bounds(interval)
    return f"{value} ({prefix}{bounds})" if bounds else value
