import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simkit as sk
from simkit.study.output_directory import make_directory_name
from simkit.study.settings import Setting, format_setting


@pytest.mark.parametrize(
    ("default", "value", "expected"),
    [
        (1, "20", 20),
        (1, "1e3", 1000),
        (1, "12345678901234567891", 12345678901234567891),
        (1.0, " -2 ", -2.0),
        (False, "Yes", True),
        (True, False, False),
        ([1, 2], "[30, 10]", [10, 30]),
        ([1, 2], 7, [7]),
        ([1, 2], range(3), [0, 1, 2]),
        ([1, 0.5], "2", [2.0]),
        (["a"], "c, b", ["c", "b"]),
        ("a", "x=1, y", "x=1, y"),
    ],
)
def test_setting_converts_value_to_type_of_default(default, value, expected):
    assert repr(Setting(default, "").validate_value("x", value)) == repr(expected)


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        (Setting(1, ""), "2.5", "integer; got 2.5"),
        (Setting(1, ""), "many", "got 'many'"),
        (Setting(1, ""), "1,2", "got '1,2'"),
        (Setting(1.0, ""), "nan", "finite number"),
        (Setting(1, "", low=2), "1", "at least 2"),
        (Setting(0.5, "", high=1, strict=True), 1, "below 1"),
        (Setting([1], ""), "", "at least one value"),
        (Setting([1], ""), "3,3", "no repeats"),
        (Setting(True, ""), "maybe", "true or false"),
        (Setting("all", "", choices=["all", "leaky"]), "leeky", "Did you mean 'leaky'"),
    ],
)
def test_setting_rejects_invalid_values(setting, value, message):
    with pytest.raises(sk.SettingError, match=message):
        setting.validate_value("x", value)


NUMBERS = st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=12, unique=True)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(NUMBERS)
def test_format_setting_round_trips(values):
    assert Setting([1.0], "").validate_value("x", format_setting(values)) == sorted(values)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text(max_size=150))
def test_directory_names_are_short_safe_and_distinct(text):
    first, second = (make_directory_name("study", {"x": text + ending}) for ending in "/?")
    assert first != second and len(first) < 120 and first.isascii() and not set(first) & set("/\\: ")


def test_study_rejects_reserved_setting_name():
    with pytest.raises(sk.SettingError, match="cannot be called 'run'"):
        type("Clash", (sk.Study,), {"run": sk.setting(1, "")})


def test_setting_annotated_float_accepts_fraction_despite_integer_default():
    class Annotated(sk.Study):
        noise: float = sk.setting(1, "the noise")
        penalties: list[float] = sk.setting([1, 10], "the penalties")
        n: int = sk.setting(20, "rows")

    declared = Annotated.declared()
    assert declared["noise"].validate_value("noise", "2.5") == 2.5
    assert declared["penalties"].validate_value("penalties", "0.5,2") == [0.5, 2]
    with pytest.raises(sk.SettingError, match="integer"):
        declared["n"].validate_value("n", "2.5")
