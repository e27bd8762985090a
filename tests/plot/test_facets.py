"""`col=` and `row=` on the plot functions."""

import numpy as np
import pytest

import simkit as sk


@pytest.fixture(scope="module")
def cube():
    distributions = sk.grid(lambda noise: sk.LinearGaussian([1, 0], noise), noise=[0.1, 10])
    estimators = {"cv": sk.KFold(5), "aic": sk.AIC()}
    return sk.simulate(distributions, sk.Ridge([1, 10]), estimators, n=[20, 40, 80], reps=30)


@pytest.fixture(autouse=True)
def draw_off_screen(cube):
    with sk.plot.together(cube):
        yield


def test_facets_draw_the_cells_that_their_titles_name(cube):
    axes = sk.plot.rmse(cube, row="noise", col="model")
    assert axes.shape == (2, 2)
    assert axes[1, 0].get_title() == "noise = 10, alpha = 1"
    expected = cube.rmse.sel(noise=10, model=1, estimator="cv").values.ravel()
    np.testing.assert_array_equal(axes[1, 0].lines[0].get_ydata(), expected)
    assert [text.get_text() for text in axes[0, 0].figure.legends[0].get_texts()][:2] == ["cv", "aic"]


def test_facets_share_one_scale_that_covers_all_panels(cube):
    left, right = sk.plot.rmse(cube.sel(model=1), col="noise")[0]
    assert left.get_shared_y_axes().joined(left, right)
    assert left.get_yscale() == right.get_yscale()
    low, high = left.get_ylim()
    drawn = np.concatenate([line.get_ydata() for ax in (left, right) for line in ax.lines])
    assert low <= np.nanmin(drawn) and np.nanmax(drawn) <= high
    assert left.get_ylabel() and not right.get_ylabel()


def test_heatmap_facets_share_one_color_bar(cube):
    axes = sk.plot.heatmap(cube.sel(noise=10), "rmse", col="estimator")
    assert len({ax.collections[0].get_clim() for ax in axes.flat}) == 1
    assert len(axes[0, 0].figure.axes) == axes.size + 1


def test_band_facets_select_from_each_array(cube):
    cell = cube.sel(noise=10, model=1)
    axes = sk.plot.band(cell.bias, cell.bias_mcse, col="estimator")
    assert [ax.get_title() for ax in axes.flat] == ["cv", "aic"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"col": "nois"}, "Did you mean 'noise'"),
        ({"col": "n", "row": "n"}, "different dimensions"),
        ({"col": "n", "x": "n"}, "different dimensions"),
        ({"col": "n", "ax": object()}, "cannot be combined with ax"),
    ],
)
def test_facets_reject_invalid_dimensions(cube, options, message):
    with pytest.raises(sk.SettingError, match=message):
        sk.plot.bias(cube, **options)
