"""The axes and attributes of a cube, without its values."""

import json
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from simkit.cube.blocks import CellKey, Models, ReplicateRange
from simkit.cube.layout import Axis
from simkit.exceptions import StorageError
from simkit.utils.representation import format_value, round_digits

_RUN_ATTRIBUTES = ("reps", "reps_requested", "complete", "failures", "precision", "precision_reached")
_EXCERPT_LENGTH, _EXCERPT_CONTEXT_LENGTH = 140, 40


@dataclass(frozen=True, eq=False)
class CubeMetadata:
    """The axes and attributes of a simulation.

    `outer_axes` are the distribution's axes and then `n`. `inner_axes` are `estimator` and `model`.
    `parameters` are the further coordinates along `model`.
    """

    outer_axes: list[Axis]
    inner_axes: list[Axis]
    parameters: dict[str, list[Any]]
    attrs: dict[str, Any]

    @property
    def n_axis(self) -> Axis:
        return self.outer_axes[-1]

    @property
    def estimator_axis(self) -> Axis:
        return self.inner_axes[0]

    @property
    def model_axis(self) -> Axis:
        return self.inner_axes[1]

    @cached_property
    def settings(self) -> dict[str, Any]:
        return json.loads(self.attrs["settings"])

    @property
    def compiled_models(self) -> list[str]:
        """The scikit-learn models that run as built-in learners."""
        records = json.loads(self.attrs.get("acceleration", "[]"))
        return sorted({record["learner"] for record in records if record["path"] == "compiled"})

    @cached_property
    def has_exact_risks(self) -> bool:
        return json.loads(self.attrs["risk_methods"]) == ["exact"]

    @cached_property
    def outer_shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.outer_axes)

    @cached_property
    def estimator_labels(self) -> list[str]:
        """The labels of `estimator_axis`, as strings."""
        return list(self.settings["estimators"])

    @cached_property
    def distribution_keys(self) -> list[str]:
        """Each distribution's labels as text, which identifies it in any run that contains it."""
        labels = {axis.name: np.asarray(axis.labels).tolist() for axis in self.outer_axes[:-1]}
        return _make_keys([dict(zip(labels, point, strict=True)) for point in product(*labels.values())])

    @cached_property
    def model_keys(self) -> Models:
        """Each candidate's parameters as text, which identifies it in any run that contains it."""
        axis = self.model_axis
        columns = self.parameters or ({axis.long_name: list(axis.labels)} if axis.is_dimension else {})
        # A file has the prefix where a parameter is named like a variable.
        names = [name.removeprefix("model_") for name in columns]
        rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
        return tuple(_make_keys([dict(zip(names, row, strict=True)) for row in rows] or [{}]))

    @cached_property
    def cell_indices(self) -> dict[CellKey, tuple[int, ...]]:
        """Each cell's index along `outer_axes`."""
        keys = product(self.distribution_keys, self.n_axis.labels)
        return dict(zip(keys, np.ndindex(self.outer_shape), strict=True))

    def serialize_cell(self, cell: CellKey) -> tuple[int, int]:
        """Convert to the distribution's index and n, which identify a cell in format 1."""
        return int(np.ravel_multi_index(self.cell_indices[cell][:-1], self.outer_shape[:-1])), cell[1]

    def deserialize_cell(self, record: list[int]) -> CellKey:
        return self.distribution_keys[record[0]], record[1]

    @property
    def matches_settings(self) -> bool:
        """Whether the axes are those that the settings describe, and not a selection from them."""
        return (
            prod(self.outer_shape[:-1]) == len(self.settings["distribution"])
            and len(self.estimator_axis.labels) == len(self.estimator_labels)
            and len(self.model_axis.labels) == len(json.loads(self.attrs["simplest_first"]))
            and self.n_axis.labels == self.settings["n"]
        )

    def get_cell_coordinates(self, cell: CellKey) -> dict[str, Any]:
        """Return the arguments of `cube.sel` that select `cell`."""
        return {
            axis.name: np.asarray(axis.labels)[index].item()
            for axis, index in zip(self.outer_axes, self.cell_indices[cell], strict=True)
            if axis.is_dimension
        }

    def make_ranges(self, reps: int) -> list[ReplicateRange]:
        """Return the ranges of a complete cube of `reps` replicates, one for each cell."""
        outputs = *self.estimator_labels, None
        return [ReplicateRange(cell, outputs, 0, reps, self.model_keys) for cell in self.cell_indices]

    @staticmethod
    def from_cube(cube: xr.Dataset) -> CubeMetadata:
        def read_axis(name: Any) -> Axis:
            labels = np.atleast_1d(cube[name].values).tolist()
            return Axis(name, labels, name in cube.dims, cube[name].attrs.get("long_name", ""))

        dims = cube.estimate.dims
        distribution_dims = [name for name in dims[: dims.index("estimator")] if name != "n"]
        parameter_names = [name for name in cube.coords if cube[name].dims == ("model",) and name != "model"]
        return CubeMetadata(
            [read_axis(name) for name in [*(distribution_dims or ["distribution"]), "n"]],
            [read_axis("estimator"), read_axis("model")],
            {str(name): cube[name].values.tolist() for name in parameter_names},
            {name: value for name, value in cube.attrs.items() if name not in _RUN_ATTRIBUTES},
        )

    def require_storable_labels(self) -> None:
        """Raise if netCDF cannot store the labels of an axis."""
        for axis in [*self.outer_axes, *self.inner_axes]:
            labels = np.asarray(axis.labels)
            if labels.dtype.kind not in "biufU" or re.search(
                "[\0\ud800-\udfff]", "".join(map(str, axis.labels))
            ):
                raise StorageError(
                    f"Cannot store the labels of {axis.name}, {format_value(list(axis.labels))}. Use floats, "
                    "64-bit integers, or text without NUL characters."
                )

    def to_record(self) -> dict[str, Any]:
        """Convert to the JSON record of format 1."""
        return {
            "outer": [_serialize_axis(axis) for axis in self.outer_axes],
            "inner": [_serialize_axis(axis) for axis in self.inner_axes],
            "parameters": {name: np.asarray(values).tolist() for name, values in self.parameters.items()},
            "attrs": self.attrs,
        }

    @staticmethod
    def from_record(record: dict[str, Any]) -> CubeMetadata:
        outer_axes, inner_axes = ([Axis(*axis) for axis in record[key]] for key in ("outer", "inner"))
        return CubeMetadata(outer_axes, inner_axes, record["parameters"], record["attrs"])

    def describe_difference(self, requested: CubeMetadata, compare_learners: bool = True) -> str:
        """Describe the first setting that differs, or return "".

        Estimators and sizes that only one side has do not count, nor do such distributions if one side has
        all of the other's.
        """
        fewer_keys, more_keys = sorted(
            [set(self.distribution_keys), set(requested.distribution_keys)], key=len
        )
        common_keys = fewer_keys if fewer_keys <= more_keys else None
        requested_settings = requested._format_settings(common_keys, compare_learners)
        for name, stored_text in self._format_settings(common_keys, compare_learners).items():
            requested_text = requested_settings.get(name, stored_text)
            if round_digits(stored_text) != round_digits(requested_text):
                index = _find_first_difference(stored_text, requested_text)
                return (
                    f"its {name} is {_format_excerpt(stored_text, index)}, "
                    f"and this call's is {_format_excerpt(requested_text, index)}"
                )
        return ""

    def _format_settings(
        self, distribution_keys: Collection[str] | None, has_learner: bool
    ) -> dict[str, str]:
        """Format the settings, with only the distributions `distribution_keys` if they are given."""
        texts = dict(zip(self.distribution_keys, self.settings["distribution"], strict=True))
        keys = list(texts) if distribution_keys is None else sorted(distribution_keys)
        learner_settings = {
            "learner": self.settings["learner"],
            "list of accelerated models": ", ".join(self.compiled_models) or "empty",
        }
        return {
            "distribution": ", ".join(texts[key] for key in keys),
            "labeling of the distributions": "; ".join(keys),
            **{name: str(self.attrs[name]) for name in ("seed", "loss")},
            **(learner_settings if has_learner else {}),
            **{name: str(self.settings[name]) for name in ("test_size", "split_risk")},
            **{f"estimator {label!r}": text for label, text in self.settings["estimators"].items()},
        }

    def merge_axes(self, requested: CubeMetadata) -> CubeMetadata:
        """Return this metadata, extended by the sizes and estimators that `requested` adds."""
        sizes = list(dict.fromkeys([*self.n_axis.labels, *requested.n_axis.labels]))
        estimators = self.settings["estimators"] | requested.settings["estimators"]
        labels_by_text = {
            text: label
            for metadata in (requested, self)
            for text, label in zip(metadata.estimator_labels, metadata.estimator_axis.labels, strict=True)
        }
        records = {
            "settings": requested.settings | {"n": sizes, "estimators": estimators},
            "notes": json.loads(self.attrs["notes"]) | json.loads(requested.attrs["notes"]),
        }
        return CubeMetadata(
            [*requested.outer_axes[:-1], Axis("n", sizes, len(sizes) > 1 or requested.n_axis.is_dimension)],
            [Axis("estimator", [labels_by_text[text] for text in estimators]), requested.model_axis],
            requested.parameters,
            requested.attrs | {name: json.dumps(record) for name, record in records.items()},
        )


