import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import simkit as sk

LARGE_INTEGER = 2**60


def parse_timestamps(*strings):
    return list(map(pd.Timestamp, strings))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (["71.4 kg", "80kg", "?"], [71.4, 80, np.nan]),
        (["1 year", "2 years"], [1, 2]),
        (["-3.5 °C", "12 °C"], [-3.5, 12]),
        (["USD 5.5", "USD 7"], [5.5, 7]),
        (["₹1,200.50", "₹7"], [1200.5, 7]),
        (["12%", "50 %"], [0.12, 0.5]),
        (["1A", "1B", "2A"], ["1A", "1B", "2A"]),
        (["1", "2", "2b"], ["1", "2", "2b"]),
        (["1. Male"], ["1. Male"]),
        (["P1", "P2"], ["P1", "P2"]),
        (["1:30:00", "2 days 00:00:01.5"], [5400, 172801.5]),
        (["12:05 AM", "12:05 PM", "1:00 p.m."], [300, 43500, 46800]),
        (
            ["1/2/2024 12:30 AM", "1/13/2024 3:04:05 PM"],
            parse_timestamps("2024-01-02 00:30", "2024-01-13 15:04:05"),
        ),
        (["2024-01-02 12:30 PM", "2024-01-03"], parse_timestamps("2024-01-02 12:30", "2024-01-03")),
        (["Jan 2, 2024, 1:30\u202fPM"], parse_timestamps("2024-01-02 13:30")),
        (["13/01/24 18:00", "14/01/24"], parse_timestamps("2024-01-13 18:00", "2024-01-14")),
        (["99-01-31", "00-02-01"], parse_timestamps("1999-01-31", "2000-02-01")),
        ([LARGE_INTEGER, "", LARGE_INTEGER + 1], [LARGE_INTEGER, None, LARGE_INTEGER + 1]),
        ([10**20, 10**20 + 1], [str(10**20), str(10**20 + 1)]),
    ],
    ids=str,
)
def test_text_column_keeps_its_meaning(tmp_path, fields, expected):
    pd.DataFrame({"x": fields, "y": 1}).to_csv(tmp_path / "t.csv", index=False)
    assert_values_equal(sk.read_table(tmp_path / "t.csv", "y").X["x"], expected)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([Decimal("1.234"), None], [1.234, np.nan]),
        ([Decimal(LARGE_INTEGER), Decimal(LARGE_INTEGER + 1)], [LARGE_INTEGER, LARGE_INTEGER + 1]),
        ([datetime.date(2024, 1, 31), None], [pd.Timestamp("2024-01-31"), None]),
        ([datetime.timedelta(hours=25), None], [90000, np.nan]),
        ([datetime.time(1, 30), None], [5400, np.nan]),
        ([pd.Timestamp("2024-01-31 12:00+01:00")], parse_timestamps("2024-01-31 11:00")),
        ([LARGE_INTEGER, None, LARGE_INTEGER + 1], [LARGE_INTEGER, None, LARGE_INTEGER + 1]),
        ([True, None, False], [1, np.nan, 0]),
    ],
    ids=str,
)
def test_parquet_column_keeps_its_meaning(tmp_path, values, expected):
    pyarrow.parquet.write_table(pa.table({"x": values, "y": [1] * len(values)}), tmp_path / "t.parquet")
    assert_values_equal(sk.read_table(tmp_path / "t.parquet", "y").X["x"], expected)


def assert_values_equal(column, expected):
    assert column.isna().tolist() == list(map(pd.isna, expected))
    assert column.dropna().tolist() == [value for value in expected if not pd.isna(value)]


def test_large_group_identifiers_stay_distinct_beside_null(tmp_path):
    columns = {"g": [LARGE_INTEGER, None, LARGE_INTEGER + 1], "x": [1, 2, 3], "y": [1, 0, 1]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    groups = sk.read_table(tmp_path / "t.parquet", "y", groups="g").groups
    assert groups.tolist() == [LARGE_INTEGER, LARGE_INTEGER + 1]


def test_spreadsheet_times_are_seconds(tmp_path):
    import openpyxl

    workbook = openpyxl.Workbook()
    for row in [("t", "d", "y"), *((datetime.time(hour), datetime.timedelta(hour), 1) for hour in (1, 2))]:
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert sk.read_table(tmp_path / "t.xlsx", "y").X.to_dict("list") == {
        "t": [3600, 7200],
        "d": [86400, 172800],
    }


def test_nested_column_is_refused_only_as_feature(tmp_path):
    pd.DataFrame({"tags": [[1, 2], [3]], "x": [1, 2], "y": 1}).to_parquet(tmp_path / "t.parquet")
    assert list(sk.read_table(tmp_path / "t.parquet", "y", ["x"]).X) == ["x"]
    with pytest.raises(sk.SettingError, match="'tags' holds a list"):
        sk.read_table(tmp_path / "t.parquet", "y")
