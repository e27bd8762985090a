"""Regression on one feature that is uniform on [-1, 1]."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.polynomial import legendre

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Traits
from simkit.core.losses import Loss
from simkit.distributions.base import Distribution, Quadrature, Sample, call_row_function
from simkit.distributions.noise import draw_gaussian_targets
from simkit.exceptions import SettingError
from simkit.kernels.sampling.variates import draw_uniform
from simkit.utils.representation import format_value

_MAX_PANEL_COUNT = 2048
_NODES_PER_PANEL = 4
_MAX_TARGET_DEGREE = 10_000


@cache
def _make_gauss_legendre_rule(order: int, panel_count: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return composite Gauss-Legendre nodes on [-1, 1], and weights that sum to 1."""
    x, weights = legendre.leggauss(order)
    nodes = (2 * np.arange(panel_count)[:, None] + 1 + x) / panel_count - 1
    return nodes.ravel(), np.tile(weights, panel_count) / (2 * panel_count)


@cache
def _make_projection_matrix(degree: int) -> np.ndarray:
    """Return the matrix that maps a function's values at the finest rule to its Legendre coefficients."""
    x, weights = _make_gauss_legendre_rule(_NODES_PER_PANEL, _MAX_PANEL_COUNT)
    return legendre.legvander(x, degree).T * weights * (2 * np.arange(degree + 1)[:, None] + 1)


def _compute_mean_squares(degree: int) -> np.ndarray:
    """Compute E[P_k(x)^2] = 1 / (2k + 1) for each Legendre polynomial up to `degree`."""
    return 1 / (2 * np.arange(degree + 1) + 1)


def _evaluate_series(coefficients: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Evaluate Legendre series with `coefficients` (B, Q + 1) at x (B or 1, N)."""
    return legendre.legval(x, coefficients.T[..., None], tensor=False) + 0 * x


class _UniformInput(Distribution):
    noise: float

    @property
    def width(self) -> int:
        return 1

    @abstractmethod
    def _compute_mean(self, x: np.ndarray, target: np.ndarray | None) -> np.ndarray:
        """Compute E[y | x] at x (B or 1, N)."""

    @abstractmethod
    def _project_onto_polynomials(
        self, degree: int, target: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the Legendre coefficients of E[y | x] up to `degree`, and the residual's mean square."""

    def fresh(self, rng: np.random.Generator, reps: int, size: int, target: np.ndarray | None) -> Sample:
        x = 2 * draw_uniform(rng, reps, size) - 1
        return replace(
            draw_gaussian_targets(rng, x[..., None], self._compute_mean(x, target), self.noise), target=target
        )

    def quadrature(self, n: int, traits: Traits, loss: Loss) -> Quadrature | None:
        if not loss.has_gaussian_closed_form:
            return None
        if traits.degree is not None and loss.is_squared_error:
            return Quadrature(traits.degree + 1, partial(self._make_polynomial_nodes, traits.degree))
        # A predictor that is not a polynomial may be discontinuous between any two training rows.
        panel_count = max(128, n) if traits.degree is None else max(64, 4 * traits.degree)
        panel_count = min(panel_count, _MAX_PANEL_COUNT)
        return Quadrature(_NODES_PER_PANEL * panel_count, partial(self._make_composite_nodes, panel_count))

    def _make_composite_nodes(self, panel_count: int, batch: Batch) -> Sample:
        x, weights = _make_gauss_legendre_rule(_NODES_PER_PANEL, panel_count)
        mean = self._compute_mean(x[None], batch.target)
        return Sample(x[None, :, None], mean, mean, self.noise, weights)

    def _make_polynomial_nodes(self, degree: int, batch: Batch) -> Sample:
        """Make degree + 1 nodes that give a polynomial's squared risk exactly.

        The part of E[y | x] that is orthogonal to all such polynomials adds to the noise variance.
        """
        x, weights = _make_gauss_legendre_rule(degree + 1)
        coefficients, residual_variance = self._project_onto_polynomials(degree, batch.target)
        mean = _evaluate_series(coefficients, x[None])
        return Sample(
            x[None, :, None], mean, mean, np.sqrt(self.noise**2 + residual_variance)[:, None], weights
        )


@component
class Curve(_UniformInput):
    """y = f(x) + noise z, with x uniform on [-1, 1].

    Parameters
    ----------
    f : callable
        Maps an array of x to an array of conditional means.
    noise : float
        The standard deviation of the noise.

    Examples
    --------
    >>> Curve(np.sin, noise=0.3)
    Curve(f=sin, noise=0.3)
    """

    f: Callable[[np.ndarray], np.ndarray]
    noise: float = 0.0

    def __post_init__(self) -> None:
        self._validate_number("noise", 0)
        try:
            call_row_function(self.f, _make_gauss_legendre_rule(_NODES_PER_PANEL)[0])
        except SettingError:
            raise
        except (TypeError, ValueError) as error:
            raise SettingError(
                f"Curve needs a function of an array of x, such as np.sin; "
                f"{format_value(self.f)} gave: {error}"
            ) from error

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        return self.fresh(rng, reps, n, None)

    def _compute_mean(self, x: np.ndarray, target: np.ndarray | None) -> np.ndarray:
        return call_row_function(self.f, x.ravel()).reshape(x.shape)

    def _project_onto_polynomials(
        self, degree: int, target: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        x, weights = _make_gauss_legendre_rule(_NODES_PER_PANEL, _MAX_PANEL_COUNT)
        values = call_row_function(self.f, x)
        coefficients = _make_projection_matrix(degree) @ values
        residual = (
            values
            - (coefficients * _compute_mean_squares(degree)) @ _make_projection_matrix(degree) / weights
        )
        return coefficients[None], np.array([weights @ residual**2])


@component
class Legendre(_UniformInput):
    """A `Curve` with a new random target function in each replicate, as in Learning From Data.

    The target is a sum of Legendre polynomials with standard normal coefficients, divided by the constant
    that makes its expected mean square 1.

    Parameters
    ----------
    degree : int
        The target's degree.
    noise : float
        The standard deviation of the noise.

    Examples
    --------
    >>> Legendre(5, noise=0.3)
    Legendre(degree=5, noise=0.3)
    """

    degree: int
    noise: float

    def __post_init__(self) -> None:
        self._validate_number("degree", 0, _MAX_TARGET_DEGREE, integer=True)
        self._validate_number("noise", 0)

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        target = rng.standard_normal((reps, self.degree + 1)) / np.sqrt(
            _compute_mean_squares(self.degree).sum()
        )
        return self.fresh(rng, reps, n, target)

    def _compute_mean(self, x: np.ndarray, target: np.ndarray | None) -> np.ndarray:
        assert target is not None
        return _evaluate_series(target, x)

    def _project_onto_polynomials(
        self, degree: int, target: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        assert target is not None
        return target[:, : degree + 1], (target**2 * _compute_mean_squares(self.degree))[:, degree + 1 :].sum(
            1
        )
