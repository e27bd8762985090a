"""Convert a `learner` argument to a Learner."""

from collections.abc import Mapping
from typing import Any

from simkit.core.learner import Learner
from simkit.exceptions import SettingError
from simkit.learners.collection import LearnerCollection
from simkit.utils.representation import format_value
from simkit.utils.validation import label_components


def as_learner(learner: Any) -> Learner:
    """Convert a built-in, a model with `fit` and `predict`, or a dict or list of those, to a Learner."""
    if isinstance(learner, Learner):
        return learner
    if isinstance(learner, Mapping | list | tuple):
        members = label_components("learner", learner)
        return LearnerCollection({label: as_learner(member) for label, member in members.items()})
    if isinstance(learner, type):
        is_statsmodels = learner.__module__.startswith("statsmodels")
        replacement = f"Statsmodels({learner.__name__})" if is_statsmodels else f"{learner.__name__}(...)"
        raise SettingError(f"The learner is the class {learner.__name__} itself. Pass {replacement}.")
    if type(learner).__module__.startswith("statsmodels."):
        class_name = type(getattr(learner, "model", learner)).__name__
        raise SettingError(
            f"This {class_name} already holds its data, so it cannot be refitted to other rows. "
            f"Pass Statsmodels(sm.{class_name})."
        )
    parameters = learner.get_params() if hasattr(learner, "get_params") else {}
    if nested_learners := [value for value in parameters.values() if isinstance(value, Learner)]:
        raise SettingError(
            f"{type(learner).__name__} cannot hold the simkit learner {nested_learners[0]}. Use a "
            "scikit-learn model in it, or compose with Screen and Tuned."
        )
    # A stacking estimator has no `predict` until it is fitted.
    if hasattr(learner, "fit") and (hasattr(learner, "predict") or hasattr(learner, "final_estimator")):
        from simkit.adapters.sklearn.learner import Path

        return Path(learner)
    raise SettingError(
        "A learner must be a built-in such as Ridge(1.0), or have fit and predict; "
        f"got {format_value(learner)}."
    )
