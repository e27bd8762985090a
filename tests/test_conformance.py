"""Conformance tests for every exported learner, estimator and distribution.

A class takes part by being exported: its instances come from its docstring's examples, or its defaults.
`REFERENCE_CASES` and `ESTIMATOR_CASES` add independent implementations and further parameter values.
"""

import pickle
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import ShuffleSplit
from support import references
from support.exported_components import list_exported_classes, make_exported_instances, make_instances
from support.monte_carlo import assert_close

import simkit as sk
from simkit.core.component import Component
from simkit.core.losses import LOSSES
from simkit.distributions.sampler import ReplicateSampler
from simkit.estimators.validation import as_estimators, validate_problem

EXPORTED_LEARNERS = make_exported_instances(sk.Learner)
EXPORTED_ESTIMATORS = make_exported_instances(sk.Estimator)
EXPORTED_DISTRIBUTIONS = make_exported_instances(sk.Distribution)


def make_case(learner, fit_reference):
    return learner, references.ReferenceLearner(learner, fit_reference)


def make_tuned_case(learner, fit_reference, by):
    return tuple(sk.Tuned(inner, by=by) for inner in make_case(learner, fit_reference))


REFERENCE_CASES = [
    make_case(sk.LeastSquares(), references.fit_least_squares),
    make_case(sk.Polynomial([3, 1]), references.make_path(references.fit_polynomial, [3, 1])),
    make_case(sk.Ridge([5, 0.1]), references.make_path(references.fit_ridge, [5, 0.1])),
    make_case(sk.Lasso([0.01, 0.1]), references.make_path(references.fit_lasso, [0.01, 0.1])),
    make_case(sk.BestSubset([1, 2]), references.make_path(references.fit_best_subset, [1, 2])),
    make_case(sk.NearestNeighbors([5, 3]), references.make_path(references.fit_neighbors, [5, 3])),
    make_case(sk.Logistic([0.5, 5]), references.make_path(references.fit_logistic, [0.5, 5])),
    make_case(
        sk.GradientDescent([3, 20], 0.5), references.make_path(references.fit_descent, [3, 20], rate=0.5)
    ),
    make_case(
        sk.Screen([1, 2], sk.Ridge(1)),
        references.ScreenedPath([1, 2], references.make_path(references.fit_ridge, [1])),
    ),
    make_case(sk.Path(Ridge(), alpha=[5, 0.1]), references.make_path(references.fit_ridge, [5, 0.1])),
    make_case(sk.Statsmodels(sm.OLS), references.fit_least_squares),
    make_tuned_case(sk.Ridge([0.3, 8]), references.make_path(references.fit_ridge, [0.3, 8]), sk.KFold(2)),
    make_tuned_case(
        sk.Screen([1, 3], sk.Logistic(1)),
        references.ScreenedPath([1, 3], references.make_path(references.fit_logistic, [1])),
        sk.BIC(),
    ),
]
REFERENCE_LEARNERS = [learner for learner, _ in REFERENCE_CASES]
# These use few splits, because a reference learner refits on each.
ESTIMATOR_CASES = [
    sk.TrainingError(),
    sk.TestSet(15),
    sk.Holdout(0.3),
    sk.MonteCarloCV(8, repeats=2),
    sk.KFold(4, repeats=2),
    sk.KFold(3, stratify=True),
    sk.LeaveOneOut(),
    sk.ForwardChaining(1, gap=1),
    sk.AIC(),
    sk.AIC(noise=0.5),
    sk.BIC(),
    sk.Cp(),
    sk.GCV(),
    sk.SRM(),
    sk.VCBound(),
    sk.Contaminated(sk.KFold(3)),
    *(sk.Bootstrap(kind, resamples=4) for kind in (".632+", ".632", "oob", "naive", "optimism")),
    sk.BiasCorrected(sk.KFold(3)),
    sk.WaldInterval(sk.KFold(3)),
    sk.CorrectedT(repeats=3),
    sk.ConservativeZ(repeats=2, halvings=2),
    sk.BatesInterval(k=3, repeats=2),
    sk.StabilityInterval(4),
    sk.TimeBlockInterval(sk.ForwardChaining(1)),
    ShuffleSplit(2, test_size=0.3),
]
CASE_TYPES = set(map(type, ESTIMATOR_CASES))
ESTIMATORS = ESTIMATOR_CASES + [item for item in EXPORTED_ESTIMATORS if type(item) not in CASE_TYPES]
ROW_COUNT = 26
TASKS_AND_LOSSES = [
    ("regression", "squared"),
    ("regression", "absolute"),
    *(("classification", name) for name in LOSSES),
]


def get_class_name(instance):
    return type(instance).__name__


def make_problem(distribution, learner, loss, n, reps):
    truth = ReplicateSampler(distribution, n, seed=0).draw_replicates(0, reps)
    return sk.Problem(truth.batch, learner, LOSSES[loss], truth=truth)


