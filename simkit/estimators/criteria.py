"""The training error, and criteria that add a complexity penalty to it.

Formulas use err for the training error, n for the number of rows, d for the effective number of
parameters and h for the VC dimension.
"""

import math
from abc import abstractmethod
from dataclasses import field
from typing import ClassVar, Literal

import numpy as np

from simkit.core.component import component
from simkit.core.input_validation import Y_LIMIT
from simkit.estimators.base import Estimate, Estimator, Problem
from simkit.exceptions import SettingError
from simkit.utils.validation import validate_choice

_SELECTION_PURPOSE = "It is intended for model selection, not for estimating the risk."
_MIN_RESIDUAL_DOF = 1e-6  # A candidate with a smaller n - d interpolates.
_MIN_DENOMINATOR = 1e-18
_MIN_VC_DIMENSION = 1e-300  # Makes h ln(1/h) evaluate to 0 at h = 0.


@component
class TrainingError(Estimator):
    """The mean loss on the rows that the model was fitted to: err.

    Examples
    --------
    >>> TrainingError()
    TrainingError()
    """

    supports_sample_weight = True

    def estimate(self, problem: Problem) -> Estimate:
        return problem.make_full_fit_estimate(problem.training_error)


class Criterion(Estimator):
    """A closed-form function of err, n and the complexity of the fit to all rows.

    Attributes
    ----------
    complexity : "dof" or "vc"
        The attribute of `Fits` and `Traits` that the formula uses: d or h.
    supported_losses : tuple of str
    purpose : str
        A sentence for the note, on what the criterion estimates.
    """

    complexity: ClassVar[Literal["dof", "vc"]] = "dof"
    supported_losses: ClassVar[tuple[str, ...]]
    purpose: ClassVar[str] = ""

    @abstractmethod
    def evaluate_formula(self, err: np.ndarray, d: np.ndarray, n: int, loss_name: str) -> np.ndarray:
        """Compute the criterion from the training error `err` and the complexity `d`, all (B, M)."""

    @abstractmethod
    def format_formula(self, loss_name: str) -> str:
        """Format the formula for the note, because the bias of a criterion depends on its form."""

    def count_parameters(self, problem: Problem) -> np.ndarray:
        """Return the complexity of each fit to all rows, (B, M)."""
        count = getattr(problem.whole, self.complexity)[:, 0, 0]
        if self.complexity == "dof" and problem.batch.n_classes > 2 and problem.loss.name != "log":
            # err already sums over the K - 1 independent outputs, so the formulas take the d of one output.
            return count / (problem.batch.n_classes - 1)
        return count

    def estimate(self, problem: Problem) -> Estimate:
        d = self.count_parameters(problem)
        value = self.evaluate_formula(self._compute_fit_term(problem), d, problem.batch.n, problem.loss.name)
        return problem.make_full_fit_estimate(value)

    def _compute_fit_term(self, problem: Problem) -> np.ndarray:
        return problem.training_error

    def check(self, problem: Problem) -> None:
        if not getattr(problem.learner.traits, self.complexity):
            required = "an effective number of parameters" if self.complexity == "dof" else "a VC dimension"
            raise SettingError(
                f"{self} needs {required}, which {problem.learner} does not have. Use KFold or LeaveOneOut."
            )
        if problem.loss.name not in self.supported_losses:
            raise SettingError(
                f"{self} has no form for the {problem.loss.name} loss, only for "
                f"{' and '.join(self.supported_losses)}. Use one of those, or KFold or LeaveOneOut."
            )

    def note(self, problem: Problem) -> str:
        sentences = [f"Form: {self.format_formula(problem.loss.name)}.", self.purpose]
        if problem.learner.traits.searches:
            quantity = "number of parameters d" if self.complexity == "dof" else "VC dimension h"
            sentences.append(f"The {quantity} does not account for the search that selected the model.")
        return " ".join(filter(None, sentences))


