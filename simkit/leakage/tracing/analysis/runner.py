"""Run the program in a child process, within the limits of the request."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import monotonic

from simkit.leakage.tracing.events import Intervention, Trace
from simkit.leakage.tracing.records import TraceRequest
from simkit.leakage.tracing.runtime.process import TRACE_FILE_NAME, run_program

_POLL_SECONDS = 0.1


class RerunError(Exception):
    """A rerun was not made, or its result cannot be compared. The message completes "..., because"."""


class Runner:
    """Make the first run, which is `baseline`, and then reruns on request."""

    def __init__(self, request: TraceRequest, directory: Path, on_progress: Callable[[str], None]) -> None:
        self.request, self._directory, self._on_progress = request, directory, on_progress
        self.run_count = 0
        self.baseline = self._run_program(None, "tracing")

    def require_reruns(self, count: int) -> None:
        if self.baseline.side_effects:
            raise RerunError(
                f"{self.baseline.side_effects[0]}, which cannot be contained, so it was not rerun"
            )
        if self.run_count + count > 1 + self.request.max_reruns:
            raise RerunError(f"it needs more than the limit of {self.request.max_reruns} reruns")

    def rerun_program(self, intervention: Intervention, purpose: str) -> Trace:
        """Return the trace of a rerun that reached all evaluations of `intervention.stop_after`."""
        self.require_reruns(1)
        trace = self._run_program(replace(intervention, may_use_network=self.baseline.has_downloads), purpose)
        if trace.error:
            raise RerunError(f"a rerun failed with: {trace.error.splitlines()[-1].rstrip('.')}")
        if not intervention.stop_after <= {evaluation.key for evaluation in trace.evaluations}:
            raise RerunError("a rerun did not compute the same scores")
        return trace

    def _run_program(self, intervention: Intervention | None, purpose: str) -> Trace:
        self.run_count += 1
        self._on_progress(purpose)
        # Forking saves the imports, but the system libraries of macOS do not survive it.
        context = (
            multiprocessing.get_context("fork")
            if sys.platform == "linux"
            else multiprocessing.get_context("spawn")
        )
        with tempfile.TemporaryDirectory(dir=self._directory) as name:
            directory = Path(name).resolve()
            process = context.Process(target=run_program, args=(self.request, intervention, directory))
            process.start()
            try:
                # One `join` would also wait for the workers that the program forked.
                deadline = monotonic() + self.request.timeout
                while process.exitcode is None and monotonic() < deadline:
                    process.join(_POLL_SECONDS)
                exit_code = process.exitcode
            finally:
                if sys.platform != "win32" and process.pid:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.join()
            if exit_code is None:
                return Trace(error=f"It did not end within the timeout of {self.request.timeout:g} seconds.")
            if not (directory / TRACE_FILE_NAME).exists():
                return Trace(
                    error=f"Its process ended with exit code {exit_code} before the trace was saved."
                )
            return pickle.loads((directory / TRACE_FILE_NAME).read_bytes())
