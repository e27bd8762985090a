import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, load_wine
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import simkit as sk
from simkit.advisor.safeguards import choose_safeguards

ROW_COUNT = 240
DAYS = pd.date_range("2023-03-01", periods=ROW_COUNT)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_features(rng, row_count=ROW_COUNT, column_count=4):
    return pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")


def check_table(frame, y, **options):
    options = {"features": None, "groups": None, "time": None, "assume_independent": False} | options
    y = np.asarray(y, float)
    return choose_safeguards(frame, y, is_classification=len(np.unique(y)) < 5, **options)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("record_id", 1000 + 37 * np.arange(ROW_COUNT)),
        ("position", np.arange(ROW_COUNT)),
        ("barcode", [f"{index * 7919:x}" for index in range(ROW_COUNT)]),
        ("invoice_no", np.arange(ROW_COUNT) ** 2),
    ],
)
def test_identifier_is_excluded_unless_named(rng, name, values):
    frame, y = draw_features(rng).assign(**{name: values}), np.arange(ROW_COUNT) >= 100
    assert check_table(frame, y).excluded == {name: "an identifier"}
    assert not check_table(frame, y, features=["x0", name]).excluded


@pytest.mark.parametrize(
    "derive",
    [
        np.exp,
        lambda y: -y.round(1),
        lambda y: np.where(y > 0.3, "high", "low"),
        lambda y: y + 0.01 * np.cos(1e4 * y),
        lambda y: np.where(y > 0, np.cos(1e4 * y), np.nan),
        lambda y: np.where(y > 0, np.cos(1e4 * y), 0),
    ],
)
def test_function_of_target_is_excluded(rng, derive):
    y = rng.normal(size=ROW_COUNT)
    assert check_table(draw_features(rng).assign(leak=derive(y)), y).excluded == {
        "leak": "a function of the target"
    }


@pytest.mark.parametrize("load_dataset", [load_iris, load_wine])
def test_strong_signal_changes_nothing(load_dataset):
    assert not check_table(*load_dataset(return_X_y=True, as_frame=True)).actions


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_columns_change_nothing(seed):
    rng = np.random.default_rng(seed)
    city, age = rng.integers(15, size=ROW_COUNT), rng.integers(20, 70, ROW_COUNT)
    frame = draw_features(rng).assign(
        city=[chr(97 + index) * 4 for index in city],
        age=age,
        uv_index=rng.integers(14, size=ROW_COUNT),
        body_mass_index=rng.normal(25, 3, ROW_COUNT),
        visit=rng.permutation(DAYS),
    )
    city_effect = 2 * rng.normal(size=15)[city]
    for y in (
        city_effect + frame.x0,
        3 * frame.x0 + 0.1 * rng.normal(size=ROW_COUNT),
        age + 9 * frame.x0 > 50,
    ):
        assert not check_table(frame, y).actions
    survey = pd.DataFrame(rng.choice(["yes", "no"], (600, 7))).add_prefix("q")
    assert not check_table(survey, (survey == "yes").sum(axis=1) + rng.normal(size=600) > 3.5).actions


@pytest.mark.parametrize(
    ("name", "format_subject"), [("patient_id", int), ("mouse", int), ("who", "S{:03d}".format)]
)
def test_repeated_subjects_are_grouped(rng, name, format_subject):
    subjects = rng.permutation(ROW_COUNT) // 6
    frame = draw_features(rng).assign(**{name: list(map(format_subject, subjects))})
    y = rng.integers(2, size=40)[subjects]
    for features in (None, ["x0"]):
        groups = check_table(frame, y, features=features).groups
        assert pd.factorize(groups)[0].tolist() == pd.factorize(subjects)[0].tolist()
    assert check_table(frame, y, assume_independent=True).groups is None


def test_coarser_identifier_does_not_replace_given_groups(rng):
    patients = np.arange(ROW_COUNT) // 3
    safeguards = check_table(
        draw_features(rng).assign(site_id=patients // 4), rng.normal(size=240), groups=patients
    )
    assert safeguards.groups is patients and "site_id" in safeguards.excluded


def test_duplicates_with_their_own_identifiers_stay_in_one_fold(rng):
    rows = rng.permutation(ROW_COUNT) // 4
    X, y = draw_features(rng, 60, 8).iloc[rows].assign(id=range(ROW_COUNT)), rng.integers(2, size=60)[rows]
    result = sk.evaluate_learners(X, y, "neighbors", metrics="accuracy", max_fits=1)
    assert result.predictions.groupby(level=0).fold.nunique().max() == 1
    estimates = result.to_dict()["estimates"]
    assert list(estimates)[:2] == ["10-fold CV", "naive 10-fold CV"]
    assert estimates["10-fold CV"] > 0.3 and estimates["naive 10-fold CV"] < 0.1
    naive = sk.evaluate_learners(X, y, "neighbors", assume_independent=True, max_fits=1)
    assert naive.question == "new rows" and naive.to_dict()["estimates"]["10-fold CV"] < 0.1


@pytest.mark.parametrize(("name", "values"), [("sold", DAYS), ("week", np.arange(ROW_COUNT))])
def test_autocorrelated_target_is_split_by_date(rng, name, values):
    frame = draw_features(rng).assign(**{name: values})
    y, order = lfilter([1], [1, -0.8], rng.normal(size=ROW_COUNT)), rng.permutation(ROW_COUNT)
    result = sk.evaluate_learners(frame.iloc[order], y[order], max_fits=1)
    assert result.question == "new periods" and result.predictions.sort_index().fold.is_monotonic_increasing
    assert "naive 10-fold CV" in result.to_dict()["estimates"]


def test_subject_effects_are_not_autocorrelation(rng):
    subjects = np.arange(ROW_COUNT) // 6
    frame, y = draw_features(rng).assign(subject=subjects, visit=DAYS), rng.normal(size=40)[subjects]
    safeguards = check_table(frame, y + 0.3 * rng.normal(size=ROW_COUNT))
    assert safeguards.subject_column == "subject" and safeguards.time is None


def test_previous_value_of_a_growing_series_is_kept(rng):
    totals = rng.random(ROW_COUNT + 1).cumsum()
    assert not check_table(pd.DataFrame({"lag": totals[:-1]}), totals[1:], time=np.arange(ROW_COUNT)).excluded


def test_own_model_still_finds_excluded_column(rng):
    X = draw_features(rng).assign(leak=rng.normal(size=ROW_COUNT))
    model = make_pipeline(make_column_transformer(("passthrough", ["x0", "leak"])), LinearRegression())
    result = sk.evaluate_learners(X, 2 * X.leak, model, metrics="r2", max_fits=1)
    assert result.scores.value.item() < 0.1 and result.alternatives[0].score.value == pytest.approx(1)


def test_table_without_safe_features_is_refused(rng):
    y = rng.normal(size=50)
    with pytest.raises(sk.SettingError, match=r"No feature is left\. Excluded 'copy'"):
        sk.evaluate_learners(pd.DataFrame({"copy": y}), y)