def find_valid_problem(learners, estimator):
    """Return the first problem, over several tasks and column counts, that passes validation."""
    for learner in learners:
        for p in (24, 3, 1):
            for family, loss in [(sk.LinearGaussian, "squared"), (sk.LogisticGaussian, "zero_one")]:
                problem = make_problem(family(np.full(p, 0.3)), learner, loss, n=60, reps=3)
                try:
                    validate_problem(problem, {"": estimator})
                except sk.SettingError:
                    continue
                return problem
    pytest.fail(f"No test problem is valid for {learners} with {estimator}.")


def predict_rejection(learner, estimator, task, loss):
    """Return whether the docs say that this combination is rejected, or None if this is unspecified."""
    traits, class_name = learner.traits, get_class_name(estimator)
    if task == "regression" and (traits.task == "classification" or getattr(estimator, "stratify", False)):
        return True
    if loss in ("log", "brier") and not traits.probabilities:
        return True
    if isinstance(getattr(learner, "by", None), sk.BIC) and loss in ("absolute", "auc"):
        return True
    additive_losses = ["squared", "brier", "zero_one"]
    losses_by_criterion = {
        "AIC": additive_losses if estimator == sk.AIC(noise=0.5) else [*additive_losses, "log"],
        "BIC": [*additive_losses, "log"],
        "AICc": ["squared", "log"],
        "Cp": additive_losses,
        "GCV": ["squared", "brier"],
        "SRM": ["squared", "zero_one"],
        "VCBound": ["zero_one"],
    }
    if class_name in losses_by_criterion:
        return not traits.dof or loss not in losses_by_criterion[class_name]
    if class_name == "BiasCorrected" and not isinstance(learner, sk.Tuned):
        return True
    if loss == "auc" and (class_name in ("Bootstrap", "BiasCorrected") or hasattr(estimator, "level")):
        return None
    return False if type(estimator) in CASE_TYPES else None


def test_exported_classes_have_instances():
    tested_types = set(map(type, [*EXPORTED_LEARNERS, *ESTIMATORS, *EXPORTED_DISTRIBUTIONS]))
    untested_types = set(list_exported_classes(Component)) - tested_types
    assert not untested_types, "Add an example that calls the constructor to each class's docstring."


def test_make_instances_uses_examples_then_defaults():
    class WithDefaults:
        def __init__(self, size=1):
            self.size = size

    class WithoutDefaults:
        def __init__(self, size):
            self.size = size

    assert make_instances(sk.Legendre) == [sk.Legendre(5, noise=0.3)]
    assert [instance.size for instance in make_instances(WithDefaults)] == [1]
    assert make_instances(WithoutDefaults) == []


@pytest.mark.parametrize("learner", EXPORTED_LEARNERS, ids=get_class_name)
def test_learner_matches_separate_fits(learner):
    problem = find_valid_problem([learner], sk.KFold(4))
    batch, request = problem.batch, sk.Request(problem.loss)
    folds = sk.Splits.from_folds(batch.make_row_indices() % 7, 7)  # unequal sizes, so `test` has padding
    resampled_rows = np.random.default_rng(0).integers(batch.n, size=(*folds.test.shape[:2], batch.n))
    resamples = sk.Splits(folds.test, resampled_rows.astype(np.int32))
    for splits in (folds, sk.Splits.leave_one_out(batch)[:, :7], resamples):
        actual = learner.fit(batch, splits, request).held_out
        assert actual.shape == (*splits.test.shape, len(learner.candidates))
        reseeded = learner.fit(replace(batch, keys=batch.keys + 1), splits, request).held_out
        is_deterministic = np.array_equal(actual[splits.test >= 0], reseeded[splits.test >= 0])
        for b, s in [(0, 0), (2, 6)]:
            test, train = splits.rows_of(b, s, batch.n)
            if is_deterministic and not isinstance(learner, sk.Tuned):
                dataset = batch.subsets(np.array([b]), train[None])
                separate_split = sk.Splits.whole(dataset, predict=False)
            else:  # the fit's seed derives from the original dataset's key and row indices
                dataset = batch[b : b + 1]
                separate_split = sk.Splits(np.empty((1, 1, 0), np.int32), train.astype(np.int32)[None, None])
            expected = learner.fit(dataset, separate_split, replace(request, new=batch.X[None, b, test]))
            np.testing.assert_allclose(actual[b, s, : len(test)], expected.at_new[0, 0], 1e-6, 1e-8)


@pytest.mark.parametrize("learner", EXPORTED_LEARNERS, ids=get_class_name)
def test_learner_is_independent_of_other_fits(learner):
    problem = find_valid_problem([learner], sk.KFold(4))
    batch, request = problem.batch, sk.Request(problem.loss)
    folds = sk.Splits.from_folds(batch.make_row_indices() % 4, 4)
    expected = learner.fit(batch, folds, request).held_out[1:2, 2:3]
    np.testing.assert_array_equal(learner.fit(batch[1:2], folds[1:2, 2:3], request).held_out, expected)


