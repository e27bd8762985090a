from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import colors, pyplot
from matplotlib.figure import Figure as MatplotlibFigure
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
from simkit.plot.scales import Scale
from simkit.report.sections import Figure
from simkit.utils.formatting import escape_control_characters


@pytest.fixture
def ax():
    return MatplotlibFigure().subplots()


def find_line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label)


def test_bias_draws_summary_with_two_standard_error_band(ax):
    cube = make_sample_size_cube()
    assert sk.plot.bias(cube, ax=ax) is ax
    low = cube.sel(estimator="low")
    assert find_line(ax, "low").get_xydata().tolist() == np.c_[low.n, low.bias].tolist()
    corners = ax.collections[0].get_paths()[0].vertices
    edges = corners[corners[:, 0] == 20, 1]
    assert (edges.min(), edges.max()) == pytest.approx(
        low.bias.values[0] + np.array([-2, 2]) * low.bias_mcse.values[0]
    )
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_xscale()) == ("n", "Bias (squared loss)", "log")


def test_rmse_draws_one_row_for_each_estimator(ax):
    sk.plot.rmse(make_biased_cube(), ax=ax)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["low", "fair", "high"]
    assert [point.get_xydata().tolist() for point in ax.lines] == [
        [[v, i]] for i, v in enumerate(make_biased_cube().rmse.values)
    ]


def test_risk_draws_means_in_path_order(ax):
    cube = simulate_path_cube().sortby("model")
    assert not cube.heavy_tailed.all("model").any()
    sk.plot.risk(simulate_path_cube(), replicates=3, ax=ax)
    is_light_tailed = ~cube.heavy_tailed.any("estimator").values
    for label, values in {"CV": cube.estimate.sel(estimator="CV"), "True risk": cube.true_risk}.items():
        expected = np.where(is_light_tailed, values.mean("rep"), values.median("rep"))
        assert find_line(ax, label).get_ydata() == pytest.approx(expected)
    assert ax.lines[-1].get_ydata() == pytest.approx(cube.true_risk.isel(rep=2).values)


def test_estimator_color_is_stable_under_selection(ax):
    sk.plot.variance(make_sample_size_cube().sel(estimator=["fair"]), ax=ax)
    assert (
        find_line(ax, "fair").get_color()
        == sk.plot.color("fair", make_sample_size_cube())
        == sk.plot.COLOURS[1]
    )
    with sk.plot.together(make_biased_cube().sel(estimator=["high"]).drop_attrs(), make_sample_size_cube()):
        axes = sk.plot.bias(make_sample_size_cube()), sk.plot.rmse(make_sample_size_cube())
        assert (
            {find_line(ax, "low").get_color() for ax in axes}
            == {sk.plot.color("low")}
            == {sk.plot.COLOURS[1]}
        )


def test_bias_draws_hollow_median_for_heavy_tails(ax):
    sk.plot.bias(make_heavy_tailed_cube(), ax=ax)
    point = ax.lines[1]
    assert (
        point.get_xdata() == make_heavy_tailed_cube().median_error.values[1]
        and point.get_markerfacecolor() == "white"
    )
    assert ax.get_legend().get_texts()[0].get_text() == "Heavy-tailed: median"


@pytest.mark.parametrize("outlier", [30, 500, 1e12, np.inf])
def test_rmse_scale_is_robust_to_outlier(ax, outlier):
    cube = make_sample_size_cube().sel(estimator="fair").assign(rmse=("n", [outlier, 2, 1.5, 1]))
    sk.plot.rmse(cube, ax=ax)
    ax.get_ylim()
    heights = (ax.transScale + ax.transLimits).transform([(40, 2), (160, 1)])[:, 1]
    assert heights[0] - heights[1] > 0.09
    assert (outlier > 1e6) == ("Off the scale or infinite" in ax.get_legend_handles_labels()[1])


def test_scale_keeps_large_bias_among_small_ones():
    assert Scale.from_values([1e-5, -2e-5, 1e-5, -0.49], min_magnitude=0.05) == Scale("linear", 0.05, 50)