@component
class _InformationCriterion(Criterion):
    """The common form of AIC and BIC, which differ in the penalty for each parameter."""

    noise: float | Literal["largest"] | None = None

    supported_losses = ("squared", "brier", "zero_one", "log")
    formulas: ClassVar[dict[str, str]]

    def __post_init__(self) -> None:
        if isinstance(self.noise, str):
            validate_choice("noise", self.noise, ["largest"])
        elif self.noise is not None:
            self._validate_number("noise", 0, Y_LIMIT)

    @abstractmethod
    def compute_parameter_penalty(self, n: int) -> float:
        """Compute the penalty for one parameter, in units of deviance."""

    def _select_variant(self, loss_name: str) -> str:
        """Return the key of `formulas` that applies."""
        return loss_name if self.noise is None and loss_name in ("squared", "log") else "additive"

    def estimate(self, problem: Problem) -> Estimate:
        is_saturated = self._find_saturated_fits(problem)
        if not is_saturated.any():
            return super().estimate(problem)
        n, value = problem.batch.n, np.full(is_saturated.shape, np.inf)
        d = np.where(is_saturated, n, self.count_parameters(problem))  # The noise estimate skips d = n.
        rows = ~is_saturated.all(1)
        value[rows] = self.evaluate_formula(
            self._compute_fit_term(problem)[rows], d[rows], n, problem.loss.name
        )
        return Estimate(np.where(is_saturated, np.inf, value))

    def _compute_fit_term(self, problem: Problem) -> np.ndarray:
        """Return err, times exp(-d/n)/(1 - d/n) where the likelihood has the variance RSS/(n - d)."""
        members, err = problem.learner.members, problem.training_error
        is_unbiased = [member.traits.unbiased_scale for member in members]
        if not any(is_unbiased) or self._select_variant(problem.loss.name) != "squared":
            return err
        assert problem.whole.dof is not None
        ratio = problem.whole.dof[:, 0, 0] / problem.batch.n
        is_adjusted = np.repeat(is_unbiased, [len(member.candidates) for member in members])
        return np.where(is_adjusted, _divide_by_positive(err * np.exp(-ratio), 1 - ratio), err)

    def _find_saturated_fits(self, problem: Problem) -> np.ndarray:
        """Find the fits (B, M) to a user's data whose training error says nothing about the noise.

        The formula tends to 0 for them. Simulations keep it, to measure that failure.
        """
        batch, err = problem.batch, problem.training_error
        if not batch.is_user_data or isinstance(self.noise, float):
            return np.zeros(err.shape, bool)
        d = self.count_parameters(problem)
        if batch.p + 1 >= batch.n:
            return (2 * d > batch.n) | (err == 0)
        return (d >= batch.n - _MIN_RESIDUAL_DOF) & (self._select_variant(problem.loss.name) != "additive")

    def note(self, problem: Problem) -> str:
        batch, note = problem.batch, super().note(problem)
        if not batch.is_user_data or isinstance(self.noise, float) or batch.p + 1 < batch.n:
            return note
        return f"{note} With p={batch.p} columns for n={batch.n} rows, it is infinite if d > n/2 or err = 0."

    def evaluate_formula(self, err: np.ndarray, d: np.ndarray, n: int, loss_name: str) -> np.ndarray:
        penalty = self.compute_parameter_penalty(n) * d / n
        match self._select_variant(loss_name):
            case "squared":
                return err * np.exp(penalty)
            case "log":
                return err + penalty / 2
            case _:
                return err + penalty * self._estimate_noise_variance(err, d, n)

    def _estimate_noise_variance(self, err: np.ndarray, d: np.ndarray, n: int) -> np.ndarray | float:
        """Return `noise` squared, or else n err/(n - d) of the candidate with the largest d < n, (B, 1)."""
        if isinstance(self.noise, float):
            return self.noise**2
        eligible_dof = np.where(d < n - _MIN_RESIDUAL_DOF, d, -np.inf)
        max_dof = eligible_dof.max(1, keepdims=True)
        if np.isinf(max_dof).any():
            raise SettingError(
                f"{self} estimates the noise from a candidate with d below n={n}, and there is none. "
                "Add a smaller candidate, or use AIC or BIC with a number for noise."
            )
        candidate_index = np.where(eligible_dof == max_dof, err, np.inf).argmin(1)[:, None]
        return np.take_along_axis(n * err / (n - d), candidate_index, 1)

    def format_formula(self, loss_name: str) -> str:
        variant = self._select_variant(loss_name)
        if variant != "additive":
            return self.formulas[variant]
        source = f"s = {self.noise:g}" if isinstance(self.noise, float) else "s from the largest candidate"
        return f"{self.formulas[variant]}, with {source}"

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if problem.loss.name == "log" and self.noise is not None:
            raise SettingError(f"{self} uses a noise level, and the log loss has none. Use AIC() or BIC().")
        if self.noise is None:
            _require_gaussian_noise(self, problem)


