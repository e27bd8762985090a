"""Adapt users' functions and scikit-learn splitters to the estimator protocol."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any, Protocol

import numpy as np

from simkit.adapters.sklearn.splitters import split_rows
from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Learner
from simkit.core.splits import Splits
from simkit.core.time_order import must_preserve_time_order
from simkit.estimators.base import Estimate, Estimator, Problem
from simkit.estimators.cross_validation import LeaveOneOut, Resampling
from simkit.exceptions import SettingError, UserCodeError
from simkit.kernels.sampling.random_keys import derive_keys
from simkit.utils.global_random_state import restore_global_generators, seed_global_generators
from simkit.utils.representation import format_value
from simkit.utils.user_code import get_accepted_parameters
from simkit.utils.validation import require_arguments
from simkit.utils.warning_summary import record_fit_warnings

_OPTIONAL_PARAMETERS = ("learner", "loss", "rng", "groups", "time", "sample_weight")


class SupportsSplit(Protocol):
    """A scikit-learn splitter."""

    def split(self, *args: Any, **kwargs: Any) -> Any: ...


type EstimatorLike = Estimator | SupportsSplit | Callable[..., Any]


@component
class Splitter(Resampling):
    """The mean loss over the test rows of a scikit-learn splitter, which is seeded from the replicate."""

    splitter: Any

    def __repr__(self) -> str:
        return format_value(self.splitter)

    def splits(self, batch: Batch) -> Iterator[Splits]:
        units, time_order = self.units(batch), batch.time_order
        if type(self.splitter).__name__ == "LeaveOneGroupOut" and units is not None:
            # The same splits, without an explicit list of training rows for each.
            yield from LeaveOneOut().splits(batch)
            return
        splits_by_dataset = []
        for b, key in enumerate(next(self.keys(batch, 1))[:, 0]):
            splitter = deepcopy(self.splitter)
            if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
                splitter.random_state = int(key) % 2**32
            X, y = batch.decode(batch.X[b]), batch.labels(batch.y[b])
            groups = None if units is None else units[b]
            time = None if time_order is None else time_order[b]
            with restore_global_generators():
                seed_global_generators(int(key))
                splits_by_dataset.append(split_rows(splitter, X, y, groups, time))
        yield Splits.from_lists(splits_by_dataset, batch.n)

    def check(self, problem: Problem) -> None:
        try:
            super().check(problem)
        except SettingError:
            raise
        except ValueError as error:
            raise SettingError(f"{self} cannot split these {problem.batch.n} rows: {error}") from error


@component
class Function(Estimator):
    """A function `(X, y) -> error`, which may also declare any of `_OPTIONAL_PARAMETERS`.

    It may return an `Estimate` with bounds. If it declares `learner`, it is called once for each learner of a
    dict, with the same `rng` state.
    """

    function: Callable[..., Any]

    def __repr__(self) -> str:
        return format_value(self.function)

    @property
    def supports_sample_weight(self) -> bool:
        return bool(get_accepted_parameters(self.function, ["sample_weight"]))

    def check(self, problem: Problem) -> None:
        if problem.contaminated:
            raise SettingError(f"Contaminated cannot reach the fits inside the function {self}. Wrap KFold.")
        rule = f"The estimator {self} must take (X, y), and may name {', '.join(_OPTIONAL_PARAMETERS)}"
        names = get_accepted_parameters(self.function, _OPTIONAL_PARAMETERS)
        require_arguments(rule, self.function, "X", "y", **dict.fromkeys(names))
        if must_preserve_time_order(problem.batch) and "time" not in names:
            raise SettingError(
                f"The estimator {self} ignores time: it has no parameter named time. Add one, and train "
                "on earlier rows only."
            )

    def estimate(self, problem: Problem) -> Estimate:
        names = get_accepted_parameters(self.function, _OPTIONAL_PARAMETERS)
        learners = problem.learner.members if "learner" in names else [problem.learner]
        fields = np.concatenate([self._call_on_datasets(problem, learner) for learner in learners], 2)
        value, lower, upper = fields
        return Estimate(value) if np.isnan(fields[1:]).all() else Estimate(value, lower, upper)

    def _call_on_datasets(self, problem: Problem, learner: Learner) -> np.ndarray:
        """Return the value and the two bounds (3, B, M) for the M candidates of `learner`."""
        batch, M = problem.batch, len(learner.candidates)
        names = get_accepted_parameters(self.function, _OPTIONAL_PARAMETERS)
        keys = derive_keys(batch.keys, problem.label or repr(self))[:, 0]
        factories: dict[str, Callable[[int], Any]] = {
            "learner": lambda b: learner.get_original(),
            "loss": lambda b: problem.loss,
            "rng": lambda b: np.random.default_rng(int(keys[b])),
            "groups": lambda b: None if batch.units is None else batch.units[b].copy(),
            "time": lambda b: None if batch.time is None else batch.time[b].copy(),
            "sample_weight": lambda b: None if batch.sample_weight is None else batch.sample_weight[b].copy(),
        }
        fields = np.empty((3, len(batch), M))
        for b in range(len(batch)):
            X, y = batch.decode(batch.X[b]), batch.labels(batch.y[b])
            with restore_global_generators(), record_fit_warnings():
                seed_global_generators(int(keys[b]))
                result = self.function(X, y, **{name: factories[name](b) for name in names})
            fields[:, b] = self._convert_result(result, M)
        return fields

    def _convert_result(self, result: Any, M: int) -> np.ndarray:
        """Convert a number, a sequence or an `Estimate` to an array (3, M). A missing bound is infinite."""
        estimate = result if isinstance(result, Estimate) else Estimate(result)
        has_bounds = estimate.lower is not None or estimate.upper is not None
        fields = np.repeat([[np.nan], [-np.inf], [np.inf]] if has_bounds else np.full((3, 1), np.nan), M, 1)
        for index, value in enumerate([estimate.value, estimate.lower, estimate.upper]):
            if index and value is None:
                continue
            if value is None or isinstance(value, str | dict) or np.size(value) not in (1, M):
                expected = "one number" if M == 1 else f"one number, or one for each of the {M} candidates"
                raise UserCodeError(
                    f"The estimator {self} must return {expected}; got {format_value(value)}. "
                    "To give bounds, return Estimate(value, lower, upper)."
                )
            fields[index] = np.ravel(value)
        if (fields[1] > fields[2]).any():
            raise UserCodeError(
                f"The estimator {self} returned lower={format_value(estimate.lower)}, which exceeds "
                f"upper={format_value(estimate.upper)}."
            )
        return fields


def as_estimator(estimator: object) -> Estimator:
    """Convert a built-in estimator, a scikit-learn splitter or a function to an `Estimator`."""
    if isinstance(estimator, Estimator):
        return estimator
    if isinstance(estimator, type):
        raise SettingError(
            f"The estimator is the class {estimator.__name__} itself. Pass {estimator.__name__}()."
        )
    if hasattr(estimator, "split") and not isinstance(estimator, str):
        # scikit-learn's LeaveOneOut would list n (n - 1) training rows.
        return LeaveOneOut() if type(estimator).__name__ == "LeaveOneOut" else Splitter(estimator)
    if callable(estimator):
        return Function(estimator)
    raise SettingError(
        "An estimator must be a built-in such as KFold(10), a scikit-learn splitter, or a function "
        f"(X, y) -> error; got {format_value(estimator)}."
    )
