import sys

import pytest

from simkit.exceptions import UserCodeError
from simkit.utils.user_code import load_object, run_user_file


@pytest.fixture(autouse=True)
def restore_sys_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(("prepend_directory", "expected_index"), [(True, 0), (False, -1)])
def test_run_user_file_adds_directory_and_skips_main_block(tmp_path, prepend_directory, expected_index):
    path = tmp_path / "script.py"
    path.write_text("VALUE = 1\nif __name__ == '__main__':\n    VALUE = 2\n")
    assert run_user_file(path, prepend_directory=prepend_directory)["VALUE"] == 1
    assert sys.path[expected_index] == str(tmp_path.resolve())


def test_load_object_wraps_exception_and_redirects_output(tmp_path, capsys):
    path = tmp_path / "script.py"
    path.write_text("print('loading')\n1 / 0\n")
    with pytest.raises(UserCodeError, match="raised ZeroDivisionError"):
        load_object(f"{path}:score")
    assert tuple(capsys.readouterr()) == ("", "loading\n")
