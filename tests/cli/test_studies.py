"""Test the commands list, run, new, report and reproduce."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import typer
import xarray as xr

import simkit as sk
from simkit.cli import main
from simkit.cli.command_context import manage_command_context
from simkit.cli.output import replace_keywords_with_flags

COMMAND = [sys.executable, "-m", "simkit.cli"]


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line in an empty directory, and returns stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def invoke_main(line, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(line))
        out, err = capsys.readouterr()
        assert (exit_info.value.code or 0) == status, err
        return out, err

    return invoke_main


@pytest.fixture
def edit_study(run_cli):
    """Write mine.py with `simkit new`, and return a function that replaces text in it."""
    run_cli("new mine")

    def replace_source(old, new):
        text = Path("mine.py").read_text()
        assert old in text
        Path("mine.py").write_text(text.replace(old, new))

    return replace_source


@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["--help", "list", "run --help"])
def test_help_and_list_do_not_import_numerical_libraries(arguments):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments.split()], capture_output=True, text=True
    )
    imported = set(re.findall(r"\| +(\w+)", process.stderr))
    assert "typer" in imported and not imported & {"numba", "xarray", "sklearn", "matplotlib", "pandas"}
    assert process.returncode == 0


@pytest.mark.slow
def test_list_prints_built_in_studies(run_cli):
    studies = {study["name"]: study["question"] for study in json.loads(run_cli("list --json")[0])}
    assert "screened" in studies["wrong-cv"] and not any(name.startswith(("_", "-")) for name in studies)
    assert all(name in run_cli("list")[0] for name in studies)


def test_run_help_lists_study_settings(run_cli):
    out, _ = run_cli("run estimators --help")
    assert "--overwrite" in out and re.search(r"n=50,100,200 +rows in each dataset", out)


@pytest.mark.slow
def test_run_prints_table_and_writes_cube_and_report(run_cli):
    out, err = run_cli("run estimators --reps 50 --set n=60 --figures png --figures pdf")
    output_directory = Path("results/estimators_n=60_reps=50")
    assert all(word in out for word in ("true risk", "Bias", "variance", "RMSE", "LOOCV", "±"))
    assert "100%" in err and str(output_directory / "report.html") in err and "replicates, 00" not in out
    with xr.open_dataset(output_directory / "cube.nc") as cube:
        assert (cube.sizes["rep"], cube.n.values.tolist()) == (50, [60])
    assert (output_directory / "figures/estimators-1.png").read_bytes().startswith(b"\x89PNG")
    assert (output_directory / "figures/estimators-1.pdf").read_bytes().startswith(b"%PDF")


def test_run_json_is_strict_and_its_command_reproduces_it(run_cli, edit_study):
    edit_study("        estimators = {", "        print('user output')\n        estimators = {")
    out, err = run_cli("run mine.py --json --reps 1 --seed 7 --set n=30,20 --set alpha=0.5")
    first = json.loads(out, parse_constant=pytest.fail)
    assert first["claims"][0]["mcse"] is None and "user output" in err
    assert first["settings"] == {"n": [20, 30], "p": 10, "alpha": 0.5, "reps": 1, "seed": 7}
    repeated = json.loads(run_cli(first["command"].removeprefix("simkit") + " --json --out other")[0])
    assert repeated == first | {"folder": "other"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "Name a study"),
        ("runn", "Did you mean 'run'"),
        ("run wrong-vc", "Did you mean 'wrong-cv'"),
        ("run absent.py", "no file absent.py"),
        ("run wrong-cv --set kep=3", "Did you mean 'keep'"),
        ("run wrong-cv --set p", "NAME=VALUE"),
        ("run wrong-cv --set p=many", "p must be an integer"),
        ("run wrong-cv --set p=200 --set p=300", "set twice"),
        ("run wrong-cv --set k=60", "k=60"),
        ("run wrong-cv --reps 0", "reps must be"),
        ("run wrong-cv --reps few", "--reps"),
        ("run wrong-cv --seed -1", "seed must be"),
        ("run wrong-cv --jobs 0", "--jobs must be"),
        ("run wrong-cv --precision 0", "precision must be"),
        ("run wrong-cv --figures gif", "gif"),
        ("reproduce wrong-vc", "Did you mean 'wrong-cv'"),
        ("report absent", "no file or directory absent"),
        ("new 'a;b'", "letters, digits"),
        ("new x --from wrong-vc", "Did you mean 'wrong-cv'"),
    ],
)
def test_invalid_input_exits_2_and_writes_nothing(run_cli, line, message):
    out, err = run_cli(line, status=2)
    assert message in err and "Traceback" not in err and out == ""
    assert [path for path in Path().rglob("*") if path.is_file()] == []


def test_run_rejects_unwritable_directory_before_computing(run_cli):
    Path("file").touch()
    _, err = run_cli("run wrong-cv --out file/run", status=2)
    assert "Cannot write" in err and "replicates" not in err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reps = 2000", "reps = = 2000", r"mine.py, line \d+: SyntaxError"),
        ("sk.Ridge(", "sk.Rigde(", r"mine.py, line \d+: AttributeError"),
        ('estimator="10-fold"', 'estimator="5-fold"', r"mine.py, line \d+: KeyError"),
        ("def claims", "def claim", "needs a method called claims"),
        ("(sk.Study)", "", "one subclass"),
    ],
)
def test_run_reports_error_in_study_file(run_cli, edit_study, old, new, message):
    edit_study(old, new)
    _, err = run_cli("run mine.py --reps 5", status=2)
    assert re.search(message, err) and "Traceback" not in err


def test_new_copies_study_and_does_not_overwrite(run_cli, edit_study):
    assert "already exists" in run_cli("new mine.py", status=2)[1]
    run_cli("new course/copy --from leave-one-out")
    assert "three points" in run_cli("run course/copy.py --help")[0]


@pytest.mark.slow
def test_run_requires_overwrite_for_edited_study(run_cli, edit_study):
    run_cli("run mine.py --reps 40 --out run")
    before = Path("run/cube.nc").read_bytes()
    edit_study("[0.5] *", "[0.7] *")
    _, err = run_cli("run mine.py --reps 40 --out run", status=2)
    assert "different experiment" in err and "--overwrite" in err and "=True" not in err
    assert Path("run/cube.nc").read_bytes() == before
    run_cli("run mine.py --reps 40 --out run --overwrite")
    assert Path("run/cube.nc").read_bytes() != before


def test_report_rebuilds_page_without_study_file(run_cli, edit_study):
    edit_study('"The training error is too low on average."', '"<script>[red]$x_1 50%"')
    assert "<script>[red]$x_1 50%" in run_cli("run mine.py --reps 40 --out run")[0]
    page = Path("run/report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page
    Path("mine.py").unlink()
    for target in "run", "run/cube.nc":
        Path("run/report.html").unlink()
        assert Path(run_cli(f"report {target}")[0].strip()).read_text() == page


@pytest.mark.slow
def test_report_accepts_any_cube(run_cli):
    sk.simulate(sk.LinearGaussian([1]), sk.LeastSquares(), {"my CV": sk.KFold(2)}, n=9, reps=9, out="x.nc")
    run_cli("report x.nc --out page.html")
    assert "my CV" in Path("page.html").read_text()


@pytest.mark.slow
def test_reproduce_writes_index_and_gallery(run_cli, edit_study):
    out, _ = run_cli("reproduce mine.py training-error --seed 5 --gallery gallery")
    assert "7 of 7 claims came out as their studies expect" in out
    for text in out, Path("gallery/README.md").read_text(encoding="utf-8"):
        assert "Misconception: “" in text and "refuted" in text and "fails" not in text
    output_directory = Path("results/reproduce_seed=5")
    links = re.findall(r'href="(\./[^"]+)"', (output_directory / "index.html").read_text())
    assert len(links) == 2 and all((output_directory / link).is_file() for link in links)
    figures = re.findall(r"\]\((.+)\)$", Path("gallery/README.md").read_text(), re.MULTILINE)
    assert sorted(os.listdir("gallery")) == ["README.md", *figures] and len(figures) == 2


@pytest.mark.slow
def test_reproduce_exits_1_on_unexpected_outcome(run_cli, edit_study):
    edit_study('expect="fails"', 'expect="holds"')
    assert "EXPECTED: holds" in run_cli("reproduce mine.py", status=1)[0]
    assert json.loads(run_cli("reproduce mine.py --json", status=1)[0])["unexpected"] == 1


def test_command_context_announces_compilation_once(capsys):
    import numba

    with manage_command_context():
        assert capsys.readouterr().err == ""
        numba.njit(lambda x: x)(1), numba.njit(lambda x: -x)(1)
    assert capsys.readouterr().err.count("Compiling") == 1


@pytest.fixture
def default_sigint_handler():
    """Restore the SIGINT handler: a background job and its children start with the signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_command_context_resends_interrupt_from_finalizer(default_sigint_handler):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    with pytest.raises(typer.Exit) as exit_info, manage_command_context():
        Interrupted()
        for _ in range(500):
            time.sleep(0.01)
    assert exit_info.value.exit_code == 130


