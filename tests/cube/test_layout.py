import json

import numpy as np
import pytest

import simkit as sk


def make_distribution(rho, noise=1):
    return sk.LinearGaussian([1, 0, 1], noise, rho)


def test_cube_has_scalar_coordinates_for_single_values_and_dimensions_for_lists():
    single = sk.simulate(make_distribution(0), sk.Ridge(1), sk.GCV(), n=10, reps=2)
    listed = sk.simulate({0.5: make_distribution(0)}, sk.Ridge([1]), {3: sk.GCV()}, n=[10], reps=2)
    assert single.estimate.dims == ("estimator", "rep")
    assert {"distribution", "n", "model"} < set(single.coords)
    assert listed.estimate.dims == ("distribution", "n", "estimator", "model", "rep")
    assert (
        listed.estimate.sel(distribution=0.5, n=10, estimator=3, model=1).values.tolist()
        == single.estimate[0].values.tolist()
    )
    assert json.loads(single.attrs["versions"])["numpy"] == np.__version__


def test_cube_has_one_dimension_per_grid_axis():
    cube = sk.simulate(
        sk.grid(make_distribution, rho=[0, 0.5], noise=[1, 2, 3]), sk.Ridge(1), sk.GCV(), n=10, reps=4
    )
    single = sk.simulate(make_distribution(0.5, 2), sk.Ridge(1), sk.GCV(), n=10, reps=4)
    assert cube.bias.dims == ("rho", "noise", "estimator")
    assert cube.bias.sel(rho=0.5, noise=2).item() == single.bias.item()
    with pytest.raises(sk.SettingError, match="cannot sweep 'n'"):
        sk.simulate(sk.grid(lambda n: make_distribution(0), n=[1]), sk.Ridge(1), sk.GCV(), n=10, reps=4)


def test_model_axis_flattens_paths_to_unique_labels():
    learners = {"all": sk.LeastSquares(), "few": sk.Screen([1, 2], sk.Ridge([1, 1.00001]))}
    cube = sk.simulate(make_distribution(0), learners, sk.KFold(2), n=10, reps=2)
    assert len(set(cube.model.values)) == 5
    assert cube.learner.values.tolist() == ["all"] + ["few"] * 4
    np.testing.assert_array_equal(cube.keep, [np.nan, 1, 1, 2, 2])
    np.testing.assert_array_equal(cube.alpha, [np.nan, 1, 1.00001, 1, 1.00001])
