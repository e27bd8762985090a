"""Record the calls of estimators."""

import inspect
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sklearn.model_selection
from sklearn.base import BaseEstimator

from simkit.leakage.tracing.events import Fit, Key
from simkit.leakage.tracing.runtime.duplicates import TrainingRows
from simkit.leakage.tracing.runtime.evaluations import EvaluationRecorder
from simkit.leakage.tracing.runtime.fit_properties import (
    ENCODERS,
    describe_configuration,
    find_label_feature,
    get_stopping_ids,
    has_statistics,
    requires_labels,
)
from simkit.leakage.tracing.runtime.patching import Function, wrap_function
from simkit.leakage.tracing.runtime.propagation import FIT_ATTRIBUTE
from simkit.leakage.tracing.runtime.provenance import ProvenanceStore
from simkit.leakage.tracing.runtime.row_restriction import restrict_rows, transform_all_rows
from simkit.leakage.tracing.runtime.samplers import SamplerRecorder
from simkit.leakage.tracing.runtime.searches import SearchRecorder
from simkit.leakage.tracing.tables import (
    Table,
    compute_checksum,
    count_rows,
    is_table,
)

_FIT_METHODS = ("fit", "partial_fit", "fit_transform", "fit_predict", "fit_resample")
_PREDICTION_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")
_MAX_DUPLICATE_CHECKS = 10  # fits for each line


