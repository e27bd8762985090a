"""`simkit run`: run one study."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from simkit.cli.command_context import RESUME_MESSAGE, manage_command_context
from simkit.cli.options import Jobs, Json, Overwrite, Scheduler
from simkit.cli.output import print_json, print_page, print_status
from simkit.cli.study_errors import handle_study_errors
from simkit.exceptions import SettingError

OPTIONS = {"add_help_option": False}  # the command's own --help also lists the settings of STUDY


class FigureFormat(StrEnum):
    svg = "svg"
    pdf = "pdf"
    png = "png"


def command(
    context: typer.Context,
    study: Annotated[
        str | None, typer.Argument(metavar="STUDY", help="A name from `simkit list`, or your own .py file.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="Change a setting; may be repeated. A list is 1,2,3."
        ),
    ] = None,
    reps: Annotated[int | None, typer.Option(help="Replicates; each study has its own default.")] = None,
    seed: Annotated[int | None, typer.Option(help="The random seed.")] = None,
    jobs: Jobs = -1,
    precision: Annotated[
        float | None, typer.Option(help="Stop once every bias has this standard error; --reps is the cap.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default under results/, named after the settings.")
    ] = None,
    figures: Annotated[
        list[FigureFormat] | None, typer.Option(help="Also write the figures as files; may be repeated.")
    ] = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    json: Json = False,
    show_help: Annotated[
        bool, typer.Option("--help", "-h", help="Show this message, with the settings of STUDY.")
    ] = False,
) -> None:
    """Run a study: print its results, and write its cubes and report.html."""
    from simkit.study.discovery import load_study

    if show_help:
        print(context.get_help() if study is None else f"{context.get_help()}\n\n{_format_study_help(study)}")
        return
    if study is None:
        raise SettingError("Name a study, as in `simkit run estimators`. `simkit list` shows them all.")
    with manage_command_context(scheduler, RESUME_MESSAGE):
        with handle_study_errors(study):
            study_class = load_study(study)
            settings = _parse_settings(assignments or [], reps=reps, seed=seed)

            from simkit.study.output_directory import make_directory_name
            from simkit.study.run_context import RunContext
            from simkit.study.runner import execute_study

            run_context = RunContext(None, jobs, precision, overwrite, progress=True)
            instance = study_class(run_context, **settings)
            name_components = instance.changed | ({} if precision is None else {"precision": precision})
            run_context.output_directory = (
                out or Path("results", make_directory_name(instance.name, name_components))
            ).expanduser()
            result = execute_study(instance, run_context)
            summary = result.summary()
        try:
            if json:
                print_json(result.to_dict())
            else:
                print_page(summary)
        finally:  # also after a BrokenPipeError, as when stdout is piped to `head`
            with handle_study_errors(study):
                report = result.save()
        result.page().export_figures(
            run_context.output_directory / "figures", [file_format.value for file_format in figures or []]
        )
        print_status(f"\nReport: {report}")


def _parse_settings(assignments: list[str], **options: int | None) -> dict[str, Any]:
    """Merge the `--set` assignments with the `options` that were given. Values stay unparsed strings."""
    settings: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        name = name.strip().replace("-", "_")
        if not separator:
            raise SettingError(f"--set takes NAME=VALUE, as in --set n=100; got {assignment!r}.")
        if name in settings:
            raise SettingError(f"{name} is set twice. For several values, write --set {name}=1,2,3.")
        settings[name] = value
    return settings


def _format_study_help(name: str) -> str:
    from simkit.study.discovery import load_study
    from simkit.study.settings import format_setting

    with handle_study_errors(name):
        study = load_study(name)
    lines = [f"{study.name}: {study.question}", "", "Settings, with their defaults:"]
    for key, setting in study.declared().items():
        choices = f" ({', '.join(setting.choices)})" if setting.choices else ""
        assignment = f"{key}={format_setting(setting.validate_value(key, setting.default))}"
        lines.append(f"  {assignment:<30}  {setting.help}{choices}")
    return "\n".join(lines)
