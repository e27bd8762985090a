"""Translation through the public functions: results, records and stored runs."""

import json
import pickle

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import simkit as sk
from simkit.exceptions import ExperimentMismatchError
from simkit.simulation.acceleration import accelerate_experiment
from simkit.simulation.experiment import Experiment

MODEL = make_pipeline(StandardScaler(), Ridge())
DISTRIBUTION = sk.LinearGaussian([1, 0.5, 0, 0])
X, Y = sk.dataset(DISTRIBUTION, n=20, rep=0)


def list_paths(result):
    return [record["path"] for record in json.loads(result.attrs["acceleration"])]


def simulate_model(reps, **options):
    return sk.simulate(DISTRIBUTION, MODEL, sk.KFold(2), n=20, reps=reps, n_jobs=1, **options)


@pytest.mark.parametrize(
    "learner",
    [
        MODEL,
        sk.Screen([1, 3], MODEL),
        sk.Tuned(sk.Path(MODEL, ridge__alpha=[0.1, 30]), sk.KFold(2)),
        {"pipeline": MODEL, "built-in": sk.LeastSquares()},
    ],
    ids=["plain", "Screen", "Tuned", "dict"],
)
def test_estimates_are_equal_on_both_paths(learner):
    estimators = [sk.KFold(3), sk.Contaminated(sk.KFold(3))]
    compiled, general = (sk.estimate(X, Y, learner, estimators, accelerate=flag) for flag in (True, False))
    assert (list_paths(compiled), list_paths(general)) == (["compiled"], ["general"])
    assert compiled.attrs["settings"] == general.attrs["settings"]
    np.testing.assert_allclose(compiled.estimate, general.estimate, rtol=1e-9)


def test_comparison_is_equal_on_both_paths():
    interval = sk.WaldInterval(sk.KFold(3))
    compiled, general = (
        sk.compare(X, Y, MODEL, Ridge(30), interval, accelerate=flag) for flag in (True, False)
    )
    assert (list_paths(compiled), list_paths(general)) == (["compiled"] * 2, ["general"] * 2)
    assert compiled.lower.item() == pytest.approx(general.lower.item())


def test_evaluation_describes_path():
    options = {"metrics": "r2", "max_fits": 1}
    compiled, general = (
        sk.evaluate_learners(X, Y, Ridge(), accelerate=flag, **options) for flag in (True, False)
    )
    assert "simkit's own solver" in compiled.descriptions["Ridge()"]
    assert "accelerate=False" in general.descriptions["Ridge()"]
    assert compiled.scores.value.item() == pytest.approx(general.scores.value.item())


def test_report_shows_path_and_reason(tmp_path):
    sk.report(sk.estimate(X, Y, [Ridge(), SVR()], sk.KFold(2)), tmp_path / "report.html")
    assert "SVR(): scikit-learn. SVR has no translation." in (tmp_path / "report.html").read_text()


def test_each_member_of_dict_has_own_record():
    records = json.loads(sk.estimate(X, Y, [Ridge(), SVR()], sk.KFold(2)).attrs["acceleration"])
    assert records == [
        {"learner": "Ridge()", "path": "compiled", "reason": ""},
        {"learner": "SVR()", "path": "general", "reason": "SVR has no translation."},
    ]


def test_function_estimator_receives_original_model():
    def is_original(X, y, learner):
        return float(type(learner) is type(MODEL))

    assert sk.estimate(X, Y, MODEL, is_original).estimate.item() == 1


def test_fitted_model_matches_sklearn():
    model = sk.fit(X, Y, MODEL)
    assert model.acceleration[0]["path"] == "compiled"
    np.testing.assert_allclose(
        model.predict(X + 1), make_pipeline(StandardScaler(), Ridge()).fit(X, Y).predict(X + 1)
    )


def test_decomposition_is_equal_on_both_paths():
    compiled, general = (
        sk.decompose(DISTRIBUTION, MODEL, n=20, reps=4, accelerate=flag) for flag in (True, False)
    )
    assert list_paths(compiled) == ["compiled"]
    assert compiled.variance.item() == pytest.approx(general.variance.item())


def test_simulation_is_equal_on_both_paths():
    compiled, general = simulate_model(3), simulate_model(3, accelerate=False)
    for name in ("estimate", "true_risk"):
        np.testing.assert_allclose(compiled[name], general[name], rtol=1e-9)


def test_translated_run_counts_as_built_in_and_can_be_pickled():
    general = Experiment.from_arguments(DISTRIBUTION, MODEL, sk.KFold(2), n=20, loss=None, seed=0)
    cell = pickle.loads(pickle.dumps(accelerate_experiment(general, True).cells[0]))
    assert cell.is_built_in
    assert not general.cells[0].is_built_in


def test_stored_run_continues_on_general_path(tmp_path):
    out = tmp_path / "cube.nc"
    simulate_model(2, out=out, accelerate=False)
    extended = simulate_model(3, out=out)
    assert "began on the general path" in extended.attrs["acceleration"]
    np.testing.assert_array_equal(extended.true_risk, simulate_model(3, accelerate=False).true_risk)
    assert list_paths(simulate_model(3, out=out, overwrite=True)) == ["compiled"]


def test_compiled_run_does_not_continue_on_general_path(tmp_path):
    out = tmp_path / "cube.nc"
    simulate_model(2, out=out)
    assert list_paths(simulate_model(3, out=out)) == ["compiled"]
    with pytest.raises(ExperimentMismatchError, match="accelerated models"):
        simulate_model(4, out=out, accelerate=False)


def test_translated_learner_uses_weights_from_function_estimator():
    labels = (Y > 0) * 1
    weights = 1 + 9 * labels

    def compute_mean_probability(X, y, learner):
        return sk.fit(X, y, learner, sample_weight=weights).predict_proba(X)[:, 1].mean()

    result = sk.estimate(X, labels, sk.Screen(4, GaussianNB()), compute_mean_probability)
    assert list_paths(result) == ["compiled"]
    expected = GaussianNB().fit(X, labels, weights).predict_proba(X)[:, 1].mean()
    assert result.estimate.item() == pytest.approx(expected)
