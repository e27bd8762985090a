"""Use a linear or generalized linear model from statsmodels as a learner."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.discrete.discrete_model import BinaryModel, Poisson
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import RegressionModel

from simkit.adapters.base import Predictor, RefitLearner, RowSubset
from simkit.core.batch import Batch
from simkit.core.learner import Traits, get_column_indices, validate_columns
from simkit.core.losses import Loss, PredictionType
from simkit.exceptions import SettingError
from simkit.kernels.sampling.random_keys import hash_text
from simkit.utils.representation import format_value


class Statsmodels(RefitLearner):
    """A statsmodels model, fitted with an intercept, whose degrees of freedom are its parameter count.

    `AIC()` and `BIC()` rank its fits exactly as its own `aic` and `bic_llf` do. For a Gaussian model that
    holds under the squared loss. For any other family it needs ``loss="log"``, the family's negative
    log-likelihood, and they are then the model's own values divided by 2n.

    Parameters
    ----------
    model_class : type
        Such as ``sm.OLS``, ``sm.GLM`` or ``sm.Logit``.
    columns : sequence of int or str, optional
        The columns of X to use; all by default.
    **options
        For the model's constructor, such as ``family``.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> Statsmodels(sm.OLS)
    Statsmodels(OLS)
    """

    def __init__(self, model_class: type, columns: Iterable[int | str] | None = None, **options: Any) -> None:
        if not (isinstance(model_class, type) and hasattr(model_class, "fit")):
            raise SettingError(
                f"Statsmodels needs a model class such as sm.OLS; got {format_value(model_class)}."
            )
        if isinstance(family := options.get("family"), type):
            raise SettingError(f"The family is the class {family.__name__} itself. Pass {family.__name__}().")
        if array_options := [name for name, value in options.items() if np.ndim(value)]:
            raise SettingError(
                f"Statsmodels cannot split {array_options[0]}, which has a value for each row, into folds."
            )
        self.model_class, self.options = model_class, options
        self.columns = validate_columns("Statsmodels", columns)

    def __repr__(self) -> str:
        settings = {"columns": self.columns, **self.options}
        arguments = [
            f"{name}={_format_option(value)}" for name, value in settings.items() if value is not None
        ]
        return f"Statsmodels({', '.join([self.model_class.__name__, *arguments])})"

    @cached_property
    def _family(self) -> Any:
        if issubclass(self.model_class, RegressionModel | GLM) and self.model_class.__name__ != "QuantReg":
            return self.options.get("family") or families.Gaussian()
        if issubclass(self.model_class, Poisson):
            return families.Poisson()
        return families.Binomial() if issubclass(self.model_class, BinaryModel) else None

    @cached_property
    def traits(self) -> Traits:
        family = self._family
        if family is None:
            return Traits("regression")
        if isinstance(family, families.Binomial):
            return Traits("classification", probabilities=True, dof=True, vc=True)
        gaussian = isinstance(family, families.Gaussian)
        likelihood = Loss("log", _NegativeLogLikelihood(_format_option(family), family), "density")
        traits = Traits("regression", dof=True, likelihood=likelihood, gaussian=gaussian)
        if _is_linear_gaussian(family):
            return replace(traits, link="identity", degree=1, vc=True)
        return replace(traits, unbiased_scale=gaussian)

    def check(self, batch: Batch, loss: Loss) -> None:
        super().check(batch, loss)
        get_column_indices(self.columns, batch, self)

    def fit_candidate(self, training_set: RowSubset, candidate: int, contaminated: bool) -> Predictor:
        X, column_indices = training_set.X, get_column_indices(self.columns, training_set.batch, self)
        # A constant column would duplicate the intercept.
        column_indices = column_indices[np.ptp(X[:, column_indices], axis=0) > 0]
        model = self.model_class(training_set.y, _make_design_matrix(X, column_indices), **self.options)
        fit_options = {"disp": 0} if issubclass(self.model_class, BinaryModel | Poisson) else {}
        return _StatsmodelsPredictor(
            model.fit(**fit_options), column_indices, training_set.batch.p, self._family
        )


def _is_linear_gaussian(family: Any) -> bool:
    return isinstance(family, families.Gaussian) and getattr(family.link, "power", None) == 1


def _format_option(value: Any) -> str:
    if not isinstance(value, families.Family):
        return format_value(value)
    shape_parameters = [
        f"{name}={getattr(value, name)}" for name in ("alpha", "var_power") if hasattr(value, name)
    ]
    return f"{type(value).__name__}({', '.join([f'{type(value.link).__name__}()', *shape_parameters])})"


def _make_design_matrix(X: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(X)), X[:, column_indices]])


@dataclass(frozen=True)
class _NegativeLogLikelihood:
    """The loss of densities (..., 3) of this `family`, and NaN for those of any other family."""

    name: str
    family: Any = field(compare=False)

    def __call__(self, y: np.ndarray, density: np.ndarray) -> np.ndarray:
        y, mean, scale, code = np.broadcast_arrays(y, *np.moveaxis(density, -1, 0))
        is_own_family, losses = code == _get_family_code(self.family), np.full(y.shape, np.nan)
        losses[is_own_family] = -self.family.loglike_obs(
            y[is_own_family], mean[is_own_family], scale=scale[is_own_family]
        )
        return losses


def _get_family_code(family: Any) -> int:
    """Return the number that identifies `family` in a density prediction."""
    return hash_text(_format_option(family)) % 2**32


@dataclass(frozen=True, eq=False)
class _StatsmodelsPredictor(Predictor):
    results: Any
    column_indices: np.ndarray
    p: int
    family: Any

    @property
    def coef(self) -> np.ndarray:
        coef = np.zeros(1 + self.p)
        coef[np.append(0, 1 + self.column_indices)] = self.results.params
        return coef

    @property
    def dof(self) -> float:
        return self.results.df_model + 1

    def predict(self, subset: RowSubset, needs: PredictionType) -> np.ndarray:
        design = _make_design_matrix(subset.X, self.column_indices)
        mean = self.results.model.predict(self.results.params, design)
        if needs != "density":
            return mean
        scale = self.results.scale
        if _is_linear_gaussian(self.family):
            scale *= self.results.df_resid / self.results.nobs  # the maximum likelihood variance, as in `llf`
        return np.column_stack(np.broadcast_arrays(mean, scale, _get_family_code(self.family)))
