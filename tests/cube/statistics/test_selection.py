import numpy as np
import pytest
from support.monte_carlo import assert_close

import simkit as sk


@pytest.mark.parametrize(("size", "validation", "risk"), [(5, 0.439, 0.536), (15, 0.524, 0.587)])
def test_selection_matches_learning_from_data_figure_4_10(size, validation, risk):
    distribution = sk.Legendre(3, np.sqrt(0.4))
    cube = sk.simulate(
        distribution, sk.Polynomial([2, 5]), sk.Holdout(size), n=35, reps=10_000, split_risk=True, n_jobs=1
    )
    chosen = sk.selection(cube, against="split_risk")
    figure_reading_error = 0.004 / 4
    assert_close(chosen.chosen_estimate, validation, chosen.chosen_estimate_mcse + figure_reading_error)
    assert_close(chosen.chosen_risk, risk, chosen.chosen_risk_mcse + figure_reading_error)


def test_selection_matches_loop_and_tuned():
    distribution, path = sk.Curve(np.exp, 0.3), sk.Polynomial([4, 1, 2])
    cube = sk.simulate(distribution, path, sk.KFold(5), n=[15, 30], reps=60)
    chosen, cell = sk.selection(cube).sel(n=15).squeeze(), cube.sel(n=15).squeeze()
    best = cell.estimate.values.argmin(0)
    risk = cell.true_risk.values[best, np.arange(60)]
    assert chosen.chosen.values.tolist() == [[4, 1, 2][i] for i in best]
    assert chosen.regret.item() == pytest.approx(np.mean(risk - cell.true_risk.values.min(0)))
    assert chosen.optimism.item() == pytest.approx(np.mean(risk - cell.estimate.values.min(0)))
    tuned = sk.simulate(distribution, sk.Tuned(path, sk.KFold(5)), sk.TrainingError(), n=15, reps=60)
    assert tuned.true_risk.values == pytest.approx(risk)


def test_selection_breaks_ties_toward_simpler_model():
    cube = sk.simulate(sk.LinearGaussian([1]), sk.Ridge([1, 100, 10]), lambda X, y: 0.0, n=8, reps=3)
    assert (sk.selection(cube).chosen == 100).all()
    assert (sk.selection(cube.sel(model=[10, 1])).chosen == 10).all()


def test_selection_raises_without_models_or_split_risk():
    distribution = sk.LinearGaussian([1])
    with pytest.raises(sk.SettingError, match="several models"):
        sk.selection(sk.simulate(distribution, sk.Ridge(1), sk.GCV(), n=8, reps=3))
    with pytest.raises(sk.SettingError, match="split_risk=True"):
        sk.selection(sk.simulate(distribution, sk.Ridge([1, 2]), sk.GCV(), n=8, reps=3), against="split_risk")


def test_derived_results_rename_conflicting_grid_axes():
    def run_simulation(sweep):
        return sk.simulate(sweep, sk.Polynomial([1, 3]), {"a": sk.GCV(), "b": sk.BIC()}, n=20, reps=10)

    def make_curve(frequency, mse):
        return sk.Legendre(frequency, mse)

    conflicting = run_simulation(sk.grid(make_curve, frequency=[1, 3], mse=[0.5]))
    plain = run_simulation(sk.grid(sk.Legendre, degree=[1, 3], noise=[0.5]))
    chosen = sk.selection(conflicting).frequency.sel(frequency_setting=3)
    np.testing.assert_array_equal(chosen, sk.selection(plain).frequency.sel(degree=3))
    difference = sk.contrast(conflicting, "a", "b").mse.sel(mse_setting=0.5)
    np.testing.assert_array_equal(difference, sk.contrast(plain, "a", "b").mse.sel(noise=0.5))
