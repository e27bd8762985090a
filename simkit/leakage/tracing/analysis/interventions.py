"""Build the interventions of reruns."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from simkit.leakage.tracing.analysis.causes import Cause, Method
from simkit.leakage.tracing.analysis.folds import Fold, is_in
from simkit.leakage.tracing.analysis.runner import RerunError
from simkit.leakage.tracing.events import (
    Evaluation,
    FeatureChange,
    Intervention,
    Key,
    LabelChange,
    LabelOrigin,
    RowIds,
    Trace,
    get_row_numbers,
    get_source_ids,
    make_row_ids,
)
from simkit.leakage.tracing.tables import hash_rows


def repeat_splits(base: Intervention, trace: Trace, folds: list[Fold]) -> Intervention:
    """Extend `base` to select the rows of `folds` as `trace` did, and to end after their evaluations."""
    lineage = frozenset().union(*(fold.lineage | fold.evaluation.label_lineage for fold in folds))
    lineage = lineage.union(*(fit.label_lineage for fold in folds for fit in fold.fits))
    return replace(
        base,
        stop_after={fold.evaluation.key for fold in folds},
        selections={key: row_ids for key, row_ids in trace.selections.items() if key in lineage},
        split_inputs=trace.split_inputs,
    )


def restrict_steps(trace: Trace, fold: Fold, causes: Iterable[Cause]) -> dict[Key, RowIds]:
    """Return the rows that each leaking step may see: the training rows of `fold`, in their order."""
    sites = {cause.step_site for cause in causes if cause.method is Method.REFIT_STEP}
    steps = fold.find_leaking_steps(trace)
    # A step that only a rerun exposed is not among those that computed the features.
    other_sites = sites - {step.key.site for step in steps}
    steps += fold.find_leaking_steps(trace, frozenset(key for key in trace.fits if key.site in other_sites))
    training_ids = fold.training_ids[~is_in(fold.training_ids, fold.row_ids)]
    allowed_rows = {}
    for step in steps:
        if step.key.site in sites and step.features.row_ids is not None:
            other_ids = step.features.row_ids[~is_in(step.features.row_ids, fold.row_ids)]
            allowed_rows[step.key] = training_ids if len(training_ids) else other_ids
    return allowed_rows


def get_label_ids(fold: Fold, origin: LabelOrigin | None) -> tuple[RowIds, LabelOrigin]:
    if origin is None or fold.evaluation.label_ids is None:
        raise RerunError("its labels could not be traced to their source")
    return fold.evaluation.label_ids[fold.positions], origin


def permute_labels(fold: Fold, evaluations: list[Evaluation]) -> LabelChange:
    """Change as many test labels as possible. A permutation keeps statistics such as the class counts."""
    label_ids, origin = get_label_ids(fold, fold.evaluation.label_origin)
    row_ids, first_positions = np.unique(label_ids, return_index=True)
    labels = fold.evaluation.y_true[fold.positions][first_positions]
    codes = pd.factorize(labels if labels.ndim == 1 else hash_rows(labels), sort=True, use_na_sentinel=False)[
        0
    ]
    if codes.any():
        row_ids = row_ids[np.lexsort((np.random.default_rng(0).random(len(codes)), codes))]
        return LabelChange(
            origin, row_ids, np.roll(row_ids, max(int(np.bincount(codes).max()), len(codes) // 2))
        )
    for other in evaluations:  # the test rows have one label, as in leave-one-out
        is_different = hash_rows(other.y_true) != hash_rows(labels)[0]
        if other.label_ids is not None and is_different.any():
            return LabelChange(origin, row_ids, np.resize(other.label_ids[is_different], len(row_ids)))
    raise RerunError("all its test labels are equal")


def mask_labels(
    fold: Fold, origin: LabelOrigin | None, positions: np.ndarray, after: Key | None
) -> LabelChange:
    """Give the test rows at `positions` of the fold the labels of random rows."""
    label_ids, origin = get_label_ids(fold, origin)
    donors = fold.fits[0].label_ids if fold.fits else None
    if donors is not None:
        donors = donors[is_in(get_source_ids(donors), get_source_ids(label_ids))]
    donors = label_ids if donors is None or not len(donors) else donors
    return LabelChange(
        origin, label_ids[positions], np.random.default_rng(0).choice(donors, len(positions)), after
    )


def find_source_rows(trace: Trace, fold: Fold, row_ids: RowIds) -> dict[Key, RowIds]:
    """Return the row numbers of `row_ids` in each source of the fold, including its parallel columns."""
    sources = {key: make_row_ids(key, 1) for key in fold.lineage if key in trace.sources}
    source_ids, row_numbers = get_source_ids(row_ids), get_row_numbers(row_ids)
    rows = {
        key: np.unique(row_numbers[source_ids == first])
        for key, first in sources.items()
        if first in source_ids
    }
    training_sources = pd.unique(get_source_ids(fold.training_ids))
    by_size = {
        trace.sources[key]: numbers
        for key, numbers in rows.items()
        if sources[key] in training_sources or not fold.fits
    }
    for key, first in sources.items():
        if key not in rows and first not in training_sources and trace.sources[key] in by_size:
            rows[key] = by_size[trace.sources[key]]
    return rows


def mask_features(
    trace: Trace, fold: Fold, row_ids: RowIds, origin: LabelOrigin | None, should_shift: bool
) -> FeatureChange:
    return FeatureChange(find_source_rows(trace, fold, row_ids), origin, should_shift)
