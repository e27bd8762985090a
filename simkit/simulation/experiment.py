"""Validate the arguments of a simulation, and convert them into cells and cube metadata."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from simkit.core.input_validation import validate_seed
from simkit.core.losses import Loss
from simkit.cube.blocks import CellKey
from simkit.cube.layout import REPLICATE_VARIABLES, Axis, make_attributes, make_model_axis
from simkit.cube.metadata import CubeMetadata
from simkit.cube.statistics.summaries import list_summary_names
from simkit.distributions.base import require_dataset_memory
from simkit.distributions.function_adapter import as_distribution
from simkit.distributions.parameter_grid import Grid
from simkit.distributions.sampler import DEFAULT_TEST_SIZE, ReplicateSampler
from simkit.distributions.validation import validate_distribution
from simkit.estimators.validation import as_estimators, infer_task, resolve_loss
from simkit.exceptions import SettingError
from simkit.learners.conversion import as_learner
from simkit.simulation.cell import Cell
from simkit.simulation.learner_subsets import iter_learner_components
from simkit.utils.limits import MAX_ROWS, require_count
from simkit.utils.representation import format_value
from simkit.utils.validation import label_components, validate_number, validate_numbers


@dataclass(frozen=True, eq=False)
class Experiment(CubeMetadata):
    """The metadata of the requested cube, and its cells in the order of `cell_indices`."""

    cells: list[Cell]
    components: dict[str, Any]
    """The user's arguments that the fingerprint covers, by the name that error messages use."""
    untranslated: Experiment | None = None  # the experiment before its scikit-learn models were translated

    @cached_property
    def cells_by_key(self) -> dict[CellKey, Cell]:
        return dict(zip(self.cell_indices, self.cells, strict=True))

    @classmethod
    def from_arguments(
        cls,
        distribution: Any,
        learner: Any,
        estimators: Any,
        *,
        n: Any,
        loss: Any,
        seed: int,
        test_size: int | None = None,
        split_risk: bool = False,
    ) -> Experiment:
        """Validate the arguments of `simulate`."""
        learner, estimators, seed = as_learner(learner), as_estimators(estimators), validate_seed(seed)
        test_size = DEFAULT_TEST_SIZE if test_size is None else test_size
        test_size, split_risk = (
            validate_number("test_size", test_size, 2, MAX_ROWS, integer=True),
            bool(split_risk),
        )
        n = None if n is None else validate_numbers("n", n, 1, MAX_ROWS, integer=True)
        requested_sizes = n if isinstance(n, tuple) else (n,)
        axes, labeled_distributions = expand_distributions(distribution)
        require_count("cells (distributions x n)", len(labeled_distributions) * len(requested_sizes))
        require_count("candidates of a learner", len(learner.candidates))
        estimators_by_text = {str(label): estimator for label, estimator in estimators.items()}
        components = {
            **{f"distribution[{label!r}]": argument for label, argument in labeled_distributions},
            **{f"estimators[{label!r}]": estimator for label, estimator in estimators_by_text.items()},
            **dict(iter_learner_components("learner", learner)),
            "loss": loss.function if isinstance(loss, Loss) else loss if callable(loss) else None,
        }
        cells = []
        for (label, argument), size in product(labeled_distributions, requested_sizes):
            converted = as_distribution(argument, label, size, infer_task(learner, loss))
            sampler = ReplicateSampler(converted, converted.size(size), seed, test_size)
            require_dataset_memory("n", sampler.n, converted.width)
            cell_loss = resolve_loss(loss, learner, converted)
            cells.append(Cell(sampler, learner, estimators_by_text, cell_loss, split_risk))
        sizes = list(dict.fromkeys(cell.sampler.n for cell in cells))
        if len(sizes) > len(requested_sizes):
            raise SettingError(
                f"The designs have different numbers of rows, {sizes}. Run them one at a time."
            )
        if len({cell.loss.name for cell in cells}) > 1:
            raise SettingError("The distributions mix regression and classification. Name one loss for all.")
        notes, risk_methods = zip(*(cell.validate_settings() for cell in cells), strict=True)
        for cell, methods in zip(cells, risk_methods, strict=True):
            if set(methods) != {"exact"}:
                require_dataset_memory("test_size", test_size, cell.sampler.distribution.width)
        for cell in cells[:: len(requested_sizes)]:
            validate_distribution(cell.sampler.distribution, cell.sampler.n)
        model_axis, parameters = make_model_axis(learner)
        settings = {
            "distribution": [repr(cell.sampler.distribution) for cell in cells[:: len(requested_sizes)]],
            "learner": repr(learner),
            "estimators": {label: repr(estimator) for label, estimator in estimators_by_text.items()},
            "n": sizes,
            "test_size": test_size,
            "split_risk": split_risk,
        }
        attrs = make_attributes(
            "simulation",
            cells[0].loss.name,
            seed,
            settings=settings,
            notes=notes[0],
            risk_methods=list(dict.fromkeys(method for methods in risk_methods for method in methods)),
            simplest_first=np.asarray(model_axis.labels)[learner.candidates.simplest_first].tolist(),
        )
        outer_axes = [*axes, Axis("n", sizes, isinstance(n, tuple))]
        inner_axes = [Axis("estimator", list(estimators)), model_axis]
        models = CubeMetadata(outer_axes, inner_axes, parameters, attrs).model_keys
        cells = [replace(cell, models=models) for cell in cells]
        return cls(outer_axes, inner_axes, parameters, attrs, cells, components)


def expand_distributions(distribution: Any) -> tuple[list[Axis], list[tuple[str, Any]]]:
    """Return the axes of the `distribution` argument, and its (label, distribution) pairs in C order.

    The label of a function is part of its seed.
    """
    if isinstance(distribution, Grid):
        reserved_names = {"n", *REPLICATE_VARIABLES["estimate"], *REPLICATE_VARIABLES, *list_summary_names()}
        if conflicts := reserved_names.intersection(distribution.axes):
            raise SettingError(
                f"A grid cannot sweep {min(conflicts)!r}, which is a name in the cube. Rename it."
            )
        points = product(*distribution.axes.values())
        labels = [format_value(dict(zip(distribution.axes, point, strict=True))) for point in points]
        axes = [Axis(name, values) for name, values in distribution.axes.items()]
        return axes, list(zip(labels, distribution.distributions, strict=True))
    by_label = label_components("distribution", distribution)
    axis = Axis("distribution", list(by_label), isinstance(distribution, Mapping | list | tuple))
    return [axis], [(str(label), argument) for label, argument in by_label.items()]
