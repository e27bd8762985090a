import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import xarray as xr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.report_cases import (
    draw_noise,
    make_biased_cube,
    make_cube,
    make_sample_size_cube,
    simulate_path_cube,
)
from xarray.core import indexing

import simkit as sk
from simkit.cube.storage.netcdf import save_result
from simkit.report.builders.page import build_page
from simkit.report.page import Page
from simkit.report.sections import Claim, Figure, Lead, Link, Table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

X = draw_noise(0, 40, 2)
RESULT_FACTORIES = {
    "selection": lambda: sk.selection(simulate_path_cube()),
    "contrast": lambda: sk.contrast(make_sample_size_cube(), "low", "fair"),
    "decomposition": lambda: sk.decompose(sk.Curve(np.exp, 0.3), sk.Polynomial([0, 1]), n=20, reps=40),
    "one decomposition": lambda: sk.decompose(sk.Curve(np.exp, 0.3), sk.Polynomial(1), n=20, reps=40),
    "estimate": lambda: sk.estimate(X[:, 0], X[:, 1], sk.Polynomial([0, 1]), [sk.AIC(), sk.CorrectedT()]),
    "comparison": lambda: sk.compare(X[:, 0], X[:, 1], sk.Polynomial(0), sk.Polynomial(1)),
    "one estimator": lambda: make_biased_cube().sel(estimator="low"),
    "no replicates": lambda: make_biased_cube().drop_dims("rep"),
}


def build_validated_page(result):
    page = build_page(result)
    assert isinstance(page.sections[0], Lead) and "nan" not in page.sections[0].text.split()
    assert page.figures and all(figure.alt and figure.caption for figure in page.figures)
    assert 0 < sum(len(section.rows) for section in page.sections if isinstance(section, Table)) < 1300
    assert all(
        sk.table(result.isel({dim: slice(3) for dim in result.dims}), table_format)
        for table_format in ("text", "csv", "latex")
    )
    return page


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULT_FACTORIES)
def test_build_page_supports_every_result_kind(name):
    assert f"simkit {sk.__version__}" in str(build_validated_page(RESULT_FACTORIES[name]()))


LABELS = st.sampled_from([[3], [0, 0.1, 10], ["b", "a"], [2, -1], [1, np.inf], [False, True]])


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=8, phases=[Phase.generate])
@given(
    st.dictionaries(st.sampled_from(["distribution", "rho"]), LABELS),
    st.sampled_from([["a"], ["a", "b"], [2, 5, 10]]),
    st.none() | LABELS,
    st.sampled_from([30, 1, 2]),
    st.sampled_from([0, np.nan, np.inf, 1e200]),
    st.sampled_from([0.1, 1]),
    st.sampled_from([None, 1]),
)
def test_build_page_supports_arbitrary_cubes(
    outer_dims, estimators, models, reps, special_value, fraction, half_width
):
    shape = (*map(len, outer_dims.values()), len(models or [0]), reps)
    errors = {label: draw_noise(i, *shape) for i, label in enumerate(estimators)}
    errors[estimators[0]][np.random.default_rng(0).random(shape) < fraction] = special_value
    build_validated_page(make_cube(errors, None, outer_dims, models, half_width))


def test_build_page_subsamples_long_table_with_notice():
    cube = make_cube({"a": draw_noise(1, 20), "b": draw_noise(2, 20)}, models=list(range(500)))
    assert "16 of the 500 values of model" in str(build_validated_page(cube))


class LazyRandomArray(xr.backends.BackendArray):
    """An array whose values are generated when they are read."""

    def __init__(self, shape):
        self.shape, self.dtype = shape, np.dtype(float)

    def __getitem__(self, key):
        def read_slice(key):
            return np.random.default_rng(0).random(np.broadcast_to(0, self.shape)[key].shape)

        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, read_slice)


