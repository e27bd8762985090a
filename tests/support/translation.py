"""Compare a translated scikit-learn model with its refits."""

import numpy as np

from simkit.learners.conversion import as_learner
from simkit.translation.acceleration import accelerate_learner
from simkit.translation.translated_learner import find_undefined_fits


def translate_model(model, batch, loss):
    """Return the translated learner, and fail if `model` takes the general path."""
    learner, records = accelerate_learner(as_learner(model), batch[:1], loss)
    assert [record["path"] for record in records] == ["compiled"], records
    return learner


def get_general_path_reason(model, batch, loss):
    """Return why `model` is not translated, or "" if it is."""
    return accelerate_learner(as_learner(model), batch[:1], loss)[1][0]["reason"]


def assert_matches_refits(model, batch, splits, request, tolerance=1e-8):
    """Compare all predictions with scikit-learn's. Return the fraction of fits that it had to refit."""
    learner = translate_model(model, batch, request.loss)
    actual, expected = (each.fit(batch, splits, request) for each in (learner, learner.general))
    is_test_row = splits.test >= 0
    np.testing.assert_allclose(
        actual.held_out[is_test_row], expected.held_out[is_test_row], tolerance, tolerance
    )
    if request.new is not None:
        np.testing.assert_allclose(actual.at_new, expected.at_new, tolerance, tolerance)
    return find_undefined_fits(learner.fast.fit(batch, splits, request), splits).mean()
