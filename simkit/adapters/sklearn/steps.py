"""Fit and apply the steps of a pipeline one by one, so that fits can share or skip some of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simkit.adapters.sklearn.sample_weight import call_with_weights


@dataclass(frozen=True, eq=False)
class KernelColumns:
    """A transformer that keeps the columns of a kernel or distance matrix that belong to training rows."""

    columns: np.ndarray

    def transform(self, X: Any) -> np.ndarray:
        return np.asarray(X).take(self.columns, axis=1)


def is_passthrough(step: Any) -> bool:
    return step is None or isinstance(step, str)


def fit_transformers(
    steps: list[Any], X: Any, y: np.ndarray, sample_weight: np.ndarray | None
) -> tuple[list[Any], Any]:
    """Fit each of `steps` to the output of the previous one. Return the fitted ones, and the last output."""
    transformers = [step for step in steps if not is_passthrough(step)]
    for transformer in transformers:
        if hasattr(transformer, "fit_transform"):
            X = call_with_weights(transformer, "fit_transform", X, y, sample_weight)
        else:
            X = call_with_weights(transformer, "fit", X, y, sample_weight).transform(X)
    return transformers, X


def apply_transformers(transformers: list[Any], X: Any) -> Any:
    for transformer in transformers:
        X = transformer.transform(X)
    return X
