"""What the first release stored still opens, gives the same numbers, and extends.

A failure here means that users' files or numbers would break. Fix the code, and never the golden files.
"""

import hashlib
import html
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from golden import cases
from golden.cases import DATA_DIRECTORY

import simkit as sk

pytestmark = pytest.mark.filterwarnings("ignore:.*replicates failed in the estimator estimate_or_raise")

CUBE_NAMES = sorted(path.stem for path in (DATA_DIRECTORY / "cubes").glob("*.nc"))
CHECKPOINT_NAMES = ["interrupted-run", "interrupted-extension"]


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def assert_same_variables(actual, expected, rtol=1e-7, atol=1e-12):
    """Assert that `actual` has every variable and coordinate of `expected`. It may have more."""
    assert set(expected.coords) <= set(actual.coords)
    for name, variable in expected.variables.items():
        assert actual[name].dims == variable.dims, name
        if variable.dtype.kind == "f":
            np.testing.assert_allclose(actual[name].values, variable.values, rtol, atol, err_msg=name)
        else:
            assert actual[name].values.tolist() == variable.values.tolist(), name


def assert_same_run(actual, expected):
    """Assert equal numbers, settings and failures. Versions, notes and tracebacks may differ."""
    assert_same_variables(actual, expected)
    assert set(expected.attrs) <= set(actual.attrs)
    for name in ("kind", "loss", "seed", "reps", "reps_requested", "complete"):
        assert actual.attrs[name] == expected.attrs[name], name
    assert json.loads(actual.simplest_first) == json.loads(expected.simplest_first)
    assert json.loads(expected.settings).items() <= json.loads(actual.settings).items()
    for failure, expected_failure in zip(
        json.loads(actual.failures), json.loads(expected.failures), strict=True
    ):
        assert (expected_failure | {"traceback": failure["traceback"]}).items() <= failure.items()


@pytest.fixture(scope="module")
def cube_cases():
    return cases.define_cube_cases()


@pytest.fixture
def copy_golden(tmp_path):
    """Return a function that copies a golden file or directory, so that no test writes to the original."""

    def copy_path(relative_path):
        source = DATA_DIRECTORY / relative_path
        return Path((shutil.copytree if source.is_dir() else shutil.copyfile)(source, tmp_path / source.name))

    return copy_path


@pytest.fixture
def command_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases.write_command_inputs()


def test_golden_files_match_their_checksums():
    for name, checksum in read_json(DATA_DIRECTORY / "sha256.json").items():
        assert hashlib.sha256((DATA_DIRECTORY / name).read_bytes()).hexdigest() == checksum, name


def test_every_case_has_a_golden_cube(cube_cases):
    assert sorted(cube_cases) == CUBE_NAMES


@pytest.mark.slow
@pytest.mark.parametrize(
    "relative_path",
    [*(f"cubes/{name}.nc" for name in CUBE_NAMES), "study/cube.nc", "study/decomposition.nc"],
)
def test_load_returns_every_variable_and_attribute(relative_path, copy_golden):
    expected = xr.load_dataset(DATA_DIRECTORY / relative_path)
    loaded = sk.load(copy_golden(relative_path))
    assert_same_variables(loaded, expected, rtol=0, atol=0)
    assert expected.attrs.items() <= loaded.attrs.items()
    for name, variable in expected.variables.items():
        assert variable.attrs.items() <= loaded[name].attrs.items(), name


@pytest.mark.slow
@pytest.mark.parametrize("name", CUBE_NAMES)
def test_fresh_run_reproduces_golden_cube(name, cube_cases):
    assert_same_run(sk.simulate(**cube_cases[name]), xr.load_dataset(DATA_DIRECTORY / f"cubes/{name}.nc"))


@pytest.mark.slow
@pytest.mark.parametrize("name", CUBE_NAMES)
def test_golden_cube_extends_to_equal_a_fresh_run(name, cube_cases, copy_golden):
    arguments, path = cube_cases[name], copy_golden(f"cubes/{name}.nc")
    estimators, added = arguments["estimators"], sk.MonteCarloCV(0.4, repeats=2)
    estimators = estimators | {"added": added} if isinstance(estimators, dict) else [*estimators, added]
    arguments = arguments | {"estimators": estimators, "reps": arguments["reps"] + 2}
    expected = sk.simulate(**arguments)
    assert_same_run(sk.simulate(**arguments, out=path), expected)
    assert_same_run(sk.load(path), expected)


