"""Follow scores through the program, and record where it compares them to make a choice."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from simkit.leakage.tracing.events import Comparison, Site
from simkit.leakage.tracing.runtime.session import OpenExpression, Session

type Candidate = frozenset[int]

FLOAT_TYPES = (float, np.floating)
ORDER_OPERATORS = {"Gt", "GtE", "Lt", "LtE"}
_EXTREMA = {"max", "amax", "nanmax", "argmax", "nanargmax", "idxmax", "nlargest"}
_EXTREMA |= {"min", "amin", "nanmin", "argmin", "nanargmin", "idxmin", "nsmallest"}
_OPTIMIZERS = {"minimize", "minimize_scalar", "optimize", "fmin", "brute", "differential_evolution"}
_SORTS = {"sorted", "sort", "sort_values", "argsort"}
CHOICE_FUNCTIONS = _EXTREMA | _OPTIMIZERS | _SORTS
_MAX_CONTAINER_SIZE = 10_000


def has_callback(call: OpenExpression) -> bool:
    """Return whether a call has a key function or a generator, whose results it compares."""
    return any(callable(operand) or isinstance(operand, Iterator) for operand in call.operands[1:])


class ComparisonRecorder:
    """Recognize scores by object identity or, inside arrays, by value."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._scores: dict[int, tuple[Any, Candidate]] = {}
        self._scores_by_site: dict[tuple[Any, ...], list[tuple[float, Candidate]]] = defaultdict(list)
        self._values: set[float] = set()
        self._rankings: dict[int, tuple[Any, list[Candidate]]] = {}
        self._registered_count = 0

    def _add_score(self, score: Any, candidate: Candidate, site: int) -> None:
        self._scores[id(score)] = score, candidate
        call_path = self._session.trace.evaluations[min(candidate)].call_path
        self._scores_by_site[site, call_path].append((abs(float(score)), candidate))
        self._values.add(abs(float(score)))

    def _match_array(self, array: np.ndarray) -> list[Candidate]:
        """Return the scores that fill a numeric array, if one expression computed them all."""
        if array.dtype.kind != "f" or not 0 < array.size <= _MAX_CONTAINER_SIZE:
            return []
        values = (
            set(np.abs(array[np.isfinite(array)]).tolist()) if abs(array.flat[0]) in self._values else set()
        )
        if not values or not values <= self._values:
            return []
        matches = []
        for scores in self._scores_by_site.values():
            candidates = [candidate for value, candidate in scores if value in values]
            if values <= {value for value, _ in scores}:
                matches.append(candidates[-array.size :])
        return max(matches, key=lambda candidates: (len(candidates), max(candidates[-1])), default=[])

    def _iter_scores(self, value: Any, column: Any = None, depth: int = 2) -> Iterator[Candidate]:
        if id(value) in self._scores:
            yield self._scores[id(value)][1]
        elif isinstance(value, np.ndarray | pd.Series):
            if value.size <= _MAX_CONTAINER_SIZE:
                yield from self._match_array(np.asarray(value))
        elif isinstance(value, pd.DataFrame):
            if isinstance(column, str) and column in value.columns:
                yield from self._iter_scores(value[column])
        elif depth and isinstance(value, list | tuple | dict | type({}.values()) | type({}.items())):
            items: list[Any] = (
                list(value.values() if isinstance(value, dict) else value)
                if len(value) <= _MAX_CONTAINER_SIZE
                else []
            )
            rows = [list(self._iter_scores(item, depth=depth - 1)) for item in items]
            # Of several scores in each record, such as (validation, test), the first is the sort key.
            is_record = depth == 2 and sum(map(bool, rows)) > 1
            yield from (candidate for row in rows for candidate in (row[:1] if is_record else row))

    def observe_expression(self, site: Site, expression: OpenExpression, result: Any) -> None:
        evaluations = self._session.trace.evaluations
        for index in range(self._registered_count, len(evaluations)):
            self._add_score(evaluations[index].value, frozenset({index}), evaluations[index].key.site)
        self._registered_count = len(evaluations)
        operands = expression.operands
        new_scores = [frozenset({index}) for index in range(expression.evaluation_count, len(evaluations))]
        if site.name in CHOICE_FUNCTIONS or site.name in ORDER_OPERATORS:
            self._observe_choice(site, expression, result, new_scores)
        elif operands and id(operands[0]) in self._rankings:
            candidates = self._rankings[id(operands[0])][1]
            key = operands[-1][0] if isinstance(operands[-1], tuple) and operands[-1] else operands[-1]
            if site.kind == "subscript" and isinstance(key, int) and key in (0, -1):
                self._record_comparison(expression.site, candidates)
            elif isinstance(result, list | np.ndarray | pd.Series | pd.DataFrame | pd.Index):
                self._rankings[id(result)] = result, candidates
        if isinstance(result, FLOAT_TYPES) and id(result) not in self._scores:
            candidates = [candidate for operand in operands for candidate in self._iter_scores(operand)]
            if site.name in _EXTREMA or site.kind == "subscript":
                candidates = [
                    item for item in candidates if abs(evaluations[min(item)].value) == abs(result)
                ][:1]
            elif not candidates and new_scores and abs(evaluations[-1].value) == abs(result):
                candidates = new_scores[-1:]
            if candidates:
                self._add_score(result, frozenset().union(*candidates), expression.site)

    def _observe_choice(
        self, site: Site, expression: OpenExpression, result: Any, new_scores: list[Candidate]
    ) -> None:
        operands = expression.operands
        if site.name in ORDER_OPERATORS:
            operands = [operand for operand in operands if isinstance(operand, FLOAT_TYPES)]
        column = next((operand for operand in operands if isinstance(operand, str)), None)
        key_functions = [operand for operand in operands[1:] if callable(operand)]
        operands = [*operands, *(getattr(function, "__self__", None) for function in key_functions)]
        candidates = [candidate for operand in operands for candidate in self._iter_scores(operand, column)]
        if expression.key_results:
            candidates = [item for value in expression.key_results for item in self._iter_scores(value)]
        if site.name in _OPTIMIZERS or (has_callback(expression) and not candidates):
            candidates = new_scores
        if site.name not in _SORTS:
            self._record_comparison(expression.site, candidates)
        elif candidates:  # a ranking that is only displayed is no choice
            ranking = operands[0] if result is None else result
            self._rankings[id(ranking)] = ranking, candidates

    def _record_comparison(self, site: int, candidates: list[Candidate]) -> None:
        if len(distinct := list(dict.fromkeys(candidates))) > 1:
            trace = self._session.trace
            trace.comparisons.append(Comparison(site, distinct, len(trace.evaluations)))
