"""The bias-variance decomposition of a learner's squared risk.

Datasets are divided into groups. A group shares one target function and one set of evaluation points, so the
mean and variance of its predictions estimate both terms without bias. The variance between groups gives
their standard errors.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from simkit.core.batch import Batch
from simkit.core.learner import Request
from simkit.core.splits import Splits
from simkit.cube.layout import assemble_dataset
from simkit.cube.statistics.moments import MaskedMoments
from simkit.distributions.base import Sample
from simkit.distributions.risk.evaluator import TrueRiskEvaluator
from simkit.distributions.sampler import ReplicateSampler
from simkit.distributions.univariate import Curve, Legendre
from simkit.estimators.criteria import TrainingError
from simkit.exceptions import SettingError
from simkit.simulation.acceleration import accelerate_experiment
from simkit.simulation.cell import Cell
from simkit.simulation.experiment import Experiment
from simkit.utils.blas_threads import limit_blas_threads
from simkit.utils.chunking import iter_slices
from simkit.utils.resources import require_memory
from simkit.utils.validation import validate_number

# These limits determine which random numbers are drawn, so changing one changes the results.
_MIN_GROUPS, _MAX_GROUPS = 8, 256
_MIN_POINTS, _MAX_POINTS = 8, 512
_MAX_CHUNK_VALUES = 2**23

_MAX_REPS = 10**8
_BYTES_PER_TERM = 100  # for one candidate in one group, with the temporary arrays of the summaries


def decompose(
    distribution: Any,
    learner: Any,
    *,
    n: ArrayLike | None = None,
    reps: int,
    seed: int = 0,
    accelerate: bool = True,
) -> xr.Dataset:
    """Decompose a learner's expected squared risk: `risk` = `bias_squared` + `variance` + `noise`.

    The bias is that of the average predictor over datasets, against E[y | x]. Each term is estimated
    without bias, so a `bias_squared` near 0 can be slightly negative.

    Parameters
    ----------
    distribution, learner, n, reps, seed, accelerate
        As in `simulate`. The distribution must have a known E[y | x].

    Returns
    -------
    xarray.Dataset
        The four terms, each with an `_mcse`, and `heavy_tailed`. A grid over `noise` becomes the dimension
        `noise_setting`.

    Examples
    --------
    >>> import simkit as sk
    >>> terms = decompose(sk.Curve(lambda x: np.sin(np.pi * x)), sk.Polynomial(0), n=2, reps=40_000)
    >>> round(float(terms.bias_squared), 2), round(float(terms.variance), 2)
    (0.5, 0.25)
    """
    reps = validate_number("reps", reps, 4, _MAX_REPS, integer=True)
    experiment = Experiment.from_arguments(
        distribution, learner, TrainingError(), n=n, loss="squared", seed=seed
    )
    experiment = accelerate_experiment(experiment, accelerate)
    with limit_blas_threads(), np.errstate(all="ignore"):
        results = [_decompose_cell(cell, reps) for cell in experiment.cells]
    outer_axes = [
        replace(axis, name=f"{axis.name}_setting") if axis.name in results[0] else axis
        for axis in experiment.outer_axes
    ]
    dims, shape = (*(axis.name for axis in outer_axes), "model"), (*experiment.outer_shape, -1)
    variables = {name: (dims, np.reshape([result[name] for result in results], shape)) for name in results[0]}
    attrs = experiment.attrs | {"kind": "decomposition", "reps": reps}
    return assemble_dataset(variables, [*outer_axes, experiment.model_axis], experiment.parameters, attrs)


def _decompose_cell(cell: Cell, reps: int) -> dict[str, np.ndarray]:
    sampler = cell.sampler
    if isinstance(sampler.distribution, Legendre):  # each replicate has its own target, so groups are pairs
        byte_count = _BYTES_PER_TERM * reps * len(cell.learner.candidates)
        require_memory(byte_count, f"A decomposition of {reps:,} replicates", "Lower reps.")
        chunks = (
            sampler.draw_replicates(chunk.start, chunk.stop) for chunk in iter_slices(reps, _MAX_GROUPS)
        )
        terms = np.concatenate([_compute_terms(cell, chunk, _iter_pairs(chunk)) for chunk in chunks], axis=2)
    else:
        max_group_count = max(_MIN_GROUPS, _MAX_CHUNK_VALUES // (sampler.n * sampler.distribution.width))
        group_count = min(_MAX_GROUPS, reps // 2, max_group_count)
        reference_datasets = sampler.draw_replicates(0, group_count)
        terms = _compute_terms(cell, reference_datasets, _iter_round_robin(sampler, group_count, reps))
    terms_by_name = dict(zip(("bias_squared", "variance", "noise"), terms, strict=True), risk=terms.sum(0))
    moments, summaries = MaskedMoments(~np.isnan(terms_by_name["risk"])), {}
    for name, values in terms_by_name.items():
        summaries[name], summaries[f"{name}_mcse"] = moments.compute_mean(values)
    return summaries | {"heavy_tailed": moments.is_heavy_tailed(terms_by_name["risk"])}


def _iter_pairs(datasets: TrueRiskEvaluator) -> Iterator[tuple[slice, Batch]]:
    """Yield (groups, batch) for `datasets`, and for a second dataset from each one's target function."""
    yield slice(None), datasets.batch
    for groups, batch, rows in datasets.iter_test_samples(datasets.batch.n, "partner", 1):
        yield groups, replace(batch, X=rows.X, y=rows.y, keys=~batch.keys)


