"""`run_study`: run a study and collect its results."""

import os
from pathlib import Path
from typing import Any

from simkit.exceptions import SettingError
from simkit.study.base import Study
from simkit.study.discovery import load_study
from simkit.study.glossary import get_definitions
from simkit.study.output_directory import reserve_directory
from simkit.study.result import StudyResult
from simkit.study.run_context import RunContext
from simkit.utils.validation import validate_number


def run_study(
    name: str | os.PathLike[str] | type[Study],
    /,
    *,
    out: str | os.PathLike[str] | None = None,
    n_jobs: int = -1,
    precision: float | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **settings: Any,
) -> StudyResult:
    """Run a study and test its claims.

    Parameters
    ----------
    name : str, path-like or subclass of Study
        The name of a built-in study, a `.py` file that defines one subclass of `Study`, or the subclass.
    out : path-like, optional
        The directory for the cubes and `report.html`. Repeating the call resumes the run. By default nothing
        is written.
    n_jobs, precision, overwrite, progress
        As in `simulate`.
    **settings
        `reps`, `seed` and the study's own settings, which `simkit run STUDY --help` lists.

    Returns
    -------
    StudyResult
        It has the Datasets in `data` and `cube`, and the verdicts in `claims`.

    Examples
    --------
    >>> result = run_study("wrong-cv", p=500, reps=200)
    >>> result.claims[0].outcome, result.cube.sizes["rep"]
    ('holds', 200)
    """
    output_directory = None if out is None else Path(out).expanduser()
    context = RunContext(output_directory, n_jobs, precision, overwrite, progress)
    result = execute_study(load_study(name)(context, **settings), context)
    if out is not None:
        result.save()
    return result


def execute_study(study: Study, context: RunContext) -> StudyResult:
    """Compute and store the study's Datasets. The result evaluates claims and figures on first access."""
    if context.precision is not None:
        validate_number("precision", context.precision, 0, strict=True)
    get_definitions(study.glossary_terms)  # reject an unknown term before simulating
    if context.output_directory is None:
        study.run()
    else:
        with reserve_directory(
            context.output_directory, study.name, study.settings, context.overwrite
        ) as context.is_rerun:
            study.run()
    if not context.data:
        raise SettingError(
            f"The study {study.name} stored nothing. Its run method must call self.simulate or self.store."
        )
    return StudyResult(study, context.data, context.output_directory, context.precision)
