"""The rules that translate scikit-learn objects, by exact type and understood parameter values."""

import importlib
import pkgutil
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from simkit.core.learner import Learner
from simkit.exceptions import SettingError
from simkit.translation import rules
from simkit.translation.reordering import concatenate_candidates
from simkit.utils.representation import format_value

# Attributes other than parameters that do not affect predictions.
_NEUTRAL_ATTRIBUTES = {"_sklearn_output_config"}


class UnsupportedModelError(SettingError):
    """A model has no equivalent built-in learner. The message is the reason that results record."""


@dataclass(frozen=True)
class Rule:
    """A function that translates one type, and the parameters that it understands; see `register_rule`."""

    function: Callable[..., Any]
    free: Sequence[str] = ()
    restricted: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    path: str | None = None
    takes_list: bool = False
    accepts_sparse: bool | Callable[[Any, bool], bool] = False

    def is_sparse_supported(self, model: Any, is_scaled: bool) -> bool:
        return self.accepts_sparse(model, is_scaled) if callable(self.accepts_sparse) else self.accepts_sparse


_RULES: dict[type, Rule] = {}


def register_rule[F: Callable[..., Any]](*model_types: type, **options: Any) -> Callable[[F], F]:
    """Register the decorated function as the translation of exactly `model_types`.

    The function takes a model, and returns a `Learner` with one candidate or a `Transformer`. It raises
    `UnsupportedModelError` for parameter values that it cannot reproduce. The options are:

    - `free`: the parameters whose every valid value the function handles, or that do not affect predictions.
    - `restricted`: the supported values of each other parameter. An undeclared one prevents translation.
    - `path`: a parameter whose values share work. The function then takes a model and a tuple of distinct
      values, and returns a learner with one candidate for each, in order.
    - `takes_list`: the function takes a list of models, and returns a candidate for each.
    - `accepts_sparse`: the model gives the same predictions for sparse input as for dense input. A function
      decides that from the model, and from whether all its input columns have a scale near 1.
    """

    def register_function(function: F) -> F:
        _RULES.update(dict.fromkeys(model_types, Rule(function, **options)))
        return function

    return register_function


@cache
def _import_rule_modules() -> None:
    for module in pkgutil.iter_modules(rules.__path__):
        importlib.import_module(f"{rules.__name__}.{module.name}")


def find_rule(model: Any) -> Rule:
    """Return the rule for `model`, or raise `UnsupportedModelError` if none understands its parameters."""
    _import_rule_modules()
    name = type(model).__name__
    if (rule := _RULES.get(type(model))) is None:
        base = next((base for base in type(model).__mro__ if base in _RULES), None)
        if base is None or type(model).__module__.startswith("sklearn."):
            raise UnsupportedModelError(f"{name} has no translation.")
        raise UnsupportedModelError(f"{name} is a subclass of {base.__name__}, which may behave differently.")
    parameters = model.get_params(deep=False)
    for parameter, value in parameters.items():
        if parameter in rule.restricted:
            if format_value(value) not in map(format_value, rule.restricted[parameter]):
                raise UnsupportedModelError(f"{name}'s {parameter}={format_value(value)} has no translation.")
        elif parameter not in rule.free and parameter != rule.path:
            raise UnsupportedModelError(
                f"{name}'s parameter {parameter} is unknown to this version of simkit."
            )
    if extra_attributes := vars(model).keys() - vars(type(model)(**parameters)).keys() - _NEUTRAL_ATTRIBUTES:
        raise UnsupportedModelError(f"{name} has the unknown attribute {min(extra_attributes)}.")
    return rule


def translate_models(models: Sequence[Any]) -> Learner:
    """Translate `models` to one learner that has a candidate for each, in order."""
    model_rules = [find_rule(model) for model in models]

    def make_group_key(index: int) -> Any:
        model, rule = models[index], model_rules[index]
        return type(model) if rule.takes_list else make_parameter_key(model, omit=rule.path)

    learners, candidate_indices, candidate_count = [], [0] * len(models), 0
    for indices in group_indices(len(models), make_group_key):
        model, rule = models[indices[0]], model_rules[indices[0]]
        if rule.takes_list:
            learner, offsets = rule.function([models[i] for i in indices]), list(range(len(indices)))
        elif rule.path is None:
            learner, offsets = rule.function(model), [0] * len(indices)
        else:
            values = [getattr(models[i], rule.path) for i in indices]
            if not all(isinstance(value, Hashable) for value in values):
                raise UnsupportedModelError(f"{type(model).__name__}'s {rule.path} must be a single value.")
            distinct_values = tuple(dict.fromkeys(values))
            learner, offsets = rule.function(model, distinct_values), list(map(distinct_values.index, values))
        if not isinstance(learner, Learner):
            raise UnsupportedModelError(f"{type(model).__name__} does not predict.")
        for index, offset in zip(indices, offsets, strict=True):
            candidate_indices[index] = candidate_count + offset
        learners.append(learner)
        candidate_count += max(offsets) + 1
    return concatenate_candidates(learners, candidate_indices)


def group_indices(count: int, make_key: Callable[[int], Hashable]) -> list[list[int]]:
    """Group `range(count)` by key, in order of first appearance."""
    if count == 1:
        return [[0]]
    groups: dict[Hashable, list[int]] = {}
    for index in range(count):
        groups.setdefault(make_key(index), []).append(index)
    return list(groups.values())


def make_parameter_key(value: Any, omit: str | None = None) -> Hashable:
    """Return a key that is equal only for models of one type with equal parameters, other than `omit`."""
    if isinstance(value, list | tuple):
        return tuple(map(make_parameter_key, value))
    if hasattr(value, "get_params") and not isinstance(value, type):
        parameters = value.get_params(deep=False).items()
        return type(value), *(make_parameter_key(item) for name, item in parameters if name != omit)
    return id(value) if callable(value) else format_value(value)
