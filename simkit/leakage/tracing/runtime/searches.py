"""Follow the results of hyperparameter searches, whose inner fits are not traced."""

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn.model_selection
from sklearn.base import BaseEstimator, clone

from simkit.leakage.tracing.events import Fit, Key, SearchScore
from simkit.leakage.tracing.runtime.evaluations import EvaluationRecorder
from simkit.leakage.tracing.runtime.fit_properties import describe_configuration
from simkit.leakage.tracing.runtime.session import Session
from simkit.leakage.tracing.tables import (
    Table,
)


@dataclass
class _Search:
    """A fitted search, with what is needed to repeat the evaluation of its best candidate."""

    fit: Fit
    features: Table
    labels: Table
    splits: list[Any]


class SearchRecorder:
    """`chosen_configurations` gives the search behind each best configuration that the program has read."""

    def __init__(self, session: Session, evaluations: EvaluationRecorder) -> None:
        self._session, self._evaluations = session, evaluations
        self._searches: weakref.WeakKeyDictionary[Any, _Search] = weakref.WeakKeyDictionary()
        self.chosen_configurations: dict[str, Key] = {}

    def add_search(self, estimator: Any, fit: Fit, features: Table, labels: Table, splits: list[Any]) -> None:
        fit.role = "search"
        self._searches[estimator] = _Search(fit, features, labels, splits)

    def observe_attribute(self, estimator: Any, name: str, value: Any) -> None:
        """Note that the program reads a `best_*` attribute of a search."""
        search = self._searches.get(estimator) if isinstance(estimator, BaseEstimator) else None
        if search is None:
            return
        best = clone(estimator.estimator).set_params(**clone(estimator.best_params_, safe=False))
        candidate_count = len(estimator.cv_results_["params"])
        if name != "best_score_":
            if candidate_count > 1:
                self.chosen_configurations[describe_configuration(best)] = search.fit.key
            return
        intervention = self._session.intervention
        if not self._session.is_baseline and all(
            key.site != self._session.site for key in intervention.stop_after
        ):
            return
        # The folds of the best candidate are repeated, so that they are recorded.
        scorer = (
            estimator.scorer_[estimator.refit] if isinstance(estimator.scorer_, dict) else estimator.scorer_
        )
        model = (
            clone(estimator).set_params(refit=estimator.refit or True)
            if search.fit.key in intervention.nested_searches
            else best
        )
        self._evaluations.search = SearchScore(search.fit, candidate_count, float(value))
        random_state = np.random.get_state()  # noqa: NPY002
        try:
            sklearn.model_selection.cross_val_score(
                model, search.features, search.labels, scoring=scorer, cv=search.splits
            )
        finally:
            self._evaluations.search = None
            np.random.set_state(random_state)  # noqa: NPY002
