import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from support.learner_cases import assert_fits_are_independent_for_all_splits, make_splits_by_name

import simkit as sk
from simkit.core.batch import Batch
from simkit.core.learner import Request
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.kernels.logistic import multinomial

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
REQUEST = Request(Loss("brier", lambda y, prediction: (y - prediction) ** 2), coef=True)


def make_multiclass_batch(X, y, class_count):
    return Batch(X, y.astype(float), np.arange(len(X), dtype=np.uint64), np.arange(class_count))


def draw_multiclass_batch(B, n, p, class_count, seed=0, signal=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(B, n, p))
    logits = X @ rng.normal(size=(p, class_count)) * signal / np.sqrt(p)
    return make_multiclass_batch(X, (logits + rng.gumbel(size=logits.shape)).argmax(2), class_count)


def fit_all_rows(batch, alpha, request=REQUEST):
    return sk.Logistic(alpha).fit(batch, Splits.whole(batch), request).map(lambda array: array[0, 0, :, 0])


def assert_matches_sklearn(batch, splits, alphas):
    fits = sk.Logistic(alphas).fit(batch, splits, REQUEST)
    for s in range(min(len(splits), 3)):
        test, train = splits.rows_of(0, s, batch.n)
        X, y = batch.X[0], batch.y[0].astype(int)
        for m, alpha in enumerate(alphas):
            expected = np.zeros((batch.n, batch.n_classes))
            model = LogisticRegression(alpha=alpha, solver="newton-cholesky", tol=1e-12)
            classes = np.unique(y[train])
            expected[:, classes] = model.fit(X[train], y[train]).predict_proba(X) if len(classes) > 1 else 1
            np.testing.assert_allclose(fits.held_out[0, s, : len(test), m], expected[test], atol=1e-8)


def test_multinomial_matches_sklearn_on_all_splits():
    batch = draw_multiclass_batch(1, 45, 4, 4)
    for splits in make_splits_by_name(batch).values():
        assert_matches_sklearn(batch, splits, [0.1, 10])


@settings(max_examples=15)
@given(st.integers(8, 90), st.integers(1, 20), st.integers(3, 7), st.floats(-2, 2), st.floats(0, 6))
def test_multinomial_matches_sklearn_for_random_shapes(n, p, class_count, log_alpha, signal):
    batch = draw_multiclass_batch(1, n, p, class_count, seed=n, signal=signal)
    assert_matches_sklearn(batch, Splits.from_folds(np.arange(n)[None] % 2, 2), [10**log_alpha])


def test_multinomial_gives_probability_zero_to_classes_without_training_rows():
    X = np.random.default_rng(0).normal(size=(1, 40, 3))
    batch = make_multiclass_batch(X, np.arange(40)[None] // 10, 4)
    pairs = [(np.arange(start, 40), np.arange(40)) for start in (10, 20, 30)]  # three, two and one class
    assert_matches_sklearn(batch, Splits.from_lists([pairs], 40), [1.0])


@pytest.mark.parametrize("max_factor_elements", [0, 2**23])
@pytest.mark.parametrize("n, p, class_count", [(40, 300, 4), (300, 12, 50), (200, 120, 5)])
def test_multinomial_gradient_vanishes_for_large_models(n, p, class_count, max_factor_elements, monkeypatch):
    monkeypatch.setattr(multinomial, "_MAX_FACTOR_ELEMENTS", max_factor_elements)
    batch = draw_multiclass_batch(1, n, p, class_count, signal=3)
    fits = fit_all_rows(batch, 0.05)
    residuals = fits.held_out - np.eye(class_count)[batch.y[0].astype(int)]
    np.testing.assert_allclose(batch.X[0].T @ residuals + 0.05 * fits.coef[1:], 0, atol=1e-7)
    np.testing.assert_allclose(residuals.sum(0), 0, atol=1e-7)


def test_multinomial_without_penalty_matches_statsmodels_in_any_units():
    batch = draw_multiclass_batch(1, 200, 3, 4)
    reference = sm.MNLogit(batch.y[0], sm.add_constant(batch.X[0])).fit(disp=False)
    X = batch.X * [1e-6, 1, 1e6] + [0, 1e5, 0]
    X = np.concatenate([X, X[..., :1], np.full((1, 200, 1), 0.1)], axis=2)  # a duplicate and a constant
    fits = fit_all_rows(make_multiclass_batch(X, batch.y, 4), 0, Request(REQUEST.loss, dof=True))
    np.testing.assert_allclose(fits.held_out, reference.predict(), atol=1e-8)
    assert fits.dof[0] == reference.params.size


def test_multinomial_without_penalty_separates_separable_classes():
    batch = draw_multiclass_batch(1, 30, 40, 3)
    np.testing.assert_allclose(fit_all_rows(batch, 0).held_out, np.eye(3)[batch.y[0].astype(int)], atol=1e-6)


def test_multinomial_dof_is_trace_of_weighted_hat_matrix():
    batch = draw_multiclass_batch(1, 60, 3, 3)
    fits = fit_all_rows(batch, 4.0, Request(REQUEST.loss, dof=True))
    rows = zip(fits.held_out, sm.add_constant(batch.X[0]), strict=True)
    information = sum(np.kron(np.diag(P) - np.outer(P, P), np.outer(z, z)) for P, z in rows)
    penalty = np.diag(np.tile([0, 4.0, 4, 4], 3))
    assert fits.dof[0] == pytest.approx((np.linalg.pinv(information + penalty, 1e-12) @ information).trace())


def test_multinomial_fit_is_independent_of_other_fits():
    batch = draw_multiclass_batch(3, 40, 5, 6)
    assert_fits_are_independent_for_all_splits(sk.Logistic([0, 2]), batch, REQUEST)


@pytest.mark.parametrize("learner", [sk.Logistic(1), sk.Screen(2, sk.Logistic(1))])
def test_multinomial_coefficients_give_predicted_probabilities(learner):
    batch = draw_multiclass_batch(1, 50, 3, 4)
    model = sk.fit(batch.X[0], np.array(list("abcd"))[batch.y[0].astype(int)], learner)
    expected = softmax(model.coef[0] + batch.X[0] @ model.coef[1:], axis=1)
    np.testing.assert_allclose(model.predict_proba(batch.X[0]), expected)
