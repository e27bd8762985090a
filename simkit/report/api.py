"""`report`: write any result as one HTML file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from simkit.exceptions import SettingError, StorageError
from simkit.report.page import HTML_FILE_NAME, JSON_FILE_NAME, Page
from simkit.utils.ownership import require_replaceable

_MAIN_CUBE_FILE_NAME = "cube.nc"


def report(
    result: object, path: str | os.PathLike[str] | None = None, *, figures: str | Iterable[str] = ()
) -> Path:
    """Write an HTML report that opens offline. Nothing is simulated.

    Parameters
    ----------
    result : Dataset, Audit, study result, Page or path-like
        A result from simkit, or the path of a stored cube or of a study's output directory. A stored cube
        may be larger than memory.
    path : path-like, optional
        A file name that ends in .html, or a directory. It is optional for a stored result, whose report
        is then written to the same directory.
    figures : str or iterable of str, optional
        Any of "svg", "pdf" and "png". Each figure is also written in these formats, to a directory next to
        the report.

    Returns
    -------
    Path
        The HTML file.

    Examples
    --------
    >>> import tempfile
    >>> import simkit as sk
    >>> cube = sk.simulate(sk.LinearGaussian([1, 0]), sk.LeastSquares(), sk.KFold(5), n=20, reps=50)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     report(cube, directory).name
    'report.html'
    """
    source = _resolve_source(Path(result).expanduser()) if isinstance(result, str | os.PathLike) else None
    output_path = _resolve_output_path(path, source)
    require_replaceable(output_path)
    page = _convert_to_page(result) if source is None else _load_page(source)
    page.export_figures(output_path.with_name(f"{output_path.stem}-figures"), figures)
    return page.write(output_path)


def _resolve_source(path: Path) -> Path:
    """Return the directory of the stored page that `path` refers to, or else the path of the cube."""
    if not path.exists() and path.suffix != ".nc":  # an unfinished run has only its checkpoint
        raise StorageError(f"There is no file or directory {path}.")
    if not path.is_dir():
        is_study_file = path.name in (JSON_FILE_NAME, HTML_FILE_NAME, _MAIN_CUBE_FILE_NAME)
        return path.parent if is_study_file and (path.parent / JSON_FILE_NAME).is_file() else path
    if (path / JSON_FILE_NAME).is_file():
        return path
    unfinished_cubes = (checkpoint.with_suffix("") for checkpoint in path.glob("*.nc.partial"))
    cube_paths = sorted({*path.glob("[!.]*.nc"), *unfinished_cubes})
    if not cube_paths:
        raise StorageError(f"{path} has no {JSON_FILE_NAME} and no cube (.nc).")
    if len(cube_paths) > 1:
        raise SettingError(f"{path} has several cubes. Pass the path of one, such as {cube_paths[0]}.")
    return cube_paths[0]


def _resolve_output_path(path: str | os.PathLike[str] | None, source: Path | None) -> Path:
    if path is not None:
        output_path = Path(path).expanduser()
        if output_path.is_dir() or not output_path.suffix:
            return output_path / HTML_FILE_NAME
        if output_path.suffix.lower() not in (".html", ".htm"):
            raise SettingError(
                f"The report's path must be a directory or a name that ends in .html; got {str(path)!r}."
            )
        return output_path
    if source is None:
        raise SettingError('path is required for a result in memory, as in sk.report(result, "report.html").')
    if source.is_dir():
        return source / HTML_FILE_NAME
    prefix = "" if source.name == _MAIN_CUBE_FILE_NAME else f"{source.stem}-"
    return source.with_name(prefix + HTML_FILE_NAME)


def _load_page(source: Path) -> Page:
    if source.is_dir():
        return Page.load(source)

    from simkit.cube.storage.loading import load

    with load(source) as result:
        return _convert_to_page(result)


def _convert_to_page(result: Any) -> Page:
    if isinstance(result, Page):
        return result
    if callable(getattr(type(result), "page", None)):  # on the type: a Dataset's variables are attributes
        return result.page()

    import xarray as xr

    from simkit.report.builders.page import build_page

    if not isinstance(result, xr.Dataset):
        raise SettingError(
            f"A report needs a result from simkit, or its path; got a {type(result).__name__}."
        )
    return build_page(result)
