import threading

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support.audit_cases import (
    get_finding_kinds,
    make_noise_dataset,
    score_folds,
    score_with_leak,
    score_without_leak,
)

import simkit as sk

X, y = make_noise_dataset()
text_labels = np.array(["no", "yes"])[y]
index = np.arange(60)[::-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("X", "y"),
    [
        (X.astype(np.float32), y.astype(bool)),
        (X.tolist(), text_labels.tolist()),
        (X, y[:, None]),
        (sparse.coo_matrix(X), tuple(y.tolist())),
        (pd.DataFrame(X, index), pd.Series(text_labels, index, "category", "label")),
        (pd.DataFrame(X, index), pd.DataFrame({"label": text_labels}, index)),
    ],
)
def test_procedure_receives_the_original_container_types(X, y):
    def describe_container(data):
        names = ("dtype", "dtypes", "shape", "name", "format")
        row_labels = data.index.tolist() if isinstance(data, pd.Series | pd.DataFrame) else None
        return type(data), [str(getattr(data, name, None)) for name in names], row_labels

    recorded_calls = []

    def record_call(inputs, labels):
        recorded_calls.append((describe_container(inputs), describe_container(labels), set(np.ravel(labels))))
        return score_without_leak(inputs.toarray() if sparse.issparse(inputs) else inputs, labels)

    result = sk.audit(record_call, X, y, metric="accuracy", groups=np.arange(60) // 2, time=np.arange(60))
    assert len(result.reruns) >= 3 and len(recorded_calls) > 10
    assert all(
        call == (describe_container(X), describe_container(y), set(np.ravel(y))) for call in recorded_calls
    )


def test_procedure_may_modify_its_arguments():
    def score_and_overwrite_arguments(X, y, groups):
        score = score_folds(X, y, groups % 5)
        X[:], y[:], groups[:] = 0, 0, 0
        return score

    data = *make_noise_dataset(), np.arange(60) // 2
    result = sk.audit(score_and_overwrite_arguments, *data[:2], metric="accuracy", groups=data[2])
    expected = sk.audit(
        lambda X, y, g: score_folds(X, y, g % 5), *data[:2], metric="accuracy", groups=data[2]
    )
    assert result.to_dict() == expected.to_dict()
    assert np.array_equal(data[0], X) and np.array_equal(data[1], y)


@pytest.mark.slow
def test_audit_is_independent_of_n_jobs_and_restores_global_generator():
    def score_with_global_generator(X, y):
        return np.mean(y == np.random.randint(2, size=len(y)))  # noqa: NPY002

    lock = threading.Lock()
    initial_state = np.random.get_state()[1].copy()  # noqa: NPY002
    serial = sk.audit(score_with_global_generator, X, y, metric="accuracy", n_jobs=1)
    assert np.array_equal(np.random.get_state()[1], initial_state)  # noqa: NPY002
    for procedure in (
        score_with_global_generator,
        lambda X, y: lock and score_with_global_generator(X, y),
    ):  # a lock cannot be pickled
        assert sk.audit(procedure, X, y, metric="accuracy", n_jobs=2).to_dict() == serial.to_dict()


@pytest.mark.parametrize(
    "procedure",
    [
        lambda *_: 0.9,
        lambda *_: 1.0,
        lambda inputs, _: score_without_leak(inputs, y),
        lambda inputs, labels: score_with_leak(inputs, y[: len(labels)]),
        lambda *_, rng=np.random.default_rng(0): 0.9 + 0.01 * rng.normal(),  # noqa: B008
    ],
)
def test_audit_raises_when_procedure_ignores_y(procedure):
    with pytest.raises(sk.SettingError, match="ignores the y"):
        sk.audit(procedure, X, y, metric="accuracy")


def test_audit_accepts_constant_score_that_depends_on_y():
    assert sk.audit(lambda X, y: np.mean(y == y[np.arange(60)]), X, y, metric="accuracy").leaks
    constant = sk.audit(lambda X, y: (y[y == 1].mean() + y[y == 0].mean()) / 2, X, y, metric="roc_auc")
    assert constant.verdict == "none found"


def test_audit_raises_when_procedure_fails_on_real_labels():
    with pytest.raises(sk.SettingError, match="ZeroDivisionError") as error_info:
        sk.audit(lambda X, y: 1 / 0, X, y, metric="accuracy")
    assert isinstance(error_info.value.__cause__, ZeroDivisionError)


def test_audit_is_inconclusive_when_every_rerun_fails():
    def require_real_labels(X, labels):
        assert np.array_equal(labels, y), "other labels"
        return 0.9

    result = sk.audit(require_real_labels, X, y, metric="accuracy")
    assert result.verdict == "inconclusive" and result.null_gain is None and result.calls < 20
    assert get_finding_kinds(result) == ["failures"] and "other labels" in str(result)


def test_audit_reports_failures_and_still_detects_leak():
    def fail_intermittently(X, labels):
        if labels[0] != y[0] and labels[1]:
            raise SystemExit("intermittent failure")
        return score_with_leak(X, labels)

    result = sk.audit(fail_intermittently, *make_noise_dataset(p=200)[:1], y, metric="accuracy")
    assert result.leaks and "intermittent failure" in " ".join(result.not_checked)


@pytest.mark.slow
def test_audit_does_not_flag_procedure_that_fails_on_low_scores():
    def fail_on_low_score(X, labels):
        score = np.mean(score_without_leak(X, labels))
        assert score > 0.48 or np.array_equal(labels, y)
        return score

    assert not any(
        sk.audit(fail_on_low_score, X, y, metric="balanced_accuracy", seed=seed).leaks for seed in range(10)
    )
