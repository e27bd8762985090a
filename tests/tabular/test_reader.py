import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simkit.exceptions import SettingError
from simkit.tabular.reader import read_table

EXPECTED_FRAME = pd.DataFrame(
    {
        "Größe": [1.5, -2.25, np.nan, 1234.5, 0.125],
        "count": [3, 1000, 7, 0, 12],
        "city": ["Zürich", "a; b, c", "None", 'say "hi"', "Oslo"],
        "day": pd.to_datetime(["2024-01-02", "2024-01-13", "2024-02-01", "2024-03-04", "2024-12-31"]),
        "flag": [True, False, True, True, False],
        "y": ["no", "yes", "no", "yes", "None"],
    }
)
CSV = EXPECTED_FRAME.to_csv(index=False)
GERMAN_CSV = EXPECTED_FRAME.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
R_TABLE = EXPECTED_FRAME.rename(lambda row: f"row {row}").to_csv(
    sep=" ", na_rep="NA", index_label=False, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL
)


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, target="y", **roles):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "t.csv", target, **roles)

    return read_content


def assert_equals_expected_frame(table):
    actual = table.X.assign(y=table.y)
    pd.testing.assert_frame_equal(actual.astype({"day": EXPECTED_FRAME.day.dtype}), EXPECTED_FRAME)


CSV_VARIANTS = {
    "clean": (CSV, ""),
    "tabs": (EXPECTED_FRAME.to_csv(index=False, sep="\t"), ""),
    "semicolons and decimal commas": (GERMAN_CSV, ""),
    "quoted decimal commas": (EXPECTED_FRAME.to_csv(index=False, decimal=","), ""),
    "German thousands": (GERMAN_CSV.replace("1234,5", "1.234,5").replace("1000", "1.000"), ""),
    "English thousands": (CSV.replace("1234.5", '"1,234.5"').replace("1000", '"1,000"'), ""),
    "accounting": (CSV.replace("-2.25", "($2.25)").replace("1.5", "$1.5"), ""),
    "spaces": (EXPECTED_FRAME.to_csv(index=False, sep=" ", na_rep="NA").replace(" True", " \t True"), ""),
    "R write.table": (R_TABLE, "column 1, which has no name"),
    "pandas index": (EXPECTED_FRAME.reset_index().to_csv(index=False), "the index 'index'"),
    "R index": (EXPECTED_FRAME.rename(lambda row: row + 1).to_csv(index_label="X"), "the index 'X'"),
    "byte-order mark": (CSV.encode("utf-8-sig"), ""),
    "UTF-16": (CSV.encode("utf-16"), ""),
    "Windows": (GERMAN_CSV.replace("\n", "\r\n").encode("cp1252"), "Windows-1252"),
    "empty rows": (CSV.replace("yes\n", "yes\n\n,,,,,\n") + "\n\n", "empty rows: row 4, 5, 8 and 9"),
    "title": ("Report, 2024\ny\n\n" + CSV, "above the header: row 1 and 2"),
    "separator hint": ("sep=;\n" + GERMAN_CSV, "above the header"),
    "footnote": (CSV + "Source: census\n", "row 7"),
    "totals": (CSV + ",1022,Total,,,yes\n", "totals: row 7"),
    "repeated header": (CSV.replace("yes\n", "yes\n" + CSV.splitlines()[0] + "\n", 1), "header: row 4"),
    "row numbers": (EXPECTED_FRAME.to_csv(), "column 1, which has no name"),
    "trailing commas": (CSV.replace("\n", ",\n").replace("y,\n", "y\n", 1), ""),
    "missing value marker": (CSV.replace("\n,7", "\n?,7"), ""),
    "no target": (CSV + "1,2,Oslo,2024-01-01,True,\n", "1 of 6 rows for having no 'y': row 7"),
}


@pytest.mark.parametrize(("content", "note"), CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_read_table_gives_same_result_for_csv_variants(read_content, content, note):
    table = read_content(content, " Y")
    assert_equals_expected_frame(table)
    assert note in " ".join(table.notes) if note else not table.notes


def test_read_table_reads_excel_and_parquet(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"About": ["this"]}).to_excel(workbook, sheet_name="Cover")
        EXPECTED_FRAME.astype({"count": object}).replace(7, "7").to_excel(
            workbook, index=False, startrow=2, startcol=1
        )
    EXPECTED_FRAME.astype({"city": "category"}).to_parquet(tmp_path / "t.parquet")
    assert_equals_expected_frame(read_table(tmp_path / "t.parquet", "y"))
    assert_equals_expected_frame(table := read_table(tmp_path / "t.xlsx", "y"))
    assert table.notes == ["Read the sheet 'Sheet1' and left out 'Cover'."]


