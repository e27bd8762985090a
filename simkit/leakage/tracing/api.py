"""Audit a script, a notebook or a function by tracing it in another process."""

import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from simkit.exceptions import RunError, SettingError
from simkit.leakage.tracing.function_payload import pack_function_call
from simkit.leakage.tracing.records import (
    DEFAULT_MAX_RERUNS,
    DEFAULT_TIMEOUT_SECONDS,
    PROGRESS_PREFIX,
    Script,
    TraceRequest,
    TraceResult,
)

type ProgressCallback = Callable[[int, str], None]


def trace_script(
    path: str | os.PathLike[str],
    args: Sequence[str] = (),
    *,
    groups: str | None = None,
    time: str | None = None,
    max_reruns: int = DEFAULT_MAX_RERUNS,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    on_progress: ProgressCallback | None = None,
) -> TraceResult:
    """Execute a script or a notebook, and find its leaks. See `sk.audit_script` for the parameters.

    `on_progress` is called before each run with its number, from 1, and its purpose.
    """
    path = Path(path).absolute()
    if path.suffix not in (".py", ".ipynb"):
        raise SettingError(f"path must be a .py or .ipynb file; got {path.name!r}.")
    if not path.is_file():
        raise SettingError(f"There is no file {str(path)!r}.")
    if isinstance(args, str):
        raise SettingError(f"args must be a sequence of strings, such as {args.split()}; got {args!r}.")
    is_notebook = path.suffix == ".ipynb"
    if is_notebook and importlib.util.find_spec("IPython") is None:
        raise SettingError("Auditing a notebook requires IPython: pip install ipython.")
    request = TraceRequest(Script(path, tuple(map(str, args))), groups, time, max_reruns, timeout)
    return _run_server(request, path.parent if is_notebook else None, on_progress)


def trace_function(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    groups: Any = None,
    time: Any = None,
    seed: int = 0,
    max_reruns: int = DEFAULT_MAX_RERUNS,
) -> TraceResult:
    """Call `function(*args, **kwargs)` in another process, and find its leaks.

    `args` begins with X and y. `groups` and `time` are arrays with a value for each row.
    """
    columns = {name: values for name, values in (("groups", groups), ("time", time)) if values is not None}
    call = pack_function_call(function, args, kwargs, columns)
    groups_name, time_name = (name if name in columns else None for name in ("groups", "time"))
    return _run_server(
        TraceRequest(call, groups_name, time_name, max_reruns, DEFAULT_TIMEOUT_SECONDS, seed), None, None
    )


def _run_server(
    request: TraceRequest, working_directory: Path | None, on_progress: ProgressCallback | None
) -> TraceResult:
    if not isinstance(request.max_reruns, int) or request.max_reruns < 0:
        raise SettingError(f"max_reruns must be an integer of at least 0; got {request.max_reruns!r}.")
    if not request.timeout > 0:
        raise SettingError(f"timeout must be a positive number of seconds; got {request.timeout!r}.")
    environment = os.environ | {"MPLBACKEND": "Agg", "PYTHONHASHSEED": "0"}
    if not isinstance(request.program, Script):
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    with tempfile.TemporaryDirectory(prefix="simkit-audit-") as directory:
        request_path, result_path, log_path = (Path(directory, name) for name in ("request", "result", "log"))
        request_path.write_bytes(pickle.dumps(request))
        command = [
            sys.executable,
            "-P",
            "-m",
            "simkit.leakage.tracing.server",
            str(request_path),
            str(result_path),
        ]
        with (
            log_path.open("wb") as log,
            subprocess.Popen(
                command,
                cwd=working_directory,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
            ) as server,
        ):
            try:
                lines = (line for line in server.stdout or () if line.startswith(PROGRESS_PREFIX))
                for run_number, line in enumerate(lines, 1):
                    if on_progress:
                        on_progress(run_number, line.removeprefix(PROGRESS_PREFIX).strip())
            finally:
                server.terminate()
        if not result_path.exists():
            raise RunError(f"The audit's process failed.\n{log_path.read_text(errors='replace')[-4000:]}")
        result = pickle.loads(result_path.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result
