"""The entry point of the process that runs the program once."""

import os
import pickle
import random
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from simkit.leakage.tracing.events import Intervention, Site, Trace
from simkit.leakage.tracing.records import FunctionCall, Script, TraceRequest, is_library_file
from simkit.leakage.tracing.runtime import landlock
from simkit.leakage.tracing.runtime.estimators import EstimatorRecorder
from simkit.leakage.tracing.runtime.evaluations import EvaluationRecorder
from simkit.leakage.tracing.runtime.hooks import ExpressionHooks
from simkit.leakage.tracing.runtime.instrumentation import Instrumenter
from simkit.leakage.tracing.runtime.libraries import LibraryRecorder
from simkit.leakage.tracing.runtime.overlay import Overlay
from simkit.leakage.tracing.runtime.patching import Patcher
from simkit.leakage.tracing.runtime.program import load_function_call, run_script
from simkit.leakage.tracing.runtime.provenance import Provenance, ProvenanceStore
from simkit.leakage.tracing.runtime.session import Session
from simkit.leakage.tracing.runtime.side_effects import SideEffectMonitor
from simkit.leakage.tracing.runtime.splitters import SplitRecorder

TRACE_FILE_NAME = "trace.pickle"


def _isolate_process(scratch_directory: Path, may_use_network: bool) -> None:
    if sys.platform != "win32":
        os.setpgid(0, 0)  # so that a timeout also ends the program's subprocesses
    null_device = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null_device, descriptor)
    (scratch_directory / "tmp").mkdir()
    for name in ("TMPDIR", "IPYTHONDIR", "NUMBA_CACHE_DIR"):
        os.environ[name] = tempfile.tempdir = str(scratch_directory / "tmp")
    sys.dont_write_bytecode = True
    warnings.simplefilter("ignore")
    landlock.restrict_process([str(scratch_directory), "/dev"], deny_tcp=not may_use_network)


def _seed_generators(seed: int) -> None:
    """Make unseeded generators repeatable, including those that `default_rng()` creates."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    np.random.bit_generator.randbits = random.Random(seed).getrandbits  # type: ignore[attr-defined]


def _format_error(error: BaseException) -> str:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not is_library_file(frame.filename)
    ]
    for frame in frames:
        frame.colno = frame.end_colno = None  # instrumentation has moved the columns
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]).rstrip()


def _call_function(
    call: FunctionCall, instrumenter: Instrumenter, hooks: ExpressionHooks, store: ProvenanceStore
) -> None:
    function, args, kwargs = load_function_call(call, instrumenter)
    instrumenter.sites.append(Site(call.location, "call"))
    hooks.begin_expression(len(instrumenter.sites) - 1)
    X, y = (store.add_source(value, Provenance(is_loaded=True)) for value in args[:2])
    for name, values in call.columns.items():
        store.session.trace.columns[name] = pd.Series(values, store.get_row_ids(X))
    function(X, y, *args[2:], **kwargs)


def run_program(
    request: TraceRequest, intervention: Intervention | None, scratch_directory: Path
) -> NoReturn:
    """Run the program, write its trace to `scratch_directory`, and end the process."""
    _isolate_process(scratch_directory, intervention is None or intervention.may_use_network)
    trace, patcher, overlay = Trace(), Patcher(), Overlay(str(scratch_directory))
    process_id = os.getpid()

    def finish() -> NoReturn:
        if os.getpid() == process_id:
            monitor.check_watched_paths()
            with session.suspend_recording():
                (scratch_directory / TRACE_FILE_NAME).write_bytes(pickle.dumps(trace))
        os._exit(0)

    def report_side_effect(description: str) -> None:
        subject = session.location if session.expressions else "the program"
        trace.side_effects.append(f"{subject} {description}")
        if intervention is not None:
            trace.error = f"{trace.side_effects[-1]}, which a rerun must not do."
            finish()

    session = Session(trace, intervention, finish)
    monitor = SideEffectMonitor(trace, overlay, report_side_effect)
    store = ProvenanceStore(session, [name for name in (request.groups, request.time) if name is not None])
    evaluations = EvaluationRecorder(store)
    estimators = EstimatorRecorder(store, evaluations)
    hooks = ExpressionHooks(
        store, evaluations, estimators, None if landlock.get_abi_version() else monitor.watch_path
    )
    instrumenter = Instrumenter(trace.sites, patcher.patch_module)

    hooks.install_hooks()
    estimators.install_patches()
    overlay.install_patches(patcher)
    SplitRecorder(store, estimators).install_patches(patcher)
    LibraryRecorder(store, evaluations, estimators).install_patches(patcher)
    patcher.patch_loaded_modules()
    sys.meta_path.insert(0, instrumenter)
    sys.addaudithook(monitor.handle_audit_event)
    _seed_generators(request.seed)
    try:
        if isinstance(request.program, Script):
            directory = str(request.program.path.parent)
            os.makedirs(overlay.get_copy_path(directory))  # for the modules that the program writes
            sys.path[:0] = [overlay.get_copy_path(directory), directory]
            run_script(request.program, instrumenter)
        else:
            _call_function(request.program, instrumenter, hooks, store)
    except BaseException as error:
        if not (isinstance(error, SystemExit) and not error.code):
            trace.error = _format_error(error)
    finish()