def _iter_round_robin(
    sampler: ReplicateSampler, group_count: int, reps: int
) -> Iterator[tuple[slice, Batch]]:
    """Yield (groups, batch) such that replicate r belongs to group r % `group_count`."""
    for block in iter_slices(reps, sampler.block_size):
        batch, offset = sampler.draw_replicates(block.start, block.stop).batch, 0
        while offset < len(batch):
            group = (block.start + offset) % group_count
            count = min(group_count - group, len(batch) - offset)
            yield slice(group, group + count), batch[offset : offset + count]
            offset += count


def _make_evaluation_points(
    cell: Cell, reference_datasets: TrueRiskEvaluator
) -> tuple[Sample, np.ndarray | float]:
    """Return each group's evaluation points, and Var(y | x) at them."""
    distribution, batch = cell.sampler.distribution, reference_datasets.batch
    rule = distribution.quadrature(batch.n, cell.learner.traits, cell.loss)
    if rule is not None and rule.size <= _MAX_POINTS:
        points = rule.nodes(batch)
    else:
        max_point_count = _MAX_CHUNK_VALUES // (len(batch) * max(batch.p, len(cell.learner.candidates)))
        point_count = min(max(max_point_count, _MIN_POINTS), _MAX_POINTS)
        points = Sample.join(
            [rows for *_, rows in reference_datasets.iter_test_samples(point_count, "points", 1)]
        )
    if points.mean is None or not (batch.target is None or isinstance(distribution, Legendre)):
        raise SettingError(
            f"decompose needs one known E[y | x] and one set of new points for all datasets, which "
            f"{distribution} does not have. Use Regression, Classification, Curve or LinearGaussian."
        )
    if batch.n_classes:
        return points, points.mean * (1 - points.mean)
    return points, np.square(
        distribution.noise if isinstance(distribution, Curve | Legendre) else points.noise
    )


def _compute_terms(
    cell: Cell, reference_datasets: TrueRiskEvaluator, batches: Iterable[tuple[slice, Batch]]
) -> np.ndarray:
    """Compute each group's squared bias, variance and noise, with shape (3, M, groups).

    For k predictions with mean m and sample variance s^2, (m - E[y | x])^2 - s^2 / k is unbiased for the
    squared bias.
    """
    points, noise = _make_evaluation_points(cell, reference_datasets)
    assert points.mean is not None
    shape = len(reference_datasets.batch), points.X.shape[1], len(cell.learner.candidates)
    count, mean, sum_of_squares = np.zeros((shape[0], 1, 1)), np.zeros(shape), np.zeros(shape)
    for groups, batch in batches:  # Welford's update
        request = Request(cell.loss, new=points.X if len(points.X) == 1 else points.X[groups])
        predictions = cell.learner.fit(batch, Splits.whole(batch, predict=False), request).at_new
        assert predictions is not None
        deviation = predictions[:, 0] - mean[groups]
        count[groups] += 1
        mean[groups] += deviation / count[groups]
        sum_of_squares[groups] += deviation * deviation * (1 - 1 / count[groups])
    variance = sum_of_squares / (count - 1)
    # A quadrature rule for polynomials reports the target's non-polynomial residual as noise, but it is bias.
    residual = 0 if reference_datasets.batch.n_classes else np.square(points.noise) - noise
    bias_squared = (mean - points.mean[..., None]) ** 2 - variance / count + np.asarray(residual)[..., None]
    terms = np.stack(np.broadcast_arrays(bias_squared, variance, np.asarray(noise)[..., None]))
    return np.average(terms, axis=2, weights=points.weights).swapaxes(1, 2)