def test_replace_keywords_with_flags_keeps_quoted_calls():
    advice = "Choose another out=, or pass overwrite=True. Ask for reps=20 or precision=.5. Raise reps= now."
    assert replace_keywords_with_flags(advice) == (
        "Choose another --out, or pass --overwrite. Ask for reps=20 or precision=.5. Raise --reps now."
    )


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_run_resumes_after_sigint(run_cli, edit_study, default_sigint_handler):
    slow_estimator = (
        "lambda X, y: (__import__('time').sleep(0.01 * __import__('os').path.exists('slow')), y[0])[1]"
    )
    edit_study('"10-fold": sk.KFold(10)}', f'"10-fold": {slow_estimator}}}')
    line = "run mine.py --reps 1000 --set n=20 --jobs 1 --out run"
    Path("slow").touch()
    with subprocess.Popen([*COMMAND, *line.split()], stderr=subprocess.PIPE, text=True) as process:
        checkpoint = Path("run/cube.nc.partial")
        while process.poll() is None and not (checkpoint.exists() and checkpoint.stat().st_size):
            time.sleep(0.05)
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        err = process.communicate()[1]
    assert process.returncode == 130 and "same command to resume" in err and "Traceback" not in err
    Path("slow").unlink()
    assert "Resuming" in run_cli(line)[1]
    assert sk.load("run/cube.nc").estimate.equals(
        sk.run_study("mine.py", reps=1000, n=20, n_jobs=1).cube.estimate
    )


@pytest.mark.dask
def test_run_on_dask_cluster_equals_serial_run(run_cli, edit_study):
    from distributed import LocalCluster

    options = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with LocalCluster(protocol="tcp", host="127.0.0.1", **options) as cluster:
        run_cli(f"run mine.py --reps 200 --out run --scheduler {cluster.scheduler_address}")
        assert cluster.scheduler.n_tasks > 0
    assert sk.load("run/cube.nc").estimate.equals(sk.run_study("mine.py", reps=200, n_jobs=1).cube.estimate)
