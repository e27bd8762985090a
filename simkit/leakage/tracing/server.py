"""The process that imports the libraries once, and forks for each run."""

import contextlib
import importlib
import pickle
import re
import signal
import sys
from pathlib import Path

from simkit.exceptions import SettingError
from simkit.leakage.tracing.analysis.audit import audit_program
from simkit.leakage.tracing.records import PROGRESS_PREFIX, Script, TraceRequest, TraceResult

_SLOW_IMPORT = re.compile(
    r"(?:from|import) ((?:sklearn|scipy|matplotlib|seaborn|statsmodels|imblearn|lightgbm|xgboost)[\w.]*)"
)


def import_libraries(request: TraceRequest) -> None:
    program = request.program
    source = (
        program.path.read_text(errors="replace")
        if isinstance(program, Script)
        else "".join(program.sources.values())
    )
    names = [name for name in _SLOW_IMPORT.findall(source) if "experimental" not in name]
    if isinstance(program, Script) and program.path.suffix == ".ipynb":
        names.append("IPython.core.interactiveshell")
    for name in names:
        with contextlib.suppress(Exception):  # the program reports it, if it really imports the module
            importlib.import_module(name)


def _print_progress(purpose: str) -> None:
    sys.stdout.buffer.write(f"{PROGRESS_PREFIX}{purpose}\n".encode())
    sys.stdout.flush()


def serve_request(request_path: str, result_path: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the current run is ended too
    request = pickle.loads(Path(request_path).read_bytes())
    import_libraries(request)
    result: TraceResult | SettingError
    try:
        result = audit_program(request, Path(result_path).parent, _print_progress)
    except SettingError as error:
        result = error
    Path(result_path).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    serve_request(*sys.argv[1:])
