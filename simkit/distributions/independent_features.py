"""Any regression function or class probabilities, on independent columns from a scipy.stats distribution."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from simkit.core.component import component
from simkit.distributions.base import Distribution, Sample, call_row_function
from simkit.distributions.noise import draw_class_labels, draw_gaussian_targets
from simkit.exceptions import SettingError, UserCodeError
from simkit.kernels.sampling.variates import draw_standard_normal, draw_uniform, make_generator
from simkit.utils.limits import MAX_COLUMNS
from simkit.utils.representation import format_value


@component
class _IndependentFeatures(Distribution):
    features: Any
    p: int

    def __post_init__(self) -> None:
        self._validate_number("p", 1, MAX_COLUMNS, integer=True)
        requirement = (
            "features must be a frozen scipy.stats distribution of one number, such as uniform(0, 1)"
        )
        try:
            shape = np.shape(self.features.rvs(size=(2, self.p), random_state=np.random.default_rng(0)))
        except (AttributeError, TypeError, ValueError) as error:
            raise SettingError(f"{requirement}; {format_value(self.features)} gave: {error}") from error
        if shape != (2, self.p):
            raise SettingError(f"{requirement}; {format_value(self.features)} draws several.")

    @property
    def width(self) -> int:
        return self.p

    def _draw_features(self, rng: np.random.Generator, row_count: int) -> np.ndarray:
        name = format_value(self.features)  # the two standard distributions have faster generators
        if name in ("uniform()", "uniform(0, 1)"):
            return draw_uniform(rng, row_count, self.p)
        if name in ("norm()", "norm(0, 1)"):
            return draw_standard_normal(rng, row_count, self.p)
        return np.asarray(self.features.rvs(size=(row_count, self.p), random_state=rng), np.float64)


@component
class Regression(_IndependentFeatures):
    """y = mean(X) + noise z, on independent columns.

    Parameters
    ----------
    features : frozen scipy.stats distribution
        The univariate distribution of each column.
    p : int
        The number of columns.
    mean : callable
        Maps rows (m, p) to their m conditional means.
    noise : float
        The standard deviation of the noise.

    Examples
    --------
    >>> from scipy import stats
    >>> Regression(stats.uniform(), 2, lambda X: X[:, 0] * X[:, 1], noise=0.5).width
    2
    """

    mean: Callable[[np.ndarray], np.ndarray]
    noise: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_number("noise", 0)
        _require_function("Regression's mean", self.mean)

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        X = self._draw_features(rng, reps * n)
        return draw_gaussian_targets(
            rng, X.reshape(reps, n, -1), call_row_function(self.mean, X).reshape(reps, n), self.noise
        )


@component
class Classification(_IndependentFeatures):
    """Class labels drawn with `probability(X)`, on independent columns.

    Parameters
    ----------
    features : frozen scipy.stats distribution
        The univariate distribution of each column.
    p : int
        The number of columns.
    probability : callable
        Maps rows (m, p) to the m probabilities of class 1, or to (m, C) for C classes.

    Examples
    --------
    >>> from scipy import stats
    >>> Classification(stats.uniform(), 2, lambda X: X[:, 0]).classes
    array([0, 1])
    """

    probability: Callable[[np.ndarray], np.ndarray]

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_function("Classification's probability", self.probability)

    @cached_property
    def classes(self) -> np.ndarray:
        probabilities = self._compute_probabilities(self._draw_features(make_generator(0), 7))
        return np.arange(2 if probabilities.ndim == 1 else probabilities.shape[1])

    def _compute_probabilities(self, X: np.ndarray) -> np.ndarray:
        probabilities, name = (
            call_row_function(self.probability, X, allow_columns=True),
            format_value(self.probability),
        )
        if not (probabilities.min() >= 0 and probabilities.max() <= 1):
            raise UserCodeError(
                f"{name} must give probabilities; got {probabilities.min():g} to {probabilities.max():g}."
            )
        if probabilities.ndim == 2 and not np.allclose(probabilities.sum(1), 1):
            raise UserCodeError(f"The class probabilities from {name} must sum to 1 in each row.")
        return probabilities[:, 1] if probabilities.shape[1:] == (2,) else probabilities

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        X = self._draw_features(rng, reps * n)
        probabilities = self._compute_probabilities(X)
        return draw_class_labels(
            rng, X.reshape(reps, n, -1), probabilities.reshape(reps, n, *probabilities.shape[1:])
        )


def _require_function(name: str, function: Any) -> None:
    if not callable(function):
        raise SettingError(f"{name} must be a function of an array of rows; got {format_value(function)}.")
