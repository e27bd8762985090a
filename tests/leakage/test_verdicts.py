"""Test that "none found" requires completed tests and a score that no finding voids."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support.audit_cases import (
    get_finding_kinds,
    make_noise_dataset,
    predict_nearest_neighbor,
    score_with_leak,
    score_without_leak,
)

import simkit as sk

X, labels = make_noise_dataset(200, 4)
X, noise, quantities = X[:, :2], X[:, 2], X[:, 3]
row_index = np.arange(200)


def get_voiding_columns(column, y, name="column", **options):
    findings = sk.audit(None, pd.DataFrame(X).assign(**{name: column}), y, **options).findings
    return [name for finding in findings if finding.voids_score for name in finding.columns]


@pytest.mark.parametrize(
    ("column", "y"),
    [
        (labels, labels),
        (np.array(["no", "yes"])[labels], labels),
        (np.where(noise > 0, np.nan, labels), labels),
        (np.where(labels, np.nan, noise), labels),
        (labels + 0.01 * noise, labels),
        (row_index % 4 == 1, np.array(list("abcd"))[row_index % 4]),
        (-np.exp(quantities), quantities),
        (np.where(noise > 0, np.nan, quantities), quantities),
        (quantities > 1, quantities),
        (quantities + 0.01 * noise, quantities),
    ],
)
def test_column_derived_from_target_voids_score(column, y):
    assert get_voiding_columns(column, y) == ["column"]


@pytest.mark.parametrize(
    ("column", "y"),
    [
        (quantities + 0.2 * noise, quantities),
        (np.where(row_index < 4, 1 - labels, labels), labels),
        (quantities == quantities.max(), quantities),
        (np.ones(200), labels),
        (np.full(200, np.nan), labels),
        (
            [f"{'ab'[label]} is the first word of text {index}" for index, label in enumerate(labels)],
            labels,
        ),
    ],
)
def test_strong_signal_and_chance_pattern_do_not_void_score(column, y):
    assert get_voiding_columns(column, y) == []


def test_identifier_voids_score_unless_groups_or_time_explain_it():
    subjects, y = row_index // 4, labels[:50].repeat(4)
    assert get_voiding_columns(subjects, y, "id") == ["id"]
    assert get_voiding_columns(subjects, y, "id", groups=subjects) == []
    assert get_voiding_columns(subjects, np.sort(y), "id", groups=subjects) == ["id"]
    assert get_voiding_columns(row_index, row_index + 50 * noise, "id", time=row_index) == []


def test_copy_of_target_is_found_in_large_sparse_matrix():
    matrix = sparse.hstack([sparse.eye(200, 150_000), sparse.csr_matrix(labels[:, None])])
    (finding,) = sk.audit(None, matrix, labels).findings
    assert finding.voids_score and finding.columns == ("150000",)


def test_copy_of_target_makes_audit_inconclusive_unless_allowed():
    arguments = score_without_leak, np.c_[X, labels], labels
    result = sk.audit(*arguments, metric="accuracy")
    with pytest.raises(AssertionError, match=r"(?s)'inconclusive'.*Column '2'"):
        result.assert_no_leak()
    sk.audit(*arguments, metric="accuracy", allow_columns=[2]).assert_no_leak()
    with pytest.raises(sk.SettingError, match="allow_columns"):
        sk.audit(*arguments, metric="accuracy", allow_columns=[3])


def test_assert_no_leak_shows_leak():
    with pytest.raises(AssertionError, match=r"(?s)'leak'.*Remedy"):
        sk.audit(score_with_leak, *make_noise_dataset(), metric="accuracy").assert_no_leak()


def test_audit_is_inconclusive_when_one_null_model_always_fails():
    def fail_on_constant_groups(X, y):
        assert np.ptp(y.reshape(50, 4), axis=1).any()
        return score_without_leak(X, y)

    result = sk.audit(fail_on_constant_groups, X, labels, metric="accuracy", groups=row_index // 4)
    assert result.verdict == "inconclusive" and get_finding_kinds(result) == ["failures"]


def compute_f1(X, y, positive_label):
    is_test = np.random.default_rng(0).permutation(len(y)) % 2 == 0
    is_predicted = predict_nearest_neighbor(X, y, ~is_test, is_test) == positive_label
    is_positive = y[is_test] == positive_label
    return 2 * (is_predicted & is_positive).sum() / (is_predicted.sum() + is_positive.sum())


@pytest.mark.parametrize("classes", [(0, 1), (1, 0), ("ham", "spam")])
@pytest.mark.parametrize("positive_index", [0, 1])
def test_f1_of_any_class_is_flagged_only_after_oversampling(classes, positive_index):
    def compute_oversampled_f1(X, y):
        rare_rows, frequent_rows = sorted((np.flatnonzero(y == label) for label in classes), key=len)
        rows = np.r_[frequent_rows, np.resize(rare_rows, len(frequent_rows))]
        return compute_f1(X[rows], y[rows], classes[positive_index])

    y = np.array(classes)[1 * (noise > 0.8)]
    assert not sk.audit(lambda X, y: compute_f1(X, y, classes[positive_index]), X, y, metric="f1").leaks
    assert sk.audit(compute_oversampled_f1, X, y, metric="f1").leaks
