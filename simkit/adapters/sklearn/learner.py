"""Use a scikit-learn estimator, pipeline or search as a learner."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import mul
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import config_context, linear_model
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from simkit.adapters.base import Predictor, RefitLearner, RowSubset
from simkit.adapters.sklearn.cloning import (
    ModelTemplate,
    format_model,
    get_parameters,
    list_nested_estimators,
)
from simkit.adapters.sklearn.complexity import make_candidates
from simkit.adapters.sklearn.fitted_state import require_unfitted
from simkit.adapters.sklearn.inner_time_order import require_inner_time_order
from simkit.adapters.sklearn.parameter_validation import validate_parameters
from simkit.adapters.sklearn.predictor import SklearnPredictor
from simkit.adapters.sklearn.sample_weight import call_with_weights, require_weight_support
from simkit.adapters.sklearn.steps import KernelColumns, apply_transformers, fit_transformers, is_passthrough
from simkit.core.batch import Batch
from simkit.core.input_validation import encode_features, encode_target
from simkit.core.learner import Candidates, Fits, Learner, Request, Traits
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.utils.global_random_state import restore_global_generators, seed_global_generators
from simkit.utils.limits import collect_items
from simkit.utils.representation import format_value
from simkit.utils.validation import format_suggestion

if TYPE_CHECKING:
    from simkit.adapters.sklearn.contamination import PrefittedModel

_LINK_BY_CLASS: dict[type, Any] = {
    linear_model.LinearRegression: "identity",
    linear_model.Ridge: "identity",
    linear_model.Lasso: "identity",
    linear_model.ElasticNet: "identity",
}


class Path(RefitLearner):
    """A scikit-learn estimator along a path of its parameters.

    The estimator is cloned for each fit. Each `random_state` left at None, and the global generators of
    NumPy and `random`, are seeded from the replicate.

    Parameters
    ----------
    estimator : scikit-learn estimator
        Or any object with `fit` and `predict`.
    **paths : sequence
        The values of each parameter. Several paths give their Cartesian product. For common numeric
        parameters, simkit knows which end is simpler, and `rule="1se"` refuses the others. Values that are
        not all numbers are listed simplest first.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> Path(DecisionTreeRegressor(), max_depth=[1, 2, 4])
    Path(DecisionTreeRegressor(), max_depth=[1, 2, 4])
    """

    def __init__(self, estimator: Any, /, **paths: Any) -> None:
        if isinstance(estimator, type | Learner) or not hasattr(estimator, "fit"):
            raise SettingError(
                f"Path needs a scikit-learn estimator, such as SVC(); got {format_value(estimator)}. "
                "simkit's own learners take a path directly, as in Ridge([0.1, 1])."
            )
        self.estimator = clone(estimator, safe=False)
        self._is_sklearn_estimator = isinstance(estimator, BaseEstimator)
        self._is_known_unfitted = False
        parameters = get_parameters(estimator)
        for name, values in paths.items():
            if name not in parameters:
                suggestion = format_suggestion(name, parameters)
                raise SettingError(f"{format_value(estimator)} has no parameter {name!r}. {suggestion}")
            if isinstance(values, str) or not np.iterable(values):
                raise SettingError(f"Path needs a sequence of values for {name}; got {values!r}.")
        self.paths = {name: collect_items(f"Path's {name}", values) for name, values in paths.items()}
        for name, values in self.paths.items():
            if not values or len(set(map(format_value, values))) < len(values):
                raise SettingError(
                    f"Path needs at least one {name} and no repeats; got {format_value(values)}."
                )

    def __repr__(self) -> str:
        paths = "".join(f", {name}={format_value(values)}" for name, values in self.paths.items())
        return f"Path({format_model(self.estimator)}{paths})" if paths else format_model(self.estimator)

    def __eq__(self, other: object) -> bool:
        return other is self

    __hash__ = object.__hash__

    def get_original(self) -> Any:
        return self if self.paths else clone(self.estimator, safe=False)

    @cached_property
    def candidates(self) -> Candidates:
        paths = (make_candidates(self.estimator, name, values) for name, values in self.paths.items())
        return reduce(mul, paths, Candidates())

    @cached_property
    def _models(self) -> list[Any]:
        if not self.paths:
            return [self.estimator]
        return [
            clone(self.estimator).set_params(**clone(parameters, safe=False))
            for parameters in self.candidates.parameters
        ]

    @cached_property
    def traits(self) -> Traits:
        model = self._models[0]
        probabilities = all(map(_has_probabilities, self._models))
        if not self._is_sklearn_estimator:
            task: Any = "classification" if probabilities else None
            return Traits(
                task,
                probabilities=probabilities,
                multiclass=probabilities,
                raw_input=True,
                sample_weight=True,
            )
        link, input_tags = _LINK_BY_CLASS.get(type(model)), get_tags(model).input_tags
        return Traits(
            task="classification" if is_classifier(model) else "regression" if is_regressor(model) else None,
            link=link,
            degree=1 if link else None,
            probabilities=probabilities,
            multiclass=is_classifier(model),
            raw_input=input_tags.allow_nan or any("__" in name for name in model.get_params()),
            sample_weight=True,  # `check` names the part that takes no weights
        )

    def check(self, batch: Batch, loss: Loss) -> None:
        super().check(batch, loss)
        for model in self._models:
            for nested_model in list_nested_estimators(model):
                validate_parameters(nested_model)
                require_inner_time_order(nested_model, batch)
            if batch.sample_weight is not None:
                require_weight_support(clone(model, safe=False))
        if any(self._is_pairwise):
            self._get_kernel_columns(RowSubset.from_dataset(batch, 0))

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        if request.contaminated and self.resamples_rows:
            raise SettingError(
                f"{self} resamples the rows, so Contaminated must be the outermost estimator and {self} the "
                "outermost learner. Tune it with GridSearchCV."
            )
        if batch.is_user_data and not splits.is_whole:
            self._require_unfitted(batch)
        if self._ignores_column_names and batch.schema and (batch.schema.dtypes == np.float64).all():
            # scikit-learn validates a data frame more slowly than it fits a small model.
            batch = batch.cached("without schema", partial(replace, batch, schema=None))
        # `check` has validated the parameters. A model without inner steps sees only X itself.
        is_finite = (
            not self.traits.raw_input
            and np.isfinite(batch.column_squares).all()
            and (request.new is None or np.isfinite(request.new.sum()))
        )
        with config_context(skip_parameter_validation=True, assume_finite=True if is_finite else None):
            return super().fit(batch, splits, request)

    def _require_unfitted(self, batch: Batch) -> None:
        if not self._is_known_unfitted:
            dataset = RowSubset.from_dataset(batch, 0)
            for model in self._models:
                require_unfitted(model, dataset, self._get_target(dataset)[0])
            self._is_known_unfitted = True

    @cached_property
    def _templates(self) -> list[ModelTemplate]:
        return [ModelTemplate(model) for model in self._models]

    @cached_property
    def _ignores_column_names(self) -> bool:
        return all(map(_ignores_column_names, self._models))

    @cached_property
    def _is_pairwise(self) -> list[bool]:
        return list(map(_takes_kernel_matrix, self._models))

    @cached_property
    def _shared_step_count(self) -> int:
        """The number of leading pipeline steps that all candidates have in common, seeds included."""
        seed_counts = {template.seed_count for template in self._templates}
        if len(self._models) == 1 or len(seed_counts) > 1 or any(self._is_pairwise):
            return 0
        if not _is_plain_pipeline(self.estimator):
            return 0
        names = [name for name, _ in self.estimator.steps]
        owners = [parameter.partition("__")[0] for parameter in self.paths]
        return min(names.index(owner) if owner in names else 0 for owner in owners)

    def _get_target(self, subset: RowSubset) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the y that the model is fitted to, and the dataset's classes if it is a classifier."""
        classes = subset.batch.classes if self.traits.task == "classification" else None
        return subset.y if classes is None else classes[subset.y.astype(np.intp)], classes

    def _get_kernel_columns(self, training_set: RowSubset) -> KernelColumns:
        batch = training_set.batch
        if batch.pairwise_columns is None or batch.pairwise_columns.max() >= batch.p:
            raise SettingError(
                f"{self} takes a precomputed kernel or distances, so X must be a square matrix with a column "
                f"for each row; got {batch.p} columns. In a simulation, pass the kernel as a function."
            )
        return KernelColumns(batch.pairwise_columns[training_set.index, training_set.rows])

    def fit_candidate(self, training_set: RowSubset, candidate: int, contaminated: bool) -> Predictor:
        (y, classes), weights = self._get_target(training_set), training_set.sample_weight
        if contaminated:
            template, transformers, X = self._take_prefitted_rows(training_set, candidate)
        else:
            template, X = self._templates[candidate], None
            transformers = [self._get_kernel_columns(training_set)] if self._is_pairwise[candidate] else []
        model = template.prepare_fit(training_set, y, classes is not None)
        # Running the steps here avoids the overhead of Pipeline, and lets candidates share the first ones.
        *steps, model = [step for _, step in model.steps] if _is_plain_pipeline(model) else [model]
        shared_transformers: list[Any] = []
        if not contaminated and (count := self._shared_step_count):
            shared_transformers, X = training_set.cached(
                "shared steps",
                lambda: fit_transformers(steps[:count], training_set.decode_features(), y, weights),
            )
            X, steps = deepcopy(X), steps[count:]  # a later step may work in place
            seed_global_generators(training_set.key + 2)  # the same state whether or not they were cached
        elif not contaminated:
            X = apply_transformers(transformers, training_set.decode_features())
        fitted_steps, X = fit_transformers(steps, X, y, weights)
        call_with_weights(model, "fit", X, y, weights)
        return SklearnPredictor(model, shared_transformers, transformers + fitted_steps, classes, y)

    def _take_prefitted_rows(
        self, training_set: RowSubset, candidate: int
    ) -> tuple[ModelTemplate, list[Any], Any]:
        """Return the final model, the transformers fitted to all rows, and their output at these rows."""
        batch, index = training_set.batch, training_set.index
        prefitted = batch.cached(
            (self, "prefitted steps", index, candidate),
            lambda: self._prefit_choices(RowSubset.from_dataset(batch, index), candidate),
        )
        seed_global_generators(training_set.key)
        X = _safe_indexing(prefitted.X, training_set.rows)  # public API, despite the underscore
        selectors = (
            [KernelColumns(training_set.rows)] if _takes_kernel_matrix(prefitted.template.model) else []
        )
        return prefitted.template, prefitted.transformers + selectors, apply_transformers(selectors, X)

    def _prefit_choices(self, dataset: RowSubset, candidate: int) -> PrefittedModel:
        from simkit.adapters.sklearn.contamination import PrefittedModel, prefit_choices  # slow to import

        y, classes = self._get_target(dataset)
        selectors = [self._get_kernel_columns(dataset)] if self._is_pairwise[candidate] else []
        X = apply_transformers(selectors, dataset.decode_features())
        seed_global_generators(dataset.key)
        state = PrefittedModel(self._templates[candidate], X, y, selectors)
        return prefit_choices(state, dataset, classes is not None)

    def check_contamination(self) -> None:
        from simkit.adapters.sklearn.contamination import require_known_choices

        for model in self._models:
            require_known_choices(model)

    @cached_property
    def resamples_rows(self) -> bool:
        nested_models = (item for model in self._models for item in list_nested_estimators(model))
        return any(hasattr(item, "fit_resample") for item in nested_models)

    def resample_dataset(self, dataset: RowSubset, candidate: int) -> tuple[Learner, Batch]:
        batch, (_, classes) = dataset.batch, self._get_target(dataset)
        if batch.units is not None or batch.time is not None:
            raise SettingError(
                f"Contaminated resamples all rows for {self}, but synthetic rows have no group and no time. "
                "Omit groups and time."
            )
        with restore_global_generators():
            prefitted = self._prefit_choices(dataset, candidate)
        X, schema = encode_features(prefitted.X.toarray() if hasattr(prefitted.X, "toarray") else prefitted.X)
        y, keys = encode_target(np.asarray(prefitted.y), classes), batch.keys[dataset.index, None]
        resampled = Batch(
            X[None], y[None], keys, batch.classes, schema=schema, is_user_data=batch.is_user_data
        )
        return Path(prefitted.template.model), resampled


def _has_probabilities(model: Any) -> bool:
    # An unfitted stacking estimator hides its prediction methods, so inspect its class.
    return hasattr(model if hasattr(model, "predict") else type(model), "predict_proba")


def _is_plain_pipeline(model: Any) -> bool:
    return type(model) is Pipeline and model.memory is None


def _ignores_column_names(model: Any) -> bool:
    """Return whether `model` is scikit-learn's own, and has no parameter that could refer to a column."""
    if _is_plain_pipeline(model):
        return all(is_passthrough(step) or _ignores_column_names(step) for _, step in model.steps)
    values = get_parameters(model).values()
    has_only_scalars = all(value is None or np.isscalar(value) for value in values)
    return type(model).__module__.startswith("sklearn.") and has_only_scalars


def _takes_kernel_matrix(model: Any) -> bool:
    return isinstance(model, BaseEstimator) and get_tags(model).input_tags.pairwise
