"""The learner protocol: a batch and its splits in, predictions out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any, Literal, NoReturn

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import Component
from simkit.core.losses import Loss, PredictionType
from simkit.core.splits import Splits
from simkit.exceptions import DataError, SettingError
from simkit.utils.limits import MAX_COLUMNS, collect_items, require_count
from simkit.utils.representation import format_value
from simkit.utils.validation import validate_choice, validate_number

# "numeric" is implied by a loss such as the squared error: numbers are a quantity unless they are all 0 or 1.
TaskType = Literal["regression", "classification", "numeric"]

# Estimates that differ by less than this are tied, so that rounding error never selects a candidate.
_TIE_RELATIVE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Candidates:
    """The M models on a learner's path. The default is one model without tuning parameters.

    `len(candidates)` is M, and `outer * inner` is the Cartesian product of two paths.

    Attributes
    ----------
    parameters : tuple of dict
        Each candidate's tuning parameters, which become coordinates of the cube.
    complexity : tuple of tuple of float
        Each candidate's sort key. Ties between estimates go to the smallest key.
    unordered : tuple of str
        The parameters for which it is unknown which values are simpler. `rule="1se"` refuses them.
    """

    parameters: tuple[dict[str, Any], ...] = ({},)
    complexity: tuple[tuple[float, ...], ...] = ((),)
    unordered: tuple[str, ...] = ()

    @classmethod
    def along(cls, name: str, values: Any, simpler: Literal["smaller", "larger"]) -> Candidates:
        """Make the path of one tuning parameter.

        Parameters
        ----------
        name : str
            The parameter's name.
        values : tuple or scalar
            Its values. Anything but a tuple gives a single candidate without parameters.
        simpler : {"smaller", "larger"}
            Which values give the simpler model.

        Returns
        -------
        Candidates
        """
        if not isinstance(values, tuple):
            return cls()
        sign = 1 if simpler == "smaller" else -1
        return cls(tuple({name: value} for value in values), tuple((sign * value,) for value in values))

    def __len__(self) -> int:
        return len(self.parameters)

    def __mul__(self, inner: Candidates) -> Candidates:
        """Return the Cartesian product of two paths, in which `inner` varies fastest."""
        require_count("candidates of a learner", len(self) * len(inner))

        def merge_parameters(a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
            return a | {f"inner_{name}" if name in a else name: value for name, value in b.items()}

        return Candidates(
            tuple(merge_parameters(a, b) for a in self.parameters for b in inner.parameters),
            tuple(a + b for a in self.complexity for b in inner.complexity),
            self.unordered + inner.unordered,
        )

    @property
    def simplest_first(self) -> np.ndarray:
        """The candidates' indices (M,), sorted by increasing complexity."""
        return np.array(sorted(range(len(self)), key=self.complexity.__getitem__))


def find_simplest_best(
    estimates: np.ndarray, simplest_first: np.ndarray, tolerance: np.ndarray | None = None
) -> np.ndarray:
    """Find the simplest candidate that ties with the minimum of each row of `estimates` (B, M).

    Returns indices (B,), with -1 for a row of NaN. `tolerance` (B, M), taken at the best candidate, widens
    the tie, as in the one-standard-error rule.
    """
    ordered = estimates[:, simplest_first]
    minimum = np.fmin.reduce(ordered, axis=1, keepdims=True)
    threshold = minimum + _TIE_RELATIVE_TOLERANCE * np.abs(minimum)
    if tolerance is not None:
        best = simplest_first[(ordered <= threshold).argmax(1)]
        threshold += np.nan_to_num(tolerance[np.arange(len(tolerance)), best, None])
    return np.where(np.isnan(minimum[:, 0]), -1, simplest_first[(ordered <= threshold).argmax(1)])


@dataclass(frozen=True, eq=False)
class Request:
    """The outputs that `Learner.fit` must compute, in addition to the held-out predictions.

    Attributes
    ----------
    loss : Loss
        The loss that will score the predictions.
    new : float64, (B, N, p) or (1, N, p), or None
        Additional points to predict at, for `Fits.at_new`: each dataset's own, or the same for all.
    coef : bool
        Whether to return `Fits.coef`. Set only if the learner's traits have a `link`.
    dof : bool
        Whether to return `Fits.dof` and `Fits.vc`. Set only if the learner's traits have them.
    contaminated : bool
        Whether to fit screening, tuning and preprocessing on all rows, and refit only the final model.
    output : str, optional
        The prediction type, if it differs from `loss.needs`.
    """

    loss: Loss
    new: np.ndarray | None = None
    coef: bool = False
    dof: bool = False
    contaminated: bool = False
    output: PredictionType | None = None

    @property
    def needs(self) -> PredictionType:
        """The prediction type to return; see `Loss.needs`."""
        return self.output or self.loss.needs


