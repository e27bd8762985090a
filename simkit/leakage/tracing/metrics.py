"""Recognize the metrics that a program computes, and recompute them on other predictions."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn.metrics

from simkit.leakage.tracing.events import Metric

SKLEARN_METRICS = """
    accuracy_score average_precision_score balanced_accuracy_score brier_score_loss cohen_kappa_score
    d2_absolute_error_score d2_brier_score d2_log_loss_score d2_pinball_score d2_tweedie_score
    explained_variance_score f1_score fbeta_score hamming_loss hinge_loss jaccard_score log_loss
    matthews_corrcoef max_error mean_absolute_error mean_absolute_percentage_error mean_gamma_deviance
    mean_pinball_loss mean_poisson_deviance mean_squared_error mean_squared_log_error mean_tweedie_deviance
    median_absolute_error precision_score r2_score recall_score roc_auc_score root_mean_squared_error
    root_mean_squared_log_error top_k_accuracy_score zero_one_loss
""".split()  # noqa: SIM905

# These return no single number, so each stands for the metric that summarizes it.
IMPLIED_METRICS = {
    "classification_report": "accuracy_score",
    "confusion_matrix": "accuracy_score",
    "precision_recall_fscore_support": "accuracy_score",
    "precision_recall_curve": "average_precision_score",
    "roc_curve": "roc_auc_score",
}

type Formula = Callable[[np.ndarray, np.ndarray], Any]

LABEL_FORMULAS: dict[str, Formula] = {
    "accuracy": lambda y, prediction: np.mean(y == prediction),
    "error_rate": lambda y, prediction: np.mean(y != prediction),
    "correct_count": lambda y, prediction: np.sum(y == prediction),
    "error_count": lambda y, prediction: np.sum(y != prediction),
}
RESIDUAL_FORMULAS: dict[str, Formula] = {
    "mean_squared_error": lambda y, prediction: np.mean((y - prediction) ** 2),
    "root_mean_squared_error": lambda y, prediction: np.sqrt(np.mean((y - prediction) ** 2)),
    "mean_absolute_error": lambda y, prediction: np.mean(np.abs(y - prediction)),
    "median_absolute_error": lambda y, prediction: np.median(np.abs(y - prediction)),
    "mean_absolute_percentage_error": lambda y, prediction: np.mean(np.abs((y - prediction) / y)),
    "r2": lambda y, prediction: 1 - np.mean((y - prediction) ** 2) / np.var(y),
}
FORMULAS = LABEL_FORMULAS | RESIDUAL_FORMULAS


def describe_metric(function: str, options: dict[str, Any], sign: int = 1) -> Metric:
    """Describe a call of `sklearn.metrics.<function>`, under the name that `scoring=` has for it."""
    name = "neg_" if sign < 0 else ""
    name += function if "brier" in function else function.removesuffix("_score")
    if options.get("average") in ("macro", "micro", "weighted"):
        name += f"_{options['average']}"
    return Metric(
        name.removesuffix("_loss") if "brier" in name else name,
        function if function in SKLEARN_METRICS else None,
        options,
        sign,
    )


def compute_metric(
    metric: Metric, y_true: np.ndarray, y_pred: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> float:
    """Compute `metric` on `rows`. Return NaN if it is custom, or undefined on those rows."""
    if metric.function is None:
        return np.nan
    if metric.is_swapped:
        y_true, y_pred = y_pred, y_true
    try:
        if metric.function in SKLEARN_METRICS:
            options = dict(metric.options)
            if options.get("sample_weight") is not None:
                options["sample_weight"] = np.asarray(options["sample_weight"])[rows]
            value = getattr(sklearn.metrics, metric.function)(y_true[rows], y_pred[rows], **options)
        else:
            value = FORMULAS[metric.function](y_true[rows].ravel(), y_pred[rows].ravel())
    except ValueError, TypeError:
        return np.nan
    return metric.scale * float(np.mean(value))


def is_greater_better(metric: Metric) -> bool:
    is_loss = re.search("error|loss|deviance", metric.function or "") and not metric.name.startswith("d2_")
    return bool(is_loss) == (metric.scale < 0)
