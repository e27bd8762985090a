import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from rich.console import Console
from support.report_cases import (
    SPECIAL_LABELS,
    draw_noise,
    make_biased_cube,
    make_cube,
    make_heavy_tailed_cube,
    make_sample_size_cube,
    make_special_label_cube,
    simulate_path_cube,
)

import simkit as sk
from simkit.report.renderers.terminal import render_section
from simkit.report.sections import Table
from simkit.report.table_api import build_main_table
from simkit.utils.formatting import escape_control_characters, format_with_error


def find_row(text, label):
    return next(line for line in text.splitlines() if line.startswith(label))


@pytest.mark.parametrize("against", ["true_risk", "expected_risk"])
def test_table_columns_satisfy_mse_identity(against):
    cube = make_biased_cube()
    text = sk.table(cube, against=against)
    assert "squared loss" in text and "low: It aims low." in text
    assert f"True risk {format_with_error(cube.true_risk.mean(), cube.true_risk.std(ddof=1) / 20)}" in text
    for label in cube.estimator.values:
        bias, variance, rmse = map(float, re.findall(r"(\S+) ±", find_row(text, label)))
        target = cube.true_risk if against == "true_risk" else cube.true_risk.mean()
        error = cube.estimate.sel(estimator=label) - target
        assert (bias, variance) == pytest.approx((error.values.mean(), error.values.var()), abs=0.0006)
        assert rmse**2 == pytest.approx(bias**2 + variance, abs=0.002)


def test_table_rows_are_independent_of_dimension_order():
    errors = {
        name: shift + np.array([[0.0], [1], [2]]) + np.array([0, 10])[:, None, None] + 0 * draw_noise(0, 4)
        for name, shift in {"a": 100, "b": 200}.items()
    }
    cube = make_cube(errors, outer_dims={"n": [5, 6]}, models=[7, 8, 9])
    for variant in (cube, cube.transpose("rep", "estimator", "n", "model")):
        rows = build_main_table(variant).rows
        heading_index = next(
            i
            for i, row in enumerate(rows)
            if row[:16] == "n = 6, model = 8" or row[:16] == "model = 8, n = 6"
        )
        assert [(row[0], round(row[1][0])) for row in rows[heading_index + 1 : heading_index + 3]] == [
            ("a", 111),
            ("b", 211),
        ]


def test_csv_values_are_unrounded():
    cube = make_sample_size_cube()
    converters = dict.fromkeys(["bias", "bias_mcse", "variance", "rmse"], float)
    frame = pd.read_csv(io.StringIO(sk.table(cube, "csv")), converters=converters)
    assert set(frame.loss) == {"squared"}
    parsed = frame.set_index(["n", "estimator"]).to_xarray()
    for name in converters:
        assert parsed[name].sel(estimator=cube.estimator).values.tolist() == cube[name].values.tolist()


def test_table_marks_heavy_tails_and_adds_median():
    text = sk.table(make_heavy_tailed_cube())
    median = float(
        (make_heavy_tailed_cube().estimate - make_heavy_tailed_cube().true_risk)
        .sel(estimator="wild")
        .median()
    )
    assert "†" in find_row(text, "wild") and "†" not in find_row(text, "tame")
    assert float(find_row(text, "wild").split()[-1]) == pytest.approx(median, rel=0.01)
    assert "Heavy-tailed" in text and "Heavy-tailed" not in sk.table(make_biased_cube())


def test_table_reports_infinite_failed_and_unfinished_cells():
    entry = {
        "where": {},
        "stage": "estimator",
        "estimator": "failing",
        "cause": "ValueError: no",
        "count": 40,
    }
    errors = {"failing": np.where(np.arange(400) < 40, np.nan, draw_noise(1)), "huge": np.full(400, np.inf)}
    cube = make_cube(errors, failures=json.dumps([entry | {"reps": [0]}]), complete=0, reps_requested=1000)
    text = sk.table(cube)
    assert find_row(text, "failing").split()[-1] == "40" and "inf" in find_row(text, "huge")
    for expected_text in ("is infinite", "up to 40 of 400", "ValueError: no", "400 of 1,000 replicates"):
        assert expected_text in text
    assert "ValueError" not in sk.table(cube.sel(estimator="huge"))
    assert "short of the precision 0.001" in sk.table(
        make_biased_cube().assign_attrs(precision=0.001, precision_reached=0)
    )


