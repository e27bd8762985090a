"""Test the built-in studies' reports and text, and compare their values with independent results."""

import inspect
import re

import numpy as np
import pytest
from support.small_runs import STUDY_NAMES, run_small_study

import simkit as sk
from simkit.study.discovery import load_study, read_study_questions


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDY_NAMES)
def test_study_has_question_and_complete_report(name):
    result = run_small_study(name)
    assert read_study_questions()[name] == result.study.question and result.study.question.endswith("?")
    assert result.study.setup() and result.study.finding(result.data) and result.tables and result.figures
    assert len({verdict.claim for verdict in result.claims}) == len(result.claims)
    for figure in result.figures:
        assert figure.caption and figure.alt
        assert any(
            ax.get_xlabel() or ax.get_ylabel() for ax in figure.drawing.axes
        )  # one may have only ticks
    assert result.study.question in result.page().title


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_study_has_takeaway_explanation_and_terms(name):
    result = run_small_study(name)
    assert any(verdict.takeaway for verdict in result.claims)
    assert all(verdict.correction for verdict in result.claims if verdict.is_misconception)
    assert result.study.explanation and result.study.glossary_terms
    labels = {label for dataset in result.data.values() for label in dataset.indexes.get("estimator", [])}
    assert {*result.study.wrong_way, *result.study.right_way} <= labels


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_study_summary_fits_one_screen(name):
    # Undecided claims add their reasons at this size. At the default size the limit is 40 lines.
    result = run_small_study(name)
    undecided_count = sum(verdict.outcome == "undecided" for verdict in result.claims)
    assert len(str(result).splitlines()) <= 40 + undecided_count


def test_estimators_study_shows_wrong_cv_only_with_screening():
    result = run_small_study("estimators")
    assert ["wrong CV" in str(table.rows) for table in result.tables] == [True, False]
    for figure in result.figures[1:]:
        assert ["wrong CV" in ax.get_legend_handles_labels()[1] for ax in figure.drawing.axes] == [
            True,
            False,
        ]


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_study_uses_every_setting(name):
    study = load_study(name)
    source = inspect.getsource(study)
    assert [
        key for key in study.declared() if f"self.{key}" not in source and key not in ("reps", "seed")
    ] == []


def test_teaching_guide_lists_every_study(request):
    guide = (request.config.rootpath / "docs" / "teaching.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^\| `([a-z-]+)` \| [A-Z].*\? \|$", guide, re.MULTILINE)) == STUDY_NAMES


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["training-error", "optimism", "overfitting", "leave-one-out", "selection-bias"]
)
def test_fast_study_has_expected_outcomes_at_default_size(name):
    assert [
        verdict.claim for verdict in sk.run_study(name, n_jobs=1, seed=1).claims if not verdict.as_expected
    ] == []


def is_within_four_standard_errors(measure, expected, tolerance=0.0):
    return np.all(abs(measure.value.values - expected) < 4 * measure.mcse.values + tolerance)


def test_bias_variance_matches_numerical_integration():
    sine = sk.run_study("bias-variance", reps=2000, n_jobs=1).data["sine"]
    assert is_within_four_standard_errors(sk.measure(sine, "bias_squared"), [0.5, 0.2067], tolerance=5e-5)
    assert is_within_four_standard_errors(sk.measure(sine, "variance"), [0.25, 1.6763], tolerance=5e-5)


def test_bias_variance_text_and_verdict_follow_settings():
    result = sk.run_study("bias-variance", points=20, reps=200, n_jobs=1)
    (verdict,) = [verdict for verdict in result.claims if "lower risk" in verdict.claim]
    assert (verdict.outcome, verdict.expected, verdict.published) == ("holds", "fails", "")
    assert "20 noiseless points" in str(result.page()) and "1.69" not in str(result.page())
    assert "has the lower risk” is true" in result.takeaway and "not guarantee" not in result.takeaway


def test_wrong_cv_has_no_leak_when_all_predictors_are_kept():
    result = sk.run_study("wrong-cv", p=20, keep=20, reps=100, n_jobs=1)
    wrong, right = result.cube.estimate.values
    assert np.array_equal(wrong, right)
    assert result.claims[0].outcome == "fails" and "look predictable” is false" in result.takeaway


def test_wrong_cv_correlations_match_order_statistics():
    """A kept column's correlation in one fold has the mean that it has in all rows."""
    from scipy import stats

    n, p, keep = 50, 1000, 20
    result = sk.run_study("wrong-cv", p=p, keep=keep, signed=True, k=2, reps=100, n_jobs=1)
    null = stats.beta(n / 2 - 1, n / 2 - 1, loc=-1, scale=2)
    expected = null.expect(lb=null.isf(keep / p), conditional=True)
    measured = sk.measure(result.data["correlations"].correlation.mean("kept"))
    assert is_within_four_standard_errors(
        measured, [expected, 0], tolerance=0.01
    )  # centering within the fold adds a small bias


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("estimators", {"n": 12, "signals": 0}),
        ("overfitting", {"n": 5, "noise": 0, "degree": 3}),
        ("selection-bias", {"models": 1}),
        ("model-selection", {"n": 10}),
        ("validation-size", {"p": 95}),
        ("not-iid", {"dependence": 0}),
    ],
)
def test_study_with_degenerate_settings_has_undecided_claims(name, settings):
    result = sk.run_study(name, reps=40, n_jobs=1, **settings)
    assert "undecided" in [verdict.outcome for verdict in result.claims]
    assert "undecided" in result.page().html()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("estimators", {"p": 2}, "signals=3 must be at most p=2"),
        ("optimism", {"n": 10}, "at least 14 rows"),
        ("overfitting", {"simple": 10}, "below complex=10"),
        ("leave-one-out", {"r": 1}, "two points at one x"),
        ("wrong-cv", {"p": 50}, "Lower keep"),
    ],
)
def test_study_rejects_inconsistent_settings(name, settings, message):
    with pytest.raises(sk.SettingError, match=message):
        sk.run_study(name, **settings)
