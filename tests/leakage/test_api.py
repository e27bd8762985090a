import json
import pickle

import numpy as np
import pandas as pd
import pytest
from support.audit_cases import (
    get_finding_kinds,
    make_noise_dataset,
    predict_nearest_neighbor,
    score_folds,
    score_with_leak,
    score_without_leak,
)

import simkit as sk


def test_audit_detects_large_leak_within_twenty_counted_calls():
    calls = []
    result = sk.audit(
        lambda X, y: calls.append(1) or score_with_leak(X, y), *make_noise_dataset(p=200), metric="accuracy"
    )
    assert result.leaks and result.verdict == "leak"
    assert len(calls) == result.calls <= 20
    assert 0 < result.null_gain.lower < result.null_gain < result.null_gain.upper
    assert (result.findings[0].kind, result.findings[0].severity) == ("labels", "leak")


def test_audit_does_not_flag_strong_signal():
    X, y = make_noise_dataset(100, 3)
    result = sk.audit(score_without_leak, X + 3 * y[:, None], y, metric="accuracy")
    assert result.score > 0.95 and result.verdict == "none found"
    assert result.calls <= 100 and 0.05 <= result.detectable_gain < 0.1


def test_null_gain_of_training_r2_equals_p_over_n():
    def compute_training_r2(X, y):
        return 1 - np.linalg.lstsq(np.c_[X, np.ones(len(y))], y)[1][0] / (len(y) * y.var())

    X, _ = make_noise_dataset(101, 21)
    gain = sk.audit(compute_training_r2, X[:, 1:], X[:, 0], metric="r2").null_gain
    assert gain.lower < 20 / 100 < gain.upper


@pytest.mark.parametrize(
    ("procedure", "verdict"), [(score_with_leak, "leak"), (score_without_leak, "none found")]
)
def test_audit_gives_same_result_for_loss_and_score(procedure, verdict):
    score = sk.audit(procedure, *make_noise_dataset(), metric="accuracy")
    loss = sk.audit(lambda X, y: 1 - np.mean(procedure(X, y)), *make_noise_dataset(), metric="zero_one")
    assert loss.verdict == score.verdict == verdict
    assert (loss.null_gain, loss.score) == pytest.approx((score.null_gain, 1 - score.score))


