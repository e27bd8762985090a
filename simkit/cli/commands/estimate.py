"""`simkit estimate`: read a table, call `evaluate_learners`, and write its result."""

import gc
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simkit.cli.command_context import manage_command_context
from simkit.cli.options import (
    EXTRA_ARGUMENTS_SETTINGS,
    Features,
    File,
    Groups,
    Jobs,
    Json,
    Report,
    Seed,
    Target,
    Time,
    collect_feature_names,
)
from simkit.cli.output import print_json, print_page, print_status
from simkit.exceptions import SettingError, StorageError

if TYPE_CHECKING:
    import pandas as pd

    from simkit.tabular.reader import TableData

OPTIONS = EXTRA_ARGUMENTS_SETTINGS

_FLAG_BY_KEYWORD = {
    **{name: f"--{name}" for name in ("gap", "horizon", "window", "time", "features", "loss", "predictions")},
    "learners": "--learner",
    "metrics": "--metric",
    "positive_label": "--positive-label",
    "advise": "--advise",
}
# A keyword argument in a sentence, but not in the repr of a component.
_KEYWORD_PATTERN = re.compile(rf"(?<![\w(])(?<!, )({'|'.join(_FLAG_BY_KEYWORD)})=(True|(?=[.\s]))?")


def _make_step_option(minimum: int, description: str) -> Any:
    return typer.Option(min=minimum, metavar="STEPS", help=f"With --time: {description}")


def command(
    context: typer.Context,
    file: File,
    target: Target,
    learner: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE.py:OBJECT",
            help="ridge, least-squares, lasso, logistic, neighbors, forest, boosting, or your own model. "
            "Repeat it to compare several. By default ridge for numbers and logistic for labels.",
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="roc_auc, accuracy, balanced_accuracy, precision, recall, specificity, f1, "
            "average_precision, log_loss, brier_score, r2, rmse, mae and others. Repeat it for several. "
            "By default the usual few.",
        ),
    ] = None,
    positive_label: Annotated[
        str | None,
        typer.Option(metavar="LABEL", help="The positive class. By default the last in sorted order."),
    ] = None,
    features: Features = None,
    groups: Groups = None,
    time: Time = None,
    weights: Annotated[str | None, typer.Option(metavar="COL", help="The weight of each row.")] = None,
    gap: Annotated[int, _make_step_option(0, "the steps to skip between training and testing.")] = 0,
    horizon: Annotated[int | None, _make_step_option(1, "the steps that each fit predicts.")] = None,
    window: Annotated[int | None, _make_step_option(1, "train on this many latest steps only.")] = None,
    assume_independent: Annotated[
        bool,
        typer.Option(
            "--assume-independent",
            help="Split by row, even if subjects or rows repeat or follow a date column.",
        ),
    ] = False,
    accelerate: Annotated[bool, typer.Option(help="Run scikit-learn models on simkit's own solvers.")] = True,
    report: Report = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Also write the out-of-fold predictions.")
    ] = None,
    loss: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="To compare the estimators: squared, absolute, zero_one, log, brier or auc (1 - AUC).",
        ),
    ] = None,
    max_fits: Annotated[
        int | None,
        typer.Option(
            min=1, help="Maximum fits for each other estimator. By default, about a second's worth."
        ),
    ] = None,
    advise: Annotated[
        bool, typer.Option("--advise", help="Rank the estimators by their error on data like yours.")
    ] = False,
    reps: Annotated[
        int | None, typer.Option(min=2, help="Datasets for --advise. By default 30 to 300.")
    ] = None,
    seed: Seed = 0,
    jobs: Jobs = -1,
    json: Json = False,
) -> None:
    """Score learners on new data from your table, with intervals and baselines."""
    _import_libraries()
    from simkit.advisor.api import evaluate_learners
    from simkit.advisor.presentation.predictions_file import validate_predictions_path, write_predictions
    from simkit.advisor.presentation.summary import build_summary
    from simkit.tabular.reader import read_table
    from simkit.utils.ownership import require_replaceable
    from simkit.utils.user_code import load_object

    # Redirect what the user's model prints, so that stdout holds only the result.
    with _name_flags_in_errors(), manage_command_context(), redirect_stdout(sys.stderr):
        for flag, path in {"--predictions": predictions, "--report": report}.items():
            if path and path.exists() and file.exists() and path.samefile(file):
                raise StorageError(f"{flag} {str(path)!r} is the input file. Choose another name.")
        if report:
            require_replaceable(report)
        if predictions:
            validate_predictions_path(predictions)
        feature_names = collect_feature_names(context, features)
        table = read_table(file, target, feature_names, groups, time, weights=weights)
        X = table.X
        if feature_names and not assume_independent:
            with suppress(SettingError):  # a column that the user left out need not be readable
                X = _append_other_columns(
                    table, read_table(file, target, None, groups, time, weights=weights)
                )
        learners = learner and {
            name: load_object(name) if ":" in name or name.endswith(".py") else name for name in learner
        }
        result = evaluate_learners(
            X.set_axis(table.row_numbers),
            table.y.set_axis(table.row_numbers),
            learners or None,
            metrics=[name for names in metric or [] for name in names.split(",")],
            groups=table.groups,
            time=table.time,
            sample_weight=table.weights,
            seed=seed,
            positive_label=positive_label,
            features=list(table.X.columns) if feature_names else None,
            assume_independent=assume_independent,
            accelerate=accelerate,
            gap=gap,
            horizon=horizon,
            window=window,
            loss=loss,
            max_fits=max_fits,
            advise=advise,
            reps=reps,
            n_jobs=jobs,
        )
    result = replace(result, notes=[*table.notes, *result.notes])
    if json:
        print_json(result.to_dict())
    else:
        print_page(build_summary(result, file.name, is_command=True))
    if predictions:
        print_status(f"Predictions: {write_predictions(result.predictions, predictions)}")
    if report:
        from simkit.advisor.presentation.report import build_report

        print_status(f"Report: {build_report(result, file.name, _format_command(context)).write(report)}")


@cache
def _import_libraries() -> None:
    """Import without garbage collection, whose scans of the modules take a fifth of a short run."""
    gc.disable()
    try:
        import_module("simkit.advisor.api")
        gc.freeze()
    finally:
        gc.enable()


def _append_other_columns(table: TableData, full_table: TableData) -> pd.DataFrame:
    """Return the features followed by the other columns, in which the checks look for subjects and dates."""
    other_columns = full_table.X.drop(columns=table.X.columns, errors="ignore")
    return table.X.join(other_columns) if len(other_columns) == len(table.X) else table.X


@contextmanager
def _name_flags_in_errors() -> Iterator[None]:
    def format_flag(match: re.Match[str]) -> str:
        return _FLAG_BY_KEYWORD[match[1]] + (" " if match[2] is None else "")

    try:
        yield
    except SettingError as error:
        raise SettingError(_KEYWORD_PATTERN.sub(format_flag, str(error))) from error


def _format_command(context: typer.Context) -> str:
    """Return a shell command with the options that differ from their defaults."""
    words = ["simkit", "estimate", str(context.params["file"])]
    for parameter in context.command.params[1:]:
        value = context.params.get(parameter.name or "")
        if parameter.name == "features":
            value = collect_feature_names(context, value)
        if value is None or value == parameter.default:
            continue
        for item in value if isinstance(value, list | tuple) else [value]:
            words += [parameter.opts[0]] if item is True else [parameter.opts[0], str(item)]
    return shlex.join(words)
