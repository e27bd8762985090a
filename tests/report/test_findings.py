import re

import numpy as np
import pytest
from support.report_cases import (
    draw_noise,
    make_biased_cube,
    make_cube,
    make_heavy_tailed_cube,
    make_sample_size_cube,
    simulate_path_cube,
)

import simkit as sk
from simkit.report.builders import findings


def join_findings(cube, summarize=findings.summarize_simulation):
    return " ".join(summarize(cube))


def test_summarize_simulation_names_ranking_and_biases():
    text = join_findings(make_biased_cube())
    for expected_text in (
        "fair has the lowest RMSE",
        "low understates the true risk by 0.5",
        "high overstates",
        "Any bias of fair is under",
    ):
        assert expected_text in text
    swapped = join_findings(make_biased_cube().assign_coords(estimator=["high", "fair", "low"]))
    assert "high understates" in swapped and "low overstates" in swapped
    assert "low understates the true risk in 4 of 4 settings" in join_findings(make_sample_size_cube())


def test_summarize_simulation_reports_statistical_tie():
    assert "do not separate it from" in join_findings(
        make_cube({"a": draw_noise(1), "b": draw_noise(1)[::-1] * 1.01})
    )
    assert "do not separate" not in join_findings(make_biased_cube())


def test_summarize_simulation_controls_familywise_error_rate():
    cubes = (make_cube({"a": draw_noise(seed, 100, 30)}, models=list(range(100))) for seed in range(40))
    # At an error rate of 1%, more than 3 of 40 has a probability below 0.001.
    assert sum(bool(re.search("states the true risk|% too", join_findings(cube))) for cube in cubes) <= 3


def make_standardized_noise(setting_count, reps):
    """Draw errors with a sample mean of exactly 0 and a sample standard deviation of 1 in each setting."""
    noise = np.random.default_rng(0).standard_normal((setting_count, reps))
    return (noise - noise.mean(1, keepdims=True)) / noise.std(1, ddof=1, keepdims=True)


def test_summarize_simulation_pools_bias_that_no_single_setting_shows():
    # The bias is 2 standard errors in each of 16 independent settings, and 8 when they are pooled.
    errors = 0.2 + make_standardized_noise(16, 100)
    text = join_findings(make_cube({"a": errors}, risk=1.0, models=list(range(16))))
    assert (
        f"Averaged over the settings, a is 20.0% ± {100 * errors.mean(0).std(ddof=1) / 10:.1f}% too high"
        in text
    )


@pytest.mark.parametrize("has_replicates", [True, False])
def test_summarize_simulation_does_not_pool_identical_settings_as_independent(has_replicates):
    errors = 0.2 + np.repeat(make_standardized_noise(1, 100), 16, axis=0)
    cube = make_cube({"a": errors}, risk=1.0, models=list(range(16)))
    text = join_findings(cube if has_replicates else cube.drop_dims("rep"))
    assert "too few replicates to measure the bias of a" in text and "too high" not in text


def test_summarize_simulation_bounds_bias_that_is_not_significant():
    # The standard error is 0.01, and the 99.5% quantile of Student's t with 99 degrees of freedom is 2.63.
    text = join_findings(make_cube({"a": 0.01 + 0.1 * make_standardized_noise(1, 100)}, risk=1.0))
    assert "Any bias of a is under 4% of the true risk." in text


def test_summarize_simulation_does_not_rank_unreliable_means():
    assert "lowest RMSE" not in join_findings(
        make_heavy_tailed_cube()
    ) and "wild overstates" not in join_findings(make_heavy_tailed_cube())
    assert "The median error is" in join_findings(make_heavy_tailed_cube())
    assert (
        join_findings(make_cube({"a": np.ones(1)}))
        == "With 1 replicate, nothing can be told apart from chance."
    )


def test_summarize_simulation_ignores_floating_point_bias():
    assert "Any bias of a is under 1%" in join_findings(make_cube({"a": np.full(50, 1e-15)}, risk=1.0))


def test_summarize_contrast_names_lower_rmse():
    assert "fair has a lower RMSE than low" in join_findings(
        sk.contrast(make_biased_cube(), "fair", "low"), findings.summarize_contrast
    )
    assert "low has a higher RMSE than fair" in join_findings(
        sk.contrast(make_biased_cube(), "low", "fair"), findings.summarize_contrast
    )
    assert "fair has a lower RMSE than low in 4 of 4" in join_findings(
        sk.contrast(make_sample_size_cube(), "low", "fair"), findings.summarize_contrast
    )


def test_summarize_simulation_names_lowest_risk_model():
    best = simulate_path_cube().true_risk.mean("rep").idxmin().item()
    assert f"least at degree = {best:g} " in join_findings(simulate_path_cube())


def test_summarize_simulation_states_coverage_and_level():
    cube = make_cube({"a": np.tile([0, 0, 0, 2.0], 100)}, half_width=1)
    cube.attrs["settings"] = '{"estimators": {"a": "CorrectedT(level=0.9)"}}'
    assert "75.0% ± 2.2% for a (nominal 90%)" in join_findings(cube)


@pytest.mark.parametrize(
    ("degrees", "expected_text"), [((2, 1), "Learner a"), ((1, 2), "Learner b"), ((1, 1), "do not show")]
)
def test_summarize_comparison_names_better_learner(degrees, expected_text):
    x = np.linspace(-1, 1, 100)
    assert expected_text in join_findings(
        sk.compare(x, x**2, *map(sk.Polynomial, degrees)), findings.summarize_comparison
    )
