"""For each metric, an upper bound on the expected score of a procedure without a leak, on random labels.

Without a leak, a prediction is independent of the label that it is scored on, so its expected score is at
most that of the best constant. Stratified folds reveal the class counts, so the constant is fitted to the
drawn labels, which can only raise the bound. Metrics that are not means over rows get a small-fold
correction.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from simkit.core.metrics import get_metric
from simkit.exceptions import SettingError
from simkit.utils.representation import format_value


class NullLabels(NamedTuple):
    """One draw of random labels, as class proportions in classification and as values in regression.

    Attributes
    ----------
    sample, population : ndarray
        The labels that were drawn, and the distribution that they were drawn from.
    fold_size : float
        The assumed minimum number of independent labels in a test fold.
    positive_class : int
        The index of the positive class, for binary metrics.
    """

    sample: np.ndarray
    population: np.ndarray
    fold_size: float
    positive_class: int


@dataclass(frozen=True)
class Metric:
    """A metric and its baseline. A "score" is the metric oriented so that higher is better.

    Attributes
    ----------
    is_classification : bool
    compute_chance_score : callable
        The upper bound for the given `NullLabels`.
    best, worst : float
        The range of the score. If `best` is 0, the metric is an error, and gains are relative to its size.
    compute_forecast_regret : callable
        For a forecaster that knows all labels except a fraction r, the minimum fraction of
        `best - chance score` that it loses.
    has_majority_baseline : bool
        The bound is the largest class proportion, which sampling inflates most when the classes are balanced.
    has_positive_class : bool
        The metric scores one class, and the audit does not know which.
    is_accuracy : bool
        The metric equals accuracy.
    needs_bimodal_targets : bool
        Random targets must come from two narrow bands of y, or the squared errors would be skewed.
    name : str
    offset, sign : float
        The procedure reports `offset + sign * score`.
    """

    is_classification: bool
    compute_chance_score: Callable[[NullLabels], float]
    best: float = 1
    worst: float = 0
    compute_forecast_regret: Callable[[float], float] = lambda r: r
    has_majority_baseline: bool = False
    has_positive_class: bool = False
    is_accuracy: bool = False
    needs_bimodal_targets: bool = False
    name: str = ""
    offset: float = 0
    sign: float = 1

    @property
    def detects_look_ahead(self) -> bool:
        """Whether a model that knows future labels scores higher than the best forecast."""
        return self.compute_forecast_regret(0.5) > 0

    def to_score(self, reported: float) -> float:
        return self.sign * (reported - self.offset)

    def to_reported(self, score: float) -> float:
        return self.offset + self.sign * score


def _get_positive_rate(labels: NullLabels) -> float:
    return labels.sample[labels.positive_class]


def _compute_macro_average_bound(labels: NullLabels) -> float:
    """Return 1/k, raised for folds that lack a class, where scikit-learn averages over the other classes."""
    expected_absent_classes = ((1 - labels.population) ** labels.fold_size).sum()
    return min(labels.population.max(), (1 + expected_absent_classes) / len(labels.population))


def _compute_average_precision_bound(labels: NullLabels) -> float:
    """Return the expected average precision of a random ranking of one fold of m rows."""
    m, positive_rate = max(2, int(labels.fold_size)), _get_positive_rate(labels)
    harmonic_number = math.log(m) + np.euler_gamma + 1 / (2 * m)
    return positive_rate + (1 - positive_rate) * (harmonic_number - 1) / (m - 1)


def _compute_f1_bound(labels: NullLabels) -> float:
    """Return the F1 score of always predicting the positive class."""
    positive_rate = _get_positive_rate(labels)
    return 2 * positive_rate / (1 + positive_rate)


def _compute_entropy(proportions: np.ndarray) -> float:
    return -proportions @ np.log(np.where(proportions > 0, proportions, 1))


def _compute_brier_bound(labels: NullLabels) -> float:
    """Return minus the Gini impurity. scikit-learn halves the Brier score for two classes."""
    return (labels.sample @ labels.sample - 1) / (2 if len(labels.sample) == 2 else 1)


def _compute_mean_absolute_deviation(values: np.ndarray) -> float:
    return np.abs(values - np.median(values)).mean()


def _compute_rmse_bound(sample: np.ndarray, population: np.ndarray) -> float:
    """Use that the RMSE of a fold is at least its mean absolute error, for any fold size."""
    return -min(sample.std(), _compute_mean_absolute_deviation(population))


def _compute_percentage_error_bound(labels: NullLabels) -> float:
    """Score the best constant, which is the median with weights 1 / |y|."""
    weights = 1 / np.maximum(np.abs(labels.sample), np.finfo(float).eps)
    median = np.quantile(labels.sample, 0.5, weights=weights, method="inverted_cdf")
    return -(np.abs(labels.sample - median) * weights).mean()


def _compute_poisson_deviance_bound(labels: NullLabels) -> float:
    y = labels.sample
    return -2 * (y[y > 0] * np.log(y[y > 0] / y.mean())).sum() / len(y)


def _make_class_metric(
    compute_bound: Callable[[NullLabels], float], compute_regret: Callable[[float], float] = lambda r: r / 2
) -> Metric:
    return Metric(True, compute_bound, compute_forecast_regret=compute_regret)


def _make_binary_metric(
    compute_bound: Callable[[NullLabels], float], compute_regret: Callable[[float], float] = lambda r: r / 2
) -> Metric:
    return replace(_make_class_metric(compute_bound, compute_regret), has_positive_class=True)


def _make_error_metric(
    compute_bound: Callable[[NullLabels], float], is_classification: bool = False, bimodal: bool = False
) -> Metric:
    return Metric(is_classification, compute_bound, best=0, worst=-math.inf, needs_bimodal_targets=bimodal)


_ACCURACY = Metric(True, lambda labels: labels.sample.max(), has_majority_baseline=True, is_accuracy=True)
_AUC = _make_class_metric(lambda labels: 0.5, lambda r: r * r)
_SKILL_SCORE = Metric(False, lambda labels: 0, worst=-math.inf)
METRICS = {  # by scoring name
    **dict.fromkeys(
        ["accuracy", "f1_micro", "precision_micro", "recall_micro", "recall_weighted"], _ACCURACY
    ),
    **dict.fromkeys(["balanced_accuracy", "recall_macro"], Metric(True, _compute_macro_average_bound)),
    **{f"roc_auc{suffix}": _AUC for suffix in ("", "_ovr", "_ovo", "_ovr_weighted", "_ovo_weighted")},
    "average_precision": _make_binary_metric(_compute_average_precision_bound, lambda r: r * r / 2),
    "f1": _make_binary_metric(_compute_f1_bound),
    "f1_macro": _make_class_metric(_compute_macro_average_bound),
    "f1_weighted": replace(
        _make_class_metric(lambda labels: labels.sample.max() + 1 / (3 * labels.fold_size)),
        has_majority_baseline=True,
    ),
    "jaccard": _make_binary_metric(_get_positive_rate),
    # Precision has no regret: it stays 1 if the forecaster predicts the class only where it knows the label.
    "precision": _make_binary_metric(_get_positive_rate, lambda r: 0),
    "precision_macro": _make_class_metric(_compute_macro_average_bound, lambda r: 0),
    "matthews_corrcoef": replace(_make_class_metric(lambda labels: 0), worst=-1),
    "neg_log_loss": _make_error_metric(
        lambda labels: -_compute_entropy(labels.sample), is_classification=True
    ),
    "neg_brier_score": _make_error_metric(_compute_brier_bound, is_classification=True),
    **dict.fromkeys(["d2_log_loss_score", "d2_brier_score"], replace(_SKILL_SCORE, is_classification=True)),
    **dict.fromkeys(["r2", "explained_variance", "d2_absolute_error_score"], _SKILL_SCORE),
    "neg_mean_absolute_error": _make_error_metric(
        lambda labels: -_compute_mean_absolute_deviation(labels.sample)
    ),
    "neg_mean_absolute_percentage_error": _make_error_metric(_compute_percentage_error_bound),
    "neg_mean_squared_error": _make_error_metric(lambda labels: -labels.sample.var(), bimodal=True),
    "neg_mean_squared_log_error": _make_error_metric(
        lambda labels: -np.log1p(labels.sample).var(), bimodal=True
    ),
    "neg_root_mean_squared_error": _make_error_metric(
        lambda labels: _compute_rmse_bound(labels.sample, labels.population), bimodal=True
    ),
    "neg_root_mean_squared_log_error": _make_error_metric(
        lambda labels: _compute_rmse_bound(np.log1p(labels.sample), np.log1p(labels.population)), bimodal=True
    ),
    "neg_mean_poisson_deviance": _make_error_metric(_compute_poisson_deviance_bound, bimodal=True),
    "neg_mean_gamma_deviance": _make_error_metric(
        lambda labels: 2 * np.log(labels.sample / labels.sample.mean()).mean(), bimodal=True
    ),
}
_DEFAULT_UNSUPPORTED_REASON = "it has no known bound on random labels. Return balanced_accuracy or f1_macro"
_UNSUPPORTED_METRIC_REASONS = {
    "recall": "always predicting the positive class gives a recall of 1. Return balanced_accuracy or f1",
    "neg_max_error": "it depends on the size of the folds. Return neg_mean_absolute_error",
    "neg_median_absolute_error": "it depends on the size of the folds. Return neg_mean_absolute_error",
    "precision_weighted": "it depends on the size of the folds. Return precision_macro",
}


def resolve_metric(metric: object) -> Metric:
    """Return the `Metric` for a scikit-learn scoring name, the name of a loss, or a `Loss`."""
    name = getattr(metric, "name", metric)
    if not isinstance(name, str):
        raise SettingError(
            f"metric must name what the procedure returns, such as 'accuracy'; got {format_value(metric)}."
        )
    definition = get_metric(name)
    if definition.scoring_name not in METRICS:
        reason = _UNSUPPORTED_METRIC_REASONS.get(definition.scoring_name, _DEFAULT_UNSUPPORTED_REASON)
        raise SettingError(f"The audit has no baseline for {name!r}: {reason} for the audit.")
    return replace(
        METRICS[definition.scoring_name], name=name, sign=definition.sign, offset=definition.offset
    )
