"""Derive the verdict, its findings and its limitations from the trials."""

from collections.abc import Iterator
from statistics import fmean

from simkit.data_checks.finding import Finding
from simkit.leakage.null_test.metric_baselines import Metric
from simkit.leakage.null_test.null_models import NullKind
from simkit.leakage.null_test.trials import ATTRIBUTION_GAIN_FRACTION, Trial, iter_trials_with_controls
from simkit.leakage.page import format_gain, format_score
from simkit.leakage.result import Gain, Rerun, Verdict

_MAX_FAILURE_RATE = 1 / 3
# The persistence warning needs a score that exceeds the best constant's by this fraction of the possible
# improvement, and by this many standard errors.
_MIN_PERSISTENCE_SKILL = 0.25
_MIN_PERSISTENCE_STANDARD_ERRORS = 3

# The kind, title and remedy of the finding for a leak under each null model.
_LEAK_CAUSES: dict[NullKind, tuple[str, str, str]] = {
    "rows": (
        "labels",
        "The test labels leak into the score",
        "Move every step that uses y inside the folds: screening, target encoding, oversampling, tuning. A "
        "Pipeline does that. Score on held-out rows only. If you report the best of several models or seeds, "
        "make that choice in an inner loop (nested cross-validation).",
    ),
    "imbalance": (
        "resampling",
        "The test labels leak into the score when the classes are imbalanced",
        "Oversample, undersample or synthesize rows in each training fold only, never before the split. "
        "Class weights need no resampling.",
    ),
    "duplicates": (
        "split duplicates",
        "Duplicates of a row fall on both sides of the split",
        "Drop the duplicates, or give them one group and use GroupKFold or sk.estimate(..., groups=...).",
    ),
    "groups": (
        "split groups",
        "Rows of one group fall on both sides of the split",
        "Split by group, in inner loops too: use GroupKFold or sk.estimate(..., groups=...).",
    ),
    "time": (
        "future",
        "The model trains on rows that come after its test rows",
        "Sort by time and train on the past only: use TimeSeriesSplit or ForwardChaining.",
    ),
}


def compute_verdict(trials: list[Trial]) -> tuple[Verdict, Gain | None, list[Finding]]:
    """Return the verdict, the gain of the trial with the strongest evidence, and the findings."""
    strongest = max((trial for trial in trials if trial.scores), key=_compute_evidence_key, default=None)
    gain = _compute_gain(_select_reported_trial(strongest)) if strongest else None
    if strongest and strongest.test.is_confirmed and strongest.test.is_decisive:
        return "leak", gain, [_build_gain_finding(strongest, trials[0])]
    findings = [finding for trial in trials for finding in _check_persistence(trial)]
    failure_finding = _check_failure_rate(trials)
    if strongest and (strongest.test.is_confirmed or strongest.test.is_nominally_significant):
        findings = [_build_gain_finding(strongest, trials[0]), *findings]
        return "inconclusive", gain, [*findings, failure_finding] if failure_finding else findings
    if finding := failure_finding or _check_power(trials):
        return "inconclusive", gain, [*findings, finding]
    return "none found", gain, findings


def can_detect_look_ahead(trials: list[Trial]) -> bool:
    """Return whether the reruns would have shown training on the future.

    A model that scores well below the best forecast could not show a gain from future rows.
    """
    test = trials[-1].test
    return trials[-1].null_model.kind == "time" and test.mean >= -test.effect_size


def check_auc_orientation(
    metric: Metric, score: float, verdict: Verdict, gain: Gain | None
) -> tuple[Verdict, list[Finding]]:
    """Warn if the procedure may return the AUC where the metric "auc" means 1 - AUC; return the verdict too.

    A leak then gives a negative gain, so a significantly negative gain makes the verdict inconclusive.
    """
    if metric.name != "auc" or score >= 0.5 or verdict == "leak":
        return verdict, []
    finding = Finding(
        "metric",
        "The metric may be inverted",
        f"'auc' is the loss 1 - AUC, so {format_score(metric.to_reported(score))} is worse than chance.",
        "If the procedure returns the AUC itself, audit again with the metric 'roc_auc'.",
    )
    return "inconclusive" if gain is not None and gain.upper < 0 else verdict, [finding]


def summarize_reruns(trials: list[Trial]) -> tuple[Rerun, ...]:
    return tuple(
        _summarize_trial(trial) for trial in iter_trials_with_controls(trials) if trial.test.call_count
    )


def iter_test_limitations(trials: list[Trial], verdict: Verdict) -> Iterator[str]:
    """Yield the entries of `Audit.not_checked` that depend on the reruns."""
    if verdict == "leak":
        yield "Other leaks: the audit stops at the first. Fix it and audit again."
    for trial in iter_trials_with_controls(trials):
        test, model = trial.test, trial.null_model
        if test.failure_count:
            yield (
                f"{test.failure_count} of {test.call_count} reruns with {model.description}, "
                f"which failed. {trial.first_failure}"
            )


