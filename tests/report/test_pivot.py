"""`sk.table` for a paper: one summary in a pivot, and LaTeX with a caption and a label."""

import io
import shutil
import subprocess

import pandas as pd
import pytest

import simkit as sk


@pytest.fixture(scope="module")
def cube():
    estimators = {"cv": sk.KFold(5), "50% & $x_1": sk.WaldInterval(sk.KFold(2))}
    return sk.simulate(sk.LinearGaussian([1, 0]), sk.Ridge(range(1, 41)), estimators, n=[20, 40], reps=200)


def test_pivot_csv_equals_xarray_pivot(cube):
    text = sk.table(cube, "csv", values="rmse", columns="estimator")
    pivot = pd.read_csv(io.StringIO(text), index_col=["n", "alpha"])
    for name, column in [("rmse", "cv"), ("rmse_mcse", "cv_mcse")]:
        assert pivot[column].to_dict() == pytest.approx(cube[name].sel(estimator="cv").to_series().to_dict())


def test_pivot_has_one_column_for_each_label(cube):
    lines = sk.table(cube.sel(model=1), "markdown", values="bias", columns="n").splitlines()
    assert lines[0] == "Bias, squared loss."
    assert lines[2] == "| estimator | n = 20 | n = 40 |"
    assert lines[4].startswith("| cv | ") and lines[4].count("±") == 2


def test_pivot_marks_heavy_tailed_cells():
    cube = sk.simulate(sk.LinearGaussian([1, 0]), sk.LeastSquares(), sk.KFold(2), n=[6, 200], reps=500)
    text = sk.table(cube, "markdown", values="rmse", columns="estimator")
    assert ["†" in line for line in text.splitlines()[4:6]] == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": "rmes"}, "Did you mean 'rmse'"),
        ({"values": "rmse", "columns": "rep"}, "Unknown dimension"),
        ({"columns": "n"}, "needs values="),
        ({"label": r"a}\input{b"}, "label must consist of"),
    ],
)
def test_table_rejects_invalid_options(cube, options, message):
    with pytest.raises(sk.SettingError, match=message):
        sk.table(cube, "latex", **options)


def test_latex_has_caption_and_distinct_labels(cube):
    text = sk.table(cube, "latex", caption="100% & more", label="tab:a")
    assert r"\caption{100\% \& more}\label{tab:a}" in text and r"\label{tab:a-2}" in text
    assert text.count(r"\endhead") == text.count(r"\bottomrule") == 2


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_latex_compiles_and_breaks_across_pages(cube, tmp_path):
    body = sk.table(cube, "latex", values="rmse", columns="estimator", label="tab:rmse")
    preamble = r"\documentclass{article}\usepackage{booktabs, longtable}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "pages" in log and "Overfull" not in log
