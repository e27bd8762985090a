"""Compare two computations of the same replicates, up to rounding error."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simkit.cube.blocks import Block

_RELATIVE_TOLERANCE = 1e-7
_ABSOLUTE_TOLERANCE = 1e-12  # times the typical loss


class Difference(NamedTuple):
    """The first value of `variable` that differs for `output`."""

    output: str | None
    variable: str
    rep: int
    expected: float
    actual: float


def iter_differences(expected: Block, actual: Block) -> Iterator[Difference]:
    """Compare `actual` with `expected`, which has at least its outputs, models and replicates."""
    start = actual.replicates.start
    reps = slice(start - expected.replicates.start, actual.replicates.stop - expected.replicates.start)
    index_by_model = {model: index for index, model in enumerate(expected.replicates.models)}
    columns = [index_by_model[model] for model in actual.replicates.models]
    # The loss of a perfect fit is rounding error, which differs between machines.
    absolute_tolerance = _ABSOLUTE_TOLERANCE * _compute_typical_loss(expected)
    for output in reversed(actual.replicates.outputs):  # the true risk first, since it points to the data
        for name in ["true_risk"] if output is None else ["estimate", "lower", "upper", "split_risk"]:
            new, old = _get_values(actual, name, output), _get_values(expected, name, output)[columns, reps]
            is_close = np.isclose(new, old, rtol=_RELATIVE_TOLERANCE, atol=absolute_tolerance, equal_nan=True)
            if not is_close.all():
                model, offset = np.argwhere(~is_close)[0]
                yield Difference(output, name, start + offset, old[model, offset], new[model, offset])


def _get_values(block: Block, name: str, output: str | None) -> np.ndarray:
    """Return an array of shape (M, replicates), which is NaN if `block` lacks the variable."""
    if name not in block.variables:
        return np.full(block.variables["estimate"].shape[1:], np.nan)
    values = block.variables[name]
    return values if output is None else values[block.replicates.estimator_labels.index(output)]


def _compute_typical_loss(block: Block) -> float:
    losses = np.abs(block.variables.get("true_risk", block.variables["estimate"]))
    finite_losses = losses[np.isfinite(losses)]
    return float(np.median(finite_losses)) if finite_losses.size else 0.0
