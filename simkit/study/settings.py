"""Declare, validate, parse and format the settings of a study."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from simkit.exceptions import SettingError
from simkit.utils.limits import collect_items
from simkit.utils.representation import format_value
from simkit.utils.validation import is_number, validate_choice, validate_number, validate_numbers

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Setting:
    """The declaration of a setting. See `setting` for the fields; `is_float` comes from its annotation."""

    default: Any
    help: str
    low: float = -math.inf
    high: float = math.inf
    strict: bool = False
    choices: Sequence[str] | None = None
    is_float: bool = False

    def validate_value(self, name: str, value: Any) -> Any:
        """Convert `value`, or its command-line text, to the default's type. Sort lists of numbers."""
        if not isinstance(self.default, list | tuple):
            return self._validate_item(name, value, type(self.default))
        item_types = {type(item) for item in self.default}
        item_type = float if float in item_types else next(iter(item_types), float)
        if isinstance(value, str):
            value = [item.strip() for item in value.strip("[]() ").split(",") if item.strip()]
        items = [
            self._validate_item(name, item, item_type)
            for item in collect_items(name, value if np.iterable(value) else [value])
        ]
        if item_type is str and items:
            return items
        return sorted(validate_numbers(name, items, integer=all(isinstance(item, int) for item in items)))

    def _validate_item(self, name: str, value: Any, item_type: type) -> Any:
        if item_type is bool:
            if (text := str(value).strip().lower()) not in _BOOLEANS:
                raise SettingError(f"{name} must be true or false; got {format_value(value)}.")
            return _BOOLEANS[text]
        if item_type is str:
            return (
                str(value)
                if self.choices is None
                else validate_choice(name, str(value).strip(), self.choices)
            )
        if isinstance(value, str):
            with suppress(ValueError):  # `validate_number` rejects a string that is not a number
                value = int(value) if value.strip().lstrip("-").isdecimal() else float(value)
        # An integer keeps the default's type, because labels such as 1 and 1.0 seed different streams.
        is_integer = item_type is int and not (self.is_float and is_number(value) and value % 1)
        return validate_number(name, value, self.low, self.high, integer=is_integer, strict=self.strict)


def setting[T](
    default: T,
    help: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    strict: bool = False,
    choices: Sequence[str] | None = None,
) -> T:
    """Declare a setting of a `Study`, which users change with `--set name=value`.

    Parameters
    ----------
    default : bool, int, float, str, or a list of numbers or strings
        Its type is the setting's type. An attribute annotated `float` or `list[float]` also takes fractions.
    help : str
        The description in `simkit run STUDY --help` and in the report.
    low, high : float, optional
        The range of a number, or of each number in a list.
    strict : bool
        Exclude `low` and `high` from the range.
    choices : sequence of str, optional
        The valid values of a string.

    Returns
    -------
    object
        A declaration to assign to a class attribute. On an instance, that attribute is the setting's value.
    """
    declaration: Any = Setting(default, help, low, high, strict, choices)
    return declaration


def format_setting(value: Any) -> str:
    """Format a value as it is typed after `--set name=`."""
    if isinstance(value, list):
        return ",".join(map(format_setting, value))
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
