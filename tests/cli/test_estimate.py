import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict

from simkit.cli import main

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(60, 2)).round(3), columns=["a", "b"]).assign(
    y=lambda t: (t.a + RNG.normal(size=60)).round(3), site=np.arange(60) // 2, day=RNG.permutation(60)
)
LABELED_TABLE = TABLE[["a", "b"]].assign(y=np.where(TABLE.y > 0, "=1+1", "<b>no"))


@pytest.fixture
def run_estimate(tmp_path, capsys):
    def run_estimate(*options, table=TABLE, exit_code=0):
        table.to_csv(tmp_path / "data.csv", index=False)
        with pytest.raises(SystemExit) as exit_info:
            main(["estimate", str(tmp_path / "data.csv"), "--target", "y", *map(str, options)])
        stdout, stderr = capsys.readouterr()
        assert (exit_info.value.code or 0) == exit_code, stderr
        return stderr if exit_code else json.loads(stdout) if "--json" in options else stdout

    return run_estimate


def compute_cross_validation_error(splitter, groups=None):
    predicted = cross_val_predict(LinearRegression(), TABLE[["a", "b"]], TABLE.y, cv=splitter, groups=groups)
    return np.mean((TABLE.y - predicted) ** 2)


def test_estimate_reports_all_estimators_and_an_interval(run_estimate):
    result = run_estimate("--features", "a,b", "--learner", "least-squares", "--json")
    assert result["estimates"]["leave-one-out"] == pytest.approx(
        compute_cross_validation_error(LeaveOneOut())
    )
    assert {"10-fold CV", "holdout", "bootstrap .632+", "AIC", "GCV"} < set(result["estimates"])
    assert result["interval"]["lower"] < result["estimates"]["10-fold CV"] < result["interval"]["upper"]
    assert "'site' and 'day'" in result["notes"][0]


def test_estimate_with_groups_matches_leave_one_group_out(run_estimate):
    result = run_estimate("--features", "a", "b", "--groups", "site", "--learner", "least-squares", "--json")
    assert result["estimates"]["leave-one-out"] == pytest.approx(
        compute_cross_validation_error(LeaveOneGroupOut(), TABLE.site)
    )
    assert "AIC" not in result["estimates"]


def test_estimate_with_time_uses_forward_chaining(run_estimate):
    result = run_estimate("--features", "a,b", "--time", "day", "--horizon", 2, "--json")
    assert list(result["estimates"]) == ["forward chaining", "last half", "training error"]
    assert result["interval"]["lower"] < result["estimates"]["forward chaining"] < result["interval"]["upper"]
    assert "last 15 blocks of 2 time steps" in result["methods"]


def test_estimate_labels_learners_and_metrics_as_typed(run_estimate):
    learners = "--learner", "Logistic", "--learner", "least_squares"
    result = run_estimate(*learners, "--metric", "roc_auc,f1", "--max-fits", 1, "--json", table=LABELED_TABLE)
    assert [(score["learner"], score["metric"]) for score in result["scores"]] == [
        (learner, metric) for learner in learners[1::2] for metric in ("roc_auc", "f1")
    ]
    assert list(result["differences"][0]) == ["metric", "a", "b", "value", "lower", "upper"]
    assert result["differences"][1]["value"] == pytest.approx(
        result["scores"][1]["value"] - result["scores"][3]["value"]
    )


def test_estimate_prints_the_answer_first(run_estimate):
    table = LABELED_TABLE.assign(patient_id=TABLE.site)
    lines = run_estimate("--max-fits", 1, "--positive-label", "<b>no", table=table).splitlines()
    assert "30 groups; positive class '<b>no'" in lines[1]
    assert lines[3].startswith("On new values of 'patient_id', the AUC of logistic is 0.")
    assert "--assume-independent" in " ".join(lines[:11])


def test_estimate_groups_by_a_subject_column_outside_the_features(run_estimate):
    options, table = ("--features", "a", "--max-fits", 1, "--json"), TABLE.rename(columns={"site": "subject"})
    assert run_estimate(*options, table=table)["question"] == "new groups"
    assert run_estimate(*options, "--assume-independent", table=table)["question"] == "new rows"


def test_estimate_writes_predictions_as_text(run_estimate, tmp_path):
    path, table = tmp_path / "predictions.csv", LABELED_TABLE.assign(y=LABELED_TABLE.y.mask(TABLE.index == 0))
    for _ in range(2):  # the second run replaces its own file
        result = run_estimate("--predictions", path, "--max-fits", 1, "--json", table=table)
    predictions = pd.read_csv(path)
    assert predictions.row.tolist() == list(range(3, 62)) and set(predictions.observed) == {"'=1+1", "<b>no"}
    auc = roc_auc_score(predictions.observed == "'=1+1", predictions["logistic P(=1+1)"])
    assert result["scores"][0]["value"] == pytest.approx(auc)