def _compute_gain(trial: Trial) -> Gain:
    return Gain(trial.test.mean, *trial.test.compute_interval())


def _compute_evidence_key(trial: Trial) -> tuple[bool, bool, bool, float]:
    """Return a sort key that increases with the evidence for a leak."""
    test = trial.test
    is_leak = test.is_confirmed and test.is_decisive
    return is_leak, test.is_confirmed, test.is_nominally_significant, test.compute_interval()[0]


def _select_reported_trial(trial: Trial) -> Trial:
    """Return the control if it failed to confirm a significant gain or has the valid baseline, or `trial`."""
    control = trial.control
    if not (control and control.scores and trial.test.is_significant):
        return trial
    # Under the model in which the positive class is the frequent one, the baseline is too low.
    has_valid_baseline = control.null_model.is_mirrored and control.test.mean < trial.test.mean
    return control if has_valid_baseline or not control.test.is_significant else trial


def _summarize_trial(trial: Trial) -> Rerun:
    test, model = trial.test, trial.null_model
    if not trial.scores:
        return Rerun(model.description, test.call_count, test.failure_count)
    score = fmean(trial.scores)
    return Rerun(
        model.description,
        test.call_count,
        test.failure_count,
        score=model.metric.to_reported(score),
        baseline=model.metric.to_reported(score - test.mean),
        gain=_compute_gain(trial),
        noise=test.standard_deviation,
    )


def _build_gain_finding(trial: Trial, independent: Trial) -> Finding:
    """Describe the gain of `trial`. `independent` is the trial with independent rows."""
    rerun = _summarize_trial(_select_reported_trial(trial))
    evidence = (
        f"With {rerun.null}, it scores {format_score(rerun.score)}, where the best expected score without a "
        f"leak is {format_score(rerun.baseline)}: an excess of {format_gain(rerun.gain)}."
    )
    if trial is not independent and independent.scores:
        description = independent.null_model.description
        evidence += f" With {description}, the excess is {format_score(independent.test.mean)}."
    if not trial.test.is_confirmed:
        remedy = "Raise max_calls, or make the score less noisy by averaging over more folds."
        return Finding("unproven gain", "There may be a small leak", evidence, remedy)

    # A leak that needs no structure shows under every null model.
    independent_gain = independent.test.mean - independent.test.standard_error
    needs_structure = independent_gain <= ATTRIBUTION_GAIN_FRACTION * trial.gain_over_chance
    kind, title, remedy = _LEAK_CAUSES[trial.null_model.kind if needs_structure else "rows"]
    if trial.test.is_decisive:
        return Finding(kind, title, evidence, remedy, severity="leak")
    remedy = (
        "That is valid if you forecast for the same subjects, and a leak if the score is meant for new "
        f"ones. For those, audit without time. {remedy}"
    )
    return Finding(kind, title, evidence, remedy)


def _check_persistence(trial: Trial) -> Iterator[Finding]:
    """Warn if the score relies on autocorrelation, which is valid only for one-step forecasts."""
    model = trial.null_model
    if model.kind != "time" or not trial.scores:
        return
    metric, score, chance_score = model.metric, fmean(trial.scores), fmean(trial.chance_scores)
    threshold = max(
        _MIN_PERSISTENCE_SKILL * (metric.best - chance_score),
        _MIN_PERSISTENCE_STANDARD_ERRORS * trial.test.standard_error,
    )
    if score - chance_score > threshold:
        yield Finding(
            "persistence",
            "The score relies on rows that are close in time",
            f"With {model.description}, it scores {format_score(metric.to_reported(score))} against a "
            f"constant's {format_score(metric.to_reported(chance_score))}. A forecast from the latest labels "
            "can do as well.",
            "That is valid if you forecast one step ahead. If your folds are shuffled, it is a leak: use "
            "TimeSeriesSplit or ForwardChaining.",
        )


def _check_failure_rate(trials: list[Trial]) -> Finding | None:
    """Report the first null model that went untested because its reruns failed."""
    for trial in iter_trials_with_controls(trials):
        test = trial.test
        if test.failure_count > _MAX_FAILURE_RATE * test.call_count:
            return Finding(
                "failures",
                "The procedure fails on too many reruns",
                f"{test.failure_count} of {test.call_count} failed with {trial.null_model.description}. "
                f"{trial.first_failure}",
                "It must accept any labels of the same type, in other class proportions too.",
            )
    return None


def _check_power(trials: list[Trial]) -> Finding | None:
    tests = [trial.test.active_test for trial in trials]
    if not any(test.is_underpowered for test in tests):
        return None
    standard_deviation = max(test.standard_deviation for test in tests)
    return Finding(
        "noise",
        "The score is too noisy to audit",
        f"Its standard deviation over the reruns is {format_score(standard_deviation)}.",
        "Average over more folds or test on more rows, or raise max_calls.",
    )
