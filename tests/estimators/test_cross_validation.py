from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from support.interval_cases import list_splits

import simkit as sk
from simkit.core.input_validation import as_batch
from simkit.estimators.adapters import as_estimator

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(37, 3)), RNG.normal(size=37)
LABELS, GROUPS = RNG.integers(3, size=37), RNG.integers(9, size=37)


def draw_splits(estimator, y=Y, seed=0, **structure):
    """List the (test, train) rows of each split."""
    batch = as_batch(
        np.zeros(len(y)), y, "classification" if y.dtype.kind == "i" else None, seed=seed, **structure
    )
    return list_splits(as_estimator(estimator), batch)


def compute_estimate(*arguments, **options):
    return sk.estimate(*arguments, **options).estimate.item()


@pytest.mark.parametrize(
    ("estimator", "splitter", "groups"),
    [
        (sk.KFold(5, shuffle=False), ms.KFold(5), None),
        (sk.KFold(4, shuffle=False, stratify=True), ms.StratifiedKFold(4), None),
        (sk.KFold(3, shuffle=False), ms.GroupKFold(3), GROUPS),
        (sk.LeaveOneOut(), ms.LeaveOneOut(), None),
        (sk.LeaveOneOut(), ms.LeaveOneGroupOut(), GROUPS),
        (sk.ForwardChaining(4, gap=2), ms.TimeSeriesSplit(4, gap=2), None),
        (sk.ForwardChaining(4, 1, 3, 9), ms.TimeSeriesSplit(4, gap=1, test_size=3, max_train_size=9), None),
    ],
    ids=repr,
)
def test_unshuffled_splits_match_sklearn(estimator, splitter, groups):
    expected = [(test.tolist(), train.tolist()) for train, test in splitter.split(X, LABELS, groups)]
    actual = [
        (test.tolist(), train.tolist()) for test, train in draw_splits(estimator, LABELS, groups=groups)
    ]
    assert sorted(actual) == sorted(expected)


def test_kfold_averages_over_rows_for_unequal_folds():
    expected = np.mean((Y - ms.cross_val_predict(LinearRegression(), X, Y, cv=ms.KFold(5))) ** 2)
    assert compute_estimate(X, Y, sk.LeastSquares(), sk.KFold(5, shuffle=False)) == pytest.approx(
        expected, rel=1e-10
    )
    assert compute_estimate(X, Y, sk.LeastSquares(), ms.KFold(5)) == pytest.approx(expected, rel=1e-10)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 10**6), st.integers(2, 9), st.integers(9, 50), st.booleans())
def test_kfold_partitions_rows_evenly(seed, k, n, stratify):
    y = np.random.default_rng(seed).integers(3, size=n)
    tests = [test for test, _ in draw_splits(sk.KFold(k, repeats=2, stratify=stratify), y, seed)]
    for repeat in tests[:k], tests[k:]:
        assert sorted(np.concatenate(repeat)) == list(range(n))
        assert np.ptp([len(test) for test in repeat]) <= 1
        assert (
            not stratify or np.ptp([np.bincount(y[test], minlength=3) for test in repeat], axis=0).max() <= 1
        )


@pytest.mark.parametrize(
    "estimator",
    [
        sk.KFold(4, repeats=3),
        sk.KFold(4, stratify=True),
        sk.Holdout(0.3),
        sk.MonteCarloCV(36, 5),
        sk.LeaveOneOut(),
        ms.KFold(3, shuffle=True),
        ms.StratifiedKFold(2),
        ms.GroupShuffleSplit(3),
    ],
    ids=repr,
)
def test_splits_do_not_divide_groups(estimator):
    for test, train in draw_splits(estimator, LABELS, groups=[f"subject {g}" for g in GROUPS]):
        assert len(test) and len(train) and len(test) + len(train) == 37
        assert not set(GROUPS[test]) & set(GROUPS[train])


def test_kfold_ignore_groups_divides_groups():
    test, train = draw_splits(sk.KFold(3, ignore_groups=True), groups=GROUPS)[0]
    assert set(GROUPS[test]) & set(GROUPS[train])


