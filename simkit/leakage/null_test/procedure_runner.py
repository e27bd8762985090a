"""Call the user's procedure on copies of the data, with seeded global generators, and validate its score."""

import contextlib
import copy
import inspect
import io
import math
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from simkit.data_checks.dataset import AuditDataset
from simkit.exceptions import SerializationError, SettingError, UserCodeError, WorkerTerminatedError
from simkit.execution.config import ParallelConfig
from simkit.execution.process_map import ProcessMap
from simkit.leakage.null_test.metric_baselines import Metric
from simkit.leakage.null_test.null_models import NullDraw
from simkit.leakage.null_test.row_copies import copy_rows, jitter_rows
from simkit.utils.exception_summary import summarize_exception
from simkit.utils.representation import format_value
from simkit.utils.user_code import get_accepted_parameters

# With n_jobs=-1, faster calls run in this process, because starting workers takes a few seconds.
_MIN_PARALLEL_CALL_SECONDS = 0.25
_SCORE_RANGE_TOLERANCE = 1e-9

type RerunTask = tuple[NullDraw, int]  # a null dataset, and the seed of the global generators


class CallOutcome(NamedTuple):
    """A score (higher is better) and the reported values that it averages, or NaN and an error message."""

    score: float
    fold_scores: tuple[float, ...] = ()
    failure: str = ""

    @property
    def fold_count(self) -> int:
        return len(self.fold_scores)


class _InvalidScoreError(Exception):
    """The procedure returned a value that is not a score of its metric."""


@dataclass(frozen=True)
class _BoundProcedure:
    """A procedure with its data and extra arguments. It is sent to the worker processes."""

    procedure: Callable[..., Any]
    X: Any
    y: Any
    args: list[Any]
    kwargs: dict[str, Any]
    metric: Metric

    def compute_outcome(self, draw: NullDraw | None, seed: int) -> CallOutcome:
        """Call the procedure on `draw`, or on the real data for None. Its exceptions propagate."""
        label_rows, feature_rows, jitter = draw or (None, None, False)
        X, y = copy_rows(self.X, feature_rows), copy_rows(self.y, label_rows)
        if jitter:
            jitter_rows(X, self.X)
        with _seed_global_generators(seed):
            returned = self.procedure(X, y, *copy.deepcopy(self.args), **copy.deepcopy(self.kwargs))
        return _validate_score(returned, self.metric)

    def run_task(self, task: RerunTask) -> CallOutcome:
        """Run one rerun, and record an exception as a failure.

        Its output and warnings are suppressed, because they concern labels that the user has not seen.
        """
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            try:
                return self.compute_outcome(*task)
            except _InvalidScoreError as error:
                return CallOutcome(math.nan, failure=str(error))
            except (Exception, SystemExit) as error:
                return CallOutcome(math.nan, failure=summarize_exception(error))


class ProcedureRunner:
    """Run a procedure in this process or in workers, and count its calls in `call_count`."""

    def __init__(
        self, procedure: Callable[..., Any], data: AuditDataset, metric: Metric, config: ParallelConfig
    ) -> None:
        args, kwargs = _bind_extra_arguments(procedure, data)
        self._procedure = _BoundProcedure(procedure, data.X, data.y, args, kwargs, metric)
        self._config = config
        self._process_map: ProcessMap | None = None  # created by the first rerun
        self.call_count = 0

    def get_call(self) -> tuple[Callable[..., Any], list[Any], dict[str, Any]]:
        """Return the procedure, with its positional and keyword arguments for the real data."""
        bound = self._procedure
        return bound.procedure, [bound.X, bound.y, *bound.args], bound.kwargs

    def run_on_real_labels(self, seed: int) -> CallOutcome:
        self.call_count += 1
        try:
            return self._procedure.compute_outcome(None, seed)
        except _InvalidScoreError as error:
            raise UserCodeError(str(error)) from None
        except (Exception, SystemExit) as error:
            raise UserCodeError(
                f"The procedure failed on your own data. {summarize_exception(error)}"
            ) from error

    def run_without_labels(self, seed: int) -> CallOutcome:
        """Call the procedure with an empty y. The call succeeds only if the procedure does not use y."""
        self.call_count += 1
        return self._procedure.run_task((NullDraw(np.empty(0, int)), seed))

    def run_on_draws(self, tasks: Sequence[RerunTask]) -> list[CallOutcome]:
        """Return the outcome of each task, in order."""
        self.call_count += len(tasks)
        run_task, outcomes = self._procedure.run_task, []
        if self._process_map is None:
            is_fast = False
            if self._config.n_jobs == -1:
                # Time a rerun, because the call on the real labels included the procedure's imports.
                start_time = perf_counter()
                outcomes.append(run_task(tasks[0]))
                is_fast = perf_counter() - start_time <= _MIN_PARALLEL_CALL_SECONDS
            self._process_map = ProcessMap(run_task, 1 if is_fast else self._config.job_count)
        remaining_tasks = tasks[len(outcomes) :]
        try:
            return outcomes + self._process_map.map_items(remaining_tasks)
        except SerializationError:  # the procedure holds an unpicklable object, such as a connection
            self._process_map = ProcessMap(run_task, 1)
            return outcomes + self._process_map.map_items(remaining_tasks)
        except WorkerTerminatedError as error:
            raise UserCodeError(
                "A worker process terminated while it ran the procedure, perhaps for lack of memory. "
                "Try n_jobs=1."
            ) from error


