"""Record predictions, and the metrics that the program computes from them."""

import inspect
import sys
from dataclasses import replace
from traceback import walk_stack
from typing import Any

import numpy as np
import pandas as pd

from simkit.leakage.tracing.events import (
    Evaluation,
    Fit,
    Key,
    LabelOrigin,
    Metric,
    ModelInput,
    Prediction,
    RowIds,
    SearchScore,
    get_row_numbers,
    get_source_ids,
)
from simkit.leakage.tracing.metrics import (
    IMPLIED_METRICS,
    SKLEARN_METRICS,
    compute_metric,
    describe_metric,
)
from simkit.leakage.tracing.records import is_library_file
from simkit.leakage.tracing.runtime.duplicates import TrainingRows
from simkit.leakage.tracing.runtime.patching import Function
from simkit.leakage.tracing.runtime.provenance import Provenance, ProvenanceStore
from simkit.leakage.tracing.tables import (
    Table,
    compute_checksum,
    count_rows,
    find_positions,
    hash_rows,
    is_table,
)


def _get_call_path() -> tuple[tuple[str, int], ...]:
    frames = ((frame.f_code.co_filename, line) for frame, line in walk_stack(sys._getframe()))
    return tuple(frame for frame in frames if not is_library_file(frame[0]))


class EvaluationRecorder:
    """Add evaluations to the trace."""

    def __init__(self, store: ProvenanceStore) -> None:
        self._store, self._session = store, store.session
        self.predictions: list[Prediction] = []
        self.training_rows: dict[Key, TrainingRows] = {}
        self.training_labels: dict[Key, tuple[Table, Provenance]] = {}
        self.search: SearchScore | None = None
        self._output_hashes: list[int] = []
        self._is_scoring = False
        self._nested_metric: tuple[Metric, Any] | None = None

    def describe_input(self, features: Table) -> ModelInput:
        provenance = self._store.require_provenance(features)
        checksum = np.zeros((2, 0)) if provenance.row_ids is None else compute_checksum(features)
        return ModelInput(
            provenance.row_ids, checksum, provenance.lineage, provenance.steps, provenance.split_site
        )

    def record_prediction(
        self, fit: Fit | None, features: Table, output: Any, is_pretrained: bool
    ) -> int | None:
        """Record a prediction, attach it to `output`, and return its index."""
        model_input = self.describe_input(features)
        if model_input.row_ids is None or not is_table(output) or count_rows(output) != count_rows(features):
            return None
        index = len(self.predictions)
        self.predictions.append(Prediction(fit, model_input, hash_rows(features), is_pretrained))
        self._output_hashes.append(int(hash_rows(output).sum()))
        steps = frozenset({fit.key} if fit else ())  # for a prediction that becomes a feature
        provenance = Provenance(
            model_input.row_ids, steps=steps, predictions=frozenset({index}), is_loaded=True
        )
        self._store.add_derived(output, provenance)
        return index

    def _find_predictions(self, y_pred: Table) -> list[Prediction]:
        provenance = self._store.get_provenance(y_pred) or Provenance()
        indices = sorted(provenance.predictions)
        if len(indices) > 1:  # a frame can hold the predictions of several models
            output_hash = int(hash_rows(y_pred).sum())
            indices = [index for index in indices if self._output_hashes[index] == output_hash][
                -1:
            ] or indices
        if indices or provenance.is_loaded:
            return [self.predictions[index] for index in indices]
        # Predictions that were collected in a Python list are the latest ones.
        row_count = 0
        for count, prediction in enumerate(reversed(self.predictions), 1):
            row_count += len(prediction.row_hashes)
            if row_count >= count_rows(y_pred):
                return self.predictions[-count:] if row_count == count_rows(y_pred) else []
        return []

    def _identify_labels(
        self, y_true: Table, row_ids: RowIds | None, fit: Fit | None
    ) -> tuple[RowIds | None, LabelOrigin | None]:
        provenance = self._store.get_provenance(y_true) or Provenance()
        if not provenance.is_loaded and fit and fit.label_ids is not None and row_ids is not None:
            training_ids = fit.features.row_ids
            assert training_ids is not None
            is_known = provenance.row_ids is not None and get_source_ids(
                provenance.row_ids[:1]
            ) in get_source_ids(fit.label_ids)
            is_parallel = np.array_equal(get_row_numbers(training_ids), get_row_numbers(fit.label_ids))
            if (
                not is_known
                and is_parallel
                and get_source_ids(row_ids[:1]) == get_source_ids(training_ids[:1])
            ):
                # The labels were collected in a Python list, so they are those of the predicted rows.
                label_ids = row_ids + (fit.label_ids[0] - training_ids[0])
                if fit.key not in self.training_labels:
                    return label_ids, None
                labels, training = self.training_labels[fit.key]
                return label_ids, self._store.label_origins.find_origin(
                    labels, fit.label_ids, training.lineage
                )
        if provenance.row_ids is None or not self._session.is_baseline:
            return provenance.row_ids, None
        return provenance.row_ids, self._store.label_origins.find_origin(
            y_true, provenance.row_ids, provenance.lineage
        )

    def record_evaluation(self, metric: Metric, value: float, y_true: Table, y_pred: Table) -> Evaluation:
        predictions = self._find_predictions(y_pred)
        provenance = self._store.get_provenance(y_pred) or Provenance()
        row_ids = provenance.row_ids
        if predictions and not provenance.predictions:
            row_ids = np.concat([prediction.features.row_ids for prediction in predictions])  # type: ignore[arg-type]
        fit = predictions[0].fit if predictions else None
        label_ids, origin = self._identify_labels(y_true, row_ids, fit)
        evaluation = Evaluation(
            self._session.make_key("evaluation"),
            _get_call_path(),
            metric,
            value,
            np.array(y_true),
            np.array(y_pred),
            label_ids if row_ids is None else row_ids,
            label_ids,
            origin,
            provenance.lineage,
            (self._store.get_provenance(y_true) or Provenance()).lineage,
            predictions,
            self.search,
        )
        if predictions and fit and (training_rows := self.training_rows.get(fit.key)):
            self._count_copies(evaluation, predictions[0], training_rows)
        self._session.trace.evaluations.append(evaluation)
        pending = self._session.intervention.stop_after
        if pending:
            pending.discard(evaluation.key)
            if not pending:
                self._session.finish()
        return evaluation

    def _count_copies(
        self, evaluation: Evaluation, prediction: Prediction, training_rows: TrainingRows
    ) -> None:
        row_ids = prediction.features.row_ids
        assert row_ids is not None and evaluation.row_ids is not None
        positions = find_positions(evaluation.row_ids, row_ids)
        if (positions >= 0).all():
            prediction.duplicate_count = training_rows.count_copies(
                prediction.row_hashes, evaluation.y_true[positions], row_ids
            )
        if prediction.duplicate_count:
            hashes = np.concat([training_rows.hashes, prediction.row_hashes])
            self._session.trace.copies.append(pd.Series(hashes, np.concat([training_rows.row_ids, row_ids])))

    def has_predictions(self, value: Any) -> bool:
        provenance = self._store.get_provenance(value)
        return bool(provenance and provenance.predictions)

    def is_model_output(self, table: Table) -> bool:
        """Return whether `table` holds exactly what a prediction method returned."""
        return self.has_predictions(table) and int(hash_rows(table).sum()) in self._output_hashes

    def handle_metric(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function of `sklearn.metrics`."""
        is_recording = self._session.is_recording
        with self._session.suspend_recording():
            result = function(*args, **kwargs)
        if not (is_recording or self._is_scoring):
            return result
        with self._session.report_failure():
            arguments = inspect.signature(function).bind(*args, **kwargs).arguments
            y_true, y_pred = (arguments.pop(name) for name in list(arguments)[:2])
            name = function.__name__
            if name in IMPLIED_METRICS:
                options = {key: arguments[key] for key in arguments.keys() & {"sample_weight"}}
                metric = replace(describe_metric(IMPLIED_METRICS[name], options), is_implied=True)
            else:
                metric = describe_metric(name, arguments)
            if not is_recording:
                self._nested_metric = metric, y_pred
                return result
            if self.has_predictions(y_true) and not self.has_predictions(y_pred):
                y_true, y_pred, metric = y_pred, y_true, replace(metric, is_swapped=True)
            with self._session.suspend_recording():
                is_implied = metric.is_implied
                value = (
                    compute_metric(metric, np.asarray(y_true), np.asarray(y_pred))
                    if is_implied
                    else np.mean(result)
                )
            self.record_evaluation(metric, float(value), y_true, y_pred)
        return result

    def capture_scorer_metric(self, score_function: Function, sign: int) -> Function:
        """Return the metric function of a scorer, changed to report its call to `record_score`."""

        def compute_score(y_true: Table, y_pred: Table, **options: Any) -> Any:
            result = score_function(y_true, y_pred, **options)
            name = getattr(score_function, "__name__", "custom")
            is_known = name in SKLEARN_METRICS and score_function.__module__.startswith("sklearn")
            metric = describe_metric(name, options, sign) if is_known else Metric(name, None, scale=sign)
            self._nested_metric = metric, y_pred
            return result

        return compute_score

    def record_score(self, call: Function, fit: Fit | None, features: Table, y_true: Table) -> Any:
        """Return `call()`, which predicts from `features` and computes a metric, and record both."""
        self._nested_metric, self._is_scoring = None, True
        try:
            with self._session.suspend_recording():
                result = call()
        finally:
            self._is_scoring = False
        if self._nested_metric and y_true is not None:
            with self._session.report_failure():
                metric, y_pred = self._nested_metric
                y_pred = np.array(y_pred)
                self.record_prediction(fit, features, y_pred, is_pretrained=fit is None)
                self.record_evaluation(metric, float(result), y_true, y_pred)
        return result
