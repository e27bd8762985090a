import json
import runpy
from pathlib import Path

import cloudpickle
import pandas as pd
import pytest
from support.audit_cases import make_noise_dataset

from simkit.cli import main
from simkit.utils.user_code import load_object

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_audit_command(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(["audit", *map(str, arguments)])
    return exit_info.value.code, *capsys.readouterr()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "exit_code", "verdict"), [("leaky", 1, "leak"), ("honest", 0, "none found")]
)
def test_audit_command_gives_documented_verdicts_on_example(capsys, tmp_path, name, exit_code, verdict):
    options = [
        "--procedure",
        f"{EXAMPLES / 'procedures.py'}:{name}",
        "--report",
        tmp_path / "a.html",
        "-j",
        1,
    ]
    result = run_audit_command(
        capsys, EXAMPLES / "patients.csv", "--target", "outcome", "--metric", "accuracy", *options
    )
    assert result[0] == exit_code and f"Verdict: {verdict}." in result[1]
    assert f"Verdict: {verdict}." in (tmp_path / "a.html").read_text()


def test_example_table_matches_its_generator():
    expected = runpy.run_path(str(EXAMPLES / "make_patients.py"))["make_patients"]()
    pd.testing.assert_frame_equal(pd.read_csv(EXAMPLES / "patients.csv"), expected)


@pytest.fixture
def table_path(tmp_path):
    rows = [f"{i // 2};{60 - i};{i * 7 % 11},5;{i % 3};{'ab'[i % 2]}" for i in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["subject;day;x;z;y", *rows, "1;1;1;1;"]))
    return tmp_path / "t.csv"


@pytest.mark.slow
def test_audit_command_passes_groups_and_time_and_keeps_stdout_json(capsys, table_path, tmp_path):
    (tmp_path / "procedure.py").write_text(
        "print('loading')\n"
        "def score(X, y, groups, time):\n"
        "    print('scoring')\n"
        "    assert list(X) == ['x', 'z'] and len(groups) == 60 and list(time) == sorted(time)\n"
        "    return (y == 'a').mean()\n"
        "if __name__ == '__main__':\n"
        "    raise RuntimeError\n"
    )
    options = ["--groups", "subject", "--time", "day", "--metric", "accuracy", "--json", "-j", 1]
    exit_code, stdout, _ = run_audit_command(
        capsys, table_path, "--target", "Y", "--procedure", f"{tmp_path / 'procedure.py'}:score", *options
    )
    record = json.loads(stdout)
    assert exit_code == 3 and record["leaks"] is False and "row 62" in record["notes"][0]
    assert not any(rerun["failed"] for rerun in record["reruns"])
    assert record["null_gain_interval"][0] < record["null_gain"] < record["null_gain_interval"][1]


def test_load_object_returns_function_that_pickles_by_value(tmp_path):
    (tmp_path / "procedure.py").write_text("OFFSET = 2\ndef f(x): return x + OFFSET")
    payload = cloudpickle.dumps(load_object(f"{tmp_path / 'procedure.py'}:f"))
    assert b"OFFSET" in payload
    assert cloudpickle.loads(payload)(1) == 3


@pytest.mark.parametrize("features", ["x,z", "x z", "x --features z", "x, z"])
def test_audit_command_without_procedure_checks_selected_features(capsys, table_path, features):
    exit_code, stdout, _ = run_audit_command(
        capsys, table_path, "--features", *features.split(), "--target", "y", "--json"
    )
    assert exit_code == 3 and json.loads(stdout)["calls"] == 0 and "features: 'subject' and 'day'." in stdout


def test_audit_command_rejects_extra_argument(capsys, table_path):
    exit_code, _, stderr = run_audit_command(capsys, table_path, "--target", "y", "x")
    assert exit_code == 2 and "extra argument 'x'" in stderr


def test_audit_command_requires_metric_with_procedure(capsys, table_path):
    exit_code, _, stderr = run_audit_command(capsys, table_path, "--target", "y", "--procedure", "p.py:f")
    assert exit_code == 2 and "--procedure needs --metric" in stderr


@pytest.mark.slow
@pytest.mark.parametrize(("options", "expected_exit_code"), [([], 3), (["--allow-column", "copy"], 0)])
def test_audit_command_exits_with_3_for_copy_of_target(capsys, tmp_path, options, expected_exit_code):
    X, y = make_noise_dataset(100, 2)
    pd.DataFrame(X, columns=["a", "b"]).assign(copy=y, y=y).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "p.py").write_text("def f(X, y): return (X['copy'] == y).mean()")
    options = [*options, "--procedure", f"{tmp_path / 'p.py'}:f", "--metric", "accuracy", "-j", 1]
    assert run_audit_command(capsys, tmp_path / "t.csv", "--target", "y", *options)[0] == expected_exit_code


@pytest.mark.parametrize(
    ("source", "message"),
    [("def f(", "SyntaxError"), ("g = 1", "defines no 'f'"), ("def f(X, y): exit(1)", "SystemExit")],
)
def test_audit_command_exits_with_2_for_invalid_procedure(capsys, table_path, tmp_path, source, message):
    (tmp_path / "p.py").write_text(source.replace("exit(1)", "raise SystemExit(1)"))
    options = ["--procedure", f"{tmp_path / 'p.py'}:f", "--metric", "accuracy"]
    exit_code, _, stderr = run_audit_command(capsys, table_path, "--target", "y", *options)
    assert exit_code == 2 and message in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train.py", "--seed", "3"], "--seed applies to a table"),
        (["train.py", "--no-trace"], "--trace/--no-trace applies to a table"),
        (["table.csv", "--target", "y", "--timeout", "5"], "--timeout applies to a script"),
    ],
)
def test_audit_command_rejects_option_that_it_would_ignore(arguments, message, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(["audit", *arguments])
    assert exit_info.value.code == 2 and message in capsys.readouterr().err