def _bind_extra_arguments(
    procedure: Callable[..., Any], data: AuditDataset
) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional and keyword arguments that the procedure takes after X and y."""
    if not callable(procedure):
        raise SettingError(
            f"The procedure must be a function (X, y) -> score; got {format_value(procedure):.80}."
        )
    try:
        signature = inspect.signature(procedure)
    except ValueError:  # some compiled functions have no signature
        return [], {}
    available = {
        name: value for name, value in (("groups", data.groups), ("time", data.time)) if value is not None
    }
    kwargs = {name: available[name] for name in get_accepted_parameters(procedure, available)}
    candidates: list[tuple[list[Any], dict[str, Any]]] = [([], kwargs)]
    # A third parameter with another name also receives the groups, as in `lambda X, y, g: ...`.
    if "groups" in available and list(signature.parameters)[2:3] != ["time"]:
        candidates.append(
            ([data.groups], {name: value for name, value in kwargs.items() if name != "groups"})
        )
    errors = []
    for args, kwargs in candidates:
        try:
            signature.bind(None, None, *args, **kwargs)
        except TypeError as error:
            errors.append(error)
        else:
            return args, kwargs
    raise SettingError(
        "The procedure is called with X and y, and with groups or time if you pass them to the audit and it "
        f"has parameters with those names. Cannot call {format_value(procedure)}{signature}: {errors[0]}."
    )


@contextlib.contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators, which scikit-learn uses by default, and restore their states on exit."""
    numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)


def _validate_score(returned: object, metric: Metric) -> CallOutcome:
    """Return the mean score in `returned`: a number, one for each fold, or the output of `cross_validate`."""
    if isinstance(returned, Mapping) and "test_score" in returned:
        returned = returned["test_score"]
    try:
        values = np.asarray(returned)
    except TypeError, ValueError:
        values = np.empty(0)
    if not values.size or values.dtype.kind not in "biuf" or values.ndim > 2:
        raise _InvalidScoreError(
            f"The procedure must return a score or one for each fold; got {returned!r:.80}."
        )
    values = values.astype(float)
    if isinstance(returned, tuple) and len(returned) == 2:  # averaging these would mask a leak
        raise _InvalidScoreError(
            f"The procedure returned the pair {tuple(values.round(4).tolist())!r:.80}. If that is a mean and "
            "a standard deviation, return the mean alone. If it is two folds, return them as a list."
        )
    defined_values = values[~np.isnan(values)]  # the AUC of a fold with one class is NaN
    if not defined_values.size or np.isinf(defined_values).any():
        raise _InvalidScoreError(f"The procedure returned {returned!r:.80}, which is not a finite score.")
    reported = float(defined_values.mean())
    score = metric.to_score(reported)
    if not metric.worst - _SCORE_RANGE_TOLERANCE <= score <= metric.best + _SCORE_RANGE_TOLERANCE:
        low, high = sorted(map(metric.to_reported, (metric.worst, metric.best)))
        raise _InvalidScoreError(
            f"The procedure returned {reported:.4g}, but {metric.name} lies between {low:zg} and {high:zg}. "
            "Check its sign and units, or set metric to what it returns."
        )
    return CallOutcome(score, tuple(values.ravel().tolist()))