@component
class AIC(_InformationCriterion):
    """Akaike's information criterion on the scale of the risk. d includes the intercept.

    Under the squared loss it is err exp(2d/n), which ranks models as statsmodels does, and under the log
    loss err + d/n. With `noise`, and under the zero-one and Brier losses, it is err + 2 d s^2/n.

    Unless `noise` is a number, it is infinite on a user's data for a fit that interpolates, and, when
    p >= n - 1, for a fit with d > n/2 or err = 0.

    Parameters
    ----------
    noise : float or "largest", optional
        The standard deviation s. "largest" uses s^2 = n err/(n - d) of the candidate with the largest d < n.

    Examples
    --------
    >>> AIC()
    AIC()
    """

    purpose = "It estimates the in-sample error: the loss on new labels at the same X."
    formulas: ClassVar = {"squared": "err exp(2d/n)", "log": "err + d/n", "additive": "err + 2 d s^2/n"}

    def compute_parameter_penalty(self, n: int) -> float:
        return 2


@component
class BIC(_InformationCriterion):
    """Schwarz's criterion: `AIC` with log(n) instead of 2, so err n^(d/n) under the squared loss.

    Parameters
    ----------
    noise : float or "largest", optional
        As in `AIC`.

    Examples
    --------
    >>> BIC()
    BIC()
    """

    purpose = _SELECTION_PURPOSE
    formulas: ClassVar = {
        "squared": "err n^(d/n)",
        "log": "err + d log(n)/(2n)",
        "additive": "err + log(n) d s^2/n",
    }

    def compute_parameter_penalty(self, n: int) -> float:
        return math.log(n)


@component
class Cp(AIC):
    """Mallows's Cp, err + 2 d s^2/n: the same as ``AIC(noise="largest")``.

    Examples
    --------
    >>> Cp()
    Cp()
    """

    noise: float | Literal["largest"] | None = field(default="largest", init=False, repr=False)


@component
class AICc(Criterion):
    """`AIC` corrected for small samples (Hurvich and Tsai 1989). It is infinite for K >= n - 1.

    K is d + 1 if the likelihood has a noise variance or another estimated dispersion, and otherwise d. Under
    the squared loss the criterion is err exp(2K/(n - K - 1)), and under the log loss err + K/(n - K - 1).

    Examples
    --------
    >>> AICc()
    AICc()
    """

    supported_losses = ("squared", "log")
    purpose = _SELECTION_PURPOSE

    def check(self, problem: Problem) -> None:
        super().check(problem)
        _require_gaussian_noise(self, problem)

    def count_parameters(self, problem: Problem) -> np.ndarray:
        d = super().count_parameters(problem)
        if problem.loss.needs == "density":  # A family without a dispersion, such as Poisson, has scale 1.
            return d + (problem.whole.held_out[:, 0, 0, :, 1] != 1)
        return d + problem.loss.is_squared_error

    def evaluate_formula(self, err: np.ndarray, d: np.ndarray, n: int, loss_name: str) -> np.ndarray:
        penalty = _divide_by_positive(d, n - d - 1)
        value = err * np.exp(2 * penalty) if loss_name == "squared" else err + penalty
        return np.where(np.isinf(penalty), np.inf, value)

    def format_formula(self, loss_name: str) -> str:
        if loss_name == "squared":
            return "err exp(2K/(n - K - 1)), with K = d + 1"
        return "err + K/(n - K - 1), with K = d, plus 1 for an estimated dispersion"


