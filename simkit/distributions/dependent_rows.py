"""Linear regression on rows that are not independent."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.losses import Loss
from simkit.distributions.base import Distribution, LinearRisk, Sample, Vector, validate_vector
from simkit.distributions.gaussian import LinearGaussian
from simkit.distributions.noise import draw_gaussian_targets
from simkit.distributions.risk.expected_loss import compute_gaussian_loss
from simkit.kernels.sampling.variates import apply_autoregression, draw_standard_normal
from simkit.utils.limits import MAX_ROWS

_MAX_HORIZON = 10**6


@component
class _DependentRows(Distribution):
    beta: Vector = (1.0, 0.0, 0.0, 0.0, 0.0)
    noise: float = 1.0

    def __post_init__(self) -> None:
        self._set_field("beta", validate_vector(f"{type(self).__name__}'s beta", self.beta))
        self._validate_number("noise", 0)

    @property
    def width(self) -> int:
        return len(self.beta)

    def _make_sample(self, z: np.ndarray) -> Sample:
        """Make a sample from standard normals `z` (B, n, p + 1), whose last column is the noise."""
        X = np.ascontiguousarray(z[..., :-1])
        return Sample(X, X @ self.beta + self.noise * z[..., -1])


@component
class Clustered(_DependentRows):
    """y = x beta + noise z, with rows that are correlated within groups. The risk is on new groups.

    Parameters
    ----------
    beta : sequence of float
        One true coefficient for each column.
    noise : float
        The standard deviation of the noise.
    group_size : int
        Rows in each group; the last group may be smaller.
    within : float
        The correlation between two rows of one group, in each standard normal column of x and in z.

    Examples
    --------
    >>> Clustered([1, 0], group_size=3)
    Clustered(beta=[1.0, 0.0], group_size=3)
    """

    group_size: int = 5
    within: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_number("group_size", 1, MAX_ROWS, integer=True)
        self._validate_number("within", 0, 1)

    @cached_property
    def _marginal(self) -> LinearGaussian:
        return LinearGaussian(self.beta, self.noise)

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        groups = np.arange(n) // self.group_size
        group_effects = math.sqrt(self.within) * draw_standard_normal(
            rng, reps, int(groups[-1]) + 1, self.width + 1
        )
        row_effects = math.sqrt(1 - self.within) * draw_standard_normal(rng, reps, n, self.width + 1)
        z = group_effects[:, groups] + row_effects
        return replace(self._make_sample(z), groups=np.tile(groups, (reps, 1)))

    def fresh(self, rng: np.random.Generator, reps: int, size: int, target: np.ndarray | None) -> Sample:
        return self._marginal.draw(rng, reps, size)

    def linear_risk(self, link: Literal["identity", "logit"], loss: Loss) -> LinearRisk | None:
        return self._marginal.linear_risk(link, loss)


@component
class Autoregressive(_DependentRows):
    """y = x beta + noise z, where z and each column of x are AR(1) series. The risk is on future rows.

    Parameters
    ----------
    beta : sequence of float
        One true coefficient for each column.
    noise : float
        The standard deviation of the noise.
    phi : float
        The lag-1 autocorrelation of each series.
    horizon : int
        The risk is the mean over this many steps after the last row, given the observed series.

    Examples
    --------
    >>> Autoregressive([1, 0], phi=0.5)
    Autoregressive(beta=[1.0, 0.0], phi=0.5)
    """

    phi: float = 0.9
    horizon: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_number("phi", -1, 1, strict=True)
        self._validate_number("horizon", 1, _MAX_HORIZON, integer=True)

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        series = draw_standard_normal(rng, reps * (self.width + 1), n)
        apply_autoregression(series, self.phi)
        z = series.reshape(reps, -1, n).swapaxes(1, 2)
        return replace(
            self._make_sample(z), time=np.tile(np.arange(float(n)), (reps, 1)), target=z[:, -1].copy()
        )

    def fresh(self, rng: np.random.Generator, reps: int, size: int, target: np.ndarray | None) -> Sample:
        assert target is not None
        # h steps ahead, a series has mean phi^h times its last value, and variance 1 - phi^(2h).
        correlation = self.phi ** rng.integers(1, self.horizon + 1, (reps, size))
        innovation_scale = np.sqrt(1 - correlation**2)
        X = correlation[..., None] * target[:, None, :-1]
        X += innovation_scale[..., None] * draw_standard_normal(rng, reps, size, self.width)
        return draw_gaussian_targets(
            rng, X, X @ self.beta + self.noise * correlation * target[:, -1:], self.noise * innovation_scale
        )

    def linear_risk(self, link: Literal["identity", "logit"], loss: Loss) -> LinearRisk | None:
        def compute_risk(coef: np.ndarray, batch: Batch) -> np.ndarray:
            assert batch.target is not None
            error, last_state = coef[..., 1:] - self.beta, batch.target[:, None, None]
            last_error = (error * last_state[..., :-1]).sum(-1) - self.noise * last_state[..., -1]
            variance = (error * error).sum(-1) + self.noise**2
            correlations = self.phi ** np.arange(1, self.horizon + 1)
            step_risks = (
                compute_gaussian_loss(loss, coef[..., 0] + r * last_error, (1 - r * r) * variance)
                for r in correlations
            )
            return sum(step_risks, np.zeros_like(variance)) / self.horizon

        return compute_risk if loss.has_gaussian_closed_form else None
