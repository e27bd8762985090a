"""Build cubes with known errors for the tests of reports, tables and figures."""

from functools import cache

import numpy as np

import simkit as sk
from simkit.cube.layout import REPLICATE_VARIABLES, Axis, assemble_dataset, make_attributes
from simkit.cube.statistics.summaries import summarize_cell

SPECIAL_LABELS = [
    "<script>alert(1)</script>",
    "=1+1",
    "$x_1",
    "50%",
    r"$\nosuch{$",
    "_hidden",
    "[red]a[/red] :smile:",
    "\x1b[2Jb\x07",
    '"><img src=http://localhost/x>',
    "a|b & c\nd",
    "交差検証",
    "w" * 150,
]


def make_cube(errors, risk=None, outer_dims=(), models=None, half_width=None, **attrs):
    """Make a cube in which estimate = risk + `errors[label]`, an array of shape (*outer_dims, model, rep)."""
    axes = [Axis(name, labels) for name, labels in dict(outer_dims).items()]
    reps = np.shape(next(iter(errors.values())))[-1]
    shape = (*(len(axis.labels) for axis in axes), len(models or [0]), reps)
    risk = np.broadcast_to(1 + np.random.default_rng(0).random(shape) / 5 if risk is None else risk, shape)
    with np.errstate(invalid="ignore"):
        replicates = {
            "true_risk": risk,
            "estimate": np.stack([risk + error for error in errors.values()], -3),
        }
    if half_width is not None:
        replicates |= {
            "lower": replicates["estimate"] - half_width,
            "upper": replicates["estimate"] + half_width,
        }
    outer_names = tuple(axis.name for axis in axes)
    cells = [
        summarize_cell({name: array[index] for name, array in replicates.items()})
        for index in np.ndindex(shape[:-2])
    ]
    variables = {
        name: (outer_names + REPLICATE_VARIABLES[name], np.array(array)) for name, array in replicates.items()
    }
    for name, (dims, first_values) in cells[0].items():
        variables[name] = (
            outer_names + dims,
            np.reshape([cell[name][1] for cell in cells], shape[:-2] + first_values.shape),
        )
    axes += [Axis("estimator", list(errors)), Axis("model", models or ["m"], bool(models))]
    settings = {"estimators": {str(label): "KFold(k=5)" for label in errors}}
    attributes = make_attributes("simulation", "squared", 0, settings=settings, notes=attrs.pop("notes", {}))
    return assemble_dataset(
        variables, [*axes, Axis("rep", np.arange(reps))], {}, attributes | {"reps": reps} | attrs
    )


def draw_noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape or 400)


@cache
def make_biased_cube():
    """Make estimators with a negative bias ("low"), no bias ("fair") and a positive bias ("high")."""
    errors = {"low": -0.5 + draw_noise(1) / 10, "fair": draw_noise(2) / 5, "high": 0.3 + draw_noise(3) / 10}
    return make_cube(errors, notes={"low": "It aims low."})


@cache
def make_sample_size_cube():
    scale = np.array([4, 2, 1, 0.5])[:, None, None]
    errors = {
        "low": scale * (-0.1 + draw_noise(1, 4, 1, 400) / 50),
        "fair": scale * draw_noise(2, 4, 1, 400) / 20,
    }
    return make_cube(errors, outer_dims={"n": [20, 40, 80, 160]})


@cache
def make_heavy_tailed_cube():
    outlier_errors = draw_noise(1) + np.where(np.arange(400) == 7, 1e12, 0)
    return make_cube({"tame": draw_noise(2), "wild": outlier_errors})


@cache
def make_special_label_cube():
    """Make a cube whose labels contain markup, formulas and control characters."""
    errors = {label: draw_noise(i, 2, 1, 40) for i, label in enumerate(SPECIAL_LABELS)}
    notes = {SPECIAL_LABELS[0]: SPECIAL_LABELS[4]}
    return make_cube(
        errors,
        outer_dims={"distribution": [SPECIAL_LABELS[0], SPECIAL_LABELS[4]]},
        notes=notes,
        loss=SPECIAL_LABELS[4],
    )


@cache
def simulate_path_cube():
    estimators = {"CV": sk.KFold(5), "training": sk.TrainingError()}
    return sk.simulate(sk.Curve(np.exp, 0.3), sk.Polynomial([3, 0, 1, 2]), estimators, n=60, reps=200)
