"""Name a study's output directory, and keep a manifest in it that rejects a different experiment."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from simkit.exceptions import ExperimentMismatchError, SettingError, StorageError
from simkit.report.page import HTML_FILE_NAME, JSON_FILE_NAME
from simkit.study.settings import format_setting
from simkit.utils.atomic_write import write_atomically
from simkit.utils.ownership import make_foreign_file_error, require_replaceable

_MANIFEST_FILE_NAME = "simkit-study.json"
_MAX_NAME_LENGTH = 100


def make_directory_name(study_name: str, changed_settings: dict[str, Any]) -> str:
    """Make a name such as `wrong-cv_p=500`. One that is sanitized or truncated gets a hash suffix."""
    name = "_".join(
        [study_name, *(f"{key}={format_setting(value)}" for key, value in changed_settings.items())]
    )
    sanitized = re.sub(r"[^\w=,.+-]", "-", name, flags=re.ASCII)[:_MAX_NAME_LENGTH]
    return name if sanitized == name else f"{sanitized}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


@contextmanager
def reserve_directory(
    directory: Path, study_name: str, settings: dict[str, Any], overwrite: bool
) -> Iterator[bool]:
    """Write the run's manifest, unless `directory` holds a different experiment.

    Yield `RunContext.is_rerun`, which is False if this run extends the stored one. If the body raises
    SettingError, restore the previous manifest.
    """
    manifest_path, is_new_directory = directory / _MANIFEST_FILE_NAME, not directory.exists()
    previous_manifest = manifest_path.read_bytes() if manifest_path.is_file() else None
    require_replaceable(directory / JSON_FILE_NAME, directory / HTML_FILE_NAME)
    manifest = {"study": study_name, "settings": settings, "foreign_files": _list_foreign_files(directory)}
    is_extension = False
    if not overwrite and previous_manifest is not None and _has_cubes(directory):
        is_extension = _check_stored_settings(manifest_path, study_name, settings)
    # This also fails before any computation if the directory is not writable.
    write_atomically(manifest_path, json.dumps(manifest, indent=2).encode())
    try:
        yield not is_extension
    except SettingError:
        if previous_manifest is not None:
            write_atomically(manifest_path, previous_manifest)
        elif not _has_cubes(directory):
            manifest_path.unlink(missing_ok=True)
            if is_new_directory and not any(directory.iterdir()):
                directory.rmdir()
        raise
    if overwrite or is_extension:
        for name in JSON_FILE_NAME, HTML_FILE_NAME:  # they describe the previous cubes
            (directory / name).unlink(missing_ok=True)


def require_replaceable_dataset(path: Path) -> None:
    """Raise if `path`, in a reserved directory, is a netCDF file that simkit did not write."""
    if path.exists() and path.name in _list_foreign_files(path.parent):
        raise make_foreign_file_error(path)


def _list_foreign_files(directory: Path) -> list[str]:
    """List the .nc files that were in `directory` before its first run, and that simkit did not write.

    Content alone does not tell: a cube can be damaged, and simkit 0.1.0 did not mark what `store` wrote.
    """
    from simkit.cube.storage.integrity import is_simkit_result

    paths = sorted(directory.glob("*.nc"))
    with suppress(OSError, ValueError, AttributeError):  # without a manifest, only content counts
        names = json.loads((directory / _MANIFEST_FILE_NAME).read_bytes()).get("foreign_files", [])
        paths = [path for path in paths if path.name in names]
    return [path.name for path in paths if not is_simkit_result(path)]


def _has_cubes(directory: Path) -> bool:
    foreign_names = _list_foreign_files(directory)
    return any(path.name not in foreign_names for path in directory.glob("*.nc*"))  # includes checkpoints


def _check_stored_settings(manifest_path: Path, study_name: str, settings: dict[str, Any]) -> bool:
    """Return whether `settings` extend the stored ones, by other `reps` or by longer lists.

    Raise ExperimentMismatchError for any other difference.
    """
    try:
        manifest = json.loads(manifest_path.read_bytes())
        stored = {"the study": manifest["study"], **manifest["settings"]}
    except (ValueError, KeyError, TypeError) as error:
        raise StorageError(f"Cannot read {manifest_path}. Pass overwrite=True to replace the run.") from error
    requested = {"the study": study_name, **settings}
    for name, value in requested.items():
        stored_value = stored.get(name, value)
        is_superset = (
            isinstance(value, list) and isinstance(stored_value, list) and set(stored_value) <= set(value)
        )
        if stored_value != value and name != "reps" and not is_superset:
            raise ExperimentMismatchError(
                f"{manifest_path.parent} holds a different experiment: {name} is "
                f"{format_setting(stored_value)} there and {format_setting(value)} here. "
                "Choose another out=, or pass overwrite=True to replace it."
            )
    return stored != requested
