import numpy as np
import pytest
import xarray as xr

import simkit as sk


def make_array_along_n(*values):
    return xr.DataArray(list(values), {"n": [10 * (i + 1) for i in range(len(values))]})


@pytest.mark.parametrize(
    ("value", "limits", "outcome"),
    [
        (0.31, {"above": 0}, "holds"),
        (0.29, {"above": 0}, "undecided"),
        (-0.29, {"above": 0}, "undecided"),
        (-0.31, {"above": 0}, "fails"),
        (-0.31, {"below": 0}, "holds"),
        (0.5, {"above": 0, "below": 1}, "holds"),
        (1.4, {"above": 0, "below": 1}, "fails"),
        (1.0, {"near": 1, "within": 0.5}, "holds"),
        (1.0, {"near": 1, "within": 0.2}, "undecided"),  # no sign of a difference is not equivalence
        (0.4, {"near": 1, "within": 0.2}, "fails"),
        (np.nan, {"above": 0}, "undecided"),
        (np.inf, {"above": 0}, "undecided"),
    ],
)
def test_claim_is_decided_at_three_standard_errors(value, limits, outcome):
    assert sk.Claim("", sk.Measure(value, 0.1), **limits).outcome == outcome


def test_claim_on_exact_value_is_undecided_only_at_limit():
    assert [sk.Claim("", x, above=0).outcome for x in (1e-12, 0, -1e-12)] == ["holds", "undecided", "fails"]


@pytest.mark.parametrize(
    ("values", "outcome", "n"),
    [((5, 4, 6), "holds", 20), ((5, 4, 1), "undecided", 30), ((-4, np.nan, 1), "fails", 10)],
)
def test_verdict_locates_deciding_cell(values, outcome, n):
    verdict = sk.Claim("", sk.Measure(make_array_along_n(*values), 1), "bias", above=0).verdict
    assert (verdict.outcome, verdict.where) == (outcome, f"n = {n}; worst of 3")


def test_verdict_text_has_range_of_all_cells():
    # The largest value has the smallest margin, so it must not represent the others.
    measured = sk.Measure(make_array_along_n(0.1, -0.2, 9), make_array_along_n(0.01, 0.01, 2))
    assert sk.Claim("", measured, "bias", above=0).verdict.measured == (
        "bias from -0.200 ± 0.010 (n = 20) to 9.0 ± 2.0 (n = 30); "
        "test: above 0 (met in 2, not met in 1 of 3 cases)"
    )


@pytest.mark.parametrize(
    ("value", "outcome", "label", "statement"),
    [
        (-1, "fails", "refuted", "Misconception: “It rises.” It falls."),
        (0, "undecided", "undecided", "Misconception: “It rises.”"),
        (1, "holds", "holds here", "Usually a misconception, but true with these settings: “It rises.”"),
    ],
)
def test_misconception_is_labeled_but_keeps_json_values(value, outcome, label, statement):
    verdict = sk.Claim("It rises.", value, above=0, expect="fails", correction="It falls.").verdict
    assert (verdict.label, verdict.statement) == (label, statement)
    assert {
        "claim": "It rises.",
        "outcome": outcome,
        "expected": "fails",
    }.items() <= verdict.to_dict().items()


def test_claim_on_empty_measure_is_undecided():
    verdict = sk.Claim("", sk.Measure(make_array_along_n(1.0)).diff("n"), above=0).verdict
    assert verdict.outcome == "undecided" and "nothing to compare" in verdict.reason


@pytest.mark.parametrize(
    "limits", [{}, {"near": 0}, {"above": 0, "within": 1}, {"above": 0, "near": 0, "within": 1}]
)
def test_claim_requires_exactly_one_kind_of_limit(limits):
    with pytest.raises(sk.SettingError, match="needs above or below"):
        sk.Claim("", 1.0, **limits)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.r_[np.ones(999), 1e9], "dominate"),
        (np.r_[np.linspace(1, 2, 99), np.nan], "failed"),
        (np.linspace(1, 2, 29), "too few"),
    ],
)
def test_claim_with_unreliable_mcse_is_undecided(values, reason):
    measured = 2 * sk.measure(xr.DataArray(values, dims="rep")) + 1e12
    verdict = sk.Claim("", measured, above=0).verdict
    assert verdict.outcome == "undecided" and reason in verdict.reason and reason in str(measured)


def test_claim_on_heavy_tailed_cell_is_undecided():
    cube = sk.simulate(sk.Legendre(10, 1), sk.Polynomial([1, 10]), sk.TrainingError(), n=20, reps=2000)
    for name in "bias", "expected_risk":
        outcomes = [sk.Claim("", abs(sk.measure(cube, name, model=m)), above=0).outcome for m in (1, 10)]
        assert outcomes == ["holds", "undecided"]


@pytest.mark.parametrize(("reps", "outcome"), [(40, "undecided"), (100, "holds")])
def test_measure_of_constant_event_has_positive_mcse(reps, outcome):
    proportion = sk.measure(xr.DataArray(np.ones(reps, bool), dims="rep"))
    assert sk.Claim("", proportion, above=0.95).outcome == outcome


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a - b,
        lambda a, b: 1 - a / b,
        lambda a, b: np.float64(3) * a * b,
        lambda a, b: 1 / abs(-a) + b,
    ],
)
def test_measure_arithmetic_matches_sampled_standard_deviation(formula):
    rng = np.random.default_rng(0)
    draws = formula(rng.normal(2, 0.02, 100_000), rng.normal(-5, 0.1, 100_000))
    measured = formula(sk.Measure(2, 0.02), sk.Measure(-5, 0.1))
    assert float(measured) == pytest.approx(draws.mean(), rel=2e-3)
    assert float(measured.mcse) == pytest.approx(draws.std(), rel=0.01)


def test_measure_treats_plain_array_as_exact():
    assert (
        str(sk.Measure(make_array_along_n(3.0, 3.0), 0.5) - make_array_along_n(1.0, 2.0))
        == "2.0 ± 0.5, 1.0 ± 0.5"
    )


def test_measure_diff_uses_later_labels():
    steps = sk.Measure(make_array_along_n(1, 4, 9), make_array_along_n(3, 4, 3)).diff("n")
    assert steps.value.to_series().to_dict() == {20: 3, 30: 5} and steps.mcse.values.tolist() == [5, 5]


def test_measure_supports_format_specs():
    proportion = sk.Measure(0.9012, 0.0043)
    assert f"{proportion}; {proportion:%}; {proportion:.1f}" == "0.901 ± 0.004; 90.1% ± 0.4%; 0.9"


def test_measure_rejects_variable_without_mcse():
    with pytest.raises(sk.SettingError, match="x_mcse"):
        sk.measure(xr.Dataset({"x": 1.0}), "x")
    with pytest.raises(sk.SettingError, match="Did you mean 'bias'"):
        sk.measure(xr.Dataset({"bias": 1.0}), "bais")
