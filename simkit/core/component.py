"""The base of distributions, learners and estimators: parameter validation, equality and `repr`."""

import dataclasses
import math
from typing import Any, dataclass_transform

import numpy as np

from simkit.utils.representation import StableRepr, format_value
from simkit.utils.validation import validate_number, validate_numbers


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def component[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that keeps the `repr` and the equality of `Component`."""
    return dataclasses.dataclass(frozen=True, repr=False, eq=False)(cls)


class Component(StableRepr):
    """An object that prints as its constructor call, and compares equal by its parameters.

    The `repr` keys random streams and identifies stored experiments, so renaming a subclass or one of its
    fields changes results.
    """

    def _list_parameters(self) -> list[tuple[dataclasses.Field[Any], Any]]:
        """List each printed field with its value, keyword-only fields last."""
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        ordered_fields = sorted(fields, key=lambda field: field.kw_only is True)
        return [(field, getattr(self, field.name)) for field in ordered_fields if field.repr]

    def __repr__(self) -> str:
        arguments = []
        for index, (field, value) in enumerate(self._list_parameters()):
            is_primary = index == 0 and not field.kw_only and value is not None  # printed even at its default
            if is_primary and isinstance(value, Component):
                arguments.append(repr(value))
            elif is_primary or format_value(value) != format_value(field.default):
                arguments.append(f"{field.name}={format_value(value)}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __eq__(self, other: object) -> bool:
        if other is self:
            return True
        if not isinstance(other, Component) or type(other) is not type(self):
            return False
        parameters = self._list_parameters()
        if not parameters:  # a plain subclass: its attributes may not be comparable
            return not vars(self) and not vars(other)
        return all(_are_equal(value, getattr(other, field.name)) for field, value in parameters)

    def __hash__(self) -> int:
        return hash(type(self))

    def _set_field(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _validate_number(
        self, name: str, low: float = -math.inf, high: float = math.inf, **options: bool
    ) -> None:
        """Validate the field `name`, which holds one number; see `validate_number`."""
        label = f"{type(self).__name__}'s {name}"
        self._set_field(name, validate_number(label, getattr(self, name), low, high, **options))

    def _validate_path(
        self, name: str, low: float = -math.inf, high: float = math.inf, **options: bool
    ) -> None:
        """Validate the field `name`, which holds a number or a sequence. A sequence becomes a tuple."""
        label = f"{type(self).__name__}'s {name}"
        self._set_field(name, validate_numbers(label, getattr(self, name), low, high, **options))


def _are_equal(left: Any, right: Any) -> bool:
    if left is right:
        return True
    if type(left) is not type(right):
        return False
    return bool(np.array_equal(left, right) if hasattr(left, "shape") else left == right)
