"""Test that no claim is true by construction: some synthetic data reverses the outcome of each."""

from itertools import islice

import numpy as np
import pytest
from support.small_runs import STUDY_NAMES, run_small_study

import simkit as sk

OPPOSITE_OUTCOME = {"holds": "fails", "fails": "holds"}
MAX_SYNTHETIC_RESULTS, REPS = 150, 200


def make_synthetic_data(data, generate_values, rng):
    """Copy `data` with values from `generate_values(shape)`, negligible standard errors and no flags."""

    def make_variable(name, values):
        if name in ("heavy_tailed", "failed"):
            return np.zeros(values.shape, values.dtype)
        if name.endswith("_mcse"):
            return np.full(values.shape, 1e-9)
        if values.dtype.kind not in "fb":
            return values.values
        shape = [1 if dim == "rep" else size for dim, size in values.sizes.items()]
        numbers = np.broadcast_to(generate_values(shape), values.shape)
        if values.dtype == bool:
            return numbers > 0.5
        if "rep" not in values.dims:
            return numbers
        alternating_signs = (-1.0) ** values["rep"].variable.copy(data=np.arange(values.sizes["rep"]))
        return numbers + amplitude * rng.random(shape) * alternating_signs.set_dims(dict(values.sizes)).values

    amplitude = rng.choice([0, 0.01])
    return {
        key: dataset.copy(
            data={name: make_variable(name, values) for name, values in dataset.data_vars.items()}
        )
        for key, dataset in data.items()
    }


def resize_replicates(dataset):
    if "rep" in dataset.dims:
        dataset = dataset.isel(rep=np.zeros(REPS, int)).assign_coords(rep=np.arange(REPS))
    return dataset.assign_attrs(reps=REPS)


def iter_synthetic_data(data):
    rng, data = np.random.default_rng(0), {key: resize_replicates(dataset) for key, dataset in data.items()}
    for level in 0.5, 1.0, 0.0:
        yield make_synthetic_data(data, lambda shape, level=level: np.full(shape, level), rng)
    generators = [
        lambda shape: rng.random(shape),
        lambda shape: rng.normal(size=shape),
        lambda shape: 100 * rng.random(shape),
        lambda shape: np.full(shape, rng.choice([0, 0.5, 0.9, 0.95, 1])),
        lambda shape: rng.choice([-1, 1]) * np.arange(np.prod(shape)).reshape(shape) + rng.random(),
    ]
    while True:
        for generate_values in generators:
            yield make_synthetic_data(data, generate_values, rng)


def list_irreversible_claims(result):
    """List the claims whose outcome no synthetic data reversed."""
    remaining = {index: verdict.claim for index, verdict in enumerate(result.claims)}
    for data in islice(iter_synthetic_data(result.data), MAX_SYNTHETIC_RESULTS):
        with np.errstate(all="ignore"):
            claims = list(result.study.claims(data))
        if len(claims) == len(result.claims):
            remaining = {
                i: text
                for i, text in remaining.items()
                if claims[i].outcome != OPPOSITE_OUTCOME[claims[i].expect]
            }
        if not remaining:
            break
    return list(remaining.values())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", STUDY_NAMES)
def test_claim_outcome_is_reversed_by_synthetic_data(name):
    result = run_small_study(name)
    assert result.claims
    assert list_irreversible_claims(result) == []


@pytest.mark.slow
def test_claim_that_cannot_fail_is_detected():
    class TautologicalStudy(sk.Study):
        def run(self):
            self.simulate(sk.LinearGaussian([1]), sk.LeastSquares(), sk.TrainingError(), n=10)

        def claims(self, data):
            bias = sk.measure(data["cube"], "bias")
            yield sk.Claim("falsifiable", bias, below=0)
            yield sk.Claim("tautology", abs(bias), above=-1)

    assert list_irreversible_claims(sk.run_study(TautologicalStudy, reps=40)) == ["tautology"]
