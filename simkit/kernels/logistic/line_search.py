"""The line search of Moré and Thuente (1994), with the constants of SciPy's L-BFGS-B.

A point is a tuple (step length, objective, derivative). The search keeps the best point so far, and another
that brackets a minimum together with it once one is found.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.kernels.compiler import inline_kernel

type Point = tuple[float, float, float]

_SUFFICIENT_DECREASE, _CURVATURE, _MIN_RELATIVE_WIDTH = 1e-3, 0.9, 0.1
_MIN_EXTRAPOLATION, _MAX_EXTRAPOLATION, _MIN_CONTRACTION = 1.1, 4.0, 0.66
MAX_STEP_LENGTH = 1e10


class SearchState(NamedTuple):
    """The state between two evaluations of the objective."""

    length: float  # the next one to evaluate; NaN if the search has failed
    best: Point
    other: Point
    is_bracketed: bool
    has_passed_minimum: bool  # whether a point had sufficient decrease and a nonnegative derivative
    widths: tuple[float, float]  # of the last two brackets


@inline_kernel
def start_search(origin: Point, length: float) -> SearchState:
    """Return the state for a search from `origin` whose first trial has the step `length`."""
    return SearchState(length, origin, origin, False, False, (MAX_STEP_LENGTH, 2 * MAX_STEP_LENGTH))


@inline_kernel
def _has_sufficient_decrease(origin: Point, trial: Point) -> bool:
    return trial[1] <= origin[1] + trial[0] * _SUFFICIENT_DECREASE * origin[2]


@inline_kernel
def meets_wolfe_conditions(origin: Point, trial: Point) -> bool:
    """Return whether the search ends at `trial`."""
    return _has_sufficient_decrease(origin, trial) and abs(trial[2]) <= -_CURVATURE * origin[2]


@inline_kernel
def _minimize_cubic(a: Point, b: Point) -> float:
    """Return the minimizer of the cubic through two points, or NaN if it has no turning point."""
    theta = 3 * (a[1] - b[1]) / (b[0] - a[0]) + a[2] + b[2]
    gamma = math.copysign(np.sqrt(theta * theta - a[2] * b[2]), b[0] - a[0])
    return a[0] + (gamma - a[2] + theta) / (2 * gamma - a[2] + b[2]) * (b[0] - a[0])


@inline_kernel
def _choose_length(best: Point, other: Point, trial: Point, is_bracketed: bool) -> float:
    """Return the next step length, by the four cases of the paper's section 4."""
    length, distance = trial[0], trial[0] - best[0]
    cubic = _minimize_cubic(trial, best)
    secant = length - trial[2] / (trial[2] - best[2]) * distance
    if trial[1] > best[1]:
        quadratic = best[0] + best[2] / ((best[1] - trial[1]) / distance + best[2]) / 2 * distance
        return cubic if abs(cubic - best[0]) < abs(quadratic - best[0]) else (cubic + quadratic) / 2
    if trial[2] * best[2] < 0:
        return cubic if abs(cubic - length) > abs(secant - length) else secant
    limit = other[0] if is_bracketed else length + _MAX_EXTRAPOLATION * distance
    if abs(trial[2]) >= abs(best[2]):
        return _minimize_cubic(trial, other) if is_bracketed else limit
    if not (cubic - length) * distance > 0:
        cubic = limit
    if is_bracketed:
        closer = cubic if abs(cubic - length) < abs(secant - length) else secant
        bound = length + _MIN_CONTRACTION * (limit - length)
        return min(bound, closer) if distance > 0 else max(bound, closer)
    min_length = length + _MIN_EXTRAPOLATION * distance if best[0] > 0 else 0.0
    return max(min(max(cubic, secant), limit), min_length)


@inline_kernel
def _subtract_line(point: Point, slope: float) -> Point:
    return point[0], point[1] - point[0] * slope, point[2] - slope


@inline_kernel
def advance_search(state: SearchState, origin: Point, trial: Point) -> SearchState:
    """Return the state after a `trial` that does not meet the Wolfe conditions."""
    _, best, other, is_bracketed, has_passed_minimum, widths = state
    is_sufficient = _has_sufficient_decrease(origin, trial)
    has_passed_minimum = has_passed_minimum or (is_sufficient and trial[2] >= 0)
    # Until then, a decrease that is insufficient is judged relative to the line of sufficient decrease.
    is_relative = not has_passed_minimum and not is_sufficient and trial[1] <= best[1]
    slope = _SUFFICIENT_DECREASE * origin[2] if is_relative else 0.0
    relative_best, relative_trial = _subtract_line(best, slope), _subtract_line(trial, slope)
    length = _choose_length(relative_best, _subtract_line(other, slope), relative_trial, is_bracketed)
    if relative_trial[1] > relative_best[1]:
        other, is_bracketed = trial, True
    elif relative_trial[2] * relative_best[2] < 0:
        best, other, is_bracketed = trial, best, True
    else:
        best = trial
    if is_bracketed:
        low, high = min(best[0], other[0]), max(best[0], other[0])
        if high - low >= _MIN_CONTRACTION * widths[1]:
            length = (low + high) / 2
        widths = high - low, widths[0]
        if not low < length < high or high - low <= _MIN_RELATIVE_WIDTH * high:
            length = np.nan
    return SearchState(length, best, other, is_bracketed, has_passed_minimum, widths)