def test_estimate_does_not_overwrite_other_files(run_estimate, tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "data.csv")
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    assert "is the input file" in run_estimate("--predictions", tmp_path / "link.csv", exit_code=2)
    assert "not a file of predictions" in run_estimate("--predictions", tmp_path / "other.csv", exit_code=2)
    assert (tmp_path / "other.csv").read_text() == "a,b\n1,2\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "figure_count"),
    [
        (LABELED_TABLE, 3),
        (TABLE[["a", "y"]], 3),
        (TABLE[["a"]].assign(y=np.tile(["$x", "_y", "<b>"], 20)), 3),
    ],
)
def test_estimate_report_has_figures_methods_and_command(run_estimate, tmp_path, table, figure_count):
    learners = "--learner", "logistic" if table.y.dtype.kind == "O" else "ridge", "--learner", "neighbors"
    run_estimate(*learners, "--max-fits", 1, "--report", tmp_path / "out.html", table=table)
    html = (tmp_path / "out.html").read_text()
    assert html.count("<img") == figure_count and "<b>" not in html
    for text in ("10-fold cross-validation", "Features used", "--learner neighbors", "numpy"):
        assert text in html


def test_estimate_loads_learner_from_file(run_estimate, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import simkit as sk\nprint('hello')\nmodel = sk.LeastSquares(columns=[])\n"
    )
    result = run_estimate("--learner", f"{tmp_path / 'mine.py'}:model", "--features", "a", "--json")
    assert result["estimates"]["training error"] == pytest.approx(TABLE.y.var(ddof=0))


@pytest.mark.parametrize(("max_fits", "skipped"), [(199, ["bootstrap .632+"]), (200, [])])
def test_max_fits_selects_estimators(run_estimate, max_fits, skipped):
    result = run_estimate("--features", "a,b", "--max-fits", max_fits, "--json")
    assert list(result["left_out"]) == skipped and result["max_fits"] == max_fits


def test_estimate_notes_label_like_target_and_omits_criteria_on_wide_table(run_estimate):
    table = pd.DataFrame(np.eye(12, 7)).add_prefix("x").assign(y=np.arange(12) % 3)
    result = run_estimate("--max-fits", 1, "--json", table=table)
    assert "3 values were taken as quantities" in result["notes"][0] and "AIC" not in result["estimates"]
    assert run_estimate("--metric", "accuracy", "--max-fits", 1, "--json", table=table)["loss"] == "zero_one"


def test_estimate_exits_with_2_when_learner_raises(run_estimate, tmp_path):
    (tmp_path / "failing.py").write_text(
        "class Model:\n    def fit(self, X, y): 1 / 0\n    def predict(self, X): pass\nmodel = Model()\n"
    )
    error = run_estimate("--learner", f"{tmp_path / 'failing.py'}:model", exit_code=2)
    assert "failed on your data" in error and "ZeroDivisionError" in error


@pytest.mark.slow
def test_advise_ranks_training_error_below_leave_one_out_when_overfitting(run_estimate):
    wide_table = pd.DataFrame(RNG.normal(size=(80, 16))).add_prefix("x").rename(columns={"x0": "y"})
    advice = run_estimate("--advise", "--reps", 100, "--jobs", 1, "--json", table=wide_table)["advice"]
    assert advice["ranking"].index("training error") > advice["ranking"].index("leave-one-out")
    assert "100 datasets of 40 rows" in advice["assumptions"][0]
    assert "came closest to the true risk" in run_estimate(
        "--advise", "--reps", 30, "--groups", "site", "--jobs", 1
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--learner", "rigde"], "Did you mean 'ridge'?"),
        (["--learner", "logistic"], "needs class labels"),
        (["--loss", "hinge"], "Unknown loss"),
        (["--advise", "--time", "day"], "--advise samples rows at random"),
        (["--metric", "roc_auc"], "--metric 'roc_auc' needs class labels"),
        (["--metric", "auc"], "Use roc_auc"),
        (["--metric", "rsme"], "Did you mean"),
        (["--positive-label", "yes"], "--positive-label 'yes' needs class labels"),
        (["--weights", "a"], "'a'"),
        (["--time", "day", "--horizon", "60"], "--horizon 60 leaves no rows"),
        (["--time", "day", "--gap", "55"], "--gap 55 leaves no rows"),
        (["--window", "9"], "--window 9 counts time steps, so it needs --time."),
        (["--predictions", "out.txt"], "--predictions 'out.txt' must end in .csv"),
    ],
)
def test_estimate_rejects_invalid_options(run_estimate, options, message):
    assert message in run_estimate(*options, exit_code=2)
