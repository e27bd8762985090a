"""Recognize metrics that are written by hand, such as `np.sqrt(np.mean((y - prediction) ** 2))`.

A number that derives from comparing predictions with labels is a score if it equals a known metric of them.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from simkit.leakage.tracing.events import Evaluation, Metric
from simkit.leakage.tracing.metrics import LABEL_FORMULAS, RESIDUAL_FORMULAS, compute_metric
from simkit.leakage.tracing.runtime.evaluations import EvaluationRecorder
from simkit.leakage.tracing.runtime.session import Session
from simkit.leakage.tracing.tables import Table, count_columns, count_rows, is_table

_EQUALITY_OPERATIONS = {"Eq", "NotEq", "equal", "not_equal", "eq", "ne"}
_DIFFERENCE_OPERATIONS = {"Sub", "subtract", "sub"}
_MAX_PENDING_ERRORS = 16


@dataclass(eq=False)
class _Errors:
    """A comparison of predictions with labels, from which the program may compute a metric by hand."""

    y_true: Table
    y_pred: Table
    values: dict[str, float]
    recorded: dict[str, Evaluation] = field(default_factory=dict)


class FormulaRecognizer:
    """Record hand-written metrics as evaluations."""

    def __init__(self, session: Session, recorder: EvaluationRecorder) -> None:
        self._session, self._recorder = session, recorder
        self._errors: dict[int, tuple[Any, _Errors]] = {}  # by the identity of each derived value

    def observe_expression(self, name: str, result: Any, operands: list[Any]) -> None:
        """Follow an expression whose `result` is a table or a number."""
        errors = next((self._errors[id(value)][1] for value in operands if id(value) in self._errors), None)
        if errors is None and is_table(result) and count_columns(result) == 1:
            errors = self._compare_tables(name, operands)
        if errors is None:
            return
        self._errors[id(result)] = result, errors
        if len(self._errors) > _MAX_PENDING_ERRORS:
            del self._errors[next(iter(self._errors))]
        if is_table(result):
            return
        for (formula, expected), scale in product(errors.values.items(), (1, 100)):
            is_count = formula.endswith("count")
            if is_count != isinstance(result, float | np.floating) and abs(
                result - scale * expected
            ) <= 1e-6 * abs(result):
                if formula not in errors.recorded:
                    self._record_formula(errors, Metric(formula, formula, {}, scale, is_count), float(result))
                return

    def _record_formula(self, errors: _Errors, metric: Metric, value: float) -> None:
        for earlier in errors.recorded.values():
            if self._session.trace.sites[earlier.key.site].location == self._session.location:
                earlier.metric = replace(earlier.metric, is_implied=True)  # a term of this metric
        errors.recorded[metric.name] = self._recorder.record_evaluation(
            metric, value, errors.y_true, errors.y_pred
        )

    def _compare_tables(self, name: str, operands: list[Any]) -> _Errors | None:
        recorder = self._recorder
        if name not in _EQUALITY_OPERATIONS | _DIFFERENCE_OPERATIONS or not any(
            map(recorder.has_predictions, operands)
        ):
            return None
        tables = [value for value in operands if is_table(value) or isinstance(value, list)]
        if len(tables) != 2 or {(count_rows(table), count_columns(table)) for table in tables} != {
            (count_rows(tables[0]), 1)
        }:
            return None
        y_true, y_pred = sorted(
            tables, key=lambda table: (recorder.has_predictions(table), recorder.is_model_output(table))
        )
        if recorder.is_model_output(y_true):
            return None  # the agreement of two models
        arrays = np.asarray(y_true), np.asarray(y_pred)
        formulas = LABEL_FORMULAS if name in _EQUALITY_OPERATIONS else RESIDUAL_FORMULAS
        with np.errstate(all="ignore"), self._session.suspend_recording():
            return _Errors(
                y_true, y_pred, {key: compute_metric(Metric(key, key), *arrays) for key in formulas}
            )
