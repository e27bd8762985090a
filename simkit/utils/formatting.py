"""Format numbers, labels and lists for display."""

import math
import re
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

# Control codes except the newline, bidirectional overrides, and characters that are invalid in XML.
_UNPRINTABLE = re.compile("[\x00-\t\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A standard error this many digits below its value is rounding error.
_MAX_SIGNIFICANT_DIGITS = 7


def escape_control_characters(text: str) -> str:
    r"""Replace control characters with escape sequences, so that a terminal or a file shows them as text.

    >>> print(escape_control_characters("\x1b[31mred"))
    \x1b[31mred
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def format_number(value: Any, digits: int = 4) -> str:
    """Format `value` with `digits` significant digits. Integers are never rounded.

    >>> format_number(0.123456), format_number(12345.6), format_number(2e-9), format_number(float("nan"))
    ('0.1235', '12346', '2e-09', 'n/a')
    """
    if isinstance(value, Integral):
        return str(value)
    value = float(value)
    if math.isnan(value):
        return "n/a"
    return f"{value:.0f}" if 10**digits - 1 <= abs(value) < 1e6 else f"{value + 0.0:.{digits}g}"


def format_with_error(value: Any, mcse: Any, percent: bool = False) -> str:
    """Format `value` ± its Monte Carlo standard error `mcse`, both rounded to the precision of `mcse`.

    `mcse` keeps two digits if it starts with 1 or 2, and otherwise one. It is omitted if it is unknown or at
    the level of rounding error.

    Examples
    --------
    >>> format_with_error(-0.48963, 0.00071), format_with_error(1234.5, 17.2), format_with_error(3.21e9, 4e8)
    ('-0.4896 ± 0.0007', '1234 ± 17', '(3.2 ± 0.4)e+09')
    >>> format_with_error(0.9012, 0.0043, percent=True)
    '90.1% ± 0.4%'
    """
    scale, unit = (100, "%") if percent else (1, "")
    value, mcse = float(value) * scale, float(mcse) * scale
    if not (math.isfinite(value) and abs(value) * 10.0**-_MAX_SIGNIFICANT_DIGITS < mcse < math.inf):
        return format_number(value) + (unit if math.isfinite(value) else "")
    mantissa, mcse_exponent = f"{mcse:.1e}".split("e")
    decimals = -int(mcse_exponent) + (1 if float(mantissa) < 3 else 0)
    exponent = math.floor(math.log10(max(abs(value), mcse)))
    # Adding 0.0 turns -0.0 into 0.0.
    if -5 < exponent < 6:
        return " ± ".join(f"{round(x, decimals) + 0.0:.{max(decimals, 0)}f}{unit}" for x in (value, mcse))
    decimals += exponent
    mantissas = (f"{round(x / 10.0**exponent, decimals) + 0.0:.{decimals}f}" for x in (value, mcse))
    return f"({' ± '.join(mantissas)})e{exponent:+03d}{unit}"


def format_labels(values: Iterable[Any]) -> list[str]:
    """Format the labels of a dimension, with enough digits to keep them distinct."""
    values = list(values)
    for digits in (4, 8, 17):
        labels = [format_number(value, digits) if isinstance(value, Real) else str(value) for value in values]
        if len(set(labels)) == len(set(values)):
            break
    return labels


def format_label(value: Any) -> str:
    return format_labels([value])[0]


def format_list(items: Iterable[str], max_item_count: int = 6) -> str:
    """Join `items` with commas and "and". A long list is cut after `max_item_count` items.

    >>> format_list("abc"), format_list("abcde", max_item_count=2)
    ('a, b and c', 'a, b and 3 more')
    """
    items = list(items)
    if len(items) > max_item_count + 1:
        items = [*items[:max_item_count], f"{len(items) - max_item_count} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or the plural."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def truncate_text(text: str, max_length: int) -> str:
    """Replace the middle of `text` with an ellipsis if it is longer than `max_length`.

    >>> truncate_text("Ridge(alpha=[1, 2, 3, 4, 5, 6])", 21)
    'Ridge(alpha=[1…5, 6])'
    """
    if len(text) <= max_length:
        return text
    return f"{text[: 2 * max_length // 3]}…{text[1 - max_length // 3 :]}"
