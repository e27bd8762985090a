import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simkit.utils.formatting import escape_control_characters, format_labels, format_with_error


@pytest.mark.parametrize(
    ("value", "mcse", "expected"),
    [
        (0.123456, 0.0042, "0.123 ± 0.004"),
        (0.123456, 0.0014, "0.1235 ± 0.0014"),
        (0.123456, 0.00999, "0.123 ± 0.010"),
        (-0.0001, 0.04, "0.00 ± 0.04"),
        (4321.0, 456.0, "4300 ± 500"),
        (1.234e-8, 5e-10, "(1.23 ± 0.05)e-08"),
        (0.25, 1e-17, "0.25"),
        (0.25, math.nan, "0.25"),
        (0.0, 0.0, "0"),
        (math.inf, math.nan, "inf"),
        (math.nan, math.nan, "n/a"),
    ],
)
def test_format_with_error_rounds_to_mcse(value, mcse, expected):
    assert format_with_error(value, mcse) == expected


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e4, 1e4), st.floats(1, 10), st.integers(-200, 200))
def test_format_with_error_rounding_is_small_relative_to_mcse(ratio, mantissa, exponent):
    mcse = mantissa * 10.0**exponent
    match = re.fullmatch(r"\(?(\S+) ± ([\d.]+)\)?(e.*)?", format_with_error(ratio * mcse, mcse))
    value, error = (float(text + (match[3] or "")) for text in match.groups()[:2])
    assert abs(value - ratio * mcse) <= 0.17 * mcse
    assert error == pytest.approx(mcse, rel=0.17)


@settings(derandomize=True, deadline=None)
@given(st.floats(), st.floats(min_value=0))
def test_format_with_error_accepts_any_float(value, mcse):
    assert "nan" not in format_with_error(value, mcse)


def test_format_labels_keeps_close_values_distinct():
    assert format_labels([1 / 3, 0.5]) == ["0.3333", "0.5"]
    assert format_labels([1.00001, 1.00002]) == ["1.00001", "1.00002"]


def test_escape_control_characters_keeps_printable_text():
    assert escape_control_characters("a\x1b\r\x9b\u202eé\n") == "a\\x1b\\r\\x9b\\u202eé\n"
