"""`sk.audit_script`: find the leaks of a script or a notebook as it is."""

import os
from collections.abc import Sequence
from time import monotonic

from simkit.execution.progress import ProgressBar
from simkit.leakage.result import Audit, LocatedFinding
from simkit.leakage.tracing.api import trace_script
from simkit.leakage.tracing.records import DEFAULT_MAX_RERUNS, DEFAULT_TIMEOUT_SECONDS

_PROGRESS_DELAY_SECONDS = 5


def audit_script(
    path: str | os.PathLike[str],
    args: Sequence[str] = (),
    *,
    groups: str | None = None,
    time: str | None = None,
    max_reruns: int = DEFAULT_MAX_RERUNS,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    progress: bool | None = None,
) -> Audit:
    """Find the leaks of a script or a notebook, with their lines and the corrected scores.

    The code is executed several times, in other processes, with altered test rows. Its writes to files go to
    a temporary directory. That is no sandbox: audit only code that you would run.

    Parameters
    ----------
    path : str or path-like
        A `.py` file, which runs in the current directory, or an `.ipynb` file, which runs in its own.
    args : sequence of str
        The script's command-line arguments.
    groups : str, optional
        The column with the subject or site of each row, if the scores should hold for new ones.
    time : str, optional
        The column with the time of each row, if the scores should hold for the future.
    max_reruns : int
        The maximum number of runs after the first. Corrections are the first to be left out.
    timeout : float
        The time limit for each run, in seconds.
    progress : bool, optional
        Whether a long audit prints a line for each run. By default, only on a terminal or in a notebook.

    Returns
    -------
    Audit
        The verdict, the findings, the scores, and what was not checked.

    Raises
    ------
    SettingError
        If the script fails, exceeds `timeout`, or has no column `groups` or `time`.

    Examples
    --------
    >>> audit_script("train.py", ["--folds", "5"]).assert_no_leak()  # doctest: +SKIP
    """
    start_time = monotonic()
    with ProgressBar("runs", progress) as display:

        def print_progress(run_number: int, purpose: str) -> None:
            if monotonic() - start_time > _PROGRESS_DELAY_SECONDS:
                display.print_message(f"Run {run_number} of at most {max_reruns + 1}: {purpose}")

        result = trace_script(
            path,
            args,
            groups=groups,
            time=time,
            max_reruns=max_reruns,
            timeout=timeout,
            on_progress=print_progress,
        )
    findings = tuple(map(LocatedFinding.from_traced, result.findings))
    return Audit(result.verdict, findings, result.not_checked, calls=result.run_count, scores=result.scores)
