import numpy as np
import pytest
from scipy.special import expit
from support.learner_cases import (
    assert_fits_are_independent_for_all_splits,
    iter_fit_rows,
    make_batch,
    make_splits_by_name,
)

from simkit.core.learner import Request
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.learners.linear.gradient_descent import GradientDescent
from simkit.learners.linear.logistic import Logistic

FULL_REQUEST = Request(Loss("brier", lambda y, prediction: (y - prediction) ** 2), coef=True, dof=True)


def draw_logistic_batch(B, n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(B, n, p))
    return make_batch(X, rng.random((B, n)) < expit(X[..., 0] + 0.5))


@pytest.mark.parametrize(
    ("n", "p", "steps"), [(40, 7, [30, 0, 1]), (70, 50, [5]), (12, 40, [2, 20]), (12, 40, [2])]
)
def test_gradient_descent_matches_reference_loop(n, p, steps):
    batch = draw_logistic_batch(2, n, p)
    for splits in make_splits_by_name(batch).values():
        fits = GradientDescent(steps, 0.3).fit(batch, splits, FULL_REQUEST)
        for b, s, train, test in iter_fit_rows(batch, splits):
            Z, path = np.insert(batch.X[b], 0, 1, axis=1), [np.zeros(1 + p)]
            for _ in range(max(steps)):
                residuals = expit(Z[train] @ path[-1]) - batch.y[b, train]
                path.append(path[-1] - 0.3 * residuals @ Z[train] / len(train))
            expected = np.array(path)[steps].T
            np.testing.assert_allclose(fits.coef[b, s], expected, atol=1e-12)
            np.testing.assert_allclose(fits.held_out[b, s, : len(test)], expit(Z[test] @ expected))


def test_gradient_descent_converges_to_maximum_likelihood():
    batch = draw_logistic_batch(1, 100, 3)
    converged, maximum_likelihood = (
        learner.fit(batch, Splits.whole(batch), FULL_REQUEST)
        for learner in (GradientDescent(3000, 1), Logistic())
    )
    np.testing.assert_allclose(converged.coef, maximum_likelihood.coef, atol=1e-8)
    assert converged.dof == pytest.approx(4)
    assert converged.vc == 4


def test_gradient_descent_dof_equals_label_sensitivity():
    """Compare with the sum of d(probability_i) / d(y_i) at y = 1/2, by finite differences."""
    n, epsilon = 30, 1e-6
    batch, perturbed_labels = draw_logistic_batch(1, n, 4), 0.5 + epsilon * np.eye(n)
    learner = GradientDescent([0, 1, 8, 40], 0.5)
    # The kernel takes labels of 0 and 1 only, so the perturbed descent runs in NumPy.
    Z, betas, expected = np.insert(batch.X[0], 0, 1, axis=1), np.zeros((5, n)), []
    for _ in range(41):
        expected.append((expit(Z @ betas) - 0.5).trace() / epsilon)
        betas -= 0.5 * Z.T @ (expit(Z @ betas) - perturbed_labels) / n
    dof = learner.fit(batch, Splits.whole(batch), FULL_REQUEST).dof
    np.testing.assert_allclose(dof.ravel(), np.array(expected)[[0, 1, 8, 40]], atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_gradient_descent_is_finite_with_divergent_rate():
    batch = draw_logistic_batch(1, 30, 3)
    fits = GradientDescent(50, 1e6).fit(batch, Splits.whole(batch), FULL_REQUEST)
    assert ((fits.held_out >= 0) & (fits.held_out <= 1)).all()
    assert fits.dof == 4


@pytest.mark.parametrize(("n", "p"), [(45, 6), (14, 30), (150, 9)])
def test_gradient_descent_fit_is_independent_of_other_fits(n, p):
    assert_fits_are_independent_for_all_splits(
        GradientDescent([3, 20], 0.5), draw_logistic_batch(3, n, p), FULL_REQUEST
    )


@pytest.mark.parametrize(("steps", "rate", "message"), [(2.5, 1, "integer"), (5, 0, "above 0; got 0")])
def test_gradient_descent_rejects_invalid_settings(steps, rate, message):
    with pytest.raises(SettingError, match=message):
        GradientDescent(steps, rate)
