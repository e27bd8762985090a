"""`sk.audit`: test whether a validation procedure reports predictive skill on random labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from simkit.core.losses import Loss
from simkit.data_checks.dataset import AuditDataset
from simkit.data_checks.duplicates import find_duplicates
from simkit.data_checks.finding import Finding
from simkit.data_checks.target_dependence import check_data
from simkit.execution.config import ParallelConfig
from simkit.leakage.null_test.metric_baselines import resolve_metric
from simkit.leakage.null_test.null_models import build_null_models
from simkit.leakage.null_test.procedure_runner import ProcedureRunner
from simkit.leakage.null_test.split_order import SPLIT_ORDER_CALLS, has_forward_splits
from simkit.leakage.null_test.trials import make_procedure_seed, make_rng, run_trials
from simkit.leakage.null_test.verdict import (
    can_detect_look_ahead,
    check_auc_orientation,
    compute_verdict,
    iter_test_limitations,
    summarize_reruns,
)
from simkit.leakage.procedure_trace import UNTRACED, select_scores, trace_procedure
from simkit.leakage.result import Audit, LocatedFinding
from simkit.utils.validation import validate_choice, validate_number

_UNTESTED_SPLIT_ORDER = Finding(
    "split order",
    "The model may train on the future",
    "The target is autocorrelated in time. The reruns could not show whether this model and metric gain from "
    "future rows, and no fold's score was shown to be independent of the last third of the series.",
    "Train on the past only, as TimeSeriesSplit and ForwardChaining do, and return the score of each fold. "
    "The first test fold must end before the last third of the series.",
)


def audit(
    procedure: Callable[..., Any] | None,
    X: Any,
    y: ArrayLike,
    *,
    metric: str | Loss | None = None,
    groups: ArrayLike | None = None,
    time: ArrayLike | None = None,
    allow_columns: Sequence[str | int] = (),
    seed: int = 0,
    n_jobs: int = -1,
    max_calls: int = 100,
    trace: bool = True,
) -> Audit:
    """Test a validation procedure for data leakage, by rerunning it on random labels and by tracing it.

    On such labels, a procedure without a leak cannot outperform the best prediction that ignores X. The
    test is sequential: it stops as soon as the verdict is clear, and its false positive rate is 2% at most.

    Parameters
    ----------
    procedure : callable or None
        A function `(X, y)` that returns a score, or one for each fold. It must hold the entire validation,
        from raw X to the reported number. It receives copies in the types that you pass, and `groups` and
        `time` if it has parameters with those names. With None, only the data are checked.
    X : array, data frame, sparse matrix or list
        Raw features. The audit cannot detect a leak in steps that were already applied to X.
    y : array, series or list
        Class labels or numeric targets.
    metric : str
        What the procedure returns: a scikit-learn scoring name such as "accuracy", "roc_auc" or "r2", or a
        loss such as "squared". Required with a procedure.
    groups : array, optional
        The group of each row, if the score should hold for new groups.
    time : array, optional
        The time of each row, as numbers or dates, if the score should hold for the future.
    allow_columns : sequence of str or int
        Names of columns, or indices for an array, that you know to be available when the prediction is made.
        Any other column that appears to be a copy of y or an identifier makes the verdict inconclusive.
    seed : int
        Seeds the random labels, and the global random generators during each call.
    n_jobs : int
        The number of worker processes. -1 uses every core, unless a call is too fast for that to save time.
        The result does not depend on it.
    max_calls : int
        The maximum number of calls of the procedure. More calls can detect a smaller leak in a noisy score.
    trace : bool
        Also trace the procedure in another process, as `audit_script` does, to check its splits and to give
        the line of a leak and the corrected score. That takes a few seconds and, apart from `max_calls`,
        usually 3 to 10 more calls.

    Returns
    -------
    Audit
        The verdict, the findings, and what was not checked.

    Raises
    ------
    SettingError
        If the procedure ignores its argument y, or fails on the real data.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X, y = rng.normal(size=(60, 30)), rng.normal(size=60)
    >>> def compute_training_r2(X, y):
    ...     return 1 - np.linalg.lstsq(X, y - y.mean())[1][0] / (len(y) * y.var())
    >>> audit(compute_training_r2, X, y, metric="r2", trace=False).verdict
    'leak'
    """
    seed = validate_number("seed", seed, 0, integer=True)
    max_calls = validate_number("max_calls", max_calls, 20, 10_000, integer=True)
    config = ParallelConfig(n_jobs)
    scorer = None if metric is None and procedure is None else resolve_metric(metric)
    data = AuditDataset(X, y, groups, time, scorer.is_classification if scorer else None)
    runner = ProcedureRunner(procedure, data, scorer, config) if scorer and procedure is not None else None

    rng = make_rng(seed, 0)
    duplicate_codes = find_duplicates(data, rng)
    data_findings, has_serial_dependence = check_data(data, duplicate_codes, rng)
    data_findings = _apply_allowed_columns(data_findings, allow_columns, data)
    not_checked = list(_iter_general_limitations(data))
    if scorer is None or runner is None:
        not_checked.insert(0, "Your validation procedure, since none was given.")
        return Audit("inconclusive", tuple(data_findings), tuple(not_checked))

    null_models = build_null_models(data, scorer, duplicate_codes, has_serial_dependence)
    is_target_autocorrelated = any(finding.kind == "serial dependence" for finding in data_findings)
    needs_forward_splits = time is not None and is_target_autocorrelated
    reserved_calls = SPLIT_ORDER_CALLS if needs_forward_splits else 0
    real_outcome, trials = run_trials(runner, null_models, seed, max_calls - reserved_calls)
    verdict, gain, test_findings = compute_verdict(trials)
    verdict, metric_findings = check_auc_orientation(scorer, real_outcome.score, verdict, gain)
    traced = trace_procedure(runner, data, make_procedure_seed(seed)) if trace else UNTRACED
    if traced.verdict == "leak":
        verdict = "leak"
    # A conclusive trace has compared the times of the training and the test rows.
    if (
        time is not None
        and verdict != "leak"
        and traced.verdict == "inconclusive"
        and not can_detect_look_ahead(trials)
    ):
        if not needs_forward_splits:
            not_checked.append("Whether the model trains on the future: y is not autocorrelated.")
        elif not has_forward_splits(runner, null_models[0], real_outcome, seed):
            verdict = "inconclusive"
            test_findings.append(_UNTESTED_SPLIT_ORDER)
    if verdict == "none found" and any(finding.voids_score for finding in data_findings):
        verdict = "inconclusive"
    remaining_calls = max_calls - runner.call_count
    detectable_gains = [
        trial.test.compute_detectable_gain(remaining_calls) for trial in trials if len(trial.scores) > 1
    ]
    return Audit(
        verdict,
        (*metric_findings, *test_findings, *map(LocatedFinding.from_traced, traced.findings), *data_findings),
        (*not_checked, *traced.not_checked, *iter_test_limitations(trials, verdict)),
        metric=scorer.name,
        score=scorer.to_reported(real_outcome.score),
        null_gain=gain,
        detectable_gain=max(detectable_gains, default=None),
        calls=runner.call_count,
        reruns=summarize_reruns(trials),
        scores=select_scores(traced, verdict),
    )


def _apply_allowed_columns(
    findings: list[Finding], allow_columns: Sequence[str | int], data: AuditDataset
) -> list[Finding]:
    """Return `findings`, with `voids_score` cleared in those that concern only `allow_columns`."""
    requested_columns = [allow_columns] if isinstance(allow_columns, str | int) else allow_columns
    column_names = data.columns.names if data.columns else []
    allowed_names = {validate_choice("allow_columns", str(name), column_names) for name in requested_columns}
    return [
        replace(finding, voids_score=False) if allowed_names.issuperset(finding.columns) else finding
        for finding in findings
    ]


def _iter_general_limitations(data: AuditDataset) -> Iterator[str]:
    """Yield what the audit cannot check with these arguments, whatever the procedure."""
    yield (
        "Whatever was done to X before it was passed in, which no rerun can detect. Pass raw X, and do all "
        "screening, encoding and resampling inside the procedure."
    )
    if data.groups is None:
        yield "Subjects or sites with several rows, since no groups were given."
    if data.time is None:
        yield "Training on the future, since no time was given."
    if data.columns is None:
        yield "Duplicates and target proxies, since X has no columns."
    elif data.is_column_subset:
        yield "Duplicates, since X is too large a sparse matrix."
    yield "Choices made outside the procedure, and whether new data will differ."