@dataclass(frozen=True, eq=False)
class Fits:
    """The results of S fits to each of B datasets, for M candidates. Axis 3 is always the candidate.

    A prediction is a value in regression. With two classes it is the probability of class 1, which is
    predicted above 1/2; where the request needs a score, any increasing function of it is valid. With more
    classes, predictions have an additional last axis of class probabilities.

    Attributes
    ----------
    held_out : (B, S, T, M)
        Predictions at `splits.test`. Values at its padding are ignored.
    at_new : (B, S, N, M)
        Predictions at `request.new`.
    coef : (B, S, 1 + p, M)
        The intercept, then a slope for each column of X. With more than two classes, a last axis of classes.
    dof, vc : (B, S, 1, M)
        The effective number of parameters, intercept included, and the VC dimension.
    """

    held_out: np.ndarray
    at_new: np.ndarray | None = None
    coef: np.ndarray | None = None
    dof: np.ndarray | None = None
    vc: np.ndarray | None = None

    def items(self) -> list[tuple[str, np.ndarray]]:
        """List the name and the array of each field that is not None."""
        return [
            (field.name, array) for field in fields(self) if (array := getattr(self, field.name)) is not None
        ]

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> Fits:
        """Return the fits with the function `change` applied to each array."""
        return Fits(**{name: change(array) for name, array in self.items()})

    @staticmethod
    def join(parts: Sequence[Fits], axis: int) -> Fits:
        """Concatenate the fields common to all `parts` along datasets (0), splits (1) or candidates (3)."""
        if len(parts) == 1:
            return parts[0]
        arrays = {name: [getattr(fits, name) for fits in parts] for name, _ in parts[0].items()}
        common_names = [name for name in arrays if all(array is not None for array in arrays[name])]
        return Fits(**{name: np.concatenate(arrays[name], axis) for name in common_names})


@dataclass(frozen=True)
class Traits:
    """The properties of a learner that are known without fitting it.

    Attributes
    ----------
    task : "regression", "classification" or None
        Its task, unless the distribution declares one. None infers the task from the data.
    link : "identity", "logit" or None
        Set if the model is linear on this scale, and the learner can return `Fits.coef`.
    degree : int or None
        Set if predictions are polynomials in x of at most this degree.
    probabilities : bool
        Whether its predictions stay in [0, 1] in classification.
    multiclass : bool
        Whether it supports more than two classes.
    dof, vc : bool
        Whether it can return `Fits.dof`, and `Fits.vc`.
    searches : bool
        Whether it selects features or parameters in a way that `Fits.dof` does not count.
    raw_input : bool
        Whether it accepts text and missing values.
    likelihood : Loss or None
        The negative log-likelihood that `loss="log"` denotes in regression.
    gaussian : bool
        Whether its likelihood, if it has one, is a function of the squared error.
    unbiased_scale : bool
        Whether its Gaussian likelihood has the variance RSS/(n - d) instead of RSS/n, which changes AIC.
    sample_weight : bool
        Whether its fits use `Batch.sample_weight`. Otherwise `check` refuses weighted data.
    """

    task: TaskType | None = None
    link: Literal["identity", "logit"] | None = None
    degree: int | None = None
    probabilities: bool = False
    multiclass: bool = False
    dof: bool = False
    vc: bool = False
    searches: bool = False
    raw_input: bool = False
    likelihood: Loss | None = None
    gaussian: bool = True
    unbiased_scale: bool = False
    sample_weight: bool = False


class Learner(Component, ABC):
    """The base class of batched learners. A subclass implements `fit`.

    A fit's result must be bitwise independent of the other datasets and fits in the call, of padding, and of
    earlier calls. An algorithm that avoids refitting must agree with refitting up to rounding error.
    """

    def __init_subclass__(cls) -> None:
        """Wrap `fit`, so that a scikit-learn style call `learner.fit(X, y)` raises a clear error."""
        if (fit := vars(cls).get("fit")) is None:
            return

        @wraps(fit)
        def fit_with_argument_check(self: Learner, *args: Any, **kwargs: Any) -> Fits:
            if len(args) + len(kwargs) < 3:
                self._raise_not_sklearn_estimator()
            return fit(self, *args, **kwargs)

        cls.fit = fit_with_argument_check  # type: ignore[method-assign]

    def __sklearn_tags__(self) -> NoReturn:
        # scikit-learn calls this before anything else on an estimator.
        self._raise_not_sklearn_estimator()

    def _raise_not_sklearn_estimator(self) -> NoReturn:
        raise SettingError(
            f"{self} is a simkit learner, not a scikit-learn estimator. Fit it with "
            "sk.fit(X, y, learner), or cross-validate it with sk.estimate(X, y, learner, sk.KFold())."
        )

    @property
    def traits(self) -> Traits:
        """The properties that are known without fitting."""
        return Traits()

    @property
    def candidates(self) -> Candidates:
        """The models on the learner's path."""
        return Candidates()

    @property
    def members(self) -> tuple[Learner, ...]:
        """The learners whose candidates, concatenated, are this learner's candidates."""
        return (self,)

    def select_candidate(self, batch: Batch, loss: Loss) -> tuple[Learner, np.ndarray] | None:
        """Return the inner learner and each dataset's selected index (-1 for none), or None if not tuned."""
        return None

    def reduce_columns(self, batch: Batch) -> Batch:
        """Return `batch` with fewer columns, if every fit's predictions at its rows stay the same."""
        return batch

    def get_original(self) -> Any:
        """Return the learner in the form that the user passed, for the user's estimator function."""
        return self

    @abstractmethod
    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        """Fit every candidate to every training set.

        Parameters
        ----------
        batch : Batch
            B datasets.
        splits : Splits
            The training and test rows of S fits to each dataset.
        request : Request
            The outputs to compute.

        Returns
        -------
        Fits
        """

    def check(self, batch: Batch, loss: Loss) -> None:
        """Raise SettingError if `batch` or `loss` is unsupported. An override must call this first."""
        traits = self.traits
        if traits.task == "classification" and not batch.n_classes:
            raise SettingError(f"{self} is a classifier, but the target is not class labels.")
        if batch.n_classes > 2 and not traits.multiclass:
            raise SettingError(
                f"{self} handles two classes, but y has {batch.n_classes}. "
                "Use Logistic, NearestNeighbors or a scikit-learn classifier."
            )
        if loss.needs == "probability" and not traits.probabilities:
            raise SettingError(
                f"The {loss.name} loss needs probabilities, which {self} does not predict. "
                "Use loss='zero_one' or 'auc', or a learner such as Logistic."
            )
        if batch.sample_weight is not None and not traits.sample_weight:
            raise SettingError(
                f"{self} does not support sample_weight. Omit it, or use a learner that does, such as "
                "Ridge, Logistic or a scikit-learn model whose fit has that parameter."
            )
        if not traits.raw_input:
            require_finite_numbers(batch, self)