def _make_keys(points: list[dict[str, Any]]) -> list[str]:
    """Format each point's labels. Numbers are rounded as in `round_digits`, unless that merges points."""
    keys = [_format_point(point) for point in points]
    counts = Counter(keys)
    return [key if counts[key] == 1 else repr(point) for key, point in zip(keys, points, strict=True)]


def _format_point(point: dict[str, Any]) -> str:
    labels = {}
    for name, label in sorted(point.items()):
        with suppress(ValueError, TypeError, OverflowError):  # an added label can turn numbers into text
            label = f"{float(label):.9g}"
        if label not in ("", "nan"):  # a parameter of other candidates only
            labels[name] = label
    return ", ".join(f"{name}={label!s}" for name, label in labels.items())


def _serialize_axis(axis: Axis) -> list[Any]:
    return [axis.name, np.asarray(axis.labels).tolist(), axis.is_dimension, axis.long_name]


def _format_excerpt(text: str, index: int) -> str:
    """Shorten `text` to an excerpt that includes position `index`."""
    start = 0 if index + _EXCERPT_CONTEXT_LENGTH < _EXCERPT_LENGTH else index - _EXCERPT_CONTEXT_LENGTH
    stop = start + _EXCERPT_LENGTH
    return ("..." if start else "") + text[start:stop] + ("..." if stop < len(text) else "")


def _find_first_difference(a: str, b: str) -> int:
    common_length = min(len(a), len(b))
    return next((index for index in range(common_length) if a[index] != b[index]), common_length)