class EstimatorRecorder:
    """Wrap the methods of all subclasses of `BaseEstimator`, and record the outermost calls."""

    def __init__(self, store: ProvenanceStore, evaluations: EvaluationRecorder) -> None:
        self._store, self._session, self._evaluations = store, store.session, evaluations
        self.inner_splits: list[Any] | None = None  # collects the splits of the search that is being fitted
        self.samplers = SamplerRecorder(store)
        self.searches = SearchRecorder(store.session, evaluations)
        self._current_fit: Fit | None = None
        self._last_transformers: dict[type, Any] = {}
        self._patched_classes: set[type] = set()

    def install_patches(self) -> None:
        pending = [BaseEstimator]
        while pending:
            estimator_class = pending.pop()
            self._patch_class(estimator_class)
            pending += estimator_class.__subclasses__()
        original = inspect.getattr_static(BaseEstimator, "__init_subclass__").__func__

        def initialize_subclass(subclass: type, **kwargs: Any) -> None:
            original(subclass, **kwargs)
            self._patch_class(subclass)

        BaseEstimator.__init_subclass__ = classmethod(initialize_subclass)

    def _patch_class(self, estimator_class: type) -> None:
        handlers: dict[str, Function] = {"transform": self._handle_transform, "score": self._handle_score}
        for name in (*_FIT_METHODS, *_PREDICTION_METHODS):
            handlers[name] = self._handle_fit if name in _FIT_METHODS else self._handle_predict
        for owner in set(estimator_class.__mro__) - self._patched_classes:
            self._patched_classes.add(owner)
            for name in handlers.keys() & vars(owner).keys():
                method, handler = vars(owner)[name], partial(self._dispatch_call, name, handlers[name])
                if inspect.isfunction(method):
                    setattr(owner, name, wrap_function(method, handler))
                elif hasattr(method, "fn"):  # decorated by `available_if`
                    method.fn = wrap_function(method.fn, handler)

    def _dispatch_call(
        self, method: str, handler: Function, function: Function, estimator: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        if not self._session.is_recording:
            result = function(estimator, *args, **kwargs)
            if "fit" in method and (outer := self._current_fit):
                vars(estimator)[FIT_ATTRIBUTE] = outer.key
                outer.is_supervised = outer.is_supervised or requires_labels(estimator)
                outer.has_statistics = outer.has_statistics or has_statistics(estimator)
            return result
        for name in list(inspect.signature(function).parameters)[1 + len(args) : 3] if kwargs else []:
            if name not in kwargs or (args and name not in ("y", "Y")):
                break
            args = (*args, kwargs.pop(name))
        if (
            not args
            or type(estimator).__name__ in ENCODERS
            or not (is_table(args[0]) or isinstance(args[0], list | tuple))
        ):
            with self._session.suspend_recording():
                return function(estimator, *args, **kwargs)
        return handler(method, function, estimator, args, kwargs)

    def get_fit(self, estimator: Any) -> Fit | None:
        if FIT_ATTRIBUTE not in vars(estimator) and hasattr(estimator, "steps"):  # a pipeline of fitted steps
            estimator = estimator.steps[-1][1]
        return self._session.trace.fits.get(vars(estimator).get(FIT_ATTRIBUTE))  # type: ignore[arg-type]

    def record_fit(
        self, key: Key, name: str, configuration: str, features: Table, labels: Table, is_model: bool
    ) -> Fit:
        model_input = self._evaluations.describe_input(features)
        if configuration in self.searches.chosen_configurations and self._evaluations.search is None:
            model_input.steps |= {self.searches.chosen_configurations[configuration]}
        fit = self._session.trace.fits[key] = Fit(key, name, model_input, None, None, configuration)
        provenance = self._store.require_provenance(labels)
        if provenance.row_ids is not None and model_input.row_ids is not None:
            fit.label_ids, fit.label_checksum = provenance.row_ids, compute_checksum(labels)
            fit.label_lineage = provenance.lineage
            if self._session.is_baseline and is_model and key.occurrence < _MAX_DUPLICATE_CHECKS:
                self._evaluations.training_rows[key] = TrainingRows(features, labels, model_input.row_ids)
                self._evaluations.training_labels[key] = labels, provenance
                fit.label_column = find_label_feature(features, labels)
        return fit

    def _handle_fit(
        self, method: str, function: Function, estimator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        session = self._session
        key, all_features = session.make_key("fit"), args[0]
        is_model = method in ("fit", "partial_fit") and hasattr(estimator, "predict")
        if key in session.intervention.deferred_samplers:
            self.samplers.deferred[key] = estimator
            return args[:2]
        if is_model and len(args) > 1:
            args = (*self.samplers.resample_deferred(*args[:2]), *args[2:])
        allowed = session.intervention.allowed_rows.get(key)
        if allowed is not None:
            self._store.require_provenance(all_features)
            values = restrict_rows(self._store, [*args, *kwargs.values()], allowed)
            args, kwargs = tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :], strict=True))
            if not count_rows(args[0]) and type(estimator) in self._last_transformers:
                # It was fitted on test rows alone, so the fit on the training rows takes its place.
                vars(estimator).update(vars(self._last_transformers[type(estimator)]))
                session.trace.fits[key] = replace(
                    session.trace.fits[vars(estimator)[FIT_ATTRIBUTE]], key=key, was_restricted=True
                )
                return estimator if method == "fit" else estimator.transform(all_features)

        previous = self.get_fit(estimator) if method == "partial_fit" else None
        labels = args[1] if len(args) > 1 else None
        fit = self.record_fit(
            key, type(estimator).__name__, describe_configuration(estimator), args[0], labels, is_model
        )
        fit.is_supervised, fit.was_restricted = requires_labels(estimator), allowed is not None
        if previous and previous.features.row_ids is not None and fit.features.row_ids is not None:
            fit.features.row_ids = np.union1d(previous.features.row_ids, fit.features.row_ids)
            self._evaluations.training_rows.pop(key, None)
        is_search = isinstance(estimator, sklearn.model_selection._search.BaseSearchCV)
        self._current_fit, self.inner_splits = fit, [] if is_search else None
        try:
            with session.suspend_recording():
                result = function(estimator, *args, **kwargs)
            if is_search:
                self.searches.add_search(estimator, fit, args[0], labels, self.inner_splits or [])
        finally:
            self._current_fit = self.inner_splits = None
        vars(estimator)[FIT_ATTRIBUTE] = key
        fit.has_statistics |= has_statistics(estimator)
        fit.stopping_ids = get_stopping_ids(self._store, estimator, kwargs)
        if session.intervention.allowed_rows and hasattr(estimator, "transform"):
            self._last_transformers[type(estimator)] = deepcopy(estimator)

        if method == "fit_resample":
            return self.samplers.record_resampling(fit, args[:2], result)
        if method in ("fit_transform", "fit_predict"):
            if allowed is not None:
                result = transform_all_rows(
                    self._store, getattr(estimator, method.removeprefix("fit_")), all_features, fit, result
                )
            return self._register_transformed(fit, all_features, result)
        return result

    def _register_transformed(self, fit: Fit | None, features: Table, output: Table) -> Table:
        provenance = self._store.require_provenance(features)
        if (
            provenance.row_ids is None
            or not is_table(output)
            or count_rows(output) != len(provenance.row_ids)
        ):
            return output
        steps = provenance.steps | ({fit.key} if fit else set())
        return self._store.add_derived(output, replace(provenance, steps=steps))

    def _handle_transform(
        self, _: str, function: Function, estimator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        with self._session.suspend_recording():
            output = function(estimator, *args, **kwargs)
        return self._register_transformed(self.get_fit(estimator), args[0], output)

    def _handle_predict(
        self, _: str, function: Function, estimator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        with self._session.suspend_recording():
            output = function(estimator, *args, **kwargs)
        fit = self.get_fit(estimator)
        with self._session.report_failure():
            self._evaluations.record_prediction(fit, args[0], output, is_pretrained=fit is None)
        return output

    def _handle_score(
        self, _: str, function: Function, estimator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        call = partial(function, estimator, *args, **kwargs)
        return self._evaluations.record_score(
            call, self.get_fit(estimator), args[0], args[1] if len(args) > 1 else None
        )

    def handle_scorer(
        self,
        function: Function,
        scorer: Any,
        method_caller: Any,
        estimator: Any,
        X: Table,
        y_true: Table,
        **kwargs: Any,
    ) -> Any:
        """Call `_Scorer._score`, which is behind every `scoring=` argument."""
        if self._current_fit:  # inside a search
            return function(scorer, method_caller, estimator, X, y_true, **kwargs)
        scorer = copy(scorer)
        # The positive label is read from the signature of the original metric function.
        scorer._get_pos_label = partial(type(scorer)._get_pos_label, copy(scorer))
        scorer._score_func = self._evaluations.capture_scorer_metric(scorer._score_func, scorer._sign)
        call = partial(function, scorer, method_caller, estimator, X, y_true, **kwargs)
        if not self._session.is_recording:
            return call()
        return self._evaluations.record_score(call, self.get_fit(estimator), X, y_true)