def require_finite_numbers(batch: Batch, learner: Learner) -> None:
    """Raise if X holds text, NaN or infinity. `learner` is named in the message."""
    if batch.schema is not None:
        batch.schema.require_numbers(learner)
    if np.isfinite(batch.column_squares).all():
        return
    non_finite_indices = np.argwhere(~np.isfinite(batch.X))
    if len(non_finite_indices):  # otherwise the squares overflowed
        b, row, column = non_finite_indices[0]
        name = batch.get_column_name(column)
        value = "NaN" if np.isnan(batch.X[b, row, column]) else "infinity"
        raise DataError(
            f"X holds {value} in row {row}, column {name!r}, but {learner} needs finite numbers. "
            "Drop those rows, or impute inside a scikit-learn pipeline."
        )


def validate_columns(class_name: str, columns: Any) -> tuple[int | str, ...] | None:
    """Validate a learner's `columns` parameter, and return it as a tuple of indices or names."""
    name = f"{class_name}'s columns"
    if columns is None:
        return None
    if isinstance(columns, str) or not np.iterable(columns):
        raise SettingError(f"{name} must be a list of positions or names; got {format_value(columns)}.")
    item_name = f"Each position in {name}"
    validated = [
        column if isinstance(column, str) else validate_number(item_name, column, 0, integer=True)
        for column in collect_items(name, columns, MAX_COLUMNS)
    ]
    if len(set(validated)) < len(validated):
        raise SettingError(f"{name} must not repeat; got {format_value(validated)}.")
    return tuple(validated)


def get_column_indices(columns: Sequence[Any] | None, batch: Batch, learner: Component) -> np.ndarray:
    """Resolve `columns`, which are indices or names, to indices into X. None selects all columns."""
    names = batch.schema.names if batch.schema is not None and batch.schema.is_frame else None
    indices = []
    for column in range(batch.p) if columns is None else columns:
        if not isinstance(column, str):
            if not 0 <= column < batch.p:
                raise SettingError(f"{learner} uses column {column}, but X has {batch.p}, counted from 0.")
            indices.append(column)
        elif names is None:
            raise SettingError(f"{learner} names column {column!r}, but X has no names. Use positions.")
        else:
            indices.append(names.index(validate_choice("column", column, names)))
    return np.array(indices, np.int64)


def allocate_fits(
    learner: Learner, batch: Batch, splits: Splits, request: Request, fill_value: float = np.nan
) -> Fits:
    """Return the arrays that `learner.fit` would return, filled with `fill_value`."""
    M = len(learner.candidates)
    prediction_shape: tuple[int, ...] = (M, batch.n_classes) if batch.n_classes > 2 else (M,)
    if request.needs == "density":
        prediction_shape = (M, 3)  # mean, scale and family code

    def allocate_array(*shape: int) -> np.ndarray:
        return np.full((len(batch), len(splits), *shape), fill_value)

    return Fits(
        allocate_array(splits.test.shape[2], *prediction_shape),
        None if request.new is None else allocate_array(request.new.shape[1], *prediction_shape),
        allocate_array(1 + batch.p, *prediction_shape[: 1 + (batch.n_classes > 2)]) if request.coef else None,
        allocate_array(1, M) if request.dof else None,
        allocate_array(1, M) if request.dof and learner.traits.vc else None,
    )
