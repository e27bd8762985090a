"""The progress bar, in logs and in notebooks."""

import io
import sys
from types import SimpleNamespace

from simkit.execution import progress
from simkit.execution.progress import ProgressBar


def test_progress_bar_logs_few_lines_in_a_long_run(capsys, monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    with ProgressBar("fits", enabled=True) as bar:
        bar.set_total(4000, completed_count=400)
        for _ in range(3600):
            clock.seconds += 1
            bar.add_completed()
    lines = capsys.readouterr().err.split("\n")[:-1]
    assert 10 < len(lines) < 50
    assert lines[0].endswith("403/4,000 fits, 00:03, 59:57 left")
    assert lines[-1].endswith("100% 4,000/4,000 fits, 1:00:00")


def test_progress_bar_is_drawn_and_erased_in_a_notebook(monkeypatch):
    class NotebookStream(io.StringIO):
        __module__ = "ipykernel.iostream"

    monkeypatch.setattr(sys, "stderr", NotebookStream())
    with ProgressBar("fits") as bar:
        bar.set_total(10, completed_count=5)
        bar.add_completed(5)
    frames = sys.stderr.getvalue().split("\r")
    assert "50% 5/10 fits" in frames[1] and not frames[-2].strip()
