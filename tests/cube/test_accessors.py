import inspect

import numpy as np
import pytest
from support.report_cases import draw_noise, make_cube

import simkit as sk
from simkit.cube.accessors import get_interval_levels, select_interval_estimators

# The exported estimators that have a default `level`, which their repr omits.
INTERVAL_CLASSES = [
    cls
    for name in sk.__all__
    if isinstance(cls := getattr(sk, name), type) and issubclass(cls, sk.Estimator) and hasattr(cls, "level")
]


class CustomInterval(sk.Estimator):
    def __init__(self, description=""):
        self.description = description

    def estimate(self, problem):
        value = sk.TrainingError().estimate(problem).value
        return sk.Estimate(value, value - 1, value + 1)

    def note(self, problem):
        return self.description


def simulate_estimators(estimators):
    learner = sk.Tuned(sk.Ridge([1, 10]), by=sk.KFold(2))  # BiasCorrected requires a tuned learner
    return sk.simulate(sk.LinearGaussian([1]), learner, estimators, n=40, reps=3, n_jobs=1)


@pytest.mark.slow
def test_get_interval_levels_reads_default_and_explicit_levels():
    assert len(INTERVAL_CLASSES) >= 5
    estimators = {"point": sk.KFold(5)}
    for cls in INTERVAL_CLASSES:
        inner = sk.ForwardChaining(5) if cls is sk.TimeBlockInterval else sk.KFold(5)
        arguments = [inner] if "estimator" in inspect.signature(cls).parameters else []
        estimators |= {cls.__name__: cls(*arguments), f"{cls.__name__} at 0.8": cls(*arguments, level=0.8)}
    expected = {label: estimator.level for label, estimator in estimators.items() if label != "point"}
    assert get_interval_levels(simulate_estimators(estimators)) == expected


def test_get_interval_levels_supports_custom_estimators():
    estimators = {
        "point": sk.KFold(2),
        "unknown": CustomInterval(),
        "noted": CustomInterval("A 99.9% interval."),
    }
    cube = simulate_estimators(estimators)
    assert get_interval_levels(cube) == {"unknown": None, "noted": 0.999}
    assert get_interval_levels(cube.sel(estimator="noted")) == {"noted": 0.999}
    assert select_interval_estimators(cube).estimator.values.tolist() == ["unknown", "noted"]


@pytest.mark.parametrize("half_width", [1, np.nan])
def test_get_interval_levels_depends_on_bounds_and_not_on_class_name(half_width):
    cube = make_cube({"a": draw_noise(1)}, half_width=half_width)  # its stored repr is that of KFold
    assert get_interval_levels(cube) == ({"a": None} if half_width == 1 else {})
