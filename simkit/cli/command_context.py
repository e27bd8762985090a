"""Set up warnings, Ctrl-C handling, the compilation notice and the Dask client for a command."""

import sys
import threading
import warnings
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import typer

from simkit.cli.output import exit_with_error, print_status, replace_keywords_with_flags

RESUME_MESSAGE = "Interrupted. Finished work is saved: run the same command to resume."
_SIGINT_EXIT_STATUS = 130
_INTERRUPT_RETRY_SECONDS = 0.05
_SCHEDULER_TIMEOUT_SECONDS = 10


@contextmanager
def manage_command_context(
    scheduler: str | None = None, interrupt_message: str = "Interrupted."
) -> Iterator[None]:
    """Run the body with one-line warnings and a compilation notice, on the cluster at `scheduler` if given.

    On Ctrl-C, print `interrupt_message` and exit with status 130.
    """
    try:
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.showwarning = _print_warning
            stack.enter_context(_resend_dropped_interrupts())
            stack.enter_context(_announce_compilation())
            if scheduler is not None:
                stack.enter_context(_connect_to_cluster(scheduler))
            yield
    except KeyboardInterrupt:
        print_status(f"\n{interrupt_message}")
        raise typer.Exit(_SIGINT_EXIT_STATUS) from None


def _print_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    print_status(f"Warning: {replace_keywords_with_flags(str(message))}")


@contextmanager
def _resend_dropped_interrupts() -> Iterator[None]:
    """Resend a KeyboardInterrupt that Python discards because it occurred in a finalizer or a C callback.

    numba's compiler runs many of both.
    """
    previous_hook = sys.unraisablehook

    def handle_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(_INTERRUPT_RETRY_SECONDS, interrupt_main).start()
        else:
            previous_hook(unraisable)

    sys.unraisablehook = handle_unraisable
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook


@contextmanager
def _announce_compilation() -> Iterator[None]:
    """Print one notice when numba first compiles a kernel."""
    from numba.core import event

    class CompilationListener(event.Listener):
        has_printed = False

        def on_start(self, event: object) -> None:
            if not self.has_printed:
                if sys.stderr.isatty():
                    sys.stderr.write("\r")  # overwrite the progress bar
                print_status("Compiling the kernels that this run needs. That happens once on each machine.")
            self.has_printed = True

        def on_end(self, event: object) -> None:
            pass

    with event.install_listener("numba:compile", CompilationListener()):
        yield


@contextmanager
def _connect_to_cluster(address: str) -> Iterator[None]:
    """Select the Dask cluster whose scheduler is at `address` as the back end."""
    import joblib

    try:
        from distributed import Client
    except ImportError:
        exit_with_error("--scheduler needs Dask. Install simkit with its `dask` extra.")
    try:
        client = Client(address, timeout=_SCHEDULER_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        exit_with_error(f"Cannot reach a Dask scheduler at {address}: {error}")
    with client, joblib.parallel_config(backend="dask"):
        yield
