"""The recipe of the golden files in `format-1`, which the release at commit 57692e8 wrote.

Those files never change: they stand for what users have stored. To repeat the recipe, install that commit
in an environment of its own, and run this in `tests`, with a directory that does not exist yet:

    python -m golden.generate OUTPUT_DIRECTORY

The numbers repeat. The bytes need not, since files record library versions and task sizes depend on timing.
"""

import contextlib
import hashlib
import itertools
import json
import re
import shutil
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

from golden import cases

import simkit as sk


def write_json(path, value, indent=1):
    path.write_text(json.dumps(value, indent=indent) + "\n", encoding="utf-8")


def write_cubes(output_directory):
    format_exception = traceback.format_exception

    def format_without_directories(*args, **kwargs):
        return [re.sub(r'File "[^"]*[/\\]', 'File "', line) for line in format_exception(*args, **kwargs)]

    # The attribute `failures` stores tracebacks, which would hold this machine's paths.
    with mock.patch.object(traceback, "format_exception", format_without_directories):
        for name, arguments in cases.define_cube_cases().items():
            sk.simulate(**arguments, out=output_directory / f"{name}.nc")


def write_checkpoint(output_directory, finished_reps):
    """Interrupt a run that extends a cube of `finished_reps` replicates, or no cube if that is 0."""
    path, call_counter = output_directory / "cube.nc", itertools.count()

    def interrupt_run(y):
        if next(call_counter) == 150:
            raise KeyboardInterrupt

    if finished_reps:
        sk.simulate(**cases.define_checkpoint_case(lambda y: None) | {"reps": finished_reps}, out=path)
    with contextlib.suppress(KeyboardInterrupt):
        sk.simulate(**cases.define_checkpoint_case(interrupt_run), out=path)
    # What the release reads from the checkpoint.
    write_json(output_directory / "loaded.json", sk.load(path).to_dict(), indent=None)


def write_command_outputs(output_directory):
    # Relative paths keep the temporary directory out of the stored command and report.
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        cases.write_command_inputs()
        exit_status, _ = cases.run_command(cases.STUDY_COMMAND)
        assert exit_status == 0
        shutil.copytree("study", output_directory / "study")
        keys = {name: sorted(cases.get_json_keys(command)) for name, command in cases.JSON_COMMANDS.items()}
    write_json(output_directory / "json-keys.json", keys)


def write_golden_files(output_directory):
    output_directory.mkdir(parents=True)
    write_cubes(output_directory / "cubes")
    write_checkpoint(output_directory / "interrupted-run", finished_reps=0)
    write_checkpoint(output_directory / "interrupted-extension", finished_reps=10)
    results = {name: dataset.to_dict() for name, dataset in cases.compute_results().items()}
    write_json(output_directory / "results.json", results, indent=None)
    write_command_outputs(output_directory)
    checksums = {
        path.relative_to(output_directory).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(output_directory.rglob("*"))
        if path.is_file()
    }
    write_json(output_directory / "sha256.json", checksums)


if __name__ == "__main__":
    write_golden_files(Path(sys.argv[1]).resolve())
