"""The metrics that `evaluate_learners`, `audit` and `loss=` accept, under scikit-learn's scoring names."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from simkit.core.losses import LOSSES, PredictionType
from simkit.core.metric_formulas import (
    AreaUnderCurve,
    Average,
    AveragePrecision,
    ClassRatio,
    Formula,
    MatthewsCorrelation,
    MeanLoss,
    RSquared,
)
from simkit.exceptions import SettingError
from simkit.utils.validation import validate_choice

type Trials = Literal["rows", "positives", "negatives", "predicted", "rarest class", "each class"]


@dataclass(frozen=True)
class Metric:
    """A metric, as the user named it.

    Attributes
    ----------
    title : str
        Its name in reports.
    needs : str
        The prediction type, as in `Loss`.
    formula : Formula or None
        Computes its value: an error for the scoring names that start with "neg_". It is None for the metrics
        that only `audit` takes, since there the user's procedure computes the value.
    low, high : float
        The range of that value.
    trials : str
        For a proportion, the rows that it is a proportion of.
    is_binary : bool
        Whether it is defined for a positive class only.
    scoring_name, name : str
        scikit-learn's name, under which higher is better, and the user's.
    sign, offset : float
        The value under `name` is `offset + sign *` the value under `scoring_name`.
    """

    title: str
    needs: PredictionType
    formula: Formula | None = None
    low: float = 0
    high: float = 1
    trials: Trials = "rows"
    is_binary: bool = False
    scoring_name: str = ""
    name: str = ""
    sign: float = 1
    offset: float = 0

    @property
    def is_classification(self) -> bool:
        return self.needs != "value"

    @property
    def is_error(self) -> bool:
        """Whether a lower value of `formula` is better."""
        return self.scoring_name.startswith("neg_")

    def to_reported(self, value: Any) -> Any:
        """Convert a value of `formula` to the sign convention of `name`."""
        return self.offset + (-self.sign if self.is_error else self.sign) * value

    def check_classes(self, class_count: int, argument: str) -> None:
        """Raise SettingError, naming `argument`, unless the metric can be computed. 0 means regression."""
        prefix = f"{argument}={self.name!r}"
        if self.formula is None:
            names = ", ".join(name for name, metric in METRICS.items() if metric.formula)
            raise SettingError(f"{prefix} is available in the audit only. Choose from {names}.")
        if self.is_classification and not class_count:
            raise SettingError(f"{prefix} needs class labels, but the target is a quantity. Use r2 or rmse.")
        if class_count and not self.is_classification:
            raise SettingError(
                f"{prefix} needs a quantity, but the target is class labels. Use accuracy or roc_auc."
            )
        if class_count > 2 and self.is_binary:
            raise SettingError(
                f"{prefix} needs two classes, but the target has {class_count}. Use {self.name}_macro."
            )


def _subtract_from_one(value: np.ndarray) -> np.ndarray:
    return 1 - value


def _make_precision_ratio(true_positive: Any, actual: Any, predicted: Any) -> tuple[Any, Any]:
    return true_positive, predicted


def _make_recall_ratio(true_positive: Any, actual: Any, predicted: Any) -> tuple[Any, Any]:
    return true_positive, actual


def _make_specificity_ratio(true_positive: Any, actual: Any, predicted: Any) -> tuple[Any, Any]:
    return 1 - actual - predicted + true_positive, 1 - actual


def _make_f1_ratio(true_positive: Any, actual: Any, predicted: Any) -> tuple[Any, Any]:
    return 2 * true_positive, actual + predicted


def _make_jaccard_ratio(true_positive: Any, actual: Any, predicted: Any) -> tuple[Any, Any]:
    return true_positive, actual + predicted - true_positive


def _define_class_ratio(title: str, make_ratio: Any, trials: Trials) -> dict[str, Metric]:
    """Define the metric for the positive class, and its macro and weighted averages."""
    name = title.lower()
    averages: dict[Average, Trials] = {"macro": "each class", "weighted": "rows"}
    return {name: Metric(title, "label", ClassRatio(make_ratio, "binary"), trials=trials, is_binary=True)} | {
        f"{name}_{average}": Metric(f"{title} ({average})", "label", ClassRatio(make_ratio, average), 0, 1, t)
        for average, t in averages.items()
    }


def _define_error(title: str, needs: PredictionType = "value", formula: Formula | None = None) -> Metric:
    return Metric(title, needs, formula, high=math.inf)


_ACCURACY = Metric("Accuracy", "label", MeanLoss(LOSSES["zero_one"], _subtract_from_one))
_AUC = Metric("AUC", "score", AreaUnderCurve(), trials="rarest class")
_DEFINITIONS = {
    **dict.fromkeys(["accuracy", "f1_micro", "precision_micro", "recall_micro"], _ACCURACY),
    "balanced_accuracy": Metric(
        "Balanced accuracy", "label", ClassRatio(_make_recall_ratio, "macro"), trials="each class"
    ),
    **_define_class_ratio("Precision", _make_precision_ratio, "predicted"),
    **_define_class_ratio("Recall", _make_recall_ratio, "positives"),
    **_define_class_ratio("Specificity", _make_specificity_ratio, "negatives"),
    **_define_class_ratio("F1", _make_f1_ratio, "positives"),
    **_define_class_ratio("Jaccard", _make_jaccard_ratio, "positives"),
    "matthews_corrcoef": Metric("MCC", "label", MatthewsCorrelation(), low=-1, trials="rarest class"),
    **dict.fromkeys(["roc_auc", "roc_auc_ovr"], _AUC),
    "average_precision": Metric("Average precision", "score", AveragePrecision(), trials="positives"),
    "neg_log_loss": _define_error("Log loss", "probability", MeanLoss(LOSSES["log"])),
    "neg_brier_score": _define_error("Brier score", "probability", MeanLoss(LOSSES["brier"])),
    "r2": Metric("R2", "value", RSquared(), low=-math.inf),
    "neg_mean_squared_error": _define_error("MSE", formula=MeanLoss(LOSSES["squared"])),
    "neg_root_mean_squared_error": _define_error("RMSE", formula=MeanLoss(LOSSES["squared"], np.sqrt)),
    "neg_mean_absolute_error": _define_error("MAE", formula=MeanLoss(LOSSES["absolute"])),
    **{f"roc_auc_{kind}": replace(_AUC, formula=None) for kind in ("ovo", "ovr_weighted", "ovo_weighted")},
    **{name: Metric(name, "probability", low=-math.inf) for name in ("d2_log_loss_score", "d2_brier_score")},
    **{
        name: Metric(name, "value", low=-math.inf)
        for name in ("explained_variance", "d2_absolute_error_score")
    },
    **{
        f"neg_{name}": _define_error(name)
        for name in (
            "mean_absolute_percentage_error",
            "mean_squared_log_error",
            "root_mean_squared_log_error",
            "mean_poisson_deviance",
            "mean_gamma_deviance",
            "median_absolute_error",
            "max_error",
        )
    },
}
# Other names, with their scoring names. simkit's losses are the negative, or 1 minus, of theirs.
_SCORING_NAME_BY_LOSS = {
    "squared": "neg_mean_squared_error",
    "absolute": "neg_mean_absolute_error",
    "zero_one": "accuracy",
    "log": "neg_log_loss",
    "brier": "neg_brier_score",
    "auc": "roc_auc",
}
_SCORING_NAME_BY_ERROR = {
    **{name.removeprefix("neg_"): name for name in _DEFINITIONS if name.startswith("neg_")},
    "mse": "neg_mean_squared_error",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "brier_score_loss": "neg_brier_score",
}


def _build_registry() -> dict[str, Metric]:
    metrics = {name: replace(metric, scoring_name=name, name=name) for name, metric in _DEFINITIONS.items()}
    for name, scoring_name in (_SCORING_NAME_BY_ERROR | _SCORING_NAME_BY_LOSS).items():
        metric = metrics[scoring_name]
        title = metric.title if metric.is_error else f"1 - {metric.title}"
        metrics[name] = replace(metric, name=name, title=title, sign=-1, offset=float(not metric.is_error))
    for name in _DEFINITIONS:
        if metrics[name].is_error:
            metrics[name] = replace(metrics[name], title=f"Negative {metrics[name].title}")
    return metrics | {"sensitivity": replace(metrics["recall"], name="sensitivity", title="Sensitivity")}


METRICS = _build_registry()


def get_metric(name: object) -> Metric:
    """Return the metric with a scikit-learn scoring name, that name without "neg_", or the name of a loss."""
    if isinstance(name, str) and name != "auc" and name.lower() == "auc":  # "auc" is the opposite metric
        raise SettingError(f"Unknown metric {name!r}. Use 'roc_auc' for the AUC, or 'auc' for 1 - AUC.")
    return METRICS[validate_choice("metric", name, METRICS)]


def expand_class_axis(predictions: np.ndarray, class_count: int) -> np.ndarray:
    """Give the predictions for two classes a last axis of classes, which those for more classes have."""
    return np.stack([1 - predictions, predictions], -1) if class_count == 2 else predictions
