"""Patches for the library functions that are not methods of estimators or splitters."""

import inspect
from functools import partial
from typing import Any

from simkit.leakage.tracing.metrics import IMPLIED_METRICS, SKLEARN_METRICS
from simkit.leakage.tracing.runtime.estimators import EstimatorRecorder
from simkit.leakage.tracing.runtime.evaluations import EvaluationRecorder
from simkit.leakage.tracing.runtime.fit_properties import collect_stopping_ids
from simkit.leakage.tracing.runtime.patching import Function, Patcher
from simkit.leakage.tracing.runtime.propagation import FIT_ATTRIBUTE
from simkit.leakage.tracing.runtime.provenance import Provenance, ProvenanceStore

_DATA_ATTRIBUTE = "_simkit_data"
# The fits and scores inside these are diagnostics, not results.
_DIAGNOSTICS = (
    "sklearn.inspection:partial_dependence",
    "sklearn.inspection:permutation_importance",
    "sklearn.model_selection:learning_curve",
    "sklearn.model_selection:permutation_test_score",
    "sklearn.model_selection:validation_curve",
)
_UNTRACED_EVALUATIONS = ("lightgbm:cv", "xgboost:cv")
_BLOCKING_CALLS = (
    "matplotlib:use",
    "matplotlib.pyplot:ginput",
    "matplotlib.pyplot:pause",
    "matplotlib.pyplot:show",
    "matplotlib.pyplot:waitforbuttonpress",
    "plotly.basedatatypes:BaseFigure.show",
    "webbrowser:open",
)


def _bind_arguments(function: Function, args: Any, kwargs: Any) -> dict[str, Any]:
    return inspect.signature(function).bind(*args, **kwargs).arguments


def _run_in_one_process(function: Function, parallel: Any, *args: Any, **kwargs: Any) -> None:
    """Initialize `joblib.Parallel` without worker processes, whose fits could not be traced."""
    if kwargs.get("prefer") == "threads" or kwargs.get("require") == "sharedmem":
        function(parallel, *args, **kwargs)
    else:
        function(parallel, 1, *args[1:], **{name: kwargs[name] for name in kwargs.keys() - {"n_jobs"}})


class LibraryRecorder:
    """Record metrics, `cross_val_predict`, and the native interfaces of LightGBM and XGBoost."""

    def __init__(
        self, store: ProvenanceStore, evaluations: EvaluationRecorder, estimators: EstimatorRecorder
    ) -> None:
        self._store, self._session = store, store.session
        self._evaluations, self._estimators = evaluations, estimators

    def install_patches(self, patcher: Patcher) -> None:
        for name in (*SKLEARN_METRICS, *IMPLIED_METRICS):
            patcher.add_patch(f"sklearn.metrics:{name}", self._evaluations.handle_metric)
        for name in ("geometric_mean_score", "sensitivity_score", "specificity_score"):
            patcher.add_patch(f"imblearn.metrics:{name}", self._evaluations.handle_metric)
        patcher.add_patch("sklearn.metrics._scorer:_Scorer._score", self._estimators.handle_scorer)
        patcher.add_patch("sklearn.model_selection:cross_val_predict", self._predict_out_of_fold)
        patcher.add_patch("joblib:Parallel.__init__", _run_in_one_process)
        for target in _DIAGNOSTICS:
            patcher.add_patch(target, self._call_untraced)
        for target in _UNTRACED_EVALUATIONS:
            patcher.add_patch(target, partial(self._call_untraced_evaluation, target.replace(":", ".")))
        for target in _BLOCKING_CALLS:
            patcher.add_patch(target, lambda *args, **kwargs: None)
        for target in ("lightgbm:Dataset", "xgboost:DMatrix", "xgboost:QuantileDMatrix"):
            patcher.add_patch(f"{target}.__init__", self._initialize_dataset)
        for package in ("lightgbm", "xgboost"):
            patcher.add_patch(f"{package}:train", self._train_booster)
            patcher.add_patch(f"{package}:Booster.predict", self._predict_with_booster)

    def _call_untraced(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        with self._session.suspend_recording():
            return function(*args, **kwargs)

    def _call_untraced_evaluation(self, name: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._session.is_recording:
            self._session.trace.notes.append(f"The scores of {name} at {self._session.location}.")
        return self._call_untraced(function, *args, **kwargs)

    def _predict_out_of_fold(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        first_index = len(self._evaluations.predictions)
        output = function(*args, **kwargs)
        if not self._session.is_recording:
            return output
        row_ids = self._store.require_provenance(_bind_arguments(function, args, kwargs)["X"]).row_ids
        predictions = frozenset(range(first_index, len(self._evaluations.predictions)))
        return self._store.add_derived(output, Provenance(row_ids, predictions=predictions, is_loaded=True))

    def _initialize_dataset(self, function: Function, dataset: Any, /, *args: Any, **kwargs: Any) -> None:
        function(dataset, *args, **kwargs)
        if self._session.is_recording:
            arguments = _bind_arguments(function, (dataset, *args), kwargs)
            setattr(dataset, _DATA_ATTRIBUTE, (arguments["data"], arguments.get("label")))

    def _train_booster(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        arguments = _bind_arguments(function, args, kwargs)
        data = getattr(arguments.get("dtrain", arguments.get("train_set")), _DATA_ATTRIBUTE, None)
        if not self._session.is_recording or data is None:
            return function(*args, **kwargs)
        name = f"{function.__module__.partition('.')[0]}.train"
        fit = self._estimators.record_fit(
            self._session.make_key("fit"), name, repr(arguments["params"]), data[0], data[1], is_model=True
        )
        booster = self._call_untraced(function, *args, **kwargs)
        fit.is_supervised = True
        setattr(booster, FIT_ATTRIBUTE, fit.key)
        if hasattr(booster, "best_iteration") and (booster.best_iteration or name == "xgboost.train"):
            monitored = arguments.get("valid_sets") or [pair[0] for pair in arguments.get("evals") or []]
            datasets = monitored if isinstance(monitored, list | tuple) else [monitored]
            tables = [getattr(dataset, _DATA_ATTRIBUTE, (None,))[0] for dataset in datasets]
            fit.stopping_ids = collect_stopping_ids(self._store, tables, name)
        return booster

    def _predict_with_booster(
        self, function: Function, booster: Any, data: Any, *args: Any, **kwargs: Any
    ) -> Any:
        output = self._call_untraced(function, booster, data, *args, **kwargs)
        if self._session.is_recording:
            fit = self._estimators.get_fit(booster)
            features = (
                vars(data)[_DATA_ATTRIBUTE][0] if _DATA_ATTRIBUTE in getattr(data, "__dict__", ()) else data
            )
            self._evaluations.record_prediction(fit, features, output, is_pretrained=fit is None)
        return output
