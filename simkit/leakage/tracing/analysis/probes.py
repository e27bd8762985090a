"""Find leaks in any code, by altering the test rows where they are loaded and comparing the runs."""

from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from simkit.leakage.tracing.analysis.causes import Cause, Method, describe_choice, describe_step, locate_split
from simkit.leakage.tracing.analysis.folds import Fold, find_fold, hash_row_set
from simkit.leakage.tracing.analysis.interventions import (
    find_source_rows,
    mask_features,
    permute_labels,
    repeat_splits,
    restrict_steps,
)
from simkit.leakage.tracing.analysis.runner import RerunError, Runner
from simkit.leakage.tracing.analysis.scores import Score
from simkit.leakage.tracing.events import FeatureChange, Intervention, Key, LabelChange, Trace, make_row_ids
from simkit.leakage.tracing.records import TracedFinding
from simkit.leakage.tracing.tables import count_changed_columns, find_changed_rows, find_positions

type Difference = Literal["training labels", "training features", "test features", "predictions"]

_RANDOM_DRAWS = {name for name in dir(np.random.Generator) + dir(np.random.RandomState) if name[0] != "_"}


def _find_folds(fold: Fold, *traces: Trace) -> list[Fold]:
    folds = [match for trace in traces if (match := find_fold(trace, fold))]
    row_sets = {
        (
            item.training_ids.tobytes(),
            hash_row_set(item.evaluation.label_ids),
            *(hash_row_set(fit.label_ids) for fit in item.fits),
        )
        for item in folds
    }
    if len(folds) < len(traces) or len(row_sets) > 1:
        raise RerunError("a rerun selected other rows")
    return folds


def _compare_runs(fold: Fold, reference: Trace, altered: Trace) -> Difference | None:
    """Return the earliest stage at which two runs differ for `fold`."""
    first, second = _find_folds(fold, reference, altered)
    fits = list(zip(first.fits, second.fits, strict=False))
    if any(count_changed_columns(a.label_checksum, b.label_checksum) for a, b in fits):
        return "training labels"
    if any(count_changed_columns(a.features.checksum, b.features.checksum) for a, b in fits):
        return "training features"
    predictions = zip(first.predictions, second.predictions, strict=False)
    if any(count_changed_columns(a.features.checksum, b.features.checksum) for a, b in predictions):
        return "test features"
    if find_changed_rows(
        first.evaluation.y_pred[first.positions], second.evaluation.y_pred[second.positions]
    ).any():
        return "predictions" if first.predictions else "test features"
    return None


def _find_changed_test_rows(fold: Fold, reference: Trace, altered: Trace) -> np.ndarray:
    first, second = _find_folds(fold, reference, altered)
    if not first.predictions or first.predictions[0].features.row_ids is None:
        return find_changed_rows(first.evaluation.y_pred, second.evaluation.y_pred)
    is_changed = first.predictions[0].row_hashes != second.predictions[0].row_hashes
    return is_changed[find_positions(first.predictions[0].features.row_ids, fold.row_ids)]


def _list_divergences(fold: Fold, reference: Trace, altered: Trace) -> list[tuple[Key, bool]]:
    """Return the values in the fold's lineage that differ, and whether they differ beyond the test rows."""
    divergences = []
    lineage = fold.lineage
    for key, first in reference.checksums.items():
        if key in lineage and (second := altered.checksums.get(key)):
            label_column_count = int(key in fold.evaluation.label_lineage)
            affects_other_rows = count_changed_columns(first.other, second.other) > 0
            if affects_other_rows or count_changed_columns(first.test, second.test) > label_column_count:
                divergences.append((key, affects_other_rows))
    return divergences


