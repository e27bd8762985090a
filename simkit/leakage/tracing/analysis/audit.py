"""Audit one program: trace it, check its rows, probe it with reruns, and correct its scores."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from pathlib import Path

from simkit.exceptions import UserCodeError
from simkit.leakage.tracing.analysis.causes import Cause, Method
from simkit.leakage.tracing.analysis.correction import Correction
from simkit.leakage.tracing.analysis.probes import Probe
from simkit.leakage.tracing.analysis.row_checks import RowChecker
from simkit.leakage.tracing.analysis.runner import RerunError, Runner
from simkit.leakage.tracing.analysis.scores import Score, collect_scores
from simkit.leakage.tracing.events import Key
from simkit.leakage.tracing.records import Script, TracedFinding, TracedScore, TraceRequest, TraceResult

# After these, test labels reach the model in any case, so a probe cannot attribute a difference.
_UNPROBED_METHODS = {
    Method.DEFER_SAMPLER,
    Method.DROP_TEST_ROWS,
    Method.SPLIT_COPIES,
    Method.CROSS_FIT_STOPPING,
    Method.MASK_HALF_LABELS,
    Method.NONE,
}


def _group_scores(scores: Iterable[Score], get_key: Callable[[Score], Hashable]) -> list[list[Score]]:
    groups = defaultdict(list)
    for score in scores:
        groups[score.folds[0].row_ids.tobytes(), score.evaluations[0].label_origin, get_key(score)].append(
            score
        )
    return list(groups.values())


def _can_probe(score: Score) -> bool:
    is_chosen = score.choice is not None and not score.is_candidate
    return not is_chosen and not any(cause.method in _UNPROBED_METHODS for cause in score.causes)


class _Audit:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.trace = runner, runner.baseline
        self.scores = collect_scores(self.trace)
        self.test_scores = [score for score in self.scores if score.role == "test"]
        self.checker = RowChecker(self.trace, runner.request)
        self.obstacles = list(self.trace.untraced)  # each rules out the verdict "none found"
        self.notes = list(self.trace.notes)
        self.unverified: set[Score] = set()
        self.labels_after: dict[Score, Key | None] = {}
        self.corrections: dict[Score, tuple[float | None, str]] = {}
        self.effects: dict[tuple[Score, bool], float] = {}  # of the score's leaks (True) or warnings (False)

    def find_causes(self) -> None:
        if not self.test_scores:
            self.obstacles.append("Any score: the code computes none that can be traced to test rows.")
        for score in self.test_scores:
            score.causes = self.checker.check_score(score)
            if any(prediction.is_pretrained for prediction in score.evaluations[0].predictions):
                self.obstacles.append(
                    f"The training of the model at {score.location}, which is not in this program."
                )
                self.unverified.add(score)
        self.obstacles += self.checker.unchecked
        probes = []
        for scores in _group_scores(filter(_can_probe, self.test_scores), lambda _: None):
            probe = Probe(self.runner, scores)
            try:
                probe.check_labels()
            except RerunError as error:
                self.obstacles.append(
                    f"Whether test labels reach the score at {scores[0].location}, because {error}."
                )
                self.unverified.update(scores)
            else:
                for score in scores:
                    self.labels_after[score] = probe.labels.after if probe.labels else None
                probes.append((probe, scores[0].location))
        for probe, location in probes:
            try:
                probe.check_features()
            except RerunError as error:
                self.notes.append(f"Whether test features reach the fit behind {location}, because {error}.")

    def _correct_group(self, scores: list[Score], causes: list[Cause]) -> dict[Score, float]:
        methods = "; ".join(dict.fromkeys(cause.method.value for cause in causes))
        try:
            values = Correction(
                self.runner, self.checker, scores, causes, self.labels_after.get(scores[0])
            ).compute_scores()
        except RerunError as error:
            for score in scores:
                self.corrections.setdefault(score, (None, f"not corrected, because {error}"))
            return {}
        for score, value in zip(scores, values, strict=True):
            self.corrections[score] = (
                (None, "not corrected, because its metric cannot be recomputed")
                if math.isnan(value)
                else (value, methods)
            )
        return {score: value for score, value in zip(scores, values, strict=True) if not math.isnan(value)}

    def correct_scores(self) -> None:
        """Correct the leaks first and then the warnings too, which measures the effect of each."""
        groups = _group_scores(
            (score for score in self.test_scores if score.causes),
            lambda score: (
                len(score.folds),
                *((cause.method, cause.finding.location) for cause in score.causes),
            ),
        )
        previous = {score: score.reported for score in self.test_scores}
        for is_leak in (True, False):
            for scores in groups:
                causes = scores[0].causes
                if any(cause.is_leak == is_leak for cause in causes) and scores[0] in previous:
                    values = self._correct_group(
                        scores, [cause for cause in causes if cause.is_leak or not is_leak]
                    )
                    for score in scores:
                        if (before := previous.pop(score, None)) is not None and score in values:
                            self.effects[score, is_leak], previous[score] = (
                                before - values[score],
                                values[score],
                            )

    def _list_findings(self) -> list[TracedFinding]:
        findings: dict[Hashable, TracedFinding] = {}
        for score in self.test_scores:
            for cause in score.causes:
                finding, effect = cause.finding, self.effects.get((score, cause.is_leak))
                if effect is not None and not cause.is_leak:
                    subject = (
                        "It changes"
                        if sum(not item.is_leak for item in score.causes) == 1
                        else "The warnings together change"
                    )
                    size = (
                        f"{score.evaluations[0].metric.name} at {score.location} by {round(effect, 12):z.3g}"
                    )
                    finding = replace(finding, evidence=f"{finding.evidence} {subject} {size}.")
                findings.setdefault(
                    (finding.kind, finding.location, cause.step_site), replace(finding, effect=effect)
                )
        return sorted(findings.values(), key=lambda finding: finding.severity)

    def _describe_score(self, score: Score) -> TracedScore:
        metric = score.evaluations[0].metric
        is_clean = score.role == "test" and score not in self.unverified and not self.trace.untraced
        corrected, correction = self.corrections.get(score, (score.reported if is_clean else None, None))
        takes_positive_label = metric.name in (
            "f1",
            "fbeta",
            "precision",
            "recall",
            "jaccard",
            "average_precision",
        )
        positive_label = metric.options.get("pos_label", 1 if takes_positive_label else None)
        return TracedScore(
            metric.name,
            score.location,
            score.reported,
            score.role,
            corrected,
            correction,
            None if positive_label is None else str(positive_label),
            metric.options.get("sample_weight") is not None,
        )

    def _list_limits(self) -> list[str]:
        request, origins = (
            self.runner.request,
            [score.evaluations[0].label_origin for score in self.test_scores],
        )
        limits = [
            f"What was done to the data before {self.trace.sites[origin.key.site].location}."
            for origin in origins
            if origin
        ]
        if any(self.labels_after.values()):
            limits.append("Features that the program generates row by row from its simulated labels.")
        if any(not score.folds[0].fits for score in self.test_scores):
            limits.append("The training rows of models that are not scikit-learn estimators or boosters.")
        if validation := [score for score in self.scores if score.role == "validation"]:
            limits.append(
                f"Validation scores, such as that at {validation[0].location}: a test score follows them."
            )
        if not isinstance(request.program, Script):
            return []  # the audit of a function states its own limits
        if request.groups is None:
            limits.append("Rows of one subject or site on both sides of a split: no group column was named.")
        if request.time is None:
            limits.append("Training on the future: no time column was named.")
        return limits

    def build_result(self) -> TraceResult:
        findings = self._list_findings()
        has_leak = any(finding.severity == "leak" for finding in findings)
        return TraceResult(
            "leak" if has_leak else "inconclusive" if self.obstacles else "none found",
            tuple(findings),
            tuple(map(self._describe_score, self.scores)),
            tuple(dict.fromkeys([*self.obstacles, *self.notes, *self._list_limits()])),
            self.runner.run_count,
        )


def audit_program(request: TraceRequest, directory: Path, on_progress: Callable[[str], None]) -> TraceResult:
    """Audit the program of `request`. Each run keeps its files in a temporary subdirectory of `directory`."""
    runner = Runner(request, directory, on_progress)
    if runner.baseline.error:
        name = request.program.path.name if isinstance(request.program, Script) else "The function"
        raise UserCodeError(f"{name} failed, so it cannot be audited.\n{runner.baseline.error}")
    audit = _Audit(runner)
    audit.find_causes()
    audit.correct_scores()
    return audit.build_result()