@pytest.mark.slow
def test_report_reads_large_cube_in_bounded_memory(tmp_path):
    cube = make_cube({"a": draw_noise(1, 20), "b": draw_noise(2, 20)}, models=[1, 2, 3]).drop_dims("rep")
    cube["heavy_tailed"] |= True
    for name, dims in {"estimate": ("estimator", "model"), "true_risk": ("model",)}.items():
        shape = (*(cube.sizes[dim] for dim in dims), 10**8)
        cube[name] = xr.Variable((*dims, "rep"), indexing.LazilyIndexedArray(LazyRandomArray(shape)))
    tracemalloc.start()
    try:
        sk.report(cube, tmp_path)
        sk.table(cube, "csv")
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_report_of_stored_cube_equals_report_in_memory(tmp_path):
    save_result(make_biased_cube(), tmp_path / "run.nc")
    report_path = sk.report(tmp_path)
    assert report_path == tmp_path / "run-report.html"
    assert report_path.read_bytes() == sk.report(make_biased_cube(), tmp_path / "new" / "x.html").read_bytes()


@pytest.fixture
def page():
    with sk.plot.together():
        figure = Figure.of(sk.plot.bias(make_sample_size_cube()), "Bias", name="../up")
    table = Table(["a", "b"], ["group", [np.str_("x"), (np.float32(1), np.nan)], [np.int64(3), None]])
    return Page("Title", [Lead("Found."), Claim("It holds.", "holds"), figure, figure, table, Link("a", "b")])


def test_report_rebuilds_stored_page_without_cube(tmp_path, page):
    report_path = page.save(tmp_path)
    original = report_path.read_bytes()
    for source in (tmp_path, tmp_path / "cube.nc"):
        report_path.unlink()
        assert sk.report(source).read_bytes() == original
    with pytest.raises(sk.SettingError, match="keeps its figures as SVG"):
        sk.report(tmp_path, figures="png")


def test_report_exports_svg_pdf_and_png(tmp_path, page):
    sk.report(page, tmp_path / "a.html", figures=["svg", "pdf", "png"])
    files = list((tmp_path / "a-figures").iterdir())
    signatures = {".svg": b"<?xml", ".pdf": b"%PDF", ".png": b"\x89PNG"}
    assert len(files) == 6 and all(file.read_bytes().startswith(signatures[file.suffix]) for file in files)


def test_report_rejects_invalid_arguments_without_writing(tmp_path, page):
    cube = tmp_path / "cube.nc"
    cube.write_text("user data")
    for arguments, message in [
        ((page, cube), r"ends in \.html"),
        ((page, cube / "a.html"), "Cannot write"),
        ((page,), "path is required"),
        ((3, tmp_path), "needs a result"),
        ((cube,), "cube.nc"),
        ((tmp_path / "absent",), "no file or directory"),
    ]:
        with pytest.raises(sk.SettingError, match=message):
            sk.report(*arguments)
    assert list(tmp_path.iterdir()) == [cube] and cube.read_text() == "user data"


@pytest.mark.parametrize(
    ("text", "message"), [("{", "Cannot read"), (json.dumps({"format_version": 2}), "Upgrade")]
)
def test_report_rejects_corrupt_or_newer_json(tmp_path, text, message):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(sk.SettingError, match=message):
        sk.report(tmp_path)


def test_report_modules_do_not_import_numerical_libraries():
    code = "import sys, simkit.report.api, simkit.report.table_api; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"matplotlib", "jinja2", "xarray", "pandas", "numba"} & set(loaded.split())


def test_report_lists_failure_causes(tmp_path):
    def estimate_or_raise(X, y):
        if y[0] > 1:
            raise ValueError("too big")
        return 1.0

    with pytest.warns(UserWarning, match="failed"):
        cube = sk.simulate(
            sk.LinearGaussian([1]), sk.LeastSquares(), estimate_or_raise, n=[9, 12], reps=60, n_jobs=1
        )
    text = sk.report(cube, tmp_path).read_text()
    assert f"up to {cube.failed.max().item()} of 60" in text and text.count("ValueError: too big") == 2