class Probe:
    """Reruns for scores that have the same test rows. The library steps that are known to leak are refitted.

    Attributes
    ----------
    labels : LabelChange or None
        The permutation of the test labels, with the adjustments that this program needs.
    """

    def __init__(self, runner: Runner, scores: list[Score]) -> None:
        self._runner, self._trace, self._scores = runner, runner.baseline, scores
        self._fold = scores[0].folds[0]
        self.labels: LabelChange | None = None
        folds = [score.folds[0] for score in scores]
        test_rows = find_source_rows(self._trace, self._fold, self._fold.row_ids)
        watched_rows = [make_row_ids(key, 1) + numbers for key, numbers in test_rows.items()]
        self._base = replace(
            repeat_splits(Intervention(), self._trace, folds),
            watched=frozenset().union(*(fold.lineage for fold in folds)),
            watched_rows=np.concat([self._fold.row_ids, *watched_rows]),
        )
        for score in scores:
            # A step that received labels without declaring that it uses them is left to the probe.
            labeled_sites = {key.site for key, fit in self._trace.fits.items() if fit.label_ids is not None}
            known = [cause for cause in score.causes if cause.is_leak or cause.step_site not in labeled_sites]
            self._base.allowed_rows |= restrict_steps(self._trace, score.folds[0], known)

    def _run_intervention(
        self, purpose: str, labels: LabelChange | None = None, features: FeatureChange | None = None
    ) -> Trace:
        intervention = replace(self._base, labels=labels, features=features)
        return self._runner.rerun_program(intervention, f"{purpose} for {self._scores[0].location}")

    @cached_property
    def _repetition(self) -> Trace:
        """A rerun on the unaltered data."""
        return self._run_intervention("repeating the run")

    @cached_property
    def _is_repeatable(self) -> bool:
        other = self._run_intervention("repeating the run") if self._base.allowed_rows else self._trace
        repetition = self._repetition
        try:
            return not any(_compare_runs(score.folds[0], other, repetition) for score in self._scores)
        except RerunError:
            return False

    def _find_differences(self, altered: Trace, reference: Trace | None = None) -> dict[Score, Difference]:
        if reference is None:
            reference = self._repetition if self._base.allowed_rows else self._trace
        try:
            differences = {score: _compare_runs(score.folds[0], reference, altered) for score in self._scores}
        except RerunError:
            self._confirm_repeatability()
            raise
        return {score: difference for score, difference in differences.items() if difference}

    def _confirm_repeatability(self) -> Trace:
        """Return the unaltered rerun. A difference proves a leak only if the program is repeatable."""
        if not self._is_repeatable:
            raise RerunError("two runs on the same data gave different results; seed every random generator")
        return self._repetition

    def _find_end_of_generation(self, fold: Fold, altered: Trace) -> Key | None:
        """Return the last value that a simulation computed row by row from its labels, if there is one."""
        last = None
        for key, affects_other_rows in _list_divergences(fold, self._repetition, altered):
            site = self._trace.sites[key.site]
            if affects_other_rows or altered.checksums[key].other is None:
                break
            if (
                last is None
                or site.kind in ("operator", "assignment")
                or site.name in _RANDOM_DRAWS | {"where", "rvs"}
            ):
                last = key
        return last

    def _uses_only_earlier_labels(self, fold: Fold, altered: Trace) -> bool:
        """Return whether the first affected test row is unaffected by its own label and by later ones."""
        assert self.labels is not None and fold.evaluation.label_ids is not None
        is_changed = _find_changed_test_rows(fold, self._repetition, altered)
        if not is_changed.any():
            return False
        start = int(is_changed.argmax())
        label_ids, labels = fold.evaluation.label_ids[fold.positions], fold.evaluation.y_true[fold.positions]
        donors = label_ids[find_changed_rows(labels, np.broadcast_to(labels[start], labels.shape))]
        if not start or not len(donors):
            return False
        row_ids = label_ids[start:]
        change = replace(self.labels, row_ids=row_ids, donor_ids=np.resize(donors, len(row_ids)))
        later = self._run_intervention("changing later test labels", change)
        return not _find_changed_test_rows(fold, self._repetition, later)[: start + 1].any()

    def check_labels(self) -> None:
        """Add a cause to each score whose predictions depend on its test labels."""
        labels = permute_labels(self._fold, self._scores[0].evaluations)
        altered = self._run_intervention("changing the test labels", labels)
        differences = self._find_differences(altered)
        if "training labels" in differences.values() and self._fold.evaluation.y_true.dtype.kind != "f":
            labels = replace(labels, keeps_class_order=True)
            altered = self._run_intervention("changing the test labels", labels)
            differences = self._find_differences(altered)
        is_simulated = differences and not labels.origin.is_loaded
        if is_simulated and (
            after := self._find_end_of_generation(next(iter(differences)).folds[0], altered)
        ):
            labels = replace(labels, after=after)
            altered = self._run_intervention("changing the test labels", labels)
            differences = self._find_differences(altered)
        altered_fold = _find_folds(self._fold, altered)[0]
        if not find_changed_rows(self._fold.evaluation.y_true, altered_fold.evaluation.y_true).any():
            raise RerunError("its test labels could not be changed")
        self.labels = labels
        reference = self._confirm_repeatability() if differences else self._trace
        is_forecast: bool | None = None
        for score, difference in differences.items():
            if difference == "predictions" and any(cause.finding.kind == "choice" for cause in score.causes):
                continue
            if difference == "test features":
                if is_forecast is None:
                    is_forecast = self._uses_only_earlier_labels(score.folds[0], altered)
                if is_forecast:
                    continue
            score.add_cause(
                self._describe_difference(score, difference, reference, altered, uses_labels=True)
            )

    def check_features(self) -> None:
        """Add a cause to each score whose training features depend on its test features."""
        fold, origin = self._fold, self._fold.evaluation.label_origin
        features = mask_features(self._trace, fold, fold.row_ids, origin, should_shift=True)
        try:
            altered = self._run_intervention("changing the test features", features=features)
            differences = self._find_differences(altered)
        except RerunError:  # the program rejects values outside the range of a column
            features = replace(features, should_shift=False)
            altered = self._run_intervention("changing the test features", features=features)
            differences = self._find_differences(altered)
        affected = [
            score
            for score, difference in differences.items()
            if difference == "training features"
            and not any(cause.method is Method.MASK_LABELS for cause in score.causes)
        ]
        if not affected:
            return
        reference = self._confirm_repeatability()
        # A selection by a strong signal can survive new test labels, but not when the test rows are outliers.
        both = self._run_intervention("changing the test features and labels", self.labels, features)
        label_differences = self._find_differences(both, altered)
        for score in affected:
            if label_differences.get(score) == "training features":
                cause = self._describe_difference(score, "training features", altered, both, uses_labels=True)
            else:
                cause = self._describe_difference(
                    score, "training features", reference, altered, uses_labels=False
                )
            score.add_cause(cause)

    def _describe_difference(
        self, score: Score, difference: Difference, reference: Trace, altered: Trace, *, uses_labels: bool
    ) -> Cause:
        fold, trace = score.folds[0], self._trace
        divergences = _list_divergences(fold, reference, altered)
        keys = [
            key
            for key, affects_other_rows in divergences
            if affects_other_rows or not difference.startswith("training")
        ]
        fit_site = fold.fits[0].key.site if fold.fits else fold.evaluation.key.site
        if difference == "predictions":
            keys = [key for key in keys if key in fold.evaluation.lineage]
            is_model_changed = not keys or trace.sites[keys[0].site].name.startswith(
                ("predict", "decision", "score", "cross_val")
            )
            evidence = "The predictions change here with the test labels, although the model's data do not."
            return describe_choice(
                trace.sites[fit_site if is_model_changed else keys[0].site].location,
                evidence,
                Method.MASK_HALF_LABELS,
            )
        if keys:
            steps = fold.find_leaking_steps(
                trace, reference.checksums[keys[0]].steps - self._base.allowed_rows.keys()
            )
            if steps := [step for step in steps if step.label_ids is not None or not uses_labels]:
                return describe_step(trace, fold, steps[-1], uses_labels)
        location = trace.sites[keys[0].site if keys else fit_site].location
        changed = "labels" if uses_labels else "features"
        evidence = (
            f"Changing only the {changed} of the test rows changes the {difference}, first at this line."
        )
        remedy = f"Base it on the training rows alone. The split is at {locate_split(trace, fold)}."
        if uses_labels:
            return Cause(
                TracedFinding("test labels", "Test labels reach the predictions", evidence, remedy, location),
                Method.MASK_LABELS,
            )
        return Cause(
            TracedFinding("test features", "Test features reach the fit", evidence, remedy, location),
            Method.MASK_HALF_FEATURES,
        )
