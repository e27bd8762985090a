"""Sweep the parameters of a distribution."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from simkit.exceptions import SettingError
from simkit.utils.limits import collect_items, require_count
from simkit.utils.representation import format_value
from simkit.utils.validation import require_arguments

_DIMENSION_NAME = re.compile(r"\w[^/\x00-\x1f\x7f\ud800-\udfff]{0,63}")  # what netCDF can store


@dataclass(frozen=True)
class Grid:
    """Distributions in C order along named axes."""

    axes: dict[str, list[Any]]
    distributions: list[Any]


def grid(factory: Callable[..., Any], **values: Any) -> Grid:
    """Make a distribution for each combination of values. Each swept name becomes a dimension of the cube.

    Parameters
    ----------
    factory : callable
        Makes a distribution from keyword arguments.
    **values
        A sequence is swept. A scalar or a string is passed to every call of `factory`.

    Returns
    -------
    Grid
        To pass to `simulate` in place of a distribution.

    Examples
    --------
    >>> from simkit import LinearGaussian
    >>> grid(lambda rho, noise: LinearGaussian([1, 1], noise, rho), rho=[0, 0.5], noise=[1, 2]).axes
    {'rho': [0, 0.5], 'noise': [1, 2]}
    """
    axes = {
        name: list(collect_items(f"grid's {name}", axis))
        for name, axis in values.items()
        if np.iterable(axis) and not isinstance(axis, str)
    }
    if not axes:
        raise SettingError("grid needs at least one list of values, as in grid(make, rho=[0, 0.5]).")
    require_count("distributions in a grid", prod(map(len, axes.values())))
    for name, axis in axes.items():
        if not _DIMENSION_NAME.fullmatch(name):
            raise SettingError(
                f"grid cannot sweep {name!r}. A dimension's name has 1 to 64 printable characters, "
                "begins with a letter, a digit or _, and has no /. Rename it."
            )
        if not axis or not all(np.isscalar(value) for value in axis) or len(set(axis)) < len(axis):
            raise SettingError(
                f"grid sweeps each list, so {name} needs distinct numbers or names; "
                f"got {format_value(axis)}. Fix the other settings in a function, as in "
                "lambda rho: LinearGaussian([1, 1], rho=rho)."
            )
    requirement = f"grid needs a function that makes a distribution from {', '.join(values)}"
    require_arguments(requirement, factory, **values)
    points = (dict(zip(axes, point, strict=True)) for point in product(*axes.values()))
    return Grid(axes, [factory(**values | point) for point in points])
