import itertools

import numpy as np
import pandas as pd
import pytest
from support.audit_cases import get_finding_kinds, make_noise_dataset

import simkit as sk
from simkit.data_checks.target_dependence import _compute_runs_test_p_values

X, y = make_noise_dataset(200, 5)
numeric_target = X[:, 0] + make_noise_dataset(200, 1, seed=1)[0][:, 0]


@pytest.mark.parametrize(
    ("column", "target"),
    [
        (y + 0.05 * X[:, 1], y),
        (np.array(["kept", "closed"])[y], y),
        (np.where(y, np.nan, X[:, 1] ** 3), y),
        (numeric_target**2, numeric_target**2),
        (numeric_target, np.abs(numeric_target)),
        (numeric_target, numeric_target > np.quantile(numeric_target, 0.95)),
        (np.array([5, 1, 3])[np.arange(200) % 3], np.array(list("abc"))[np.arange(200) % 3]),
    ],
    ids=["noisy copy", "text", "missing values", "copy", "not monotone", "rare class", "three classes"],
)
def test_audit_names_target_proxy_column(column, target):
    result = sk.audit(None, pd.DataFrame(X).assign(proxy=column), target)
    assert (result.findings[0].kind, result.findings[0].columns) == ("giveaway", ("proxy",))
    assert not result.leaks and result.verdict == "inconclusive"


def test_audit_does_not_flag_informative_feature():
    assert get_finding_kinds(sk.audit(None, X, numeric_target)) == []


@pytest.mark.slow
def test_audit_corrects_for_twenty_thousand_columns():
    assert (
        get_finding_kinds(
            sk.audit(None, make_noise_dataset(120, 20_000)[0], np.isin(np.arange(120), [30, 85]))
        )
        == []
    )


def test_audit_flags_identifiers_that_predict_target():
    number = (y + X[:, 1]).argsort().argsort()
    subject = [f"s{row}" for row in y.argsort().argsort() // 5]
    result = sk.audit(
        None, pd.DataFrame(X).assign(number=number, subject=subject, other_id=np.arange(200)), y
    )
    assert [f.columns for f in result.findings if f.kind == "identifier"] == [("number",), ("subject",)]


def test_audit_flags_sorted_rows_unless_groups_explain_them():
    assert get_finding_kinds(sk.audit(None, X, np.sort(y))) == ["row order", "serial dependence"]
    assert get_finding_kinds(sk.audit(None, X, y[:50].repeat(4), groups=np.arange(200) // 4)) == []


def test_serial_dependence_check_uses_time_order():
    time = np.random.default_rng(0).permutation(200)
    series = np.convolve(numeric_target, np.ones(5), "same")[time]
    assert get_finding_kinds(sk.audit(None, X, series)) == []
    assert get_finding_kinds(sk.audit(None, X, series, time=np.datetime64("2024-01-01") + time)) == [
        "serial dependence"
    ]


def test_data_checks_rarely_warn_on_noise():
    findings_by_seed = [sk.audit(None, *make_noise_dataset(100, 20, seed)).findings for seed in range(200)]
    assert np.mean([bool(findings) for findings in findings_by_seed]) < 0.02 + 3 * np.sqrt(0.02 / 200)


def test_runs_test_p_values_match_enumeration():
    orders = np.array([np.isin(np.arange(9), positions) for positions in itertools.combinations(range(9), 3)])
    transitions = np.count_nonzero(np.diff(orders), axis=1)
    assert _compute_runs_test_p_values(orders) == pytest.approx((transitions <= transitions[:, None]).mean(1))
