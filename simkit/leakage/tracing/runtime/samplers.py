"""Carry row IDs through the samplers of imbalanced-learn, and move samplers after the split."""

from typing import Any

import numpy as np
from sklearn.base import clone

from simkit.leakage.tracing.events import Fit, Key, make_row_ids
from simkit.leakage.tracing.runtime.provenance import Provenance, ProvenanceStore, merge_provenances
from simkit.leakage.tracing.tables import (
    Table,
    count_rows,
    find_positions,
    hash_rows,
)


class SamplerRecorder:
    """`deferred` holds the samplers that an intervention skipped, by the key of their fit."""

    def __init__(self, store: ProvenanceStore) -> None:
        self._store, self._session = store, store.session
        self.deferred: dict[Key, Any] = {}

    def record_resampling(
        self, fit: Fit, inputs: tuple[Table, ...], outputs: tuple[Table, ...]
    ) -> tuple[Table, ...]:
        if fit.name == "RandomUnderSampler":
            fit.is_supervised = False  # it only changes the class proportions
        adds_rows = count_rows(outputs[0]) > count_rows(inputs[0]) or "SMOTE" in fit.name
        fit.role = "oversampler" if adds_rows else "undersampler"
        return self._register_resampled(fit.key, inputs, outputs)

    def resample_deferred(self, features: Table, labels: Table) -> tuple[Table, Table]:
        """Apply the samplers that the intervention moved from before the split."""
        for key, sampler in self.deferred.items():
            if key not in self._store.require_provenance(features).steps:
                with self._session.suspend_recording():
                    result = clone(sampler).fit_resample(features, labels)
                features, labels = self._register_resampled(key, (features, labels), result)
        return features, labels

    def _register_resampled(
        self, key: Key, inputs: tuple[Table, ...], outputs: tuple[Table, ...]
    ) -> tuple[Table, ...]:
        """Give each resampled row the ID of the input row that it copies, or else a new ID."""
        positions = find_positions(hash_rows(inputs[0]), hash_rows(outputs[0]))
        new_ids = make_row_ids(self._session.make_key("value"), len(positions))
        results = []
        for table, output in zip(inputs, outputs, strict=True):
            parent = self._store.require_provenance(table)
            assert parent.row_ids is not None
            row_ids = np.where(positions >= 0, parent.row_ids[positions], new_ids)
            provenance = merge_provenances([parent, Provenance(steps=frozenset({key}))], row_ids)
            results.append(self._store.add_selection(output, table, provenance, parent.row_ids))
        return tuple(results)