def test_golden_cube_refuses_a_different_experiment(cube_cases, copy_golden):
    path = copy_golden("cubes/tuned.nc")
    with pytest.raises(sk.SettingError, match="seed"):
        sk.simulate(**cube_cases["tuned"], seed=1, out=path)
    assert path.read_bytes() == (DATA_DIRECTORY / "cubes/tuned.nc").read_bytes()


@pytest.mark.parametrize("name", CHECKPOINT_NAMES)
def test_load_returns_the_replicates_of_a_checkpoint(name, copy_golden):
    directory = copy_golden(name)
    expected = xr.Dataset.from_dict(read_json(directory / "loaded.json"))
    with pytest.warns(Warning):
        loaded = sk.load(directory / "cube.nc")
    assert loaded.complete == 0
    assert_same_run(loaded, expected)
    assert expected.attrs.items() <= loaded.attrs.items()


@pytest.mark.parametrize("name", CHECKPOINT_NAMES)
def test_checkpoint_resumes_without_recomputing(name, copy_golden):
    directory, computed_datasets = copy_golden(name), set()
    stored_count = read_json(directory / "loaded.json")["attrs"]["reps"]
    arguments = cases.define_checkpoint_case(lambda y: computed_datasets.add(y.tobytes()))
    resumed = sk.simulate(**arguments, out=directory / "cube.nc")
    # A few stored replicates are computed again, to verify that the experiment is the same.
    recomputed_count = len(computed_datasets) - (arguments["reps"] - stored_count)
    assert 0 <= recomputed_count < stored_count / 2
    assert not (directory / "cube.nc.partial").exists()
    expected = sk.simulate(**arguments)
    assert_same_run(resumed, expected)
    assert_same_run(sk.load(directory / "cube.nc"), expected)


def test_other_calls_reproduce_golden_results():
    results, expected_results = cases.compute_results(), read_json(DATA_DIRECTORY / "results.json")
    assert results.keys() == expected_results.keys()
    for name, record in expected_results.items():
        assert_same_variables(results[name], xr.Dataset.from_dict(record))
        assert set(record["attrs"]) <= set(results[name].attrs), name


def test_report_is_rebuilt_from_golden_study_directory(copy_golden, monkeypatch):
    directory = copy_golden("study")
    (directory / "report.html").unlink()
    monkeypatch.chdir(directory.parent)
    assert cases.run_command("report study")[0] == 0
    page = html.unescape((directory / "report.html").read_text(encoding="utf-8"))
    for text in (
        "Does 2-fold cross-validation overstate the risk?",
        "Least squares on three normal predictors.",
        "Two folds overstate the risk.",
        "The errors of 2-fold cross-validation.",
        "The bias against n.",
        "rows in each dataset",
        "simkit run folds.py",
        "data:image/svg+xml",
    ):
        assert text in page


@pytest.mark.slow
def test_run_reuses_golden_study_directory(copy_golden, command_inputs):
    directory = copy_golden("study")
    assert cases.run_command(cases.STUDY_COMMAND)[0] == 0
    assert (directory / "cube.nc").read_bytes() == (DATA_DIRECTORY / "study/cube.nc").read_bytes()


@pytest.mark.slow
def test_run_extends_golden_study_directory(copy_golden, command_inputs):
    directory = copy_golden("study")
    assert cases.run_command(f"{cases.STUDY_COMMAND} --reps 50 --set n=20,40,60")[0] == 0
    expected = sk.run_study("folds.py", reps=50, n=[20, 40, 60], n_jobs=1).cube
    assert_same_run(sk.load(directory / "cube.nc"), expected)
    assert read_json(directory / "simkit-study.json")["settings"]["n"] == [20, 40, 60]


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.JSON_COMMANDS)
def test_json_output_keeps_golden_keys(name, command_inputs):
    expected_keys = set(read_json(DATA_DIRECTORY / "json-keys.json")[name])
    assert expected_keys - cases.get_json_keys(cases.JSON_COMMANDS[name]) == set()
