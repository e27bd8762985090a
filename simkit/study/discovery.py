"""Find the built-in studies by name, and load a user's study from its file. Listing imports no study."""

import ast
import os
from importlib import import_module
from importlib.resources import files
from pathlib import Path

from simkit.exceptions import SettingError, UserCodeError
from simkit.study.base import Study
from simkit.utils.user_code import run_user_file
from simkit.utils.validation import validate_choice

_STUDIES_PACKAGE = "simkit_studies"


def _make_study_name(path: str) -> str:
    return Path(path).stem.replace("_", "-")


def read_study_sources() -> dict[str, str]:
    """Return the source code of each built-in study, by name."""
    study_files = [
        file
        for file in files(_STUDIES_PACKAGE).iterdir()
        if file.name.endswith(".py") and not file.name.startswith("_")
    ]
    return dict(
        sorted((_make_study_name(file.name), file.read_text(encoding="utf-8")) for file in study_files)
    )


def read_study_questions() -> dict[str, str]:
    """Return the question of each built-in study, by name."""
    return {
        name: _extract_question(ast.get_docstring(ast.parse(source)))
        for name, source in read_study_sources().items()
    }


def _extract_question(docstring: str | None) -> str:
    """Return the first paragraph of `docstring` on one line."""
    return " ".join((docstring or "").split("\n\n")[0].split())


def load_study(name: str | os.PathLike[str] | type[Study]) -> type[Study]:
    """Return the Study subclass for a built-in name, a `.py` file or a class, with its metadata set."""
    if isinstance(name, type) and issubclass(name, Study):
        return _set_study_metadata(name, name.__name__, "", name.__doc__)
    target = os.fspath(name) if isinstance(name, os.PathLike) else str(name)
    if target.endswith(".py"):
        if not Path(target).is_file():
            raise SettingError(f"There is no file {target}. `simkit new NAME` writes a template.")
        namespace = run_user_file(target)
    else:
        target = validate_choice("study", target.replace("_", "-"), read_study_sources())
        namespace = vars(import_module(f"{_STUDIES_PACKAGE}.{target.replace('-', '_')}"))
    classes = [value for value in namespace.values() if isinstance(value, type) and issubclass(value, Study)]
    defined_classes = [cls for cls in classes if cls.__module__ == namespace["__name__"]]
    if len(defined_classes) != 1:
        raise UserCodeError(
            f"{target} must define one subclass of simkit.Study; it has {len(defined_classes)}."
        )
    return _set_study_metadata(
        defined_classes[0],
        _make_study_name(target),
        target,
        namespace["__doc__"] or defined_classes[0].__doc__,
    )


def _set_study_metadata(study: type[Study], name: str, target: str, docstring: str | None) -> type[Study]:
    if missing_methods := sorted(study.__abstractmethods__):
        raise UserCodeError(f"The study {name} needs a method called {missing_methods[0]}.")
    study.name, study.target, study.question = name, target, _extract_question(docstring) or name
    return study
