"""No writer replaces a file that simkit did not write, and each replaces its own."""

from pathlib import Path

import pytest
import xarray as xr

import simkit as sk
from simkit.cli import main
from simkit.exceptions import StorageError

STUDY_SOURCE = '''"""Is the bias positive?"""
import xarray as xr
import simkit as sk

class Mine(sk.Study):
    reps = 30

    def run(self):
        self.simulate(sk.LinearGaussian([1]), sk.LeastSquares(), sk.KFold(2), n=12)
        self.store("extra", xr.Dataset({"seed": self.seed}))

    def claims(self, data):
        return []

    def figures(self, data):
        yield "The bias.", sk.plot.bias(data["cube"])
'''
RUN_COMMAND = "run mine.py --jobs 1 --out paper --overwrite"
REPRODUCE_COMMAND = "reproduce mine.py --jobs 1 --out paper --gallery gallery"


@pytest.fixture(autouse=True)
def enter_study_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(STUDY_SOURCE)


def run_command(command):
    with pytest.raises(SystemExit) as caught:
        main(command.split())
    return caught.value.code


def write_user_file(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("user content")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (RUN_COMMAND, "paper/report.html"),
        (RUN_COMMAND, "paper/report.json"),
        (RUN_COMMAND, "paper/cube.nc"),
        (RUN_COMMAND, "paper/cube.nc.partial"),
        (RUN_COMMAND, "paper/cube.nc.lock"),
        (RUN_COMMAND, "paper/extra.nc"),
        (REPRODUCE_COMMAND, "paper/index.html"),
        (REPRODUCE_COMMAND, "gallery/README.md"),
        ("estimate absent.csv --target y --report notes.html", "notes.html"),
        ("audit absent.csv --target y --report notes.html", "notes.html"),
        ("new notes", "notes.py"),
    ],
)
def test_command_preserves_foreign_file(command, name, capsys):
    write_user_file(name)
    for _ in range(2):  # the first attempt must not make the file count as simkit's
        assert run_command(command) == 2
        assert name in capsys.readouterr().err
    assert Path(name).read_text() == "user content"


@pytest.mark.slow
@pytest.mark.parametrize("command", [f"{RUN_COMMAND} --figures svg", f"{REPRODUCE_COMMAND} --overwrite"])
def test_command_replaces_its_own_files_beside_foreign_ones(command):
    write_user_file("paper/notes.html")
    xr.Dataset({"x": 1}).to_netcdf("paper/measurements.nc")
    assert [run_command(f"{command} --seed {seed}") for seed in (1, 2)] == [0, 0]


@pytest.mark.slow
def test_report_replaces_only_its_own_files():
    cube = sk.simulate(sk.LinearGaussian([1]), sk.LeastSquares(), sk.KFold(2), n=12, reps=30)
    Path("page.html").touch()  # as `mktemp` does
    for _ in range(2):
        sk.report(cube, "page.html", figures=["svg", "pdf", "png"])
    for path in [*sorted(Path("page-figures").iterdir())[:3], Path("page.html")]:
        write_user_file(path)
        with pytest.raises(StorageError, match=f"{path.name} exists and was not written by simkit"):
            sk.report(cube, "page.html", figures=path.suffix[1:])
        assert path.read_text() == "user content"


def test_run_study_error_names_python_keywords():
    sk.run_study("mine.py", out="paper", n_jobs=1)
    with pytest.raises(StorageError, match="another out=, or pass overwrite=True"):
        sk.run_study("mine.py", out="paper", n_jobs=1, seed=1)
