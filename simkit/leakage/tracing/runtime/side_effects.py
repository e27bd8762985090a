"""Detect the side effects that the overlay cannot contain."""

import os
import sys
from collections.abc import Callable
from traceback import walk_stack
from typing import Any

from simkit.leakage.tracing.events import Trace
from simkit.leakage.tracing.runtime.overlay import WRITE_FLAGS, Overlay

_PROCESS_EVENTS = {
    "subprocess.Popen",
    "os.system",
    "os.exec",
    "os.fork",
    "os.forkpty",
    "os.posix_spawn",
    "os.spawn",
    "os.startfile",
    "_posixsubprocess.fork_exec",
    "_winapi.CreateProcess",
}
_SOCKET_EVENTS = {"socket.connect", "socket.sendto", "socket.sendmsg"}
# These modules start processes only to query the machine.
_SYSTEM_QUERY_MODULES = (
    "ctypes.util",
    "joblib.externals.loky.backend.context",
    "matplotlib.font_manager",
    "multiprocessing.resource_tracker",
    "numpy.testing",
    "platform",
    "uuid",
)
_HTTP_MODULES = ("http.client", "urllib3")
# These connect in compiled code, which raises no audit event.
_NETWORK_CLIENTS = {"MySQLdb", "adbc_driver_manager", "grpc", "oracledb", "psycopg", "psycopg2", "pyodbc"}


def _is_called_from(modules: tuple[str, ...]) -> bool:
    names = (f"{frame.f_globals.get('__name__')}." for frame, _ in walk_stack(sys._getframe()))
    return any(name.startswith(f"{module}.") for name in names for module in modules)


class SideEffectMonitor:
    """Call `report(description)` before each side effect, and deny writes that bypass the overlay."""

    def __init__(self, trace: Trace, overlay: Overlay, report: Callable[[str], None]) -> None:
        self._trace, self._overlay, self._report = trace, overlay, report
        self._file_states: dict[str, tuple[int, int] | None] = {}
        self._stat = os.stat

    def handle_audit_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int) and args[2] & WRITE_FLAGS:
            path = os.path.abspath(os.fsdecode(args[0]))
            is_delegated = args[1] is not None and _is_called_from(("tempfile",))  # to an opener
            if not (self._overlay.is_private(path) or args[0] == os.devnull or is_delegated):
                raise PermissionError(f"The audit cannot redirect this write to {path}, so it was denied.")
        elif event in _PROCESS_EVENTS and not _is_called_from(_SYSTEM_QUERY_MODULES):
            self._report("starts a subprocess")
        elif event in _SOCKET_EVENTS and not _is_called_from(_HTTP_MODULES):
            self._report("opens a network connection")
        elif event == "http.client.send":
            if isinstance(args[1], bytes) and args[1].startswith((b"GET ", b"HEAD ")):
                self._trace.has_downloads = True
            else:
                self._report("sends data over HTTP")
        elif event == "import" and args[0] in _NETWORK_CLIENTS:
            self._report(f"imports the network client {args[0]}")

    def _get_file_state(self, path: str) -> tuple[int, int] | None:
        try:
            status = self._stat(path)
        except OSError, ValueError:
            return None
        return status.st_mtime_ns, status.st_size

    def watch_path(self, path: str | os.PathLike[str]) -> None:
        """Remember the state of a possible path. Without Landlock, compiled code can write to it."""
        if (absolute := os.path.abspath(path)) not in self._file_states:
            self._file_states[absolute] = self._get_file_state(absolute)

    def check_watched_paths(self) -> None:
        for path, state in self._file_states.items():
            if not self._overlay.is_private(path + os.sep) and self._get_file_state(path) != state:
                self._trace.side_effects.append(f"the program wrote {path} from compiled code")
