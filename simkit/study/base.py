"""`Study`: the base class that a study file subclasses."""

import re
from abc import ABC, abstractmethod
from annotationlib import Format, get_annotations
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from simkit.exceptions import SettingError
from simkit.study.settings import Setting, setting
from simkit.utils.validation import validate_choice

if TYPE_CHECKING:
    import xarray as xr

    from simkit.study.claims import Claim
    from simkit.study.run_context import RunContext

Data = Mapping[str, Any]
"""The Datasets that a study stored, by name."""

COMMON_SETTINGS = ("reps", "seed")
"""The settings that every study has."""


class Study(ABC):
    """An experiment with settings, and claims that are tested on its results.

    Declare settings as class attributes with `setting`, and read them from `self`. Implement `run` and
    `claims`, and optionally `setup`, `finding`, `tables` and `figures`. Only `run` simulates. Run a study
    with `run_study` or `simkit run`.

    Attributes
    ----------
    name : str
        The stem of the study's file with hyphens for underscores, or the name of the class.
    target : str
        The argument of `simkit run` that selects the study; "" for a class that has no file of its own.
    question : str
        The first paragraph of the docstring of the file, or else of the class.
    explanation : str
        Optional: why the result happens, in paragraphs that blank lines separate.
    glossary_terms : sequence of str or (str, str)
        Optional: the terms that the report defines. Each is in simkit's glossary, or is a pair of a term and
        its definition.
    wrong_way, right_way : sequence of str
        Optional: the labels of the estimators to draw in `plot.WRONG` and in `plot.RIGHT`.
    reps, seed : int
        The settings that every study has.
    """

    name: ClassVar[str]
    target: ClassVar[str]
    question: ClassVar[str]

    explanation: str = ""
    glossary_terms: Sequence[str | tuple[str, str]] = ()
    wrong_way: Sequence[str] = ()
    right_way: Sequence[str] = ()

    reps: int = setting(1000, "replicates, that is, datasets drawn for each case", low=1)
    seed: int = setting(0, "the random seed", low=0)

    def __init__(self, context: RunContext, /, **settings: Any) -> None:
        self._context = context
        declared = self.declared()
        for name in settings:
            validate_choice("setting", name, declared)
        for name, declaration in declared.items():
            setattr(self, name, declaration.validate_value(name, settings.get(name, declaration.default)))

    def __init_subclass__(cls) -> None:
        for name, value in list(vars(cls).items()):
            inherited = getattr(super(cls, cls), name, None)
            if isinstance(inherited, Setting) and not isinstance(value, Setting):  # as in `reps = 500`
                setattr(cls, name, Setting(**vars(inherited) | {"default": value}))
            elif isinstance(value, Setting) and name in _RESERVED_NAMES:
                raise SettingError(
                    f"A setting cannot be called {name!r}, which is reserved by Study. Rename it."
                )
        # As strings, so that an annotation with an undefined name does not raise.
        for name, annotation in get_annotations(cls, format=Format.STRING).items():
            if isinstance(declaration := vars(cls).get(name), Setting) and re.search(
                r"\bfloat\b", annotation
            ):
                setattr(cls, name, replace(declaration, is_float=True))

    @classmethod
    def declared(cls) -> dict[str, Setting]:
        """Return the setting declarations by name: the study's own in order, then `reps` and `seed`."""
        names = [name for base in cls.__mro__ for name in vars(base) if name not in COMMON_SETTINGS]
        attributes = {name: getattr(cls, name, None) for name in [*names, *COMMON_SETTINGS]}
        return {name: value for name, value in attributes.items() if isinstance(value, Setting)}

    @property
    def settings(self) -> dict[str, Any]:
        """The value of each setting, by name."""
        return {name: getattr(self, name) for name in self.declared()}

    @property
    def changed(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        defaults = {
            name: declaration.validate_value(name, declaration.default)
            for name, declaration in self.declared().items()
        }
        return {name: value for name, value in self.settings.items() if value != defaults[name]}

    @property
    def n_jobs(self) -> int:
        """The run's `n_jobs`, to pass to calls other than `self.simulate`."""
        return self._context.n_jobs

    def simulate(
        self, distribution: Any, learner: Any, estimators: Any, *, name: str = "cube", **options: Any
    ) -> xr.Dataset:
        """Call `sk.simulate` with the run's `reps`, `seed`, `n_jobs` and `precision`, and store the cube.

        Parameters
        ----------
        distribution, learner, estimators
            As in `sk.simulate`.
        name : str
            The cube's key in `data`, and the stem of its file.
        **options
            Passed to `sk.simulate`. They override the run's values.

        Returns
        -------
        Dataset
            The cube.
        """
        options = {"reps": self.reps, "seed": self.seed} | options
        return self._context.simulate(name, distribution, learner, estimators, **options)

    def store(self, name: str, dataset: xr.Dataset) -> xr.Dataset:
        """Store a Dataset that `self.simulate` did not compute, such as a decomposition.

        Parameters
        ----------
        name : str
            The Dataset's key in `data`, and the stem of its file.
        dataset : Dataset
            Equal settings must give equal values.

        Returns
        -------
        Dataset
            `dataset`, unchanged.
        """
        return self._context.store(name, dataset)

    @abstractmethod
    def run(self) -> None:
        """Store results with `self.simulate` and `self.store`. Raise SettingError for invalid settings."""

    @abstractmethod
    def claims(self, data: Data) -> Iterable[Claim]:
        """Yield the claims to test.

        Parameters
        ----------
        data : mapping of str to Dataset
            The Datasets that `run` stored, by name.

        Returns
        -------
        iterable of Claim
        """

    def setup(self) -> str:
        """Return a description of the experiment in one or two sentences, built from the settings."""
        return ""

    def finding(self, data: Data) -> str:
        """Return the measured values that follow the claims' takeaways at the top of the report.

        Parameters
        ----------
        data : mapping of str to Dataset
            The Datasets that `run` stored, by name.

        Returns
        -------
        str
        """
        return ""

    def tables(self, data: Data) -> Iterable[tuple[str, Any]]:
        """Yield the report's tables; by default one for each Dataset. The terminal shows the first.

        Parameters
        ----------
        data : mapping of str to Dataset
            The Datasets that `run` stored, by name.

        Returns
        -------
        iterable of (str, table)
            A caption, and a Dataset, a DataFrame, or a dict from column header to `Measure`.
        """
        return [
            ("" if name == "cube" else f"{name.replace('_', ' ').capitalize()}.", dataset)
            for name, dataset in data.items()
        ]

    def figures(self, data: Data) -> Iterable[tuple[str, Any]]:
        """Yield the report's figures. The first is the main figure, below the takeaway.

        Parameters
        ----------
        data : mapping of str to Dataset
            The Datasets that `run` stored, by name.

        Returns
        -------
        iterable of (str, figure)
            A caption, and a matplotlib Figure, Axes or array of Axes.
        """
        return []


_RUN_STUDY_PARAMETERS = {"out", "precision", "overwrite", "progress"}
_RESERVED_NAMES = {*vars(Study), *Study.__annotations__, *_RUN_STUDY_PARAMETERS} - set(COMMON_SETTINGS)
