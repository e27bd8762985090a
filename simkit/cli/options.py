"""Define the options that several commands share, and write the output that they select."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simkit.cli.output import print_json, print_page, print_status
from simkit.utils.ownership import require_replaceable

if TYPE_CHECKING:
    from simkit.report.page import Page

# An option takes one value, so in `--features a b c`, b and c arrive as extra arguments.
EXTRA_ARGUMENTS_SETTINGS = {"context_settings": {"allow_extra_args": True}}


def _validate_html_path(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter(f"the file name must end in .html; got {str(path)!r}.")
    if path:
        require_replaceable(path)
    return path


File = Annotated[Path, typer.Argument(help="A CSV, Excel, Parquet, Stata or ARFF file of raw data.")]
Target = Annotated[str, typer.Option(metavar="COL", help="The column to predict.")]
Features = Annotated[
    list[str] | None,
    typer.Option(metavar="COL...", help="The columns of X, as a b or a,b. By default, all the others."),
]
Groups = Annotated[str | None, typer.Option(metavar="COL", help="The subject or site of each row.")]
Time = Annotated[str | None, typer.Option(metavar="COL", help="The date or time of each row.")]
Report = Annotated[
    Path | None,
    typer.Option(metavar="FILE.html", help="Also write an HTML report.", callback=_validate_html_path),
]
Seed = Annotated[int, typer.Option(help="The random seed.")]
Jobs = Annotated[int, typer.Option("--jobs", "-j", help="Workers; -1 is one for each core.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a different experiment in the output directory.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Compute on the Dask cluster with this scheduler.")
]


def collect_feature_names(context: typer.Context, features: list[str] | None) -> list[str] | None:
    """Return the values of `--features`, followed by the extra positional arguments."""
    if context.args and not features:
        context.fail(f"Got the extra argument {context.args[0]!r}. Put quotes around a name with spaces.")
    return features and [*features, *context.args]


def write_output(page: Page, record: dict[str, Any] | None, report_path: Path | None) -> None:
    """Print `record` as JSON, or `page` if `record` is None. Write `page` to `report_path`, if given."""
    if record is None:
        print_page(page)
    else:
        print_json(record)
    if report_path:
        print_status(f"Report: {page.write(report_path)}")
