"""Find the scikit-learn models inside a learner, and translate those that have a built-in equivalent."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from simkit.adapters.base import is_sklearn_path
from simkit.core.batch import Batch
from simkit.core.learner import Learner
from simkit.core.losses import Loss
from simkit.estimators.tuning import Tuned
from simkit.exceptions import SettingError
from simkit.learners.collection import LearnerCollection
from simkit.learners.preprocessing.pipeline import Pipeline
from simkit.learners.preprocessing.screen import Screen
from simkit.translation.registry import UnsupportedModelError, translate_models
from simkit.translation.translated_learner import TranslatedLearner


def accelerate_learner(
    learner: Learner,
    batch: Batch,
    loss: Loss,
    accelerate: bool = True,
    stored_compiled_models: Collection[str] | None = None,
) -> tuple[Learner, list[dict[str, str]]]:
    """Translate the scikit-learn models in `learner` that `batch`, one sample dataset, and `loss` permit.

    Also returns a record for each model: its `learner`, its `path` ("compiled" or "general"), and the
    `reason` for the general path. A run that continues a stored one passes the `learner` of each compiled
    record as `stored_compiled_models`, and only those are translated.
    """
    records: list[dict[str, str]] = []

    def translate_nested(learner: Learner, batch: Batch) -> Learner:
        if not has_sklearn_model(learner):
            return learner
        if isinstance(learner, LearnerCollection):
            return LearnerCollection(
                {label: translate_nested(member, batch) for label, member in learner.learners.items()}
            )
        if isinstance(learner, Tuned | Screen | Pipeline):
            return replace(
                learner, learner=translate_nested(learner.learner, _make_inner_batch(learner, batch))
            )
        try:
            if not accelerate:
                raise UnsupportedModelError("The call has accelerate=False.")
            if stored_compiled_models is not None and repr(learner) not in stored_compiled_models:
                raise UnsupportedModelError("The stored run began on the general path.")
            translated = _translate_path(learner, batch, loss)
        except SettingError as error:
            records.append({"learner": repr(learner), "path": "general", "reason": str(error)})
            return learner
        records.append({"learner": repr(learner), "path": "compiled", "reason": ""})
        return translated

    return translate_nested(learner, batch), records


def describe_path(record: dict[str, str]) -> str:
    """Describe a record of `accelerate_learner` in a phrase."""
    if record["path"] == "compiled":
        return "run by simkit's own solver"
    return f"run by its own code: {record['reason'].removesuffix('.')}"


def has_sklearn_model(learner: Learner) -> bool:
    """Return whether `learner` is, or contains, an untranslated scikit-learn model."""
    if isinstance(learner, LearnerCollection):
        return any(map(has_sklearn_model, learner.members))
    if type(learner) in (Tuned, Screen, Pipeline):
        return has_sklearn_model(learner.learner)  # type: ignore[attr-defined]
    return is_sklearn_path(learner)


def _make_inner_batch(learner: Tuned | Screen | Pipeline, batch: Batch) -> Batch:
    """Return a batch like those that `learner` passes to its inner learner."""
    if isinstance(learner, Screen):
        return replace(batch, X=batch.X[..., : np.min(learner.keep)].copy(), schema=None)
    return learner.transform_first_dataset(batch) if isinstance(learner, Pipeline) else batch


def _translate_path(path: Any, batch: Batch, loss: Loss) -> Learner:
    from sklearn.base import clone

    path.check(batch, loss)  # rules assume valid parameters
    models = [
        clone(path.estimator).set_params(**clone(parameters, safe=False)) if parameters else path.estimator
        for parameters in path.candidates.parameters
    ]
    fast = translate_models(models)
    if batch.schema is not None and any(str(dtype).lower() == "float32" for dtype in batch.schema.dtypes):
        raise UnsupportedModelError("X has float32 columns, for which scikit-learn may use single precision.")
    if batch.sample_weight is not None:
        raise UnsupportedModelError("sample_weight has no translation.")
    fast.check(batch, loss)
    return TranslatedLearner(path, models, fast)