def test_spread_boxes_equal_quantiles(ax):
    sk.plot.spread(make_biased_cube(), "error", ax=ax)
    error = (make_biased_cube().estimate - make_biased_cube().true_risk).sel(estimator="low")
    assert ax.lines[0].get_xdata() == pytest.approx(
        np.quantile(error, [0.05, 0.25, 0.5, 0.75, 0.95]), abs=0.005
    )


def test_scatter_counts_off_scale_points(ax):
    sk.plot.scatter(make_heavy_tailed_cube(), ax=ax)
    assert (
        find_line(ax, "tame").get_xydata().tolist()
        == np.c_[make_heavy_tailed_cube().true_risk, make_heavy_tailed_cube().estimate[0]].tolist()
    )
    assert "1 of 800 points" in ax.get_xlabel() and ax.get_ylim()[1] < 10


def test_choices_bar_heights_equal_frequencies(ax):
    selection = sk.selection(simulate_path_cube())
    sk.plot.choices(selection, ax=ax)
    chosen = selection.chosen.sel(estimator="CV").values
    assert [bar.get_height() for bar in ax.containers[0]] == [np.mean(chosen == d) for d in range(4)]
    assert colors.to_hex(ax.patches[0].get_facecolor()).upper() == sk.plot.color("CV", selection)


def test_coverage_draws_nominal_level(ax):
    cube = sk.simulate(sk.LinearGaussian([1]), sk.LeastSquares(), sk.WaldInterval(sk.KFold(5)), n=20, reps=20)
    assert find_line(sk.plot.coverage(cube, ax=ax), "Nominal 95%").get_xdata() == [0.95, 0.95]


def test_heatmap_cells_match_labels(ax):
    sk.plot.heatmap(make_sample_size_cube(), "bias", ax=ax)
    assert (
        ax.collections[0].get_array().tolist()
        == make_sample_size_cube().bias.transpose("estimator", "n").values.tolist()
    )
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["20", "40", "80", "160"]


def test_band_averages_replicates(ax):
    sk.plot.band(make_sample_size_cube().true_risk, label="mine", color="red", ax=ax)
    assert find_line(ax, "mine").get_ydata() == pytest.approx(make_sample_size_cube().expected_risk.values)


@pytest.mark.parametrize("draw", [sk.plot.bias, lambda cube: sk.plot.spread(cube.isel(distribution=1))])
def test_svg_escapes_labels(draw):
    with sk.plot.together():
        svg = Figure.of(draw(make_special_label_cube()), "").svg
    root = ElementTree.fromstring(svg)
    assert not [element for element in root.iter() if element.tag.endswith(("script", "img"))]
    svg_text = "".join("".join(root.itertext()).split())
    assert all("".join(escape_control_characters(label).split()) in svg_text for label in SPECIAL_LABELS[:-1])


def test_figure_svg_is_deterministic():
    with sk.plot.together():
        first, second = (Figure.of(sk.plot.bias(make_sample_size_cube()), "") for _ in range(2))
    assert first.svg == second.svg
    assert first.alt == "Chart of Bias (squared loss) against n, for low and fair."


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sk.plot.summary(make_biased_cube(), "bais"), "Did you mean 'bias'"),
        (lambda: sk.plot.bias(make_sample_size_cube(), x="m"), "Unknown dimension"),
        (lambda: sk.plot.scatter(make_sample_size_cube()), r"\.sel\(n="),
        (lambda: sk.plot.heatmap(make_biased_cube(), "bias"), "two dimensions"),
        (lambda: sk.plot.spread(sk.selection(simulate_path_cube())), "cube from simulate"),
        (
            lambda: sk.plot.bias(
                make_cube({"a": draw_noise(1, 5)}, None, {"n": range(30)}, [1, 2]), x="model"
            ),
            "at most 24",
        ),
    ],
)
def test_plot_rejects_invalid_arguments(call, message):
    with pytest.raises(sk.SettingError, match=message):
        call()


def test_plot_registers_with_pyplot_and_restores_rc_params():
    pyplot.switch_backend("agg")
    before = dict(pyplot.rcParams)
    ax = sk.plot.bias(make_sample_size_cube())
    assert ax.figure is pyplot.gcf() and dict(pyplot.rcParams) == before
    pyplot.close(ax.figure)
    with sk.plot.together():
        sk.plot.bias(make_sample_size_cube())
    assert not pyplot.get_fignums()