def test_audit_flags_duplicates_only_when_split_across_folds():
    X, y = (np.repeat(array, 2, axis=0) for array in make_noise_dataset())
    assert get_finding_kinds(sk.audit(score_without_leak, X, y, metric="accuracy"))[:2] == [
        "split duplicates",
        "duplicates",
    ]
    grouped_result = sk.audit(
        lambda X, y: score_folds(X, y, np.arange(120) // 2 % 5), X, y, metric="accuracy"
    )
    assert not grouped_result.leaks and "duplicates" in get_finding_kinds(grouped_result)


def make_grouped_dataset():
    X, y = (np.repeat(array, 4, axis=0) for array in make_noise_dataset(30, 10))
    return X + make_noise_dataset(120, 10, seed=1)[0] * 0.7, y, np.arange(120) // 4


def test_audit_flags_groups_only_when_split_across_folds():
    X, y, groups = make_grouped_dataset()
    assert (
        get_finding_kinds(sk.audit(score_without_leak, X, y, metric="accuracy", groups=groups))[0]
        == "split groups"
    )
    for procedure in (
        lambda X, y, groups: score_folds(X, y, groups % 5),
        lambda X, y, g: score_folds(X, y, g % 5),
    ):
        assert not sk.audit(procedure, X, y, metric="accuracy", groups=groups).leaks


def score_one_step_forecasts(X, y, time):
    return np.mean(
        [predict_nearest_neighbor(X, y, time < t, time == t) == y[time == t] for t in np.unique(time)[2:]]
    )


def test_audit_flags_shuffled_series_but_not_forecast():
    random_walks = make_noise_dataset(160, 5)[0].cumsum(0)
    order = np.random.default_rng(0).permutation(160)
    X, y = random_walks[order, 1:], random_walks[order, 0] > np.median(random_walks[:, 0])
    shuffled = sk.audit(score_without_leak, X, y, metric="accuracy", time=order)
    assert get_finding_kinds(shuffled)[0] == "future" and shuffled.calls <= 20
    forecast = sk.audit(score_one_step_forecasts, X, y, metric="accuracy", time=order)
    assert not forecast.leaks and "persistence" in get_finding_kinds(forecast)


def test_audit_is_inconclusive_for_forecast_of_known_groups():
    X, y, groups = make_grouped_dataset()
    result = sk.audit(
        score_one_step_forecasts, X, y, metric="accuracy", groups=groups, time=np.arange(120) % 4
    )
    assert result.verdict == "inconclusive" and get_finding_kinds(result)[0] == "split groups"


def test_audit_does_not_flag_exploit_of_fixed_class_counts():
    def score_minority_class_rule(X, y):
        return np.mean(y == ((y.sum() - y) / (len(y) - 1) < 0.5))

    result = sk.audit(score_minority_class_rule, *make_noise_dataset(), metric="accuracy")
    assert result.score == 1 and not result.leaks


def test_audit_random_stream_is_independent_of_default_rng():
    X = np.random.default_rng(0).random((60, 1))
    y = np.arange(60) % 2
    assert not sk.audit(lambda X, y: np.mean((X[:, 0] > 0.5) == y), X, y, metric="balanced_accuracy").leaks


def test_audit_is_inconclusive_for_very_noisy_score():
    result = sk.audit(lambda X, y: float(y[0] == y[1]), *make_noise_dataset(), metric="roc_auc", max_calls=20)
    assert result.verdict == "inconclusive" and result.calls <= 20 and result.detectable_gain > 0.2


@pytest.mark.parametrize("procedure", [score_with_leak, score_without_leak, None])
def test_audit_result_renders_escapes_and_serializes(procedure, tmp_path):
    X, y = make_noise_dataset()
    X = pd.DataFrame(X).assign(**{"<script>": y})
    result = sk.audit(procedure, X, y, metric="accuracy")
    html = sk.report(result, tmp_path / "audit.html").read_text()
    for rendering in (" ".join(str(result).split()), html, result._repr_html_()):
        assert "Pass raw X" in rendering and result.verdict in rendering
    assert "<script>" not in html and "&lt;script&gt;" in html
    assert json.loads(json.dumps(result.to_dict()))["leaks"] is result.leaks
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


X, y = make_noise_dataset(20, 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"metric": None}, "must name what the procedure returns"),
        ({"metric": "recall"}, "always predicting the positive class"),
        ({"metric": "neg_log_loss"}, "Check its sign"),
        ({"y": y[1:]}, "each of the 20 rows"),
        ({"y": np.where(y, np.nan, 1)}, "y .*missing"),
        ({"y": 0 * y}, "nothing to predict"),
        ({"y": X[:, 0]}, "too many for class labels"),
        ({"y": np.array(["a", "b"])[y], "metric": "r2"}, "is for regression"),
        ({"X": X[:5], "y": y[:5]}, "at least 10 rows"),
        ({"X": "data.csv"}, "X must be"),
        ({"groups": 0 * y}, "single value"),
        ({"time": ["1/2/2024"] * 20}, "time .*'1/2/2024'"),
        ({"procedure": lambda X, y, groups: 0.5}, "'groups'"),
        ({"procedure": 0.9}, "must be a function"),
        ({"procedure": lambda X, y: None}, "must return a score"),
        ({"procedure": lambda X, y: np.nan}, "not a finite score"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"max_calls": 5}, "max_calls"),
    ],
)
def test_audit_rejects_invalid_arguments(changes, message):
    with pytest.raises(sk.SettingError, match=message):
        sk.audit(**{"procedure": score_without_leak, "X": X, "y": y, "metric": "accuracy"} | changes)