def test_forward_chaining_respects_time_order_and_ties():
    days = np.datetime64("2024-01-28") + GROUPS
    for time in days, days.astype(str):
        for test, train in draw_splits(sk.ForwardChaining(2), time=time):
            assert GROUPS[train].max() < GROUPS[test].min()
    for test, train in draw_splits(sk.ForwardChaining(2), groups=np.arange(37) // 5):
        assert train.max() // 5 < test.min() // 5


@pytest.mark.parametrize(("size", "row_count"), [(0.1, 3), (0.11, 4), (1, 1), (7, 7), (7.0, 7)])
def test_holdout_size_is_fraction_or_count(size, row_count):
    assert len(draw_splits(sk.Holdout(size), Y[:30])[0][0]) == row_count


@pytest.mark.parametrize("k", [2, 5])
def test_kfold_auc_skips_single_class_folds(k):
    y = [0] * 8 + [1] * 2
    for learner in LogisticRegression(), sk.Logistic(1):
        assert compute_estimate(y, y, learner, sk.KFold(k, stratify=True), loss="auc") == 0


def test_kfold_auc_raises_when_no_fold_has_both_classes():
    with pytest.raises(sk.SettingError, match="has both classes"):
        compute_estimate(range(8), [0] * 4 + [1] * 4, sk.Logistic(1), sk.KFold(2, shuffle=False), loss="auc")


@pytest.mark.parametrize("groups", [None, np.arange(12) // 2])
def test_leave_one_out_auc_of_constant_classifier_is_half(groups):
    y = [0, 1, 0, 0, 1, 0, 0, 1, 1, 0, 0, 0]
    assert (
        compute_estimate(range(12), y, DummyClassifier(), sk.LeaveOneOut(), loss="auc", groups=groups) == 0.5
    )


def test_leave_one_out_auc_matches_leave_pair_out_refits():
    x, y, is_misordered = X[:12], (Y[:12] > 0) * 1, []
    for pair in ([i, j] for i in np.flatnonzero(y == 0) for j in np.flatnonzero(y)):
        model = LinearRegression().fit(np.delete(x, pair, 0), np.delete(y, pair))
        is_misordered.append(np.greater(*model.predict(x[pair])))
    assert compute_estimate(x, y, sk.LeastSquares(), sk.LeaveOneOut(), loss="auc") == pytest.approx(
        np.mean(is_misordered)
    )


@pytest.mark.parametrize("r", [0, 0.4, 3])
def test_leave_one_out_matches_three_point_closed_form(r):
    result = sk.estimate([-1, r, 1], [0, 1, 0], sk.Polynomial([0, 1]), sk.LeaveOneOut())
    assert result.estimate.values[0] == pytest.approx([0.5, (1 + 4 / (r - 1) ** 2 + 4 / (r + 1) ** 2) / 3])
    assert result.attrs["loss"] == "squared"


def test_leave_one_out_ridge_accepts_integer_input():
    result = sk.estimate(
        [[0, 0], [0, 1], [1, 0], [1, 1]], [0, -1, 1, 3], sk.Ridge([0.001, 0.1, 1, 10]), sk.LeaveOneOut()
    )
    assert result.estimate.values[0] == pytest.approx([8.964169, 6.597633, 3.875, 3.838710], abs=1e-6)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (sk.KFold(), "repeats"),
        (sk.MonteCarloCV(), "repeats"),
        (sk.ForwardChaining(1), "k"),
        (sk.ForwardChaining(1), "horizon"),
        (sk.Bootstrap(), "resamples"),
        (sk.BiasCorrected(sk.KFold()), "resamples"),
        (sk.CorrectedT(), "repeats"),
        (sk.ConservativeZ(), "repeats"),
        (sk.ConservativeZ(), "halvings"),
        (sk.BatesInterval(), "repeats"),
        (sk.TestSet(1), "size"),
    ],
    ids=str,
)
def test_estimator_refuses_count_above_limit(estimator, name):
    with pytest.raises(sk.SettingError, match=f"{name} must be .* at most"):
        replace(estimator, **{name: 10**12})
