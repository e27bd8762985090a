"""Resolve `n_jobs` and the active `joblib.parallel_config` into a job count and a back end."""

import sys
from functools import cached_property
from numbers import Integral
from typing import Any

from simkit.exceptions import SettingError
from simkit.utils.validation import validate_number

_MAX_JOBS = 4096


class ParallelConfig:
    """The parallelism that one call may use.

    Attributes
    ----------
    n_jobs : int
        In joblib's convention: -1 is all cores. It is 1 inside a joblib worker.
    backend : joblib.ParallelBackendBase or None
        The back end that the user selected. None stands for simkit's own threads and processes.
    """

    def __init__(self, n_jobs: int) -> None:
        self.n_jobs: int = validate_number("n_jobs", n_jobs, high=_MAX_JOBS, integer=True)
        self.backend: Any = None
        if self.n_jobs == 0:
            raise SettingError("n_jobs must be a number of jobs, or -1 for all cores; got 0.")
        if "joblib" in sys.modules:  # otherwise nothing is configured, and the import would slow start-up
            self._apply_joblib_config()

    def _apply_joblib_config(self) -> None:
        import joblib
        from joblib.parallel import BACKENDS

        with joblib.parallel_config() as active:  # without arguments, it inherits the enclosing settings
            backend, n_jobs = active["backend"], active["n_jobs"]
        if self.n_jobs == -1 and isinstance(n_jobs, Integral) and n_jobs:
            self.n_jobs = int(n_jobs)
        if not isinstance(backend, joblib.ParallelBackendBase):
            return
        if backend.nesting_level or isinstance(backend, BACKENDS["sequential"]):
            self.n_jobs = 1
        elif self.n_jobs != 1 and not isinstance(backend, BACKENDS["loky"]):
            self.backend = backend

    @cached_property
    def job_count(self) -> int:
        """The number of cores to use on this machine."""
        if self.n_jobs > 0:
            return self.n_jobs
        from joblib import cpu_count

        return max(1, cpu_count() + 1 + self.n_jobs)