def test_table_adds_coverage_table_for_intervals():
    cube = make_cube({"a": np.tile([0, 0, 0, 2.0], 100)}, half_width=1)
    assert re.search(r"a +75\.0% ± 2\.2% .* 25\.0% ± 2\.2% +0% +2\n", sk.table(cube))


def test_selection_table_shows_most_frequent_model():
    assert (
        find_row(sk.table(sk.selection(simulate_path_cube())), "training").replace("†", "").split()[1] == "3"
    )


def test_dataframe_table_pairs_values_with_mcse():
    frame = pd.DataFrame(
        {"gain": [0.1234, np.nan], "gain_mcse": [0.04, np.nan]}, pd.Index(["a", "b"], name="case")
    )
    assert sk.table(frame, "markdown").splitlines()[2:] == ["| a | 0.12 ± 0.04 |", "| b |  |"]
    assert sk.table(frame, "csv") == "case,gain,gain_mcse\na,0.1234,0.04\nb,,\n"


def test_csv_escapes_formulas():
    formulas = ["=1+1", "+1", "-x", "@a", " =1", "\n=1"]
    rows = list(csv.reader(io.StringIO(sk.table(Table(["=h", "v"], [[x, -1.5] for x in formulas]), "csv"))))
    assert rows == [["'=h", "v"], *(["'" + x, "-1.5"] for x in formulas)]
    parsed = {
        row["estimator"] for row in csv.DictReader(io.StringIO(sk.table(make_special_label_cube(), "csv")))
    }
    assert parsed == {
        "'=1+1" if label == "=1+1" else escape_control_characters(label) for label in SPECIAL_LABELS
    }


def test_markdown_escapes_labels():
    tokens = MarkdownIt("commonmark").enable("table").parse(sk.table(make_special_label_cube(), "markdown"))
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert {escape_control_characters(label).replace("\n", " ") for label in SPECIAL_LABELS} <= {
        child.content for child in inline
    }


def test_latex_escapes_labels():
    text = sk.table(make_special_label_cube(), "latex")
    for escaped in (
        r"\textless{}script\textgreater{}",
        r"\$x\_1",
        r"50\%",
        r"\textbackslash{}nosuch\{",
        "\n{[}red{]}",
    ):
        assert escaped in text
    rows = [line for line in text.splitlines() if line.endswith(r"\\") and "caption" not in line]
    assert len({len(re.findall(r"(?<!\\)&", row)) for row in rows}) == 1


def print_to_string(table, width):
    buffer = io.StringIO()
    Console(file=buffer, width=width, force_terminal=True).print(render_section(table))
    return re.sub(r"\x1b\[[\d;]*m", "", buffer.getvalue())


def test_terminal_escapes_labels():
    text = print_to_string(build_main_table(make_special_label_cube()), 250)
    assert "[red]a[/red] :smile:" in text and r"\x1b[2Jb\x07" in text
    assert not set(text) & {"\x1b", "\x07"}


def test_terminal_wraps_text_before_numbers():
    table = Table(["Name", "A long title"], [["one two three four five six seven", (0.123456, 0.0014)]])
    text = print_to_string(table, 32)
    assert "0.1235 ± 0.0014" in text and "seven" in text and max(map(len, text.splitlines())) <= 32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sk.table(make_biased_cube(), "markdwon"), "Did you mean 'markdown'"),
        (lambda: sk.table([1, 2]), "got a list"),
        (lambda: sk.table(make_biased_cube().estimate), "only single replicates"),
        (lambda: Table(["a", "b"], [[1]]), "each of the 2 columns"),
    ],
)
def test_table_rejects_invalid_arguments(call, message):
    with pytest.raises(sk.SettingError, match=message):
        call()
