"""Audit a subset of the corpus. `simkit run script-audit --set stride=1` audits them all."""

from pathlib import Path

import pytest
from simkit_studies.script_corpus import load_cases

pytestmark = pytest.mark.slow
CASES = load_cases()


def trace_case(trace_path, directory, name, is_leaky):
    case = CASES[name]
    if not case.is_available:
        pytest.skip(f"{case.options['needs']} is not installed")
    path, leak = case.write_files(directory, is_leaky=is_leaky)
    return trace_path(path, case.options.get("groups"), case.options.get("time")), leak


def get_final_score(result):
    return [score for score in result.scores if score.role == "test"][-1]


@pytest.mark.parametrize(
    "name",
    [
        "kbest-cross-val",
        "notebook-selection",
        "module-encoding",
        "simulated-selection",
        "rolling-mean-with-own-label",
        "duplicates-in-file",
        "patients-fold-loop",
        "shuffled-series",
        "best-score-of-search",
        "smote-holdout",
        "standardized-by-hand",
    ],
)
def test_leak_has_kind_line_and_correction_and_twin_is_clean(trace_path, data_directory, name):
    leaky, expected_location = trace_case(trace_path, data_directory, name, is_leaky=True)
    (finding,) = leaky.findings
    location = Path(finding.location.file).name, finding.location.cell, finding.location.line
    assert (finding.kind, location) == (CASES[name].kind, expected_location)
    assert leaky.verdict == ("none found" if finding.severity == "warning" else "leak")
    score = get_final_score(leaky)
    assert finding.effect == pytest.approx(score.reported - score.corrected)

    twin, _ = trace_case(trace_path, data_directory, name, is_leaky=False)
    assert (twin.verdict, twin.findings) == ("none found", ())
    assert twin.run_count <= 5
    if "exact" in CASES[name].options:
        assert score.corrected == pytest.approx(get_final_score(twin).reported, abs=1e-12)


@pytest.mark.parametrize(
    "name",
    [
        "unused-exploration",
        "row-wise-transforms",
        "encoded-labels-and-categories",
        "training-score-and-final-refit",
        "validation-then-test",
        "stratified-with-numpy",
        "few-distinct-rows",
    ],
)
def test_clean_script_has_no_finding(trace_path, data_directory, name):
    result, _ = trace_case(trace_path, data_directory, name, is_leaky=False)
    assert (result.verdict, result.findings) == ("none found", ())
    assert result.run_count <= 5


def test_rows_are_followed_through_intermediate_file(trace_code, data_directory):
    code = """
        df = pd.read_csv("customers.csv")
        df["rate"] = df.groupby("city").churn.transform("mean")
        df.to_csv("prepared.csv", index=False)
        train, test = train_test_split(pd.read_csv("prepared.csv"), random_state=0)
        GaussianNB().fit(train[["rate"]], train.churn).score(test[["rate"]], test.churn)
    """
    (finding,) = trace_code(code, is_complete=True).findings
    assert finding.kind == "test labels"
    assert "transform" in (data_directory / "train.py").read_text().splitlines()[finding.location.line - 1]


def test_cluster_feature_has_measured_warning_and_metric_has_options(trace_code):
    code = """
        from sklearn.cluster import KMeans
        X, y = load_breast_cancer(return_X_y=True)
        X = np.c_[X[:, :2], KMeans(3, random_state=0).fit_predict(X)]
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
        predicted = GaussianNB().fit(X_train, y_train).predict(X_test)
        f1_score(y_test, predicted, pos_label=0, sample_weight=X_test[:, 0])
    """
    result = trace_code(code, is_complete=True)
    (finding,), (score,) = result.findings, result.scores
    assert finding.kind == "test features" and finding.effect is not None
    assert (score.metric, score.positive_label, score.is_weighted) == ("f1", "0", True)
