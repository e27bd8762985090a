"""Run each built-in study once, at a reduced size."""

from functools import cache

import simkit as sk
from simkit.study.discovery import read_study_sources

STUDY_NAMES = list(read_study_sources())

_REDUCED_SETTINGS = {
    "audit-power": {"reps": 1},
    "coverage": {"p": 5, "repeats": 2},
    "leak-sizes": {"n": [80, 100], "p": 6, "trees": 2},
    "oversampling": {"n": 200, "trees": 5, "prevalence": 0.2},
    "script-audit": {"stride": 100},
    "small-samples": {"n": [20, 40], "svm_n": [20], "p": 10},
    "tuning-bias": {"p": 100},
    "wrong-cv": {"p": 200, "keep": 10},
}
"""Overrides for the studies that are still slow at reps=40."""


@cache
def run_small_study(name):
    return sk.run_study(name, n_jobs=1, progress=False, **{"reps": 40} | _REDUCED_SETTINGS.get(name, {}))
