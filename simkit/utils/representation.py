"""Format values as text that is the same in every process.

The text keys random streams and identifies stored experiments, so a change to it changes results.
"""

import hashlib
import re
from typing import Any

import numpy as np

# Longer numeric sequences are represented by a hash.
_MAX_LISTED_VALUES = 200


class StableRepr:
    """Marker for a class whose `repr` is already the same in every process."""


def format_array_hash(array: np.ndarray) -> str:
    """Format the shape of `array` and a hash of its values."""
    content = repr(array.tolist()).encode() if array.dtype == object else np.ascontiguousarray(array).data
    return f"<array {'x'.join(map(str, array.shape))} #{hashlib.sha256(content).hexdigest()[:8]}>"


def format_value(value: Any) -> str:
    """Format `value` as it would be typed in a call, without memory addresses."""
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        return repr(value.item())
    if isinstance(value, np.ndarray | list | tuple) and not hasattr(value, "_fields"):
        if isinstance(value, np.ndarray) and value.size > _MAX_LISTED_VALUES:
            return format_array_hash(value)
        if len(value) > _MAX_LISTED_VALUES and set(map(type, value)) <= {int, float}:
            return format_array_hash(np.array(value))
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, dict):
        items = (f"{format_value(key)}: {format_value(item)}" for key, item in value.items())
        return "{" + ", ".join(items) + "}"
    if hasattr(value, "dist") and hasattr(value, "kwds"):  # a frozen scipy.stats distribution
        keywords = (f"{name}={format_value(item)}" for name, item in value.kwds.items())
        return f"{value.dist.name}({', '.join([*map(format_value, value.args), *keywords])})"
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    if isinstance(value, str | StableRepr):
        return repr(value)
    return re.sub(r" at 0x\w+|\n *", "", repr(value))


def round_digits(text: str) -> str:
    """Round each number in `text` that has 10 or more decimals to 9 significant digits.

    A computed setting, such as a path of penalties, can differ in its last digits between machines. Seeds
    and the comparison of stored settings both ignore those digits.

    >>> round_digits("Ridge(alpha=[0.30000000000000004, 0.125])")
    'Ridge(alpha=[0.3, 0.125])'
    """
    return re.sub(r"\d+\.\d{10,}", lambda match: f"{float(match[0]):.9g}", text)
