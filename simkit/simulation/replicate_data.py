"""Regenerate the data of one replicate, for inspection or debugging."""

from collections.abc import Mapping
from typing import Any

from simkit.core.input_validation import validate_seed
from simkit.distributions.base import require_dataset_memory
from simkit.distributions.function_adapter import as_distribution
from simkit.distributions.sampler import ReplicateSampler
from simkit.exceptions import SettingError
from simkit.simulation.experiment import expand_distributions
from simkit.utils.limits import MAX_ROWS
from simkit.utils.validation import format_suggestion, validate_choice, validate_number


def dataset(
    distribution: Any,
    *,
    n: int | None = None,
    rep: int,
    seed: int = 0,
    where: Mapping[str, Any] | None = None,
    groups: bool = False,
) -> tuple[Any, ...]:
    """Regenerate X and y of replicate `rep`, as `simulate` passes them to a user's function.

    Parameters
    ----------
    distribution, seed
        As passed to `simulate`. A function's label is part of its seed, so pass the whole dict or grid.
    n : int, optional
        The replicate's number of rows, unless `where` gives it.
    rep : int
        The replicate's index.
    where : dict, optional
        Selects from a dict or grid of distributions, as `cube.sel` would: `{"distribution": "noisy"}` or
        `{"rho": 0.5}`. Each entry of a cube's `failures` has one.
    groups : bool
        Also return each row's group, or None if there are none.

    Returns
    -------
    tuple
        `(X, y)`, or `(X, y, groups)` with `groups=True`.

    Examples
    --------
    >>> import simkit as sk
    >>> line = sk.LinearGaussian([1.0])
    >>> cube = sk.simulate(line, sk.LeastSquares(), lambda X, y: y.var(), n=10, reps=50)
    >>> X, y = dataset(line, n=10, rep=37)
    >>> bool(y.var() == cube.estimate.sel(rep=37).item())
    True
    """
    rep, where = validate_number("rep", rep, 0, integer=True), dict(where or {})
    n = where.pop("n", n)
    n = None if n is None else validate_number("n", n, 1, MAX_ROWS, integer=True)
    axes, labeled_distributions = expand_distributions(distribution)
    flat_index, axis_names = 0, [axis.name for axis in axes]
    if unknown_names := [name for name in where if name not in axis_names]:
        name = unknown_names[0]
        raise SettingError(
            f"where cannot select along {name!r}. {format_suggestion(name, [*axis_names, 'n'])}"
        )
    for axis in axes:
        labels = list(axis.labels)
        if axis.name not in where and len(labels) > 1:
            raise SettingError(
                f"where must select a {axis.name}, as in where={{{axis.name!r}: {labels[0]!r}}}."
            )
        label = validate_choice(axis.name, where.get(axis.name, labels[0]), labels)
        flat_index = flat_index * len(labels) + labels.index(label)
    label, argument = labeled_distributions[flat_index]
    converted = as_distribution(argument, label, n, None)
    require_dataset_memory("n", converted.size(n), converted.width)
    batch = (
        ReplicateSampler(converted, converted.size(n), validate_seed(seed))
        .draw_replicates(rep, rep + 1)
        .batch
    )
    X, y = batch.decode(batch.X[0]), batch.labels(batch.y[0])
    return (X, y, None if batch.units is None else batch.units[0].copy()) if groups else (X, y)
