"""A progress bar on stderr, from tqdm."""

import sys
import threading
import time
import warnings
from functools import cache
from typing import Any, Self

_BAR_FORMAT = "[{bar:24}] {percentage:3.0f}% {n:,}/{total:,} {unit}, {elapsed}"
_REMAINING_FORMAT = ", {remaining} left"
_MIN_LOG_INTERVAL_SECONDS, _MAX_LOG_INTERVAL_SECONDS = 2.0, 300.0
_LOG_INTERVAL_FRACTION = 0.2  # of the elapsed time


class ProgressBar:
    """Redraw a bar on a terminal or in a notebook. Elsewhere, print lines at growing intervals.

    Parameters
    ----------
    unit : str
        The plural name of what is counted, such as "replicates".
    enabled : bool, optional
        By default, True only on a terminal or in a notebook. A disabled bar does not import tqdm.

    Examples
    --------
    >>> with ProgressBar("fits", enabled=False) as progress:
    ...     progress.set_total(10)
    ...     progress.add_completed(10)
    """

    def __init__(self, unit: str, enabled: bool | None = None) -> None:
        stream = sys.stderr
        self._is_interactive = stream is not None and (
            stream.isatty() or type(stream).__module__.startswith("ipykernel")
        )
        self._is_enabled = self._is_interactive if enabled is None else bool(enabled)
        self._unit = unit
        self._bar: Any = None
        self._start_time = self._log_time = time.monotonic()
        self._total = self._completed_count = self._added_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def set_total(self, total: int, completed_count: int = 0) -> None:
        """Start, or restart with a new `total`, of which `completed_count` items need no work."""
        self._total, self._completed_count = total, completed_count
        self.remove_bar()
        if self._is_enabled and self._is_interactive and completed_count < total:
            self._bar = _import_tqdm()(
                total=total,
                initial=completed_count,
                unit=self._unit,
                bar_format=_BAR_FORMAT + _REMAINING_FORMAT,
                miniters=1,
                leave=False,
            )

    def add_completed(self, count: int = 1) -> None:
        self._completed_count += count
        self._added_count += count
        if self._bar is not None:
            self._bar.update(count)
        elif self._is_enabled and self._completed_count < self._total:
            interval = _LOG_INTERVAL_FRACTION * (self._log_time - self._start_time)
            interval = min(max(interval, _MIN_LOG_INTERVAL_SECONDS), _MAX_LOG_INTERVAL_SECONDS)
            if time.monotonic() - self._log_time > interval:
                self._print_log_line(_BAR_FORMAT + _REMAINING_FORMAT)

    def print_message(self, message: str) -> None:
        """Print a line above the bar, if the bar is enabled."""
        if self._is_enabled:
            _import_tqdm().write(message, file=sys.stderr)

    def remove_bar(self) -> None:
        """Erase the interactive bar until the next `set_total`, as before a warning."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def close(self) -> None:
        self.remove_bar()
        if self._is_enabled and self._added_count and not self._is_interactive:
            self._print_log_line(_BAR_FORMAT)

    def _print_log_line(self, bar_format: str) -> None:
        self._log_time = time.monotonic()
        line = _import_tqdm().format_meter(
            self._completed_count,
            self._total,
            self._log_time - self._start_time,
            ascii="-#",
            unit=self._unit,
            bar_format=bar_format,
            initial=self._completed_count - self._added_count,
        )
        print(line, file=sys.stderr, flush=True)


@cache
def _import_tqdm() -> Any:
    with warnings.catch_warnings(action="ignore"):  # without ipywidgets, tqdm warns and draws text
        from tqdm.auto import tqdm

    class SingleProcessTqdm(tqdm):
        monitor_interval = 0

    SingleProcessTqdm.set_lock(threading.RLock())  # the default lock is a semaphore, which a kill leaks
    return SingleProcessTqdm
