"""Trace the procedure of `sk.audit`. Its test on random labels stands whether or not tracing succeeds."""

from dataclasses import replace

from simkit.core.input_validation import encode_order
from simkit.data_checks.dataset import AuditDataset
from simkit.exceptions import RunError, SettingError
from simkit.leakage.null_test.procedure_runner import ProcedureRunner
from simkit.leakage.tracing.api import trace_function
from simkit.leakage.tracing.records import TracedScore, TraceResult, Verdict

_UNTRACED_LIMITATION = "Steps that do not use y, the lines of leaks, and the corrected score"
UNTRACED = TraceResult("inconclusive", (), (), (f"{_UNTRACED_LIMITATION}, since trace=False.",), 0)


def trace_procedure(runner: ProcedureRunner, data: AuditDataset, seed: int) -> TraceResult:
    """Trace the procedure on the real data. `seed` seeds the global random generators."""
    time = None if data.time is None else encode_order("time", data.time, data.n)
    groups = data.group_codes if time is None else None  # a forecast may use its subject's earlier rows
    try:
        result = trace_function(*runner.get_call(), groups=groups, time=time, seed=seed)
    except (SettingError, RunError) as error:
        reason = f"tracing failed: {str(error).splitlines()[-1]}"
    else:
        if result.scores:
            return result
        reason = "the procedure computes its score in code that cannot be traced."
    return replace(UNTRACED, not_checked=(f"{_UNTRACED_LIMITATION}, since {reason}",))


def select_scores(traced: TraceResult, verdict: Verdict) -> tuple[TracedScore, ...]:
    """Return the traced scores, without corrected values if only random labels exposed the leak."""
    if verdict == "leak" and traced.verdict != "leak":
        return tuple(replace(score, corrected=None, correction=None) for score in traced.scores)
    return traced.scores
