"""Hold the execution options and the stored Datasets of one run of a study."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from simkit.cube.storage.loading import load
from simkit.cube.storage.netcdf import save_result
from simkit.exceptions import ExperimentMismatchError, SettingError
from simkit.simulation.api import simulate
from simkit.study.output_directory import require_replaceable_dataset


@dataclass(eq=False)
class RunContext:
    """The options of `run_study`, and the Datasets that the study has stored so far.

    If `output_directory` is None, nothing is written. `is_rerun` is False if the run extends a stored one
    with other `reps` or longer lists, so that the stored Datasets are expected to differ.
    """

    output_directory: Path | None = None
    n_jobs: int = -1
    precision: float | None = None
    overwrite: bool = False
    progress: bool | None = None
    is_rerun: bool = True
    data: dict[str, xr.Dataset] = field(default_factory=dict)

    def _resolve_path(self, name: str) -> Path | None:
        if not re.fullmatch(r"[\w-]+", name) or name in self.data:
            raise SettingError(
                f"name must be unique in the study, and contain only letters, digits, - or _; got {name!r}."
            )
        if self.output_directory is None:
            return None
        path = self.output_directory / f"{name}.nc"
        require_replaceable_dataset(path)
        return path

    def simulate(self, name: str, *args: Any, **options: Any) -> xr.Dataset:
        run_options = {key: getattr(self, key) for key in ("n_jobs", "precision", "overwrite", "progress")}
        self.data[name] = simulate(*args, out=self._resolve_path(name), **run_options | options)
        return self.data[name]

    def store(self, name: str, dataset: xr.Dataset) -> xr.Dataset:
        if path := self._resolve_path(name):
            if (
                path.exists()
                and self.is_rerun
                and not self.overwrite
                and not _are_values_close(load(path), dataset)
            ):
                raise ExperimentMismatchError(
                    f"{path} contains other values than this run computed, so the study's code has changed. "
                    "Choose another out=, or pass overwrite=True to replace it."
                )
            save_result(dataset, path)
        self.data[name] = dataset
        return dataset


def _are_values_close(stored: xr.Dataset, computed: xr.Dataset) -> bool:
    """Return whether `computed` has every numeric variable of `stored`, up to floating-point error."""
    return all(
        name in computed
        and stored_values.shape == computed[name].shape
        and np.allclose(stored_values, computed[name], rtol=1e-6, atol=1e-10, equal_nan=True)
        for name, stored_values in stored.data_vars.items()
        if stored_values.dtype.kind in "iuf"
    )
