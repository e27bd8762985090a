"""The functions that instrumented code calls for each expression."""

import builtins
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from simkit.leakage.tracing.events import Site
from simkit.leakage.tracing.runtime.comparisons import (
    CHOICE_FUNCTIONS,
    FLOAT_TYPES,
    ComparisonRecorder,
    has_callback,
)
from simkit.leakage.tracing.runtime.estimators import EstimatorRecorder
from simkit.leakage.tracing.runtime.evaluations import EvaluationRecorder
from simkit.leakage.tracing.runtime.formulas import FormulaRecognizer
from simkit.leakage.tracing.runtime.instrumentation import BEGIN_HOOK, OPERAND_HOOK, RESULT_HOOK
from simkit.leakage.tracing.runtime.propagation import Propagator
from simkit.leakage.tracing.runtime.provenance import ProvenanceStore
from simkit.leakage.tracing.runtime.session import OpenExpression
from simkit.leakage.tracing.tables import is_table

_SCALAR_TYPES = {int, float, str, bool, type(None), np.float64, np.int64, np.bool_}
_UNSUPPORTED_TABLE_PACKAGES = {"polars", "dask", "pyspark", "cudf", "modin"}


class ExpressionHooks:
    """Pass each expression to the recorders. `watch_path` receives each operand that may be a path."""

    def __init__(
        self,
        store: ProvenanceStore,
        evaluations: EvaluationRecorder,
        estimators: EstimatorRecorder,
        watch_path: Callable[[Any], None] | None,
    ) -> None:
        self._session = store.session
        self._thread, self._expressions, self._trace = (
            self._session.thread,
            self._session.expressions,
            self._session.trace,
        )
        self._store, self._evaluations, self._estimators = store, evaluations, estimators
        self._propagator = Propagator(store)
        self._formulas = FormulaRecognizer(self._session, evaluations)
        self._comparisons = ComparisonRecorder(self._session)
        self._watch_path = watch_path
        self._previous_tables: dict[
            int, tuple[Any, Any]
        ] = {}  # by site: a table, and a copy from before the call

    def install_hooks(self) -> None:
        setattr(builtins, BEGIN_HOOK, self.begin_expression)
        setattr(builtins, OPERAND_HOOK, self.add_operand)
        setattr(builtins, RESULT_HOOK, self.end_expression)

    def begin_expression(self, site_index: int) -> int:
        if not self._thread.depth:
            self._expressions.append(OpenExpression(site_index, [], [], len(self._trace.evaluations)))
        return site_index

    def _unwind_stack(self, site_index: int) -> OpenExpression:
        """Discard the expressions that an exception ended."""
        while self._expressions[-1].site != site_index:
            self._expressions.pop()
        return self._expressions[-1]

    def add_operand(self, site_index: int, value: Any) -> Any:
        if self._thread.depth:
            return value
        self._unwind_stack(site_index).operands.append(value)
        site = self._trace.sites[site_index]
        if (
            site.is_in_place
            and site_index not in self._previous_tables
            and is_table(value)
            and (provenance := self._store.get_provenance(value))
        ):
            previous = value.copy(deep=False) if isinstance(value, pd.DataFrame | pd.Series) else value.copy()
            self._store.set_provenance(previous, provenance)
            self._previous_tables[site_index] = value, previous
        if self._watch_path and site.kind == "call" and isinstance(value, str | os.PathLike):
            self._watch_path(value)
        return value

    def end_expression(self, site_index: int, result: Any) -> Any:
        if self._thread.depth:
            return result
        expression = self._unwind_stack(site_index)
        site = self._trace.sites[site_index]
        if (
            type(result) not in _SCALAR_TYPES
            or result is None
            or site.name == "best_score_"
            or self._evaluations.predictions
            or self._trace.evaluations
        ):
            with self._session.report_failure():
                result = self._observe_expression(site, expression, result)
        self._expressions.pop()
        if self._expressions and isinstance(result, FLOAT_TYPES):
            caller = self._expressions[-1]
            if self._trace.sites[caller.site].name in CHOICE_FUNCTIONS and has_callback(caller):
                caller.key_results.append(result)
        return result

    def _observe_expression(self, site: Site, expression: OpenExpression, result: Any) -> Any:
        operands = expression.operands
        if site.kind == "assignment":
            if is_table(result):
                self._propagator.propagate_assignment(site, result, operands)
            return result
        if (
            site.is_in_place
            and (tables := self._previous_tables.pop(expression.site, None))
            and result is None
        ):
            self._propagator.propagate_in_place(site, *tables, operands)
        if site.kind == "call":
            self._propagator.observe_write(site, operands)
        if site.name.startswith("best_"):
            self._estimators.searches.observe_attribute(operands[0], site.name, result)
        if type(result) not in _SCALAR_TYPES:
            if (
                site.name.startswith("predict")
                and site.kind == "call"
                and len(operands) > 1
                and is_table(result)
                and not self._store.get_provenance(result)
            ):
                self._evaluations.record_prediction(None, operands[1], result, is_pretrained=False)
            result = self._propagator.propagate_result(site, result, operands)
            if (package := type(result).__module__.partition(".")[0]) in _UNSUPPORTED_TABLE_PACKAGES:
                self._trace.untraced.append(f"Rows cannot be followed through {package}.")
        if self._evaluations.predictions and (
            is_table(result) or isinstance(result, int | float | np.number)
        ):
            self._formulas.observe_expression(site.name, result, operands)
        if self._trace.evaluations and self._session.is_baseline:
            self._comparisons.observe_expression(site, expression, result)
        return result