@component
class GCV(Criterion):
    """Generalized cross-validation, err/(1 - d/n)^2 (ESL 7.52). It is infinite for d >= n.

    Examples
    --------
    >>> GCV()
    GCV()
    """

    supported_losses = ("squared", "brier")

    def evaluate_formula(self, err: np.ndarray, d: np.ndarray, n: int, loss_name: str) -> np.ndarray:
        return _divide_by_positive(err, np.maximum(1 - d / n, 0) ** 2)

    def format_formula(self, loss_name: str) -> str:
        return "err/(1 - d/n)^2"


@component
class SRM(Criterion):
    """Vapnik's structural risk bound (ESL 7.46), with e = a1 (h (ln(a2 n/h) + 1) - ln(eta/4))/n.

    Under the zero-one loss it is err + (e/2)(1 + sqrt(1 + 4 err/e)), and under the squared loss
    err/(1 - sqrt(e)), which is infinite for e >= 1.

    Parameters
    ----------
    eta : float
        The probability that the risk exceeds the bound.
    a1, a2 : float
        The constants in e. The worst case has a1 = 4 and a2 = 2.

    Examples
    --------
    >>> SRM(eta=0.1)
    SRM(eta=0.1)
    """

    eta: float = field(default=0.05, kw_only=True)
    a1: float = field(default=1.0, kw_only=True)
    a2: float = field(default=1.0, kw_only=True)

    complexity = "vc"
    supported_losses = ("squared", "zero_one")
    purpose = _SELECTION_PURPOSE

    def __post_init__(self) -> None:
        self._validate_number("eta", 0, 1, strict=True)
        self._validate_number("a1", 0, strict=True)
        self._validate_number("a2", 0, strict=True)

    def evaluate_formula(self, err: np.ndarray, d: np.ndarray, n: int, loss_name: str) -> np.ndarray:
        h = np.clip(d, _MIN_VC_DIMENSION, self.a2 * n)  # Above a2 n, e would decrease with h.
        e = self.a1 * (h * (np.log(self.a2 * n / h) + 1) - math.log(self.eta / 4)) / n
        if loss_name == "zero_one":
            return err + e / 2 * (1 + np.sqrt(1 + 4 * err / e))
        return _divide_by_positive(err, 1 - np.sqrt(e))

    def format_formula(self, loss_name: str) -> str:
        bound = "err + (e/2)(1 + sqrt(1 + 4 err/e))" if loss_name == "zero_one" else "err/(1 - sqrt(e))+"
        return f"{bound}, with e = {self.a1:g} (h (ln({self.a2:g} n/h) + 1) - ln({self.eta:g}/4))/n"


@component
class VCBound(Criterion):
    """The Vapnik-Chervonenkis upper bound on the risk, err + sqrt((8/n) ln(4((2n)^h + 1)/delta)).

    Parameters
    ----------
    delta : float
        The risk is below the bound with probability at least 1 - delta.

    Examples
    --------
    >>> VCBound(0.1)
    VCBound(delta=0.1)
    """

    delta: float = 0.05

    complexity = "vc"
    supported_losses = ("zero_one",)
    purpose = "It is an upper bound on the risk, not an estimate of it."

    def __post_init__(self) -> None:
        self._validate_number("delta", 0, 1, strict=True)

    def evaluate_formula(self, err: np.ndarray, d: np.ndarray, n: int, loss_name: str) -> np.ndarray:
        return err + np.sqrt(8 / n * (np.logaddexp(d * math.log(2 * n), 0) + math.log(4 / self.delta)))

    def format_formula(self, loss_name: str) -> str:
        return f"err + sqrt((8/n) ln(4((2n)^h + 1)/{self.delta:g}))"


def _require_gaussian_noise(criterion: Criterion, problem: Problem) -> None:
    if problem.loss.is_squared_error and not problem.learner.traits.gaussian:
        raise SettingError(
            f"{criterion} under the squared loss assumes Gaussian noise, which {problem.learner} does not. "
            "Pass loss='log' for the model's own criterion, or use KFold."
        )


def _divide_by_positive(err: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with infinity where `denominator` is negative or zero up to rounding."""
    return np.where(denominator <= _MIN_DENOMINATOR, np.inf, err / denominator)
