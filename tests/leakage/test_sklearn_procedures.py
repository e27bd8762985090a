"""Test the audit on procedures that use scikit-learn."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit, cross_val_score, cross_validate
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier
from support.audit_cases import get_finding_kinds, make_noise_dataset

import simkit as sk
from simkit.exceptions import SettingError


def run_serial_audit(*arguments, **settings):
    return sk.audit(*arguments, **settings, n_jobs=1)


def test_audit_detects_oversampling_that_scores_below_majority_class():
    def score_after_oversampling(X, y):
        minority_rows = np.flatnonzero(y)
        rows = np.r_[np.arange(len(y)), np.resize(minority_rows, max(0, len(y) - 2 * len(minority_rows)))]
        return cross_val_score(KNeighborsClassifier(), X[rows], y[rows], cv=StratifiedKFold(shuffle=True))

    result = run_serial_audit(
        score_after_oversampling,
        make_noise_dataset(300, 10)[0],
        np.random.default_rng(0).permutation(300) < 15,
        metric="accuracy",
    )
    assert 0.85 < result.score < 0.95 and get_finding_kinds(result)[0] == "resampling"


def test_audit_detects_scoring_on_training_rows():
    result = run_serial_audit(
        lambda X, y: DecisionTreeClassifier().fit(X, y).score(X, y), *make_noise_dataset(), metric="accuracy"
    )
    assert result.leaks and result.calls <= 20


@pytest.mark.parametrize(("cv", "leaks"), [(KFold(shuffle=True), True), (TimeSeriesSplit(), False)])
def test_audit_flags_shuffled_kfold_but_not_time_series_split(cv, leaks):
    random_walks = make_noise_dataset(200, 4)[0].cumsum(0)
    result = run_serial_audit(
        lambda X, y: cross_val_score(KNeighborsRegressor(), X, y, cv=cv),
        random_walks[:, 1:],
        random_walks[:, 0],
        metric="r2",
        time=np.arange(200),
    )
    assert result.leaks is leaks


def test_audit_does_not_flag_folds_without_minority_class():
    def score_constant_model(X, y):
        return cross_val_score(DummyClassifier(), X, y, cv=KFold(10), scoring="balanced_accuracy")

    with pytest.warns(UserWarning, match="single label"):
        result = run_serial_audit(
            score_constant_model,
            make_noise_dataset(100)[0],
            np.arange(100) % 20 == 0,
            metric="balanced_accuracy",
            max_calls=30,
        )
    assert result.score == 0.75 and not result.leaks


def test_audit_accepts_heavy_tailed_target_and_cross_validate_output():
    X, _ = make_noise_dataset(100, 4)
    metric = "neg_root_mean_squared_error"
    result = run_serial_audit(
        lambda X, y: cross_validate(Ridge(), X, y, scoring=metric),
        X[:, 1:],
        np.exp(3 * X[:, 0]),
        metric=metric,
    )
    assert result.verdict == "none found"


def test_audit_is_inconclusive_when_auc_is_inverted():
    def compute_training_auc(X, y):
        return roc_auc_score(y, Ridge().fit(X, y).predict(X))

    result = run_serial_audit(compute_training_auc, *make_noise_dataset(), metric="auc")
    assert result.verdict == "inconclusive" and "'roc_auc'" in result.findings[0].remedy
    assert get_finding_kinds(
        run_serial_audit(lambda X, y: 1 - compute_training_auc(X, y), *make_noise_dataset(), metric="auc")
    ) == ["labels"]


@pytest.mark.parametrize(("model", "metric"), [(Ridge(), "r2"), (RidgeClassifier(), "precision")])
@pytest.mark.parametrize("cv", [KFold(shuffle=True), KFold(), TimeSeriesSplit(3)])
@pytest.mark.filterwarnings("ignore:Precision is ill-defined")
@pytest.mark.slow
def test_audit_requires_forward_splits_when_model_cannot_show_look_ahead(model, metric, cv):
    random_walks = make_noise_dataset(200, 4)[0].cumsum(0)
    y = random_walks[:, 0] if metric == "r2" else np.arange(200) // 10 % 2
    result = run_serial_audit(
        lambda X, y: cross_val_score(model, X, y, cv=cv, scoring=metric),
        random_walks[:, 1:],
        y,
        metric=metric,
        time=np.arange(200),
        max_calls=30,
    )
    is_forward = isinstance(cv, TimeSeriesSplit)
    assert ("split order" not in get_finding_kinds(result)) == is_forward and result.calls <= 30
    assert is_forward or result.verdict == "inconclusive"


def test_audit_rejects_pair_of_mean_and_standard_deviation():
    with pytest.raises(SettingError, match=r"pair \(0.9, 0.05\).*the mean alone"):
        run_serial_audit(lambda X, y: (np.float64(0.9), 0.05), *make_noise_dataset(), metric="accuracy")


def test_audit_suggests_roc_auc_for_uppercase_auc():
    with pytest.raises(SettingError, match="'roc_auc' for the AUC"):
        run_serial_audit(lambda X, y: 0.5, *make_noise_dataset(), metric="AUC")
