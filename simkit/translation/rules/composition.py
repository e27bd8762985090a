"""Rules for pipelines and column transformers."""

from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np
from sklearn import compose, pipeline, preprocessing

from simkit.core.learner import Learner
from simkit.core.transformer import Transformer
from simkit.learners.linear.classifiers import IndicatorRegression
from simkit.learners.preprocessing.column_map import Chain, ColumnwiseTransformer
from simkit.learners.preprocessing.encoding import OneHot
from simkit.learners.preprocessing.imputation import Impute
from simkit.learners.preprocessing.pipeline import Pipeline
from simkit.learners.preprocessing.principal_components import PrincipalComponents
from simkit.learners.preprocessing.scaling import ScaleToRange, Standardize
from simkit.translation.column_transformer import SPARSE_REASON, Branch, BranchTransformer
from simkit.translation.registry import (
    UnsupportedModelError,
    find_rule,
    group_indices,
    make_parameter_key,
    register_rule,
    translate_models,
)
from simkit.translation.reordering import concatenate_candidates

_UNIT_SCALE_TYPES = preprocessing.OneHotEncoder, preprocessing.StandardScaler, preprocessing.MinMaxScaler


@register_rule(pipeline.Pipeline, free=["steps", "memory", "verbose", "transform_input"], takes_list=True)
def translate_pipelines(models: list[Any]) -> Learner:
    """Pipelines with equal transformers share them."""
    step_lists = [_list_steps(model) for model in models]
    if not all(step_lists):
        raise UnsupportedModelError("The pipeline has no steps.")
    groups = group_indices(len(models), lambda index: make_parameter_key(step_lists[index][:-1]))
    learners = []
    for indices in groups:
        steps, final_models = step_lists[indices[0]][:-1], [step_lists[index][-1] for index in indices]
        learner = translate_models(final_models)
        is_scaled = bool(steps) and _has_unit_scale(steps[-1])
        accepts_sparse = all(find_rule(model).is_sparse_supported(model, is_scaled) for model in final_models)
        stages = _translate_steps(steps, accepts_sparse)
        if steps and _may_be_sparse(steps[-1]):
            stages[-1] = BranchTransformer((Branch((stages[-1],), None, is_sparse=True),))
        if isinstance(learner, IndicatorRegression) and len(stages) == 1 and _only_scales(stages[0]):
            # Next to the regression, the scaling folds into its Gram matrix.
            learner = replace(learner, regressor=Pipeline(stages.pop(), learner.regressor))
        for stage in reversed(stages):
            learner = Pipeline(stage, learner)
        learners.append(learner)
    order = [index for indices in groups for index in indices]
    return concatenate_candidates(learners, np.argsort(order).tolist())


@register_rule(
    compose.ColumnTransformer,
    free=["transformers", "remainder", "sparse_threshold", "n_jobs", "verbose", "verbose_feature_names_out"],
    restricted={"transformer_weights": [None]},
)
def translate_column_transformer(model: Any) -> Transformer:
    branches = []
    for _, transformer, columns in [*model.transformers, ("remainder", model.remainder, None)]:
        if np.isscalar(columns) or (callable(columns) and type(columns) is not compose.make_column_selector):
            raise UnsupportedModelError(
                "ColumnTransformer's columns must be lists, slices or make_column_selector."
            )
        steps = _list_steps(transformer)
        stages = _translate_steps(steps, accepts_sparse=True)
        if transformer != "drop" and not (stages and isinstance(stages[0], ColumnwiseTransformer)):
            stages.insert(0, Chain())
        is_sparse = bool(steps) and _may_be_sparse(steps[-1])
        if any(isinstance(stage, BranchTransformer) for stage in stages):
            raise UnsupportedModelError("A ColumnTransformer inside another has no translation.")
        if is_sparse and len(stages) > 1:
            raise UnsupportedModelError(SPARSE_REASON)
        branches.append(Branch(tuple(stages), columns, is_sparse))
    has_sparse_branch = any(branch.is_sparse for branch in branches)
    return BranchTransformer(tuple(branches), model.sparse_threshold if has_sparse_branch else 0.0)


def _list_steps(model: Any) -> list[Any]:
    """Flatten nested pipelines, without their "passthrough" steps."""
    if model is None or isinstance(model, str):
        return []
    if type(model) is not pipeline.Pipeline:
        return [model]
    find_rule(model)
    return [inner for _, step in model.steps for inner in _list_steps(step)]


def _translate_steps(steps: list[Any], accepts_sparse: bool) -> list[Transformer]:
    """Translate `steps` to stages, each of which copies X. `accepts_sparse` describes what follows them."""
    stages: list[Transformer] = []
    for index, step in enumerate(steps):
        if hasattr(step, "predict"):
            raise UnsupportedModelError(f"{type(step).__name__} has no translation as a transformer.")
        transformer, may_be_sparse = (
            find_rule(step).function(step),
            accepts_sparse and index == len(steps) - 1,
        )
        if _may_be_sparse(step) and not may_be_sparse:
            raise UnsupportedModelError(SPARSE_REASON)
        if isinstance(transformer, BranchTransformer) and may_be_sparse:
            transformer = replace(transformer, min_density=0.0)
        if isinstance(transformer, PrincipalComponents) and stages and _only_scales(stages[-1]):
            stages[-1] = replace(transformer, scaling=stages[-1])
        elif not isinstance(transformer, ColumnwiseTransformer):
            stages.append(transformer)
        elif stages and isinstance(chain := stages[-1], Chain) and _can_extend_chain(chain, transformer):
            stages[-1] = Chain((*chain.steps, transformer))
        else:
            stages.append(Chain((transformer,)))
    return stages


def _can_extend_chain(chain: Chain, transformer: Transformer) -> bool:
    """`OneHot` needs the same input columns in every fit."""
    return not isinstance(transformer, OneHot) or all(
        isinstance(step, Impute) and not step.add_indicator for step in chain.steps
    )


def _only_scales(stage: Transformer) -> TypeGuard[Chain]:
    return isinstance(stage, Chain) and all(
        isinstance(step, Standardize | ScaleToRange) for step in stage.steps
    )


def _may_be_sparse(step: Any) -> bool:
    return type(step) is preprocessing.OneHotEncoder and step.sparse_output


def _has_unit_scale(step: Any) -> bool:
    """Return whether every output column of `step` has a scale near 1, whatever the units of X."""
    if type(step) is not compose.ColumnTransformer:
        return type(step) in _UNIT_SCALE_TYPES and getattr(step, "with_std", True)
    transformers = [step.remainder, *(transformer for _, transformer, _ in step.transformers)]
    step_lists = [_list_steps(transformer) for transformer in transformers if transformer != "drop"]
    return all(steps and _has_unit_scale(steps[-1]) for steps in step_lists)
