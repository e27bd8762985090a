import gzip

import pandas as pd
import pytest

import simkit as sk


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, target="y", name="t.csv", file_encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(file_encoding))
        return sk.read_table(tmp_path / name, target, **options)

    return read_text


@pytest.mark.parametrize("delimiter", [",", ", ", ";", "\t", "   "])
@pytest.mark.parametrize(
    "rows", [["3 5.5 1", "1 ? 0", "2 3.5 1"], ["A7 2.5 no", "B1 3.5 yes"], ["p x e", "p s p", "f x e"]]
)
def test_columns_without_header_are_numbered_from_one(read_text, rows, delimiter):
    table = read_text("\n".join(rows).replace(" ", delimiter), 3)
    assert list(table.X) == ["1", "2"]
    assert list(map(str, table.y)) == [row.split()[2] for row in rows]


@pytest.mark.parametrize(("header", "target"), [("0,1,2", 2), ("400,410,y", "y"), ("2019,2020,2021", 2021)])
def test_numeric_names_are_a_header(read_text, header, target):
    assert read_text(f"{header}\n5,6,7\n8,9,1\n", target).y.tolist() == [7, 1]


@pytest.mark.parametrize("first_name", ["", "subject"])
def test_label_equal_to_target_name_is_not_the_header(read_text, first_name):
    table = read_text(f"{first_name},x,spam\na,1.5,ham\nb,2.5,spam\nc,3.5,ham\n", "spam")
    assert table.y.tolist() == ["ham", "spam", "ham"]


@pytest.mark.parametrize("header", ["", "x,label\n"])
def test_label_does_not_name_a_column(read_text, header):
    with pytest.raises(sk.SettingError, match="no column 'spam'"):
        read_text(f"{header}1.5,spam\n2.5,ham\n3.5,spam\n", "spam")


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [("cp1251", ["Москва", "Казань"]), ("cp1250", ["Łódź", "Kraków"])],
)
def test_code_page_is_detected(read_text, encoding, cities):
    text = "city,y\n" + "".join(f"{city},1\n" for city in cities * 5)
    assert read_text(text, file_encoding=encoding).X["city"].tolist() == cities * 5


def test_encoding_overrides_detection(read_text):
    assert read_text("x,y\né,1\n", file_encoding="cp850", encoding="cp850").X["x"].tolist() == ["é"]
    with pytest.raises(sk.SettingError, match="unknown encoding"):
        read_text("x,y\na,1\n", encoding="cp0")


def test_arff_keeps_nominal_and_string_attributes(read_text):
    text = (
        "% comment\n@RELATION r\n@attribute 'body mass' REAL\n@attribute grade {1,2}\n"
        "@attribute town string\n@attribute y{no,yes}\n@DATA\n1.234, 1, 'L\\'Haÿ, Paris',no\n?,2,Oslo,yes\n"
    )
    table = read_text(text, name="t.arff")
    expected = {"body mass": [1.234, -1], "grade": ["1", "2"], "town": ["L'Haÿ, Paris", "Oslo"]}
    assert table.X.fillna({"body mass": -1}).to_dict("list") == expected and table.y.tolist() == ["no", "yes"]
    with pytest.raises(sk.SettingError, match="sparse ARFF"):
        read_text(text + "{0 1.5}", name="t.arff")
    with pytest.raises(sk.SettingError, match="Row 10 has 2 fields"):
        read_text(text + "1,2", name="t.arff")


def test_stata_file_has_value_labels_and_no_index(tmp_path):
    pd.DataFrame({"x": [1.5, 2.5], "y": pd.Categorical(["no", "yes"])}).to_stata(tmp_path / "t.dta")
    table = sk.read_table(tmp_path / "t.dta", "y")
    assert table.X.to_dict("list") == {"x": [1.5, 2.5]} and table.y.tolist() == ["no", "yes"]


def test_parquet_index_is_read_only_on_request(tmp_path):
    pd.DataFrame({"day": [5, 3, 9], "x": 1, "y": 1}).set_index("day").to_parquet(
        path := tmp_path / "t.parquet"
    )
    assert list(sk.read_table(path, "y").X) == ["x"]
    assert sk.read_table(path, "y", time="Day").time.tolist() == [3, 5, 9]
    assert list(sk.read_table(path, "y", ["day,x"]).X) == ["day", "x"]


@pytest.mark.parametrize(
    ("name", "message"), [("t.sav", "SPSS"), ("t.rds", "R data"), ("t.csv", "gzip"), ("t.dta", "Stata")]
)
def test_error_names_unsupported_format(tmp_path, name, message):
    (tmp_path / name).write_bytes(gzip.compress(b"x,y\n1,2\n"))
    with pytest.raises(sk.SettingError, match=message):
        sk.read_table(tmp_path / name, "y")


def test_weights_follow_their_rows(read_text):
    table = read_text("x,t,w,y\n1,2,0.5,1\n2,1,3,0\n3,3,,1\n", time="t", weights="w")
    assert table.weights.tolist() == [3, 0.5] and list(table.X) == ["x"]
    assert "2 rows and 1 feature" in repr(table) and "no 'w': row 4" in repr(table)
    for weight in ("-1", "inf", "high"):
        with pytest.raises(sk.SettingError, match="The weights 'w' must be"):
            read_text(f"x,w,y\n1,{weight},1\n", weights="w")
