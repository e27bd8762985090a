"""The leaks that the row IDs of the first run prove, without a rerun."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simkit.exceptions import DataError, SettingError
from simkit.leakage.tracing.analysis.causes import Cause, Method, describe_choice, describe_step, locate_split
from simkit.leakage.tracing.analysis.folds import Fold, hash_row_set, is_in
from simkit.leakage.tracing.analysis.scores import Score
from simkit.leakage.tracing.events import RowIds, Trace
from simkit.leakage.tracing.records import Location, TracedFinding, TraceRequest

_MAX_CHECKED_FOLDS = 20


def _get_column(trace: Trace, parameter: str, name: str) -> pd.Series:
    if name not in trace.columns:
        raise SettingError(f"{parameter}={name!r} is not a column of any data frame that the script uses.")
    return trace.columns[name]


def _parse_times(values: pd.Series, name: str) -> pd.Series:
    if pd.api.types.is_numeric_dtype(values) or values.dtype.kind in "mM":
        return values
    try:
        return pd.to_datetime(values.astype(str).where(values.notna()), format="ISO8601", utc=True)
    except ValueError as error:
        raise DataError(
            f"time={name!r} must hold numbers, ISO dates or parsed dates; got {values.iloc[0]!r}."
        ) from error


class RowChecker:
    """Compare the training and test rows of each fold. `units` give each row's group, time or hash."""

    def __init__(self, trace: Trace, request: TraceRequest) -> None:
        self._trace = trace
        self.units: dict[Method, pd.Series] = {}
        self.unchecked: list[str] = []
        if request.groups is not None:
            self.units[Method.SPLIT_GROUPS] = _get_column(trace, "groups", request.groups)
        if request.time is not None:
            self.units[Method.SPLIT_TIME] = _parse_times(
                _get_column(trace, "time", request.time), request.time
            )
        if trace.copies:
            self.units[Method.SPLIT_COPIES] = trace.copies[0][~trace.copies[0].index.duplicated()]

    def find_invalid_rows(self, method: Method, training_ids: RowIds, test_ids: RowIds) -> NDArray[np.bool_]:
        """Return which training rows the correction `method` must remove."""
        is_invalid = is_in(training_ids, test_ids)
        if method not in self.units:
            return is_invalid
        training, test = (
            self.units[method].reindex(training_ids),
            self.units[method].reindex(test_ids).dropna(),
        )
        if test.empty:
            return is_invalid
        return is_invalid | (
            training >= test.min() if method is Method.SPLIT_TIME else training.isin(test)
        ).to_numpy(bool, na_value=False)

    def check_score(self, score: Score) -> list[Cause]:
        causes = list(self._check_choice(score))
        folds = {hash_row_set(fold.row_ids): fold for fold in reversed(score.folds)}
        for fold in list(reversed(folds.values()))[:_MAX_CHECKED_FOLDS]:
            causes += self._check_fold(fold)
        distinct = {
            (cause.finding.kind, cause.finding.location, cause.step_site): cause for cause in reversed(causes)
        }
        return list(reversed(distinct.values()))

    def _check_choice(self, score: Score) -> Iterator[Cause]:
        search = score.evaluations[0].search
        if search and search.candidate_count > 1:
            evidence = (
                f"best_score_ at {score.location} is the best of {search.candidate_count:,} candidates "
                "on the same folds, and no test score follows it."
            )
            yield describe_choice(
                self._trace.sites[search.fit.key.site].location, evidence, Method.NEST_SEARCH
            )
        if choice := score.choice:
            row_sets = {hash_row_set(candidate[0].row_ids) for candidate in choice.candidates}
            evidence = (
                f"The best of {len(choice.candidates):,} scores is chosen here, and no test score follows."
            )
            yield describe_choice(
                choice.location,
                evidence,
                Method.CROSS_FIT_CHOICE if len(row_sets) == 1 else Method.AVERAGE_SPLITS,
            )

    def _check_fold(self, fold: Fold) -> Iterator[Cause]:
        trace = self._trace
        steps = [
            step
            for step in fold.find_leaking_steps(trace)
            if step.is_supervised
            or step.role == "oversampler"
            or (step.has_statistics and step.role != "undersampler")
        ]
        yield from (
            describe_step(trace, fold, step, step.is_supervised or step.role != "estimator") for step in steps
        )
        if not any(step.role == "oversampler" for step in steps):
            yield from self._check_overlap(fold)
        for fit in fold.fits:
            location = trace.sites[fit.key.site].location
            if count := is_in(fold.row_ids, fit.stopping_ids).sum():
                evidence = f"Early stopping of {fit.name} monitored {count:,} test rows."
                is_native = fit.name.endswith(".train")  # its datasets cannot be restricted
                yield describe_choice(
                    location, evidence, Method.MASK_HALF_LABELS if is_native else Method.CROSS_FIT_STOPPING
                )
            if fit.label_column is not None:
                evidence = f"The feature {fit.label_column!r} of {fit.name} is identical to the labels."
                finding = TracedFinding(
                    "test labels",
                    "Test labels reach the predictions",
                    evidence,
                    "Remove it from the features.",
                    location,
                )
                yield Cause(finding, Method.NONE)
        yield from self._check_units(fold)

    def _locate_copying(self, fold: Fold) -> Location | None:
        """Return where rows were first repeated, if both the training and the test rows come from there."""
        shared = fold.predictions[0].features.lineage & fold.fits[0].features.lineage
        for key, row_ids in self._trace.selections.items():
            if key in shared and not pd.Index(row_ids).is_unique:
                return self._trace.sites[key.site].location
        return None

    def _check_overlap(self, fold: Fold) -> Iterator[Cause]:
        title, test_count = "Test rows are trained on", len(fold.row_ids)
        split = locate_split(self._trace, fold)
        if count := is_in(fold.row_ids, fold.training_ids).sum():
            if location := self._locate_copying(fold):
                evidence = f"Rows are repeated here, so {count:,} of {test_count:,} test rows are trained on."
                remedy = f"Repeat only the training rows, after the split at {split}."
                yield Cause(TracedFinding("overlap", title, evidence, remedy, location), Method.SPLIT_COPIES)
            else:
                fit = fold.fits[0]
                location = self._trace.sites[fit.key.site].location
                evidence = f"{fit.name} was fitted on {count:,} of the {test_count:,} rows that score it."
                remedy = "Fit on the training rows only, and score on other rows."
                yield Cause(
                    TracedFinding("overlap", title, evidence, remedy, location), Method.DROP_TEST_ROWS
                )
        elif fold.predictions and (copy_count := fold.predictions[0].duplicate_count):
            evidence = (
                f"{copy_count:,} of the {test_count:,} test rows are exact duplicates of training rows."
            )
            yield Cause(
                TracedFinding("overlap", title, evidence, "Drop the duplicates before the split.", split),
                Method.SPLIT_COPIES,
            )

    def _check_units(self, fold: Fold) -> Iterator[Cause]:
        split = locate_split(self._trace, fold)
        for method, name in ((Method.SPLIT_GROUPS, "Groups"), (Method.SPLIT_TIME, "Time order")):
            if method not in self.units:
                continue
            training_ids = fold.training_ids[~is_in(fold.training_ids, fold.row_ids)]
            training, test = (
                self.units[method].reindex(ids).dropna() for ids in (training_ids, fold.row_ids)
            )
            if training.empty or test.empty:
                self.unchecked.append(f"{name} at {split}: the rows could not be traced to the column.")
            elif method is Method.SPLIT_GROUPS and (count := test[test.isin(training)].nunique()):
                evidence = (
                    f"{count:,} of the {test.nunique():,} groups in the test rows also have training rows."
                )
                remedy = "Split by group, with GroupKFold or GroupShuffleSplit."
                yield Cause(
                    TracedFinding("groups", "A group is in both sets", evidence, remedy, split), method
                )
            elif method is Method.SPLIT_TIME and (count := (training >= test.min()).sum()):
                relation = "later than" if (training > test.min()).any() else "at the same time as"
                evidence = (
                    f"{count:,} of the {len(training):,} training rows are {relation} the first test row."
                )
                remedy = "Sort the rows by time, and split them between two distinct times."
                yield Cause(
                    TracedFinding("time", "Training rows come after test rows", evidence, remedy, split),
                    method,
                )
