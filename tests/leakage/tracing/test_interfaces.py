"""Test `simkit audit FILE.py`, `sk.audit_script`, and the tracing in `sk.audit`."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import TimeSeriesSplit, cross_val_score, train_test_split
from sklearn.naive_bayes import GaussianNB

import simkit as sk
from simkit.cli import main

SCALED_SCRIPT = """import sys
from sklearn import datasets, model_selection, neighbors, preprocessing
X, y = datasets.load_wine(return_X_y=True)
X = preprocessing.StandardScaler().fit_transform(X)
model = neighbors.KNeighborsClassifier(int(sys.argv[2]))
print(model_selection.cross_val_score(model, X, y, cv=2))
"""


def get_located_findings(result):
    return [finding for finding in result.findings if hasattr(finding, "line")]


@pytest.mark.slow
def test_command_passes_arguments_and_fails_on_warning_with_strict(tmp_path, capsys):
    script, report = tmp_path / "train.py", tmp_path / "audit.html"
    script.write_text(SCALED_SCRIPT)
    with pytest.raises(SystemExit, match="1"):
        main(["audit", str(script), "--json", "--strict", "--report", str(report), "--", "--k", "3"])
    record = json.loads(capsys.readouterr().out)
    (finding,), (score,) = record["findings"], record["scores"]
    assert (record["verdict"], finding["severity"]) == ("none found", "warning")
    assert (finding["file"], finding["line"], score["metric"], score["line"]) == (
        str(script),
        4,
        "accuracy",
        6,
    )
    assert finding["effect"] == pytest.approx(score["reported"] - score["corrected"])
    assert "train.py:4" in report.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("absent.py", {}, "There is no file"),
        ("train.txt", {}, "must be a .py or .ipynb"),
        ("train.py", {"args": "--k 3"}, "args must be a sequence"),
        ("train.py", {"max_reruns": -1}, "max_reruns must be"),
        ("train.py", {"timeout": 0}, "timeout must be"),
    ],
)
def test_audit_script_refuses_invalid_argument(tmp_path, name, options, message):
    (tmp_path / "train.py").touch()
    with pytest.raises(sk.SettingError, match=message):
        sk.audit_script(tmp_path / name, **options)


@pytest.mark.slow
def test_audit_finds_best_of_two_models_with_line_and_correction(rng):
    X, y = rng.normal(size=(120, 4)), rng.permutation(120) % 2

    def procedure(X, y):
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
        models = GaussianNB(), LogisticRegression()
        return max(f1_score(y_test, m.fit(X_train, y_train).predict(X_test), pos_label=0) for m in models)

    result = sk.audit(procedure, X, y, metric="f1", n_jobs=1, max_calls=20)
    (finding,), (score,) = get_located_findings(result), result.scores
    assert (result.verdict, finding.kind) == ("leak", "choice")
    assert (finding.file, finding.line) == (__file__, procedure.__code__.co_firstlineno + 3)
    assert (score.reported, score.positive_label) == (result.score, "0")
    assert score.corrected < score.reported and "corrected" in str(result)


@pytest.mark.slow
def test_audit_finds_forward_splits_of_unsorted_rows(rng):
    X, time = rng.normal(size=(120, 2)), rng.permutation(120)
    y = X[:, 0] + np.sin(time / 10)

    def procedure(X, y):
        return cross_val_score(LinearRegression(), X, y, cv=TimeSeriesSplit(3))

    result = sk.audit(procedure, X, y, metric="r2", time=time, n_jobs=1, max_calls=20)
    assert (result.verdict, get_located_findings(result)[0].kind) == ("leak", "time")
    order = np.argsort(time)
    assert result.scores[0].corrected == pytest.approx(procedure(X[order], y[order]).mean())
