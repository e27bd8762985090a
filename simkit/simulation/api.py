"""`simulate`: measure error estimators against the true risk."""

import os
from collections.abc import Callable
from contextlib import closing
from typing import Any

import xarray as xr
from numpy.typing import ArrayLike

from simkit.core.losses import Loss
from simkit.execution.config import ParallelConfig
from simkit.execution.progress import ProgressBar
from simkit.simulation.acceleration import accelerate_experiment
from simkit.simulation.experiment import Experiment
from simkit.simulation.runner import SimulationRunner
from simkit.utils.limits import require_count
from simkit.utils.validation import validate_number

_MAX_REPS = 10**15  # only reachable as the cap of a run with `precision`


def simulate(
    distribution: Any,
    learner: Any,
    estimators: Any,
    *,
    n: ArrayLike | None = None,
    reps: int,
    loss: str | Loss | Callable[..., Any] | None = None,
    seed: int = 0,
    n_jobs: int = -1,
    test_size: int | None = None,
    split_risk: bool = False,
    precision: float | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    accelerate: bool = True,
) -> xr.Dataset:
    """Draw `reps` datasets, and compare each estimate of the learner's error with its true risk.

    A replicate's numbers follow from the seed, the distribution, n and its index. They are the same
    whatever the number of jobs, the back end, `reps`, or the other estimators and sizes in the run.

    Parameters
    ----------
    distribution : Distribution or function, or a dict or `grid` of them
        A function takes `(rng, n)` and returns `X, y` or `X, y, groups`.
    learner : Learner or scikit-learn estimator, or a dict of them
        The candidates of a path, and the members of a dict, are concatenated along `model`.
    estimators : Estimator, scikit-learn splitter or function, or a list or dict of them
        A function takes `(X, y)` and returns an error. It also gets `learner`, `loss`, `rng` or `groups`
        if it names them.
    n : int or sequence of int
        Rows in each dataset. Only a distribution with rows of its own, such as `FixedDesign`, needs none.
    reps : int
        Replicates for each distribution and n. With `precision`, the maximum.
    loss : str or function, optional
        "squared", "absolute", "zero_one", "log", "brier", "auc" (1 - AUC), or `(y, prediction) -> losses`.
        A metric of `evaluate_learners` is accepted too. If higher is better, as for "f1", the loss is 1 - F1.
        The default is zero-one for classification and squared for regression.
    seed : int
        The root of all random streams.
    n_jobs : int
        How many cores to use; -1 is all, and -2 all but one. With 1, everything runs in the calling thread.
        Inside `joblib.parallel_config(backend="dask")`, the cluster does the work.
    test_size : int, optional
        Fresh rows per replicate for a true risk that has no closed form; 1,000 by default.
    split_risk : bool
        Also compute the mean true risk of the models that each estimator trained.
    precision : float, optional
        Stop once every bias has at most this Monte Carlo standard error and none is heavy-tailed.
    out : path, optional
        A netCDF file for the cube. Work is saved as it is done, and the same call resumes. A call that adds
        replicates, estimators, sizes, learners, path values or distributions computes only those. A large
        cube stays on disk.
    overwrite : bool
        Replace what is at `out`, once the new run is finished.
    progress : bool, optional
        Show progress on stderr. By default, only on a terminal or in a notebook.
    accelerate : bool
        Run scikit-learn models as equivalent built-in learners where possible. The attribute `acceleration`
        records which path each model took, and why. A stored run continues on the path that began it.

    Returns
    -------
    xarray.Dataset
        `estimate` and `true_risk` for each replicate, and summaries such as `bias`, `variance` and `rmse`,
        each with its `_mcse`. A replicate in which a component raised or gave NaN is NaN and counted in
        `failed`, and the attribute `failures` holds the causes.

    Raises
    ------
    SettingError
        Before any work: the settings are impossible, the cube would not fit, or `out` is unwritable, in
        use or holds a different experiment.
    RunError
        The first 20 replicates all failed, a worker died three times on one task, or saving failed.

    See Also
    --------
    load : Read a stored cube, finished or not.
    dataset : Get the data of any replicate back.

    Examples
    --------
    >>> import simkit as sk
    >>> cube = simulate(
    ...     sk.LinearGaussian([1, 0, 0]), sk.LeastSquares(),
    ...     {"training": sk.TrainingError(), "loo": sk.LeaveOneOut()}, n=[20, 40], reps=4000,
    ... )
    >>> cube.estimate.dims
    ('n', 'estimator', 'rep')
    >>> round(cube.bias.sel(n=40, estimator="training").item(), 1)
    -0.2
    """
    reps, config = validate_number("reps", reps, 1, integer=True), ParallelConfig(n_jobs)
    require_count("reps", reps, _MAX_REPS)
    precision = None if precision is None else validate_number("precision", precision, 0, strict=True)
    experiment = Experiment.from_arguments(
        distribution,
        learner,
        estimators,
        n=n,
        loss=loss,
        seed=seed,
        test_size=test_size,
        split_risk=split_risk,
    )
    experiment = accelerate_experiment(experiment, accelerate)
    progress_bar = ProgressBar("replicates", progress)
    if out is None:
        return SimulationRunner(experiment, reps, config, progress_bar, None).run_simulation(precision)
    from simkit.simulation.checkpoint import Checkpoint

    with closing(Checkpoint(out, experiment, reps, bool(overwrite))) as checkpoint:
        runner = SimulationRunner(checkpoint.experiment, reps, config, progress_bar, checkpoint)
        return runner.run_simulation(precision)