def test_read_table_selects_features_groups_and_time(read_content):
    table = read_content(
        "a,b,g,t,y\n1,2,007,3,1\n3,4,7,1,0\n5,6,,2,1\n", features=["B"], groups="G", time="t"
    )
    assert table.X.to_dict("list") == {"b": [4, 2]} and table.y.tolist() == [0, 1]
    assert table.groups.tolist() == ["007", "007"] and table.time.tolist() == [1, 3]
    assert all(
        text in note
        for text, note in zip(["'a'", "'007' and '7'", "row 4", "order"], table.notes, strict=True)
    )


def test_read_table_merges_group_spellings_and_notes_feature_spellings(read_content):
    table = read_content("c,g,y\nNew York,P1,1\nOslo,p1,0\nnew  york,P2,1\n", groups="g")
    assert [note.partition(": ")[2] for note in table.notes] == [
        "'P1' and 'p1'.",
        "'New York' and 'new  york'.",
    ]
    assert table.groups.tolist() == ["P1", "P1", "P2"]


LONG_CSV = "x,z,y\n" + "".join(f"{i}.5,a,{i % 2}\n" for i in range(2000))


def test_read_table_handles_text_and_accents_after_sampled_rows(read_content):
    assert read_content(LONG_CSV).notes == []
    table = read_content((LONG_CSV + "?,café,1\n").encode())
    assert table.X.z.iloc[-1] == "café" and table.X.x.dtype == float and table.X.x.isna().sum() == 1


def test_read_table_accepts_field_above_csv_module_limit(read_content):
    assert read_content(f"x,y\n{'a' * 200_000},1\nb,0\n").X.x.str.len().tolist() == [200_000, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "needs a header and rows"),
        ("x,why\n1,2\n", "no column 'y'"),
        ("x,x,y\n1,2,3\n", "more than once"),
        ("x,y\n1,5,2\n3,5,4\n", "has 2 fields, but the rows below have 3"),
        ("x,z,y\n1,2,3\n4,5\n6,7,8\n", "Row 3 has 2 fields"),
        ('x,y,z\n1,2,a\n1,2,"b\n3,4,c\n5,6,d\n7,8,e"\n1,1,f\n', "Unterminated quoted field in .*, row 3"),
        ("x;y\n1.234;0\n2.500;1\n", "'1.234' in row 2.*decimals or thousands"),
        ('x,y\n"1,234",0\n"2,500",1\n', "decimals or thousands"),
        ("x;y\n1,5;0\n2.5;1\n", "one decimal mark"),
        ("x,y\n$1,0\n€2,1\n", "other units"),
        ("x,y\n01/02/2024,0\n03/02/2024,1\n", "day first or month first"),
        ("x,y\n24-01-31,0\n24-02-01,1\n", "year first or year last"),
        ("x,y\n31/01/55,0\n28/02/75,1\n", "'31/01/55' in row 2, whose century"),
        ("x,y\n" + "".join(f"{i}.5 {'kg' if i else 'lb'},0\n" for i in range(20)), "other units"),
        ("x,y\n900,0\n5k,1\n7k,1\n", "'900' in row 2, among values in 'k'"),
        ("x,y\n1,Yes\n2,yes\n3,no\n", "several ways"),
        ("x,y\n1,yes.\n2,yes\n3,no\n", "several ways: 'yes.' and 'yes'"),
        ("x,y\n1,\uff4e\uff4f\n2,yes\n3,no\n", "several ways"),
        ("x,y\n1,1\n2,inf\n", "infinite in row 3"),
        (LONG_CSV + "about 3,a,1\n", "'about 3' in row 2002, among numbers"),
    ],
    ids=lambda value: value[:30],
)
def test_read_table_rejects_malformed_or_ambiguous_content(read_content, content, message):
    with pytest.raises(SettingError, match=message):
        read_content(content)


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_read_table_error_names_missing_or_corrupt_file(tmp_path, name):
    with pytest.raises(SettingError, match="No such file"):
        read_table(tmp_path / name, "y")
    (tmp_path / name).write_bytes(bytes(range(256)) * 4)
    with pytest.raises(SettingError, match=name):
        read_table(tmp_path / name, "y")


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=6), st.sampled_from([",.", ";,", "\t.", ";."]))
def test_read_table_round_trips_floats_exactly(tmp_path_factory, values, marks):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    frame = pd.DataFrame({"x": [0.5, *values], "y": "a"})
    frame.to_csv(path, index=False, sep=marks[0], decimal=marks[1])
    assert read_table(path, "y").X.x.tolist() == frame.x.tolist()
