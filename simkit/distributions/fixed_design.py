"""Regression in which only the noise is random."""

from operator import length_hint
from typing import Any

import numpy as np

from simkit.core.component import component
from simkit.core.learner import Traits
from simkit.core.losses import Loss
from simkit.distributions.base import (
    Distribution,
    Quadrature,
    Sample,
    Vector,
    validate_finite_array,
    validate_vector,
)
from simkit.distributions.noise import draw_gaussian_targets
from simkit.exceptions import SettingError
from simkit.utils.limits import MAX_ROWS, require_count


@component
class FixedDesign(Distribution):
    """y = X beta + noise z, with the same X in every replicate. The risk is on new targets at that X.

    Parameters
    ----------
    X : array-like, (n, p)
        The design matrix, which also determines n.
    beta : sequence of float
        One true coefficient for each column.
    noise : float
        The standard deviation of the noise.

    Examples
    --------
    >>> FixedDesign(np.random.default_rng(0).normal(size=(30, 2)), beta=[1, 0]).width
    2
    """

    X: Any
    beta: Vector
    noise: float = 1.0

    def __post_init__(self) -> None:
        require_count("rows in FixedDesign's X", length_hint(self.X), MAX_ROWS)
        X = np.asarray(self.X)
        self._set_field("X", validate_finite_array("FixedDesign's X", X[:, None] if X.ndim == 1 else X, 2))
        self._set_field("beta", validate_vector("FixedDesign's beta", self.beta))
        self._validate_number("noise", 0)
        if len(self.beta) != self.width:
            raise SettingError(
                f"FixedDesign needs one beta for each of the {self.width} columns of X; got {len(self.beta)}."
            )

    @property
    def width(self) -> int:
        return self.X.shape[1]

    def size(self, n: int | None) -> int:
        if n not in (None, len(self.X)):
            raise SettingError(f"FixedDesign's X has {len(self.X)} rows, but n={n}. Omit n.")
        return len(self.X)

    def draw(self, rng: np.random.Generator, reps: int, n: int) -> Sample:
        return draw_gaussian_targets(
            rng, np.tile(self.X, (reps, 1, 1)), np.tile(self.X @ self.beta, (reps, 1)), self.noise
        )

    def fresh(self, rng: np.random.Generator, reps: int, size: int, target: np.ndarray | None) -> Sample:
        rows = rng.integers(len(self.X), size=(reps, size))
        return draw_gaussian_targets(rng, self.X[rows], (self.X @ self.beta)[rows], self.noise)

    def quadrature(self, n: int, traits: Traits, loss: Loss) -> Quadrature | None:
        mean = (self.X @ self.beta)[None]
        nodes = Sample(self.X[None], mean, mean, self.noise)
        return Quadrature(n, lambda batch: nodes) if loss.has_gaussian_closed_form else None
