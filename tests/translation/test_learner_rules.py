"""The translated elastic net, classifiers and neighbors, against scikit-learn's refits."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.base import clone, is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from support.learner_cases import assert_fits_are_independent, make_batch, make_splits, make_splits_by_name
from support.translation import assert_matches_refits, get_general_path_reason, translate_model

import simkit as sk
from simkit.core.learner import Request
from simkit.core.losses import LOSSES
from simkit.core.splits import Splits
from simkit.kernels.subset_selection import coordinate_descent
from simkit.translation.rules.classifiers import _MAX_REPRODUCIBLE_ITERATIONS
from simkit.translation.translated_learner import find_undefined_fits

REGRESSORS = [
    Lasso(0.05),
    ElasticNet(0.1, l1_ratio=0.3, positive=True, tol=1e-2),
    KNeighborsRegressor(4),
    KNeighborsRegressor(3, weights="distance"),
]
CLASSIFIERS = [
    LogisticRegression(),
    LogisticRegression(alpha=0.1, fit_intercept=False, tol=1e-3),
    RidgeClassifier(2.0),
    LinearDiscriminantAnalysis(),
    GaussianNB(),
    KNeighborsClassifier(4),
    KNeighborsClassifier(3, weights="distance"),
    KNeighborsClassifier(3, weights="distance", algorithm="brute"),
]
CASES = [(model, 0) for model in REGRESSORS] + [(model, count) for model in CLASSIFIERS for count in (2, 4)]
DATA_KINDS = ["correlated", "zero", "constant", "duplicate", "one-hot", "integer", "offset", "scaled", "wide"]


def draw_data(kind, class_count, seed=0, n=36, p=5, dataset_count=1):
    """Draw a batch with the difficulty `kind`. A `class_count` of 0 gives a regression."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(dataset_count, n, n + 9 if kind == "wide" else p))
    if kind == "correlated":
        X += 2 * rng.normal(size=(dataset_count, n, 1))
    elif kind in ("zero", "constant"):
        X[..., 1] = 0 if kind == "zero" else 0.1
    elif kind == "duplicate":
        X[..., 2] = X[..., 0]
    elif kind == "one-hot":
        X[..., 1:4] = rng.integers(3, size=(dataset_count, n, 1)) == np.arange(3)
    elif kind == "integer":
        X = np.round(X)
    y = X[..., 0] - X[..., -1] + rng.normal(size=(dataset_count, n))
    X = {"offset": X + 100, "scaled": X * np.logspace(-1, 2, X.shape[2])}.get(kind, X)
    if not class_count:
        return make_batch(X, y)
    return make_class_batch(X, y.argsort().argsort() * class_count // n)


def make_class_batch(X, y):
    return replace(make_batch(X, y), classes=np.arange(np.max(y) + 1))


def list_requests(model, batch):
    """List a request for each prediction type that `model` has, with new points between the rows."""
    names = ["zero_one"] if is_classifier(model) else ["squared"]
    names += ["auc"] * (batch.n_classes == 2) + ["log"] * hasattr(model, "predict_proba")
    return [Request(LOSSES[name], new=0.6 * batch.X[:, :3] + 0.4 * batch.X[:, 3:6]) for name in names]


def find_refitted_fits(model, batch, splits, loss="log"):
    learner = translate_model(model, batch, LOSSES[loss])
    return find_undefined_fits(learner.fast.fit(batch, splits, Request(LOSSES[loss])), splits)


@pytest.mark.parametrize("model, class_count", CASES, ids=repr)
def test_translation_matches_sklearn_without_refits_on_continuous_data(model, class_count):
    batch = draw_data("independent", class_count)
    for request in list_requests(model, batch):
        assert assert_matches_refits(model, batch, make_splits("folds", batch), request) == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model, class_count", CASES, ids=repr)
def test_translation_matches_sklearn_on_difficult_data(model, class_count):
    for seed, kind in enumerate(DATA_KINDS):
        batch = draw_data(kind, class_count, seed)
        requests, splits = list_requests(model, batch), make_splits(["folds", "bootstrap"][seed % 2], batch)
        tolerance = 1e-6 if isinstance(model, LogisticRegression) else 1e-8
        for request in requests[:1] + requests[1:][-1:]:
            assert_matches_refits(model, batch, splits[:, :1], request, tolerance)


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_translation_matches_sklearn_when_training_set_lacks_classes(model):
    batch = draw_data("independent", 4, n=48)
    labels = batch.y[0]
    pairs = [(np.flatnonzero(np.isin(labels, kept)), np.arange(48)) for kept in ([0, 1, 3], [1, 3])]
    pairs = [(train[1:], np.delete(test, train[1:])) for train, test in pairs]
    for request in list_requests(model, batch):
        assert assert_matches_refits(model, batch, Splits.from_lists([pairs], 48), request) == 0


@pytest.mark.parametrize("model", CLASSIFIERS[2:3] + CLASSIFIERS[4:], ids=repr)
def test_translation_matches_sklearn_when_training_set_has_one_class(model):
    batch = draw_data("independent", 2)
    splits = Splits.from_folds(batch.y.astype(int), 2)
    for request in list_requests(model, batch):
        assert_matches_refits(model, batch, splits, request)


@pytest.mark.parametrize("model", [LogisticRegression(), LinearDiscriminantAnalysis()], ids=repr)
def test_translation_refits_training_set_with_one_class(model):
    batch = draw_data("independent", 2)
    assert find_refitted_fits(model, batch, Splits.from_folds(batch.y.astype(int), 2)).all()


@pytest.mark.parametrize("model, class_count", CASES[::2] + CASES[5::4], ids=repr)
@pytest.mark.parametrize("kind", ["independent", "integer"])
def test_translated_fit_is_independent_of_other_fits(model, class_count, kind):
    batch = draw_data(kind, class_count, dataset_count=2)
    request = list_requests(model, batch)[-1]
    learner = translate_model(model, batch, request.loss).fast
    for name in ("3 folds", "bootstrap", "ragged folds"):
        assert_fits_are_independent(learner, batch, make_splits_by_name(batch)[name], request)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize(
    "path, class_count",
    [
        (sk.Path(Lasso(), alpha=[0.01, 5, 0.2]), 0),
        (sk.Path(KNeighborsRegressor(), n_neighbors=[7, 1, 27], weights=["uniform", "distance"]), 0),
        (sk.Path(LogisticRegression(), alpha=[1, 0, 30], tol=[1e-2, 1e-4]), 2),
        (sk.Path(LogisticRegression(), C=[0.1, np.inf, 3]), 3),
        (sk.Path(RidgeClassifier(), alpha=[50, 0.1]), 3),
    ],
    ids=repr,
)
def test_translated_path_matches_sklearn(path, class_count):
    batch = draw_data("independent", class_count, p=3)
    request = list_requests(path.estimator, batch)[-1]
    assert assert_matches_refits(path, batch, make_splits("folds", batch), request) == 0


@pytest.mark.parametrize("model", [Lasso(0.1), *CLASSIFIERS[:4]], ids=repr)
def test_translated_coefficients_match_sklearn(model):
    batch = draw_data("independent", 2 * is_classifier(model))
    request = Request(list_requests(model, batch)[0].loss, coef=True)
    coef = translate_model(model, batch, request.loss).fit(batch, Splits.whole(batch), request).coef
    expected = clone(model).fit(batch.X[0], batch.y[0])
    np.testing.assert_allclose(coef.ravel(), np.append(expected.intercept_, expected.coef_), atol=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_logistic_takes_sklearn_steps_on_random_problems(seed):
    rng = np.random.default_rng(seed)
    batch = draw_data("correlated", 2 + seed % 3, seed, n=rng.integers(20, 90), p=rng.integers(2, 12))
    batch = replace(batch, X=batch.X * 10 ** rng.uniform(-2, 1))  # these scales exercise the line search
    model = LogisticRegression(alpha=10 ** rng.uniform(-1, 1), tol=0.003)
    iteration_count = clone(model).fit(batch.X[0], batch.y[0]).n_iter_[0]
    splits, request = Splits.whole(batch), Request(LOSSES["log"])
    refitted = assert_matches_refits(model.set_params(max_iter=iteration_count + 1), batch, splits, request)
    assert refitted == (iteration_count > _MAX_REPRODUCIBLE_ITERATIONS)
    assert find_refitted_fits(model.set_params(max_iter=iteration_count), batch, splits).all()


@pytest.mark.parametrize(
    "model, load_data, loss",
    [
        (LogisticRegression(max_iter=5), datasets.load_iris, "log"),
        (LogisticRegression(), datasets.load_wine, "log"),  # its columns are badly scaled
        (Lasso(0.01, max_iter=5), datasets.load_diabetes, "squared"),
    ],
)
def test_unconverged_model_is_refitted_by_sklearn(model, load_data, loss):
    batch = (make_class_batch if loss == "log" else make_batch)(*load_data(return_X_y=True))
    splits = make_splits("folds", batch)[:, :1]
    with pytest.warns(ConvergenceWarning):
        assert assert_matches_refits(model, batch, splits, Request(LOSSES[loss]), tolerance=0) == 1


@pytest.mark.parametrize("seed", range(12))
def test_elastic_net_takes_sklearn_steps_on_random_problems(seed):
    rng = np.random.default_rng(seed)
    batch = draw_data("correlated", 0, seed, n=rng.integers(15, 60), p=rng.integers(1, 70))
    alpha, tol = 10 ** rng.uniform([-1, -6], [0.5, -1])
    model = ElasticNet(alpha, l1_ratio=[1, 0.5, 0.1][seed % 3], tol=tol, max_iter=10**5)
    assert assert_matches_refits(model, batch, make_splits("folds", batch), Request(LOSSES["squared"])) == 0


def test_elastic_net_refits_when_gram_rows_exceed_their_limit(monkeypatch):
    monkeypatch.setattr(coordinate_descent, "_MAX_GRAM_ELEMENTS", 200)
    batch = draw_data("wide", 0)
    assert assert_matches_refits(Lasso(0.01), batch, Splits.whole(batch), Request(LOSSES["squared"])) == 1


@pytest.mark.parametrize("model", [ElasticNet(0.02), LogisticRegression()], ids=repr)
def test_sklearn_takes_same_steps_on_sparse_input(model):
    batch = draw_data("one-hot", 3 * is_classifier(model))
    dense, other = (clone(model).fit(X, batch.y[0]) for X in (batch.X[0], sparse.csr_array(batch.X[0])))
    np.testing.assert_allclose(dense.coef_, other.coef_, atol=1e-10)


@pytest.mark.parametrize("kind", ["zero", "duplicate", "one-hot"])
def test_discriminant_drops_null_directions_without_refits(kind):
    batch = draw_data(kind, 3)
    assert not find_refitted_fits(LinearDiscriminantAnalysis(), batch, make_splits("folds", batch)).any()


@pytest.mark.parametrize("size", [1e-9, 1e-5, 1e-4, 1e-3, 1e-2])
def test_discriminant_matches_sklearn_near_its_rank_thresholds(size):
    batch = draw_data("independent", 3)
    X, labels = batch.X[0], batch.y[0].astype(int)
    collinear_columns = np.c_[X[:, :4], X[:, 0] + size * X[:, 4]]
    class_means = np.array([X[labels == k].mean(0) for k in range(3)])
    collinear_means = X - (1 - size) * class_means[labels] + labels[:, None]
    for columns in (collinear_columns, collinear_means):
        data = replace(batch, X=columns[None])
        assert_matches_refits(
            LinearDiscriminantAnalysis(), data, Splits.whole(data), Request(LOSSES["log"]), 1e-8
        )


def test_neighbors_refit_only_ties_between_different_targets():
    X = np.array([0, -1, 1, 5, 9.0])[None, :, None]
    splits = Splits(np.zeros((1, 1, 1), np.int32))
    for y, k, is_refitted in [
        ([0, 1, 2, 3, 4], 1, True),
        ([0, 1, 1, 3, 4], 1, False),
        ([0, 1, 2, 3, 4], 2, False),
    ]:
        refitted = find_refitted_fits(KNeighborsRegressor(k), make_batch(X, y), splits, "squared")
        assert refitted.item() == is_refitted


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree", "brute"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_neighbors_match_sklearn_on_rounded_measurements(algorithm, weights):
    batch = make_class_batch(*datasets.load_iris(return_X_y=True))
    model = KNeighborsClassifier(weights=weights, algorithm=algorithm)
    splits = Splits.from_folds(np.arange(150)[None] % 15, 15)
    assert assert_matches_refits(model, batch, splits, Request(LOSSES["log"])) < 0.5


@pytest.mark.parametrize(
    "model, parameter",
    [
        (Lasso(selection="random"), "selection"),
        (Lasso(0), "alpha"),
        (ElasticNet(l1_ratio=0), "l1_ratio"),
        (LogisticRegression(l1_ratio=1), "l1_ratio"),
        (LogisticRegression(solver="saga"), "solver"),
        (LogisticRegression(alpha=2, C=2), "both alpha and C"),
        (RidgeClassifier(class_weight="balanced"), "class_weight"),
        (LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"), "shrinkage"),
        (GaussianNB(priors=[0.5, 0.5]), "priors"),
        (KNeighborsClassifier(p=1), "p=1"),
        (KNeighborsRegressor(weights=np.exp), "weights"),
    ],
)
def test_unsupported_parameter_takes_general_path(model, parameter):
    batch = draw_data("independent", 2 * is_classifier(model))
    assert parameter in get_general_path_reason(model, batch, list_requests(model, batch)[0].loss)


@pytest.mark.parametrize(
    "model, class_count, n, p",
    [
        (Lasso(), 0, 1000, 200),
        (LinearDiscriminantAnalysis(), 2, 50, 100),
        (RidgeClassifier(), 10, 1000, 50),
        (KNeighborsRegressor(), 0, 3000, 50),
    ],
)
def test_shape_on_which_sklearn_is_faster_takes_general_path(model, class_count, n, p):
    batch = draw_data("independent", class_count, n=n, p=p)
    assert "is faster" in get_general_path_reason(model, batch, list_requests(model, batch)[0].loss)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("form", ["leave-one-out", "bootstrap"])
def test_neighbors_match_sklearn_on_random_grids(weights, form):
    rng = np.random.default_rng(0)
    X = rng.integers(6, size=(3, 14, 2)) / 10
    batch = make_class_batch(X, (X.sum(2) > 0.5).astype(int))
    splits = make_splits(form, batch)
    splits = splits if splits.train is None else Splits(splits.test[..., :1].copy(), splits.train)
    model = KNeighborsClassifier(3, weights=weights)
    assert assert_matches_refits(model, batch, splits, Request(LOSSES["log"])) < 1


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler()], ids=repr)
@pytest.mark.parametrize("kind", ["scaled", "offset", "constant", "wide"])
def test_elastic_net_with_folded_scaling_matches_sklearn(scaler, kind):
    model, batch = make_pipeline(scaler, ElasticNet(0.05)), draw_data(kind, 0)
    for form in ("folds", "bootstrap", "whole"):
        splits = make_splits(form, batch)[:, :2]
        assert assert_matches_refits(model, batch, splits, list_requests(model, batch)[0]) == 0
