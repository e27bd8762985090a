"""Distributions with normal features, under which a linear predictor is also normal."""

from functools import cached_property, partial
from typing import Literal

import numpy as np
from numpy.polynomial import hermite_e

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Traits
from simkit.core.losses import Loss
from simkit.distributions.base import (
    BINARY_CLASSES,
    Distribution,
    LinearRisk,
    Quadrature,
    Sample,
    Vector,
    validate_vector,
)
from simkit.distributions.noise import draw_class_labels, draw_gaussian_targets
from simkit.distributions.risk.expected_loss import compute_gaussian_loss
from simkit.distributions.risk.logistic import compute_logistic_risk
from simkit.kernels.sampling.variates import apply_autoregression, draw_standard_normal
from simkit.utils.limits import MAX_COLUMNS

_MAX_QUADRATURE_COLUMNS = 256


def _draw_correlated_normal(rng: np.random.Generator, reps: int, n: int, p: int, rho: float) -> np.ndarray:
    """Draw X (reps, n, p) with unit variances and correlation rho^|i - j| between columns i and j."""
    X = draw_standard_normal(rng, reps, n, p)
    if rho:
        apply_autoregression(X.reshape(-1, p), rho)
    return X


def _whiten_slopes(slopes: np.ndarray, rho: float) -> np.ndarray:
    """Express `slopes` (..., p) on the independent normals that generate x, so that u'v is a covariance."""
    if not rho:
        return slopes
    reversed_slopes, innovation_scale = slopes[..., ::-1].copy(), np.sqrt(1 - rho * rho)
    reversed_slopes[..., 0] *= innovation_scale
    apply_autoregression(reversed_slopes.reshape(-1, slopes.shape[-1]), rho)
    reversed_slopes[..., -1] /= innovation_scale
    return np.ascontiguousarray(reversed_slopes[..., ::-1])


class _GaussianFeatures(Distribution):
    """x is normal with correlation rho^|i - j|, and y depends on it through intercept + x beta."""

    beta: Vector
    rho: float
    intercept: float

    def __post_init__(self) -> None:
        self._set_field("beta", validate_vector(f"{type(self).__name__}'s beta", self.beta))
        self._validate_number("rho", -1, 1, strict=True)
        self._validate_number("intercept")

    @property
    def width(self) -> int:
        return len(self.beta)

    @cached_property
    def _slopes(self) -> np.ndarray:
        return np.array(self.beta)

    def _draw_features(self, rng: np.random.Generator, reps: int, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw X (reps, n, p), and return it with its linear predictor (reps, n)."""
        X = _draw_correlated_normal(rng, reps, n, self.width, self.rho)
        return X, (X.reshape(-1, self.width) @ self._slopes).reshape(reps, n) + self.intercept


@component
class LinearGaussian(_GaussianFeatures):
    """Linear regression with normal features: y = intercept + x beta + noise z.

    The squared and absolute risks of a linear model are exact.

    Parameters
    ----------
    beta : sequence of float
        One true coefficient for each column.
    noise : float
        The standard deviation of the normal noise.
    rho : float
        Columns i and j have unit variance and correlation rho^|i - j|.
    intercept : float

    Examples
    --------
    >>> LinearGaussian([1, 0], noise=0.5)
    LinearGaussian(beta=[1.0, 0.0], noise=0.5)
    """

    beta: Vector
    noise: float = 1.0
    rho: float = 0.0
    intercept: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_number("noise", 0)

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        return draw_gaussian_targets(rng, *self._draw_features(rng, reps, n), self.noise)

    def linear_risk(self, link: Literal["identity", "logit"], loss: Loss) -> LinearRisk | None:
        return partial(self._compute_linear_risk, loss) if loss.has_gaussian_closed_form else None

    def quadrature(self, n: int, traits: Traits, loss: Loss) -> Quadrature | None:
        """Return Gauss-Hermite nodes if p = 1, or else 2p points with the mean and covariance of x."""
        degree, p = traits.degree, self.width
        if (
            not loss.is_squared_error
            or degree is None
            or (p > 1 and (degree > 1 or p > _MAX_QUADRATURE_COLUMNS))
        ):
            return None
        if p == 1:
            x, weights = hermite_e.hermegauss(max(degree, 1) + 1)
            X, weights = x.reshape(1, -1, 1), weights / weights.sum()
        else:
            X, weights = np.sqrt(p) * np.vstack([np.eye(p), -np.eye(p)])[None], np.full(2 * p, 0.5 / p)
            apply_autoregression(X[0], self.rho)
        mean = X @ self._slopes + self.intercept
        return Quadrature(len(weights), lambda batch: Sample(X, mean, mean, self.noise, weights))

    def _compute_linear_risk(self, loss: Loss, coef: np.ndarray, batch: Batch) -> np.ndarray:
        error = _whiten_slopes(coef[..., 1:] - self._slopes, self.rho)
        variance = np.einsum("...j,...j", error, error) + self.noise**2
        return compute_gaussian_loss(loss, coef[..., 0] - self.intercept, variance)


@component
class LogisticGaussian(_GaussianFeatures):
    """Labels 0 and 1 with log odds intercept + x beta, for normal features.

    The risk of a linear model is a one-dimensional integral under every loss.

    Parameters
    ----------
    beta : sequence of float
        One true coefficient for each column.
    rho : float
        Columns i and j have unit variance and correlation rho^|i - j|.
    intercept : float

    Examples
    --------
    >>> LogisticGaussian([1, 0], rho=0.5)
    LogisticGaussian(beta=[1.0, 0.0], rho=0.5)
    """

    beta: Vector
    rho: float = 0.0
    intercept: float = 0.0

    @property
    def classes(self) -> np.ndarray:
        return BINARY_CLASSES

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        X, log_odds = self._draw_features(rng, reps, n)
        return draw_class_labels(rng, X, (1 + np.tanh(log_odds / 2)) / 2)

    def linear_risk(self, link: Literal["identity", "logit"], loss: Loss) -> LinearRisk | None:
        true_slopes = _whiten_slopes(self._slopes, self.rho)

        def compute_risk(coef: np.ndarray, batch: Batch) -> np.ndarray:
            return compute_logistic_risk(
                self.intercept, true_slopes, coef[..., 0], _whiten_slopes(coef[..., 1:], self.rho), link, loss
            )

        return compute_risk


@component
class PureNoise(Distribution):
    """Normal features and an independent label with P(y = 1) = 1/2, so every zero-one risk is 1/2.

    The class counts are random, because fixed counts would bias correct cross-validation.

    Parameters
    ----------
    p : int
        The number of columns.

    Examples
    --------
    >>> PureNoise(20)
    PureNoise(p=20)
    """

    p: int

    def __post_init__(self) -> None:
        self._validate_number("p", 1, MAX_COLUMNS, integer=True)

    @property
    def width(self) -> int:
        return self.p

    @property
    def classes(self) -> np.ndarray:
        return BINARY_CLASSES

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        return draw_class_labels(rng, draw_standard_normal(rng, reps, n, self.p), np.full((reps, n), 0.5))

    def constant_risk(self, loss: Loss) -> float | None:
        return 0.5 if loss.name in ("zero_one", "auc") else None

    def linear_risk(self, link: Literal["identity", "logit"], loss: Loss) -> LinearRisk | None:
        return LogisticGaussian(np.zeros(self.p)).linear_risk(link, loss)
