"""Which models are translated, and how single fits go back to scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVR
from support.learner_cases import draw_batch, make_splits
from support.translation import assert_matches_refits, get_general_path_reason, translate_model

import simkit as sk
from simkit.core.learner import Request
from simkit.core.losses import LOSSES
from simkit.translation import registry
from simkit.translation.translated_learner import mark_undefined_fits

SQUARED = LOSSES["squared"]


class CustomRidge(Ridge):
    pass


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (SVR(), "SVR has no translation"),
        (CustomRidge(), "CustomRidge is a subclass of Ridge"),
        (Ridge(solver="sag"), "solver='sag'"),
        (make_pipeline(MinMaxScaler(clip=True), Ridge()), "clip=True"),
    ],
)
def test_unsupported_model_records_reason(model, reason):
    assert reason in get_general_path_reason(model, draw_batch("plain", 20, 4), SQUARED)


def test_undeclared_parameter_prevents_translation(monkeypatch):
    rule = registry.find_rule(Ridge())
    monkeypatch.setitem(registry._RULES, Ridge, replace(rule, free=set(rule.free) - {"copy_X"}))
    assert "copy_X is unknown" in get_general_path_reason(Ridge(), draw_batch("plain", 20, 4), SQUARED)


def test_path_keeps_order_of_candidates():
    path = sk.Path(
        make_pipeline(StandardScaler(), Ridge()),
        ridge__alpha=[30, 0.1],
        standardscaler=[StandardScaler(), "passthrough", MinMaxScaler()],
    )
    batch = draw_batch("plain", 20, 4, datasets=1)
    assert assert_matches_refits(path, batch, make_splits("folds", batch), Request(SQUARED)) == 0


@pytest.mark.parametrize("form", ["whole", "ragged"])
def test_undefined_fits_are_refitted_by_sklearn(monkeypatch, form):
    batch = draw_batch("plain", 20, 4)
    splits, request = make_splits(form, batch), Request(SQUARED, new=batch.X[:, :3] + 1, coef=True)
    path = sk.Path(Ridge(), alpha=[1, 10])
    learner = translate_model(path, batch, SQUARED)
    expected = learner.fit(batch, splits, request)
    is_undefined = np.arange(4 * len(splits)).reshape(2, -1, 2) % 3 == 0
    monkeypatch.setattr(learner, "_fit_fast", lambda *_: mark_undefined_fits(expected, is_undefined))
    actual = learner.fit(batch, splits, request)
    np.testing.assert_allclose(actual.held_out[splits.test >= 0], expected.held_out[splits.test >= 0])
    np.testing.assert_allclose(actual.at_new, expected.at_new)
    np.testing.assert_allclose(actual.coef, expected.coef)
