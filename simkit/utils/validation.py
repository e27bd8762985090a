"""Validate arguments, and raise errors that name the parameter and its value."""

import difflib
import inspect
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from simkit.exceptions import SettingError
from simkit.utils.limits import collect_items
from simkit.utils.representation import format_value

_MAX_LISTED_CHOICES = 30


def is_number(value: Any) -> bool:
    """Return whether `value` is a real number other than a bool."""
    return isinstance(value, Real) and not isinstance(value, bool)


def validate_number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    integer: bool = False,
    strict: bool = False,
) -> Any:
    """Return `value` as a float, or as an int if `integer`. `strict` excludes `low` and `high`."""
    if is_number(value) and abs(value) < math.inf:
        is_in_range = low < value < high if strict else low <= value <= high
        if is_in_range and not (integer and value % 1):
            return int(value) if integer else float(value)
    bounds = []
    if low > -math.inf:
        bounds.append(f"above {_format_bound(low)}" if strict else f"at least {_format_bound(low)}")
    if high < math.inf:
        bounds.append(f"below {_format_bound(high)}" if strict else f"at most {_format_bound(high)}")
    requirement = "an integer" if integer else "a finite number"
    if bounds:
        requirement += f", {' and '.join(bounds)}"
    raise SettingError(f"{name} must be {requirement}; got {format_value(value)}.")


def _format_bound(bound: float) -> str:
    return f"{bound:,}" if isinstance(bound, int) else f"{bound:g}"


def validate_numbers(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, **options: bool
) -> Any:
    """Apply `validate_number` to a scalar, or to each item of a sequence, which becomes a tuple."""
    if isinstance(value, str) or not np.iterable(value):
        return validate_number(name, value, low, high, **options)
    values = tuple(validate_number(name, item, low, high, **options) for item in collect_items(name, value))
    if not values or len(set(values)) < len(values):
        raise SettingError(f"{name} needs at least one value and no repeats; got {format_value(values)}.")
    return values


def format_suggestion(name: object, valid_names: Iterable[object]) -> str:
    """Format a sentence that suggests the closest of `valid_names` to `name`, or else lists them."""
    options = {str(option).lower(): option for option in valid_names}
    if matches := difflib.get_close_matches(str(name).lower(), options, n=1):
        return f"Did you mean {options[matches[0]]!r}?"
    choices = [repr(option) for option in options.values()]
    if len(choices) > _MAX_LISTED_CHOICES:
        choices = [*choices[:_MAX_LISTED_CHOICES], "..."]
    return f"Choose from {', '.join(choices)}."


def validate_choice(kind: str, name: Any, valid_names: Collection[Any]) -> Any:
    """Return `name` if it is among `valid_names`. `kind` is the noun for the error message."""
    if name not in list(valid_names):
        raise SettingError(f"Unknown {kind} {name!r}. {format_suggestion(name, valid_names)}")
    return name


def require_arguments(requirement: str, function: Any, /, *positional: str, **keywords: Any) -> None:
    """Raise if `function` cannot take these arguments, or names the positional ones in another order."""
    try:
        signature = inspect.signature(function)
        signature.bind(*positional, **keywords)
    except ValueError:  # some compiled functions have no signature
        return
    except TypeError as error:
        raise SettingError(f"{requirement}: {error}.") from error
    parameter_order = tuple(signature.parameters)[: len(positional)]
    if parameter_order != positional and set(parameter_order) == set(positional):
        raise SettingError(f"{requirement}: it takes ({', '.join(parameter_order)}).")


def label_components(kind: str, components: Any) -> dict[Any, Any]:
    """Convert one component, a list or a dict to a dict whose keys are all numbers or all strings."""
    if isinstance(components, Mapping):
        labels, values = list(components), list(components.values())
    else:
        values = list(components) if isinstance(components, list | tuple) else [components]
        labels = [format_value(value) for value in values]
    if not all(map(is_number, labels)):
        labels = [str(label) for label in labels]
    if not labels:
        raise SettingError(f"At least one {kind} is needed; got none.")
    if duplicates := [label for label, count in Counter(labels).items() if count > 1]:
        raise SettingError(f"Two {kind}s have the label {duplicates[0]!r}. Pass a dict with distinct keys.")
    return dict(zip(labels, values, strict=True))