@pytest.mark.parametrize("estimator", EXPORTED_ESTIMATORS, ids=get_class_name)
def test_estimator_is_independent_of_other_datasets(estimator):
    learners = [sk.Ridge([1, 10]), sk.Tuned(sk.Ridge([1, 10]), sk.GCV()), sk.Path(RandomForestRegressor(3))]
    problem = find_valid_problem(learners, estimator)
    values = estimator.estimate(problem).value
    assert values.shape == (3, problem.n_candidates) and not np.isnan(values).any()
    truth = problem.truth[1:2]
    single_dataset = replace(problem, batch=truth.batch, truth=truth)
    np.testing.assert_array_equal(estimator.estimate(single_dataset).value, values[1:2])


@pytest.mark.parametrize("distribution", EXPORTED_DISTRIBUTIONS, ids=get_class_name)
def test_distribution_replicates_are_reproducible(distribution):
    n = distribution.size(30)
    batch = ReplicateSampler(distribution, n, seed=0).draw_replicates(0, 4).batch
    assert batch.X.shape == (4, n, distribution.width) and batch.y.shape == (4, n)
    assert not np.array_equal(batch.y[0], batch.y[1])
    unpickled = pickle.loads(cloudpickle.dumps(distribution))
    last_replicate = ReplicateSampler(unpickled, n, seed=0).draw_replicates(3, 4).batch
    np.testing.assert_array_equal(last_replicate.X, batch.X[3:])
    np.testing.assert_array_equal(last_replicate.y, batch.y[3:])


@pytest.mark.parametrize("distribution", EXPORTED_DISTRIBUTIONS, ids=get_class_name)
def test_distribution_true_risk_matches_test_rows(distribution):
    learner = sk.Ridge(1) if distribution.classes is None else sk.NearestNeighbors(3)
    cube = sk.simulate(distribution, learner, sk.TestSet(200), n=30, reps=200, test_size=200, n_jobs=1)
    assert_close(cube.bias, 0, cube.bias_mcse)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "loss"), TASKS_AND_LOSSES)
@pytest.mark.parametrize(("learner", "reference"), REFERENCE_CASES, ids=list(map(repr, REFERENCE_LEARNERS)))
def test_estimates_match_reference_learner_unless_rejected(learner, reference, task, loss):
    beta = [0.8] if isinstance(learner, sk.Polynomial) else [0.8, -0.5, 0]
    distribution = (sk.LinearGaussian if task == "regression" else sk.LogisticGaussian)(beta, rho=0.3)
    problem = make_problem(distribution, learner, loss, ROW_COUNT, reps=1)
    for case in ESTIMATORS:
        [estimator] = as_estimators(case).values()
        expected_rejection = predict_rejection(learner, case, task, loss)
        try:
            validate_problem(problem, {"": estimator})
        except sk.SettingError as error:
            assert expected_rejection is not False, (case, error)
            continue
        assert not expected_rejection, case
        if isinstance(case, sk.ApproximateLeaveOneOut):  # it would refit the reference exactly
            continue
        with np.errstate(all="ignore"):
            actual = estimator.estimate(problem)
            expected = estimator.estimate(replace(problem, learner=reference))
        assert not np.isnan(actual.value).any(), case
        for name in ("value", "lower", "upper"):
            if getattr(expected, name) is not None:
                np.testing.assert_allclose(
                    getattr(actual, name), getattr(expected, name), 1e-7, 1e-9, err_msg=repr(case)
                )


@pytest.mark.slow
@pytest.mark.parametrize("learner", REFERENCE_LEARNERS, ids=repr)
def test_simulate_result_is_independent_of_batch_composition(learner):
    distribution = sk.LogisticGaussian([0.8] if isinstance(learner, sk.Polynomial) else [0.8, -0.5, 0])
    estimators = [
        case for case in ESTIMATORS if predict_rejection(learner, case, "classification", "squared") is False
    ]
    options = {"loss": "squared", "split_risk": True, "test_size": 30, "n_jobs": 1}
    large_cube = sk.simulate(
        distribution, learner, estimators, n=[ROW_COUNT, ROW_COUNT + 5], reps=9, **options
    )
    small_cube = sk.simulate(distribution, learner, estimators[::-1], n=ROW_COUNT, reps=2, **options)
    for name in ("estimate", "true_risk", "split_risk", "lower"):
        assert large_cube[name].sel(n=ROW_COUNT).reindex_like(small_cube).equals(small_cube[name]), name


@pytest.mark.parametrize(
    "component",
    [
        item
        for item in [*ESTIMATORS, *EXPORTED_ESTIMATORS, *REFERENCE_LEARNERS, *EXPORTED_LEARNERS]
        if isinstance(item, Component) and not isinstance(item, sk.Path | sk.Statsmodels)
    ],
    ids=repr,
)
def test_component_repr_evaluates_to_equal_component(component):
    assert eval(repr(component), {cls.__name__: cls for cls in list_exported_classes(Component)}) == component
