"""Rank error estimators by their RMSE on datasets that are sampled from a user's table (`--advise`)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from simkit.advisor.applicable_estimators import select_estimators_within_budget
from simkit.advisor.cost_model import count_fits_within
from simkit.core.learner import TaskType
from simkit.cube.statistics.contrast import contrast
from simkit.distributions.empirical import Plasmode, Population
from simkit.distributions.sampler import ReplicateSampler
from simkit.estimators.base import Problem
from simkit.estimators.validation import resolve_loss
from simkit.learners.conversion import as_learner
from simkit.simulation.api import simulate

_BUDGET_SECONDS = 40  # sets the defaults of `max_fits` and `reps`
_MAX_SAMPLE_SIZE = 2000
_MIN_REPS = 30
_REPS_CHOICES = (_MIN_REPS, 100, 300)
_TIE_MCSE_MULTIPLE = 2  # a difference in RMSE within this many Monte Carlo standard errors is a tie


@dataclass(frozen=True, eq=False)
class EstimatorRanking:
    """Estimators in order of RMSE against the true risk.

    Attributes
    ----------
    cube : Dataset
        The simulation, with the real labels and, without groups, a fitted model's labels.
    labels : list of str
        The estimators, best first.
    tied_labels : list of str
        The estimators that tie with the best on at least one distribution.
    assumptions : list of str
    """

    cube: xr.Dataset
    labels: list[str]
    tied_labels: list[str]
    assumptions: list[str]


def rank_estimators(
    X: pd.DataFrame,
    y: pd.Series,
    learner: Any,
    *,
    task: TaskType,
    loss: Any,
    groups: np.ndarray | None,
    seed: int,
    reps: int | None,
    max_fits: int | None,
    n_jobs: int,
    accelerate: bool = True,
) -> EstimatorRanking:
    """Simulate datasets of at most half the rows of `X`, and rank the estimators by their mean RMSE."""
    row_count, learner = len(X), as_learner(learner)
    n = min(row_count // 2, _MAX_SAMPLE_SIZE)
    population = Population(X, y, groups=groups, task=task)
    distributions = {"real labels": population}
    if groups is None:  # simulated labels would lose the dependence within groups
        distributions["model's labels"] = Plasmode(X, y, task=task)

    batch = ReplicateSampler(population, population.size(n), seed).draw_replicates(0, 1).batch
    problem = Problem(batch, learner, resolve_loss(loss, learner, batch))
    fit_budget = count_fits_within(_BUDGET_SECONDS / len(distributions), problem)
    max_fits = max_fits or max(1, fit_budget // (2 * _MIN_REPS))
    estimators, fit_counts, skipped = select_estimators_within_budget(problem, max_fits)
    fit_count = sum(fit_counts.values())
    if reps is None:
        reps = max((count for count in _REPS_CHOICES if count * fit_count <= fit_budget), default=_MIN_REPS)

    cube = simulate(
        distributions,
        learner,
        estimators,
        n=n,
        reps=reps,
        loss=loss,
        seed=seed,
        n_jobs=n_jobs,
        accelerate=accelerate,
    )
    labels = cube.estimator.sortby(cube.rmse.mean("distribution", skipna=False)).values.tolist()
    tied_labels = [label for label in labels[1:] if _is_tied(cube, label, labels[0])]

    assumptions = [
        f"It measured {reps} datasets of {n} rows drawn from your {row_count}, with the true risk taken on "
        f"the other {'rows' if groups is None else 'groups'}. It assumes that the ranking carries over to "
        f"all {row_count} rows, where the errors will be smaller.",
        "It assumes that future data resemble this table.",
    ]
    if groups is None:
        assumptions.append("The model's labels come from a penalized linear model fitted to all rows.")
    assumptions += [f"Not ranked, {label}: {reason}" for label, reason in skipped.items()]
    return EstimatorRanking(cube, labels, tied_labels, assumptions)


def _is_tied(cube: xr.Dataset, label: str, best_label: str) -> bool:
    difference = contrast(cube, label, best_label)
    return bool((difference.rmse <= _TIE_MCSE_MULTIPLE * difference.rmse_mcse).any())
