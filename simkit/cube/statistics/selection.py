"""Evaluate each estimator as a criterion for model selection."""

import json

import numpy as np
import xarray as xr

from simkit.core.learner import find_simplest_best
from simkit.cube.layout import assemble_derived_dataset
from simkit.cube.statistics.moments import average_replicates, summarize_tails
from simkit.exceptions import SettingError
from simkit.utils.validation import validate_choice


def selection(cube: xr.Dataset, against: str = "true_risk") -> xr.Dataset:
    """Choose along `model` with each estimator, in each replicate. A tie goes to the simpler model.

    Parameters
    ----------
    cube : xarray.Dataset
        A result of `simulate` with a `model` dimension.
    against : "true_risk" or "split_risk"
        The risk of the model refitted on all rows, or of the models that the estimator trained. The
        textbook's optimism concerns the second: with the first, the gain from refitting offsets it.

    Returns
    -------
    xarray.Dataset
        `chosen` is each replicate's choice. The rest are means over replicates, each with an `_mcse`:
        `frequency` of each model, `chosen_estimate`, `chosen_risk`, `regret` (that risk minus the best)
        and `optimism` (that risk minus its estimate). `heavy_tailed`, `median_regret` and `failed` are
        as in the cube.

    Examples
    --------
    >>> import simkit as sk
    >>> cube = sk.simulate(sk.Curve(np.exp, 0.1), sk.Polynomial([0, 3]), sk.KFold(5), n=40, reps=20)
    >>> selection(cube).frequency.values
    array([[0., 1.]])
    """
    validate_choice("risk", against, ["true_risk", "split_risk"])
    if not isinstance(cube, xr.Dataset) or "true_risk" not in cube or "rep" not in cube.dims:
        raise SettingError("selection needs a cube from simulate. To choose on your own data, use Tuned.")
    if "model" not in cube.dims:
        raise SettingError("selection needs several models to choose from: a path, or a dict of learners.")
    if against not in cube:
        raise SettingError("This cube has no split_risk. Run simulate with split_risk=True.")
    index = _find_chosen_indices(cube)
    has_choice, valid_index = index >= 0, index.clip(0)
    unlabeled = cube.drop_vars([name for name in cube.coords if "model" in cube[name].dims])
    risks, estimates = unlabeled[against], unlabeled.estimate
    estimate, risk = (
        estimates.isel(model=valid_index).where(has_choice),
        risks.isel(model=valid_index).where(has_choice),
    )
    regret = risk - risks.min("model")
    labels = cube.model.values[valid_index.values]
    chosen = index.copy(data=labels)
    median_regret, heavy_tailed = summarize_tails(regret)
    positions = cube.model.copy(data=np.arange(cube.sizes["model"]))
    variables = {
        "chosen": chosen
        if has_choice.all()
        else chosen.where(has_choice, np.nan if labels.dtype.kind in "iuf" else ""),
        **average_replicates(
            "frequency", (index == positions).where(has_choice).transpose(..., "model", "rep")
        ),
        **average_replicates("chosen_estimate", estimate),
        **average_replicates("chosen_risk", risk),
        **average_replicates("regret", regret),
        **average_replicates("optimism", risk - estimate),
        "median_regret": median_regret,
        "heavy_tailed": heavy_tailed | summarize_tails(risk - estimate)[1],
        "failed": regret.isnull().sum("rep"),
    }
    return assemble_derived_dataset(variables, cube.attrs | {"kind": "selection", "against": against})


def _find_chosen_indices(cube: xr.Dataset) -> xr.DataArray:
    """Return each choice's index along `model`, or -1. Reads one estimator of one cell at a time."""
    simplest_first = json.loads(cube.attrs.get("simplest_first", "[]"))
    ranks = {label: rank for rank, label in enumerate(simplest_first)}
    order = np.argsort([ranks.get(label, len(ranks)) for label in cube.model.values.tolist()], kind="stable")
    estimates = cube.estimate.transpose(..., "model", "rep")
    template = estimates.isel(model=0, drop=True)
    index = np.empty(template.shape, np.intp)
    for cell in np.ndindex(template.shape[:-1]):
        index[cell] = find_simplest_best(estimates.variable[cell].values.T, order)
    return xr.DataArray(index, template.coords, template.dims)
