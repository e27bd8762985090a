"""Translate the scikit-learn models of an experiment, and keep a stored run on the path that began it."""

import json
from collections.abc import Collection
from dataclasses import replace

from simkit.cube.metadata import CubeMetadata
from simkit.simulation.cell import Cell
from simkit.simulation.experiment import Experiment
from simkit.simulation.learner_subsets import iter_innermost_pairs
from simkit.translation.acceleration import accelerate_learner, has_sklearn_model


def accelerate_experiment(
    experiment: Experiment, accelerate: bool, stored_compiled_models: Collection[str] | None = None
) -> Experiment:
    """Return `experiment` with translated learners; see `accelerate_learner` for the other arguments."""
    if not has_sklearn_model(experiment.cells[0].learner):
        return experiment
    cells, records = [], []
    for cell in experiment.cells:
        datasets, _ = cell.draw_valid_trial_dataset()
        learner, cell_records = accelerate_learner(
            cell.learner, datasets.batch, cell.loss, accelerate, stored_compiled_models
        )
        cells.append(replace(cell, learner=learner))
        records += [record for record in cell_records if record not in records]
    attrs = {"acceleration": json.dumps(records)}
    return replace(experiment, cells=cells, attrs=experiment.attrs | attrs, untranslated=experiment)


def follow_stored_paths(experiment: Experiment, stored: CubeMetadata) -> Experiment:
    """Return `experiment` without the translations of models that the `stored` run did not translate."""
    if experiment.untranslated is None:
        return experiment
    stored_reprs = _map_to_stored_reprs(experiment, stored)
    allowed = [
        text
        for text in experiment.compiled_models
        if text not in stored_reprs
        or stored_reprs[text] in stored.compiled_models
        or _has_more_models(stored, experiment)
    ]
    if allowed == experiment.compiled_models:
        return experiment
    return accelerate_experiment(experiment.untranslated, True, allowed)


def _has_more_models(stored: CubeMetadata, experiment: Experiment) -> bool:
    """Return whether `stored` has translated paths of which `experiment` may have only some values."""
    return bool(stored.compiled_models) and set(stored.model_keys) > set(experiment.model_keys)


def restrict_to_stored_models(experiment: Experiment, stored: CubeMetadata) -> CubeMetadata:
    """Return the metadata of `experiment`, with its learner described as if it had only the stored models."""
    stored_reprs = _map_to_stored_reprs(experiment, stored)
    records = [
        record | {"learner": stored_reprs[record["learner"]]}
        for record in json.loads(experiment.attrs.get("acceleration", "[]"))
        if record["learner"] in stored_reprs
    ]
    learner = _get_untranslated_cell(experiment).restrict_models(stored.model_keys)[0].learner
    attrs = {"settings": experiment.settings | {"learner": repr(learner)}, "acceleration": records}
    return replace(experiment, attrs=experiment.attrs | {name: json.dumps(attrs[name]) for name in attrs})


def _get_untranslated_cell(experiment: Experiment) -> Cell:
    return (experiment.untranslated or experiment).cells[0]


def _map_to_stored_reprs(experiment: Experiment, stored: CubeMetadata) -> dict[str, str]:
    """Map the repr of each innermost learner to its repr with only the stored models, if it has any."""
    cell = _get_untranslated_cell(experiment)
    if set(stored.model_keys).isdisjoint(cell.models):
        return {}
    pairs = iter_innermost_pairs(cell.learner, cell.restrict_models(stored.model_keys)[0].learner)
    return {repr(learner): repr(restricted) for learner, restricted in pairs}
