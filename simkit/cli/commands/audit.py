"""`simkit audit`: find data leakage in a script, a notebook, or a procedure with its table."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from simkit.cli.options import (
    EXTRA_ARGUMENTS_SETTINGS,
    Features,
    Groups,
    Jobs,
    Json,
    Report,
    Seed,
    Time,
    collect_feature_names,
    write_output,
)
from simkit.cli.output import exit_with_error
from simkit.exceptions import RunError, SettingError
from simkit.leakage.tracing.records import DEFAULT_MAX_RERUNS, DEFAULT_TIMEOUT_SECONDS

if TYPE_CHECKING:
    from simkit.leakage.result import Audit

OPTIONS = EXTRA_ARGUMENTS_SETTINGS
_EXIT_STATUS_BY_VERDICT = {"none found": 0, "leak": 1, "inconclusive": 3}
_TABLE_PARAMETERS = {
    "target",
    "procedure",
    "metric",
    "features",
    "allow_column",
    "max_calls",
    "seed",
    "jobs",
    "trace",
}
_SCRIPT_PARAMETERS = {"max_reruns", "timeout"}


def command(
    context: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(
            help="A script or a notebook, whose arguments follow `--`, or a table: a CSV, Excel, Parquet, "
            "Stata or ARFF file."
        ),
    ],
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The column to predict. Required with a table.")
    ] = None,
    procedure: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME", help="A function (X, y) -> score. Without it, only the data are checked."
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="What the procedure returns, such as roc_auc. Required with --procedure."
        ),
    ] = None,
    features: Features = None,
    groups: Groups = None,
    time: Time = None,
    allow_column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL",
            help="A valid feature, even if it looks like an identifier or a copy of the target. Repeatable.",
        ),
    ] = None,
    report: Report = None,
    max_calls: Annotated[
        int, typer.Option(min=20, max=10_000, help="The maximum number of calls of the procedure.")
    ] = 100,
    seed: Seed = 0,
    jobs: Jobs = -1,
    trace: Annotated[
        bool, typer.Option(help="Also trace the procedure, for lines and corrected scores.")
    ] = True,
    max_reruns: Annotated[
        int, typer.Option(min=0, help="The maximum number of reruns of a script.")
    ] = DEFAULT_MAX_RERUNS,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time limit for each run of a script.")
    ] = DEFAULT_TIMEOUT_SECONDS,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on warnings too.")] = False,
    json: Json = False,
) -> None:
    """Run a script, notebook or procedure to find leaks. Exits with 1 on a leak, with 3 if inconclusive."""
    if file.suffix in (".py", ".ipynb"):
        if flag := _find_given_flag(context, _TABLE_PARAMETERS):
            raise SettingError(f"{flag} applies to a table. Put the arguments of {file.name} after `--`.")

        from simkit.leakage.script_api import audit_script

        try:
            result = audit_script(
                file,
                context.args,
                groups=groups,
                time=time,
                max_reruns=max_reruns,
                timeout=timeout,
                progress=True,
            )
        except RunError as error:
            exit_with_error(str(error))  # status 1 would mean a leak
        _report_result(result, json, report, strict)
    if flag := _find_given_flag(context, _SCRIPT_PARAMETERS):
        raise SettingError(f"{flag} applies to a script or a notebook, and {file.name} is a table.")
    if target is None:
        raise SettingError("A table needs --target: the name of the column to predict.")
    if procedure is not None and metric is None:
        raise SettingError(
            "--procedure needs --metric: the name of the score that it returns, such as accuracy, roc_auc, "
            "r2 or neg_mean_squared_error."
        )

    from simkit.leakage.api import audit
    from simkit.tabular.reader import read_table
    from simkit.utils.user_code import load_object

    table = read_table(file, target, collect_feature_names(context, features), groups, time)
    function = None if procedure is None else load_object(procedure)
    with redirect_stdout(sys.stderr):  # stdout must hold only the result
        result = audit(
            function,
            table.X,
            table.y,
            metric=metric,
            groups=table.groups,
            time=table.time,
            allow_columns=allow_column or (),
            seed=seed,
            n_jobs=jobs,
            max_calls=max_calls,
            trace=trace,
        )
    _report_result(replace(result, notes=tuple(table.notes)), json, report, strict)


def _find_given_flag(context: typer.Context, names: set[str]) -> str | None:
    """Return the flag of the first parameter in `names` that the command line sets, or None."""
    for parameter in context.command.params:
        source = context.get_parameter_source(parameter.name or "")
        if parameter.name in names and source is not None and source.name == "COMMANDLINE":
            return "/".join([parameter.opts[0], *parameter.secondary_opts])
    return None


def _report_result(result: Audit, json: bool, report: Path | None, strict: bool) -> NoReturn:
    write_output(result.page(), result.to_dict() if json else None, report)
    verdict = "leak" if strict and result.findings and result.verdict == "none found" else result.verdict
    raise typer.Exit(_EXIT_STATUS_BY_VERDICT[verdict])
