"""`simkit reproduce`: run several studies, and check that each claim has its expected outcome."""

import shlex
import time
from pathlib import Path
from typing import Annotated

import typer

from simkit.cli.command_context import RESUME_MESSAGE, manage_command_context
from simkit.cli.options import Jobs, Json, Overwrite, Scheduler, Seed
from simkit.cli.output import print_json, print_page, print_status
from simkit.cli.study_errors import handle_study_errors
from simkit.exceptions import SettingError
from simkit.utils.ownership import require_replaceable


def command(
    studies: Annotated[
        list[str] | None, typer.Argument(metavar="[STUDY]...", help="Names or .py files; by default, all.")
    ] = None,
    seed: Seed = 0,
    jobs: Jobs = -1,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default results/reproduce.")] = None,
    gallery: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write a Markdown page with figures here.")
    ] = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Run every study, and exit 1 if a claim does not come out as expected."""
    with manage_command_context(scheduler, RESUME_MESSAGE):
        from simkit.report.page import Page
        from simkit.study.discovery import load_study, read_study_sources
        from simkit.study.gallery import (
            GALLERY_FILE_NAME,
            build_claims_table,
            build_conclusion,
            build_index_page,
            count_unexpected_claims,
            write_gallery,
        )
        from simkit.study.output_directory import make_directory_name
        from simkit.study.runner import run_study

        with handle_study_errors(*studies or []):
            targets = {load_study(target).name: target for target in studies or read_study_sources()}
        if len(targets) < len(set(studies or [])):
            raise SettingError(
                "Two studies have the same name, and would share a directory. Rename one file."
            )
        out = out or Path("results", make_directory_name("reproduce", {"seed": seed} if seed else {}))
        require_replaceable(out / "index.html", *([gallery / GALLERY_FILE_NAME] if gallery else []))
        results, durations = [], []
        for number, (name, target) in enumerate(targets.items(), 1):
            start = time.perf_counter()
            with handle_study_errors(target):
                results.append(run_study(target, out=out / name, n_jobs=jobs, overwrite=overwrite, seed=seed))
            durations.append(round(time.perf_counter() - start, 2))
            print_status(f"[{number}/{len(targets)}] {name}: {durations[-1]:.1f} s")
        command_line = shlex.join(["simkit", "reproduce", *(studies or []), "--seed", str(seed)])
        index_path = build_index_page(results, command_line).write(out / "index.html")
        if json:
            records = [
                result.to_dict() | {"seconds": duration}
                for result, duration in zip(results, durations, strict=True)
            ]
            print_json({"seed": seed, "unexpected": count_unexpected_claims(results), "studies": records})
        else:
            print_page(Page("", [build_claims_table(results), build_conclusion(results)]))
        print_status(f"\nIndex: {index_path}")
        if gallery is not None:
            print_status(f"Gallery: {write_gallery(results, gallery, f'{command_line} --gallery DIR')}")
    raise typer.Exit(1 if count_unexpected_claims(results) else 0)
